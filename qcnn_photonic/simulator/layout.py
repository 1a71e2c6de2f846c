"""The indices and fixed matrices that the simulator needs, worked out once from a Program.

The modes of all the registers are numbered together, register after register. Each register numbers its own
detectors from 0, pool after pool. F is the most detectors that any has, and K the most modes after the last step.
"""

from collections.abc import Sequence
from itertools import accumulate, combinations_with_replacement
from typing import NamedTuple, assert_never

import numpy as np

from ..network.program import Conv, Load, Merge, Phases, Pool, Program, Reduction, Shape, Tile
from .meshes import Interferometer, Splitters, Windows, mesh_of
from .tensors import Array

_WIDEST_SWEPT = 32
"""Up to this many modes in a register, overlapping windows are as quick to sweep as to take powers of."""


class Junction(NamedTuple):
    """A pool or a merge, as fixed matrices."""

    passes: Array
    """(modes before, modes after): the amplitude to go on."""
    clicks: Array
    """(modes before, K + F): 1 where a mode meets a detector. This and the next are None if nothing is injected."""
    injects: Array
    """(registers, F, modes after): 1 where a detector's click puts a photon."""


class Front(NamedTuple):
    """The stages before the dense one, or the first few of them."""

    steps: tuple[Junction | None, ...]
    """None stands for the next conv's matrix."""
    ends: Array
    """(modes after the last step, K + F): 1 at each mode's number in its own register."""
    no_injections: Array
    """(registers, F, K + F): zeros."""
    identity: Array
    """(F, F): the identity."""
    pools: int
    """The number of pools that inject."""
    before: Shape
    after: Shape
    detectors: Shape
    """Each register's modes before the first step and after the last, and its detectors."""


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


def lay_out_front(program: Program, depth: int) -> Front:
    """Lay out the first `depth` stages."""
    steps, registers, left = program.front[:depth], program.photons, program.shape_after(depth)
    pools = [step for step in steps if isinstance(step, Pool) and step.inject]
    detectors = max(sum(len(pool.measured[r]) for pool in pools) for r in range(registers))
    used, places = [0] * registers, max(left) + detectors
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
                clicks, injects = np.zeros((before[-1], places)), np.zeros((registers, detectors, after[-1]))
                for r in range(registers):
                    for measured, slot in _windows(step, r):
                        clicks[before[r] + measured, max(left) + used[r]] = 1
                        injects[r, used[r], after[r] + slot] = 1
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
    ends, zeros = np.concatenate([np.eye(modes, places) for modes in left]), np.zeros((registers, detectors, places))
    return Front(tuple(laid), ends, zeros, np.eye(detectors), len(pools), program.registers, left, tuple(used))


def _windows(step: Reduction, register: int) -> list[tuple[int, int]]:
    """Each measured mode, with its slot as the step leaves it numbered."""
    place = {mode: i for i, mode in enumerate(step.kept[register])}
    return [(mode, place[slot]) for mode, slot in zip(step.measured[register], step.refilled[register], strict=True)]


def _selection(step: Reduction, before: Sequence[int]) -> np.ndarray:
    kept = [start + mode for start, modes in zip(before, step.kept, strict=False) for mode in modes]
    return np.eye(before[-1])[:, kept]


def entrance(program: Program) -> slice:
    """The dense stage's modes that light enters."""
    inputs = program.dense.inputs
    return slice(inputs[0][0], inputs[-1][-1] + 1)


def kept_outcomes(program: Program) -> np.ndarray:
    """The places of the outcomes without bunching, among all of them."""
    outcomes = combinations_with_replacement(range(program.dense.modes), program.photons)
    return np.array([i for i, modes in enumerate(outcomes) if len(set(modes)) == len(modes)])
