"""A chip runs a parameterized `Circuit` at `Sweep`s of settings. Both are plain data."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, combinations, combinations_with_replacement, product

import numpy as np

from ..network.gates import Gate
from ..network.program import Modes

DUMP = -1
"""The port of a mode whose photon counts towards a full event, but towards no outcome."""

IGNORED = -2
"""The port of a mode that says nothing about the outcome: a pool's detector, or an unused spare photon."""

UNUSABLE = -1
"""The column of a detection pattern that shows too few photons, or too many."""


@dataclass(frozen=True)
class Reinjection:
    """Feed-forward that detects the adjacent modes `watched`. A click on the w-th swaps `spare` and `slots[w]`."""

    name: str
    watched: Modes
    spare: int
    slots: Modes


@dataclass(frozen=True)
class Selection:
    """Feed-forward that chooses a mesh by the clicks on `watched`: a run of modes for each register, all adjacent.

    The `meshes` differ only in their angles. There is one for each record, in the order of `records`.
    """

    name: str
    watched: tuple[Modes, ...]
    meshes: tuple[tuple[Gate, ...], ...]

    @property
    def records(self) -> list[tuple[int, ...]]:
        """Each record has 0 for a register with no click, and w + 1 for a click on its w-th watched mode."""
        return list(product(*(range(len(modes) + 1) for modes in self.watched)))

    @property
    def span(self) -> range:
        """The modes of the mesh."""
        return range(min(gate.mode for gate in self.meshes[0]), max(gate.modes.stop for gate in self.meshes[0]))


Component = Gate | Reinjection | Selection


def gates_of(components: Sequence[Component]) -> tuple[Gate, ...]:
    """The gates among the components, with those of all a `Selection`'s meshes."""
    parts = chain.from_iterable(chain(*c.meshes) if isinstance(c, Selection) else [c] for c in components)
    return tuple(part for part in parts if not isinstance(part, Reinjection | Selection))


@dataclass(frozen=True)
class Section:
    """A stage of the network, "Load" or "Split": the components from position `start` to the next section."""

    name: str
    start: int


@dataclass(frozen=True)
class Circuit:
    """Components in the order that light meets them. A full event shows every photon, spare ones included."""

    components: tuple[Component, ...]
    photons: Modes
    """The input modes that hold one photon each."""
    registers: tuple[Modes, ...]
    """The input modes of each axis of an image. Empty unless the input is superposed."""
    ports: Modes
    """For each output mode, the dense output that it detects, or DUMP or IGNORED."""
    threshold: bool
    """Whether the detectors are threshold detectors, which click without counting photons."""
    bunching: bool = True
    """Whether photons that share a dense output are an outcome."""
    conditional: bool = False
    """Whether a setting's result is each outcome's rate for each input, and not its share of the full events."""
    loaders: int = 0
    """How many of the first components prepare a product state from `photons`."""
    loaded: tuple[Modes, ...] = ()
    """The modes over which the loaders spread each photon."""
    axes: tuple[str, ...] = ()
    """The name of each register's modes, such as "row"."""
    sections: tuple[Section, ...] = ()

    @property
    def modes(self) -> int:
        return len(self.ports)

    @property
    def photon_count(self) -> int:
        """The photons sent in, spare ones included. A full event has as many detections."""
        return len(self.photons) + len(self.registers)

    @cached_property
    def passive(self) -> bool:
        """Whether this is two single photons in a circuit without feed-forward, so that a setting is a unitary."""
        return not (self.registers or any(isinstance(part, Reinjection | Selection) for part in self.components))

    @property
    def hardware_parts(self) -> list[Component]:
        """The components as a chip has them, where the meshes of a `Selection` are one set of gates."""
        return [part for c in self.components for part in (c.meshes[0] if isinstance(c, Selection) else [c])]

    def port_name(self, mode: int) -> str:
        """The name of a mode that detects a dense output."""
        port = self.ports[mode]
        twin = "a" if self.ports.index(port) == mode else "b"
        return f"dense_{port}{twin if self.ports.count(port) > 1 else ''}"

    @cached_property
    def gates(self) -> tuple[Gate, ...]:
        """Every gate. Without feed-forward these are the components."""
        return gates_of(self.components)

    @cached_property
    def parameters(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(gate.parameter for gate in self.gates if gate.parameter))

    @cached_property
    def outcomes(self) -> np.ndarray:
        """(outcomes, photons of the image): the dense outputs of each outcome, in the order of the probabilities."""
        choose = combinations_with_replacement if self.bunching else combinations
        return np.array(list(choose(range(max(self.ports) + 1), len(self.registers or self.loaded))))

    @cached_property
    def multiplicity(self) -> np.ndarray:
        """For each of the `columns`, the number of events that one count stands for.

        Two photons in one output reach both of its threshold detectors only half of the time, so they count double.
        """
        bunched = self.outcomes[:, 0] == self.outcomes[:, 1]
        return np.append(np.where(self.threshold & bunched, 2.0, 1.0), 1.0)

    def columns(self, patterns: np.ndarray) -> np.ndarray:
        """For each row of photon numbers by mode, the position of its outcome.

        Full events with no outcome share one last column, and any other pattern is UNUSABLE.
        """
        ports, (outcomes, photons) = np.array(self.ports), self.outcomes.shape
        detected = np.minimum(patterns, 1) if self.threshold else patterns
        seen = detected * (ports != IGNORED)
        # Unless every spare photon is detected too, one of them could stand in for a photon that was lost.
        full = (seen.sum(1) == photons) & (detected.sum(1) == self.photon_count)
        events = np.repeat(np.tile(ports, full.sum()), seen[full].ravel()).reshape(-1, photons)
        # Read as the digits of a number, the outcomes ascend. An event with a dump reads as none of them.
        digits = (ports.max() + 2) ** np.arange(photons)[::-1]
        known, found = self.outcomes @ digits, np.sort(events, axis=1) @ digits
        nearest = np.searchsorted(known, found).clip(max=outcomes - 1)
        columns = np.full(len(patterns), UNUSABLE)
        columns[full] = np.where(known[nearest] == found, nearest, outcomes)
        return columns


@dataclass(frozen=True, eq=False)
class Sweep:
    """Settings of one circuit with one input."""

    circuit: Circuit
    values: np.ndarray
    """(settings, parameters), in radians, in the order of `circuit.parameters`."""
    image: np.ndarray | None = None
    """The input's amplitudes, with an axis for each of the circuit's `registers`, if it has any."""
    samples: np.ndarray | None = None
    """The number of full events wanted from each setting. None asks for exact probabilities."""
    together: np.ndarray | None = None
    """A label for each setting. Settings that share one are summed into one result, so they belong in one job."""

    def __len__(self) -> int:
        return len(self.values)

    def shifted(self, names: Sequence[str], shifts: np.ndarray) -> "Sweep":
        """Repeat all the settings for each row of `shifts`, which is added to the parameters `names`."""
        offsets = np.zeros((len(shifts), 1, self.values.shape[1]))
        offsets[:, 0, [self.circuit.parameters.index(name) for name in names]] = shifts
        values = (self.values + offsets).reshape(-1, self.values.shape[1])
        samples = None if self.samples is None else np.tile(self.samples, len(shifts))
        together = self.together
        if together is not None:
            together = (together + (together.max() + 1) * np.arange(len(shifts))[:, None]).ravel()
        return replace(self, values=values, samples=samples, together=together)
