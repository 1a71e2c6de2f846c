"""The loaders prepare any product state of the two registers from two single photons.

Under a `QPhase` the photons share their modes, and have orthogonal states a and b. The loader of a then comes last, and
acts on both. With A its unitary, A†b has no light in the first mode, so the other photon loads that on the rest.
"""

from collections.abc import Sequence

import numpy as np

from ..network.gates import Gate, Phase, Splitter, push
from ..network.program import Program
from .wiring import Wiring

_REGISTERS = ("row", "column")

PHASES_OBSTACLE = "the layers of a QPhase do not fit a chip one after another, so the host must multiply them"


def obstacle(program: Program) -> str | None:
    """The reason why loaders and one dense mesh cannot run this Program, or None if they can."""
    if program.phases:
        return PHASES_OBSTACLE
    if program.per_click:
        advice = "" if program.rank else ' (with a QLoad as its first stage and one QPool, "folded" could run it)'
        return f"it does not see the clicks that choose the mesh of QDense(per_click=True){advice}"
    return None if program.photons == 2 else f"it loads two photons, and this network has {program.photons}"


def add_loaders(wiring: Wiring) -> None:
    """Spread the photon on each register's first wire over that register, by a cascade of splitters and phases."""
    wiring.begin("Load")
    rows, columns = wiring.registers
    loaders = (
        [("column", columns[1:]), ("row", rows)] if wiring.program.phases else [("row", rows), ("column", columns)]
    )
    for name, wires in loaders:
        wiring.components += (gate.placed(wiring.at(wires[0])) for gate in _cascade(name, len(wires)))
    wiring.loaders = len(wiring.components)


def _cascade(name: str, modes: int) -> list[Gate]:
    splitters = (Splitter(mode, f"load_{name}_{mode}") for mode in range(modes - 1))
    return [*splitters, *(Phase(mode, f"phase_{name}_{mode}") for mode in range(1, modes))]


def loader_values(program: Program, loads: Sequence[np.ndarray], tolerance: float) -> dict[str, np.ndarray]:
    """The loaders' parameters for each register's (settings, modes) unit vectors, each up to a global phase.

    Rounding must not move a setting, or it would be bought again. So an amplitude within ten times `tolerance` of
    zero is zero and has the phase 0, and the first amplitude that is not zero has the phase 0 too.
    """
    values: dict[str, np.ndarray] = {}
    for name, amplitudes in zip(_REGISTERS, loads, strict=True):
        if program.phases and name == "column":
            backwards = {angle: -radians for angle, radians in values.items()}
            amplitudes = push(_cascade("row", amplitudes.shape[1])[::-1], amplitudes.T, backwards)[1:].T
        lit = np.abs(amplitudes) > 10 * tolerance
        reference = np.take_along_axis(amplitudes, lit.argmax(1)[:, None], 1)
        phases = np.where(lit, np.angle(amplitudes * reference.conj()) % (2 * np.pi), 0).T
        sizes = np.where(lit, np.abs(amplitudes), 0).T
        tails = np.sqrt(np.cumsum(sizes[::-1] ** 2, axis=0))[::-1]
        for i in range(1, len(sizes)):
            values[f"load_{name}_{i - 1}"] = 2 * np.arctan2(tails[i], sizes[i - 1])
            values[f"phase_{name}_{i}"] = phases[i]
    return values
