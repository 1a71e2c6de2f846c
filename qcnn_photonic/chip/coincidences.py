"""A chip in closed form. Two single photons meet only two columns, a and b, of a setting's unitary.

`columns` below are always (..., 2, modes). docs/hardware.md gives the formulas.

There are few modes and many settings. So in memory the settings run fastest, which makes each step of the formula
one long vector operation. Its arithmetic is real, since `torch.compile` fuses no other.
"""

import numpy as np
import torch
from torch import Tensor

from .._support.compiling import evaluate
from .hardware import Hardware, Noise

_QUANTILES = torch.special.ndtri(torch.from_numpy((np.arange(2**16) + 0.5) / 2**16)).float().numpy()


def mesh_noise(mesh_error: float, modes: int, settings: int, rng: np.random.Generator) -> Tensor:
    """Draw (settings, 2, modes) complex Gaussian vectors whose mean squared norm is `mesh_error`²."""
    # Each number is a quantile that 16 random bits pick. With `standard_normal` a step would take a third longer.
    bits = rng.bit_generator.random_raw(settings * modes).view(np.uint32).reshape(settings, 2, modes)
    parts = _QUANTILES.take(np.ascontiguousarray(bits.transpose(1, 2, 0)).view(np.uint16), mode="wrap")
    parts *= mesh_error / (2 * modes) ** 0.5
    return torch.from_numpy(parts.view(np.complex64)).permute(2, 0, 1)


def perturbed(columns: Tensor, noise: Tensor) -> Tensor:
    """Add `noise` to the columns. They grow to its width, the chip's, and are no longer orthonormal."""
    if columns.shape[-1] == noise.shape[-1]:
        return noise.to(columns.device) + columns
    wrong = noise.to(columns.device, torch.promote_types(noise.dtype, columns.dtype), copy=True)
    wrong[..., : columns.shape[-1]].add_(columns)
    return wrong


def coincidences(columns: Tensor, noise: Noise, pairs: Tensor) -> Tensor:
    """Return the (..., pairs) rates r[m, n] at the (2, pairs) even outputs m and n, when both photons arrive.

    The columns are first made orthonormal. With p = |a|², q = |b|², c = a b* and the indistinguishability V,

        r[m, n] = p_m q_n + q_m p_n + 2 V (1 - g2) Re(c_m c*_n) + g2 (p_m p_n + q_m q_n).

    The rate at m = n is half of that. The terms in g2 are right to first order.
    """
    flat = columns.reshape(-1, *columns.shape[-2:]).to(columns.dtype.to_complex()).permute(1, 2, 0)
    parts = torch.view_as_real(flat).movedim(-1, 0).contiguous()
    weights = (1 + noise.g2) / 2, (1 - noise.g2) / 2, 2 * noise.indistinguishability * (1 - noise.g2)
    saving = 3e-4 + 5e-9 * pairs.shape[1] * flat.shape[2]  # Measured: a third of a millisecond, and 5 ns for each rate.
    roots = parts.new_tensor([weight**0.5 for weight in weights])
    rates = evaluate(_rates, parts, roots, pairs.to(parts.device).contiguous(), saving=saving)
    return rates.view(pairs.shape[1], -1).T.reshape(*columns.shape[:-2], pairs.shape[1])


def _rates(parts: Tensor, roots: Tensor, pairs: Tensor) -> Tensor:
    """The flat (pairs, settings) rates, for the (2, 2, modes, settings) real and imaginary parts of a and b."""
    (ar, br, ai, bi), (m, n) = parts.flatten(0, 1), pairs
    p, q, cr, ci = ar * ar + ai * ai, br * br + bi * bi, ar * br + ai * bi, ai * br - ar * bi
    # Gram-Schmidt turns b into b - u* a, with u = Σc / Σp. That is all that it does to q and c.
    a_light, overlap_r, overlap_i = p.sum(0), cr.sum(0), ci.sum(0)
    ur, ui = overlap_r / a_light, overlap_i / a_light
    b_light = (q.sum(0) - ur * overlap_r - ui * overlap_i).clamp(min=1e-6)
    dr, di = cr - ur * p, ci - ui * p
    p, q = p / a_light, (q - ur * (cr + dr) - ui * (ci + di)) / b_light
    scale = roots[2] * (a_light * b_light).rsqrt()
    # In the sum and the difference of p and q, the formula has four terms, each a product of one array at m and n.
    terms = roots[0] * (p + q), roots[1] * (p - q), scale * dr, scale * di
    total, contrast, real, imaginary = (term.index_select(0, m) * term.index_select(0, n) for term in terms)
    return ((total - contrast + real + imaginary) * torch.where(m == n, 0.5, 1.0)[:, None]).flatten()


def pair_chances(a: np.ndarray, b: np.ndarray, hardware: Hardware, rng: np.random.Generator) -> np.ndarray:
    """Return the chance that a shot is each coincidence, with all of the chip's errors.

    Args:
        a: (settings, modes), the first photon's column. The circuit may be narrower than the chip.
        b: The second photon's column.
        hardware: The chip.
        rng: Draws the mesh error.

    Returns:
        (settings, modes, modes), upper triangular. The diagonal is zero for threshold detectors.
    """
    columns, modes, noise = torch.from_numpy(np.stack([a, b], 1).astype(complex)), a.shape[1], hardware.noise
    if noise.mesh_error:
        columns = perturbed(columns, mesh_noise(noise.mesh_error, hardware.modes, len(a), rng))
    pairs, even = torch.triu_indices(modes, modes, int(hardware.detectors != "pnr")), np.zeros((len(a), modes, modes))
    rates = coincidences(columns, noise, pairs).clamp(min=0).numpy()
    even[:, *pairs.numpy()] = rates * noise.transmittance / (2 - noise.transmittance)
    uneven = even * np.outer(*[hardware.noise.efficiencies(modes)] * 2)
    return uneven / uneven.sum((1, 2), keepdims=True).clip(min=1)
