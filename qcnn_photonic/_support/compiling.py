"""Runs a formula under `torch.compile` where a run repeats it often enough to gain, and otherwise as it stands.

The choice rests on the run's plan and never on a clock, so a run that is repeated or resumed makes the same one.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

import torch
from torch import Tensor

from .recording import unrecorded
from .torch_private import is_batched, transformed

WORTH_COMPILING = 5.0
"""The seconds that compiling must save. It takes about 3 with torch's cache, and 20 on a machine's first run."""

_repeats = ContextVar("repeats", default=1)
_failed = threading.Event()


@contextmanager
def repeated(times: int) -> Iterator[None]:
    """Say that the work inside is done so many times in all, as a step is in a run, or a run in a study."""
    token = _repeats.set(_repeats.get() * times)
    try:
        yield
    finally:
        _repeats.reset(token)


def evaluate(formula: Callable[..., Tensor], x: Tensor, *constants: Tensor, saving: float) -> Tensor:
    """Give `formula(x, *constants)`, with gradients for `x`. Compiled, one such call would save `saving` seconds."""
    if x.is_cpu and _repeats.get() * saving >= WORTH_COMPILING and not _failed.is_set():
        return _Compiled.apply(formula, x, *constants)
    return formula(x, *constants)


class _Compiled(torch.autograd.Function):
    """Each direction is compiled by itself, since torch's compiled backward pass has no derivative of its own."""

    @staticmethod
    def forward(ctx: Any, formula: Callable[..., Tensor], x: Tensor, *constants: Tensor) -> Tensor:
        ctx.formula = formula
        ctx.save_for_backward(x, *constants)
        return _run(formula, x.detach(), *constants)

    @staticmethod
    def backward(ctx: Any, d_result: Tensor) -> tuple[Tensor | None, ...]:
        x, *constants = ctx.saved_tensors
        if torch.is_grad_enabled() or is_batched(d_result) or transformed():
            d_x = _pulled_back(ctx.formula, d_result, x, *constants)
        else:
            d_x = _run(_pulled_back, ctx.formula, d_result.contiguous(), x.detach(), *constants)
        return None, d_x, *(None for _ in constants)


def _pulled_back(formula: Callable[..., Tensor], d_result: Tensor, x: Tensor, *constants: Tensor) -> Tensor:
    return torch.func.vjp(lambda x: formula(x, *constants), x)[1](d_result)[0]


def _run(function: Callable[..., Tensor], *arguments: Any) -> Tensor:
    def attempt(*given: Any) -> list[Tensor]:
        try:
            return [(function if _failed.is_set() else _compiled(function))(*given)]
        except Exception:  # There may be no compiler, or no room for its cache. The function's own faults recur here.
            _failed.set()
            return [function(*given)]

    return unrecorded(attempt, *arguments)[0]


@cache
def _compiled(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return torch.compile(function, dynamic=True, fullgraph=True, options={"cpp.threads": 1, "compile_threads": 1})
