"""The indices and fixed matrices that the simulator needs, worked out once from a Program.

The modes of all the registers are numbered together, register after register. Each register numbers its own
detectors from 0, pool after pool, and F is the most that any has.
"""

from collections.abc import Sequence
from itertools import accumulate, combinations_with_replacement
from typing import NamedTuple, assert_never

import numpy as np

from ..network.program import Conv, Load, Merge, Phases, Pool, Program, Reduction, Shape, Tile
from .libraries import Array
from .meshes import Interferometer, Splitters, mesh_of
from .windows import Windows

_WIDEST_SWEPT = 32
"""Up to this many modes in a register, overlapping windows are as quick to sweep as to take powers of."""


class Junction(NamedTuple):
    """A pool or a merge, as fixed matrices."""

    passes: Array
    """(modes before, modes after): the amplitude to go on."""
    clicks: Array
    """(modes before, E + F): 1 where a mode meets a detector. This and the next are None if nothing is injected."""
    injects: Array
    """(registers · F, modes after): 1 where a detector's click puts a photon."""


class Front(NamedTuple):
    """The stages before the dense one, for light that is followed to E places after them."""

    steps: tuple[Junction | None, ...]
    """None stands for the next conv's matrix."""
    no_clicks: Array
    """(modes after the last step, F): zeros."""
    no_injections: Array
    """(registers · F, E + F): zeros."""
    identity: Array
    """(F, F): the identity."""
    pools: int
    """The number of pools that inject."""
    detectors: tuple[int, ...]
    """How many of the F each register has."""


class Pairs(NamedTuple):
    """How the O outcomes of two photons, bunched ones included, lie among the M² ordered pairs of modes."""

    lows: Array
    highs: Array
    """(O,): each outcome's two modes."""
    forwards: Array
    backwards: Array
    """(O,): its two ordered pairs."""
    outcome_of: Array
    """(M²,): each ordered pair's outcome."""
    orders: Array
    half_orders: Array
    """(O,): how many different ordered pairs each outcome has, and half of that."""


class Branches(NamedTuple):
    """The chains of clicks that can happen, by their first and last detector among the 2F of both registers."""

    firsts: Array
    lasts: Array
    entries: Array
    """Each one's place in the flattened (2, F, F) table of chances."""


class Layout(NamedTuple):
    """All that the closed form for two registers needs."""

    shape: Shape
    front: Front
    entrance: slice
    """The dense modes that the registers enter."""
    stays: Array
    """(2, M, M): an identity for each register."""
    pairs: Pairs
    branches: Branches | None
    """The chains of clicks, or None if no photon can click twice."""


def starts(shape: Shape) -> list[int]:
    """The number of each register's first mode, and then the number of modes."""
    return list(accumulate(shape, initial=0))


def stage_meshes(program: Program) -> list[Interferometer]:
    """Each conv on the modes of all the registers, and then the dense mesh."""
    convs, dense = (step for step in program.front if isinstance(step, Conv)), program.dense
    return [*map(_conv_mesh, convs), mesh_of(dense.modes, dense.meshes, dense.angle_names)]


def _conv_mesh(conv: Conv) -> Interferometer:
    swept = max(conv.shape) <= _WIDEST_SWEPT and Splitters.takes([own for own in conv.gates if own])
    if conv.stride < conv.kernel_size and not swept:
        return Windows(conv)
    gates = [gate.placed(start) for start, own in zip(starts(conv.shape), conv.gates, strict=False) for gate in own]
    return mesh_of(sum(conv.shape), [gates], conv.angle_names)


