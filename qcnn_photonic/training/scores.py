"""A model's answers for a whole data set."""

import numpy as np
import torch
from torch import Tensor

from ..backends import Simulator
from ..model import QCNNClassifier


def logits(model: QCNNClassifier, x: Tensor) -> Tensor:
    """Without gradients. The simulator takes the images in pieces, to bound memory; a chip takes them at once."""
    piece = max(1, 2**22 // (sum(model.input_shape) + model.program.dense.modes) ** 2)
    with torch.no_grad():
        model.final_state(x)  # Reports a blank image by its index in the whole set.
        return torch.cat([model(part) for part in x.split(piece)]) if isinstance(model.backend, Simulator) else model(x)


def confusion(targets: np.ndarray, predicted: np.ndarray, classes: int) -> np.ndarray:
    """Counts by true class (row) and predicted class (column)."""
    return np.bincount(targets * classes + predicted, minlength=classes**2).reshape(classes, classes)
