"""The cost of training, in steps of the small CNN: python benchmarks/step.py [GROUP ...] [--seed N] [--plot FILE]

fit     a whole step of `fit` on the CPU
pass    forward and backward, from 4×4 to 28×28
large   the same from 48×48 to 128×128
tiny    the same at batches of 1 to 4, with random stages
gpu     a whole step of `fit` on a GPU, if there is one
few     a whole step of the networks that need few settings, on the simulator and through the virtual chip
tiles   a whole step of tiled networks, on the simulator and through the virtual chip
own     a whole step of `fit` with a user's Perceval circuits
clicks  a whole step of `fit` where a pool's clicks choose the mesh
other   forward and backward at other batches, stages, gates and precision
merlin  MerLin's forward and backward, if it is installed, beside ours. It takes minutes, so it runs only if named
busy    two `train bas` commands at once, beside one alone. It too runs only if named
"""

import argparse
import importlib.util
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import perceval as pcvl
import torch
from matplotlib.figure import Figure
from timing import medians, step_timer, training_steps

from qcnn_photonic import QCNNClassifier, QCNNError, QConv, QDense, QLoad, QMerge, QPool, backends
from qcnn_photonic.charts.style import COLUMN, file_bytes, new_figure, styled
from qcnn_photonic.presets import preset
from qcnn_photonic.studies.baselines import small_cnn

SIDES = (4, 8, 16, 28)
POOLS = {1: "one pool", 2: "two pools"}


def pooled(side: int, pools: int = 1, convention: str = "ry") -> QCNNClassifier:
    """With one pool, the default stages."""
    return QCNNClassifier((side, side), 10, [QConv(2, 2), QPool(2)] * pools + [QDense()], convention)


def passes(model: QCNNClassifier, batch: int, gradients: bool = True, seconds: float = 1.5) -> list[float]:
    side = model.input_shape[0]
    timers = (step_timer(network, side, batch, gradients) for network in (model, small_cnn(side)))
    return medians(*timers, seconds=seconds)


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


def random_cases(seed: int, batches: tuple[int, ...]) -> dict[str, list[float]]:
    """By name, in which C31 is QConv(3, 1) and P3 is QPool(3)."""
    rng, cases = random.Random(seed), {}
    for _ in range(18):
        model, batch = random_model(rng), rng.choice(batches)
        stages = " ".join(
            f"{type(s).__name__[1]}{''.join(map(str, s.arguments().values()))}" for s in model.stages[:-1]
        )
        cases[f"side {model.input_shape[0]}, {stages}, batch {batch}"] = passes(model, batch, seconds=0.5)
    return cases


def row(case: str, most: float, times: list[float]) -> None:
    ours, beside = times
    verdict = "" if ours <= most * beside else ", exceeded"
    print(f"| {case} | {ours * 1e3:,.2f} | {beside * 1e3:,.2f} | {ours / beside:.2f} | {most}{verdict} |", flush=True)


def worst_row(title: str, most: float, cases: dict[str, list[float]]) -> None:
    name = max(cases, key=lambda name: cases[name][0] / cases[name][1])
    row(f"{title}, worst of {len(cases)}: {name}", most, cases[name])


def fit_rows(options: argparse.Namespace) -> None:
    for side in (4, 8, 28):
        row(f"CPU, a step of `fit`, {side}×{side}, batch 128", 1, training_steps(pooled(side), 128, turns=5))


def pass_rows(options: argparse.Namespace) -> None:
    for side in SIDES:
        row(f"CPU, forward and backward, {side}×{side}, batch 32", 1.25, passes(pooled(side), 32))


def large_rows(options: argparse.Namespace) -> None:
    for side, pools in ((48, 1), (64, 1), (64, 2), (80, 1), (96, 1), (112, 1), (128, 1), (128, 2)):
        times = passes(pooled(side, pools), 32, seconds=2.5)
        row(f"CPU, forward and backward, {side}×{side}, {POOLS[pools]}, batch 32", 2, times)


def click_rows(options: argparse.Namespace) -> None:
    for side, most in ((8, 4), (16, 8)):
        model = QCNNClassifier((side, side), 10, [QConv(2, 2), QPool(2), QDense(per_click=True)])
        row(f"CPU, a step of `fit`, {side}×{side}, `per_click`, batch 128", most, training_steps(model, 128))


def own_rows(options: argparse.Namespace) -> None:
    window = pcvl.Circuit(2) // pcvl.BS.H() // (0, pcvl.PS(pcvl.P("phi"))) // pcvl.BS.Ry(pcvl.P("theta"))
    mesh = pcvl.GenericInterferometer(8, pcvl.catalog["mzi phase first"].generate)
    model = QCNNClassifier((8, 8), 10, [QConv(2, 2, mesh=window), QPool(2), QDense(mesh=mesh)])
    row("CPU, a step of `fit`, 8×8, a user's window and mesh, batch 128", 3, training_steps(model, 128, turns=5))


def tiny_rows(options: argparse.Namespace) -> None:
    worst_row("CPU, forward and backward, batch 1 to 4", 4, random_cases(options.seed, (1, 2, 4)))


def gpu_rows(options: argparse.Namespace) -> None:
    if not torch.cuda.is_available():
        return
    for side, pools in ((8, 1), (28, 1), (64, 1), (64, 2), (128, 1), (128, 2)):
        for batch in (128, 1024, 4096):
            times = training_steps(pooled(side, pools).cuda(), batch, seconds=0.2)
            row(f"GPU, a step of `fit`, {side}×{side}, {POOLS[pools]}, batch {batch:,}", 1, times)


