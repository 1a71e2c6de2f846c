"""QLoad, QMerge and coincidence-only outcomes, on the simulator."""

import math

import numpy as np
import pytest
import reference
import torch
from networks import as_function, gradients, images, random_few_setting_model, seeded

from qcnn_photonic import QCNNError
from qcnn_photonic.backends import Simulator
from qcnn_photonic.simulator import factor

TWO_SETTINGS = "QLoad(2), QConv(2, 2), QMerge(2), QDense(bunching=False)"


@pytest.mark.parametrize("seed", range(40))
def test_agrees_with_a_density_matrix_model(seed):
    model, visibility = random_few_setting_model(seed, largest=12), (1.0, 0.7, 1.0)[seed % 3]
    model.backend = Simulator(visibility)
    x = images(model, 12, seed)
    expected = reference.probabilities(model, x[0, 0].numpy(), visibility)
    for batch in (x[:1], x):
        assert model.probabilities(batch)[0].detach().numpy() == pytest.approx(expected, abs=1e-10)
        assert torch.allclose(model(batch)[0], model.readout(torch.from_numpy(expected)), rtol=0, atol=1e-10)
    for depth in range(1, len(model.resolved_stages)):
        state, rho = model.layers[:depth](x[:1]), reference.density(model, x[0, 0].numpy(), depth)
        assert np.allclose(state.density_matrix().detach().reshape(rho.shape), rho, rtol=0, atol=1e-12)
        assert np.allclose(state.probabilities().detach()[0], np.einsum("ijij->ij", rho), rtol=0, atol=1e-12)


@pytest.mark.parametrize("seed", range(16))
def test_gradcheck(seed):
    model = random_few_setting_model(seed)
    model.backend = Simulator((1.0, 0.7, 0.9)[seed % 3])
    torch.manual_seed(seed)
    assert torch.autograd.gradcheck(*as_function(model, images(model, (1, 5)[seed % 2])), fast_mode=True)


@pytest.mark.parametrize("shape", [(4, 6), (6, 4)])
def test_every_kind_of_derivative(shape):
    model = seeded(shape, 2, TWO_SETTINGS)
    function, inputs = as_function(model, images(model, 3))
    assert torch.autograd.gradcheck(function, inputs, check_forward_ad=True, check_batched_grad=True, fast_mode=True)
    assert torch.autograd.gradgradcheck(function, inputs, fast_mode=True)


def test_a_merge_loses_nothing_of_a_real_product_state_but_its_common_factor():
    model = seeded((4, 4), 2, "QLoad(1), QMerge(2), QDense()")
    u, v = torch.tensor([1.0, 2, 3, 4]).double() / math.sqrt(30), torch.tensor([1.0, 0, 0, 0]).double()
    rho = model.final_state(torch.outer(u, v)[None, None]).density_matrix()[0]
    expected = torch.outer(torch.complex(u[1::2], u[::2]), torch.complex(v[1::2], v[::2])) / 2
    assert torch.allclose(rho, torch.outer(expected.flatten(), expected.flatten().conj()))


def awkward_images():
    """Of rank one, with all singular values equal, with a tie where the rank cuts, and of rank two."""
    turn = torch.linalg.qr(torch.randn(4, 4, generator=torch.Generator().manual_seed(0), dtype=torch.float64))[0]
    cut = turn @ torch.diag(torch.tensor([3.0, 1, 1, 0]).double()) @ turn
    return torch.stack([torch.ones(4, 4), torch.eye(4), turn, cut, torch.eye(2).repeat(2, 2)])[:, None]


@pytest.mark.parametrize("stages", [TWO_SETTINGS, "QLoad(3), QPool(2), QDense()", "QLoad(9), QDense()"])
def test_low_rank_and_equal_singular_values_give_finite_and_repeatable_results(stages):
    model, x = seeded((4, 4), 2, stages), awkward_images().requires_grad_()
    expected = model.probabilities(x)
    assert torch.autograd.grad(model(x).square().sum(), x)[0].abs().max() < 1e3
    assert gradients(model, x).isfinite().all()
    for same in (255 * x.detach(), -x.detach().float() / 7):
        assert torch.allclose(model.probabilities(same), expected, rtol=0, atol=1e-5)
    assert torch.allclose(model.probabilities(x[3:4]), expected[3], rtol=0, atol=1e-12)


def test_factors_sum_to_the_image_and_do_not_depend_on_its_scale_or_precision():
    x = torch.cat([awkward_images(), images(seeded((4, 4), 2), 50)])[:, 0]
    exact, rounded = factor(x, 4), factor(x.float() * 255, 4)
    assert torch.allclose(exact.images(), x, rtol=0, atol=1e-12)
    used = exact.singular > 1e-9
    for part in ("rows", "columns"):
        assert torch.allclose(getattr(exact, part)[used], getattr(rounded, part)[used].double(), rtol=0, atol=1e-5)


def test_a_model_takes_factors_in_place_of_images():
    model = seeded((4, 6), 2, TWO_SETTINGS)
    x = images(model, 5)
    assert torch.allclose(model(factor(x[:, 0], 2)), model(x))
    with pytest.raises(QCNNError, match="factors of rank 2"):
        model(factor(x[:, 0], 3))
    with pytest.raises(QCNNError, match="a model with QLoad"):
        seeded((4, 6), 2)(factor(x[:, 0], 2))


@pytest.mark.parametrize("stages", [None, "QConv(3, 1), QMerge(2), QConv(2, 2), QPool(2), QDense(1)"])
@pytest.mark.parametrize("shape", [(1, 16), (8, 1)])
def test_a_signal_skips_its_register_of_one_mode(shape, stages):
    model = seeded(shape, 2, stages)
    x = images(model, 1)
    assert model.layers.QConv_1.px.shape == (1,)
    assert model.probabilities(x)[0].tolist() == pytest.approx(
        reference.probabilities(model, x[0, 0].numpy()), abs=1e-10
    )
