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

    def __post_init__(self) -> None:
        self._running: dict[str, float] = {}
        """The expected seconds of each job that is queued or running."""
        self._obstacle = ""

    def run(self, orders: Sequence[tuple[Circuit, Order]], running: set[str]) -> None:
        """Send each order as one job, the first alone, and wait for those and for `running`.

        Returns early if a job ends badly, or if the rest should be packed or priced again. The caller sees what lacks.
        """
        unsent = deque((circuit, order, self._seconds(self.packed_for, order)) for circuit, order in orders)
        self._running = {name: self._seconds(self.packed_for, self.journal.order(name)) for name in running}
        unsent_seconds = sum(seconds for *_, seconds in unsent)
        self.report(0, len(unsent) + len(running), unsent_seconds + sum(self._running.values()))
        pause, since, sent, at_once = POLL_SECONDS[0], time.monotonic(), False, 1
        tariff = self.journal.tariff()
        while True:
            since = time.monotonic() if self._running else since
            on_chip, ended = self._poll()
            if ended:
                charges.read_charges(self.journal, self.connection)
                left = unsent_seconds + sum(self._running.values())
                self.report(len(ended), len(unsent) + len(self._running), max(left, 0.0))
                if self.found_broken() or set(ended) != {"done"} or self.journal.tariff() != tariff:
                    return
                at_once = _MOST_AT_ONCE
            if not (unsent or self._running):
                return
            platform = None
            if unsent and len(self._running) < at_once and self._has_room():
                (platform, hardware), (circuit, order, seconds) = self.refresh(), unsent[0]
                # Only after a purchase, so that each round gets somewhere.
                if sent and abs(self._seconds(hardware, order) - seconds) > _REPACK * seconds:
                    return
                if not platform.calibrating and (name := self._try_send(platform, circuit, order)):
                    self._running[name] = unsent.popleft()[2]
                    unsent_seconds, pause, sent = unsent_seconds - seconds, POLL_SECONDS[0], True
                    continue
            if not self.wait:
                waiting = f"Not sent yet: {counted(len(unsent), 'job')}. " if unsent else ""
                raise StillRunning(waiting + jobs.left_running(self.journal))
            if not on_chip:
                self._check_patience(platform or self.refresh()[0], time.monotonic() - since)
            time.sleep(pause)
            pause = min(pause * 1.5, POLL_SECONDS[1])

    @staticmethod
    def _seconds(hardware: Hardware, order: Order) -> float:
        return hardware.seconds_per_job + float(hardware.seconds(order.shots).sum())

    def _poll(self) -> tuple[bool, list[str]]:
        """Poll each job once. Return whether one is on the chip, and the states of those that have ended."""
        statuses, ended = [], []
        for name in list(self._running):
            statuses.append(jobs.collect(self.journal, self.connection, name))
            if (state := self.journal.job(name).state) not in RUNNING:
                ended.append(state)
                del self._running[name]
        return "running" in statuses, ended

    def _has_room(self) -> bool:
        self._obstacle = "Other jobs have filled the account's queue."
        try:
            room = self.connection.has_room()
        except Busy as busy:
            self._obstacle = str(busy)
            return False
        return not self._running if room is None else room  # In doubt, the queue holds one job, as the free plan's.

    def _try_send(self, platform: Platform, circuit: Circuit, order: Order) -> str | None:
        """Send one job and return its name, or None if it must wait for the account's other jobs."""
        platform.require_running()
        try:
            return jobs.send(self.journal, self.connection, platform, circuit, order)
        except Busy as busy:
            self._obstacle = str(busy)
        return None

    def _check_patience(self, platform: Platform, waited: float) -> None:
        if not platform.calibrating or waited > CALIBRATION_PATIENCE:
            platform.require_running()
        if waited > QUEUE_PATIENCE:
            raise CloudError(f"Gave up after waiting for a day. {self._obstacle} Cancel some of them, and run again.")
