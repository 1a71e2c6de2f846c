"""Lays out a circuit, or a lab's rectangular mesh. Gates are narrow, so that an 8×8 network is readable on a page."""

from collections import Counter
from collections.abc import Mapping, Sequence
from math import ceil, cos, pi, sin

from ...network.gates import BALANCED, Gate, Permutation, Phase, Splitter, Unitary
from ..circuit import DUMP, Circuit, Reinjection, Section, Selection
from ..clements import interferometers
from .sheet import BANDS, INK, WIRES, Drawing

_PITCH, _GAP, _MARGIN = 19, 3, 6
_LARGE, _SMALL = 11, 10
_BRANCH, _FAINT = "#c2410c", "#6b7280"
_SUBSCRIPTS = str.maketrans("0123456789", "₀₁₂₃₄₅₆₇₈₉")
_COLOURS = {  # The colour of a section's gates, and that of the band behind them.
    "Load": ("#fef08a", "#fefce8"),
    "QConv": ("#bfdbfe", "#eff6ff"),
    "QPool": ("#fed7aa", "#fff7ed"),
    "QMerge": ("#e9d5ff", "#faf5ff"),
    "QDense": ("#bbf7d0", "#f0fdf4"),
    "Split": ("#e5e7eb", "#f9fafb"),
}

_ROW, _COLUMN, _LEFT, _TOP = 26, 46, 110, 50
_GREY, _BLUE, _RED = "#777777", "#dbe7f5", "#c0392b"


def symbols(circuit: Circuit) -> dict[str, str]:
    """Each parameter's symbol: θ for the model's angles, λ and φ for the loaders', and χ for a pool's phases."""
    found: dict[str, str] = {}
    counts: Counter[str] = Counter()
    for position, part in enumerate(circuit.hardware_parts):
        if isinstance(part, Splitter | Phase) and part.parameter and part.parameter not in found:
            splitter, phase = ("λ", "φ") if position < circuit.loaders else ("θ", "χ")
            letter = splitter if isinstance(part, Splitter) or "_px_" in part.parameter else phase
            counts[letter] += 1
            found[part.parameter] = letter + str(counts[letter]).translate(_SUBSCRIPTS)
    return found


def draw(circuit: Circuit, values: Mapping[str, float], title: str | None = None) -> Drawing:
    """Draw the circuit. Parameters that are not in `values` show their `symbols`, and a `title` brings a legend."""
    # The angles of a mesh that clicks choose have a value for each record, so they too show their symbols.
    chosen = {gate.parameter for part in circuit.components if isinstance(part, Selection) for gate in part.meshes[0]}
    drawn = {part.parameter for part in circuit.hardware_parts if isinstance(part, Gate)} - chosen
    values = {name: value for name, value in values.items() if name in drawn}
    sheet = _Circuit(circuit, values, top=_MARGIN + (50 if title else 26))
    for section, end in zip(circuit.sections, [*(s.start for s in circuit.sections[1:]), None], strict=True):
        sheet.section(section, end)
    sheet.width, sheet.height = sheet.outputs() + _MARGIN, sheet.y(circuit.modes)
    if title:
        sheet.caption(title, 14, 13)
        for line in _legend(circuit, values):
            sheet.caption(line, sheet.height + 6, _SMALL)
            sheet.height += 15
    return sheet


def _legend(circuit: Circuit, values: Mapping[str, float]) -> list[str]:
    """The lines of the legend, which explain only what is in the picture."""
    splitters = [part for part in circuit.hardware_parts[circuit.loaders :] if isinstance(part, Splitter)]
    gates = " and ".join(sorted({f"BS.{part.convention.title()}" for part in splitters if part.angle != BALANCED}))
    balanced = {part.convention for part in splitters if part.angle == BALANCED}
    kinds = set(map(type, circuit.components[circuit.loaders :]))
    of_pools = any(symbol.startswith("χ") for symbol in symbols(circuit).values())
    lines = {
        f"Boxes are beam splitters (Perceval's {gates}){', in radians' if values else ''}.": bool(gates),
        "½ is a balanced BS.Ry.": "ry" in balanced,
        "½i is a balanced BS.Rx, which gives crossing light the phase π/2.": "rx" in balanced,
        "H is a balanced BS.H.": "h" in balanced,
        "U is a fixed unitary.": Unitary in kinds,
        "Round boxes are phase shifters.": Phase in kinds and not of_pools,
        "A dot is a single photon.": bool(circuit.photons),
        "The splitters λ (BS.Ry) and the phases φ load the image, and change with the setting.": circuit.loaders > 0,
        "The phases χ change with the setting.": of_pools,
        "If a pool's detector clicks, the spare photon takes the arrow at the end of its dashed line.": (
            Reinjection in kinds
        ),
        "The clicks also choose the angles in the dashed frame. angles.json has a set for each pattern of clicks.": (
            Selection in kinds
        ),
    }
    return [line for line, shown in lines.items() if shown]


def _width(text: str, size: float) -> int:
    """An upper estimate of the text's width in DejaVu Sans."""
    return ceil(size * sum(0.41 if letter in "₀₁₂₃₄₅₆₇₈₉ il.,()'" else 0.66 for letter in text))


