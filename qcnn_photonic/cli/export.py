"""`export`."""

from pathlib import Path
from typing import Annotated

import typer

from ..errors import InputError, counted
from .inputs import SOURCES, Force, ModelPath, Reading, load_model
from .output import Report
from .target import HardwareName, Lowering, Samples


def export(
    path: ModelPath,
    out: Annotated[Path, typer.Option(metavar="FOLDER", help="Where to write.")],
    reading: Reading,
    data: Annotated[str | None, typer.Option(help=f"Where the images are: {SOURCES}")] = None,
    index: Annotated[list[int] | None, typer.Option(min=0, help="Which image, from 0. Repeat it for more.")] = None,
    hardware: HardwareName = None,
    lowering: Lowering = None,
    samples: Samples = None,
    pdf: Annotated[bool, typer.Option("--pdf", help="Write the drawing as a PDF too.")] = False,
    symbols: Annotated[bool, typer.Option("--symbols", help="Draw the angles as symbols, not values.")] = False,
    bare: Annotated[bool, typer.Option("--bare", help="Leave out the drawing's title and legend.")] = False,
    force: Force = False,
) -> Report:
    """Write the circuit, its angles and settings, a drawing, and a script that needs only Perceval.

    The default chip is the model's. With none, or with --hardware ideal, it is the network with feed-forward.
    """
    import torch

    from .. import export as exporter

    model = load_model(path)
    if data is None:
        if index:
            raise InputError("--index picks images from a data set. Name it with --data.")
        x, images = (
            exporter.example_image(model.input_shape, model.channels),
            ["a built-in example (choose one with --data and --index)"],
        )
    else:
        found = reading.load(data, model, labelled=False)
        if index and max(index) >= len(found):
            raise InputError(f"--index must be from 0 to {len(found) - 1} for {data}; got {max(index)}.")
        chosen = found.subset(index or [0])
        x, images = torch.from_numpy(chosen.batch()), chosen.origins.tolist()
    about = exporter.export(
        model, x, out, hardware, lowering, samples, force=force, pdf=pdf, symbols=symbols, bare=bare
    )
    facts = {key: about[key] for key in ("lowering", "modes", "settings", "classes", "logits")}
    files = [*about["files"], "export.json"]
    return Report(
        facts | {"folder": str(out), "files": files, "images": images, "built_in_example": data is None},
        [
            f"Exported the {about['lowering']} circuit: {about['modes']} modes, "
            f"{counted(about['settings'], 'setting')}.",
            *(
                f"Image: {image}. The model's class for it: {name}."
                for image, name in zip(images, about["classes"], strict=True)
            ),
            f"Wrote {', '.join(files)} in {out}.",
        ],
    )
