"""The networks that the search tries."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from ..chip.hardware import Hardware
from ..data.pixels import Size
from ..errors import InputError
from ..lowerings import LOWERINGS, choose_lowering
from ..network.compiler import compile_stages
from ..network.stages import DEFAULT_STAGES, QConv, QDense, QLoad, QMerge, QPool, Stage

_SIDES = {1: (8, 12, 16, 28), 3: (8, 12, 16)}
"""The sides that are tried for the simulator, by the number of channels."""

_LENGTHS = (32, 64, 128)
"""The lengths that are tried for a signal."""

_LARGEST_ON_A_CHIP = 28
_RANKS = (4, 3, 2, 1)
"""The ranks that are tried for `QLoad`. Higher ones gain nothing."""


class Candidate(NamedTuple):
    size: Size
    stages: tuple[Stage, ...]
    lowering: str | None


def _fronts(size: Size) -> list[tuple[QConv, QPool | QMerge]]:
    """Each way to halve an image, after a narrow conv, one with overlapping windows, and one as wide as a register."""
    width = min((side for side in size if side > 1), default=2)
    others = [QConv(4, 2, shared=False), QConv(width, width, shared=False)]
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
                if (
                    program.dense.modes <= hardware.modes
                    and not way.obstacle(program)
                    and way.settings(program) <= settings
                ):
                    modes = way.circuit(program, hardware.detectors == "threshold").modes
                    return Candidate(own, stages, name) if modes <= hardware.modes else None
        return None

    sizes = (
        _sizes(range(4, (max(_LENGTHS) if signal else _LARGEST_ON_A_CHIP) + 1, 2), signal) if size is None else [size]
    )
    found: dict[tuple[Size, tuple[Stage, ...]], Candidate] = {}
    for name in names:
        tried = []
        for kind in zip(*map(_kinds, sizes), strict=True):
            fitting = [
                each for own, lists in zip(sizes, kind, strict=True) if (each := first_that_fits(own, lists, name))
            ]
            # The largest, and about two thirds of it.
            tried += [fitting[-1], fitting[max(0, 2 * len(fitting) // 3 - 1)]] if fitting else []
        for each in tried:  # The first lowering that can run a network puts the most of it on the chip.
            found.setdefault((each.size, each.stages), each)
    return list(found.values())


def _kinds(size: Size) -> Iterator[list[tuple[Stage, ...]]]:
    """For each kind of network, its stage lists from the most settings to the fewest."""
    yield [DEFAULT_STAGES]
    for front in [(), *_fronts(size)]:
        yield [(QLoad(rank), *front, QDense(bunching=False)) for rank in _RANKS]
