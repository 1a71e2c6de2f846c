"""What a run would cost, and what a budget would buy."""

from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from math import prod
from typing import Any, cast

import torch

from .. import backends
from ..backends import Plan
from ..backends.chip import ChipBackend
from ..chip.cost import Budget
from ..chip.hardware import Hardware
from ..data import Dataset
from ..errors import InputError, whole_number
from ..lowerings import LOWERINGS
from ..model import QCNNClassifier
from ..training import Recipe
from ..training.freezing import measures_once
from .forecast import Outlook, choose_samples, foresee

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
    most = _MOST_IMAGES if data is None else len(data)
    if images is None:
        images = 1 if data is None else len(data)
    count = min(whole_number("images", images, 1, _MOST_IMAGES), most)
    shared = LOWERINGS[backend.lowering].shared

    def run_of(count: int) -> ChipBackend:
        """The back end with the samples that a run of so many images would get."""
        if data is None or samples_for is None:
            return backend
        config = replace(backend.run_config, hardware=samples_for, samples=None)
        cloud = cast("backends.CloudBackend", backend) if backend.replays else None
        return backend.with_samples(choose_samples(model, data.sample(count), config, cloud))

    def cost(run: ChipBackend, count: int) -> Plan:
        if data is not None:
            return run.plan(model, data.sample(count).batch(), gradient)
        shape = (model.channels, *model.input_shape)
        block = 1 if shared else min(count, _IMAGES_AT_ONCE, max(1, _PIXELS_AT_ONCE // prod(shape)))
        x = torch.rand(block, *shape, generator=torch.Generator().manual_seed(0))
        blocks, rest = divmod(count - 1, block)
        plan = run.plan(model, x[: rest + 1], gradient)
        if blocks and not shared:  # Each block ends a job early, so this errs high.
            plan += run.plan(model, x, gradient) * blocks
        return replace(plan, images=count)

    run = run_of(count)
    plan, outlook = cost(run, count), None
    if data is not None and not gradient:
        outlook = foresee(model, data.sample(count), run.hardware, run.lowering, run.samples)
    if shared:  # Its settings serve any number of images.
        affordable = (None if data is None else most) if budget.covers(plan) else 0
    else:
        affordable = count if count == most and budget.covers(plan) else budget.largest(partial(cost, run), most)
        while affordable not in (0, count):  # Another number of images may get more samples, and must fit with those.
            count, affordable = affordable, budget.largest(partial(cost, run_of(affordable)), affordable)
    return Quote(plan, outlook, budget.covers(plan), affordable, run.samples)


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
