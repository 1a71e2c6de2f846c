"""A model's accuracy, and the figures that keep it from misleading."""

import math
from dataclasses import dataclass, field, fields
from typing import Any, Self

import numpy as np

from .._support.display import tracked
from .._support.intervals import Z95, wilson_interval
from ..backends import VirtualChip
from ..backends.requests import running_on
from ..data import Dataset
from ..errors import InputError
from ..lowerings import LOWERINGS
from ..model import QCNNClassifier
from ..training import Scores, confusion, logits
from ..training.freezing import fitted_to

_MOST_TABLED_CLASSES = 1000
_VIRTUAL_CHIPS = 32
_IMAGES_PER_CHIP = 1000
"""Of more images than this, each virtual chip scores another share."""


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
        chips: The virtual chips that the figures are the mean of. It is 1 for the answers of one run.
        fitted_elsewhere: The chip whose counts the readout was fitted to, if this score is not on those counts.
        fitted_draw: Whether this is the one draw of a virtual chip that the readout was fitted to. Others score less.
    """

    accuracy: float
    balanced_accuracy: float
    majority_share: float
    interval: tuple[float, float]
    images: int
    lowering: str
    class_names: list[str]
    confusion_matrix: np.ndarray = field(repr=False)
    chips: int = 1
    fitted_elsewhere: str | None = None
    fitted_draw: bool = False

    @classmethod
    def of(cls, model: QCNNClassifier, data: Dataset, predicted: np.ndarray) -> Self:
        """The score of the (N,) class indices `predicted`, which the back end of `model` gave for `data`."""
        matrix = confusion(data.targets(model.class_names), predicted, model.num_classes)
        spread = _on_virtual_chips(model, data)[1] if _varies_with_the_draw(model) else 0.0
        return cls._from(model, data, matrix, spread, chips=1)

    @classmethod
    def _from(cls, model: QCNNClassifier, data: Dataset, matrix: np.ndarray, spread: float, chips: int) -> Self:
        """Score a confusion `matrix` that is summed over that many `chips`.

        The interval is Wilson's, which holds the noise of settings that are each image's own. Where the images share
        their settings, one bad draw moves them all, so it also takes in the accuracy's `spread` over virtual chips.
        """
        scores = Scores.of(matrix)
        accuracy = scores.accuracy
        below, above = (math.hypot(end - accuracy, Z95 * spread) for end in wilson_interval(accuracy, len(data)))
        if chips > 1:  # The mean matrix is rounded along each row, so that the rows keep their numbers of images.
            matrix = np.diff(np.rint(matrix.cumsum(1) * (len(data) / matrix.sum())).astype(int), prepend=0)
        return cls(
            *scores,
            interval=(max(0.0, accuracy - below), min(1.0, accuracy + above)),
            images=len(data),
            lowering=model.backend.lowering,
            class_names=model.class_names,
            confusion_matrix=matrix,
            chips=chips,
            fitted_elsewhere=None if model.fitted_to is None or on_its_own_counts(model) else model.fitted_to.chip,
            fitted_draw=on_its_own_counts(model) and not model.backend.costly,
        )

    def as_dict(self) -> dict[str, Any]:
        """The figures as plain data. Past 1,000 classes the confusion matrix is None."""
        matrix = self.confusion_matrix.tolist() if len(self.class_names) <= _MOST_TABLED_CLASSES else None
        return {each.name: getattr(self, each.name) for each in fields(self)} | {"confusion_matrix": matrix}


def score(model: QCNNClassifier, data: Dataset) -> Score:
    """Score `model` on its back end.

    Under "probed", one draw of a virtual chip's errors moves every image, so the score is the mean over 32 draws.
    A readout that was fitted to the back end's own draw is scored on that draw alone.

    Args:
        model: Its `class_names` must cover the labels.
        data: Labelled images, all of which count. `select` and `split` give those that are fair to score.
    """
    if not len(data):
        raise InputError("Expected at least one image to score; got none.")
    if model.regression:
        raise InputError("Expected a classifier to score; got a regressor. `predict` gives its values.")
    data.targets(model.class_names)  # An unknown label must fail before anything is bought.
    if isinstance(model.backend, VirtualChip) and _varies_with_the_draw(model):
        return Score._from(model, data, *_on_virtual_chips(model, data), chips=_VIRTUAL_CHIPS)
    return Score.of(model, data, logits(model, data.batch()).argmax(1).numpy())


def on_its_own_counts(model: QCNNClassifier) -> bool:
    """Whether the model's back end gives any image the very counts that its readout was fitted to."""
    return _shares_settings(model) and model.fitted_to == fitted_to(model.backend)


def _varies_with_the_draw(model: QCNNClassifier) -> bool:
    """Whether one draw of the chip's errors moves every image, and the readout is not tied to the present draw."""
    return _shares_settings(model) and not on_its_own_counts(model)


def _shares_settings(model: QCNNClassifier) -> bool:
    return model.backend.hardware is not None and LOWERINGS[model.backend.lowering].shared


def _on_virtual_chips(model: QCNNClassifier, data: Dataset) -> tuple[np.ndarray, float]:
    """The summed confusion matrix of 32 virtual chips like the model's, and the spread of their accuracies."""
    backend, total, accuracies = model.backend, np.zeros((model.num_classes,) * 2, int), []
    assert backend.hardware is not None
    shares = min(_VIRTUAL_CHIPS, 2 ** (len(data) // _IMAGES_PER_CHIP).bit_length())
    for seed in tracked(range(_VIRTUAL_CHIPS), "Virtual chips"):
        part = data.subset(np.arange(seed % shares, len(data), shares))
        with running_on(model, VirtualChip(backend.hardware, backend.lowering, backend.samples, seed=seed)):
            predicted = logits(model, part.batch()).argmax(1).numpy()
        matrix = confusion(part.targets(model.class_names), predicted, model.num_classes)
        total += matrix
        accuracies.append(Scores.of(matrix).accuracy)
    return total, float(np.std(accuracies, ddof=1))
