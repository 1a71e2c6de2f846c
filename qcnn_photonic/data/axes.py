"""Which axes of a stored array are an image's rows, columns and channels."""

import math
import re
from collections.abc import Sequence

import numpy as np

from ..errors import InputError, argument, counted

Shape = tuple[int, ...]
"""How one image is stored: (H, W), or with 1 or 3 channels as (H, W, C) or (C, H, W)."""

CHANNELS = (1, 3)
_ROUGHER = 1.5


def are_pixels(names: Sequence[str]) -> bool:
    """Whether columns of these names are numbered or unnamed, and make a square image of 4×4 or more."""
    return math.isqrt(len(names)) ** 2 == len(names) >= 16 and all(re.search("^$|[0-9]", name) for name in names)


def row_shape(what: object, count: int, hint: Shape | None) -> Shape:
    """The shape of an image that is stored as a row of `count` values."""
    if hint is not None and math.prod(hint) == count:
        return hint
    # Rows of another length may be the same squares at another size. Nothing says that a signal's are squares.
    side = math.isqrt(count)
    if side * side == count and (hint is None or _is_square(hint)):
        return side, side
    expected = "a square number" if hint is None else "×".join(map(str, hint))
    advice = (
        f"Remove any column that is not a pixel, or pass {argument('shape')}, such as "
        f"{argument('shape', (1, count))} for a signal."
    )
    for height, width in ((hint or (0, 0))[:2], (math.isqrt(count // 3),) * 2):
        if 3 * height * width == count > 3:
            advice = (
                f"For colour, pass {argument('shape', (height, width, 3))} if each pixel's red, green and blue "
                f"stand together, or {argument('shape', (3, height, width))} if all the red comes first. "
                f"For grey, pass another {argument('shape')}."
            )
    raise InputError(f"{what}: a row has {counted(count, 'pixel')}, which is not {expected}. {advice}")


def _is_square(shape: Shape) -> bool:
    height, width = shape[1:] if len(shape) == 3 and shape[0] in CHANNELS and shape[2] not in CHANNELS else shape[:2]
    return height == width


def check_colour_order(what: object, rows: np.ndarray, shape: Shape) -> None:
    """Refuse flat colour rows whose neighbouring pixels are far more alike in the other order of the channels."""
    first = shape[2] != 3
    height, width = shape[1:] if first else shape[:2]
    sample = rows[:: len(rows) // 256 + 1].astype(float)
    planes, pixels = sample.reshape(-1, 3, height, width), np.moveaxis(sample.reshape(-1, height, width, 3), 3, 1)
    by_planes, by_pixels = (sum(np.square(np.diff(x, axis=axis)).sum() for axis in (2, 3)) for x in (planes, pixels))
    if by_planes > _ROUGHER * by_pixels if first else by_pixels > _ROUGHER * by_planes:
        other = (height, width, 3) if first else (3, height, width)
        raise InputError(
            f"{what}: these rows look like pictures with {argument('shape', other)}, and scrambled with "
            f"{argument('shape', shape)}, as the model's training rows were read. Pass the one that is right."
        )


def as_stack(what: object, array: np.ndarray, hint: Shape | None, colour: bool) -> np.ndarray:
    """View flat rows, or images with or without a channel axis, as (N, 1 or 3, H, W)."""
    if array.dtype.kind not in "biuf":
        raise InputError(f"{what}: expected real numbers for pixels; got values of type {array.dtype}.")
    if array.size == 0:
        raise InputError(f"{what} holds no images: its shape is {array.shape}.")
    if array.ndim == 2:
        array = array.reshape(len(array), *row_shape(what, array.shape[1], hint))
    if array.ndim == 3:
        return array[:, None]
    if array.ndim != 4 or not (array.shape[1] in CHANNELS or array.shape[3] in CHANNELS):
        raise InputError(
            f"{what}: expected images of shape (N, H, W), with or without a first or last axis of 1 or 3 channels, "
            f"or flat rows (N, H×W); got {array.shape}."
        )
    stored = array.shape[1:]
    last = channels_last(stored, hint, colour)
    if last is None:
        otherwise = "move them there" if stored == (3, 3, 3) else f"pass {argument('shape', stored[1:])}"
        raise InputError(
            f"{what} has images of shape {stored}, so the channels could be the first axis or the last. "
            f"Pass {argument('shape', stored)} if they are last, or {otherwise} if they are first."
        )
    return np.moveaxis(array, 3, 1) if last else array


def channels_last(stored: Shape, hint: Shape | None, colour: bool) -> bool | None:
    """Whether an image's channels are its last axis and not its first. The answer is None if either could be.

    Where both ends have the length of a channel axis, `hint` decides: it is the sides without the channels, or the
    whole shape with the channels last. Failing that an axis of 1 wins over one of 3, unless `colour` is wanted.
    """
    first, last = stored[0], stored[-1]
    if first not in CHANNELS or last not in CHANNELS:
        return last in CHANNELS
    says_first, says_last = hint == stored[1:], hint in (stored, stored[:-1])
    if says_first != says_last:
        return says_last
    if first == last == 1 or (first != last and not colour):
        return last == 1
    return None
