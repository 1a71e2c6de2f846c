"""The table of an ablation as plain sentences, and as LaTeX."""

from .._support.display import View
from .table import Row, Table, adds_to_accuracy

_VARIANTS = {
    "distinguishable": ("distinguishable photons", "two-photon interference"),
    "frozen": ("random, untrained angles", "training the optics"),
    "no conv": ("no convolution", "the conv"),
    "no pool": ("no pooling", "pooling"),
    "no injection": ("a pool that injects no photon", "reinjection"),
    "one mesh": ("one dense mesh for all clicks", "a mesh per click"),
    "host only": ("logistic regression on the amplitudes that the host loads", "the photonic circuit"),
    "linear": ("logistic regression", None),
    "mlp": ("a classical network of about the model's size", None),
    "quadratic": ("a quadratic kernel machine", None),
    "cnn": ("a small CNN", None),
    "fourier": ("logistic regression on as many random Fourier features as the model has outcomes", None),
}
"""What each variant is, and the part of the model that it lacks, unless it is a classical rival."""

_HEADER = ["Variant", "Parameters", "Settings", "Accuracy", "Balanced", "Macro-F1", "Difference", "95% interval"]

_LATEX = {c: f"\\{c}" for c in "#$%&_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "×": r"$\times$",
}


class Ablation(Table):
    """The rows of an ablation. It shows the variants that ran, with scores in percent and differences in points."""

    def _view(self, whole: bool = False) -> View:
        model, cells, count = self[0], [], 3 if whole or adds_to_accuracy([self[0], *_variants(self)]) else 1
        for row in (model, *_variants(self)):
            scores = [f"{100 * row[name]:.1f}" for name in ("accuracy", "balanced_accuracy", "macro_f1")[:count]]
            change = ["", ""] if row is model else [_points(row)[0], "[{1}, {2}]".format(*_points(row))]
            cells.append([row["variant"], f"{row['parameters']:,}", f"{row['settings']:,}", *scores, *change])
        method = f"Means of {model['runs']} runs on the {model['scored_on']}, which test {model['images']:,} images."
        return View(_HEADER[: 3 + count] + _HEADER[-2:], cells, [method, model["note"]])


def sentences(table: list[Row]) -> list[str]:
    """For each variant of an ablation that ran, one sentence: it helps, it hurts, or these runs cannot tell.

    Args:
        table: What `ablation` returned.
    """
    return [_sentence(row) for row in _variants(table)]


def _variants(table: list[Row]) -> list[Row]:
    return [row for row in table if row["difference"] is not None]


def _sentence(row: Row) -> str:
    name, verdict = row["variant"], row["verdict"]
    rival, part = _VARIANTS[name]
    subject, wins, loses = (part, "helps", "hurts") if part else ("the model", f"beats {rival}", f"loses to {rival}")
    if verdict == "cannot tell":
        claim = f"These runs cannot tell whether {subject} {wins}"
    else:
        claim = f"{subject.capitalize()} {wins if verdict == 'worse' else loses}"
    change = "{} points from the model, with a 95% interval of {} to {}".format(*_points(row))
    return f'{claim}: "{name}" scores {row["accuracy"]:.1%}, which is {change}. {row["note"]}'.rstrip()


def _caption(table: list[Row], data_name: str) -> str:
    """All that a reader needs in order to understand the table without the paper's text."""
    model = table[0]
    parts = [
        f"Ablation of {model['network']}{f', for {data_name},' if data_name else ''} on the {model['scored_on']}, "
        f"not on hardware. Each row is the mean of {model['runs']} runs on the same splits and seeds, which test "
        f"{model['images']:,} different images. The photonic networks take {model['steps']:,} training steps. "
        "Settings are the most that one image needs. Scores are in percent, and differences from the model in points.",
        model["note"],
    ]
    for row in _variants(table):
        name = row["variant"]
        title = name.upper() if name in ("mlp", "cnn") else name.capitalize()
        parts += [f"{title}: {_VARIANTS[name][0]}.", row["note"]]
    return " ".join(filter(None, parts))


def latex(table: list[Row], data_name: str = "") -> str:
    """The table of an ablation for a paper, with the label `tab:ablation`. It needs the booktabs package.

    Args:
        table: What `ablation` returned.
        data_name: What the caption calls the data.
    """
    header, cells, _ = Ablation(table)._view(whole=True)
    lines = [
        r"\begin{table*}",
        r"\centering",
        rf"\caption{{{_escaped(_caption(table, data_name))}}}",
        r"\label{tab:ablation}",
        r"\begin{tabular}{lrrrrrrc}",
        r"\toprule",
        " & ".join(map(_escaped, header)) + r" \\",
        r"\midrule",
        *(" & ".join(map(str, row)).replace("-", "$-$") + r" \\" for row in cells),
        r"\bottomrule",
        r"\end{tabular}",
        r"\end{table*}",
    ]
    return "\n".join(lines) + "\n"


def _points(row: Row) -> list[str]:
    """The difference and the ends of its interval, in points."""
    return [f"{100 * row[name]:+.1f}" for name in ("difference", "low", "high")]


def _escaped(text: str) -> str:
    """Text that LaTeX prints as it is, on one line. A chip's name is the user's."""
    return "".join(_LATEX.get(each, each) if each.isprintable() else " " for each in text)
