"""The `reproduce` command, which repeats the paper's experiments."""

from typing import Annotated

import typer

from .output import Report, progress


def reproduce(seeds: Annotated[int, typer.Option(min=1, max=1000, help="Runs for each figure.")] = 5) -> Report:
    """Repeat the paper's three experiments, beside its figures."""
    from .. import reproduction

    with progress("Training", 2 * seeds * len(reproduction.EXPERIMENTS)) as advance:
        results = reproduction.reproduce(seeds, advance)
    columns = ("paper", "quandela", "single_run", "best_of_restarts")
    return Report(
        {"seeds": seeds, "restarts": reproduction.RESTARTS, "experiments": results},
        [
            f"Test accuracy in %: mean ± standard deviation of {seeds} seeds. Training loss picks the best restart.",
            "custom-bas is generated like the paper's set. The other two are the paper's exact data.",
        ],
        ["data", "paper", "Quandela's", "single run", f"best of {reproduction.RESTARTS}"],
        [[r["data"], *(f"{100 * r[c][0]:.1f} ± {100 * r[c][1]:.1f}" for c in columns)] for r in results],
    )
