"""A sheet to draw on, in units of a screen's pixels. y points down."""

import io
from collections.abc import Sequence
from typing import Any

from matplotlib import patches, rc_context, transforms
from matplotlib.figure import Figure
from matplotlib.path import Path

Point = tuple[float, float]
INK = "#222222"
BANDS, WIRES, MARKS = range(3)
"""The layers of a drawing, from the back to the front."""

_POINTS_PER_UNIT = 0.75
# An SVG's text stays text, and a PDF's fonts are embedded as TrueType, as publishers ask.
_STYLE: dict[Any, Any] = {"svg.fonttype": "none", "pdf.fonttype": 42, "savefig.bbox": None}


class Drawing:
    """A picture. Its `width` and `height` may be set once it is drawn."""

    def __init__(self, width: float = 0, height: float = 0) -> None:
        self.width, self.height = width, height
        self._figure, self._to_inches = Figure(facecolor="white"), transforms.Affine2D()
        self._figure.set_layout_engine("none")
        self._place = self._to_inches + self._figure.dpi_scale_trans

    def line(
        self,
        points: Sequence[Point],
        colour: str = INK,
        width: float = 0.8,
        *,
        curved: bool = False,
        dashed: bool = False,
        layer: int = MARKS,
    ) -> None:
        """Join `points`. If `curved`, they are the four control points of one Bézier curve."""
        path = Path(points, [Path.MOVETO, *[Path.CURVE4] * 3] if curved else None)
        self._add(patches.PathPatch(path, linestyle=(0, (3, 2)) if dashed else "-"), "none", colour, layer, width)

    def polygon(self, points: Sequence[Point], fill: str) -> None:
        self._add(patches.Polygon(points), fill, "none", MARKS)

    def box(
        self, centre: Point, size: Point, fill: str, edge: str = "none", rounding: float = 0, layer: int = MARKS
    ) -> None:
        corner = centre[0] - size[0] / 2, centre[1] - size[1] / 2
        self._add(patches.FancyBboxPatch(corner, *size, f"round, pad=0, rounding_size={rounding}"), fill, edge, layer)

    def text(self, text: str, at: Point, size: float, align: str = "center", colour: str = INK, turn: int = 0) -> None:
        """Write `text` with the middle of its letters' height on `at`, turned left by 0 or 90 degrees."""
        baseline = (at[0] + 0.35 * size, at[1]) if turn else (at[0], at[1] + 0.35 * size)
        words = self._figure.text(*baseline, text, transform=self._place, parse_math=False, usetex=False, color=colour)
        words.set(size=size * _POINTS_PER_UNIT, family="sans", ha=align, rotation=turn, rotation_mode="anchor")

    def svg(self) -> str:
        return self._file("svg").decode()

    def pdf(self) -> bytes:
        return self._file("pdf")

    def _file(self, form: str) -> bytes:
        """One page of the drawing's own size. It has no date, so the same drawing gives the same file."""
        inch = _POINTS_PER_UNIT / 72
        self._figure.set_size_inches(self.width * inch, self.height * inch)
        self._to_inches.clear().translate(0, -self.height).scale(inch, -inch)
        undated = {"Date" if form == "svg" else "CreationDate": None, "Creator": None}
        with rc_context(_STYLE | {"font.sans-serif": ["DejaVu Sans", "Verdana"]}):
            self._figure.savefig(file := io.BytesIO(), format=form, metadata=undated)
        return file.getvalue()

    def _add(self, patch: patches.Patch, fill: str, edge: str, layer: int, width: float = 0.8) -> None:
        patch.set(facecolor=fill, edgecolor=edge, linewidth=width * _POINTS_PER_UNIT, zorder=layer)
        self._figure.add_artist(patch).set_transform(self._place)
