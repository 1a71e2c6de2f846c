"""An emulator that records what it is asked and can be told to misbehave."""

import json
import threading
from collections import defaultdict

import flask
import torch
from networks import images, seeded
from typer.testing import CliRunner

from qcnn_photonic.backends import CloudBackend, Simulator
from qcnn_photonic.chip.hardware import load_hardware
from qcnn_photonic.cli import app
from qcnn_photonic.cloud.emulator import Emulator


def recalibrated(hardware, **noise):
    return hardware.model_copy(update={"noise": hardware.noise.model_copy(update=noise)})


# The simulator has neither g2 nor a mesh error, and each moves probabilities by about 0.01.
PURE = recalibrated(load_hardware("ascella"), g2=0.0, mesh_error=0.0, output_efficiencies=None)
UNEVEN = recalibrated(load_hardware("belenos"), g2=0.0, mesh_error=0.0)
CUT_OFF = "Max duration reached (300.0 seconds)"


def run(line, code=0, answer=None):
    result = CliRunner().invoke(app, line.split(), input=answer, catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result


def data(line, code=0):
    return json.loads(run(f"{line} --json", code).stdout)


def dropped():
    """A reply that breaks off, as when a connection is lost."""
    return flask.Response(iter([b'{"job']), headers={"Content-Length": "99", "Connection": "close"})


class Cloud(Emulator):
    """Routes are named details, availability, usage, create, status, result and cancel."""

    def __init__(self, hardware=PURE, **options):
        super().__init__(hardware, seed=0, **options)
        self.config = self.hardware
        self.asked, self.bodies, self.tokens = [], [], set()
        self.instead = defaultdict(list)
        """By route, the next replies, given without doing what was asked. None lets one request through."""
        self.edit = {}
        """By route, a function from the true reply to the one that is sent."""
        self.endings = []
        """For the next jobs, (status, message, the settings finished). The message CUT_OFF is sent as recorded."""
        self.release = threading.Event()
        """While this is clear, jobs stay in the queue."""
        self.release.set()
        self.app.before_request(self._before)
        self.app.after_request(self._after)

    def __exit__(self, *error):
        self.release.set()
        super().__exit__(*error)

    def _before(self):
        route = flask.request.endpoint[1:]
        self.asked.append(route)
        self.tokens.add(flask.request.authorization.token)
        if route == "create":
            self.bodies.append(flask.request.get_json())
        if self.release.is_set():  # Jobs end before the next request, so no test depends on the machine's speed.
            self._chip.submit(int).result()
        return self.instead[route].pop(0) if self.instead[route] else None

    def _after(self, response):
        edit = self.edit.get(flask.request.endpoint[1:])
        return response if edit is None else self.app.make_response(edit(response.get_json()))

    def execute(self, job):
        self.release.wait()
        super().execute(job)
        if self.endings:
            job.status, job.message, finished = self.endings.pop(0)
            if job.message == CUT_OFF:
                job.message, job.failure_code = None, CUT_OFF
            del job.rows[finished:]

    def sizes(self):
        """The settings in each job that exists."""
        return [len(job.request.iterations) for job in self.jobs.values()]

    def finished(self):
        """The angles of every setting that the chip has run."""
        return [
            tuple(iteration["circuit_params"].values())
            for job in self.jobs.values()
            for iteration in job.request.iterations[: len(job.rows)]
        ]

    def backend(self, **options):
        usual = {"shot_budget": 10**11, "samples": 100_000, "lowering": "probed", "journal": "run.db"}
        usual |= {"platform": self.platform, "url": self.url, "hardware": self.config}
        return CloudBackend(**usual | options)

    def model(self, **options):
        """The default 4×4 network, which under probed is 10 settings."""
        model = seeded((4, 4), 2)
        model.backend = self.backend(**options)
        return model

    def classify(self, **options):
        model = self.model(**options)
        return model.estimate(images(model))


def edit_rows(cloud, change):
    """Pass the rows of each result through `change`."""

    def edit(reply):
        results = json.loads(reply["results"])
        return reply | {"results": json.dumps(results | {"results_list": change(results["results_list"])})}

    cloud.edit["result"] = edit


def assert_agrees(estimate, model=None, reference=None):
    """Within five of the estimate's own standard errors, which must be small enough to mean something."""
    model = model or seeded((4, 4), 2)
    model.backend = reference or Simulator(PURE.noise.indistinguishability)
    with torch.no_grad():
        expected = model.probabilities(images(model, len(estimate.classes)))
    assert estimate.probability_errors.max() < 0.02
    assert ((estimate.probabilities - expected).abs() <= 5 * estimate.probability_errors + 1e-9).all()
