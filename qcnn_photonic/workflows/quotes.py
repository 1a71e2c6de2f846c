"""What a run would cost, and what a budget would buy."""

from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from math import prod
from typing import Any

import torch

from ..backends import Plan
from ..backends.chip import ChipBackend
from ..chip.cost import Budget
from ..chip.hardware import Hardware
from ..data import Dataset
from ..errors import InputError, whole_number
from ..lowerings import LOWERINGS
from ..model import QCNNClassifier
from ..model.forecast import Outlook
from ..training import Recipe
from ..training.freezing import measures_once
from .outlook import default_samples, foresee

_IMAGES_AT_ONCE, _PIXELS_AT_ONCE = 1000, 2**20
_MOST_IMAGES = 10**12


@dataclass(frozen=True)
class Quote:
    """A run's cost beside a budget.

    Attributes:
        plan: The cost.
        outlook: What the money buys. None without images, and for a training step.
        fits_budget: Whether the budget covers the plan.
        images_in_budget: The most images that it covers, up to all of the data. Without data, None means any number.
        samples: The sample count that was priced.
    """

    plan: Plan
    outlook: Outlook | None
    fits_budget: bool
    images_in_budget: int | None
    samples: int | None = None

    def as_dict(self) -> dict[str, Any]:
        """The figures as plain data."""
        own = {"fits_budget": self.fits_budget, "images_in_budget": self.images_in_budget}
        return self.plan.as_dict() | own | ({} if self.outlook is None else self.outlook.as_dict())


def quote(
    model: QCNNClassifier,
    data: Dataset | None,
    budget: Budget,
    images: int | None = None,
    *,
    gradient: bool = False,
    samples_for: Hardware | None = None,
) -> Quote:
    """Price a run on the model's back end. Nothing runs on it, and any number of images will do.

    Args:
        model: With a chip's back end.
        data: The images. None stands for images of full rank, which cost the most.
        budget: What is left to spend.
        images: How many to price, as a fair sample. By default all of `data`, or one without it.
        gradient: Price a training step on them.
        samples_for: Price the default samples for this chip and these images. The back end keeps its own.

    Examples:
        >>> from qcnn_photonic.backends import VirtualChip
        >>> model = QCNNClassifier((8, 8), 10)
        >>> model.backend = VirtualChip("belenos", "routed", samples=100_000)
        >>> offer = quote(model, None, Budget(jobs=100), images=10_000)
        >>> offer.plan.settings, offer.fits_budget, offer.images_in_budget
        (14410000, False, 1)
    """
    backend = model.backend
    if not isinstance(backend, ChipBackend):
        raise InputError(
            "Expected a model on a chip's back end; got the simulator. Set model.backend to a VirtualChip."
        )
    runs = _Runs(model, backend, data, gradient, samples_for)
    if images is None:
        images = 1 if data is None else len(data)
    count = min(whole_number("images", images, 1, _MOST_IMAGES), runs.most)
    samples, outlook = runs.samples(count), None
    plan = runs.cost(samples, count)
    if data is not None and not gradient:
        outlook = foresee(model, data.sample(count), backend.hardware, backend.lowering, samples)
    if not LOWERINGS[backend.lowering].shared:
        affordable: int | None = runs.affordable(budget, samples, count)
    elif budget.covers(plan):  # Shared settings serve any number of images.
        affordable = None if data is None else len(data)
    else:
        affordable = 0
    return Quote(plan, outlook, budget.covers(plan), affordable, samples)


@dataclass(frozen=True)
class _Runs:
    """The runs that a quote chooses among: one for each number of images. The fields are `quote`'s arguments."""

    model: QCNNClassifier
    backend: ChipBackend
    data: Dataset | None
    gradient: bool
    samples_for: Hardware | None

    @property
    def most(self) -> int:
        return _MOST_IMAGES if self.data is None else len(self.data)

    def samples(self, count: int) -> int | None:
        """The sample count that a run of `count` images would get."""
        if self.data is None or self.samples_for is None:
            return self.backend.samples
        config = replace(self.backend.run_config, hardware=self.samples_for)
        return default_samples(self.model, self.data.sample(count), config)

    def cost(self, samples: int | None, count: int) -> Plan:
        plan = partial(self.backend.with_samples(samples).plan, self.model, gradient=self.gradient)
        if self.data is not None:
            return plan(torch.from_numpy(self.data.sample(count).batch()))
        shape = (self.model.channels, *self.model.input_shape)
        full_rank = torch.rand(shape, generator=torch.Generator().manual_seed(0))
        block = min(_IMAGES_AT_ONCE, max(1, _PIXELS_AT_ONCE // prod(shape)))
        blocks, rest = divmod(count - 1, block)
        last = plan(full_rank.expand(rest + 1, *shape))
        if not blocks or LOWERINGS[last.lowering].shared:
            return replace(last, images=count)
        return plan(full_rank.expand(block, *shape)) * blocks + last  # Each block ends a job early, so this errs high.

    def affordable(self, budget: Budget, samples: int | None, count: int) -> int:
        """The most images that fit, starting from the `samples` that a run of `count` images gets."""
        largest = budget.largest(partial(self.cost, samples), self.most)
        # Another number of images may get more samples by default, and must fit with those.
        while largest not in (0, count):
            count = largest
            largest = budget.largest(partial(self.cost, self.samples(count)), count)
        return largest


def training_cost(model: QCNNClassifier, data: Dataset, recipe: Recipe, start: int = 0) -> Plan:
    """What the steps of `recipe` would cost on the model's back end. Nothing runs.

    Args:
        model: With a chip's back end.
        data: The training images.
        recipe: Gives each step's batch.
        start: The first step to count.
    """
    x = torch.from_numpy(data.batch())
    if measures_once(model):
        return model.backend.plan(model, x) * (start == 0)
    batches = recipe.batches(len(x), start)
    first = model.backend.plan(model, x[next(batches)], gradient=True)
    if LOWERINGS[first.lowering].shared or start >= recipe.steps:
        return first * max(0, recipe.steps - start)
    later = islice(batches, recipe.steps - start - 1)
    return sum((model.backend.plan(model, x[rows], gradient=True) for rows in later), first)
