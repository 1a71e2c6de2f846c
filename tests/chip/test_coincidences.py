"""The closed form, its derivatives and its mesh noise."""

import numpy as np
import torch
from scipy import stats

from qcnn_photonic.chip.coincidences import coincidences, mesh_noise, perturbed
from qcnn_photonic.chip.hardware import Noise


def random_columns(*shape):
    return torch.randn(*shape, dtype=torch.complex128, generator=torch.Generator().manual_seed(0))


def test_first_and_second_derivatives():
    errors, pairs = mesh_noise(0.3, 4, 2, np.random.default_rng(0)), torch.triu_indices(4, 4)

    def rates(columns):
        return coincidences(perturbed(columns, errors), Noise(indistinguishability=0.8, g2=0.05), pairs)

    columns = random_columns(2, 2, 3).requires_grad_()
    assert torch.autograd.gradcheck(rates, columns, check_batched_grad=True)
    assert torch.autograd.gradgradcheck(rates, columns, fast_mode=True)


def test_rates_are_those_of_the_permanents_of_orthonormal_columns():
    columns, (m, n) = random_columns(3, 5, 2, 6), torch.triu_indices(6, 6)
    a, b = torch.linalg.qr(columns.mT).Q.unbind(-1)
    straight, crossed = a[..., m] * b[..., n], a[..., n] * b[..., m]
    alike, apart = (straight + crossed).abs() ** 2, straight.abs() ** 2 + crossed.abs() ** 2
    doubled = (a[..., m] * a[..., n]).abs() ** 2 + (b[..., m] * b[..., n]).abs() ** 2
    expected = (apart + 0.8 * 0.95 * (alike - apart) + 0.05 * doubled) / (1 + (m == n))
    found = coincidences(columns, Noise(indistinguishability=0.8, g2=0.05), torch.stack([m, n]))
    assert torch.allclose(found, expected, rtol=0, atol=1e-14)


def test_mesh_noise_is_gaussian_and_does_not_depend_on_the_blocks():
    whole, rng = mesh_noise(0.2, 12, 2000, np.random.default_rng(0)), np.random.default_rng(0)
    assert torch.equal(whole, torch.cat([mesh_noise(0.2, 12, settings, rng) for settings in (7, 1993)]))
    parts = torch.view_as_real(whole).flatten(1).numpy()
    assert stats.kstest(parts.ravel(), "norm", (0, 0.2 / 24**0.5)).pvalue > 0.01
    assert np.abs(np.corrcoef(parts.T) - np.eye(48)).max() < 4.5 / 2000**0.5
