"""The chart of each study."""

from typing import TYPE_CHECKING

from ..errors import InputError, brief
from .runs import Table

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def figure(kind: str, table: Table) -> "Figure":
    """Draw a study.

    Args:
        kind: "ablation", "noise", "samples", "seeds", "gradients" or "features".
        table: What the function of that name returned.

    Returns:
        A matplotlib figure, to change or to save.
    """
    from ..charts import accuracy, differences, gradient_decay, learning, stage_maps

    charts = {
        "ablation": differences.differences,
        "noise": accuracy.against_noise,
        "samples": accuracy.against_samples,
        "seeds": learning.seed_curves,
        "gradients": gradient_decay.gradient_decay,
        "features": stage_maps.stage_maps,
    }
    if kind not in charts:
        raise InputError(f"Expected the study {', '.join(charts)}; got {brief(kind)}.")
    return charts[kind](table)
