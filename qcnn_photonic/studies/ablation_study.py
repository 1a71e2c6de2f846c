"""What the photons contribute: a model beside its variants and classical baselines, on the same splits and seeds."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

import numpy as np

from .._support import limits
from ..backends.config import HardwareSource
from ..data import Dataset
from ..errors import HardwareError, InputError, whole_number
from ..lowerings import LOWERINGS, fitted_circuit
from ..model import QCNNClassifier, TrainedFor
from ..model.readouts import DetectorGroups
from ..network.stages import QConv, QDense, QMerge, QPool, Stage, stages_text
from ..training import Scores, confusion, logits
from ..workflows import chip_backend, choose_chip, misfit
from ..workflows.chips import SETTINGS_FOR_A_SCORE
from ..workflows.images import own_classes
from .ablation_report import Ablation
from .baselines import Answers, Task, host_only, rivals
from .paired import FOLDS, fold, has_test_part, paired_interval
from .runs import Keep, Progress, Run, spread
from .table import Row, Table
from .trials import Trial, check_rebuildable, rebuilt

_SCORES = ("accuracy", "balanced_accuracy", "macro_f1")
_COLUMNS = (
    *("variant", "parameters", "settings", *_SCORES, "difference", "low", "high", "verdict"),
    *("runs", "steps", "images", "scored_on", "network", "note"),
)


def ablation(
    model: QCNNClassifier,
    data: Dataset,
    hardware: HardwareSource | None = None,
    lowering: str | None = None,
    *,
    runs: int = 5,
    steps: int | None = None,
    limit: int | None = None,
    class_weight: str | None = None,
    seed: int = 0,
    keep: Keep = None,
    progress: Progress = None,
) -> Table:
    """Retrain the model's architecture, variants that each lack one thing, and classical baselines, and compare them.

    Args:
        model: Gives the architecture, the classes, the device and the chip. Its weights play no part.
        data: Labelled images. A source's own test part is kept. Other data is cross-validated in five folds.
        hardware: The virtual chip to compare on. The default is the model's, or else the simulator.
        lowering: The default is the model's, or else the chip's.
        runs: How many times each variant is trained.
        steps: The training steps. The default is `Recipe.choose`'s.
        limit: The most test images in a run. The default is all, or on a chip as many as take 600,000 settings.
        class_weight: With "balanced", every variant is trained so that each class weighs the same.
        seed: Draws the folds, and is the first run's seed.
        keep: A file for finished runs. The same call again takes them from it.
        progress: Called with the trainings done and the trainings in all.

    Returns:
        A row for each `variant`, the model first. It has the means over the runs of `parameters`, `accuracy`,
        `balanced_accuracy` and `macro_f1`, and the most `settings` per image. `difference` is the variant's accuracy
        minus the model's, with the `low` and `high` ends of its 95% interval. `verdict` says that the variant is
        "better" or "worse" than the model, or "cannot tell". `runs`, `steps`, the different test `images`, `scored_on`
        and `network` say what was measured. A variant that cannot apply has None for these, and its `note` gives the
        reason. The model's `note` says what input they all get, what its host computes, and whether the study was
        cut short.
    """
    check_rebuildable(model)
    runs, seed = whole_number("runs", runs, 2, 1000), whole_number("seed", seed, 0, limits.SEED)
    data = own_classes(model, data)
    if len(set(data.targets(model.class_names))) < 2:
        raise InputError(f"Expected images of two classes or more; the data has {len(data.classes())}.")
    variants = photonic_variants(Trial(model, seed, steps, class_weight), hardware, lowering)
    trials = {name: variant for name, variant in variants.items() if isinstance(variant, Trial)}
    trial, first = trials["model"], fold(data, seed, 0, None).train
    chip, steps = choose_chip(trial.like), trial.recipe(len(first)).steps
    way = LOWERINGS[chip.lowering]
    settings = {name: way.settings(each.like.program) for name, each in trials.items()}
    if limit is None and not (way.feed_forward or way.shared):
        limit = max(SETTINGS_FOR_A_SCORE // max(settings.values()), 1)

    jobs: list[Run] = []
    for run in range(runs):  # Each worker splits the data itself, so that it is held only once.
        jobs += [(_photonic, name, each, data, run, limit) for name, each in trials.items()]
        jobs.append((_classical, trial, data, run, limit))
    results: dict[str, list[Row]] = {name: [] for name in (*variants, "host only")}
    for found in spread(jobs, keep, progress):
        for name, result in found.items():
            results.setdefault(name, []).append(result)

    place, visibility = f"virtual {chip.hardware.name} ({chip.lowering})", trial.indistinguishability
    if trial.like.trained_for is None:
        place = "simulator" if visibility == 1 else f"simulator at indistinguishability {visibility:g}"
    overlap, table = 0 if has_test_part(data) else 1 / (FOLDS - 1), Ablation()
    for name, own in results.items():
        row = _means(own) | {"settings": settings.get(name, 0)} if own else {"note": variants[name]}
        if name in trials:
            like = trials[name].like
            network = f"{stages_text(like.program.stages)} at {'×'.join(map(str, like.input_shape))}"
            row |= {"steps": steps, "scored_on": place, "network": network}
        if name == "model":
            row["note"] = _caveats(trial, first, runs)
        elif own:
            row |= _difference(own, results["model"], overlap)
        table.append(dict.fromkeys(_COLUMNS) | row | {"variant": name})
    return table


def _photonic(name: str, trial: Trial, data: Dataset, run: int, limit: int | None) -> dict[str, Row]:
    """The result of one variant. The model's run also gives that of its host, which uses its angles."""
    parts, trial = fold(data, trial.seed, run, limit), trial.of_run(run)
    (model, _), task = trial.trained(parts), Task.of(trial, parts)
    if model.trained_for is not None:
        model.backend = chip_backend(model, parts.test, seed=trial.seed)
    trained = sum(parameter.numel() for parameter in model.parameters() if parameter.requires_grad)
    answers = Answers(logits(model, parts.test.batch()).argmax(1).numpy(), trained, len(parts.train))
    host = {"host only": _result(host_only(model, task), task)} if name == "model" else {}
    return {name: _result(answers, task)} | host


