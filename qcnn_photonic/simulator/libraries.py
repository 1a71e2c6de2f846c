"""Lets one piece of code run on numpy or on torch.

A call on small arrays costs numpy a fifth of what it costs torch, and a small step is little else than calls, so
this takes a third off a step of `train digits`. The code uses the operators and methods that both libraries share, and
`Library` for the few that they do not.
"""

from collections.abc import Callable, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.func import debug_unwrap

from .._support.torch_private import may_be_batched, transformed

Array = Any
"""A numpy array or a tensor."""

_Constants = TypeVar("_Constants")


_ONE_THREAD = 500_000
"""Past this many multiplications, numpy's product starts threads of its own, which fight torch's for the cores."""

_WORTH_THREADS = 5_000_000
"""Up to this many, a product is quicker in pieces on one thread than on torch's threads."""


class Library(NamedTuple):
    """The operations that numpy and torch spell differently."""

    mm: Callable[[Array, Array], Array]
    """The product of two matrices."""
    bmm: Callable[[Array, Array], Array]
    """The products of a stack of matrices, on the right, with one matrix or another stack."""
    join: Callable[[list[Array], int], Array]
    take: Callable[[Array, Array, int], Array]
    """`take(array, positions, axis)` selects those positions along the axis."""
    add_at: Callable[[Array, Array, int, int], Array]
    """`add_at(array, positions, axis, size)` is the transpose of `take`."""
    of: Callable[[Array], Array]
    """Converts an array of either library to this one, sharing its memory."""
    tensor: Callable[[Array], Tensor]


def _torch_bmm(left: Tensor, right: Tensor) -> Tensor:
    return torch.bmm(left if left.dim() == 3 else left.expand(right.shape[0], -1, -1), right)


def _torch_add_at(values: Tensor, positions: Tensor, axis: int, size: int) -> Tensor:
    return values.new_zeros((*values.shape[:axis], size, *values.shape[axis + 1 :])).index_add_(axis, positions, values)


def _numpy_mm(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    work = left.size * right.shape[1]
    if work < _ONE_THREAD:
        return left.dot(right)
    if work > _WORTH_THREADS or right.size > _ONE_THREAD:
        return torch.mm(torch.from_numpy(left), torch.from_numpy(right)).numpy()
    product, rows = np.empty((len(left), right.shape[1]), left.dtype), _ONE_THREAD // right.size
    for start in range(0, len(left), rows):
        np.matmul(left[start : start + rows], right, product[start : start + rows])
    return product


def _numpy_bmm(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    if left.shape[-2] * right.shape[1] * right.shape[2] < _ONE_THREAD:
        return left @ right
    return _torch_bmm(torch.from_numpy(left), torch.from_numpy(right)).numpy()


def _numpy_add_at(values: np.ndarray, positions: np.ndarray, axis: int, size: int) -> np.ndarray:
    if values.ndim == 1:
        return np.bincount(positions, values, size).astype(values.dtype)
    return _torch_add_at(torch.from_numpy(values), torch.from_numpy(positions), axis, size).numpy()


TORCH = Library(
    mm=torch.mm,
    bmm=_torch_bmm,
    join=torch.cat,
    take=lambda tensor, positions, axis: tensor.index_select(axis, positions),
    add_at=_torch_add_at,
    of=lambda array: array if isinstance(array, Tensor) else torch.from_numpy(array),
    tensor=lambda tensor: tensor,
)
NUMPY = Library(
    mm=_numpy_mm,
    bmm=_numpy_bmm,
    join=np.concatenate,
    take=np.ndarray.take,
    add_at=_numpy_add_at,
    of=lambda array: array if type(array) is np.ndarray else array.numpy(force=True),
    tensor=torch.from_numpy,
)


def is_complex(z: Array) -> bool:
    """Whether the array is complex, which here only a tensor can be."""
    return type(z) is not np.ndarray and z.is_complex()


def abs2(z: Array) -> Array:
    return (z * z.conj()).real if is_complex(z) else z * z


def like(real: Array, other: Array) -> Array:
    """Make `real` complex if `other` is, since torch multiplies only matrices of one kind."""
    return real.to(other.dtype) if is_complex(other) else real


class Constants(Generic[_Constants]):
    """An array of indices or a fixed matrix, or nested tuples of them. It has a copy for each place and precision.

    No later step then copies from the host, which a CUDA graph forbids.
    """

    def __init__(self, arrays: _Constants) -> None:
        self._tensors = _lasting(arrays, lambda array: torch.from_numpy(np.ascontiguousarray(array)))
        self._copies: dict[tuple[bool, torch.device, torch.dtype], _Constants] = {}

    def beside(self, real: Tensor, xp: Library = TORCH) -> _Constants:
        """The constants on the device and at the precision of `real`."""

        def convert(tensor: Tensor) -> Tensor:
            if not tensor.numel():  # Empty constants have no storage, and `torch.export.save` fails on those.
                tensor = torch.zeros(tensor.shape, dtype=tensor.dtype)
            if tensor.is_complex():
                return tensor.to(real.device, torch.promote_types(real.dtype, torch.complex64))
            return tensor.to(real.device, real.dtype if tensor.is_floating_point() else None)

        if torch.compiler.is_compiling():
            return _each(self._tensors, convert)
        key = xp is NUMPY, real.device, real.dtype
        if key not in self._copies:
            self._copies[key] = _each(_lasting(self._tensors, convert), xp.of)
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


def needs_autograd(gradient: Tensor) -> bool:
    """Whether a backward pass must be made of recorded torch calls: for a higher derivative, or a batch of them."""
    return torch.is_grad_enabled() or transformed() or may_be_batched(gradient)


def by_autograd(function: Callable[..., Any], inputs: Sequence[Tensor | None], d_out: Any) -> list[Tensor | None]:
    """The gradients of `function(*inputs)` with respect to the inputs that want one."""
    wanted = [x for x in inputs if x is not None and x.requires_grad]
    higher = torch.is_grad_enabled()
    with torch.enable_grad():
        found = iter(torch.autograd.grad(function(*inputs), wanted, d_out, create_graph=higher))
    return [next(found) if x is not None and x.requires_grad else None for x in inputs]
