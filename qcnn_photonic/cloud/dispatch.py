"""Feeds jobs to a platform as its queue allows, and waits for them."""

import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ..chip.circuit import Circuit
from ..chip.hardware import Hardware
from ..errors import counted
from . import charges, jobs
from .connection import Busy, Connection
from .errors import CloudError, StillRunning
from .journal import Journal
from .platform import Platform
from .records import RUNNING, Order

POLL_SECONDS = (0.05, 30.0)
"""The first pause between polls, and the longest that it grows to."""

QUEUE_PATIENCE = 24 * 3600.0
"""The seconds to wait for other programs' jobs to leave a full queue, or to free the credit that they reserve."""

CALIBRATION_PATIENCE = 3600.0
"""The seconds to wait for a calibration that starts in the middle of a run."""

_MOST_AT_ONCE = 2
"""The jobs in the queue once the first has passed its check. That keeps a chip busy, and limits what a fault costs."""

_REPACK = 0.07
"""Unsent jobs are packed again if their expected time changes by this share, which is about their spare time."""


@dataclass
class Dispatcher:
    """Runs one round of jobs.

    Attributes:
        refresh: A function that reads the platform again, and gives it and its hardware with the timing fitted so far.
        packed_for: The hardware that the jobs were packed for.
        found_broken: A function that checks the counts that have arrived, and says whether the chip is broken.
        report: A callback for the jobs that have just ended, the jobs left, and their seconds on the chip.
    """

    journal: Journal
    connection: Connection
    refresh: Callable[[], tuple[Platform, Hardware]]
    packed_for: Hardware
    found_broken: Callable[[], bool]
    wait: bool
    report: Callable[[int, int, float], None]

    def run(self, orders: Sequence[tuple[Circuit, Order]], running: set[str]) -> None:
        """Send each order as one job, the first alone, and wait for those and for `running`.

        Returns early if a job ends badly, or if the rest should be packed or priced again. The caller sees what lacks.
        """
        unsent, queued = deque(orders), {name: self.journal.order(name) for name in running}
        left = sum(_seconds(self.packed_for, order) for order in (*queued.values(), *(order for _, order in orders)))
        self.report(0, len(unsent) + len(queued), left)
        pause, since, at_once, obstacle, tariff = POLL_SECONDS[0], time.monotonic(), 1, "", self.journal.tariff()
        while True:
            since = time.monotonic() if queued else since
            statuses = [jobs.collect(self.journal, self.connection, name) for name in queued]
            if ended := [job for job in map(self.journal.job, queued) if job.state not in RUNNING]:
                charges.read_charges(self.journal, self.connection)
                left -= sum(_seconds(self.packed_for, queued.pop(job.name)) for job in ended)
                self.report(len(ended), len(unsent) + len(queued), max(left, 0.0))
                if self.found_broken() or any(job.state != "done" for job in ended) or self.journal.tariff() != tariff:
                    return
                at_once = _MOST_AT_ONCE
            if not (unsent or queued):
                return
            if unsent and len(queued) < at_once:
                try:
                    name = self._send(*unsent[0], len(queued), may_repack=len(unsent) < len(orders))
                except Busy as busy:
                    obstacle = str(busy)
                else:
                    if name is None:
                        return
                    queued[name], pause = unsent.popleft()[1], POLL_SECONDS[0]
                    continue
            if not self.wait:
                waiting = f"Not sent yet: {counted(len(unsent), 'job')}. " if unsent else ""
                raise StillRunning(waiting + jobs.left_running(self.journal))
            if "running" not in statuses:
                self._check_patience(time.monotonic() - since, obstacle)
            time.sleep(pause)
            pause = min(pause * 1.5, POLL_SECONDS[1])

    def _send(self, circuit: Circuit, order: Order, queued: int, may_repack: bool) -> str | None:
        """Send one job and return its name, or raise `Busy` if it must wait. None means that it should be repacked.

        A round repacks only after a purchase, so that each one gets somewhere.
        """
        self.connection.require_room(queued)
        (platform, hardware), packed = self.refresh(), _seconds(self.packed_for, order)
        if may_repack and abs(_seconds(hardware, order) - packed) > _REPACK * packed:
            return None
        if platform.calibrating:
            raise Busy("The platform is calibrating.")
        platform.require_running()
        return jobs.send(self.journal, self.connection, platform, circuit, order)

    def _check_patience(self, waited: float, obstacle: str) -> None:
        platform = self.refresh()[0]
        if not platform.calibrating or waited > CALIBRATION_PATIENCE:
            platform.require_running()
        if waited > QUEUE_PATIENCE:
            raise CloudError(f"Gave up after waiting for a day. {obstacle} Cancel some of them, and run again.")


def _seconds(hardware: Hardware, order: Order) -> float:
    return hardware.seconds_per_job + float(hardware.seconds(order.shots).sum())
