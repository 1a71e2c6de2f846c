"""The training and test images of each run of an ablation."""

import warnings
from dataclasses import replace

import numpy as np

from ..data import Dataset
from ..data.identity import sampling_keys
from ..errors import InputError
from ..workflows.images import scorable_split

FOLDS = 5


def has_test_part(data: Dataset) -> bool:
    """Whether the source is split already. Every run then keeps that split."""
    return data.test is not None and bool(data.test.any()) and not data.test.all()


def fold(data: Dataset, seed: int, run: int, limit: int | None) -> tuple[Dataset, Dataset]:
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
    return parts.train, parts.test.sample(limit)
