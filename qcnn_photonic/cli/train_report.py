"""What `train` says before it starts, and what it reports at the end."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from .._support.files import write_files
from ..errors import counted
from . import messages
from .output import Report, say
from .target import Target

if TYPE_CHECKING:
    from ..model import QCNNClassifier
    from ..training import History
    from ..workflows import FineTuning, Score
    from ..workflows.training_run import Outcome, TrainingRun

_USEFUL_GAIN = 0.1  # In balanced accuracy, over chance.


def announce(run: "TrainingRun", target: Target) -> None:
    from ..workflows import misfit
    from ..workflows.training import settings_for_dimming

    model, parts = run.model, run.parts
    say(f"{len(parts.train):,} to train on, {len(parts.test):,} to test.")
    if parts.train.greyed:
        hint = "" if model.trained_for else " A new model keeps it with --colour."
        say(f"The images' colour was turned to grey.{hint}")
    if model.subtracts_background:
        say("The model subtracts each image's background.")
    if model.common_image is not None:
        say(
            f"The model dims what its training images have in common, to {model.common_light:.0%} of the light. "
            "With --common-light 1, a new model leaves images as they are."
        )
        before, after = settings_for_dimming(model, parts.train.sample(200).batch())
        if after > before:
            say(f"That raises their rank, so under routed an image needs {after:.4g} settings, not {before:.4g}.")
    if model.trained_for is None:
        return
    chip, lowering = model.trained_for
    aim = f" for {chip.name} ({lowering})," if model.backend.hardware is None else ""
    say(f"Training{aim} on {messages.place(model.backend, target.server)}.")
    if reason := misfit(model):
        say(f"The model does not fit that chip. {reason}")


def pictures(out: Path, chart: str) -> list[Path]:
    return [out.with_suffix(f".{chart}.{form}") for form in ("png", "pdf")]


def report(
    run: "TrainingRun",
    history: "History",
    tuned: "FineTuning | None",
    kept: "QCNNClassifier",
    paths: tuple[Path, Path],
    known: dict[str, Any],
    notes: list[str],
) -> Report:
    """Score the run and write its charts. The `kept` model is at the first path, and a worse result at the second."""
    from ..charts.confusion import confusion_chart
    from ..charts.learning import learning_curves
    from ..charts.style import file_bytes
    from ..workflows import Selection

    parts, (out, aside), replaced = run.parts, paths, kept is run.model
    lines = [kept.summary() + ("" if kept.convention == "ry" else " with MerLin's Rx gates, which can learn less")]
    charts = {"curves": learning_curves(history.race, history.final, history.validation)}
    facts: dict[str, Any] = {"test_accuracy": None}
    if tuned is not None:
        choice = {"kept": "result" if replaced else "start", "result": str(out if replaced else aside)}
        facts["fine_tuning"] = tuned.as_dict() | choice
        lines.append(f"On {'the counts of this run' if tuned.on_counts else 'the virtual chip'}: {compared(tuned)}.")
        if not replaced:
            lines.append(f"That is no better, so {out} has the start, and {aside} has the result.")
    if len(parts.test):
        say("Scoring...")
        after, before = run.outcome(run.model), run.start and run.outcome(run.start)
        if before:
            facts |= {"before": before.as_dict(), "after": after.as_dict()}
            lines += _changes(before, after, balanced=run.class_weight is not None)
        outcome = after if replaced or not before else before
        facts |= outcome.as_dict()
        lines += _sentences(outcome, run)
        charts["confusion"] = confusion_chart(outcome.ideal.confusion_matrix, kept.class_names)
    else:
        lines.append("There is no test score: every held-out image is a copy of a training image.")
    lines += messages.caveats(Selection(parts.test, parts.unseen, parts.left_out)) + notes
    if round(kept.temperature, 1) > 1:
        lines.append(f"A temperature of {kept.temperature:.1f} brings its confidence down to its held-out accuracy.")
    if history.validation:
        facts["validation_accuracy"] = history.validation[history.kept].accuracy
    files = {path: file_bytes(chart, path.suffix[1:]) for name, chart in charts.items() for path in pictures(out, name)}
    write_files(files)
    facts |= known | {
        "model": str(out),
        "train_images": len(parts.train),
        "test_images": len(parts.test),
        "test_images_unseen": parts.unseen,
        "left_out": parts.left_out,
        "class_names": kept.class_names,
        "greyed": parts.train.greyed,
        "subtracts_background": kept.subtracts_background,
        "dims_common_image": kept.common_image is not None,
        "temperature": kept.temperature,
        "steps": run.recipe.steps,
        "restarts": run.recipe.restarts,
        "resumed_at": history.resumed_at,
        "lowering": run.model.backend.lowering,
        "indistinguishability": run.model.backend.indistinguishability,
        "trained_for": messages.trained_for(kept),
        "pictures": [str(file) for file in files if file.suffix == ".png"],
    }
    return Report(facts, [*lines, f"Wrote {', '.join(map(str, [out, *files]))}."])


def _sentences(outcome: "Outcome", run: "TrainingRun") -> list[str]:
    from ..workflows import misfit

    ideal, chip, stand_in, measured = outcome
    images = counted(ideal.images, "held-out image" if run.parts.unseen else "test image")
    lines = [f"Test accuracy {messages.accuracy(ideal)} on {images}, on the ideal simulator.", messages.balance(ideal)]
    lines += collapse_warning(ideal)
    if chip and stand_in and (aim := run.model.trained_for):
        excuse = f", since the model does not fit {aim.hardware.name}" if misfit(run.model) else ""
        part = f" on {chip.images:,} of them," if chip.images < ideal.images else ""
        lines.append(f"Accuracy {messages.accuracy(chip)}{part} on {messages.place(stand_in)}{excuse}.")
        lines += messages.score_notes(chip)
    if measured:
        lines.append(f"Test accuracy {messages.accuracy(measured)} on the counts of this run ({measured.lowering}).")
    return lines


def _changes(before: "Outcome", after: "Outcome", balanced: bool) -> list[str]:
    def figure(score: "Score") -> str:
        return f"{score.balanced_accuracy if balanced else score.accuracy:.2%}"

    pairs = [
        (before.ideal, after.ideal, "on the ideal simulator"),
        (before.chip, after.chip, "with the chip's errors"),
        (before.measured, after.measured, "on the counts of this run"),
    ]
    return [
        f"On {counted(new.images, 'test image')}, training took the {'balanced ' * balanced}accuracy "
        f"from {figure(old)} to {figure(new)} {place}."
        for old, new, place in pairs
        if old and new
    ]


def collapse_warning(score: "Score") -> list[str]:
    """Warn of a model that is no better than a constant answer, unless it gave up accuracy to find rare classes."""
    classes = score.confusion_matrix.any(1).sum()
    if classes < 2 or score.accuracy > score.majority_share or score.balanced_accuracy > 1 / classes + _USEFUL_GAIN:
        return []
    return [
        "The model does no better than always answering the commonest class: try more --steps, a larger image size, "
        "or, for photos, evenly lit ones with bold marks."
    ]


def compared(run: "FineTuning") -> str:
    return (
        f"{'a balanced' if run.balanced else 'an'} accuracy of {run.before:.2%} before training and {run.after:.2%} "
        f"after, on {counted(run.images, 'training image')} set aside"
    )
