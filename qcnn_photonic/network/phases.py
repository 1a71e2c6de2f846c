"""Compiles a `QPhase`: which value of an input each phase shifter takes, and the meshes between them."""

import re
from itertools import product

import numpy as np

from .._support import limits
from ..errors import InputError
from .circuits import MeshCircuit
from .gates import Gate, Phase
from .program import Phases, Shape
from .stages import QPhase


def compile_phases(stage: QPhase, shape: Shape) -> Phases:
    """The step for inputs or tiles of the shape (channels, *spatial axes). An InputError gives only the reason."""
    modes = stage.modes.modes if isinstance(stage.modes, MeshCircuit) else stage.modes
    photons = tuple(stage.photons or (modes // 3, 2 * modes // 3))
    if len(set(photons)) != 2 or max(photons) >= modes:
        raise InputError(f"its `photons` must be two different modes from 0 to {modes - 1}.")
    values = np.arange(np.prod(shape)).reshape(shape)
    if isinstance(stage.modes, MeshCircuit):
        return _of_circuit(stage.modes, photons, values.size)
    layers = -(-values.size // modes)
    _check_size(stage.passes * layers, modes)
    orders = values, values.transpose(0, *range(len(shape) - 1, 0, -1))
    reads = np.concatenate([np.resize(orders[turn % 2], (layers, modes)) for turn in range(stage.passes)])
    parts = {"mesh": (*reads.shape, modes), "gain": reads.shape, "offset": reads.shape}
    names = tuple(
        "_".join(["QPhase", part, *map(str, place)]) for part in parts for place in product(*map(range, parts[part]))
    )
    return Phases("QPhase", names, (modes, modes), photons, tuple(map(tuple, reads.tolist())))


def _check_size(layers: int, modes: int) -> None:
    if layers > limits.PHASE_LAYERS or layers * modes**2 > limits.PHASE_ENTRIES:
        raise InputError(
            f"it needs {layers:,} layers of phases on {modes} modes, and the limits are {limits.PHASE_LAYERS:,} layers "
            f"and {limits.PHASE_ENTRIES:,} for layers × modes². Shrink the input, or put a QTile before it."
        )


def _of_circuit(circuit: MeshCircuit, photons: tuple[int, ...], values: int) -> Phases:
    """Sort a user's gates into meshes, with as few layers of input phases between them as their order allows."""
    inputs = {f"x{place}": place for place in range(values)}
    named = {name for name, _ in circuit.parameters if re.fullmatch(r"x\d+", name)}
    if wrong := sorted(named ^ set(inputs), key=lambda name: int(name[1:])):
        raise InputError(
            f"an input has {values:,} values, so its circuit needs phase shifters named x0 to x{values - 1}. "
            f"{wrong[0]} is {'missing' if wrong[0] in inputs else 'none of those'}."
        )
    angles = {name: start for name, start in circuit.parameters if name not in inputs}
    names = {name: f"QPhase_px_{place}" for place, name in enumerate(angles)}
    meshes: list[list[Gate]] = [[]]
    reads: list[list[int]] = []
    passed = [0] * circuit.modes  # The layers of phases that lie behind each mode.
    for gate in circuit.gates:
        layer = max(passed[mode] for mode in gate.modes)
        if gate.parameter not in inputs:
            meshes[layer].append(gate.placed(0, names))
        elif not isinstance(gate, Phase):
            raise InputError(f"only a phase shifter can take an input, and {gate.parameter} is a splitter's angle.")
        else:
            if layer == len(reads):
                _check_size(layer + 1, circuit.modes)
                meshes.append([])
                reads.append([Phases.IDLE] * circuit.modes)
            reads[layer][gate.mode], layer = inputs[str(gate.parameter)], layer + 1
        passed[gate.mode : gate.mode + gate.width] = [layer] * gate.width
    laid = tuple(map(tuple, reads)), tuple(map(tuple, meshes)), tuple(angles.values())
    return Phases("QPhase", tuple(names.values()), (circuit.modes,) * 2, photons, *laid)
