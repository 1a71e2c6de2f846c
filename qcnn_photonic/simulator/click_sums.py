"""The `Histories` with a click where all have the same mesh, as sums whose cost suits large images.

Let a[h] be the photon injected for detector h, and let a *branch* (f, h) be a first click with a last one that it can
lead to. alpha[f] and beta[g] are the density matrices of the row and the column photon that are there in the end.
With all of them and c taken through the dense mesh, the chance of (m, n) gains

                  the direct term                            V times the real part of the exchange term
    one click     Σ alpha[f,m,m] |c[f,n]|²                   Σ chain[f,h] z[m] z*[n], where z = c[f] a*[h]
    two clicks    Σ |e[f,g]|² alpha[f,m,m] beta[g,n,n]       Σ |e[f,g]|² alpha[f,m,n] beta[g,n,m]

and the same for b as for c. All but one of these terms are linear in what an image gives, so a readout's weights
are pulled back through them, and pay for them per class and not per image.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ..network.program import Conv, Program
from .histories import Histories, on_each_side
from .layout import Front
from .meshes import Interferometer, matrices
from .pairs import Pairs
from .single_photon import follow
from .tensors import Array, Constants, abs2, in_pieces, like


class ClickSums:
    """The formula above, for the clicks of one Program."""

    def __init__(self, program: Program, front: Front, meshes: Sequence[Interferometer]) -> None:
        f = max(front.detectors)
        links = np.zeros(0, int)
        if front.pools > 1:  # At angles with no symmetry, only the chains that can never happen have no chance.
            counts = [len(step.angle_names) for step in program.front if isinstance(step, Conv)]
            none, *arbitrary = (torch.from_numpy(np.cos(1.0 + np.arange(count) ** 2)) for count in (0, *counts))
            paths = follow(Constants(front).beside(none), matrices(meshes[:-1], arbitrary), none)
            links = np.flatnonzero(np.asarray(paths.chains))
        self._branches = Constants[tuple[Array, Array, Array]]((links, links // f, links // f**2 * f + links % f))
        """Each one's place in the flattened `Paths.chains`, and its first and last among the 2 F detectors."""
        self.values_per_image = (8 * f + 6 * (len(links) or f)) * program.dense.modes

    def read(self, histories: Histories, pairs: Pairs, weights: Tensor | None) -> Tensor:
        """What the clicks add to `Pairs.read`, for whole images."""
        chances, exchange, diagonals, alpha, beta = self._terms(histories, pairs)
        both, (_, f, m) = histories.both_clicked, diagonals.shape
        if weights is None:
            direct = (diagonals.flatten(0, 1).T @ chances.flatten(1)).unflatten(1, (-1, m)).transpose(0, 1).flatten(1)
            found = pairs.summed(torch.add(direct, exchange, alpha=histories.v), 1)
            found = found + in_pieces(_by_outcome, 2 * alpha.numel(), both.permute(2, 0, 1), alpha, beta)
            return pairs.summed(on_each_side(diagonals, both).flatten(0, 1), 0) + found.T
        weights = weights.squeeze(0)
        on_chances = (diagonals.flatten(0, 1) @ weights.view(-1, m).T).view(2 * f, len(weights), m)
        on_outcomes = weights.index_select(1, pairs.lows * m + pairs.highs)
        on_both = in_pieces(_by_click, 2 * alpha.numel(), on_outcomes, alpha, beta)
        on_both = on_both + (on_chances[:f] @ diagonals[1].T).transpose(0, 1)
        sums = torch.bmm(on_chances, chances.mT).sum(0).addmm(weights, exchange.T, alpha=histories.v)
        return sums.addmm(on_both.flatten(1), both.flatten(0, 1))[None]

    def _terms(self, histories: Histories, pairs: Pairs) -> tuple[Tensor, ...]:
        """Work out what both directions need.

        Returns:
            The (2 F, B, M) |c|² and |b|², the (B, M²) exchange term of one click, the (2, F, M) diagonals of alpha and
            beta, and those two at each outcome's modes. The last two are (F, O), with V and the number of orders.
        """
        paths, exits, v, _, survivors, both = histories
        f, fresh = len(both), torch.bmm(paths.injected, exits)
        survivors = torch.bmm(survivors.mT, exits.flip(0)[:, None].expand(-1, f, -1, -1).flatten(0, 1))
        diagonals = abs2(fresh)
        coherences = fresh.index_select(2, pairs.lows) * fresh.index_select(2, pairs.highs).conj()
        fresh = fresh.flatten(0, 1).conj()[:, None]
        if paths.chains is None:
            z = weighted = survivors * fresh
        else:
            links, firsts, lasts = self._branches.beside(both)
            z = survivors.index_select(0, firsts) * fresh.index_select(0, lasts)
            weighted = z * paths.chains.flatten().index_select(0, links)[:, None, None]
            diagonals, coherences = paths.chains @ diagonals, like(paths.chains, coherences) @ coherences
        exchange = torch.bmm(weighted.permute(1, 2, 0), z.transpose(0, 1).conj()).real.flatten(1)
        alpha, beta = coherences
        return abs2(survivors), exchange, diagonals, alpha * (pairs.orders * v), beta.conj()


def _by_outcome(both: Tensor, alpha: Tensor, beta: Tensor) -> Tensor:
    return ((like(both, beta).contiguous() @ beta) * alpha).sum(1).real


def _by_click(weights: Tensor, alpha: Tensor, beta: Tensor) -> Tensor:
    return ((weights[:, None] * alpha) @ beta.T).real
