import gc
import io
import os
import resource
import tempfile
from contextlib import contextmanager
from functools import cache

import pytest
import torch
from hypothesis import HealthCheck, settings
from matplotlib.figure import Figure

# Keep the tests away from the developer's own Perceval token and saved URL.
os.environ["PCVL_PERSISTENT_PATH"] = tempfile.mkdtemp(prefix="perceval-")
os.environ.pop("PCVL_CLOUD_TOKEN", None)
os.environ["OMP_NUM_THREADS"] = "1"
torch.set_num_threads(1)

# The libraries' million objects never become garbage, so the collector need not walk them again and again.
gc.set_threshold(50_000)

pytest_plugins = ["cloud_fixtures"]

settings.register_profile(
    "quick", max_examples=25, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.register_profile("long", settings.get_profile("quick"), max_examples=1000, derandomize=False)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))


def pytest_collection_finish():
    gc.freeze()


@cache
def blank_file(form, metadata, save=Figure.savefig):
    save(Figure((0.1, 0.1)), file := io.BytesIO(), format=form, metadata=dict(metadata))
    return file.getvalue()


@pytest.fixture(autouse=True)
def blank_pictures(request, monkeypatch):
    """Rendering is most of a short `train`. Figures are built, but saved blank unless a test is marked `pictures`."""

    def save(figure, file, format, metadata=(), **options):
        file.write(blank_file(format, tuple(dict(metadata).items())))

    if not request.node.get_closest_marker("pictures"):
        monkeypatch.setattr(Figure, "savefig", save)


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
