"""`per_click` and `inject=False` through each interface. tests/simulator/test_per_click.py checks their physics."""

import numpy as np
import pytest
import sympy
import torch
from networks import as_function, gradients, images, seeded
from running import refused, run
from torch.func import functional_call, stack_module_state, vmap

from qcnn_photonic import QCNNClassifier, QDense, QPool
from qcnn_photonic.errors import InputError
from qcnn_photonic.estimator import QCNNEstimator
from qcnn_photonic.simulator import meshes
from qcnn_photonic.training import Recipe, fit

PER_CLICK = "QConv(2, 2), QPool(2), QDense(per_click=True)"
BOTH = "QConv(2, 1), QPool(2, inject=False), QConv(2, 1), QPool(2), QDense(1, per_click=True)"
TWO_POOLS = "QConv(3, 1), QPool(2), QConv(2, 1), QPool(2), QDense(1, per_click=True)"


@pytest.fixture(params=[(PER_CLICK, "ry"), (BOTH, "rx"), (TWO_POOLS, "ry")], ids=["one pool", "both", "two pools"])
def model(request):
    model = seeded((4, 4), 3, *request.param)
    torch.nn.init.uniform_(model.layers.QDense.px, 0, 6)
    return model


def test_every_kind_of_derivative(model):
    function, inputs = as_function(model, images(model))
    assert torch.autograd.gradcheck(function, inputs, fast_mode=True, check_forward_ad=True, check_batched_grad=True)
    assert torch.autograd.gradgradcheck(function, inputs, fast_mode=True)


def test_many_seeds_at_once():
    models = [seeded((4, 4), 3, PER_CLICK, seed=seed) for seed in range(3)]
    x = images(models[0], 4)
    together = vmap(lambda *state: functional_call(models[0], state, x))(*stack_module_state(models))
    assert torch.allclose(together, torch.stack([model(x) for model in models]))


def test_compile_in_one_graph():
    model = seeded((4, 4), 3, TWO_POOLS)
    torch.compiler.reset()
    compiled, x = torch.compile(model, fullgraph=True, backend="eager"), images(model, 4)
    assert torch.allclose(gradients(compiled, x), gradients(model, x))


def test_a_step_stays_on_its_device(model):
    # The meta device has no data, so any trip to the host fails. It stands in for a GPU.
    state = model.final_state(images(model, 4))
    angles = [own.detach().to("meta").requires_grad_() for own in state.angles]
    x, weights = state.images.to("meta"), model.layers.Readout.weight.detach().to("meta")
    (state.engine.probabilities(x, angles, 0.9).sum() + state.engine.project(x, angles, weights).sum()).backward()
    assert all(own.grad.is_meta for own in angles)


def test_the_meshes_that_a_gpu_multiplies_are_those_that_a_cpu_sweeps(model, monkeypatch):
    expected = gradients(model, images(model))
    monkeypatch.setattr(meshes.Splitters, "matrix", meshes.Mesh.matrix)
    assert torch.allclose(gradients(model, images(model)), expected, rtol=0, atol=1e-12)


def test_an_empty_batch_and_float32(model):
    x = images(model)
    assert model(x[:0]).shape == (0, 3)
    expected = model(x)
    assert torch.allclose(model.float()(x).double(), expected, atol=1e-4)


def test_a_saved_model_keeps_every_record(model, tmp_path):
    model.save(tmp_path / "model")
    loaded = QCNNClassifier.load(tmp_path / "model")
    assert loaded.resolved_stages == model.resolved_stages
    assert torch.equal(loaded(images(model)), model(images(model)))


def test_sympy_has_a_matrix_for_each_record():
    model = seeded((2, 4), 2, "QPool(2), QDense(per_click=True)")
    torch.nn.init.uniform_(model.layers.QDense.px, 0, 6)
    matrices, values = model.to_sympy(), {sympy.Symbol(name, real=True): x for name, x in model.angles().items()}
    assert list(matrices)[1:] == [f"QDense_{row}_{column}" for row in range(2) for column in range(3)]
    # This pixel is measured in the rows' only window and the columns' second, so the photons enter modes 0 and 2.
    x = torch.zeros(1, 1, 2, 4)
    x[0, 0, 0, 2] = 1
    u = np.array(matrices["QDense_1_2"].subs(values), float)
    assert model.probabilities(x)[0, 0].item() == pytest.approx(2 * (u[0, 0] * u[0, 2]) ** 2)


def test_all_records_start_alike_in_a_new_model_and_in_each_restart():
    x, y, winners = torch.rand(16, 1, 4, 4, generator=torch.Generator().manual_seed(0)), torch.arange(16) % 2, []
    for restarts in (1, 16):
        model = seeded((4, 4), 2, PER_CLICK)
        fit(model, x, y, Recipe(0, 1, 16, restarts, pace=1e-9))
        winners.append(model.layers.QDense.px.detach().view(9, -1))
        assert torch.allclose(winners[-1], winners[-1][0], atol=1e-6)
    assert not torch.allclose(*winners, atol=0.1)


def test_clicks_separate_what_a_plain_pool_forgets():
    # The pool turns both pixels into the same state. Only its click tells them apart.
    x = np.zeros((40, 2, 2))
    x[::2, 0, 1], x[1::2, 1, 1] = 1, 1
    y = np.arange(40) % 2
    estimator = QCNNEstimator(stages=[QPool(2), QDense(per_click=True)], steps=150, random_state=0)
    assert estimator.fit(x, y).score(x, y) == 1
    with pytest.raises(InputError, match="every input the same probabilities"):
        estimator.set_params(stages=[QPool(2), QDense()]).fit(x, y)


@pytest.mark.pictures
def test_the_command_line(tmp_path):
    run(f"train bas --stages '{PER_CLICK}' --steps 5 --restarts 2 --out {tmp_path / 'model'}")
    found = run(f"info {tmp_path / 'model'}")
    assert found["angles"] == 2 + 9 * 6
    assert found["config"]["stages"][-1] == {"type": "QDense", "per_click": True}
    assert run("info --size 8 --stages 'QPool(2, inject=False), QDense()'")["angles"] == 28
    assert "400 records" in refused("info --size 512 --stages 'QPool(2), QDense(per_click=True)'")


@pytest.mark.parametrize(
    ("shape", "stages", "message"),
    [
        ((4, 4), "QMerge(2), QDense(per_click=True)", "there must be one"),
        ((4, 4), "QPool(2), QPool(2, inject=False), QDense(per_click=True)", "it must inject"),
        ((4, 4, 4), PER_CLICK, "two photons only"),
        ((40, 40), "QPool(2), QDense(mesh=[0], per_click=True)", "400 records and 200,000 gates, not 441 and 441"),
        ((36, 36), PER_CLICK, "not 361 and 227,430"),
        ((64, 64), "QPool(16), QDense(mesh=[0], per_click=True)", "past the simulator's limit"),
        ((4, 4), "QPool(2, inject=0), QDense()", "inject must be True or False"),
        ((4, 4), "QPool(2), QDense(per_click='yes')", "per_click must be True or False"),
    ],
)
def test_a_network_that_cannot_work_is_refused(shape, stages, message):
    with pytest.raises(InputError, match=message):
        QCNNClassifier(shape, 2, stages)
