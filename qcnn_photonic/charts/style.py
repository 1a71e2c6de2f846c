"""The one style of all charts, which suits a journal's page, and their files."""

import io
import warnings
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure

COLUMN, PAGE = 3.4, 7.0
"""The widths of a journal's column and page, in inches."""

Rows = list[dict[str, Any]]

_MAKER = "qcnn-photonic"
_STYLE: dict[Any, Any] = {
    "font.size": 8,
    "axes.titlesize": 8,
    "legend.frameon": False,
    "lines.linewidth": 1,
    "lines.markersize": 3,
    "pdf.fonttype": 42,  # Journals refuse Type 3 fonts.
}

styled = matplotlib.rc_context(_STYLE)
"""Decorates each function that draws or saves a chart."""


def new_figure(width: float, height: float) -> Figure:
    """An empty figure of that size, in inches."""
    return Figure(figsize=(width, height), layout="constrained")


@styled
def file_bytes(figure: Figure, form: str) -> bytes:
    """The figure as a "pdf", "png" or "svg" file."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        maker = {"Software" if form == "png" else "Creator": _MAKER}
        figure.savefig(file := io.BytesIO(), format=form, dpi=200, metadata=maker)
    return file.getvalue()


def is_our_chart(path: Path) -> bool:
    """Whether `file_bytes` made this PNG file, so that it may be replaced."""
    with path.open("rb") as file:
        return f"tEXtSoftware\0{_MAKER}".encode() in file.read(256)


def column(rows: Rows, name: str) -> np.ndarray:
    """One column of a table."""
    return np.array([row[name] for row in rows])


def grouped(rows: Rows, name: str) -> dict[Any, Rows]:
    """The rows for each value of a column, in the order in which the values first occur."""
    groups: dict[Any, Rows] = {}
    for row in rows:
        groups.setdefault(row[name], []).append(row)
    return groups
