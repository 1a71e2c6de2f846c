"""What each of a chip's errors does to a trained model's accuracy."""

from dataclasses import replace

from ..backends import Backend, Simulator
from ..backends.config import HardwareSource
from ..chip.hardware import Noise
from ..data import Dataset
from ..lowerings import fitted_circuit
from ..model import QCNNClassifier
from .runs import Keep, Progress, Table
from .sweeps import MOST_IMAGES, affordable_images, scored_points, studied_chip, unseen_images, virtual_chips

_ERRORS = {
    "indistinguishability": (0, 0.25, 0.5, 0.75, 0.9, 1),
    "g2": (0, 0.01, 0.02, 0.05, 0.1, 0.2),
    "mesh_error": (0, 0.07, 0.11, 0.16, 0.24, 0.35),
}
"""The values that are tried for each error, beside the chip's own."""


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
        chip, test, draws = None, unseen_images(model, data, MOST_IMAGES if limit is None else limit), 1
    else:
        chip = studied_chip(model, hardware, lowering)
        room = chip.hardware if hardware else chip.hardware.model_copy(update={"modes": 4096})
        wide = fitted_circuit(model.program, room, chip.lowering).modes
        perfect = chip.hardware.model_copy(update={"modes": max(wide, chip.hardware.modes), "noise": Noise()})
        test, draws = affordable_images(model, data, chip, limit)
    # The fallback chip only lends its detectors, and one that had to be made wider is no longer that chip.
    asked_for = hardware is not None or model.trained_for is not None
    marked = chip if chip is not None and asked_for and wide <= chip.hardware.modes else None
    points: list[tuple[dict, list[Backend]]] = []
    for error, usual in _ERRORS.items():
        named = {} if marked is None else {getattr(marked.hardware.noise, error): marked.hardware.name}
        for value in sorted({*map(float, usual), *named}):
            backends: list[Backend]
            if error == "indistinguishability" or not value:  # Every lowering is exact there.
                backends = [Simulator(value if error == "indistinguishability" else 1)]
            elif chip is not None:
                erring = perfect.model_copy(update={"noise": Noise().model_copy(update={error: value})})
                backends = virtual_chips(replace(chip, hardware=erring), seed, draws if error == "mesh_error" else 1)
            if chip is not None or error == "indistinguishability":
                points.append(({"error": error, "value": value, "chip": named.get(value, "")}, backends))
    if marked is not None:
        points.append(
            ({"error": "all", "value": None, "chip": marked.hardware.name}, virtual_chips(marked, seed, draws))
        )
    return scored_points(model, test, points, "simulator" if chip is None else chip.lowering, keep, progress)
