"""`design`, `study` and `reproduce`."""

import inspect
import statistics
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

from .._support import limits
from .._support.display import progress
from .._support.files import check_output, csv_bytes, write_files
from ..errors import InputError, argument, check_choice, counted
from . import messages
from .inputs import ClassWeight, Device, Force, Limit, ModelPath, Reading, Source, load_model
from .messages import Report, say
from .target import HardwareName, Lowering

KINDS = ("ablation", "noise", "samples", "seeds", "gradients", "features")

Seed = Annotated[int, typer.Option(min=0, max=limits.SEED, help="Makes the result repeatable.")]
Steps = Annotated[int | None, typer.Option(min=1, help="Training steps. The default grows with the data.")]
Workers = Annotated[
    int | None, typer.Option(min=1, max=1024, help="Processes to run in. The default is one per core, or one on a GPU.")
]


@contextmanager
def _running(workers: int | None, device: str) -> Iterator[Callable[[int, int], None]]:
    """Spread the runs over the cores, and show how many are done and the time left."""
    import joblib

    cores = joblib.parallel_config(n_jobs=workers or (-1 if device.lower() == "cpu" else 1))
    try:
        with cores, progress("Runs") as advance:
            yield advance
    except KeyboardInterrupt:
        raise KeyboardInterrupt("Interrupted. The finished runs are kept: give the same command to go on.") from None


def design(
    source: Source,
    out: Annotated[Path, typer.Option(metavar="MODEL", help="The .safetensors file to write.")],
    reading: Reading,
    hardware: HardwareName = None,
    settings: Annotated[
        int | None, typer.Option(min=1, help="The most settings per image on that chip. By default 4.")
    ] = None,
    lowering: Lowering = None,
    steps: Steps = None,
    class_weight: ClassWeight = None,
    seed: Seed = 0,
    workers: Workers = None,
    device: Device = "cpu",
    force: Force = False,
) -> Report:
    """Search image sizes, tiles, stages and lowerings, then train the best network and save it.

    Candidates are ranked on validation images: on the virtual chip with --hardware, and else on the simulator.
    With --class-weight balanced they are ranked by balanced accuracy. --size and --lowering narrow the search.
    """
    from .. import studies

    if settings is not None and hardware is None:
        raise InputError("--settings is for a chip. Pass --hardware too, or leave it out.")
    check_output(out, replace=force)
    keep, first = out.with_name(f"{out.name}.runs"), reading.load(source, None, image_size=(8, 8))

    def load(size: tuple[int, int]) -> Any:
        resized = replace(reading, size=f"{size[0]}x{size[1]}")
        return first if size == first.size else resized.load(source, None, quietly=True)

    with _running(workers, device) as advance:
        found = studies.design(
            first if first.columns else load,
            hardware,
            settings or 4,
            lowering=lowering,
            size=first.size if reading.size else None,
            steps=steps,
            class_weight=class_weight,
            seed=seed,
            device=device,
            keep=keep,
            progress=advance,
        )
    found.model.save(out)
    keep.unlink(missing_ok=True)

    model, test, on_chip, view = found.model, found.test, found.test_on_chip, found.candidates._view()
    facts = {
        "candidates": found.candidates,
        "test_accuracy": test.accuracy,
        "balanced_accuracy": test.balanced_accuracy,
        "majority_share": test.majority_share,
        "frozen_angles_accuracy": found.frozen,
        "logistic_regression_accuracy": found.logistic_regression,
        "validation_images": found.validation_images,
        "greyed": found.greyed,
        "test_images": test.images,
        "class_names": model.class_names,
        "trained_for": messages.trained_for(model),
        "model": str(out),
    }
    lines = [
        *(["The images' colour was turned to grey."] if found.greyed else []),
        *view.remarks,
        f"They were ranked on {counted(found.validation_images, 'validation image')}, and the first trained in full.",
        f"Test accuracy {messages.accuracy(test)} on {counted(test.images, 'held-out image')}, on the ideal simulator.",
        messages.balance(test),
    ]
    if on_chip is not None and (chip := model.trained_for) is not None:
        facts |= {"chip_accuracy": on_chip.accuracy, "chip_interval": on_chip.interval}
        lines.append(f"Accuracy {messages.accuracy(on_chip)} on the virtual {chip.hardware.name} ({chip.lowering}).")
    lines.append(
        f"With frozen angles the same network gets {found.frozen:.2%}{' on that chip' if on_chip else ''}. "
        f"Logistic regression gets {found.logistic_regression:.2%}."
    )
    return Report(facts, [*lines, f"Wrote {out}."], view.header, view.cells)


