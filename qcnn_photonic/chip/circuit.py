"""A chip runs a parameterized `Circuit` at `Sweep`s of settings. Both are plain data."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations, combinations_with_replacement

import numpy as np

from ..network.program import Convention, Modes

DUMP = -1
"""The port of a mode whose photon counts towards a full event, but towards no outcome."""

IGNORED = -2
"""The port of a mode that says nothing about the outcome: a pool's detector, or an unused spare photon."""

UNUSABLE = -1
"""The column of a detection pattern that shows too few photons, or too many."""


@dataclass(frozen=True)
class Splitter:
    """A beam splitter on `mode` and `mode + 1`. Its angle is a parameter's name, or None if it is balanced."""

    mode: int
    angle: str | None
    convention: Convention = "ry"


@dataclass(frozen=True)
class Phase:
    mode: int
    angle: str


@dataclass(frozen=True)
class Permutation:
    """A crossing of waveguides that sends mode `mode + i` to `mode + targets[i]`."""

    mode: int
    targets: Modes


@dataclass(frozen=True)
class Reinjection:
    """Feed-forward that detects the adjacent modes `watched`. A click on the w-th swaps `spare` and `slots[w]`."""

    name: str
    watched: Modes
    spare: int
    slots: Modes


Component = Splitter | Phase | Permutation | Reinjection


@dataclass(frozen=True)
class Section:
    """A stage of the network, "Load" or "Split": the components from position `start` to the next section."""

    name: str
    start: int


@dataclass(frozen=True)
class Circuit:
    """Components in the order that light meets them. A full event is one that shows every photon of the image."""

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

    def port_name(self, mode: int) -> str:
        """The name of a mode that detects a dense output."""
        port = self.ports[mode]
        twin = "a" if self.ports.index(port) == mode else "b"
        return f"dense_{port}{twin if self.ports.count(port) > 1 else ''}"

    @cached_property
    def parameters(self) -> tuple[str, ...]:
        named = (c.angle for c in self.components if isinstance(c, Splitter | Phase))
        return tuple(dict.fromkeys(name for name in named if name is not None))

    @cached_property
    def outcomes(self) -> np.ndarray:
        """(outcomes, photons of the image): the dense outputs of each outcome, in the order of the probabilities."""
        choose = combinations_with_replacement if self.bunching else combinations
        return np.array(list(choose(range(max(self.ports) + 1), len(self.registers or self.photons))))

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
        seen = (np.minimum(patterns, 1) if self.threshold else patterns) * (ports != IGNORED)
        full = seen.sum(1) == photons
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
