"""What a chip's errors, and its shot noise, do to a trained model's accuracy."""

import copy
from pathlib import Path

import numpy as np
import torch

from ..backends import Backend, Simulator, VirtualChip
from ..chip.hardware import SHIPPED, Hardware, Noise, load_hardware
from ..chip.shots import FEWEST_SAMPLES
from ..data import Dataset
from ..errors import InputError, counted
from ..lowerings import LOWERINGS, fitted_circuit
from ..model import QCNNClassifier, TrainedFor
from ..model.forecast import wilson_interval
from ..training import logits
from ..training.devices import device_of
from ..workflows import choose_chip, misfit, select
from .runs import Keep, Progress, Table, spread

ERRORS = {
    "indistinguishability": (0, 0.25, 0.5, 0.75, 1),
    "g2": (0, 0.05, 0.1, 0.2),
    "mesh_error": (0, 0.11, 0.24, 0.35),
}
"""The values of each that are tried, beside those of the real chips."""

_IMAGES, _FEWEST_IMAGES = 1000, 10
_SETTINGS = 100_000
"""For one point, in the mean. An exact network gets fewer images, and a cheap one is run again on other chips."""
_DRAWS = 8


def real_chips() -> list[Hardware]:
    """The shipped configs that describe a device."""
    return [chip for chip in map(load_hardware, SHIPPED) if chip.noise != Noise()]


def noise(
    model: QCNNClassifier,
    data: Dataset,
    hardware: str | Path | Hardware | None = None,
    lowering: str | None = None,
    *,
    limit: int | None = None,
    seed: int = 0,
    keep: Keep = None,
    progress: Progress = None,
) -> Table:
    """Accuracy against indistinguishability, g2 and mesh error, each alone and without shot noise.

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
        `chip` names a real one that has that value. The error "all" is a real chip with all its errors.
    """
    chips, points = real_chips(), []
    if model.program.photons > 2 and hardware is None and lowering is None:
        chip, test, draws = None, _test_images(model, data, limit or _IMAGES), 1
    else:
        chip = _chip(model, hardware, lowering)
        room = chip.hardware if hardware else chip.hardware.model_copy(update={"modes": 4096})
        wide = fitted_circuit(model.program, room, chip.lowering).modes
        perfect = chip.hardware.model_copy(update={"modes": max(wide, chip.hardware.modes), "noise": Noise()})
        test, draws = _affordable(model, data, chip, limit)
    for error, usual in ERRORS.items():
        named = {getattr(each.noise, error): each.name for each in chips}
        for value in sorted({*map(float, usual), *named}):
            backends: list[Backend]
            if error == "indistinguishability" or not value:  # Every lowering is exact there.
                backends = [Simulator(value if error == "indistinguishability" else 1)]
            elif chip is not None:
                erring = perfect.model_copy(update={"noise": Noise().model_copy(update={error: value})})
                backends = _virtual_chips(erring, chip.lowering, None, seed, draws if error == "mesh_error" else 1)
            if chip is not None or error == "indistinguishability":
                points.append(({"error": error, "value": value, "chip": named.get(value, "")}, backends))
    for each in chips:
        if chip is not None and not misfit(model, each, chip.lowering):
            backends = _virtual_chips(each, chip.lowering, None, seed, draws)
            points.append(({"error": "all", "value": None, "chip": each.name}, backends))
    return _scored(model, test, points, "simulator" if chip is None else chip.lowering, keep, progress)


def samples(
    model: QCNNClassifier,
    data: Dataset,
    hardware: str | Path | Hardware | None = None,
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
        Rows of `samples`, `chip`, the `jobs`, `hours` and `credits` for these `images`, `lowering`, and the last four
        columns of `noise`.
    """
    chip = _chip(model, hardware, lowering)
    fitted_circuit(model.program, *chip)
    test, draws = _affordable(model, data, chip, limit)
    fewest = FEWEST_SAMPLES * LOWERINGS[chip.lowering].settings(model.program)
    ladder = [count for power in range(2, 12) for count in (10**power, 3 * 10**power) if count >= fewest][:9]
    x, points = torch.from_numpy(test.batch()).to(device_of(model)), []
    for count in ladder:
        backends = _virtual_chips(*chip, count, seed, draws)
        plan = backends[0].plan(model, x)
        cost = {"jobs": plan.jobs, "hours": plan.hours, "credits": plan.credits}
        points.append(({"samples": count, "chip": chip.hardware.name} | cost, backends))
    return _scored(model, test, points, chip.lowering, keep, progress)


def _chip(model: QCNNClassifier, hardware: str | Path | Hardware | None, lowering: str | None) -> TrainedFor:
    if model.program.photons > 2:
        raise InputError(
            f"Today's chips take two photons, and this model has {model.program.photons}. Only its noise study runs, "
            "with no hardware or lowering named."
        )
    chip = choose_chip(model, "belenos" if hardware is None and model.trained_for is None else hardware, lowering)
    if LOWERINGS[chip.lowering].feed_forward:
        raise InputError(
            f'Expected a lowering for a chip without feed-forward; got "{chip.lowering}" on {chip.hardware.name}. '
            "Name another lowering, or a chip such as belenos."
        )
    return chip


def _test_images(model: QCNNClassifier, data: Dataset, limit: int) -> Dataset:
    test = select(model, data, limit).data
    if not len(test):
        raise InputError("The model was trained on every one of these images. Give it some that it has not seen.")
    test.targets(model.class_names)
    return test


def _affordable(model: QCNNClassifier, data: Dataset, chip: TrainedFor, limit: int | None) -> tuple[Dataset, int]:
    """The images to score, and on how many virtual chips."""
    test, lowering = _test_images(model, data, _IMAGES if limit is None else limit), LOWERINGS[chip.lowering]
    with torch.no_grad():
        settings = lowering.total(model.final_state(torch.from_numpy(test.batch()).to(device_of(model))))
    if limit is None and settings > _SETTINGS and not lowering.shared:
        images = len(test) * _SETTINGS // settings
        if images < _FEWEST_IMAGES:
            raise InputError(
                f"An image takes about {counted(settings // len(test), 'setting')} under {lowering.name}, so each "
                'point would take minutes. Name the "probed" lowering, or a limit on the images (--limit).'
            )
        test = test.sample(images)
    return test, min(max(_SETTINGS // settings, 1), _DRAWS)


def _virtual_chips(hardware: Hardware, lowering: str, samples: int | None, seed: int, count: int) -> list[Backend]:
    seeds = np.random.SeedSequence(seed).generate_state(count).tolist()
    return [VirtualChip(hardware, lowering, samples, seed=each) for each in seeds]


def _scored(
    model: QCNNClassifier,
    test: Dataset,
    points: list[tuple[dict, list[Backend]]],
    lowering: str,
    keep: Keep,
    progress: Progress,
) -> Table:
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
    for model.backend in backends:
        found.append(float(np.mean(logits(model, test.batch()).argmax(1).numpy() == targets)))
    return found
