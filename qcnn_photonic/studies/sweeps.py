"""What a chip's errors, and its shot noise, do to a trained model's accuracy."""

import copy
from dataclasses import replace

import numpy as np
import torch

from .._support.intervals import wilson_interval
from ..backends import Backend, RunConfig, Simulator, VirtualChip, resolve
from ..backends.config import HardwareSource
from ..chip.hardware import Noise
from ..chip.shots import FEWEST_SAMPLES
from ..data import Dataset
from ..errors import InputError, argument, counted
from ..lowerings import LOWERINGS, fitted_circuit
from ..model import QCNNClassifier
from ..training import logits
from ..training.devices import device_of
from ..workflows import select
from .runs import Keep, Progress, spread
from .table import Table

_MOST_IMAGES, _FEWEST_IMAGES = 1000, 10
_SETTINGS = 100_000
"""The settings that one point may take. A costly network gets fewer images, and a cheap one more virtual chips."""
_MOST_CHIPS = 8

_ERRORS = {
    "indistinguishability": (0, 0.25, 0.5, 0.75, 0.9, 1),
    "g2": (0, 0.01, 0.02, 0.05, 0.1, 0.2),
    "mesh_error": (0, 0.07, 0.11, 0.16, 0.24, 0.35),
}
"""The values that are tried for each error, beside the chip's own."""

Points = list[tuple[dict, list[Backend]]]
"""For each point of a sweep, its own columns and the back ends that score it."""


def noise(
    model: QCNNClassifier,
    data: Dataset,
    hardware: HardwareSource | None = None,
    lowering: str | None = None,
    *,
    limit: int | None = None,
    seed: int = 0,
    keep: Keep = None,
    progress: Progress = None,
) -> Table:
    """Accuracy against indistinguishability, g2 and mesh error, each alone and without shot noise.

    The model is not retrained, so this shows how fragile it is. `ablation` asks whether interference helps.

    Args:
        model: A trained model. One of more than two photons runs on no chip, so it gets the first error only.
        data: Labelled images. Those that the model was trained on are left out.
        hardware: Gives the detectors and the width. The default is the chip that the model was trained for, or
            else Belenos, made wider if the model needs it.
        lowering: The default is the one that it was trained for, or else "routed".
        limit: The most images to score. The default is 1,000, or as many as take 100,000 settings.
        seed: Draws the mesh errors.
        keep: A file for finished runs. The same call again takes them from it.
        progress: Called with the runs done and the runs in all.

    Returns:
        Rows of `error`, `value`, `chip`, `lowering`, `images`, `accuracy`, its `spread` over up to 8 virtual chips,
        and the `low` and `high` ends of its 95% interval for so many images.
        If the chip was named or trained for, `chip` marks its own values, and the error "all" has them together.
    """
    if model.program.photons > 2 and hardware is None and lowering is None:
        error = "indistinguishability"
        points: Points = [({"error": error, "value": float(v), "chip": ""}, [Simulator(v)]) for v in _ERRORS[error]]
        return _scored(model, _unseen(model, data, limit), points, "simulator", keep, progress)
    chip = resolve(model, hardware, lowering, fallback="belenos", passive=True)
    own = chip.hardware
    wide = fitted_circuit(model.program, own if hardware else own.model_copy(update={"modes": 4096}), chip.lowering)
    # The fallback chip only lends its detectors, and one that had to be made wider is no longer that chip.
    marked = (hardware is not None or model.trained_for is not None) and wide.modes <= own.modes
    (test, draws), points = _affordable(model, data, chip, limit), []
    for error, usual in _ERRORS.items():
        named = {getattr(own.noise, error): own.name} if marked else {}
        for value in sorted({*map(float, usual), *named}):
            if error == "indistinguishability" or not value:  # Every lowering is exact there.
                backends: list[Backend] = [Simulator(value if error == "indistinguishability" else 1)]
            else:
                alone = Noise.model_validate({error: value})
                erring = own.model_copy(update={"modes": max(wide.modes, own.modes), "noise": alone})
                backends = _virtual_chips(replace(chip, hardware=erring), seed, draws if error == "mesh_error" else 1)
            points.append(({"error": error, "value": value, "chip": named.get(value, "")}, backends))
    if marked:
        points.append(({"error": "all", "value": None, "chip": own.name}, _virtual_chips(chip, seed, draws)))
    return _scored(model, test, points, chip.lowering, keep, progress)


