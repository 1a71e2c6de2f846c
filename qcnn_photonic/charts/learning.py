"""The learning curves of one training run."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.ticker import MaxNLocator

from .style import COLUMN, Chart, new_figure, styled

_POINTS = 60
"""A loss is drawn as its means over this many stretches of steps."""


@styled
def learning_curves(race: Sequence[Any], final: Sequence[float], validation: Sequence[Any], on: Any = None) -> Chart:
    """The curves of one run, from the fields of its `History`. They are drawn `on` a subfigure, or on a new figure."""
    figure, panels = loss_panels(2 if validation else 1, on)
    stretch = max((len(race) + len(final)) // _POINTS, 1)
    if race:
        panels[0].plot(*_smoothed(race, stretch, 0), color="0.6", linewidth=0.5)[0].set_label("restarts")
    marker = "o" if len(final) == 1 else None
    panels[0].plot(*_smoothed(final, stretch, len(race)), marker=marker, label="training")
    panels[0].set_ylabel("loss" if stretch == 1 else f"loss, mean of\n{stretch:,} steps")
    if validation:
        steps, losses, accuracies = np.transpose(validation)
        panels[0].plot(len(race) + steps, losses, "o-", color="C1", markersize=2, label="validation")
        panels[1].plot(len(race) + steps, 100 * accuracies, "o-", color="C1", markersize=2)
    figure.legend(loc="outside upper center", ncols=3)
    return figure


def loss_panels(count: int, on: Any = None) -> tuple[Chart, Any]:
    """A panel for the loss, and below it perhaps one for the accuracy."""
    figure = on or new_figure(COLUMN, 1.2 + 1.2 * count)
    panels = figure.subplots(count, sharex=True, squeeze=False)[:, 0]
    panels[-1].set_xlabel("step")
    panels[-1].xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=(1, 2, 5, 10)))
    if count == 2:
        panels[1].set_ylabel("accuracy, %")
    figure.align_ylabels()
    return figure, panels


def _smoothed(losses: Sequence[Any], stretch: int, first: int) -> tuple[np.ndarray, np.ndarray]:
    """The mean step and the mean loss of each stretch, for losses that begin after the step `first`."""
    parts = np.array_split(np.arange(len(losses)), max(len(losses) // stretch, min(len(losses), 2)))
    values = np.asarray(losses)
    return np.array([first + 1 + part.mean() for part in parts]), np.array([values[part].mean(0) for part in parts])
