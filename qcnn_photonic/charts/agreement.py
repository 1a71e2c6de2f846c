"""A chip's measured probabilities against the simulator's."""

import numpy as np
from matplotlib.figure import Figure

from .style import COLUMN, new_figure, styled, title

_MOST_DOTS, _MOST_BARS = 20_000, 60


@styled
def agreement(simulated: np.ndarray, measured: np.ndarray, errors: np.ndarray, heading: str) -> Figure:
    """A dot for each outcome of each image, from three (images, outcomes) arrays. Of many dots, it takes a sample.

    Error bars on every dot would hide each other, so a few have them, which are spread evenly along the axis.
    """
    drawn = np.random.default_rng(0).permutation(simulated.size)[:_MOST_DOTS]
    x, y, errors = (each.ravel()[drawn] for each in (simulated, measured, errors))
    # The choice depends on the simulated values alone, so it favours neither good dots nor bad ones.
    barred = np.unique(np.abs(x - np.linspace(x.min(), x.max(), _MOST_BARS)[:, None]).argmin(1))
    figure = new_figure(COLUMN, COLUMN + 0.45)
    axes = figure.add_subplot(xlabel="simulated probability", ylabel="measured probability", aspect="equal")
    title(figure, heading, 56)
    axes.axline((0, 0), slope=1, color="black", linewidth=0.6)
    dots = "one outcome of one image"
    axes.plot(x, y, ".", color="0.55", alpha=0.6, markeredgewidth=0, rasterized=True, label=dots)
    bars = f"{len(barred)} such dots, ± one standard error"
    axes.errorbar(x[barred], y[barred], errors[barred], fmt="o", markersize=2, elinewidth=0.6, capsize=0, label=bars)
    ends = min(axes.get_xlim()[0], axes.get_ylim()[0]), max(axes.get_xlim()[1], axes.get_ylim()[1])
    axes.set(xlim=ends, ylim=ends)
    axes.legend(loc="upper left", fontsize=7, borderaxespad=0.1)
    return figure