def samples(
    model: QCNNClassifier,
    data: Dataset,
    hardware: HardwareSource | None = None,
    lowering: str | None = None,
    *,
    limit: int | None = None,
    seed: int = 0,
    keep: Keep = None,
    progress: Progress = None,
) -> Table:
    """Accuracy against samples on a virtual chip with all its errors, and what those samples cost.

    Args:
        model: A trained model that fits the chip.
        data: As for `noise`.
        hardware: The default is the chip that the model was trained for, or else Belenos.
        lowering: As for `noise`.
        limit: As for `noise`.
        seed: Draws the shots and the mesh errors.
        keep: As for `noise`.
        progress: As for `noise`.

    Returns:
        Rows of `samples`, `samples_per` ("image" or "run"), `chip`, the `jobs`, `hours` and `credits` for these
        `images`, `lowering`, and the last four columns of `noise`.
    """
    chip = resolve(model, hardware, lowering, fallback="belenos", passive=True)
    fitted_circuit(model.program, chip.hardware, chip.lowering)
    test, draws = _affordable(model, data, chip, limit)
    fewest = FEWEST_SAMPLES * LOWERINGS[chip.lowering].settings(model.program)
    ladder = [count for power in range(2, 12) for count in (10**power, 3 * 10**power) if count >= fewest][:9]
    x, points = test.batch(), []
    per = "run" if LOWERINGS[chip.lowering].shared else "image"
    for count in ladder:
        backends = _virtual_chips(replace(chip, samples=count), seed, draws)
        plan = backends[0].plan(model, x)
        cost = {"jobs": plan.jobs, "hours": plan.hours, "credits": plan.credits}
        points.append(({"samples": count, "samples_per": per, "chip": chip.hardware.name} | cost, backends))
    return _scored(model, test, points, chip.lowering, keep, progress)


def _unseen(model: QCNNClassifier, data: Dataset, limit: int | None) -> Dataset:
    """At most `limit` images that the model was not trained on, all of its own classes."""
    test = select(model, data, _MOST_IMAGES if limit is None else limit).data
    if not len(test):
        raise InputError("The model was trained on every one of these images. Give it some that it has not seen.")
    test.targets(model.class_names)
    return test


def _affordable(model: QCNNClassifier, data: Dataset, chip: RunConfig, limit: int | None) -> tuple[Dataset, int]:
    """The images to score, and the number of virtual chips to score them on."""
    test, lowering = _unseen(model, data, limit), LOWERINGS[chip.lowering]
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
    return test, _SETTINGS // settings


def _virtual_chips(chip: RunConfig, seed: int, count: int) -> list[Backend]:
    """From one to eight virtual chips, as near `count` as may be, which differ in their shots and mesh errors."""
    seeds = np.random.SeedSequence(seed).generate_state(min(max(count, 1), _MOST_CHIPS))
    return [VirtualChip(chip.hardware, chip.lowering, chip.samples, seed=each) for each in seeds.tolist()]


def _scored(model: QCNNClassifier, test: Dataset, points: Points, way: str, keep: Keep, progress: Progress) -> Table:
    """A row for each point, with its own columns and the mean accuracy on its back ends."""
    found, table = spread([(_accuracies, model, test, *backends) for _, backends in points], keep, progress), Table()
    for (point, _), accuracies in zip(points, found, strict=True):
        mean = float(np.mean(accuracies))
        low, high = wilson_interval(mean, len(test))
        over_chips = float(np.std(accuracies, ddof=1)) if len(accuracies) > 1 else 0.0
        scores = {"accuracy": mean, "spread": over_chips, "low": low, "high": high}
        table.append(point | {"lowering": way, "images": len(test)} | scores)
    return table


def _accuracies(model: QCNNClassifier, test: Dataset, *backends: Backend) -> list[float]:
    """The accuracy on each back end. The model is copied, since threads of one worker may share it."""
    model, targets, found = copy.deepcopy(model), test.targets(model.class_names), []
    for backend in backends:
        model.backend = backend
        found.append(float(np.mean(logits(model, test.batch()).argmax(1).numpy() == targets)))
    return found
