"""Training on a chip without losing the model: a rehearsal before it, and a comparison with its start after it."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ..backends import Backend, Plan, Simulator, VirtualChip
from ..backends.chip import ChipBackend
from ..data import Dataset
from ..errors import InputError
from ..lowerings import LOWERINGS
from ..model import QCNNClassifier
from ..model.optics import running_on
from ..training import History, Recipe, Scores, confusion, frozen
from ..training.freezing import measures_once
from .images import Split, with_validation
from .quotes import training_cost
from .scoring import Score, score
from .training import train


@dataclass(frozen=True, eq=False)
class FineTuning:
    """A model's accuracy before and after training on a chip. No test image plays a part.

    Attributes:
        start: A copy of the model as it was before.
        before: The start's accuracy on the held-out training images.
        after: The trained model's accuracy on them.
        images: How many those are.
        on_counts: Whether both were scored on the counts of the training run. If not, it was on the virtual chip,
            without shot noise, which would hide a small change.
        history: The course of the training.
        balanced: Whether `before` and `after` are balanced accuracies, which is what `class_weight` trains for.
    """

    start: QCNNClassifier
    before: float
    after: float
    images: int
    on_counts: bool
    history: History
    balanced: bool = False

    @property
    def worse(self) -> bool:
        """Whether the start is the model to keep."""
        return self.after < self.before

    def as_dict(self) -> dict[str, Any]:
        """The figures as plain data."""
        return {name: getattr(self, name) for name in ("before", "after", "images", "on_counts", "balanced")}


def run_cost(model: QCNNClassifier, parts: Split, recipe: Recipe) -> Plan:
    """What training would cost on the model's back end. With frozen angles the validation images are measured too."""
    if parts.validation is None or not measures_once(model):
        return training_cost(model, parts.train, recipe)
    return model.backend.plan(model, torch.from_numpy(np.concatenate([parts.train.batch(), parts.validation.batch()])))


def fine_tune(
    model: QCNNClassifier,
    parts: Split,
    recipe: Recipe | None = None,
    *,
    freeze: str | None = None,
    checkpoint: Path | None = None,
    progress: Callable[[int], None] = lambda steps_done: None,
    **options: Any,
) -> FineTuning:
    """Train `model` in place on its chip, and compare it with its start. The comparison buys nothing.

    Args:
        model: A trained model, with a chip's back end. On the cloud, this spends.
        parts: From `split`. Without validation images, a fifth of the training part is set aside.
        recipe: By default `Recipe.choose`'s for fine-tuning.
        freeze: As for `fit`. "angles" refits only the readout, and buys each setting once.
        checkpoint: As for `fit`.
        progress: Called with the number of steps done.
        **options: Passed on to `train`. With `class_weight`, the comparison is of balanced accuracy.

    Examples:
        >>> from qcnn_photonic import data, workflows
        >>> images = data.load("bas")
        >>> model = workflows.new_model(images)
        >>> model.backend = VirtualChip("ascella", "probed", samples=10**6, seed=0)
        >>> tuned = fine_tune(model, workflows.split(images), freeze="angles")
        >>> tuned.on_counts, tuned.worse
        (True, False)
    """
    parts = with_validation(parts, recipe.seed if recipe else 0, any_scale=model.backend.replays)
    virtual = _virtual_twin(model.backend)
    return _train_and_compare(
        model, parts, recipe, virtual, freeze, checkpoint=checkpoint, progress=progress, **options
    )


def rehearse(model: QCNNClassifier, parts: Split, recipe: Recipe | None = None, **options: Any) -> FineTuning:
    """Run `fine_tune` on a copy of `model`, with the virtual chip in the place of its back end. Nothing is bought.

    Args:
        model: With a chip's back end.
        parts: As for `fine_tune`.
        recipe: As for `fine_tune`.
        **options: As for `fine_tune`.
    """
    backend, twin = model.backend, copy.deepcopy(model)
    twin.backend = _virtual_twin(
        backend, backend.samples, backend.gradient if isinstance(backend, ChipBackend) else None
    )
    parts = with_validation(parts, recipe.seed if recipe else 0, any_scale=backend.replays)
    return _train_and_compare(twin, parts, recipe, _virtual_twin(backend), **options)


def _train_and_compare(
    model: QCNNClassifier,
    parts: Split,
    recipe: Recipe | None,
    virtual: Backend,
    freeze: str | None = None,
    **options: Any,
) -> FineTuning:
    """Train `model`, and compare it with its start on the validation images: on their counts, or else on `virtual`."""
    start, held_out = copy.deepcopy(model), parts.validation
    if held_out is None or not len(held_out):
        raise InputError("Expected at least two training images of some class, so that one can be held out.")
    with frozen(model, freeze):
        recipe = recipe or Recipe.choose(model, len(parts.train), fine_tune=True)
        recipe = replace(recipe, batch=min(recipe.batch, len(parts.train)))
        # Unless its images are measured, `fit` would judge them on the simulator, which is not what is trained for.
        parts = parts if measures_once(model) else replace(parts, validation=None)
        history = train(model, parts, recipe, keep_best=False, **options)
    balanced = options.get("class_weight") is not None
    scores = (_scores(each, held_out, history.measured, virtual) for each in (start, model))
    before, after = (each.balanced_accuracy if balanced else each.accuracy for each in scores)
    return FineTuning(start, before, after, len(held_out), history.measured is not None, history, balanced)


def _virtual_twin(backend: Backend, samples: int | None = None, gradient: str | None = None) -> Backend:
    """A free back end with the same chip and lowering. The simulator stands in for feed-forward."""
    if backend.hardware is None:
        raise InputError("Expected a model on a chip's back end; got the simulator. Set model.backend, or use `train`.")
    if LOWERINGS[backend.lowering].feed_forward:
        return Simulator(backend.indistinguishability, samples, seed=0)
    return VirtualChip(backend.hardware, backend.lowering, samples, gradient, seed=0)


@torch.no_grad()
def _scores(model: QCNNClassifier, images: Dataset, measured: torch.Tensor | None, virtual: Backend) -> Score | Scores:
    """Score the model on the images' `measured` probabilities if there are any, and else on `virtual`."""
    if measured is None:
        with running_on(model, virtual):
            return score(model, images)
    predicted = model.readout(measured).argmax(1).cpu().numpy()
    return Scores.of(confusion(images.targets(model.class_names), predicted, model.num_classes))