def _classical(trial: Trial, data: Dataset, run: int, limit: int | None) -> dict[str, Row]:
    task = Task.of(trial.of_run(run), fold(data, trial.seed, run, limit)).as_input_of(trial.like)
    return {name: _result(rival(task), task) for name, rival in rivals(trial.like).items()}


def _result(answers: Answers, task: Task) -> Row:
    """One run's scores, the names of its test images, and which of those it got right."""
    from sklearn.metrics import f1_score

    targets, used, given = task.test.targets(task.class_names), answers.trained_on, len(task.train)
    return Scores.of(confusion(targets, answers.predicted, len(task.class_names)))._asdict() | {
        "macro_f1": f1_score(targets, answers.predicted, average="macro", zero_division=0),
        "parameters": answers.parameters,
        "tested": task.test.origins.tolist(),
        "right": (answers.predicted == targets).astype(int).tolist(),
        "note": f"It was trained on {used:,} of the {given:,} training images." if used < given else "",
    }


def _means(results: list[Row]) -> Row:
    """A variant's row, from the result of each run."""
    return {name: fmean(run[name] for run in results) for name in _SCORES} | {
        "parameters": round(fmean(run["parameters"] for run in results)),
        "runs": len(results),
        "images": len({image for run in results for image in run["tested"]}),
        "scored_on": "host",
        "note": results[0]["note"],
    }


def _difference(variant: list[Row], model: list[Row], overlap: float) -> Row:
    """A variant's accuracy minus the model's, with its interval and its verdict."""
    gains = [np.subtract(own["right"], ours["right"]) for own, ours in zip(variant, model, strict=True)]
    difference, low, high = paired_interval(gains, [np.array(run["tested"]) for run in model], overlap)
    verdict = "worse" if high < 0 else "better" if low > 0 else "cannot tell"
    return {"difference": difference, "low": low, "high": high, "verdict": verdict}


