"""What a run on a chip should give before it is bought, and the one place that chooses its samples."""

import math
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from .._support import limits
from ..backends import RunConfig, Simulator, resolve
from ..backends.base import Measured
from ..backends.config import HardwareSource
from ..backends.requests import Request, dry_run, model_input, photonic_layers, running_on
from ..backends.virtual import CalibratedChip, stand_in
from ..chip.shots import FEWEST_SAMPLES, shots_needed
from ..data import Dataset
from ..data.identity import coarse_fingerprints
from ..lowerings import LOWERINGS, fitted_circuit
from ..model import QCNNClassifier
from ..model.trace import Trace
from ..training import logits
from .images import fair_targets

if TYPE_CHECKING:
    from ..backends import CloudBackend
    from ..cloud.shortfall import Purchases

_LADDER = [step * 10**power for power in range(2, 11) for step in (10, 16, 25, 40, 63)]
"""The default sample counts. They are far apart, so that rounding does not change the choice."""

_USUAL_SAMPLES = 100_000
"""The default where nothing tells what a model needs, and the fewest for settings that all images share."""
_MOST_LOSS, _SMALL_LOSS = 0.0075, 0.002
"""The share of the expected accuracy that shot noise may cost. On digits the true loss is about a third larger."""
_SPARE_TIME = 0.2
"""Samples are bought down to `_SMALL_LOSS` while they add no more than this share to a setting's fixed time."""

