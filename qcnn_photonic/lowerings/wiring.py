"""Builds a Circuit from named wires, so that no lowering has to count modes."""

from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from typing import assert_never

from ..chip.circuit import DUMP, IGNORED, Circuit, Component, Section, Selection
from ..network.gates import BALANCED, Gate, Permutation, Phase, Splitter
from ..network.program import Conv, Convention, Load, Merge, Phases, Pool, Program, Reduction, Shape, Step, Tile

Wire = Hashable


def register_names(program: Program) -> tuple[str, ...]:
    """The name of each register's modes, such as "row"."""
    if program.phases:
        return ("input",) * 2
    spatial = ("frame", "slice", "row", "column")[-len(program.input_shape) :]
    return (*spatial, "channel")[: program.photons]


def dumps(steps: Iterable[Reduction], register: int) -> list[Wire]:
    """The empty wires that `Wiring.halve` needs for these steps: one for each kept mode that is not a slot."""
    acting = (step for step in steps if step.measured[register])
    return [(s.name, register, mode) for s in acting for mode in sorted({*s.kept[register]} - {*s.refilled[register]})]


class Wiring:
    """The wires of a circuit from top to bottom, and the components laid so far.

    The registers start in the middle, with sizes `shape`. A lowering's own wires go `above` and `below`. With
    `dense=False` there are none of the dense stage's own: its empty modes and its second detectors.
    """

    def __init__(
        self,
        program: Program,
        shape: Shape,
        threshold: bool,
        above: Sequence[Wire] = (),
        below: Sequence[Wire] = (),
        dense: bool = True,
    ) -> None:
        self.program, self.threshold = program, threshold
        self.registers: list[list[Wire]] = [[("image", r, i) for i in range(size)] for r, size in enumerate(shape)]
        if program.phases:  # Both photons are on the same wires.
            self.registers[1:] = self.registers[:1]
        modes, inputs = range(program.dense.modes if dense else 0), program.dense.inputs
        self._before = [("empty", mode) for mode in modes[: inputs[0][0]]]
        self._after = [("empty", mode) for mode in modes[inputs[-1][-1] + 1 :]]
        self._twins = [("twin", mode) for mode in modes] if threshold and program.dense.bunching else []
        self.order: list[Wire] = [*above, *self._dense_wires(), *self._twins, *below]
        self._inputs = self._places = {wire: mode for mode, wire in enumerate(self.order)}
        self._image = tuple(tuple(map(self.at, wires)) for wires in self.registers)
        self.components: list[Component] = []
        self.loaders: int | None = None
        """The number of components in the loaders. None if the image is a superposed input."""
        self.choosers: list[list[Wire]] = []
        """For each register, the detected wires whose clicks choose the dense mesh. Empty if none do."""
        self._sections: list[Section] = []

    def begin(self, name: str) -> None:
        """Start a section of the circuit."""
        self._sections.append(Section(name, len(self.components)))

    def _dense_wires(self) -> list[Wire]:
        return [*self._before, *dict.fromkeys(wire for wires in self.registers for wire in wires), *self._after]

    def at(self, wire: Wire) -> int:
        return self._places[wire]

    def gather(self, wires: Sequence[Wire], mode: int | None = None) -> None:
        """Bring `wires` together in that order: from `mode`, or else from where the topmost one is."""
        chosen = set(wires)
        mode = min(map(self.at, wires)) if mode is None else mode
        rest = [wire for wire in self.order if wire not in chosen]
        order = [*rest[:mode], *wires, *rest[mode:]]
        places = {wire: i for i, wire in enumerate(order)}
        moving = [i for i, wire in enumerate(self.order) if places[wire] != i]
        if moving:
            span = self.order[moving[0] : moving[-1] + 1]
            self.components.append(Permutation(moving[0], tuple(places[wire] - moving[0] for wire in span)))
        self.order, self._places = order, places

    def lay(self, steps: Iterable[Step], inject: Callable[[Pool], None]) -> None:
        """Add the steps. Lowerings differ only in how they run a pool that injects, which `inject` adds."""
        for step in steps:
            if isinstance(step, Tile | Load | Phases):  # These only prepare the input.
                continue
            self.begin(step.name)
            match step:
                case Conv():
                    for wires, gates in zip(self.registers, step.gates, strict=True):
                        if gates:
                            self.gather(wires)
                            self.components += self._mesh(wires, gates)
                case Merge():
                    # Light that crosses a balanced "rx" splitter takes the phase π/2, so no phase shifter is needed.
                    for register in range(len(self.registers)):
                        self.halve(step, register, "rx")
                case Pool(inject=False):  # It needs no feed-forward. Its measured modes simply end in dumps.
                    self.registers = [[self.registers[r][mode] for mode in kept] for r, kept in enumerate(step.kept)]
                    self.gather([wire for wires in self.registers for wire in wires])
                case Pool():
                    inject(step)
                case _:
                    assert_never(step)

    def halve(self, step: Reduction, register: int, convention: Convention, phases: Sequence[str] = ()) -> None:
        """Each slot meets its measured mode on a balanced splitter, whose other output is a dump.

        Every other kept mode meets an empty wire, so that all lose half their light. `phases` name a phase for
        each measured mode to take first.
        """
        if not step.measured[register]:
            return
        wires = self.registers[register]
        partners = {
            slot: wires[mode] for slot, mode in zip(step.refilled[register], step.measured[register], strict=True)
        }
        pairs = [(partners.get(mode, (step.name, register, mode)), wires[mode]) for mode in step.kept[register]]
        self.gather([wire for pair in pairs for wire in pair])
        self.components += map(Phase, map(self.at, partners.values()), phases)
        self.components += (Splitter(self.at(dump), BALANCED, convention) for dump, _ in pairs)
        self.registers[register] = [kept for _, kept in pairs]

    def _mesh(self, wires: Sequence[Wire], gates: Iterable[Gate]) -> tuple[Gate, ...]:
        """The gates of a mesh on adjacent `wires`."""
        return tuple(gate.placed(self.at(wires[0])) for gate in gates)

    def finish(self, spares: Sequence[Wire] = (), ignored: Collection[Wire] = ()) -> Circuit:
        """Add the dense stage and its detectors. Any other output is a dump, unless it is `ignored`.

        Each of the `spares` holds a photon. So does the first wire of each register, if there are loaders, or the
        first two if the registers share their wires.
        """
        outputs, dense = self._dense_wires(), self.program.dense
        self.begin(dense.name)
        self.gather(outputs)
        if self.choosers:
            watched = tuple(tuple(map(self.at, wires)) for wires in self.choosers)
            meshes = tuple(self._mesh(outputs, gates) for gates in dense.meshes)
            self.components.append(Selection(dense.name, watched, meshes))
        else:
            self.components += self._mesh(outputs, dense.gates)
        ports: dict[Wire, int] = dict.fromkeys(ignored, IGNORED)
        ports |= {wire: i for wires in (outputs, self._twins) for i, wire in enumerate(wires)}
        if self._twins:
            self.begin("Split")
            self.gather([wire for pair in zip(outputs, self._twins, strict=True) for wire in pair])
            self.components += (Splitter(self.at(wire), BALANCED, "ry") for wire in outputs)
        loaded = () if self.loaders is None else self._image
        firsts = loaded[0][:2] if self.program.phases else [modes[0] for modes in loaded]
        return Circuit(
            components=tuple(self.components),
            photons=(*firsts, *(self._inputs[wire] for wire in spares)),
            registers=() if loaded else self._image,
            ports=tuple(ports.get(wire, DUMP) for wire in self.order),
            threshold=self.threshold,
            bunching=dense.bunching,
            conditional=self.program.conditional,
            loaders=self.loaders or 0,
            loaded=loaded,
            axes=register_names(self.program),
            sections=tuple(self._sections),
        )
