"""What a user sees of a run on a platform: the quote, the question, and the progress."""

import math
import sys
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta

import qcnn_photonic as qp

from ..errors import InputError, counted
from . import messages
from .output import say


def advice(
    quote: "qp.workflows.Quote", model: "qp.QCNNClassifier", budget: "qp.workflows.Budget", available: int | None
) -> list[str]:
    """Say whether a run fits the budget, how many images would, and what would be cheaper."""
    from ..workflows.advice import cheaper_ways

    count, chip = quote.images_in_budget, model.backend.hardware
    assert chip is not None
    if count is None:
        bought = "any number of images"
    elif count == available:
        bought = "every image"
    else:
        bought = counted(count, "image") + (f" (--limit {count})" if count else "")
    limits = {"credit": budget.credits, "job": budget.jobs, "shot": budget.shots}
    kinds = " and ".join(kind for kind, limit in limits.items() if limit < math.inf)
    ways = [] if quote.fits_budget else cheaper_ways(model.program, chip, quote.plan.lowering)
    return [
        f"It {'fits' if quote.fits_budget else 'does not fit'} the {kinds} budget. "
        f"The {budget} left in it would buy {bought}.",
        *(f"Cheaper: {way}." for way in ways),
    ]


@dataclass
class Purchase:
    """Stands between a back end and its first purchase, and then reports its jobs."""

    backend: "qp.backends.CloudBackend"
    yes: bool
    outlook: Callable[[], str]
    """Gives a sentence for the first quote."""
    cost_from: "Callable[[int], qp.backends.Plan] | None" = None
    """In training, the cost of the steps from a given one on."""
    rehearsal: Callable[[], str] = str
    """Gives another, once the budgets are known to cover the run."""
    advice: Callable[[], list[str]] = list
    """Gives sentences for a run that the budgets do not cover."""
    _whole_run: "qp.backends.Plan | None" = None
    _jobs_before: int = 0
    _shown: tuple[int, int] | None = None

    def attach(self) -> None:
        from ..cloud.budgets import Allowance

        self._allowance, self._quoted = Allowance(self.backend.journal), False
        self.backend.approve, self.backend.progress = self._approve, self._report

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
            say(self.outlook())
            if not backend.budget.covers(plan):
                say(*self.advice())
        backend.check_budgets(plan)
        if not self._quoted:
            say(self.rehearsal())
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
