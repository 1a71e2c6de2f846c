"""Draws a lab's rectangular mesh, with the numbers by which phases.csv and the counts name its parts."""

from collections.abc import Sequence

from ..clements import interferometers
from .sheet import Drawing

_ROW, _COLUMN, _LEFT, _TOP = 26, 46, 110, 50
_GREY, _BLUE, _RED = "#777777", "#dbe7f5", "#c0392b"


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
