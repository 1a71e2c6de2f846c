"""The confusion matrix."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from .lettering import legible
from .style import COLUMN, PAGE, new_figure, styled

_MOST_IN_A_COLUMN, _MOST_NAMED = 10, 30


@styled
def confusion_chart(matrix: np.ndarray, names: Sequence[str]) -> Figure:
    """A (classes, classes) `confusion` matrix of test images on the ideal simulator, in percent of each true class.

    Up to 30 classes, it shows their names and the percentages.
    """
    images = matrix.sum(1)
    percent = np.float32(100) * matrix.astype(np.float32) / np.maximum(images, 1, dtype=np.float32)[:, None]
    shown, lettering = legible(names[:_MOST_NAMED], 16)
    crowded = len(names) > _MOST_IN_A_COLUMN or (len(names) > 6 and max(map(len, shown)) > 8)
    width = PAGE if crowded and len(names) <= _MOST_NAMED else COLUMN
    side = min(width, COLUMN + 0.13 * len(names))
    figure = new_figure(side, side)
    axes = figure.add_subplot(xlabel="predicted class", ylabel="true class")
    axes.spines[:].set_visible(True)
    cells = axes.imshow(percent, cmap="Blues", vmin=0, vmax=100, aspect="auto")
    figure.suptitle(f"{images.sum():,} test images on the ideal simulator, % of each class", size="medium")
    if len(names) > _MOST_NAMED:
        figure.colorbar(cells)
        return figure
    slanted: dict[str, Any] = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
    axes.set_xticks(range(len(names)), shown, **lettering, **(slanted if max(map(len, shown)) > 2 else {}))
    counted = [f"{name} ({count:,})" for name, count in zip(shown, images, strict=True)]
    axes.set_yticks(range(len(names)), counted, **lettering)
    axes.set_ylabel("true class (images)")
    for row, column in np.argwhere(matrix):
        share = percent[row, column]
        text, colour = f"{share:.0f}" if share > 0.5 else "<1", "white" if share > 55 else "black"
        axes.text(
            column, row, text, ha="center", va="center", color=colour, size=7 if len(names) > 6 else 8, in_layout=False
        )
    if any("[U+" in name for name in shown):
        figure.supxlabel("No installed font has the characters shown as [U+…].", size=7)
    return figure
