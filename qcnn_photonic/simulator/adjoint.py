"""The first derivative of `closed_form` for real gates, written out.

At small sizes a step is bound by autograd's bookkeeping, and this skips it. Each function undoes its
namesake, line by line from the end. `d_x` is the loss's gradient with respect to `x`. Every term is
quadratic in the amplitudes, so for an amplitude it is half of the gradient: the shared factor 2 is left out.
"""

import torch
from torch import Tensor

from .closed_form import HALF, ImageSteps, Tables, TableSteps
from .layout import Layout, Mesh


def evaluate(layout: Layout, tables: Tables, steps: ImageSteps, v: float, d_out: Tensor) -> tuple[Tables, Tensor]:
    """The gradients of the tables, and of `steps.half`."""
    p, b, _ = steps.amplitudes.shape
    f, outcomes = tables.row_coherence.shape
    m = p - f
    d_joint = d_out.gather(1, layout.outcome_of.expand(b, m * m)).view(b, m, m)

    d_spread = d_joint.transpose(0, 1).reshape(m * b, m)
    d_column_exits = torch.mm(steps.half_spread.t(), d_spread)
    d_half_spread = torch.mm(d_spread, tables.column_exits.t()).view(m, b * p)
    d_row_exits = torch.mm(d_half_spread, steps.chances.view(p, b * p).t())
    d_chances = torch.mm(tables.row_exits.t(), d_half_spread).view(p, b, p)

    d_exchange, d_both_exchange = (d_joint, d_out) if v == 1 else (d_joint * v, d_out * v)
    if b > f:
        d_partial = torch.mm(steps.both.t(), d_both_exchange).view(f, f, outcomes)
        d_row_coherence = (d_partial * tables.column_coherence).sum(1)
        d_column_coherence = d_partial.mul_(tables.row_coherence.unsqueeze(1)).sum(0)
        d_both = torch.mm(d_both_exchange, steps.partial.t())
    else:
        d_row_coherence = (steps.partial * d_both_exchange.unsqueeze(1)).sum(0)
        d_partial = (tables.row_coherence * d_both_exchange.unsqueeze(1)).reshape(b * f, outcomes)
        d_column_coherence = torch.mm(steps.both.reshape(b * f, f).t(), d_partial)
        d_both = torch.mm(d_partial, tables.column_coherence.t())
    d_chances[m:, :, m:].transpose(0, 1).add_(d_both.view(b, f, f))

    d_amplitudes = d_chances.mul_(steps.amplitudes)
    d_overlaps = torch.bmm(steps.overlaps, d_exchange)
    d_weights = None
    if tables.branch_weights is not None:
        d_weights = (d_overlaps * steps.overlaps).sum(0).sum(1)
        d_overlaps.mul_(tables.branch_weights)
    d_branches = (d_overlaps * steps.survivors).sum(0)
    d_survivors = d_overlaps.mul_(tables.branches)
    if tables.branch_weights is not None:
        d_survivors = d_survivors.new_zeros(b, 2 * f, m).index_add_(1, layout.front.first_clicks, d_survivors)
    d_row_clicked, d_column_clicked = d_survivors.split_with_sizes([f, f], 1)
    d_amplitudes[m:, :, :m].add_(d_row_clicked.transpose(0, 1))
    d_neither, d_passed_clicked = d_amplitudes[:m].transpose(0, 1).split_with_sizes([m, f], 2)
    d_passed_clicked.add_(d_column_clicked.mT)
    d_neither.addcmul_(d_exchange, steps.neither.mT)

    d_flat = d_amplitudes.view(p * b, p)
    d_columns = torch.mm(steps.half.t(), d_flat)
    d_half = torch.mm(d_flat, tables.columns.t()).view(p, steps.pixels.shape[1])
    d_rows = torch.mm(d_half, steps.pixels.t())
    return Tables(
        d_rows,
        d_columns,
        d_row_exits,
        d_column_exits,
        d_row_coherence,
        d_column_coherence,
        d_branches,
        d_weights,
    ), d_half


def tabulate(layout: Layout, steps: TableSteps, d: Tables, angles: int) -> Tensor:
    """The gradient of the angles."""
    inputs, kept, f = layout.front.inputs, layout.front.kept, layout.front.detectors
    m = layout.dense.wires
    h, w = d.rows.shape[1], d.columns.shape[0]
    unused = d.rows.new_zeros(2 * (inputs + f) - h - w, m + f).split_with_sizes([inputs + f - h, inputs + f - w])
    d_places = torch.cat([d.rows.t(), unused[0], d.columns, unused[1]]).view(2, inputs + f, m + f)
    d_passes, d_clicks = d_places.split_with_sizes([m, f], 2)
    survives, clicks = steps.front.split_with_sizes([kept, f], 2)

    d_exits = torch.stack([d.row_exits.t(), d.column_exits])[:, m:]
    d_pure = torch.stack([d.row_coherence.mul_(layout.orders), d.column_coherence])
    injected, d_injected = steps.injected.view(2, f, m), d.branches
    if steps.chain is not None and d.branch_weights is not None:
        d_injected = d.branches.new_zeros(2 * f, m).index_add_(0, layout.front.last_clicks, d.branches)
        d_chain = torch.baddbmm(torch.bmm(d_pure, steps.pure.mT), d_exits, (injected * injected).mT)
        d_chain.view(-1).index_add_(0, layout.front.branches, d.branch_weights)
        back = steps.chain.mT
        d_exits, d_pure = torch.bmm(back, d_exits), torch.bmm(back, d_pure)
        # The chain is (1 - step)⁻¹, since no photon clicks twice in one pool.
        d_clicks[:, inputs:].addcmul_(torch.bmm(torch.bmm(back, d_chain), back), clicks[:, inputs:])
    d_ends = (steps.at_ends * d_pure.unsqueeze(2)).view(2, f, layout.ends.shape[0])
    d_reinjected = d_passes[:, inputs:].scatter_add_(2, layout.other_ends.expand_as(d_ends), d_ends).mul_(HALF)
    d_reinjected.add_(d_injected.view(2, f, m)).addcmul_(d_exits, injected)

    d_front = torch.cat([torch.bmm(d_passes, steps.dense.mT), d_clicks], 2)
    d_dense = torch.bmm(survives.mT, d_passes)
    d_angles = d_dense.new_zeros(angles)
    _propagate(layout.front.mesh, steps.front, steps.front_rows, d_front, d_angles)
    _propagate(layout.dense, steps.dense, steps.dense_rows, d_dense, d_angles)
    return d_angles


def _propagate(mesh: Mesh, taps: Tensor, rows: Tensor, d_taps: Tensor, d_angles: Tensor) -> None:
    # A mesh is orthogonal, so running its outputs backwards gives the amplitudes and gradients on both wires
    # of every gate. The angle's derivative is their cross product: its 1/2 cancels the factor 2.
    amplitudes = torch.mm(rows.index_select(0, mesh.gate_rows), taps.view(-1, mesh.wires).t())
    gradients = torch.mm(rows.index_select(0, mesh.partner_rows), d_taps.view(-1, mesh.wires).t())
    d_angles.index_add_(0, mesh.gate_angles, gradients.mul_(amplitudes.mul_(mesh.signs)).sum(1))
