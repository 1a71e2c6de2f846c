"""How long to train, on which batches and at what rates. The constants were chosen on validation data."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from numbers import Real
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from .._support import limits
from ..backends.requests import photonic_layers
from ..errors import InputError, argument, brief, whole_number
from ..model import QCNNClassifier
from ..model.layers import StageLayer
from .regime import regime_of

NOISE_OFFSETS = 2**16
"""An image's noise is a stretch of one table of random numbers, which starts at one of this many places."""

RACE_STEPS = 200
"""Restarts are compared after this many steps, and only the best goes on."""

MANY_PHOTON_LOGIT_STEP = 3.0
"""With three photons or more, a step of the readout changes a logit by about this much at most."""

CLASSICAL_RATE = 0.01
"""The learning rate of any classical layers but a single linear one."""

_MOST = {"steps": 10**7, "batch": 10**6, "restarts": 256}


@dataclass(frozen=True)
class Recipe:
    """The choices of one training run. `Recipe.choose` fills them in.

    Attributes:
        seed: Decides the batches, the noise on the images and the restarts' angles.
        steps: Steps of Adam, not counting the race.
        batch: Images in each step.
        restarts: Random starting points, each trained briefly. The one with the lowest training loss goes on.
        pace: A factor on the learning rates.
        noise: A factor on the noise that a classifier's training images get. 0 turns it off.
    """

    seed: int
    steps: int
    batch: int
    restarts: int
    pace: float = 1.0
    noise: float = 1.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "seed", whole_number("seed", self.seed, 0, limits.SEED))
        for name, most in _MOST.items():
            object.__setattr__(self, name, whole_number(name, getattr(self, name), 1, most))
        if not (isinstance(self.pace, Real) and 0 < float(self.pace) < math.inf):
            raise InputError(f"`pace` must be a finite number above 0; got {brief(self.pace)}.")
        if not (isinstance(self.noise, Real) and 0 <= float(self.noise) < math.inf):
            raise InputError(f"`noise` must be a finite number from 0 up; got {brief(self.noise)}.")

    @classmethod
    def choose(
        cls,
        model: nn.Module,
        images: int,
        seed: int = 0,
        *,
        steps: int | None = None,
        batch: int | None = None,
        restarts: int | None = None,
        fine_tune: bool = False,
        noise: float = 1.0,
    ) -> Self:
        """Fill in what is None.

        Args:
            model: Any module that holds photonic layers, with their back ends set.
            images: The number of training inputs.
            seed: As in `Recipe`.
            steps: As in `Recipe`.
            batch: As in `Recipe`. It is cut to the number of images.
            restarts: As in `Recipe`.
            fine_tune: The model is trained already, so it has no restarts and lower rates.
            noise: As in `Recipe`.

        Examples:
            >>> Recipe.choose(QCNNClassifier((4, 4), 2), images=100, steps=50, restarts=1)
            Recipe(seed=0, steps=50, batch=100, restarts=1, pace=1.0, noise=1.0)
        """
        regime, images = regime_of(model), whole_number("The number of images", images, 1, 2**62)
        if steps is None:
            steps = int(np.clip(images * regime.steps_per_image, *regime.steps))
        if restarts is None:
            restarts = 1 if fine_tune else regime.restarts
        batch = min(whole_number("batch", regime.batch if batch is None else batch, 1, _MOST["batch"]), images)
        recipe = cls(seed, steps, batch, restarts, regime.fine_tuning_pace if fine_tune else 1.0, noise)
        if fine_tune and recipe.restarts > 1:
            given = argument("restarts", restarts)
            raise InputError(f"Expected no restarts with a saved model, whose angles they replace; got {given}.")
        recipe.check(model, images)
        return recipe

    def check(self, model: nn.Module, images: int) -> None:
        """Raise `InputError` unless this recipe can train that model on so many images."""
        if self.batch > images:
            raise InputError(
                f"Expected a {argument('batch')} of at most the {images:,} images given; got {self.batch:,}."
            )
        regime = regime_of(model)
        if self.restarts > 1 and (regime.paid or regime.on_counts):
            raise InputError(
                f"Expected no restarts where steps cost settings; got {argument('restarts', self.restarts)}."
            )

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

    def rate(self, model: nn.Module, parameter: str) -> float:
        """Adam's peak learning rate for the model's parameter of that name."""
        regime, owner = regime_of(model), model.get_submodule(parameter.rpartition(".")[0])
        program = (owner if isinstance(owner, StageLayer) else photonic_layers(model)[-1]).engine.program
        outcomes = program.output_size
        pace = self.pace * min(1.0, 6 / math.sqrt(outcomes))
        if isinstance(owner, StageLayer):
            return pace * regime.angle_rate
        alone = isinstance(owner, nn.Linear) and _classical(model) == [owner]
        rate = pace * (regime.readout_rate if alone else CLASSICAL_RATE)
        if program.photons > 2:  # A step moves a logit by about the rate times the number of outcomes.
            rate = min(rate, self.pace * MANY_PHOTON_LOGIT_STEP / outcomes)
        # A probability is about 1 / outcomes, so weights that meet it unscaled have that much further to go.
        for each in model.modules():
            first = isinstance(each, QCNNClassifier) and _classical(each.layers[len(each.program.stages) :])[:1]
            if first == [owner] and type(owner) is nn.Linear and parameter.endswith(".weight"):
                return rate * outcomes
        return rate


def _classical(model: nn.Module) -> list[nn.Module]:
    """Return the layers that have parameters of their own, but for the photonic ones."""
    return [m for m in model.modules() if not isinstance(m, StageLayer) and list(m.parameters(recurse=False))]


def schedule(step: int, steps: int) -> float:
    """Return the factor on the rates at a step: a short warm-up, and then half a cosine that ends at zero."""
    return min(1.0, (step + 1) / (steps / 50 + 1)) * (1 + math.cos(math.pi * step / steps)) / 2
