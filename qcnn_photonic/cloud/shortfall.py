"""Compares the settings that a run wants with what the journal already holds."""

import json
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from functools import cached_property

import numpy as np

from ..chip.circuit import Sweep
from ..chip.hardware import SOURCE
from ..chip.shots import FEWEST_SAMPLES, shots_per_sample
from ..counts.readings import Readings, cells_of, mean_noise
from .journal import Journal
from .keys import SettingSpace, angle_tolerance
from .records import PAYLOAD_VERSION, Job, Stored

_LONGEST_CALIBRATION = timedelta(hours=12)
_SOURCE_DRIFT = (0.01, 0.005, 0.002)
"""How far each of the `SOURCE` figures may move within one calibration."""


def _enough(samples: np.ndarray) -> np.ndarray:
    """The fewest samples that serve for `samples`. Rounding in an image moves a few between its settings."""
    return 0.999 * samples - 2


def _recalibrated(*pair: Stored) -> bool:
    """Whether hours lie between two jobs, or their mean `SOURCE` figures or published efficiencies differ."""
    outputs = [json.loads(each.job.calibration).get("Transmission per mode (%)") for each in pair]
    first, later = (datetime.fromisoformat(each.job.sent) for each in pair)
    drifted = (np.ptp([each.results.noise.mean(0) for each in pair], 0) > _SOURCE_DRIFT).any()
    return abs(later - first) > _LONGEST_CALIBRATION or drifted or outputs[0] != outputs[1]


def _may_serve(stored: Stored) -> bool:
    job = stored.job
    return job.payload_version == PAYLOAD_VERSION and not (job.broken and job.state == "discarded")


class Wanted:
    """The settings of some sweeps of one circuit, in order, as `points` of a `space` with the `samples` of each."""

    def __init__(self, sweeps: Sequence[Sweep], mesh_error: float) -> None:
        self.sweeps, self.mesh_error = sweeps, mesh_error
        self.samples = np.concatenate([np.asarray(sweep.samples) for sweep in sweeps])
        self.space = SettingSpace(sweeps[0].circuit, angle_tolerance(mesh_error, int(self.samples.max())))
        self.points = np.concatenate([self.space.points(sweep.values, sweep.image) for sweep in sweeps])

    def to_buy(self, lacking: np.ndarray | None = None) -> list[Sweep]:
        """The settings that lack samples, by default all. One that occurs twice is bought once, at its larger need."""
        lacking = self.samples if lacking is None else lacking
        short, needs, found = np.flatnonzero(lacking), np.zeros_like(lacking), []
        np.maximum.at(needs, short[self.space.representatives(self.points[short])], lacking[short])
        ends = np.cumsum([len(sweep) for sweep in self.sweeps])
        for sweep, own in zip(self.sweeps, np.split(needs, ends[:-1]), strict=True):
            if len(rows := np.flatnonzero(own)):
                samples = np.maximum(own[rows], FEWEST_SAMPLES)
                together = None if sweep.together is None else sweep.together[rows]
                found.append(replace(sweep, values=sweep.values[rows], samples=samples, together=together))
        return found


