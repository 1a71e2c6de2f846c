"""The folds of an ablation's runs, and the interval for a difference in accuracy between two models over those runs.

A t-test on the runs' scores alone is wrong in two ways. On a fixed test set it never sees the luck of the images, so
it finds effects that other images would not show. Over several splits it ignores that their training parts overlap.
So the variance of the mean difference is taken as a sum of two terms:

- The images' term treats each image as one draw, however many runs test it.
- The runs' term is what is left of the variance between runs, once their images are allowed for. It counts
  1 / runs + overlap times, as in Nadeau and Bengio, Machine Learning 52, 239.

Only the second rests on few values, which Satterthwaite's degrees of freedom allow for.
"""

import math
import warnings
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import scipy

from ..data import Dataset
from ..data.identity import sampling_keys
from ..errors import InputError
from ..workflows.images import Split, scorable_split

FOLDS = 5

_PSEUDO_IMAGES = 2
"""The variance counts one more image won and one more lost, so that a few disagreements, or none, prove nothing."""


def has_test_part(data: Dataset) -> bool:
    """Whether the source is split already. Every run then keeps that split."""
    return data.test is not None and bool(data.test.any()) and not data.test.all()


def fold(data: Dataset, seed: int, run: int, limit: int | None) -> Split:
    """A run's training images, and at most `limit` test images, none of which is a copy of a training image.

    Data without a test part is dealt into five folds, class by class, so that five runs test every image once.
    Further runs deal it again.
    """
    if not has_test_part(data):
        from sklearn.model_selection import RepeatedStratifiedKFold

        _, classes, sizes = np.unique(data.require_labels(), return_inverse=True, return_counts=True)
        rows = np.argsort(sampling_keys(data.images), kind="stable")  # The source's order plays no part.
        rows = rows[sizes[classes[rows]] > 1]  # The only image of a class is always trained on.
        if sizes.max() < FOLDS:
            raise InputError(f"Expected a class of {FOLDS} images or more, for the folds; got {sizes.max()} at most.")
        dealer = RepeatedStratifiedKFold(n_splits=FOLDS, n_repeats=run // FOLDS + 1, random_state=seed)
        with warnings.catch_warnings(action="ignore"):  # A rare class is missing from some folds, as it must be.
            _, test = list(dealer.split(rows, classes[rows]))[run]
        data = replace(data, test=np.isin(np.arange(len(data)), rows[test]))
    parts = scorable_split(data, seed)
    return replace(parts, test=parts.test.sample(limit))


def paired_interval(
    gains: Sequence[np.ndarray], images: Sequence[np.ndarray], overlap: float
) -> tuple[float, float, float]:
    """The mean difference in accuracy, and the ends of its 95% interval.

    Args:
        gains: For each run, 1 for each test image that only the variant got right, -1 for each that only the model
            got right, and else 0.
        images: For each run, a name for each of its test images, which is the same in every run that tests it.
        overlap: The test images per training image if the runs have different splits, and 0 if they share one.
    """
    runs, means = len(gains), np.array([own.mean() for own in gains])
    names = np.unique(np.concatenate(images))
    deviations = np.zeros((runs, len(names)))
    for row, own, tested in zip(deviations, gains, images, strict=True):
        row[np.searchsorted(names, tested)] = (own - own.mean()) / math.sqrt(len(own) * max(len(own) - 1, 1))
    covariance = deviations @ deviations.T  # Of the runs' means, from the draw of the images.
    from_images = covariance.mean() + _PSEUDO_IMAGES / len(names) ** 2
    explained = (covariance.trace() - covariance.sum() / runs) / (runs - 1)
    from_runs = max(means.var(ddof=1) - explained, 0) * (1 / runs + overlap)

    variance = from_images + from_runs
    freedom = variance**2 / (from_runs**2 / (runs - 1) + from_images**2 / max(len(names) - 1, 1))
    mean, half = float(means.mean()), float(scipy.stats.t.ppf(0.975, freedom) * math.sqrt(variance))
    return mean, max(mean - half, -1.0), min(mean + half, 1.0)
