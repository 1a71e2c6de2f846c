"""The state of an unfinished run, so that running it again carries on."""

import hashlib
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from .._support.files import check_output, write_files
from ..errors import InputError
from .history import History, Validation
from .step import Adam

FORMAT_VERSION = "2"
EVERY_SECONDS = 2.0

_MODEL, _BEST = "model/", "best/"


class Snapshot(NamedTuple):
    """The state of a run between two steps. `model` is the model's state dict, and `best` is as in `Loop`."""

    model: Mapping[str, Tensor]
    adam: Adam
    history: History
    best: Mapping[str, Tensor]


def digest(tensors: Iterable[Tensor], text: str = "") -> str:
    """Hash the values of tensors, whatever their device, together with a text."""
    found = hashlib.sha256(text.encode())
    for tensor in tensors:
        found.update(tensor.detach().cpu().float().flatten().contiguous().numpy().data)
    return found.hexdigest()


class Checkpoint:
    """The file of the run whose data and options have the digest `run`, for a model that is now in `state`."""

    def __init__(self, path: Path, run: str, state: Mapping[str, Tensor]) -> None:
        self.path = path
        self._metadata = {"qcnn_photonic_checkpoint": FORMAT_VERSION, "run": run, "start": digest(state.values())}
        self._written = time.monotonic()
        check_output(path, replace=True)
        if path.exists():
            self._check_existing()

    def _check_existing(self) -> None:
        """Refuse another run's file. The model may be as this run found it, or as the interruption left it."""
        try:
            with safetensors.safe_open(self.path, "pt") as file:
                stored = file.metadata() or {}
        except safetensors.SafetensorError:
            stored = {}
        same_run = all(stored.get(key) == self._metadata[key] for key in ("qcnn_photonic_checkpoint", "run"))
        if not same_run or self._metadata["start"] not in (stored["start"], stored["reached"]):
            differs = "the model's weights differ" if same_run else "the data, the options or the back end differ"
            raise InputError(
                f"{self.path} is not a checkpoint of this run: {differs}. "
                "Repeat the interrupted command to resume it, or delete that file to start afresh."
            )
        self._metadata["start"] = stored["start"]

    def read(self) -> Snapshot | None:
        """Return what the file holds, on the CPU, or None if nothing was written yet."""
        if not self.path.exists():
            return None
        tensors = safetensors.torch.load(self.path.read_bytes())
        race, final, scores = (tensors[name].tolist() for name in ("race", "final", "validation"))
        validation = [Validation(int(step), loss, accuracy) for step, loss, accuracy in scores]
        return Snapshot(
            {name.removeprefix(_MODEL): tensor for name, tensor in tensors.items() if name.startswith(_MODEL)},
            Adam(*(tensors[name] for name in Adam._fields)),
            History(race, final, len(race) + len(final), validation),
            {name.removeprefix(_BEST): tensor for name, tensor in tensors.items() if name.startswith(_BEST)},
        )

    def due(self) -> bool:
        return time.monotonic() - self._written >= EVERY_SECONDS

    def write(self, snapshot: Snapshot) -> None:
        history = snapshot.history
        curves = {"race": history.race, "final": history.final, "validation": history.validation}
        tensors = (
            {_MODEL + name: tensor for name, tensor in snapshot.model.items()}
            | {_BEST + name: tensor for name, tensor in snapshot.best.items()}
            | snapshot.adam._asdict()
            | {name: torch.tensor(curve, dtype=torch.float64) for name, curve in curves.items()}
        )
        copies = {name: tensor.to("cpu", copy=True).contiguous() for name, tensor in tensors.items()}
        metadata = self._metadata | {"reached": digest(snapshot.model.values())}
        write_files({self.path: safetensors.torch.save(copies, metadata)})
        self._written = time.monotonic()
