"""A training step beside the small CNN, and beside MerLin if it is installed.

python benchmarks/step.py [--seed N] [--plot FILE]
"""

import argparse
import importlib.util
import random
import statistics

import torch
from matplotlib.figure import Figure
from timing import medians, small_cnn, step_timer

from qcnn_photonic import QCNNClassifier, QCNNError, QConv, QDense, QPool

SIDES = (4, 8, 16, 28)


def against_cnn(model: QCNNClassifier, batch: int, gradients: bool = True, seconds: float = 2.0) -> list[float]:
    side = model.input_shape[0]
    timers = (step_timer(network, side, batch, gradients) for network in (model, small_cnn(side)))
    return medians(*timers, seconds=seconds)


def merlin_seconds(side: int) -> float | None:
    if importlib.util.find_spec("merlin") is None:
        return None
    from merlin.models import QCNNClassifier as Merlin

    timer = step_timer(Merlin((side, side), 10), side, 32)
    return statistics.median(timer() for _ in range(7 if side <= 8 else 3 if side <= 16 else 1))


def random_model(rng: random.Random) -> QCNNClassifier:
    """Up to 32×32, with one to three pools, each after a conv whose windows may overlap."""
    pools = rng.randint(1, 3)
    while True:
        stages = []
        for _ in range(pools):
            kernel = rng.randint(2, 5)
            stages += [QConv(kernel, rng.randint(1, kernel)), QPool(rng.randint(2, 4))]
        try:
            return QCNNClassifier((rng.randint(4, 32),) * 2, 10, [*stages, QDense()])
        except QCNNError:
            continue


def row(case: str, goal: float, times: list[float], merlin: float | None = None) -> None:
    ours, cnn = times
    verdict = "met" if ours <= goal * cnn else "MISSED"
    beside = f"{merlin:.3g} s, {merlin / ours:,.0f}×" if merlin else ""
    print(
        f"| {case} | {ours * 1e3:.2f} | {cnn * 1e3:.2f} | {ours / cnn:.2f} | {goal}, {verdict} | {beside} |", flush=True
    )


def worst_row(goal: float, title: str, cases: dict[str, list[float]]) -> None:
    name = max(cases, key=lambda name: cases[name][0] / cases[name][1])
    row(f"{title}, worst of {len(cases)}: {name}", goal, cases[name])


def main(seed: int, plot: str | None) -> None:
    def default(side: int, convention: str = "ry") -> QCNNClassifier:
        return QCNNClassifier((side, side), 10, convention=convention)

    print("| Case | Ours, ms | CNN, ms | Ratio | Goal | MerLin, and our lead |\n|---|---|---|---|---|---|")
    main_cases = [against_cnn(default(side), 32) for side in SIDES]
    large = {f"{s}×{s}, batch {b:,}": against_cnn(default(s), b) for s, b in ((8, 1024), (28, 256))}
    rng, others = (
        random.Random(seed),
        {"Random, batch 8 to 512": (8, 32, 64, 128, 512), "Random, batch 1 to 4": (1, 2, 4)},
    )
    drawn: dict[str, dict[str, list[float]]] = {title: {} for title in others}
    for title, batches in others.items():
        for _ in range(6 * len(batches)):
            model, batch = random_model(rng), rng.choice(batches)
            stages = " ".join(
                f"{type(s).__name__[1]}{''.join(map(str, s.arguments().values()))}" for s in model.stages[:-1]
            )
            drawn[title][f"side {model.input_shape[0]}, {stages}, batch {batch}"] = against_cnn(
                model, batch, seconds=0.7
            )
    rx = {f"{s}×{s}": against_cnn(default(s, "rx"), 32) for s in SIDES}
    double = {f"{s}×{s}": against_cnn(default(s).to(torch.float64), 32) for s in SIDES}
    single = {f"{s}×{s}": against_cnn(default(s), 1, gradients=False) for s in SIDES}
    merlin = [merlin_seconds(side) for side in SIDES]

    for side, times, theirs in zip(SIDES, main_cases, merlin, strict=True):
        row(f"{side}×{side}, batch 32", 2, times, theirs)
    for case, times in large.items():
        row(case, 1, times)
    for title, cases in drawn.items():
        worst_row(4, title, cases)
    worst_row(8, '`"rx"`', rx)
    worst_row(8, "float64", double)
    worst_row(3, "One image, no gradients", single)

    if plot:
        figure = Figure(figsize=(6, 3.6), layout="constrained")
        axes = figure.add_subplot(xlabel="image side", ylabel="seconds per step, batch 32", yscale="log", xticks=SIDES)
        ours, cnn = zip(*main_cases, strict=True)
        for label, times in (("MerLin", merlin), ("qcnn_photonic", ours), ("small CNN", cnn)):
            axes.plot(SIDES, times, "o-", label=label)
        axes.legend()
        figure.savefig(plot, dpi=110)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--plot")
    main(**vars(parser.parse_args()))
