"""The "probed" lowering measures the dense stage's response to a fixed set of probes, which serves every image.

The host computes each image's pooled state and writes it as a sum of the probes. The weights are
differentiable, so gradients for the conv angles and the images cost no settings.
"""

from functools import lru_cache
from math import comb

import numpy as np
import torch
from torch import Tensor

from ..chip.circuit import Circuit
from ..chip.hardware import Hardware
from ..network.program import Program
from ..simulator import State
from .loader import add_loaders, obstacle
from .lowered import Lowered, Lowering, check_settings
from .wiring import Wiring

_AT_ONCE = 2**18
"""The entries of density matrices that are held at once. So few stay in the processor's cache."""


def circuit(program: Program, hardware: Hardware) -> Circuit:
    wiring = Wiring(program, program.shape_after(len(program.front)), hardware.detectors == "threshold")
    add_loaders(wiring)
    return wiring.finish()


def cost(program: Program, rank: int) -> int:
    h, w = program.shape_after(len(program.front))
    return comb(h + 1, 2) * comb(w + 1, 2) + comb(h, 2) * comb(w, 2) if program.real_gates else (h * w) ** 2


def lower(state: State, circuit: Circuit, tolerance: float) -> Lowered:
    check_settings(cost(state.program, 1))
    real = state.program.real_gates  # Only the chip's gates matter. A QMerge's phase is on the host.
    h, w = state.shape
    (rows, row_dual, row_real), (columns, column_dual, column_real) = _frame(h), _frame(w)
    needed = (rows.imag.any(1)[:, None] == columns.imag.any(1)) | (not real)
    i, j = needed.nonzero(as_tuple=True)

    def weights_of(part: State) -> Tensor:
        rho = part.density_matrix().reshape(-1, h, w, h, w).permute(1, 3, 0, 2, 4).reshape(h * h, -1, w * w)
        weights = _between(row_dual, rho.to(row_dual.dtype), column_dual).real
        if real:
            # Beside a real probe, real gates respond to a complex one as to its real part, a sum of real probes.
            weights = weights + _between(row_real, weights * ~needed[:, None], column_real)
        return weights[i, :, j].T

    whole, step = state.to("cpu", torch.float64), max(1, _AT_ONCE // (state.program.tiles * (h * w) ** 2))
    weights = torch.cat([weights_of(whole.select(slice(first, first + step))) for first in range(0, state.batch, step)])
    return Lowered(circuit, state, weights, None, (rows[i], columns[j]))


def _between(left: Tensor, matrices: Tensor, right: Tensor) -> Tensor:
    """leftᵀ M right, for the matrices M along the middle axis. In that layout it takes two plain products."""
    return (left.T @ matrices.flatten(1)).view_as(matrices) @ right


@lru_cache(maxsize=4)
@torch.inference_mode(False)
def _frame(size: int) -> tuple[Tensor, ...]:
    """The probes eᵢ, (eᵢ + eⱼ)/√2 and (eᵢ + i·eⱼ)/√2, their dual frame, and their real parts in that frame."""
    basis = np.eye(size)
    i, j = np.triu_indices(size, 1)
    probes = np.concatenate([basis, (basis[i] + basis[j]) / 2**0.5, (basis[i] + 1j * basis[j]) / 2**0.5])
    projectors = (probes[:, :, None] * probes[:, None].conj()).reshape(size * size, -1)
    dual = np.linalg.inv(projectors)
    return tuple(map(torch.from_numpy, (probes, dual, (projectors.real @ dual).real)))


PROBED = Lowering("probed", circuit, lower, cost, obstacle, shared=True, front_on_host=True)
