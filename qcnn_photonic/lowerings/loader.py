"""Prepares any product state of the two registers from two single photons."""

import numpy as np

from .wiring import Wire, Wiring

_REGISTERS = ("row", "column")


def add_loaders(wiring: Wiring) -> list[Wire]:
    """A cascade of splitters and then phases in each register. Returns the wires where the photons enter."""
    for name, wires in zip(_REGISTERS, wiring.registers, strict=True):
        for i, wire in enumerate(wires[:-1]):
            wiring.split(wire, f"load_{name}_{i}")
        for i, wire in enumerate(wires[1:], 1):
            wiring.phase(wire, f"phase_{name}_{i}")
    return [wires[0] for wires in wiring.registers]


def loader_values(rows: np.ndarray, columns: np.ndarray) -> dict[str, np.ndarray]:
    """The loaders' parameters for (settings, modes) unit vectors, each up to a global phase."""
    values = {}
    for name, amplitudes in zip(_REGISTERS, (rows, columns), strict=True):
        sizes, phases = np.abs(amplitudes).T, np.angle(amplitudes).T
        tails = np.sqrt(np.cumsum(sizes[::-1] ** 2, axis=0))[::-1]
        for i in range(1, len(sizes)):
            values[f"load_{name}_{i - 1}"] = 2 * np.arctan2(tails[i], sizes[i - 1])
            values[f"phase_{name}_{i}"] = (phases[i] - phases[0]) % (2 * np.pi)
    return values
