"""`train`."""

import copy
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Annotated, Any

import typer

from .._support import limits
from .._support.files import write_files
from ..errors import InputError, whole_number
from ..network.stages import parse_stages
from . import messages, train_report
from .inputs import (
    ClassWeight,
    Device,
    Force,
    Preset,
    Reading,
    Source,
    Stages,
    check_different,
    check_output,
    is_model,
    load_model,
)
from .output import Report, progress
from .purchase import Purchase
from .target import Target

if TYPE_CHECKING:
    from ..backends import CloudBackend
    from ..data import Dataset
    from ..model import QCNNClassifier
    from ..training import Recipe
    from ..workflows import Split


@dataclass
class Start:
    stages: Stages = None
    preset: Preset = None
    init: Annotated[Path | None, typer.Option(metavar="MODEL", help="Continue from a saved model.")] = None
    common_light: Annotated[
        float | None,
        typer.Option(
            metavar="SHARE",
            help="Dim what the images have in common to this share of the light. The default is 0.75, and 1 is off.",
        ),
    ] = None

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
        if self.common_light is not None:
            model.common_light = self.common_light
        model.resample = model.resample or reading.size is not None
        return model, data


def train(
    source: Source,
    out: Annotated[Path, typer.Option(metavar="MODEL", help="The .safetensors file to write.")],
    start: Start,
    reading: Reading,
    target: Target,
    steps: Annotated[
        int | None, typer.Option(help="The default grows with the data. To train angles on a platform, it is required.")
    ] = None,
    batch: Annotated[int | None, typer.Option(help="Images in each step.")] = None,
    restarts: Annotated[
        int | None, typer.Option(help="Train briefly from this many random starting points, and go on with the best.")
    ] = None,
    gradient: Annotated[
        str | None,
        typer.Option(help="On a chip: shift, spsa or simulator. A virtual chip also has backprop, its default."),
    ] = None,
    validation: Annotated[
        float,
        typer.Option(
            metavar="SHARE", min=0, max=0.9, help="Set this share of the training images aside, to keep the best model."
        ),
    ] = 0,
    freeze: Annotated[
        str | None,
        typer.Option(metavar="PART", help="angles or readout. With frozen angles, a chip runs each setting once."),
    ] = None,
    class_weight: ClassWeight = None,
    limit: Annotated[
        int | None, typer.Option(min=1, help="Use a fair sample of this many images, those for validation included.")
    ] = None,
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
    from ..training import Recipe, frozen, pick_device
    from ..training.freezing import measures_once
    from ..workflows.fine_tuning import run_cost, with_validation

    if target.platform is not None and steps is None and freeze != "angles":
        raise InputError("Training on a platform needs --steps N, so that its cost can be quoted, or --freeze angles.")
    seed, where = whole_number("--seed", target.seed or 0, 0, limits.SEED), pick_device(device)
    check_different(out, target.journal)
    check_output(out, replace=force or is_model(out))
    curves, confusion = (
        [out.with_suffix(f".{name}.{form}") for form in ("png", "pdf")] for name in ("curves", "confusion")
    )
    for picture in (*curves, *confusion):
        check_output(picture, replace=force or (picture.is_file() and is_our_chart(picture)))
    model, data = start.begin(source, reading, seed)
    parts = workflows.split(data, seed, model, validation, limit=limit, any_scale=target.platform is not None)
    model.dim_common_image(parts.train.batch())  # It changes the quote.
    first, aside = copy.deepcopy(model), out.with_suffix(f".tuned{out.suffix}")
    cloud = _aim(model.to(where), target, gradient, seed, parts.train if start.init else None, freeze)
    backend = model.backend
    # On a platform the journal is the checkpoint: it replays every step that was paid for.
    checkpoint = None if target.platform else out.with_name(f"{out.name}.checkpoint")
    with frozen(model, freeze):
        guarded = start.init is not None and (backend.costly or measures_once(model))
        if guarded:
            check_output(aside, replace=force or is_model(aside))
            parts = with_validation(parts, seed, any_scale=cloud is not None)
        choices = {"steps": steps, "batch": batch, "restarts": restarts}
        recipe = Recipe.choose(model, len(parts.train), seed, **choices, fine_tune=start.init is not None)
        train_report.announce(model, parts, target)
        cost = run_cost(model, parts, recipe) if backend.costly else None
        if cloud is not None:
            _quote_first(cloud, model, parts, recipe, class_weight, target.yes)
        out.parent.mkdir(parents=True, exist_ok=True)
        with progress("Training", recipe.race_steps + recipe.steps, live=target.platform is None) as advance:
            options: dict[str, Any] = {"class_weight": class_weight, "checkpoint": checkpoint, "progress": advance}
            tuned = workflows.fine_tune(model, parts, recipe, **options) if guarded else None
            history = tuned.history if tuned else workflows.train(model, parts, recipe, **options)
    discarded = tuned is not None and tuned.worse
    model.save(aside if discarded else out)
    if cloud is not None:
        cloud.note_trained(model)
    if discarded:
        model = first
        model.save(out)
    if checkpoint is not None:
        checkpoint.unlink(missing_ok=True)

    result, lines, matrix = train_report.test_scores(model, parts.test, seed, parts.unseen)
    if tuned is not None:
        result["fine_tuning"] = tuned.as_dict() | {"kept": "start" if discarded else "result"}
        result["fine_tuning"]["result"] = str(aside if discarded else out)
        worse = [f"That is worse, so {out} has the model as it was, and {aside} has the result."] * discarded
        lines = [train_report.compared(tuned), *worse, *lines]
    charts = [(curves, learning_curves(history.race, history.final, history.validation))]
    if matrix is not None:
        charts.append((confusion, confusion_chart(matrix, model.class_names)))
    files = {path: file_bytes(chart, path.suffix[1:]) for paths, chart in charts for path in paths}
    write_files(files)
    lines += messages.caveats(workflows.Selection(parts.test, parts.unseen, parts.left_out))
    if cloud is not None:
        lines += messages.counts(cloud)
    if history.validation:
        result["validation_accuracy"] = history.validation[history.kept].accuracy
    if round(model.temperature, 1) > 1:
        lines.append(f"A temperature of {model.temperature:.1f} brings its confidence down to its held-out accuracy.")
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
            "subtracts_background": model.subtracts_background,
            "dims_common_image": model.common_image is not None,
            "temperature": model.temperature,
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


def _quote_first(
    cloud: "CloudBackend",
    model: "QCNNClassifier",
    parts: "Split",
    recipe: "Recipe",
    class_weight: str | None,
    yes: bool,
) -> None:
    """Have the platform's back end quote the whole run, with its rehearsal, and ask before its first job."""
    from .. import workflows
    from ..training.freezing import measures_once

    with TemporaryDirectory() as folder:  # A model that cannot be saved must not be paid for.
        model.save(Path(folder, "model"))
    first = copy.deepcopy(model)
    Purchase(
        cloud,
        yes,
        cost_from=None if measures_once(model) else partial(workflows.training_cost, model, parts.train, recipe),
        notes=[messages.CONTINUES] if cloud.has_trained(model) else [],
        rehearsal=lambda: train_report.rehearsed(workflows.rehearse(first, parts, recipe, class_weight=class_weight)),
    ).attach()


def _aim(
    model: "QCNNClassifier", target: Target, gradient: str | None, seed: int, data: "Dataset | None", freeze: str | None
) -> "CloudBackend | None":
    """Set the chip that the model is trained for, and its back end. Gives that back end if it is a platform's.

    A model that is trained already can tell what samples it needs for its `data`.
    """
    from .. import workflows
    from ..model import TrainedFor

    if target.platform is not None:
        cloud = model.backend = target.connect(model, data, gradient, in_batches=freeze != "angles")
        model.trained_for = TrainedFor(cloud.usual_config.hardware, cloud.lowering)
        return cloud
    if target.names_chip:
        model.trained_for = workflows.choose_chip(model, target.hardware, target.lowering)
    if gradient is not None and model.trained_for is None:
        raise InputError("--gradient is for a chip. Pass --hardware, --lowering or --platform too.")
    model.backend = workflows.training_backend(model, target.samples, gradient, seed)
    return None
