"""Training on a chip without losing the model: a rehearsal before it, and a comparison with its start after it."""

import copy
from dataclasses import dataclass, replace
from typing import Any

import torch

from ..backends import Backend, Simulator, VirtualChip
from ..backends.chip import ChipBackend
from ..backends.requests import running_on
from ..lowerings import LOWERINGS
from ..model import QCNNClassifier
from ..training import History, Recipe, Scores, confusion, frozen
from ..training.freezing import measures_once
from .chips import quick_to_score
from .images import Split, with_validation
from .scoring import score
from .training import train


@dataclass(frozen=True, eq=False)
class FineTuning:
    """A model's accuracy before and after training on a chip. No test image plays a part.

    Attributes:
        start: A copy of the model as it was before.
        before: The start's accuracy on the held-out training images.
        after: The trained model's accuracy on them.
        images: How many those are.
        on_counts: Whether both were scored on the counts of the training run, which is free where images share their
            settings. If not, it was on the virtual chip, without shot noise, which would hide a small change.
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
        """Whether the start is the model to keep. A tie counts as worse, since it shows no reason for the change."""
        return self.after <= self.before

    def as_dict(self) -> dict[str, Any]:
        """The figures as plain data."""
        return {name: getattr(self, name) for name in ("before", "after", "images", "on_counts", "balanced")}


def fine_tune(
    model: QCNNClassifier, parts: Split, recipe: Recipe | None = None, *, freeze: str | None = None, **options: Any
) -> FineTuning:
    """Train `model` in place on its chip, and compare it with its start. The comparison buys nothing.

    Args:
        model: A trained model, with a chip's back end. On the cloud, this spends.
        parts: From `split`. Without validation images, a fifth of the training part is set aside.
        recipe: By default `Recipe.choose`'s for fine-tuning.
        freeze: As for `fit`. "angles" refits only the readout, and buys each setting once.
        **options: Passed on to `train`, such as `checkpoint` and `progress`. With `class_weight`, the
            comparison is of balanced accuracy.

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
    start, held_out, virtual = copy.deepcopy(model), parts.validation, _virtual_twin(model.backend)
    assert held_out is not None
    with frozen(model, freeze):
        recipe = recipe or Recipe.choose(model, len(parts.train), fine_tune=True)
        recipe = replace(recipe, batch=min(recipe.batch, len(parts.train)))
        if not (measures_once(model) and LOWERINGS[model.backend.lowering].shared):
            # `fit` would buy the settings of these images, or judge them on the simulator.
            parts = replace(parts, validation=None)
            if virtual.hardware is not None:
                held_out = quick_to_score(model, held_out, virtual.hardware, virtual.lowering)
        history = train(model, parts, recipe, keep_best=False, **options)
    balanced = options.get("class_weight") is not None

    @torch.no_grad()
    def accuracy(candidate: QCNNClassifier) -> float:
        if history.measured is None:
            with running_on(candidate, virtual):
                matrix = score(candidate, held_out).confusion_matrix
        else:
            predicted = candidate.readout(history.measured).argmax(1).cpu().numpy()
            matrix = confusion(held_out.targets(model.class_names), predicted, model.num_classes)
        return Scores.of(matrix).balanced_accuracy if balanced else Scores.of(matrix).accuracy

    on_counts = history.measured is not None
    return FineTuning(start, accuracy(start), accuracy(model), len(held_out), on_counts, history, balanced)


def rehearse(model: QCNNClassifier, parts: Split, recipe: Recipe | None = None, **options: Any) -> FineTuning:
    """Run `fine_tune` on a copy of `model`, with the virtual chip in the place of its back end. Nothing is bought.

    Args:
        model: With a chip's back end.
        parts: As for `fine_tune`.
        recipe: As for `fine_tune`.
        **options: As for `fine_tune`.
    """
    backend, twin = model.backend, copy.deepcopy(model)
    gradient = backend.gradient if isinstance(backend, ChipBackend) else None
    twin.backend = _virtual_twin(backend, backend.samples, gradient)
    parts = with_validation(parts, recipe.seed if recipe else 0, any_scale=backend.replays)
    return fine_tune(twin, parts, recipe, **options)


def _virtual_twin(backend: Backend, samples: int | None = None, gradient: str | None = None) -> Backend:
    """A free back end with the same chip and lowering. The simulator stands in for feed-forward."""
    if backend.hardware is None or LOWERINGS[backend.lowering].feed_forward:
        return Simulator(backend.indistinguishability, samples, seed=0)
    return VirtualChip(backend.hardware, backend.lowering, samples, gradient, seed=0)
