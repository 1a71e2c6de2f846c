"""What may be spent, and what jobs were really charged.

No job gives its own charge, but the account's usage report rises when one ends.
"""

import json
import math
import warnings
from numbers import Real

from ..chip.cost import Budget, Plan
from ..errors import InputError, argument, brief, whole_number
from .connection import Connection
from .journal import Journal
from .records import RUNNING, Usage

_DEFAULT_JOBS = 10
_DRIFT = 1.05
"""The factor by which the credits for the jobs of a quote may grow, since their shots follow the transmittance."""


def total_budget(credit_budget: float | None, job_budget: int | None, shot_budget: int | None) -> Budget:
    """The most that a journal may ever buy. Without a credit budget, the job budget defaults to 10."""
    if credit_budget is None:
        credit_budget, job_budget = math.inf, _DEFAULT_JOBS if job_budget is None else job_budget
    elif isinstance(credit_budget, bool) or not isinstance(credit_budget, Real) or not 0 <= credit_budget <= 1e18:
        raise InputError(
            f"{argument('credit_budget')} must be a number of credits, such as 200; got {brief(credit_budget)}."
        )
    jobs = math.inf if job_budget is None else whole_number("job_budget", job_budget, 0, 2**62)
    shots = math.inf if shot_budget is None else whole_number("shot_budget", shot_budget, 0, 2**62)
    return Budget(jobs, shots, float(credit_budget))


def budget_left(total: Budget, journal: Journal) -> Budget:
    """`total`, less all that the journal has bought, has pending or is unsure about."""
    shots, jobs = journal.spent()
    return Budget(max(0, total.jobs - jobs), max(0, total.shots - shots), max(0, total.credits - journal.credits()))


class Allowance:
    """The jobs and credits of the last quote that was agreed to. Each purchase in the journal uses some of them up."""

    def __init__(self, journal: Journal) -> None:
        self._journal, self._total = journal, Budget(jobs=0)

    def grant(self, plan: Plan) -> None:
        jobs, credits = self._journal.spent()[1], self._journal.credits()
        self._total = Budget(jobs=jobs + plan.jobs, credits=credits + _DRIFT * plan.credits)

    def covers(self, plan: Plan) -> bool:
        return budget_left(self._total, self._journal).covers(plan)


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
