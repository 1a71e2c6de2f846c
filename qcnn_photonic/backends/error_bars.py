"""Takes the readings of one pass through the steps in `counts`, to probabilities with error bars."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..chip.coincidences import mesh_noise
from ..chip.hardware import Hardware, Noise
from ..counts.diagnosis import fitted_mesh_error, who_balanced
from ..counts.measurement import Balancing, Covariance, Measurement, shot_noise
from ..counts.readings import Readings
from ..counts.tally import Tally, divided
from .chip_pass import ChipPass

_UNEVENNESS: dict[Balancing | None, float] = {"client": 1.0, "unknown": 0.5, "server": 0.0, None: 1.0}
"""The power of the efficiencies that is taken to be left in counts that a server may have balanced."""

_DRAWS_FOR_AN_IMAGE, _MOST_DRAWS = 256, 32
"""The mesh error's spread comes from random draws: this many per image, and at most this many per setting."""

_SHARED_DRAWS = 1024
"""The draws over all settings that images share. There are more, since a poor spread would hold for every image."""

_FITTED_SETTINGS = 256
_PIECE = 2**22
"""The most numbers that the errors of one Measurement may hold."""


@dataclass(frozen=True, eq=False)
class PassResults:
    """The readings of one pass, corrected for uneven outputs.

    Attributes:
        chip_pass: The settings that were run.
        tally: The corrected counts, with a row for each setting.
        hardware: The chip, with the noise that it had then.
        balancing: Who evened out the outputs.
        if_raw: Where that is "unknown", the tally on the view that the server had not.
    """

    chip_pass: ChipPass
    tally: Tally
    hardware: Hardware
    balancing: Balancing | None
    if_raw: Tally | None = None

    @classmethod
    def of(
        cls, chip_pass: ChipPass, blocks: Iterable[Readings], hardware: Hardware, forward: "PassResults | None" = None
    ) -> "PassResults":
        """Readings that may be balanced come in one block, to be judged together. Shifted ones follow `forward`."""
        tallies, if_raw, balancing = [], None, None
        for readings in blocks:
            if readings.noise != hardware.noise:
                hardware = hardware.model_copy(update={"noise": readings.noise})
            balancing = _balancing(chip_pass, readings, hardware) if forward is None else forward.balancing
            tallies.append(_corrected(chip_pass, readings, _UNEVENNESS[balancing]))
            if_raw = _corrected(chip_pass, readings, 1.0) if balancing == "unknown" and forward is None else None
        return cls(chip_pass, Tally.joined(tallies), hardware, balancing, if_raw)

    def results(self) -> Tensor:
        """Return R, the (settings, outcomes) results."""
        return self._results(self.tally)

    def _results(self, tally: Tally) -> Tensor:
        return tally.results(self.chip_pass.circuit.conditional, self.chip_pass.samples is not None)

    @torch.no_grad()
    def measurements(self) -> Iterator[Measurement]:
        """Yield a Measurement for each slice of the images in turn, which bounds the memory."""
        chip_pass = self.chip_pass
        mixed = chip_pass.lowered.mix(self.results())
        probabilities = divided(mixed) if chip_pass.circuit.conditional else mixed
        doubt = torch.zeros_like(mixed)
        if self.if_raw is not None:
            doubt = chip_pass.probabilities(self._results(self.if_raw)) - probabilities
        mesh_error, rng = self._mesh_error(), np.random.default_rng(0)
        for images, settings, terms, draws in _pieces(chip_pass):
            ideal, mean, deviations = self._modelled(settings, draws, rng)
            yield Measurement(
                chip_pass.lowering,
                probabilities[images].numpy(),
                terms,
                shot_noise(self.tally[settings], chip_pass.circuit.conditional, chip_pass.samples is not None),
                Covariance.of(deviations),
                self._mixed(mean, terms) - self._mixed(ideal, terms),
                doubt[images].numpy(),
                mixed[images].sum(1).numpy() if chip_pass.circuit.conditional else None,
                self.balancing,
                mesh_error,
                self.hardware.noise.indistinguishability,
            )

    def _mixed(self, results: np.ndarray, terms: list[tuple[slice, np.ndarray]]) -> np.ndarray:
        mixed = np.stack([weights @ results[settings] for settings, weights in terms])
        return divided(torch.from_numpy(mixed)).numpy() if self.chip_pass.circuit.conditional else mixed

    def _modelled(self, settings: slice, draws: int, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
        """Return R without g2 or mesh error, its mean with them, and its deviations from that mean."""
        chip_pass, noise = self.chip_pass, self.hardware.noise
        if not (noise.g2 or noise.mesh_error):
            zeros = np.zeros((settings.stop - settings.start, chip_pass.cells.outcomes))
            return zeros, zeros, zeros[:, None][:, :0]
        clean, parts = Noise(indistinguishability=noise.indistinguishability), []
        for rows in chip_pass.blocks(settings, 2 * draws):
            columns = chip_pass.columns(rows, chip_pass.angles)
            drawn = self._drawn(columns, draws, rng, noise.mesh_error)
            deviations = (drawn - drawn.mean(0)) / math.sqrt(len(drawn))
            parts.append(
                (chip_pass.results(chip_pass.rates(columns, clean)), drawn.mean(0), deviations.transpose(0, 1))
            )
        return tuple(torch.cat(each).numpy() for each in zip(*parts, strict=True))

    def _drawn(self, columns: Tensor, draws: int, rng: np.random.Generator, mesh_error: float) -> Tensor:
        """Draw (2 · draws, settings, outcomes) results under that mesh error. With no error there is just one draw.

        Each draw is also taken negated. That cancels the first order from their mean, which is then near the true one.
        """
        chip_pass, noise = self.chip_pass, self.hardware.noise
        if not mesh_error:
            return chip_pass.results(chip_pass.rates(columns[None], noise))
        errors = mesh_noise(mesh_error, self.hardware.modes, draws * len(columns), rng).unflatten(0, (draws, -1))
        return chip_pass.results(chip_pass.rates(columns, noise, torch.cat([errors, -errors])))

    def _mesh_error(self) -> float | None:
        chip_pass = self.chip_pass
        if chip_pass.transfer is None:
            return None
        most = min(_FITTED_SETTINGS, len(chip_pass.blocks()[0]))
        rows = self.tally.events[:, 0].argsort(descending=True, stable=True)[:most]
        draws = min(
            _MOST_DRAWS, _DRAWS_FOR_AN_IMAGE * 2 // len(rows), max(1, _PIECE // chip_pass.circuit.modes**2 // most)
        )
        results = partial(self._drawn, chip_pass.columns(rows, chip_pass.angles), draws, np.random.default_rng(1))
        return fitted_mesh_error(self.tally[rows], chip_pass.samples is not None, results)


class _Piece(NamedTuple):
    """Some images, their settings, each image's share of those with its weights, and the draws per setting."""

    images: slice
    settings: slice
    terms: list[tuple[slice, np.ndarray]]
    draws: int


def _pieces(chip_pass: ChipPass) -> Iterator[_Piece]:
    weights, owners = chip_pass.lowered.coefficients.detach().cpu().double().numpy(), chip_pass.lowered.owners
    if owners is None:
        settings = slice(0, len(chip_pass.lowered))
        terms = [(settings, row) for row in weights]
        yield _Piece(slice(0, chip_pass.images), settings, terms, math.ceil(_SHARED_DRAWS / settings.stop))
        return
    lengths = owners.bincount().cpu().numpy()
    edges = [0, *lengths.cumsum().tolist()]
    draws = min(_MOST_DRAWS, math.ceil(_DRAWS_FOR_AN_IMAGE / np.median(lengths)))
    size = max(1, _PIECE // (2 * draws * int(lengths.max()) * chip_pass.cells.outcomes))
    for first in range(0, chip_pass.images, size):
        own = edges[first : first + size + 1]
        terms = [(slice(low - own[0], high - own[0]), weights[low:high]) for low, high in pairwise(own)]
        yield _Piece(slice(first, first + size), slice(own[0], own[-1]), terms, draws)


@torch.no_grad()
def _balancing(chip_pass: ChipPass, readings: Readings, hardware: Hardware) -> Balancing | None:
    outputs = np.broadcast_to(readings.efficiencies, (len(readings.counts), chip_pass.circuit.modes))
    uneven = np.ptp(outputs, axis=1) > 0
    unsure = torch.from_numpy(np.flatnonzero(uneven & readings.maybe_balanced))
    if not len(unsure):
        return "client" if uneven.any() else None
    blocks = unsure.split(len(chip_pass.blocks()[0]))
    rates = torch.cat(
        [chip_pass.rates(chip_pass.columns(rows, chip_pass.angles), readings.noise) for rows in blocks]
    ).clamp(min=0)
    counts, efficiency = torch.from_numpy(readings.counts).double()[unsure], chip_pass.cells.efficiency(outputs)[unsure]
    return who_balanced(counts, rates, efficiency, 2 * readings.noise.mesh_error**2 / hardware.modes)


def _corrected(chip_pass: ChipPass, readings: Readings, unevenness: float) -> Tally:
    counts, pairs = (torch.from_numpy(each).double() for each in (readings.counts, readings.pairs))
    efficiency = chip_pass.cells.efficiency(readings.efficiencies)
    if unevenness < 1 and readings.maybe_balanced.any():
        # A server can even out the shape of the counts, but their number is still that of the uneven chip.
        removed = efficiency ** torch.from_numpy((1 - unevenness) * readings.maybe_balanced[:, None])
        mean = ((counts * removed).sum(1) / counts.sum(1)).nan_to_num(1.0)
        efficiency, pairs = efficiency / removed, pairs * mean
    return Tally.of(chip_pass.cells, counts, pairs, efficiency)
