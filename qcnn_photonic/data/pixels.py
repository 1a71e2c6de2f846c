"""From stored numbers to float32 images of one size, the same way for every format.

A split is drawn from a hash of the pixels, so a change to their last bit would change which images are held out.
"""

import math
from collections.abc import Sequence

import numpy as np

from .._support import limits
from ..errors import InputError, InputTypeError, argument, brief, counted, whole_number
from .guards import check_bytes

Size = tuple[int, int]

_BLOCK_PIXELS = 2**16  # A block of this size stays in the processor's cache.
_FLOAT32 = np.finfo(np.float32)


def checked_size(size: Size) -> Size:
    """Check a size to resample to, and return it as two plain ints."""
    if not isinstance(size, tuple | list) or len(size) != 2:
        raise InputTypeError(f"{argument('size')} must be (height, width); got {brief(size)}.")
    height, width = (whole_number(f"Each side of {argument('size')}", side, 1, limits.SIDE) for side in size)
    return height, width


def check_sides(what: object, size: Sequence[int]) -> None:
    """Refuse images that no model takes."""
    if max(size) > limits.SIDE:
        raise InputError(
            f"{what}: a model takes images of up to {limits.SIDE} pixels a side; got {size[0]:,}×{size[1]:,}. "
            f"Resample them, such as with {argument('size', (16, 16))}."
        )


def check_room(what: object, count: int, size: Sequence[int], channels: int) -> None:
    """Refuse `count` images of this size if, with their labels and origins, they pass the limit."""
    check_bytes(
        f"{what} ({counted(count, 'image')} of {size[0]:,}×{size[1]:,})",
        count * (4 * channels * math.prod(size) + 256),
        f"Pass a smaller {argument('size')}, or use fewer images.",
    )


def _with_channels(stack: np.ndarray, channels: int) -> np.ndarray:
    """Turn (N, 3, H, W) colour into ITU-R 601 luma if one channel is wanted. Whole weights keep a grey pixel exact."""
    if stack.shape[1] <= channels:
        return stack
    exact = np.dtype(np.float32 if stack.dtype == np.uint8 else np.float64)
    red, green, blue = (np.asarray(stack[:, i : i + 1], exact, order="C") for i in range(3))
    return (299 * red + 587 * green + 114 * blue) / 1000


def prepare(
    stack: np.ndarray, origins: Sequence[str], size: Size | None, channels: int, may_be_blank: bool = False
) -> np.ndarray:
    """Check (N, C, H, W) images, and return them in float32 with that many `channels`, resampled to `size`."""
    height, width = stack.shape[2:]
    size = size or (height, width)
    images = np.empty((len(stack), channels, *size), np.float32)
    step = max(1, _BLOCK_PIXELS // max(height * width, math.prod(size)))
    overlaps = None if size == (height, width) else (_overlaps(height, size[0]), _overlaps(width, size[1]))
    for start in range(0, len(stack), step):
        rows = slice(start, start + step)
        with np.errstate(all="ignore"):  # _check reports what overflowed
            if overlaps is None:
                block = _with_channels(stack[rows], channels)
                _check(_peaks(block).clip(1 if may_be_blank else 0), origins[rows])
            else:
                block = _resampled(stack[rows], channels, *overlaps, origins[rows])
        images[rows] = block
    images += 0.0  # -0.0 becomes 0.0, so equal images have equal bytes
    return images


def _resampled(
    stack: np.ndarray, channels: int, down: np.ndarray, across: np.ndarray, origins: Sequence[str]
) -> np.ndarray:
    """Resample by area means. Rows are taken a strip at a time, so that a whole photo is never held in floats."""
    height, width = stack.shape[2:]
    step = max(1, _BLOCK_PIXELS // width)
    narrowed, peaks = [], []
    for top in range(0, height, step):
        strip = _with_channels(stack[:, :, top : top + step], channels)
        peaks.append(_peaks(strip))
        # Rounding first makes float32 and float64 copies of an image resample alike.
        narrowed.append(strip.astype(np.float32, copy=False).astype(np.float64) @ across.T)
    _check(np.max(peaks, axis=0), origins)
    block = down @ np.concatenate(narrowed, axis=2) / (height * width)
    _check(_peaks(block), origins, f" once resampled to {len(down)}×{len(across)}")
    return block


def _overlaps(old: int, new: int) -> np.ndarray:
    """The (new, old) matrix of how far each new pixel overlaps each old one, in whole numbers to keep sums exact."""
    check_bytes(f"Resampling a side of {old:,} pixels to {new}", 32 * old * new)
    new_starts, old_starts = np.arange(new)[:, None] * float(old), np.arange(old) * float(new)
    return (np.minimum(new_starts + old, old_starts + new) - np.maximum(new_starts, old_starts)).clip(0)


def _peaks(block: np.ndarray) -> np.ndarray:
    return np.maximum(block.max(axis=(1, 2, 3)).astype(float), -block.min(axis=(1, 2, 3)).astype(float))


def _check(peaks: np.ndarray, origins: Sequence[str], when: str = "") -> None:
    """Refuse the first image whose largest magnitude is zero, NaN or outside the range of float32."""
    usable = (peaks >= _FLOAT32.tiny) & (peaks <= _FLOAT32.max)
    if usable.all():
        return
    row = int(usable.argmin())
    if peaks[row] == 0:
        problem = f"is blank{when}: every pixel is zero, and photons cannot encode that. Remove it."
    elif np.isfinite(peaks[row]):
        problem = f"peaks at {peaks[row]:.3g}{when}, outside the range of float32. Rescale the pixels."
    else:
        problem = "has a pixel that is NaN or infinite. Correct it, or remove the image."
    raise InputError(f"{origins[row]} {problem}")
