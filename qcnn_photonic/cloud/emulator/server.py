"""A loopback server that speaks Quandela Cloud's protocol, for rehearsals and tests."""

import json
import socket
import threading
import time
import uuid
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import flask
import numpy as np
from perceval import NoiseModel
from perceval.serialization import serialize
from werkzeug.serving import WSGIRequestHandler, make_server

from ...chip.cost import JOB_SECONDS, job_credits
from ...chip.hardware import Hardware, load_hardware
from ...errors import InputError, argument, brief, check_choice
from .execution import Chip
from .qpu import JobRequest, platform_details, read_request

FAULTS = {"lowered-shots", "partial-row", "maintenance", "slow", "bills-every-shot", "wrong-g2", "collapsed-source"}

_ENDED = ("completed", "error", "canceled")
_TAKES_JOBS = ("running", "available", "maintenance")
_LONGEST_NAME = 50
_BROKEN_MESH_ERROR, _COLLAPSED_SOURCE, _WRONG_G2, _SLOW_SECONDS = 1.5, 0.58, 0.182, 15
_WRONG_SPREAD = 0.3
"""The spread of the logarithms of wrong efficiencies, which is about that of a list that Belenos published."""
_LONGEST_OVERRUN = 1.13
"""Jobs that were cut off at 300 s were recorded with durations of up to 339 s."""


@dataclass
class EmulatedJob:
    name: str
    platform: str
    request: JobRequest
    status: str = "waiting"
    message: str | None = None
    failure_code: str | None = None
    created: float = field(default_factory=time.time)
    rows: list[dict[str, Any]] = field(default_factory=list)
    seconds: float = 0.0
    """The time that the job would have taken on the chip."""
    credits: float = 0.0
    published: NoiseModel | None = None
    """The source's figures that its rows report, which need not be the true ones."""


class _Quiet(WSGIRequestHandler):
    def log_request(self, *args: Any) -> None:
        pass


