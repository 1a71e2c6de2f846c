"""The `analyse` command, which takes back what a lab counted for an export."""

from pathlib import Path
from typing import Annotated

import typer

import qcnn_photonic as qp

from ..errors import counted
from . import messages
from .chip_report import ResultFiles
from .output import Report

_NAMED_IMAGES = 5
_CLOUD_FIELDS = ("platform", "url", "journal", "shots_spent", "jobs_spent", "credits_spent", "counted_at")
"""The JSON fields of `submit` that mean nothing in a lab. They are null, so that one script can read both."""


def analyse(
    folder: Annotated[Path, typer.Argument(metavar="FOLDER", help="What `export` wrote for your chip.")],
    counts: Annotated[Path, typer.Argument(metavar="COUNTS", help="The CSV file that its README.md describes.")],
    files: ResultFiles,
) -> Report:
    """Classify an export's images from your own chip's counts. Compares the chip with the simulator."""
    files.check(counts)
    found = qp.export.analyse(folder, counts)
    notes = [f"Left out {image}: {reason}." for image, reason in found.missing[:_NAMED_IMAGES]]
    if more := len(found.missing[_NAMED_IMAGES:]):
        notes.append(f"Left out {counted(more, 'more image')} with a setting missing. --json lists them.")
    name, lowering = found.hardware.name, found.plan.lowering
    run = dict.fromkeys(_CLOUD_FIELDS) | {
        "samples": found.samples,
        "plan": found.plan.as_dict(),
        "missing": [{"image": image, "reason": reason} for image, reason in found.missing],
    }
    place = f"{name} ({lowering}, {messages.samples(found.samples, lowering)})"
    return files.report(found.comparison, found.selection, name, place, notes, run)
