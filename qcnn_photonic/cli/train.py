"""`train`."""

import copy
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import qcnn_photonic as qp

from .._support import limits
from .._support.display import progress
from .._support.files import check_output
from ..errors import InputError, whole_number
from . import inputs, messages
from .inputs import ClassWeight, Device, Force, Preset, Reading, Source, Stages
from .messages import Report
from .target import Target

if TYPE_CHECKING:
    from ..backends import CloudBackend
    from ..data import Dataset
    from ..model import QCNNClassifier


@dataclass
class Start:
    stages: Stages = None
    preset: Preset = None
    init: Annotated[Path | None, typer.Option(metavar="MODEL", help="Continue from a saved model.")] = None
    common_light: Annotated[
        float | None, typer.Option(help="Dim what the images share to this part of the light: 0.75, or 1 for off.")
    ] = None

    def begin(self, source: str, reading: Reading, seed: int) -> tuple["QCNNClassifier", "Dataset"]:
        """The model to train, and the images at its size."""
        from ..network.stages import QPhase, parse_stages
        from ..presets import PHASE_SIZE, PHASES, preset
        from ..workflows.training import cut_to_classes, new_model

        if sum(option is not None for option in (self.stages, self.preset, self.init)) > 1:
            raise InputError("--stages, --preset and --init each give the whole model. Pass only one.")
        if self.init is not None:
            model = inputs.load_model(self.init)
            data = reading.whole(source, model)
            if reading.class_names is not None:
                cut_to_classes(model, data.only(reading.class_names))
        else:
            stages = None if self.stages is None else parse_stages(self.stages)
            phases = self.preset == PHASES or any(isinstance(stage, QPhase) for stage in stages or ())
            like = None if self.preset is None or phases else preset(self.preset)
            size, as_images = PHASE_SIZE if self.preset == PHASES else None, bool(stages) and not phases
            data = reading.load(source, like, image_size=size, as_images=as_images, may_be_blank=phases)
            model = new_model(data, stages, seed, self.preset)
        if self.common_light is not None:
            model.common_light = self.common_light
        model.resample = model.resample or reading.size is not None
        return model, data


def train(
    source: Source,
    start: Start,
    reading: Reading,
    target: Target,
    out: Annotated[Path | None, typer.Option(metavar="MODEL", help="By default a new file, named after DATA.")] = None,
    steps: Annotated[int | None, typer.Option(help="The default grows with the data.")] = None,
    batch: Annotated[int | None, typer.Option(help="Images in each step.")] = None,
    restarts: Annotated[int | None, typer.Option(help="Try this many random starts, and go on with the best.")] = None,
    gradient: Annotated[str | None, typer.Option(help="shift, spsa, simulator, or on a virtual chip backprop.")] = None,
    validation: Annotated[float, typer.Option(min=0, max=0.9, help="The share set aside to keep the best model.")] = 0,
    freeze: Annotated[str | None, typer.Option(help="readout, or angles: a chip then runs each setting once.")] = None,
    class_weight: ClassWeight = None,
    limit: Annotated[int | None, typer.Option(min=1, help="Use a fair sample of this many training images.")] = None,
    device: Device = "cpu",
    force: Force = False,
) -> Report:
    """Train a model, and score it on a held-out part of the data.

    With --hardware, train for that chip: through a virtual chip's errors where an image needs few settings, and
    else on the simulator. An interrupted run carries on when the same command is given again.
    """
    from ..charts.style import is_our_chart
    from ..workflows.training_run import TrainingRun
    from . import train_report

    if target.platform is not None and steps is None and freeze != "angles":
        raise InputError("Training on a platform needs --steps N, so that its cost can be quoted, or --freeze angles.")
    seed, where = whole_number("--seed", target.seed or 0, 0, limits.SEED), qp.training.pick_device(device)
    named, out = out is not None, out or train_report.unused_name(source)
    inputs.check_different(out, target.journal)
    check_output(out, replace=force or inputs.is_model(out))
    for picture in train_report.pictures(out):
        check_output(picture, replace=force or is_our_chart(picture))
    model, data = start.begin(source, reading, seed)
    parts = qp.workflows.split(data, seed, model, any_scale=target.platform is not None)
    unchanged = copy.deepcopy(model)
    cloud = _aim(model.to(where), target, gradient, seed, parts.train.sample(limit) if start.init else None, freeze)
    # On a platform the journal is the checkpoint: it replays every step that was paid for.
    checkpoint = None if cloud else out.with_name(f"{out.name}.checkpoint")
    with qp.training.frozen(model, freeze):
        run = TrainingRun(
            model, parts, seed, validation, limit, class_weight, steps=steps, batch=batch, restarts=restarts
        )
        if run.guarded:
            check_output(aside := train_report.aside(out), replace=force or inputs.is_model(aside))
        train_report.announce(run, target)
        known = {"read": data.report()} | ({"cost": run.cost().as_dict()} if model.backend.costly else {})
        if cloud is not None:
            train_report.quote_first(cloud, run, target.yes)
        with progress("Training", run.recipe.race_steps + run.recipe.steps, live=cloud is None) as advance:
            history, tuned = run.carry_out(checkpoint=checkpoint, progress=advance)
    out = out if named else train_report.unused_name(source)  # Another run may have taken the name meanwhile.
    kept = unchanged if tuned and tuned.worse else model
    model.save(out if kept is model else train_report.aside(out))
    if kept is not model:
        kept.save(out)
    if checkpoint is not None:
        checkpoint.unlink(missing_ok=True)
    return train_report.report(run, history, tuned, kept, source, out, known, messages.counts(cloud) if cloud else [])


def _aim(
    model: "QCNNClassifier", target: Target, gradient: str | None, seed: int, data: "Dataset | None", freeze: str | None
) -> "CloudBackend | None":
    """Set the chip that the model is trained for, and its back end. Gives that back end if it is a platform's.

    A model that is trained already can tell what samples it needs for its `data`.
    """
    if target.platform is not None:
        cloud = model.backend = target.connect(model, data, gradient, at_once=freeze == "angles")
        model.trained_for = qp.TrainedFor(cloud.usual_config.hardware, cloud.lowering)
        return cloud
    if target.names_chip:
        model.trained_for = qp.workflows.choose_chip(model, target.hardware, target.lowering)
    if gradient is not None and model.trained_for is None:
        raise InputError("--gradient is for a chip. Pass --hardware, --lowering or --platform too.")
    model.backend = qp.workflows.training_backend(model, target.samples, gradient, seed)
    return None