def few_rows(options: argparse.Namespace) -> None:
    merged = [QConv(2, 2), QMerge(2), QDense(bunching=False)]
    for side, stages, lowering in (
        (8, [QLoad(2), QConv(2, 2), QPool(2), QDense()], "routed"),
        (12, [QLoad(2), *merged], "routed"),
        (24, [QLoad(4), *merged], "folded"),
    ):
        model = QCNNClassifier((side, side), 10, stages)
        names = f"`QLoad({stages[0].rank})` and `{type(stages[2]).__name__}`"
        row(f"CPU, a step of `fit`, {side}×{side}, {names}, batch 128", 3, training_steps(model, 128))
        model.backend = backends.VirtualChip("belenos", lowering, seed=options.seed)
        most = 12 if model.program.pools else 6
        row(f"The same through the virtual Belenos, `{lowering}`", most, training_steps(model, 128))


def tile_rows(options: argparse.Namespace) -> None:
    model = preset("ascella-tiled", 10)
    row("CPU, a step of `fit`, the preset `ascella-tiled`, batch 128", 1.5, training_steps(model, 128))
    model.backend = backends.VirtualChip("ascella", seed=options.seed)
    row("The same through the virtual Ascella", 2.5, training_steps(model, 128))
    model = QCNNClassifier((28, 28), 10, "QTile(8, 4), QConv(2, 2), QPool(2), QDense()")
    row("CPU, a step of `fit`, 28×28, the default stages on 36 tiles, batch 128", 2, training_steps(model, 128))


def other_rows(options: argparse.Namespace) -> None:
    title = "CPU, forward and backward"
    for side, batch in ((8, 1024), (28, 256)):
        row(f"{title}, {side}×{side}, batch {batch:,}", 1, passes(pooled(side), batch))
    worst_row(f"{title}, batch 8 to 512", 4, random_cases(options.seed, (8, 32, 64, 128, 512)))
    worst_row(f'{title}, `"rx"`', 8, {f"{s}×{s}": passes(pooled(s, 1, "rx"), 32, seconds=0.7) for s in SIDES})
    worst_row(f"{title}, float64", 8, {f"{s}×{s}": passes(pooled(s).double(), 32, seconds=0.7) for s in SIDES})
    worst_row("CPU, one image, no gradients", 3, {f"{s}×{s}": passes(pooled(s), 1, False, 0.7) for s in SIDES})


def merlin_rows(options: argparse.Namespace) -> None:
    """Beside MerLin, and not the CNN."""
    if importlib.util.find_spec("merlin") is None:
        return
    from merlin.models import QCNNClassifier as Merlin

    seconds: dict[str, list[float]] = {"MerLin": [], "qcnn_photonic": []}
    own = [passes(pooled(side), 32) for side in SIDES]  # First, since MerLin's largest run slows what follows it.
    for side, (ours, _) in zip(SIDES, own, strict=True):
        timer = step_timer(Merlin((side, side), 10), side, 32)
        theirs = statistics.median(timer() for _ in range(7 if side <= 8 else 3 if side <= 16 else 1))
        print(f"| Beside MerLin, {side}×{side}, batch 32 | {ours * 1e3:.2f} | {theirs * 1e3:,.0f} ", end="")
        print(f"| 1 / {theirs / ours:,.0f} | |", flush=True)
        for times, time_taken in zip(seconds.values(), (theirs, ours), strict=True):
            times.append(time_taken)
    if options.plot:
        Path(options.plot).write_bytes(file_bytes(draw_times(seconds), Path(options.plot).suffix[1:]))


@styled
def draw_times(seconds: dict[str, list[float]]) -> Figure:
    figure = new_figure(COLUMN, 2.6)
    axes = figure.add_subplot(xlabel="side of the image, pixels", ylabel="seconds per step, batch 32", xticks=SIDES)
    for (label, times), marker in zip(seconds.items(), "os", strict=True):
        axes.semilogy(SIDES, times, marker=marker, label=label)
    figure.legend(loc="outside upper center", ncols=2)
    return figure


def busy_rows(options: argparse.Namespace) -> None:
    def commands(count: int) -> float:
        with tempfile.TemporaryDirectory() as folder:
            line, start = [sys.executable, "-m", "qcnn_photonic", "train", "bas", "--out"], time.perf_counter()
            quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
            running = [subprocess.Popen([*line, f"{folder}/{index}"], **quiet) for index in range(count)]
            if any(code for code in [process.wait() for process in running]):
                raise SystemExit("`train bas` failed.")
            return time.perf_counter() - start

    times = zip(*((commands(2), commands(1)) for _ in range(3)), strict=True)
    row("Two `train bas` at once, beside one alone", 1.5, [statistics.median(own) for own in times])


GROUPS: dict[str, Callable[[argparse.Namespace], None]] = {
    "fit": fit_rows,
    "pass": pass_rows,
    "large": large_rows,
    "tiny": tiny_rows,
    "gpu": gpu_rows,
    "few": few_rows,
    "tiles": tile_rows,
    "own": own_rows,
    "clicks": click_rows,
    "other": other_rows,
    "merlin": merlin_rows,
    "busy": busy_rows,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("groups", nargs="*", metavar="GROUP")
    parser.add_argument("--seed", type=int, default=0, help="of the random stages and weights")
    parser.add_argument("--plot", metavar="FILE", help="draw the merlin group")
    options = parser.parse_args()
    if unknown := set(options.groups) - set(GROUPS):
        parser.error(f"expected groups among {', '.join(GROUPS)}; got {', '.join(sorted(unknown))}")
    torch.manual_seed(options.seed)
    print("| Case | Ours, ms | CNN, ms | Ratio | At most |\n|---|---|---|---|---|")
    for name in options.groups or [name for name in GROUPS if name not in ("merlin", "busy")]:
        GROUPS[name](options)
