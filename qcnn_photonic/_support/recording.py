"""Records torch's work on the CPU once, and repeats it without Python's or autograd's bookkeeping.

This is for the CPU what a CUDA graph is for a GPU. Every operator writes its result where it wrote it the first time,
so a view costs nothing. A small step is mostly bookkeeping, and this halves the time of `train digits`.
"""

import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .torch_private import Interceptor

MOST_BYTES = 2**27
"""A recording keeps every intermediate result. Work that needs more than this gains nothing, and is not repeated."""

_WITH_OUT = "add addcmul addmm bmm cat complex cos div index_add index_select mm mul neg sin stack sum"
"""The commonest operators, whose functions in torch can write a result in place. Any other's is copied there."""


class _Call(NamedTuple):
    """One piece of work, with the addresses of the memory that it reads and writes."""

    repeat: Callable[[], object]
    reads: set[int]
    writes: set[int]


class _Recording(Interceptor):
    """The calls so far, and the memory that varies: it depends on the arguments, or on an `unrecorded` function."""

    def __init__(self, arguments: Sequence[Tensor]) -> None:
        super().__init__()
        self.calls, self.varying, self.bytes = list[_Call](), _memory(arguments), 0

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        """Run one of torch's operators, and note how to repeat it."""
        kwargs = kwargs or {}
        given, result, name = _pinned(args), operator(*args, **kwargs), str(operator).split(".")[1]
        reads = _memory(given)
        looks = torch.Tag.data_dependent_output in operator.tags or name == "nonzero"
        if (looks and reads & self.varying) or self.bytes > MOST_BYTES:
            abandon()
        if _current.recording is None or torch.Tag.inplace_view in operator.tags:
            return result
        outs = _pinned(result if isinstance(result, list | tuple) else [result])
        writes = _memory(outs)
        if name.endswith("_") or "out" in kwargs:
            self.calls.append(_Call(partial(operator, *given, **kwargs), reads, writes))
        elif writes - reads:  # Otherwise it gave views, which stay as they are.
            self.bytes += sum(out.nbytes for out in outs)
            self.calls.append(_Call(_repeated(operator, given, kwargs, outs), reads, writes))
        if reads & self.varying:
            self.varying |= writes
        return result

    def needed_for(self, result: Tensor) -> list[Callable[[], object]]:
        """The calls, less those whose outcome never changes and those whose outcome nothing reads."""
        kept, needed = [], _memory([result])
        for call in reversed(self.calls):
            if call.writes & needed & self.varying:
                kept.append(call.repeat)
                needed |= call.reads
        return kept[::-1]


class _Current(threading.local):
    recording: _Recording | None = None


_current = _Current()


def is_recording() -> bool:
    """Whether this thread's work is being recorded, so that it should not look at any tensor's values."""
    return not torch.compiler.is_dynamo_compiling() and _current.recording is not None


def abandon() -> None:
    """Give up this thread's recording, if there is one. Its function then always runs as it is."""
    _current.recording = None


def unrecorded(function: Callable[..., Sequence[Tensor]], *tensors: Tensor | None) -> Sequence[Tensor]:
    """Call a function that a recording cannot follow, such as one in numpy. A recording calls it again each time.

    `tensors` must be all that it reads of what varies, and its results must be new tensors that keep their shapes.
    Autograd does not follow it, so wrap it in a `Function`.
    """
    if (recording := _current.recording) is None:
        return function(*tensors)

    def apart() -> Sequence[Tensor]:
        with torch.inference_mode(False), torch.no_grad():
            return function(*given)

    given, _current.recording = _pinned(tensors), None
    recording.__exit__(None, None, None)
    try:
        outs = _pinned(results := apart())
    finally:
        _current.recording = recording
        recording.__enter__()
    recording.calls.append(_Call(lambda: list(map(Tensor.copy_, outs, apart())), _memory(given), _memory(outs)))
    recording.varying |= _memory(outs)
    return results


class Recorded:
    """A function of CPU tensors, which is recorded at its second call, when its caches are filled.

    Its arguments must keep their shapes, and all else that it reads its values. It may reach numpy only through
    `unrecorded`. If it reads a number that varies, or needs over `MOST_BYTES`, it just runs as it is.
    """

    def __init__(self, function: Callable[..., Tensor]) -> None:
        self._function, self._count = function, 0
        self._calls: list[Callable[[], object]] | None = None

    def __call__(self, *arguments: Tensor) -> Tensor:
        self._count += 1
        if self._calls is None:
            return self._record(*arguments) if self._count == 2 else self._function(*arguments)
        with torch.inference_mode():
            for recorded, argument in zip(self._arguments, arguments, strict=True):
                recorded.copy_(argument)
            for call in self._calls:
                call()
        return self._result.clone()

    def _record(self, *arguments: Tensor) -> Tensor:
        self._arguments = [argument.clone() for argument in arguments]
        recording = _current.recording = _Recording(self._arguments)
        try:
            with recording:
                self._result = self._function(*self._arguments)
            self._calls = recording.needed_for(self._result) if is_recording() else None
        finally:
            abandon()
        return self._result.clone()


def _repeated(operator: Any, args: Sequence[Any], kwargs: dict[str, Any], outs: list[Tensor]) -> Callable[[], object]:
    _, name, overload = str(operator).split(".")
    if name in _WITH_OUT.split() and (name, overload) not in (("add", "Scalar"), ("sum", "default")):  # Theirs differ.
        return partial(getattr(torch, name), *args, **kwargs, out=outs[0])
    if name == "clone" or (name == "_to_copy" and not args[0].is_complex()):
        return partial(outs[0].copy_, *args)
    if name == "new_zeros":
        return outs[0].zero_
    if len(outs) == 1:
        return lambda: outs[0].copy_(operator(*args, **kwargs))
    return lambda: list(map(Tensor.copy_, outs, operator(*args, **kwargs)))


def _pinned(value: Any) -> Any:
    """The same memory in tensors of their own, whose shapes no later operator changes."""
    if isinstance(value, list | tuple):
        return [_pinned(each) for each in value]
    return value.detach() if isinstance(value, Tensor) else value


def _memory(value: Any) -> set[int]:
    if isinstance(value, list | tuple):
        return set().union(*map(_memory, value))
    return {value.untyped_storage().data_ptr()} if isinstance(value, Tensor) and value.numel() else set()
