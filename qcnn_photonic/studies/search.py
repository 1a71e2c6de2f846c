"""Which network? Short runs rank the candidates on validation images, and the best is trained in full."""

import base64
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch

from .._support import limits
from .._support.threads import useful_threads
from ..backends import Backend, Simulator, resolve
from ..chip.hardware import Hardware, load_hardware
from ..data import Dataset
from ..data.pixels import Size
from ..errors import InputError, counted, whole_number
from ..lowerings import LOWERINGS
from ..model import QCNNClassifier, TrainedFor
from ..training import Recipe, Scores, confusion, fit, logits, pick_device
from ..workflows import Score, new_model, running_on, score, score_for_chip, split, training_backend
from ..workflows.images import split_three_ways
from .candidates import Candidate, for_chip, for_simulator
from .runs import Keep, Progress, Run, Table, spread
from .sweeps import virtual_chips

_MOST_TRAINING, _MOST_VALIDATION = 8000, 2000
"""The short runs take at most this many images."""

_SHORT_STEPS = 800
_VALIDATION_SETTINGS, _MOST_CHIPS = 20_000, 8
"""Validation is repeated on more virtual chips while it stays within that many settings."""


@dataclass(frozen=True, eq=False)
class Design:
    """What a search found.

    Attributes:
        model: The winner, trained in full, on the CPU and ready to save.
        candidates: Best first, rows of `size`, `stages`, `lowering`, `modes`, `settings`, `parameters`,
            `validation_accuracy` and `validation_loss`.
        validation_images: How many images ranked them.
        greyed: Whether the images had colour, which was turned to grey.
        test: The winner on the test images, on the ideal simulator.
        test_on_chip: The same on the virtual chip, with the default samples. None without hardware.
        frozen: The accuracy of the same network if only its readout is trained: on the virtual chip, if there is one.
        logistic_regression: Its accuracy on the same pixels.
    """

    model: QCNNClassifier
    candidates: Table
    validation_images: int
    greyed: bool
    test: Score
    test_on_chip: Score | None
    frozen: float
    logistic_regression: float


def design(
    data: Dataset | Callable[[Size], Dataset],
    hardware: str | Path | Hardware | None = None,
    settings: int = 4,
    *,
    lowering: str | None = None,
    size: Size | None = None,
    steps: int | None = None,
    seed: int = 0,
    device: str = "cpu",
    keep: Keep = None,
    progress: Progress = None,
) -> Design:
    """Search image sizes, stage lists and lowerings. The test images play no part in the choice.

    Args:
        data: Labelled images, or a function that loads them at a given (height, width).
        hardware: The chip that the network must fit. Without one, the search is for the simulator.
        settings: The most that one image may take on that chip.
        lowering: Try only this one.
        size: Try only this (height, width).
        steps: For the winner. The default is `Recipe.choose`'s. The short runs take at most 800.
        seed: Draws the split, the angles, the batches and the chips' errors.
        device: Where to train.
        keep: A file for finished runs. The same call again takes them from it.
        progress: Called with the runs done and the runs in all.

    Examples:
        >>> from qcnn_photonic.data import load
        >>> found = design(load("bas"), "ascella", settings=1, lowering="routed", size=(4, 4), steps=20)
        >>> found.model.trained_for.lowering, found.candidates[0]["settings"]
        ('routed', 1)
    """
    chip, seed = None if hardware is None else load_hardware(hardware), whole_number("seed", seed, 0, limits.SEED)
    steps = None if steps is None else whole_number("steps", steps, 1, 10**7)
    load, device = data.resampled if isinstance(data, Dataset) else data, str(pick_device(device))
    first = load(size or (8, 8))
    stored = data.size if isinstance(data, Dataset) else first.stored_size
    signal = stored if stored and min(stored) == 1 < max(stored) else None
    candidates = _candidates(chip, settings, lowering, None if size is None else first.size, first.channels, signal)

    # A split is drawn from the pixels. So it is drawn once, and every other size takes the same images by name.
    parts = split_three_ways(first, seed)
    assert parts.validation is not None
    names = parts.train.sample(_MOST_TRAINING).origins, parts.validation.sample(_MOST_VALIDATION).origins
    by_size = {}
    for own in dict.fromkeys(each.size for each in candidates):
        images = first if own == first.size else load(own)
        by_size[own] = [images.subset(np.isin(images.origins, part)) for part in names]

    def phase(before: int) -> Progress:
        return progress and (lambda done, _: progress(before + done, len(candidates) + 3))

    short = min(steps or _SHORT_STEPS, _SHORT_STEPS)
    runs: list[Run] = [(_try, each, chip, *by_size[each.size], short, seed, device) for each in candidates]
    rows = spread(runs, keep, phase(0))
    order = sorted(range(len(rows)), key=lambda i: (-rows[i]["validation_accuracy"], rows[i]["validation_loss"]))
    best = candidates[order[0]]

    images = load(best.size)
    final = split(replace(images, test=np.isin(images.origins, parts.test.origins)), seed)
    common = best, chip, final.train, steps, seed, device
    runs = [(_trained, *common), (_frozen, *common, final.test), (_logistic_regression, final.train, final.test)]
    packed, frozen, baseline = spread(runs, keep, phase(len(candidates)))
    with TemporaryDirectory() as folder:
        (path := Path(folder, "model")).write_bytes(base64.b64decode(packed))
        model = QCNNClassifier.load(path)
    model.split, model.resample = final.memo, True
    on_chip = None if chip is None else score_for_chip(model, final.test, seed)
    model.backend = Simulator()
    return Design(
        model,
        [rows[i] for i in order],
        len(names[1]),
        first.greyed,
        score(model, final.test),
        on_chip,
        frozen,
        baseline,
    )


