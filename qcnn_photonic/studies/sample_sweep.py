"""What shot noise does to a trained model's accuracy, and what more samples cost."""

from dataclasses import replace

import torch

from ..backends.config import HardwareSource
from ..chip.shots import FEWEST_SAMPLES
from ..data import Dataset
from ..lowerings import LOWERINGS, fitted_circuit
from ..model import QCNNClassifier
from ..training.devices import device_of
from .runs import Keep, Progress, Table
from .sweeps import affordable_images, scored_points, studied_chip, virtual_chips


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
    chip = studied_chip(model, hardware, lowering)
    fitted_circuit(model.program, chip.hardware, chip.lowering)
    test, draws = affordable_images(model, data, chip, limit)
    fewest = FEWEST_SAMPLES * LOWERINGS[chip.lowering].settings(model.program)
    ladder = [count for power in range(2, 12) for count in (10**power, 3 * 10**power) if count >= fewest][:9]
    x, points = torch.from_numpy(test.batch()).to(device_of(model)), []
    per = "run" if LOWERINGS[chip.lowering].shared else "image"
    for count in ladder:
        backends = virtual_chips(replace(chip, samples=count), seed, draws)
        plan = backends[0].plan(model, x)
        cost = {"jobs": plan.jobs, "hours": plan.hours, "credits": plan.credits}
        points.append(({"samples": count, "samples_per": per, "chip": chip.hardware.name} | cost, backends))
    return scored_points(model, test, points, chip.lowering, keep, progress)
