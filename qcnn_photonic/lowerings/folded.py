"""The "folded" lowering puts only the dense stage on the chip, for networks with a QLoad and one QPool at most.

For each record of that pool's clicks, each photon of a product state reaches the dense stage in a pure state. The
host computes those states, and the loaders prepare them. A setting's weight has the record's chance in it, less any
light that the stages before would have dumped. Under `per_click` a setting also has its record's dense angles.

A `QPhase` leaves each photon in one pure state too, so there an input or a tile is one setting.
"""

from math import prod

import torch
from torch import Tensor

from ..chip.circuit import Circuit
from ..network.program import Program
from ..simulator import State
from ..simulator.tensors import abs2, like
from .lowered import Lowered, Lowering, check_settings, mixture
from .probed import circuit


def obstacle(program: Program) -> str | None:
    if program.rank is None and not program.phases:
        return "it needs a QLoad as the first stage"
    return "it can follow the clicks of only one QPool" if len(program.injecting_pools) > 1 else None


def cost(program: Program, rank: int) -> int:
    if program.phases:
        return 1
    return rank * prod(len(windows) + 1 for pool in program.injecting_pools for windows in pool.measured)


def lower(state: State, circuit: Circuit, tolerance: float) -> Lowered:
    if state.program.phases:
        # A setting that is bought must not move with the rounding of so many products, which the batch's size changes.
        exact = state if torch.is_grad_enabled() else state.to(state.images.device, torch.float64)
        light = state.engine.phase_photons.light(exact.images, exact.angles[0]).permute(1, 2, 0)
        owners = torch.arange(light.shape[1], device=light.device)
        return Lowered(circuit, state, state.images.new_ones(len(owners)), owners, light.unbind(), tolerance=tolerance)
    weights, owners, (rows, row_chances, columns, column_chances) = mixture(state, tolerance, _pure_states(state))
    check_settings(len(owners) * cost(state.program, 1))
    (rows, row_light), (columns, column_light) = _unit(rows), _unit(columns)
    weights = (weights[:, None] * row_chances * row_light)[:, :, None] * (column_chances * column_light)[:, None]
    # The settings run over the product states, then the row's record, and then the column's.
    grid = (*weights.shape, -1)
    loads = rows[:, :, None].expand(grid).flatten(0, 2), columns[:, None].expand(grid).flatten(0, 2)
    each = weights.shape[1:].numel()
    records = torch.arange(each).repeat(len(owners)) if state.program.per_click else None
    owners = owners.repeat_interleave(each)
    return Lowered(circuit, state, weights.flatten(), owners, loads, records=records, tolerance=tolerance)


def _pure_states(state: State) -> list[Tensor]:
    """For each product state, the states that a photon can end in: after no click, and after each detector's click.

    Returns:
        The row photon's (images, rank, 1 + detectors, modes) amplitudes and (images, rank, 1 + detectors) factors, and
        then the column photon's. A state's chance is its factor times its squared norm.
    """
    assert state.factors is not None
    found, registers = [], state.engine.registers(state.angles, len(state.program.front), state.images)
    for loaded, register in zip((state.factors.rows, state.factors.columns), registers, strict=True):
        detectors, modes = register.injected.shape
        stayed, clicked = (like(loaded, register.entering) @ register.entering).split([modes, detectors], -1)
        found.append(torch.cat([stayed[:, :, None], register.injected.expand(*loaded.shape[:2], -1, -1)], 2))
        found.append(torch.nn.functional.pad(abs2(clicked), (1, 0), value=1))
    return found


def _unit(amplitudes: Tensor) -> tuple[Tensor, Tensor]:
    """Split (..., modes) vectors into unit vectors and their squared norms."""
    light = abs2(amplitudes).sum(-1, keepdim=True)
    # The stages can dump a photon altogether. Its setting then weighs nothing, and may load anything.
    dark = light < torch.finfo(light.dtype).eps ** 2
    lengths = light.masked_fill(dark, amplitudes.shape[-1]).sqrt()
    return amplitudes.masked_fill(dark, 1) / lengths, light[..., 0]


FOLDED = Lowering("folded", circuit, lower, cost, obstacle, front_on_host=True)