_MOST_IMAGES, _MOST_SETTINGS = 512, 2**17
"""A forecast tries at most this many images and settings."""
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
            settings to try, and for regression.
        expected_accuracy: The same for the labels. None also unless they are labels that a test score may count.
    """

    images: int
    samples: int
    expected_agreement: float | None
    expected_accuracy: float | None

    def as_dict(self) -> dict[str, Any]:
        """The figures as plain data."""
        return {"expected_agreement": self.expected_agreement, "expected_accuracy": self.expected_accuracy}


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
    config, part = resolve(model, hardware, lowering, samples), data.sample(_MOST_IMAGES)
    samples = choose_samples(model, part, config)
    if (draws := _Draws.of(model, part, replace(config, samples=samples))) is None:
        return Outlook(len(data), samples, None, None)
    answers, simulated = np.take_along_axis(draws.rivals, draws.winners(1.0), 1), draws.rivals[:, :1]
    outlook = Outlook(len(data), samples, float(np.mean(answers == simulated)), None)
    if (labels := fair_targets(model, part)) is None:
        return outlook
    # The images that were tried show what the chip loses, and the simulator can score them all.
    loss = np.mean(simulated == labels[draws.rows, None]) - np.mean(answers == labels[draws.rows, None])
    with running_on(model, Simulator(config.hardware.noise.indistinguishability)):
        exact = np.mean(logits(model, part.batch()).argmax(1).numpy() == labels)
    return replace(outlook, expected_accuracy=float(np.clip(exact - loss, 0, 1)))


def choose_samples(
    model: QCNNClassifier, data: Dataset | None, config: RunConfig, cloud: "CloudBackend | None" = None
) -> int:
    """The samples of a run: those that `config` names, or else enough that shot noise costs under one point.

    Args:
        model: The model to run.
        data: The images that it will classify. None stands for a model that cannot yet tell what it needs.
        config: The chip and the lowering.
        cloud: If its journal holds the whole run at an earlier default, the run keeps that count and buys nothing.
    """
    if config.samples is not None:
        return config.samples
    needed = _needed(model, data, config)
    if data is None or cloud is None or cloud.journal.is_new:
        return needed
    with torch.no_grad(), running_on(model, cloud):
        (layer, state), *_ = dry_run(model, model_input(model, data.batch()))
    cloud.serve(layer)

    def held_at(count: int) -> "Purchases":
        return cloud.purchases(cloud.with_samples(count).prepare(state))

    if earlier := cloud.default_counts(state):
        return next((count for count in earlier if not held_at(count).must_buy), needed)
    # Counts that were bought with named samples are kept too, if their shot noise is at most twice as large.
    fewest = max(needed / 4, FEWEST_SAMPLES * LOWERINGS[config.lowering].settings(state.program))
    return next((n for n in reversed(_LADDER) if fewest <= n <= needed and not held_at(n).tops_up), needed)


def _needed(model: QCNNClassifier, data: Dataset | None, config: RunConfig) -> int:
    lowering, chip = LOWERINGS[config.lowering], config.hardware
    settings = max(lowering.settings(layer.program) for layer in photonic_layers(model))
    if data is None or (draws := _Draws.of(model, data, replace(config, samples=_REFERENCE_SAMPLES))) is None:
        many = settings > _MOST_SETTINGS_PER_IMAGE
        return min(_SAMPLES_PER_SETTING * settings, limits.SAMPLES) if many else _USUAL_SAMPLES
    circuit, best = fitted_circuit(model.program, chip, lowering.name), draws.accuracy(0.0)
    fewest = max(2 * FEWEST_SAMPLES * settings, _USUAL_SAMPLES if lowering.shared else 0)
    for samples, more in pairwise(count for count in _LADDER if count >= fewest):
        shots = shots_needed(np.array(more / settings), circuit, chip.noise.transmittance)
        more_are_quick = chip.seconds(shots) <= (1 + _SPARE_TIME) * chip.seconds_per_setting
        # The fewest samples, which every setting gets, do little to lower the shot noise.
        shot_noise = math.sqrt(_REFERENCE_SAMPLES / (samples - FEWEST_SAMPLES * settings))
        if best - draws.accuracy(shot_noise) <= (_SMALL_LOSS if more_are_quick else _MOST_LOSS):
            return samples
    return _LADDER[-1]


class _Draws(NamedTuple):
    """Normal draws of the logits that a chip would give, for the likeliest few classes of some images."""

    rows: np.ndarray
    """(images,): their places in the data set."""
    rivals: np.ndarray
    """(images, rivals): those classes. The first is the simulator's."""
    beliefs: np.ndarray
    """(images, rivals): the simulator's softmax, which stands in for the labels."""
    unlimited: np.ndarray
    """(images, draws, rivals): the logits with unlimited samples."""
    shot_noise: np.ndarray
    """The noise that the samples tried add to those logits."""

    @classmethod
    def of(cls, model: QCNNClassifier, data: Dataset, config: RunConfig) -> "_Draws | None":
        """Try a fair sample of the images on a virtual chip. None for too many settings, or for values."""
        lowering, measured = LOWERINGS[config.lowering], list[Measured]()
        settings = 0 if lowering.shared else sum(lowering.settings(layer.program) for layer in photonic_layers(model))
        if settings > _MOST_SETTINGS_PER_IMAGE or model.regression:
            return None
        fitted_circuit(model.program, config.hardware, lowering.name)
        x = model_input(model, data.sample(_MOST_IMAGES).batch())
        count = min(len(x), _MOST_SETTINGS // max(1, settings))
        evenly = (2 * np.arange(count) + 1) * len(x) // (2 * count)
        rows = np.argsort(coarse_fingerprints(x.cpu().numpy()), kind="stable")[evenly]

        def exact(request: Request) -> Tensor:
            measured.append(request.measure())
            return request.exact()

        with running_on(model, stand_in(config, 0, CalibratedChip)):
            trace = Trace.of(model, x[rows], exact)
            beliefs, rivals = trace.outputs.softmax(1).topk(min(_RIVALS, trace.outputs.shape[1]))
            means = trace.outputs.gather(1, rivals).cpu().double().numpy()
            covariances, each_row = np.zeros((count, 2, *rivals.shape[1:] * 2)), [each.rows() for each in measured]
            for request, image, slopes in trace.slopes(rivals):
                measurement, row = next(each_row[request])
                means[image] += slopes @ measurement.common_errors(row)[0]
                covariances[image] += measurement.random_errors(row, slopes)
        # The symmetric root, since any other can jump when rounding turns the eigenvectors.
        values, vectors = np.linalg.eigh(covariances)
        normal = np.random.default_rng(0).standard_normal((count, 2, min(2**12, 2**17 // count), rivals.shape[1]))
        shots, mesh = (normal @ (vectors * np.sqrt(values.clip(min=0))[..., None, :]) @ vectors.mT).swapaxes(0, 1)
        unlimited, shots = np.hstack([mesh, mesh]) + means[:, None], np.hstack([shots, -shots])
        return cls(rows, rivals.cpu().numpy(), beliefs.cpu().numpy(), unlimited.astype("f4"), shots.astype("f4"))

    def winners(self, scale: float) -> np.ndarray:
        """(images, draws): the place among the rivals of the class that wins, with the shot noise times `scale`."""
        return (self.unlimited + scale * self.shot_noise).argmax(2)

    def accuracy(self, scale: float) -> float:
        """The accuracy that the model expects of itself, with the shot noise times `scale`."""
        return float(np.take_along_axis(self.beliefs, self.winners(scale), 1).mean())
