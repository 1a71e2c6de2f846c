"""Takes the readings of one pass through the steps in `counts`, to probabilities with error bars."""

import math
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..chip.coincidences import mesh_noise
from ..chip.hardware import Noise
from ..counts.diagnosis import ChipFit, fit_chip
from ..counts.measurement import Covariance, EfficiencyDoubt, Measurement, shot_noise
from ..counts.readings import Readings, mean_noise
from ..counts.tally import Tally
from ..lowerings.lowered import on_host
from ..simulator import divided
from .chip_pass import ChipPass

_DRAWS_FOR_AN_IMAGE, _MOST_DRAWS = 256, 32
"""The mesh error's spread comes from random draws: this many per image, and at most this many per setting."""

_SHARED_DRAWS = 1024
"""The draws over all settings that images share. There are more, since a poor spread would hold for every image."""

_PIECE = 2**22
"""The most numbers that the errors of one Measurement may hold."""


class _Modelled(NamedTuple):
    """What the closed form expects of some settings."""

    ideal: np.ndarray
    """(settings, outcomes): the results without g2 or mesh error."""
    mean: np.ndarray
    """(settings, outcomes): the mean results with both."""
    deviations: np.ndarray
    """(settings, draws, outcomes): a root of the results' covariance under the mesh error."""
    clicks: np.ndarray
    """(settings, modes): each output's clicks per event in the total that a share is divided by. Rates have none."""


