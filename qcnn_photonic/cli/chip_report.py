"""The report of a chip's answers, from `submit` or from a lab's counts, and the `analyse` command for the latter."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import qcnn_photonic as qp

from .._support.files import check_output, csv_bytes, write_files
from ..errors import InputError, counted
from . import messages
from .inputs import Force, check_different
from .messages import Report
from .score import CsvPath

if TYPE_CHECKING:
    from ..workflows import Comparison, Selection

_ROWS_BESIDE_FILE, _NAMED_IMAGES = 10, 5
_CLOUD_FIELDS = ("platform", "url", "journal", "shots_spent", "jobs_spent", "credits_spent", "counted_at")
"""The JSON fields of `submit` that mean nothing in a lab. They are null, so that one script can read both."""
_HEADERS = (
    "image,class,confidence,logit,logit_error,flip_chance,simulator_class,simulator_logit,distance",
    "image,value,value_error,simulator_value",
)


@dataclass
class ResultFiles:
    """The options that say where to write a chip's answers."""

    out: CsvPath = None
    figure: Annotated[Path | None, typer.Option(metavar="FILE", help="Plot the chip against the simulator.")] = None
    force: Force = False

    def check(self, counts: Path) -> None:
        """Fail before the work if a file could not be written, or would replace the file that holds the `counts`."""
        if self.figure is not None and self.figure.suffix.lower() not in (".png", ".pdf", ".svg"):
            raise InputError(f"--figure must end in .png, .pdf or .svg; got {self.figure}.")
        outputs = [file for file in (self.out, self.figure) if file is not None]
        check_different(*outputs, counts)
        for file in outputs:
            check_output(file, replace=self.force or _is_ours(file))

    def report(
        self, found: "Comparison", selection: "Selection", title: str, place: str, notes: list[str], run: dict[str, Any]
    ) -> Report:
        """Write the files, and report the answers.

        Args:
            found: The answers.
            selection: Their images.
            title: The chip's name, for the figure.
            place: The chip with its lowering and samples, for the first line.
            notes: What a reader should know about the counts.
            run: The JSON fields that describe the run and its cost.
        """
        out, figure, records = self.out, self.figure, found.records()
        columns = [name for name, value in records[0].items() if not isinstance(value, list)]
        files = {} if out is None else {out: csv_bytes(columns, ([each[name] for name in columns] for each in records))}
        if figure is not None:
            files[figure] = found.figure(title, figure.suffix[1:].lower())
        write_files(files)
        notes = messages.caveats(selection) + notes + ([] if found.score is None else messages.score_notes(found.score))
        header, shown, remarks = found.view(None if out is None else _ROWS_BESIDE_FILE)
        part = f" The table above shows the first {len(shown)}." if len(shown) < len(records) else ""
        return Report(
            {"status": "done"} | found.as_dict() | selection.as_dict() | run | {"notes": notes, "predictions": records},
            [
                *remarks,
                f"Classified {messages.images(selection)}, on {place}.",
                *_accuracy(found),
                *messages.fitted(found.measured.fits),
                *notes,
                f"Wrote {counted(len(records), 'row')} to {out}.{part}" if out else "",
                f"Wrote {figure}." if figure else "",
            ],
            header,
            shown,
        )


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


def _is_ours(path: Path) -> bool:
    """Whether an earlier run wrote the file. A table whose columns were changed since is the user's."""
    from ..charts.style import is_our_chart

    if not path.is_file():
        return False
    with path.open(errors="replace") as file:
        return file.readline(1000).strip().replace(",label,", ",") in _HEADERS or is_our_chart(path)


def _accuracy(found: "Comparison") -> list[str]:
    if found.score is not None and found.simulated_score is not None:
        beside = f"against the simulator's {found.simulated_score.accuracy:.2%}"
        return [f"Accuracy {messages.accuracy(found.score)}, {beside}.", messages.balance(found.score)]
    reason = "There is no accuracy: that takes images that the model was not trained on, each of one of its classes."
    return [] if found.data.labels is None else [reason]
