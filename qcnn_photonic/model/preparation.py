"""What a classifier may do to pixels before it encodes them.

Pixels are amplitudes, so what all the images have in common, such as a bright page, takes its share of the light and
tells no image from another. The marks that do tell them apart then drown in a chip's noise.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ..simulator import Factors

COMMON_LIGHT = 0.75
"""The default limit on the common image's share of the light."""

_LEAST_KEPT = 1e-5
"""Dimming further would raise the rounding of float32 pixels above 1% of what is left."""


class Prepared(NamedTuple):
    """Pixels that a model has prepared already, or their factors. It encodes them as they are."""

    inputs: Tensor | Factors


def without_background(x: Tensor) -> Tensor:
    """Subtract the median of its border from each channel of each image. An image that would vanish is kept."""
    spatial = [1] * (x.dim() - 2)
    border = torch.cat([x.select(axis, end).flatten(2) for axis in range(2, x.dim()) for end in (0, -1)], 2)
    marks = x - border.median(2).values.view(-1, x.shape[1], *spatial)
    return torch.where(marks.flatten(1).ne(0).any(1).view(-1, 1, *spatial), marks, x)


def common_image(images: Tensor) -> tuple[Tensor, float]:
    """The mean m of (N, ...) images of unit norm, itself at unit norm, and its share of the light: the mean (x·m)²."""
    pieces = images.flatten(1).split(max(1, 2**22 // images[0].numel()))
    # In float32, the rounding of a norm would hide a share within 1e-7 of 1.
    mean = normalize(torch.stack([normalize(piece.double()).sum(0) for piece in pieces]).sum(0), dim=0)
    share = torch.cat([normalize(piece.double()) @ mean for piece in pieces]).square().mean().item()
    return mean.view(images.shape[1:]), min(share, 1.0)


def kept_amplitude(share: float, limit: float) -> float:
    """The factor ε on the common image that takes it from `share` of the light to `limit`."""
    return max(math.sqrt(limit * (1 - share) / ((1 - limit) * share)), _LEAST_KEPT)


def dimmed(x: Tensor, common: Tensor, kept: Tensor) -> Tensor:
    """x - (1 - ε)(x·m) m for each image x, in float64, where m is `common` and ε is `kept`.

    The map is linear and invertible. What remains of m is a reference, so a dark spot and a bright one stay different.
    """
    pixels, m = x.flatten(1).double(), common.flatten().double()
    return (pixels - torch.outer(pixels @ m, m * ((1 - kept.double()) / (m @ m)))).view(x.shape)
