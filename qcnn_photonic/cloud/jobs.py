"""The life of one job: sent, collected, and what the user can do when it goes wrong."""

import re
import shlex
import uuid
import warnings
from collections.abc import Sequence
from contextlib import suppress

from ..chip.circuit import Circuit
from ..errors import InputError, argument
from . import budgets
from .connection import Connection, NotFound, is_job_id
from .errors import BrokenChipError, CloudError, JobError, UncertainSubmission
from .journal import Journal
from .keys import server_name
from .platform import Platform
from .records import RUNNING, STOPPED, Job, Order
from .replies import Status, decode, is_error_text

_UNFINISHED = ("waiting", "running", "suspended", "cancel_requested")


def command(journal: Journal, words: str) -> str:
    return f"`qcnn-photonic jobs {words} --journal {shlex.quote(str(journal.path))}`"


def uncertain(journal: Journal, name: str, cause: str = "no reply gave its id") -> CloudError:
    return UncertainSubmission(
        f"Job {name} was sent, and it is not known whether it exists ({cause}). Sending it again could pay twice. "
        f"Look for that name on Quandela Cloud. If it is there, run {command(journal, f'adopt {name} JOB_ID')}. "
        f"If not, run {command(journal, f'discard {name}')}."
    )


def stopped(journal: Journal, job: Job) -> CloudError:
    return JobError(
        f"Job {job.name} (id {job.job_id}) {'failed' if job.state == 'failed' else 'was canceled'}: "
        f"{job.message or 'no reason given'}. To buy its unfinished settings again, run "
        f"{command(journal, f'discard {job.name}')} first."
    )


def broken(journal: Journal, job: Job) -> CloudError:
    fit = "lie" if job.mesh_error is None else f"fit a mesh error of {job.mesh_error:.2f}, and so lie"
    fault = f"{fit} close to noise. A working chip is below 0.7"
    if job.indistinguishability is not None:
        fault = f"fit an indistinguishability of {job.indistinguishability:.2f}, so its source has collapsed"
    running = f" {left_running(journal)}" if journal.jobs(*RUNNING) else ""
    return BrokenChipError(
        f"{job.platform} seems to be broken: the counts of job {job.name} (id {job.job_id}) {fault}. Nothing more was "
        "bought, and the counts stay in the journal unused. To buy their settings again once the chip works, run "
        f"{command(journal, f'discard {job.name}')}. To use them and carry on, pass "
        f"{argument('accept_broken', True)}.{running}"
    )


def left_running(journal: Journal) -> str:
    running = [f"{job.name} (id {job.job_id})" for job in journal.jobs(*RUNNING)]
    unsure = [f" {uncertain(journal, job.name)}" for job in journal.jobs("uncertain")]
    return (
        f"Jobs still queued or running: {', '.join(running) or 'none'}. Run the same command again to resume, "
        f"or stop a job with {command(journal, 'cancel NAME')}.{''.join(unsure)}"
    )


def send(journal: Journal, connection: Connection, platform: Platform, circuit: Circuit, order: Order) -> str:
    """Create one job, and return its name. The intent is on disk before the request leaves."""
    name = f"qcnn-{uuid.uuid4().hex[:16]}"  # The service takes 50 characters at most.
    body = platform.encode(name, circuit, order)
    figures = {"calibration": platform.calibration, "noise": platform.hardware.noise.model_dump_json()}
    usage = budgets.usage_before(connection)
    journal.intend(name, order, platform=platform.name, url=connection.url, modes=circuit.modes, usage=usage, **figures)
    try:
        job_id = connection.create(body)
    except UncertainSubmission as error:
        raise uncertain(journal, name, str(error)) from None
    except CloudError:
        journal.withdraw(name)
        raise
    journal.mark(name, "pending", was=["uncertain"], job_id=job_id)
    return name


def collect(journal: Journal, connection: Connection, name: str) -> str:
    """Poll a job once, store its results if it has ended, and return its status on the platform."""
    job_id = str(journal.job(name).job_id)
    try:
        return _collect(journal, connection, name, job_id)
    except NotFound:
        problem = "the platform no longer has them"
    except ValueError as error:
        problem = str(error)
    raise JobError(
        f"The results of job {name} (id {job_id}) were not stored: {problem}. Run again to fetch them again, "
        f"or give them up with {command(journal, f'discard {name}')}."
    )


