"""The options that say where a model runs, and the back end that they choose."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import qcnn_photonic as qp

from ..errors import InputError
from . import messages
from .purchase import Purchase, advice

if TYPE_CHECKING:
    from ..backends import Backend, CloudBackend
    from ..data import Dataset
    from ..model import QCNNClassifier

HardwareName = Annotated[str | None, typer.Option(metavar="CHIP", help="ascella, belenos, ideal, or a TOML file.")]
Lowering = Annotated[
    str | None,
    typer.Option(help="routed (the whole network), probed or folded (its dense stage), or adaptive (feed-forward)."),
]
Samples = Annotated[int | None, typer.Option(help="Two-photon events per image (probed: in all). Chosen for you.")]
JournalPath = Annotated[Path, typer.Option(help="The file that records every job, so that none is bought twice.")]
JOURNAL = Path("qcnn-journal.db")


@dataclass
class Place:
    """The options that decide a run's cost."""

    hardware: HardwareName = None
    lowering: Lowering = None
    samples: Samples = None
    platform: Annotated[str | None, typer.Option(metavar="NAME", help="Such as qpu:belenos.")] = None
    url: Annotated[str | None, typer.Option(help="The cloud's URL, or the emulator's.")] = None
    credit_budget: Annotated[float | None, typer.Option(help="The most that the journal may ever spend.")] = None
    shot_budget: Annotated[float | None, typer.Option(min=0, max=1e18, help="The most shots that it may buy.")] = None
    job_budget: Annotated[int | None, typer.Option(min=0, help="By default 10, or any with --credit-budget.")] = None
    job_seconds: Annotated[int, typer.Option(min=1, max=10**7, help="The account's time limit for one job.")] = 300
    journal: JournalPath = JOURNAL

    def __post_init__(self) -> None:
        if self.shot_budget is not None and math.isnan(self.shot_budget):
            raise InputError("--shot-budget must be a number of shots, such as 1e8; got nan.")
        if self.platform is None and self.url is not None:
            raise InputError("--url is for a cloud run. Name its platform with --platform.")

    @property
    def budgets(self) -> tuple[float | None, int | None, int | None]:
        """The credit, job and shot budgets, as the library takes them."""
        return self.credit_budget, self.job_budget, None if self.shot_budget is None else int(self.shot_budget)

    def _run_options(self) -> dict[str, Any]:
        """The arguments of a `CloudBackend` that concern spending. One that only prices may spend nothing."""
        return {"credit_budget": 0}

    def connect(
        self, model: "QCNNClassifier", data: "Dataset | None", gradient: str | None = None, at_once: bool = True
    ) -> "CloudBackend":
        """The platform's back end for `model`, with the default samples for `data`. This buys nothing.

        Only a run that takes all of `data` `at_once` looks for those settings in the journal.
        """
        assert self.platform is not None
        backend = qp.backends.CloudBackend(
            self.platform,
            samples=1 if self.samples is None else self.samples,
            journal=self.journal,
            lowering=self.lowering,
            gradient=gradient or "shift",
            url=self.url,
            hardware=self.hardware,
            job_seconds=self.job_seconds,
            **self._run_options(),
        )
        backend.serve(model)
        if self.samples is not None:
            return backend
        # The default depends on the lowering, which is known only once the platform is.
        samples = qp.workflows.forecast.choose_samples(model, data, backend.usual_config, backend if at_once else None)
        return backend.with_default_samples(samples)


@dataclass
class Target(Place):
    """The options that decide the cost, and those of a run that goes ahead."""

    seed: Annotated[int | None, typer.Option(help="Makes a run repeatable. A new one buys new counts.")] = None
    yes: Annotated[bool, typer.Option("--yes", help="Spend without asking.")] = False
    wait: Annotated[bool, typer.Option(help="With --no-wait, return once jobs are sent. Run again to collect.")] = True
    accept_broken: Annotated[bool, typer.Option("--accept-broken", help="Use counts that are close to noise.")] = False

    def __post_init__(self) -> None:
        super().__post_init__()
        budgeted = (self.credit_budget, self.shot_budget) != (None, None)
        if self.platform is None and budgeted:
            raise InputError("--credit-budget and --shot-budget are for a cloud run. Name its --platform.")
        if self.platform is not None and not budgeted:
            raise InputError(
                "A platform needs --credit-budget N, or --shot-budget N. `qcnn-photonic plan` shows what a run takes."
            )

    def _run_options(self) -> dict[str, Any]:
        budgets = dict(zip(("credit_budget", "job_budget", "shot_budget"), self.budgets, strict=True))
        return budgets | {"seed": self.seed, "wait": self.wait, "accept_broken": self.accept_broken}

    @property
    def server(self) -> str | None:
        """The platform in words. Its URL keeps an emulator's result from being taken for the real chip's."""
        return self.platform if self.url is None else f"{self.platform} at {self.url}"

    @property
    def names_chip(self) -> bool:
        return (self.hardware, self.lowering, self.platform) != (None, None, None)

    def backend(self, model: "QCNNClassifier", data: "Dataset") -> "Backend":
        """The local back end that is to classify `data`."""
        if self.names_chip:
            return qp.workflows.chip_backend(model, data, self.hardware, self.lowering, self.samples, self.seed or 0)
        return qp.backends.Simulator(samples=self.samples, seed=self.seed or 0)

    def cloud(self, model: "QCNNClassifier", data: "Dataset") -> "CloudBackend":
        """The platform's back end that is to classify `data`. It shows its quote, and asks, before it spends."""
        backend = self.connect(model, data)
        usual = backend.usual_config.hardware if self.samples is None else None

        def remarks(affordable: bool) -> list[str]:
            found = qp.workflows.foresee(model, data, backend.hardware, backend.lowering, backend.samples)
            said = [messages.outlook(found, backend.lowering)]
            if not affordable:
                quote = qp.workflows.quote(model, data, backend.budget, samples_for=usual)
                said += advice(quote, backend.budget, len(data))
            return said

        Purchase(backend, self.yes, remarks)
        return backend

    def facts(self, backend: "Backend") -> dict[str, Any]:
        """Where a run took place and on which counts, as --json gives it."""
        counted_at = backend.counted_at and backend.counted_at.isoformat()
        return {"platform": self.platform, "url": self.url, "samples": backend.samples, "counted_at": counted_at}
