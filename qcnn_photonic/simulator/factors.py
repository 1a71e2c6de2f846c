"""An image as a sum of product states: its singular value decomposition, with every free choice fixed."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._support.torch_private import transformed

TIE = 1e-5
"""Singular values count as equal if they differ by under this share. Rounding to float32 moves them by less."""


class Factors(NamedTuple):
    """Image b is about Σ singular[b, i] · outer(rows[b, i], columns[b, i]). A model with `QLoad` takes these too."""

    rows: Tensor
    """(B, rank, H) unit vectors."""
    singular: Tensor
    """(B, rank), largest first."""
    columns: Tensor
    """(B, rank, W) unit vectors."""

    def to(self, *where: Any) -> "Factors":
        """The same factors on another device or at another precision, as `Tensor.to` gives."""
        return Factors(*(part.to(*where) for part in self))

    def images(self) -> Tensor:
        """The (B, H, W) images that the terms add up to."""
        columns = self.singular[:, :, None] * self.columns
        # With one term, broadcasting takes a third of the time of a matrix product.
        return self.rows.mT * columns if columns.shape[1] == 1 else self.rows.mT @ columns

    def terms(self) -> Tensor:
        """(B, rank, H, W): each term of the sum, as an image."""
        return (self.rows * self.singular[:, :, None])[:, :, :, None] * self.columns[:, :, None]


def factor(images: Tensor, rank: int) -> Factors:
    """The leading `rank` terms of (B, H, W) images, or all of them if there are fewer.

    The same image gives the same vectors whatever its scale or precision, also where singular values are equal.
    Gradients are exact where they exist. Between equal singular values, where they do not, they are finite.
    """
    x, rank = images.double(), min(rank, *images.shape[1:])
    differentiable = transformed() or (torch.is_grad_enabled() and images.requires_grad)
    u, s, v = torch.linalg.svd(x.detach(), full_matrices=differentiable)
    terms = s.shape[1]
    u, others, v = u.mT[:, :terms], v[:, terms:], v[:, :terms]
    # Fixed numbers with no symmetry, so that no image of any regular pattern is undecided between them.
    arbitrary = (1 + torch.arange(x.shape[2], dtype=x.dtype, device=x.device) ** 2).cos()
    apart = -s.diff(dim=1) > TIE * (s[:, 1:] * s[:, :1]).sqrt()
    group = torch.nn.functional.pad(apart.cumsum(1), (1, 0))
    if transformed() or not (apart | (s[:, 1:] <= 1e-13 * s[:, :1]))[:, :rank].all():
        # Any rotation among tied vectors is as right as another. Take the one that diagonalises `arbitrary`.
        tied = group[:, :, None] == group[:, None]
        rotation = torch.linalg.eigh((v * arbitrary) @ v.mT * tied + torch.diag_embed(3.0 * group))[1].mT
        u, v = rotation @ u, rotation @ v
    sign = torch.where(v @ arbitrary < 0, -1.0, 1.0)[:, :, None]
    u, v = u * sign, v * sign
    if differentiable:
        u, s, v = _with_gradients(x, u, s, torch.cat([v, others], 1), group)
    return Factors(*(part[:, :rank].to(images.dtype) for part in (u, s, v)))


def _with_gradients(x: Tensor, u: Tensor, s: Tensor, v: Tensor, group: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Give `u`, `s` and `v` their derivatives with respect to `x`. `v` is a whole basis.

    torch's own derivative is NaN for an image of low rank. Newton's steps towards the eigenvectors of XᵀX move
    nothing, since they start at them. But two of them have the same first and second derivatives as the answer.
    """
    terms, extra = s.shape[1], v.shape[1] - s.shape[1]
    group = torch.nn.functional.pad(group, (0, extra), value=terms)
    values = torch.nn.functional.pad(s, (0, extra)) ** 2
    distinct = (group[:, :, None] != group[:, None]) & (
        (values[:, :, None] - values[:, None]).abs() > 1e-12 * values[:, :1, None]
    )
    moved = v
    for _ in range(2):
        loaded = moved @ x.mT
        gram = loaded @ loaded.mT
        diagonal = gram.diagonal(dim1=1, dim2=2)
        gaps = torch.where(distinct, diagonal[:, :, None] - diagonal[:, None], torch.inf)
        moved = moved + (gram / gaps) @ moved
        moved = 1.5 * moved - 0.5 * moved @ moved.mT @ moved
    moved = moved[:, :terms]
    lit = (s > 1e-7 * s[:, :1])[:, :, None]
    loaded = torch.where(lit, moved @ x.mT, u)
    norms = torch.linalg.vector_norm(loaded, dim=2, keepdim=True)
    live = loaded / norms, norms[:, :, 0], moved
    u, s, v = (value + (part - part.detach()) for value, part in zip((u, s, v[:, :terms]), live, strict=True))
    return u, s, v
