"""Fits the mesh error to how far the counts lie from the closed form."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ..chip.coincidences import mesh_noise, perturbed
from ..chip.hardware import Noise
from .efficiencies import normalised, scatter
from .readings import Cells

LEVELS = np.array([0.0, 0.06, 0.16, 0.3, 0.45, 0.7, 1.1, 2.0])
"""The mesh errors that are simulated. Others are interpolated."""

_DRAWS, _MOST_DRAWS = 256, 64
"""Each level takes this many random draws over all the settings, and at most this many for one."""


@dataclass(frozen=True, eq=False)
class Distance:
    """The mean squared distance of the counts from the closed form, with what each mesh error would make it.

    Attributes:
        observed: The distance in the counts, with shot noise taken out.
        expected: (levels,), its mean at each of `LEVELS`.
        shot_noise: (levels,), its standard deviation from shot noise.
        mesh_noise: (levels,), its standard deviation from the luck of each setting's mesh.
    """

    observed: float
    expected: np.ndarray
    shot_noise: np.ndarray
    mesh_noise: np.ndarray

    def at(self, mesh_error: float) -> tuple[float, float, float]:
        """Return `expected`, `shot_noise` and `mesh_noise` at any mesh error."""
        mean, shots, mesh = (
            float(np.interp(mesh_error, LEVELS, np.sqrt(each))) ** 2
            for each in (self.expected, self.shot_noise, self.mesh_noise)
        )
        return mean, shots, mesh

    def mesh_error(self, distance: float) -> float:
        """Return the mesh error at which that distance is expected."""
        return float(np.interp(math.sqrt(max(distance, 0)), np.sqrt(np.maximum.accumulate(self.expected)), LEVELS))


class MeshModel:
    """What each mesh error does to some settings' rates at even outputs, from random draws of the closed form."""

    def __init__(self, cells: Cells, columns: Tensor, noise: Noise, chip_modes: int) -> None:
        self.cells, self.columns, self.noise, self.chip_modes = cells, columns, noise, chip_modes
        exact = cells.rates(columns, noise).clamp(min=0).numpy()
        self._shares = normalised(exact)
        self._metric = 1 / (self._shares + 1 / len(cells))
        draws = min(_MOST_DRAWS, math.ceil(_DRAWS / len(columns)))
        errors = mesh_noise(1.0, chip_modes, draws * len(columns), np.random.default_rng(1)).unflatten(0, (draws, -1))
        # Each draw is also taken negated, which cancels the first order from their mean.
        self._errors = torch.cat([errors, -errors])
        self._means, distances = [exact], [np.zeros(len(exact))]
        for level in LEVELS[1:]:
            rates = self.drawn(level)
            self._means.append(rates.mean(0))
            distances.append(np.vecdot(np.square(normalised(rates) - self._shares).mean(0), self._metric))
        self._distances = np.stack(distances, 1)

    def drawn(self, mesh_error: float) -> np.ndarray:
        """Return the (draws, settings, cells) rates."""
        columns = perturbed(self.columns.to(self._errors), mesh_error * self._errors)
        return self.cells.rates(columns, self.noise).clamp(min=0).numpy()

    def rates(self, mesh_error: float) -> np.ndarray:
        """Return the mean (settings, cells) rates. They are nearly linear in the light that the mesh misplaces."""
        misplaced = LEVELS**2 / (1 + LEVELS**2)
        place = float(np.interp(mesh_error**2 / (1 + mesh_error**2), misplaced, range(len(LEVELS))))
        below = min(int(place), len(LEVELS) - 2)
        return (below + 1 - place) * self._means[below] + (place - below) * self._means[below + 1]

    def distance(self, counts: np.ndarray, efficiency: np.ndarray, doubt: np.ndarray, mesh_error: float) -> Distance:
        """Measure how far the (settings, cells) counts lie from the shares p that a perfect mesh would give.

        A setting with the true shares p' lies Σ g (p' - p)² away, where g = 1 / (p + 1/cells) evens out bright and dim
        cells. Let x be the counts over their efficiency, d the counts over its square, and X and D their sums. Leaving
        out each count's product with itself removes shot noise, however few the counts are:

            E Σ g ((x - X p)² - d (1 - 2p) - D p²) = (X² - D) Σ g (p' - p)²

        Args:
            counts: The raw counts. Each setting must have at least two.
            efficiency: (cells,), as fitted.
            doubt: The covariance of the fitted log efficiencies. The fit took that much of the distance away.
            mesh_error: The best guess so far, which decides how much each setting's distance counts.
        """
        p, g, expected, events = self._shares, self._metric, self._distances, counts.sum(1, keepdims=True)
        x, d = counts / efficiency, counts / efficiency**2
        X, D = x.sum(1, keepdims=True), d.sum(1, keepdims=True)
        observed = (g * ((x - X * p) ** 2 - d * (1 - 2 * p) - D * p**2)).sum(1) / (X**2 - D)[:, 0]

        # These variances, for each setting and level, are those of a sum of squared normal errors.
        blurred = normalised(self.rates(mesh_error))
        chance_pairs = (np.square(g * blurred / efficiency).sum(1) * (blurred @ efficiency) ** 2)[:, None]
        shots = 2 * chance_pairs / (events * (events - 1)) + 4 * expected / events
        mesh = 2 * expected**2 / np.count_nonzero(self.cells.photons.any(0))
        level = max(1, int(np.abs(LEVELS - mesh_error).argmin()))
        weights = normalised(1 / (shots + mesh.mean(0))[:, level])

        absorbed = np.trace(doubt @ scatter(weights[:, None] * g * blurred**2, blurred, self.cells.photons))
        noises = (np.sqrt(weights**2 @ each) for each in (shots, mesh))
        return Distance(float(weights @ observed + absorbed), weights @ expected, *noises)
