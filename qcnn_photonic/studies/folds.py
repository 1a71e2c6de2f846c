"""The training and test images of each run of an ablation."""

from dataclasses import replace

import numpy as np

from ..data import Dataset
from ..data.identity import sampling_keys
from ..errors import InputError
from ..workflows import split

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
        deal, turn = divmod(run, FOLDS)
        _, classes, sizes = np.unique(data.require_labels(), return_inverse=True, return_counts=True)
        shuffled = np.random.default_rng([seed, deal]).permutation(
            np.argsort(sampling_keys(data.images), kind="stable")
        )
        shuffled = shuffled[sizes[classes[shuffled]] > 1]  # The only image of a class is always trained on.
        if len(shuffled) < 2 * FOLDS:
            raise InputError(f"Expected at least {2 * FOLDS} images in classes of two or more; got {len(shuffled)}.")
        by_class = shuffled[np.argsort(classes[shuffled], kind="stable")]
        data = replace(data, test=np.isin(np.arange(len(data)), by_class[turn::FOLDS]))
    parts = split(data, seed)
    if not len(parts.test):
        raise InputError("Every held-out image is a copy of a training image. Give data with more different images.")
    return parts.train, parts.test.sample(limit)
