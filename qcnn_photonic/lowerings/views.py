"""Views of the network as it is defined, as Perceval's objects and as a picture."""

from collections.abc import Mapping
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from ..chip.circuit import Selection
from ..chip.hardware import load_hardware
from ..network.program import Phases, Program
from ..simulator import Engine, State
from .adaptive import ADAPTIVE, wire_steps
from .literal import literal_circuit, phase_gates, phase_values
from .lowered import ROUNDING, on_host

if TYPE_CHECKING:
    import perceval

_MOST_SHOWN = 2_000
"""The most angles in a notebook's picture. More could not be read, and would make the notebook slow."""


def network_svg(engine: Engine, values: Mapping[str, float]) -> str | None:
    """Draw the circuit with feed-forward, with `values` for its angles. Return None if it is too large to show."""
    from ..chip.drawing import draw

    program = engine.program
    if len(program.dense.gates) > _MOST_SHOWN:
        return None
    if program.phases:
        circuit = literal_circuit(engine, _phase_angles(program.phases, values))
    else:
        circuit = ADAPTIVE.circuit(program, load_hardware("ideal"))
    return draw(circuit, values).svg() if len(circuit.components) <= 2 * _MOST_SHOWN else None


def _phase_angles(step: Phases, values: Mapping[str, float]) -> Tensor:
    return torch.tensor([values[name] for name in step.angle_names], dtype=torch.float64)


def network_experiment(state: State, row: int, values: Mapping[str, float]) -> "perceval.Experiment":
    """The circuit with feed-forward, and one image or tile of the state as its input. Under QLoad that is a mixture.

    Angles that are not in `values` are left as parameters without a value.
    """
    import perceval

    from ..chip.to_perceval import build_experiment, input_state

    if state.program.phases:
        inputs = phase_values(state.engine, state.angles[0], state.images[row])
        return build_experiment(literal_circuit(state.engine, state.angles[0]), values={**values, **inputs})
    circuit = ADAPTIVE.circuit(state.program, load_hardware("ideal"))
    lowered = ADAPTIVE.lower(state, circuit, ROUNDING)
    experiment, mixture = build_experiment(circuit, values=values), perceval.SVDistribution()
    assert lowered.owners is not None
    for sweep, weight, owner in zip(
        lowered.sweeps, on_host(lowered.coefficients).tolist(), lowered.owners, strict=True
    ):
        if owner == row:
            mixture.add(input_state(circuit, sweep.image), weight)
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
    if depth == len(program.front):
        return _dense_alone(program, values)
    if isinstance(step := program.front[depth], Phases):
        return assemble(step.shape[0], phase_gates(engine, _phase_angles(step, values)), values).unitary_circuit()
    wiring, _, _ = wire_steps(program, depth, depth + 1, dense=False)
    experiment = assemble(len(wiring.order), wiring.components, values)
    return experiment if experiment.has_feedforward else experiment.unitary_circuit()


def _dense_alone(program: Program, values: Mapping[str, float]) -> "perceval.Circuit | perceval.Experiment":
    from ..chip.to_perceval import assemble

    dense = program.dense
    edges = list(accumulate((records - 1 for records in dense.records), initial=0))
    meshes = tuple(tuple(gate.placed(edges[-1]) for gate in gates) for gates in dense.meshes)
    if not program.per_click:
        return assemble(dense.modes, meshes[0], values).unitary_circuit()
    watched = tuple(tuple(range(*ends)) for ends in pairwise(edges))
    return assemble(edges[-1] + dense.modes, [Selection(dense.name, watched, meshes)], values)
