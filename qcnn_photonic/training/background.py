"""Decides whether a new model subtracts each image's background.

Pixels are amplitudes, so a bright page takes nearly all of the light, and the marks on it drown in a chip's noise.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from ..model import QCNNClassifier
from ..simulator.encoding import border, without_background

_SAMPLE, _SAMPLE_PIXELS = 2048, 2**21
_FLAT = 0.1  # The border's median deviation, as a share of the image's strongest mark.
_FLAT_SHARE = 0.9
_BRIGHT = 0.3  # The background's norm, as a share of that of the marks.
_TOLERATED_LOSS = 0.1


def choose_background(model: QCNNClassifier, x: Tensor | np.ndarray, labels: Tensor | np.ndarray) -> bool:
    """Set `subtracts_background` for a new model's training images, and return whether that turned it on."""
    if not (model.background_is_open and model.knows_its_images) or np.any(model.seen):
        return False
    x, labels = sample(torch.as_tensor(x), torch.as_tensor(labels))
    marks = without_background(x)
    # A class may lie in the marks' contrast with the background, which subtracting it would lose.
    model.subtracts_background = _is_flat_and_bright(x, marks) and (
        neighbour_accuracy(marks, labels) > neighbour_accuracy(x, labels) - _TOLERATED_LOSS
    )
    return model.subtracts_background


def _is_flat_and_bright(x: Tensor, marks: Tensor) -> bool:
    flat = border(marks).flatten(1).abs().median(1).values < _FLAT * marks.flatten(1).abs().amax(1)
    bright = (x - marks).flatten(1).norm(dim=1) > _BRIGHT * marks.flatten(1).norm(dim=1)
    empty = (x.flatten(2).diff() == 0).flatten(1).all(1)
    return bool((flat | empty).double().mean() > _FLAT_SHARE and bright.double().mean() > 1 / 3)


def sample(x: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """Draw a repeatable sample of images, in float64 and on the CPU, with their labels."""
    count = min(_SAMPLE, max(64, _SAMPLE_PIXELS // x[0].numel()))
    rows = np.random.default_rng(0).permutation(len(x))[:count]
    return x[rows].to("cpu", torch.float64), labels[rows].cpu()


def neighbour_accuracy(x: Tensor, labels: Tensor) -> float:
    """Return the share of images whose nearest other image, as a state of light, has the same class."""
    states = normalize(x.flatten(1), eps=1e-300)
    nearest = (states @ states.T).abs_().fill_diagonal_(-1).argmax(1)
    return (labels[nearest] == labels).double().mean().item()
