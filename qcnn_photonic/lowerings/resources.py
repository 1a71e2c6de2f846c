"""The size of a network's circuit under each lowering, from its Program alone."""

from contextlib import suppress
from dataclasses import dataclass

from ..chip.circuit import Circuit
from ..chip.hardware import Hardware, load_hardware
from ..errors import HardwareError
from ..network.gates import Permutation, Splitter
from ..network.program import Program
from . import LOWERINGS


@dataclass(frozen=True)
class Footprint:
    """One lowering's circuit in figures.

    Attributes:
        photons: The photons sent in, spare ones included.
        modes: The width of chip that it needs.
        depth: The most beam splitters on any path through it.
        gates: Its beam splitters, the loaders' and the balanced ones included.
        settings: The most settings that one image can need. Under "probed" they serve any number of images.
    """

    photons: int
    modes: int
    depth: int
    gates: int
    settings: int


def footprints(program: Program, hardware: Hardware | None = None) -> dict[str, Footprint]:
    """The footprint of each lowering that can run `program`, whether or not it fits the hardware's modes.

    Without `hardware`, a lowering with no feed-forward has threshold detectors, as today's chips do.
    """
    found = {}
    for name, lowering in LOWERINGS.items():
        chip = hardware or load_hardware("ideal" if lowering.feed_forward else "belenos")
        if not lowering.obstacle(program):
            with suppress(HardwareError):
                circuit = lowering.circuit(program, chip)
                gates = sum(isinstance(part, Splitter) for part in circuit.hardware_parts)
                settings = lowering.settings(program)
                found[name] = Footprint(circuit.photon_count, circuit.modes, _depth(circuit), gates, settings)
    return found


def _depth(circuit: Circuit) -> int:
    passed = [0] * circuit.modes
    for part in circuit.hardware_parts:
        if isinstance(part, Splitter):
            passed[part.mode] = passed[part.mode + 1] = max(passed[part.mode : part.mode + 2]) + 1
        elif isinstance(part, Permutation):
            for target, count in zip(part.targets, passed[part.mode :], strict=False):
                passed[part.mode + target] = count
    return max(passed)
