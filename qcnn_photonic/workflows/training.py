"""From labelled data to a trained model."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import nn

from .. import presets
from .._support import limits
from .._support.seeding import seeded
from ..backends import Simulator
from ..backends.requests import running_on
from ..data import Dataset
from ..errors import InputError, argument, brief, whole_number
from ..lowerings import LOWERINGS
from ..model import QCNNClassifier
from ..network.stages import Stage
from ..simulator import State
from ..training import History, Recipe, balanced_weights, fit, logits
from ..training.scores import temperature
from .images import Split


def new_model(
    data: Dataset, stages: Sequence[Stage] | str | None = None, seed: int = 0, preset: str | None = None
) -> QCNNClassifier:
    """An untrained model for the shape, the colour and the classes of `data`.

    Args:
        data: Labelled images.
        stages: As for `QCNNClassifier`. A table is written as phases by default.
        seed: Draws the first angles. torch's own generator is left as it was.
        preset: The name of a preset, in place of `stages`. The data must have its size.
    """
    names = data.classes()
    if len(names) < 2:
        raise InputError(f"Expected two classes or more; the data has {len(names)}.")
    if data.stored_size and min(data.stored_size) == 1 < min(data.size):
        width = data.size[1]
        raise InputError(
            f"These are signals of {max(data.stored_size):,} values, which {data.size[0]}×{width} would stretch to an "
            f"image. Keep them a line: leave out any {argument('preset')}, and pass {argument('size', (1, width))} and "
            f"{argument('stages', 'QDense(bunching=False)')}, with {argument('hardware')} to train for a chip."
        )
    if stages is None and data.columns is not None:
        stages = presets.table_stages(len(data.columns))
    with seeded(whole_number("seed", seed, 0, limits.SEED)):
        if preset is None:
            model = QCNNClassifier(data.size, len(names), stages, channels=data.channels)
        else:
            model = presets.preset(preset, len(names), (data.channels, *data.size))
    model.class_names, model.columns = names, None if data.columns is None else list(data.columns)
    return model if data.columns is None else model.double()


def cut_to_classes(model: QCNNClassifier, data: Dataset) -> None:
    """Leave a trained model only the classes of `data`, so that its score on them is the score of all that it does."""
    rows = np.unique(data.targets(model.class_names)).tolist()
    if len(rows) == model.num_classes:
        return
    readout = model.layers.Readout
    if len(rows) < 2 or not isinstance(readout, nn.Linear):
        raise InputError(f"Expected two {argument('classes')} or more, and a model with a linear readout to cut.")
    readout.weight, readout.bias = (nn.Parameter(each.detach()[rows]) for each in (readout.weight, readout.bias))
    readout.out_features = model.num_classes = len(rows)
    model.class_names = [model.class_names[row] for row in rows]


def settings_for_dimming(model: QCNNClassifier, x: np.ndarray) -> tuple[float, float]:
    """The mean settings for an image as it is, and as the model prepares it, under "routed", where its rank counts.

    Both are zero for a model that cannot run so, or that is trained for another lowering.
    """
    routed = LOWERINGS["routed"]
    if routed.obstacle(model.program) or (model.trained_for and model.trained_for.lowering != routed.name):
        return 0, 0
    states = (State.of(model.engine, each, torch.float64) for each in (torch.as_tensor(x), model.prepared(x)))
    before, after = (routed.total(state) / len(x) for state in states)
    return before, after


def train(
    model: QCNNClassifier,
    parts: Split,
    recipe: Recipe | None = None,
    *,
    class_weight: str | None = None,
    keep_best: bool = True,
    **options: Any,
) -> History:
    """Train `model` in place, on its back end, and let it remember which images were held out.

    Its `temperature` is fitted to a new model's validation images, or else to the test images, whose score it leaves.

    Args:
        model: Its `class_names` must cover the labels of every part.
        parts: From `split`.
        recipe: By default `Recipe.choose`'s.
        class_weight: "balanced" gives every class the same weight in the loss, however few its images.
        keep_best: As for `fit`, where `parts` has validation images.
        **options: Passed on to `fit`: `freeze`, `checkpoint`, `progress` and `callback`.

    Examples:
        >>> from qcnn_photonic import data, workflows
        >>> images = data.load("bas")
        >>> model, parts = new_model(images), workflows.split(images)
        >>> history = train(model, parts, Recipe.choose(model, len(parts.train), steps=100, restarts=1))
        >>> workflows.score(model, parts.test).accuracy > 0.8
        True
    """
    test_targets = parts.test.targets(model.class_names)  # An unknown label should not wait for the end of training.
    x, y = parts.train.batch(), parts.train.targets(model.class_names)
    aside = parts.validation
    validation = None if aside is None else (aside.batch(), aside.targets(model.class_names))
    if class_weight not in (None, "balanced"):
        raise InputError(f'{argument("class_weight")} must be "balanced", or left out; got {brief(class_weight)}.')
    weights, keep_best = balanced_weights(y) if class_weight else None, keep_best and aside is not None
    untrained = model.seen is not None and not len(model.seen)  # Else it may have learnt the validation images.
    history = fit(model, x, y, recipe, validation=validation, keep_best=keep_best, weights=weights, **options)
    if (aside is None or not untrained) and len(parts.test):
        with running_on(model, Simulator(model.backend.indistinguishability)):
            model.temperature = history.temperature = temperature(logits(model, parts.test.batch()), test_targets)
    model.split = parts.memo
    return history
