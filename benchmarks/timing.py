"""What the benchmarks share: a timer that is fair on a noisy machine."""

import statistics
import time
from collections.abc import Callable
from functools import partial

import torch
from torch import nn

from qcnn_photonic import QCNNClassifier
from qcnn_photonic._support.compiling import repeated
from qcnn_photonic.studies.baselines import small_cnn
from qcnn_photonic.training import Recipe, fit

torch.set_num_threads(2)

_WARM_STEPS = 5


def step_timer(model: nn.Module, side: int, batch: int) -> Callable[[], float]:
    """Seconds for one forward and backward pass, with new images and changed weights each time."""
    parameters = list(model.parameters())

    def timed() -> float:
        x, y = torch.rand(batch, 1, side, side), torch.randint(10, (batch,))
        for parameter in parameters:
            parameter.grad = None
            parameter.data.add_(1e-4)
        start = time.perf_counter()
        nn.functional.cross_entropy(model(x), y).backward()
        return time.perf_counter() - start

    return timed


def _examples(model: QCNNClassifier, batch: int) -> tuple[torch.Tensor, torch.Tensor]:
    device, count = next(model.parameters()).device, batch * max(2, 1536 // batch)
    x = torch.rand(count, model.channels, *model.input_shape, device=device)
    return x, torch.randint(model.num_classes, (count,), device=device)


def _run_timer(train: Callable[[int, Callable[[int], None]], None], seconds: float) -> Callable[[], float]:
    """Seconds for each step of a run of about `seconds`. The first few record or compile it, and are not timed."""

    def now() -> float:
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        return time.perf_counter()

    def per_step(steps: int) -> float:
        times: list[float] = []
        marks = _WARM_STEPS, _WARM_STEPS + steps
        train(marks[1] + 1, lambda done: times.append(now()) if done in marks else None)
        return (times[1] - times[0]) / steps

    return partial(per_step, max(5, int(seconds / per_step(5))))


def fit_timer(model: QCNNClassifier, batch: int, seconds: float = 0.4) -> Callable[[], float]:
    """Seconds for a whole step of `fit`, as it runs in a training of 10,000 steps."""
    x, y = _examples(model, batch)

    def train(steps: int, progress: Callable[[int], None]) -> None:
        with repeated(10_000 // steps or 1):
            fit(model, x, y, Recipe(0, steps, batch, 1), progress=progress)

    return _run_timer(train, seconds)


def training_steps(model: QCNNClassifier, batch: int, seconds: float = 0.4, turns: int = 5) -> list[float]:
    """Seconds for a whole step of `fit`, and for one of the small CNN with fused Adam, on the model's device.

    They take turns of about `seconds` each. The CNN is spared shuffling and noise.
    """
    x, y = _examples(model, batch)
    cnn = small_cnn(model.input_shape[0], model.num_classes, model.channels).to(x.device)
    adam = torch.optim.Adam(cnn.parameters(), fused=True)
    batches = list(zip(x.split(batch), y.split(batch), strict=True))

    def train(steps: int, progress: Callable[[int], None]) -> None:
        for step in range(steps):
            progress(step)
            images, labels = batches[step % len(batches)]
            adam.zero_grad()
            nn.functional.cross_entropy(cnn(images), labels).backward()
            adam.step()

    timers = fit_timer(model, batch, seconds), _run_timer(train, seconds)
    times = [[timer() for timer in timers] for _ in range(turns)]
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
