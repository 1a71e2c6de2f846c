"""Training a model's architecture afresh, as `train` would: once for a study's run, or from several seeds."""

import copy
import math
from statistics import fmean
from typing import Any, NamedTuple, Self

import torch

from .._support import limits
from .._support.seeding import seeded
from .._support.torch_private import has_hooks
from ..backends import Simulator
from ..data import Dataset
from ..errors import InputError, whole_number
from ..model import QCNNClassifier
from ..network.stages import stage_config
from ..training import History, Recipe
from ..training.devices import device_of
from ..workflows import Split, score, score_for_chip, train, training_backend
from ..workflows.images import own_classes, scorable_split
from .runs import Keep, Progress, spread
from .table import Row, Table


class Trial(NamedTuple):
    """One training of a new model of the kind of `like`, for its chip, and with the default recipe.

    Attributes:
        frozen: Whether the angles are random, and stay so.
        indistinguishability: The simulator's, for a model that has no chip.
    """

    like: QCNNClassifier
    seed: int
    steps: int | None = None
    class_weight: str | None = None
    restarts: int | None = None
    frozen: bool = False
    indistinguishability: float = 1

    def of_run(self, run: int) -> Self:
        return self._replace(seed=(self.seed + run) % (limits.SEED + 1))

    def untrained(self) -> QCNNClassifier:
        """The new model, on the back end of `train`."""
        model = rebuilt(self.like, self.seed)
        on_chip = model.trained_for is not None
        model.backend = training_backend(model, seed=self.seed) if on_chip else Simulator(self.indistinguishability)
        if self.frozen:
            model.layers[:-1].requires_grad_(False)
            generator = torch.Generator().manual_seed(self.seed)
            # A QPhase starts with random meshes, and gains of several radians would only scramble its input.
            for angles in () if model.program.phases else model.layers[:-1].parameters():
                angles.copy_(torch.empty(angles.shape).uniform_(0, 2 * math.pi, generator=generator))
        return model

    def recipe(self, images: int) -> Recipe:
        restarts = 1 if self.frozen else self.restarts
        return Recipe.choose(self.untrained(), images, self.seed, steps=self.steps, restarts=restarts)

    def trained(self, parts: Split) -> tuple[QCNNClassifier, History]:
        model, recipe = self.untrained(), self.recipe(len(parts.train))
        return model, train(model, parts, recipe, class_weight=self.class_weight, keep_best=False)


def rebuilt(like: QCNNClassifier, seed: int = 0, **changes: Any) -> QCNNClassifier:
    """An untrained model with the classes, chip and device of `like`, and its config but for any `changes`."""
    if "stages" in changes:
        changes["stages"] = list(map(stage_config, changes["stages"]))
    with seeded(seed):
        model = QCNNClassifier.from_config(like.export_config() | changes)
    model.class_names, model.columns, model.trained_for = like.class_names, like.columns, like.trained_for
    model.common_light, model.subtracts_background = like.common_light, like.subtracts_background
    return model.to(device_of(like))


def check_rebuildable(model: QCNNClassifier) -> None:
    """Refuse a model that its config would rebuild as another."""
    altered = str(rebuilt(model).layers) != str(model.layers) or any(map(has_hooks, model.modules()))
    if altered or model.has_front_end or not all(parameter.requires_grad for parameter in model.parameters()):
        raise InputError(
            "Expected a model with the layers that it was built with, and none frozen: each seed builds it afresh. "
            "For any other, build one model per seed and pass them to training.fit_seeds."
        )


def seeds(
    model: QCNNClassifier,
    data: Dataset,
    *,
    runs: int = 4,
    steps: int | None = None,
    seed: int = 0,
    keep: Keep = None,
    progress: Progress = None,
) -> Table:
    """Train the model's architecture afresh from several seeds, on one split, as `train` would.

    Args:
        model: Gives the architecture, the device, the chip to train for and, on its own data, the test images.
        data: Labelled images. A fifth of the training part is set aside for validation.
        runs: The number of seeds.
        steps: The training steps. The default is `Recipe.choose`'s.
        seed: Draws the split, and is the first run's seed.
        keep: A file for finished runs. The same call again takes them from it.
        progress: Called with the runs done and the runs in all.

    Returns:
        About 20 rows for each `seed`: the `step`, the mean `training_loss` since the row before, `validation_loss`,
        `validation_accuracy`, and the run's final `test_accuracy` on the ideal simulator. A model that was trained
        for a chip also has `chip_accuracy`, on the virtual one.
    """
    check_rebuildable(model)
    model = copy.copy(model)
    model.seen = None  # The new models have seen nothing, so no test image is dropped for this one's sake.
    parts, runs = scorable_split(own_classes(model, data), seed, model, 0.2), whole_number("runs", runs, 2, 1000)
    jobs = [(_curves, Trial(model, seed, steps).of_run(run), parts) for run in range(runs)]
    return Table(row for rows in spread(jobs, keep, progress) for row in rows)


def _curves(trial: Trial, parts: Split) -> list[Row]:
    """The rows of one seed."""
    (model, history), test = trial.trained(parts), parts.test
    scores = {} if model.trained_for is None else {"chip_accuracy": score_for_chip(model, test, trial.seed).accuracy}
    model.backend = Simulator()
    scores["test_accuracy"] = score(model, test).accuracy
    rows, start = [], 0
    for point in history.validation:
        row = {"seed": trial.seed, "step": point.step, "training_loss": fmean(history.final[start : point.step])}
        rows.append(row | {"validation_loss": point.loss, "validation_accuracy": point.accuracy} | scores)
        start = point.step
    return rows
