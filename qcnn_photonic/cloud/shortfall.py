"""Compares the settings that a run wants with what the journal already holds."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ..chip.circuit import Circuit, Sweep
from ..chip.cost import Packing
from ..chip.hardware import Noise
from ..chip.shots import FEWEST_SAMPLES, shots_needed
from ..counts.readings import Readings, cells_of
from .journal import Journal
from .keys import SettingSpace
from .records import RUNNING, STOPPED, Order


def _enough(samples: np.ndarray) -> np.ndarray:
    """The fewest samples that serve for `samples`. Rounding in an image moves a few between its settings."""
    return 0.999 * samples - 2


def _mean(figures: Sequence[dict[str, float]], weights: Sequence[float]) -> dict[str, float]:
    """The weighted mean of each named figure. It is clipped, so that rounding leaves equal figures as they are."""
    table = np.array([list(each.values()) for each in figures])
    mean = np.average(table, 0, weights).clip(table.min(0), table.max(0))
    return dict(zip(figures[0], mean.tolist(), strict=True))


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
    """Jobs that hold settings that are wanted, and that must be discarded before those are bought again."""

    def __bool__(self) -> bool:
        return bool(self.to_buy or self.running or self.stopped)


class Purchases:
    """The purchases in the journal that serve `sweeps`, which share the circuit that `key` is for.

    A setting uses its oldest purchases that reach the samples wanted, so later ones never change a result.
    """

    def __init__(self, journal: Journal, key: str, sweeps: Sequence[Sweep]) -> None:
        self.journal, self.key, self.sweeps, self.circuit = journal, key, sweeps, sweeps[0].circuit
        self._space = SettingSpace(self.circuit)
        self._points = np.concatenate([self._space.points(sweep.values, sweep.image) for sweep in sweeps])
        wanted = np.concatenate([np.asarray(sweep.samples) for sweep in sweeps])
        self._stored = journal.orders(key)
        # One entry for each purchase that is used: the setting that it serves, its job, its row there, and its state.
        self._setting, self._job, self._row, samples, self._finished = self._match(wanted)
        bought = np.bincount(self._setting, samples, len(wanted)).astype(np.int64)
        self._lacking = np.where(bought >= _enough(wanted), 0, wanted - bought)

    def _match(self, wanted: np.ndarray) -> tuple[np.ndarray, ...]:
        if not self._stored:
            return (*[np.zeros(0, dtype=int)] * 4, np.zeros(0, dtype=bool))
        sizes = [len(each.order) for each in self._stored]
        job, row = np.repeat(np.arange(len(sizes)), sizes), np.concatenate([np.arange(size) for size in sizes])
        samples = np.concatenate([each.order.samples for each in self._stored])
        finished = np.concatenate([each.finished for each in self._stored])
        live = finished | np.array([each.state in (*RUNNING, *STOPPED) for each in self._stored])[job]

        points = np.concatenate([self._space.points(each.order.angles, each.order.image) for each in self._stored])
        setting, found = self._space.matches(self._points, points)
        setting, found = setting[live[found]], found[live[found]]
        earlier = np.cumsum(samples[found]) - samples[found]
        earlier -= earlier[np.searchsorted(setting, setting)]  # Now it counts the same setting's purchases alone.
        used = earlier < _enough(wanted)[setting]
        return setting[used], *(column[found[used]] for column in (job, row, samples, finished))

    @property
    def must_buy(self) -> bool:
        return bool(self._lacking.any())

    @property
    def met(self) -> bool:
        return not self.must_buy and bool(self._finished.all())

    def shortfall(self, transmittance: float) -> Shortfall:
        result = Shortfall()
        for stored in (self._stored[job] for job in np.unique(self._job[~self._finished])):
            (result.running if stored.state in RUNNING else result.stopped).add(stored.job)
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

    def readings(self, mesh_error: float) -> Readings:
        """Each setting's counts, with the calibration of the jobs that gave them. No purchase may be lacking.

        Their noise is the mean over those jobs, since a run can outlast a calibration. No platform publishes its
        `mesh_error`, so that is the caller's.
        """
        cells, size = cells_of(self.circuit), len(self._points)
        counts, pairs = np.zeros((size, len(cells))), np.zeros(size)
        by_job = np.argsort(self._job, kind="stable")
        jobs, starts = np.unique(self._job[by_job], return_index=True)
        stored = self.journal.results([self._stored[job].job for job in jobs])
        sources, pairs_by_job = [], []
        for (job, results), own in zip(stored, np.split(by_job, starts[1:]), strict=True):
            setting, rows = self._setting[own], np.searchsorted(results.rows, self._row[own])
            noise, cell = job.read_noise(), cells.find(results.patterns.astype(int))
            np.add.at(counts, (setting[:, None], cell[cell >= 0]), results.counts[rows][:, cell >= 0].astype(float))
            sent = results.shots[rows] * noise.transmittance / (2 - noise.transmittance)
            np.add.at(pairs, setting, sent)
            sources.append(noise.source())
            pairs_by_job.append(sent.sum())
        noise = Noise.model_validate(_mean(sources, pairs_by_job) | {"mesh_error": mesh_error})
        return Readings(counts.astype(np.int64), pairs, noise)
