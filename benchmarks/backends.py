"""The figures for chips: python benchmarks/backends.py [speed|accuracy|bars|gradients]"""

import copy
import resource
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from qcnn_photonic import QCNNClassifier, data
from qcnn_photonic.backends import (
    Backend,
    CloudBackend,
    PercevalBackend,
    Simulator,
    VirtualChip,
    load_hardware,
)
from qcnn_photonic.cloud.emulator import Emulator
from qcnn_photonic.data import Dataset
from qcnn_photonic.lowerings import LOWERINGS
from qcnn_photonic.training import Recipe, fit
from qcnn_photonic.workflows import foresee, split

NETWORKS = {
    "the paper's": None,
    "merge": "QLoad(2), QConv(2, 1), QMerge(2), QDense(bunching=False)",
    "dense": "QLoad(2), QDense(bunching=False)",
}


class Case(NamedTuple):
    chip: str
    source: str
    side: int
    network: str
    lowering: str

    def parts(self, seed: int) -> list[Tensor]:
        """The training images and classes, and then the test ones."""
        found = split(data.load(self.source, size=(self.side, self.side)), seed)
        names = found.train.classes()
        return [
            t
            for p in (found.train, found.test)
            for t in (torch.tensor(p.batch()).float(), torch.tensor(p.targets(names)))
        ]

    def trained(self, x: Tensor, y: Tensor, seed: int, backend: Backend) -> QCNNClassifier:
        torch.manual_seed(seed)
        model = QCNNClassifier((self.side, self.side), int(y.max()) + 1, NETWORKS[self.network])
        model.backend = backend
        fit(model, x, y, Recipe(seed, steps=1500, batch=128, restarts=1))
        return model

    def simulator(self) -> Simulator:
        return Simulator(load_hardware(self.chip).noise.indistinguishability)

    def __str__(self) -> str:
        return f"| {self.chip} | {self.source}, {self.side}×{self.side} | {self.network} | `{self.lowering}`"


CASES = [
    Case("ascella", "bas", 4, "the paper's", "routed"),
    Case("ascella", "bas", 4, "the paper's", "probed"),
    Case("ascella", "digits", 6, "merge", "routed"),
    Case("ascella", "digits", 6, "dense", "routed"),
    Case("ascella", "digits", 12, "merge", "folded"),
    Case("belenos", "digits", 8, "the paper's", "routed"),
    Case("belenos", "digits", 8, "the paper's", "probed"),
    Case("belenos", "digits", 12, "merge", "routed"),
    Case("belenos", "digits", 12, "dense", "routed"),
    Case("belenos", "digits", 24, "merge", "folded"),
]


def header(*names: str) -> None:
    print(f"| {' | '.join(names)} |\n{'|---' * len(names)}|")


@torch.no_grad()
def seconds_for_a_setting(model: QCNNClassifier, x: Tensor, backend: Backend) -> float:
    model.backend = backend
    start = time.perf_counter()
    model(x)
    return (time.perf_counter() - start) / backend.plan(model, x).settings


def speed() -> None:
    """Perceval gets a few images of rank one, and the virtual chip a batch of full rank."""
    torch.manual_seed(0)
    header("Hardware", "Lowering", "Size", "Perceval, ms a setting", "Virtual chip, µs", "Ratio")
    for chip, lowering, side in [
        ("ideal", "adaptive", 4),
        ("ideal", "adaptive", 8),
        ("ascella", "routed", 4),
        ("ascella", "probed", 4),
        ("belenos", "routed", 8),
        ("belenos", "probed", 8),
    ]:
        model, x = QCNNClassifier((side, side), 10), torch.rand(32, 1, side, side)
        few = x[:3] if lowering == "adaptive" else x[:3, :, :1] * x[:3, :, :, :1]
        backend = PercevalBackend(chip, lowering, 10**6, seed=0)
        slow = min(seconds_for_a_setting(model, few, backend) for _ in range(2))
        ours = "|"
        if lowering != "adaptive":
            fast = min(seconds_for_a_setting(model, x, VirtualChip(chip, lowering, 10**6, seed=0)) for _ in range(2))
            ours = f"{fast * 1e6:.0f} | {slow / fast:.0f}"
        print(f"| {chip} | {lowering} | {side}×{side} | {slow * 1e3:.1f} | {ours} |", flush=True)

    x = Case("belenos", "digits", 8, "the paper's", "routed").parts(0)[2]
    model, backend = QCNNClassifier((8, 8), 10), VirtualChip("belenos", "routed", 4 * 10**6, seed=0)
    settings = backend.plan(model, x).settings
    seconds, peak = settings * seconds_for_a_setting(model, x, backend), resource.getrusage(resource.RUSAGE_SELF)
    print(f"\n{len(x)} digits, {settings:,} settings: {seconds:.1f} s, at a peak of {peak.ru_maxrss / 2**20:.1f} GB.")

    with Emulator("ascella") as emulator, tempfile.TemporaryDirectory() as folder:
        cloud = CloudBackend(
            emulator.platform, shot_budget=10**9, samples=10**5, journal=f"{folder}/j", url=emulator.url
        )
        seconds = seconds_for_a_setting(QCNNClassifier((4, 4), 10), torch.rand(2, 1, 4, 4), cloud)
    print(f"The emulated Ascella over HTTP, routed at 4×4: {seconds * 1e3:.1f} ms a setting.")


