"""What the counts of one calibration say about the chip: each output's efficiency, the mesh error and the source.

A mesh error moves light into dim outputs, which looks like efficiency, so the two are fitted in turn until they agree.
If the counts then contradict the source's figures, those are corrected, and the fit is repeated.
The fit compares the counts with the closed form of each setting's unitary. It never sees a label.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..chip.circuit import Circuit
from ..chip.hardware import Noise
from ..network.gates import push
from .efficiencies import Efficiencies, normalised
from .mesh_error import LEVELS, Distance, MeshModel
from .readings import Cells, Readings, cells_of
from .source import WIDEST_ERROR, chosen_source, source_step

BROKEN_MESH_ERROR = 0.7
"""A chip whose mesh error is clearly above this gives mostly noise."""

_COLLAPSED = 0.75
"""A source has collapsed if its indistinguishability has fallen to this share of the usual one."""

_RUINED = 1.1
"""Counts are conclusive if a chip with this mesh error would more often than not be called broken."""

_MOST_SETTINGS, _MOST_ENTRIES = 512, 2**20
"""The fit takes at most this many settings, those counted longest, and at most this many settings × cells."""

_MOST_ROUNDS, _MOST_SOURCES = 12, 5
_MOST_INDEPENDENT = 1e9
"""No setting is worth more independent events than this, which keeps the fit's matrix well conditioned."""

_EXACT = 1e12
"""Exact rates are fitted as if each setting had this many photon pairs."""

_PLAUSIBLE = math.log(5)
"""An output further than this factor from its first guess counts against the mesh. A stuck chip would else fit well."""

_COARSEST_FIT = 0.07
"""A mesh error is reported if shot noise could not hide one of this size, or is small beside the one that is seen."""

_USUAL_SURPRISE = 0.45
"""Before any counts, a chip may be worse than its config says by a mesh error of about this size."""


@dataclass(frozen=True, eq=False)
class ChipFit:
    """The chip's errors, as the counts of one calibration show them.

    Attributes:
        settings: The number of settings that were counted under this calibration.
        output_efficiencies: (modes,), for each output of the circuit, against their mean. The counts were divided by
            them. A short or noisy run leaves them nearer to where they started.
        deviations: (modes, modes). The error of their logarithms is the sum of a standard normal times each row.
        mesh_error: The mesh error that fits the counts, or None if they are too few to tell.
        assumed_mesh_error: The mesh error in the error bars. It leans on the config's as far as the counts are few.
        indistinguishability: The config's, or the fitted one where the counts contradict that.
        g2: Likewise.
        indistinguishability_error: The standard error to which the counts give it. It is 0.5 where they say nothing.
        g2_error: Likewise.
        broken: Whether the mesh error is clearly above 0.7, so that the counts are mostly noise.
        conclusive: Whether the counts are enough to show a broken chip, had it been one.
        brightness: The photon pairs that got through, per unit of the exposure that the back end gave.
    """

    settings: int
    output_efficiencies: np.ndarray
    deviations: np.ndarray
    mesh_error: float | None
    assumed_mesh_error: float
    indistinguishability: float
    g2: float
    indistinguishability_error: float = WIDEST_ERROR
    g2_error: float = WIDEST_ERROR
    broken: bool = False
    conclusive: bool = False
    brightness: float = 1.0

    @classmethod
    def known(cls, noise: Noise, modes: int) -> "ChipFit":
        """Take a simulated chip's config for the truth, with no doubt. No settings were fitted."""
        source = noise.indistinguishability, noise.g2
        return cls(0, noise.efficiencies(modes), np.zeros((0, modes)), None, noise.mesh_error, *source)

    @property
    def efficiency_errors(self) -> np.ndarray:
        """(modes,), the standard errors of `output_efficiencies`."""
        return self.output_efficiencies * np.linalg.norm(self.deviations, axis=0)

    def applied_to(self, noise: Noise) -> Noise:
        """Return `noise` with this fit's source and mesh error."""
        source = {"indistinguishability": self.indistinguishability, "g2": self.g2}
        return noise.model_copy(update=source | {"mesh_error": self.assumed_mesh_error})

    def has_collapsed(self, usual: float) -> bool:
        """Whether the indistinguishability is a quarter below the `usual` one or worse, and not by chance."""
        value, error = self.indistinguishability, self.indistinguishability_error
        return value + error < _COLLAPSED * usual and value + 4 * error < usual

    def tells_source(self, usual: float) -> bool:
        """Whether the counts show a collapsed source, or are enough to show one."""
        return self.has_collapsed(usual) or 4 * self.indistinguishability_error < (1 - _COLLAPSED) * usual

    def as_dict(self) -> dict[str, Any]:
        """The fit as plain data."""
        return {
            "settings": self.settings,
            "mesh_error": self.mesh_error,
            "indistinguishability": self.indistinguishability,
            "indistinguishability_error": self.indistinguishability_error,
            "g2": self.g2,
            "g2_error": self.g2_error,
            "output_efficiencies": self.output_efficiencies.tolist(),
            "efficiency_errors": self.efficiency_errors.tolist(),
        }


