"""What the simulator's formulas share: complex numbers, constants, and work in pieces."""

from collections.abc import Callable
from functools import partial
from typing import Any, Generic, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.func import debug_unwrap
from torch.utils.checkpoint import checkpoint

from .._support.torch_private import transformed

Array = Any
"""A numpy array or a tensor."""

_Constants = TypeVar("_Constants")

WORKSPACE = 2**26
"""The most floats that `in_pieces` holds at once."""


def abs2(z: Tensor) -> Tensor:
    return (z * z.conj()).real


def like(real: Tensor, other: Tensor) -> Tensor:
    """Make `real` complex if `other` is, since torch multiplies only matrices of one kind."""
    return real.to(other.dtype) if other.is_complex() else real


def each_product(matrix: Tensor, stack: Tensor) -> Tensor:
    """`matrix @ stack`, without the copies that torch makes to turn that into one product."""
    return torch.bmm(matrix.expand(len(stack), -1, -1), stack)


def in_pieces(function: Callable[..., Tensor], floats: int, rows: Tensor, *others: Tensor) -> Tensor:
    """Call `function(rows, *others)`, which holds so many `floats` per row, within the `WORKSPACE`.

    More work is done in pieces, which the backward pass computes again.
    """
    if transformed() or len(rows) <= (most := max(WORKSPACE // floats, 1)):
        return function(rows, *others)
    recomputed = partial(checkpoint, function, use_reentrant=False, preserve_rng_state=False)
    return torch.cat([recomputed(piece, *others) for piece in rows.split(most)])


class Constants(Generic[_Constants]):
    """An array of indices or a fixed matrix, or nested tuples of them. It has a copy for each place and precision.

    No later step then copies from the host, which a CUDA graph forbids.
    """

    def __init__(self, arrays: _Constants) -> None:
        self._tensors = _lasting(arrays, lambda array: torch.from_numpy(np.ascontiguousarray(array)))
        self._copies: dict[tuple[torch.device, torch.dtype], _Constants] = {}

    def beside(self, real: Tensor) -> _Constants:
        """The constants on the device and at the precision of `real`."""

        def convert(tensor: Tensor) -> Tensor:
            if not tensor.numel():  # Empty constants have no storage, and `torch.export.save` fails on those.
                tensor = torch.zeros(tensor.shape, dtype=tensor.dtype)
            if tensor.is_complex():
                return tensor.to(real.device, torch.promote_types(real.dtype, torch.complex64))
            return tensor.to(real.device, real.dtype if tensor.is_floating_point() else None)

        if torch.compiler.is_compiling():
            return _each(self._tensors, convert)
        key = real.device, real.dtype
        if key not in self._copies:
            self._copies[key] = _lasting(self._tensors, convert)
        return self._copies[key]


def _lasting(nest: Any, make: Callable[[Array], Tensor]) -> Any:
    """Make tensors that can be kept: they belong neither to inference mode nor to a running `torch.func` transform."""
    with torch.inference_mode(False):
        return _each(nest, lambda array: debug_unwrap(make(array)))


def _each(nest: Any, function: Callable[[Array], Array]) -> Any:
    if isinstance(nest, Tensor) or type(nest) is np.ndarray:
        return function(nest)
    if not isinstance(nest, tuple):
        return nest
    parts = [_each(part, function) for part in nest]
    return tuple(parts) if type(nest) is tuple else type(nest)(*parts)
