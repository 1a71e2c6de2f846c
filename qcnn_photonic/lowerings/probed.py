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
from .lowered import Lowered, check_settings
from .lowering import Lowering
from .wiring import Wiring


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

    rho = state.to("cpu", torch.float64).density_matrix().reshape(-1, h, w, h, w)
    rho = rho.transpose(2, 3).reshape(-1, h * h, w * w)
    weights = (row_dual.T @ rho.to(row_dual.dtype) @ column_dual).real
    if real:
        # Beside a real probe, real gates respond to a complex one as to its real part, a sum of real probes.
        weights = weights + row_real.T @ (weights * ~needed) @ column_real
    return Lowered(circuit, state, weights[:, i, j], None, (rows[i], columns[j]))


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
