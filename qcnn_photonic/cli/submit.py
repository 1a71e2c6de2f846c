"""`submit` and `emulate`."""

import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from .._support.files import write_files
from ..errors import InputError, counted
from . import messages
from .inputs import Force, Limit, ModelPath, Reading, Source, check_different, check_output, load_model
from .output import Report
from .score import CsvPath, csv_of, table_of
from .target import Target

if TYPE_CHECKING:
    from ..workflows import Comparison

_ROWS_BESIDE_FILE = 10
_SHOWN = ("image", "label", "class", "logit", "logit_error", "flip_chance", "simulator_class")
"""The columns that fit a terminal. The CSV file and --json have the others too."""


def submit(
    path: ModelPath,
    source: Source,
    reading: Reading,
    target: Target,
    limit: Limit = None,
    out: CsvPath = None,
    figure: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Draw measured against simulated probabilities: a .png, .pdf or .svg file."),
    ] = None,
    force: Force = False,
) -> Report:
    """Classify images on Quandela Cloud, and compare the chip with the simulator. Shows the cost and asks first.

    Needs --platform and --credit-budget, and a token in PCVL_CLOUD_TOKEN. Giving the same command again
    collects its jobs, and buys nothing twice.
    """
    import torch

    from ..workflows import compare

    if target.server is None:
        raise InputError("submit needs --platform NAME, such as qpu:belenos, and --credit-budget N.")
    if figure is not None and figure.suffix.lower() not in (".png", ".pdf", ".svg"):
        raise InputError(f"--figure must end in .png, .pdf or .svg; got {figure}.")
    outputs = [file for file in (out, figure) if file is not None]
    check_different(*outputs, target.journal)
    for file in outputs:
        check_output(file, replace=force)
    model = load_model(path)
    selection = reading.to_classify(source, model, limit)
    backend = model.backend = target.cloud(model, selection.data)
    plan = backend.plan(model, torch.from_numpy(selection.data.batch()))
    found = compare(model, selection.data)

    records = found.records()
    columns = [name for name, value in records[0].items() if not isinstance(value, list)]
    files = {} if out is None else {out: csv_of(records, columns)}
    if figure is not None:
        files[figure] = found.figure(backend.title, figure.suffix[1:].lower())
    write_files(files)
    shots, jobs = backend.journal.spent()
    notes = messages.caveats(selection) + messages.counts(backend)
    shown = records if out is None else records[:_ROWS_BESIDE_FILE]
    return Report(
        {"status": "done", "platform": target.platform, "url": target.url}
        | found.as_dict()
        | selection.as_dict()
        | {"samples": backend.samples, "plan": plan.as_dict(), "journal": str(backend.journal.path)}
        | {"shots_spent": shots, "jobs_spent": jobs, "credits_spent": backend.journal.credits()}
        | {"counted_at": backend.counted_at and backend.counted_at.isoformat(), "notes": notes, "predictions": records},
        [
            f"Classified {messages.images(selection)}, on {messages.place(backend, target.server)}.",
            *_findings(found),
            *notes,
            "flip_chance is the chance that the chip's errors and shot noise have changed a class.",
            messages.spending(backend),
            *([] if out is None else [f"Wrote {counted(len(records), 'row')} to {out}."]),
            *([] if figure is None else [f"Wrote {figure}."]),
        ],
        *_table(shown),
    )


def _table(records: list[dict[str, Any]]) -> tuple[list[str], list[list[object]]]:
    """The header and the rows for a terminal, within 100 columns. A long name keeps its end, which tells it apart."""
    header = [name for name in _SHOWN if name in records[0]]
    rows = table_of(records, header)
    for row in rows:
        for place, cell in enumerate(row):
            longest = 14 if header[place] == "image" else 10
            row[place] = cell if len(str(cell)) <= longest else f"…{str(cell)[1 - longest :]}"
    return header, rows


def _findings(found: "Comparison") -> list[str]:
    lines = []
    if found.score is not None and found.simulated_score is not None:
        lines += [
            f"Accuracy {messages.accuracy(found.score)}, against the simulator's {found.simulated_score.accuracy:.2%}.",
            messages.balance(found.score),
        ]
    elif found.data.labels is not None:
        lines.append(
            "There is no accuracy: that takes images that the model was not trained on, each of one of its classes."
        )
    lines.append(
        f"The simulator agrees on {found.agreeing:,} of {len(found.data):,}. "
        f"The mean distance from its probabilities is {found.distances.mean():.3f} in total variation."
    )
    return lines + messages.fitted(found.measured.fits)


def emulate(
    hardware: Annotated[str, typer.Option(metavar="NAME", help="ideal, ascella, belenos, or a TOML file.")] = "ascella",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free one.")] = 8765,
    efficiencies: Annotated[
        str, typer.Option(help="The output efficiencies to publish: right, wrong or none.")
    ] = "right",
    broken: Annotated[bool, typer.Option("--broken", help="Return counts that are close to noise.")] = False,
    job_seconds: Annotated[int, typer.Option(min=1, help="The time limit for one job.")] = 300,
    seed: Annotated[int | None, typer.Option(min=0, help="Makes the chip's noise repeatable.")] = None,
) -> Report:
    """Serve a stand-in for Quandela Cloud on this machine until Ctrl-C, to rehearse for free."""
    from ..cloud.emulator import Emulator

    stack = ExitStack()
    emulator = stack.enter_context(
        Emulator(hardware, port, job_seconds=job_seconds, seed=seed, efficiencies=efficiencies, broken=broken)
    )

    def serve() -> None:
        with stack, suppress(KeyboardInterrupt):
            while True:
                time.sleep(0.2)

    return Report(
        {"url": emulator.url, "platform": emulator.platform},
        [
            f"Serving. Use --platform {emulator.platform} --url {emulator.url} with a --journal of its own.",
            "Ctrl-C stops it.",
        ],
        then=serve,
    )
