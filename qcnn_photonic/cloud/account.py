"""One platform with its journal: what has been bought there, whether it can be trusted, and what stands in the way."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import numpy as np

from .._support.interrupts import reclaim_ctrl_c
from ..chip.circuit import Circuit, Sweep
from ..chip.hardware import Hardware
from ..counts.diagnosis import ChipFit, judge_job
from ..counts.readings import cells_of, mean_noise
from . import budgets, jobs, timing
from .connection import Connection
from .errors import JobError
from .journal import Journal
from .keys import purchase_key
from .platform import Platform
from .records import RUNNING, Job
from .shortfall import Purchases

_MOST_POOLED = 8
"""A job with too few counts to show a fault is judged together with at most this many like it."""


@dataclass
class Account:
    """The purchases of one journal on one `platform`, as that was last read."""

    connection: Connection
    platform: Platform
    journal: Journal
    job_seconds: int

    def refresh(self) -> Platform:
        self.platform = Platform(self.connection, self.platform.config)
        return self.platform

    def timed_hardware(self) -> Hardware:
        """The platform's hardware, with the times that fit the journal's latest jobs there."""
        finished = list(filter(self.connection.serves, self.journal.jobs("done", "cut off")))
        return timing.learned(self.platform.hardware, finished, self.job_seconds)

    def key(self, circuit: Circuit, seed: int, draw: int) -> str:
        return purchase_key(self.connection.url, self.connection.platform, seed, draw, circuit)

    def check_new_jobs(self, circuit: Circuit, seed: int, draw: int) -> bool:
        """Fit the chip to each unchecked job of that draw. Return whether its mesh is broken or its source collapsed.

        The journal keeps each verdict but no circuits, so a job is checked by the first run that uses its circuit.
        Each training step is a draw with a key of its own, so small jobs are pooled across keys.
        """
        if not circuit.passive:  # Only a passive circuit has a closed form to compare its counts with.
            return False
        any_broken, usual = False, self.platform.usual.noise.indistinguishability
        for new in [job for job in self.journal.with_counts([self.key(circuit, seed, draw)]) if job.broken is None]:
            fit = self._judge(judged := [new], circuit)
            if not (fit.broken or (fit.conclusive and fit.tells_source(usual))):
                keys = [self.key(circuit, seed, step) for step in range(max(draw - _MOST_POOLED, 0), draw + 1)]
                if earlier := [job for job in self.journal.with_counts(keys) if job.undecided]:
                    fit = self._judge(judged := [new, *earlier[-_MOST_POOLED:]], circuit)
            broken = fit.broken or fit.has_collapsed(usual)
            source = fit.indistinguishability if fit.tells_source(usual) and not fit.broken else None
            for job in judged:
                mesh_error = fit.mesh_error if fit.conclusive else job.mesh_error
                self.journal.update(job.name, mesh_error=mesh_error, indistinguishability=source, broken=broken)
            any_broken |= broken
        return any_broken

    def _judge(self, judged: list[Job], circuit: Circuit) -> ChipFit:
        stored, chip = [self.journal.stored(job.name) for job in judged], self.platform.hardware
        parts = [(order.angles[results.rows], *results.tabulated(cells_of(circuit))) for _, order, results in stored]
        angles, counts, shots, figures = map(np.concatenate, zip(*parts, strict=True))
        return judge_job(circuit, angles, counts, mean_noise(figures, shots, chip.noise.mesh_error), chip.modes)

    def purchases(self, sweeps: Sequence[Sweep], seed: int, draw: int, accept_broken: bool) -> Purchases:
        """The purchases of that draw that serve `sweeps`. Counts are checked before they serve anything."""
        self.check_new_jobs(sweeps[0].circuit, seed, draw)
        key, mesh_error = self.key(sweeps[0].circuit, seed, draw), self.platform.hardware.noise.mesh_error
        return Purchases(self.journal, key, sweeps, mesh_error, accept_broken)

    def to_buy(self, purchases: Purchases) -> list[Sweep]:
        """Give the settings that `purchases` lack, or raise the error of a job that stands in their way."""
        if purchases.must_buy and (unsure := self.journal.jobs("uncertain")):
            raise jobs.uncertain(self.journal, unsure[0].name)
        if job := next((job for job in purchases.unusable if job.state not in RUNNING), None):
            raise (jobs.broken if job.broken and not purchases.accept_broken else jobs.stopped)(self.journal, job)
        return purchases.to_buy

    def collect_pending(self) -> None:
        """Poll each job that an earlier run left on this platform once, since until it ends it counts in full."""
        for job in filter(self.connection.serves, self.journal.jobs(*RUNNING)):
            with suppress(JobError):  # It is raised again for a run that needs this job.
                jobs.collect(self.journal, self.connection, job.name)
        budgets.read_charges(self.journal, self.connection)

    @contextmanager
    def spending(self) -> Iterator[None]:
        """Hold the journal's lock. Ctrl-C then says which jobs are left running."""
        reclaim_ctrl_c()  # The user's own simulations take it too.
        with self.journal.locked():
            try:
                yield
            except KeyboardInterrupt:
                raise KeyboardInterrupt(f"Interrupted. {jobs.left_running(self.journal)}") from None
