"""What `train` says before it starts, and the scores that it gives at the end."""

from typing import TYPE_CHECKING, Any

from ..errors import counted
from . import messages
from .command import with_flags
from .output import progress, say
from .target import Target

if TYPE_CHECKING:
    import numpy as np

    from ..data import Dataset
    from ..model import QCNNClassifier
    from ..workflows import FineTuning, Score, Split

_USEFUL_GAIN = 0.1  # In balanced accuracy, over chance.


def announce(model: "QCNNClassifier", parts: "Split", target: Target) -> None:
    from ..data.labels import listed
    from ..workflows import misfit
    from ..workflows.training import settings_for_dimming

    (height, width), kind = model.input_shape, "colour" if model.channels == 3 else "grey"
    say(f"{counted(model.num_classes, 'class', 'classes')}: {listed(model.class_names)}.")
    say(f"{height}×{width} {kind} images: {len(parts.train):,} to train on, {len(parts.test):,} to test.")
    if parts.train.greyed:
        hint = "" if model.trained_for else " A new model keeps it with --colour."
        say(f"The images' colour was turned to grey.{hint}")
    if model.subtracts_background:
        say("The model subtracts each image's background.")
    if model.common_image is not None:
        say(
            f"The model dims what its training images have in common, to {model.common_light:.0%} of the light. "
            "With --common-light 1, a new model leaves images as they are."
        )
        before, after = settings_for_dimming(model, parts.train.sample(200).batch())
        if after > before:
            say(f"That raises their rank, so under routed an image needs {after:.4g} settings, not {before:.4g}.")
    if model.trained_for is None:
        return
    chip, lowering = model.trained_for
    aim = f" for {chip.name} ({lowering})," if model.backend.hardware is None else ""
    say(f"Training{aim} on {messages.place(model.backend, target.server)}.")
    if reason := misfit(model):
        say(f"The model does not fit that chip. {with_flags(reason)}")


def test_scores(
    model: "QCNNClassifier", test: "Dataset", seed: int, unseen: bool
) -> tuple[dict[str, Any], list[str], "np.ndarray | None"]:
    """Score as `evaluate` would, plain and with --hardware. Gives data, lines and the plain confusion matrix."""
    from ..backends import Simulator
    from ..workflows import misfit, score, score_for_chip
    from ..workflows.scoring import fitted_elsewhere

    if not len(test):
        return (
            {"test_accuracy": None},
            ["There is no test score: every held-out image is a copy of a training image."],
            None,
        )
    # Shared settings that the readout was fitted to serve the test images too, at no cost.
    backend = model.backend
    measured = score(model, test) if model.fitted_to and not fitted_elsewhere(model) else None
    model.backend = Simulator()
    ideal = score(model, test)
    result: dict[str, Any] = {
        "test_accuracy": ideal.accuracy,
        "balanced_accuracy": ideal.balanced_accuracy,
        "majority_share": ideal.majority_share,
    }
    images = counted(len(test), "held-out image" if unseen else "test image")
    lines = [
        f"Test accuracy {messages.accuracy(ideal)} on {images}, on the ideal simulator.",
        messages.balance(ideal),
        *collapse_warning(ideal),
    ]
    if model.trained_for is not None:
        with progress("Scoring for the chip", None):
            on_chip = score_for_chip(model, test, seed)
        result |= {
            "chip_accuracy": on_chip.accuracy,
            "chip_interval": on_chip.interval,
            "chip_images": on_chip.images,
            "chip_lowering": on_chip.lowering,
            "chip_samples": model.backend.samples,
        }
        excuse = f", since the model does not fit {model.trained_for.hardware.name}" if misfit(model) else ""
        part = f" on {on_chip.images:,} of them," if on_chip.images < len(test) else ""
        lines.append(f"Accuracy {messages.accuracy(on_chip)}{part} on {messages.place(model.backend)}{excuse}.")
        lines += messages.score_notes(on_chip)
    if measured is not None:
        result |= {"measured_accuracy": measured.accuracy, "measured_interval": measured.interval}
        lines.append(f"Test accuracy {messages.accuracy(measured)} on those counts themselves ({backend.lowering}).")
    return result, lines, ideal.confusion_matrix


def collapse_warning(score: "Score") -> list[str]:
    """Warn of a model that is no better than a constant answer, unless it gave up accuracy to find rare classes."""
    classes = score.confusion_matrix.any(1).sum()
    if classes < 2 or score.accuracy > score.majority_share or score.balanced_accuracy > 1 / classes + _USEFUL_GAIN:
        return []
    return [
        "The model does no better than always answering the commonest class: try more --steps, a larger image size, "
        "or, for photos, evenly lit ones with bold marks on a plain background."
    ]


def rehearsed(run: "FineTuning") -> str:
    figure = "a balanced accuracy of " if run.balanced else ""
    return (
        f"Rehearsed on the virtual chip: expect {figure}{run.before:.1%} before and {run.after:.1%} after, "
        f"on {counted(run.images, 'held-out training image')}."
    )


def compared(run: "FineTuning") -> str:
    where = "the counts of this run" if run.on_counts else "the virtual chip"
    figure = "Balanced accuracy" if run.balanced else "Accuracy"
    return (
        f"{figure} {run.before:.2%} at the start and {run.after:.2%} after training, "
        f"on {counted(run.images, 'held-out training image')} and {where}."
    )
