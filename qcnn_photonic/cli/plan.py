"""`plan`."""

import math
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Annotated

import typer

from ..errors import InputError, brief, counted
from . import messages
from .inputs import SOURCES, ModelPath, Reading, load_model
from .output import Report
from .purchase import advice
from .target import Place

if TYPE_CHECKING:
    from ..model import QCNNClassifier
    from ..workflows import Budget, Quote, Selection


def plan(
    path: ModelPath,
    reading: Reading,
    place: Place,
    source: Annotated[
        str | None, typer.Argument(metavar="[DATA]", help=f"{SOURCES} Left out, images of full rank.")
    ] = None,
    limit: Annotated[
        int | None,
        typer.Option(min=1, max=10**12, help="Price this many images. The default is all of DATA, or one without it."),
    ] = None,
    gradient: Annotated[str | None, typer.Option(help="Price a training step: shift, spsa or simulator.")] = None,
) -> Report:
    """Show what a run on a chip would cost and give, and how many images the budgets would buy. Nothing runs.

    What the journal has bought so far counts against the budgets.
    """
    from .. import workflows
    from ..backends import resolve
    from ..backends.config import CHIP_GRADIENTS
    from ..cloud.budgets import budget_left, total_budget
    from ..cloud.journal import Journal
    from ..workflows.chips import local_chip
    from ..workflows.forecast import choose_samples
    from ..workflows.images import training_images

    if gradient is not None and gradient not in CHIP_GRADIENTS:
        raise InputError(f"A chip's --gradient is one of {', '.join(CHIP_GRADIENTS)}; got {brief(gradient)}.")
    model = load_model(path)
    selection = None if source is None else reading.to_classify(source, model)
    if source is None:
        reading.refuse("DATA")
    total, warnings = total_budget(*place.budgets), []
    # `quote` chooses the samples for the images to classify. In training, the whole training part decides them.
    images = None
    if source is not None and gradient is not None and place.samples is None:
        images = training_images(model, reading.load(source, model, labelled=False))
    with TemporaryDirectory() as folder:
        # A plan starts no journal, but it reads one that exists.
        journal = Journal(place.journal if place.journal.exists() else Path(folder, "unused.db"))
        budget, (shots, jobs), credits = budget_left(total, journal), journal.spent(), journal.credits()
        if place.platform is None:
            config = resolve(model, place.hardware, place.lowering, place.samples, gradient)
            backend = local_chip(replace(config, samples=choose_samples(model, images, config)), 0)
            backend.job_seconds = place.job_seconds
        else:
            reader = replace(place, journal=journal.path if jobs else Path(folder, "unused.db"))
            backend = cloud = reader.connect(model, images, gradient)
            config = cloud.usual_config
            warnings = [warning for warning in (cloud.calibration_warning(), journal.warning()) if warning]
        model.backend = backend
        quote = workflows.quote(
            model,
            None if selection is None else selection.data,
            budget,
            limit,
            gradient=gradient is not None,
            samples_for=config.hardware if place.samples is None and gradient is None else None,
        )

    lines = _describe(quote, model, selection, budget, trains=gradient is not None)
    if selection is None and gradient is None and place.samples is None:
        lines.append("Give DATA, and the samples are chosen for its images.")
    lines.append(messages.journal(place.journal.resolve(), shots, jobs, credits))
    return Report(
        {"expected_agreement": None, "expected_accuracy": None}
        | quote.as_dict()
        | {
            "hardware": backend.hardware.name,
            "sample_count": quote.samples,
            "job_budget": None if total.jobs == math.inf else total.jobs,
            "credit_budget": place.credit_budget,
            "credits_spent": credits,
            "jobs_spent": jobs,
            "journal": str(place.journal.resolve()),
            "journal_is_new": not jobs,
            "warning": " ".join(warnings) or None,
        },
        [*lines, *(f"Warning: {warning}" for warning in warnings)],
    )


def _describe(
    quote: "Quote", model: "QCNNClassifier", selection: "Selection | None", budget: "Budget", trains: bool
) -> list[str]:
    from ..chip.cost import FREE_CREDITS

    backend, count = model.backend, quote.plan.images
    assert backend.hardware is not None
    assert quote.samples is not None
    if selection is None:
        images = f"{counted(count, 'image')} of full rank"
    else:
        images = counted(count, "image") if trains else messages.images(selection, count)
    task = "one training step on" if trains else "classifying"
    lines = [f"{quote.plan}.", f"That is for {task} {images}, on {backend.hardware.name}."]
    if quote.outlook is None or selection is None:
        lines.append(f"It takes {messages.samples(quote.samples, backend.lowering)}.")
    else:
        lines += [messages.outlook(quote.outlook, backend.lowering), *messages.caveats(selection)]
    lines += advice(quote, model, budget, None if selection is None else len(selection.data))
    if budget.credits == math.inf and quote.plan.credits > FREE_CREDITS:
        lines.append(
            f"It does not fit the free plan's {FREE_CREDITS} credits per month. --credit-budget {FREE_CREDITS} shows "
            "what would."
        )
    return lines
