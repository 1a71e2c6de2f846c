"""Two-photon probabilities in closed form. docs/how-it-works.md derives the formula.

Sizes: B images, M dense modes, O outcomes, F detectors in each register, and P = M + F places where a
photon can first be found. Matrices have a row for each input. Each function also returns the intermediate
results that `adjoint` reads.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from .layout import Front, Layout, Mesh

with torch.inference_mode(False):  # A Python number would be converted anew at every use.
    HALF = torch.tensor(0.5, dtype=torch.float32, device="cpu")


def abs2(z: Tensor) -> Tensor:
    return (z * z.conj()).real if z.is_complex() else z * z


def _like(real: Tensor, other: Tensor) -> Tensor:
    return real.to(other.dtype) if other.is_complex() else real


def gate_entries(angles: Tensor, real: bool) -> Tensor:
    """Every value that a column of gates can hold, in the order of `Mesh.picks`."""
    half = angles * HALF
    cos, sin = half.cos(), half.sin()
    upper, lower = (sin, -sin) if real else (1j * sin, 1j * sin)
    return torch.cat([cos, upper, lower, cos.new_ones(1)])


def propagate(mesh: Mesh, entries: Tensor) -> tuple[Tensor, Tensor]:
    """The amplitudes from each tap to the mesh's outputs, and the same from every wire of every column."""
    run, runs, registers, wires = mesh[:4]
    columns = entries.new_zeros(run * runs * registers * wires * wires)
    columns = columns.scatter(0, mesh.positions, entries.index_select(0, mesh.picks))
    within = _running_products(columns.view(run, runs * registers, wires, wires).unbind())
    rows = torch.cat(within, 1)
    if runs > 1:
        identity = torch.eye(wires, dtype=rows.dtype, device=rows.device).expand(registers, wires, wires)
        totals = within[-1].view(runs, registers, wires, wires).unbind()
        rows = torch.bmm(rows, torch.cat(_running_products((identity, *totals[:-1]))))
    rows = rows.view(-1, wires)
    return rows.index_select(0, mesh.taps), rows


def _running_products(matrices: tuple[Tensor, ...]) -> list[Tensor]:
    products = [matrices[0]]
    for matrix in matrices[1:]:
        products.append(torch.bmm(matrix, products[-1]))
    return products


def click_chains(front: Front, reclick: Tensor) -> Tensor:
    """(2, F, F): the chance that a first click at f leads to a reinjection at h.

    `reclick` is the amplitude for the photon injected at f to click next at h, in a later pool.
    """
    step = abs2(reclick)
    chain = identity = torch.eye(front.detectors, dtype=step.dtype, device=step.device).expand_as(step)
    for _ in range(front.pools - 1):
        chain = torch.baddbmm(identity, step, chain)
    return chain


class Tables(NamedTuple):
    """All that depends on the angles alone."""

    rows: Tensor
    """(P, H): the row photon's amplitude to pass without a click, or to click first at each detector."""
    columns: Tensor
    """(W, P): the same for the column photon."""
    row_exits: Tensor
    """(M, P): the chance of leaving by each output, for a photon first found at each place."""
    column_exits: Tensor
    """(P, M): the same for the column photon."""
    row_coherence: Tensor
    column_coherence: Tensor
    """(F, O): the density matrix of the photon that replaces a click, at the two modes of each outcome.

    The row table is conjugated, and scaled by `Layout.orders`.
    """
    branches: Tensor
    """(branches, M): the amplitudes of the last photon injected in each chain of clicks."""
    branch_weights: Tensor | None
    """(branches, 1): the chance of each chain. None if there is one pool, so that all are certain."""


class TableSteps(NamedTuple):
    front: Tensor
    front_rows: Tensor
    dense: Tensor
    dense_rows: Tensor
    injected: Tensor
    at_ends: Tensor
    pure: Tensor
    chain: Tensor | None


def tabulate(layout: Layout, angles: Tensor, shape: tuple[int, int]) -> tuple[Tables, TableSteps]:
    """`shape` is the images'."""
    inputs, kept, f = layout.front.inputs, layout.front.kept, layout.front.detectors
    m = layout.dense.wires
    entries = gate_entries(angles, layout.real)
    front, front_rows = propagate(layout.front.mesh, entries)
    dense, dense_rows = propagate(layout.dense, entries)
    front, dense = front.view(2, inputs + f, kept + f), dense.view(2, kept, m)
    survives, clicks = front.split_with_sizes([kept, f], 2)
    passes = torch.bmm(survives, dense)
    places = torch.cat([passes, clicks], 2)

    injected = passes[:, inputs:].reshape(2 * f, m)
    at_ends = injected.index_select(1, layout.ends).view(2, f, 2, layout.orders.shape[0])
    at_low, at_high = at_ends.unbind(2)
    exits, pure = abs2(injected).view(2, f, m), at_low * at_high.conj()
    coherence, branches, weights, chain = pure, injected, None, None
    if layout.front.pools > 1:
        chain = click_chains(layout.front, clicks[:, inputs:])
        exits, coherence = torch.bmm(chain, exits), torch.bmm(_like(chain, pure), pure)
        branches = injected.index_select(0, layout.front.last_clicks)
        weights = chain.view(-1, 1).index_select(0, layout.front.branches)
    row_exits, column_exits = torch.cat([layout.stays, exits], 1).unbind()
    row_coherence, column_coherence = coherence.unbind()
    tables = Tables(
        places[0, : shape[0]].t(),
        places[1, : shape[1]],
        row_exits.t(),
        column_exits,
        row_coherence.conj() * layout.orders,
        column_coherence,
        branches,
        weights,
    )
    return tables, TableSteps(front, front_rows, dense, dense_rows, injected, at_ends, pure, chain)


