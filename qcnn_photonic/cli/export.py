"""The `export` command."""

from pathlib import Path
from typing import Annotated, Any

import typer

import qcnn_photonic as qp

from ..errors import InputError, counted
from . import messages
from .inputs import SOURCES, Force, Limit, ModelPath, Reading, load_model
from .messages import Report
from .target import HardwareName, Lowering, Samples

_NAMED_IMAGES = 10


def export(
    path: ModelPath,
    out: Annotated[Path, typer.Option(metavar="FOLDER", help="Where to write.")],
    reading: Reading,
    data: Annotated[str | None, typer.Option(help=f"Where the images are: {SOURCES}")] = None,
    index: Annotated[list[int] | None, typer.Option(min=0, help="Which image. Repeatable. The default is 0.")] = None,
    limit: Limit = None,
    hardware: HardwareName = None,
    lowering: Lowering = None,
    samples: Samples = None,
    pdf: Annotated[bool, typer.Option("--pdf", help="Write the drawing as a PDF too.")] = False,
    symbols: Annotated[bool, typer.Option("--symbols", help="Draw the angles as symbols, not values.")] = False,
    bare: Annotated[bool, typer.Option("--bare", help="Leave out the drawing's title and legend.")] = False,
    force: Force = False,
) -> Report:
    """Write the circuit, its settings and a drawing.

    A script beside them needs only Perceval. --limit picks from the images that `evaluate` would score.
    The default chip is the model's. With none, or with --hardware ideal, it is the network with feed-forward.
    For a passive chip it also writes the phases of a rectangular mesh, and `analyse` takes your counts back.
    """
    model = load_model(path)
    x: Any
    note = ""
    if index and limit:
        raise InputError("--index and --limit both pick images. Give only one of them.")
    if data is None:
        if index or limit:
            raise InputError(f"--{'index' if index else 'limit'} picks images from a data set. Name it with --data.")
        x = qp.export.example_image(model.input_shape, model.channels)
        if model.program.phases:  # Phases see an input's scale, so the example takes that of the training data.
            x = model.get_buffer("layers.QPhase.centre") + model.get_buffer("layers.QPhase.spread") * x
        images = ["a built-in example (choose one with --data and --index)"]
    elif limit:
        x = reading.to_classify(data, model, limit)
        images = x.data.origins.tolist()
    else:
        found = reading.load(data, model, labelled=False)
        if index and max(index) >= len(found):
            raise InputError(f"--index must be from 0 to {len(found) - 1} for {data}; got {max(index)}.")
        x = found.subset(index or [0])
        images = x.origins.tolist()
        if not index and len(found) > 1:
            note = f"That is only the first of {len(found):,} images. For more, pass --limit N or repeat --index."
    about = qp.export.export(
        model, x, out, hardware, lowering, samples, force=force, pdf=pdf, symbols=symbols, bare=bare
    )
    facts = {key: about[key] for key in ("lowering", "modes", "settings", "samples", "classes", "logits")}
    files = [*about["files"], "export.json"]
    size = f"{about['modes']} modes, and {counted(about['settings'], 'setting')} for {counted(len(images), 'image')}"
    lines = [f"Exported the {about['lowering']} circuit: {size}.", note, f"Wrote {', '.join(files)} in {out}."]
    if "phases.csv" in files:
        samples_asked = messages.samples(about["samples"], about["lowering"])
        lines.append(f"To run it on your own chip at {samples_asked}, follow {out / 'README.md'}.")
    facts |= {"folder": str(out), "files": files, "images": images, "built_in_example": data is None}
    rows = [] if model.regression else [*zip(images, about["classes"], strict=True)]
    return Report(facts, lines, ["image", "class"], rows[:_NAMED_IMAGES])