def _caveats(trial: Trial, train: Dataset, runs: int) -> str:
    """What a reader must know before trusting any verdict of the study."""
    model, steps, usual_steps = trial.untrained(), trial.steps, trial._replace(steps=None).recipe(len(train)).steps
    inputs = ["each row" if model.columns else "each image", *["less its background"] * model.subtracts_background]
    if model.dim_common_image(train.batch()):
        inputs.append(f"with the common image dimmed to {model.common_light:.0%} of the light")
    inputs.append("centred and scaled by the training data" if model.program.phases else "at unit norm")
    notes = [f"Every variant and baseline gets the same input: {', '.join(inputs)}."]
    if model.trained_for is not None and LOWERINGS[model.trained_for.lowering].front_on_host:
        notes.append("The host computes every stage before the dense one.")
    if steps and steps < usual_steps:
        notes.append(f"Training took {steps:,} of the usual {usual_steps:,} steps, so longer training may differ.")
    if runs < FOLDS:
        notes.append(f"With fewer than {FOLDS} runs, the widths of the intervals are erratic.")
    return " ".join(notes)


def photonic_variants(trial: Trial, hardware: HardwareSource | None, lowering: str | None) -> dict[str, Trial | str]:
    """Each variant of a trial by its name, the model first, or the reason why it cannot apply."""
    model = trial.like
    chip, stages = choose_chip(model, hardware, lowering), model.program.stages
    # As in `evaluate`, the simulator stands in for feed-forward, and for a remembered chip that is too small.
    feed_forward, too_small = LOWERINGS[chip.lowering].feed_forward, misfit(model, *chip)
    if too_small and (hardware is not None or lowering is not None):
        raise HardwareError(too_small)
    virtual, own = not (feed_forward or too_small), chip.hardware.noise.indistinguishability

    def built(others: Sequence[Stage], indistinguishability: float = own) -> Trial:
        noise = chip.hardware.noise.model_copy(update={"indistinguishability": indistinguishability})
        like = rebuilt(model, stages=others)
        like.trained_for = None
        if virtual:
            like.trained_for = TrainedFor(chip.hardware.model_copy(update={"noise": noise}), chip.lowering)
            fitted_circuit(like.program, *chip)
        return trial._replace(like=like, indistinguishability=indistinguishability)

    def changed(others: Sequence[Stage], lack: str) -> Trial | str:
        try:
            return lack if tuple(others) == stages else built(others)
        except HardwareError as error:  # Its advice is for a network that the user chose.
            return f"It does not fit the chip. {error.args[0]}"
        except InputError as error:
            return f"Its stages cannot be built. {error}"

    # Without a pool, or without injection, there is only one record of clicks, and so one mesh.
    one_mesh = [replace(stage, per_click=False) if isinstance(stage, QDense) else stage for stage in stages]
    no_conv = [stage for stage in stages if not isinstance(stage, QConv)]
    no_pool = [stage for stage in one_mesh if not isinstance(stage, QPool | QMerge)]
    no_injection = [replace(stage, inject=False) if isinstance(stage, QPool) else stage for stage in one_mesh]
    variants: dict[str, Trial | str] = {
        "model": built(stages),
        "distinguishable": built(stages, 0.0) if own else "The chip's photons are distinguishable already.",
        "frozen": built(stages)._replace(frozen=True),
        "no conv": changed(no_conv, "The model has no QConv."),
        "no pool": changed(no_pool, "The model has no QPool or QMerge."),
        "no injection": changed(no_injection, "The model has no QPool that injects photons."),
        "one mesh": changed(one_mesh, "The model has one dense mesh already, without per_click."),
    }
    has_groups = isinstance(model.layers.Readout, DetectorGroups)
    has_own_mesh = any(isinstance(stage, QDense) and not isinstance(stage.mesh, str) for stage in stages)
    if has_groups:
        variants["frozen"] = "Detector groups have no weights, so nothing would be left to train."
    if (has_groups or has_own_mesh) and isinstance(variants["no pool"], Trial):
        variants["no pool"] = "The model's mesh or detector groups are written for the modes that its pools leave."
    return variants
