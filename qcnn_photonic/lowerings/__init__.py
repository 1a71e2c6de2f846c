"""Exact ways to put a Program on a chip, and the choice between them. docs/lowerings.md explains each."""

from contextlib import suppress
from functools import lru_cache

from ..chip.circuit import Circuit
from ..chip.hardware import Hardware
from ..errors import HardwareError, InputError, argument, check_choice
from ..network.compiler import compile_stages
from ..network.program import Program, Shape
from ..network.stages import stages_text
from .adaptive import ADAPTIVE, source_obstacle
from .folded import FOLDED
from .lowered import ROUNDING, Lowered, Lowering, check_settings
from .probed import PROBED
from .routed import ROUTED

__all__ = ["LOWERINGS", "ROUNDING", "Lowered", "Lowering", "check_settings", "choose_lowering", "fitted_circuit"]

LOWERINGS: dict[str, Lowering] = {each.name: each for each in (ADAPTIVE, ROUTED, PROBED, FOLDED)}
"""The lowerings by name."""

_PRESET_MODES = {"belenos": 24, "ascella": 12}


def choose_lowering(hardware: Hardware, name: str | None, program: Program | None = None) -> str:
    """Check that the hardware can run the lowering `name`. Without a name, give the hardware's default.

    Some chips run "adaptive" only after a QLoad. Until the `program` is known it may be named there, but is no default.
    """
    loads = name is not None if program is None else program.rank is not None
    possible = [each for each in LOWERINGS.values() if not _lacks(hardware, each, loads)]
    if name is None:  # The host computes no stage unasked, but for a QPhase, which nothing else can run.
        return (FOLDED if program and program.phases else ADAPTIVE if ADAPTIVE in possible else ROUTED).name
    check_choice(argument("lowering"), name, LOWERINGS)
    if reason := _lacks(hardware, LOWERINGS[name], loads):
        others = " or ".join(f'"{each.name}"' for each in possible)
        raise HardwareError(f'{hardware.name} cannot run "{name}": {reason}. Use {others}.')
    return name


def _lacks(hardware: Hardware, lowering: Lowering, loads: bool) -> str | None:
    """The reason why a chip cannot run a lowering, or None if it can. `loads` is whether the network has a QLoad."""
    if not lowering.feed_forward:
        return None
    if not hardware.feed_forward:
        return "it has no feed-forward"
    if hardware.noise.mesh_error or len(set(hardware.noise.output_efficiencies or ())) > 1:
        return "it has a mesh error or uneven outputs, which are modelled only without feed-forward"
    if not loads and (reason := source_obstacle(hardware)):
        return f"{reason}, and this network has no QLoad to prepare its input from single photons"
    return None


@lru_cache(maxsize=4)
def fitted_circuit(program: Program, hardware: Hardware, name: str) -> Circuit:
    """The circuit of the lowering `name` on this hardware, or a HardwareError that says what would work."""
    lowering = LOWERINGS[choose_lowering(hardware, name, program)]
    if reason := lowering.obstacle(program):
        ways = _other_lowerings(program, hardware) or ['the "adaptive" lowering on "ideal" hardware']
        raise HardwareError(
            f'The "{name}" lowering cannot run this network: {reason}.',
            f"What would work: {', '.join(ways)}, or the simulator.",
        )
    circuit = lowering.circuit(program, hardware)
    if circuit.modes <= hardware.modes:
        return circuit
    ways = _other_lowerings(program, hardware)
    if shape := _largest_shape(program, hardware, lowering):
        stages = stages_text(program.stages)
        flags = f" ({argument('stages', stages)} {argument('size', shape)}, in place of any preset)"
        option = flags if len(shape) == 2 else ""
        ways.insert(0, f"these stages on {'×'.join(map(str, shape))} images{option}")
    smaller = f"smaller {'images' if program.tiling is None else 'tiles'} or fewer empty modes"
    smaller = "fewer modes, or QDense(bunching=False)" if program.phases else smaller
    presets = [
        f"{argument('preset', each)} ({modes} modes)"
        for each, modes in _PRESET_MODES.items()
        if modes <= hardware.modes
    ]
    raise HardwareError(
        f"The {name} circuit needs {circuit.modes} modes, and {hardware.name} has {hardware.modes}.",
        f"What would fit: {' or '.join(ways) or f'a model with {smaller}'}."
        + (f" Any images fit with {' or '.join(presets)}." if presets else ""),
    )


def _other_lowerings(program: Program, hardware: Hardware) -> list[str]:
    """The lowerings that can put this Program on this hardware, in words."""
    ways = []
    for lowering in LOWERINGS.values():
        if not (_lacks(hardware, lowering, program.rank is not None) or lowering.obstacle(program)):
            with suppress(HardwareError):
                if (modes := lowering.circuit(program, hardware).modes) <= hardware.modes:
                    ways.append(f'the "{lowering.name}" lowering ({modes} modes)')
    return ways


def _largest_shape(program: Program, hardware: Hardware, lowering: Lowering) -> Shape | None:
    """The input, with its longer sides cut down as little as possible, for which these stages fit."""
    largest = None
    for longest in range(2, max(program.input_shape)):
        shape = tuple(min(side, longest) for side in program.input_shape)
        with suppress(InputError):  # The stages do not divide every side.
            smaller = compile_stages(shape, program.stages, program.convention, program.channels)
            if lowering.circuit(smaller, hardware).modes > hardware.modes:
                break
            largest = shape
    return largest
