"""How far each variant of an ablation is from the model."""

from matplotlib.figure import Figure

from .lettering import legible
from .style import COLUMN, Rows, new_figure, styled

_MARKS = {"worse": ("C0", "o"), "cannot tell": ("0.45", "s"), "better": ("C1", "D")}
"""The colour and the marker of each verdict."""


@styled
def differences(table: Rows) -> Figure:
    """The difference in accuracy with its interval, for each variant in the table of the ablation that has one."""
    model, *others = table
    rows = [row for row in others if row["difference"] is not None]
    figure = new_figure(COLUMN, 1.45 + 0.18 * len(rows))
    axes = figure.add_subplot(xlabel="variant minus model, points of accuracy\n(95% intervals)")
    axes.axvline(0, color="black", linewidth=0.6)
    for verdict, (colour, marker) in _MARKS.items():
        label = verdict
        for place, row in enumerate(rows):
            if row["verdict"] == verdict:
                difference, low, high = (100 * row[name] for name in ("difference", "low", "high"))
                reach = [[difference - low], [high - difference]]
                axes.errorbar(difference, place, xerr=reach, fmt=marker, color=colour, label=label)
                label = "_"  # matplotlib leaves such a label out of the legend.
    axes.set_yticks(range(len(rows)), [row["variant"] for row in rows])
    axes.set_ylim(len(rows) - 0.5, -0.5)
    axes.grid(axis="y", color="0.92", linewidth=0.5)
    [where], lettering = legible([model["scored_on"]], 44)
    title = (
        f"Model: {model['accuracy']:.1%}, the mean of {model['runs']} runs of {model['steps']:,} steps\non the {where}"
    )
    figure.suptitle(title, size="medium", **lettering)
    figure.legend(loc="outside lower center", ncols=3)
    return figure
