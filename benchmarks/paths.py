"""Everything but the training step, on a small and a large input: python benchmarks/paths.py"""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch
from timing import medians, small_cnn, step_timer

from qcnn_photonic import QCNNClassifier
from qcnn_photonic.backends import PercevalBackend, Simulator
from qcnn_photonic.cloud.emulator import Emulator
from qcnn_photonic.cloud.journal import Journal
from qcnn_photonic.cloud.needs import Needs
from qcnn_photonic.export import export


def seconds(function: Callable[[], object]) -> float:
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def quickest(function: Callable[[], object]) -> float:
    first = seconds(function)
    return first if first > 1 else min(seconds(function) for _ in range(3))


@torch.no_grad()
def library(side: int, folder: Path) -> dict[str, float]:
    model, x = QCNNClassifier((side, side), 10), torch.rand(32, 1, side, side)
    found = {"Build a model": quickest(lambda: QCNNClassifier((side, side), 10))}
    for name, backend in (
        ("exact", Simulator()),
        ("noise-aware", Simulator(0.87)),
        ("sampled", Simulator(0.87, 10**5)),
    ):
        model.backend = backend
        found[f"`probabilities` of 32 images, {name}"] = quickest(lambda: model.probabilities(x))
    found["`estimate` of 32 images"] = quickest(lambda: model.estimate(x))
    found["`to_perceval`"] = quickest(lambda: model.to_perceval(x[0, 0]))
    found["`save` and `load`"] = quickest(lambda: (model.save(folder / "m"), QCNNClassifier.load(folder / "m")))
    found["`export`"] = quickest(lambda: export(model, x[:1], folder / "export"))
    for lowering, count in (("adaptive", 32), ("routed", 1), ("probed", 32)):
        plan = partial(PercevalBackend("ideal", lowering, 10**7).plan, model, x[:count], gradient=True)
        found[f"Lower and `plan` a step, `{lowering}`, batch {count}"] = quickest(plan)
    return found


def journal(images: int, folder: Path) -> dict[str, float]:
    model, book = QCNNClassifier((4, 4), 2), Journal(folder / f"{images}.db")
    work = PercevalBackend("ascella", samples=10**5).prepare(model.final_state(torch.rand(images, 1, 4, 4)))
    lit = np.eye(12, dtype=int)
    counts = [((lit[i] + lit[j]).tolist(), 12) for i in range(12) for j in range(i)]

    def record() -> None:
        [(_, orders)] = Needs(book, [], work.lowered.sweeps).shortfall(0.05).to_buy
        for start in range(0, len(orders), 90):
            job = orders[start : start + 90]
            book.intend(str(start), job, {}, platform="", url="", modes=12, indistinguishability=1.0)
            book.settle(str(start), "done", dict.fromkeys(range(len(job)), counts), 0, "")

    return {"Record": seconds(record), "Replay": seconds(lambda: Needs(book, [], work.lowered.sweeps).counts())}


def commands(source: str, folder: Path) -> dict[str, float]:
    chip = "ascella" if source == "bas" else "belenos"
    with Emulator(chip) as emulator:
        cloud = f"--platform {emulator.platform} --url {emulator.url} --lowering probed --shot-budget 1e8 --yes"
        lines = {
            "--help": "",
            "train": f"{source} --out model",
            "evaluate": f"model {source}",
            "predict": f"model {source}",
            "export": f"model --data {source} --hardware {chip} --out chip",
            "plan": f"model {source} --hardware {chip}",
            "submit": f"model {source} {cloud} --journal {source}.db",
            "jobs": f"--journal {source}.db",
        }
        run = partial(subprocess.run, cwd=folder, check=True, capture_output=True)
        return {
            f"`{name}`": seconds(partial(run, [sys.executable, "-m", "qcnn_photonic", name, *line.split()]))
            for name, line in lines.items()
        }


def table(title: str, columns: dict[str, dict[str, float]]) -> None:
    print(f"\n| {title}, in ms | {' | '.join(columns)} |\n{'|---' * (len(columns) + 1)}|")
    for name in next(iter(columns.values())):
        times = (column[name] * 1e3 for column in columns.values())
        print(f"| {name} | {' | '.join(f'{t:,.0f}' if t > 10 else f'{t:.2g}' for t in times)} |", flush=True)


if __name__ == "__main__":
    print(
        f"For scale, a step of the small CNN at 8×8 takes {medians(step_timer(small_cnn(8), 8, 32))[0] * 1e3:.2f} ms."
    )
    with tempfile.TemporaryDirectory() as name:
        table("Library", {f"{side}×{side}": library(side, Path(name)) for side in (4, 28)})
        table("Journal", {f"{119 * images:,} settings": journal(images, Path(name)) for images in (9, 841)})
        table("Command", {f"`{source}`": commands(source, Path(name)) for source in ("bas", "digits")})