class ImageSteps(NamedTuple):
    pixels: Tensor
    half: Tensor
    amplitudes: Tensor
    chances: Tensor
    half_spread: Tensor
    neither: Tensor
    survivors: Tensor
    overlaps: Tensor
    both: Tensor
    partial: Tensor


def evaluate(layout: Layout, tables: Tables, images: Tensor, v: float) -> tuple[Tensor, ImageSteps]:
    """(B, O) probabilities for (B, H, W) images of unit norm, and photons of indistinguishability `v`."""
    b, h, w = images.shape
    m, p = tables.row_exits.shape
    f, outcomes = tables.row_coherence.shape
    # With the batch as the middle axis, acting on either register is one plain matrix product.
    pixels = _like(images.transpose(0, 1).reshape(h, b * w), tables.rows)
    half = torch.mm(tables.rows, pixels).view(p * b, w)
    amplitudes = torch.mm(half, tables.columns).view(p, b, p)

    # What distinguishable photons would do.
    chances = abs2(amplitudes)
    half_spread = torch.mm(tables.row_exits, chances.view(p, b * p)).view(m * b, p)
    joint = torch.mm(half_spread, tables.column_exits).view(m, b, m).transpose(0, 1)

    # Interference with the photons exchanged: if neither clicked, if one did, and if both did.
    row_passed, row_clicked = amplitudes.transpose(0, 1).split_with_sizes([m, f], 1)
    neither, column_clicked = row_passed.split_with_sizes([m, f], 2)
    row_clicked, both_clicked = row_clicked.split_with_sizes([m, f], 2)
    survivors = torch.cat([row_clicked, column_clicked.mT], 1)
    if tables.branch_weights is not None:
        survivors = survivors.index_select(1, layout.front.first_clicks)
    overlaps = survivors * tables.branches.conj()
    weighted = overlaps if tables.branch_weights is None else overlaps * tables.branch_weights
    joint = torch.addcmul(joint, neither, neither.mT.conj(), value=v)
    joint = torch.baddbmm(joint, weighted.mT, overlaps.conj(), alpha=v).real.reshape(b, m * m)
    both = _like(abs2(both_clicked), tables.rows).reshape(b, f * f)
    if b > f:  # A product of three factors, taken in the order with the smaller intermediate.
        partial = (tables.row_coherence.unsqueeze(1) * tables.column_coherence).view(f * f, outcomes)
        both_exchange = torch.mm(both, partial).real
    else:
        partial = torch.mm(both.reshape(b * f, f), tables.column_coherence).view(b, f, outcomes)
        both_exchange = (partial * tables.row_coherence).sum(1).real
    if v != 1:
        both_exchange = both_exchange * v
    probabilities = both_exchange.scatter_add(1, layout.outcome_of.expand(b, m * m), joint)
    return probabilities, ImageSteps(
        pixels, half, amplitudes, chances, half_spread, neither, survivors, overlaps, both, partial
    )


def pooled_density(front: Front, angles: Tensor, images: Tensor, real: bool) -> Tensor:
    """(B, row, column, row, column): the state that the conv and pool stages leave, padded to `front.kept`."""
    k, f = front.kept, front.detectors
    taps = propagate(front.mesh, gate_entries(angles, real))[0].view(2, front.inputs + f, k + f)
    injected, reclick = taps[:, front.inputs :].split_with_sizes([k, f], 2)
    chain = click_chains(front, reclick).to(taps.dtype)
    row, column = torch.einsum("rfh,rhi,rhj->rfij", chain, injected, injected.conj())
    y = taps[0, : images.shape[1]].t() @ images.to(taps.dtype) @ taps[1, : images.shape[2]]
    neither, column_clicked, row_clicked = y[:, :k, :k], y[:, :k, k:], y[:, k:, :k]
    row_given_click = torch.einsum("big,bjg->bgij", column_clicked, column_clicked.conj()) + torch.einsum(
        "bfg,fij->bgij", abs2(y[:, k:, k:]).to(taps.dtype), row
    )
    return (
        torch.einsum("bik,bjl->bikjl", neither, neither.conj())
        + torch.einsum("bgij,gkl->bikjl", row_given_click, column)
        + torch.einsum("bfk,bfl,fij->bikjl", row_clicked, row_clicked.conj(), row)
    )
