"""Images as amplitudes, with one photon for each axis, or as the values that phase shifters take.

Once it is cut, a tile is simply an image, and a blank tile is an image of rank zero.
"""

from typing import Any

import torch
from torch import Tensor

from .._support.recording import is_recording
from .._support.torch_private import exporting, transformed
from ..errors import InputError, InputTypeError
from ..network.program import Program, Shape, Tile
from .factors import Factors, factor

BLANK = 1e-12
"""A tile with less than this share of its image's norm counts as blank."""


def real_pixels(x: Tensor, shape: Shape, dtype: torch.dtype, channels: int = 1) -> Tensor:
    """Check (B, channels, *shape) pixels, and give them in `dtype` or a wider one."""
    if not isinstance(x, Tensor):
        raise InputTypeError(f"Expected a torch tensor of images; got {type(x).__name__}. Use `torch.as_tensor`.")
    if x.shape[1:] != (channels, *shape):
        expected = ", ".join(map(str, (channels, *shape)))
        raise InputError(f"Expected images of shape (batch, {expected}); got {tuple(x.shape)}.")
    if x.dtype != dtype:
        if x.is_complex():
            raise InputError("Expected real pixels; got complex ones, whose phases the network cannot encode.")
        x = x.to(torch.promote_types(x.dtype, dtype))
    return x


def encode(x: Tensor, shape: Shape, dtype: torch.dtype, channels: int = 1) -> Tensor:
    """Encode (B, channels, *shape) pixels as (B, *registers) amplitudes of unit norm, in `dtype` or a wider one."""
    x = real_pixels(x, shape, dtype, channels)
    x = x.squeeze(1) if channels == 1 else x.movedim(1, -1)
    axes = tuple(range(1, x.dim()))
    captured = _captured(x)
    if not (captured or transformed()) and x.numel():
        norms = torch.linalg.vector_norm(x, dim=axes, keepdim=True)
        if is_recording() or (norms.clamp(1e-12, 1e12) == norms).all():  # `fit` has checked and scaled its images.
            return x / norms
    # Dividing by the peak first keeps the squares in range. It also turns every unusable image into NaN.
    x = x / x.detach().abs().amax(axes, keepdim=True)
    norms = torch.linalg.vector_norm(x, dim=axes, keepdim=True)
    return x / (norms if captured or exporting() else norms + _checked_zeros(norms.detach()))


def phase_inputs(x: Tensor, program: Program, dtype: torch.dtype) -> Tensor:
    """The (B · tiles, values) of (B, channels, *shape) inputs, one channel after another, in `dtype` or a wider one."""
    x = real_pixels(x, program.input_shape, dtype, program.channels)
    if not (_captured(x) or transformed() or is_recording() or x.to(dtype).isfinite().all()):
        bad = int(x.to(dtype).flatten(1).isfinite().all(1).int().argmin())
        raise InputError(f"Input {bad} of the batch holds NaN or infinity, which is no phase. Remove or repair it.")
    if program.tiling is None:
        return x.flatten(1)
    if program.channels == 1:
        return windows(x[:, 0], program.tiling).flatten(2).flatten(0, 1)
    return windows(x.movedim(1, -1), program.tiling).movedim(-1, 2).flatten(2).flatten(0, 1)


def _captured(x: Tensor) -> bool:
    """Neither a captured CUDA graph nor an exported program can raise, so there an unusable image gives NaN."""
    return x.is_cuda and not torch.compiler.is_compiling() and torch.cuda.is_current_stream_capturing()


def check_factors(factors: Factors, program: Program) -> None:
    """Refuse factors that do not stand for the inputs of `program`."""
    if program.rank is None:
        raise InputError("Expected images. Only a model with QLoad takes their factors.")
    terms = (len(factors.singular), *([program.tiles] if program.tiling else []), program.rank)
    if [part.shape for part in factors] != [(*terms, program.registers[0]), terms, (*terms, program.registers[1])]:
        images = f"the {program.tiles} tiles of each image, from `factor_tiles`," if program.tiling else "images"
        raise InputError(
            f"Expected the factors of rank {program.rank} of {images} of shape {program.registers}; "
            f"got parts of shapes {[tuple(part.shape) for part in factors]}."
        )


# An operator of its own keeps the check alive under vmap and compile. Its result is used, so it is not pruned.
torch.library.define("qcnn_photonic::checked_zeros", "(Tensor norms) -> Tensor")
_checked_zeros = torch.ops.qcnn_photonic.checked_zeros.default


@torch.library.impl("qcnn_photonic::checked_zeros", "default")
def _(norms: Tensor) -> Tensor:
    if bad := norms.flatten().isnan().nonzero().flatten().tolist():
        others = f" That holds for {len(bad) - 1:,} more." if len(bad) > 1 else ""
        raise InputError(
            f"Image {bad[0]} of the batch is blank, or holds NaN or infinity.{others} Pixels are amplitudes, "
            "so they must be finite and not all zero. Remove or repair the image."
        )
    return torch.zeros_like(norms)


@torch.library.register_vmap("qcnn_photonic::checked_zeros")
def _(info: Any, axes: tuple[int], norms: Tensor) -> tuple[Tensor, int]:
    return _checked_zeros(norms.movedim(axes[0], 0)), 0


@torch.library.register_fake("qcnn_photonic::checked_zeros")
def _(norms: Tensor) -> Tensor:
    return torch.empty_like(norms)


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
