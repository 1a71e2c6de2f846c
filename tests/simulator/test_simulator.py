import math

import numpy as np
import pytest
import reference
import torch
from hypothesis import given
from hypothesis import strategies as st
from networks import as_function, gradients, images, random_model, seeded

from qcnn_photonic import QConv, QDense, QPool
from qcnn_photonic.backends import Simulator
from qcnn_photonic.network.gates import Splitter
from qcnn_photonic.simulator import click_tables, layout, meshes, tensors


@pytest.mark.parametrize("convention", ["ry", "rx"])
@pytest.mark.parametrize("visibility", [1.0, 0.6, 0.0])
def test_hong_ou_mandel(convention, visibility):
    model = seeded((1, 1), 2, [QDense()], convention)
    model.backend = Simulator(visibility)
    model.layers.QDense.px.data.fill_(math.pi / 2)
    bunched, apart = (1 + visibility) / 4, (1 - visibility) / 2
    assert model.probabilities(torch.ones(1, 1, 1, 1))[0].tolist() == pytest.approx([bunched, apart, bunched])


@pytest.mark.parametrize("seed", range(40))
def test_agrees_with_a_density_matrix_model(seed):
    model, visibility = random_model(seed), (1.0, 0.7, 1.0)[seed % 3]
    model.backend = Simulator(visibility)
    x = images(model, 12, seed)
    expected = reference.probabilities(model, x[0, 0].numpy(), visibility)
    for batch in (x[:1], x):
        assert model.probabilities(batch)[0].detach().numpy() == pytest.approx(expected, abs=1e-10)
        with torch.no_grad():
            assert model.probabilities(batch)[0].numpy() == pytest.approx(expected, abs=1e-10)
    assert model.float().probabilities(x)[0].detach().numpy() == pytest.approx(expected, abs=2e-5)


@pytest.mark.parametrize("seed", range(8))
def test_the_state_after_each_stage(seed):
    model = random_model(seed, largest=8)
    x = images(model, 1)
    for depth in range(1, len(model.resolved_stages)):
        state, expected = model.layers[:depth](x), reference.density(model, x[0, 0].numpy(), depth)
        assert state.shape == expected.shape[:2]
        assert np.allclose(state.density_matrix().detach().reshape(expected.shape), expected, atol=1e-12)
        assert np.allclose(state.probabilities().detach()[0], np.einsum("ijij->ij", expected), atol=1e-12)
        assert torch.allclose(model.layers[depth:](state), model(x))


@pytest.mark.parametrize("seed", range(24))
def test_gradcheck(seed):
    model = random_model(seed)
    model.backend = Simulator((1.0, 0.7, 0.9)[seed % 3])
    torch.manual_seed(seed)
    for batch in (1, 12):
        assert torch.autograd.gradcheck(*as_function(model, images(model, batch)), fast_mode=True)


@pytest.mark.parametrize("convention", ["ry", "rx"])
def test_every_kind_of_derivative(convention):
    model = seeded((4, 4), 2, [QConv(3, 1), QPool(2), QConv(2, 1), QPool(2), QDense(1)], convention)
    function, inputs = as_function(model, images(model))
    assert torch.autograd.gradcheck(function, inputs, check_forward_ad=True, check_batched_grad=True)
    assert torch.autograd.gradgradcheck(function, inputs, fast_mode=True)


@pytest.mark.parametrize("seed", range(12))
def test_both_formulas_for_clicks_agree_whole_or_in_pieces_and_with_a_pulled_back_readout(seed, monkeypatch):
    found, drawn = [], random_model(seed, largest=12)
    for small, workspace in ((10**9, 10**9), (0, 10**9), (0, 1)):
        monkeypatch.setattr(click_tables, "SMALL", small)
        monkeypatch.setattr(tensors, "WORKSPACE", workspace)
        model = seeded(drawn.input_shape, 2, drawn.stages, drawn.convention)
        model.backend = Simulator(0.8)
        batch = images(model, 3).requires_grad_()
        for logits in (model(batch), model.layers(batch)):
            found.append([logits, *torch.autograd.grad(logits.sin().sum(), [batch, *model.parameters()])])
    torch.testing.assert_close(found[1:], found[:-1], atol=1e-11, rtol=0)


@given(st.integers(2, 9), st.data(), st.sampled_from(["ry", "rx"]))
def test_a_mesh_is_the_product_of_its_gates(modes, data, convention):
    splitters = st.builds(Splitter, st.integers(0, modes - 2), st.sampled_from("abc"), st.just(convention))
    gates = data.draw(st.lists(splitters, min_size=1, max_size=20))
    mesh = meshes.Splitters(modes, [gates], "abc")
    angles = torch.tensor([0.3, -1.9, 4.1], dtype=torch.float64, requires_grad=True)
    lows, values = [gate.mode for gate in gates], [angles["abc".index(gate.angle)].item() for gate in gates]
    assert np.allclose(mesh.matrix(angles).detach().T, reference.mesh(modes, lows, values, convention))
    both = mesh.matrix(angles), meshes.Mesh.matrix(mesh, angles)
    swept, multiplied = ([m, torch.autograd.grad(m.exp().abs().sum(), angles)] for m in both)
    torch.testing.assert_close(swept, multiplied, atol=1e-12, rtol=0)


@pytest.mark.parametrize("stages", ["QConv(3, 2, False), QPool(2), QDense()", "QConv(4, 1), QDense()"])
@pytest.mark.parametrize("convention", ["ry", "rx"])
def test_powers_of_a_window_equal_the_sweep(stages, convention, monkeypatch):
    found = []
    for widest in (0, 100):
        monkeypatch.setattr(layout, "_WIDEST_SWEPT", widest)
        model = seeded((6, 8), 3, stages, convention)
        found.append([model(images(model)), gradients(model, images(model))])
    torch.testing.assert_close(*found, atol=1e-11, rtol=0)


def fused_adam(model):
    model(images(model)).square().sum().backward()
    torch.optim.Adam(model.parameters(), lr=0.3, fused=True).step()


@pytest.mark.parametrize(
    "change",
    [
        fused_adam,
        lambda model: model.layers.QConv_1.px.data.add_(0.3),
        lambda model: torch.nn.utils.vector_to_parameters(torch.ones(30).double(), model.parameters()),
    ],
)
def test_inference_sees_angles_that_changed_silently(change):
    model = seeded((4, 4), 2)
    x = images(model, 1)
    with torch.no_grad():
        before = model.probabilities(x)
    change(model)
    with torch.no_grad():
        after = model.probabilities(x)
    assert not torch.allclose(before, after)
    assert after[0].numpy() == pytest.approx(reference.probabilities(model, x[0, 0].numpy()), abs=1e-12)


def test_shot_noise_is_seeded_and_leaves_gradients_exact():
    model = seeded((4, 4), 2)
    x = images(model, 1).expand(2000, -1, -1, -1)
    exact = model.probabilities(x)
    draws = []
    for _ in range(2):
        model.backend = Simulator(samples=100, seed=3)
        draws.append(model.probabilities(x))
    assert torch.equal(*draws)
    variance = exact[0] * (1 - exact[0]) / 100
    assert ((draws[0].mean(0) - exact[0]).abs() < 4.5 * (variance / 2000).sqrt()).all()
    assert draws[0].var(0).sum().item() == pytest.approx(variance.sum().item(), rel=4.5 * (2 / 2000) ** 0.5)
    angles = model.layers.QDense.px
    assert torch.equal(*(torch.autograd.grad(p[:, 0].sum(), angles)[0] for p in (exact, draws[0])))
