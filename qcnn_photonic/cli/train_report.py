"""What `train` says before it starts, and what it reports at the end."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Any

import qcnn_photonic as qp

from .._support.files import write_files
from ..errors import counted
from . import messages
from .output import Report, say
from .target import Target

if TYPE_CHECKING:
    from ..workflows.training_run import Outcome, TrainingRun

_MOST_DRAWN_CLASSES = 1000
_USEFUL_GAIN = 0.1  # In balanced accuracy, over chance.


def announce(run: "TrainingRun", target: Target) -> None:
    from ..workflows.training import settings_for_dimming

    model, parts, recipe = run.model, run.parts, run.recipe
    say(f"{len(parts.train):,} to train on, {len(parts.test):,} to test.")
    if parts.train.greyed:
        hint = "" if model.trained_for else " A new model keeps it with --colour."
        say(f"The images' colour was turned to grey.{hint}")
    if model.subtracts_background:
        say("The model subtracts each image's background.")
    if model.common_image is not None:
        say(f"The model dims what the images have in common to {model.common_light:.0%} of the light (--common-light).")
        before, after = settings_for_dimming(model, parts.train.sample(200).batch())
        if after > before:
            say(f"That raises their rank, so under routed an image needs {after:.4g} settings, not {before:.4g}.")
    chip = model.trained_for
    aim = f" for {chip.hardware.name} ({chip.lowering})," if chip and model.backend.hardware is None else ""
    starts = f", from the best of {recipe.restarts} starts" if recipe.restarts > 1 else ""
    steps = f"{counted(recipe.steps, 'step')} at a batch of {recipe.batch:,}{starts}"
    say(f"Training{aim} on {messages.place(model.backend, target.server)}: {steps}.")
    if chip and (reason := qp.workflows.misfit(model)):
        say(f"The model does not fit that chip. {reason}")


def pictures(out: Path) -> list[Path]:
    return [out.with_suffix(f".{chart}.{form}") for chart in ("network", "confusion") for form in ("png", "pdf")]


def aside(out: Path) -> Path:
    """Where a result goes that is no better than its start."""
    return out.with_suffix(f".tuned{out.suffix}")


def report(
    run: "TrainingRun",
    history: "qp.training.History",
    tuned: "qp.workflows.FineTuning | None",
    kept: "qp.QCNNClassifier",
    source: str,
    out: Path,
    facts: dict[str, Any],
    notes: list[str],
) -> Report:
    """Score the run and write its charts. The `kept` model is at `out`. The `facts` and `notes` are known already."""
    from ..charts.confusion import confusion_chart
    from ..charts.style import file_bytes
    from ..studies import first_look

    say("Scoring...")
    parts, replaced, baseline = run.parts, kept is run.model, first_look.baseline_accuracy(run)
    lines, charts = ["" if kept.convention == "ry" else "The model has MerLin's Rx gates, which can learn less."], {}
    facts |= {"test_accuracy": None, "baseline_accuracy": baseline}
    if tuned is not None:
        choice = {"kept": "result" if replaced else "start", "result": str(out if replaced else aside(out))}
        facts["fine_tuning"] = tuned.as_dict() | choice
        lines.append(f"On {'the counts of this run' if tuned.on_counts else 'the virtual chip'}: {compared(tuned)}.")
        if not replaced:
            lines.append(f"That is no better, so {out} has the start, and {aside(out)} has the result.")
    if len(parts.test):
        after, before = run.outcome(run.model), run.start and run.outcome(run.start)
        if before:
            facts |= {"before": before.as_dict(), "after": after.as_dict()}
            lines += _changes(before, after, balanced=run.class_weight is not None)
        outcome = after if replaced or not before else before
        facts |= outcome.as_dict()
        lines += _sentences(outcome, run)
        if kept.num_classes <= _MOST_DRAWN_CLASSES:
            charts["confusion"] = confusion_chart(outcome.ideal.confusion_matrix, kept.class_names)
    else:
        lines.append("There is no test score: every held-out image is a copy of a training image.")
    lines += messages.caveats(qp.workflows.Selection(parts.test, parts.unseen, parts.left_out)) + notes
    if round(kept.temperature, 1) > 1:
        lines.append(f"A temperature of {kept.temperature:.1f} brings its confidence down to its held-out accuracy.")
    verdict = "is left out, at this size of data" if baseline is None else f"scores {baseline:.2%} on the same split"
    lines.append(f"Logistic regression {verdict}.")
    if history.validation:
        facts["validation_accuracy"] = history.validation[history.kept].accuracy
    chip = "virtual chip" if facts.get("chip_lowering") != "simulator" else "simulator, with the\nchip's photons"
    bars = {"ideal simulator": "test_accuracy", chip: "chip_accuracy", "logistic regression": "baseline_accuracy"}
    scores = {name: facts[key] for name, key in bars.items() if facts.get(key) is not None}
    charts["network"] = first_look.chart(kept, parts, history, scores)
    drawn = [(path, *path.name.split(".")[-2:]) for path in pictures(out)]
    write_files(files := {path: file_bytes(charts[name], form) for path, name, form in drawn if name in charts})
    facts |= {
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
    lines += [*_division(kept), f"Wrote {out}, and {' and '.join(facts['pictures'])} with PDF copies."]
    model, data = shlex.quote(str(out)), shlex.quote(source)
    on_chip = kept.trained_for is not None and not qp.workflows.misfit(kept)
    step = f"plan {model} {data} --credit-budget 200" if on_chip else f"export {model} --data {data} --out circuit"
    return Report(
        facts, [*lines, f"Next, {'price a run' if on_chip else 'draw the circuit'}:", f"  qcnn-photonic {step}"]
    )


def _division(model: "qp.QCNNClassifier") -> list[str]:
    """Say which layers are optical on the model's chip, and which the host computes, with their parameters."""
    from ..lowerings import LOWERINGS

    front_on_host = LOWERINGS[qp.backends.resolve(model).lowering].front_on_host
    optics, host = list[str](), list[str]()
    for name, layer in model.layers.named_children():
        optical = name == "QDense" or not (front_on_host or name.startswith(("QTile", "QLoad", "Readout")))
        weights = sum(each.numel() for each in layer.parameters())
        (optics if optical else host).append(f"{name} ({counted(weights, 'parameter')})" if weights else name)
    return [f"On the optics: {', '.join(optics)}.", f"On the host: {', '.join(host)}."]


