"""A training run survives SIGKILL at any moment."""

import json
import random
import signal
import threading
from itertools import count

import flask
from cloud_support import recalibrated
from cloud_training import STEPS, UNCERTAIN, train

from qcnn_photonic import QCNNClassifier
from qcnn_photonic.cloud import jobs
from qcnn_photonic.cloud.journal import Journal


class Run:
    """One process. It is killed `delay` seconds after its last allowed request is served, or before the reply."""

    def __init__(self, context, url, token, folder, requests=None, delay=None):
        self.token, self.requests, self.delay = token, requests, delay
        self.process = context.Process(target=train, args=[url, token, str(folder)], daemon=True)
        self.started = threading.Event()

    def finish(self):
        self.process.start()
        self.started.set()
        self.process.join(120)
        return self.process.exitcode

    def before(self):
        self.started.wait()
        if self.requests == 0:  # It outran its timer, so this request dies on the way.
            self.process.kill()
            flask.abort(503)

    def after(self):
        if self.requests:
            self.requests -= 1
            if self.requests == 0 and self.delay is None:
                self.process.kill()
            elif self.requests == 0:
                threading.Timer(self.delay, self.process.kill).start()


def test_training_killed_twenty_times_buys_nothing_twice_and_loses_nothing(cloud, tmp_path, forks):
    runs, rng, names = {}, random.Random(1), map("run-{}".format, count())
    journal = Journal("run.db")
    cloud.app.before_request(lambda: runs[flask.request.authorization.token].before())
    cloud.app.after_request(lambda reply: runs[flask.request.authorization.token].after() or reply)

    def start(**fate):
        token = next(names)
        runs[token] = Run(forks, cloud.url, token, tmp_path, **fate)
        return token, runs[token].finish()

    def resolve():
        (job,) = journal.jobs("uncertain")
        found = [job_id for job_id, sent in cloud.jobs.items() if sent.name == job.name]
        runs["user"] = Run(forks, cloud.url, "user", tmp_path)
        runs["user"].started.set()
        if found:
            jobs.adopt(journal, job.name, found[0], "user")
        else:
            jobs.discard(journal, job.name)

    # The sixth request creates the first job, so whatever the timers do, one creation reply is lost.
    assert start(requests=6)[1] == -signal.SIGKILL
    assert (len(cloud.jobs), len(journal.jobs("uncertain"))) == (1, 1)
    for kill in range(20):
        if kill == 10:
            cloud.hardware = recalibrated(cloud.hardware, indistinguishability=0.8, transmittance=0.04)
        fate = {"requests": rng.randint(3, 12), "delay": rng.choice([None, rng.uniform(0, 0.03)])}
        if journal.jobs("uncertain"):
            assert start()[1] == UNCERTAIN
            resolve()
        assert start(**fate)[1] == -signal.SIGKILL
    if journal.jobs("uncertain"):
        resolve()
    assert len(cloud.jobs) > STEPS / 2

    finisher, code = start()
    assert code == 0
    assert cloud.sizes() == [10, 20] * STEPS
    assert len(set(cloud.finished())) == 30 * STEPS
    stored = journal.raw_results()
    produced = [(job_id, row["results"]) for job_id, job in cloud.jobs.items() for row in job.rows]
    assert [(row["job_id"], row["counts"]) for row in stored] == [
        (job_id, {str(state): n for state, n in counts.items()}) for job_id, counts in produced
    ]
    assert {round(json.loads(job.calibration)["HOM (%)"]) for job in journal.jobs("done")} == {91, 80}

    cloud.asked.clear()
    repeater, code = start()
    assert (code, cloud.asked) == (0, ["details"])
    first, second = (QCNNClassifier.load(f"{token}.safetensors").angles() for token in (finisher, repeater))
    assert first == second
