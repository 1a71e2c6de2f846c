"""A `QPhase` as it is defined, with every mesh and every layer of phases. No chip is deep enough to run it so."""

from dataclasses import replace

from torch import Tensor

from ..chip.circuit import Circuit
from ..network.gates import Gate, Unitary
from ..simulator import Engine
from .lowered import on_host
from .wiring import Wiring


def phase_gates(engine: Engine, angles: Tensor) -> list[Gate]:
    """The stage's gates. A free mesh is the `Unitary` that these angles give, and `phase_values` names the phases."""
    photons = engine.phase_photons
    step, gates = photons.step, list[Gate]()
    for layer, matrix in enumerate(on_host(photons.meshes(angles.double())).tolist()):
        if step.meshes:
            gates += step.meshes[layer]
        elif layer < len(step.reads):
            gates.append(Unitary(0, tuple(map(tuple, matrix))))
        gates += step.phase_shifters(layer)
    return gates


def phase_values(engine: Engine, angles: Tensor, values: Tensor) -> dict[str, float]:
    """The radians of the phase shifters that take the `values` of one input or tile."""
    photons = engine.phase_photons
    radians = enumerate(photons.phases(values[None].double(), angles.double())[:, :, 0].tolist())
    return {str(gate.angle): own[gate.mode] for layer, own in radians for gate in photons.step.phase_shifters(layer)}


def literal_circuit(engine: Engine, angles: Tensor) -> Circuit:
    """The stage and then the dense one, with a single photon on each of the stage's two inputs."""
    step = engine.phase_photons.step
    wiring = Wiring(engine.program, step.shape, threshold=False)
    top, wiring.loaders = wiring.at(wiring.registers[0][0]), 0
    wiring.begin(step.name)
    wiring.components += (gate.placed(top) for gate in phase_gates(engine, angles))
    return replace(wiring.finish(), photons=tuple(top + mode for mode in step.photons))
