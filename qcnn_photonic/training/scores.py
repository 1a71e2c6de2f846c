"""A model's answers for a whole data set, how good they are, and how sure it may be of them."""

from bisect import bisect_left
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from .._support import limits
from .._support.display import tracked
from .._support.threads import useful_threads
from ..backends.requests import admitting, evaluating
from ..errors import InputTypeError
from .devices import beside, images_at_once, pass_bytes
from .parts import backends, bare_classifier

_MOST_LOGITS = 2**23
"""This many are computed at once, and are enough to fit a temperature to."""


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


def logits(model: nn.Module, x: Any) -> Tensor:
    """The model's answers in evaluation mode, without gradients.

    Inputs go through in pieces, to bound memory. A back end that pays for its settings takes them all at once.

    Args:
        model: Any module that holds photonic layers, on any device.
        x: N inputs, as a tensor on any device or an array. A classifier's are (N, C, *input_shape) images.

    Returns:
        Its N outputs, such as (N, classes) logits, on the CPU.
    """
    x, bare = as_tensor("inputs", x), bare_classifier(model)
    piece = min(images_at_once(model), _MOST_LOGITS // (bare.num_classes if bare else 1))
    if any(backend.costly for backend in backends(model)):
        piece = max(1, len(x))
    with torch.no_grad(), evaluating(model), admitting(model), useful_threads(pass_bytes(model, min(piece, len(x)))):
        if bare and len(x) > piece:  # This reports a bad image by its index in the whole set.
            bare.prepared(x)
        found = [model(beside(model, part).clone()) for part in tracked(x.split(piece), "Classifying")]
    if not isinstance(found[0], Tensor):
        raise InputTypeError(f"Expected a model that returns one tensor; it returns a {type(found[0]).__name__}.")
    return torch.cat(found).cpu()


def confusion(targets: np.ndarray, predicted: np.ndarray, classes: int) -> np.ndarray:
    """(classes, classes) counts by true class (row) and predicted class (column).

    Args:
        targets: (N,) true classes, from 0.
        predicted: (N,) predicted classes.
        classes: How many there are.
    """
    matrix = np.zeros((classes, classes), np.int32)
    np.add.at(matrix, (np.asarray(targets, np.int64), np.asarray(predicted, np.int64)), 1)
    return matrix


def temperature(logits: Tensor, labels: Tensor | np.ndarray) -> float:
    """Return the least divisor of (N, classes) logits, from 1 up, that leaves their mean confidence within accuracy.

    A model that is right at least as often as it claims gets 1, so a small or easy set cannot make one surer.
    """
    step = 1 + logits.numel() // _MOST_LOGITS
    logits, labels = logits[::step].cpu().double(), labels[::step]
    accuracy = np.mean(logits.argmax(1).numpy() == np.array(labels.tolist()))
    ladder = np.geomspace(1, limits.TEMPERATURE, 200).tolist()
    rung = bisect_left(ladder[:-1], True, key=lambda each: bool((logits / each).softmax(1).amax(1).mean() <= accuracy))
    return ladder[rung]


def as_tensor(name: str, values: Any) -> Tensor:
    """Convert a tensor, an array or a list of numbers to a tensor that carries no gradient."""
    if isinstance(values, Tensor):
        return values.detach()
    try:
        array = np.asarray(values)
        return torch.from_numpy(np.require(array, array.dtype.newbyteorder("="), ["C", "W"]))
    except (TypeError, ValueError):
        raise InputTypeError(
            f"Expected the {name} as a tensor or an array of numbers; got {type(values).__name__} with other content."
        ) from None
