"""What the noise and samples studies share: the chip, the test images, and the score at each point."""

import copy

import numpy as np
import torch

from .._support.intervals import wilson_interval
from ..backends import Backend, RunConfig, resolve
from ..backends.config import HardwareSource
from ..data import Dataset
from ..errors import InputError, argument, counted
from ..lowerings import LOWERINGS
from ..model import QCNNClassifier
from ..training import Scores, confusion, logits
from ..training.devices import device_of
from ..workflows import running_on, select
from ..workflows.chips import local_chip
from .runs import Keep, Progress, Table, spread

MOST_IMAGES, _FEWEST_IMAGES = 1000, 10
_SETTINGS = 100_000
"""The settings that one point may take. A costly network gets fewer images, and a cheap one more virtual chips."""
_MOST_CHIPS = 8


def studied_chip(model: QCNNClassifier, hardware: HardwareSource | None, lowering: str | None) -> RunConfig:
    """The chip and the lowering of a study, which must be one that a virtual chip can run."""
    if model.program.photons > 2:
        raise InputError(
            f"Today's chips take two photons, and this model has {model.program.photons}. Only its noise study runs, "
            f"without {argument('hardware')} and {argument('lowering')}."
        )
    chip = resolve(model, hardware, lowering, fallback="belenos")
    if LOWERINGS[chip.lowering].feed_forward:
        raise InputError(
            f'Expected a lowering for a chip without feed-forward; got "{chip.lowering}" on {chip.hardware.name}. '
            f"Pass another {argument('lowering')}, or {argument('hardware', 'belenos')}."
        )
    return chip


def unseen_images(model: QCNNClassifier, data: Dataset, limit: int) -> Dataset:
    """At most `limit` images that the model was not trained on, all of its own classes."""
    test = select(model, data, limit).data
    if not len(test):
        raise InputError("The model was trained on every one of these images. Give it some that it has not seen.")
    test.targets(model.class_names)
    return test


def affordable_images(model: QCNNClassifier, data: Dataset, chip: RunConfig, limit: int | None) -> tuple[Dataset, int]:
    """The images to score, and the number of virtual chips to score them on."""
    test, lowering = unseen_images(model, data, MOST_IMAGES if limit is None else limit), LOWERINGS[chip.lowering]
    with torch.no_grad():
        settings = lowering.total(model.final_state(torch.from_numpy(test.batch()).to(device_of(model))))
    if limit is None and settings > _SETTINGS and not lowering.shared:
        images = len(test) * _SETTINGS // settings
        if images < _FEWEST_IMAGES:
            raise InputError(
                f"An image takes about {counted(settings // len(test), 'setting')} under {lowering.name}, so each "
                f"point would take minutes. Pass {argument('lowering', 'probed')}, or a {argument('limit')} on "
                "the images."
            )
        test = test.sample(images)
    return test, min(max(_SETTINGS // settings, 1), _MOST_CHIPS)


def virtual_chips(chip: RunConfig, seed: int, count: int) -> list[Backend]:
    """Virtual chips that differ in their draws of the shots and the mesh errors."""
    return [local_chip(chip, each) for each in np.random.SeedSequence(seed).generate_state(count).tolist()]


def scored_points(
    model: QCNNClassifier,
    test: Dataset,
    points: list[tuple[dict, list[Backend]]],
    lowering: str,
    keep: Keep,
    progress: Progress,
) -> Table:
    """A row for each point, with its own columns and the mean accuracy on its back ends."""
    found, table = spread([(_accuracies, model, test, *backends) for _, backends in points], keep, progress), []
    for (point, _), accuracies in zip(points, found, strict=True):
        mean = float(np.mean(accuracies))
        low, high = wilson_interval(mean, len(test))
        over_chips = float(np.std(accuracies, ddof=1)) if len(accuracies) > 1 else 0.0
        scores = {"accuracy": mean, "spread": over_chips, "low": low, "high": high}
        table.append(point | {"lowering": lowering, "images": len(test)} | scores)
    return table


def _accuracies(model: QCNNClassifier, test: Dataset, *backends: Backend) -> list[float]:
    model, targets, found = copy.deepcopy(model), test.targets(model.class_names), []
    for backend in backends:
        with running_on(model, backend):
            predicted = logits(model, test.batch()).argmax(1).numpy()
        found.append(Scores.of(confusion(targets, predicted, model.num_classes)).accuracy)
    return found
