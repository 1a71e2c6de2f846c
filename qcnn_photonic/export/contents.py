"""The numbers of an export: its settings, its readout and its angles."""

from collections.abc import Callable, Mapping
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..backends.chip_pass import ChipPass
from ..chip.circuit import Circuit, Phase, Splitter, Sweep
from ..chip.coincidences import push
from ..chip.drawing import symbols
from ..chip.hardware import Hardware
from ..chip.shots import shots_needed
from ..errors import InputError
from ..lowerings.lowered import on_host
from ..network.program import Conv, Program


def setting_arrays(chip_pass: ChipPass, hardware: Hardware) -> dict[str, np.ndarray]:
    """Return the settings to run, and the weights that sum their results, as the arrays of settings.npz."""
    sweeps = chip_pass.sweeps()
    arrays = {"values": np.concatenate([sweep.values for sweep in sweeps]), "weights": chip_pass.lowered.weights()}
    if (shares := chip_pass.lowered.state.shares) is not None:
        arrays["tile_weights"] = on_host(shares)
    if not chip_pass.circuit.registers:
        arrays["unitaries"] = _unitaries(sweeps[0])
    if chip_pass.samples is not None:
        shots = shots_needed(chip_pass.samples, chip_pass.circuit, hardware.noise.transmittance)
        arrays |= {"samples": chip_pass.samples, "shots": shots.astype(np.int64)}
    return arrays


def _unitaries(sweep: Sweep) -> np.ndarray:
    """Return the settings' unitaries, (settings, output, input). The gates that they share are multiplied once."""
    circuit, identity = sweep.circuit, np.eye(sweep.circuit.modes)
    values = dict(zip(circuit.parameters, sweep.values.T, strict=True))
    changing = {name for name, column in values.items() if np.ptp(column)}
    gates = ((i, part) for i, part in enumerate(circuit.components, 1) if isinstance(part, Splitter | Phase))
    cut = max((i for i, gate in gates if gate.angle in changing), default=0)
    head = push(circuit.components[:cut], np.repeat(identity[..., None], len(sweep), axis=2), values)
    tail = push(circuit.components[cut:], identity, {name: column[0] for name, column in values.items()})
    return np.tensordot(tail, head, 1).transpose(2, 0, 1)


def readout_arrays(readout: Callable[[Tensor], Tensor], probabilities: Tensor) -> dict[str, np.ndarray]:
    """Return the readout as a matrix and an offset, after checking on these probabilities that it is linear."""
    origin = torch.zeros_like(probabilities[:1])
    with torch.inference_mode(False), torch.enable_grad():
        weight = torch.autograd.functional.jacobian(readout, origin.clone())[0, :, 0]
    with torch.no_grad():
        bias, probes = readout(origin)[0], torch.cat([probabilities, torch.eye(64, origin.shape[1]).to(origin)])
        if not torch.allclose(readout(probes), probes @ weight.T + bias, atol=1e-3, rtol=1e-4):
            raise InputError("Only a linear readout can be exported. Use `model.to_perceval` for the circuit alone.")
    return {"readout_weight": weight.cpu().double().numpy(), "readout_bias": bias.cpu().double().numpy()}


def angle_table(program: Program, circuit: Circuit, values: Mapping[str, float]) -> list[dict[str, Any]]:
    """List each angle with the mode pairs that it drives, numbered as its stage sees them, register by register."""
    meshes = [
        (step.name, offset, gates)
        for step in program.front
        if isinstance(step, Conv)
        for offset, gates in zip(accumulate(step.shape, initial=0), step.gates, strict=False)
    ]
    found: dict[str, dict[str, Any]] = {}
    drawn = symbols(circuit)
    for stage, offset, gates in [*meshes, (program.dense.name, 0, program.dense.gates)]:
        for gate in gates:
            name = program.angle_names[gate.angle]
            entry = {"name": name, "symbol": drawn.get(name), "stage": stage, "radians": values[name]}
            found.setdefault(name, entry).setdefault("modes", []).append([offset + gate.mode, offset + gate.mode + 1])
    return list(found.values())
