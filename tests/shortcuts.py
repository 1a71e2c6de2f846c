"""Fixtures that save time. test_shortcuts.py checks those that stand in for a calculation."""

import io
import multiprocessing
from functools import cache
from multiprocessing.forkserver import ensure_running

import dask
import pytest
import torch
from matplotlib.figure import Figure
from perceval.serialization.library.archive import OutputArchive

from qcnn_photonic.counts import diagnosis
from qcnn_photonic.counts.mesh_error import MeshModel

torch.set_num_threads(1)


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


class IndexedList(list):
    """A list that only grows, and finds its items through a dictionary."""

    def __init__(self):
        self.places = {}

    def append(self, item):
        self.places.setdefault(item, len(self))
        super().append(item)

    def __contains__(self, item):
        return item in self.places

    def index(self, item):
        return self.places[item]


@pytest.fixture
def indexed_archives(monkeypatch):
    """Perceval searches a list for each object that it writes, which takes a quarter of a second for a full job."""
    start = OutputArchive.__init__

    def indexed(archive, *arguments, **options):
        start(archive, *arguments, **options)
        archive.ids = IndexedList()

    monkeypatch.setattr(OutputArchive, "__init__", indexed)


@pytest.fixture(autouse=True)
def shared_mesh_models(monkeypatch):
    """A test that runs the same settings again, or on many virtual chips, would build the same MeshModel each time."""
    built = {}

    def shared(cells, columns, noise, chip_modes):
        key = cells, columns.dtype, columns.numpy().tobytes(), noise, chip_modes
        if key not in built:
            if len(built) > 8:
                built.clear()
            built[key] = MeshModel(cells, columns, noise, chip_modes)
        return built[key]

    monkeypatch.setattr(diagnosis, "MeshModel", shared)


@pytest.fixture(autouse=True)
def no_baseline(request, monkeypatch):
    """`train` ends by tuning a logistic regression. Only the tests of its report and of its `pictures` wait for it."""
    if not (request.node.get_closest_marker("pictures") or request.path.name == "test_first_run.py"):
        monkeypatch.setattr("qcnn_photonic.studies.first_look.baseline_accuracy", lambda run: None)


@pytest.fixture
def few_virtual_chips(monkeypatch):
    """For tests of what is bought, which never read the score that `train` gives as a mean over 32 virtual chips."""
    monkeypatch.setattr("qcnn_photonic.workflows.scoring._VIRTUAL_CHIPS", 4)


@pytest.fixture
def forks():
    """A multiprocessing context, which Dask uses too. Its processes are forked from one that has done the imports."""
    context = multiprocessing.get_context("forkserver")
    libraries = ["pytest", "torch._dynamo", "distributed", "sklearn.model_selection", "sklearn.linear_model"]
    context.set_forkserver_preload([*libraries, "qcnn_photonic.backends.cloud", "qcnn_photonic.training"])
    ensure_running()
    with dask.config.set({"distributed.worker.multiprocessing-method": "forkserver"}):
        yield context
