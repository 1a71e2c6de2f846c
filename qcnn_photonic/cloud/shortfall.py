"""Compares the settings that a run wants with what the journal already holds."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..chip.circuit import Circuit, Sweep
from ..chip.cost import Packing
from ..chip.hardware import Hardware
from ..chip.shots import FEWEST_SAMPLES, shots_needed, shots_per_sample
from ..counts.readings import Readings, cells_of
from .journal import Journal
from .keys import SettingSpace, angle_tolerance
from .records import PAYLOAD_VERSION, RUNNING, SOURCE, Job, Order, Results, StoredOrder, weighted_noise

_LONGEST_CALIBRATION = timedelta(hours=12)
_SOURCE_DRIFT = (0.01, 0.005, 0.002)
"""How far each of the `SOURCE` figures may move within one calibration."""


def _enough(samples: np.ndarray) -> np.ndarray:
    """The fewest samples that serve for `samples`. Rounding in an image moves a few between its settings."""
    return 0.999 * samples - 2


def _recalibrated(jobs: list[Job], sources: list[np.ndarray]) -> bool:
    """Whether hours lie between two jobs, or their mean `SOURCE` figures or published efficiencies differ."""
    outputs = [json.loads(job.calibration).get("Transmission per mode (%)") for job in jobs]
    first, later = (datetime.fromisoformat(job.sent) for job in jobs)
    drifted = (abs(sources[0] - sources[1]) > _SOURCE_DRIFT).any()
    return abs(later - first) > _LONGEST_CALIBRATION or drifted or outputs[0] != outputs[1]


def _may_serve(stored: StoredOrder) -> bool:
    job = stored.job
    return job.payload_version == PAYLOAD_VERSION and not (job.broken and job.state == "discarded")


class MissingSettings(NamedTuple):
    """Settings of one sweep that must be bought."""

    circuit: Circuit
    order: Order
    together: np.ndarray | None

    def jobs(self, packing: Packing) -> list[Order]:
        """One order for each job. A setting that is too long for a job is ordered in equal parts, rounded up."""
        parts = packing.parts(self.order.shots)
        rows = np.repeat(np.arange(len(parts)), parts)
        order = replace(self.order, samples=-(-self.order.samples // parts), shots=-(-self.order.shots // parts))[rows]
        return [order[job] for job in packing.jobs(order.shots, None if self.together is None else self.together[rows])]


@dataclass
class Shortfall:
    """What stands between a run and its counts: settings to buy, and the names of jobs that hold others."""

    to_buy: list[MissingSettings] = field(default_factory=list)
    running: set[str] = field(default_factory=set)
    stopped: set[str] = field(default_factory=set)
    """Failed, canceled or broken jobs, which must be discarded before their settings are bought again."""

    def __bool__(self) -> bool:
        return bool(self.to_buy or self.running or self.stopped)


class _Wanted:
    """The settings of some sweeps of one circuit, in order, as `points` of a `space` with the `samples` of each."""

    def __init__(self, sweeps: Sequence[Sweep], mesh_error: float) -> None:
        self.sweeps, self.samples = sweeps, np.concatenate([np.asarray(sweep.samples) for sweep in sweeps])
        self.space = SettingSpace(sweeps[0].circuit, angle_tolerance(mesh_error, int(self.samples.max())))
        self.points = np.concatenate([self.space.points(sweep.values, sweep.image) for sweep in sweeps])

    def to_buy(self, lacking: np.ndarray) -> Iterator[Sweep]:
        """The settings that lack samples. One that occurs twice is bought once, with the larger of its needs."""
        short, needs = np.flatnonzero(lacking), np.zeros_like(lacking)
        np.maximum.at(needs, short[self.space.representatives(self.points[short])], lacking[short])
        ends = np.cumsum([len(sweep) for sweep in self.sweeps])
        for sweep, own in zip(self.sweeps, np.split(needs, ends[:-1]), strict=True):
            if len(rows := np.flatnonzero(own)):
                samples = np.maximum(own[rows], FEWEST_SAMPLES)
                together = None if sweep.together is None else sweep.together[rows]
                yield Sweep(sweep.circuit, sweep.values[rows], sweep.image, samples, together)


def distinct(sweeps: Sequence[Sweep], hardware: Hardware) -> list[Sweep]:
    """What an empty journal would buy for `sweeps`."""
    wanted = _Wanted(sweeps, hardware.noise.mesh_error)
    return list(wanted.to_buy(wanted.samples))


class Purchases:
    """The purchases in the journal that serve `sweeps`, which share the circuit that `key` is for.

    A setting uses its oldest purchases that reach the samples wanted, so later ones never change a result. Counts of
    payload version 1 serve nothing, and those of a broken chip only with `accept_broken`.
    """

    def __init__(
        self, journal: Journal, key: str, sweeps: Sequence[Sweep], mesh_error: float = 0, accept_broken: bool = False
    ) -> None:
        self.journal, self.key, self.circuit, self.accept_broken = journal, key, sweeps[0].circuit, accept_broken
        self._wanted, self._stored = _Wanted(sweeps, mesh_error), list(filter(_may_serve, journal.orders(key)))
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
        held, states = np.concatenate([each.held for each in self._stored]), [each.job.state for each in self._stored]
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
    def must_buy(self) -> bool:
        return bool(self.lacking.any())

    @property
    def met(self) -> bool:
        return not self.must_buy and bool(self._usable.all())

    def shortfall(self, transmittance: float) -> Shortfall:
        result = Shortfall()
        for stored in (self._stored[job] for job in np.unique(self._job[~self._usable])):
            (result.running if stored.job.state in RUNNING else result.stopped).add(stored.job.name)
        for sweep in self._wanted.to_buy(self.lacking) if self.must_buy else ():
            samples = np.asarray(sweep.samples)
            shots = shots_needed(samples, self.circuit, transmittance).astype(np.int64)
            order = Order(self.key, self.circuit.parameters, sweep.values, samples, shots, sweep.image)
            result.to_buy.append(MissingSettings(self.circuit, order, sweep.together))
        return result

    @cached_property
    def _results(self) -> dict[str, tuple[Results, np.ndarray]]:
        """By the name of each of `jobs`, its results and the places of its purchases."""
        by_job = np.argsort(self._job, kind="stable")
        purchases = np.split(by_job, np.unique(self._job[by_job], return_index=True)[1][1:])
        stored = self.journal.results([job.name for job in self.jobs])
        return {job.name: (results, own) for (job, results), own in zip(stored, purchases, strict=True)}

    def calibrations(self) -> list[list[Job]]:
        """Divide `jobs` into runs that one calibration served. No purchase may be lacking."""
        groups: list[list[Job]] = []
        for job in self.jobs:
            pair = [groups[-1][0], job] if groups else []
            if not pair or _recalibrated(pair, [self._results[each.name][0].noise.mean(0) for each in pair]):
                groups.append([])
            groups[-1].append(job)
        return groups

    def readings(self, jobs: Sequence[Job], mesh_error: float) -> Readings:
        """The counts that some of `jobs` hold. No platform publishes its `mesh_error`, so the caller guesses that."""
        cells, parts = cells_of(self.circuit), []
        for results, own in (self._results[job.name] for job in jobs):
            rows = np.searchsorted(results.rows, self._row[own])
            parts.append((self._setting[own], results.by_cell(cells, rows), results.shots[rows], results.noise[rows]))
        setting, found, shots, figures = map(np.concatenate, zip(*parts, strict=True))
        settings, places = np.unique(setting, return_inverse=True)
        counts = np.zeros((len(settings), len(cells)), dtype=np.int64)
        np.add.at(counts, places, found)
        sent = shots / shots_per_sample(self.circuit, figures[:, SOURCE.index("transmittance")])
        return Readings(counts, np.bincount(places, sent), weighted_noise(figures, sent, mesh_error), settings)
