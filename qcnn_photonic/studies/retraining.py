"""Building a model's architecture afresh and training it as `train` would, for the studies that do so many times."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import torch

from .._support import limits
from .._support.seeding import seeded
from .._support.torch_private import has_hooks
from ..backends import Simulator
from ..data import Dataset
from ..errors import InputError, argument, brief, whole_number
from ..model import QCNNClassifier
from ..network.stages import Stage, stage_config
from ..training import Recipe, balanced_weights, fit
from ..training.devices import device_of
from ..workflows import training_backend


class How(NamedTuple):
    """What a study's options say about one training. `steps` may be left to `Recipe.choose`."""

    seed: int
    steps: int | None = None
    balanced: bool = False

    @classmethod
    def checked(cls, seed: int, steps: int | None, class_weight: str | None = None) -> Self:
        if class_weight not in (None, "balanced"):
            raise InputError(f'{argument("class_weight")} must be "balanced", or left out; got {brief(class_weight)}.')
        steps = None if steps is None else whole_number("steps", steps, 1, 10**7)
        return cls(whole_number("seed", seed, 0, limits.SEED), steps, class_weight is not None)

    def of_run(self, run: int) -> Self:
        return self._replace(seed=(self.seed + run) % (limits.SEED + 1))


def check_rebuildable(model: QCNNClassifier) -> None:
    """Refuse a model that its config would rebuild as another."""
    altered = str(rebuilt(model, 0).layers) != str(model.layers) or any(map(has_hooks, model.modules()))
    if altered or model.has_front_end or not all(parameter.requires_grad for parameter in model.parameters()):
        raise InputError(
            "Expected a model with the layers that it was built with, and none frozen: each seed builds it afresh. "
            "For any other, build one model per seed and pass them to training.fit_seeds."
        )


def rebuilt(like: QCNNClassifier, seed: int, stages: Sequence[Stage] | None = None) -> QCNNClassifier:
    """An untrained model with the classes, chip and device of `like`, and with its stages unless others are given."""
    changes = {} if stages is None else {"stages": list(map(stage_config, stages))}
    with seeded(seed):
        model = QCNNClassifier.from_config(like.export_config() | changes)
    model.class_names, model.trained_for = like.class_names, like.trained_for
    model.common_light, model.subtracts_background = like.common_light, like.subtracts_background
    return model.to(device_of(like))


def fresh_copy(like: QCNNClassifier, seed: int, frozen: bool = False) -> QCNNClassifier:
    """`like`, `rebuilt` and on the back end of `train`. If `frozen`, its angles are uniformly random, and stay so."""
    model = rebuilt(like, seed)
    model.backend = training_backend(model, seed=seed)
    if frozen:
        generator = torch.Generator().manual_seed(seed)
        for angles in model.layers[:-1].parameters():
            angles.requires_grad_(False).copy_(torch.empty(angles.shape).uniform_(0, 2 * math.pi, generator=generator))
    return model


def retrained(
    like: QCNNClassifier,
    data: Dataset,
    how: How,
    *,
    frozen: bool = False,
    restarts: int | None = None,
    indistinguishability: float = 1,
) -> QCNNClassifier:
    """A `fresh_copy` of `like`, trained with the default recipe.

    Frozen angles leave nothing to restart. `indistinguishability` is the simulator's, for a model that has no chip.
    """
    model, targets = fresh_copy(like, how.seed, frozen), data.targets(like.class_names)
    if model.trained_for is None:
        model.backend = Simulator(indistinguishability)
    recipe = Recipe.choose(model, len(data), how.seed, steps=how.steps, restarts=1 if frozen else restarts)
    fit(model, data.batch(), targets, recipe, weights=balanced_weights(targets) if how.balanced else None)
    return model
