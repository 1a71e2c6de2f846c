"""Runs real circuits on Quandela Cloud, within budgets, and buys nothing that its journal already holds."""

import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from .._support import limits
from ..chip.circuit import Circuit, Sweep
from ..chip.cost import JOB_SECONDS, Budget, Plan, Pricing
from ..chip.hardware import SHIPPED, Hardware, load_hardware
from ..chip.shots import FEWEST_SAMPLES
from ..cloud.account import Account
from ..cloud.budgets import Allowance, budget_left, total_budget
from ..cloud.connection import Connection
from ..cloud.dispatch import Progress, dispatch
from ..cloud.errors import BudgetError
from ..cloud.journal import Journal
from ..cloud.keys import server_name
from ..cloud.platform import Platform
from ..cloud.records import Job
from ..cloud.shortfall import Purchases
from ..counts.readings import Readings
from ..errors import InputError, argument, counted, whole_number
from ..simulator import State
from .chip import ChipBackend
from .chip_pass import ChipPass
from .config import RunConfig
from .kept_fits import fitted_readings
from .requests import Request


class CloudBackend(ChipBackend):
    """Runs a model's circuits on a Quandela platform. Nothing asks before it spends: the budgets are the only limit.

    Args:
        platform: Its name, such as "qpu:ascella", in any letter case.
        samples: The two-photon events per image. Under "probed", for the whole batch.
        credit_budget: The most credits that the journal may ever spend. This or `shot_budget` is required.
        shot_budget: The most shots that the journal may ever buy.
        journal: The file that records what was bought. A run that is started again buys only what it lacks.
        lowering: "routed", "probed", "folded" or "adaptive". The default is the model's, and else the chip's.
        job_budget: The most jobs that the journal may ever buy. The default is 10, or any number with `credit_budget`.
        gradient: "shift", "spsa" or "simulator".
        seed: One that the journal has not seen buys fresh samples. None is its first, which is 0 in a new journal.
        token: The default is Perceval's: `PCVL_CLOUD_TOKEN`, or its saved settings.
        url: The service's, or an emulator's. The default is Perceval's.
        hardware: A config that fills in what the platform leaves out. The default is the shipped one of that name.
        job_seconds: The account's time limit for one job.
        wait: If false, a call that would have to wait raises `StillRunning`.
        accept_broken: Whether to use the counts of a broken mesh or a collapsed source. By default they stop the run.

    Attributes:
        hardware: The platform as it was last read, with the times learned from the journal's jobs.
        config: The config that fills in for it, or None.
        journal: The open journal, with its `path`, `is_new`, `spent()`, `credits()` and `jobs()`.
        fits: The chip's errors as the last forward pass's counts showed them, as in `Estimate.fits`.
        jobs_used: The jobs whose counts the last forward pass used, oldest first.
        approve: If set, it is called with the `Plan` of what a pass must still buy, and again if that grows, as
            after a job was cut off. Raise to stop the pass.
        progress: If set, it is called with the jobs that have ended since this back end was made, the jobs left in
            the current pass, and their seconds on the chip.

    Examples:
        >>> import tempfile, torch
        >>> from qcnn_photonic import QCNNClassifier
        >>> from qcnn_photonic.cloud.emulator import Emulator
        >>> model = QCNNClassifier((4, 4), 2)
        >>> with Emulator("ascella") as cloud, tempfile.TemporaryDirectory() as folder:
        ...     model.backend = CloudBackend(
        ...         cloud.platform, url=cloud.url, journal=f"{folder}/run.db", lowering="probed", samples=10**5,
        ...         credit_budget=5)
        ...     classes = model.estimate(torch.rand(50, 1, 4, 4)).classes
        ...     len(classes), len(model.backend.journal.jobs())
        (50, 1)
    """

    replays = True

    def __init__(
        self,
        platform: str,
        *,
        samples: int,
        credit_budget: float | None = None,
        shot_budget: int | None = None,
        journal: str | Path = "qcnn-journal.db",
        lowering: str | None = None,
        job_budget: int | None = None,
        gradient: str = "shift",
        seed: int | None = None,
        token: str | None = None,
        url: str | None = None,
        hardware: str | Path | Hardware | None = None,
        job_seconds: int = JOB_SECONDS,
        wait: bool = True,
        accept_broken: bool = False,
    ) -> None:
        if credit_budget is None and shot_budget is None:
            raise InputError(
                f"A platform needs a budget. Give {argument('credit_budget')}, or {argument('shot_budget')}."
            )
        total_budget(credit_budget, job_budget, shot_budget)
        self.credit_budget, self.job_budget, self.shot_budget = credit_budget, job_budget, shot_budget
        job_seconds = whole_number("job_seconds", job_seconds, 1, 10**7)
        self.wait, self.accept_broken = wait, accept_broken
        self.jobs_used: list[Job] = []
        self._names_used: set[str] = set()
        self.approve: Callable[[Plan], None] | None = None
        self.progress: Progress | None = None
        self._jobs_ended = 0
        self._anchored_step: int | None = None
        self._by_default = False
        self._connection = Connection(platform, token, url)
        if hardware is None and (chip := self._connection.platform.rpartition(":")[2]) in SHIPPED:
            hardware = chip
        self.config = None if hardware is None else load_hardware(hardware)
        record = Platform(self._connection, self.config)
        samples = whole_number("samples", samples, 1, limits.SAMPLES)
        super().__init__(record.hardware, lowering, samples, gradient, 0 if seed is None else seed)
        self.job_seconds, self.journal = job_seconds, Journal(journal)
        first = self.journal.first_seed(self.seed)
        self.seed = first if seed is None else self.seed
        self._account = Account(self._connection, record, self.journal, job_seconds)
        self._learn_times()

    @property
    def title(self) -> str:
        """The platform's name for a figure, which says so wherever the counts may not be a real chip's."""
        server, name = server_name(self._connection.url), self._connection.platform
        if server.startswith("localhost:"):
            return f"Emulated {name}, not hardware"
        if server != "api.cloud.quandela.com:443":
            return f"{name}, on a server other than Quandela's"
        return name if name.lower().startswith("qpu:") else f"{name}, not hardware"

    def __repr__(self) -> str:
        return f"CloudBackend({self.hardware.name!r}, url={self._connection.url!r}, journal={str(self.journal.path)!r})"

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self  # A copied model spends from the same account.

    @property
    def usual_config(self) -> RunConfig:
        """The configuration without samples or the day's calibration, which must not change a run's default ones."""
        return replace(self.run_config, hardware=self.config or self.hardware, samples=None)

    @property
    def budget(self) -> Budget:
        """What the budgets have left, after all that the journal has bought, has pending or is unsure about."""
        return budget_left(total_budget(self.credit_budget, self.job_budget, self.shot_budget), self.journal)

    def all_jobs_used(self) -> list[Job]:
        """The jobs whose counts any pass has used since this back end was made, forward or backward, oldest first."""
        return [job for job in self.journal.jobs() if job.name in self._names_used]

    def identity(self) -> str:
        """A platform's identity leaves out the day's calibration, which is no reason to buy again."""
        where = f"{server_name(self._connection.url)} {self._connection.platform}"
        return f"CloudBackend {where} {self.lowering} {self.samples} {self.seed} {self.gradient}"

    # The default samples, which `choose_samples` decides.

    def with_default_samples(self, samples: int) -> Self:
        """A back end like this one, for a run that named no samples and was given these.

        The journal notes the count. Such a run never tops up a setting that was bought at an earlier default.
        """
        other = self.with_samples(samples)
        other._by_default = True
        return other

    def default_counts(self, state: State) -> list[int]:
        """The default sample counts at which the journal has bought this network's circuit, highest first."""
        noted = set(self.journal.noted(self._samples_topic(self._fit(state).circuit)))
        return sorted((n for n in noted if n >= FEWEST_SAMPLES * self._lowering.settings(state.program)), reverse=True)

    def _samples_topic(self, circuit: Circuit) -> str:
        return f"samples {self._account.key(circuit, self.seed, 0)}"

    def prepare(self, state: State, gradient: bool = False) -> ChipPass:
        chip_pass = super().prepare(state, gradient)
        if not self._by_default or self._lowering.shared:
            return chip_pass
        samples, wanted = np.asarray(chip_pass.samples), self.samples or 0
        if lower := [count for count in self.default_counts(state) if count < wanted]:
            for count in [*reversed(lower), wanted]:  # Each setting ends at the highest count at which it is held.
                own = self.with_samples(count)._allocate(chip_pass.lowered)
                held = self.purchases(replace(chip_pass, samples=own)).lacking == 0
                samples = np.where(held, np.asarray(own), samples)
        return replace(chip_pass, samples=samples)

    def purchases(self, chip_pass: ChipPass) -> Purchases:
        """What the journal holds of a forward pass."""
        return self._purchases(chip_pass.sweeps(), chip_pass.draw)

    # Replaying paid training.

    def _passes(self, state: State, gradient: bool) -> Iterator[ChipPass]:
        # In a loop of the user's own, the angles tell which step this is, so a loop that is run again is replayed.
        if gradient and self.step != self._anchored_step:
            note = f"step {self._account.key(self._fit(state).circuit, self.seed, 0)}", _values(state.angles)
            if (step := self.journal.recall(*note)) is None:
                self.journal.note(*note, self.step)
            else:
                self.seek(step)
        return super()._passes(state, gradient)

    def anchor(self, run: str, tensors: Sequence[Tensor]) -> None:
        """Record a training run's `tensors` before this step. In a repeat of the run, put the recorded ones back."""
        self._anchored_step = self.step
        recorded = torch.tensor(self.journal.retrace(run, self.step, _values(tensors)))
        for tensor, own in zip(tensors, recorded.split([tensor.numel() for tensor in tensors]), strict=True):
            tensor.detach().copy_(own.view_as(tensor))

    # Quoting and buying.

    def calibration_warning(self) -> str | None:
        """A sentence for the user if the platform's figures, as last read, are far worse than its config's."""
        return self._account.platform.warning()

    def check_budgets(self, plan: Plan, training: bool = False) -> None:
        """Raise `BudgetError` unless `plan` fits in what the journal has left. `training` changes its advice."""
        if plan.jobs and not self.budget.covers(plan):
            total = total_budget(self.credit_budget, self.job_budget, self.shot_budget)
            raise BudgetError(
                f"This needs {counted(plan.jobs, 'job')}, {plan.credits:,.1f} credits and "
                f"{counted(plan.shots, 'shot')}, for {counted(plan.settings, 'setting')}. The budgets of {total} have "
                f"{self.budget} left, so it was not sent. Raise a budget, or ask for fewer images, samples or steps."
                + (f" {argument('gradient', 'spsa')} takes fewer." if training and self.gradient == "shift" else "")
            )

    def admit(self, requests: Sequence[Request]) -> None:
        """A later layer's inputs are not known yet, so it is taken to lack as many of them as the first one does."""
        super().admit(requests)
        share, plans = 1.0, list[Plan]()
        for number, (layer, state) in enumerate(requests if len(requests) > 1 else ()):
            if not self._needs_settings(layer, requests[:number]):
                continue
            chip_pass = self.prepare(state.select(slice(math.ceil(share * state.batch))), self._trains(state))
            passes = [self._purchases(sweeps, chip_pass.draw) for sweeps in _both_ways(chip_pass)]
            to_buy = [sweep for each in passes for sweep in each.to_buy]
            if not plans and not (share := float(np.mean(passes[0].lacking > 0))):
                return  # The later layers may be held too. Each is checked once its input is known.
            plans += [self._price_of(to_buy)] if to_buy else []
        if plans:
            self.check_budgets(sum(plans[1:], plans[0]))

    def _read(self, chip_pass: ChipPass, shifted: bool) -> list[Readings]:
        sweeps, draw = chip_pass.sweeps(shifted), chip_pass.draw
        if not shifted:
            self._allowance = Allowance(self.journal)
            if any(self._purchases(each, draw).must_buy for each in _both_ways(chip_pass)):
                with self._account.spending():
                    self._authorize(chip_pass)
        purchases = self._purchases(sweeps, draw)
        if purchases.must_buy or purchases.unusable:
            with self._account.spending():
                # A later round buys the rest of a job that was cut off, or packs the rest by what was learned.
                while self._account.to_buy(purchases := self._purchases(sweeps, draw)) or purchases.unusable:
                    self._buy(chip_pass, purchases)
        self._names_used.update(job.name for job in purchases.jobs)
        if shifted:
            return [purchases.readings(purchases.jobs)]
        self.jobs_used, self.counted_at = purchases.jobs, datetime.fromisoformat(purchases.jobs[0].sent)
        return fitted_readings(chip_pass, purchases)

    def _authorize(self, chip_pass: ChipPass) -> None:
        """Quote all that a pass and its backward pass still lack. No job is sent beyond such a quote."""
        self._account.collect_pending()
        platform, passes = self._account.refresh(), _both_ways(chip_pass)
        self._learn_times()
        to_buy = [part for each in passes for part in self._account.to_buy(self._purchases(each, chip_pass.draw))]
        if not to_buy:
            return
        # A run that is under way waits for a calibration to end. A new one would be quoted from stale figures.
        if not (platform.calibrating and self._jobs_ended):
            platform.require_running()
        for sweep in passes[0]:
            platform.check(sweep)
        wanted = sum(len(sweep) for sweeps in passes for sweep in sweeps)
        plan = replace(self._price_of(to_buy), images=round(chip_pass.state.batch * sum(map(len, to_buy)) / wanted))
        if self.approve is not None:
            self.approve(plan)
        elif not self._jobs_ended:
            for warning in filter(None, (self.calibration_warning(), self.journal.warning())):
                warnings.warn(warning, stacklevel=2)
        self.check_budgets(plan, chip_pass.trains)
        self._allowance.grant(plan)
        if self._by_default:
            self.journal.note(self._samples_topic(chip_pass.circuit), np.array([self.samples]), self.samples or 0)

    def _buy(self, chip_pass: ChipPass, purchases: Purchases) -> None:
        """Run one round of jobs. If it would cost more than was agreed, only quote again, and leave it to the next."""
        if purchases.to_buy:
            if not self._allowance.covers(plan := self._price_of(purchases.to_buy)):
                return self._authorize(chip_pass)
            self.check_budgets(plan)

        def found_broken() -> bool:
            return self._account.check_new_jobs(chip_pass.circuit, self.seed, chip_pass.draw) and not self.accept_broken

        dispatch(self._account, purchases, self._pricing(chip_pass.circuit), found_broken, self.wait, self._report)
        self._learn_times()

    def _learn_times(self) -> None:
        self.run_config = replace(self.run_config, hardware=self._account.timed_hardware())

    def _purchases(self, sweeps: Sequence[Sweep], draw: int) -> Purchases:
        return self._account.purchases(sweeps, self.seed, draw, self.accept_broken)

    def _pricing(self, circuit: Circuit) -> Pricing:
        return replace(super()._pricing(circuit), tariff=self.journal.tariff())

    def _price_of(self, to_buy: Sequence[Sweep]) -> Plan:
        return self._pricing(to_buy[0].circuit).exact(to_buy)

    def _report(self, ended: int, jobs_left: int, seconds_left: float) -> None:
        self._jobs_ended += ended
        if self.progress is not None:
            self.progress(self._jobs_ended, jobs_left, seconds_left)


def _values(tensors: Sequence[Tensor]) -> np.ndarray:
    return torch.cat([tensor.detach().cpu().double().flatten() for tensor in tensors]).numpy()


def _both_ways(chip_pass: ChipPass) -> list[list[Sweep]]:
    """The sweeps of the forward pass, and those of the backward pass if it has any."""
    return [sweeps for sweeps in (chip_pass.sweeps(), chip_pass.sweeps(shifted=True)) if sweeps]
