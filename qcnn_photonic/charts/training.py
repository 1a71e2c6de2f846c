"""The charts of one training run: its learning curves, an input on its way through, and the confusion matrix."""

from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from .style import COLUMN, PAGE, Chart, legible, new_figure, styled

_MOST_IN_A_COLUMN, _MOST_NAMED = 10, 30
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


@styled
def network_chart(
    features: Sequence[dict[str, Any]], chances: Mapping[str, float], history: Any, scores: Mapping[str, float]
) -> Figure:
    """Draw one input's table from `studies.features` and its classes' `chances`, above a `History` and accuracies."""
    figure = new_figure(PAGE, 4.5)
    top, bottom = figure.subfigures(2, hspace=0.08, squeeze=False)[:, 0]
    stages = {stage: list(rows) for stage, rows in groupby(features, lambda row: row["stage"])}
    *panels, answer = top.subplots(1, len(stages) + 1)
    top.suptitle("One input, and where its photons are after a stage, on the ideal simulator", size="medium")
    for axes, (stage, rows) in zip(panels, stages.items(), strict=True):
        light = np.reshape([row["probability"] for row in rows], (rows[-1]["row"] + 1, -1))
        axes.imshow(np.sqrt(light.clip(min=0)), cmap="inferno", vmin=0, aspect="auto")
        axes.set(title=stage, xticks=[], yticks=[], box_aspect=1)
    likeliest = sorted(chances, key=chances.__getitem__)[-5:]
    label, *names = legible([features[0]["label"], *likeliest], 12)
    panels[0].set_xlabel(f"class {label}")
    answer.barh(range(len(names)), [chances[name] for name in likeliest])
    answer.set_yticks(range(len(names)), names)
    answer.set(title="readout", xlabel="probability", xlim=(0, 1), box_aspect=1)

    left, right = bottom.subfigures(1, 2)
    learning_curves(history.race, history.final, history.validation, left)
    axes = right.add_subplot(title="test accuracy, %", xlim=(0, 100), ylim=(len(scores), -1), visible=bool(scores))
    axes.bar_label(axes.barh(list(scores), [100 * each for each in scores.values()], 0.6), fmt="%.1f", padding=2)
    return figure


@styled
def confusion_chart(matrix: np.ndarray, names: Sequence[str]) -> Figure:
    """A (classes, classes) `confusion` matrix of test images on the ideal simulator, in percent of each true class.

    Up to 30 classes, it shows their names and the percentages.
    """
    images = matrix.sum(1)
    percent = np.float32(100) * matrix.astype(np.float32) / np.maximum(images, 1, dtype=np.float32)[:, None]
    shown = legible(names[:_MOST_NAMED], 16)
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
    axes.set_xticks(range(len(names)), shown, **(slanted if max(map(len, shown)) > 2 else {}))
    counted = [f"{name} ({count:,})" for name, count in zip(shown, images, strict=True)]
    axes.set_yticks(range(len(names)), counted)
    axes.set_ylabel("true class (images)")
    for row, column in np.argwhere(matrix):
        share = percent[row, column]
        text, colour = f"{share:.0f}" if share > 0.5 else "<1", "white" if share > 55 else "black"
        axes.text(
            column, row, text, ha="center", va="center", color=colour, size=7 if len(names) > 6 else 8, in_layout=False
        )
    if any("[U+" in name for name in shown):
        figure.supxlabel("The font lacks the characters shown as [U+…]. Set matplotlib's font.family.", size=7)
    return figure