def lay_out_front(program: Program, depth: int, ends: int) -> Front:
    """Lay out the first `depth` stages, for light that is followed to `ends` places after them."""
    steps, registers = program.front[:depth], program.photons
    pools = [step for step in steps if isinstance(step, Pool) and step.inject]
    detectors = max(sum(len(pool.measured[r]) for pool in pools) for r in range(registers))
    used = [0] * registers
    laid: list[Junction | None] = []
    for position, step in enumerate(steps):
        before, after = starts(program.shape_after(position)), starts(step.shape)
        match step:
            case Tile() | Load() | Phases():
                pass
            case Conv():
                laid.append(None)
            case Pool(inject=False):
                laid.append(Junction(_selection(step, before), None, None))
            case Pool():
                clicks, injects = np.zeros((before[-1], ends + detectors)), np.zeros((registers * detectors, after[-1]))
                for r in range(registers):
                    for measured, slot in _windows(step, r):
                        clicks[before[r] + measured, ends + used[r]] = 1
                        injects[r * detectors + used[r], after[r] + slot] = 1
                        used[r] += 1
                laid.append(Junction(_selection(step, before), clicks, injects))
            case Merge():
                passes = _selection(step, before).astype(complex)
                for r in range(registers):
                    for measured, slot in _windows(step, r):
                        passes[before[r] + measured, after[r] + slot] = 1j
                    passes[before[r] : before[r + 1]] /= 2**0.5 if step.measured[r] else 1
                laid.append(Junction(passes, None, None))
            case _:
                assert_never(step)
    no_clicks = np.zeros((sum(program.shape_after(depth)), detectors))
    no_injections = np.zeros((registers * detectors, ends + detectors))
    return Front(tuple(laid), no_clicks, no_injections, np.eye(detectors), len(pools), tuple(used))


def _windows(step: Reduction, register: int) -> list[tuple[int, int]]:
    """Each measured mode, with its slot as the step leaves it numbered."""
    place = {mode: i for i, mode in enumerate(step.kept[register])}
    return [(mode, place[slot]) for mode, slot in zip(step.measured[register], step.refilled[register], strict=True)]


def _selection(step: Reduction, before: Sequence[int]) -> np.ndarray:
    kept = [start + mode for start, modes in zip(before, step.kept, strict=False) for mode in modes]
    return np.eye(before[-1])[:, kept]


def lay_out(program: Program) -> Layout:
    m = program.dense.modes
    front = lay_out_front(program, len(program.front), m)
    branches = _branches(program, len(front.identity)) if front.pools > 1 else None
    stays = np.tile(np.eye(m), (2, 1, 1))
    return Layout(program.registers, front, entrance(program), stays, lay_out_pairs(m), branches)


def entrance(program: Program) -> slice:
    inputs = program.dense.inputs
    return slice(inputs[0][0], inputs[-1][-1] + 1)


def kept_outcomes(program: Program) -> np.ndarray:
    """The places of the outcomes without bunching, among all of them."""
    outcomes = combinations_with_replacement(range(program.dense.modes), program.photons)
    return np.array([i for i, modes in enumerate(outcomes) if len(set(modes)) == len(modes)])


def lay_out_pairs(modes: int) -> Pairs:
    lows, highs = np.triu_indices(modes)
    outcome_of = np.zeros((modes, modes), dtype=np.int64)
    outcome_of[lows, highs] = outcome_of[highs, lows] = np.arange(len(lows))
    orders = np.where(lows == highs, 1.0, 2.0)
    return Pairs(lows, highs, lows * modes + highs, highs * modes + lows, outcome_of.ravel(), orders, orders / 2)


def _branches(program: Program, detectors: int) -> Branches:
    found = [(register, *chain) for register in range(2) for chain in _chains(program, register)]
    register, first, last = np.array(found).T
    firsts, lasts = register * detectors + first, register * detectors + last
    return Branches(firsts, lasts, firsts * detectors + last)


def _chains(program: Program, register: int) -> list[tuple[int, int]]:
    """Each (first, last) pair of detectors such that a click at the first can lead to a click at the last."""
    # For each mode, the first clicks whose replacement photons can be there.
    sources: list[frozenset[int]] = [frozenset()] * program.registers[register]
    chains: list[tuple[int, int]] = []
    detector = 0
    for step in program.front:
        match step:
            case Tile() | Load() | Phases():
                pass
            case Conv():
                for gate in step.gates[register]:
                    mixed = frozenset[int]().union(*(sources[mode] for mode in gate.modes))
                    sources[gate.mode : gate.mode + gate.width] = [mixed] * gate.width
            case Pool() | Merge():
                for measured, slot in zip(step.measured[register], step.refilled[register], strict=True):
                    if isinstance(step, Pool):
                        if not step.inject:
                            continue
                        sources[measured] |= {detector}
                        chains += [(first, detector) for first in sorted(sources[measured])]
                        detector += 1
                    sources[slot] |= sources[measured]
                sources = [sources[mode] for mode in step.kept[register]]
            case _:
                assert_never(step)
    return chains
