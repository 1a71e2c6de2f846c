"""What the `train` command does, in steps between which it can show a quote and ask."""

import copy
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ..backends import Backend, Plan, Simulator
from ..backends.requests import running_on
from ..errors import InputError, argument
from ..model import QCNNClassifier
from ..training import History, Recipe, logits
from ..training.freezing import measures_once
from .chips import chip_backend, quick_to_score
from .fine_tuning import FineTuning, fine_tune
from .images import Split, with_validation
from .quotes import training_cost
from .scoring import Score, on_its_own_counts, score
from .training import train


class Outcome(NamedTuple):
    """A model's scores on the test part, each as `evaluate` would give it.

    Attributes:
        ideal: On the simulator.
        chip: On the back end `stand_in`, which stands for the chip that the model is trained for, if there is one.
        measured: On the counts of the training run, where they serve the test images too, at no cost.
    """

    ideal: Score
    chip: Score | None
    stand_in: Backend | None
    measured: Score | None

    def as_dict(self) -> dict[str, Any]:
        """The figures as plain data."""
        ideal, chip, stand_in, measured = self
        figures: dict[str, Any] = {"test_accuracy": ideal.accuracy, "balanced_accuracy": ideal.balanced_accuracy}
        figures["majority_share"] = ideal.majority_share
        if chip and stand_in:
            figures |= {"chip_accuracy": chip.accuracy, "chip_interval": chip.interval, "chip_images": chip.images}
            figures |= {"chip_lowering": chip.lowering, "chip_samples": stand_in.samples}
        if measured:
            figures |= {"measured_accuracy": measured.accuracy, "measured_interval": measured.interval}
        return figures


class TrainingRun:
    """A run that is decided and not yet begun, for a model on its back end. The `choices` are `Recipe.choose`'s.

    Attributes:
        parts: The whole parts that were given, cut to the `limit` and with any validation images set aside.
        start: A copy of the model as it is now, unless it is new.
        guarded: Whether the result must beat that start on the validation images, as on any chip.
    """

    def __init__(
        self,
        model: QCNNClassifier,
        parts: Split,
        seed: int,
        validation: float,
        limit: int | None,
        class_weight: str | None,
        **choices: Any,
    ) -> None:
        trained, any_scale = not model.is_new, model.backend.replays
        if trained and (present := len(np.unique(parts.train.targets(model.class_names)))) < model.num_classes:
            raise InputError(
                f"Expected training images of all the model's {model.num_classes} classes; got {present}, so it would "
                f"unlearn the rest. Add some of each, or cut the model with {argument('classes')}."
            )
        self.model, self.class_weight = model, class_weight
        self.start = copy.deepcopy(model) if trained else None
        self.guarded = trained and model.backend.hardware is not None
        if self.guarded:  # A fifth of a few images could not tell a ruined model from a sound one.
            parts = with_validation(parts, seed, validation or 0.2, any_scale=any_scale)
        parts = replace(parts, train=parts.train.sample(limit))
        self.parts = with_validation(parts, seed, validation, any_scale=any_scale)
        model.dim_common_image(self.parts.train.batch())  # It changes the quote.
        self.recipe = Recipe.choose(model, len(self.parts.train), seed, **choices, fine_tune=trained)

    def cost(self, first_step: int = 0) -> Plan:
        """The cost from that step on. The guard buys nothing, but `fit` may measure validation images."""
        images, aside = self.parts.train, self.parts.validation
        if aside is not None and not self.guarded and measures_once(self.model):
            images = replace(images, images=np.concatenate([images.images, aside.images]))
        return training_cost(self.model, images, self.recipe, first_step)

    def carry_out(self, **options: Any) -> tuple[History, FineTuning | None]:
        """Train the model in place, with those `options` of `train`. A guarded run also gives its comparison."""
        if not self.guarded:
            return train(self.model, self.parts, self.recipe, class_weight=self.class_weight, **options), None
        tuned = fine_tune(self.model, self.parts, self.recipe, class_weight=self.class_weight, **options)
        return tuned.history, tuned

    def outcome(self, model: QCNNClassifier) -> Outcome:
        """Score the start or the result, once the run is over. The test part must not be empty."""
        test, chip, stand_in, measured = self.parts.test, None, None, None
        if on_its_own_counts(self.model):
            with running_on(model, self.model.backend):
                measured = Score.of(model, test, logits(model, test.batch()).argmax(1).numpy())
        if model.trained_for is not None:
            part = quick_to_score(model, test)
            with running_on(model, stand_in := chip_backend(model, part, seed=self.recipe.seed)):
                chip = score(model, part)
        with running_on(model, Simulator()):
            return Outcome(score(model, test), chip, stand_in, measured)
