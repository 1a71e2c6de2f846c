"""From stored numbers to grey float32 images of one size, the same way for every format."""

import math
from collections.abc import Sequence

import numpy as np

from ..errors import InputError
from .guards import check_bytes

Size = tuple[int, int]

_BLOCK_PIXELS = 2**20
_FLOAT32 = np.finfo(np.float32)


def row_shape(what: object, count: int, hint: Size | None) -> Size:
    """The height and width of an image that is stored as a row of `count` pixels."""
    if hint is not None and math.prod(hint) == count:
        return hint
    side = math.isqrt(count)
    if side * side != count:
        nor = "" if hint is None else f" nor {hint[0]}×{hint[1]}"
        raise InputError(
            f"{what}: a row has {count:,} pixels, which is not a square number{nor}. "
            "Remove any column that is not a pixel, or pass --shape HxW."
        )
    return side, side


def as_stack(what: object, array: np.ndarray, hint: Size | None) -> np.ndarray:
    """View flat rows or images with a channel axis as (N, H, W) grey or (N, H, W, 3) colour."""
    if array.dtype.kind not in "biuf":
        raise InputError(f"{what}: expected real numbers for pixels; got values of type {array.dtype}.")
    if array.size == 0:
        raise InputError(f"{what} holds no images: its shape is {array.shape}.")
    match array.shape:
        case (count, pixels):
            return array.reshape(count, *row_shape(what, pixels, hint))
        case (_, _, _):
            return array
        case (_, _, _, 1):
            return array[..., 0]
        case (_, 1, _, _):
            return array[:, 0]
        case (_, _, _, 3):
            return array
        case (_, 3, _, _):
            return np.moveaxis(array, 1, -1)
    raise InputError(
        f"{what}: expected images of shape (N, H, W), with or without an axis of 1 or 3 channels, "
        f"or flat rows (N, H×W); got {array.shape}."
    )


def check_room(what: object, count: int, size: Sequence[int]) -> None:
    """Refuse `count` images of this size if, with their labels and origins, they pass the limit."""
    check_bytes(f"{what} ({count:,} images of {size[0]}×{size[1]})", count * (4 * math.prod(size) + 256))


def grey(colour: np.ndarray) -> np.ndarray:
    """ITU-R 601 luma of a last axis of red, green and blue. Whole weights keep a grey pixel exact."""
    return np.einsum("...c,c->...", colour[..., :3], [299.0, 587.0, 114.0]) / 1000


def prepare(stack: np.ndarray, origins: Sequence[str], size: Size | None) -> np.ndarray:
    """Check a stack from `as_stack` and return it as grey float32 images, resampled to `size`."""
    stored = stack.shape[1:3]
    images = np.empty((len(stack), *(size or stored)), np.float32)
    step = max(1, _BLOCK_PIXELS // max(math.prod(stored), images[0].size))
    for start in range(0, len(stack), step):
        rows = slice(start, start + step)
        with np.errstate(all="ignore"):  # _check reports what overflowed
            block = grey(stack[rows]) if stack.ndim == 4 else stack[rows].astype(np.float64)
        _check(block, origins[rows])
        if size is not None and size != stored:
            # Rounding first makes float32 and float64 copies of an image resample alike.
            block = block.astype(np.float32).astype(np.float64)
            block = _overlaps(stored[0], size[0]) @ block @ _overlaps(stored[1], size[1]).T
            block /= math.prod(stored)
            _check(block, origins[rows], f" once resampled to {size[0]}×{size[1]}")
        images[rows] = block
    images += 0.0  # -0.0 becomes 0.0, so equal images have equal bytes
    return images


def _overlaps(old: int, new: int) -> np.ndarray:
    """(new, old) lengths that new and old pixels share. Whole numbers keep sums of whole pixels exact."""
    check_bytes(f"Resampling a side of {old:,} pixels to {new}", 32 * old * new)
    new_starts, old_starts = np.arange(new)[:, None] * float(old), np.arange(old) * float(new)
    return (np.minimum(new_starts + old, old_starts + new) - np.maximum(new_starts, old_starts)).clip(0)


def _check(block: np.ndarray, origins: Sequence[str], when: str = "") -> None:
    peaks = np.abs(block).max(axis=(1, 2))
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
