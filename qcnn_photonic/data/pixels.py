"""From stored numbers to float32 images of one size, the same way for every format.

A split is drawn from a hash of the pixels, so a change to their last bit would change which images are held out.
"""

import functools
import math
from collections.abc import Sequence

import numpy as np

from .._support import limits
from ..errors import InputError, argument

Size = tuple[int, int]

_BLOCK_PIXELS = 2**16  # A block of this size stays in the processor's cache.
_FLOAT32 = np.finfo(np.float32)


def check_bytes(what: object, count: int) -> None:
    """Refuse `what` if it would take `count` bytes and that is past the limit."""
    if count > limits.FILE_BYTES:
        raise InputError(f"{what} would take {count:,} bytes; the limit is {limits.FILE_BYTES:,}. Use smaller data.")


def check_room(what: object, count: int, size: Sequence[int], channels: int) -> None:
    """Refuse images that no model takes, or so many that, with their labels and origins, they pass the limit."""
    if max(size) > limits.SIDE:
        raise InputError(
            f"{what}: a model takes images of up to {limits.SIDE} pixels a side; got {size[0]:,}×{size[1]:,}. "
            f"Resample them, such as with {argument('size', (16, 16))}."
        )
    check_bytes(f"{what}, at {size[0]}×{size[1]},", count * (4 * channels * math.prod(size) + 256))


@np.errstate(all="ignore")  # Whatever overflows is refused below.
def prepare(stack: np.ndarray, origins: Sequence[str], size: Size, channels: int, may_be_blank: bool) -> np.ndarray:
    """Check (N, C, H, W) images, and return them in float32 at `size`: (N, H, W) for one channel, else (N, 3, H, W)."""
    images, resize = np.empty((len(stack), channels, *size), np.float32), size != stack.shape[2:]
    step = max(1, _BLOCK_PIXELS // max(math.prod(stack.shape[2:]), math.prod(size)))
    for rows in (slice(start, start + step) for start in range(0, len(stack), step)):
        images[rows] = _resampled(stack[rows], channels, size) if resize else _with_channels(stack[rows], channels)
    images += 0.0  # -0.0 becomes 0.0, so equal images have equal bytes
    peaks = np.maximum(images.max(axis=(1, 2, 3)), -images.min(axis=(1, 2, 3)))
    for row in np.flatnonzero(~np.isfinite(peaks) | (peaks < (0 if may_be_blank else _FLOAT32.tiny))).tolist():
        peak = np.abs(stack[row].astype(float)).max()
        if not np.isfinite(peak):
            raise InputError(f"{origins[row]} has a value that is NaN or infinite. Correct or remove it.")
        if peak > _FLOAT32.max or 0 < peak < _FLOAT32.tiny:
            raise InputError(f"{origins[row]} peaks at {peak:.3g}, outside the range of float32. Rescale the values.")
        when = f" once resampled to {size[0]}×{size[1]}" if peak and resize else ""
        raise InputError(f"{origins[row]} is blank{when}, and photons cannot encode an image of zeros. Remove it.")
    return images[:, 0] if channels == 1 else images


def _with_channels(stack: np.ndarray, channels: int) -> np.ndarray:
    """Turn (N, 3, H, W) colour into ITU-R 601 luma if one channel is wanted. Whole weights keep a grey pixel exact."""
    if stack.shape[1] <= channels:
        return stack
    exact = np.dtype(np.float32 if stack.dtype == np.uint8 else np.float64)
    red, green, blue = (np.asarray(stack[:, i : i + 1], exact, order="C") for i in range(3))
    return (299 * red + 587 * green + 114 * blue) / 1000


def _resampled(stack: np.ndarray, channels: int, size: Size) -> np.ndarray:
    """Resample by area means. Rows are taken a strip at a time, so that a whole photo is never held in floats."""
    height, width = stack.shape[2:]
    down, across, step = _overlaps(height, size[0]), _overlaps(width, size[1]), max(1, _BLOCK_PIXELS // width)
    strips = (_with_channels(stack[:, :, top : top + step], channels) for top in range(0, height, step))
    # Rounding first makes float32 and float64 copies of an image resample alike.
    narrowed = [strip.astype(np.float32, copy=False).astype(np.float64) @ across.T for strip in strips]
    return down @ np.concatenate(narrowed, axis=2) / (height * width)


@functools.lru_cache(maxsize=2)
def _overlaps(old: int, new: int) -> np.ndarray:
    """The (new, old) matrix of how far each new pixel overlaps each old one, in whole numbers to keep sums exact."""
    check_bytes(f"Resampling a side of {old:,} pixels to {new}", 32 * old * new)
    new_starts, old_starts = np.arange(new)[:, None] * float(old), np.arange(old) * float(new)
    return (np.minimum(new_starts + old, old_starts + new) - np.maximum(new_starts, old_starts)).clip(0)
