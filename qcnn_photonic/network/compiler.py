"""Compiles stages to a Program. Nothing else in the package knows what a stage means."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise, product
from math import lcm, prod
from typing import NoReturn, TypeVar, assert_never

from .._support import limits
from ..errors import InputError, InputTypeError, argument, brief, check_choice, whole_number
from .circuits import MeshCircuit
from .gates import Gate, Splitter
from .phases import compile_phases
from .program import Conv, Convention, Dense, Load, Merge, Phases, Pool, Program, Shape, Step, Tile
from .stages import QConv, QDense, QLoad, QMerge, QPhase, QPool, QTile, Stage

_ORDINALS = ("first", "second", "third", "fourth")
_Kind = TypeVar("_Kind", Pool, Merge)


def compile_stages(
    input_shape: Sequence[int], stages: Sequence[Stage], convention: Convention, channels: int = 1
) -> Program:
    """Check that `stages` fit inputs of the spatial `input_shape` with `channels` channels, and lay out their gates."""
    channels = whole_number("`channels`", channels, 1, limits.SIDE)
    image = _checked_shape(input_shape, channels)
    check_choice("`convention`", convention, ("ry", "rx"))
    _check_order(stages)
    compiler = _Compiler(image, stages, convention, (*image, channels) if channels > 1 else image)
    front = tuple(compiler.step(position, stage) for position, stage in enumerate(stages[:-1]))
    return Program(image, channels, tuple(stages), convention, front, compiler.dense(front))


def _checked_shape(shape: Sequence[int], channels: int) -> Shape:
    expected = "`input_shape` must be (height, width), (1, length) or (depth, height, width)"
    if not isinstance(shape, tuple | list):
        raise InputTypeError(f"{expected}; got {brief(shape)}.")
    if not 2 <= len(shape) <= limits.REGISTERS - (channels > 1):
        raise InputError(f"{expected}, with {limits.REGISTERS} axes at most, channels included; got {brief(shape)}.")
    sides = tuple(whole_number("A side of `input_shape`", side, 1, limits.SIDE) for side in shape)
    if len(sides) > 2 and 1 in sides:
        raise InputError(f"{expected}, with no channels (pass those as `channels`); got {sides}.")
    if prod(sides) * channels > limits.PIXELS:
        raise InputError(f"An input can have {limits.PIXELS:,} values; got {prod(sides) * channels:,}. Shrink it.")
    return sides


def _check_order(stages: Sequence[Stage]) -> None:
    if not isinstance(stages, list | tuple):
        raise InputTypeError(f"{argument('stages')} must be a list, its text, or None; got {brief(stages)}.")
    if not 0 < len(stages) <= limits.STAGES:
        raise InputError(f"Expected 1 to {limits.STAGES} stages, ending in QDense(); got {len(stages)}.")
    for position, stage in enumerate(stages):
        if not isinstance(stage, Stage):
            raise InputTypeError(
                f"Stage {position} must be a QTile(...), QLoad(...), QPhase(...), QConv(...), QPool(...), QMerge(...) "
                f"or QDense(); got {brief(stage)}."
            )
    for position, stage in enumerate(stages):
        if isinstance(stage, QDense) != (position == len(stages) - 1):
            raise InputError(f"Stage {position} is {stage}, but the list must end in its only QDense.")
        if isinstance(stage, QTile) and position:
            raise InputError(f"Stage {position} is {stage}, which can only be the first stage. Move it there.")
        if isinstance(stage, QPhase) and position != len(stages) - 2:
            raise InputError(f"Stage {position} is {stage}, which only QDense can follow. Remove the stages between.")
        if isinstance(stage, QLoad | QPhase) and not all(isinstance(earlier, QTile) for earlier in stages[:position]):
            raise InputError(
                f"Stage {position} is {stage}, which can only be the first stage, or follow a QTile. Move it there."
            )


@dataclass
class _Compiler:
    """Compiles stage after stage, and keeps count of what they have used and left."""

    image: Shape
    stages: Sequence[Stage]
    convention: Convention
    shape: Shape
    position: int = 0
    gates: int = 0

    def step(self, position: int, stage: Stage) -> Step:
        self.position = position
        kind = type(stage).__name__
        name = f"{kind}_{Counter(map(type, self.stages[: position + 1]))[type(stage)]}"
        match stage:
            case QTile():
                return self._tile(kind, stage.size, stage.stride or stage.size)
            case QLoad():
                if len(self.shape) > 2:
                    self._misfit("it loads two photons, so it takes grey images or signals only. Remove it.")
                return Load(kind, self.shape, min(stage.rank, *self.shape))
            case QPhase():
                return self._phases(stage)
            case QConv():
                return self._conv(name, stage)
            case QPool():
                return replace(self._reduction(Pool, name, stage.kernel_size), inject=stage.inject)
            case QMerge():
                return self._reduction(Merge, name, stage.kernel_size)
            case QDense():
                raise AssertionError("The dense stage is last.")
            case _:
                assert_never(stage)

    def _misfit(self, advice: str) -> NoReturn:
        *others, last = self.shape
        raise InputError(
            f"Stage {self.position}, {self.stages[self.position]}, does not fit registers of "
            f"{', '.join(map(str, others))} and {last} modes: {advice}"
        )

    def _spatial(self) -> dict[int, int]:
        """The sizes of the registers that conv, pool and merge act on: the spatial ones with more than one mode."""
        sizes = {register: size for register, size in enumerate(self.shape[: len(self.image)]) if size > 1}
        if not sizes:
            self._misfit("it needs a spatial register of 2 modes. Remove it, or use a larger image.")
        return sizes

    def _tile(self, name: str, size: int, stride: int) -> Tile:
        sides = self._spatial()
        if size > min(sides.values()):
            self._misfit(f"size can be 2 to {min(sides.values())} there.")
        if stride > size:
            self._misfit(f"stride can be 1 to {size}, the tiles' size, so that no pixel is left out.")
        if any((side - size) % stride for side in sides.values()):
            self._misfit(self._tile_advice(list(sides.values()), size, stride))
        grid = tuple(1 if side == 1 else (side - size) // stride + 1 for side in self.image)
        self.shape = tuple(size if register in sides else own for register, own in enumerate(self.shape))
        if (values := prod(grid) * prod(self.shape)) > limits.PIXELS:
            self._misfit(f"an input's tiles can have {limits.PIXELS:,} values, not {values:,}. Use a larger stride.")
        return Tile(name, self.shape, stride, grid)

    def _tile_advice(self, sides: Sequence[int], size: int, stride: int) -> str:
        strides = [step for step in range(1, size + 1) if not any((side - size) % step for side in sides)]
        rule = f"the tiles must cover the image exactly (the strides {strides} would)."
        return f"{rule} To keep these tiles, {self._nearest_sizes(size, stride)}."

    def _nearest_sizes(self, least: int, step: int) -> str:
        """Advise the next larger and smaller images whose sides are `least` plus a multiple of `step`."""
        larger = "×".join(str(1 if side == 1 else side + (least - side) % step) for side in self.image)
        smaller = "×".join(str(1 if side == 1 else max(side - (side - least) % step, least)) for side in self.image)
        sizes = f"the {'×'.join(map(str, self.image))} images to {' or to '.join(dict.fromkeys((larger, smaller)))}"
        if len(self.image) > 2:
            return f"resample {sizes}. Pass any channel axis as `channels`"
        return f"resample {sizes} with {argument('size')} as you load them"

    def _phases(self, stage: QPhase) -> Phases:
        spatial, channels = self.shape[: len(self.image)], prod(self.shape[len(self.image) :])
        try:
            step = compile_phases(stage, (channels, *spatial))
        except InputError as reason:
            raise InputError(f"Stage {self.position}, {stage}, does not fit: {reason}") from None
        self.shape = step.shape
        return step

    def _conv(self, name: str, stage: QConv) -> Conv:
        k, sizes = stage.kernel_size, self._spatial()
        if k > min(sizes.values()):
            self._misfit(f"kernel_size can be 2 to {min(sizes.values())} there.")
        if stage.stride > k:
            self._misfit(f"stride can be 1 to {k}, the kernel size.")
        if isinstance(window := stage.mesh, MeshCircuit):
            self._check_width(window, k, "as its kernel_size")
        else:
            window = self._splitters([*range(k - 1), *range(k - 3, -1, -1)], stage.shared)
        self.gates += len(window.gates) * sum((size - k) // stage.stride + 1 for size in sizes.values())
        if self.gates > limits.GATES:
            self._misfit(f"it passes the limit of {limits.GATES:,} gates. Use a larger stride.")

        numbered = stage.mesh is not None or not stage.shared
        names: list[str] = []
        gates: list[tuple[Gate, ...]] = [()] * len(self.shape)
        for register, size in sizes.items():
            prefix = f"{name}_px_{_ORDINALS[register]}_register"
            own = {old: f"{prefix}_{i}" if numbered else prefix for i, (old, _) in enumerate(window.parameters)}
            places = range(0, size - k + 1, stage.stride)
            gates[register] = tuple(gate.placed(place, own) for place in places for gate in window.gates)
            names += own.values()
        starts = tuple(start for _, start in window.parameters) * len(sizes)
        return Conv(name, tuple(names), self.shape, tuple(gates), k, stage.stride, starts)

    def _splitters(self, lows: Sequence[int], shared: bool = False) -> MeshCircuit:
        """One of our own meshes, from the lower mode of each splitter."""
        gates = tuple(Splitter(low, "0" if shared else str(i), self.convention) for i, low in enumerate(lows))
        parameters = dict.fromkeys(str(gate.angle) for gate in gates)
        return MeshCircuit(max(lows, default=0) + 2, gates, tuple(parameters.items()))

    def _check_width(self, circuit: MeshCircuit, modes: int, why: str) -> None:
        if circuit.modes != modes:
            self._misfit(f"its circuit must have {modes} modes, {why}, and it has {circuit.modes}.")

    def _reduction(self, kind: type[_Kind], name: str, k: int) -> _Kind:
        sizes = self._spatial()
        if any(size % k for size in sizes.values()):
            self._misfit(self._pool_advice(list(sizes.values())))
        measured = tuple(tuple(range(0, sizes.get(register, 0), k)) for register in range(len(self.shape)))
        refilled = tuple(tuple(mode + 1 for mode in modes) for modes in measured)
        kept = tuple(
            tuple(mode for mode in range(size) if mode % k or register not in sizes)
            for register, size in enumerate(self.shape)
        )
        self.shape = tuple(map(len, kept))
        return kind(name, self.shape, measured, kept, refilled)

    def _pool_advice(self, sizes: Sequence[int]) -> str:
        kernels = [k for k in range(2, min(sizes) + 1) if not any(size % k for size in sizes)]
        # A side n reaches a pool as n · left / whole, so it must be a multiple of `step` for all pools.
        step, left, whole = 1, 1, 1
        for k in (stage.kernel_size for stage in self.stages if isinstance(stage, QPool | QMerge)):
            step = lcm(step, lcm(whole * k, left) // left)
            left, whole = left * (k - 1), whole * k
        rule = f"kernel_size must divide each spatial one ({f'{kernels} would' if kernels else 'no kernel does'})."
        if isinstance(self.stages[0], QTile):
            return f"{rule} To keep these stages, give QTile a size that is a multiple of {step}."
        return f"{rule} To keep these stages, {self._nearest_sizes(step, step)}."

    def dense(self, front: Sequence[Step]) -> Dense:
        self.position, stage = len(self.stages) - 1, self.stages[-1]
        assert isinstance(stage, QDense)
        sharing = 2 if front and isinstance(front[-1], Phases) else 1  # The photons that are on the same modes.
        side_by_side = self.shape[::sharing]
        modes, most = sum(side_by_side) + stage.empty_modes, limits.DENSE_MODES[len(self.shape)]
        if modes > most:
            self._misfit(f"it can have {most} modes, not {modes}. Add a QPool, or shrink the image.")
        if len(self.shape) > 2 and (states := prod(self.shape)) > limits.DENSE_STATES:
            self._misfit(
                f"their product can be {limits.DENSE_STATES:,}, not {states:,}. Add a QPool, or shrink the image."
            )
        mesh = self._dense_mesh(stage, modes)
        edges = accumulate(side_by_side, initial=stage.empty_modes // 2)
        inputs = tuple(tuple(range(start, end)) for start, end in pairwise(edges)) * sharing
        records = self._records(front, mesh) if stage.per_click else ()
        numbers = product(*map(range, records), range(len(mesh.parameters)))
        names = tuple("_".join(["QDense_px", *map(str, number)]) for number in numbers)
        own = {old: name for (old, _), name in zip(mesh.parameters, names, strict=False)}
        gates = tuple(gate.placed(0, own) for gate in mesh.gates)
        starts = tuple(start for _, start in mesh.parameters) * prod(records)
        return Dense("QDense", names, modes, inputs, gates, starts, stage.bunching, records)

    def _dense_mesh(self, stage: QDense, modes: int) -> MeshCircuit:
        if isinstance(stage.mesh, MeshCircuit):
            self._check_width(stage.mesh, modes, "as many as reach the stage with its empty_modes")
            return stage.mesh
        if stage.mesh == "pyramid":
            tops = (*range(modes - 1), *range(modes - 3, -1, -1))
            return self._splitters([low for top in tops for low in range(top, -1, -2)])
        if isinstance(stage.mesh, str):
            return self._splitters([low for column in range(modes) for low in range(column % 2, modes - 1, 2)])
        if max(stage.mesh, default=0) > modes - 2:
            self._misfit(f"it has {modes} modes, so its gates can be 0 to {modes - 2}.")
        return self._splitters(stage.mesh)

    def _records(self, front: Sequence[Step], mesh: MeshCircuit) -> Shape:
        """The number of records that the last pool can give for each register."""
        pools, gates = [step for step in front if isinstance(step, Pool)], len(mesh.gates)
        if not mesh.parameters:
            self._misfit("its mesh has no angles for the clicks to choose. Remove per_click.")
        if len(self.shape) > 2:
            self._misfit("clicks can choose the mesh for two photons only, so for grey images or signals.")
        if not pools or not pools[-1].inject:
            self._misfit("the clicks of the last QPool choose the mesh, so there must be one, and it must inject.")
        records = tuple(len(measured) + 1 for measured in pools[-1].measured)
        if (count := prod(records)) > limits.RECORDS or count * gates > limits.GATES:
            self._misfit(
                f"it can have {limits.RECORDS:,} records and {limits.GATES:,} gates, not {count:,} and "
                f"{count * gates:,}. Add a QPool, or shrink the image."
            )
        return records
