"""Images as they are after each stage."""

import numpy as np
from matplotlib.figure import Figure

from .lettering import legible
from .style import PAGE, Rows, column, grouped, new_figure, styled


@styled
def stage_maps(table: Rows) -> Figure:
    """A row of maps for each image in the table of the features study."""
    images = [grouped(rows, "stage") for rows in grouped(table, "image").values()]
    cell = min(1.1, (PAGE - 0.6) / len(images[0]))
    figure = new_figure(cell * len(images[0]) + 0.6, cell * len(images) + 0.2)
    grid = figure.subplots(len(images), len(images[0]), squeeze=False, subplot_kw={"xticks": [], "yticks": []})
    names, lettering = legible([stages["input"][0]["label"] for stages in images], 14)
    for panels, stages, name in zip(grid, images, names, strict=True):
        for axes, (stage, rows) in zip(panels, stages.items(), strict=True):
            chances = column(rows, "probability").reshape(rows[-1]["row"] + 1, -1)
            # Amplitudes are what a picture of the image shows, so the input looks like itself.
            axes.imshow(np.sqrt(chances.clip(min=0)), cmap="Greys", vmin=0, aspect="auto")
            axes.set_box_aspect(1)
            axes.spines[:].set_visible(True)
            if stages is images[0]:
                axes.set_title(stage)
        panels[0].set_ylabel(name, **lettering)
    scale = figure.colorbar(axes.images[0], ax=grid, ticks=axes.images[0].get_clim(), aspect=40, label="√probability")
    scale.set_ticklabels(["0", "largest"])
    return figure
