"""Views of the network as it is defined, as Perceval's objects and as a picture."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from ..chip.circuit import Splitter
from ..network.program import Load, Program
from ..simulator import State
from .adaptive import ADAPTIVE, wire_steps
from .loader import add_loaders
from .lowered import ROUNDING, on_host

if TYPE_CHECKING:
    import perceval

_MOST_SHOWN = 2_000
"""The most angles in a notebook's picture. More could not be read, and would make the notebook slow."""


def network_svg(program: Program, values: Mapping[str, float]) -> str | None:
    """Draw the circuit with feed-forward, with `values` for its angles. Return None if it is too large to show."""
    from ..chip.drawing import draw

    if len(program.angle_names) > _MOST_SHOWN:
        return None
    circuit = ADAPTIVE.circuit(program, False)
    return draw(circuit, values).svg() if len(circuit.components) <= 2 * _MOST_SHOWN else None


def network_experiment(state: State, row: int, values: Mapping[str, float]) -> "perceval.Experiment":
    """The circuit with feed-forward, and one image or tile of the state as its input. Under QLoad that is a mixture.

    Angles that are not in `values` are left as parameters without a value.
    """
    import perceval

    from ..chip.to_perceval import build_experiment, input_state

    circuit = ADAPTIVE.circuit(state.program, False)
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


def stage_circuit(
    program: Program, depth: int, values: Mapping[str, float]
) -> "perceval.Circuit | perceval.Experiment":
    """Stage number `depth` alone, on the modes that reach it, with the registers in order.

    A QPool measures, so it is an Experiment, with a mode for each spare photon at the edges. A QMerge has one for
    each dump that needs its own. A QLoad is the loaders, whose parameters have no value.
    """
    from ..chip.to_perceval import assemble

    if depth == len(program.front):
        names, dense = program.angle_names, program.dense
        gates = [Splitter(gate.mode, names[gate.angle], program.convention) for gate in dense.gates]
        return assemble(dense.modes, gates, values).unitary_circuit()
    wiring, _, _ = wire_steps(program, depth, depth + 1, dense=False)
    if isinstance(program.front[depth], Load):
        add_loaders(wiring)
    experiment = assemble(len(wiring.order), wiring.components, values)
    return experiment if experiment.has_feedforward else experiment.unitary_circuit()
