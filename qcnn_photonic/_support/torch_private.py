"""Every use of a private name of torch. None has a public equal that is as quick.

Each is looked up when it is needed. If a release of torch has dropped one, the answer comes from a slower public
probe, or is the cautious one, which only turns a shortcut off.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd import forward_ad


def transformed() -> bool:
    """Whether torch is compiling or tracing, or running under `torch.func` or forward-mode gradients."""
    if torch.compiler.is_dynamo_compiling() or torch.compiler.is_exporting():  # `is_compiling` sees other threads too.
        return True
    try:
        return torch.jit.is_tracing() or torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0
    except AttributeError:
        one = torch.ones(())  # torch refuses to make a dual tensor outside forward mode.
        return _refuses(_Identity.apply, one) or not _refuses(forward_ad.make_dual, one, one)


def exporting() -> bool:
    """Whether `torch.export` is tracing, in its default mode. Under `torch.compile`, torch 2.8 claims to export too."""
    return torch.compiler.is_exporting() and not torch.compiler.is_dynamo_compiling()


class _Identity(torch.autograd.Function):
    """`torch.func` refuses this function, since it has no `setup_context`."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        return x


def _refuses(function: Callable[..., object], *args: Tensor) -> bool:
    try:
        function(*args)
    except RuntimeError:
        return True
    return False


def may_be_batched(gradient: Tensor) -> bool:
    """Whether a gradient may stand for many, as under `is_grads_batched=True`."""
    try:
        return torch._C._functorch.is_legacy_batchedtensor(gradient)
    except AttributeError:
        return True


def has_hooks(module: nn.Module) -> bool:
    """Whether a forward hook is known to change what the module takes or gives."""
    return any(getattr(module, hooks, None) for hooks in ("_forward_hooks", "_forward_pre_hooks"))


def has_pre_hooks(module: nn.Module) -> bool:
    """Whether a forward hook is known to come before the module."""
    return bool(getattr(module, "_forward_pre_hooks", None))


def is_watched(*modules: nn.Module) -> bool:
    """Whether calling one of the modules may run anything but its class's `forward`."""
    shared = nn.modules.module
    try:
        for module in modules:
            if module._forward_hooks or module._forward_pre_hooks or "forward" in vars(module):
                return True
            if module._backward_hooks or module._backward_pre_hooks:
                return True
        return bool(
            shared._global_forward_hooks
            or shared._global_forward_pre_hooks
            or shared._global_backward_hooks
            or shared._global_backward_pre_hooks
        )
    except AttributeError:
        return True


def interceptor(handler: Callable[..., Any]) -> AbstractContextManager[Any] | None:
    """A context in which `handler(operator, args, kwargs)` runs each of torch's operators, the backward pass's too."""
    try:
        base: Any = torch.utils._python_dispatch.TorchDispatchMode
    except AttributeError:
        return None

    class Mode(base):
        @classmethod
        def _should_skip_dynamo(cls) -> bool:
            return False  # Otherwise torch imports its compiler, which takes a second.

        def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            return handler(operator, args, kwargs or {})

    return Mode()