class _Circuit(Drawing):
    """Places components from left to right, each as far left as its modes allow."""

    def __init__(self, circuit: Circuit, values: Mapping[str, float], top: float) -> None:
        super().__init__()
        self.circuit, self.values, self.top = circuit, values, top
        self.symbols = symbols(circuit)
        shown = (symbol for name, symbol in self.symbols.items() if name not in values)
        self.gate_width = max([15, *(_width(symbol, _LARGE) + 1 for symbol in shown)])
        self.names = dict.fromkeys(circuit.photons, "spare")
        """For each mode, the name that its wire had at the input. Names follow their wires through permutations."""
        for axis, modes in zip(circuit.axes, circuit.registers or circuit.loaded, strict=True):
            self.names |= {mode: f"{axis} {i}" for i, mode in enumerate(modes)}
        numbers = _MARGIN + _width(str(circuit.modes - 1), _SMALL)
        left = numbers + 14 + max(_width(name, _SMALL) for name in self.names.values())
        for mode in range(circuit.modes):
            self.text(str(mode), (numbers, self.y(mode)), _SMALL, "right", _FAINT)
            if mode in self.names:
                self.text(self.names[mode], (left - 7, self.y(mode)), _SMALL, "right")
            if mode in circuit.photons:
                self.box((left, self.y(mode)), (7, 7), INK, rounding=3.5)
        self.free = [left + 6.0] * circuit.modes
        """For each mode, the x from which it has room."""
        self.drawn: dict[int, float] = dict.fromkeys(range(circuit.modes), left)
        """For each mode that is not yet detected, the x up to which its wire is drawn."""
        self.signals: dict[int, float] = {}
        """For each of a pool's detectors, the x where its label ends and a control line can go on."""

    def y(self, mode: float) -> float:
        return self.top + mode * _PITCH

    def caption(self, text: str, y: float, size: float) -> None:
        self.text(text, (_MARGIN, y), size, "left")
        self.width = max(self.width, 2 * _MARGIN + _width(text, size))

    def section(self, section: Section, end: int | None) -> None:
        kind = section.name.partition("_")[0]
        alone = sum(other.name.partition("_")[0] == kind for other in self.circuit.sections) == 1
        heading = kind if alone else section.name.replace("_", " ")
        fill, band = _COLOURS.get(kind, _COLOURS["QConv"])
        left = max(self.free)
        self.free = [left + _GAP] * self.circuit.modes
        for part in self.circuit.components[section.start : end]:
            match part:
                case Reinjection():
                    self._reinjection(part)
                case Selection():
                    self._selection(part, fill)
                case _:
                    self._gate(part, fill)
        right = max(*self.free, left + _width(heading, _SMALL) + 2)
        self.free = [right] * self.circuit.modes
        top, bottom, middle = self.y(0) - 28, self.y(self.circuit.modes - 0.4), (left + right) / 2
        self.box((middle, (top + bottom) / 2), (right - left - 1, bottom - top), band, layer=BANDS)
        self.text(heading, (middle, top + 9), _SMALL)

    def outputs(self) -> float:
        """Draw the last detectors, and return where their names end."""
        x, right = max(self.free) + 4, 0
        # Single photons can be lost, so there an event counts only if its unused spares are detected.
        idle = "ignored" if self.circuit.registers or self.circuit.passive else "unused spare"
        for mode in list(self.drawn):
            port = self.circuit.ports[mode]
            name = self.circuit.port_name(mode) if port >= 0 else "dump" if port == DUMP else idle
            self._detector(mode, x)
            self.text(name, (x + 12, self.y(mode)), _SMALL, "left", INK if port >= 0 else _FAINT)
            right = max(right, _width(name, _SMALL))
        return x + 12 + right

    def _take(self, low: int, high: int, width: float) -> float:
        """Reserve the first free room on modes `low` to `high`, and return where it starts."""
        left = max(self.free[low : high + 1])
        self.free[low : high + 1] = [left + width + _GAP] * (high + 1 - low)
        return left

    def _wire(self, mode: int, x: float) -> None:
        self.line([(self.drawn.pop(mode), self.y(mode)), (x, self.y(mode))], layer=WIRES)

    def _detector(self, mode: int, x: float) -> None:
        self._wire(mode, x)
        self.polygon([(x + 8 * sin(k * pi / 8), self.y(mode) + 6 * cos(k * pi / 8)) for k in range(9)], INK)

    def _gate(self, part: Gate, fill: str) -> None:
        if isinstance(part, Permutation):
            self._permutation(part)
            return
        last, height = part.modes[-1], _PITCH * (part.width - 1) + 15
        width, rounding = self.gate_width, 2.0
        if part.width == 1:  # A phase's value lies along its wire.
            width, height, rounding = max(width, 27), 17, 7.0
        centre = self._take(part.mode, last, width) + width / 2, self.y((part.mode + last) / 2)
        self.box(centre, (width, height), fill, INK, rounding)
        if isinstance(part, Unitary):
            self.text("U", centre, _LARGE)
        elif isinstance(part, Splitter) and part.angle == BALANCED:
            self.text({"ry": "½", "rx": "½i", "h": "H"}[part.convention], centre, _LARGE)
        elif part.parameter and part.parameter not in self.values:
            self.text(self.symbols[part.parameter], centre, _LARGE)
        else:
            radians = self.values[part.parameter] if part.parameter else part.angle
            self.text(f"{radians:.2f}", centre, _SMALL, turn=0 if part.width == 1 else 90)

    def _permutation(self, part: Permutation) -> None:
        moves = {mode: part.mode + target for mode, target in enumerate(part.targets, part.mode)}
        width = 14 + 3 * max(abs(end - start) for start, end in moves.items())
        left = self._take(min(moves), max(moves), width)
        middle, right = left + width / 2, left + width
        for mode, target in moves.items():
            self._wire(mode, left)
            start, end = self.y(mode), self.y(target)
            self.line([(left, start), (middle, start), (middle, end), (right, end)], curved=True, layer=WIRES)
        self.drawn |= dict.fromkeys(moves, right)
        self.names = {moves.get(mode, mode): name for mode, name in self.names.items()}

    def _reinjection(self, part: Reinjection) -> None:
        touched, step = (*part.watched, part.spare, *part.slots), 10
        width = 12 + step * len(part.watched)
        left = self._take(min(touched), max(touched), width)
        # The outermost detector gets the last arrow, so that no dashed lines cross.
        branches = sorted(zip(part.watched, part.slots, strict=True), key=lambda pair: abs(pair[0] - part.spare))
        for i, (mode, slot) in enumerate(branches):
            x, y, start, end = left + 17 + step * i, self.y(mode), self.y(part.spare), self.y(slot)
            neck = end - 7 if end > start else end + 7
            label = f"click on {self.names[mode]}"
            self.signals[mode] = left + width + 4 + _width(label, _SMALL)
            self._detector(mode, left)
            self.line([(left + 8, y), (x, y), (x, start)], _BRANCH, dashed=True)
            self.line([(x, start), (x, neck)], _BRANCH, 1.6)
            self.box((x, start), (4, 4), _BRANCH)
            self.polygon([(x - 3.5, neck), (x + 3.5, neck), (x, end)], _BRANCH)
            self.text(label, (left + width + 2, y), _SMALL, "left", _BRANCH)

    def _selection(self, part: Selection, fill: str) -> None:
        """Draw one mesh in a frame, with a control line to it from each of the pool's detectors."""
        first, last, step = part.span[0], part.span[-1], 7
        left = self._take(first, last, 2)
        for gate in part.meshes[0]:
            self._gate(gate, fill)
        # The lowest detector's line comes down first, so that no control lines cross.
        watched = sorted((mode for modes in part.watched for mode in modes), reverse=True)
        start = max(left, *(self.signals[mode] for mode in watched)) + step
        right = max(*self.free[first : last + 1], start + step * len(watched)) + 1
        self.free[first : last + 1] = [right + _GAP] * len(part.span)
        top, bottom = self.y(first) - 11, self.y(last) + 11
        self.line([(left, top), (right, top), (right, bottom), (left, bottom), (left, top)], _BRANCH, dashed=True)
        for i, mode in enumerate(watched):
            x, y = start + step * i, self.y(mode)
            self.line([(self.signals[mode], y), (x, y), (x, top - 5)], _BRANCH, dashed=True)
            self.polygon([(x - 2.5, top - 5), (x + 2.5, top - 5), (x, top)], _BRANCH)


