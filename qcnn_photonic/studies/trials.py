"""The single runs of a search. `like` is an untrained candidate, and `how` trains it, as for `retrained`."""

from typing import Any

import numpy as np
import torch

from ..backends import Backend, Simulator, resolve
from ..data import Dataset
from ..lowerings import LOWERINGS
from ..model import QCNNClassifier
from ..network.stages import stages_text
from ..training import Recipe, Scores, confusion
from ..training.devices import device_of
from ..workflows import chip_backend, score, score_for_chip
from . import baselines
from .retraining import How, retrained
from .sweeps import logits_on, virtual_chips

_VALIDATION_SETTINGS = 20_000
"""Validation is repeated on more virtual chips while it stays within that many settings."""


def validated(like: QCNNClassifier, train: Dataset, held: Dataset, how: How) -> dict[str, Any]:
    """A candidate's row in the table, after training from one start."""
    model, backends = retrained(like, train, how, restarts=1), list[Backend]([Simulator()])
    chip, name = model.trained_for or (None, "simulator")
    resources = model.resources(chip)
    modes, settings, jobs = model.program.dense.modes, None, None
    if chip is not None:
        modes, settings = resources.lowerings[name].modes, resources.lowerings[name].settings
        backends = [chip_backend(model, held)]
        if not LOWERINGS[name].feed_forward:  # For feed-forward, the simulator stands in.
            hundred = torch.from_numpy(held.batch()[np.arange(100) % len(held)]).to(device_of(model))
            jobs = backends[0].plan(model, hundred).jobs
            count = _VALIDATION_SETTINGS // (settings * (1 if LOWERINGS[name].shared else len(held)))
            backends = virtual_chips(resolve(model), how.seed, count)
    found = logits_on(backends, model, held).flatten(0, 1)
    targets = np.tile(held.targets(model.class_names), len(backends))
    scores = Scores.of(confusion(targets, found.argmax(1).numpy(), model.num_classes))
    return {
        "size": "×".join(map(str, model.input_shape)),
        "stages": stages_text(model.program.stages),
        "lowering": name,
        "modes": modes,
        "settings": settings,
        "jobs_per_100_images": jobs,
        "parameters": resources.parameters,
        "validation_accuracy": scores.accuracy,
        "validation_balanced_accuracy": scores.balanced_accuracy,
        "validation_loss": torch.nn.functional.cross_entropy(found, torch.from_numpy(targets)).item(),
    }


def frozen_accuracy(like: QCNNClassifier, train: Dataset, test: Dataset, how: How) -> float:
    """The test accuracy with random angles, where only the readout is trained."""
    model = retrained(like, train, how, frozen=True)
    return (score(model, test) if model.trained_for is None else score_for_chip(model, test, how.seed)).accuracy


def linear_accuracy(like: QCNNClassifier, train: Dataset, test: Dataset, how: How) -> float:
    """The test accuracy of logistic regression on the same input."""
    recipe = Recipe(how.seed, steps=1, batch=1, restarts=1)  # The regression reads only its seed.
    task = baselines.Task(train, test, like.class_names, recipe, how.balanced).as_input_of(like)
    return baselines.linear(task).accuracy(task)
