"""A trained network at a glance: one input on its way through, the learning curves, and the accuracy."""

from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from .learning import learning_curves
from .lettering import legible
from .style import PAGE, new_figure, styled


@styled
def network_chart(
    features: Sequence[dict[str, Any]], chances: Mapping[str, float], history: Any, scores: Mapping[str, float]
) -> Figure:
    """Draw one input's table from `studies.features` and its classes' `chances`, above a `History` and accuracies."""
    figure = new_figure(PAGE, 4.5)
    top, bottom = figure.subfigures(2, hspace=0.08)
    stages = {stage: list(rows) for stage, rows in groupby(features, lambda row: row["stage"])}
    *panels, answer = top.subplots(1, len(stages) + 1)
    top.suptitle("One input, and where its photons are after a stage, on the ideal simulator", size="medium")
    for axes, (stage, rows) in zip(panels, stages.items(), strict=True):
        light = np.reshape([row["probability"] for row in rows], (rows[-1]["row"] + 1, -1))
        axes.imshow(np.sqrt(light.clip(min=0)), cmap="inferno", vmin=0, aspect="auto")
        axes.set(title=stage, xticks=[], yticks=[], box_aspect=1)
    likeliest = sorted(chances, key=chances.__getitem__)[-5:]
    (label, *names), lettering = legible([features[0]["label"], *likeliest], 12)
    panels[0].set_xlabel(f"class {label}", **lettering)
    answer.barh(range(len(names)), [chances[name] for name in likeliest])
    answer.set_yticks(range(len(names)), names, **lettering)
    answer.set(title="readout", xlabel="probability", xlim=(0, 1), box_aspect=1)

    left, right = bottom.subfigures(1, 2)
    learning_curves(history.race, history.final, history.validation, left)
    axes = right.add_subplot(title="test accuracy, %", xlim=(0, 100), ylim=(len(scores), -1), visible=bool(scores))
    axes.bar_label(axes.barh(list(scores), [100 * each for each in scores.values()], 0.6), fmt="%.1f", padding=2)
    return figure
