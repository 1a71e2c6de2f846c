"""Corrects counts for uneven outputs, and sums them into each setting's outcomes."""

from dataclasses import dataclass, fields

import torch
from torch import Tensor

from .readings import Cells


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
    def of(cls, cells: Cells, counts: Tensor, pairs: Tensor, efficiency: Tensor) -> "Tally":
        """Tally (settings, cells) `counts`, given the (settings,) `pairs` and the cells' `efficiency`."""
        weight = cells.multiplicity / efficiency
        sums = counts * weight
        return cls(cells.by_column(sums), cells.by_column(sums * weight), counts.sum(1, keepdim=True), pairs[:, None])

    @classmethod
    def joined(cls, parts: list["Tally"]) -> "Tally":
        return cls(*(torch.cat([getattr(part, field.name) for part in parts]) for field in fields(cls)))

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


def divided(mixed: Tensor) -> Tensor:
    """Normalise (images, outcomes) rates to probabilities. An image that kept no light gets uniform ones."""
    totals = mixed.sum(1, keepdim=True)
    dark = totals <= 0
    return mixed.masked_fill(dark, 1) / totals.masked_fill(dark, mixed.shape[1])
