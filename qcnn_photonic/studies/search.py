"""Which network? Short runs rank the candidates on validation images, and the best is trained in full."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._support import limits
from ..backends import Simulator
from ..backends.config import HardwareSource
from ..chip.hardware import Hardware, load_hardware
from ..data import Dataset
from ..data.pixels import Size
from ..errors import InputError, argument, counted, whole_number
from ..model import QCNNClassifier, TrainedFor
from ..training import Recipe, pick_device
from ..workflows import Score, new_model, score, score_for_chip, split, train
from ..workflows.images import scorable_split
from .candidates import Candidate, for_chip, for_other_chip, for_simulator
from .retraining import How, fresh_copy
from .runs import Keep, Progress, Table, spread
from .trials import frozen_accuracy, linear_accuracy, validated

_MOST_TRAINING, _MOST_VALIDATION = 8000, 2000
"""The short runs take at most this many images."""

_SHORT_STEPS = 800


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
        other_chip: After a full search for Ascella or Belenos, the best such row for the other of the two, with its
            name as `chip`, among networks whose settings take about as long as `settings` do here. Otherwise None.
    """

    model: QCNNClassifier
    candidates: Table
    validation_images: int
    greyed: bool
    test: Score
    test_on_chip: Score | None
    frozen: float
    logistic_regression: float
    other_chip: dict[str, Any] | None = None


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
        data: Labelled images, or a function that loads them at a given (height, width).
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
    chip, how = None if hardware is None else load_hardware(hardware), How.checked(seed, steps, class_weight)
    load, where = data.resampled if isinstance(data, Dataset) else data, pick_device(device)
    first = load(size or (8, 8))
    stored = data.size if isinstance(data, Dataset) else first.stored_size
    signal = stored if stored and min(stored) == 1 < max(stored) else None
    candidates = _candidates(chip, settings, lowering, None if size is None else first.size, first.channels, signal)
    tried = [(each, chip) for each in candidates]
    if chip is not None and lowering is None and size is None:
        tried += for_other_chip(chip, settings, signal)

    # A split is drawn from the pixels. So it is drawn once, and every other size takes the same images by name.
    parts = scorable_split(first, seed, validation=0.2)
    assert parts.validation is not None
    names = parts.train.sample(_MOST_TRAINING).origins, parts.validation.sample(_MOST_VALIDATION).origins
    by_size = {}
    for own in dict.fromkeys(each.size for each, _ in tried):
        images = first if own == first.size else load(own)
        by_size[own] = [images.subset(np.isin(images.origins, part)) for part in names]

    def phase(before: int) -> Progress:
        return progress and (lambda done, _: progress(before + done, len(tried) + 3))  # The winner comes last.

    def built(candidate: Candidate, its_chip: Hardware | None) -> QCNNClassifier:
        model = new_model(by_size[candidate.size][0], candidate.stages).to(where)
        model.trained_for = TrainedFor(its_chip, candidate.lowering) if its_chip and candidate.lowering else None
        return model

    short = how._replace(steps=min(steps or _SHORT_STEPS, _SHORT_STEPS))
    rows = spread([(validated, built(each, own), *by_size[each.size], short) for each, own in tried], keep, phase(0))
    measure = "validation_balanced_accuracy" if how.balanced else "validation_accuracy"
    ranked = sorted(range(len(rows)), key=lambda i: (-rows[i][measure], rows[i]["validation_loss"]))
    order = [i for i in ranked if i < len(candidates)]
    others = ({"chip": other.name} | rows[i] for i in ranked if (other := tried[i][1]) and i >= len(candidates))
    best = candidates[order[0]]

    images = load(best.size)
    final = split(replace(images, test=np.isin(images.origins, parts.test.origins)), seed)
    like = built(best, chip)
    runs = [(function, like, final.train, final.test, how) for function in (frozen_accuracy, linear_accuracy)]
    frozen, linear = spread(runs, keep, phase(len(tried)))
    model = fresh_copy(like, seed)
    train(model, final, Recipe.choose(model, len(final.train), seed, steps=steps), class_weight=class_weight)
    on_chip = None if chip is None else score_for_chip(model.cpu(), final.test, seed)
    model.backend, model.resample = Simulator(), True
    table, test = [rows[i] for i in order], score(model.cpu(), final.test)
    return Design(model, table, len(names[1]), first.greyed, test, on_chip, frozen, linear, next(others, None))


def _candidates(
    chip: Hardware | None, settings: int, lowering: str | None, size: Size | None, channels: int, signal: Size | None
) -> list[Candidate]:
    if chip is None and lowering is not None:
        raise InputError(f"{argument('lowering')} is for a chip. Pass {argument('hardware')} too, or leave it out.")
    if chip is not None and channels > 1:
        raise InputError(f"The search for a chip takes grey images. Leave out the colour, or {argument('hardware')}.")
    settings = whole_number("settings", settings, 1, limits.SETTINGS)
    found = for_simulator(size, channels, signal) if chip is None else for_chip(chip, settings, lowering, size, signal)
    if not found:
        ways = {
            f"leave {argument('size')} to the search": size is not None,
            f"leave {argument('lowering')} to the search": lowering is not None,
            f"allow more {argument('settings')}": chip is not None,
        }
        where = (
            "these images"
            if chip is None
            else f"{chip.name}'s {chip.modes} modes in {counted(settings, 'setting')} per image"
        )
        raise InputError(f"No candidate fits {where}. Try to {', or '.join(way for way in ways if ways[way])}.")
    return found
