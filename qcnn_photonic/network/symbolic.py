"""A Program's stages as sympy matrices."""

from collections.abc import Sequence
from itertools import product
from typing import assert_never

import numpy as np
import sympy

from ..errors import InputError
from .gates import Gate, push
from .program import Conv, Load, Merge, Phases, Pool, Program, Tile


def stage_matrices(program: Program) -> dict[str, sympy.Matrix]:
    """Each stage's map on one photon's amplitudes, output by input, with the registers in order.

    A pool's is the map when nothing clicks, and a merge's leaves out the dumps. Tiling and loading change the image
    and not the light, so their matrix is the identity. The dense matrix includes the empty modes. If clicks
    choose it, there is one for each record, named "QDense_row_column".
    """
    matrices = {}
    for depth, step in enumerate(program.front):
        sizes = program.shape_after(depth)
        match step:
            case Tile() | Load():
                blocks = [sympy.eye(size) for size in sizes]
            case Phases():
                if not step.meshes:
                    raise InputError("QPhase's free unitaries have no useful symbolic form. Use `to_perceval`.")
                blocks = [_mesh(step.shape[0], step.gates(step.meshes))]
            case Conv():
                blocks = [_mesh(size, gates) for size, gates in zip(sizes, step.gates, strict=True)]
            case Pool():
                blocks = [sympy.eye(size)[list(kept), :] for size, kept in zip(sizes, step.kept, strict=True)]
            case Merge():
                blocks = [_merge(step, register, size) for register, size in enumerate(sizes)]
            case _:
                assert_never(step)
        matrices[step.name] = sympy.diag(*blocks)
    dense = program.dense
    names = ("_".join([dense.name, *map(str, record)]) for record in product(*map(range, dense.records)))
    return matrices | {name: _mesh(dense.modes, mesh) for name, mesh in zip(names, dense.meshes, strict=True)}


def _merge(step: Merge, register: int, size: int) -> sympy.Matrix:
    matrix = sympy.eye(size)
    for measured, slot in zip(step.measured[register], step.refilled[register], strict=True):
        matrix[slot, measured] = sympy.I
    return matrix[list(step.kept[register]), :] / sympy.sqrt(2) if step.measured[register] else matrix


def _mesh(modes: int, gates: Sequence[Gate]) -> sympy.Matrix:
    symbols = {gate.parameter: sympy.Symbol(gate.parameter, real=True) for gate in gates if gate.parameter}
    return sympy.Matrix(push(gates, np.eye(modes, dtype=int), symbols, sympy))
