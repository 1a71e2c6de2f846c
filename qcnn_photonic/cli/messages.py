"""All that a command prints: its report, its remarks, and the sentences that several commands share."""

import json
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import qcnn_photonic as qp

from .._support.display import View, wrapped
from ..errors import counted, listed

NOT_HELD_OUT = (
    "These are not known to be the test images of the data that the model learnt from, so it cannot be told whether "
    "it has met some of them in another form."
)


def say(*remarks: str) -> None:
    """Print on stderr all remarks that are not empty."""
    for remark in filter(None, remarks):
        print(wrapped(remark), file=sys.stderr, flush=True)


@dataclass
class Report:
    """A command's result: `data` is printed under --json, and otherwise the table and all lines that are not empty."""

    data: dict[str, Any]
    lines: Sequence[str]
    header: Sequence[str] = ()
    rows: Sequence[Sequence[object]] = ()
    then: Callable[[], None] = lambda: None
    """The work that the command goes on to do once this report is shown."""

    def show(self, as_json: bool) -> None:
        view = View(self.header, self.rows, [line for line in self.lines if line])
        print(json.dumps(self.data) if as_json else view.text(), flush=True)
        self.then()


def fitted(fits: Sequence["qp.backends.ChipFit"]) -> list[str]:
    """Say what the counts of each calibration showed of the chip, and that the fit leans on the simulator."""
    lines = []
    for fit in fits:
        outputs, mesh = fit.output_efficiencies, "unknown" if fit.mesh_error is None else f"{fit.mesh_error:.3f}"
        lines += [
            f"The counts of {counted(fit.settings, 'setting')} fit mesh_error = {mesh}. The indistinguishability is "
            f"{fit.indistinguishability:.2f} ± {fit.indistinguishability_error:.2f}, and g2 is {fit.g2:.1%} ± "
            f"{fit.g2_error:.1%}.",
            f"They were corrected for output efficiencies of {outputs.min():.0%} to {outputs.max():.0%} of the mean."
            + (" The chip looks broken, so these results are mostly noise." if fit.broken else ""),
        ]
    return [*lines, "That fit uses the simulator's prediction, and no labels."] if fits else []


def images(selection: "qp.workflows.Selection", count: int | None = None) -> str:
    origin = ", held out from its training data" if selection.held_out else ""
    return counted(count or len(selection.data), "image") + origin


def caveats(selection: "qp.workflows.Selection") -> list[str]:
    """What a reader of a score should know about its images."""
    notes = []
    if selection.left_out:
        notes.append(f"Left out {counted(selection.left_out, 'copy', 'copies')} of training images.")
    if selection.likely_copies:
        likely = counted(selection.likely_copies, "likely copy", "likely copies")
        notes.append(f"This counts {likely} of training images, which a model from 0.3.0 or earlier cannot confirm.")
    return notes if selection.held_out or selection.data.labels is None else [*notes, NOT_HELD_OUT]


def accuracy(score: "qp.workflows.Score") -> str:
    low, high = score.interval
    return f"{score.accuracy:.2%} (95% interval {low:.1%} to {high:.1%})"


def score_notes(score: "qp.workflows.Score") -> list[str]:
    """Sentences on what a score is the score of, where that is not plain."""
    notes = []
    if score.chips > 1:
        notes.append(f"That is the mean of {score.chips} virtual chips. One run can lie anywhere in the interval.")
    if score.fitted_draw:
        notes.append("That is the one virtual draw that the readout was fitted to. Other draws may score far lower.")
    if chip := score.fitted_elsewhere:
        notes.append(f"The readout was fitted to counts from {chip}. These answers are from others, and may be worse.")
    return notes


def balance(score: "qp.workflows.Score") -> str:
    """Say what keeps an accuracy from misleading, which is nothing where the classes are of about one size."""
    sizes = score.confusion_matrix.sum(1)
    if sizes.max() <= 1.5 * sizes.min():
        return ""
    absent = [name for name, size in zip(score.class_names, sizes, strict=True) if not size]
    return (
        f"Balanced accuracy {score.balanced_accuracy:.2%}. "
        f"The majority class is {score.majority_share:.2%} of these images."
        + (f" No image here has the class {listed(absent)}." if absent else "")
    )


def samples(count: int, lowering: str) -> str:
    from ..lowerings import LOWERINGS

    shared = lowering in LOWERINGS and LOWERINGS[lowering].shared
    return f"{counted(count, 'sample')} {'in all' if shared else 'per image'}"


def place(backend: "qp.backends.Backend", platform: str | None = None) -> str:
    """Where a model ran. A local stand-in is never called the chip."""
    if backend.hardware is None:
        noise = backend.indistinguishability
        name, details = "the simulator", [] if noise == 1 else [f"indistinguishability {noise:.3g}"]
    else:
        name, details = platform or f"the virtual {backend.hardware.name}", [backend.lowering]
    if backend.samples is not None:
        details.append(samples(backend.samples, backend.lowering))
    return f"{name} ({', '.join(details)})" if details else name


def outlook(found: "qp.workflows.Outlook", lowering: str) -> str:
    if found.expected_agreement is None:
        return f"It takes {samples(found.samples, lowering)}. Its result cannot be foreseen."
    expected = "" if found.expected_accuracy is None else f", and an accuracy of about {found.expected_accuracy:.0%}"
    return (
        f"At {samples(found.samples, lowering)}, expect the simulator's class for {found.expected_agreement:.1%} "
        f"of {counted(found.images, 'image')}{expected}."
    )


def journal(path: Path, shots: int, jobs: int, credits: float) -> str:
    if jobs:
        bought = f"{counted(shots, 'shot')} in {counted(jobs, 'job')}"
        return f"The journal {path} has bought {bought}, for {credits:,.1f} credits."
    return f"The journal {path} is new: its budgets start from zero, and it knows nothing that another has bought."


def spending(backend: "qp.backends.CloudBackend") -> str:
    return journal(backend.journal.path, *backend.journal.spent(), backend.journal.credits())


def counts(backend: "qp.backends.CloudBackend") -> list[str]:
    """What a reader of a platform's result should know about its counts: their age, and any from a broken chip."""
    if not (jobs := backend.all_jobs_used()):
        return []
    oldest = datetime.fromisoformat(jobs[0].sent)
    age = f", {counted(days, 'day')} ago" if (days := (datetime.now(UTC) - oldest).days) else ""
    lines = [f"The oldest counts were ordered on {oldest:%Y-%m-%d at %H:%M} UTC{age}."]
    if broken := sum(bool(job.broken) for job in jobs):
        lines.append(f"Warning: this uses the counts of {counted(broken, 'job')} from a broken chip, as was asked.")
    return lines


def trained_for(model: "qp.QCNNClassifier") -> dict[str, str] | None:
    """The model's chip and lowering, as --json gives them."""
    chip = model.trained_for
    return None if chip is None else {"hardware": chip.hardware.name, "lowering": chip.lowering}
