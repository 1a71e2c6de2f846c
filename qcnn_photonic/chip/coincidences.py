"""A chip in closed form. Two single photons meet only two columns, a and b, of a setting's unitary.

`columns` below are always (..., 2, modes) and complex. docs/hardware.md gives the formulas.

There are few modes and many settings. So in memory the settings run fastest, which makes each step of a formula
one long vector operation. On a CPU numpy takes those steps, and their derivatives are written out.
"""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..simulator.libraries import Array, by_autograd, needs_autograd
from .hardware import Hardware, Noise


def mesh_noise(mesh_error: float, modes: int, settings: int, rng: np.random.Generator) -> Tensor:
    """Draw (settings, 2, modes) complex Gaussian vectors whose mean squared norm is `mesh_error`²."""
    # Each number is a quantile that 16 random bits pick. `standard_normal` would take five times as long.
    bits = rng.bit_generator.random_raw(settings * modes).view(np.uint32).reshape(settings, 2, modes)
    parts = _normal_quantiles().take(np.ascontiguousarray(bits.transpose(1, 2, 0)).view(np.uint16))
    parts *= mesh_error / (2 * modes) ** 0.5
    return torch.from_numpy(parts.view(np.complex64)).permute(2, 0, 1)


@cache
def _normal_quantiles() -> np.ndarray:
    return torch.special.ndtri((torch.arange(2**16, dtype=torch.float64, device="cpu") + 0.5) / 2**16).float().numpy()


def perturbed(columns: Tensor, noise: Tensor) -> Tensor:
    """Add `noise` to the columns and make them orthonormal again. They grow to the noise's width, the chip's."""
    if missing := noise.shape[-1] - columns.shape[-1]:
        columns = torch.nn.functional.pad(columns, (0, missing))
    return _evaluate(_GramSchmidt(), noise.to(columns) + columns)


def coincidences(columns: Tensor, noise: Noise, bunched: bool) -> Tensor:
    """Return the (..., pairs) rates r[m, n] for pairs of even outputs, when both photons arrive.

    With p = |a|², q = |b|², c = a b* and the indistinguishability V,

        r[m, n] = p_m q_n + q_m p_n + 2 V (1 - g2) Re(c_m c*_n) + g2 (p_m p_n + q_m q_n).

    The pairs are in the order of `triu_indices`. With `bunched` they include m = n, whose rate is half of the
    formula's. The terms in g2 are right to first order.
    """
    return _evaluate(_PairRates(noise.g2, 2 * noise.indistinguishability * (1 - noise.g2), bunched), columns)


class _GramSchmidt:
    """Makes (2, modes, settings) columns orthonormal."""

    def forward(self, xp: Any, columns: Array) -> tuple[Array, ...]:
        """Return the result, and then what `backward` needs."""
        a, b = columns
        a_scale = _inner(a, a).real ** -0.5 + 0j
        a = a * a_scale
        overlap = _inner(a, b)
        b = b - overlap * a
        b_scale = _inner(b, b).real ** -0.5 + 0j
        result = xp.stack([a, b * b_scale])
        return result, result, a_scale, overlap, b_scale

    def backward(self, d_result: np.ndarray, *kept: np.ndarray) -> np.ndarray:
        (d_a, d_b), ((a, b), a_scale, overlap, b_scale) = d_result, kept
        along_a, along_b = _inner(a, d_b), _inner(b, d_b).real
        d_first, d_second = d_columns = np.empty_like(d_result)
        np.multiply(d_b - along_a * a - along_b * b, b_scale, out=d_second)
        d_a = d_a - overlap.conj() * d_second - along_a.conj() * b
        np.multiply(d_a - _inner(a, d_a).real * a, a_scale, out=d_first)
        return d_columns


def _inner(left: Array, right: Array) -> Array:
    return (left.conj() * right).sum(0)


