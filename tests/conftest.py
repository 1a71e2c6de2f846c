import gc
import os
import resource
import tempfile
from contextlib import contextmanager

import pytest
from hypothesis import HealthCheck, settings

# Keep the tests away from the developer's own Perceval token and saved URL.
os.environ["PCVL_PERSISTENT_PATH"] = tempfile.mkdtemp(prefix="perceval-")
os.environ.pop("PCVL_CLOUD_TOKEN", None)
os.environ["OMP_NUM_THREADS"] = "1"

# The libraries' million objects never become garbage, so the collector need not walk them again and again.
gc.set_threshold(50_000)

settings.register_profile(
    "quick", max_examples=25, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.register_profile("long", settings.get_profile("quick"), max_examples=1000, derandomize=False)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))


def pytest_configure(config):
    """The process that only hands tests to xdist's workers starts them sooner without torch and Perceval."""
    if not config.getoption("numprocesses", None):
        for name in ("shortcuts", "cloud_fixtures"):
            config.pluginmanager.import_plugin(name)


def pytest_collection_finish():
    gc.freeze()


@pytest.fixture(autouse=True)
def unbroken_lines(monkeypatch):
    """Let tests look for a phrase wherever a line would end. tests/cli/test_first_run.py checks the real width."""
    monkeypatch.setattr("qcnn_photonic._support.display.WIDTH", 10_000)


@pytest.fixture
def full_disk():
    """A context in which writing past 100 bytes of any file fails, as on a full disk."""

    @contextmanager
    def context():
        before = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, before[1]))
        try:
            yield
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, before)

    return context