def _sentences(outcome: "Outcome", run: "TrainingRun") -> list[str]:
    ideal, chip, stand_in, measured = outcome
    images = counted(ideal.images, "held-out image" if run.parts.unseen else "test image")
    lines = [f"Test accuracy {messages.accuracy(ideal)} on {images}, on the ideal simulator.", messages.balance(ideal)]
    lines += collapse_warning(ideal)
    if chip and stand_in and (aim := run.model.trained_for):
        excuse = f", since the model does not fit {aim.hardware.name}" if qp.workflows.misfit(run.model) else ""
        part = f" on {chip.images:,} of them," if chip.images < ideal.images else ""
        lines.append(f"Accuracy {messages.accuracy(chip)}{part} on {messages.place(stand_in)}{excuse}.")
        lines += messages.score_notes(chip)
    if measured:
        lines.append(f"Test accuracy {messages.accuracy(measured)} on the counts of this run ({measured.lowering}).")
    return lines


def _changes(before: "Outcome", after: "Outcome", balanced: bool) -> list[str]:
    def figure(score: "qp.workflows.Score") -> str:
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


def collapse_warning(score: "qp.workflows.Score") -> list[str]:
    """Warn of a model that is no better than a constant answer, unless it gave up accuracy to find rare classes."""
    classes = score.confusion_matrix.any(1).sum()
    if classes < 2 or score.accuracy > score.majority_share or score.balanced_accuracy > 1 / classes + _USEFUL_GAIN:
        return []
    return [
        "The model does no better than always answering the commonest class: try more --steps, a larger image size, "
        "or, for photos, evenly lit ones with bold marks."
    ]


def compared(run: "qp.workflows.FineTuning") -> str:
    return (
        f"{'a balanced' if run.balanced else 'an'} accuracy of {run.before:.2%} before training and {run.after:.2%} "
        f"after, on {counted(run.images, 'training image')} set aside"
    )
