"""What a chip should answer for a data set, before anything is bought."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from .._support import limits
from ..backends import Simulator
from ..chip.hardware import Hardware
from ..data import Dataset, fingerprints
from ..lowerings import LOWERINGS
from ..model import QCNNClassifier
from ..model.forecast import forecast
from ..model.optics import running_on
from ..training import logits
from ..training.devices import device_of
from .images import fair_targets

_TELLING_IMAGES = 512
_USUAL_SAMPLES = 100_000

_MOST_SETTINGS = 2**13
"""For one image. Past this a forecast could afford too few images to tell anything, and each takes a hundred jobs."""

_SAMPLES_A_SETTING = 4000
"""Past that limit. It is a little more than the default network was found to need for 8×8 digits."""


@dataclass(frozen=True)
class Outlook:
    """What the money buys, on average over shot noise and the chip's modelled errors.

    Attributes:
        images: How many images this holds for.
        samples: And at which sample count.
        expected_agreement: The share of images whose class should be the simulator's. None if an image has too many
            settings to try.
        expected_accuracy: The same for the labels. None also unless they are labels that a test score may count.
    """

    images: int
    samples: int
    expected_agreement: float | None
    expected_accuracy: float | None

    def as_dict(self) -> dict[str, Any]:
        """The figures as plain data."""
        return {"expected_agreement": self.expected_agreement, "expected_accuracy": self.expected_accuracy}


def usual_samples(model: QCNNClassifier, lowering: str) -> int:
    """The sample count where nothing tells what a model needs: in training, without images, or without a forecast."""
    settings = LOWERINGS[lowering].settings(model.program)
    return _USUAL_SAMPLES if settings <= _MOST_SETTINGS else min(_SAMPLES_A_SETTING * settings, limits.SAMPLES)


def foresee(
    model: QCNNClassifier, data: Dataset, hardware: Hardware, lowering: str, samples: int | None = None
) -> Outlook:
    """Work out how a run would turn out. Neither the order of the images nor their scale changes the answer.

    Args:
        model: Its back end plays no part.
        data: The images. A fair sample of them is looked at.
        hardware: The chip.
        lowering: The lowering's name.
        samples: By default enough that shot noise costs under one point of accuracy.
    """
    if not LOWERINGS[lowering].shared and LOWERINGS[lowering].settings(model.program) > _MOST_SETTINGS:
        return Outlook(len(data), samples or usual_samples(model, lowering), None, None)
    part = data.sample(_TELLING_IMAGES)
    part = part.subset(np.argsort(fingerprints(part.images), kind="stable"))
    found = forecast(model, torch.from_numpy(part.batch()).to(device_of(model)), hardware, lowering, samples)
    targets = fair_targets(model, part)
    if targets is None:
        return Outlook(len(data), found.samples, found.agreement, None)
    # The forecast may have tried only some images. They show what the chip loses; the simulator can score them all.
    loss = np.mean(found.simulated == targets[found.rows]) - found.accuracy(targets)
    with running_on(model, Simulator(hardware.noise.indistinguishability)):
        simulated = np.mean(logits(model, part.batch()).argmax(1).numpy() == targets)
    return Outlook(len(data), found.samples, found.agreement, float(np.clip(simulated - loss, 0, 1)))