@dataclass(frozen=True)
class _PairRates:
    """The formula of `coincidences`, as r[m, n] = Σ terms[m] · partners[n], for (2, modes, settings) columns."""

    g2: float
    overlap: float
    bunched: bool

    def forward(self, xp: Any, columns: Array) -> tuple[Array, ...]:
        """Return the (pairs, settings) result, and then what `backward` needs."""
        (p, q), c = (columns * columns.conj()).real, columns[0] * columns[1].conj()
        terms = p, q, x, y = xp.stack([p, q, c.real, c.imag])
        partners = xp.stack([q + self.g2 * p, p + self.g2 * q, self.overlap * x, self.overlap * y])
        rows = []
        for m in range(len(p)):
            if self.bunched:
                rows.append(xp.einsum("ks,ks->s", terms[:, m], partners[:, m])[None] / 2)
            rows.append(xp.einsum("ks,kns->ns", terms[:, m], partners[:, m + 1 :]))
        return xp.concatenate(rows), columns, partners

    def backward(self, d_result: np.ndarray, *kept: np.ndarray) -> np.ndarray:
        columns, partners = kept
        a, b = columns
        d_terms = np.empty_like(partners)
        for m, pairs in enumerate(_pairs_with(len(a), self.bunched)):
            d_row = d_result.take(pairs, 0)
            d_row[m] *= self.bunched
            np.einsum("ns,kns->ks", d_row, partners, out=d_terms[:, m])
        d_c = np.empty_like(a)
        d_c.real, d_c.imag = d_terms[2:]
        d_terms[:2] *= 2
        d_columns = columns * d_terms[:2]
        d_columns[0] += d_c * b
        d_columns[1] += d_c.conj() * a
        return d_columns


@cache
def _pairs_with(modes: int, bunched: bool) -> np.ndarray:
    """(modes, modes): the position of each pair among the rates, with its modes in either order."""
    (first, second), places = np.triu_indices(modes, not bunched), np.zeros((modes, modes), dtype=int)
    places[first, second] = places[second, first] = np.arange(len(first))
    return places


def _evaluate(formula: _GramSchmidt | _PairRates, columns: Tensor) -> Tensor:
    """Apply a formula to each of the (..., 2, modes) columns."""
    flat = columns.reshape(-1, *columns.shape[-2:]).permute(1, 2, 0)
    result = _WithNumpy.apply(flat, formula) if flat.is_cpu else formula.forward(torch, flat)[0]
    return result.movedim(-1, 0).reshape(*columns.shape[:-2], *result.shape[:-1])


class _WithNumpy(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, columns: Tensor, formula: _GramSchmidt | _PairRates) -> Tensor:
        result, *kept = map(torch.from_numpy, formula.forward(np, columns.contiguous().numpy(force=True)))
        ctx.formula = formula
        ctx.save_for_backward(columns, *kept)
        return result

    @staticmethod
    def backward(ctx: Any, d_result: Tensor) -> tuple[Tensor | None, None]:
        columns, *kept = ctx.saved_tensors
        if needs_autograd(d_result):
            return by_autograd(lambda own: ctx.formula.forward(torch, own)[0], [columns], d_result)[0], None
        arrays = (each.contiguous().numpy(force=True) for each in (d_result, *kept))
        return torch.from_numpy(ctx.formula.backward(*arrays)), None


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
        columns = perturbed(columns, mesh_noise(noise.mesh_error, hardware.modes, len(a), rng))[..., :modes]
    bunched, even = hardware.detectors == "pnr", np.zeros((len(a), modes, modes))
    rates = coincidences(columns, noise, bunched).clamp(min=0).numpy()
    even[:, *np.triu_indices(modes, not bunched)] = rates * noise.transmittance / (2 - noise.transmittance)
    uneven = even * np.outer(*[hardware.noise.efficiencies(modes)] * 2)
    return uneven / uneven.sum((1, 2), keepdims=True).clip(min=1)
