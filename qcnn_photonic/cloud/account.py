"""One platform with its journal: what has been bought there, whether it can be trusted, and what stands in the way."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial

from .._support.interrupts import reclaim_ctrl_c
from ..chip.circuit import Circuit, Sweep
from ..chip.hardware import Hardware
from . import charges, health, jobs, timing
from .connection import Connection
from .errors import JobError
from .journal import Journal
from .keys import purchase_key
from .platform import Platform
from .records import RUNNING
from .shortfall import Purchases, Shortfall


class Account:
    """The purchases of one journal on one platform.

    Attributes:
        platform: The platform as it was last read.
    """

    def __init__(self, connection: Connection, platform: Platform, journal: Journal) -> None:
        self.connection, self.platform, self.journal = connection, platform, journal

    def timed_hardware(self, job_seconds: int) -> Hardware:
        """The platform's hardware, with the times that fit the journal's latest jobs there."""
        finished = list(filter(self.connection.serves, self.journal.jobs("done", "cut off")))
        return timing.learned(self.platform.hardware, finished, job_seconds)

    def key(self, circuit: Circuit, seed: int, draw: int) -> str:
        return purchase_key(self.connection.url, self.connection.platform, seed, draw, circuit)

    def check_new_jobs(self, circuit: Circuit, seed: int, draw: int) -> bool:
        """Check the counts that have arrived for that draw, and return whether they show a broken chip."""
        key_of = partial(self.key, circuit, seed)
        return health.check_new_jobs(self.journal, key_of, draw, circuit, self.platform.hardware)

    def purchases(self, sweeps: Sequence[Sweep], seed: int, draw: int, accept_broken: bool) -> Purchases:
        """The purchases of that draw that serve `sweeps`. Counts are checked before they serve anything."""
        self.check_new_jobs(sweeps[0].circuit, seed, draw)
        key, mesh_error = self.key(sweeps[0].circuit, seed, draw), self.platform.hardware.noise.mesh_error
        return Purchases(self.journal, key, sweeps, mesh_error, accept_broken)

    def shortfall(self, purchases: Purchases) -> Shortfall:
        """Give the settings that `purchases` lack, or raise the error of a job that stands in their way."""
        shortfall = purchases.shortfall(self.platform.hardware.noise.transmittance)
        if shortfall.to_buy and (unsure := self.journal.jobs("uncertain")):
            raise jobs.uncertain(self.journal, unsure[0].name)
        if shortfall.stopped:
            job = self.journal.job(min(shortfall.stopped))
            raise (jobs.broken if job.broken and not purchases.accept_broken else jobs.stopped)(self.journal, job)
        return shortfall

    def collect_pending(self) -> None:
        """Poll each job that an earlier run left on this platform once, since until it ends it counts in full."""
        for job in filter(self.connection.serves, self.journal.jobs(*RUNNING)):
            with suppress(JobError):  # It is raised again for a run that needs this job.
                jobs.collect(self.journal, self.connection, job.name)
        charges.read_charges(self.journal, self.connection)

    @contextmanager
    def spending(self) -> Iterator[None]:
        """Hold the journal's lock. Ctrl-C then says which jobs are left running."""
        reclaim_ctrl_c()  # The user's own simulations take it too.
        with self.journal.locked():
            try:
                yield
            except KeyboardInterrupt:
                raise KeyboardInterrupt(f"Interrupted. {jobs.left_running(self.journal)}") from None
