"""Exact ways to put a Program on a chip, and the choice between them. docs/lowerings.md explains each."""

from contextlib import suppress
from functools import lru_cache

from ..chip.circuit import Circuit
from ..chip.hardware import Hardware, Noise
from ..errors import HardwareError, InputError, brief
from ..network.compiler import compile_stages
from ..network.program import Program, Shape
from .adaptive import ADAPTIVE
from .folded import FOLDED
from .lowered import ROUNDING, Lowered, check_settings
from .lowering import Lowering
from .probed import PROBED
from .routed import ROUTED

__all__ = ["LOWERINGS", "ROUNDING", "Lowered", "Lowering", "check_settings", "choose_lowering", "fitted_circuit"]

LOWERINGS: dict[str, Lowering] = {each.name: each for each in (ADAPTIVE, ROUTED, PROBED, FOLDED)}
"""The lowerings by name. A chip's default is the first with `by_default` that it can run."""


def choose_lowering(hardware: Hardware, name: str | None) -> str:
    """Check that the hardware can run the lowering `name`. Without a name, give the hardware's default."""
    if name is not None and name not in tuple(LOWERINGS):
        raise InputError(f"lowering must be one of {', '.join(LOWERINGS)}; got {brief(name)}.")
    possible = [each for each in LOWERINGS.values() if not _lacks(hardware, each)]
    if name is None:
        return next(each.name for each in possible if each.by_default)
    if reasons := _lacks(hardware, LOWERINGS[name]):
        others = " or ".join(f'"{each.name}"' for each in possible)
        raise HardwareError(f'{hardware.name} cannot run "{name}": {reasons}. Use {others}.')
    return name


def _lacks(hardware: Hardware, lowering: Lowering) -> str:
    obstacles = {
        "it has no feed-forward": not hardware.feed_forward,
        "it takes no superposed input": not hardware.superposed_input,
        "it has source noise, which Perceval drops for a superposed input": hardware.noise != Noise(),
    }
    return " and ".join(reason for reason, holds in obstacles.items() if holds and lowering.feed_forward)


@lru_cache(maxsize=4)
def fitted_circuit(program: Program, hardware: Hardware, name: str) -> Circuit:
    """The circuit of the lowering `name` on this hardware, or a HardwareError that says what would work."""
    lowering = LOWERINGS[name]
    if reason := lowering.obstacle(program):
        ways = _other_lowerings(program, hardware) or ['the "adaptive" lowering on "ideal" hardware']
        raise HardwareError(
            f'The "{name}" lowering cannot run this network: {reason}. '
            f"What would work: {', '.join(ways)}, or the simulator."
        )
    circuit = lowering.circuit(program, hardware.detectors == "threshold")
    if circuit.modes <= hardware.modes:
        return circuit
    ways = _other_lowerings(program, hardware)
    if shape := _largest_shape(program, hardware, lowering):
        option = f" (`size={shape}`)" if len(shape) == 2 else ""
        ways.insert(0, f"these stages on {'×'.join(map(str, shape))} images{option}")
    smaller = "images" if program.tiling is None else "tiles"
    presets = '`preset="belenos"` (24 modes) and `preset="ascella"` (12 modes) fit any images.'
    raise HardwareError(
        f"The {name} circuit needs {circuit.modes} modes, and {hardware.name} has {hardware.modes}. "
        f"What would fit: {' or '.join(ways) or f'a model with smaller {smaller} or fewer empty modes'}. {presets}"
    )


def _other_lowerings(program: Program, hardware: Hardware) -> list[str]:
    """The lowerings that can put this Program on this hardware, in words."""
    ways = []
    for lowering in LOWERINGS.values():
        if not (_lacks(hardware, lowering) or lowering.obstacle(program)):
            with suppress(HardwareError):
                if (modes := lowering.circuit(program, hardware.detectors == "threshold").modes) <= hardware.modes:
                    ways.append(f'the "{lowering.name}" lowering ({modes} modes)')
    return ways


def _largest_shape(program: Program, hardware: Hardware, lowering: Lowering) -> Shape | None:
    """The input, with its longer sides cut down as little as possible, for which these stages fit."""
    largest = None
    for longest in range(2, max(program.input_shape)):
        shape = tuple(min(side, longest) for side in program.input_shape)
        with suppress(InputError):  # The stages do not divide every side.
            smaller = compile_stages(shape, program.stages, program.convention, program.channels)
            if lowering.circuit(smaller, hardware.detectors == "threshold").modes > hardware.modes:
                break
            largest = shape
    return largest
