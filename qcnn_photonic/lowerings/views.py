"""Views of the network as it is defined, as Perceval's objects and as a picture."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING

import torch

from ..chip.circuit import Circuit, Component, Selection
from ..chip.hardware import load_hardware
from ..network.gates import Gate, Unitary
from ..network.program import Phases
from ..simulator import Engine, State
from .adaptive import ADAPTIVE, wire_steps
from .lowered import ROUNDING
from .wiring import Wiring

if TYPE_CHECKING:
    import perceval

_MOST_SHOWN = 2_000
"""The most angles in a notebook's picture. More could not be read, and would make the notebook slow."""


def network_svg(engine: Engine, values: Mapping[str, float]) -> str | None:
    """Draw the circuit with feed-forward, with `values` for its angles. Return None if it is too large to show."""
    from ..chip.drawing.placement import draw

    if len(engine.program.dense.gates) > _MOST_SHOWN:
        return None
    circuit = _defined_circuit(engine, values)
    return draw(circuit, values).svg() if len(circuit.components) <= 2 * _MOST_SHOWN else None


def _defined_circuit(engine: Engine, values: Mapping[str, float]) -> Circuit:
    """The circuit with feed-forward, or a `QPhase` with all its layers, which no chip is deep enough to run."""
    if (step := engine.program.phases) is None:
        return ADAPTIVE.circuit(engine.program, load_hardware("ideal"))
    wiring = Wiring(engine.program, step.shape, threshold=False)
    top, wiring.loaders = wiring.at(wiring.registers[0][0]), 0
    wiring.begin(step.name)
    wiring.components += (gate.placed(top) for gate in _phase_gates(engine, values))
    return replace(wiring.finish(), photons=tuple(top + mode for mode in step.photons))


def _phase_gates(engine: Engine, values: Mapping[str, float]) -> list[Gate]:
    """A `QPhase`'s gates. Each free mesh is the `Unitary` that the `values` of its angles give."""
    step = engine.phase_photons.step
    angles = torch.tensor([values[name] for name in step.angle_names], dtype=torch.float64)
    matrices = engine.phase_photons.meshes(angles)[:-1].tolist()
    return step.gates(step.meshes or [[Unitary(0, tuple(map(tuple, matrix)))] for matrix in matrices])


def network_experiment(state: State, row: int, values: Mapping[str, float], bound: bool) -> "perceval.Experiment":
    """The circuit with feed-forward, and one image or tile of the state as its input. Under QLoad that is a mixture.

    Unless they are `bound` to their `values`, the angles are left as parameters without one.
    """
    import perceval

    from ..chip.to_perceval import build_experiment, input_state

    circuit, values = _defined_circuit(state.engine, values), values if bound else {}
    if step := state.program.phases:
        radians = state.engine.phase_photons.phases(state.images[[row]].double(), state.angles[0].double())
        inputs = {
            str(gate.angle): each[gate.mode].item()
            for each, layer in zip(radians, step.layers, strict=True)
            for gate in layer
        }
        return build_experiment(circuit, values={**values, **inputs})
    lowered = ADAPTIVE.lower(state, circuit, ROUNDING)
    experiment, mixture = build_experiment(circuit, values=values), perceval.SVDistribution()
    assert lowered.owners is not None
    weights = lowered.coefficients.tolist()
    for term in (lowered.owners == row).nonzero().flatten().tolist():
        mixture.add(input_state(circuit, lowered.sweeps[term].image), weights[term])
    experiment.with_input(mixture)
    return experiment


def stage_circuit(engine: Engine, depth: int, values: Mapping[str, float]) -> "perceval.Circuit | perceval.Experiment":
    """Stage number `depth` alone, on the modes that reach it, with the registers in order.

    A QPool measures, so it is an Experiment, with a mode for each spare photon at the edges. A QMerge has one for
    each dump that needs its own. A QLoad is the loaders, whose parameters have no value, nor have those that take
    a QPhase's input. A QDense with `per_click` is an Experiment too, whose first modes are the last pool's detectors.
    """
    from ..chip.to_perceval import assemble

    program = engine.program
    components: Sequence[Component]
    if depth == len(program.front):
        dense = program.dense
        edges = list(accumulate((records - 1 for records in dense.records), initial=0))
        meshes = tuple(tuple(gate.placed(edges[-1]) for gate in gates) for gates in dense.meshes)
        watched = tuple(tuple(range(*ends)) for ends in pairwise(edges))
        modes, components = edges[-1] + dense.modes, [Selection(dense.name, watched, meshes)] if watched else meshes[0]
    elif isinstance(step := program.front[depth], Phases):
        modes, components = step.shape[0], _phase_gates(engine, values)
    else:
        wiring, _, _ = wire_steps(program, depth, depth + 1, dense=False)
        modes, components = len(wiring.order), wiring.components
    experiment = assemble(modes, components, values)
    return experiment if experiment.has_feedforward else experiment.unitary_circuit()
