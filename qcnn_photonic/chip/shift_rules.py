"""Gradients from a chip, as shifts of the angles to run and the coefficients that combine the results."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from typing import assert_never

import numpy as np

from ..errors import GradientError, argument
from ..network.gates import Gate, Phase
from ..network.program import Conv, Load, Merge, Phases, Pool, Program, Tile

SPSA_STEP = 0.15
"""SPSA's step in radians. The bias grows with its square, and the shot noise with its inverse."""

_MOST_ENTRIES = 2**28
"""The most entries in a rule's table of shifts × angles."""


@dataclass(frozen=True, eq=False)
class ShiftRule:
    """The derivatives with respect to `angles` are `coefficients @ [f(θ + shift) for shift in shifts]`."""

    angles: tuple[int, ...]
    shifts: np.ndarray
    coefficients: np.ndarray


def general_shift_rule(program: Program, angles: Sequence[int]) -> ShiftRule:
    """Build the general shift rule (Wierichs et al., Quantum 6, 677), which is exact."""
    spectra = _spectra(program, tuple(angles))
    if (count := sum(2 * n for _, n in spectra)) * len(angles) > _MOST_ENTRIES:
        raise GradientError(
            f"The shift rule would run each setting {count:,} more times, for {len(angles):,} angles, which is past "
            f"its limit. Use {argument('gradient', 'spsa')} or {argument('gradient', 'simulator')}."
        )
    shifts = np.zeros((count, len(angles)))
    coefficients = np.zeros_like(shifts.T)
    start = 0
    for i, (base, n) in enumerate(spectra):
        mu = np.arange(2 * n)
        x = (2 * mu + 1) * np.pi / (2 * n)
        shifts[start + mu, i] = x / base
        coefficients[i, start + mu] = base * (-1.0) ** mu / (4 * n * np.sin(x / 2) ** 2)
        start += 2 * n
    return ShiftRule(tuple(angles), shifts, coefficients)


@lru_cache(maxsize=4)
def _spectra(program: Program, angles: tuple[int, ...]) -> list[tuple[float, int]]:
    # Every record has the same mesh, and so the frequencies of record 0's.
    each, known = program.dense.angles_per_mesh, cache(partial(frequencies, program))
    first = len(program.angle_names) - len(program.dense.angle_names)
    return [known(angle if angle < first else first + (angle - first) % each) for angle in angles]


def spsa_rule(angles: Sequence[int], rng: np.random.Generator) -> ShiftRule:
    """Build SPSA's rule, which is one central difference along a random direction."""
    direction = rng.choice([-1.0, 1.0], len(angles))
    both_ways = np.stack([direction, -direction])[: 2 if angles else 0]
    return ShiftRule(tuple(angles), both_ways * SPSA_STEP, both_ways.T / (2 * SPSA_STEP))


def frequencies(program: Program, angle: int) -> tuple[float, int]:
    """Return (ω, n), where the probabilities depend on this angle through the frequencies ω, 2ω, …, nω alone.

    A splitter gives a photon's amplitude the frequencies ±1/2 of its angle, and a phase shifter the frequency 1. They
    add up along a path, and two paths interfere at the difference of their sums.
    For a conditional Program this holds before the last division, so it is the rates that must be shifted.
    """
    name = program.angle_names[angle]
    photons = [_path_frequencies(program, name, register) for register in range(program.photons)]
    widest = sum(max(halves) - min(halves) for halves in photons)
    whole = all(len({half % 2 for half in halves}) == 1 for halves in photons)
    return (1.0, widest // 2) if whole or _is_last(program.dense.gates, name) else (0.5, widest)


def _path_frequencies(program: Program, angle: str, register: int) -> set[int]:
    """Return the frequencies of the paths of the register's photon, in halves."""
    passed = [{0}] * program.registers[register]  # For each mode, those of the paths that reach it.

    def cross(gates: Sequence[Gate]) -> None:
        for gate in gates:
            own = slice(gate.mode, gate.mode + gate.width)
            halves = set[int]().union(*passed[own])
            if gate.parameter == angle:
                halves = {half + more for half in halves for more in ((2,) if isinstance(gate, Phase) else (-1, 1))}
            passed[own] = [halves] * gate.width

    for step in program.front:
        match step:
            case Tile() | Load() | Phases():
                pass
            case Conv():
                cross(step.gates[register])
            case Pool() | Merge():
                for measured, slot in zip(step.measured[register], step.refilled[register], strict=True):
                    passed[slot] = passed[slot] | passed[measured]
                passed = [passed[mode] for mode in step.kept[register]]
            case _:
                assert_never(step)
    entering = dict(zip(program.dense.inputs[register], passed, strict=True))
    passed = [entering.get(mode, set()) for mode in range(program.dense.modes)]
    cross(program.dense.gates)
    return set().union(*passed)


def _is_last(gates: Sequence[Gate], angle: str) -> bool:
    """Whether the angle has one gate and nothing later mixes its modes with others, so outcomes show what passed it."""
    own = [i for i, gate in enumerate(gates) if gate.parameter == angle]
    if len(own) != 1:
        return False
    modes, *later = ({*gate.modes} for gate in gates[own[0] :])
    return all(others <= modes or others.isdisjoint(modes) for others in later)
