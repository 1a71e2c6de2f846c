"""The variance of the gradient against the size of the image."""

from matplotlib.figure import Figure

from .style import COLUMN, Rows, column, grouped, new_figure, styled


@styled
def gradient_decay(table: Rows) -> Figure:
    """A line for each stage in the table of the gradients study."""
    figure = new_figure(COLUMN, 2.5)
    axes = figure.add_subplot(
        xlabel="side of the image, pixels", ylabel="variance of the gradient", xscale="log", yscale="log"
    )
    for (stage, rows), marker in zip(grouped(table, "stage").items(), "os^vDP" * 11, strict=False):
        axes.plot(column(rows, "side"), column(rows, "variance"), marker=marker, label=stage)
    sides = list(grouped(table, "side"))
    axes.set_xticks(sides, map(str, sides))
    axes.set_xticks([], minor=True)
    figure.legend(loc="outside upper center", ncols=3)
    return figure
