"""`evaluate` and `predict`."""

from pathlib import Path
from typing import Annotated, Any

import typer

import qcnn_photonic as qp

from .._support.display import with_digits
from .._support.files import check_output, csv_bytes, write_files
from ..errors import InputError, counted
from . import messages
from .inputs import Device, Force, Limit, ModelPath, Reading, Source, load_model
from .messages import Report, say
from .target import Target

CsvPath = Annotated[Path | None, typer.Option(metavar="CSV", help="Write the table to this file.")]
_MOST_SHOWN_CLASSES, _MOST_SHOWN_PROBABILITIES = 12, 4
"""What fits a terminal. --json has all."""


def evaluate(
    path: ModelPath, source: Source, reading: Reading, target: Target, limit: Limit = None, device: Device = "cpu"
) -> Report:
    """Score a model, on the images that it was not trained on.

    With --hardware, give what that chip would: a virtual chip with its errors runs the lowering and the samples
    that --platform would.
    """
    model = load_model(path, device)
    selection = qp.workflows.select(model, reading.whole(source, model), limit, reading.class_names)
    if not len(selection.data):
        raise InputError(
            f"The model was trained on all {counted(selection.left_out, 'image')} that it could be scored on in "
            f"{source}. Give it other images, or use `predict`."
        )
    selection.data.targets(model.class_names)
    cloud = None if target.platform is None else target.cloud(model, selection.data)
    backend = model.backend = cloud or target.backend(model, selection.data)
    score = qp.workflows.score(model, selection.data)

    notes = messages.caveats(selection) + messages.score_notes(score)
    fits = () if cloud is None else cloud.fits
    notes += messages.fitted(fits) + ([] if cloud is None else messages.counts(cloud))
    trained_for = model.trained_for
    misfit = qp.workflows.misfit(model, target.hardware) if target.names_chip and backend.hardware is None else None
    if misfit:
        notes.append(f"The model does not fit the chip, so this is the simulator's score. {misfit}")
    elif trained_for is not None and not target.names_chip:
        notes.append(
            f"The model was trained for {trained_for.hardware.name} ({trained_for.lowering}). "
            "This score has none of that chip's errors: --hardware gives the score with them."
        )
    rows = ([name, *row] for name, row in zip(model.class_names, score.confusion_matrix, strict=True))
    return Report(
        score.as_dict()
        | selection.as_dict()
        | target.facts(backend)
        | {
            "hardware": None if backend.hardware is None else backend.hardware.name,
            "fits": [fit.as_dict() for fit in fits],
            "trained_for": messages.trained_for(model),
            "notes": notes,
        },
        [
            f"Accuracy {messages.accuracy(score)} on {messages.images(selection)}, "
            f"on {messages.place(backend, target.server)}.",
            messages.balance(score),
            *notes,
        ],
        ["true \\ predicted", *model.class_names],
        list(rows) if model.num_classes <= _MOST_SHOWN_CLASSES else [],
    )


def _answers(model: "qp.QCNNClassifier", data: "qp.data.Dataset") -> list[dict[str, Any]]:
    names, images, logits = model.class_names, data.origins.tolist(), qp.training.logits(model, data.batch())
    if model.regression or len(names) == 1:
        values = (dict(zip(qp.workflows.comparison.value_names(names), row, strict=True)) for row in logits.tolist())
        return [{"image": image} | each for image, each in zip(images, values, strict=True)]
    chances = (dict(zip(names, row.tolist(), strict=True)) for row in (logits / model.temperature).softmax(1))
    return [
        {"image": image, "class": names[best], "confidence": each[names[best]], "probabilities": each}
        for image, best, each in zip(images, logits.argmax(1).tolist(), chances, strict=True)
    ]


def predict(
    path: ModelPath,
    sources: Annotated[list[str], typer.Argument(metavar="FILES...", help="Image files, folders or data files.")],
    reading: Reading,
    out: CsvPath = None,
    force: Force = False,
    device: Device = "cpu",
) -> Report:
    """Give each image's class, on the simulator.

    --out and --json have every class's probability. A regressor gives its values instead.
    """
    if out is not None:
        check_output(out, replace=force)
    model, records = load_model(path, device), []
    for source in sources:
        if Path(source).name.lower() in ("thumbs.db", "desktop.ini", ".ds_store"):  # What `folder/*` sweeps up.
            say(f"Skipped {source}.")
        else:
            records += _answers(model, reading.load(source, model, labelled=False))
    result = {"predictions": records, "lowering": model.backend.lowering}
    fields = [name for name in records[0] if name != "probabilities"] if records else ["image"]
    shown = "class" in fields and (out is not None or model.num_classes <= _MOST_SHOWN_PROBABILITIES)
    classes = model.class_names if shown else []
    header = fields + [f"p({name})" for name in classes]
    rows = [[each[name] for name in fields] + [each["probabilities"][name] for name in classes] for each in records]
    summary = f"Classified {counted(len(records), 'image')} on the simulator."
    if out is None:
        cells = rows if "class" in fields else [[*map(with_digits, row)] for row in rows]
        return Report(result, [summary], header, cells)
    write_files({out: csv_bytes(header, rows)})
    return Report(result, [summary, f"Wrote {out}."])
