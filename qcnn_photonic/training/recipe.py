"""How long to train, on which batches and at what rates. The constants were chosen on validation data."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from numbers import Real
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn

from .._support import limits
from ..errors import InputError, InputTypeError, brief, whole_number
from ..lowerings import LOWERINGS
from ..model import QCNNClassifier
from ..model.readouts import ScaledLinear
from .freezing import measures_once

LABEL_SMOOTHING = 0.03

PIXEL_NOISE = 0.15
"""The norm of the noise on each training image, whose own norm is 1."""

NOISE_PER_GAP = 0.35
"""Where images differ little, the noise is only this share of the distance between classes."""

NOISE_OFFSETS = 2**16
"""An image's noise is a stretch of one table of random numbers, which starts at one of this many places."""

RACE_STEPS = 200
"""Restarts are compared after this many steps, and only the best goes on."""

FULL_RUN_SETTINGS = 100
"""With more settings per image, a full run takes hours on the virtual chip, so it is as short as on a real one."""

MANY_PHOTON_LOGIT_STEP = 3.0
"""With three photons or more, a step of the readout changes a logit by about this much at most."""

DEEP_READOUT_RATE = 0.01
"""The learning rate of any readout but a single linear layer."""

_MOST = {"steps": 10**7, "batch": 10**6, "restarts": 256}


class Tuning(NamedTuple):
    """The constants that depend on the kind of network. `noise` is a factor on the images' noise."""

    angle_rate: float
    readout_rate: float
    label_smoothing: float
    noise: float


def tuning(model: QCNNClassifier) -> Tuning:
    """Return the constants for this kind of network.

    A network with `QLoad` is meant for a chip, whose mesh error keeps logits soft and punishes large weights. Its
    constants were chosen on full-length runs, so the short ones that pay for their settings do not take them.
    """
    if model.program.tiles > 1 and not model.backend.costly:
        if model.program.rank is None:
            return Tuning(angle_rate=0.16, readout_rate=0.05, label_smoothing=LABEL_SMOOTHING, noise=1.0)
        return Tuning(angle_rate=0.2, readout_rate=0.15, label_smoothing=0.003, noise=2.0)
    if model.program.rank is not None and not model.backend.costly:
        return Tuning(angle_rate=0.2, readout_rate=0.05, label_smoothing=0.003, noise=2.0)
    return Tuning(angle_rate=0.05, readout_rate=0.2, label_smoothing=LABEL_SMOOTHING, noise=1.0)