@torch.no_grad()
def fit_chip(
    cells: Cells, readings: Readings, columns: Callable[[np.ndarray], Tensor], chip_modes: int, sampled: bool = True
) -> ChipFit:
    """Fit the output efficiencies, the mesh error and the source together, starting from those in `readings.noise`.

    Args:
        cells: The bins of the counts.
        readings: The counts of one calibration.
        columns: Maps rows of `readings` to the (rows, 2, modes) columns of the unitaries that they asked for.
        chip_modes: The chip's width, over which the mesh error spreads.
        sampled: False if `readings` holds exact rates.
    """
    noise, modes, photons = readings.noise, cells.circuit.modes, cells.photons
    start, fitted, unit = noise.efficiencies(modes), Efficiencies.prior(modes), 1.0 if sampled else _EXACT
    usable = np.flatnonzero(readings.counts.sum(1) * unit >= 2)
    longest_first = usable[np.argsort(-readings.pairs[usable], kind="stable")]
    rows = longest_first[: min(_MOST_SETTINGS, _MOST_ENTRIES // len(cells))]
    if not len(rows) or len(cells) == 1:  # The fit needs a pattern: two events in a setting, and two cells for them.
        return replace(ChipFit.known(noise, modes), settings=len(readings.counts), deviations=_deviations(fitted))

    counts, asked, first_guess = readings.counts[rows] * unit, columns(rows), np.exp(photons @ np.log(start))
    source, mesh_error = np.array([noise.indistinguishability, noise.g2]), noise.mesh_error
    for _ in range(_MOST_SOURCES):
        model = MeshModel(cells, asked, Noise(indistinguishability=source[0], g2=source[1]), chip_modes)
        for _ in range(_MOST_ROUNDS):
            rates, before = model.rates(mesh_error), fitted
            independent = _independent(counts, rates, mesh_error**2 / chip_modes)
            fitted = fitted.improved(independent, rates * first_guess, photons)
            plausible = first_guess * np.exp(photons @ fitted.logs.clip(-_PLAUSIBLE, _PLAUSIBLE))
            distance = model.distance(counts, plausible, fitted.covariance, mesh_error)
            mesh_error, earlier = _likeliest(distance, noise.mesh_error), mesh_error
            if fitted.is_near(before) and math.isclose(mesh_error, earlier, rel_tol=0.02):
                break
        step, covariance = source_step(model, mesh_error, counts, independent.sum(1), fitted, first_guess)
        last, (source, errors) = source, chosen_source(noise, source + step, covariance)
        if (np.abs(source - last) < errors).all():
            break

    expected, shot_noise, _ = distance.at(mesh_error)
    threshold = _threshold(distance)
    # A few counts can lie further off by chance than any mesh would put them, and that proves nothing.
    broken = min(distance.observed, distance.at(LEVELS[-1])[0]) > threshold
    clear = broken or distance.at(0.0)[1] < distance.at(_COARSEST_FIT)[0] or shot_noise < expected / 4
    outputs = modes * normalised(start * np.exp(fitted.logs))
    brightness = counts.sum() / unit / (readings.pairs[rows] @ rates @ cells.efficiency(outputs).numpy())
    return ChipFit(
        settings=len(readings.counts),
        output_efficiencies=outputs,
        deviations=_deviations(fitted),
        mesh_error=distance.mesh_error(distance.observed) if clear else None,
        assumed_mesh_error=mesh_error,
        indistinguishability=float(source[0]),
        g2=float(source[1]),
        indistinguishability_error=float(errors[0]),
        g2_error=float(errors[1]),
        broken=broken,
        conclusive=broken or distance.at(_RUINED)[0] > threshold,
        brightness=float(brightness),
    )


def judge_job(circuit: Circuit, values: np.ndarray, counts: np.ndarray, noise: Noise, chip_modes: int) -> ChipFit:
    """Fit one job's counts by themselves. The result's `broken` says whether they are mostly noise.

    Rows with the same values are added up, since a chip makes the same error whenever it runs that setting.

    Args:
        circuit: A passive circuit with two single photons.
        values: (settings, parameters), in the order of `circuit.parameters`.
        counts: (settings, cells), raw, by `cells_of(circuit)`.
        noise: The source's figures at the time, and the fit's starting point.
        chip_modes: The chip's width.
    """
    values, setting = np.unique(values, axis=0, return_inverse=True)
    summed = np.zeros((len(values), counts.shape[1]))
    np.add.at(summed, setting, counts)

    def columns(rows: np.ndarray) -> Tensor:
        inputs = np.repeat(np.eye(circuit.modes)[:, circuit.photons, None], len(rows), 2)
        angles = dict(zip(circuit.parameters, values[rows].T, strict=True))
        return torch.from_numpy(push(circuit.gates, inputs, angles).T.copy())

    return fit_chip(cells_of(circuit), Readings(summed, summed.sum(1), noise), columns, chip_modes)


def _independent(counts: np.ndarray, rates: np.ndarray, leak: float) -> np.ndarray:
    """Scale each setting's counts down to the number of independent events that they are worth.

    One draw of the mesh error moves all of a setting's n counts together. That multiplies the variance of an output's
    clicks by about 1 + 2 n `leak` / √kept, where `leak` is δ² per mode and kept is the share of pairs that is counted.
    """
    kept = rates.sum(1, keepdims=True).clip(min=1e-12)
    return counts / (1 + counts.sum(1, keepdims=True) * (2 * leak / np.sqrt(kept) + 1 / _MOST_INDEPENDENT))


def _likeliest(distance: Distance, configured: float) -> float:
    """Return the mesh error at the mean of the observed and the configured distance, each weighted by its precision."""
    prior, shot_noise, _ = distance.at(configured)
    trust = 1 / (1 + (shot_noise / distance.at(_USUAL_SURPRISE)[0]) ** 2)
    return distance.mesh_error(prior + trust * (distance.observed - prior))


def _threshold(distance: Distance) -> float:
    """Return the distance past which the mesh error is clearly above `BROKEN_MESH_ERROR`.

    The margin is three deviations of shot noise, and two of the mesh's luck, which is skewed like a log-normal.
    """
    expected, shot_noise, mesh_noise = distance.at(BROKEN_MESH_ERROR)
    return expected + math.hypot(3 * shot_noise, expected * math.expm1(2 * mesh_noise / expected))


def _deviations(fitted: Efficiencies) -> np.ndarray:
    """Return a root of the covariance, without the factor common to all outputs, which changes no result."""
    root = np.linalg.cholesky((fitted.covariance + fitted.covariance.T) / 2).T
    return root - root.mean(1, keepdims=True)
