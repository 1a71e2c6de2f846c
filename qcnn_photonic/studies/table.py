"""What a study returns, and how it is shown."""

from typing import TYPE_CHECKING, Any

from .._support.display import Shown, View, with_digits
from ..errors import check_choice

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Row = dict[str, Any]

_MOST_SHOWN = 25


class Table(Shown, list[Row]):
    """A list of rows that all have the same columns, of numbers and text. `pandas.DataFrame` takes it as it is."""

    def _view(self) -> View:
        """The first rows. A column that has the same value in every row becomes a remark."""
        first = self[0] if self else {}
        header = [name for name in first if len({row[name] for row in self}) > 1 or len(self) == 1]
        same = [f"{name} {with_digits(own, 4)}" for name, own in first.items() if own and name not in header]
        remarks = [f"In every row: {', '.join(same)}."] if same else []
        remarks += [f"These are the first {_MOST_SHOWN} of {len(self):,} rows."] if len(self) > _MOST_SHOWN else []
        return View(header, [[with_digits(row[name], 4) for name in header] for row in self[:_MOST_SHOWN]], remarks)


def adds_to_accuracy(rows: list[Row], prefix: str = "") -> bool:
    """Whether a balanced accuracy is worth showing: it is a point from the plain one, so the classes' sizes differ."""
    return any(abs(row[f"{prefix}balanced_accuracy"] - row[f"{prefix}accuracy"]) >= 0.01 for row in rows)


def figure(kind: str, table: list[Row]) -> "Figure":
    """Draw a study, as a matplotlib figure to show, to change or to save.

    Args:
        kind: "ablation", "noise", "samples", "seeds", "gradients" or "features".
        table: What the function of that name returned.
    """
    from ..charts.studies import CHARTS

    check_choice("The study", kind, CHARTS)
    return CHARTS[kind](table)
