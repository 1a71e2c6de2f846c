"""`train`."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Annotated, Any

import typer

from .._support import limits
from .._support.files import write_files
from ..errors import InputError, counted, whole_number
from ..network.stages import parse_stages
from . import messages
from .command import with_flags
from .inputs import Device, Force, Preset, Reading, Source, Stages, check_different, check_output, is_model, load_model
from .output import Report, progress, say
from .purchase import Purchase
from .target import Target

if TYPE_CHECKING:
    import numpy as np

    from ..backends import CloudBackend
    from ..data import Dataset
    from ..model import QCNNClassifier
    from ..workflows import Split


@dataclass
class Start:
    stages: Stages = None
    preset: Preset = None
    init: Annotated[Path | None, typer.Option(metavar="MODEL", help="Continue from a saved model.")] = None

    def begin(self, source: str, reading: Reading, seed: int) -> tuple["QCNNClassifier", "Dataset"]:
        """The model to train, and the images at its size."""
        from ..presets import preset
        from ..workflows import new_model

        if sum(option is not None for option in (self.stages, self.preset, self.init)) > 1:
            raise InputError("--stages, --preset and --init each give the whole model. Pass only one.")
        if self.init is not None:
            model = load_model(self.init)
            data = reading.load(source, model)
        else:
            stages = None if self.stages is None else parse_stages(self.stages)
            data = reading.load(source, None if self.preset is None else preset(self.preset))
            model = new_model(data, stages, seed, self.preset)
        model.resample = model.resample or reading.size is not None
        return model, data


def train(
    source: Source,
    out: Annotated[Path, typer.Option(metavar="MODEL", help="The .safetensors file to write.")],
    start: Start,
    reading: Reading,
    target: Target,
    steps: Annotated[int | None, typer.Option(help="The default grows with the data. Required on a platform.")] = None,
    batch: Annotated[int | None, typer.Option(help="Images in each step.")] = None,
    restarts: Annotated[int | None, typer.Option(help="Random starts that race. The best one finishes.")] = None,
    gradient: Annotated[
        str | None,
        typer.Option(help="On a chip: shift, spsa or simulator. A virtual chip also has backprop, its default."),
    ] = None,
    validation: Annotated[
        float,
        typer.Option(metavar="SHARE", min=0, max=0.9, help="Keep this share of the training images for the curves."),
    ] = 0,
    device: Device = "cpu",
    force: Force = False,
) -> Report:
    """Train a model, and score it on a held-out part of the data.

    With --hardware, train for that chip: through a virtual chip's errors where an image needs few settings, and
    else on the simulator. An interrupted run carries on when the same command is given again.
    """
    from .. import workflows
    from ..charts.confusion import confusion_chart
    from ..charts.learning import learning_curves
    from ..charts.style import file_bytes, is_our_chart
    from ..training import Recipe, pick_device

    if target.platform is not None and steps is None:
        raise InputError("Training on a platform needs --steps N, so that its whole cost can be quoted first.")
    seed, where = whole_number("--seed", target.seed or 0, 0, limits.SEED), pick_device(device)
    check_different(out, target.journal)
    check_output(out, replace=force or is_model(out))
    curves, confusion = (
        [out.with_suffix(f".{name}.{form}") for form in ("png", "pdf")] for name in ("curves", "confusion")
    )
    for picture in (*curves, *confusion):
        check_output(picture, replace=force or (picture.is_file() and is_our_chart(picture)))
    model, data = start.begin(source, reading, seed)
    parts = workflows.split(data, seed, model, validation)
    cloud = _aim(model.to(where), target, gradient, seed)
    backend = model.backend
    recipe = Recipe.choose(
        model, len(parts.train), seed, steps=steps, batch=batch, restarts=restarts, fine_tune=start.init is not None
    )
    _announce(model, parts, target)
    cost = workflows.training_cost(model, parts.train, recipe) if backend.costly else None
    if cloud is not None:
        with TemporaryDirectory() as folder:  # A model that cannot be saved must not be paid for.
            model.save(Path(folder, "model"))
        notes = [messages.CONTINUES] if cloud.has_trained(model) else []
        Purchase(cloud, target.yes, None, partial(workflows.training_cost, model, parts.train, recipe), notes).attach()

    # On a platform the journal is the checkpoint: it replays every step that was paid for.
    checkpoint = None if target.platform else out.with_name(f"{out.name}.checkpoint")
    out.parent.mkdir(parents=True, exist_ok=True)
    with progress("Training", recipe.race_steps + recipe.steps, live=target.platform is None) as advance:
        history = workflows.train(model, parts, recipe, checkpoint=checkpoint, progress=advance)
    model.save(out)
    if cloud is not None:
        cloud.note_trained(model)
    if checkpoint is not None:
        checkpoint.unlink(missing_ok=True)

    result, lines, matrix = _test(model, parts.test, seed)
    charts = [(curves, learning_curves(history.race, history.final, history.validation))]
    if matrix is not None:
        charts.append((confusion, confusion_chart(matrix, model.class_names)))
    files = {path: file_bytes(chart, path.suffix[1:]) for paths, chart in charts for path in paths}
    write_files(files)
    if not parts.unseen:
        lines.append(f"{start.init} {messages.NO_RECORD}, so some may be among these test images.")
    if cloud is not None:
        lines += messages.counts(cloud)
    if history.validation:
        result["validation_accuracy"] = history.validation[-1].accuracy
    return Report(
        result
        | ({} if cost is None else {"cost": cost.as_dict()})
        | {
            "model": str(out),
            "train_images": len(parts.train),
            "test_images": len(parts.test),
            "test_images_unseen": parts.unseen,
            "class_names": model.class_names,
            "greyed": data.greyed,
            "steps": recipe.steps,
            "restarts": recipe.restarts,
            "resumed_at": history.resumed_at,
            "lowering": backend.lowering,
            "indistinguishability": backend.indistinguishability,
            "trained_for": messages.trained_for(model),
            "pictures": [str(file) for file in files if file.suffix == ".png"],
        },
        [
            model.summary() + ("" if model.convention == "ry" else " with MerLin's Rx gates, which can learn less"),
            *lines,
            f"Wrote {', '.join(map(str, [out, *files]))}.",
        ],
    )


def _aim(model: "QCNNClassifier", target: Target, gradient: str | None, seed: int) -> "CloudBackend | None":
    """Set the chip that the model is trained for, and its back end. Gives that back end if it is a platform's."""
    from .. import workflows
    from ..model import TrainedFor

    if target.platform is not None:
        cloud = model.backend = target.connect(model, None, gradient)
        model.trained_for = TrainedFor(cloud.usual_config.hardware, cloud.lowering)
        return cloud
    if target.names_chip:
        model.trained_for = workflows.choose_chip(model, target.hardware, target.lowering)
    if gradient is not None and model.trained_for is None:
        raise InputError("--gradient is for a chip. Pass --hardware, --lowering or --platform too.")
    model.backend = workflows.training_backend(model, target.samples, gradient, seed)
    return None