def draw_mesh(modes: int, inputs: Sequence[int]) -> Drawing:
    """Draw a mesh of that width, whose two photons enter the modes `inputs`."""
    right, bottom = _LEFT + _COLUMN * modes, _TOP + _ROW * modes
    drawing = Drawing(max(right + 80, 360), bottom + 32)
    drawing.text("column", ((_LEFT + right) / 2, _TOP - 38), 11, colour=_GREY)
    for number in range(modes):
        y = _TOP + _ROW * number
        drawing.line([(_LEFT, y), (right, y)])
        drawing.text(f"mode {number}", (_LEFT - 6, y), 10, "right")
        drawing.text(f"detector {number}", (right + 6, y), 10, "left")
        drawing.text(str(number), (_LEFT + _COLUMN * (number + 0.5), _TOP - 20), 11, colour=_GREY)
    for mode in inputs:
        drawing.text("photon", (_LEFT - 60, _TOP + _ROW * mode), 10, "right", _RED)
    for column, mode in interferometers(modes):
        centre = _LEFT + _COLUMN * (column + 0.5), _TOP + _ROW * (mode + 0.5)
        drawing.box(centre, (_COLUMN - 10, _ROW + 8), _BLUE, _GREY, 3)
        drawing.text(f"{column},{mode}", centre, 9)
    drawing.text("Each box is an interferometer: its column, and its upper mode.", (10, bottom), 10, "left")
    drawing.text("Light meets φ, a splitter, θ, a splitter.", (10, bottom + 16), 10, "left")
    return drawing
