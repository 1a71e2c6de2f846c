"""What a run on a chip should give, before it is bought: the samples that it needs, and how far to trust it."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from .._support import limits
from ..backends import Backend, Simulator, VirtualChip
from ..chip.hardware import Hardware, load_hardware
from ..chip.shots import FEWEST_SAMPLES, shots_needed
from ..errors import InputError
from ..lowerings import LOWERINGS, choose_lowering, fitted_circuit
from ..network.program import Program
from ..simulator import State
from .estimate import linearised

_LADDER = [step * 10**power for power in range(2, 12) for step in (10, 16, 25, 40, 63)]
"""The default sample counts. They are far apart, so that rounding does not change the choice."""

_FEWEST_SHARED = 100_000
_MOST_LOSS, _SMALL_LOSS = 0.0075, 0.002
"""Of the accuracy that a model expects of itself. On digits that loss is about three quarters of the true one."""

_SPARE_TIME = 0.2
"""Shots that lengthen a setting by no more than this part of its fixed time are bought down to `_SMALL_LOSS`."""

_MOST_IMAGES, _MOST_SETTINGS, _RIVALS = 512, 2**17, 16
_REFERENCE_SAMPLES = 10**9
_REHEARSALS = 32
_Z95 = 1.96


class Classifier(Protocol):
    program: Program
    num_classes: int

    @property
    def backend(self) -> Backend: ...
    def final_state(self, x: Tensor) -> State: ...
    def readout(self, probabilities: Tensor) -> Tensor: ...


@dataclass(frozen=True, eq=False)
class Forecast:
    """What a chip should answer, on average over its shot noise and its modelled errors.

    Attributes:
        samples: The sample count that it holds for.
        rows: The positions of the images that it rests on. They are evenly spread, where there are too many to try.
        chances: (rows, classes), the chance that the chip gives each class.
        simulated: (rows,), the simulator's class, at the chip's indistinguishability.
    """

    samples: int
    rows: np.ndarray
    chances: np.ndarray
    simulated: np.ndarray

    @property
    def agreement(self) -> float:
        """The share of images whose class should match the simulator's."""
        return float(self.chances[np.arange(len(self.rows)), self.simulated].mean())

    def accuracy(self, y: ArrayLike) -> float:
        """The expected accuracy, given the class index `y` of every image that was passed to `forecast`."""
        return float(self.chances[np.arange(len(self.rows)), np.asarray(y)[self.rows]].mean())


