"""The closed form's written-out derivatives, and its mesh noise."""

import numpy as np
import pytest
import torch
from scipy import stats

from qcnn_photonic.chip.coincidences import coincidences, mesh_noise, perturbed
from qcnn_photonic.chip.hardware import Noise


def random_columns(*shape):
    return torch.randn(*shape, dtype=torch.complex128, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize("bunched", [False, True])
def test_first_and_second_derivatives(bunched):
    errors = mesh_noise(0.3, 4, 2, np.random.default_rng(0))

    def rates(columns):
        return coincidences(perturbed(columns, errors), Noise(indistinguishability=0.8, g2=0.05), bunched)

    columns = random_columns(2, 2, 3).requires_grad_()
    assert torch.autograd.gradcheck(rates, columns, check_batched_grad=True)
    assert torch.autograd.gradgradcheck(rates, columns, fast_mode=True)


def test_perturbed_columns_are_those_of_a_qr_decomposition():
    columns, errors = random_columns(3, 5, 2, 6), mesh_noise(0.3, 6, 5, np.random.default_rng(0))
    q, r = torch.linalg.qr((columns + errors).mT)
    assert torch.allclose(perturbed(columns, errors), (q * r.diagonal(0, -2, -1).sgn()[..., None, :]).mT)


def test_mesh_noise_is_gaussian_and_does_not_depend_on_the_blocks():
    whole, rng = mesh_noise(0.2, 12, 2000, np.random.default_rng(0)), np.random.default_rng(0)
    assert torch.equal(whole, torch.cat([mesh_noise(0.2, 12, settings, rng) for settings in (7, 1993)]))
    parts = torch.view_as_real(whole).flatten(1).numpy()
    assert stats.kstest(parts.ravel(), "norm", (0, 0.2 / 24**0.5)).pvalue > 0.01
    assert np.abs(np.corrcoef(parts.T) - np.eye(48)).max() < 4.5 / 2000**0.5
