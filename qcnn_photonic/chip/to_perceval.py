"""Our circuits as Perceval experiments, and their exact simulation with SLOS."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from itertools import chain
from typing import Any, assert_never

import numpy as np
import perceval as pcvl

from .._support.interrupts import lending_ctrl_c, reclaim_ctrl_c
from ..errors import InputError, argument
from ..network.gates import BALANCED, Gate, Permutation, Phase, Splitter, Unitary
from ..network.program import Modes
from .circuit import Circuit, Component, Reinjection, Selection, gates_of
from .hardware import Noise

reclaim_ctrl_c()

_MOST_MODES = 256
"""The most modes that a Fock state can have in Perceval."""


def build_experiment(
    circuit: Circuit, image: np.ndarray | None = None, values: Mapping[str, float] | None = None
) -> pcvl.Experiment:
    """The circuit with its input, ports and pooling detectors. Parameters that are not in `values` have no value."""
    check_width(circuit)
    experiment = assemble(circuit.modes, circuit.components, values or {}, circuit.threshold)
    for mode, port in enumerate(circuit.ports):
        if port >= 0:
            experiment.add_port(mode, pcvl.Port(pcvl.Encoding.RAW, circuit.port_name(mode)), pcvl.PortLocation.OUTPUT)
    experiment.with_input(input_state(circuit, image))
    experiment.min_detected_photons_filter(circuit.photon_count)
    return experiment


def check_width(circuit: Circuit) -> None:
    if circuit.modes > _MOST_MODES:
        raise InputError(
            f"Perceval's states hold at most {_MOST_MODES} modes, and this circuit has {circuit.modes:,}. "
            f"Use smaller images ({argument('size')}). The simulator and `to_sympy` have no such limit."
        )


def assemble(
    modes: int, components: Sequence[Component], values: Mapping[str, float], threshold: bool = False
) -> pcvl.Experiment:
    """An experiment that holds the components, and has no input."""
    experiment = pcvl.Experiment(modes)
    parameter = _Parameters(components)
    passive: list[tuple[int, pcvl.ACircuit]] = []
    for part in components:
        match part:
            case Reinjection():
                _flush(experiment, passive)
                add_detectors(experiment, threshold, part.watched)
                experiment.add(part.watched[0], _reinjection(part))
            case Selection():
                _flush(experiment, passive)
                add_detectors(experiment, threshold, watched := tuple(chain(*part.watched)))
                experiment.add(watched[0], _selection(part, parameter))
            case _:
                passive.append((part.mode, _component(part, parameter)))
    _flush(experiment, passive)
    for name, value in values.items():
        parameter.named(name).set_value(float(value))
    return experiment


class _Parameters:
    """One Perceval parameter for each name."""

    def __init__(self, components: Sequence[Component]) -> None:
        self.named = cache(pcvl.P)
        self._of_splitters = {gate.parameter for gate in gates_of(components) if isinstance(gate, Splitter)}

    def of(self, gate: Splitter | Phase) -> pcvl.Parameter | float:
        if not isinstance(gate.angle, str):
            return gate.angle
        parameter = self.named(gate.angle)
        # A phase shifter would wrap its parameter at 2π, which changes the sign of a splitter that shares it.
        shared = isinstance(gate, Phase) and gate.angle in self._of_splitters
        return pcvl.Expression(gate.angle, {parameter}) if shared else parameter


def _component(gate: Gate, parameter: _Parameters) -> pcvl.ACircuit:
    match gate:
        case Splitter():
            kind = getattr(pcvl.BS, gate.convention.title())
            return kind() if gate.angle == BALANCED else kind(parameter.of(gate))
        case Phase():
            return pcvl.PS(parameter.of(gate))
        case Permutation():
            return pcvl.PERM(list(gate.targets))
        case Unitary():
            return pcvl.Unitary(pcvl.Matrix(np.array(gate.rows)))
        case _:
            assert_never(gate)


def _flush(experiment: pcvl.Experiment, run: list[tuple[int, pcvl.ACircuit]]) -> None:
    """Move a run of gates into the experiment.

    Perceval rereads an experiment at each addition, so a long run goes in as one sub-circuit.
    """
    if len(run) > 500:
        top = min(mode for mode, _ in run)
        whole = pcvl.Circuit(max(mode + part.m for mode, part in run) - top)
        for mode, part in run:
            whole.add(mode - top, part)
        run[:] = [(top, whole)]
    while run:
        experiment.add(*run.pop(0))


def add_detectors(experiment: pcvl.Experiment, threshold: bool, modes: Modes | None = None) -> None:
    """Put a detector on each of `modes`, or of all modes, that has none. A chip has its own, and is sent none."""
    for mode in range(experiment.circuit_size) if modes is None else modes:
        if experiment.detectors[mode] is None:
            experiment.add(mode, pcvl.Detector.threshold() if threshold else pcvl.Detector.pnr())


def _selection(part: Selection, parameter: _Parameters) -> pcvl.FFCircuitProvider:
    """Record 0's mesh is the default, so it also serves the double clicks that only g2 can cause."""
    watched, span = list(chain(*part.watched)), part.span
    meshes = [pcvl.Circuit(len(span)) for _ in part.meshes]
    for mesh, gates in zip(meshes, part.meshes, strict=True):
        for gate in gates:
            mesh.add(gate.mode - span.start, _component(gate, parameter))
    provider = pcvl.FFCircuitProvider(len(watched), span.start - watched[-1] - 1, meshes[0], part.name)
    for record, mesh in zip(part.records[1:], meshes[1:], strict=True):
        clicked = [modes[window - 1] for modes, window in zip(part.watched, record, strict=True) if window]
        provider.add_configuration([int(mode in clicked) for mode in watched], mesh)
    return provider


def _reinjection(part: Reinjection) -> pcvl.FFCircuitProvider:
    low, high = min(part.spare, *part.slots), max(part.spare, *part.slots)
    offset = low - part.watched[-1] - 1 if low > part.watched[-1] else high - part.watched[0]
    provider = pcvl.FFCircuitProvider(len(part.watched), offset, pcvl.Circuit(high - low + 1), part.name)
    for clicked, slot in zip(part.watched, part.slots, strict=True):
        swap = {slot: part.spare, part.spare: slot}
        targets = [swap.get(mode, mode) - low for mode in range(low, high + 1)]
        provider.add_configuration([int(mode == clicked) for mode in part.watched], pcvl.PERM(targets))
    return provider


def input_state(circuit: Circuit, image: np.ndarray | None) -> Any:
    """The circuit's single photons as a Fock state. An `image` adds a superposed photon in each register."""

    def fock(*lit: int) -> pcvl.FockState:
        occupied = np.zeros(circuit.modes, dtype=int)
        occupied[[*lit, *circuit.photons]] = 1
        return pcvl.FockState(occupied.tolist())

    if image is None:
        return fock()
    state = pcvl.StateVector()
    for pixel in np.argwhere(image).tolist():
        lit = (modes[i] for modes, i in zip(circuit.registers, pixel, strict=True))
        state += pcvl.StateVector(fock(*lit)) * float(image[tuple(pixel)])
    return state


def slos(noise: Noise) -> Callable[[pcvl.Experiment], dict[str, Any]]:
    """A function that runs Perceval's `probs` on SLOS, drops no small term, and gives `results` and `global_perf`."""
    computer = pcvl.SimulatedComputer("SLOS")
    computer.noise = pcvl.NoiseModel(**noise.source())

    def probs(experiment: pcvl.Experiment) -> dict[str, Any]:
        with lending_ctrl_c():
            return computer.probs(experiment, precision=0)

    return probs
