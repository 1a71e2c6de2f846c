"""The gates that both a Program and a chip's circuit are made of, and their matrices, in Perceval's conventions."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal, Self, assert_never

import numpy as np

BALANCED = math.pi / 2
"""The angle of a splitter that divides light equally."""


@dataclass(frozen=True)
class _Gate:
    """A gate acts on `width` adjacent modes from `mode`. An `angle` is a parameter's name, or else fixed radians."""

    mode: int

    @property
    def width(self) -> int:
        return 1

    @property
    def modes(self) -> range:
        return range(self.mode, self.mode + self.width)

    @property
    def parameter(self) -> str | None:
        """The name of the gate's angle, or None if the gate is fixed."""
        angle = getattr(self, "angle", None)
        return angle if isinstance(angle, str) else None

    def placed(self, offset: int, names: Mapping[str, str] | None = None) -> Self:
        """The same gate `offset` modes further down, with its parameter renamed by `names`."""
        renamed: dict[str, Any] = {"angle": names[self.parameter]} if names and self.parameter else {}
        return replace(self, mode=self.mode + offset, **renamed) if offset or renamed else self


@dataclass(frozen=True)
class Splitter(_Gate):
    angle: str | float = BALANCED
    convention: Literal["ry", "rx", "h"] = "ry"
    width = 2


@dataclass(frozen=True)
class Phase(_Gate):
    angle: str | float


@dataclass(frozen=True)
class Permutation(_Gate):
    """A crossing of waveguides that sends mode `mode + i` to `mode + targets[i]`."""

    targets: tuple[int, ...]

    @property
    def width(self) -> int:
        return len(self.targets)


@dataclass(frozen=True)
class Unitary(_Gate):
    """A fixed matrix, with a row for each output."""

    rows: tuple[tuple[complex, ...], ...]

    @property
    def width(self) -> int:
        return len(self.rows)


Gate = Splitter | Phase | Permutation | Unitary


def gate_matrix(gate: Gate, values: Mapping[str, Any], xp: Any = np) -> Any:
    """The rows of a gate's matrix, output by input. `values` are numbers or arrays, or symbols if `xp` is sympy."""
    i = getattr(xp, "I", 1j)
    match gate:
        case Splitter(angle=angle):
            half = (values[angle] if isinstance(angle, str) else angle) / 2
            cos, sin = xp.cos(half), xp.sin(half)
            if gate.convention == "rx":
                return (cos, i * sin), (i * sin, cos)
            return ((cos, -sin), (sin, cos)) if gate.convention == "ry" else ((cos, sin), (sin, -cos))
        case Phase(angle=angle):
            return ((xp.exp(i * (values[angle] if isinstance(angle, str) else angle)),),)
        case Permutation():
            return np.eye(gate.width, dtype=int)[:, gate.targets]
        case Unitary():
            return gate.rows
        case _:
            assert_never(gate)


def is_real(gate: Gate) -> bool:
    """Whether the gate keeps real amplitudes real, whatever its parameter."""
    if isinstance(gate, Splitter):
        return gate.convention != "rx"
    return not (gate.parameter or np.imag(gate_matrix(gate, {})).any())


def push(gates: Iterable[Gate], amplitudes: np.ndarray, values: Mapping[str, Any], xp: Any = np) -> np.ndarray:
    """Send one photon's (modes, ...) amplitudes through `gates`. The identity gives their unitary.

    An array in `values` broadcasts against one mode's amplitudes. For gradients there is `simulator.meshes`.
    """
    out = amplitudes.astype(complex if xp is np else object)
    for gate in gates:
        before = out[gate.mode : gate.mode + gate.width].copy()
        if isinstance(gate, Permutation):
            out[gate.mode + np.array(gate.targets)] = before
            continue
        for mode, row in zip(gate.modes, gate_matrix(gate, values, xp), strict=True):
            out[mode] = sum(light * entry for light, entry in zip(before, row, strict=True))
    return out
