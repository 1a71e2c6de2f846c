"""What a run on a chip should give, before it is bought: the samples that it needs, and its accuracy."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from .._support import limits
from ..backends import Backend, RunConfig, Simulator
from ..backends.virtual import CalibratedChip
from ..chip.shots import FEWEST_SAMPLES, shots_needed
from ..data.identity import coarse_fingerprints
from ..errors import InputError
from ..lowerings import LOWERINGS, fitted_circuit
from ..simulator import State
from .classifier import QCNNClassifier
from .estimate import linearised
from .optics import running_on

SAMPLE_LADDER = [step * 10**power for power in range(2, 12) for step in (10, 16, 25, 40, 63)]
"""The default sample counts. They are far apart, so that rounding does not change the choice."""

_FEWEST_SHARED = _USUAL_SAMPLES = 100_000
_MOST_LOSS, _SMALL_LOSS = 0.0075, 0.002
"""The share of the expected accuracy that shot noise may cost. On digits the true loss is about a third larger."""
_SPARE_TIME = 0.2
"""Samples are bought down to `_SMALL_LOSS` while they add no more than this share to a setting's fixed time."""

MOST_IMAGES = 512
"""A forecast tries at most this many images."""
_MOST_SETTINGS = 2**17
_MOST_SETTINGS_PER_IMAGE = 2**13
"""Past this, a forecast could afford too few images to tell anything."""
_SAMPLES_PER_SETTING = 4000
"""The default past that limit. It is a little more than the default network was found to need for 8×8 digits."""
_RIVALS = 16
_REFERENCE_SAMPLES = 10**9


@dataclass(frozen=True)
class Outlook:
    """What the money buys, on average over shot noise and the chip's modelled errors.

    Attributes:
        images: How many images this holds for.
        samples: The sample count that it holds for.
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


def usual_samples(model: QCNNClassifier, config: RunConfig) -> int:
    """The sample count where nothing tells what a model needs: in training, without images, or without a forecast."""
    settings = LOWERINGS[config.lowering].settings(model.program)
    if settings <= _MOST_SETTINGS_PER_IMAGE:
        return _USUAL_SAMPLES
    return min(_SAMPLES_PER_SETTING * settings, limits.SAMPLES)


@torch.no_grad()
def forecast(model: QCNNClassifier, x: Tensor, config: RunConfig, y: ArrayLike | None = None) -> Outlook:
    """Work out what a chip would answer. It takes seconds, and the order of the images does not matter.

    Args:
        model: Its back end plays no part.
        x: (batch, channels, *input_shape) pixels.
        config: If it has no samples, they are chosen so that shot noise costs under one point of accuracy.
        y: (batch,) class indices, for the expected accuracy.

    Examples:
        >>> from qcnn_photonic.backends import resolve
        >>> model = QCNNClassifier((4, 4), 2)
        >>> forecast(model, torch.rand(8, 1, 4, 4), resolve(model, "ascella", "probed")).samples
        100000
    """
    chip, lowering = config.hardware, LOWERINGS[config.lowering]
    settings = lowering.settings(model.program)
    if not lowering.shared and settings > _MOST_SETTINGS_PER_IMAGE:
        return Outlook(len(x), config.samples or usual_samples(model, config), None, None)
    circuit, x = fitted_circuit(model.program, chip, lowering.name), x.to(next(model.parameters()).device)
    rows = spread_evenly(len(x), MOST_IMAGES if lowering.shared else min(MOST_IMAGES, _MOST_SETTINGS // settings))
    rows = np.argsort(coarse_fingerprints(x.cpu().numpy()), kind="stable")[rows]
    tried = config.samples or _REFERENCE_SAMPLES
    backend = Simulator(1.0, tried, 0) if lowering.feed_forward else CalibratedChip(chip, lowering.name, tried, seed=0)
    draws = _Draws.of(model, model.final_state(x[rows]), backend)

    def shot_noise(samples: int) -> float:
        """The shot noise against that of the samples tried. Each setting's fewest samples do little to lower it."""
        return 1.0 if config.samples else math.sqrt(tried / (samples - FEWEST_SAMPLES * settings))

    def quick(samples: int) -> bool:
        shots = shots_needed(np.array(samples / settings), circuit, chip.noise.transmittance)
        return bool(chip.seconds(shots) <= (1 + _SPARE_TIME) * chip.seconds_per_setting)

    fewest, best = max(2 * FEWEST_SAMPLES * settings, _FEWEST_SHARED * lowering.shared), draws.accuracy(0.0)
    samples = config.samples or _choose(fewest, lambda samples: best - draws.accuracy(shot_noise(samples)), quick)
    answers, simulated = draws.classes(shot_noise(samples)), draws.rivals[:, :1]
    agreement = float(np.mean(answers == simulated))
    if y is None:
        return Outlook(len(x), samples, agreement, None)
    # The images that were tried show what the chip loses, and the simulator can score them all.
    labels = np.asarray(y)[:, None]
    loss = np.mean(simulated == labels[rows]) - np.mean(answers == labels[rows])
    exact = _simulated_classes(model, x, backend.indistinguishability)
    return Outlook(len(x), samples, agreement, float(np.clip(np.mean(exact == labels) - loss, 0, 1)))


