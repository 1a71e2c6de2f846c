"""Feeds jobs to a platform as its queue allows, and waits for them."""

import time
from collections import deque
from collections.abc import Callable

from ..chip.cost import Pricing
from ..chip.hardware import Hardware
from ..errors import counted
from . import budgets, jobs
from .account import Account
from .connection import Busy
from .errors import CloudError, StillRunning
from .platform import Platform
from .records import RUNNING, Order
from .shortfall import Purchases

Progress = Callable[[int, int, float], None]
"""Takes a number of jobs that have ended, the jobs that are left, and their seconds on the chip."""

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


def dispatch(
    account: Account,
    purchases: Purchases,
    pricing: Pricing,
    found_broken: Callable[[], bool],
    wait: bool,
    report: Progress,
) -> None:
    """Send the jobs that `purchases` lack, the first alone, and wait for those and for the ones that are running.

    It returns early if a job ends badly, or if the rest should be packed or priced again. The caller sees what lacks.
    `found_broken` checks the counts that have arrived.
    """
    journal, connection, circuit, packed_for = account.journal, account.connection, pricing.circuit, pricing.hardware
    orders = [
        Order(purchases.key, circuit.parameters, sweep.values[rows], samples, shots, sweep.image)
        for sweep in purchases.to_buy
        for rows, samples, shots in pricing.jobs(sweep)
    ]
    unsent, queued = deque(orders), {job.name: journal.stored(job.name).order for job in purchases.unusable}
    left = sum(_seconds(packed_for, order) for order in (*queued.values(), *orders))
    report(0, len(unsent) + len(queued), left)
    pause, since, at_once, obstacle = POLL_SECONDS[0], time.monotonic(), 1, ""
    while True:
        since = time.monotonic() if queued else since
        statuses = [jobs.collect(journal, connection, name) for name in queued]
        if ended := [job for job in map(journal.job, queued) if job.state not in RUNNING]:
            budgets.read_charges(journal, connection)
            left -= sum(_seconds(packed_for, queued.pop(job.name)) for job in ended)
            report(len(ended), len(unsent) + len(queued), max(left, 0.0))
            if found_broken() or any(job.state != "done" for job in ended) or journal.tariff() != pricing.tariff:
                return
            at_once = _MOST_AT_ONCE
        if not (unsent or queued):
            return
        if unsent and len(queued) < at_once:
            try:
                platform, packed = _ready(account, len(queued)), _seconds(packed_for, unsent[0])
                drift = abs(_seconds(account.timed_hardware(), unsent[0]) - packed)
                if drift > _REPACK * packed and len(unsent) < len(orders):  # So that every round buys something.
                    return
                name = jobs.send(journal, connection, platform, circuit, unsent[0])
                queued[name], pause = unsent.popleft(), POLL_SECONDS[0]
                continue
            except Busy as busy:
                obstacle = str(busy)
        if not wait:
            waiting = f"Not sent yet: {counted(len(unsent), 'job')}. " if unsent else ""
            raise StillRunning(waiting + jobs.left_running(journal))
        if "running" not in statuses:
            platform, waited = account.refresh(), time.monotonic() - since
            if not platform.calibrating or waited > CALIBRATION_PATIENCE:
                platform.require_running()
            if waited > QUEUE_PATIENCE:
                raise CloudError(f"Gave up after waiting for a day. {obstacle} Cancel some of them, and run again.")
        time.sleep(pause)
        pause = min(pause * 1.5, POLL_SECONDS[1])


def _ready(account: Account, queued: int) -> Platform:
    """Read the platform again, and raise `Busy` if a job must wait."""
    account.connection.require_room(queued)
    if (platform := account.refresh()).calibrating:
        raise Busy("The platform is calibrating.")
    platform.require_running()
    return platform


def _seconds(hardware: Hardware, order: Order) -> float:
    return hardware.seconds_per_job + float(hardware.seconds(order.shots).sum())
