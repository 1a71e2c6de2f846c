"""The one style of all charts, which suits a journal's page: their figures, their lettering and their files."""

import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import matplotlib
import matplotlib.rcsetup
from matplotlib import font_manager
from matplotlib.figure import Figure

COLUMN, PAGE = 3.4, 7.0
"""The widths of a journal's column and page, in inches."""

_MAKER = "qcnn-photonic"
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
"""Okabe and Ito's, which colour-blind readers can tell apart."""

_STYLE: dict[Any, Any] = {
    "font.size": 8,
    "axes.titlesize": 8,
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.prop_cycle": matplotlib.rcsetup.cycler(color=_COLOURS),
    "legend.frameon": False,
    "legend.columnspacing": 1,
    "legend.handlelength": 1.5,
    "legend.handletextpad": 0.5,
    "errorbar.capsize": 2,
    "savefig.dpi": 300,
    "text.usetex": False,  # TeX would read class names as commands.
    "lines.linewidth": 1,
    "lines.markersize": 3,
    "pdf.fonttype": 42,  # Journals refuse Type 3 fonts.
}

styled = matplotlib.rc_context(_STYLE)
"""Decorates each function that draws or saves a chart."""


class Chart(Figure):
    """A figure that shows itself in a notebook, as matplotlib's own do only once pyplot has drawn something."""

    @styled
    def _repr_png_(self) -> bytes:
        self.savefig(file := io.BytesIO(), format="png", dpi=120)
        return file.getvalue()


def new_figure(width: float, height: float) -> Chart:
    """An empty figure of that size, in inches."""
    return Chart(figsize=(width, height), layout="constrained")


@styled
def file_bytes(figure: Figure, form: str) -> bytes:
    """The figure as a "pdf", "png" or "svg" file."""
    figure.savefig(file := io.BytesIO(), format=form, metadata={"Software" if form == "png" else "Creator": _MAKER})
    return file.getvalue()


def is_our_chart(path: Path) -> bool:
    """Whether `file_bytes` made this file, so that it may be replaced."""
    content = path.read_bytes() if path.is_file() else b""
    marks = f"tEXtSoftware\0{_MAKER}", f"/Creator ({_MAKER})", f"<dc:title>{_MAKER}</dc:title>"
    return any(mark.encode() in content for mark in marks)


def legible(names: Sequence[str], longest: int) -> list[str]:
    """The names as they can be drawn, cut to `longest` characters, and with no `$` left to start mathematics.

    A character that the font lacks is written as its code point, which tells names apart where a box would not.
    """
    names = [_shortened(name, longest) for name in names]
    font = font_manager.get_font(font_manager.findfont(font_manager.FontProperties()))
    codes = {code: f"[U+{code:04X}]" for code in map(ord, "".join(names)) if not font.get_char_index(code)}
    return [name.translate(codes).replace("$", r"\$") for name in names]


def title(figure: Figure, text: str, longest: int) -> None:
    """Give the figure a title that may hold a user's names, with each line cut to `longest` characters."""
    figure.suptitle("\n".join(legible(text.split("\n"), longest)), size="medium")


def _shortened(name: str, longest: int) -> str:
    """The name without its middle, since names often differ only at their ends."""
    return name if len(name) <= longest else f"{name[: longest // 2]}…{name[-((longest - 1) // 2) :]}"
