"""`submit` and `emulate`."""

import time
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import Annotated

import typer

import qcnn_photonic as qp

from ..errors import InputError
from . import messages
from .chip_report import ResultFiles
from .inputs import Limit, ModelPath, Reading, Source, load_model
from .messages import Report
from .target import Target


def submit(
    path: ModelPath, source: Source, reading: Reading, target: Target, files: ResultFiles, limit: Limit = None
) -> Report:
    """Classify images on Quandela Cloud. Shows the cost, asks, and compares the chip with the simulator.

    Needs --platform and --credit-budget, and a token in PCVL_CLOUD_TOKEN. Giving the same command again
    collects its jobs, and buys nothing twice.
    """
    if target.server is None:
        raise InputError("submit needs --platform NAME, such as qpu:belenos, and --credit-budget N.")
    files.check(target.journal)
    model = load_model(path)
    selection = reading.to_classify(source, model, limit)
    backend = model.backend = target.cloud(model, selection.data)
    plan = backend.plan(model, selection.data.batch())
    found = qp.workflows.compare(model, selection.data)
    shots, jobs = backend.journal.spent()
    run = target.facts(backend) | {
        "plan": plan.as_dict(),
        "journal": str(backend.journal.path),
        "shots_spent": shots,
        "jobs_spent": jobs,
        "credits_spent": backend.journal.credits(),
    }
    place = messages.place(backend, target.server)
    report = files.report(found, selection, backend.title, place, messages.counts(backend), run)
    return replace(report, lines=[*report.lines, messages.spending(backend)])


def emulate(
    hardware: Annotated[str, typer.Option(metavar="CHIP", help="ascella, belenos, ideal, or a TOML file.")] = "ascella",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free one.")] = 8765,
    efficiencies: Annotated[str, typer.Option(help="Those to publish: right, wrong or none.")] = "right",
    broken: Annotated[bool, typer.Option("--broken", help="Return counts that are close to noise.")] = False,
    fault: Annotated[list[str] | None, typer.Option(help="Misbehave, as with slow. Repeatable.")] = None,
    job_seconds: Annotated[int, typer.Option(min=1, help="The time limit for one job.")] = 300,
    seed: Annotated[int | None, typer.Option(min=0, help="Makes the chip's noise repeatable.")] = None,
) -> Report:
    """Serve a stand-in for Quandela Cloud, to rehearse for free."""
    stack = ExitStack()
    emulator = qp.cloud.emulator.Emulator(
        hardware, port, job_seconds=job_seconds, seed=seed, efficiencies=efficiencies, broken=broken, faults=fault or ()
    )
    stack.enter_context(emulator)

    def serve() -> None:
        with stack, suppress(KeyboardInterrupt):
            while True:
                time.sleep(0.2)

    usage = f"Serving until Ctrl-C. Use --platform {emulator.platform} --url {emulator.url} with a new --journal."
    return Report({"url": emulator.url, "platform": emulator.platform}, [usage], then=serve)