def scores(case: Case, seed: int) -> Iterator[float]:
    """On the simulator, and then on the chip when trained without its errors and with them. Last, the samples."""
    x, y, test, answers = case.parts(seed)
    plain, chip = case.trained(x, y, seed, case.simulator()), VirtualChip(case.chip, case.lowering, seed=seed)
    many = (case.network, case.lowering) == ("the paper's", "routed")
    if many:  # A step takes thousands of settings, so a short fine-tuning stands in for a whole run.
        tuned = copy.deepcopy(plain)
        tuned.backend = chip
        fit(tuned, x, y, Recipe(seed, steps=100, batch=16, restarts=1, pace=0.2))
    else:
        tuned = case.trained(x, y, seed, chip)
    yield accuracy_on(plain, test, answers, case.simulator())
    unlabelled = Dataset(test[:, 0].numpy(), None, torch.arange(len(test)).numpy().astype(str))
    for model in (plain, tuned):
        samples = foresee(model, unlabelled, case.chip, case.lowering).samples
        chips = (VirtualChip(case.chip, case.lowering, samples, seed=100 + n) for n in range(1 if many else 10))
        yield statistics.mean(accuracy_on(model, test, answers, each) for each in chips)
    yield samples


@torch.no_grad()
def accuracy_on(model: QCNNClassifier, x: Tensor, y: Tensor, backend: Backend) -> float:
    model.backend = backend
    return 100 * (model(x).argmax(1) == y).double().mean().item()


def accuracy() -> None:
    header("Chip", "Data", "Network", "Lowering", "Simulator", "Trained without", "Trained with", "Samples")
    for case in CASES:
        *columns, samples = zip(*(scores(case, seed) for seed in range(3)), strict=True)
        cells = " | ".join(f"{statistics.mean(each):.1f} ± {statistics.stdev(each):.1f}" for each in columns)
        print(f"{case} | {cells} | {statistics.median(samples):,} |", flush=True)


def bars() -> None:
    """The share of logits within two errors of the simulator's, and by how much the errors could shrink at 90%."""
    header("Chip", "Data", "Network", "Lowering", "The fewest samples", "10⁵", "10⁸")
    for case in CASES:
        x, y, test, _ = case.parts(0)
        model, lowering = case.trained(x, y, 0, case.simulator()), LOWERINGS[case.lowering]
        images, seeds = (5, 200) if lowering.shared else (10, 4) if model.program.rank is None else (100, 3)
        truth, cells = model(test[:images]).detach(), []
        for samples in (8 * lowering.settings(model.program), 10**5, 10**8):
            sigmas = []
            for seed in range(seeds):
                model.backend = VirtualChip(case.chip, case.lowering, samples, seed=seed)
                found = model.estimate(test[:images])
                sigmas.append(((found.logits - truth) / found.logit_errors).abs())
            pooled = torch.cat(sigmas)
            cells.append(f"{(pooled < 2).double().mean():.0%}, {2 / pooled.quantile(0.9):.1f}×")
        print(f"{case} | {' | '.join(cells)} |", flush=True)


def gradients() -> None:
    """Training from scratch with nothing but what a real chip could give."""
    header("Gradient", "Steps", "Settings", "Jobs", "Chip hours", "Test accuracy by seed")
    for gradient, steps in [("shift", 30), ("spsa", 60), ("simulator", 60)]:
        found = []
        for seed in range(3):
            x, y, test, answers = Case("ascella", "bas", 4, "the paper's", "probed").parts(seed)
            torch.manual_seed(seed)
            model, chip = QCNNClassifier((4, 4), 2), VirtualChip("ascella", "probed", 100_000, gradient, seed)
            model.backend = chip
            cost = chip.plan(model, x, gradient=True) * steps
            fit(model, x, y, Recipe.choose(model, len(x), seed, steps=steps))
            found.append(f"{accuracy_on(model, test, answers, chip):.1f}%")
        print(f"| `{gradient}` | {steps} | {cost.settings:,} | {cost.jobs} | {cost.hours:.1f} | {', '.join(found)} |")


if __name__ == "__main__":
    tables = {table.__name__: table for table in (speed, accuracy, bars, gradients)}
    tables[sys.argv[1] if sys.argv[1:] else "speed"]()
