"""Recognising a copy of an image, whatever its scale, its number type or its position among the others.

A hash of the pixels would change with every rounding. So an image at unit norm is projected on a few fixed random
directions, and its fingerprint names the cell of a grid that it falls in. A cell is a little wider than float32's
rounding, so a copy falls in the same cell or the next, and any other image far away. Saved models and journals rely on
these recipes.
"""

import math
from itertools import product

import numpy as np
from numpy.typing import ArrayLike

_DIRECTIONS = 8
_BLOCK_PIXELS = 2**20
# A cell's name is the sum of its indices times these, modulo 2**64. numpy never changes the stream of RandomState.
_MULTIPLIERS = np.random.RandomState(1).randint(2**63, size=_DIRECTIONS, dtype=np.int64) | 1
_CELLS, _AXES = 2**21, 5  # Cells per unit of length, and the directions of their grid.
_TO_NEIGHBOURS = (np.array(list(product((-1, 0, 1), repeat=_AXES))) @ _MULTIPLIERS[:_AXES]).view(np.uint64)
_COARSE_CELLS = 512
_COARSE_MEAN_REMOVED = 63 / 64  # That tells apart images that share a bright background.


def fingerprints(images: ArrayLike) -> np.ndarray:
    """Name each image by a number from which `recognised` knows its copies. Rounding may change the number itself.

    Args:
        images: (N, ...) pixels. Only their order counts, so (N, H, W) and (N, 1, H, W) agree.

    Returns:
        (N,) uint64.
    """
    return _cell_names(_project(images, 0)[:, :_AXES] * _CELLS)


def exact_fingerprints(inputs: ArrayLike) -> np.ndarray:
    """As `fingerprints`, for a network that sees scale and sign: only inputs that are equal in float32 are copies."""
    values = np.asarray(inputs, np.float32) + np.float32(0)  # The sum turns -0 into 0.
    bits = values.reshape(len(values), math.prod(values.shape[1:])).view(np.uint32)
    return np.einsum("np,p->n", bits, np.random.RandomState(2).randint(2**64, size=bits.shape[1], dtype=np.uint64) | 1)


def recognised(images: ArrayLike, seen: ArrayLike) -> np.ndarray:
    """Say which images are copies of those that were `seen`: equal but for scale and floating-point rounding.

    Args:
        images: (N, ...) pixels.
        seen: (M,) uint64 from `fingerprints`, such as a model's `seen`.

    Returns:
        (N,) bool.

    Examples:
        >>> x = np.array([[[1, 2], [3, 4]], [[1, 2], [3, 4.001]]])
        >>> recognised(x / 255, fingerprints(x[:1])).tolist()
        [True, False]
    """
    return are_copies(fingerprints(images), seen)


def are_copies(prints: np.ndarray, seen: ArrayLike) -> np.ndarray:
    """Say which fingerprints name the same cell as one of `seen`, or a cell that touches it."""
    known = np.unique(np.asarray(seen, np.uint64))
    cells, places = np.unique(prints, return_inverse=True)  # The search is quicker in sorted order.
    found = np.zeros(len(cells), bool)
    for step in _TO_NEIGHBOURS if len(known) else ():
        found |= known.take(known.searchsorted(cells + step), mode="clip") == cells + step
    return found[places]


def coarse_fingerprints(images: ArrayLike) -> np.ndarray:
    """Name each image by a number that rescaling changes once in 10,000 times, but that a similar image may share.

    They put images in a repeatable order and name paid runs. Models up to format version 3 hold them in `seen`.
    """
    return _cell_names(projections(images))


def sampling_keys(images: ArrayLike) -> np.ndarray:
    """Give each image a pseudo-random number from 0 to 1, which rescaling the image hardly changes."""
    return projections(images)[:, 0] / 32 % 1


def projections(images: ArrayLike) -> np.ndarray:
    """The images' (N, directions) coordinates on the coarse grid."""
    return _project(images, _COARSE_MEAN_REMOVED) * _COARSE_CELLS


def _cell_names(coordinates: np.ndarray) -> np.ndarray:
    cells = np.rint(coordinates).astype(np.int64)
    return (cells @ _MULTIPLIERS[: cells.shape[1]]).view(np.uint64)  # The sum overflows on purpose.


def _project(images: ArrayLike, mean_removed: float) -> np.ndarray:
    """Project each image on the directions, less that share of its mean and at unit norm."""
    images = np.asarray(images)
    pixels = math.prod(images.shape[1:])
    directions = np.random.RandomState(0).standard_normal((pixels, _DIRECTIONS))
    coordinates = np.empty((len(images), _DIRECTIONS))
    step = max(1, _BLOCK_PIXELS // pixels)
    for start in range(0, len(images), step):
        rows = images[start : start + step].reshape(-1, pixels).astype(np.float64)
        rows -= mean_removed * rows.mean(axis=1, keepdims=True)
        lengths = np.sqrt(np.einsum("np,np->n", rows, rows))
        coordinates[start : start + step] = rows @ directions / np.where(lengths > 0, lengths, 1)[:, None]
    return coordinates
