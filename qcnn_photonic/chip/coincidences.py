"""A chip in closed form. Two single photons meet only two columns, a and b, of a setting's unitary.

`columns` below are always (settings, 2, modes) and complex. docs/hardware.md gives the formulas.
"""

from collections.abc import Iterable, Mapping
from typing import Any, assert_never

import numpy as np
import torch
from torch import Tensor

from ..network.program import splitter_matrix
from .circuit import Component, Permutation, Phase, Reinjection, Splitter
from .hardware import Hardware, Noise


def mesh_noise(mesh_error: float, modes: int, settings: int, rng: np.random.Generator) -> Tensor:
    """Draw (settings, 2, modes) complex Gaussian vectors whose mean squared norm is `mesh_error`²."""
    parts = torch.from_numpy(rng.standard_normal((settings, 2, modes, 2), dtype=np.float32))
    return torch.view_as_complex(parts * (mesh_error / (2 * modes) ** 0.5))


def perturbed(columns: Tensor, noise: Tensor) -> Tensor:
    """Add `noise` to the columns and make them orthonormal again. They grow to the noise's width, the chip's."""
    padded = torch.nn.functional.pad(columns, (0, noise.shape[-1] - columns.shape[-1]))
    a, b = (padded + noise.to(columns)).unbind(-2)
    a = _unit(a)
    return torch.stack([a, _unit(b - (a.conj() * b).sum(-1, keepdim=True) * a)], -2)


def _unit(vectors: Tensor) -> Tensor:
    return vectors * torch.view_as_real(vectors).square().sum((-1, -2)).rsqrt()[..., None]


def coincidences(columns: Tensor, noise: Noise) -> Tensor:
    """Return r, (settings, modes, modes): the rate for each pair of even outputs when both photons arrive.

    With p = |a|², q = |b|², c = a b* and the indistinguishability V,

        r[m, n] = p_m q_n + q_m p_n + 2 V (1 - g2) Re(c_m c*_n) + g2 (p_m p_n + q_m q_n).

    Two photons in the one output m have half of r[m, m]. The terms in g2 are right to first order.
    """
    a, b = columns.unbind(-2)
    c = torch.view_as_real(a * b.conj()).mT
    terms = torch.cat([columns.real.square() + columns.imag.square(), c], -2)
    g2, overlap = noise.g2, 2 * noise.indistinguishability * (1 - noise.g2)
    form = terms.new_tensor([[g2, 1, 0, 0], [1, g2, 0, 0], [0, 0, overlap, 0], [0, 0, 0, overlap]])
    return terms.mT @ (form @ terms)


def pair_chances(
    a: np.ndarray, b: np.ndarray, hardware: Hardware, rng: np.random.Generator, balanced: bool = False
) -> np.ndarray:
    """Return the chance that a shot is each coincidence, with all of the chip's errors.

    Args:
        a: (settings, modes), the first photon's column. The circuit may be narrower than the chip.
        b: The second photon's column.
        hardware: The chip.
        rng: Draws the mesh error.
        balanced: Whether a server evens out the outputs. The number of events stays that of the uneven chip.

    Returns:
        (settings, modes, modes), upper triangular. The diagonal is zero for threshold detectors.
    """
    columns, modes, noise = torch.from_numpy(np.stack([a, b], 1).astype(complex)), a.shape[1], hardware.noise
    if noise.mesh_error:
        columns = perturbed(columns, mesh_noise(noise.mesh_error, hardware.modes, len(a), rng))[..., :modes]
    seen = np.triu(np.ones((modes, modes)), 1) + np.eye(modes) * (hardware.detectors == "pnr") / 2
    even = coincidences(columns, noise).clamp(min=0).numpy() * seen * noise.transmittance / (2 - noise.transmittance)
    uneven = even * np.outer(*[hardware.noise.efficiencies(modes)] * 2)
    shape = even if balanced else uneven
    total = uneven.sum((1, 2), keepdims=True).clip(max=1)
    return shape * total / shape.sum((1, 2), keepdims=True).clip(min=1e-300)


def push(components: Iterable[Component], amplitudes: np.ndarray, values: Mapping[str, Any]) -> np.ndarray:
    """Send one photon's (modes, ...) amplitudes through passive `components`. The identity gives their unitary.

    Each of the angles in `values` is a number, or an array that broadcasts against one mode's amplitudes.
    """
    out = amplitudes.astype(complex)
    for part in components:
        match part:
            case Splitter():
                half = (np.pi / 2 if part.angle is None else values[part.angle]) / 2
                rows = splitter_matrix(np.cos(half), np.sin(half), part.convention)
                upper, lower = out[part.mode], out[part.mode + 1]
                out[part.mode], out[part.mode + 1] = [left * upper + right * lower for left, right in rows]
            case Phase():
                out[part.mode] *= np.exp(1j * values[part.angle])
            case Permutation():
                out[part.mode + np.array(part.targets)] = out[part.mode : part.mode + len(part.targets)].copy()
            case Reinjection():
                raise ValueError("Feed-forward has no unitary.")
            case _:
                assert_never(part)
    return out
