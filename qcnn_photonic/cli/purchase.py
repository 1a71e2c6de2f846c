"""What a user sees of a run on a platform: the quote, the question, and the progress."""

import math
import sys
from collections.abc import Callable
from datetime import timedelta

import qcnn_photonic as qp

from ..errors import InputError, counted
from . import messages
from .messages import say

_CHEAPER = (
    "The cost grows with the settings per image, which `info` gives for any network and lowering. QLoad(1) before a "
    'conv and a pool lowers them, `train --preset ascella-phases` takes one, and under "probed" images share theirs.'
)


def advice(quote: "qp.workflows.Quote", budget: "qp.workflows.Budget", available: int | None) -> list[str]:
    """Say whether a run fits the budget, how many images would, and what would be cheaper."""
    count = quote.images_in_budget
    if count is None:
        bought = "any number of images"
    elif count == available:
        bought = "every image"
    else:
        bought = counted(count, "image") + (f" (--limit {count})" if count else "")
    limits = {"credit": budget.credits, "job": budget.jobs, "shot": budget.shots}
    kinds = " and ".join(kind for kind, limit in limits.items() if limit < math.inf)
    verdict = f"It {'fits' if quote.fits_budget else 'does not fit'} the {kinds} budget."
    could_save = not quote.fits_budget and quote.plan.settings > quote.plan.images
    return [f"{verdict} The {budget} left in it would buy {bought}.", _CHEAPER if could_save else ""]


class Purchase:
    """Stands between a back end and its first purchase, and then reports its jobs.

    Args:
        remarks: Gives sentences for the first quote, and is told whether the budgets cover it.
        cost_from: In training, gives the cost of the steps from a given one on.
    """

    def __init__(
        self,
        backend: "qp.backends.CloudBackend",
        yes: bool,
        remarks: Callable[[bool], list[str]],
        cost_from: "Callable[[int], qp.backends.Plan] | None" = None,
    ) -> None:
        self.backend, self.yes, self.remarks, self.cost_from = backend, yes, remarks, cost_from
        self._allowance, self._quoted, self._jobs_before = qp.cloud.budgets.Allowance(backend.journal), False, 0
        self._whole_run: qp.backends.Plan | None = None
        self._shown: tuple[int, int] | None = None
        backend.approve, backend.progress = self._approve, self._report

    def _approve(self, plan: "qp.backends.Plan") -> None:
        """Quote and ask, unless the last quote still covers `plan`."""
        if self._allowance.covers(plan):
            return
        backend = self.backend
        if self.cost_from is not None:
            plan = self._whole_run = plan + self.cost_from(backend.step + 1)
        if self._quoted:
            say("The rest costs more than was quoted, since a job was cut off, or the chip or its price changed.")
        say(f"To buy from {backend.hardware.name}: {plan}.", messages.spending(backend))
        if not self._quoted:
            say(*(f"Warning: {each}" for each in (backend.calibration_warning(), backend.journal.warning()) if each))
            say(*self.remarks(backend.budget.covers(plan)))
        backend.check_budgets(plan)
        if not self.yes:
            say("Spend this? Type y or n.")
            if sys.stdin.readline().strip().lower() not in ("y", "yes"):
                raise InputError(f"Nothing {'more ' * self._quoted}was sent. To spend, answer y, or pass --yes.")
        self._allowance.grant(plan)
        self._quoted, self._jobs_before = True, self._shown[0] if self._shown else 0

    def _report(self, done: int, left: int, seconds: float) -> None:
        """Show the progress of the whole run. The back end knows only of its current pass, and training has many."""
        if self._whole_run is not None and self._jobs_before + self._whole_run.jobs - done > left:
            left = self._jobs_before + self._whole_run.jobs - done
            seconds = self._whole_run.seconds * left / self._whole_run.jobs
        if self._shown != (done, left):
            self._shown = done, left
            rest = f"{left:,} left, about {timedelta(seconds=round(seconds))} on the chip" if left else "none left"
            say(f"{counted(done, 'job')} done, {rest}.")
