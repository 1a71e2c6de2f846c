"""Weights that make every class count alike."""

import numpy as np
from numpy.typing import ArrayLike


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
