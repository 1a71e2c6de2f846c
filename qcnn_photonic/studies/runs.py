"""Spreads independent runs with joblib, and keeps each finished one, so that an interruption loses none.

The results are kept as JSON. joblib.Memory would keep pickles, and loading a pickle can run code.
"""

import hashlib
import json
import warnings
from collections.abc import Callable, Sequence
from functools import lru_cache
from os import PathLike
from pathlib import Path
from typing import Any

import joblib
import numpy as np
from pydantic import BaseModel, ValidationError

from .._support.compiling import repeated
from .._support.files import write_files
from ..backends import Backend
from ..data import Dataset
from ..errors import InputError
from ..model import QCNNClassifier
from ..workflows import Split

Progress = Callable[[int, int], object] | None
Keep = str | PathLike[str] | None
Run = tuple[Any, ...]
"""A function that gives plain JSON data, and then its arguments."""


class _Kept(BaseModel, strict=True):
    qcnn_photonic_runs: dict[str, Any] = {}
    model_config = {"extra": "forbid"}


def spread(runs: Sequence[Run], keep: Keep, progress: Progress) -> list[Any]:
    """The result of each run. The file `keep` holds those that are finished, by a hash of all that decides them."""
    path = None if keep is None else Path(keep)
    found = {} if path is None else _read(path)
    names = [hashlib.sha256(_described(run).encode()).hexdigest() for run in runs]
    _fingerprint.cache_clear()
    missing = {name: run for name, run in zip(names, runs, strict=True) if name not in found}

    def report() -> None:
        if progress:
            progress(sum(name in found for name in names), len(names))

    report()
    workers = joblib.Parallel(return_as="generator_unordered", batch_size=1, mmap_mode="c")  # torch wants to write.
    with warnings.catch_warnings(), workers as parallel:
        # Between two runs joblib replaces a worker whose memory has grown, as it does on large data. Nothing is lost.
        warnings.filterwarnings("ignore", "A worker stopped while some jobs")
        for name, result in parallel(joblib.delayed(_named)(*each, len(runs)) for each in missing.items()):
            found[name] = json.loads(result)
            if path is not None:
                write_files({path: json.dumps({"qcnn_photonic_runs": found}).encode()})
            report()
    return [found[name] for name in names]


def _named(name: str, run: Run, runs: int) -> tuple[str, str]:
    function, *arguments = run
    with repeated(max(1, runs // 4)):  # Each worker compiles for itself, and only some of the runs are a chip's.
        return name, json.dumps(function(*arguments))


def _read(path: Path) -> dict[str, Any]:
    try:
        return _Kept.model_validate_json(path.read_bytes()).qcnn_photonic_runs if path.exists() else {}
    except ValidationError:
        raise InputError(f"{path} exists, and is not a record of finished runs. Move it, or delete it.") from None


def _described(value: Any) -> str:
    """Text that holds all of a run, or of one argument, that can change its result."""
    if isinstance(value, Dataset):
        return _fingerprint(value)
    if isinstance(value, Split):
        return _described((value.train, value.validation, value.test))
    if isinstance(value, QCNNClassifier):
        weights = [tensor.tolist() for tensor in value.state_dict().values()]
        facts = value.export_config(), value.class_names, value.trained_for, value.common_light
        return repr((*facts, str(value.layers), weights))
    if isinstance(value, Backend):
        return value.identity()
    if isinstance(value, tuple):
        return " ".join(map(_described, value))
    return value.__qualname__ if callable(value) else repr(value)


@lru_cache(maxsize=16)  # Many runs share their data, which is slow to hash.
def _fingerprint(data: Dataset) -> str:
    return joblib.hash([np.ascontiguousarray(data.images), data.labels, data.test])
