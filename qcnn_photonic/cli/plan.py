"""`plan`."""

import math
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import typer

import qcnn_photonic as qp

from ..errors import check_choice, counted
from . import messages
from .inputs import SOURCES, ModelPath, Reading, load_model
from .messages import Report
from .purchase import advice
from .target import Place


def plan(
    path: ModelPath,
    reading: Reading,
    place: Place,
    source: Annotated[str | None, typer.Argument(metavar="[DATA]", help=SOURCES)] = None,
    limit: Annotated[int | None, typer.Option(min=1, max=10**12, help="Price this many images.")] = None,
    gradient: Annotated[str | None, typer.Option(help="Price a training step: shift, spsa or simulator.")] = None,
) -> Report:
    """Show what a run on a chip would cost and give. Nothing runs.

    What the journal has bought so far counts against the budgets. Without DATA it prices one image of full rank.
    """
    from ..backends.config import CHIP_GRADIENTS
    from ..chip.cost import FREE_CREDITS

    if gradient is not None:
        check_choice("A chip's --gradient", gradient, CHIP_GRADIENTS)
    model = load_model(path)
    selection = None if source is None else reading.to_classify(source, model)
    if source is None:
        reading.refuse("DATA")
    total, warnings = qp.cloud.budgets.total_budget(*place.budgets), []
    # `quote` chooses the samples for the images to classify. In training, the whole training part decides them.
    images = None
    if source is not None and gradient is not None and place.samples is None:
        images = qp.workflows.images.training_images(model, reading.load(source, model, labelled=False))
    with TemporaryDirectory() as folder:
        # A plan starts no journal, but it reads one that exists.
        journal = qp.cloud.journal.Journal(place.journal if place.journal.exists() else Path(folder, "unused.db"))
        shots, jobs, credits = *journal.spent(), journal.credits()
        budget = qp.cloud.budgets.budget_left(total, journal)
        if place.platform is None:
            config = qp.backends.resolve(model, place.hardware, place.lowering, place.samples, gradient)
            samples = qp.workflows.forecast.choose_samples(model, images, config)
            backend = qp.workflows.chips.local_chip(replace(config, samples=samples), 0)
            backend.job_seconds = place.job_seconds
        else:
            reader = replace(place, journal=journal.path if jobs else Path(folder, "unused.db"))
            backend = cloud = reader.connect(model, images, gradient)
            config = cloud.usual_config
            warnings = [warning for warning in (cloud.calibration_warning(), journal.warning()) if warning]
        model.backend = backend
        quote = qp.workflows.quote(
            model,
            None if selection is None else selection.data,
            budget,
            limit,
            gradient=gradient is not None,
            samples_for=config.hardware if place.samples is None and gradient is None else None,
        )

    assert quote.samples is not None
    priced = quote.plan.images
    if selection is None:
        inputs = f"{counted(priced, 'image')} of full rank. Give DATA to price and choose the samples for its own"
    else:
        inputs = counted(priced, "image") if gradient else messages.images(selection, priced)
    task = "one training step on" if gradient else "classifying"
    lines = [f"{quote.plan}.", f"That is on {backend.hardware.name}, for {task} {inputs}."]
    if quote.outlook is None or selection is None:
        lines.append(f"It takes {messages.samples(quote.samples, backend.lowering)}.")
    else:
        lines += [messages.outlook(quote.outlook, backend.lowering), *messages.caveats(selection)]
    lines += advice(quote, budget, None if selection is None else len(selection.data))
    if budget.credits == math.inf and quote.plan.credits > FREE_CREDITS:
        lines.append(f"It does not fit the free plan's {FREE_CREDITS} credits. --credit-budget shows what would.")
    held = " This plan prices the whole run, and `submit` only what the journal lacks of it." if jobs else ""
    lines.append(messages.journal(place.journal.resolve(), shots, jobs, credits) + held)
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
