"""The `qcnn-photonic` command. Commands import torch and Perceval when they run, so that --help is quick."""

import atexit
import gc
import io
import json
import os
import sys

import typer

from . import analyse, export, info, job_commands, plan, reproduce, score, studies, submit, train
from .command import command

app = typer.Typer(
    help="Train photonic quantum convolutional networks, export their circuits, and run them on Quandela QPUs.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for function in (
    train.train,
    score.evaluate,
    score.predict,
    info.info,
    export.export,
    analyse.analyse,
    plan.plan,
    submit.submit,
    submit.emulate,
    studies.design,
    studies.study,
    reproduce.reproduce,
):
    app.command()(command(function))
app.add_typer(job_commands.app, name="jobs")


def main() -> None:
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
