"""Recognising an image again, whatever its scale, number type or position among the others.

A hash of the pixels would change with every rounding. So an image is reduced to a few coordinates along fixed
random directions, and the fingerprint names the cell of a grid that they fall in. Saved models rely on this recipe.
"""

import math

import numpy as np
from numpy.typing import ArrayLike

_DIRECTIONS = 8
_CELLS = 512  # Per unit of length. Images that differ by more than about 0.1% fall in different cells.
_MEAN_KEPT = 1 / 64  # Removing most of the mean tells apart images that share a bright background.
_BLOCK_PIXELS = 2**20
# RandomState, because numpy never changes its stream.
_MULTIPLIERS = np.random.RandomState(1).randint(2**63, size=_DIRECTIONS, dtype=np.int64) | 1


def fingerprints(images: ArrayLike) -> np.ndarray:
    """Name each image by a number that a rescaled copy, or one of another dtype, shares.

    Rounding moves about one rescaled float32 image in 10,000 to the next fingerprint. `recognised` allows for that.

    Args:
        images: (N, ...) pixels. Only their order counts, so (N, H, W) and (N, 1, H, W) agree.

    Returns:
        (N,) uint64.

    Examples:
        >>> x = np.array([[[1, 2], [3, 4]], [[4, 3], [2, 1]]])
        >>> (fingerprints(x) == fingerprints(x / 255)).tolist()
        [True, True]
        >>> len(set(fingerprints(x)))
        2
    """
    return _hash(np.rint(_coordinates(images)))


def recognised(images: ArrayLike, seen: ArrayLike) -> np.ndarray:
    """Say which images are among those whose fingerprints are `seen`.

    Args:
        images: (N, ...) pixels.
        seen: (M,) uint64 from `fingerprints`, such as a model's `seen`.

    Returns:
        (N,) bool.

    Examples:
        >>> x = np.array([[[1, 2], [3, 4]], [[4, 3], [2, 1]]])
        >>> recognised(x / 255, fingerprints(x[:1])).tolist()
        [True, False]
    """
    coordinates = _coordinates(images)
    cells = np.rint(coordinates)
    # Rounding may have pushed the image over the nearest wall of its cell, so look behind that too.
    offsets = coordinates - cells
    nearest = np.arange(_DIRECTIONS) == np.abs(offsets).argmax(axis=1, keepdims=True)
    return np.isin(_hash(cells), seen) | np.isin(_hash(cells + nearest * np.sign(offsets)), seen)


def sampling_keys(images: ArrayLike) -> np.ndarray:
    """Give each image a pseudo-random number from 0 to 1, which rescaling the image hardly changes."""
    return _coordinates(images)[:, 0] / 32 % 1


def _coordinates(images: ArrayLike) -> np.ndarray:
    """Project each image at unit norm on the directions. The (N, directions) result is in units of one cell."""
    images = np.asarray(images)
    pixels = math.prod(images.shape[1:])
    directions = np.random.RandomState(0).standard_normal((pixels, _DIRECTIONS))
    coordinates = np.empty((len(images), _DIRECTIONS))
    step = max(1, _BLOCK_PIXELS // pixels)
    for start in range(0, len(images), step):
        rows = images[start : start + step].reshape(-1, pixels).astype(np.float64)
        rows -= (1 - _MEAN_KEPT) * rows.mean(axis=1, keepdims=True)
        lengths = np.sqrt(np.einsum("np,np->n", rows, rows))
        coordinates[start : start + step] = rows @ directions / np.where(lengths > 0, lengths, 1)[:, None]
    return coordinates * _CELLS


def _hash(cells: np.ndarray) -> np.ndarray:
    """Hash each row of cell indices to 64 bits. The sum overflows on purpose."""
    return (cells.astype(np.int64) @ _MULTIPLIERS).view(np.uint64)
