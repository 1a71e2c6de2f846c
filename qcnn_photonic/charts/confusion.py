"""The confusion matrix."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from .style import new_figure, styled


@styled
def confusion_chart(matrix: np.ndarray, names: Sequence[str]) -> Figure:
    """A (classes, classes) `confusion` matrix. Up to 30 classes, it shows their names and the counts."""
    figure = new_figure(6, 5.5)
    axes = figure.add_subplot(xlabel="predicted class", ylabel="true class", title="Held-out images")
    axes.imshow(matrix, cmap="Blues")
    if len(names) <= 30:
        short = [name[:20] for name in names]
        axes.set_xticks(range(len(names)), short, parse_math=False, rotation=90 * (max(map(len, short)) > 3))
        axes.set_yticks(range(len(names)), short, parse_math=False)
        for row, column in np.argwhere(matrix):
            color = "white" if matrix[row, column] > matrix.max() / 2 else "black"
            axes.text(column, row, str(matrix[row, column]), ha="center", va="center", color=color, size=8)
    return figure
