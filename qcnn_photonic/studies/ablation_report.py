"""The table of an ablation as plain sentences, and as LaTeX."""

from typing import Any

from .runs import Table

_SUBJECTS = {
    "distinguishable": ("two-photon interference", "with distinguishable photons"),
    "frozen": ("training the optics", "with random angles"),
    "no conv": ("the conv", "without it"),
    "no pool": ("pooling", "without it"),
    "no injection": ("reinjection", "without it"),
    "one mesh": ("a mesh per click", "with one mesh"),
    "host only": ("the chip", "with logistic regression on what the host computes"),
    "linear": ("the network, in place of logistic regression,", "with logistic regression"),
    "mlp": ("the network, in place of a classical one of its size,", "with the classical one"),
    "quadratic": ("the network, in place of a quadratic kernel machine,", "with the kernel machine"),
    "cnn": ("the network, in place of a small CNN,", "with the CNN"),
}
"""For each variant, what it takes away from the model, and what it has instead."""

_LATEX = {c: f"\\{c}" for c in "#$%&_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
}


def sentences(table: Table) -> list[str]:
    """For each question of an ablation, one sentence: it helps, it hurts, or these runs cannot tell.

    Args:
        table: What `ablation` returned.
    """
    return [_sentence(row) for row in table[1:]]


def _sentence(row: dict[str, Any]) -> str:
    if row["difference"] is None:
        return f'There is no "{row["variant"]}" variant. {row["note"]}'
    subject, instead = _SUBJECTS[row["variant"]]
    if row["verdict"] == "cannot tell":
        claim = f"These runs cannot tell whether {subject} helps"
    else:
        claim = f"{subject[0].upper()}{subject[1:]} {row['verdict']}"
    difference, low, high = (_points(row[name]) for name in ("difference", "low", "high"))
    change = f"{instead}, accuracy changes by {difference} points (95% interval {low} to {high})"
    return f"{claim}: {change}. {row['note']}".rstrip()


def latex(table: Table) -> str:
    """The table of an ablation for a paper. It needs the booktabs package.

    Args:
        table: What `ablation` returned.
    """
    model = table[0]
    caption = (
        f"Ablation on the {model['scored_on']}, not on hardware. Each row is the mean of {model['runs']} runs on the "
        f"same splits and seeds, which test {model['images']:,} different images. Scores are in percent, and "
        "differences from the model in points."
    )
    notes = [
        f"{row['variant'].capitalize()}: {row['note']}" for row in table if row["note"] and row["accuracy"] is not None
    ]
    lines = [
        r"\begin{table*}",
        r"\centering",
        rf"\caption{{{_escaped(' '.join([caption, *notes]))}}}",
        r"\begin{tabular}{lrrrrrrc}",
        r"\toprule",
        r"Variant & Parameters & Settings & Accuracy & Balanced & Macro-F1 & Difference & 95\% interval \\",
        r"\midrule",
        *(" & ".join(_cells(row)) + r" \\" for row in table if row["accuracy"] is not None),
        r"\bottomrule",
        r"\end{tabular}",
        r"\end{table*}",
        *(f"% {row['variant']}: {_escaped(row['note'])}" for row in table if row["accuracy"] is None),
    ]
    return "\n".join(lines) + "\n"


def _cells(row: dict[str, Any]) -> list[str]:
    scores = [f"{100 * row[name]:.1f}" for name in ("accuracy", "balanced_accuracy", "macro_f1")]
    change = ["", ""]
    if row["difference"] is not None:
        change = [f"${_points(row['difference'])}$", f"$[{_points(row['low'])}, {_points(row['high'])}]$"]
    return [_escaped(row["variant"]), f"{row['parameters']:,}", f"{row['settings']:,}", *scores, *change]


def _points(fraction: float) -> str:
    return f"{100 * fraction:+.1f}"


def _escaped(text: str) -> str:
    """Text that LaTeX prints as it is, on one line. A chip's name is the user's."""
    return "".join(_LATEX.get(each, each) if each.isprintable() else " " for each in text)
