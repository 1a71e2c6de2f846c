"""Runs one Program: picks its formula, and applies what all formulas share."""

from collections.abc import Sequence
from math import comb
from typing import Any, Protocol

import torch
from torch import Tensor

from .._support.torch_private import exporting, transformed
from ..errors import InputError
from ..network.program import Program
from .factors import Factors
from .layout import Front, kept_outcomes, lay_out_front, stage_meshes
from .many_photons import ManyPhotons
from .meshes import matrices
from .phases import PhasePhotons
from .single_photon import Register, registers_after
from .tensors import Array, Constants
from .two_photons import TwoPhotons


class Photons(Protocol):
    """A formula for a Program's probabilities before any division, those of bunched outcomes included."""

    values_per_image: int
    """About how many floats a training step holds for one image or tile."""
    takes_tiles: bool
    """Whether `run` takes weights for more than one tile."""

    def run(self, images: Tensor | Factors, angles: Sequence[Tensor], weights: Tensor | None, v: float) -> Tensor:
        """The (outcomes, B) probabilities, or with (tiles, n, outcomes) `weights` their (tiles, n, B / tiles) sums."""


class Engine:
    """The simulator of one Program. Its methods take `angles` as one vector for each stage that has any."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self.meshes = stage_meshes(program)
        kind = PhasePhotons if program.phases else TwoPhotons if program.photons == 2 else ManyPhotons
        self._photons: Photons = kind(program, self.meshes)
        self._conditional = program.conditional
        self._kept = None if program.dense.bunching else Constants[Array](kept_outcomes(program))
        self._fronts: dict[int, Constants[Front]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Engine, (self.program,)

    @property
    def phase_photons(self) -> PhasePhotons:
        """The simulator of the Program's `QPhase`."""
        assert isinstance(self._photons, PhasePhotons)
        return self._photons

    @property
    def bytes_per_image(self) -> int:
        """About how much memory a training step in float32 holds per image. Inference holds half as much."""
        return 4 * self._photons.values_per_image * self.program.tiles

    def probabilities(self, images: Tensor | Factors, angles: Sequence[Tensor], v: float = 1.0) -> Tensor:
        """The (B, outcomes) probabilities of (B, *registers) unit images or factors, at indistinguishability `v`."""
        found = self._run(images, angles, None, v).T.contiguous()
        # Rounding can leave -1e-10, whose logarithm is NaN. This lifts it to zero and keeps the derivatives.
        found = found - found.detach().clamp(max=0) if found.requires_grad or transformed() else found.relu_()
        if self._kept is not None:
            found = found.index_select(1, self._kept.beside(found))
        return divided(found, self.program) if self._conditional else found

    def project(
        self,
        images: Tensor | Factors,
        angles: Sequence[Tensor],
        weights: Tensor,
        v: float = 1.0,
        shares: Tensor | None = None,
    ) -> Tensor:
        """Compute `probabilities(...) @ weights.T`, more cheaply if the batch has more images than the weights rows.

        With (images, tiles) `shares`, `images` are tiles, and `weights` take their `joined` probabilities.
        """
        program, rows = self.program, (images.rows if isinstance(images, Factors) else images).shape[0]
        few = not exporting() and rows < len(weights) * program.tiles  # An exported program takes any batch.
        if few or (program.tiles > 1 and not self._photons.takes_tiles):
            return torch.nn.functional.linear(joined(self.probabilities(images, angles, v), shares), weights)
        by_tile = weights.unflatten(1, (program.tiles, -1)).transpose(0, 1)
        asked = torch.nn.functional.pad(by_tile, (0, 0, 0, 1), value=1.0) if self._conditional else by_tile
        sums = self._run(images, angles, self._with_bunching(asked), v)
        if self._conditional:  # The last row has summed the kept outcomes.
            sums, totals = sums.split([len(weights), 1], 1)
            sums = _quotient(sums, totals, program, by_tile.mean(2, keepdim=True))
        return (sums.squeeze(0) if shares is None else (sums * shares.T[:, None]).sum(0)).T.contiguous()

    def _with_bunching(self, weights: Tensor) -> Tensor:
        """Widen (..., outcomes) weights with zeros for the bunched outcomes that the Program drops."""
        if self._kept is None:
            return weights
        modes, photons = self.program.dense.modes, self.program.photons
        zeros = weights.new_zeros(*weights.shape[:-1], comb(modes + photons - 1, photons))
        return zeros.index_copy(-1, self._kept.beside(weights), weights)

    def _run(self, images: Tensor | Factors, angles: Sequence[Tensor], *arguments: Any) -> Tensor:
        last = angles[-1]
        if last.dtype not in (torch.float32, torch.float64):
            raise InputError(f"Expected a model in float32 or float64; got {last.dtype}. Use `model.float()`.")
        device = last.device.type
        if not (torch.compiler.is_compiling() or last.is_meta) and torch.is_autocast_enabled(device):
            with torch.autocast(device, enabled=False):  # Half precision would not be exact.
                return self._photons.run(images, angles, *arguments)
        return self._photons.run(images, angles, *arguments)

    def registers(self, angles: Sequence[Tensor], depth: int, like: Tensor) -> list[Register]:
        """Each register after the first `depth` stages of the front, on the device and in the dtype of `like`."""
        program = self.program
        if program.phases:
            raise InputError("Under QPhase the two photons share their modes, so there are no registers to look at.")
        if depth not in self._fronts:
            self._fronts[depth] = Constants(lay_out_front(program, depth))
        front = self._fronts[depth].beside(like)
        count = front.steps.count(None)
        return registers_after(front, matrices(self.meshes[:count], angles[:count]), like)


def joined(probabilities: Tensor, shares: Tensor | None) -> Tensor:
    """Turn each tile's (outcomes,) probabilities into each image's (tiles · outcomes,), by (images, tiles) `shares`."""
    if shares is None:
        return probabilities
    return (probabilities.unflatten(0, shares.shape) * shares.to(probabilities)[:, :, None]).flatten(1)


def divided(rates: Tensor, program: Program) -> Tensor:
    """Turn (images, outcomes) rates into conditional probabilities. A dark image gets equal ones."""
    return _quotient(rates, rates.sum(1, keepdim=True), program, 1 / rates.shape[1])


def _quotient(values: Tensor, totals: Tensor, program: Program, if_dark: Tensor | float) -> Tensor:
    # A product with the reciprocal has a much quicker derivative than a quotient, or than `where`.
    dark = totals < program.least_light
    return values * totals.masked_fill(dark, torch.inf).reciprocal() + dark.to(totals) * if_dark
