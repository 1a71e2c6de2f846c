"""The figures of colour in the docs: python benchmarks/colour.py --mnist PATH --fashion PATH --cifar PATH

It times three photons, and then scores each data set that it is given. A path is anything that `data.load` reads,
with its own test part.
"""

import argparse
import multiprocessing
import resource
import statistics
from dataclasses import replace
from typing import NamedTuple

import torch
from joblib import Parallel, delayed
from timing import training_steps

from qcnn_photonic import QCNNClassifier, data, workflows
from qcnn_photonic.studies import baselines
from qcnn_photonic.training import Recipe, fit

SIDE = 16
WIDE = "QConv(16, 16, False), QPool(2), QConv(8, 8, False), QPool(2)"
NETWORKS = {
    "A": f"{WIDE}, QDense(2)",
    "B": f"{WIDE}, QConv(4, 4, False), QPool(2), QDense(1, bunching=False)",
    "C": f"{WIDE}, QConv(4, 4, False), QPool(4), QDense()",
    "D": f"{WIDE}, QDense()",
}


class Case(NamedTuple):
    """The network, the regression's inverse penalty and the CNN's rate were all chosen on validation data."""

    source: str
    network: str
    goal: int
    inverse_penalty: float
    cnn_rate: float
    train: int = 2000
    test: int = 1000
    runs: int = 10


CASES = [
    Case("mnist", "A", goal=92, inverse_penalty=1, cnn_rate=0.01),
    Case("fashion", "A", goal=80, inverse_penalty=1, cnn_rate=0.001),
    Case("cifar", "B", goal=33, inverse_penalty=0.1, cnn_rate=0.001),
    Case("cifar", "C", goal=40, inverse_penalty=0.1, cnn_rate=0.001),
    Case("cifar", "D", goal=45, inverse_penalty=0.1, cnn_rate=0.01, train=20_000, test=5000, runs=3),
]


def pooled(side: int, pools: int) -> QCNNClassifier:
    return QCNNClassifier((side, side), 10, "QConv(2, 2), QPool(2), " * pools + "QDense()", channels=3)


def peak_megabytes(side: int, pools: int) -> float:
    """Of the whole process, torch included, after 20 steps."""
    fit(pooled(side, pools), torch.rand(128, 3, side, side), torch.arange(128) % 10, Recipe(0, 20, 128, 1))
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def speed() -> None:
    goals = {(16, 2): 4, (32, 2): 10, (16, 1): None, (32, 1): None}
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as fresh:
        peaks = fresh.starmap(peak_megabytes, goals, chunksize=1)  # First, since a child inherits its parent's peak.
    print("| Input | Pools | Ours, ms | CNN, ms | Ratio | Goal | Peak memory, MB |\n" + "|---" * 7 + "|")
    for ((side, pools), goal), peak in zip(goals.items(), peaks, strict=True):
        ours, cnn = training_steps(pooled(side, pools), 128)
        times = f"{ours * 1e3:.1f} | {cnn * 1e3:.1f} | {ours / cnn:.1f}"
        verdict = "" if goal is None else f"{goal}, {'met' if ours <= goal * cnn else 'MISSED'}"
        print(f"| {side}×{side}×3 | {pools} | {times} | {verdict} | {peak:.0f} |", flush=True)


def draw(case: Case, images: data.Dataset, seed: int, validate: bool) -> tuple[data.Dataset, data.Dataset]:
    """One run's images. To `validate`, the scored ones are training images too, and the run does not train on them."""
    train, test, _ = data.hold_out(images, seed)
    generator = torch.Generator().manual_seed(seed)
    train, test = (part.subset(torch.randperm(len(part), generator=generator).numpy()) for part in (train, test))
    if validate:
        test, train = train.subset(slice(case.test)), train.subset(slice(case.test, None))

    train, test, peak = train.subset(slice(case.train)), test.subset(slice(case.test)), images.images.max()
    return replace(train, images=train.images / peak), replace(test, images=test.images / peak)


def run(case: Case, train: data.Dataset, test: data.Dataset, seed: int) -> tuple[int, float, float, float]:
    """The network's parameters, its accuracy, and the two baselines'."""
    torch.set_num_threads(1)
    model = workflows.new_model(train, NETWORKS[case.network], seed)
    recipe = Recipe.choose(model, len(train), seed, restarts=1)
    fit(model, train.batch(), train.targets(model.class_names), recipe)
    task = baselines.Task(train, test, model.class_names, recipe)
    return (
        sum(parameter.numel() for parameter in model.parameters()),
        workflows.score(model, test).accuracy,
        baselines.regression(task, case.inverse_penalty).accuracy(task),
        baselines.trained_cnn(task, case.cnn_rate).accuracy(task),
    )


def scores(case: Case, path: str, validate: bool) -> None:
    images = data.load(path, size=(SIDE, SIDE), colour=case.source == "cifar")
    runs = (delayed(run)(case, *draw(case, images, seed, validate), seed) for seed in range(case.runs))
    (parameters, *_), *columns = zip(*Parallel(n_jobs=-1)(runs), strict=True)
    ours, *others = (f"{100 * statistics.fmean(own):.1f} ± {100 * statistics.stdev(own):.1f}" for own in columns)
    goal = f"{case.goal}, {'met' if 100 * statistics.fmean(columns[0]) >= case.goal else 'MISSED'}"
    cells = [case.source, f"{case.train:,}", case.network, f"{parameters:,}", ours, goal, *others]
    print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for source in dict.fromkeys(case.source for case in CASES):
        parser.add_argument(f"--{source}", metavar="PATH")
    parser.add_argument("--validate", action="store_true", help="Score held-out training images, and no test image.")
    options = parser.parse_args()
    speed()
    print("\n| Data | Images | Network | Parameters | Ours | Goal | Logistic regression | Small CNN |")
    print("|---" * 8 + "|")
    for case in CASES:
        if path := getattr(options, case.source):
            scores(case, path, options.validate)
