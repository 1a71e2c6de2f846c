"""Which network? Short runs rank the candidates on validation images, and the best is trained in full."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import torch

from .._support import limits
from .._support.display import View
from ..backends import Simulator
from ..backends.config import HardwareSource
from ..chip.hardware import Hardware, load_hardware
from ..data import Dataset
from ..data.pixels import Size
from ..errors import InputError, argument, counted, whole_number
from ..lowerings import LOWERINGS
from ..model import QCNNClassifier
from ..network.stages import QPhase, stages_text
from ..training import logits, pick_device
from ..workflows import Score, Split, chip_backend, new_model, score, score_for_chip, split
from ..workflows.images import scorable_split
from .baselines import Task, linear
from .candidates import Candidate, for_chip, for_simulator
from .runs import Keep, Progress, spread
from .table import Row, Table, adds_to_accuracy
from .trials import Trial

_MOST_TRAINING, _MOST_VALIDATION = 8000, 2000
"""The short runs take at most this many images. On a chip, fewer validation images are each run several times."""

_SHORT_STEPS = 800

_BEST = 5
_SHOWN = {
    "validation_accuracy": "Accuracy",
    "validation_balanced_accuracy": "Balanced",
    "settings": "Settings",
    "jobs_per_100_images": "Jobs/100",
    "lowering": "Lowering",
    "size": "Size",
    "stages": "Stages",
}


class Ranking(Table):
    """The candidates, best first. It shows only the best few."""

    def _view(self) -> View:
        names = [name for name in _SHOWN if self[0][name] not in (None, "simulator")]
        names = [name for name in names if "balanced" not in name or adds_to_accuracy(self, "validation_")]
        cells = [[format(row[name], ".1%" if "accuracy" in name else "") for name in names] for row in self[:_BEST]]
        return View([_SHOWN[name] for name in names], cells, [f"The best {len(cells)} of {len(self)} candidates."])


@dataclass(frozen=True, eq=False)
class Design:
    """What a search found.

    Attributes:
        model: The winner, trained in full, on the CPU and ready to save.
        candidates: Best first, rows of `size`, `stages`, `lowering`, `modes`, `settings`, `jobs_per_100_images`,
            `parameters`, `validation_accuracy`, `validation_balanced_accuracy` and `validation_loss`.
        validation_images: How many images ranked them.
        greyed: Whether the images had colour, which was turned to grey.
        test: The winner on the test images, on the ideal simulator.
        test_on_chip: The same on the virtual chip, with the default samples. None without hardware.
        frozen: The accuracy of the same network if only its readout is trained: on the virtual chip, if there is one.
        logistic_regression: Its accuracy on the same input.
    """

    model: QCNNClassifier
    candidates: Table
    validation_images: int
    greyed: bool
    test: Score
    test_on_chip: Score | None
    frozen: float
    logistic_regression: float


def design(
    data: Dataset | Callable[[Size], Dataset],
    hardware: HardwareSource | None = None,
    settings: int = 4,
    *,
    lowering: str | None = None,
    size: Size | None = None,
    steps: int | None = None,
    class_weight: str | None = None,
    seed: int = 0,
    device: str = "cpu",
    keep: Keep = None,
    progress: Progress = None,
) -> Design:
    """Search image sizes, tiles, stage lists and lowerings. The test images play no part in the choice.

    Args:
        data: A labelled table, which is tried as phases, or images, or a function that loads them at a (height, width).
        hardware: The chip that the network must fit. Without one, the search is for the simulator.
        settings: The most that one image may take on that chip.
        lowering: Try only this one.
        size: Try only this (height, width).
        steps: For the winner. The default is `Recipe.choose`'s. The short runs take at most 800.
        class_weight: With "balanced", each class weighs the same in training, and balanced accuracy ranks.
        seed: Draws the split, the angles, the batches and the chips' errors.
        device: Where to train.
        keep: A file for finished runs. The same call again takes them from it.
        progress: Called with the runs done and the runs in all.

    Examples:
        >>> from qcnn_photonic.data import load
        >>> found = design(load("bas"), "ascella", settings=1, lowering="routed", size=(4, 4), steps=20)
        >>> found.model.trained_for.lowering, found.candidates[0]["settings"]
        ('routed', 1)
    """
    chip, where = None if hardware is None else load_hardware(hardware), pick_device(device)
    load = data.resampled if isinstance(data, Dataset) else data
    size = size or (data.size if isinstance(data, Dataset) and data.columns else None)
    first = load(size or (8, 8))
    stored = data.size if isinstance(data, Dataset) else first.stored_size
    signal = stored if stored and min(stored) == 1 < max(stored) else None
    tried = _candidates(chip, settings, lowering, size and first.size, first, signal)

    # A split is drawn from the pixels. So it is drawn once, and every other size takes the same images by name.
    parts = scorable_split(first, seed, validation=0.2)
    assert parts.validation is not None
    names = parts.train.sample(_MOST_TRAINING).origins, parts.validation.sample(_MOST_VALIDATION).origins

    @cache
    def short_split(size: Size) -> Split:
        images = load(size)
        train, held = (images.subset(np.isin(images.origins, part)) for part in names)
        return Split(train, held, {}, True)

    def trial(candidate: Candidate) -> Trial:
        like = new_model(short_split(candidate.size).train, candidate.stages).to(where)
        like.trained_for = candidate.chip
        return Trial(like, seed, steps, class_weight)

    advance = progress and (lambda done, total: progress(done, total + 1))  # The winner comes last.
    rows = spread([(_validated, trial(each), short_split(each.size)) for each in tried], keep, advance)
    measure = "validation_balanced_accuracy" if class_weight else "validation_accuracy"
    ranked = sorted(zip(tried, rows, strict=True), key=lambda each: (-each[1][measure], each[1]["validation_loss"]))
    best, table = ranked[0][0], Ranking(row for _, row in ranked)

    images = load(best.size)
    final = split(replace(images, test=np.isin(images.origins, parts.test.origins)), seed)
    [(frozen, regression)] = spread([(_yardsticks, trial(best), final)], keep, None)
    model = trial(best).trained(final)[0].cpu()
    on_chip = None if chip is None else score_for_chip(model, final.test, seed)
    model.backend, model.resample = Simulator(), not model.columns
    test = score(model, final.test)
    return Design(model, table, len(names[1]), first.greyed, test, on_chip, frozen, regression)


def _validated(trial: Trial, parts: Split) -> Row:
    """Train a candidate briefly from one start, and give its row. The test part holds the validation images."""
    steps = min(trial.recipe(len(parts.train)).steps, _SHORT_STEPS)
    model, held = trial._replace(steps=steps, restarts=1).trained(parts)[0].cpu(), parts.test
    chip, name = model.trained_for or (None, "simulator")
    modes, settings, jobs = model.program.dense.modes, None, None
    if chip is not None:
        way, model.backend = LOWERINGS[name], chip_backend(model, held, seed=trial.seed)
        modes, settings = way.circuit(model.program, chip).modes, way.settings(model.program)
        if not way.feed_forward:  # For feed-forward, the simulator stands in.
            jobs = model.backend.plan(model, held.batch()[np.arange(100) % len(held)]).jobs
            held = held.subset(np.tile(np.arange(len(held)), _MOST_VALIDATION // len(held)))
    scores, targets = score(model, held), torch.from_numpy(held.targets(model.class_names))
    return {
        "size": "×".join(map(str, model.input_shape)),
        "stages": stages_text(model.program.stages),
        "lowering": name,
        "modes": modes,
        "settings": settings,
        "jobs_per_100_images": jobs,
        "parameters": sum(parameter.numel() for parameter in model.parameters()),
        "validation_accuracy": scores.accuracy,
        "validation_balanced_accuracy": scores.balanced_accuracy,
        "validation_loss": torch.nn.functional.cross_entropy(logits(model, held.batch()), targets).item(),
    }


def _yardsticks(trial: Trial, parts: Split) -> tuple[float, float]:
    """The test accuracies with random angles and a trained readout, and of logistic regression on the same input."""
    (model, _), task = trial._replace(frozen=True).trained(parts), Task.of(trial, parts).as_input_of(trial.like)
    frozen = score_for_chip(model, parts.test, trial.seed) if model.trained_for else score(model, parts.test)
    return frozen.accuracy, linear(task).accuracy(task)


def _candidates(
    chip: Hardware | None, settings: int, lowering: str | None, size: Size | None, data: Dataset, signal: Size | None
) -> list[Candidate]:
    if chip is None and lowering is not None:
        raise InputError(f"{argument('lowering')} is for a chip. Pass {argument('hardware')} too, or leave it out.")
    if chip is not None and data.channels > 1:
        raise InputError(f"The search for a chip takes grey images. Leave out the colour, or {argument('hardware')}.")
    settings = whole_number("settings", settings, 1, limits.SETTINGS)
    found = for_chip(chip, settings, lowering, size, signal) if chip else for_simulator(size, data.channels, signal)
    if data.columns:  # Amplitudes would lose a row's scale and sign.
        found = [each for each in found if isinstance(each.stages[0], QPhase)]
    if not found:
        room = f"{chip.name}'s {chip.modes} modes in {counted(settings, 'setting')}" if chip else "these images"
        raise InputError(
            f"No candidate fits {room}. Leave {argument('size')} and {argument('lowering')} to the search, or on a "
            f"chip allow more {argument('settings')}."
        )
    return found
