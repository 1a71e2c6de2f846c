"""What a chip should answer for a data set, before anything is bought."""

from dataclasses import replace

import torch

from ..backends import RunConfig, resolve
from ..backends.config import HardwareSource
from ..data import Dataset
from ..model import QCNNClassifier
from ..model.forecast import MOST_IMAGES, Outlook, forecast, usual_samples
from .images import fair_targets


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