def _collect(journal: Journal, connection: Connection, name: str, job_id: str) -> str:
    status = connection.status(job_id)
    word = status.status.lower()
    if word == "cancel_requested" and not _out_of_time(status):
        journal.mark(name, "canceling", was=["pending"])
    if word in _UNFINISHED:
        return word
    if word not in ("completed", "canceled", "error"):
        raise ValueError(f"its 'status' is '{connection.quote(status.status)}', which this release does not know")
    (job, order, results), message = journal.stored(name), status.status_message or status.failure_code or ""
    if word == "error":  # Whatever counts it has are not to be trusted, and it may be billed in full.
        with suppress(CloudError):
            if not message and is_error_text(reason := connection.results(job_id, expected=False) or ""):
                message = reason
        journal.settle(name, "failed", results, job.shots, connection.quote(message), status.duration)
        return word
    text, message = connection.results(job_id, expected=word == "completed"), connection.quote(message)
    if word == "completed" or not is_error_text(text or ""):
        results = decode(text, order, job.modes, job.read_noise(), word == "completed")
    held = results.held(order)
    whole = held == order.samples
    if whole.all() or word == "completed":
        state = "done"
    elif job.state == "canceling" or not _out_of_time(status):
        state = "canceled"
    elif whole.any():
        state = "cut off"
    else:
        state = "failed"
        message = f"it was cut off before it finished one setting; lower {argument('samples')} ({message})"
    shots = results.shots.sum()
    if not held[~whole].any():  # No row reports the shots of the setting that was running, so it counts in full.
        shots += order.shots[~whole][:1].sum()
    if lowered := state == "done" and not whole.all():
        message = f"its shots were lowered, and it has {held.sum():,} of {order.samples.sum():,} samples"
    journal.settle(name, state, results, int(shots), message, status.duration)
    if lowered:
        rest = command(journal, f"discard {name}")
        warnings.warn(f"Job {name} is used as it is: {message}. To buy the rest, run {rest}.", stacklevel=1)
    return word


def _out_of_time(status: Status) -> bool:
    """Whether the platform says that it stopped a job at the time limit.

    A user's cancel has the same status, and a duration cannot tell them apart, since a limit is the account's own.
    In doubt it was the user's, which buys nothing.
    """
    words = f"{status.failure_code or ''} {status.status_message or ''}"
    return re.search(r"\bmax(imum)? duration\b", words, re.I) is not None


def collect_pending(journal: Journal, name: str | None = None, token: str | None = None) -> list[Job]:
    """Poll the named job, or else every pending one, and store the results of those that have ended."""
    with journal.locked():
        pending = journal.jobs(*RUNNING) if name is None else [_in_state(journal, name, RUNNING)]
        for job in pending:
            connection = Connection(job.platform, token, job.url)
            collect(journal, connection, job.name)
            budgets.read_charges(journal, connection)
    return [journal.job(job.name) for job in pending]


def cancel(journal: Journal, name: str, token: str | None = None) -> None:
    """Ask the platform to stop a job. The next run collects what it finished."""
    job = _in_state(journal, name, RUNNING)
    connection = Connection(job.platform, token, job.url)
    journal.mark(job.name, "canceling", was=RUNNING)
    connection.cancel(str(job.job_id))


def adopt(journal: Journal, name: str, job_id: str, token: str | None = None) -> None:
    """Give an uncertain submission the id that it has on the platform, or correct that id."""
    with journal.locked():
        job = _in_state(journal, name, ("uncertain", "pending"))
        if not is_job_id(job_id):
            raise InputError(f"Expected a job id as the platform shows it; got {job_id!r}.")
        others = (other for other in journal.jobs() if other.job_id == job_id and other != job)
        if any(server_name(other.url) == server_name(job.url) for other in others):
            raise InputError(f"The id {job_id} belongs to another job of this journal. Look for the name {job.name}.")
        try:
            Connection(job.platform, token, job.url).status(job_id)
        except NotFound:
            raise InputError(f"{job.url} has no job with the id {job_id}. Look for the name {job.name}.") from None
        journal.mark(job.name, "pending", was=[job.state], job_id=job_id)


def discard(journal: Journal, name: str, token: str | None = None) -> None:
    """Allow a job's unfinished settings to be bought again. Its finished ones are kept, unless it is broken."""
    with journal.locked():
        job, order, results = journal.stored(journal.job(name).name)
        lowered = job.state == "done" and (results.held(order) < order.samples).any()
        states = [job.state] if job.broken or lowered else ["uncertain", *RUNNING, *STOPPED]
        job = _in_state(journal, name, states)
        if job.state in RUNNING:
            connection = Connection(job.platform, token, job.url)
            with suppress(JobError):  # Its results are unusable, which is why it is being discarded.
                if collect(journal, connection, job.name) in _UNFINISHED:
                    raise InputError(f"Job {job.name} is still running. Cancel it first, and wait for it to stop.")
        journal.mark(job.name, "discarded", was=states)


def _in_state(journal: Journal, name: str, states: Sequence[str]) -> Job:
    job = journal.job(name)
    if job.state not in states:
        raise InputError(f"Expected a job that is {' or '.join(states)}; {job.name} is {job.state}.")
    return job
