"""The chart of each study, from its table."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from .style import COLUMN, PAGE, legible, new_figure, styled, title
from .training import loss_panels

Rows = list[dict[str, Any]]

_NAMES = {"indistinguishability": "indistinguishability", "g2": "$g^{(2)}$", "mesh_error": "mesh error"}
_MARKS = {"worse": ("C0", "o"), "cannot tell": ("0.45", "s"), "better": ("C1", "D")}
"""The colour and the marker of each verdict."""


@styled
def ablation(table: Rows) -> Figure:
    """The difference in accuracy with its interval, for each variant that has one."""
    model, *others = table
    rows = [row for row in others if row["difference"] is not None]
    figure = new_figure(COLUMN, 1.45 + 0.18 * len(rows))
    axes = figure.add_subplot(xlabel="variant minus model, points of accuracy\n(95% intervals)")
    axes.axvline(0, color="black", linewidth=0.6)
    for verdict, (colour, marker) in _MARKS.items():
        if places := [place for place, row in enumerate(rows) if row["verdict"] == verdict]:
            difference, low, high = (100 * _column(rows, name)[places] for name in ("difference", "low", "high"))
            reach = difference - low, high - difference
            axes.errorbar(difference, places, xerr=reach, fmt=marker, color=colour, label=verdict)
    axes.set_yticks(range(len(rows)), [row["variant"] for row in rows])
    axes.set_ylim(len(rows) - 0.5, -0.5)
    axes.grid(axis="y", color="0.92", linewidth=0.5)
    mean = f"Model: {model['accuracy']:.1%}, the mean of {model['runs']} runs of {model['steps']:,} steps"
    title(figure, f"{mean}\non the {model['scored_on']}", 56)
    figure.legend(loc="outside lower center", ncols=3)
    return figure


@styled
def noise(table: Rows) -> Figure:
    """A panel for each error."""
    by_error = _grouped(table, "error")
    whole = by_error.pop("all", [])
    figure = new_figure(PAGE if len(by_error) > 1 else COLUMN, 2.5)
    panels = figure.subplots(1, len(by_error), sharey=True, squeeze=False)[0]
    for axes, (error, rows) in zip(panels, by_error.items(), strict=True):
        _accuracy(axes, rows, "value")
        axes.set_xlabel(_NAMES[error])
        for row in rows:
            if row["chip"]:
                axes.axvline(row["value"], linestyle="--", color="C1", label="this chip's value")
                for chip in whole:
                    accuracy, spread = 100 * chip["accuracy"], 100 * chip["spread"]
                    label = "with all its errors"
                    axes.errorbar(row["value"], accuracy, spread, fmt="D", color="C1", zorder=3, label=label)
    panels[0].set_ylabel(f"accuracy on {table[0]['images']:,} images, %")
    name = next((row["chip"] for row in table if row["chip"]), None)
    title(figure, f"{_virtual(name, table[0]) if name else 'Simulated'}. The model is not retrained.", 100)
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    return figure


@styled
def samples(table: Rows) -> Figure:
    """The accuracy and the cost."""
    figure = new_figure(COLUMN, 3.6)
    top, bottom = figure.subplots(2, sharex=True, height_ratios=(3, 2))
    first, counts = table[0], _column(table, "samples")
    _accuracy(top, table, "samples")
    title(figure, _virtual(first["chip"], first), 56)
    top.set(xscale="log", ylabel="accuracy, %")
    bottom.plot(counts, _column(table, "jobs"), "s-", label="jobs")
    bottom.plot(counts, _column(table, "credits"), "^--", label="credits (unofficial)")
    bottom.set_xlabel(f"samples per {first['samples_per']}")
    bottom.set(ylabel=f"cost of\n{first['images']:,} images", yscale="log")
    figure.align_ylabels()
    figure.legend(loc="outside lower center", ncols=3)
    return figure


@styled
def seeds(table: Rows) -> Figure:
    """The curves, with their mean."""
    figure, (losses, accuracies) = loss_panels(2)
    runs = list(_grouped(table, "seed").values())
    steps = _column(runs[0], "step")
    for axes, name, scale, colour, label in (
        (losses, "training_loss", 1, "C0", "training"),
        (losses, "validation_loss", 1, "C1", "validation"),
        (accuracies, "validation_accuracy", 100, "C1", None),
    ):
        curves = scale * np.array([_column(rows, name) for rows in runs])
        axes.plot(steps, curves.T, color=colour, alpha=0.3, linewidth=0.5)
        axes.plot(steps, curves.mean(0), color=colour, label=label)
    name, where = ("chip_accuracy", "virtual chip") if "chip_accuracy" in table[0] else ("test_accuracy", "simulator")
    test = 100 * np.array([rows[0][name] for rows in runs])
    label = f"test, {where}:\n{test.mean():.1f} ± {test.std(ddof=1):.1f}%"
    accuracies.errorbar(steps[-1], test.mean(), test.std(ddof=1), fmt="o", color="k", label=label)
    losses.set_ylabel(f"loss, {len(runs)} seeds")
    figure.legend(loc="outside upper center", ncols=3)
    return figure


@styled
def gradients(table: Rows) -> Figure:
    """A line for each stage."""
    figure = new_figure(COLUMN, 2.5)
    axes = figure.add_subplot(
        xlabel="side of the image, pixels", ylabel="variance of the gradient", xscale="log", yscale="log"
    )
    for (stage, rows), marker in zip(_grouped(table, "stage").items(), "os^vDP" * 11, strict=False):
        axes.plot(_column(rows, "side"), _column(rows, "variance"), marker=marker, label=stage)
    sides = list(_grouped(table, "side"))
    axes.set_xticks(sides, map(str, sides))
    axes.set_xticks([], minor=True)
    figure.legend(loc="outside upper center", ncols=3)
    return figure


@styled
def features(table: Rows) -> Figure:
    """A row of maps for each image."""
    images = [_grouped(rows, "stage") for rows in _grouped(table, "image").values()]
    cell = min(1.1, (PAGE - 0.6) / len(images[0]))
    figure = new_figure(cell * len(images[0]) + 0.6, cell * len(images) + 0.2)
    grid = figure.subplots(len(images), len(images[0]), squeeze=False, subplot_kw={"xticks": [], "yticks": []})
    names = legible([stages["input"][0]["label"] for stages in images], 14)
    for panels, stages, name in zip(grid, images, names, strict=True):
        for axes, (stage, rows) in zip(panels, stages.items(), strict=True):
            chances = _column(rows, "probability").reshape(rows[-1]["row"] + 1, -1)
            # Amplitudes are what a picture of the image shows, so the input looks like itself.
            axes.imshow(np.sqrt(chances.clip(min=0)), cmap="Greys", vmin=0, aspect="auto")
            axes.set_box_aspect(1)
            axes.spines[:].set_visible(True)
            if stages is images[0]:
                axes.set_title(stage)
        panels[0].set_ylabel(name)
    scale = figure.colorbar(axes.images[0], ax=grid, ticks=axes.images[0].get_clim(), aspect=40, label="√probability")
    scale.set_ticklabels(["0", "largest"])
    return figure


CHARTS = {chart.__name__: chart for chart in (ablation, noise, samples, seeds, gradients, features)}


def _virtual(chip: str, row: dict[str, Any]) -> str:
    return f"Virtual {chip[:1].upper()}{chip[1:]} ({row['lowering']})"


def _accuracy(axes: Any, rows: Rows, against: str) -> None:
    """The accuracy in percent, with a band for the draw of the images and bars for that of the virtual chips."""
    accuracy, spread = 100 * _column(rows, "accuracy"), 100 * _column(rows, "spread")
    band = 100 * _column(rows, "low"), 100 * _column(rows, "high")
    axes.fill_between(_column(rows, against), *band, color="0.9", linewidth=0, label="95% interval")
    axes.errorbar(_column(rows, against), accuracy, spread, fmt="o-", color="k")


def _column(rows: Rows, name: str) -> np.ndarray:
    """One column of a table."""
    return np.array([row[name] for row in rows])


def _grouped(rows: Rows, name: str) -> dict[Any, Rows]:
    """The rows for each value of a column, in the order in which the values first occur."""
    groups: dict[Any, Rows] = {}
    for row in rows:
        groups.setdefault(row[name], []).append(row)
    return groups
