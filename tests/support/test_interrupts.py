"""A real SIGINT, which Perceval's compiled library would otherwise swallow."""

import json
import signal
import subprocess
import sys
import time
from contextlib import contextmanager

from networks import images, seeded

from qcnn_photonic.backends import CloudBackend


@contextmanager
def started(*arguments):
    command = [sys.executable, "-m", "qcnn_photonic", *map(str, arguments)]
    default = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731  A background shell ignores it.
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, preexec_fn=default) as p:
        try:
            yield p
        finally:
            p.kill()


def test_ctrl_c_stops_a_submission_and_the_emulator(tmp_path):
    model = seeded((4, 4), 2)
    model.save(tmp_path / "model")
    with started("emulate", "--port", 0, "--json") as emulator:
        url = json.loads(emulator.stdout.readline())["url"]
        options = {"shot_budget": 10**9, "samples": 1000, "journal": tmp_path / "journal", "url": url}
        model.backend = CloudBackend("qpu:ascella", lowering="probed", **options)
        model.estimate(images(model))  # The emulator has now simulated, in another thread.
        cloud = ["--platform", "qpu:ascella", "--url", url, "--journal", tmp_path / "journal", "--yes"]
        with started(
            "submit", tmp_path / "model", "bas", "--limit", 60, "--shot-budget", 1e10, "--job-budget", 99, *cloud
        ) as run:
            while model.backend.journal.spent()[1] < 2 and run.poll() is None:
                time.sleep(0.05)
            run.send_signal(signal.SIGINT)
            assert run.wait(60) == 130
            assert "Run the same command again" in run.stderr.read()
        assert model.backend.journal.spent()[1] < 10
        time.sleep(1)  # A job that was on its way arrives, and then the emulator falls idle.
        while model.backend._connection._rpc.get_job_availability()["num_jobs_in_queue"]:
            time.sleep(0.1)
        emulator.send_signal(signal.SIGINT)
        assert emulator.wait(60) == 0
