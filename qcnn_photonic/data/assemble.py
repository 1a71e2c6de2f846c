"""What all readers share: the request, the account of what they leave out, and the steps from arrays to a Dataset."""

import math
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from .._support import limits
from ..errors import InputError, argument, brief
from .axes import Shape, are_pixels, as_stack, check_colour_order, row_shape
from .dataset import Dataset
from .labels import check_trained_on, label_text
from .pixels import Size, check_bytes, check_room, prepare

_LABEL_CHARACTERS = 255


class Ledger:
    """What a source holds that has not been read, by which nothing can be left out unsaid.

    Whatever lists a folder, an archive or a table enters all of it here. An image is struck off only when it turns up
    in the finished data set, so whatever a reader forgets is reported as left out.
    """

    def __init__(self) -> None:
        self._kinds: dict[str, str] = {}

    def enter(self, kind: str, names: Iterable[object]) -> None:
        """Enter things under what they are if nothing reads them, such as "masks". A later entry replaces the kind."""
        self._kinds |= dict.fromkeys(map(str, names), kind)

    def strike(self, *names: object) -> None:
        """Note that these were read."""
        for name in names:
            self._kinds.pop(str(name), None)

    def left_out(self, source: Path) -> dict[str, list[str]]:
        """List what remains by its kind, under names that do not repeat that of the source."""
        folder = source if source.is_dir() else source.parent
        kinds: dict[str, list[str]] = {}
        for name, kind in self._kinds.items():
            kinds.setdefault(kind, []).append(name.removeprefix(f"{source}, ").removeprefix(f"{folder}{os.sep}"))
        return kinds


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
    usual_label: str = ""
    usual_shape: bool = False
    usual_classes: Sequence[str] = ()
    ledger: Ledger = field(default_factory=Ledger)

    def hint(self, count: int) -> Shape | None:
        """The expected shape of a flat row of `count` values. It is `shape`, unless only `size` fits the row."""
        if self.size and math.prod(self.shape or ()) != count == math.prod(self.size):
            return self.size
        is_signal = self.shape is None and self.size is not None and self.size[0] == 1
        return (1, count) if is_signal else self.shape

    def table_columns(self, names: Sequence[str]) -> tuple[str, ...] | None:
        """The columns of the table that flat rows with these `names` are, or None if they are images."""
        wants_images = self.as_images or self.shape or self.size or self.colour or len(names) > limits.SIDE
        return tuple(self.columns or (() if wants_images or are_pixels(names) else names)) or None


@contextmanager
def reading(path: Path, kind: str) -> Iterator[None]:
    """Check the size of `path`, and report any failure to read it as an InputError."""
    try:
        check_bytes(path, path.stat().st_size)
        yield
    except InputError:
        raise
    except UnicodeDecodeError as error:
        raise InputError(f'{path} holds text that is not UTF-8. Save it as UTF-8, such as "CSV UTF-8".') from error
    except (OSError, MemoryError) as error:
        raise InputError(f"Cannot read {path} as {kind}: {getattr(error, 'strerror', None) or error}.") from error
    except Exception as error:  # Decoders raise a dozen unrelated types for a damaged file.
        problem = f"{str(error).rstrip('.')}. Save or download it again."
        if re.search("Object arrays|Python objects", problem):  # numpy would advise allowing pickles.
            problem = "it holds Python objects, which could run code. Save images as floats and labels as str."
        raise InputError(f"Cannot read {path} as {kind}: {problem}") from error


def assemble(
    what: str,
    pixels: np.ndarray,
    labels: Iterable[object] | None,
    request: Request,
    origins: Sequence[str] = (),
    names: Sequence[str] = (),
) -> Dataset:
    """Check and convert an array of images, or of flat rows with these column `names`. A missing label becomes "".

    By default the origins are the rows of `what`, counted from 0.
    """
    columns, row, channels = None, None, 3 if request.colour else 1
    if pixels.ndim == 2 and pixels.size:
        columns = request.table_columns(names or [""] * pixels.shape[1])
        row = row_shape(what, pixels.shape[1], (1, len(columns)) if columns else request.hint(pixels.shape[1]))
    stack = as_stack(what, pixels.reshape(-1, *row) if row else pixels, row or request.shape, request.colour)
    if row and request.usual_shape and stack.shape[1] == 3:
        check_colour_order(what, pixels, row)
    stored = stack.shape[2], stack.shape[3]
    size = request.size or (stored[0] > 1 and request.image_size) or stored
    check_room(what, len(stack), size, channels)
    origins = origins or [f"{what}, row {i}" for i in range(len(stack))]
    images = prepare(stack, origins, size, channels, request.may_be_blank or bool(columns))
    if columns:  # A column may vary by far less than its size, which float32 would round away.
        images = stack[:, 0] + np.float64(0)
    texts = [""] * len(stack) if labels is None else list(map(label_text, labels))
    for text, origin in zip(texts, origins, strict=True):
        if len(text) > _LABEL_CHARACTERS or "\0" in text:
            raise InputError(f"{origin}: a label is text of up to {_LABEL_CHARACTERS} characters; got {brief(text)}.")
    # The top of the first image usually shows whether there is colour.
    greyed = stack.shape[1] > channels and any((x[:, 1:] != x[:, :1]).any() for x in (stack[:1, :, :64], stack))
    return Dataset(images, np.array(texts), np.array(origins, dtype=object), None, greyed, row, stored, columns=columns)


def join(what: object, pieces: Iterable[Dataset], parts: Sequence[str | None]) -> Dataset:
    """Concatenate pieces, each of which belongs to one of the `parts`. A piece that does not fit stops the reading."""
    read, count = [], len(parts)
    for piece in pieces:
        read.append(piece)
        if piece.size != read[0].size:
            a, b = (f"{each.origins[0]} is {each.size[0]}×{each.size[1]}" for each in (read[0], piece))
            raise InputError(f"The images differ in size: {a} and {b}. Pass {argument('size')} to resample them all.")
        count += len(piece) - 1  # Each piece that is still to come counts as one image.
        check_room(what, count, piece.size, piece.channels)
    if len(read) == 1:
        return read[0]
    images, labels, origins = map(np.concatenate, zip(*((p.images, p.labels, p.origins) for p in read), strict=True))
    whole = replace(read[0], images=images, labels=labels, origins=origins, greyed=any(p.greyed for p in read))
    return with_parts(whole, [part for part, piece in zip(parts, read, strict=True) for _ in range(len(piece))])


def with_parts(data: Dataset, parts: Sequence[str | None]) -> Dataset:
    """Mark the images of the "test" part as the test set, or else those of the "val" part."""
    part_of, labels = np.array(parts), np.asarray(data.labels)
    if {"train", "val", "test"} <= set(parts) and "" not in labels:
        check_trained_on(labels[part_of == "train"], labels[part_of == "val"], "validation")
    test = part_of == ("test" if "test" in parts else "val")
    return replace(data, test=test if test.any() and not test.all() else None)
