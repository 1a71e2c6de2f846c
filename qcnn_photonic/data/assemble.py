"""The steps that turn a reader's raw arrays into a Dataset."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..errors import InputError, brief
from .axes import Shape, as_stack, check_colour_order, row_shape
from .dataset import Dataset
from .labels import check_trained_on, label_text
from .pixels import Size, check_room, check_sides, prepare

_LABEL_CHARACTERS = 255
_STRIP_ROWS = 64


@dataclass(frozen=True)
class Request:
    """The options of `load`, and what a model remembers of how its training data was read.

    Attributes:
        usual_label: The label column to use where the file has it.
        usual_shape: Whether `shape` is the model's, and not one that the user gave for this file.
    """

    label: str | None
    size: Size | None
    shape: Shape | None
    labelled: bool
    colour: bool
    usual_label: str | None = None
    usual_shape: bool = False

    @property
    def channels(self) -> int:
        return 3 if self.colour else 1

    def hint(self, count: int) -> Shape | None:
        """The expected shape of a flat row of `count` values. It is `shape`, unless only `size` fits the row."""
        if self.size and math.prod(self.shape or ()) != count == math.prod(self.size):
            return self.size
        is_signal = self.shape is None and self.size is not None and self.size[0] == 1
        return (1, count) if is_signal else self.shape


def assemble(
    what: str,
    pixels: np.ndarray,
    labels: Sequence[object] | np.ndarray | None,
    request: Request,
    origins: Sequence[str] | None = None,
) -> Dataset:
    """Check and convert one array of images. By default their origins are the rows of `what`, counted from 0."""
    flat = pixels.ndim == 2
    hint = request.hint(pixels.shape[1]) if flat else request.shape
    stack = as_stack(what, pixels, hint, request.colour)
    if flat and request.usual_shape and hint and stack.shape[1] == 3:
        check_colour_order(what, pixels, hint)
    size = request.size or stack.shape[2:]
    check_sides(what, size)
    check_room(what, len(stack), size, request.channels)
    origins = origins or [f"{what}, row {row}" for row in range(len(stack))]
    images = prepare(stack, origins, request.size, request.channels)
    texts = [] if labels is None else [label_text(label) for label in labels]
    for text, origin in zip(texts, origins, strict=False):
        if len(text) > _LABEL_CHARACTERS or "\0" in text:
            raise InputError(
                f"{origin}: a label is text of up to {_LABEL_CHARACTERS} characters; "
                f"got {brief(text)}. Rename the class."
            )
    return Dataset(
        images if request.colour else images[:, 0],
        np.array(texts) if any(texts) else None,
        np.array(origins, dtype=object),
        greyed=stack.shape[1] > request.channels and _has_colour(stack),
        row_shape=row_shape(what, pixels.shape[1], hint) if flat else None,
        stored_size=(stack.shape[2], stack.shape[3]),
    )


def _has_colour(stack: np.ndarray) -> bool:
    """Whether the channels of (N, C, H, W) images differ anywhere. A photo's first strip of rows usually settles it."""
    strips = (image[:, top : top + _STRIP_ROWS] for image in stack for top in range(0, stack.shape[2], _STRIP_ROWS))
    return any((strip != strip[0]).any() for strip in strips)


def check_same_size(first: Dataset, other: Dataset) -> None:
    """Refuse images of two sizes, since a model takes only one."""
    if first.size != other.size:
        a, b = (f"{d.origins[0]} is {d.size[0]}×{d.size[1]}" for d in (first, other))
        raise InputError(f"The images differ in size: {a} and {b}. Pass `size` to resample them all.")


def join(pieces: Sequence[Dataset], parts: Sequence[str | None]) -> Dataset:
    """Concatenate the pieces. Those of the "test" part are the test set, or else those of the "val" part."""
    if len(pieces) == 1:
        return pieces[0]
    for piece in pieces:
        check_same_size(pieces[0], piece)
    check_room("The data set", sum(map(len, pieces)), pieces[0].size, pieces[0].channels)
    labels = np.concatenate([np.full(len(p), "") if p.labels is None else p.labels for p in pieces])
    held = "test" if "test" in parts else "val"
    part_of = np.repeat([str(part) for part in parts], [len(piece) for piece in pieces])
    if held == "test" and {"train", "val"} <= set(parts) and (labels != "").all():
        check_trained_on(labels[part_of == "train"], labels[part_of == "val"], "validation")
    test = part_of == held
    return replace(
        pieces[0],
        images=np.concatenate([piece.images for piece in pieces]),
        labels=labels if (labels != "").any() else None,
        origins=np.concatenate([piece.origins for piece in pieces]),
        test=test if test.any() and not test.all() else None,
        greyed=any(piece.greyed for piece in pieces),
    )
