"""Accuracy against a chip's errors, and against its samples."""

from typing import Any

from matplotlib.figure import Figure

from .lettering import legible
from .style import COLUMN, PAGE, Rows, column, grouped, new_figure, styled

_NAMES = {"indistinguishability": "indistinguishability", "g2": "$g^{(2)}$", "mesh_error": "mesh error"}


@styled
def against_noise(table: Rows) -> Figure:
    """A panel for each error in the table of the noise study."""
    by_error = grouped(table, "error")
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
    _title(figure, f"{_virtual(name, table[0]) if name else 'Simulated'}. The model is not retrained.")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    return figure


@styled
def against_samples(table: Rows) -> Figure:
    """The accuracy and the cost in the table of the samples study."""
    figure = new_figure(COLUMN, 3.6)
    top, bottom = figure.subplots(2, sharex=True, height_ratios=(3, 2))
    first, samples = table[0], column(table, "samples")
    _accuracy(top, table, "samples")
    _title(figure, _virtual(first["chip"], first))
    top.set(xscale="log", ylabel="accuracy, %")
    bottom.plot(samples, column(table, "jobs"), "s-", label="jobs")
    bottom.plot(samples, column(table, "credits"), "^--", label="credits (unofficial)")
    bottom.set_xlabel(f"samples per {first['samples_per']}")
    bottom.set(ylabel=f"cost of\n{first['images']:,} images", yscale="log")
    figure.align_ylabels()
    figure.legend(loc="outside lower center", ncols=3)
    return figure


def _virtual(chip: str, row: dict[str, Any]) -> str:
    return f"Virtual {chip[:1].upper()}{chip[1:]} ({row['lowering']})"


def _title(figure: Figure, text: str) -> None:
    [text], lettering = legible([text], 100)
    figure.suptitle(text, size="medium", **lettering)


def _accuracy(axes: Any, rows: Rows, against: str) -> None:
    """The accuracy in percent, with a band for the draw of the images and bars for that of the virtual chips."""
    accuracy, spread = 100 * column(rows, "accuracy"), 100 * column(rows, "spread")
    band = 100 * column(rows, "low"), 100 * column(rows, "high")
    axes.fill_between(column(rows, against), *band, color="0.9", linewidth=0, label="95% interval")
    axes.errorbar(column(rows, against), accuracy, spread, fmt="o-", color="k")
