"""Learning curves, of one training run and of several seeds."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullLocator

from .style import PAGE, Rows, column, grouped, new_figure, styled


@styled
def learning_curves(race: Sequence[Sequence[float]], final: Sequence[float], validation: Sequence[Any]) -> Figure:
    """The curves of one run, from the fields of its `History`."""
    figure = new_figure(PAGE, 4)
    axes = figure.add_subplot(xlabel="step", ylabel="loss", yscale="log", title="Training")
    # Plain numbers: typesetting powers of ten would take as long as the rest of the picture.
    axes.yaxis.set(major_locator=LogLocator(subs=(1, 2, 3, 5)), major_formatter="{x:g}", minor_locator=NullLocator())
    if race:
        axes.plot(race, color="0.6", linewidth=0.5)[0].set_label("restarts, racing")
    axes.plot(len(race) + np.arange(len(final)), final, linewidth=0.8, label="training batch")
    if validation:
        steps, losses, accuracies = np.transpose(validation)
        axes.plot(len(race) + steps - 1, losses, "o-", color="C1", markersize=3, label="validation")
        right = axes.twinx()
        right.plot(len(race) + steps - 1, 100 * accuracies, "s--", color="C2", markersize=3)
        right.set_ylabel("validation accuracy, %", color="C2")
    axes.legend(loc="center right" if validation else "upper right")
    return figure


@styled
def seed_curves(table: Rows) -> Figure:
    """The curves in the table of the seeds study, with their mean."""
    figure = new_figure(PAGE, 2.4)
    losses, accuracies = figure.subplots(1, 2)
    runs = list(grouped(table, "seed").values())
    steps = column(runs[0], "step")
    for axes, name, scale, colour in (
        (losses, "training_loss", 1, "C0"),
        (losses, "validation_loss", 1, "C1"),
        (accuracies, "validation_accuracy", 100, "C1"),
    ):
        curves = scale * np.array([column(rows, name) for rows in runs])
        axes.plot(steps, curves.T, color=colour, alpha=0.3, linewidth=0.5)
        axes.plot(steps, curves.mean(0), color=colour, label=name.split("_")[0])
    name, where = ("chip_accuracy", "test, virtual chip") if "chip_accuracy" in table[0] else ("test_accuracy", "test")
    test = 100 * np.array([rows[0][name] for rows in runs])
    label = f"{where}: {test.mean():.1f} ± {test.std(ddof=1):.1f}%"
    accuracies.errorbar(steps[-1], test.mean(), test.std(ddof=1), fmt="o", color="k", capsize=2, label=label)
    losses.set(xlabel="step", ylabel=f"loss, {len(runs)} seeds")
    accuracies.set(xlabel="step", ylabel="accuracy, %")
    losses.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2)
    accuracies.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, columnspacing=1)
    return figure
