"""Recognising an image again, whatever its scale, number type or position among the others.

A hash of the pixels would change with every rounding. So an image is reduced to a few coordinates along fixed
random directions, and the fingerprint names the cell of a grid that they fall in. Saved models rely on this recipe.

The name is a weighted sum of the cell's indices, modulo 2**64. That is linear, so multiplying it by a suitable decoder
gives a number that changes little from one cell to the next. Eight decoders give back a position, and a copy that was
rounded to 8 bits or a few decimals is found as a near neighbour of its original.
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
# Modulo 2**64, each decoder times each multiplier is within about 2**56 of zero. Lattice reduction (LLL) finds them.
_DECODERS = np.frombuffer(
    bytes.fromhex(
        "c4085495e46bfd3d 95d5a640cd6bd428 92ee1847f6efcf14 764c31e81918021b"
        "5071de8b85d43ccb 93da986ffab09bd0 8f838aa41aa12a61 5ef5761cafb81f12"
    ),
    ">u8",
)
_PERIOD = 256
_NEXT_CELL, _WIDEST = 1.4, 20.0  # The widest radius allows for changes of about 1%.
_GAP_SAMPLE = 1000
_PAIRS_WORTH_A_TREE = 2**22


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
    cells = np.rint(projections(images)).astype(np.int64)
    return (cells @ _MULTIPLIERS).view(np.uint64)  # The sum overflows on purpose.


def recognised(images: ArrayLike, seen: ArrayLike) -> np.ndarray:
    """Say which images are among those whose fingerprints are `seen`, also if they were rescaled or rounded.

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
    return near(fingerprints(images), seen)


def near(prints: np.ndarray, seen: ArrayLike) -> np.ndarray:
    """Say which fingerprints lie as close to one of `seen` as only those of copies do.

    The radius is a third of the distance within which one in a hundred of `seen` has a neighbour. So it shrinks where
    different images are much alike, down to the next cell.
    """
    seen = np.unique(np.asarray(seen, np.uint64))
    if not len(seen):
        return np.zeros(len(prints), bool)
    known = _positions(seen)
    gaps = _neighbour_distances(known[:_GAP_SAMPLE], known, 2, 3 * _WIDEST)
    radius = np.clip(np.quantile(gaps, 0.01, method="lower") / 3, _NEXT_CELL, _WIDEST)
    return np.isfinite(_neighbour_distances(_positions(prints), known, 1, radius))


def _neighbour_distances(points: np.ndarray, known: np.ndarray, rank: int, reach: float) -> np.ndarray:
    """Give each point's distance to the nearest of `known`, or the second nearest, or infinity if that is out of reach.

    Small sets compare every pair, which is quicker than importing scipy's tree.
    """
    if len(points) * len(known) > _PAIRS_WORTH_A_TREE:
        from scipy.spatial import KDTree

        return KDTree(known, boxsize=_PERIOD).query(points, k=[rank], distance_upper_bound=reach)[0][:, 0]
    squares = np.zeros((len(points), len(known)), np.float32)
    for own, others in zip(points.T.astype(np.float32), known.T.astype(np.float32), strict=True):
        apart = np.abs(own[:, None] - others)
        squares += np.minimum(apart, _PERIOD - apart) ** 2
    squares = np.pad(squares, ((0, 0), (0, 1)), constant_values=np.inf)  # A lone image has no second neighbour.
    distances = np.sqrt(np.partition(squares, rank - 1, axis=1)[:, rank - 1])
    return np.where(distances < reach, distances, np.inf)


def _positions(prints: np.ndarray) -> np.ndarray:
    """Turn fingerprints back into (N, directions) positions, in units of about one cell and modulo `_PERIOD`."""
    return (prints[:, None] * _DECODERS >> np.uint64(32)) * (_PERIOD / 2**32)


def sampling_keys(images: ArrayLike) -> np.ndarray:
    """Give each image a pseudo-random number from 0 to 1, which rescaling the image hardly changes."""
    return projections(images)[:, 0] / 32 % 1


def projections(images: ArrayLike) -> np.ndarray:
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
