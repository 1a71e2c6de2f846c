"""The same training from several seeds."""

import copy
from itertools import pairwise

import numpy as np

from .._support import limits
from ..backends import Simulator
from ..data import Dataset
from ..errors import whole_number
from ..model import QCNNClassifier
from ..training import Recipe, fit_seeds
from ..training.devices import device_of
from ..workflows import score, score_for_chip
from ..workflows.images import own_classes, split_three_ways
from .retraining import check_rebuildable, fresh_copy
from .runs import Keep, Progress, Table, spread


def seeds(
    model: QCNNClassifier,
    data: Dataset,
    *,
    runs: int = 4,
    steps: int | None = None,
    seed: int = 0,
    keep: Keep = None,
    progress: Progress = None,
) -> Table:
    """Train the model's architecture afresh from several seeds, on one split, as `train` would.

    Args:
        model: Gives the architecture, the device, the chip to train for and, on its own data, the test images.
        data: Labelled images. A fifth of the training part is set aside for validation.
        runs: The number of seeds.
        steps: The training steps. The default is `Recipe.choose`'s.
        seed: Draws the split, and is the first run's seed.
        keep: A file for finished runs. The same call again takes them from it.
        progress: Called with the runs done and the runs in all.

    Returns:
        About 20 rows for each `seed`: the `step`, the mean `training_loss` since the row before, `validation_loss`,
        `validation_accuracy`, and the run's final `test_accuracy` on the ideal simulator. A model that was trained
        for a chip also has `chip_accuracy`, on the virtual one.
    """
    check_rebuildable(model)
    model = copy.copy(model)
    model.seen = None  # The new models have seen nothing, so no test image is dropped for this one's sake.
    parts, runs = split_three_ways(own_classes(model, data), seed, model), whole_number("runs", runs, 2, 1000)
    each = [(seed + run) % (limits.SEED + 1) for run in range(runs)]
    groups = [each] if device_of(model).type == "cuda" else [[one] for one in each]  # One process holds the GPU.
    found = spread(
        [(_curves, model, parts.train, parts.validation, parts.test, steps, g) for g in groups], keep, progress
    )
    return [row for rows in found for row in rows]


def _curves(
    like: QCNNClassifier, train: Dataset, validation: Dataset, test: Dataset, steps: int | None, seeds: list[int]
) -> Table:
    """The rows of some seeds."""
    models, names = [fresh_copy(like, seed) for seed in seeds], like.class_names
    recipes = [Recipe.choose(model, len(train), seed, steps=steps) for model, seed in zip(models, seeds, strict=True)]
    held = validation.batch(), validation.targets(names)
    histories, rows = fit_seeds(models, train.batch(), train.targets(names), recipes, validation=held), []
    for seed, model, history in zip(seeds, models, histories, strict=True):
        scores = {}
        if model.trained_for is not None:
            scores["chip_accuracy"] = score_for_chip(model, test, seed).accuracy
        model.backend = Simulator()
        scores["test_accuracy"] = score(model, test).accuracy
        stretches = pairwise([0, *(point.step for point in history.validation)])
        rows += [
            {
                "seed": seed,
                "step": end,
                "training_loss": float(np.mean(history.final[start:end])),
                "validation_loss": point.loss,
                "validation_accuracy": point.accuracy,
            }
            | scores
            for (start, end), point in zip(stretches, history.validation, strict=True)
        ]
    return rows
