"""Compares the settings that a run wants with what the journal already holds."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import NamedTuple

import numpy as np

from ..chip.circuit import Circuit, Sweep
from ..chip.cost import Packing
from ..chip.shots import FEWEST_SAMPLES, shots_needed, shots_per_sample
from ..counts.readings import Readings, cells_of
from .journal import Journal
from .keys import TOLERANCE, SettingSpace
from .records import PAYLOAD_VERSION, RUNNING, SOURCE, STOPPED, Job, Order, Results, StoredOrder, weighted_noise

_LONGEST_CALIBRATION = timedelta(hours=12)
_SOURCE_DRIFT = (0.01, 0.005, 0.002)
"""How far each of the `SOURCE` figures may move within one calibration."""


def _enough(samples: np.ndarray) -> np.ndarray:
    """The fewest samples that serve for `samples`. Rounding in an image moves a few between its settings."""
    return 0.999 * samples - 2


def _calibrations(jobs: Sequence[tuple[Job, Results]]) -> list[list[int]]:
    """Divide jobs, oldest first, into runs that one calibration served. Each run is a list of their positions."""
    groups: list[list[int]] = []
    for position, job in enumerate(jobs):
        if not groups or _recalibrated(jobs[groups[-1][0]], job):
            groups.append([])
        groups[-1].append(position)
    return groups


def _recalibrated(first: tuple[Job, Results], later: tuple[Job, Results]) -> bool:
    """Whether hours lie between two jobs, or their source figures or published efficiencies differ."""
    (job, results), (other, other_results) = first, later
    outputs = [json.loads(each.calibration).get("Transmission per mode (%)") for each in (job, other)]
    same_source = (abs(results.noise.mean(0) - other_results.noise.mean(0)) <= _SOURCE_DRIFT).all()
    hours_apart = abs(datetime.fromisoformat(other.sent) - datetime.fromisoformat(job.sent)) > _LONGEST_CALIBRATION
    return hours_apart or not same_source or outputs[0] != outputs[1]


def _may_serve(stored: StoredOrder) -> bool:
    job = stored.job
    return job.payload_version == PAYLOAD_VERSION and not (job.broken and job.state == "discarded")


class MissingSettings(NamedTuple):
    """Settings of one sweep that must be bought."""

    circuit: Circuit
    order: Order
    together: np.ndarray | None

    def jobs(self, packing: Packing) -> list[Order]:
        """One order for each job. A setting that is too long for a job is ordered in parts."""
        parts = packing.parts(self.order.shots)
        rows = np.repeat(np.arange(len(parts)), parts)
        order = self.order.divided(parts)[rows]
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


class Purchases:
    """The purchases in the journal that serve `sweeps`, which share the circuit that `key` is for.

    A setting uses its oldest purchases that reach the samples wanted, so later ones never change a result. Counts of
    payload version 1 serve nothing, and those of a broken chip only with `accept_broken`.
    """

    def __init__(
        self,
        journal: Journal,
        key: str,
        sweeps: Sequence[Sweep],
        tolerance: float = TOLERANCE,
        accept_broken: bool = False,
    ) -> None:
        self.journal, self.key, self.sweeps, self.circuit = journal, key, sweeps, sweeps[0].circuit
        self._space = SettingSpace(self.circuit, tolerance)
        self._points = np.concatenate([self._space.points(sweep.values, sweep.image) for sweep in sweeps])
        wanted = np.concatenate([np.asarray(sweep.samples) for sweep in sweeps])
        self._stored = [each for each in journal.orders(key) if _may_serve(each)]
        self.accept_broken = accept_broken
        # One entry for each purchase that is used: the setting that it serves, its job, its row there, its samples,
        # and whether it has counts that may be used.
        self._setting, self._job, self._row, samples, self._usable = self._match(wanted)
        bought = np.bincount(self._setting, samples, len(wanted)).astype(np.int64)
        self._lacking = np.where(bought >= _enough(wanted), 0, wanted - bought)
        self.held_share = float(np.mean(bought > 0))
        """The share of the settings that were bought before."""
        self.tops_up = bool(self._lacking[bought > 0].any())
        """Whether a setting that was bought before lacks samples."""

    def _match(self, wanted: np.ndarray) -> tuple[np.ndarray, ...]:
        if not self._stored:
            return (*[np.zeros(0, dtype=int)] * 4, np.zeros(0, dtype=bool))
        sizes = [len(each.order) for each in self._stored]
        job, row = np.repeat(np.arange(len(sizes)), sizes), np.concatenate([np.arange(size) for size in sizes])
        samples = np.concatenate([each.order.samples for each in self._stored])
        finished = np.concatenate([each.finished for each in self._stored])
        live = finished | np.array([each.job.state in (*RUNNING, *STOPPED) for each in self._stored])[job]
        usable = finished & np.array([self.accept_broken or not each.job.broken for each in self._stored])[job]

        points = np.concatenate([self._space.points(each.order.angles, each.order.image) for each in self._stored])
        setting, found = self._space.matches(self._points, points)
        setting, found = setting[live[found]], found[live[found]]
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
        return bool(self._lacking.any())

    @property
    def met(self) -> bool:
        return not self.must_buy and bool(self._usable.all())

    def shortfall(self, transmittance: float) -> Shortfall:
        result = Shortfall()
        for stored in (self._stored[job] for job in np.unique(self._job[~self._usable])):
            (result.running if stored.job.state in RUNNING else result.stopped).add(stored.job.name)
        if not self.must_buy:
            return result
        # A setting that occurs twice is bought once, with the larger of its needs.
        short, lacking = np.flatnonzero(self._lacking), np.zeros_like(self._lacking)
        np.maximum.at(lacking, short[self._space.representatives(self._points[short])], self._lacking[short])
        ends = np.cumsum([len(sweep) for sweep in self.sweeps])
        for sweep, own in zip(self.sweeps, np.split(lacking, ends[:-1]), strict=True):
            if len(rows := np.flatnonzero(own)):
                samples = np.maximum(own[rows], FEWEST_SAMPLES)
                shots = shots_needed(samples, self.circuit, transmittance).astype(np.int64)
                order = Order(self.key, self.circuit.parameters, sweep.values[rows], samples, shots, sweep.image)
                together = None if sweep.together is None else sweep.together[rows]
                result.to_buy.append(MissingSettings(self.circuit, order, together))
        return result

    def readings(self, mesh_error: float) -> list[Readings]:
        """The counts that were bought under each calibration. No purchase may be lacking.

        No platform publishes its `mesh_error`, so the first guess at that is the caller's.
        """
        cells, by_job = cells_of(self.circuit), np.argsort(self._job, kind="stable")
        purchases = np.split(by_job, np.unique(self._job[by_job], return_index=True)[1][1:])
        stored = list(self.journal.results([job.name for job in self.jobs]))
        readings = []
        for calibration in _calibrations(stored):
            settings = np.unique(np.concatenate([self._setting[purchases[job]] for job in calibration]))
            counts, pairs = np.zeros((len(settings), len(cells)), dtype=np.int64), np.zeros(len(settings))
            figures, weights = [], []
            for job in calibration:
                own, (_, results) = purchases[job], stored[job]
                places = np.searchsorted(settings, self._setting[own])
                rows = np.searchsorted(results.rows, self._row[own])
                transmittance = results.noise[rows, SOURCE.index("transmittance")]
                sent = results.shots[rows] / shots_per_sample(self.circuit, transmittance)
                np.add.at(counts, places, results.by_cell(cells, rows))
                np.add.at(pairs, places, sent)
                figures.append(results.noise[rows])
                weights.append(sent)
            noise = weighted_noise(np.concatenate(figures), np.concatenate(weights), mesh_error)
            readings.append(Readings(counts, pairs, noise, settings))
        return readings
