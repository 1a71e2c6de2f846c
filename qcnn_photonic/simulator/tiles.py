"""Cuts images into tiles. Below this, a tile is simply an image, and a blank tile is an image of rank zero."""

import torch
from torch import Tensor

from ..network.program import Tile
from .factors import Factors, factor

BLANK = 1e-12
"""A tile with less than this share of its image's norm counts as blank."""


def cut(images: Tensor, tiling: Tile) -> tuple[Tensor, Tensor]:
    """Cut (B, *axes) images of unit norm, whose channels come last, into tiles, which are numbered row by row.

    Returns:
        The (B · tiles, *registers) tiles, each of unit norm or all zero, and their (B, tiles) norms.
    """
    tiles, norms = unit(windows(images, tiling).flatten(2))
    return tiles.reshape(-1, *tiling.shape), norms


def windows(images: Tensor, tiling: Tile) -> Tensor:
    """The (B, tiles, *tiling.shape) pixels of (B, *axes) images, whose channels come last."""
    axes = len(tiling.grid)
    for axis, size in enumerate(tiling.shape[:axes], 1):
        images = images.unfold(axis, size, tiling.stride)
    if len(tiling.shape) > axes:
        images = images.movedim(axes + 1, -1)  # Unfolding put each tile's pixels after the channels.
    return images.flatten(1, axes)


def unit(vectors: Tensor) -> tuple[Tensor, Tensor]:
    """Split (..., n) vectors into their directions and their norms. Both are zero for a blank one."""
    squares = torch.linalg.vecdot(vectors, vectors)
    scales = squares.clamp(min=BLANK**2).rsqrt() * (squares > BLANK**2)
    return vectors * scales[..., None], squares * scales


def factor_tiles(images: Tensor, tiling: Tile, rank: int) -> Factors:
    """The (B, tiles, rank, ...) factors of the tiles of (B, H, W) images, which a tiled model takes for the images.

    Each tile's singular values are scaled to the norm of the whole tile, which decides its weight.
    """
    tiles, norms = cut(images / torch.linalg.vector_norm(images, dim=(1, 2), keepdim=True), tiling)
    rows, singular, columns = (part.unflatten(0, norms.shape) for part in factor(tiles, rank))
    return Factors(rows, unit(singular)[0] * norms[..., None], columns)
