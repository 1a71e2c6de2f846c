"""Choose the reader for a source."""

import os
import unicodedata
from dataclasses import replace
from pathlib import Path

from .._support import limits
from ..errors import InputError, InputTypeError, brief, whole_number
from .assemble import Request
from .axes import CHANNELS, Shape
from .dataset import Dataset
from .guards import reading
from .pixels import Size, checked_size
from .readers.arrays import is_array_file, read_array_file, read_array_folder, read_npz
from .readers.builtin import BUILT_IN, read_built_in
from .readers.folders import pictures_in, read_picture_folder
from .readers.pictures import is_picture, read_picture
from .readers.tables import read_table

_FORMS = "a .npz, .npy, IDX or CSV file, or a folder of images for each class"


def load(
    source: str | Path,
    *,
    label: str | None = None,
    size: Size | None = None,
    shape: Shape | None = None,
    labelled: bool = True,
    colour: bool = False,
) -> Dataset:
    """Read a built-in set, a file or a folder. The manual's page on data describes the formats.

    Args:
        source: "digits", "digits-01", "bas" or "custom-bas", or the path of a .npz, .npy, IDX or CSV file,
            or of a folder of images for each class.
        label: The name or number of a CSV file's label column.
        size: The (height, width) to resample every image to.
        shape: How a flat row of that many values holds an image: (H, W), or in colour (H, W, 3) or (3, H, W).
            Other rows must be at `size` already, or square if `shape` is. With a `size` of one row, they are signals.
        labelled: If false, labels are optional, and the source may be a single image.
        colour: Give (N, 3, H, W) images, in which a grey one has three equal channels. Otherwise they are
            (N, H, W), and colour is turned to grey.

    Examples:
        >>> data = load("digits", size=(4, 4))
        >>> data.images.shape, data.labels[:3].tolist()
        ((1797, 4, 4), ['0', '1', '2'])
    """
    return read(source, Request(None if label is None else str(label), size, shape, labelled, colour))


def read(source: str | Path, request: Request) -> Dataset:
    """Read a source as `load` does."""
    size = None if request.size is None else checked_size(request.size)
    request = replace(request, size=size, shape=_shape(request.shape))
    if isinstance(source, str) and source in BUILT_IN:
        data = read_built_in(source, request)
    elif source and os.path.exists(source):  # noqa: PTH110 (Path.exists raises for an overlong name)
        with reading(Path(source), "data"):
            data = _read(Path(source), request)
    else:
        raise InputError(
            f"There is no file or folder {str(source)!r}. Give {_FORMS}, or a built-in set: {', '.join(BUILT_IN)}."
        )
    if request.labelled:
        _check_classes(source, data)
    return data


def _check_classes(source: object, data: Dataset) -> None:
    labels, classes = data.require_labels(), data.classes()
    if len(classes) > limits.CLASSES:
        raise InputError(
            f"{source} has {len(classes):,} different labels; the limit is {limits.CLASSES:,} classes. "
            "Check that the labels are classes, not ids or measurements."
        )
    spellings: dict[str, str] = {}
    for name in classes:
        loose = unicodedata.normalize("NFKC", name).casefold().rstrip(".")
        if len(loose) > 2 and spellings.setdefault(loose, name) != name:  # Letters such as "a" and "A" may differ.
            first, second = (f"{each!r} ({data.origins[labels.index(each)]})" for each in (spellings[loose], name))
            raise InputError(
                f"The labels {first} and {second} may be one class typed in two ways. "
                "Spell them the same, or give the two classes distinct names."
            )


def _shape(shape: Shape | None) -> Shape | None:
    if shape is None:
        return None
    expected = f"`shape` must be (height, width), with or without 1 or 3 channels first or last; got {brief(shape)}."
    if not isinstance(shape, tuple | list) or len(shape) not in (2, 3):
        raise InputTypeError(expected)
    sides = tuple(whole_number("Each side of `shape`", side, 1, 2**31) for side in shape)
    if len(sides) == 3 and sides[0] not in CHANNELS and sides[2] not in CHANNELS:
        raise InputError(expected)
    return sides


def _read(path: Path, request: Request) -> Dataset:
    if path.is_dir():
        pictures = pictures_in(path)
        # Loose pictures beside array files are previews, unless pictures without labels will do.
        usable = [each for each in pictures if each.parent != path or not request.labelled]
        if not usable and any(map(is_array_file, path.iterdir())):
            return read_array_folder(path, request)
        if not pictures:
            raise InputError(f"{path} holds no images. Give {_FORMS}.")
        return read_picture_folder(path, pictures, request)
    if not path.is_file():
        raise InputError(f"{path} is not a regular file. Give {_FORMS}.")
    if path.suffix.lower() == ".npz":
        return read_npz(path, request)
    if path.suffix.lower() in (".csv", ".tsv", ".txt"):
        return read_table(path, request)
    if is_array_file(path):
        return read_array_file(path, request)
    if is_picture(path) and not request.labelled:
        return read_picture(path, request)
    raise InputError(f"Expected {_FORMS}; got {path}. Unpack an archive first, and save a spreadsheet as CSV UTF-8.")
