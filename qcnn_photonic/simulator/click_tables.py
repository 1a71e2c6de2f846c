"""The `Histories` with a click, as tables of the angles.

After one click, a fresh photon leaves by output m with the amplitude a[m]. The other is in a state rho[i, j] that is
quadratic in the image, and goes from mode i to output n with u[i, n]. With S[i, m, n] = a[m] u[i, n], that adds

    Re Σ rho[i, j] S[i, m, n] (S[j, m, n] + V S[j, n, m])*

to the chance of (m, n). After two clicks both photons are fresh, and rho is just the chance of those clicks.

Each term may have a mesh of its own, so this is the formula for `per_click`. The tables grow with the fifth power of
the image's side, but while they are small they beat `ClickSums`.
"""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from .._support import limits
from ..errors import InputError
from ..network.program import Program
from .histories import Histories, exchanged, on_each_side
from .layout import Front
from .pairs import Pairs, weighted_sums
from .tensors import Array, Constants, like

SMALL = 2**17
"""The most entries of a table for which this is the quicker formula."""


class ClickTables:
    """The formula above, for the clicks of one Program."""

    @staticmethod
    def suits(program: Program, front: Front) -> bool:
        """Whether the Program needs this formula, or gains by it."""
        dense = program.dense
        states = sum(clicks * modes**2 for clicks, modes in zip(front.detectors, front.after[::-1], strict=True))
        if program.per_click and states * dense.modes * (dense.modes + 1) // 2 > limits.RECORD_ENTRIES:
            raise InputError(
                f"Clicks that choose among meshes of {dense.modes} modes need a table past the simulator's "
                "limit. Use a QPool with a smaller kernel, or a smaller image."
            )
        return program.per_click or states * dense.modes**2 <= SMALL

    def __init__(self, program: Program, front: Front) -> None:
        (rows, columns), f, counts = front.detectors, max(front.detectors), program.dense.records
        self._detectors, self._parts = front.detectors, [(0, rows, front.after[1]), (f, f + columns, front.after[0])]
        """For each table of one click, its range among the 2 F detectors and the modes of the other photon."""
        if rows == columns and front.after[0] == front.after[1]:
            self._parts = [(0, 2 * f, front.after[0])]
        self.values_per_image = sum(4 * (stop - start) * modes**2 for start, stop, modes in self._parts)
        # What a last click at each detector adds to the number of the record. Only the last pool's clicks count.
        records = np.zeros((2, f), int)
        for r, (count, stride) in enumerate(zip(counts, (*counts[1:], 1), strict=False)):
            records[r, front.detectors[r] - count + 1 : front.detectors[r]] = stride * np.arange(1, count)
        # These are rows of `Histories.exits`, each of which makes a fresh photon for every detector.
        alone, both = 2 * records + [[0], [1]], 2 * np.add.outer(records[0, :rows], records[1, :columns])
        fresh = [alone * f + np.arange(f), both * f + np.arange(rows)[:, None], (both + 1) * f + np.arange(columns)]
        self._places = Constants[tuple[Array, Array]]((np.concatenate(fresh, None), alone.ravel() ^ 1))

    def read(self, histories: Histories, pairs: Pairs, weights: Tensor | None) -> Tensor:
        """What the clicks add to `Pairs.read`."""
        first, *others = (
            pairs.summed(table, 1).T @ rho if weights is None else weighted_sums(like(weights, rho) @ table.T, rho)
            for table, rho in self._terms(histories)
        )
        return sum(others, first).real

    def _terms(self, histories: Histories) -> Iterator[tuple[Tensor, Tensor]]:
        """Each (D, M²) table, with its (D, B) values of rho."""
        paths, exits, v, _, survivors, both = histories
        (fresh_places, other_places), (rows, columns), f = self._places.beside(both), self._detectors, len(both)
        fresh = (paths.injected @ exits.unflatten(0, (-1, 2))).flatten(0, 2).index_select(0, fresh_places)
        alone, row, column = fresh.split([2 * f, rows * columns, rows * columns])
        others, chains = exits.index_select(0, other_places), paths.chains
        for start, stop, modes in self._parts:
            own = survivors[start:stop, :modes]
            rho = (own[:, :, None] * own[:, None].conj()).flatten(1)
            if chains is not None:  # From here on, a detector stands for its photon's last click.
                rho = like(torch.block_diag(*chains)[start:stop, start:stop], rho).T @ rho
            s = alone[start:stop, None, :, None] * others[start:stop, :modes, None]
            table = (s[:, :, None] * exchanged(s, 2, v)[:, None]).flatten(3).flatten(0, 2)
            yield table, rho.view(len(table), both.shape[2])
        s, both = row[:, :, None] * column[:, None], both if chains is None else on_each_side(chains, both)
        yield (s * exchanged(s, 1, v)).real.flatten(1), both[:rows, :columns].flatten(0, 1)
