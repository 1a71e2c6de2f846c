"""The "adaptive" lowering is the network as it is defined, with feed-forward that reinjects a spare photon."""

from itertools import chain
from typing import assert_never

from ..chip.circuit import Circuit, Reinjection
from ..errors import HardwareError
from ..network.program import Conv, Load, Merge, Pool, Program, Tile
from ..simulator import State
from .lowered import Lowered, mixture
from .lowering import Lowering
from .wiring import Wire, Wiring, dumps, register_names


def circuit(program: Program, threshold: bool) -> Circuit:
    if threshold and program.dense.bunching and program.photons > 2:
        raise HardwareError(
            f"Threshold detectors cannot count {program.photons} photons in one output. Use QDense(bunching=False), "
            'or a chip with detectors = "pnr", such as `hardware="ideal"`.'
        )
    wiring, spares, detected = wire_steps(program, 0, len(program.front), threshold)
    return wiring.finish(spares, {*spares, *detected})


def wire_steps(
    program: Program, start: int, stop: int, threshold: bool = False, dense: bool = True
) -> tuple[Wiring, list[Wire], list[Wire]]:
    """Wire `program.front[start:stop]`. Also return the wires of its spare photons, and the wires that it detects."""
    steps, registers = program.front[start:stop], range(program.photons)
    merges = [step for step in steps if isinstance(step, Merge)]
    spares: list[list[Wire]] = [
        [(s.name, r) for s in steps if isinstance(s, Pool) and s.measured[r]] for r in registers
    ]
    # The first register's own wires go above the image, and the others' below it.
    above = [*spares[0], *dumps(merges, 0)]
    below = [wire for r in registers[1:] for wire in (*dumps(merges, r), *reversed(spares[r]))]
    wiring = Wiring(program, program.shape_after(start), threshold, above, below, dense)
    detected: list[list[Wire]] = [[] for _ in registers]
    for step in steps:
        match step:
            case Tile() | Load():
                pass
            case Conv():
                wiring.conv(step)
            case Pool():
                wiring.begin(step.name)
                for register in registers:
                    _add_pool(wiring, step, register, detected)
            case Merge():
                wiring.merge(step)
            case _:
                assert_never(step)
    return wiring, list(chain(*spares)), list(chain(*detected))


def _add_pool(wiring: Wiring, pool: Pool, register: int, detected: list[list[Wire]]) -> None:
    wires = wiring.registers[register]
    watched = [wires[mode] for mode in pool.measured[register]]
    if not watched:
        return
    # Nothing may cross a mode once it is detected, so those go to the top edge or to the bottom edge.
    bottom = len(wiring.order) - sum(map(len, detected[1:])) - len(watched)
    wiring.gather(watched, bottom if register else len(detected[0]))
    detected[register] += watched
    name = f"{pool.name}_{register_names(wiring.program)[register]}s"
    slots = tuple(wiring.at(wires[mode]) for mode in pool.refilled[register])
    wiring.components.append(Reinjection(name, tuple(map(wiring.at, watched)), wiring.at((pool.name, register)), slots))
    wiring.registers[register] = [wires[mode] for mode in pool.kept[register]]


def cost(program: Program, rank: int) -> int:
    return 1 if program.rank is None else rank


def lower(state: State, circuit: Circuit, tolerance: float) -> Lowered:
    images = state.images
    if state.factors is None:
        [lit] = images.flatten(1).any(1).nonzero(as_tuple=True)
        return Lowered(circuit, state, images.new_ones(len(lit)), lit, superposed=images[lit])
    weights, owners, (rows, columns) = mixture(state, tolerance)
    return Lowered(circuit, state, weights, owners, superposed=rows[:, :, None] * columns[:, None])


ADAPTIVE = Lowering("adaptive", circuit, lower, cost, lambda program: None, feed_forward=True, by_default=True)
