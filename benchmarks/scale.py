"""How a step's time and memory grow, and the cost of torch's transforms: python benchmarks/scale.py"""

import multiprocessing
import resource
import statistics
import time

import torch
from timing import medians, step_timer
from torch.func import functional_call, grad, stack_module_state, vmap

from qcnn_photonic import QCNNClassifier, QConv, QDense, QPool


def measure(side: int, pools: int, batch: int) -> tuple[float, float]:
    """Seconds for a step, and the megabytes that building the model and stepping add to a fresh process's peak."""
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    timer = step_timer(QCNNClassifier((side, side), 10, [QConv(2, 2), QPool(2)] * pools + [QDense()]), side, batch)
    seconds = statistics.median(timer() for _ in range(21 if side <= 64 else 5))
    return seconds, (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1024


def transforms() -> None:
    models = [QCNNClassifier((4, 4), 10) for _ in range(32)]
    parameters, buffers = stack_module_state(models)
    x, y = torch.rand(32, 1, 4, 4), torch.randint(10, (32,))

    def loss(state: tuple[dict, ...], x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.cross_entropy(functional_call(models[0], state, x), y)

    def seeds() -> float:
        start = time.perf_counter()
        vmap(loss, (0, None, None))((parameters, buffers), x, y).sum().backward()
        return time.perf_counter() - start

    def per_sample() -> float:
        start = time.perf_counter()
        vmap(grad(loss), (None, 0, 0))((dict(models[0].named_parameters()),), x[:, None], y[:, None])
        return time.perf_counter() - start

    compiled = step_timer(torch.compile(models[1], fullgraph=True), 4, 32)
    compiled()
    one, *others = medians(step_timer(models[0], 4, 32), seeds, per_sample, compiled, seconds=4)
    print("\n| At 4×4, batch 32 | In single steps |\n|---|---|")
    for name, seconds in zip(("32 seeds under `vmap`", "Per-sample gradients", "`torch.compile`"), others, strict=True):
        print(f"| {name} | {seconds / one:.1f} |")


if __name__ == "__main__":
    cases = [(side, 2, 32) for side in (4, 8, 16, 32, 64, 128, 256)]
    cases += [(128, 2, 64), (128, 2, 128), (128, 2, 320), (28, 1, 32), (128, 1, 32), (256, 1, 32)]
    print("| Side | Pools | Batch | Step, ms | Added memory, MB |\n|---|---|---|---|---|")
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for case in cases:
            seconds, megabytes = pool.apply(measure, case)
            print(f"| {' | '.join(map(str, case))} | {seconds * 1e3:,.1f} | {megabytes:,.0f} |", flush=True)
    transforms()