def _candidates(
    chip: Hardware | None, settings: int, lowering: str | None, size: Size | None, channels: int, signal: Size | None
) -> list[Candidate]:
    if chip is None and lowering is not None:
        raise InputError("`lowering` is for a chip. Pass `hardware` too, or leave it out.")
    if chip is not None and channels > 1:
        raise InputError("The search for a chip takes grey images. Leave out the colour, or `hardware`.")
    settings = whole_number("settings", settings, 1, limits.SETTINGS)
    found = for_simulator(size, channels, signal) if chip is None else for_chip(chip, settings, lowering, size, signal)
    if not found:
        ways = {
            "leave `size` to the search": size is not None,
            "leave `lowering` to the search": lowering is not None,
            "allow more `settings`": chip is not None,
        }
        where = (
            "these images"
            if chip is None
            else f"{chip.name}'s {chip.modes} modes in {counted(settings, 'setting')} per image"
        )
        raise InputError(f"No candidate fits {where}. Try to {', or '.join(way for way in ways if ways[way])}.")
    return found


def _untrained(candidate: Candidate, chip: Hardware | None, data: Dataset, seed: int, device: str) -> QCNNClassifier:
    model = new_model(data, candidate.stages, seed).to(device)
    if chip is not None and candidate.lowering is not None:
        model.trained_for = TrainedFor(chip, candidate.lowering)
    model.backend = training_backend(model, seed=seed)
    return model


def _fit(model: QCNNClassifier, data: Dataset, steps: int | None, seed: int, restarts: int | None) -> None:
    recipe = Recipe.choose(model, len(data), seed, steps=steps, restarts=restarts)
    fit(model, data.batch(), data.targets(model.class_names), recipe)


def _try(
    candidate: Candidate, chip: Hardware | None, train: Dataset, held: Dataset, steps: int, seed: int, device: str
) -> dict[str, object]:
    """A candidate's row in the table, after a short training."""
    model = _untrained(candidate, chip, train, seed, device)
    _fit(model, train, steps, seed, restarts=1)
    resources, backends = model.resources(chip), list[Backend]([Simulator()])
    modes, settings = model.program.dense.modes, None
    if chip is not None and candidate.lowering is not None:
        footprint = resources.lowerings[candidate.lowering]
        modes, settings, lowering = footprint.modes, footprint.settings, LOWERINGS[candidate.lowering]
        count = min(max(_VALIDATION_SETTINGS // (settings * (1 if lowering.shared else len(held))), 1), _MOST_CHIPS)
        if not lowering.feed_forward:  # Feed-forward needs a chip without noise, which the simulator is.
            backends = virtual_chips(resolve(model), seed, count)
    answers = []
    for backend in backends:
        with running_on(model, backend):
            answers.append(logits(model, held.batch()))
    found, targets = torch.cat(answers), torch.from_numpy(held.targets(model.class_names)).repeat(len(backends))
    matrix = confusion(targets.numpy(), found.argmax(1).numpy(), model.num_classes)
    return {
        "size": "×".join(map(str, candidate.size)),
        "stages": ", ".join(stage.short() for stage in candidate.stages),
        "lowering": candidate.lowering or "simulator",
        "modes": modes,
        "settings": settings,
        "parameters": resources.parameters,
        "validation_accuracy": Scores.of(matrix).accuracy,
        "validation_loss": torch.nn.functional.cross_entropy(found, targets).item(),
    }


def _trained(
    candidate: Candidate, chip: Hardware | None, train: Dataset, steps: int | None, seed: int, device: str
) -> str:
    """The file of the fully trained model, in base 64, since a run's result is kept as JSON."""
    model = _untrained(candidate, chip, train, seed, device)
    _fit(model, train, steps, seed, restarts=None)
    with TemporaryDirectory() as folder:
        model.save(path := Path(folder, "model"))
        return base64.b64encode(path.read_bytes()).decode()


def _frozen(
    candidate: Candidate,
    chip: Hardware | None,
    train: Dataset,
    steps: int | None,
    seed: int,
    device: str,
    test: Dataset,
) -> float:
    model = _untrained(candidate, chip, train, seed, device)
    model.layers[:-1].requires_grad_(False)
    _fit(model, train, steps, seed, restarts=1)
    return (score(model, test) if chip is None else score_for_chip(model, test, seed)).accuracy


def _logistic_regression(train: Dataset, test: Dataset) -> float:
    from sklearn.linear_model import LogisticRegression

    def pixels(data: Dataset) -> np.ndarray:
        """The pixels without each image's scale, which the photons do not encode either."""
        flat = data.images.reshape(len(data), -1).astype(float)
        return flat / np.sqrt(np.mean(flat**2, axis=1, keepdims=True))

    with useful_threads():
        regression = LogisticRegression(max_iter=1000).fit(pixels(train), train.labels)
    return float(regression.score(pixels(test), test.labels))