class Purchases:
    """The purchases in the journal that serve `sweeps`, which share the circuit that `key` is for.

    A setting uses its oldest purchases that reach the samples wanted, so later ones never change a result. Counts of
    payload version 1 serve nothing, and those of a broken chip only with `accept_broken`. No platform publishes its
    `mesh_error`, so that is the config's.
    """

    def __init__(
        self, journal: Journal, key: str, sweeps: Sequence[Sweep], mesh_error: float = 0, accept_broken: bool = False
    ) -> None:
        self.journal, self.key, self.circuit, self.accept_broken = journal, key, sweeps[0].circuit, accept_broken
        self._wanted, self._stored = Wanted(sweeps, mesh_error), list(filter(_may_serve, journal.under(key)))
        wanted = self._wanted.samples
        # One entry for each purchase that is used: the setting that it serves, its job, its row there, its samples,
        # and whether it has counts that may be used.
        self._setting, self._job, self._row, samples, self._usable = self._match(wanted)
        bought = np.bincount(self._setting, samples, len(wanted)).astype(np.int64)
        self.lacking = np.where(bought >= _enough(wanted), 0, wanted - bought)
        """(settings,): the samples that are still to buy."""
        self.tops_up = bool(self.lacking[bought > 0].any())
        """Whether a setting that was bought before lacks samples."""

    def _match(self, wanted: np.ndarray) -> tuple[np.ndarray, ...]:
        if not self._stored:
            return (*[np.zeros(0, dtype=int)] * 4, np.zeros(0, dtype=bool))
        sizes = [len(each.order) for each in self._stored]
        job, row = np.repeat(np.arange(len(sizes)), sizes), np.concatenate([np.arange(size) for size in sizes])
        held = np.concatenate([each.results.held(each.order) for each in self._stored])
        states = [each.job.state for each in self._stored]
        # A job that is cut off or discarded stands only for what it holds, and an uncertain one holds nothing.
        ordered = np.concatenate([each.order.samples for each in self._stored])
        samples = np.where(np.isin(states, ("cut off", "discarded", "uncertain"))[job], held, ordered)
        usable = (held == samples) | np.equal(states, "done")[job]
        usable &= np.array([self.accept_broken or not each.job.broken for each in self._stored])[job]

        space = self._wanted.space
        points = np.concatenate([space.points(each.order.angles, each.order.image) for each in self._stored])
        setting, found = space.matches(self._wanted.points, points)
        setting, found = setting[samples[found] > 0], found[samples[found] > 0]
        earlier = np.cumsum(samples[found]) - samples[found]
        earlier -= earlier[np.searchsorted(setting, setting)]  # Now it counts the same setting's purchases alone.
        used = earlier < _enough(wanted)[setting]
        return setting[used], *(column[found[used]] for column in (job, row, samples, usable))

    @property
    def jobs(self) -> list[Job]:
        """The jobs that hold the purchases, oldest first."""
        return [self._stored[job].job for job in np.unique(self._job)]

    @property
    def unusable(self) -> list[Job]:
        """Those of `jobs` that are running, or that failed, were canceled or are broken and await a discard."""
        return [self._stored[job].job for job in np.unique(self._job[~self._usable])]

    @property
    def must_buy(self) -> bool:
        return bool(self.lacking.any())

    @cached_property
    def to_buy(self) -> list[Sweep]:
        return self._wanted.to_buy(self.lacking) if self.must_buy else []

    def calibrations(self) -> list[list[Job]]:
        """Divide `jobs` into runs that one calibration served. None may be `unusable`."""
        groups: list[list[Stored]] = []
        for stored in (self._stored[job] for job in np.unique(self._job)):
            if not groups or _recalibrated(groups[-1][0], stored):
                groups.append([])
            groups[-1].append(stored)
        return [[each.job for each in group] for group in groups]

    def readings(self, jobs: Sequence[Job]) -> Readings:
        """The counts that some of `jobs` hold."""
        cells, names, parts = cells_of(self.circuit), {job.name for job in jobs}, []
        by_job = np.argsort(self._job, kind="stable")
        for own in np.split(by_job, np.flatnonzero(np.diff(self._job[by_job])) + 1):
            job, _, results = self._stored[self._job[own[0]]]
            if job.name in names:
                rows = np.searchsorted(results.rows, self._row[own])
                parts.append((self._setting[own], *results.tabulated(cells, rows)))
        setting, found, shots, figures = map(np.concatenate, zip(*parts, strict=True))
        settings, places = np.unique(setting, return_inverse=True)
        counts = np.zeros((len(settings), len(cells)), dtype=np.int64)
        np.add.at(counts, places, found)
        sent = shots / shots_per_sample(self.circuit, figures[:, SOURCE.index("transmittance")])
        return Readings(counts, np.bincount(places, sent), mean_noise(figures, sent, self._wanted.mesh_error), settings)
