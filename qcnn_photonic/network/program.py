"""The compiled network: plain frozen data, read by the simulator and by every lowering.

There is one photon in each register: the spatial axes in order, and then the channels if there are several. A
tuple "for each register" has that order. In `Conv`, `Pool` and `Merge`, modes are numbered within their register,
as the stages before left it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, combinations_with_replacement, zip_longest
from math import comb, prod
from typing import ClassVar, Literal

from .gates import Gate, Phase, is_real
from .stages import Stage

Convention = Literal["ry", "rx"]
Shape = tuple[int, ...]
Modes = tuple[int, ...]
Starts = tuple[float | None, ...]
"""For each of a step's angles, the radians that the user gave it to start at, if any."""


@dataclass(frozen=True)
class Tile:
    """The input is cut into tiles, `stride` pixels apart, and each enters as an image with registers of `shape`."""

    name: str
    shape: Shape
    stride: int
    grid: Shape
    """The number of tiles along each spatial axis."""


@dataclass(frozen=True)
class Load:
    """The image enters as a mixture of its leading `rank` product states."""

    name: str
    shape: Shape
    rank: int


@dataclass(frozen=True)
class Phases:
    """Two photons on the same M modes meet a mesh, a layer of phases, a mesh, and so on. `shape` is (M, M)."""

    IDLE: ClassVar[int] = -1

    name: str
    angle_names: tuple[str, ...]
    shape: Shape
    photons: Modes
    reads: tuple[tuple[int, ...], ...]
    """For each layer and mode, the place of its value in the flattened (channels, *axes) input or tile, or IDLE."""
    meshes: tuple[tuple[Gate, ...], ...] = ()
    """A user's gates before, between and after the layers. Without them, a free unitary comes before each layer."""
    starts: Starts = ()

    @property
    def layers(self) -> list[list[Phase]]:
        """The phase shifters of each layer. A user's keep their names."""
        return [
            [Phase(m, f"x{read}" if self.meshes else f"x{i}_{m}") for m, read in enumerate(reads) if read != self.IDLE]
            for i, reads in enumerate(self.reads)
        ]

    def gates(self, meshes: Sequence[Sequence[Gate]]) -> list[Gate]:
        """All the stage's gates in order, with these meshes around the layers."""
        return [gate for mesh, layer in zip_longest(meshes, self.layers, fillvalue=()) for gate in (*mesh, *layer)]


@dataclass(frozen=True)
class Conv:
    name: str
    angle_names: tuple[str, ...]
    shape: Shape
    gates: tuple[tuple[Gate, ...], ...]
    """The gates of each register. One that the stage leaves alone has none."""
    kernel_size: int
    stride: int
    """A register's gates are those of its first `kernel_size` modes, and then the same again every `stride` modes."""
    starts: Starts


@dataclass(frozen=True)
class Reduction:
    """Removes the modes `measured[r]` of register r. Mode `measured[r][w]` has the slot `refilled[r][w]`.

    All three use the numbering before the step, and `shape` is what it leaves. A register that the stage leaves
    alone has nothing measured, and keeps every mode.
    """

    name: str
    shape: Shape
    measured: tuple[Modes, ...]
    kept: tuple[Modes, ...]
    refilled: tuple[Modes, ...]


@dataclass(frozen=True)
class Pool(Reduction):
    """A click on a measured mode puts a fresh photon into its slot. Without `inject`, it discards the event."""

    inject: bool = True


@dataclass(frozen=True)
class Merge(Reduction):
    """A slot becomes (slot + i · measured)/√2. The other kept modes of its register lose half their light too."""


Step = Tile | Load | Phases | Conv | Pool | Merge


@dataclass(frozen=True)
class Dense:
    """A mesh on `modes` modes. Mode i of register r enters it at `inputs[r][i]`; the others start empty."""

    name: str
    angle_names: tuple[str, ...]
    modes: int
    inputs: tuple[Modes, ...]
    gates: tuple[Gate, ...]
    starts: Starts
    bunching: bool
    records: Shape = ()
    """If clicks choose the mesh, the number of records that the last pool can give for each register.

    Record 0 is no click, and record w + 1 a click in window w. `gates` then has the angles for no click at all.
    """

    @property
    def angles_per_mesh(self) -> int:
        """`angle_names` has this many for each record in turn."""
        return len(self.angle_names) // prod(self.records)

    @cached_property
    def meshes(self) -> tuple[tuple[Gate, ...], ...]:
        """The gates for each combination of records, with the last register's running fastest, or just `gates`."""
        names, each = self.angle_names, self.angles_per_mesh
        renamings = (dict(zip(names, names[i * each :][:each], strict=False)) for i in range(1, prod(self.records)))
        return self.gates, *(tuple(gate.placed(0, renamed) for gate in self.gates) for renamed in renamings)

    @cached_property
    def outcomes(self) -> tuple[Modes, ...]:
        """The modes where the photons can end, in the order of the probabilities."""
        choose = combinations_with_replacement if self.bunching else combinations
        return tuple(choose(range(self.modes), len(self.inputs)))

    @property
    def outcome_count(self) -> int:
        """The length of `outcomes`, without building them."""
        photons = len(self.inputs)
        return comb(self.modes + photons - 1 if self.bunching else self.modes, photons)


