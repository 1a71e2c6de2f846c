"""What jobs were really charged. No job says so itself, but the account's usage report rises when one ends."""

import json
import warnings

from .connection import Connection
from .journal import Journal
from .records import RUNNING, Usage


def usage_before(connection: Connection) -> str | None:
    """Read the report for a job that is about to be sent, as `Job.usage`."""
    if (usage := connection.usage()) is None:
        _warn(connection, "could not be read")
    return usage and json.dumps(usage)


def read_charges(journal: Journal, connection: Connection) -> None:
    """Book the report's rise to the jobs that have ended since it was read. Several share it, as the rule would."""
    unbilled = [job for job in journal.jobs() if job.usage and job.job_id and connection.serves(job)]
    if not (ended := [job for job in unbilled if job.state not in RUNNING]):
        return
    before, now, ratio = Usage(*json.loads(str(ended[0].usage))), connection.usage(), None
    if now is None or now.credits <= before.credits:
        _warn(connection, "could not be read" if now is None else "did not rise")
    elif now.jobs - before.jobs > len(unbilled):
        _warn(connection, "also rose by jobs of another program")
    elif now.jobs - before.jobs > len(ended):
        return  # One more has ended since it was polled, so they are booked together after the next poll.
    else:
        ratio = (now.credits - before.credits) / sum(job.credits for job in ended)
    for job in unbilled:
        if job.state in RUNNING:
            journal.update(job.name, usage=now and json.dumps(now))
        else:
            journal.update(job.name, usage=None, charged=ratio and ratio * job.credits)


def _warn(connection: Connection, problem: str) -> None:
    warnings.warn(
        f"The usage report for {connection.platform} {problem}, so the credit budget counts a job by our unofficial "
        "rule. Compare that with the account's credit on Quandela Cloud.",
        stacklevel=1,  # So that it is shown once, whichever call led here.
    )
