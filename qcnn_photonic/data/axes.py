"""Which axes of a stored array are an image's rows, columns and channels."""

import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._support import limits
from ..errors import InputError, InputTypeError, argument, brief, counted, whole_number

Shape = tuple[int, ...]
"""How one image is stored: (H, W), or with 1 or 3 channels as (H, W, C) or (C, H, W)."""

CHANNELS = (1, 3)
_ROUGHER = 1.5
_AXES = {"size": 2, "shape": 3, "image_shape": 4}
_EXAMPLES = "(8, 6)", "(32, 32, 3)", "(8, 8, 8, 3)"


def checked_sides(name: str, sides: Any) -> Any:
    """Check the argument "size", "shape" or "image_shape", and return it as plain ints."""
    examples, most = _EXAMPLES[: _AXES[name] - 1], limits.SIDE if name == "size" else 2**31
    if not (isinstance(sides, tuple | list) or np.ndim(sides) == 1) or not 2 <= len(sides) <= _AXES[name]:
        raise InputTypeError(f"Expected {argument(name)} like {' or '.join(examples)}; got {brief(sides)}.")
    return tuple(whole_number(f"Each side of {argument(name)}", side, 1, most) for side in sides)


def are_pixels(names: Sequence[str]) -> bool:
    """Whether columns of these names are one numbered series or unnamed, and make a square image of 4×4 or more."""
    return math.isqrt(len(names)) ** 2 == len(names) >= 16 and len({re.sub("[0-9]+", "0", n) for n in names}) == 1


def row_shape(what: object, count: int, hint: Shape | None) -> Shape:
    """The shape of an image that is stored as a row of `count` values."""
    if hint is not None and math.prod(hint) == count:
        return hint
    # Rows of another length may be the same squares at another size. Nothing says that a signal's are squares.
    sides = hint or (math.isqrt(count // 3),) * 2
    height, width = sides[1:] if len(sides) == 3 and sides[2] not in CHANNELS else sides[:2]
    if math.isqrt(count) ** 2 == count and height == width:
        return math.isqrt(count), math.isqrt(count)
    advice = f"Remove any column that is no pixel, or pass its shape, such as {argument('shape', (1, count))}."
    if 3 * height * width == count:
        advice = (
            f"For colour, pass {argument('shape', (height, width, 3))} if each pixel's red, green and blue "
            f"stand together, or {argument('shape', (3, height, width))} if all the red comes first."
        )
    expected = "a square number" if hint is None else "×".join(map(str, hint))
    raise InputError(f"{what}: a row has {counted(count, 'pixel')}, which is not {expected}. {advice}")


def check_colour_order(what: object, rows: np.ndarray, shape: Shape) -> None:
    """Refuse flat colour rows whose neighbouring pixels are far more alike in the other order of the channels."""

    def roughness(order: Shape) -> float:
        images = rows[:: len(rows) // 256 + 1].reshape(-1, *order).astype(float)
        return sum(np.square(np.diff(images, axis=axis)).sum() for axis in ((1, 2) if order[2] == 3 else (2, 3)))

    other = (3, *shape[:2]) if shape[2] == 3 else (*shape[1:], 3)
    if roughness(shape) > _ROUGHER * roughness(other):
        raise InputError(
            f"{what}: these rows look like pictures with {argument('shape', other)}, and scrambled with "
            f"{argument('shape', shape)}, as the model's training rows were read. Pass the one that is right."
        )


def as_stack(what: object, array: np.ndarray, hint: Shape | None, colour: bool) -> np.ndarray:
    """View images with or without a channel axis as (N, 1 or 3, H, W)."""
    if array.dtype.kind not in "biuf" or array.size == 0:
        raise InputError(f"{what} holds no images of real numbers, but {array.dtype} values of shape {array.shape}.")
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
    return last == 1 if first == last == 1 or (first != last and not colour) else None