@dataclass(frozen=True)
class Recipe:
    """The choices of one training run. `Recipe.choose` fills them in.

    Attributes:
        seed: Decides the batches, the noise on the images and the restarts' angles.
        steps: Steps of Adam, not counting the race.
        batch: Images in each step.
        restarts: Random starting points, each trained briefly. The one with the lowest training loss goes on.
        pace: A factor on the learning rates.
    """

    seed: int
    steps: int
    batch: int
    restarts: int
    pace: float = 1.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "seed", whole_number("seed", self.seed, 0, limits.SEED))
        for name, most in _MOST.items():
            object.__setattr__(self, name, whole_number(name, getattr(self, name), 1, most))
        if not (isinstance(self.pace, Real) and 0 < float(self.pace) < math.inf):
            raise InputError(f"`pace` must be a finite number above 0; got {brief(self.pace)}.")

    @classmethod
    def choose(
        cls,
        model: QCNNClassifier,
        images: int,
        seed: int = 0,
        *,
        steps: int | None = None,
        batch: int | None = None,
        restarts: int | None = None,
        fine_tune: bool = False,
    ) -> Self:
        """Fill in what is None.

        Args:
            model: The model to train, with its back end set.
            images: The number of training images.
            seed: As in `Recipe`.
            steps: As in `Recipe`.
            batch: As in `Recipe`. It is cut to the number of images.
            restarts: As in `Recipe`.
            fine_tune: The model is trained already, so it has no restarts and lower rates.

        Examples:
            >>> Recipe.choose(QCNNClassifier((4, 4), 2), images=100, steps=50, restarts=1)
            Recipe(seed=0, steps=50, batch=100, restarts=1, pace=1.0)
        """
        backend = classifier(model).backend
        images = whole_number("The number of images", images, 1, 2**62)
        lowering = LOWERINGS.get(backend.lowering)
        shared = lowering is None or lowering.shared  # More images then need no more settings.
        short = backend.costly or (lowering and not shared and lowering.settings(model.program) > FULL_RUN_SETTINGS)
        once = measures_once(model)  # Steps on counts that are there cost nothing.
        short = short and not once
        if steps is None:
            steps = 100 if short else min(max(2 * images, 1000), 10_000)
        if batch is None:
            batch = (512 if shared else 8) if short else 128
        if restarts is None:  # Large meshes and tiles have few bad minima, so a race would not be worth its time.
            large = model.program.dense.modes > 32 or model.program.tiles > 1
            restarts = 1 if backend.costly or once or fine_tune or large else 8
        batch = min(whole_number("batch", batch, 1, _MOST["batch"]), images)
        recipe = cls(seed, steps, batch, restarts, _fine_tuning_pace(model) if fine_tune else 1.0)
        if fine_tune and recipe.restarts > 1:
            raise InputError(
                f"Expected no restarts with a saved model, whose angles they replace; got `restarts={restarts}`."
            )
        recipe.check(model, images)
        return recipe

    def check(self, model: QCNNClassifier, images: int) -> None:
        """Raise `InputError` unless this recipe can train that model on so many images."""
        if self.batch > images:
            raise InputError(f"Expected a `batch` of at most the {images:,} images given; got {self.batch:,}.")
        if self.restarts > 1 and (model.backend.costly or measures_once(model)):
            raise InputError(f"Expected no restarts where steps cost settings; got `restarts={self.restarts}`.")

    @property
    def race_steps(self) -> int:
        """The steps that the restarts take before `steps` begin."""
        return min(RACE_STEPS, self.steps) if self.restarts > 1 else 0

    def epochs(self, images: int, start: int = 0) -> Iterator[np.ndarray]:
        """Endless (steps, 2, batch) arrays from step `start` on: each image's index, and the offset of its noise.

        They depend on the seed and the step alone.
        """
        steps = images // self.batch
        first, skip = divmod(start, steps)
        for epoch in count(first):
            rng = np.random.default_rng([self.seed, epoch])
            draws = np.stack([rng.permutation(images), rng.integers(NOISE_OFFSETS, size=images)])
            by_step = draws[:, : steps * self.batch].reshape(2, steps, self.batch).swapaxes(0, 1)
            yield by_step[skip if epoch == first else 0 :]

    def batches(self, images: int, start: int = 0) -> Iterator[Tensor]:
        """Endless (batch,) indices of the images in each step, from step `start` on."""
        for epoch in self.epochs(images, start):
            yield from torch.from_numpy(epoch[:, 0])

    def rate(self, model: QCNNClassifier, parameter: str) -> float:
        """Adam's peak learning rate for the model's parameter of that name."""
        outcomes = model.program.output_size
        pace = self.pace * min(1.0, 6 / math.sqrt(outcomes))
        if parameter.endswith(".px"):
            return pace * tuning(model).angle_rate
        first, *others = (
            module
            for module in model.modules()
            if any(name != "px" for name, _ in module.named_parameters(recurse=False))
        )
        rate = pace * (tuning(model).readout_rate if isinstance(first, nn.Linear) and not others else DEEP_READOUT_RATE)
        if model.program.photons > 2:  # A step moves a logit by about the rate times the number of outcomes.
            rate = min(rate, self.pace * MANY_PHOTON_LOGIT_STEP / outcomes)
        # A probability is about 1 / outcomes, so weights that meet it unscaled have that much further to go.
        unscaled = isinstance(first, nn.Linear) and not isinstance(first, ScaledLinear)
        return rate * outcomes if unscaled and model.get_parameter(parameter) is first.weight else rate


def _fine_tuning_pace(model: QCNNClassifier) -> float:
    """A fifth of the rates, or far less where a chip's errors in the batch are not those that the model will meet.

    Adam moves every weight by about its rate however noisy the gradient is, and at a fifth of the rates that moves a
    logit by several units in each step. Only settings that are shared and measured once keep their errors.
    """
    backend, once = model.backend, measures_once(model)
    noisy = not LOWERINGS[backend.lowering].shared if once else backend.costly
    return 0.02 / math.sqrt(model.program.output_size) if noisy else 0.2


def classifier(model: object) -> QCNNClassifier:
    """Return `model`, if it is one that a recipe can train."""
    if not isinstance(model, QCNNClassifier):
        raise InputTypeError(
            f"Expected a QCNNClassifier; got {type(model).__name__}. "
            "Call any other module yourself, and train it with a torch optimizer."
        )
    return model


def schedule(step: int, steps: int) -> float:
    """Return the factor on the rates at a step: a short warm-up, and then half a cosine that ends at zero."""
    return min(1.0, (step + 1) / (steps / 50 + 1)) * (1 + math.cos(math.pi * step / steps)) / 2
