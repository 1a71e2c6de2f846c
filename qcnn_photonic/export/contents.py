"""The numbers of an export: its settings, its readout and its angles."""

import io
import json
from collections.abc import Callable, Mapping
from dataclasses import replace
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..backends.chip_pass import ChipPass
from ..chip.circuit import Circuit, Sweep
from ..chip.drawing import symbols
from ..chip.hardware import Hardware
from ..chip.shots import shots_needed
from ..errors import InputError
from ..lowerings.lowered import on_host
from ..network.gates import Gate, push
from ..network.program import Conv, Program

_DENSE_WEIGHTS = 2**23
"""The most entries of `weights` if images have their own settings. It grows with the square of their number."""


def json_bytes(value: object) -> bytes:
    return (json.dumps(value, indent=1) + "\n").encode()


def npz_bytes(arrays: Mapping[str, np.ndarray]) -> bytes:
    np.savez(archive := io.BytesIO(), allow_pickle=False, **arrays)
    return archive.getvalue()


def setting_arrays(chip_pass: ChipPass, circuit: Circuit, hardware: Hardware) -> dict[str, np.ndarray]:
    """Return the settings of the exported `circuit`, and the weights that sum their results, for settings.npz."""
    sweeps, lowered = chip_pass.sweeps(), chip_pass.lowered
    arrays = {"values": np.concatenate([sweep.values for sweep in sweeps])}
    if lowered.owners is not None:
        arrays |= {"owners": lowered.owners.cpu().numpy(), "coefficients": on_host(lowered.coefficients)}
    if lowered.owners is None or len(lowered.state.images) * len(lowered) <= _DENSE_WEIGHTS:
        arrays["weights"] = lowered.weights()
    if (shares := lowered.state.shares) is not None:
        arrays["tile_weights"] = on_host(shares)
    if chip_pass.circuit.passive:
        arrays["unitaries"] = _unitaries(replace(sweeps[0], circuit=circuit))
    if chip_pass.samples is not None:
        shots = shots_needed(chip_pass.samples, chip_pass.circuit, hardware.noise.transmittance)
        arrays |= {"samples": chip_pass.samples, "shots": shots.astype(np.int64)}
    return arrays


def _unitaries(sweep: Sweep) -> np.ndarray:
    """Return the settings' unitaries, (settings, output, input). The gates that they share are multiplied once."""
    circuit, identity = sweep.circuit, np.eye(sweep.circuit.modes)
    values = dict(zip(circuit.parameters, sweep.values.T, strict=True))
    changing = {name for name, column in values.items() if np.ptp(column)}
    cut = max((i for i, gate in enumerate(circuit.gates, 1) if gate.parameter in changing), default=0)
    head = push(circuit.gates[:cut], np.repeat(identity[..., None], len(sweep), axis=2), values)
    tail = push(circuit.gates[cut:], identity, {name: column[0] for name, column in values.items()})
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
    """List each angle with its gates' modes, numbered as its stage sees them, register by register.

    Under `per_click`, a dense angle also has its record, and the symbol of its gate in the one mesh that is drawn.
    """
    drawn, dense = symbols(circuit), program.dense
    found: dict[str, dict[str, Any]] = {}

    def add(stage: str, gate: Gate, shown: Gate, **more: Any) -> None:
        if name := gate.parameter:
            entry = {"name": name, "symbol": drawn.get(str(shown.parameter)), "stage": stage, "radians": values[name]}
            found.setdefault(name, entry | {"modes": []} | more)["modes"].append(list(gate.modes))

    for conv in (step for step in program.front if isinstance(step, Conv)):
        for offset, gates in zip(accumulate(conv.shape, initial=0), conv.gates, strict=False):
            for gate in gates:
                add(conv.name, gate.placed(offset), gate)
    for record, gates in zip(np.ndindex(dense.records), dense.meshes, strict=True):
        for gate, first in zip(gates, dense.gates, strict=True):
            add(dense.name, gate, first, **({"record": record} if record else {}))
    return list(found.values())
