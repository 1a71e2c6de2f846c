"""Where work runs: which device, how many images at once, and whether it is recorded."""

import torch
from torch import Tensor, nn

from ..backends import Simulator, VirtualChip
from ..backends.requests import photonic_layers
from ..errors import InputError, brief
from .parts import backends, bare_classifier, is_unmodified

CPU_BYTES = 2**30
"""The memory that one pass may use on a CPU. A larger batch goes through in pieces."""


def pick_device(name: str | torch.device) -> torch.device:
    """The device of that name, if this machine has it.

    Args:
        name: "cpu", "cuda", or "cuda:N" for one of several GPUs.

    Raises:
        InputError: There is no such device. The message lists those that there are.

    Examples:
        >>> pick_device("cpu")
        device(type='cpu')
    """
    if str(name) == "cpu":
        return torch.device("cpu")
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    if gpus and str(name) in ("cuda", *gpus):
        return torch.device(name)
    there = ", ".join(["cpu", "cuda", *gpus]) if gpus else "cpu, since torch finds no GPU here"
    advice = "" if torch.backends.cuda.is_built() else " For a GPU, install a build of torch with CUDA."
    raise InputError(f"Expected the device {there}; got {brief(str(name))}.{advice}")


def parameters(model: nn.Module) -> list[nn.Parameter]:
    """Return the model's parameters, but for those of lazy layers that have not run yet."""
    return [parameter for parameter in model.parameters() if not nn.parameter.is_lazy(parameter)]


def _like(model: nn.Module) -> Tensor:
    return next(iter(parameters(model)), torch.empty(0))


def device_of(model: nn.Module) -> torch.device:
    """Return the device of the model's parameters."""
    return _like(model).device


def generator_of(model: nn.Module) -> torch.Generator:
    """Return the generator that the model's dropout draws from."""
    device = device_of(model)
    return torch.cuda.default_generators[device.index] if device.type == "cuda" else torch.default_generator


def beside(model: nn.Module, x: Tensor) -> Tensor:
    """Move inputs to the model's device, and floats to its precision. A bare classifier scales its images first."""
    return x.to(_like(model)) if x.is_floating_point() and not bare_classifier(model) else x.to(device_of(model))


def pass_bytes(model: nn.Module, images: int) -> int:
    """Estimate the bytes that a forward and backward pass over so many inputs needs.

    Layers of a user's own are taken to need one number for each of their parameters.
    """
    optics = sum(layer.engine.bytes_per_image for layer in photonic_layers(model)) // 4
    others = 0 if bare_classifier(model) else sum(parameter.numel() for parameter in parameters(model))
    return images * (optics + others) * _like(model).element_size()


def images_at_once(model: nn.Module) -> int:
    """Return how many images the model's device has room for in one pass."""
    device = device_of(model)
    room = torch.cuda.get_device_properties(device).total_memory // 4 if device.type == "cuda" else CPU_BYTES
    return max(1, room // pass_bytes(model, 1))


def runs_recorded(model: nn.Module) -> bool:
    """Whether the model's passes on a CPU are `Recorded`. That takes code of which it can see every effect."""
    backend = backends(model)[0]
    known = backend.pure if type(backend) is Simulator else type(backend) is VirtualChip and not backend.costly
    return device_of(model).type == "cpu" and is_unmodified(model) and known
