"""The steps that turn a reader's raw arrays into a Dataset."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from .._support import limits
from ..errors import InputError, argument, brief
from .axes import Shape, are_pixels, as_stack, check_colour_order, row_shape
from .dataset import Dataset
from .labels import check_trained_on, label_text
from .ledger import Ledger
from .pixels import Size, check_room, check_sides, prepare

_LABEL_CHARACTERS = 255


@dataclass(frozen=True)
class Request:
    """The options of `load`, and what a model remembers of how its training data was read.

    Attributes:
        image_size: The size to resample images to where no `size` is given. Tables and signals keep theirs.
        may_be_blank: Whether an image may be all zero, as where it is written into phases.
        usual_label: The label column to use where the file has it.
        usual_shape: Whether `shape` is the model's, and not one that the user gave for this file.
        usual_classes: The model's classes, which are classes however few rows they have.
    """

    label: str | None
    size: Size | None
    shape: Shape | None
    labelled: bool
    colour: bool
    columns: Sequence[str] | None = None
    as_images: bool = False
    image_size: Size | None = None
    may_be_blank: bool = False
    usual_label: str | None = None
    usual_shape: bool = False
    usual_classes: Sequence[str] = ()
    ledger: Ledger = field(default_factory=Ledger)

    @property
    def channels(self) -> int:
        return 3 if self.colour else 1

    def hint(self, count: int) -> Shape | None:
        """The expected shape of a flat row of `count` values. It is `shape`, unless only `size` fits the row."""
        if self.size and math.prod(self.shape or ()) != count == math.prod(self.size):
            return self.size
        is_signal = self.shape is None and self.size is not None and self.size[0] == 1
        return (1, count) if is_signal else self.shape

    def takes_as_table(self, names: Sequence[str]) -> bool:
        """Whether flat rows with these columns are a table, and not images."""
        wants_images = self.as_images or self.shape or self.size or self.colour or len(names) > limits.SIDE
        return self.columns is not None or not (wants_images or are_pixels(names))


def assemble(
    what: str,
    pixels: np.ndarray,
    labels: Sequence[object] | np.ndarray | None,
    request: Request,
    origins: Sequence[str] | None = None,
    columns: Sequence[str] | None = None,
) -> Dataset:
    """Check and convert one array of images, or the rows of a table with these `columns`.

    By default their origins are the rows of `what`, counted from 0.
    """
    flat = pixels.ndim == 2
    hint = request.hint(pixels.shape[1]) if flat else request.shape
    names = (columns or [""] * pixels.shape[1]) if flat else []
    columns = (request.columns or names) if flat and request.takes_as_table(names) else None
    if columns:
        hint = (1, len(columns))
    stack = as_stack(what, pixels, hint, request.colour)
    if flat and request.usual_shape and hint and stack.shape[1] == 3:
        check_colour_order(what, pixels, hint)
    size = request.size or (stack.shape[2] > 1 and request.image_size) or (stack.shape[2], stack.shape[3])
    check_sides(what, size)
    check_room(what, len(stack), size, request.channels)
    origins = origins or [f"{what}, row {row}" for row in range(len(stack))]
    images = prepare(stack, origins, size, request.channels, request.may_be_blank or bool(columns))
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
        greyed=stack.shape[1] > request.channels and bool((stack[:, 1:] != stack[:, :1]).any()),
        row_shape=row_shape(what, pixels.shape[1], hint) if flat else None,
        stored_size=(stack.shape[2], stack.shape[3]),
        columns=tuple(columns) if columns else None,
    )


def check_same_size(first: Dataset, other: Dataset) -> None:
    """Refuse images of two sizes, since a model takes only one."""
    if first.size != other.size:
        a, b = (f"{d.origins[0]} is {d.size[0]}×{d.size[1]}" for d in (first, other))
        raise InputError(f"The images differ in size: {a} and {b}. Pass {argument('size')} to resample them all.")


def join(pieces: Sequence[Dataset], parts: Sequence[str | None]) -> Dataset:
    """Concatenate the pieces, each of which belongs to one of the `parts`."""
    if len(pieces) == 1:
        return pieces[0]
    for piece in pieces:
        check_same_size(pieces[0], piece)
    check_room("The data set", sum(map(len, pieces)), pieces[0].size, pieces[0].channels)
    labels = np.concatenate([np.full(len(p), "") if p.labels is None else p.labels for p in pieces])
    whole = replace(
        pieces[0],
        images=np.concatenate([piece.images for piece in pieces]),
        labels=labels if (labels != "").any() else None,
        origins=np.concatenate([piece.origins for piece in pieces]),
        greyed=any(piece.greyed for piece in pieces),
    )
    return with_parts(whole, [part for part, piece in zip(parts, pieces, strict=True) for _ in range(len(piece))])


def with_parts(data: Dataset, parts: Sequence[str | None]) -> Dataset:
    """Mark the images of the "test" part as the test set, or else those of the "val" part."""
    part_of = np.array(parts)
    if {"train", "val", "test"} <= set(parts) and data.labels is not None and "" not in data.labels:
        check_trained_on(data.labels[part_of == "train"], data.labels[part_of == "val"], "validation")
    test = part_of == ("test" if "test" in parts else "val")
    return replace(data, test=test if test.any() and not test.all() else None)
