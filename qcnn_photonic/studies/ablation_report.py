"""The table of an ablation as plain sentences, and as LaTeX."""

from collections.abc import Iterator
from typing import Any

from .runs import Table

_LACKS = {
    "distinguishable": ("two-photon interference", "distinguishable photons"),
    "frozen": ("training the optics", "random, untrained angles"),
    "no conv": ("the conv", "no convolution"),
    "no pool": ("pooling", "no pooling"),
    "no injection": ("reinjection", "a pool that injects no photon"),
    "one mesh": ("a mesh per click", "one dense mesh for all clicks"),
    "host only": ("the photonic circuit", "logistic regression on the amplitudes that the host loads"),
}
"""For each variant that lacks a part of the model: that part, and what the variant has instead."""

_RIVALS = {
    "linear": "logistic regression",
    "mlp": "a classical network of about the model's size",
    "quadratic": "a quadratic kernel machine",
    "cnn": "a small CNN",
}

_MEANINGS = {name: instead for name, (_, instead) in _LACKS.items()} | _RIVALS

HEADER = ("Variant", "Parameters", "Settings", "Accuracy", "Balanced", "Macro-F1", "Difference", "95% interval")

_LATEX = {c: f"\\{c}" for c in "#$%&_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "×": r"$\times$",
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
    name, verdict = row["variant"], row["verdict"]
    if name in _RIVALS:
        subject, wins, loses = "the model", f"beats {_RIVALS[name]}", f"loses to {_RIVALS[name]}"
    else:
        subject, wins, loses = _LACKS[name][0], "helps", "hurts"
    if verdict == "cannot tell":
        claim = f"These runs cannot tell whether {subject} {wins}"
    else:
        claim = f"{subject.capitalize()} {wins if verdict == 'worse' else loses}"
    difference, low, high = (_points(row[column]) for column in ("difference", "low", "high"))
    change = f"{difference} points from the model, with a 95% interval of {low} to {high}"
    return f'{claim}: "{name}" scores {row["accuracy"]:.1%}, which is {change}. {row["note"]}'.rstrip()


def _caption(table: Table, data_name: str) -> str:
    """All that a reader needs in order to understand the table without the paper's text."""
    model, *variants = table
    parts = [
        f"Ablation of {model['network']}{f', for {data_name},' if data_name else ''} on the {model['scored_on']}, "
        f"not on hardware. Each row is the mean of {model['runs']} runs on the same splits and seeds, which test "
        f"{model['images']:,} different images. The photonic networks take {model['steps']:,} training steps. "
        "Settings are the most that one image needs. Scores are in percent, and differences from the model in points.",
        model["note"],
    ]
    for row in variants:
        meaning = "left out" if row["accuracy"] is None else _MEANINGS[row["variant"]]
        parts += [f"{row['variant'].capitalize()}: {meaning}.", row["note"]]
    return " ".join(filter(None, parts))


def latex(table: Table, data_name: str = "") -> str:
    """The table of an ablation for a paper, with the label `tab:ablation`. It needs the booktabs package.

    Args:
        table: What `ablation` returned.
        data_name: What the caption calls the data.
    """
    lines = [
        r"\begin{table*}",
        r"\centering",
        rf"\caption{{{_escaped(_caption(table, data_name))}}}",
        r"\label{tab:ablation}",
        r"\begin{tabular}{lrrrrrrc}",
        r"\toprule",
        " & ".join(map(_escaped, HEADER)) + r" \\",
        r"\midrule",
        *(" & ".join([name, *(cell.replace("-", "$-$") for cell in rest)]) + r" \\" for name, *rest in cells(table)),
        r"\bottomrule",
        r"\end{tabular}",
        r"\end{table*}",
    ]
    return "\n".join(lines) + "\n"


def cells(table: Table) -> Iterator[list[str]]:
    """The text under each of `HEADER`, for each variant that ran. Scores are in percent, and differences in points."""
    for row in (row for row in table if row["accuracy"] is not None):
        scores = [f"{100 * row[name]:.1f}" for name in ("accuracy", "balanced_accuracy", "macro_f1")]
        change = ["", ""]
        if row["difference"] is not None:
            change = [_points(row["difference"]), f"[{_points(row['low'])}, {_points(row['high'])}]"]
        yield [row["variant"], f"{row['parameters']:,}", f"{row['settings']:,}", *scores, *change]


def _points(fraction: float) -> str:
    return f"{100 * fraction:+.1f}"


def _escaped(text: str) -> str:
    """Text that LaTeX prints as it is, on one line. A chip's name is the user's."""
    return "".join(_LATEX.get(each, each) if each.isprintable() else " " for each in text)
