"""What a model is trained towards: classes by cross-entropy, or numbers by squared error."""

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from ..errors import InputError, InputTypeError, counted


class Classes:
    """Integer (N,) `labels`, for a model that gives the (batch, classes) logits `like`."""

    def __init__(self, labels: Tensor, like: Tensor, smoothing: float) -> None:
        if labels.dim() != 1 or like.dim() != 2:
            raise InputError(
                f"Expected one label for each input, and a logit for each class; got labels of shape "
                f"{tuple(labels.shape)}, and {tuple(like.shape[1:])} outputs. For regression, pass floats."
            )
        self.labels, self._classes, self._smoothing = labels.to(like.device, torch.long), like.shape[1], smoothing
        if outside := ((self.labels < 0) | (self.labels >= self._classes)).nonzero().flatten()[:1].tolist():
            raise InputError(
                f"Expected labels from 0 to {self._classes - 1}, for a model with {counted(self._classes, 'output')}; "
                f"input {outside[0]} has {self.labels[outside[0]].item()}. Number the classes from 0, as "
                "torch.unique(y, return_inverse=True) does. For regression, pass floats."
            )

    def losses(self, logits: Tensor, rows: Tensor) -> Tensor:
        """Return the loss of each of those rows."""
        # torch's own label smoothing takes twice as many operators, which is a tenth of a small step.
        each, labels = self._smoothing / self._classes, self.labels.index_select(0, rows)[:, None]
        weights = logits.new_full(logits.shape, -each).scatter(1, labels, self._smoothing - 1 - each)
        return (logits.log_softmax(1) * weights).sum(1)

    def merits(self, logits: Tensor) -> Tensor:
        """Return an (N,) 1 for each right answer."""
        return (logits.argmax(1) == self.labels).double()


class Values:
    """Floating-point `labels`, as (N, outputs). Each output's error is measured in its targets' standard deviation."""

    def __init__(self, labels: Tensor, like: Tensor) -> None:
        if labels[0].numel() != like[0].numel():
            raise InputError(
                f"Expected {counted(like[0].numel(), 'target')} for each input, one for each of the model's outputs; "
                f"got floats of shape {tuple(labels.shape)}. Classes need an integer dtype: use y.long()."
            )
        self.labels = labels.reshape(len(labels), -1).to(like)
        if unusable := (~self.labels.isfinite().all(1)).nonzero().flatten()[:1].tolist():
            raise InputError(f"Expected finite targets; those of input {unusable[0]} hold NaN or infinity.")
        spread = self.labels.double().std(0, correction=0).to(like)
        self.spread = spread.where(spread > 0, 1)

    def losses(self, outputs: Tensor, rows: Tensor) -> Tensor:
        """Return the loss of each of those rows."""
        return ((outputs.reshape(len(rows), -1) - self.labels[rows]) / self.spread).square().mean(1)

    def merits(self, outputs: Tensor) -> Tensor:
        """Return (N,) figures whose mean is R²."""
        return 1 - ((outputs.reshape_as(self.labels) - self.labels) / self.spread).double().square().mean(1)

    @torch.no_grad()
    def aim(self, head: nn.Linear, outputs: Tensor, rows: Tensor) -> None:
        """Let the last layer give the targets' mean, wherever those rows' `outputs` do no better than that.

        A new model then starts in the targets' own units, however large or small, and a trained one is left alone.
        """
        wanted = self.labels[rows].double()
        lost = (outputs.reshape_as(wanted) - wanted).square().mean(0) >= wanted.var(0, correction=0)
        head.weight[lost], head.bias[lost] = 0, wanted.mean(0).to(head.bias)[lost]


def targets_of(y: Tensor, like: Tensor, smoothing: float) -> Classes | Values:
    """Check `y` against a few of the model's outputs, `like`, and take it for what its dtype says."""
    if y.is_complex():
        raise InputTypeError("Expected integer classes or real targets; got complex numbers.")
    return Values(y, like) if y.is_floating_point() else Classes(y, like, smoothing)


def balanced_weights(labels: ArrayLike, sample_weight: ArrayLike | None = None) -> np.ndarray:
    """Return (N,) `weights` for `fit` that give every class the same total.

    Args:
        labels: (N,) classes, as numbers or text.
        sample_weight: (N,) factors. They keep their ratios within each class, as in scikit-learn.

    Examples:
        >>> balanced_weights(["a", "b", "b", "b"]).round(2).tolist()
        [2.0, 0.67, 0.67, 0.67]
    """
    classes = np.unique(np.asarray(labels), return_inverse=True)[1]
    weights = np.ones(len(classes)) * (1 if sample_weight is None else np.asarray(sample_weight, float))
    totals = np.bincount(classes, weights)
    return weights * totals.mean() / np.where(totals > 0, totals, 1)[classes]
