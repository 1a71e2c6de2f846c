"""The back end that stands for a named chip, with the defaults that the commands use."""

from dataclasses import replace

from .. import backends
from ..backends import Backend, RunConfig, Simulator, resolve
from ..backends.chip import ChipBackend
from ..backends.config import HardwareSource
from ..backends.requests import running_on
from ..backends.virtual import stand_in
from ..data import Dataset
from ..errors import HardwareError
from ..lowerings import LOWERINGS, fitted_circuit
from ..model import QCNNClassifier, TrainedFor
from .forecast import choose_samples
from .scoring import Score, score

FEW_SETTINGS = 32
"""Up to this many settings per image, training goes through the virtual chip."""

PHASE_SAMPLES = 1000
"""A `QPhase` is trained through the shot noise of this many samples for each setting."""

_USUAL_BATCH = 128
SETTINGS_FOR_A_SCORE = 600_000


def choose_chip(
    model: QCNNClassifier, hardware: HardwareSource | None = None, lowering: str | None = None
) -> TrainedFor:
    """The chip and the lowering that `backends.resolve` gives a model, as a value for its `trained_for`.

    Args:
        model: What it was trained for fills in whichever is not named.
        hardware: A shipped config's name, a TOML file or a `Hardware`. The last resort is "ideal".
        lowering: Its name. The last resort is the chip's default.
    """
    config = resolve(model, hardware, lowering)
    return TrainedFor(config.hardware, config.lowering)


def misfit(model: QCNNClassifier, hardware: HardwareSource | None = None, lowering: str | None = None) -> str | None:
    """Why a chip cannot run a model, and what would fit. None if it can.

    Args:
        model: The model to run.
        hardware: As for `choose_chip`.
        lowering: As for `choose_chip`.
    """
    hardware = resolve(model, hardware).hardware  # A config that cannot be read is an error, not a misfit.
    try:
        fitted_circuit(model.program, *choose_chip(model, hardware, lowering))
    except HardwareError as error:
        return str(error)
    return None


def chip_backend(
    model: QCNNClassifier,
    data: Dataset | None,
    hardware: HardwareSource | None = None,
    lowering: str | None = None,
    samples: int | None = None,
    seed: int = 0,
) -> Backend:
    """Return the back end that stands for a chip, as the `evaluate` command uses it.

    It is the virtual chip, with the lowering and the samples that a run on the cloud would use. Unless a lowering is
    named, the simulator stands in for a chip that is too small, and for one that runs the network as it is defined.

    Args:
        model: The model to run.
        data: The images that it will classify, which decide the default samples. Without any, those are 100,000.
        hardware: As for `choose_chip`.
        lowering: As for `choose_chip`.
        samples: By default enough that shot noise costs under one point of accuracy.
        seed: Draws the shots and the mesh error.
    """
    config = resolve(model, hardware, lowering, samples)
    if lowering is None and misfit(model, config.hardware):
        return Simulator(config.hardware.noise.indistinguishability, samples, seed)
    if LOWERINGS[config.lowering].feed_forward:
        return local_chip(config, seed) if lowering else stand_in(config, seed)
    return stand_in(replace(config, samples=choose_samples(model, data, config)), seed)


def score_for_chip(model: QCNNClassifier, data: Dataset, seed: int = 0) -> Score:
    """Score a model for its own chip, within seconds. It runs on the back end from `chip_backend`.

    Args:
        model: With its `trained_for` set.
        data: Labelled images. If they could take over 600,000 settings, a fair sample of them is scored.
        seed: Draws the shots and the mesh error.
    """
    data = quick_to_score(model, data)
    with running_on(model, chip_backend(model, data, seed=seed)):
        return score(model, data)


def quick_to_score(
    model: QCNNClassifier, data: Dataset, hardware: HardwareSource | None = None, lowering: str | None = None
) -> Dataset:
    """`data`, or a fair sample of it if it could take too many settings on that chip, by default the model's own."""
    method = LOWERINGS[resolve(model, hardware, lowering).lowering]
    if method.shared or misfit(model, hardware, lowering):
        return data
    return data.sample(max(1, SETTINGS_FOR_A_SCORE // method.settings(model.program)))


def training_backend(
    model: QCNNClassifier, samples: int | None = None, gradient: str | None = None, seed: int = 0
) -> Backend:
    """The back end of `train`, for the chip in `model.trained_for`.

    Training goes through the virtual chip's errors if an image needs few settings, or if `gradient` is named.
    Otherwise it runs on the simulator, at the chip's indistinguishability.

    Args:
        model: The model to train. Set its `trained_for` from `choose_chip` first.
        samples: Adds shot noise. For a chip, a `QPhase` has 1,000 for each setting by default.
        gradient: As for `VirtualChip`.
        seed: Draws the shots and the mesh error.
    """
    if model.trained_for is None:
        return Simulator(samples=samples, seed=seed)
    if samples is None and model.program.phases:  # It then learns to need few.
        samples = PHASE_SAMPLES * model.program.tiles
    config = resolve(model, samples=samples, gradient=gradient)
    lowering = LOWERINGS[config.lowering]
    few = FEW_SETTINGS * (_USUAL_BATCH if lowering.shared else 1)
    cheap = not (lowering.feed_forward or misfit(model)) and lowering.settings(model.program) <= few
    if cheap or gradient is not None:
        return local_chip(config, seed)
    return Simulator(config.hardware.noise.indistinguishability, samples, seed)


def local_chip(config: RunConfig, seed: int) -> ChipBackend:
    """The quickest back end on this machine that runs the configuration's own settings."""
    kind = backends.PercevalBackend if LOWERINGS[config.lowering].feed_forward else backends.VirtualChip
    return kind(config.hardware, config.lowering, config.samples, config.gradient, seed)
