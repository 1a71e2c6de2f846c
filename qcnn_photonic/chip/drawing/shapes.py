"""The few shapes that a drawing is made of, and how each is written as SVG and as PDF. y points down."""

import io
from typing import Literal, NamedTuple, assert_never

import drawsvg

Point = tuple[float, float]
INK = "#222222"
_POINTS_PER_UNIT = 0.72


class Stroke(NamedTuple):
    """Straight lines through `points`. If `curved`, they are the four control points of one Bézier curve."""

    points: tuple[Point, ...]
    colour: str = INK
    width: float = 0.8
    curved: bool = False
    dashed: bool = False


class Polygon(NamedTuple):
    points: tuple[Point, ...]
    fill: str


class Box(NamedTuple):
    centre: Point
    width: float
    height: float
    fill: str
    edge: str = "none"
    rounding: float = 0
    hint: str = ""
    """The tooltip that a browser shows."""


class Text(NamedTuple):
    text: str
    at: Point
    size: float
    anchor: Literal["start", "middle", "end"] = "middle"
    colour: str = INK
    upright: bool = True

    @property
    def baseline(self) -> Point:
        """The point on the baseline that centres the letters on `at`."""
        x, y = self.at
        return (x, y + 0.35 * self.size) if self.upright else (x + 0.35 * self.size, y)


Shape = Stroke | Polygon | Box | Text


class Drawing(NamedTuple):
    """A picture, with its shapes in order from the back to the front."""

    width: float
    height: float
    shapes: tuple[Shape, ...]

    def svg(self) -> str:
        picture = drawsvg.Drawing(self.width, self.height, font_family="DejaVu Sans, Verdana, sans-serif")
        picture.append(drawsvg.Rectangle(0, 0, self.width, self.height, fill="white"))
        picture.extend(map(_element, self.shapes))
        return picture.as_svg()

    def pdf(self) -> bytes:
        """One page of the drawing's own size, with its fonts embedded as TrueType, as publishers ask."""
        from matplotlib import patches, rc_context, transforms
        from matplotlib.figure import Figure
        from matplotlib.path import Path

        figure = Figure((self.width * _POINTS_PER_UNIT / 72, self.height * _POINTS_PER_UNIT / 72))
        page = transforms.Affine2D().scale(1 / self.width, -1 / self.height).translate(0, 1) + figure.transFigure

        def add(patch: patches.Patch, fill: str, edge: str, width: float = 0.8) -> None:
            patch.set(facecolor=fill, edgecolor=edge, linewidth=width * _POINTS_PER_UNIT, transform=page)
            figure.add_artist(patch)

        for shape in self.shapes:
            match shape:
                case Stroke():
                    path = Path(shape.points, [Path.MOVETO, *[Path.CURVE4] * 3] if shape.curved else None)
                    line = patches.PathPatch(path, linestyle=(0, (3, 2)) if shape.dashed else "-")
                    add(line, "none", shape.colour, shape.width)
                case Polygon():
                    add(patches.Polygon(shape.points), shape.fill, "none")
                case Box((x, y), width, height):
                    style = patches.BoxStyle("round", pad=0, rounding_size=shape.rounding)
                    box = patches.FancyBboxPatch((x - width / 2, y - height / 2), width, height, style)
                    add(box, shape.fill, shape.edge)
                case Text():
                    figure.text(
                        *shape.baseline,
                        shape.text,
                        transform=page,
                        size=shape.size * _POINTS_PER_UNIT,
                        color=shape.colour,
                        ha={"start": "left", "middle": "center", "end": "right"}[shape.anchor],
                        rotation=0 if shape.upright else 90,
                        rotation_mode="anchor",
                        family="DejaVu Sans",
                        parse_math=False,
                        usetex=False,
                    )
                case _:
                    assert_never(shape)
        with rc_context({"pdf.fonttype": 42}):
            figure.savefig(file := io.BytesIO(), format="pdf", metadata={"CreationDate": None})
        return file.getvalue()


def _element(shape: Shape) -> drawsvg.DrawingElement:
    match shape:
        case Stroke():
            start, *rest = (f"{x:g},{y:g}" for x, y in shape.points)
            return drawsvg.Path(
                f"M{start} {'C' if shape.curved else 'L'}{' '.join(rest)}",
                fill="none",
                stroke=shape.colour,
                stroke_width=shape.width,
                stroke_dasharray="3 2" if shape.dashed else None,
            )
        case Polygon():
            return drawsvg.Path(f"M{' '.join(f'{x:g},{y:g}' for x, y in shape.points)}Z", fill=shape.fill)
        case Box((x, y), width, height):
            corner = x - width / 2, y - height / 2
            box = drawsvg.Rectangle(
                *corner, width, height, rx=shape.rounding, fill=shape.fill, stroke=shape.edge, stroke_width=0.8
            )
            if shape.hint:
                box.append_title(shape.hint)
            return box
        case Text():
            x, y = (round(coordinate, 2) for coordinate in shape.baseline)
            turn = None if shape.upright else f"rotate(-90 {x} {y})"
            return drawsvg.Text(
                shape.text, shape.size, x, y, text_anchor=shape.anchor, fill=shape.colour, transform=turn
            )
        case _:
            assert_never(shape)
