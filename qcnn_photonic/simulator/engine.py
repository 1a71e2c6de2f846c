"""Runs one Program, by the cheapest route that gives the gradients wanted."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._support.torch_private import exporting, transformed
from ..errors import InputError
from ..network.program import Program
from .factors import Factors
from .layout import Front, kept_outcomes, lay_out_front, stage_meshes
from .libraries import Array, Constants
from .many_photons import ManyPhotons
from .meshes import matrices
from .per_click import PerClick
from .phases import PhasePhotons
from .single_photon import Register, registers_after
from .two_photons import TwoPhotons


class Engine:
    """The simulator of one Program. Its methods take `angles` as one vector for each stage that has any."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self.meshes = stage_meshes(program)
        kind = PerClick if program.per_click else TwoPhotons if program.photons == 2 else ManyPhotons
        self._photons: PhasePhotons | PerClick | TwoPhotons | ManyPhotons
        self._photons = (PhasePhotons if program.phases else kind)(program, self.meshes)
        self._conditional = program.conditional
        has_adjoint = program.real and not program.conditional and program.tiling is None
        self.linearised = self._photons.linearised if has_adjoint and isinstance(self._photons, TwoPhotons) else None
        """`project` and its gradients without autograd, or None if these stages have no written-out adjoint."""
        self.projects_tiles = isinstance(self._photons, TwoPhotons) and self._photons.sums_tiles
        """Whether these stages have a shorter way from tiles to a readout than through their probabilities."""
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
        found = self._run(images, angles, None, v)
        # Rounding can leave -1e-10, whose logarithm is NaN. This lifts it to zero and keeps the derivatives.
        found = found - found.detach().clamp(max=0) if found.requires_grad or transformed() else found.relu_()
        if self._kept is not None:
            found = found.index_select(1, self._kept.beside(found))
        return divided(found, self.program) if self._conditional else found

    def project(self, images: Tensor | Factors, angles: Sequence[Tensor], weights: Tensor, v: float = 1.0) -> Tensor:
        """Compute `probabilities(...) @ weights.T`, more cheaply if the batch has more rows than the weights."""
        batch = (images.rows if isinstance(images, Factors) else images).shape[0]
        if not exporting() and batch < weights.shape[0]:  # An exported program takes any batch.
            return torch.nn.functional.linear(self.probabilities(images, angles, v), weights)
        if not self._conditional:
            return self._run(images, angles, weights, v)
        with_total = torch.nn.functional.pad(weights, (0, 0, 0, 1), value=1.0)  # The last row sums the kept outcomes.
        sums, totals = self._run(images, angles, self._with_bunching(with_total), v).split([len(weights), 1], 1)
        return _quotient(sums, totals, self.program, weights.mean(1))

    def project_tiles(
        self, tiles: Tensor | Factors, shares: Tensor, angles: Sequence[Tensor], weights: Tensor, v: float
    ) -> Tensor:
        """As `project`, for whole images whose tiles have these (images, tiles) `shares`. It needs `projects_tiles`."""
        by_tile = weights.unflatten(1, (self.program.tiles, -1))
        return self._run(tiles, angles, self._with_bunching(by_tile), v, shares)

    def _with_bunching(self, weights: Tensor) -> Tensor:
        """Widen (..., outcomes) weights with zeros for the bunched outcomes that the Program drops."""
        if self._kept is None:
            return weights
        zeros = weights.new_zeros(*weights.shape[:-1], self._photons.outcomes)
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
        after = program.shape_after(depth)
        if depth not in self._fronts:
            self._fronts[depth] = Constants(lay_out_front(program, depth, sum(after)))
        front = self._fronts[depth].beside(like)
        count = front.steps.count(None)
        convs = matrices(self.meshes[:count], angles[:count])
        identity = torch.eye(sum(after), dtype=like.dtype, device=like.device)
        return registers_after(front, convs, identity, program.registers, after)


def divided(rates: Tensor, program: Program) -> Tensor:
    """Turn (images, outcomes) rates into conditional probabilities. A dark image gets equal ones."""
    return _quotient(rates, rates.sum(1, keepdim=True), program, 1 / rates.shape[1])


def _quotient(values: Tensor, totals: Tensor, program: Program, if_dark: Tensor | float) -> Tensor:
    # A product with the reciprocal has a much quicker derivative than a quotient.
    least = program.least_light
    return torch.where(totals < least, if_dark, values * totals.clamp(min=least).reciprocal())
