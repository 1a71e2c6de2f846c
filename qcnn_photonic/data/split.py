"""A train/test split that depends only on the data's content, and a memo to find it again."""

import base64
import hashlib
from typing import Any

import numpy as np

from .._support import limits
from ..errors import InputError, brief, whole_number
from .dataset import Dataset
from .identity import projections
from .labels import check_trained_on


def hold_out(
    data: Dataset, seed: int, fraction: float = 0.2, *, any_scale: bool = False
) -> tuple[Dataset, Dataset, dict[str, Any]]:
    """Split `data` into a training part, a test part and a JSON memo for `held_out`.

    A source's own split is kept, and refused if a class has no training image. Both parts are shuffled in an
    order that only their content decides.

    Args:
        data: Labelled images.
        seed: Draws the test part of a source that has no split of its own.
        fraction: About how much of each class to draw. Every class keeps a training image.
        any_scale: Whether a rescaled copy of `data` gets the same parts in the same order. That is another split than
            the default one, which rests on the exact pixels.

    Examples:
        >>> from qcnn_photonic.data import load
        >>> train, test, memo = hold_out(load("digits"), seed=0)
        >>> len(train), len(test)
        (1438, 359)
    """
    seed = whole_number("seed", seed, 0, limits.SEED)
    if not 0 < fraction < 1:
        raise InputError(f"The fraction to hold out must be between 0 and 1; got {fraction!r}.")
    labels = np.array(data.require_labels())
    by_hash, fingerprint = _canonical(data)
    order = np.lexsort((labels, projections(data.images)[:, 0])) if any_scale else by_hash
    if data.test is not None and data.test.any() and not data.test.all():
        test = data.test[order]
        check_trained_on(labels[~data.test], labels[data.test], "test")
    else:
        test = _draw(labels[order], seed, fraction)
    bits = np.packbits(np.isin(by_hash, order[test]))
    memo = {"fingerprint": fingerprint, "test": base64.b64encode(bits.tobytes()).decode()}
    return data.subset(order[~test]), data.subset(order[test]), memo


def held_out(data: Dataset, memo: dict[str, Any]) -> Dataset | None:
    """Find the test part of a split again.

    Args:
        data: The images that were split, in any order and from any format.
        memo: The third result of `hold_out`, or a model's `split`.

    Returns:
        The test part, or None if `data` is some other set.
    """
    damaged = InputError(f"The record of held-out images is damaged: {brief(memo)}. Train again.")
    try:
        expected = bytes.fromhex(memo["fingerprint"])
        bits = np.unpackbits(np.frombuffer(base64.b64decode(memo["test"], validate=True), np.uint8))
    except (KeyError, TypeError, ValueError) as error:
        raise damaged from error
    if len(expected) != hashlib.sha256().digest_size or not bits.any():
        raise damaged
    if data.labels is None:
        return None
    order, fingerprint = _canonical(data)
    if fingerprint != expected.hex():
        return None
    if not 0 <= len(bits) - len(data) < 8 or bits[len(data) :].any():
        raise damaged
    return data.subset(order[np.flatnonzero(bits)])


def _canonical(data: Dataset) -> tuple[np.ndarray, str]:
    """Order the rows by their hashes, and hash the whole set. Saved models rely on this recipe."""
    images = np.ascontiguousarray(data.images, dtype="<f4")
    hashes = [
        hashlib.sha256(image.tobytes() + label.encode(errors="surrogatepass")).digest()
        for image, label in zip(images, np.asarray(data.labels).tolist(), strict=True)
    ]
    order = sorted(range(len(data)), key=hashes.__getitem__)
    whole = "x".join(map(str, images.shape[1:])).encode() + b"".join(sorted(hashes))
    return np.array(order, dtype=np.int64), hashlib.sha256(whole).hexdigest()


def _draw(labels: np.ndarray, seed: int, fraction: float) -> np.ndarray:
    """Draw a stratified mask of test images. scikit-learn's splitters would refuse a class of one image."""
    shuffled = np.random.RandomState(seed).permutation(len(labels))
    by_class = shuffled[np.argsort(labels[shuffled], kind="stable")]
    counts = np.unique(labels, return_counts=True)[1]
    test = np.zeros(len(labels), bool)
    for start, count in zip(np.cumsum(counts) - counts, counts, strict=True):
        test[by_class[start : start + min(max(round(fraction * count), 1), count - 1)]] = True
    if not test.any():
        raise InputError(
            f"Nothing can be held out to score on: that takes a class with two images, and there are "
            f"{len(labels):,} images in {len(counts):,} classes. Use more images, or check the labels."
        )
    return test
