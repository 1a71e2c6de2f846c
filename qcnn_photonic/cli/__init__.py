"""The `qcnn-photonic` command. Commands reach the library through its lazy top level, so that --help is quick."""

import atexit
import gc
import io
import json
import os
import sys
from typing import Annotated

import typer

from . import chip_report, export, info, job_commands, plan, score, studies, submit, train
from .command import GroupedHelp, command

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
for function in (
    train.train,
    score.evaluate,
    score.predict,
    info.info,
    export.export,
    chip_report.analyse,
    plan.plan,
    submit.submit,
    submit.emulate,
    studies.design,
    studies.study,
    studies.reproduce,
):
    app.command(cls=GroupedHelp)(command(function))
app.add_typer(job_commands.app, name="jobs")


@app.callback(invoke_without_command=True)
def _about(version: Annotated[bool, typer.Option("--version", help="Show the version and exit.")] = False) -> None:
    """Train photonic networks, export their circuits, and run them on Quandela QPUs. Start with `train digits`."""
    if version:
        from importlib import metadata

        print(f"qcnn-photonic {metadata.version('qcnn-photonic')}")
        raise typer.Exit


def main() -> None:
    os.environ["MPLBACKEND"] = "agg"  # Charts only go to files, and the one that Jupyter sets may not be installed.
    # Idle threads would otherwise spin, and slow every other process. The libraries read these when imported.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Importing torch makes a million objects that never become garbage. Walking them takes half a second.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="qcnn-photonic")
    except SystemExit as stop:
        if stop.code == 2 and "--json" in sys.argv:
            print(json.dumps({"error": "The arguments are wrong. The reason is on stderr.", "type": "UsageError"}))
        raise
