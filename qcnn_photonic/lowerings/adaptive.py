"""The "adaptive" lowering is the network as it is defined, with feed-forward that reinjects a spare photon."""

from itertools import chain, product

from ..chip.circuit import Circuit, Reinjection
from ..chip.hardware import Hardware, Noise
from ..errors import HardwareError, argument
from ..network.program import Load, Merge, Pool, Program
from ..simulator import State
from .loader import PHASES_OBSTACLE, add_loaders
from .lowered import Lowered, Lowering, mixture
from .wiring import Wire, Wiring, dumps, register_names

_RAREST_EVENT = 1e-11
"""The least chance of a full event. Perceval drops outcomes below 1e-16, so rarer events would come out wrong."""


def source_obstacle(hardware: Hardware) -> str | None:
    """The reason why this chip cannot take an image as a superposed input, or None if it can."""
    if not hardware.superposed_input:
        return "it takes no superposed input"
    return None if hardware.noise == Noise() else "it has source noise, which Perceval drops for a superposed input"


def circuit(program: Program, hardware: Hardware) -> Circuit:
    """The input is superposed where it can be. Elsewhere a QLoad's product states come from single photons."""
    threshold = hardware.detectors == "threshold"
    if threshold and program.dense.bunching and program.photons > 2:
        raise HardwareError(
            f"Threshold detectors cannot count {program.photons} photons in one output. Use QDense(bunching=False), "
            f'or a chip with detectors = "pnr", such as {argument("hardware", "ideal")}.'
        )
    single_photons = source_obstacle(hardware) is not None
    wiring, spares, detected = wire_steps(program, 0, len(program.front), threshold, load=single_photons)
    photons, transmittance = program.photons + len(spares), hardware.noise.transmittance
    if spares and transmittance**photons < _RAREST_EVENT:
        raise HardwareError(
            f"At {hardware.name}'s transmittance of {transmittance:g}, all {photons} photons are detected in one pulse "
            f"of {transmittance**-photons:.0e}, and the limit is one of {1 / _RAREST_EVENT:.0e}. "
            f"Use fewer pools, or {argument('lowering', 'folded')} or {argument('lowering', 'routed')}, which "
            "need only two photons."
        )
    return wiring.finish(spares, {*spares, *detected})


def wire_steps(
    program: Program, start: int, stop: int, threshold: bool = False, dense: bool = True, load: bool = True
) -> tuple[Wiring, list[Wire], list[Wire]]:
    """Wire `program.front[start:stop]`. Also return the wires of its spare photons, and the wires that it detects.

    With `load`, a QLoad is wired as the loaders.
    """
    steps, registers = program.front[start:stop], range(program.photons)
    merges = [step for step in steps if isinstance(step, Merge)]
    # One block of feed-forward watches all the detectors that choose a mesh, so they must be side by side.
    chooser = program.pools[-1] if program.per_click else None
    pools = [step for step in steps if isinstance(step, Pool) and step.inject]
    spares: list[list[Wire]] = [[] for _ in registers]
    for register, pool in product(registers, pools):
        if pool.measured[register]:
            spares[0 if pool is chooser else register].append((pool.name, register))
    # The first register's own wires go above the image, and the others' below it.
    above = [*spares[0], *dumps(merges, 0)]
    below = [wire for r in registers[1:] for wire in (*dumps(merges, r), *reversed(spares[r]))]
    wiring = Wiring(program, program.shape_after(start), threshold, above, below, dense)
    detected: list[list[Wire]] = [[] for _ in registers]

    def reinject(pool: Pool) -> None:
        watched = [_add_pool(wiring, pool, register, detected, pool is chooser) for register in registers]
        wiring.choosers = watched if pool is chooser else []

    if load and any(isinstance(step, Load) for step in steps):
        add_loaders(wiring)
    wiring.lay(steps, reinject)
    return wiring, list(chain(*spares)), list(chain(*detected))


def _add_pool(wiring: Wiring, pool: Pool, register: int, detected: list[list[Wire]], on_top: bool) -> list[Wire]:
    """Add one register's detectors and its reinjection, and return the wires that they watch."""
    wires = wiring.registers[register]
    watched = [wires[mode] for mode in pool.measured[register]]
    if not watched:
        return []
    # Nothing may cross a mode once it is detected, so those go to the top edge or to the bottom edge.
    bottom = len(wiring.order) - sum(map(len, detected[1:])) - len(watched)
    side = 0 if on_top else register
    wiring.gather(watched, bottom if side else len(detected[0]))
    detected[side] += watched
    name = f"{pool.name}_{register_names(wiring.program)[register]}s"
    slots = tuple(wiring.at(wires[mode]) for mode in pool.refilled[register])
    wiring.components.append(Reinjection(name, tuple(map(wiring.at, watched)), wiring.at((pool.name, register)), slots))
    wiring.registers[register] = [wires[mode] for mode in pool.kept[register]]
    return watched


def obstacle(program: Program) -> str | None:
    return PHASES_OBSTACLE if program.phases else None


def cost(program: Program, rank: int) -> int:
    return 1 if program.rank is None else rank


def lower(state: State, circuit: Circuit, tolerance: float) -> Lowered:
    images = state.images
    if state.factors is None:
        [lit] = images.flatten(1).any(1).nonzero(as_tuple=True)
        return Lowered(circuit, state, images.new_ones(len(lit)), lit, superposed=images[lit])
    weights, owners, (rows, columns) = mixture(state, tolerance)
    if not circuit.registers:
        return Lowered(circuit, state, weights, owners, (rows, columns), tolerance=tolerance)
    return Lowered(circuit, state, weights, owners, superposed=rows[:, :, None] * columns[:, None])


ADAPTIVE = Lowering("adaptive", circuit, lower, cost, obstacle, feed_forward=True)