def study(
    kind: Annotated[str, typer.Argument(metavar="KIND", help=f"One of {', '.join(KINDS)}.")],
    path: ModelPath,
    source: Source,
    out: Annotated[Path, typer.Option(metavar="FOLDER", help="Where to write KIND.csv, KIND.pdf and KIND.png.")],
    reading: Reading,
    hardware: HardwareName = None,
    lowering: Lowering = None,
    limit: Limit = None,
    runs: Annotated[
        int | None, typer.Option(min=2, help="The number of seeds. By default 4, and 5 for ablation.")
    ] = None,
    steps: Steps = None,
    class_weight: ClassWeight = None,
    seed: Seed = 0,
    workers: Workers = None,
    device: Device = "cpu",
    force: Force = False,
) -> Report:
    """Write a table, and a figure for a paper.

    ablation shows what the photons contribute: it retrains the model beside variants and classical baselines, and
    also writes ablation.tex. noise and samples give the accuracy against a chip's errors and against its samples.
    These three take --hardware, --lowering and --limit. seeds trains again from several seeds. It and ablation take
    --runs and --steps. gradients gives their variance against the image's size, and features shows what each stage
    does.
    """
    from .. import studies
    from ..charts.style import file_bytes
    from ..workflows import select

    check_choice("The study", kind := kind.lower(), KINDS)
    function = getattr(studies, kind)
    takes = inspect.signature(function).parameters
    given: dict[str, Any] = {"hardware": hardware, "lowering": lowering, "limit": limit, "runs": runs, "steps": steps}
    options = {name: value for name, value in (given | {"class_weight": class_weight}).items() if value is not None}
    if unused := [name for name in options if name not in takes]:
        raise InputError(f"The study {kind} does not use {argument(unused[0])}. Leave it out.")
    files = {form: out / f"{kind}.{form}" for form in ("csv", "pdf", "png", *(["tex"] if kind == "ablation" else []))}
    for file in files.values():
        check_output(file, replace=force)
    model = load_model(path, device)
    data, keep = reading.load(source, model, labelled=kind not in ("gradients", "features")), out / f"{kind}.runs"
    for note in messages.caveats(select(model, data)) if kind in ("noise", "samples") else ():
        say(note)
    with _running(workers, device) as advance:
        options |= {"keep": keep, "progress": advance} if "keep" in takes else {}
        table = function(model, data, seed=seed, **options)
    figure, (header, cells, lines) = studies.figure(kind, table), table._view()
    contents = {form: file_bytes(figure, form) for form in ("pdf", "png")}
    contents["csv"] = csv_bytes(list(table[0]), [list(row.values()) for row in table])
    facts: dict[str, Any] = {"kind": kind, "table": table, "files": [str(file) for file in files.values()]}
    if kind == "ablation":
        contents["tex"], facts["sentences"] = studies.latex(table, Path(source).name).encode(), studies.sentences(table)
        lines += facts["sentences"]
    write_files({files[form]: content for form, content in contents.items()})
    keep.unlink(missing_ok=True)

    if kind in ("seeds", "features"):  # Their rows are the points of a figure.
        cells, lines = [], []
    for name, where in (("test_accuracy", "ideal simulator"), ("chip_accuracy", "virtual chip")):
        if name in table[0]:
            scores = list({row["seed"]: row[name] for row in table}.values())
            mean, spread = statistics.fmean(scores), statistics.stdev(scores)
            facts |= {name: mean, f"{name}_spread": spread}
            over = f"with a standard deviation of {spread:.2%} over {len(scores)} seeds"
            lines.append(f"Test accuracy on the {where}: {mean:.2%}, {over}.")
    return Report(facts, [*lines, f"Wrote {', '.join(facts['files'])}."], header, cells)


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
