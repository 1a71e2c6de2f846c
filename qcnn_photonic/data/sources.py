"""Choose the reader for a source."""

import os
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from .._support import limits
from ..errors import InputError, InputTypeError, argument, brief
from .assemble import Request, assemble, reading, with_parts
from .axes import Shape, checked_sides
from .dataset import Dataset
from .pixels import Size
from .readers.arrays import is_array_file, read_arrays
from .readers.builtin import BUILT_IN
from .readers.delimited import NUMBER
from .readers.folders import files_in, read_listed_pictures, read_picture_folder
from .readers.pictures import is_picture, read_picture
from .readers.tables import TABLE_ENDINGS, Table, read_rows

_FEW_CLASSES = 10
_FORMS = "a .npz, .npy, IDX or CSV file, or a folder of images for each class"


def load(
    source: str | Path,
    *,
    label: str | None = None,
    size: Size | None = None,
    shape: Shape | None = None,
    labelled: bool = True,
    colour: bool = False,
    columns: Sequence[str] | None = None,
    as_images: bool = False,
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
        columns: The columns to read from a table, such as another data set's. They are found by name, in any order.
        as_images: Take flat rows for square images, where they would be a table.

    Examples:
        >>> data = load("digits", size=(4, 4))
        >>> data.images.shape, data.labels[:3].tolist()
        ((1797, 4, 4), ['0', '1', '2'])
    """
    label = None if label is None else str(label)
    return read(source, Request(label, size, shape, labelled, colour, columns, as_images))


def read(source: str | Path, request: Request) -> Dataset:
    """Read a source as `load` does."""
    shape = None if request.shape is None else checked_sides("shape", request.shape)
    request = replace(request, shape=shape, size=None if request.size is None else checked_sides("size", request.size))
    if request.columns is not None:
        if isinstance(request.columns, str) or not len(request.columns):
            raise InputTypeError(f"`columns` must be a list of names; got {brief(request.columns)}.")
        names = [str(name) for name in request.columns]
        request = replace(request, columns=names, shape=(1, len(names)), size=None, colour=False)
    if isinstance(source, str) and source in BUILT_IN:
        images, labels, parts = BUILT_IN[source]()
        data = with_parts(assemble(source, images, labels, request), parts)
    elif source and os.path.exists(source):  # noqa: PTH110 (Path.exists raises for an overlong name)
        with reading(Path(source), "data"):
            data = _read(Path(source), request)
    else:
        raise InputError(f"There is no file or folder {str(source)!r}. Give {', '.join(BUILT_IN)}, {_FORMS}.")
    if request.labelled:
        _check_classes(source, data, request)
    request.ledger.strike(*data.origins)
    return replace(data, labels=data.labels if data.classes() else None, left_out=request.ledger.left_out(Path(source)))


def _check_classes(source: object, data: Dataset, request: Request) -> None:
    labels, classes = data.require_labels(), data.classes()
    if request.label is not None and data.label_column is None:
        raise InputError(f"{argument('label')} names a column, but no CSV file gives the labels of {source}. Omit it.")
    numbers = list(filter(NUMBER.fullmatch, classes))  # A few words, such as NA, may stand among measurements.
    if len(numbers) > max(_FEW_CLASSES, len(classes) / 2) and set(classes) - {*request.usual_classes}:
        rare = sum(rows <= 2 for rows in Counter(labels).values())
        if 2 * rare > len(classes) or any("." in name or "," in name for name in numbers):
            raise InputError(
                f"The labels of {source} are {len(classes):,} different numbers in {len(data):,} rows, so they seem "
                f"to be measurements, and not classes. Pass another {argument('label')}, or do regression in Python "
                "with QCNNRegressor, for which data.load(..., labelled=False) reads them."
            )
    if len(classes) > limits.CLASSES:
        raise InputError(f"{source} has {len(classes):,} different labels; the limit is {limits.CLASSES:,} classes.")
    spellings: dict[str, str] = {}
    for name in classes:
        loose = unicodedata.normalize("NFKC", name).casefold().rstrip(".")
        if len(loose) > 2 and spellings.setdefault(loose, name) != name:  # Letters such as "a" and "A" may differ.
            first, second = (f"{each!r} ({data.origins[labels.index(each)]})" for each in (spellings[loose], name))
            raise InputError(
                f"The labels {first} and {second} may be one class typed in two ways. "
                "Spell them the same, or give the two classes distinct names."
            )


def _read(path: Path, request: Request) -> Dataset:
    if path.is_dir():
        files = files_in(path, request.ledger)
        pictures = {file.parent for file in files if is_picture(file.name)}  # These are the folders that hold some.
        arrays = {file.parent for file in files if is_array_file(file)}
        # Loose pictures beside array files are previews, unless pictures without labels will do.
        if (path in arrays or len(arrays) == 1) and pictures <= ({path} & arrays if request.labelled else set()):
            return read_arrays(min(arrays), request)
        if pictures:
            return read_picture_folder(path, files, request)
    elif path.is_file() and path.suffix.lower() in TABLE_ENDINGS:
        return read_listed_pictures(table := Table(path, request)) or read_rows(table)
    elif is_array_file(path):
        return read_arrays(path, request)
    elif is_picture(path.name) and not request.labelled:
        return read_picture(path, request)
    raise InputError(f"Expected {_FORMS}; got {path}. Unpack an archive first, and save a spreadsheet as CSV UTF-8.")
