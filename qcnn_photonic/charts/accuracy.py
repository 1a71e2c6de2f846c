"""Accuracy against a chip's errors, and against its samples."""

from typing import Any

from matplotlib.figure import Figure

from .style import COLUMN, PAGE, Rows, column, grouped, new_figure, styled

_NAMES = {"indistinguishability": "indistinguishability", "g2": "$g^{(2)}$", "mesh_error": "mesh error"}


@styled
def against_noise(table: Rows) -> Figure:
    """A panel for each error in the table of the noise study."""
    by_error = grouped(table, "error")
    whole = {row["chip"]: row for row in by_error.pop("all", [])}
    chips = sorted({row["chip"] for row in table} - {""})
    figure = new_figure(PAGE if len(by_error) == len(_NAMES) else COLUMN, 2.7)
    panels = figure.subplots(1, len(by_error), sharey=True, squeeze=False)[0]
    for axes, (error, rows) in zip(panels, by_error.items(), strict=True):
        _accuracy(axes, rows, "value")
        axes.set_xlabel(_NAMES[error])
        for row in (row for row in rows if row["chip"]):
            name, style = row["chip"], {"color": f"C{chips.index(row['chip'])}"}
            axes.axvline(
                row["value"], linestyle=("--", ":")[chips.index(name) % 2], label=f"{name.title()}'s value", **style
            )
            if name in whole:
                label = f"virtual {name.title()}, all its errors"
                axes.errorbar(
                    row["value"],
                    100 * whole[name]["accuracy"],
                    100 * whole[name]["spread"],
                    fmt="*",
                    markersize=7,
                    zorder=3,
                    label=label,
                    **style,
                )
    panels[0].set_ylabel(f"accuracy on {table[0]['images']:,} images, %")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=len(panels))
    return figure


@styled
def against_samples(table: Rows) -> Figure:
    """The accuracy and the cost in the table of the samples study."""
    figure = new_figure(COLUMN, 3.2)
    top, bottom = figure.subplots(2, sharex=True, height_ratios=(3, 2))
    first = table[0]
    _accuracy(top, table, "samples")
    top.set_title(f"Virtual {first['chip'].title()}, {first['lowering']}", parse_math=False)
    top.set(xscale="log", ylabel="accuracy, %")
    bottom.plot(column(table, "samples"), column(table, "jobs"), "s-", label="jobs")
    bottom.plot(column(table, "samples"), column(table, "credits"), "^--", label="credits (unofficial)")
    bottom.set(
        xlabel=f"samples per {first['samples_per']}", ylabel=f"cost of\n{first['images']:,} images", yscale="log"
    )
    bottom.legend()
    return figure


def _accuracy(axes: Any, rows: Rows, against: str) -> None:
    accuracy, spread = 100 * column(rows, "accuracy"), 100 * column(rows, "spread")
    band = 100 * column(rows, "low"), 100 * column(rows, "high")
    axes.fill_between(column(rows, against), *band, color="0.9", linewidth=0, label="95% interval for these images")
    axes.errorbar(column(rows, against), accuracy, spread, fmt="o-", color="k", capsize=2)
