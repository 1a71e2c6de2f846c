"""What the photons contribute: a model beside its variants and classical baselines, on the same splits and seeds."""

from typing import Any, NamedTuple

import numpy as np

from ..backends.config import HardwareSource
from ..data import Dataset
from ..errors import InputError, whole_number
from ..lowerings import LOWERINGS
from ..model import QCNNClassifier
from ..network.stages import stages_text
from ..training import Recipe, Scores, confusion, logits
from ..workflows import chip_backend, choose_chip
from ..workflows.chips import SETTINGS_FOR_A_SCORE
from ..workflows.images import own_classes
from . import baselines
from .baselines import Answers, Task
from .folds import FOLDS, fold, has_test_part
from .host import host_only
from .paired import paired_interval
from .retraining import How, check_rebuildable, fresh_copy, rebuilt, retrained
from .runs import Keep, Progress, Run, Table, spread
from .variants import Variant, photonic_variants

_CLASSICAL = ("linear", "mlp", "quadratic", "cnn")
_FIGURES = ("parameters", "settings", "accuracy", "balanced_accuracy", "macro_f1", "difference", "low", "high")
_METHOD = ("verdict", "runs", "steps", "images", "scored_on", "network")


class _Tested(NamedTuple):
    """One run's test images, by their names and classes, and the number of its training images."""

    origins: np.ndarray
    targets: np.ndarray
    trained_on: int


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
    runs, how = whole_number("runs", runs, 2, 1000), How.checked(seed, steps, class_weight)
    data, variants = own_classes(model, data), photonic_variants(model, hardware, lowering)
    if len(set(data.targets(model.class_names))) < 2:
        raise InputError(f"Expected images of two classes or more; the data has {len(data.classes())}.")
    networks = {name: variant for name, variant in variants.items() if not isinstance(variant, str)}
    like, indistinguishability, _ = networks["model"]
    chip = choose_chip(like)
    way = LOWERINGS[chip.lowering]
    settings = {name: way.settings(network.model.program) for name, network in networks.items()}
    if limit is None and not (way.feed_forward or way.shared):
        limit = max(SETTINGS_FOR_A_SCORE // max(settings.values()), 1)

    tested, jobs, dims = [], list[Run](), False
    for run in range(runs):
        train, test = fold(data, seed, run, limit)
        tested.append(_Tested(test.origins, test.targets(model.class_names), len(train)))
        dims = dims or rebuilt(like, 0).dim_common_image(train.batch())
        trial = data, how, run, limit  # Each worker splits the data itself, so that it is held only once.
        jobs += [(_photonic, name, network, *trial) for name, network in networks.items()]
        jobs += [(_classical, name, like, *trial) for name in _CLASSICAL]
    answers: dict[str, list[Answers]] = {}
    for found in spread(jobs, keep, progress):
        for name, fields in found.items():
            answers.setdefault(name, []).append(Answers(*fields))

    overlap = 0 if has_test_part(data) else len(data) / np.mean([run.trained_on for run in tested]) - 1
    images = len(np.unique(np.concatenate([run.origins for run in tested])))
    simulator = "simulator" + (f" at indistinguishability {indistinguishability:g}" if indistinguishability < 1 else "")
    place = simulator if like.trained_for is None else f"virtual {chip.hardware.name} ({chip.lowering})"
    usual_steps = Recipe.choose(fresh_copy(like, seed), tested[0].trained_on).steps
    table = []
    for name in (*variants, "host only", *_CLASSICAL):
        row: dict[str, Any] = {"variant": name} | dict.fromkeys((*_FIGURES, *_METHOD))
        if name in answers:
            row |= _scores(answers[name], tested, model.num_classes)
            row |= {"settings": settings.get(name, 0), "runs": runs, "images": images, "scored_on": "host"}
            if name in networks:
                row |= {"steps": steps or usual_steps, "scored_on": place, "network": _written(networks[name].model)}
            if name != "model":
                row |= _difference(answers[name], answers["model"], tested, overlap)
        table.append(row | {"note": _subsample(answers[name], tested) if name in answers else variants[name]})
    table[0]["note"] = _caveats(like, dims, runs, steps or usual_steps, usual_steps)
    return table


def _task(like: QCNNClassifier, data: Dataset, how: How, run: int, limit: int | None) -> Task:
    train, test = fold(data, how.seed, run, limit)
    recipe = Recipe.choose(like, len(train), how.of_run(run).seed, steps=how.steps)
    return Task(train, test, like.class_names, recipe, how.balanced)


def _photonic(name: str, variant: Variant, data: Dataset, how: How, run: int, limit: int | None) -> dict[str, Answers]:
    """The answers of one variant. The model's run also gives those of its host, which uses its angles."""
    like, indistinguishability, frozen = variant
    task = _task(like, data, how, run, limit)
    model = retrained(like, task.train, how.of_run(run), frozen=frozen, indistinguishability=indistinguishability)
    if model.trained_for is not None:
        model.backend = chip_backend(model, task.test, seed=task.recipe.seed)
    predicted = logits(model, task.test.batch()).argmax(1).tolist()
    trained = sum(parameter.numel() for parameter in model.parameters() if parameter.requires_grad)
    found = {name: Answers(predicted, trained, len(task.train))}
    return found | {"host only": host_only(model, task)} if name == "model" else found


def _classical(name: str, like: QCNNClassifier, *trial: Any) -> dict[str, Answers]:
    task = _task(like, *trial).as_input_of(like)
    if name == "mlp":
        return {name: baselines.mlp(task, sum(parameter.numel() for parameter in like.parameters()))}
    return {name: getattr(baselines, name)(task)}


def _scores(answers: list[Answers], tested: list[_Tested], classes: int) -> dict[str, Any]:
    """A variant's size and scores, as means over the runs."""
    from sklearn.metrics import f1_score

    found = []
    for own, run in zip(answers, tested, strict=True):
        scores = Scores.of(confusion(run.targets, np.array(own.predicted), classes))
        macro_f1 = f1_score(run.targets, own.predicted, average="macro", zero_division=0)
        found.append((own.parameters, scores.accuracy, scores.balanced_accuracy, macro_f1))
    parameters, accuracy, balanced, macro_f1 = np.mean(found, 0).tolist()
    return {"parameters": round(parameters), "accuracy": accuracy, "balanced_accuracy": balanced, "macro_f1": macro_f1}


def _difference(answers: list[Answers], model: list[Answers], tested: list[_Tested], overlap: float) -> dict[str, Any]:
    """A variant's accuracy minus the model's, with its interval and its verdict."""
    gains = [
        np.equal(own.predicted, run.targets).astype(int) - np.equal(ours.predicted, run.targets)
        for own, ours, run in zip(answers, model, tested, strict=True)
    ]
    difference, low, high = paired_interval(gains, [run.origins for run in tested], overlap)
    verdict = "worse" if high < 0 else "better" if low > 0 else "cannot tell"
    return {"difference": difference, "low": low, "high": high, "verdict": verdict}


def _subsample(answers: list[Answers], tested: list[_Tested]) -> str:
    """A note if a baseline did not take all the training images."""
    used, given = answers[0].trained_on, tested[0].trained_on
    return f"It was trained on {used:,} of the {given:,} training images." if used < given else ""


def _written(model: QCNNClassifier) -> str:
    return f"{stages_text(model.program.stages)} at {'×'.join(map(str, model.input_shape))}"


def _caveats(model: QCNNClassifier, dims: bool, runs: int, steps: int, usual_steps: int) -> str:
    """What a reader must know before trusting any verdict of the study."""
    dimming = f"with the common image dimmed to {model.common_light:.0%} of the light"
    stages = ["each image", *["less its background"] * model.subtracts_background, *[dimming] * dims, "at unit norm"]
    notes = [f"Every variant and baseline gets the same input: {', '.join(stages)}."]
    if model.trained_for is not None and LOWERINGS[model.trained_for.lowering].front_on_host:
        notes.append("The host computes every stage before the dense one.")
    if steps < usual_steps:
        notes.append(f"Training took {steps:,} of the usual {usual_steps:,} steps, so longer training may differ.")
    if runs < FOLDS:
        notes.append(f"With fewer than {FOLDS} runs, the widths of the intervals are erratic.")
    return " ".join(notes)
