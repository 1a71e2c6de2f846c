"""What a user sees of a run on a platform: the quote, the question, and the progress."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ..errors import InputError, counted
from . import messages
from .output import say

if TYPE_CHECKING:
    from ..backends import CloudBackend, Plan
    from ..workflows import Outlook


@dataclass
class Purchase:
    """Stands between a back end and its first purchase, and then reports its jobs."""

    backend: "CloudBackend"
    yes: bool
    outlook: "Callable[[], Outlook] | None" = None
    cost_from: "Callable[[int], Plan] | None" = None
    """In training, the cost of the steps from a given one on."""
    _whole_run: "Plan | None" = None
    _shown: tuple[int, int] | None = None

    def attach(self) -> None:
        self.backend.approve, self.backend.progress = self._approve, self._report

    def _approve(self, plan: "Plan") -> None:
        backend = self.backend
        backend.approve = None
        if self.cost_from is not None:
            plan = self._whole_run = plan + self.cost_from(backend.step + 1)
        say(f"To buy from {backend.hardware.name}: {plan}.")
        say(messages.journal(backend.journal.path, *backend.journal.spent()))
        if warning := backend.calibration_warning():
            say(f"Warning: {warning}")
        if self.outlook is not None:
            say(messages.outlook(self.outlook(), backend.lowering))
        backend.check_budgets(plan, training=self.cost_from is not None)
        if not self.yes:
            say("Spend this? Type y or n.")
            if sys.stdin.readline().strip().lower() not in ("y", "yes"):
                raise InputError("Nothing was sent. To spend, answer y, or pass --yes.")

    def _report(self, done: int, left: int, seconds: float) -> None:
        """Show the progress of the whole run. The back end knows only of its current pass, and training has many."""
        if self._whole_run is not None and self._whole_run.jobs - done > left:
            left = self._whole_run.jobs - done
            seconds = self._whole_run.seconds * left / self._whole_run.jobs
        if self._shown != (done, left):
            self._shown = done, left
            rest = f"{left:,} left, about {messages.duration(seconds)} on the chip" if left else "none left"
            say(f"{counted(done, 'job')} done, {rest}.")
