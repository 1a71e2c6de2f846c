"""A user's Perceval circuit as plain gates, and those as JSON. Nothing that reads a Program meets Perceval."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any, get_args

import numpy as np
from pydantic import TypeAdapter

from .._support import limits
from ..errors import InputError, InputTypeError, brief
from .gates import Gate, Permutation, Phase, Splitter, Unitary, gate_matrix

_KINDS = {kind.__name__: kind for kind in get_args(Gate)}
_ALLOWED = "A circuit may hold BS, PS, PERM, Unitary and barriers, whose angles are numbers or plain parameters"
_adapter: Any = cache(TypeAdapter)


@dataclass(frozen=True, repr=False)
class MeshCircuit:
    """Gates on `modes` modes. Each of the `parameters` is a name, and the radians that it starts at, if any."""

    modes: int
    gates: tuple[Gate, ...]
    parameters: tuple[tuple[str, float | None], ...]

    def __repr__(self) -> str:
        return f"<circuit: modes={self.modes}, gates={len(self.gates)}, parameters={len(self.parameters)}>"

    def config(self) -> dict[str, Any]:
        """The circuit as JSON's types, which `read_circuit` takes."""
        gates = [{"type": type(g).__name__, **_adapter(type(g)).dump_python(g, mode="json")} for g in self.gates]
        return {"modes": self.modes, "gates": gates, "parameters": list(map(list, self.parameters))}


def read_circuit(source: Any, what: str) -> MeshCircuit:
    """Check and copy a `perceval.Circuit`, or a `MeshCircuit`'s config. `what` names the argument in errors."""
    if isinstance(source, MeshCircuit):
        return source
    circuit = _from_config(source, what) if isinstance(source, Mapping) else _from_perceval(source, what)
    size = sum(gate.width**2 / 4 if isinstance(gate, Unitary) else 1 for gate in circuit.gates)
    if size > limits.CIRCUIT_GATES:
        raise InputError(f"{what} can have {limits.CIRCUIT_GATES:,} gates; got {size:,.0f}. Use a smaller circuit.")
    for position, gate in enumerate(circuit.gates):
        if not (0 <= gate.mode < gate.modes.stop <= circuit.modes and _is_unitary(gate)):
            raise InputError(f"Gate {position} of {what}, {brief(gate)}, is no unitary on {circuit.modes} modes.")
    names, used = [name for name, _ in circuit.parameters], {gate.parameter for gate in circuit.gates}
    if sorted(names) != sorted(filter(None, used)) or not all(math.isfinite(s or 0) for _, s in circuit.parameters):
        raise InputError(f"Each parameter of {what} must have a name of its own, a gate, and a finite value if any.")
    return circuit


def _is_unitary(gate: Gate) -> bool:
    if isinstance(gate, Permutation):
        return sorted(gate.targets) == list(range(gate.width))
    if gate.parameter:
        return True
    if isinstance(gate, Splitter | Phase):
        return isinstance(gate.angle, float) and math.isfinite(gate.angle)
    square = all(len(row) == gate.width for row in gate.rows)
    return square and np.allclose((matrix := np.array(gate_matrix(gate, {}))) @ matrix.conj().T, np.eye(gate.width))


def _from_config(config: Mapping[str, Any], what: str) -> MeshCircuit:
    try:
        gates = [_adapter(_KINDS[gate["type"]]).validate_python(gate) for gate in config["gates"]]
        return _adapter(MeshCircuit).validate_python({**config, "gates": gates})
    except (KeyError, TypeError, ValueError):
        raise InputError(f"Expected {what} to have modes, gates and parameters; got {brief(config)}.") from None


def _from_perceval(circuit: Any, what: str) -> MeshCircuit:
    import perceval as pcvl

    if isinstance(experiment := getattr(circuit, "experiment", circuit), pcvl.Experiment):
        # Only an experiment can hold loss, delays and detectors, so those are named before it is refused.
        detectors = [((mode,), each) for mode, each in enumerate(experiment.detectors) if each is not None]
        _gates([*experiment.flatten(), *detectors], what)
        raise InputTypeError(f"Expected a perceval.Circuit as {what}; got an experiment. Pass its unitary_circuit().")
    if not isinstance(circuit, pcvl.components.AComponent):
        raise InputTypeError(f"Expected a perceval.Circuit as {what}; got {brief(circuit)}.")
    gates = _gates(list(circuit) if isinstance(circuit, pcvl.ACircuit) else [(range(circuit.m), circuit)], what)
    parameters = tuple((each.name, float(each) if each.defined else None) for each in circuit.get_parameters())
    return MeshCircuit(circuit.m, gates, parameters)


def _gates(components: list[tuple[Any, Any]], what: str) -> tuple[Gate, ...]:
    gates: list[Gate] = []
    for position, (modes, part) in enumerate(components):
        try:
            gates += _gates_of(part, int(modes[0]))
        except TypeError as error:
            named = f"Component {position} of {what}, {type(part).__name__} on the modes {list(modes)}"
            raise InputError(f"{named}, {error}. {_ALLOWED}.") from None
    return tuple(gates)


def _gates_of(part: Any, mode: int) -> Iterator[Gate]:
    """The gates of one of Perceval's components. A TypeError says why it has none."""
    import perceval as pcvl

    def angle(name: str) -> str | float:
        parameter = part.param(name)
        if isinstance(parameter, pcvl.Expression) or (parameter.defined and parameter.spv.free_symbols):
            raise TypeError(f"has the expression {parameter.name}")
        if not parameter.fixed and parameter.max - parameter.min < 2 * math.pi - 1e-9:
            raise TypeError(f"bounds {parameter.name} to less than a full turn, which training would not respect")
        return float(parameter) if parameter.fixed else parameter.name

    def phases(upper: str, lower: str) -> list[Phase]:
        return [Phase(mode + i, own) for i, name in enumerate((upper, lower)) if (own := angle(name))]

    if isinstance(part, pcvl.BS):
        yield from phases("phi_tl", "phi_bl")
        yield Splitter(mode, angle("theta"), part.convention.name.lower())
        yield from phases("phi_tr", "phi_br")
    elif isinstance(part, pcvl.PS):
        if angle("max_error"):
            raise TypeError("has a random error")
        yield Phase(mode, angle("phi"))
    elif isinstance(part, pcvl.PERM):
        yield Permutation(mode, tuple(map(int, part.perm_vector)))
    elif isinstance(part, pcvl.Unitary) and not part.requires_polarization:
        yield Unitary(mode, tuple(map(tuple, np.array(part.compute_unitary(), complex).tolist())))
    elif not isinstance(part, pcvl.Barrier):
        raise TypeError("cannot be run here")
