"""The numbers of an export: its settings, its readout and its angles."""

import io
import json
from collections.abc import Mapping
from dataclasses import replace
from itertools import accumulate
from typing import Any

import numpy as np
import torch

from ..backends.chip_pass import ChipPass
from ..backends.requests import answered
from ..chip.circuit import Circuit, Sweep
from ..chip.drawing.placement import symbols
from ..chip.hardware import Hardware
from ..chip.shots import shots_needed
from ..errors import InputError
from ..lowerings.lowered import on_host
from ..model.trace import Trace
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
    if lowered.state.program.can_dump:
        arrays["dark"] = chip_pass.dumped[:, 0].cpu().numpy()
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


@torch.no_grad()
def readout_arrays(trace: Trace) -> dict[str, np.ndarray]:
    """Return all that follows the one photonic layer as a matrix and an offset, or refuse a model where it is more."""
    [probabilities], logits = trace.answers, trace.outputs
    weight = torch.from_numpy(next(Trace.of(trace.model, trace.x[:1]).slopes()).matrix).to(logits)
    bias = logits[0] - weight @ probabilities[0]
    # Far from any true probabilities, so that a bend in the readout shows.
    probes = torch.randn(probabilities.shape, generator=torch.Generator().manual_seed(0)).to(probabilities)
    for given, found in ((probabilities, logits), (probes, answered(trace.model, lambda _: probes, trace.x))):
        if not torch.allclose(found, given @ weight.T + bias, rtol=0, atol=1e-4 * (1 + found.abs().max().item())):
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
