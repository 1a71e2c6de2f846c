"""Images stored as arrays: numpy's .npz and .npy, and MNIST's IDX."""

import gzip
import math
import re
from pathlib import Path
from types import SimpleNamespace
from zipfile import ZipFile

import idx2numpy
import numpy as np

from ...errors import InputError, counted
from ..assemble import Request, assemble, join, reading
from ..axes import CHANNELS
from ..dataset import Dataset
from ..pixels import check_bytes
from .names import IDX_ENDING, image_arrays, labels_for, names_labels

_ARRAY_FILE = re.compile(rf"[^.].*(\.np[yz]|{IDX_ENDING})", re.IGNORECASE)


def is_array_file(path: Path) -> bool:
    """Whether `path` is a .npz, .npy or IDX file, by its name."""
    return _ARRAY_FILE.fullmatch(path.name) is not None and path.is_file()


def read_arrays(path: Path, request: Request) -> Dataset:
    """Read a folder's array files, a .npz file's arrays, or a file of one array with the labels that lie beside it."""
    if path.is_dir():
        parts = image_arrays(path, _array_files(path))
        return join(path, (read_arrays(path / name, request) for name in parts.values()), list(parts))
    keys = _keys(path, request)
    if keys == ["arr_0", "arr_1"]:  # numpy.savez(file, x, y)
        return _read_pair(path, keys[0], path, keys[1], request)
    if len(keys) != 1:
        parts = image_arrays(path, keys)
        pieces = (_read_pair(path, key, path, labels_for(path, key, keys), request) for key in parts.values())
        return join(path, pieces, list(parts))
    if not (name := labels_for(path.parent, path.name, _array_files(path.parent))):
        return _read_pair(path, keys[0], path, None, request)
    if len(others := _keys(path.with_name(name), request)) != 1:
        raise InputError(f"{path.with_name(name)} has {len(others)} arrays. Save the labels alone in it.")
    return _read_pair(path, keys[0], path.with_name(name), others[0], request)


def _array_files(folder: Path) -> list[str]:
    return [path.name for path in folder.iterdir() if is_array_file(path)]


def _keys(path: Path, request: Request) -> list[str]:
    """List the keys of a file's arrays. That of a .npy or IDX file is ""."""
    request.ledger.strike(path)
    if path.suffix.lower() != ".npz":
        return [""]
    with reading(path, "a .npz file"), ZipFile(path) as archive:
        check_bytes(f"{path}, unpacked,", sum(member.file_size for member in archive.infolist()))
        keys = [name.removesuffix(".npy") for name in archive.namelist()]
    request.ledger.enter("arrays", (f"{path}, {key}" for key in keys))
    return keys


def _array(path: Path, key: str, request: Request) -> np.ndarray:
    request.ledger.strike(f"{path}, {key}")
    if path.suffix.lower() == ".npz":
        with reading(path, f"a .npz file, at [{key}]"), path.open("rb") as raw, np.lib.npyio.NpzFile(raw) as arrays:
            return np.asarray(arrays[key])
    if path.suffix.lower() == ".npy":
        with reading(path, "a .npy file"):  # Mapping the file exposes a header that promises more than it holds.
            return np.asarray(np.lib.format.open_memmap(path, mode="r"))
    with reading(path, "an IDX file"), gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:

        def read(count: int) -> bytes:  # idx2numpy asks for as many bytes as the header promises
            check_bytes(f"{path}, by its header,", count)
            return file.read(count)

        array = idx2numpy.convert_from_file(SimpleNamespace(read=read))
    if "labels-idx2-int" in path.name.lower() and array.shape[1:] == (8,):  # QMNIST has the class, the writer and more.
        request.ledger.enter("columns", [f"{path}, columns 2 to 8"])
        return array[:, 0]
    return array


def _read_pair(path: Path, key: str, labels_path: Path, labels_key: str | None, request: Request) -> Dataset:
    """Read an array of images, and that of their labels unless its key is None."""
    what, pixels = f"{path}[{key}]" if key else str(path), _array(path, key, request)
    if pixels.ndim == 1 and names_labels(path.name):
        raise InputError(f"{path} holds labels. Give the file of images; its labels are found beside it.")
    if labels_key is not None:
        labels = _array(labels_path, labels_key, request)
        if request.labelled or labels_path == path or set(pixels.shape[:1]) & set(labels.shape):
            return assemble(what, pixels, _label_list(what, labels, pixels.shape), request)
        request.ledger.enter("labels of other images", [labels_path])  # as labels.npy beside a new image.npy
    if request.labelled:
        raise InputError(f"{what} has no labels. Save them beside it under a matching name, such as y for x.")
    return assemble(what, pixels[None] if _is_one_image(pixels.shape, request) else pixels, None, request)


def _is_one_image(shape: tuple[int, ...], request: Request) -> bool:
    """Whether an array without labels is a single image rather than several."""
    if len(shape) == 2:
        rows, columns = shape
        is_flat = math.prod(request.hint(columns) or [0]) == columns
        could_be_flat = rows != columns and math.isqrt(columns) ** 2 == columns
        return not is_flat and (shape in (request.shape, request.size) or not could_be_flat)
    if len(shape) == 3 and shape[2] in CHANNELS:
        return shape == request.shape or (shape[1:] != request.shape and shape[1] > 3)
    return len(shape) == 1 or (len(shape) == 3 and (shape == request.shape or (shape[0] == 3 and request.colour)))


def _label_list(what: str, labels: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Read one label per image from a column, a row or one-hot rows."""
    count = shape[0] if shape else 0
    if labels.dtype.kind in "biufSU" and labels.shape in ((count,), (count, 1), (1, count)):
        return labels.ravel()
    if labels.dtype.kind not in "biuf" or labels.ndim != 2 or len(labels) != count or not labels.size:
        got = f"{labels.dtype} labels of shape {labels.shape}"
        raise InputError(f"{what} has shape {shape}, so it needs {counted(count, 'label')}; got {got}.")
    for row in np.flatnonzero(((labels == 1).sum(axis=1) != 1) | ((labels != 0).sum(axis=1) != 1)):
        raise InputError(f"{what}, row {row}: expected a one-hot label, a single 1 among zeros. Save one class a row.")
    return labels.argmax(axis=1)
