"""Corrects counts for uneven outputs, and sums them into each setting's outcomes."""

from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor

from .diagnosis import ChipFit
from .readings import Cells, Readings


class Tally(NamedTuple):
    """Each setting's counts by outcome. A count weighs its multiplicity over its detectors' efficiencies.

    Attributes:
        sums: (settings, outcomes + 1), the summed weight of the counts. The last column is for events with no outcome.
        squares: The sum of each count's weight squared, which is about the variance of `sums`.
        events: (settings, 1), the raw counts.
        pairs: (settings, 1), how often both photons got through.
    """

    sums: Tensor
    squares: Tensor
    events: Tensor
    pairs: Tensor

    @classmethod
    def of(cls, cells: Cells, parts: Iterable[tuple[Readings, ChipFit]], settings: int) -> "Tally":
        """Divide each part's counts by its fitted efficiencies, and add them up by setting."""
        widths = cells.outcomes + 1, cells.outcomes + 1, 1, 1
        total = cls(*(torch.zeros(settings, width, dtype=torch.float64, device="cpu") for width in widths))
        for readings, fit in parts:
            for whole, part in zip(total, corrected(cells, readings, fit), strict=True):
                whole.index_add_(0, torch.from_numpy(readings.positions), part)
        return total

    def select(self, rows: slice) -> "Tally":
        return Tally(*(each[rows] for each in self))

    def results(self, conditional: bool, sampled: bool) -> Tensor:
        """Return R, (settings, outcomes): each outcome's rate per photon pair if `conditional`, or else its share.

        A share x / X of n counts has a bias of order 1/n, which a signed sum of many settings would pile up. Beale's
        ratio estimator removes it: (x X + cov(x, X)) / (X² + var X), where, with d for `squares` and D for their sum,
        cov(x, X) = (n d - x X) / (n - 1) and var X = (n D - X²) / (n - 1).
        """
        if conditional:
            return self.sums[:, :-1] / self.pairs
        shares = self.sums
        if sampled:
            shares = shares * shares.sum(1, keepdim=True) * (1 - 2 / self.events).clamp(min=0) + self.squares
        return shares[:, :-1] / shares.sum(1, keepdim=True)


def corrected(cells: Cells, readings: Readings, fit: ChipFit) -> Tally:
    """Tally each row of `readings`, with the efficiencies of `fit`."""
    counts, pairs = (torch.from_numpy(each).double() for each in (readings.counts, readings.pairs))
    weight = cells.multiplicity / cells.efficiency(fit.output_efficiencies)
    sums, events = counts * weight, counts.sum(1, keepdim=True)
    return Tally(cells.by_column(sums), cells.by_column(sums * weight), events, pairs[:, None] * fit.brightness)
