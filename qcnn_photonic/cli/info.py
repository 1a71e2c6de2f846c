"""`info`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

import qcnn_photonic as qp

from ..errors import InputError, counted, listed
from . import messages
from .inputs import Preset, Stages, load_model, parse_sides
from .messages import Report
from .target import HardwareName

_USUAL_CLASSES = 10
_REMARKS = {
    "probed": "Under probed they serve any number of images.",
    "adaptive": "Under adaptive, the photons include the spare ones that pools inject.",
}


def info(
    path: Annotated[Path | None, typer.Argument(metavar="[MODEL]", help="A saved model.")] = None,
    size: Annotated[str | None, typer.Option(metavar="N", help="Describe a new model for N×N, or HxW, images.")] = None,
    stages: Stages = None,
    colour: Annotated[bool, typer.Option("--colour", help="The images have three channels.")] = False,
    preset: Preset = None,
    num_classes: Annotated[int | None, typer.Option(help="The default is 10, or 2 with --preset.")] = None,
    hardware: HardwareName = None,
) -> Report:
    """Show what a network takes under each lowering.

    Name a saved model, a --preset, or a --size with any --stages.
    """
    if [path, preset, size].count(None) != 2:
        raise InputError("Expected one of MODEL, --preset NAME and --size N.")
    if (size is None and (stages is not None or colour)) or (path is not None and num_classes is not None):
        raise InputError("--stages and --colour go with --size, and --num-classes with --size or --preset.")
    if path is not None:
        model = load_model(path)
    elif preset is not None:
        model = qp.presets.preset(preset, 2 if num_classes is None else num_classes)
    else:
        classes = _USUAL_CLASSES if num_classes is None else num_classes
        model = qp.QCNNClassifier(parse_sides("--size", str(size)), classes, stages, channels=3 if colour else 1)
    chip = qp.workflows.choose_chip(model, hardware).hardware if hardware is not None or model.trained_for else None
    resources = model.resources(chip)
    result = asdict(resources)
    header = ["lowering", "photons", "modes", "depth", "gates", "settings"]
    rows = [[name, *(f"{own[key]:,}" for key in header[1:])] for name, own in result["lowerings"].items()]
    if chip is not None:
        header.append(f"fits {chip.name}")
        for row, (name, own) in zip(rows, result["lowerings"].items(), strict=True):
            own["fits"] = qp.workflows.misfit(model, chip, name) is None
            row.append("yes" if own["fits"] else "no")
    lines = [
        "Settings are the most that one image can need.",
        *(remark for name, remark in _REMARKS.items() if name in resources.lowerings),
        model.summary(),
        f"{counted(resources.photons, 'photon')} for the input, {counted(resources.outcomes, 'outcome')} and "
        f"{counted(resources.parameters, 'parameter')}, with {counted(resources.angles, 'angle')} among them.",
        f"Classes: {listed(model.class_names)}.",
    ]
    if model.trained_for is not None:
        lines.append(f"It is meant for {model.trained_for.hardware.name} ({model.trained_for.lowering}).")
    about = {"class_names": model.class_names, "trained_for": messages.trained_for(model)}
    return Report(result | {"config": model.export_config()} | about, lines, header, rows)
