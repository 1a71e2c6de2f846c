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
    from ..charts.studies import CHARTS

    if kind not in CHARTS:
        raise InputError(f"Expected the study {', '.join(CHARTS)}; got {brief(kind)}.")
    return CHARTS[kind](table)
