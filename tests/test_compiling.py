"""When a formula is compiled, and that nothing else changes. Only one test runs torch.compile, and without inductor."""

import threading
from functools import partial

import pytest
import torch

from qcnn_photonic._support import compiling
from qcnn_photonic.backends import VirtualChip
from qcnn_photonic.presets import preset
from qcnn_photonic.training import Recipe, fit


@pytest.fixture
def compiler(monkeypatch):
    """Puts a function in the place of torch.compile."""
    monkeypatch.setattr(compiling, "_failed", threading.Event())
    return partial(monkeypatch.setattr, compiling, "_compiled")


def losses(repeats, batch=5):
    torch.manual_seed(0)
    model, x = preset("ascella", 2), torch.rand(12, 1, 6, 6)
    model.backend = VirtualChip("ascella", seed=0)
    with compiling.repeated(repeats):
        return fit(model, x, torch.arange(12) % 2, Recipe(0, 4, batch, 1)).final


def test_a_long_run_is_compiled_once_in_each_direction_for_all_batch_sizes(compiler):
    graphs = []

    def backend(graph, _):
        graphs.append(graph)
        return graph.forward

    compiler(partial(torch.compile, dynamic=True, fullgraph=True, backend=backend))
    plain = losses(1)
    assert not graphs
    assert losses(10**9) == pytest.approx(plain, rel=1e-4)
    losses(10**9, batch=7)
    assert len(graphs) == 2
    assert not compiling._failed.is_set()


def test_a_compiler_that_fails_is_tried_once_and_changes_nothing(compiler, capfd):
    tries = []

    def missing(function):
        tries.append(function)
        raise OSError("no compiler")

    compiler(missing)
    assert losses(10**9) == pytest.approx(losses(1), rel=1e-4)
    assert len(tries) == 1
    assert capfd.readouterr() == ("", "")


def test_a_compiled_formula_has_batched_and_second_derivatives(compiler):
    compiler(lambda function: torch.no_grad(function))

    def cubed(x):
        return compiling.evaluate(torch.pow, x, torch.tensor(3.0), saving=1e9)

    x = torch.tensor([0.5, 2.0], dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(cubed, x, check_batched_grad=True)
    assert torch.autograd.gradgradcheck(cubed, x)
