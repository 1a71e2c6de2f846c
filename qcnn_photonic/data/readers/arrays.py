"""Images stored as arrays: numpy's .npz and .npy, and MNIST's IDX."""

import gzip
import math
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from zipfile import ZipFile

import numpy as np

from ...errors import InputError, counted
from ..assemble import Request, assemble, join
from ..dataset import Dataset
from ..guards import check_bytes, reading
from .names import IDX_ENDING, image_arrays, labels_for, names_labels

_ARRAY_FILE = re.compile(rf"[^.].*(\.np[yz]|{IDX_ENDING})", re.IGNORECASE)


def is_array_file(path: Path) -> bool:
    """Whether `path` is a .npz, .npy or IDX file, by its name."""
    return _ARRAY_FILE.fullmatch(path.name) is not None and path.is_file()


def read_array_file(path: Path, request: Request) -> Dataset:
    """Read the images and labels in a file, found by their keys, or else its one array and the labels beside it."""
    arrays = _open(path, request)
    keys = list(arrays)

    def pair(images: str, labels: str | None) -> Dataset:
        return _assemble(f"{path}[{images}]", arrays[images](), arrays[labels]() if labels else None, request)

    if keys == ["arr_0", "arr_1"]:  # numpy.savez(file, x, y)
        return pair(*keys)
    if len(keys) != 1:
        parts = image_arrays(path, keys)
        return join([pair(key, labels_for(path, key, keys)) for key in parts.values()], list(parts))
    pixels = arrays[keys[0]]()
    if pixels.ndim == 1 and names_labels(path.name):
        raise InputError(f"{path} holds labels. Give the file of images; its labels are found beside it.")
    labels = None
    if sibling := labels_for(path.parent, path.name, _array_files(path.parent)):
        found = list(_open(path.with_name(sibling), request).values())
        if len(found) != 1:
            raise InputError(f"{path.with_name(sibling)} has {len(found)} arrays. Save the labels alone in it.")
        labels = found[0]()
        if not request.labelled and len(pixels) not in labels.shape:  # as labels.npy beside a new image.npy
            request.ledger.enter("labels of other images", [path.with_name(sibling)])
            labels = None
    return _assemble(f"{path}[{keys[0]}]" if keys[0] else str(path), pixels, labels, request)


def read_array_folder(folder: Path, request: Request) -> Dataset:
    """Read a folder such as MNIST's, with files of images and labels for each part."""
    parts = image_arrays(folder, _array_files(folder))
    return join([read_array_file(folder / name, request) for name in parts.values()], list(parts))


def _array_files(folder: Path) -> list[str]:
    return [path.name for path in folder.iterdir() if is_array_file(path)]


def _open(path: Path, request: Request) -> dict[str, Callable[[], np.ndarray]]:
    """Give the function that reads each array of a file, by its key. That of a .npy or IDX file is ""."""
    request.ledger.strike(path)
    if path.suffix.lower() != ".npz":
        return {"": partial(_read, path, request)}
    with reading(path, "a .npz file"), ZipFile(path) as archive:
        check_bytes(f"{path}, unpacked,", sum(member.file_size for member in archive.infolist()))
        keys = [name.removesuffix(".npy") for name in archive.namelist()]
    request.ledger.enter("arrays", (f"{path}, {key}" for key in keys))

    def member(key: str) -> np.ndarray:
        request.ledger.strike(f"{path}, {key}")
        with reading(path, f"a .npz file, at [{key}]"), path.open("rb") as file, np.lib.npyio.NpzFile(file) as arrays:
            return np.asarray(arrays[key])

    return {key: partial(member, key) for key in keys}


def _read(path: Path, request: Request) -> np.ndarray:
    if path.suffix.lower() == ".npy":
        # Mapping the file exposes a header that promises more than the file holds.
        with reading(path, "a .npy file"):
            return np.asarray(np.lib.format.open_memmap(path, mode="r"))
    import idx2numpy

    packed = path.suffix.lower() == ".gz"
    with reading(path, "an IDX file"), gzip.open(path) if packed else path.open("rb") as file:

        def read(count: int) -> bytes:  # idx2numpy asks for as many bytes as the header promises
            check_bytes(f"{path}, by its header,", count)
            return file.read(count)

        array = idx2numpy.convert_from_file(SimpleNamespace(read=read))
    if "labels-idx2-int" in path.name and array.shape[1:] == (8,):  # QMNIST has the class, then the writer and so on.
        request.ledger.enter("columns", [f"{path}, columns 2 to 8"])
        return array[:, 0]
    return array


def _assemble(what: str, pixels: np.ndarray, labels: np.ndarray | None, request: Request) -> Dataset:
    if labels is not None:
        return assemble(what, pixels, _label_list(what, labels, pixels.shape), request)
    if request.labelled:
        raise InputError(
            f"{what} has no labels. Save them beside the images under a matching name, "
            "such as y for x, labels for images, or y_train for x_train."
        )
    return assemble(what, pixels[None] if _is_one_image(pixels.shape, request) else pixels, None, request)


def _is_one_image(shape: tuple[int, ...], request: Request) -> bool:
    """Whether an array without labels is a single image rather than several."""
    if shape == request.shape and len(shape) == 3:
        return True
    match shape:
        case (_,):
            return True
        case (rows, columns):
            if (hint := request.hint(columns)) is not None and math.prod(hint) == columns:
                return False
            return shape in (request.shape, request.size) or rows == columns or math.isqrt(columns) ** 2 != columns
        case (_, columns, 1 | 3):
            return shape[1:] != request.shape and columns > 3
        case (3, _, _):
            return request.colour
    return False


def _label_list(what: str, labels: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Read one label per image from a column, a row or one-hot rows."""
    count = shape[0] if shape else 0
    if labels.dtype.kind in "biufSU" and labels.shape in ((count,), (count, 1), (1, count)):
        return labels.ravel()
    if labels.dtype.kind in "biuf" and labels.ndim == 2 and len(labels) == count and labels.size:
        one_hot = ((labels == 1).sum(axis=1) == 1) & ((labels != 0).sum(axis=1) == 1)
        if not one_hot.all():
            raise InputError(
                f"{what}, row {one_hot.argmin()}: labels of shape {labels.shape} must be one-hot, "
                "but this row is not a single 1 among zeros. Save one class for each image."
            )
        return labels.argmax(axis=1)
    raise InputError(
        f"{what} has shape {shape}, so it needs {counted(count, 'label')}, as numbers or text; "
        f"got {labels.dtype} labels of shape {labels.shape}."
    )
