"""The single runs of a search: a candidate's short training, and the winner's full one beside its baselines."""

import base64
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
import torch

from ..backends import Backend, Simulator, resolve
from ..chip.hardware import Hardware
from ..data import Dataset
from ..lowerings import LOWERINGS
from ..model import QCNNClassifier, TrainedFor
from ..network.stages import stages_text
from ..training import Recipe, Scores, confusion, logits
from ..workflows import chip_backend, new_model, running_on, score, score_for_chip
from . import baselines
from .candidates import Candidate
from .retraining import retrained
from .sweeps import virtual_chips

_VALIDATION_SETTINGS, _MOST_CHIPS = 20_000, 8
"""Validation is repeated on more virtual chips while it stays within that many settings."""


class Attempt(NamedTuple):
    """A candidate for a chip, or for the simulator, and how to train it."""

    candidate: Candidate
    chip: Hardware | None
    train: Dataset
    steps: int | None
    balanced: bool
    seed: int
    device: str

    def trained(self, frozen: bool = False, restarts: int | None = None) -> QCNNClassifier:
        like = new_model(self.train, self.candidate.stages).to(self.device)
        if self.chip is not None and self.candidate.lowering is not None:
            like.trained_for = TrainedFor(self.chip, self.candidate.lowering)
        return retrained(like, self.train, self.seed, self.steps, self.balanced, frozen=frozen, restarts=restarts)


def validated(attempt: Attempt, held: Dataset) -> dict[str, Any]:
    """A candidate's row in the table, after training from one start."""
    model, candidate = attempt.trained(restarts=1), attempt.candidate
    resources, x = model.resources(attempt.chip), torch.from_numpy(held.batch())
    backends: list[Backend] = [Simulator()]
    modes, settings, jobs = model.program.dense.modes, None, None
    if candidate.lowering is not None:
        footprint, lowering = resources.lowerings[candidate.lowering], LOWERINGS[candidate.lowering]
        modes, settings, backends = footprint.modes, footprint.settings, [chip_backend(model, held)]
        if not lowering.feed_forward:  # For feed-forward, the simulator stands in.
            jobs = backends[0].plan(model, x[torch.arange(100) % len(x)].to(attempt.device)).jobs
            count = _VALIDATION_SETTINGS // (settings * (1 if lowering.shared else len(held)))
            backends = virtual_chips(resolve(model), attempt.seed, min(max(count, 1), _MOST_CHIPS))
    answers = []
    for backend in backends:
        with running_on(model, backend):
            answers.append(logits(model, x))
    found, targets = torch.cat(answers), np.tile(held.targets(model.class_names), len(backends))
    scores = Scores.of(confusion(targets, found.argmax(1).numpy(), model.num_classes))
    return {
        "size": "×".join(map(str, candidate.size)),
        "stages": stages_text(candidate.stages),
        "lowering": candidate.lowering or "simulator",
        "modes": modes,
        "settings": settings,
        "jobs_per_100_images": jobs,
        "parameters": resources.parameters,
        "validation_accuracy": scores.accuracy,
        "validation_balanced_accuracy": scores.balanced_accuracy,
        "validation_loss": torch.nn.functional.cross_entropy(found, torch.from_numpy(targets)).item(),
    }


def packed_model(attempt: Attempt) -> str:
    """The file of the fully trained model, in base 64, since a run's result is kept as JSON."""
    with TemporaryDirectory() as folder:
        attempt.trained().save(path := Path(folder, "model"))
        return base64.b64encode(path.read_bytes()).decode()


def unpacked_model(packed: str) -> QCNNClassifier:
    """The model that `packed_model` gave as text."""
    with TemporaryDirectory() as folder:
        (path := Path(folder, "model")).write_bytes(base64.b64decode(packed))
        return QCNNClassifier.load(path)


def frozen_accuracy(attempt: Attempt, test: Dataset) -> float:
    """The test accuracy with random angles, where only the readout is trained."""
    model = attempt.trained(frozen=True)
    return (score(model, test) if attempt.chip is None else score_for_chip(model, test, attempt.seed)).accuracy


def linear_accuracy(attempt: Attempt, test: Dataset) -> float:
    """The test accuracy of logistic regression on the same pixels."""
    recipe = Recipe(attempt.seed, steps=1, batch=1, restarts=1)  # The regression reads only its seed.
    task = baselines.Task(attempt.train, test, attempt.train.classes(), recipe, attempt.balanced)
    return baselines.linear(task).accuracy(task)
