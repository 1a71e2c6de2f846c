"""Where work runs: which device, how many images at once, and whether as a graph."""

import torch

from .._support.torch_private import is_watched
from ..errors import InputError, brief
from ..model import QCNNClassifier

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


def device_of(model: QCNNClassifier) -> torch.device:
    """Return the device of the model's parameters."""
    return next(model.parameters()).device


def pass_bytes(model: QCNNClassifier, images: int) -> int:
    """Estimate the bytes that a forward and backward pass over so many images needs."""
    return images * model.engine.bytes_per_image * next(model.parameters()).element_size() // 4


def images_at_once(model: QCNNClassifier) -> int:
    """Return how many images the model's device has room for in one pass."""
    device = device_of(model)
    room = torch.cuda.get_device_properties(device).total_memory // 4 if device.type == "cuda" else CPU_BYTES
    return max(1, room // pass_bytes(model, 1))


def is_unmodified(model: QCNNClassifier) -> bool:
    """Whether the model is free of users' own layers, hooks and methods, which a fast path would skip."""
    return type(model).forward is QCNNClassifier.forward and model.plain and not is_watched(model)


def runs_as_graph(model: QCNNClassifier) -> bool:
    """Whether the model's training step is replayed as a CUDA graph."""
    return device_of(model).type == "cuda" and model.backend.pure and is_unmodified(model)
