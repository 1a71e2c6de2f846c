"""Every use of a private name of torch, so that a new release can break only this file. None has a public equal."""

import torch
from torch import Tensor, nn
from torch.autograd import forward_ad
from torch.utils._python_dispatch import TorchDispatchMode

_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")


def transformed() -> bool:
    """Whether torch is compiling or tracing, or running under `torch.func` or forward-mode gradients."""
    if torch.compiler.is_dynamo_compiling() or torch.compiler.is_exporting():  # `is_compiling` sees other threads too.
        return True
    return torch.jit.is_tracing() or torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0


def exporting() -> bool:
    """Whether `torch.export` is tracing, in its default mode. Under `torch.compile`, torch 2.8 claims to export too."""
    return torch.compiler.is_exporting() and not torch.compiler.is_dynamo_compiling()


def is_batched(gradient: Tensor) -> bool:
    """Whether a gradient stands for many, as under `is_grads_batched=True`."""
    return torch._C._functorch.is_legacy_batchedtensor(gradient)


def has_hooks(module: nn.Module) -> bool:
    """Whether a forward hook may change what the module takes or gives."""
    return bool(module._forward_hooks or module._forward_pre_hooks)


def has_pre_hooks(module: nn.Module) -> bool:
    """Whether a forward hook comes before the module."""
    return bool(module._forward_pre_hooks)


def is_watched(*modules: nn.Module) -> bool:
    """Whether calling one of the modules may run anything but its class's `forward`."""
    for module in modules:
        if has_hooks(module) or module._backward_hooks or module._backward_pre_hooks or "forward" in vars(module):
            return True
    return any(getattr(nn.modules.module, f"_global{hooks}") for hooks in _HOOKS)


class Interceptor(TorchDispatchMode):
    """A context in which `__torch_dispatch__` runs each of torch's operators, those of the backward pass too."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Otherwise torch imports its compiler, which takes a second.
