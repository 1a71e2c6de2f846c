"""A chip's measured probabilities against the simulator's."""

import numpy as np
from matplotlib.figure import Figure

from .style import COLUMN, new_figure, styled

_MOST_DOTS = 20_000


@styled
def agreement(simulated: np.ndarray, measured: np.ndarray, title: str) -> Figure:
    """A dot for each outcome of each image, from two (images, outcomes) arrays. Of many images, it takes a sample."""
    every = 1 + len(simulated) // (1 + _MOST_DOTS // simulated.shape[1])
    figure = new_figure(COLUMN, COLUMN)
    axes = figure.add_subplot(xlabel="simulated probability", ylabel="measured probability", aspect="equal")
    axes.set_title(title, parse_math=False)
    axes.axline((0, 0), slope=1, color="black", linewidth=0.8)
    axes.plot(simulated[::every].ravel(), measured[::every].ravel(), ".", alpha=0.4, markeredgewidth=0, rasterized=True)
    ends = min(axes.get_xlim()[0], axes.get_ylim()[0]), max(axes.get_xlim()[1], axes.get_ylim()[1])
    axes.set(xlim=ends, ylim=ends)
    return figure