class Emulator:
    """Serves the platform "qpu:NAME" on loopback, and takes any token. As a context manager it serves from a thread.

    It queues one job at a time, and keeps its jobs in memory. It works out how long a job would take on the chip,
    but does not wait out that time.

    Args:
        hardware: The name of a shipped config, the path of one, or a `Hardware`. All its errors are played.
        port: 0 takes any free one. `url` then says which.
        job_seconds: The time after which a job is cut off.
        seed: The seed of the samples, and of the mesh error, which is the same whenever the same setting is run.
        efficiencies: The output efficiencies that it publishes: "right", "wrong" (drawn at random) or "none".
        broken: Whether its counts are close to noise while it publishes normal figures, as Belenos's once were.
        faults: More that the real service was seen or suspected to do. "lowered-shots" creates each job with a quarter
            of its shots, and answers 400. "partial-row" ends a job that is cut off with part of a setting.
            "maintenance" says so, and takes jobs. "slow" takes 15 s to reply. "bills-every-shot" charges for all of a
            job's shots. "wrong-g2" publishes a g2 of 18.2%. "collapsed-source" has an indistinguishability of 0.58,
            and publishes its usual one.

    Examples:
        >>> with Emulator("belenos") as emulator:
        ...     emulator.platform, emulator.url.startswith("http://127.0.0.1:")
        ('qpu:belenos', True)
    """

    def __init__(
        self,
        hardware: str | Path | Hardware,
        port: int = 0,
        *,
        job_seconds: float = JOB_SECONDS,
        seed: int | None = None,
        efficiencies: str = "right",
        broken: bool = False,
        faults: Iterable[str] = (),
    ) -> None:
        check_choice(argument("efficiencies"), efficiencies, ("right", "wrong", "none"))
        self.faults = {faults} if isinstance(faults, str) else set(faults)
        if unknown := sorted(self.faults - FAULTS):
            raise InputError(f"Expected faults among {', '.join(sorted(FAULTS))}; got {brief(unknown[0])}.")
        self.hardware = load_hardware(hardware)
        self.platform = f"qpu:{self.hardware.name}"
        self.job_seconds, self.efficiencies, self.broken = job_seconds, efficiencies, broken
        self.status = "maintenance" if "maintenance" in self.faults else "running"
        self.jobs: dict[str, EmulatedJob] = {}
        self._rng = np.random.default_rng(seed)
        self._mesh = int(self._rng.integers(2**63))
        self._lock = threading.Lock()
        self._chip = ThreadPoolExecutor(1)

        self.app = flask.Flask(__name__)
        self.app.config["MAX_CONTENT_LENGTH"] = 2**26
        self.app.before_request(self._receive)
        self.app.get("/api/platforms/<name>/processor")(self._details)
        self.app.get("/api/tokens/usage/report")(self._usage)
        self.app.get("/api/jobs/availability")(self._availability)
        self.app.post("/api/job")(self._create)
        self.app.get("/api/job/status/<job_id>")(self._status)
        self.app.get("/api/job/result/<job_id>")(self._result)
        self.app.post("/api/job/cancel/<job_id>")(self._cancel)
        try:
            listener = socket.create_server(("127.0.0.1", port))  # werkzeug would exit if the port is taken.
        except OSError as error:
            raise InputError(
                f"Cannot serve on port {port}: {error.strerror}. Choose another {argument('port')}."
            ) from None
        with listener:
            self._server = make_server("127.0.0.1", port, self.app, True, request_handler=_Quiet, fd=listener.fileno())
        self.url = f"http://127.0.0.1:{self._server.port}"

    def __enter__(self) -> Self:
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *error: object) -> None:
        self._server.shutdown()
        for job_id in list(self.jobs):
            self._cancel(job_id)
        self._chip.shutdown()

    def _receive(self) -> Any:
        time.sleep(_SLOW_SECONDS * ("slow" in self.faults))
        credentials = flask.request.authorization
        return None if credentials and credentials.token else ({"error": "A bearer token is required."}, 401)

    def _serves(self, name: object) -> bool:
        return str(name).lower() in (f"{kind}:{self.hardware.name.lower()}" for kind in ("qpu", "sim"))

    def _details(self, name: str) -> Any:
        if not self._serves(name):
            return {"error": f"This emulator serves {self.platform}."}, 404
        modes = self.hardware.modes
        wrong = np.random.default_rng(self._mesh).lognormal(0, _WRONG_SPREAD, modes)
        published = {"right": self.hardware.noise.efficiencies(modes), "wrong": wrong / wrong.mean(), "none": None}
        details = platform_details(self.hardware, self._source(), published[self.efficiencies])
        return details | {"status": self.status}

    def _source(self) -> dict[str, float]:
        """The figures that it publishes. Their indistinguishability is the raw HOM visibility, which g2 lowers too."""
        noise = self.hardware.noise
        hom = max(0, noise.indistinguishability * (1 - noise.g2) - noise.g2)
        g2 = _WRONG_G2 if "wrong-g2" in self.faults else noise.g2
        return noise.source() | {"indistinguishability": hom, "g2": g2}

    def _usage(self) -> Any:
        ended = [job for job in list(self.jobs.values()) if job.status in _ENDED]
        rows = [
            {"platform_name": name, "nb_jobs": len(own), "credits": 0.0, "free_credits": sum(own)}
            for name in {job.platform for job in ended}
            if (own := [job.credits for job in ended if job.platform == name])
        ]
        return [{"total_jobs": len(ended), "usage": rows}]

    def _availability(self) -> dict[str, int]:
        queued = sum(job.status not in _ENDED for job in list(self.jobs.values()))
        return {"max_jobs_in_queue": 1, "num_jobs_in_queue": queued}

    def _create(self) -> Any:
        try:
            body = flask.request.get_json()
            if not self._serves(body["platform_name"]) or self.status not in _TAKES_JOBS:
                raise ValueError(f"This emulator serves {self.platform}, whose status is {self.status}.")
            if len(body["job_name"]) > _LONGEST_NAME:
                raise ValueError(f"A job's name has at most {_LONGEST_NAME} characters.")
            job = EmulatedJob(
                str(body["job_name"]), body["platform_name"], read_request(body["payload"], self.hardware)
            )
        except Exception as error:  # Perceval's readers raise whatever a malformed field leads to.
            return {"error": f"{type(error).__name__}: {error}"[:500]}, 400
        if lowered := "lowered-shots" in self.faults:
            for iteration in job.request.iterations:
                iteration["max_shots"] = max(1, iteration["max_shots"] // 4)
        job_id = str(uuid.uuid4())
        with self._lock:
            if self._availability()["num_jobs_in_queue"]:
                return {"error": "Cannot create more than 1 jobs"}, 400
            self.jobs[job_id] = job
        self._chip.submit(self.execute, job)
        # The real words were not recorded.
        return ({"error": "The shots were lowered to what the credit covers."}, 400) if lowered else {"job_id": job_id}

    def execute(self, job: EmulatedJob) -> None:
        """Run a queued `job` to its end. A subclass can override this to hold jobs back or to spoil them."""
        with self._lock:
            job.status = "running" if job.status == "waiting" else job.status
        try:
            end = self._run(job)
        except Exception as error:  # A job's failure is reported to its owner, and must not stop the server.
            end, job.message = "error", str(error)
        used, ceiling = sum(row["nb_shots_used"] for row in job.rows), max(job.request.ceilings)
        by_rule = min(used, ceiling) if end == "completed" else ceiling
        job.credits = float(job_credits(used if "bills-every-shot" in self.faults else by_rule))
        with self._lock:
            job.status = end

    def _run(self, job: EmulatedJob) -> str:
        """Add rows to `job` for as long as it may run, and return the status that it ends with."""
        hidden = {"mesh_error": _BROKEN_MESH_ERROR} if self.broken else {}
        hidden |= {"indistinguishability": _COLLAPSED_SOURCE} if "collapsed-source" in self.faults else {}
        hardware = self.hardware.model_copy(update={"noise": self.hardware.noise.model_copy(update=hidden)})
        chip, job.published = Chip(hardware, job.request, self._mesh, self._rng), NoiseModel(**self._source())
        job.seconds = hardware.seconds_per_job
        for asked, chances in zip(job.request.iterations, chip.chances(), strict=True):
            if job.status == "cancel_requested":
                return "canceled"
            row = chip.row(chances, asked["max_samples"], asked["max_shots"])
            left, needed = self.job_seconds - job.seconds, hardware.seconds(row["nb_shots_used"], job.request.photons)
            job.seconds = min(job.seconds + needed, _LONGEST_OVERRUN * self.job_seconds)
            if needed > left:
                job.failure_code = f"Max duration reached ({self.job_seconds:.1f} seconds)"
                if "partial-row" in self.faults and left > 0:
                    job.rows.append(chip.row(chances, asked["max_samples"], int(row["nb_shots_used"] * left / needed)))
                return "canceled"
            job.rows.append(row)
        return "completed"

    def _find(self, job_id: str) -> EmulatedJob:
        return self.jobs.get(job_id) or flask.abort(404)

    def _status(self, job_id: str) -> dict[str, Any]:
        job = self._find(job_id)
        return {
            "status": job.status,
            "status_message": job.message,
            "failure_code": job.failure_code,
            "progress": len(job.rows) / len(job.request.iterations),
            "progress_message": "",
            "creation_datetime": job.created,
            "start_time": job.created,
            "duration": round(job.seconds),
        }

    def _result(self, job_id: str) -> dict[str, Any]:
        job = self._find(job_id)
        text = job.message  # A failed job's results are its error.
        if job.status in ("completed", "canceled") and job.rows:
            pairs = zip(job.rows, job.request.iterations, strict=False)
            rows = [row | {"noise": job.published, "iteration": iteration} for row, iteration in pairs]
            results = {"results_list": rows, "messages": []} if job.request.is_sweep else rows[0]
            text = json.dumps(serialize(results))
        return {"results": text, "shots": max(job.request.ceilings)}

    def _cancel(self, job_id: str) -> dict[str, Any]:
        job = self._find(job_id)
        with self._lock:
            if job.status not in _ENDED:
                job.status = "cancel_requested"
        return {}
