"""The networks that the search tries."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from ..chip.hardware import Hardware, load_hardware
from ..data.pixels import Size
from ..errors import InputError
from ..lowerings import LOWERINGS, choose_lowering
from ..network.compiler import compile_stages
from ..network.stages import DEFAULT_STAGES, QConv, QDense, QLoad, QMerge, QPool, QTile, Stage

_SIDES = {1: (8, 12, 16, 28), 3: (8, 12, 16)}
"""The sides that are tried for the simulator, by the number of channels."""

_LENGTHS = (32, 64, 128)
"""The lengths that are tried for a signal."""

_LARGEST_ON_A_CHIP = 28
_RANKS = (4, 3, 2, 1)
"""The ranks that are tried for `QLoad`. Higher ones gain nothing."""

_TILE_RANKS = (2, 1)
_PAPERS_TILE = 8
_LARGEST_PER_CLICK = 16
"""The records of clicks, and with them the time of a step, grow with the square of the side."""

_OTHER_CHIP = {"ascella": "belenos", "belenos": "ascella"}


class Candidate(NamedTuple):
    size: Size
    stages: tuple[Stage, ...]
    lowering: str | None


def _wide_conv(size: Size) -> QConv:
    """A conv that is as wide as the narrower register."""
    width = min((side for side in size if side > 1), default=2)
    return QConv(width, width, shared=False)


def _fronts(size: Size) -> list[tuple[QConv, QPool | QMerge]]:
    """Each way to halve an image, after a narrow conv, one with overlapping windows, and one as wide as a register."""
    others = [QConv(4, 2, shared=False), _wide_conv(size)]
    # Before a merge, QConv(2, 2) would only change a phase.
    narrow: dict[QPool | QMerge, QConv] = {QMerge(2): QConv(2, 1), QPool(2): QConv(2, 2)}
    return [(conv, halve) for halve, own in narrow.items() for conv in (own, *others)]


def _sizes(sides: Iterable[int], signal: Size | None) -> list[Size]:
    """Square sizes. A `signal` of that size stays a line, and is only shortened, to a length that a pool divides."""
    if signal is None:
        return [(side, side) for side in sides]
    lengths = sorted({min(side, max(signal) // 2 * 2) for side in sides})
    return [(1, length) if signal[0] == 1 else (length, 1) for length in lengths]


def for_simulator(size: Size | None, channels: int, signal: Size | None = None) -> list[Candidate]:
    """The candidates for the simulator, at `size` or at several sizes."""
    found = []
    for own in _sizes(_LENGTHS if signal else _SIDES[channels], signal) if size is None else [size]:
        lists: list[tuple[Stage, ...]] = [(QDense(),)] if max(own) <= 8 else []
        # Empty modes give a grey image more outcomes. Three photons have plenty, and gain from a second pool.
        other_end = (QDense(max(own) // 2),) if channels == 1 else (QConv(2, 2), QPool(2), QDense())
        lists += [(*front, QDense()) for front in _fronts(own)]
        lists += [(*front, *other_end) for front in _fronts(own) if isinstance(front[1], QPool)]
        if channels == 1:
            lists += _per_click(own, (), bunching=True)
        if channels == 1 and max(own) > _PAPERS_TILE:
            lists += [(QTile(_PAPERS_TILE, _PAPERS_TILE // 2), *DEFAULT_STAGES)]
        for stages in lists:
            with suppress(InputError):
                compile_stages(own, stages, "ry", channels)
                found.append(Candidate(own, stages, None))
    return list(dict.fromkeys(found))


def for_chip(
    hardware: Hardware, settings: int, lowering: str | None, size: Size | None, signal: Size | None = None
) -> list[Candidate]:
    """Each kind of network at the highest rank that `settings` allows: at `size`, or as large as fits and smaller."""
    names = []
    for name in LOWERINGS if lowering is None else [choose_lowering(hardware, lowering)]:
        with suppress(InputError):
            names.append(choose_lowering(hardware, name))

    def first_that_fits(own: Size, lists: Sequence[tuple[Stage, ...]], name: str) -> Candidate | None:
        for stages in lists:
            with suppress(InputError):
                program, way = compile_stages(own, stages, "ry"), LOWERINGS[name]
                choose_lowering(hardware, name, program)
                may_fit = program.dense.modes <= hardware.modes and not way.obstacle(program)
                if may_fit and way.settings(program) <= settings:
                    fits = way.circuit(program, hardware).modes <= hardware.modes
                    return Candidate(own, stages, name) if fits else None
        return None

    sizes = (
        _sizes(range(4, (max(_LENGTHS) if signal else _LARGEST_ON_A_CHIP) + 1, 2), signal) if size is None else [size]
    )
    # A tile fills the chip. Tiles touch or overlap by a third, or at a given size take any stride that covers it.
    tile = max(hardware.modes - 1 if signal else hardware.modes // 2, 2) // 2 * 2
    strides = (tile, 2 * tile // 3) if size is None else range(tile // 2, tile + 1)
    tilings = [QTile(tile, stride) if stride < tile else QTile(tile) for stride in strides if tile < _LARGEST_ON_A_CHIP]
    found: dict[tuple[Size, tuple[Stage, ...]], Candidate] = {}
    for name in names:
        tried = []
        for kind in zip(*(_kinds(own, tilings) for own in sizes), strict=True):
            fitting = [
                each for own, lists in zip(sizes, kind, strict=True) if (each := first_that_fits(own, lists, name))
            ]
            # The largest, and about two thirds of it.
            tried += [fitting[-1], fitting[max(0, 2 * len(fitting) // 3 - 1)]] if fitting else []
        for each in tried:  # The first lowering that can run a network puts the most of it on the chip.
            found.setdefault((each.size, each.stages), each)
    return list(found.values())


def for_other_chip(hardware: Hardware, settings: int, signal: Size | None) -> list[tuple[Candidate, Hardware]]:
    """The plainest candidates for the other of Quandela's two chips, in as many settings as take the same time."""
    if hardware.name not in _OTHER_CHIP:
        return []
    other = load_hardware(_OTHER_CHIP[hardware.name])
    affordable = max(int(settings * hardware.seconds_per_setting / other.seconds_per_setting), 1)

    def plain(candidate: Candidate) -> bool:
        """Whether it has no conv, or a wide one with a merge on the host. The other kinds seldom win."""
        front = [stage for stage in candidate.stages if isinstance(stage, QConv | QPool | QMerge)]
        return not front or (candidate.lowering == "folded" and front == [_wide_conv(candidate.size), QMerge(2)])

    return [(each, other) for each in for_chip(other, affordable, None, None, signal) if plain(each)]


def _per_click(size: Size, load: tuple[Stage, ...], bunching: bool) -> list[tuple[Stage, ...]]:
    """The network whose clicks choose its dense mesh, unless the image is too large for one."""
    stages = (*load, _wide_conv(size), QPool(2), QDense(per_click=True, bunching=bunching))
    return [stages] if max(size) <= _LARGEST_PER_CLICK else []


def _kinds(size: Size, tilings: Sequence[QTile]) -> Iterator[list[tuple[Stage, ...]]]:
    """For each kind of network, its stage lists from the most settings to the fewest."""
    dense = QDense(bunching=False)
    yield [DEFAULT_STAGES]
    for front in [(), *_fronts(size)]:
        yield [(QLoad(rank), *front, dense) for rank in _RANKS]
    loads: list[tuple[Stage, ...]] = [(), *((QLoad(rank),) for rank in _RANKS)]
    yield [stages for load in loads for stages in _per_click(size, load, bunching=False)]
    for tiling in tilings:
        for front in [(), (_wide_conv((tiling.size, tiling.size)), QMerge(2))]:
            yield [(tiling, QLoad(rank), *front, dense) for rank in _TILE_RANKS if max(size) > tiling.size]