def _simulated_classes(model: QCNNClassifier, x: Tensor, indistinguishability: float) -> np.ndarray:
    with running_on(model, Simulator(indistinguishability)):
        return torch.cat([model(part).argmax(1, keepdim=True) for part in x.split(64)]).cpu().numpy()


def spread_evenly(count: int, most: int) -> np.ndarray:
    """The positions of at most `most` among `count` images, evenly apart."""
    if not count:
        raise InputError("Expected at least one image; got an empty batch.")
    taken = min(count, max(1, most))
    return (2 * np.arange(taken) + 1) * count // (2 * taken)


def _choose(fewest: int, loss: Callable[[int], float], quick: Callable[[int], bool]) -> int:
    rungs = [samples for samples in SAMPLE_LADDER if fewest <= samples <= limits.SAMPLES]
    for samples, more in pairwise(rungs):
        if loss(samples) <= (_SMALL_LOSS if quick(more) else _MOST_LOSS):
            return samples
    return rungs[-1]


class _Draws(NamedTuple):
    """Normal draws of the logits that a chip would give, for the likeliest few classes of each image."""

    rivals: np.ndarray
    """(images, rivals): those classes. The first is the simulator's."""
    beliefs: np.ndarray
    """(images, rivals): the simulator's softmax, which stands in for the labels."""
    unlimited: np.ndarray
    """(images, draws, rivals): the logits with unlimited samples."""
    shot_noise: np.ndarray
    """The noise that the samples tried add to those logits."""

    @classmethod
    def of(cls, model: QCNNClassifier, state: State, backend: Backend) -> "_Draws":
        exact = Simulator(backend.indistinguishability).probabilities(state)
        simulated, rng = model.readout(exact).cpu(), np.random.default_rng(0)
        rows: list[tuple[np.ndarray, np.ndarray]] = []
        beliefs, rivals = (each.numpy() for each in simulated.softmax(1).topk(min(_RIVALS, simulated.shape[1])))
        count = min(2**12, 2**17 // len(rivals))
        for measurement in backend.measure(state):
            expected = exact[len(rows) :][: len(measurement.bias)].cpu().double().numpy() + measurement.bias
            for image, (logits, slopes) in enumerate(linearised(model.readout, expected, state.images)):
                own = rivals[len(rows)]
                shots, mesh = (
                    _normal(each.matrix(slopes[own]), count, rng) for each in measurement.random_errors(image)
                )
                rows.append((np.concatenate([mesh, mesh]) + logits[own], np.concatenate([shots, -shots])))
        return cls(rivals, beliefs, *(np.stack(each, dtype=np.float32) for each in zip(*rows, strict=True)))

    def _winners(self, scale: float) -> np.ndarray:
        return (self.unlimited + scale * self.shot_noise).argmax(2)

    def accuracy(self, scale: float) -> float:
        """The accuracy that the model expects of itself, with the shot noise times `scale`."""
        return float(np.take_along_axis(self.beliefs, self._winners(scale), 1).mean())

    def classes(self, scale: float) -> np.ndarray:
        """The (images, draws) classes that the chip gives, with the shot noise times `scale`."""
        return np.take_along_axis(self.rivals, self._winners(scale), 1)


def _normal(covariance: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    # The symmetric root, since any other can jump when rounding turns the eigenvectors.
    values, vectors = np.linalg.eigh(covariance)
    return rng.standard_normal((count, len(values))) @ (vectors * np.sqrt(values.clip(min=0))) @ vectors.T
