"""The one place that decides which chip, lowering, sample count and gradient a run uses."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Protocol

from .._support import limits
from ..chip.hardware import Hardware, load_hardware
from ..errors import HardwareError, argument, check_choice, whole_number
from ..lowerings import LOWERINGS, choose_lowering
from ..network.program import Program

HardwareSource = str | Path | Hardware

CHIP_GRADIENTS = ("shift", "spsa", "simulator")
"""The gradients that a real chip can give. A virtual one also has "backprop"."""


class TrainedFor(NamedTuple):
    """What a model was trained for.

    Attributes:
        hardware: The chip.
        lowering: The name of the lowering.
    """

    hardware: Hardware
    lowering: str


class Trained(Protocol):
    """The part of a model that has a say in its runs."""

    @property
    def program(self) -> Program: ...

    @property
    def trained_for(self) -> TrainedFor | None: ...


@dataclass(frozen=True)
class RunConfig:
    """How a model runs on a chip. `resolve` makes one, and back ends, quotes, studies and exports are built from it.

    Attributes:
        hardware: The chip.
        lowering: The name of the lowering.
        samples: The two-photon events per image, or for the whole batch under "probed". None leaves shot noise out.
        gradient: "backprop", "shift", "spsa" or "simulator".
    """

    hardware: Hardware
    lowering: str
    samples: int | None
    gradient: str


def resolve(
    model: Trained | None,
    hardware: HardwareSource | None = None,
    lowering: str | None = None,
    samples: int | None = None,
    gradient: str | None = None,
    *,
    fallback: HardwareSource = "ideal",
    passive: bool = False,
) -> RunConfig:
    """Fill in whatever is not named: from what the model was trained for, and then from the chip.

    Args:
        model: The model to run, or None if it is not known yet.
        hardware: A shipped config's name, a TOML file or a `Hardware`. The default is the model's chip.
        lowering: The default is the model's, and else the chip's. A model that was trained for a passive chip runs
            as it is defined, under "adaptive", on a chip with feed-forward.
        samples: As in `RunConfig`. `workflows.foresee` finds how many a data set needs.
        gradient: The default is "backprop", or "shift" under feed-forward, which the virtual chip cannot run.
        fallback: The chip for a model that was trained for none.
        passive: Whether to leave a chip's feed-forward unused, as the virtual chip must.

    Examples:
        >>> from qcnn_photonic.presets import preset
        >>> config = resolve(preset("ascella"))
        >>> config.hardware.name, config.lowering, resolve(preset("ascella"), "ideal").lowering
        ('ascella', 'routed', 'adaptive')
    """
    trained_for = None if model is None else model.trained_for
    if hardware is None:
        hardware = fallback if trained_for is None else trained_for.hardware
    chip = load_hardware(hardware)
    if lowering is None:
        usable = chip.model_copy(update={"feed_forward": False}) if passive else chip
        lowering = _default_lowering(model, usable)
    lowering = choose_lowering(chip, lowering, None if model is None else model.program)
    if passive and LOWERINGS[lowering].feed_forward:
        raise HardwareError(f'A virtual chip has no feed-forward. For "{lowering}", use PercevalBackend.')
    if gradient is None:
        gradient = "shift" if LOWERINGS[lowering].feed_forward else "backprop"
    check_choice(argument("gradient"), gradient, ("backprop", *CHIP_GRADIENTS))
    samples = None if samples is None else whole_number("samples", samples, 1, limits.SAMPLES)
    return RunConfig(chip, lowering, samples, gradient)


def _default_lowering(model: Trained | None, chip: Hardware) -> str:
    of_the_chip = choose_lowering(chip, None, None if model is None else model.program)
    if model is None or model.trained_for is None:
        return of_the_chip
    trained_chip, name = model.trained_for
    gains_feed_forward = LOWERINGS[of_the_chip].feed_forward and not trained_chip.feed_forward
    # If the model's lowering needs feed-forward, it is this chip's default too, or this chip cannot run it.
    if gains_feed_forward or LOWERINGS[name].feed_forward or LOWERINGS[name].obstacle(model.program):
        return of_the_chip
    return name
