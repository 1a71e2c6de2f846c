"""What a chip should answer for a data set, before anything is bought."""

from dataclasses import replace
from typing import TYPE_CHECKING

import torch

from ..backends import RunConfig, resolve
from ..backends.config import HardwareSource
from ..chip.shots import FEWEST_SAMPLES
from ..data import Dataset
from ..lowerings import LOWERINGS
from ..model import QCNNClassifier
from ..model.forecast import MOST_IMAGES, SAMPLE_LADDER, Outlook, forecast, usual_samples
from .images import fair_targets

if TYPE_CHECKING:
    from ..backends import CloudBackend

_NEAR = 4
"""A count that a journal holds is kept if it is no more than this factor under the default.

A lower one was chosen for a few easy images, which are cheap to top up, and would cost the others their accuracy.
"""

_BATCH = 8
"""The images that are looked up in a journal for a run that trains the angles. Only its first step can top any up."""


def foresee(
    model: QCNNClassifier,
    data: Dataset,
    hardware: HardwareSource | None = None,
    lowering: str | None = None,
    samples: int | None = None,
) -> Outlook:
    """Work out how a run would turn out. Neither the order of the images nor their scale changes the answer.

    Args:
        model: Its back end plays no part.
        data: The images. A fair sample of them is looked at.
        hardware: The chip. The default is the model's.
        lowering: The lowering's name. The default is the model's, and else the chip's.
        samples: By default enough that shot noise costs under one point of accuracy.
    """
    config, part = resolve(model, hardware, lowering, samples), data.sample(MOST_IMAGES)
    outlook = forecast(model, torch.from_numpy(part.batch()), config, fair_targets(model, part))
    return replace(outlook, images=len(data))


def default_samples(model: QCNNClassifier, data: Dataset | None, config: RunConfig) -> int:
    """The samples for a run that names none. `data` are the images to classify, and None in training."""
    if data is None:
        return usual_samples(model, config)
    return forecast(model, torch.from_numpy(data.sample(MOST_IMAGES).batch()), replace(config, samples=None)).samples


@torch.no_grad()
def with_default_samples(
    model: QCNNClassifier, data: Dataset | None, backend: "CloudBackend", in_batches: bool = False
) -> "CloudBackend":
    """`backend` with the `default_samples` for `data`, unless its journal holds settings of this model at fewer.

    A run that trains the angles takes `data` `in_batches`, and never needs the settings of all the images at once.
    """
    proposed = default_samples(model, data, backend.usual_config)
    if data is None:
        return backend.with_samples(proposed)
    fewest = max(proposed / _NEAR, FEWEST_SAMPLES * LOWERINGS[backend.lowering].settings(model.program))
    lower = [count for count in reversed(SAMPLE_LADDER) if fewest <= count < proposed]
    looked_up = data.sample(_BATCH) if in_batches else data
    x = torch.from_numpy(looked_up.batch()).to(next(model.parameters()).device)
    return backend.with_default_samples(model.final_state(x), [proposed, *lower])
