"""Two registers: the choice between numpy and torch, and between the written-out adjoint and autograd."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._support.torch_private import transformed
from ..network.program import Program
from . import adjoint, closed_form
from .closed_form import Steps, Tables, TableSteps
from .factors import Factors
from .layout import Layout, lay_out
from .libraries import NUMPY, TORCH, Array, Constants, Library, abs2, by_autograd, like, needs_autograd
from .meshes import Interferometer, matrices
from .single_photon import follow

NUMPY_VALUES = 150_000
"""The size of the largest array in a step that is left to numpy. Past it, torch's threads win."""


class TwoPhotons:
    """Evaluates `closed_form` for one Program with two registers."""

    def __init__(self, program: Program, meshes: Sequence[Interferometer]) -> None:
        self.program, self.meshes = program, meshes
        layout = lay_out(program)
        self.layouts = Constants(layout)
        modes, detectors, side = program.dense.modes, len(layout.front.identity), max(program.registers)
        places = modes + detectors
        branches = 2 * detectors if layout.branches is None else len(layout.branches.firsts)
        self.outcomes = len(layout.pairs.lows)
        """The number of outcomes, bunched ones included even if the Program drops them."""
        self._real = program.real
        self._as_products = program.rank is not None and not program.injecting_pools
        self.sums_tiles = self._as_products or not program.conditional
        """Whether `run` takes the shares of tiles."""
        values = 6 * modes**2 if self._as_products else 8 * places**2 + 4 * branches * modes + 3 * side * places
        self.values_per_image = values * (1 if program.real else 3) * (1 if self._as_products else program.rank or 1)
        small = program.real and detectors * self.outcomes <= NUMPY_VALUES // 4
        self._numpy_batch = NUMPY_VALUES // max(places**2, branches * modes) if small else -1
        self._last: tuple[tuple[Any, ...], list[Tensor], Tables] | None = None

    def run(
        self,
        images: Tensor | Factors,
        angles: Sequence[Tensor],
        weights: Tensor | None,
        v: float,
        shares: Tensor | None = None,
    ) -> Tensor:
        """The (B, outcomes) probabilities before any division, or with (n, outcomes) `weights` their weighted sums."""
        if shares is not None and weights is not None:
            return self._tiles(images, angles, weights, v, shares)
        if not isinstance(images, Factors):
            return self._whole(images, angles, weights, v)
        if self._as_products:
            left, right = (part.permute(2, 0, 1).contiguous() for part in self._products(images, angles, v))
            pairs, ordered = self.layouts.beside(left).pairs, (left.mT @ right).flatten(1)
            if weights is None:
                return closed_form.sum_orders(TORCH, pairs, ordered)
            return ordered @ weights.index_select(1, pairs.outcome_of).T
        terms = images.terms()
        return self._whole(terms.flatten(0, 1), angles, weights, v).unflatten(0, terms.shape[:2]).sum(1)

    def _tiles(
        self, tiles: Tensor | Factors, angles: Sequence[Tensor], weights: Tensor, v: float, shares: Tensor
    ) -> Tensor:
        """The (B, n) sums of tiled images' probabilities under (n, tiles, outcomes) `weights`, if `sums_tiles`.

        Each tile's amplitudes are scaled first, by its share and by any division, so its probabilities are not needed.
        """
        if not isinstance(tiles, Factors):
            scaled = tiles * shares.clamp(min=1e-20).sqrt().view(-1, 1, 1)  # At 0 the root has no derivative.
            return self._whole(scaled, angles, weights.flatten(1), v)
        # From here on the last axis holds tile 0 of every image, then tile 1, and so on.
        by_tile = Factors(*(part.unflatten(0, shares.shape).transpose(0, 1).flatten(0, 1) for part in tiles))
        left, right = self._products(by_tile, angles, v)
        totals = (left.sum(1) * right.sum(1)).sum(0)
        if not self.program.dense.bunching:
            totals = totals - (left * right).sum((0, 1))
        least, shares = self.program.least_light, shares.T
        dark_shares = shares * (totals < least).view_as(shares)
        left = left * ((shares - dark_shares).flatten() / totals.clamp(min=least))
        # A matrix product for each tile would take half as long again, since these matrices are so small.
        first, *others = zip(left[:, :, None].unbind(), right.unbind(), strict=True)
        ordered = first[0] * first[1]
        for term in others:
            ordered = ordered.addcmul(*term)
        on_pairs = weights.mT.index_select(1, self.layouts.beside(left).pairs.outcome_of).flatten(1)
        sums = on_pairs @ ordered.view(on_pairs.shape[1], shares.shape[1])
        return sums.addmm(weights.sum(2), dark_shares, alpha=1 / self.program.dense.outcome_count).T.contiguous()

    def _products(self, factors: Factors, angles: Sequence[Tensor], v: float) -> tuple[Tensor, Tensor]:
        """For product states and no injection, two (terms, M, B) arrays. Σ left[m] right[n] is the order's chance.

        Each photon stays pure, so psi[m, n] is a[m] b[n].
        """
        rows, columns = factors.rows * factors.singular[:, :, None], factors.columns
        layout = self.layouts.beside(angles[-1])
        *convs, dense = matrices(self.meshes, angles)
        paths = follow(TORCH, layout.front, convs, dense[layout.entrance], 2).entering.split(list(layout.shape))
        loaded = zip((rows, columns), paths, strict=True)
        a, b = (TORCH.bmm(path.T, like(part, path).permute(1, 2, 0)) for part, path in loaded)
        crossed = a * b.conj()
        parts = [crossed.real, crossed.imag] if crossed.is_complex() else [crossed]
        return torch.cat([abs2(a), *(part * v for part in parts)]), torch.cat([abs2(b), *parts])

    def _whole(self, images: Tensor, angles: Sequence[Tensor], weights: Tensor | None, v: float) -> Tensor:
        if transformed():
            return self.recorded(v, images, weights, *angles)
        xp = self._library(images)
        if torch.is_grad_enabled() and any(x is not None and x.requires_grad for x in (*angles, images, weights)):
            if self._real:
                return _WithAdjoint.apply(self, xp, v, images, weights, *angles)
        elif images.is_cpu:  # On a GPU, comparing the angles would cost a trip to the host.
            layout, own = self.layouts.beside(angles[-1], xp), None if weights is None else xp.of(weights)
            tables = self._tables(xp, layout, angles, v)
            return xp.tensor(closed_form.evaluate(xp, layout, tables, xp.of(images), own)[0])
        return self.recorded(v, images, weights, *angles)

    def _library(self, images: Tensor) -> Library:
        return NUMPY if images.is_cpu and images.shape[0] <= self._numpy_batch else TORCH

    def linearised(
        self, images: Tensor, angles: Sequence[Tensor], weights: Tensor, v: float
    ) -> tuple[Array, Callable[[Array], list[Array]]]:
        """`run` for real gates and whole images, without autograd, for a training loop that cannot afford it.

        Returns:
            The weighted sums, and a function to call once, from their gradient to those of the weights and of each
            stage's angles. On a CPU all are numpy arrays.
        """
        xp, own = self._library(images), NUMPY if images.is_cpu else TORCH
        sums, kept = self.forward(xp, v, images, weights, *angles)

        def backward(d_sums: Array) -> list[Array]:
            found = self.backward(xp, kept, d_sums, [False, True, *[True] * len(angles)])
            return [own.of(gradient) for gradient in found[1:]]

        return own.of(sums), backward

    def _tables(self, xp: Library, layout: Layout, angles: Sequence[Tensor], v: float) -> Tables:
        # Values are compared, since optimizers can change a tensor without changing its version.
        last, kind = self._last, (xp is NUMPY, angles[-1].dtype, v)
        if last is None or last[0] != kind or not all(map(torch.equal, last[1], angles)):
            stages = [xp.of(matrix) for matrix in matrices(self.meshes, angles)]
            tables = closed_form.tabulate(xp, layout, stages, v)[0]
            last = self._last = kind, [own.detach().clone() for own in angles], tables
        return last[2]

    def recorded(self, v: float, images: Tensor, weights: Tensor | None, *angles: Tensor) -> Tensor:
        """Evaluate the closed form by calls that autograd and `torch.func` can follow."""
        layout, stages = self.layouts.beside(angles[-1]), matrices(self.meshes, angles)
        tables, _ = closed_form.tabulate(TORCH, layout, stages, v)
        return closed_form.evaluate(TORCH, layout, tables, images, weights)[0]

    def forward(self, xp: Library, v: float, images: Tensor, weights: Array, *angles: Tensor) -> tuple[Array, "_Kept"]:
        """Evaluate the closed form for real gates, and keep all that `backward` reads."""
        layout = self.layouts.beside(angles[-1], xp)
        built = [mesh.forward(own) for mesh, own in zip(self.meshes, angles, strict=True)]
        stages, weights = [xp.of(matrix) for matrix, _ in built], None if weights is None else xp.of(weights)
        tables, table_steps = closed_form.tabulate(xp, layout, stages, v)
        result, steps = closed_form.evaluate(xp, layout, tables, xp.of(images), weights)
        return result, _Kept(layout, built, stages, weights, tables, table_steps, steps)

    def backward(self, xp: Library, kept: "_Kept", d_result: Array, wanted: Sequence[bool]) -> list[Array | None]:
        """The gradients of the images, the weights and each stage's angles, where they are `wanted`."""
        layout, tables = kept.layout, kept.tables
        d_tables, d_columns_done, d_weights = adjoint.evaluate(
            xp, layout, tables, kept.steps, kept.weights, xp.of(d_result)
        )
        d_images = xp.mm(d_columns_done, 2 * tables.columns.T).reshape(-1, *layout.shape) if wanted[0] else None
        d_stages = adjoint.tabulate(xp, layout, kept.stages, kept.table_steps, d_tables)
        d_angles = [
            mesh.backward(own, d_stage) if needed else None
            for mesh, (_, own), d_stage, needed in zip(self.meshes, kept.meshes, d_stages, wanted[2:], strict=True)
        ]
        return [d_images, d_weights, *d_angles]


class _Kept(NamedTuple):
    layout: Layout
    meshes: list[tuple[Array, Any]]
    stages: list[Array]
    weights: Array | None
    tables: Tables
    table_steps: TableSteps
    steps: Steps


class _WithAdjoint(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, photons: TwoPhotons, xp: Library, v: float, *inputs: Any) -> Tensor:
        """The inputs are the images, the weights, and each stage's angles."""
        ctx.save_for_backward(*inputs)
        ctx.constants = photons, xp, v
        result, ctx.kept = photons.forward(xp, v, *inputs)
        return xp.tensor(result)

    @staticmethod
    def backward(ctx: Any, d_result: Tensor) -> tuple[Tensor | None, ...]:
        inputs, (photons, xp, v) = ctx.saved_tensors, ctx.constants
        kept, ctx.kept = ctx.kept, None  # Freed now, as autograd would, even if the loss is kept.
        if needs_autograd(d_result):
            return None, None, None, *by_autograd(partial(photons.recorded, v), inputs, d_result)
        wanted = [x is not None and x.requires_grad for x in inputs]
        found = photons.backward(xp, kept or photons.forward(xp, v, *inputs)[1], d_result, wanted)
        return None, None, None, *(None if d is None else TORCH.of(d) for d in found)
