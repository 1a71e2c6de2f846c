"""What the benchmarks share: the classical baseline, and a timer that is fair on a noisy machine."""

import statistics
import time
from collections.abc import Callable

import torch
from torch import nn

torch.set_num_threads(2)


def small_cnn(side: int, classes: int = 10) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(1, 8, 3, padding=1),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Linear(8 * (side // 2) ** 2, classes),
    )


def step_timer(model: nn.Module, side: int, batch: int, gradients: bool = True) -> Callable[[], float]:
    """Seconds for one forward and backward pass, with new images and changed weights each time.

    Without `gradients` it is the forward pass alone, and the weights stay.
    """
    parameters = list(model.parameters())

    def timed() -> float:
        x, y = torch.rand(batch, 1, side, side, dtype=parameters[0].dtype), torch.randint(10, (batch,))
        if gradients:
            for parameter in parameters:
                parameter.grad = None
                parameter.data.add_(1e-4)
        with torch.set_grad_enabled(gradients):
            start = time.perf_counter()
            logits = model(x)
            if gradients:
                nn.functional.cross_entropy(logits, y).backward()
            return time.perf_counter() - start

    return timed


def medians(*timers: Callable[[], float], seconds: float = 1.5) -> list[float]:
    """The median of each timer. They take turns in short bursts, so that all meet the same disturbances."""
    times: list[list[float]] = [[] for _ in timers]
    end = time.perf_counter() + seconds
    while time.perf_counter() < end:
        for timer, own in zip(timers, times, strict=True):
            own.extend(timer() for _ in range(10))
    return [statistics.median(own) for own in times]
