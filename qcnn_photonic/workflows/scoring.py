"""A model's accuracy, and the figures that keep it from misleading."""

import math
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np

from .._support.intervals import Z95, wilson_interval
from ..backends import VirtualChip
from ..data import Dataset
from ..errors import InputError
from ..lowerings import LOWERINGS
from ..model import QCNNClassifier
from ..model.forecast import MOST_IMAGES, spread_evenly
from ..model.optics import running_on
from ..training import Scores, confusion, logits

_MOST_TABLED_CLASSES = 1000
_VIRTUAL_CHIPS = 32


@dataclass(frozen=True, eq=False)
class Score:
    """How good a model's answers were. All figures are fractions.

    Attributes:
        accuracy: The share of images that are right.
        balanced_accuracy: The mean accuracy of the classes that occur.
        majority_share: What always answering the largest class would score.
        interval: A 95% interval for the accuracy. It allows for errors of a chip that all the images share.
        images: How many were scored.
        lowering: The lowering that ran, or "simulator".
        class_names: The model's.
        confusion_matrix: Counts by true class (row) and predicted class (column).
    """

    accuracy: float
    balanced_accuracy: float
    majority_share: float
    interval: tuple[float, float]
    images: int
    lowering: str
    class_names: list[str]
    confusion_matrix: np.ndarray

    @classmethod
    def of(cls, model: QCNNClassifier, data: Dataset, predicted: np.ndarray) -> Self:
        """The score of the (N,) class indices `predicted`, which the back end of `model` gave for `data`."""
        targets = data.targets(model.class_names)
        matrix = confusion(targets, predicted, model.num_classes)
        scores = Scores.of(matrix)
        interval = _interval(model, data, scores.accuracy)
        return cls(*scores, interval, len(data), model.backend.lowering, model.class_names, matrix)

    def as_dict(self) -> dict[str, Any]:
        """The figures as plain data. Past 1,000 classes the confusion matrix is None."""
        matrix = self.confusion_matrix.tolist() if len(self.class_names) <= _MOST_TABLED_CLASSES else None
        return {field.name: getattr(self, field.name) for field in fields(self)} | {"confusion_matrix": matrix}


def score(model: QCNNClassifier, data: Dataset) -> Score:
    """Score `model` on its back end.

    Args:
        model: Its `class_names` must cover the labels.
        data: Labelled images, all of which count. `select` and `split` give those that are fair to score.
    """
    if not len(data):
        raise InputError("Expected at least one image to score; got none.")
    data.targets(model.class_names)  # An unknown label must fail before anything is bought.
    return Score.of(model, data, logits(model, data.batch()).argmax(1).numpy())


def _interval(model: QCNNClassifier, data: Dataset, accuracy: float) -> tuple[float, float]:
    """A 95% interval round the `accuracy` that the model scored on its back end, which is not run again.

    It is Wilson's for the number of images, which holds the noise of settings that are each image's own. Where the
    images share their settings, one bad draw moves them all, so it also takes in the spread over virtual chips.
    """
    backend, (low, high) = model.backend, wilson_interval(accuracy, len(data))
    if backend.hardware is None or not LOWERINGS[backend.lowering].shared:
        return low, high
    part, accuracies = data.subset(spread_evenly(len(data), MOST_IMAGES)), []
    for seed in range(_VIRTUAL_CHIPS):
        with running_on(model, VirtualChip(backend.hardware, backend.lowering, backend.samples, seed=seed)):
            predicted = logits(model, part.batch()).argmax(1).numpy()
        accuracies.append(Scores.of(confusion(part.targets(model.class_names), predicted, model.num_classes)).accuracy)
    below, above = (math.hypot(reach, Z95 * np.std(accuracies, ddof=1)) for reach in (accuracy - low, high - accuracy))
    return max(0.0, accuracy - below), min(1.0, accuracy + above)
