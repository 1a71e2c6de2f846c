import os
import resource
import tempfile
from contextlib import contextmanager

import pytest
import torch
from hypothesis import HealthCheck, settings

# Keep the tests away from the developer's own Perceval token and saved URL.
os.environ["PCVL_PERSISTENT_PATH"] = tempfile.mkdtemp(prefix="perceval-")
os.environ.pop("PCVL_CLOUD_TOKEN", None)
os.environ["OMP_NUM_THREADS"] = "1"
torch.set_num_threads(1)

pytest_plugins = ["cloud_fixtures"]

settings.register_profile(
    "quick", max_examples=25, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.register_profile("long", settings.get_profile("quick"), max_examples=1000, derandomize=False)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))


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
