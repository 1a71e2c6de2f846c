"""Corrects counts for uneven outputs, and sums them into each setting's outcomes."""

from dataclasses import dataclass, fields

import numpy as np
import torch
from torch import Tensor

from .diagnosis import ChipFit
from .readings import Cells, Readings


@dataclass(frozen=True, eq=False)
class Tally:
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
    def empty(cls, settings: int, outcomes: int) -> "Tally":
        widths = outcomes + 1, outcomes + 1, 1, 1
        return cls(*(torch.zeros(settings, width, dtype=torch.float64, device="cpu") for width in widths))

    def add(self, settings: np.ndarray, other: "Tally") -> None:
        """Add the rows of `other` to those settings, in place."""
        for field in fields(self):
            getattr(self, field.name).index_add_(0, torch.from_numpy(settings), getattr(other, field.name))

    def __getitem__(self, rows: slice | Tensor) -> "Tally":
        return Tally(*(getattr(self, field.name)[rows] for field in fields(self)))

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