class PassResults:
    """The readings of one forward pass, corrected by the chip's fitted efficiencies.

    Attributes:
        chip_pass: The settings that were run. Its `fits` has an entry for each of `readings`.
        readings: The raw counts of each calibration.
        tally: The corrected counts, with a row for each setting.
    """

    def __init__(self, chip_pass: ChipPass, readings: Iterable[Readings]) -> None:
        """Fit the chip to the readings of each calibration, unless the pass already holds a fit, and correct them."""
        self.chip_pass, self.readings = chip_pass, list(readings)
        if not chip_pass.fits:
            chip_pass.fits.extend(fit_of(chip_pass, each) for each in self.readings)
        parts = zip(self.readings, chip_pass.fits, strict=True)
        self.tally = Tally.of(chip_pass.cells, parts, len(chip_pass.lowered))

    @property
    def fits(self) -> tuple[ChipFit, ...]:
        """The fit for each calibration. There are none where the chip's errors were taken as known."""
        return tuple(fit for fit in self.chip_pass.fits if fit.settings)

    @property
    def noise(self) -> Noise:
        """The source's figures while the counts were taken, as fitted."""
        sources = (fit.applied_to(own.noise) for own, fit in zip(self.readings, self.chip_pass.fits, strict=True))
        figures = np.array([[*each.source().values()] for each in sources])
        return mean_noise(figures, np.array([own.pairs.sum() for own in self.readings]))

    def shifted(self, readings: Iterable[Readings]) -> Tally:
        """Correct the backward pass's readings. All take one fit, since a gradient is a small difference of them."""
        chip_pass = self.chip_pass
        held = max(chip_pass.fits, key=lambda fit: fit.settings)
        settings = len(chip_pass.lowered) * len(chip_pass.rule.shifts)
        return Tally.of(chip_pass.cells, ((each, held) for each in readings), settings)

    def results(self, tally: Tally | None = None) -> Tensor:
        """Return R, the (settings, outcomes) results of this pass, or of its `shifted` tally."""
        return (tally or self.tally).results(self.chip_pass.circuit.conditional, self.chip_pass.samples is not None)

    @torch.no_grad()
    def measurements(self) -> Iterator[Measurement]:
        """Yield a Measurement for each slice of the images in turn, which bounds the memory."""
        chip_pass, cells, fits, noise = self.chip_pass, self.chip_pass.cells, self.chip_pass.fits, self.noise
        conditional, sampled = chip_pass.circuit.conditional, chip_pass.samples is not None
        mixed = chip_pass.lowered.mix(self.results())
        probabilities = chip_pass.normalised(mixed)
        counts, shares = self._by_setting()
        mesh_errors = np.sqrt(np.array([fit.assumed_mesh_error**2 for fit in fits]) @ shares)
        deviations, rng = np.stack([fit.deviations for fit in fits]), np.random.default_rng(0)
        drift, state = np.zeros(len(counts)), chip_pass.state
        for readings in self.readings:
            drift[readings.positions] = readings.drift
        tile_shares = None if state.shares is None else on_host(state.shares)
        for images, settings, terms, draws in _pieces(chip_pass):
            rows = slice(images.start * state.program.tiles, images.stop * state.program.tiles)
            model = self._modelled(settings, noise, torch.from_numpy(mesh_errors).float(), draws, rng)
            mesh = model.deviations
            if drift.any():
                mesh = np.concatenate([mesh, (drift[settings, None] * model.mean)[:, None]], 1)
            yield Measurement(
                tiles=probabilities[rows].numpy(),
                shares=None if tile_shares is None else tile_shares[images],
                terms=terms,
                shots=shot_noise(self.tally.select(settings), conditional, sampled),
                mesh=Covariance.of(mesh),
                bias=self._mixed(model.mean, terms) - self._mixed(model.ideal, terms),
                doubt=EfficiencyDoubt(deviations, shares[:, settings], model.mean, model.clicks, cells.outcome_photons)
                if deviations.size
                else None,
                totals=mixed[rows].sum(1).numpy() if conditional else None,
                fits=self.fits,
                counts=counts[settings] if sampled else None,
                detector_pairs=cells.detectors.T.numpy().copy() if chip_pass.circuit.passive else None,
                indistinguishability=noise.indistinguishability,
            )

    def _by_setting(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the raw (settings, cells) counts, and each calibration's (calibrations, settings) share of them."""
        counts = np.zeros((len(self.chip_pass.lowered), len(self.chip_pass.cells)), self.readings[0].counts.dtype)
        exposures = np.zeros((len(self.readings), len(counts)))
        for readings, fit, exposure in zip(self.readings, self.chip_pass.fits, exposures, strict=True):
            counts[readings.positions] += readings.counts
            exposure[readings.positions] = readings.pairs * fit.brightness
        return counts, exposures / exposures.sum(0)

    def _mixed(self, results: np.ndarray, terms: list[tuple[slice, np.ndarray]]) -> np.ndarray:
        mixed = np.stack([weights @ results[settings] for settings, weights in terms])
        program = self.chip_pass.state.program
        return divided(torch.from_numpy(mixed), program).numpy() if program.conditional else mixed

    def _modelled(
        self, settings: slice, noise: Noise, mesh_errors: Tensor, draws: int, rng: np.random.Generator
    ) -> _Modelled:
        chip_pass, cells = self.chip_pass, self.chip_pass.cells
        if chip_pass.transfer is None or not (noise.g2 or mesh_errors.any() or self.fits):
            zeros = np.zeros((settings.stop - settings.start, cells.outcomes))
            return _Modelled(zeros, zeros, zeros[:, None][:, :0], zeros[:, :0])
        clean, parts = Noise(indistinguishability=noise.indistinguishability), []
        for rows in chip_pass.blocks(settings, 2 * draws):
            columns = chip_pass.columns(rows, chip_pass.angles)
            ideal = chip_pass.rates(columns, clean)
            drawn = self._drawn(columns, noise, mesh_errors[rows], draws, rng)
            mean = drawn.mean(0)
            deviations = ((drawn - mean) / math.sqrt(len(drawn))).transpose(0, 1).contiguous().double()
            clicks = ideal.new_zeros(len(rows), cells.circuit.modes)
            if self.fits and not cells.circuit.conditional:
                events = torch.nn.functional.normalize(ideal * cells.multiplicity, p=1)
                clicks = events @ torch.from_numpy(cells.photons)
            parts.append((chip_pass.results(ideal), mean.double(), deviations, clicks))
        return _Modelled(*(torch.cat(each).numpy() for each in zip(*parts, strict=True)))

    def _drawn(
        self, columns: Tensor, noise: Noise, mesh_errors: Tensor, draws: int, rng: np.random.Generator
    ) -> Tensor:
        """Draw (2 · draws, settings, outcomes) results under each setting's mesh error. With none there is one draw.

        Each draw is also taken negated. That cancels the first order from their mean, which is then near the true one.
        """
        chip_pass = self.chip_pass
        if not mesh_errors.any():
            return chip_pass.results(chip_pass.rates(columns[None], noise))
        unit = mesh_noise(1.0, chip_pass.chip.modes, draws * len(columns), rng).unflatten(0, (draws, -1))
        errors = torch.cat([unit, -unit]) * mesh_errors[:, None, None]
        return chip_pass.results(chip_pass.rates(columns.to(errors), noise, errors))  # Single precision is enough.


def fit_of(chip_pass: ChipPass, readings: Readings) -> ChipFit:
    """Fit the chip to the pass's counts of one calibration."""
    if chip_pass.transfer is None:  # Without a closed form there is nothing to compare the counts with.
        return ChipFit.known(readings.noise, chip_pass.circuit.modes)

    def columns(rows: np.ndarray) -> Tensor:
        return chip_pass.columns(torch.from_numpy(readings.positions[rows]), chip_pass.angles)

    return fit_chip(chip_pass.cells, readings, columns, chip_pass.chip.modes, chip_pass.samples is not None)


def _pieces(chip_pass: ChipPass) -> Iterator[tuple[slice, slice, list[tuple[slice, np.ndarray]], int]]:
    """Yield some images, their settings, the settings and weights of each image or tile, and the draws per setting."""
    weights, owners = on_host(chip_pass.lowered.coefficients), chip_pass.lowered.owners
    if owners is None:
        settings = slice(0, len(chip_pass.lowered))
        terms = [(settings, row) for row in weights]
        yield (slice(0, chip_pass.state.batch), settings, terms, math.ceil(_SHARED_DRAWS / settings.stop))
        return
    tiles = chip_pass.state.program.tiles
    by_tile = owners.bincount(minlength=chip_pass.state.batch * tiles).cpu().numpy()
    edges, lengths = [0, *by_tile.cumsum().tolist()], by_tile.reshape(-1, tiles).sum(1)
    draws = min(_MOST_DRAWS, math.ceil(_DRAWS_FOR_AN_IMAGE / np.median(lengths)))
    size = max(1, _PIECE // (2 * draws * int(lengths.max()) * chip_pass.cells.outcomes))
    for first in range(0, chip_pass.state.batch, size):
        own = edges[first * tiles : (first + size) * tiles + 1]
        terms = [(slice(low - own[0], high - own[0]), weights[low:high]) for low, high in pairwise(own)]
        yield (slice(first, first + size), slice(own[0], own[-1]), terms, draws)
