"""`jobs`: looking at a journal, and resolving what a run cannot decide alone."""

import json
from pathlib import Path
from typing import Annotated

import typer

import qcnn_photonic as qp

from .._support.files import check_output, csv_bytes, write_files
from ..errors import InputError, counted
from .command import command
from .inputs import Force
from .messages import Report
from .target import JOURNAL, JournalPath

Name = Annotated[str, typer.Argument(help="The job's name, as `jobs list` shows it, or its id.")]


def _open(path: Path) -> "qp.cloud.journal.Journal":
    return qp.cloud.journal.Journal(path, create=False)


def list_jobs(journal: JournalPath = JOURNAL) -> Report:
    """Show every job as it was last seen, and what they cost."""
    opened = _open(journal)
    jobs, (shots, count), credits = opened.jobs(), opened.spent(), opened.credits()
    records = [j._asdict() | {"calibration": json.loads(j.calibration), "noise": json.loads(j.noise)} for j in jobs]
    lines = [f"{j.name} (id {j.job_id}): {j.message or j.state}" for j in jobs if j.message or j.state == "pending"]
    spent = f"{counted(shots, 'shot')} in {counted(count, 'job')}, or {credits:,.1f} credits (unofficial)"
    return Report(
        {"jobs": records, "shots_spent": shots, "jobs_spent": count, "credits_spent": credits},
        [*lines, f"Spent or pending: {spent}."],
        ["name", "state", "platform", "settings", "seconds", "mesh error", "sent (UTC)"],
        [_cells(job) for job in jobs],
    )


def _cells(job: "qp.cloud.records.Job") -> list[object]:
    state = f"{job.state}, broken" if job.broken else job.state
    seconds = "" if job.duration is None else round(job.duration)
    mesh_error = "" if job.mesh_error is None else f"{job.mesh_error:.2f}"
    return [job.name, state, job.platform, job.settings, seconds, mesh_error, job.sent[:16].replace("T", " ")]


def collect(
    name: Annotated[str | None, typer.Argument(help="One job's name or id. Left out, every pending job.")] = None,
    journal: JournalPath = JOURNAL,
) -> Report:
    """Store the results of pending jobs that have ended. Buys nothing."""
    states = {job.name: job.state for job in qp.cloud.jobs.collect_pending(_open(journal), name)}
    return Report({"states": states}, [f"{job} is {state}." for job, state in states.items()] or ["No job is pending."])


def cancel(name: Name, journal: JournalPath = JOURNAL) -> Report:
    """Stop a job. What it has finished is kept, and the rest is not sent again unless you discard it."""
    qp.cloud.jobs.cancel(_open(journal), name)
    return Report({"canceled": name}, [f"Asked the platform to cancel {name}."])


def adopt(
    name: Name, job_id: Annotated[str, typer.Argument(help="Its id on Quandela Cloud.")], journal: JournalPath = JOURNAL
) -> Report:
    """Say that an uncertain submission does exist."""
    qp.cloud.jobs.adopt(_open(journal), name, job_id)
    return Report({"adopted": name, "job_id": job_id}, [f"Adopted {name}. Run the same command again to collect it."])


def discard(name: Name, journal: JournalPath = JOURNAL) -> Report:
    """Let what an uncertain, failed, canceled or lowered job lacks be bought again, or all of a broken one."""
    opened = _open(journal)
    qp.cloud.jobs.discard(opened, name)
    settings = "its settings again" if opened.job(name).broken else "what it did not finish"
    return Report({"discarded": name}, [f"Discarded {name}. The next run buys {settings}."])


def export(
    out: Annotated[Path, typer.Option(metavar="FILE", help="A .json or .csv file.")],
    journal: JournalPath = JOURNAL,
    force: Force = False,
) -> Report:
    """Write each setting's parameters and raw counts, with its job's id, times and calibration."""
    opened = _open(journal)
    if out.resolve() == opened.path:
        raise InputError(f"{out} is the journal itself. Choose another name for --out.")
    check_output(out, replace=force)
    settings = opened.raw_results()
    if out.suffix.lower() == ".csv":
        rows = ([json.dumps(v) if isinstance(v, dict) else v for v in setting.values()] for setting in settings)
        content = csv_bytes(list(settings[0]) if settings else [], rows)
    else:
        content = json.dumps({"format_version": 4, "settings": settings}).encode()
    write_files({out: content})
    return Report(
        {"file": str(out), "settings": len(settings)}, [f"Wrote {counted(len(settings), 'setting')} to {out}."]
    )


app = typer.Typer(help="List, collect, cancel, adopt, discard or export the jobs in a journal.", rich_markup_mode=None)
app.command("list")(command(list_jobs))
for function in (collect, cancel, adopt, discard, export):
    app.command()(command(function))


@app.callback(invoke_without_command=True)
def _default(
    context: typer.Context, journal: JournalPath = JOURNAL, as_json: Annotated[bool, typer.Option("--json")] = False
) -> None:
    # `jobs` alone lists, and its options also hold when they come before a subcommand.
    if context.invoked_subcommand is None:
        command(list_jobs)(journal=journal, as_json=as_json)
    context.default_map = {str(context.invoked_subcommand): {"journal": journal, "as_json": as_json}}