def _announce(model: "QCNNClassifier", parts: "Split", target: Target) -> None:
    from ..data.labels import listed
    from ..workflows import misfit

    (height, width), kind = model.input_shape, "colour" if model.channels == 3 else "grey"
    say(f"{counted(model.num_classes, 'class', 'classes')}: {listed(model.class_names)}.")
    say(f"{height}×{width} {kind} images: {len(parts.train):,} to train on, {len(parts.test):,} to test.")
    if parts.train.greyed:
        hint = "" if model.trained_for else " A new model keeps it with --colour."
        say(f"The images' colour was turned to grey.{hint}")
    if model.trained_for is None:
        return
    chip, lowering = model.trained_for
    aim = f" for {chip.name} ({lowering})," if model.backend.hardware is None else ""
    say(f"Training{aim} on {messages.place(model.backend, target.server)}.")
    if reason := misfit(model):
        say(f"The model does not fit that chip. {with_flags(reason)}")


def _test(model: "QCNNClassifier", test: "Dataset", seed: int) -> tuple[dict[str, Any], list[str], "np.ndarray | None"]:
    """Score as `evaluate` would, plain and with --hardware. Gives data, lines and the plain confusion matrix."""
    from ..backends import Simulator
    from ..workflows import misfit, score, score_for_chip

    if not len(test):
        return (
            {"test_accuracy": None},
            ["There is no test score: every held-out image is a copy of a training image."],
            None,
        )
    model.backend = Simulator()
    ideal = score(model, test)
    result: dict[str, Any] = {
        "test_accuracy": ideal.accuracy,
        "balanced_accuracy": ideal.balanced_accuracy,
        "majority_share": ideal.majority_share,
    }
    lines = [
        f"Test accuracy {messages.accuracy(ideal)} on {counted(len(test), 'held-out image')}, on the ideal simulator.",
        messages.balance(ideal),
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
    return result, lines, ideal.confusion_matrix
