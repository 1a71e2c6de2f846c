"""Brings a model's confidence down to its accuracy on images that it was not trained on."""

from bisect import bisect_left

import numpy as np
from torch import Tensor

from .._support import limits


def temperature(logits: Tensor, labels: Tensor | np.ndarray) -> float:
    """Return the least divisor of (N, classes) logits, from 1 up, that leaves their mean confidence within accuracy.

    A model that is right at least as often as it claims gets 1, so a small or easy set cannot make one surer.
    """
    logits = logits.cpu().double()
    accuracy = np.mean(logits.argmax(1).numpy() == np.array(labels.tolist()))
    ladder = np.geomspace(1, limits.TEMPERATURE, 200).tolist()
    rung = bisect_left(ladder[:-1], True, key=lambda each: bool((logits / each).softmax(1).amax(1).mean() <= accuracy))
    return ladder[rung]
