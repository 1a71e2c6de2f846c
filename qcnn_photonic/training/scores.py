"""A model's answers for a whole data set, and how good they are."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from .._support.threads import useful_threads
from ..model import QCNNClassifier
from ..simulator import encode
from .batches import as_tensor
from .devices import device_of, images_at_once, pass_bytes
from .recipe import classifier


class Scores(NamedTuple):
    """How good a set of answers is.

    Attributes:
        accuracy: The share of images whose class is right.
        balanced_accuracy: The mean of that share over the classes that have images.
        majority_share: The accuracy of always answering the most common class.

    Examples:
        >>> Scores.of(np.array([[90, 0], [6, 4]]))
        Scores(accuracy=0.94, balanced_accuracy=0.7, majority_share=0.9)
    """

    accuracy: float
    balanced_accuracy: float
    majority_share: float

    @classmethod
    def of(cls, matrix: np.ndarray) -> "Scores":
        """The scores of a (classes, classes) `confusion` matrix that holds at least one image."""
        right, images = matrix.diagonal(), matrix.sum(1)
        recalls = right[images > 0] / images[images > 0]
        return cls(float(right.sum() / images.sum()), float(recalls.mean()), float(images.max() / images.sum()))


def logits(model: QCNNClassifier, x: Any) -> Tensor:
    """The model's answers in evaluation mode, without gradients.

    Images go through in pieces, to bound memory. A back end that pays for its settings takes them all at once.

    Args:
        model: On any device.
        x: (N, C, *input_shape) images, as a tensor on any device or an array.

    Returns:
        (N, classes) logits, on the CPU.
    """
    x, device = as_tensor("images", x), device_of(classifier(model))
    piece = max(1, len(x)) if model.backend.costly else images_at_once(model)
    with torch.no_grad(), evaluating(model), useful_threads(pass_bytes(model, min(piece, len(x)))):
        if len(x) > piece:  # This reports a bad image by its index in the whole set.
            encode(x, model.input_shape, torch.float32, model.channels)
        return torch.cat([model(part.to(device)).cpu() for part in x.split(piece)])


def confusion(targets: np.ndarray, predicted: np.ndarray, classes: int) -> np.ndarray:
    """(classes, classes) counts by true class (row) and predicted class (column).

    Args:
        targets: (N,) true classes, from 0.
        predicted: (N,) predicted classes.
        classes: How many there are.
    """
    pairs = np.asarray(targets, np.int64) * classes + np.asarray(predicted, np.int64)
    return np.bincount(pairs, minlength=classes**2).reshape(classes, classes)


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Put the model in evaluation mode, for dropout or batch norm, and give each module its own mode back after."""
    before = {module: module.training for module in model.modules()}
    model.eval()
    try:
        yield
    finally:
        for module, was_training in before.items():
            module.training = was_training
