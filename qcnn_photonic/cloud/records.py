"""What the journal holds, as plain data."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from ..chip.cost import job_credits
from ..chip.hardware import Noise

if TYPE_CHECKING:
    from ..counts.readings import Cells

RUNNING = ("pending", "canceling")
STOPPED = ("failed", "canceled")
"""States whose unfinished settings are not bought again until the job is discarded."""

PAYLOAD_VERSION = 2
"""The only one that can turn the server's mitigations off. Under version 1 the server may redraw the counts."""


def source_figures(noise: Noise, rows: int = 1) -> np.ndarray:
    """The (rows, 3) table in which every row holds the `SOURCE` figures of `noise`."""
    return np.tile([*noise.source().values()], (rows, 1))


@dataclass(frozen=True, eq=False)
class Order:
    """Settings of one circuit with one input, and how much to buy of each."""

    key: str
    """The `purchase_key` of the circuit."""
    names: tuple[str, ...]
    angles: np.ndarray
    """(settings, names), in radians."""
    samples: np.ndarray
    """(settings,): the events wanted."""
    shots: np.ndarray
    """(settings,): the most shots to spend on them."""
    image: np.ndarray | None = None
    """The amplitudes of a superposed input."""

    def __len__(self) -> int:
        return len(self.angles)


class Results(NamedTuple):
    """The raw counts of the settings that a job finished."""

    rows: np.ndarray
    """(finished,): each finished setting's row in the job's order, ascending."""
    shots: np.ndarray
    """(finished,): the shots that each used, or its ceiling where that was not reported."""
    patterns: np.ndarray
    """(patterns, modes): the photons by mode of each detection pattern that was seen."""
    counts: np.ndarray
    """(finished, patterns)."""
    noise: np.ndarray
    """(finished, 3): the `SOURCE` figures while each setting ran."""
    samples: np.ndarray
    """(finished,): the samples that were ordered, or the events of a setting that was stopped short of its order."""

    @classmethod
    def of(cls, found: dict[int, dict[tuple[int, ...], int]], used: Order, noise: np.ndarray, modes: int) -> Self:
        """Build results from each finished row's counts by pattern, and every row's shots, samples and noise."""
        rows = sorted(found)
        columns = {pattern: i for i, pattern in enumerate({pattern: None for row in rows for pattern in found[row]})}
        counts = np.zeros((len(rows), len(columns)), dtype=np.int64)
        for line, row in zip(counts, rows, strict=True):
            line[[columns[pattern] for pattern in found[row]]] = list(found[row].values())
        patterns = np.array(list(columns), dtype=np.int64).reshape(len(columns), modes)
        return cls(np.array(rows, dtype=np.int64), used.shots[rows], patterns, counts, noise[rows], used.samples[rows])

    def held(self, order: Order) -> np.ndarray:
        """The `samples` of each setting of the job's `order`, with 0 where it has no counts."""
        return np.bincount(self.rows, self.samples, len(order)).astype(np.int64)

    def tabulated(self, cells: "Cells", rows: np.ndarray | slice = slice(None)) -> tuple[np.ndarray, ...]:
        """The (rows, cells) counts, shots and noise of some finished settings. Other patterns are left out."""
        cell, counts = cells.find(self.patterns.astype(int)), self.counts[rows]
        table = np.zeros((len(counts), len(cells)), dtype=np.int64)
        np.add.at(table.T, cell[cell >= 0], counts.T[cell >= 0].astype(np.int64))
        return table, self.shots[rows], self.noise[rows]


class Usage(NamedTuple):
    """The service's own totals for one platform."""

    credits: float
    jobs: int


class Job(NamedTuple):
    """A row of the journal's `jobs` table."""

    name: str
    job_id: str | None
    state: str
    platform: str
    url: str
    modes: int
    shots: int
    """The most shots that the job can use until it ends, and then the shots that it is known to have used."""
    sent: str
    collected: str | None
    calibration: str
    """The platform's own figures when the job was sent, as JSON."""
    message: str
    noise: str
    """The `Noise` that those figures give, with the config's for any that was missing, as JSON."""
    payload_version: int | None
    settings: int
    """The number of settings ordered until the job ends, and then the number that it finished."""
    largest_shots: int
    """The largest `max_shots` among the job's settings."""
    duration: float | None
    """The job's seconds on the chip, if the platform gave them."""
    mesh_error: float | None = None
    """The mesh error that fits the job's counts, if they have been checked and are enough to tell."""
    broken: bool | None = None
    """Whether the job's counts are those of a broken chip. None until a run has checked them."""
    usage: str | None = None
    """The `Usage` that the job's charge will be measured from, as JSON. None once it has been, or if it cannot be."""
    charged: float | None = None
    """The credits that the usage report showed for the job, if it did."""
    fit: str | None = None
    """The first fit of the chip's errors that corrected the job's counts, as JSON."""
    indistinguishability: float | None = None
    """The one that fits the job's counts, if they are enough to tell and its mesh is not broken."""

    @property
    def credits(self) -> float:
        """The job's price, by the unofficial rule of `job_credits`. One that did not complete is billed its ceiling."""
        return job_credits(min(self.shots, self.largest_shots) if self.state == "done" else self.largest_shots)

    @property
    def undecided(self) -> bool:
        """Whether its counts were checked, and were too few to clear the mesh or the source."""
        return self.broken is False and None in (self.mesh_error, self.indistinguishability)

    def read_noise(self) -> Noise:
        return Noise.model_validate_json(self.noise)


class Stored(NamedTuple):
    """All that the journal holds of one job. Its results have no rows until it has finished a setting."""

    job: Job
    order: Order
    results: Results
