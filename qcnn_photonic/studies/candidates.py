"""The networks that the search tries."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import product
from typing import NamedTuple

from ..chip.hardware import Hardware
from ..data.pixels import Size
from ..errors import InputError
from ..lowerings import LOWERINGS, choose_lowering
from ..model import TrainedFor
from ..network.compiler import compile_stages
from ..network.stages import DEFAULT_STAGES, QConv, QDense, QLoad, QMerge, QPhase, QPool, QTile, Stage

_SIDES = {1: (8, 12, 16, 28), 3: (8, 12, 16)}
"""The sides that are tried for the simulator, by the number of channels."""

_LENGTHS = (32, 64, 128)
"""The lengths that are tried for a signal."""

_LARGEST_ON_A_CHIP = 28
_SMALL = 16
"""A kind of network that fits a chip at a larger side is tried at this one too, since it may learn more there."""

_RANKS = (4, 3, 2, 1)
"""The ranks that are tried for `QLoad`. Higher ones gain nothing."""

_TILE_RANKS = (2, 1)
_PAPERS_TILE = 8
_LARGEST_PER_CLICK = 16
"""The records of clicks, and with them the time of a step, grow with the square of the side."""

_PHASE_SIDE, _MOST_PHASE_MODES = 12, 24
"""A `QPhase` takes images or tiles of this side. It is that wide on the simulator, and fills a chip up to a limit."""

Stages = tuple[Stage, ...]


class Candidate(NamedTuple):
    size: Size
    stages: Stages
    chip: TrainedFor | None


def _wide_conv(size: Size) -> QConv:
    """A conv that is as wide as the narrower register."""
    width = min((side for side in size if side > 1), default=2)
    return QConv(width, width, shared=False)


def _sizes(sides: Iterable[int], signal: Size | None) -> list[Size]:
    """Square sizes. A `signal` of that size stays a line, and is only shortened, to a length that a pool divides."""
    if signal is None:
        return [(side, side) for side in sides]
    lengths = sorted({min(side, max(signal) // 2 * 2) for side in sides})
    return [(1, length) if signal[0] == 1 else (length, 1) for length in lengths]


def _with_phases(modes: int, size: Size | None, signal: Size | None) -> Iterator[tuple[Size, Stages]]:
    """The networks with a `QPhase`. A line is tried at several passes, and an image in four tiles too."""
    dense, whole = QDense(bunching=False), size or _sizes([max(_LENGTHS) if signal else _PHASE_SIDE], signal)[0]
    tried = (1, 2, 3) if signal else (2,) if max(whole) <= _LARGEST_ON_A_CHIP else ()
    yield from ((whole, (QPhase(modes, passes), dense)) for passes in tried)
    if not (size or signal):
        yield (2 * _PHASE_SIDE, 2 * _PHASE_SIDE), (QTile(_PHASE_SIDE), QPhase(modes, 2), dense)


def for_simulator(size: Size | None, channels: int, signal: Size | None = None) -> list[Candidate]:
    """The candidates for the simulator, at `size` or at several sizes."""
    networks, found = list(_with_phases(_PHASE_SIDE, size, signal)), []
    for own in _sizes(_LENGTHS if signal else _SIDES[channels], signal) if size is None else [size]:
        convs = QConv(4, 2, shared=False), _wide_conv(own)
        # Empty modes give a grey image more outcomes. Three photons have plenty, and gain from a second pool.
        other_end = (QDense(max(own) // 2),) if channels == 1 else (QConv(2, 2), QPool(2), QDense())
        lists: list[Stages] = [(QDense(),)] if max(own) <= 8 else []
        # Before a merge, QConv(2, 2) would only change a phase.
        lists += [(conv, QMerge(2), QDense()) for conv in (QConv(2, 1), *convs)]
        lists += [(conv, QPool(2), *end) for conv in (QConv(2, 2), *convs) for end in ([QDense()], other_end)]
        if channels == 1 and max(own) <= _LARGEST_PER_CLICK:
            lists.append((_wide_conv(own), QPool(2), QDense(per_click=True)))
        if channels == 1 and max(own) > _PAPERS_TILE:
            lists.append((QTile(_PAPERS_TILE, _PAPERS_TILE // 2), *DEFAULT_STAGES))
        networks += [(own, stages) for stages in lists]
    for network in dict.fromkeys(networks):
        with suppress(InputError):
            compile_stages(*network, "ry", channels)
            found.append(Candidate(*network, None))
    return found


def for_chip(
    hardware: Hardware, settings: int, lowering: str | None, size: Size | None, signal: Size | None = None
) -> list[Candidate]:
    """Each kind of network at the highest rank that `settings` allows: at `size`, or as large as fits."""

    def fits(own: Size, stages: Stages, name: str) -> bool:
        with suppress(InputError):
            program = compile_stages(own, stages, "ry")
            way = LOWERINGS[choose_lowering(hardware, name, program)]
            may_fit = program.dense.modes <= hardware.modes and not way.obstacle(program)
            affordable = may_fit and way.settings(program) <= settings
            return affordable and way.circuit(program, hardware).modes <= hardware.modes
        return False

    names = LOWERINGS if lowering is None else [choose_lowering(hardware, lowering)]
    sizes = [size] if size else _sizes(range(4, (max(_LENGTHS) if signal else _LARGEST_ON_A_CHIP) + 1, 2), signal)
    # A tile fills the chip. Tiles touch or overlap by a third, or at a given size take any stride that covers it.
    tile = max(hardware.modes - 1 if signal else hardware.modes // 2, 2) // 2 * 2
    strides = (tile, 2 * tile // 3) if size is None else range(tile // 2, tile + 1)
    tilings = [QTile(tile, stride) if stride < tile else QTile(tile) for stride in strides if tile < _LARGEST_ON_A_CHIP]
    tried, found = set(), dict[tuple[Size, Stages], str]()
    for name, own in product(names, reversed(sizes)):
        for kind, lists in enumerate(_kinds(own, tilings)):
            fitting = (stages for stages in lists if fits(own, stages, name))
            if (key := (name, kind, max(own) > _SMALL)) not in tried and (stages := next(fitting, None)):
                tried.add(key)
                found.setdefault((own, stages), name)  # The first lowering puts the most of a network on the chip.
    for name, network in product(names, _with_phases(min(hardware.modes, _MOST_PHASE_MODES), size, signal)):
        if fits(*network, name):
            found[network] = name
    return [Candidate(*network, TrainedFor(hardware, name)) for network, name in found.items()]


def _kinds(size: Size, tilings: Sequence[QTile]) -> Iterator[list[Stages]]:
    """For each kind of network on a chip, its stage lists from the most settings to the fewest."""
    dense, wide = QDense(bunching=False), _wide_conv(size)
    yield [DEFAULT_STAGES]
    for front in (), (QConv(2, 1), QMerge(2)), (wide, QMerge(2)), (QConv(2, 2), QPool(2)), (wide, QPool(2)):
        yield [(QLoad(rank), *front, dense) for rank in _RANKS]
    per_click = wide, QPool(2), QDense(per_click=True, bunching=False)
    yield [per_click, *((QLoad(rank), *per_click) for rank in _RANKS)] if max(size) <= _LARGEST_PER_CLICK else []
    for tiling in tilings:
        for front in (), (_wide_conv((tiling.size, tiling.size)), QMerge(2)):
            yield [(tiling, QLoad(rank), *front, dense) for rank in _TILE_RANKS if max(size) > tiling.size]
