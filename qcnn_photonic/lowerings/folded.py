"""The "folded" lowering puts only the dense stage on the chip, for networks with a QLoad and no QPool.

Each photon of a product state then reaches the dense stage in a pure state. The host computes it, the loaders
prepare it, and the light that the merges would have dumped comes off the setting's weight.
"""

import torch
from torch import Tensor

from ..chip.circuit import Circuit
from ..network.program import Program
from ..simulator import State
from .lowered import Lowered, mixture
from .lowering import Lowering
from .probed import circuit


def obstacle(program: Program) -> str | None:
    if program.rank is None:
        return "it needs a QLoad as the first stage"
    return "a QPool leaves a mixed state, where it needs the pure one that a QMerge leaves" if program.pools else None


def lower(state: State, circuit: Circuit, tolerance: float) -> Lowered:
    weights, owners, amplitudes = mixture(state, tolerance, state.product_states())
    (rows, row_light), (columns, column_light) = map(_unit, amplitudes)
    return Lowered(circuit, state, weights * row_light * column_light, owners, (rows, columns), tolerance=tolerance)


def _unit(amplitudes: Tensor) -> tuple[Tensor, Tensor]:
    """Split (settings, modes) vectors into unit vectors and their squared norms."""
    light = (amplitudes * amplitudes.conj()).real.sum(1, keepdim=True)
    # The merges can dump a photon altogether. Its setting then weighs nothing, and may load anything.
    dark = light < torch.finfo(light.dtype).eps ** 2
    lengths = light.masked_fill(dark, amplitudes.shape[1]).sqrt()
    return amplitudes.masked_fill(dark, 1) / lengths, light[:, 0]


FOLDED = Lowering("folded", circuit, lower, lambda program, rank: rank, obstacle, front_on_host=True)
