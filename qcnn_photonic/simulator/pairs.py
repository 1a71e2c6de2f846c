"""From the chances that two photons leave by an ordered pair of modes (m, n) to their outcomes."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from .tensors import Array, abs2


class Pairs(NamedTuple):
    """How the O outcomes of two photons, bunched ones included, lie among the M² ordered pairs of modes."""

    lows: Array
    highs: Array
    """(O,): each outcome's two modes."""
    orders: Array
    """(O,): how many different ordered pairs each outcome has."""
    outcome_of: Array
    """(M²,): each ordered pair's outcome."""

    @classmethod
    def of(cls, modes: int) -> "Pairs":
        lows, highs = np.triu_indices(modes)
        outcome_of = np.zeros((modes, modes), dtype=np.int64)
        outcome_of[lows, highs] = outcome_of[highs, lows] = np.arange(len(lows))
        return cls(lows, highs, np.where(lows == highs, 1.0, 2.0), outcome_of.ravel())

    def summed(self, ordered: Tensor, axis: int) -> Tensor:
        """Turn the M² chances along that axis into O probabilities."""
        shape = (*ordered.shape[:axis], len(self.lows), *ordered.shape[axis + 1 :])
        return ordered.new_zeros(shape).index_add(axis, self.outcome_of, ordered)

    def spread(self, weights: Tensor) -> Tensor:
        """The transpose of `summed`, which turns (..., O) weights into (..., M²) ones."""
        return weights.index_select(-1, self.outcome_of)

    def read(self, ordered: Tensor, weights: Tensor | None) -> Tensor:
        """Turn (M², B) chances into (O, B) probabilities, or into their `weighted_sums` if there are spread weights."""
        return self.summed(ordered, 0) if weights is None else weighted_sums(weights, ordered)


def weighted_sums(weights: Tensor, values: Tensor) -> Tensor:
    """The (tiles, n, B / tiles) sums of (D, B) values under (tiles, n, D) weights. Each tile's values lie together."""
    return torch.bmm(weights, values.unflatten(1, (len(weights), -1)).transpose(0, 1))


def product_chances(a: Tensor, b: Tensor, v: float) -> Tensor:
    """The (M², B) chances for a mixture of product states, whose photons have the (terms, M, B) amplitudes a and b.

    Each term adds |a[m]|² |b[n]|² + V Re(a[m] b*[m] a*[n] b[n]) to the chance of (m, n).
    """
    crossed = a * b.conj()
    parts = [crossed.real, crossed.imag] if crossed.is_complex() else [crossed]
    left, right = torch.cat([abs2(a), *(part * v for part in parts)]), torch.cat([abs2(b), *parts])
    if len(left) <= 3:  # A matrix product for each image would double a step of the preset `ascella-tiled`.
        return (left[:, :, None] * right[:, None]).sum(0).flatten(0, 1)
    left, right = (part.permute(2, 0, 1).contiguous() for part in (left, right))
    # Flattening it all makes its gradient contiguous, without which `bmm` copies the matrices one by one.
    return torch.bmm(left.mT, right).flatten().view(a.shape[2], a.shape[1] ** 2).T