@torch.no_grad()
def forecast(
    model: Classifier,
    x: Tensor,
    hardware: str | Path | Hardware,
    lowering: str | None = None,
    samples: int | None = None,
) -> Forecast:
    """Work out what a chip would answer. It takes seconds, and the same arguments give the same result.

    Args:
        model: A `QCNNClassifier`. Its back end plays no part.
        x: (batch, channels, *input_shape) pixels.
        hardware: The name or path of a config, or a `Hardware`.
        lowering: Defaults to the chip's.
        samples: If None, they are chosen so that shot noise costs under one point of accuracy.

    Examples:
        >>> from qcnn_photonic import QCNNClassifier
        >>> forecast(QCNNClassifier((4, 4), 2), torch.rand(8, 1, 4, 4), "ascella", "probed").samples
        100000
    """
    chip = load_hardware(hardware)
    way = LOWERINGS[choose_lowering(chip, lowering)]
    circuit, settings = fitted_circuit(model.program, chip, way.name), way.settings(model.program)
    rows = _spread(len(x), _MOST_IMAGES if way.shared else min(_MOST_IMAGES, _MOST_SETTINGS // settings))
    tried = _REFERENCE_SAMPLES if samples is None else samples
    backend = Simulator(1.0, tried, 0) if way.feed_forward else VirtualChip(chip, way.name, tried, seed=0)
    draws = _Draws.of(model, model.final_state(x[rows]), backend)
    if samples is not None:
        return Forecast(samples, rows, draws.chances(1.0, model.num_classes), draws.simulated)

    def scale(samples: int) -> float:
        """Of shot noise. Only what is left after each setting's fewest samples goes where it is most needed."""
        return math.sqrt(tried / (samples - FEWEST_SAMPLES * settings))

    def quick(samples: int) -> bool:
        shots = shots_needed(np.array(samples / settings), circuit, chip.noise.transmittance)
        return bool(chip.seconds(shots) <= (1 + _SPARE_TIME) * chip.seconds_per_setting)

    fewest = max(2 * FEWEST_SAMPLES * settings, _FEWEST_SHARED * way.shared)
    best = draws.accuracy(0.0)
    chosen = _choose(fewest, lambda samples: best - draws.accuracy(scale(samples)), quick)
    return Forecast(chosen, rows, draws.chances(scale(chosen), model.num_classes), draws.simulated)


def _spread(count: int, most: int) -> np.ndarray:
    """The positions of at most that many among `count` things, evenly apart."""
    if not count:
        raise InputError("Expected at least one image; got an empty batch.")
    taken = min(count, max(1, most))
    return (2 * np.arange(taken) + 1) * count // (2 * taken)


def _choose(fewest: int, loss: Callable[[int], float], quick: Callable[[int], bool]) -> int:
    rungs = [samples for samples in _LADDER if fewest <= samples <= limits.SAMPLES]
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
    """(images, draws, rivals), with unlimited samples."""
    shot_noise: np.ndarray
    """What the samples that were tried add to that."""

    @classmethod
    def of(cls, model: Classifier, state: State, backend: Backend) -> "_Draws":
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

    @property
    def simulated(self) -> np.ndarray:
        return self.rivals[:, 0]

    def _winners(self, scale: float) -> np.ndarray:
        return (self.unlimited + scale * self.shot_noise).argmax(2)

    def accuracy(self, scale: float) -> float:
        """What the model expects of itself, with the shot noise times `scale`."""
        return float(np.take_along_axis(self.beliefs, self._winners(scale), 1).mean())

    def chances(self, scale: float, classes: int) -> np.ndarray:
        winners = np.take_along_axis(self.rivals, self._winners(scale), 1)
        return np.stack([np.bincount(each, minlength=classes) for each in winners]) / winners.shape[1]


def _normal(covariance: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    # The symmetric root, since any other can jump when rounding turns the eigenvectors.
    values, vectors = np.linalg.eigh(covariance)
    return rng.standard_normal((count, len(values))) @ (vectors * np.sqrt(values.clip(min=0))) @ vectors.T


def wilson_interval(accuracy: float, images: int) -> tuple[float, float]:
    """Wilson's 95% interval for an accuracy on that many images."""
    pull = _Z95**2 / images
    centre = (accuracy + pull / 2) / (1 + pull)
    half = math.sqrt(pull * accuracy * (1 - accuracy) + pull**2 / 4) / (1 + pull)
    return centre - half, centre + half


@torch.no_grad()
def accuracy_interval(model: Classifier, x: Tensor, y: ArrayLike, accuracy: float) -> tuple[float, float]:
    """A 95% interval round the `accuracy` that `model` scored on its back end. That back end is not run again.

    It is Wilson's for the number of images, which holds the noise of settings that are each image's own. Where the
    images share their settings, one bad draw moves them all, so it also takes in the spread over virtual chips.

    Args:
        model: A `QCNNClassifier`, with the back end that gave the score.
        x: (batch, channels, *input_shape), the images that were scored.
        y: (batch,), their class indices.
        accuracy: The score, from 0 to 1.
    """
    backend, (low, high) = model.backend, wilson_interval(accuracy, len(x))
    scores = np.zeros(2)
    if backend.hardware is not None and LOWERINGS[backend.lowering].shared:
        rows = _spread(len(x), _MOST_IMAGES)
        state, labels = model.final_state(x[rows]), torch.as_tensor(y).cpu()[rows]
        chips = (VirtualChip(backend.hardware, backend.lowering, backend.samples, seed=s) for s in range(_REHEARSALS))
        classes = torch.stack([model.readout(chip.probabilities(state)).argmax(1) for chip in chips])
        scores = (classes.cpu() == labels).double().mean(1).numpy()
    shared = _Z95 * float(scores.std(ddof=1))
    below, above = (math.hypot(reach, shared) for reach in (accuracy - low, high - accuracy))
    return max(0.0, accuracy - below), min(1.0, accuracy + above)
