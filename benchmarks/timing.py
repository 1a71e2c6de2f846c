"""What the benchmarks share: a timer that is fair on a noisy machine."""

import statistics
import time
from collections.abc import Callable

import torch
from torch import nn

from qcnn_photonic import QCNNClassifier
from qcnn_photonic.studies.baselines import small_cnn
from qcnn_photonic.training import Recipe, fit

torch.set_num_threads(2)

_WARM_STEPS = 5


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


def training_steps(model: QCNNClassifier, batch: int, seconds: float = 0.4, turns: int = 3) -> list[float]:
    """Seconds for a whole step of `fit`, and for one of the small CNN with fused Adam, on the model's device.

    They take turns of about `seconds` each. The first few steps of a turn are not timed, since a GPU captures its
    graph in them. The CNN is spared shuffling and noise.
    """
    device, side = next(model.parameters()).device, model.input_shape[0]
    count = batch * max(2, 1536 // batch)
    x = torch.rand(count, model.channels, side, side, device=device)
    y = torch.randint(model.num_classes, (count,), device=device)
    cnn = small_cnn(side, model.num_classes, x.shape[1]).to(device)
    adam = torch.optim.Adam(cnn.parameters(), fused=True)
    batches = list(zip(x.split(batch), y.split(batch), strict=True))

    def ours(steps: int, progress: Callable[[int], None]) -> None:
        fit(model, x, y, Recipe(0, steps, batch, 1), progress=progress)

    def theirs(steps: int, progress: Callable[[int], None]) -> None:
        for step in range(steps):
            progress(step)
            images, labels = batches[step % len(batches)]
            adam.zero_grad()
            nn.functional.cross_entropy(cnn(images), labels).backward()
            adam.step()

    def now() -> float:
        if device.type == "cuda":
            torch.cuda.synchronize(device)
        return time.perf_counter()

    def per_step(train: Callable[[int, Callable[[int], None]], None], steps: int) -> float:
        start: list[float] = []
        train(_WARM_STEPS + steps, lambda done: start.append(now()) if done == _WARM_STEPS else None)
        return (now() - start[0]) / steps

    lengths = {train: max(5, int(seconds / per_step(train, 5))) for train in (ours, theirs)}
    times = [[per_step(train, steps) for train, steps in lengths.items()] for _ in range(turns)]
    return [statistics.median(own) for own in zip(*times, strict=True)]


def medians(*timers: Callable[[], float], seconds: float = 1.5) -> list[float]:
    """The median of each timer. They take turns in short bursts, so that all meet the same disturbances."""
    times: list[list[float]] = [[] for _ in timers]
    end = time.perf_counter() + seconds
    while time.perf_counter() < end:
        for timer, own in zip(timers, times, strict=True):
            burst = time.perf_counter() + seconds / 6
            own.append(timer())
            own.extend(timer() for _ in range(9) if time.perf_counter() < burst)
    return [statistics.median(own) for own in times]
