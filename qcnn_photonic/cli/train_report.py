"""What `train` says before it starts, and what it writes and reports at the end. Only a running command imports it."""

import copy
import itertools
import os
import shlex
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from .. import backends
from .._support.files import write_files
from ..charts.style import file_bytes
from ..errors import counted
from ..lowerings import LOWERINGS
from ..model import QCNNClassifier
from ..studies import first_look
from ..training import History
from ..training.freezing import measures_once
from ..workflows import FineTuning, Score, Selection, misfit, rehearse
from ..workflows.training import settings_for_dimming
from ..workflows.training_run import Outcome, TrainingRun
from . import messages
from .messages import Report, say
from .purchase import Purchase
from .target import Target


def announce(run: TrainingRun, target: Target) -> None:
    model, parts, recipe = run.model, run.parts, run.recipe
    own = "" if run.start is None else f", in the model's {model.num_classes} classes"  # The data may have more.
    say(f"{len(parts.train):,} to train on, {len(parts.test):,} to test{own}.")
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
    if chip and (reason := misfit(model)):
        say(f"The model does not fit that chip. {reason}")


def quote_first(cloud: "backends.CloudBackend", run: TrainingRun, yes: bool) -> None:
    """Have the platform's back end quote the whole run, with its rehearsal, and ask before its first job."""
    with TemporaryDirectory() as folder:  # A model that cannot be saved must not be paid for.
        run.model.save(Path(folder, "model"))
    start = copy.deepcopy(run.model)

    def remarks(affordable: bool) -> list[str]:
        rehearsal = affordable and rehearse(start, run.parts, run.recipe, class_weight=run.class_weight)
        return [f"Rehearsed on the virtual chip: expect {_compared(rehearsal)}."] if rehearsal else []

    Purchase(cloud, yes, remarks, None if measures_once(run.model) else run.cost)


def unused_name(source: str) -> Path:
    """digits.safetensors, or else digits-2.safetensors and so on: the first whose files are all new."""
    stem = Path(source).resolve().name.partition(".")[0].lstrip("-") or "model"
    names = (Path(f"{stem}{f'-{number}' * (number > 1)}.safetensors") for number in itertools.count(1))
    return next(name for name in names if not any(map(os.path.lexists, [name, aside(name), *pictures(name)])))


def pictures(out: Path, *charts: str) -> list[Path]:
    """The files of those charts, or else of all."""
    return [
        out.with_suffix(f".{chart}.{form}") for chart in charts or ("network", "confusion") for form in ("png", "pdf")
    ]


def aside(out: Path) -> Path:
    """Where a result goes that is no better than its start."""
    return out.with_suffix(f".tuned{out.suffix}")


def report(
    run: TrainingRun,
    history: History,
    tuned: FineTuning | None,
    kept: QCNNClassifier,
    source: str,
    out: Path,
    facts: dict[str, Any],
    notes: list[str],
) -> Report:
    """Score the run and write its charts. The `kept` model is at `out`. The `facts` and `notes` are known already."""
    say("Scoring...")
    parts, replaced, baseline = run.parts, kept is run.model, first_look.baseline_accuracy(run)
    lines, scores = ["" if kept.convention == "ry" else "The model has MerLin's Rx gates, which can learn less."], {}
    facts |= {"test_accuracy": None, "baseline_accuracy": baseline}
    if tuned is not None:
        choice = {"kept": "result" if replaced else "start", "result": str(out if replaced else aside(out))}
        facts["fine_tuning"] = tuned.as_dict() | choice
        lines.append(f"On {'the counts of this run' if tuned.on_counts else 'the virtual chip'}: {_compared(tuned)}.")
        if not replaced:
            lines.append(f"That is no better, so {out} has the start, and {aside(out)} has the result.")
    if len(parts.test):
        after, before = run.outcome(run.model), run.start and run.outcome(run.start)
        if before:
            facts |= {"before": before.as_dict(), "after": after.as_dict()}
            lines += _changes(before, after, "balanced_accuracy" if run.class_weight else "accuracy")
        outcome = after if replaced or not before else before
        facts, scores = facts | outcome.as_dict(), _scores(outcome)
        for place, score in scores.items():
            images = counted(score.images, "held-out image" if parts.unseen else "test image")
            lines.append(f"Test accuracy {messages.accuracy(score)} on {images}, on {place}.")
            lines += messages.score_notes(score) if score is outcome.chip else []
        lines.append(messages.balance(outcome.ideal))
        if outcome.ideal.accuracy <= outcome.ideal.majority_share < 1 and not run.class_weight:
            lines.append("That is no better than always answering the commonest class: try more --steps or --size.")
    else:
        lines.append("There is no test score: every held-out image is a copy of a training image.")
    lines += messages.caveats(Selection(parts.test, parts.unseen, parts.left_out)) + notes
    if round(kept.temperature, 1) > 1:
        lines.append(f"A temperature of {kept.temperature:.1f} lowers its confidence towards its held-out accuracy.")
    verdict = "is left out, at this size of data" if baseline is None else f"scores {baseline:.2%} on the same split"
    if history.validation:
        facts["validation_accuracy"] = history.validation[history.kept].accuracy
    charts = first_look.charts(kept, parts, history, scores, baseline)
    files = {path: file_bytes(chart, path.suffix[1:]) for name, chart in charts.items() for path in pictures(out, name)}
    write_files(files)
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
    wrote = f"Wrote {out}, and {' and '.join(facts['pictures'])} with PDF copies."
    lines += [f"Logistic regression {verdict}.", *_division(kept), wrote]
    model, data = shlex.quote(str(out)), shlex.quote(source)
    if kept.trained_for is None or misfit(kept):
        lines += ["Next, draw the circuit:", f"  qcnn-photonic export {model} --data {data} --out circuit"]
    else:
        lines += ["Next, price a run:", f"  qcnn-photonic plan {model} {data} --credit-budget 200"]
    return Report(facts, lines)


def _division(model: QCNNClassifier) -> list[str]:
    """Say which layers are optical on the model's chip, and which the host computes, with their parameters."""
    front_on_host = LOWERINGS[backends.resolve(model).lowering].front_on_host
    optics, host = list[str](), list[str]()
    for name, layer in model.layers.named_children():
        optical = name == "QDense" or not (front_on_host or name.startswith(("QTile", "QLoad", "Readout")))
        weights = sum(each.numel() for each in layer.parameters())
        (optics if optical else host).append(f"{name} ({counted(weights, 'parameter')})" if weights else name)
    return [f"On the optics: {', '.join(optics)}.", f"On the host: {', '.join(host)}."]


def _scores(outcome: Outcome) -> dict[str, Score]:
    """The scores that there are, by where they were taken."""
    chip = messages.place(outcome.stand_in) if outcome.stand_in else ""
    places = {"the ideal simulator": outcome.ideal, chip: outcome.chip, "the counts of this run": outcome.measured}
    return {place: score for place, score in places.items() if score}


def _changes(before: Outcome, after: Outcome, figure: str) -> list[str]:
    return [
        f"On {counted(new.images, 'test image')}, training took the {figure.replace('_', ' ')} "
        f"from {getattr(old, figure):.2%}{f' on {earlier}' * (earlier != place)} "
        f"to {getattr(new, figure):.2%} on {place}."
        for (earlier, old), (place, new) in zip(_scores(before).items(), _scores(after).items(), strict=False)
    ]


def _compared(run: FineTuning) -> str:
    return (
        f"{'a balanced' if run.balanced else 'an'} accuracy of {run.before:.2%} before training and {run.after:.2%} "
        f"after, on {counted(run.images, 'training image')} set aside"
    )
