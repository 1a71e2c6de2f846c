"""The model file: safetensors, with one JSON record in its metadata. docs/formats.md describes it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors
import safetensors.torch
import torch
from pydantic import BaseModel, Field, ValidationError
from torch import Tensor

from .._support import limits
from .._support.files import write_files
from ..backends.config import TrainedFor
from ..errors import InputError

FORMAT_VERSION = 4
_KEY = "qcnn_photonic"
_SEEN = "seen"


class FittedTo(NamedTuple):
    """The counts that a readout was last fitted to: the chip's name, and text that tells them from any others."""

    chip: str
    counts: str


class _Versioned(BaseModel, strict=True):
    format_version: int


class Record(_Versioned):
    format_version: int = FORMAT_VERSION
    config: dict[str, Any]
    class_names: list[str]
    resample: bool
    columns: list[str] | None = None
    regression: bool = False
    split: dict[str, Any] | None
    trained_for: TrainedFor | None = None
    fitted_to: FittedTo | None = None
    common_light: float = Field(default=1, gt=0, le=1)
    temperature: float = 1.0


def _is_archive(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(4) == b"PK\x03\x04"


def write_model(path: Path, record: Record, tensors: Mapping[str, Tensor], seen: np.ndarray | None) -> None:
    if _is_archive(path):
        raise InputError(f"{path} holds a torch checkpoint or another archive. Save to a .safetensors file instead.")
    own = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in tensors.items()}
    if seen is not None:
        own[_SEEN] = torch.tensor(seen.view(np.int64), device="cpu")
    try:
        text = record.model_dump_json()
    except ValueError as error:
        raise InputError(f"The class names or the split cannot be written as UTF-8 JSON: {error}") from None
    write_files({path: safetensors.torch.save(own, {_KEY: text})})


def read_model(path: Path) -> tuple[Record, dict[str, Tensor], np.ndarray | None]:
    """The record, the state dict, and the fingerprints of the training images, which version 1 does not hold."""
    if not path.is_file():
        raise InputError(f"Expected a model file at {path}, and there is none. Make one with `train` or `save`.")
    if path.stat().st_size > limits.FILE_BYTES:
        raise InputError(f"{path} is over {limits.FILE_BYTES:,} bytes, too large for a model.")
    if _is_archive(path):
        raise InputError(
            f"{path} is an archive such as torch.save writes, not a model file. To convert a MerLin checkpoint, "
            "call QCNNClassifier.from_merlin(config, state_dict).save(...) in Python."
        )
    try:
        with safetensors.safe_open(path, "pt") as file:
            text = (file.metadata() or {}).get(_KEY)
            if text is None:
                raise InputError(
                    f"{path} is a safetensors file, but not a qcnn_photonic model. "
                    "For a MerLin checkpoint, use QCNNClassifier.from_merlin."
                )
            version = _Versioned.model_validate_json(text).format_version
            if not 1 <= version <= FORMAT_VERSION:
                raise InputError(
                    f"{path} has format version {version}, and this release reads versions 1 to {FORMAT_VERSION}. "
                    "Upgrade qcnn-photonic to read a newer file."
                )
            names = file.keys()
            tensors = {name: file.get_tensor(name).clone() for name in names}
            seen = tensors.pop(_SEEN, None)
            if seen is not None and (seen.dtype != torch.int64 or seen.dim() != 1):
                raise RuntimeError("its record of training images is not a list of fingerprints")
            record = Record.model_validate_json(text)
    except (safetensors.SafetensorError, ValidationError, RuntimeError) as error:
        raise InputError(
            f"{path} is truncated, damaged or not a model file ({str(error).splitlines()[0]}). "
            "Expected a file written by `train` or `save`."
        ) from None
    return record, tensors, None if seen is None else seen.numpy().view(np.uint64)