@dataclass(frozen=True)
class Program:
    input_shape: Shape
    """The spatial axes."""
    channels: int
    stages: tuple[Stage, ...]
    convention: Convention
    front: tuple[Step, ...]
    """One step for each stage but the last."""
    dense: Dense

    @cached_property
    def tiling(self) -> Tile | None:
        """How an input is cut into tiles, or None if it enters whole."""
        return next((step for step in self.front if isinstance(step, Tile)), None)

    @cached_property
    def phases(self) -> Phases | None:
        """How an input is written into phases, or None if it is the photons' amplitudes."""
        return next((step for step in self.front if isinstance(step, Phases)), None)

    @property
    def takes_table(self) -> bool:
        """Whether it writes (1, N) rows as phases, so that each of their N values is a column of its own."""
        return self.phases is not None and self.tiling is None and (self.channels, *self.input_shape[:-1]) == (1, 1)

    @property
    def tiles(self) -> int:
        """The number of tiles in an input. It is 1 without tiling."""
        return 1 if self.tiling is None else prod(self.tiling.grid)

    @property
    def output_size(self) -> int:
        """The number of probabilities for an input: the dense stage's outcomes for each tile."""
        return self.tiles * self.dense.outcome_count

    @cached_property
    def registers(self) -> Shape:
        """The modes of each register, for one input or one of its tiles. Under `phases` the two share their modes."""
        if self.phases is not None:
            return self.phases.shape
        if self.tiling is not None:
            return self.tiling.shape
        return (*self.input_shape, self.channels) if self.channels > 1 else self.input_shape

    @property
    def photons(self) -> int:
        return len(self.registers)

    @cached_property
    def angle_names(self) -> tuple[str, ...]:
        """Every angle, stage by stage."""
        steps = [step for step in (*self.front, self.dense) if isinstance(step, Phases | Conv | Dense)]
        return tuple(name for step in steps for name in step.angle_names)

    @property
    def pools(self) -> tuple[Pool, ...]:
        return tuple(step for step in self.front if isinstance(step, Pool))

    @property
    def injecting_pools(self) -> tuple[Pool, ...]:
        return tuple(pool for pool in self.pools if pool.inject)

    @property
    def per_click(self) -> bool:
        """Whether the last pool's clicks choose the dense mesh."""
        return bool(self.dense.records)

    @property
    def merges(self) -> tuple[Merge, ...]:
        return tuple(step for step in self.front if isinstance(step, Merge))

    @property
    def lossy_steps(self) -> tuple[Reduction, ...]:
        """The merges, and the pools that do not inject."""
        return (*self.merges, *(pool for pool in self.pools if not pool.inject))

    @property
    def can_dump(self) -> bool:
        """Whether the lossy steps can take all of an image's light. One merge keeps half of any real photon's."""
        real_products = self.rank is not None and self.real_gates
        return bool(self.lossy_steps) and not (real_products and len(self.lossy_steps) == len(self.merges) == 1)

    @property
    def rank(self) -> int | None:
        """The most product states that an image enters as, or None if it enters whole."""
        loads = [step for step in self.front if isinstance(step, Load)]
        return loads[0].rank if loads else None  # The compiler of torch 2.8 cannot follow `next` with a default.

    @cached_property
    def real_gates(self) -> bool:
        """Whether the gates of the convs and of the dense stage keep real amplitudes real."""
        convs = (gates for step in self.front if isinstance(step, Conv) for gates in step.gates)
        return all(is_real(gate) for gates in (*convs, self.dense.gates) for gate in gates)

    @property
    def real(self) -> bool:
        """Whether every stage keeps real amplitudes real."""
        return self.real_gates and not (self.merges or self.phases)

    @property
    def conditional(self) -> bool:
        """Whether probabilities are conditional on a kept outcome: mixed first, and divided by their sum last."""
        return self.rank is not None or bool(self.lossy_steps) or not self.dense.bunching

    @cached_property
    def least_light(self) -> float:
        """The chance of a kept outcome below which an image counts as dark, and gets equal probabilities.

        It is a millionth of the usual chance, which is well above float32's rounding. A lossy step usually keeps
        half of each photon's light.
        """
        return 1e-6 / 2 ** sum(bool(modes) for step in self.lossy_steps for modes in step.measured)

    def shape_after(self, depth: int) -> Shape:
        """The sizes of the registers after the first `depth` stages."""
        return self.front[depth - 1].shape if depth else self.registers
