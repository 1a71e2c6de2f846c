"""Runs the preset on test labs that know only an export's README: `accuracy`, `training` or `speed`.

Each lab has one fixed error of 0.03 rad (standard deviation) for each phase shifter, and detectors within ±30%.
"""

import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch

from qcnn_photonic import workflows
from qcnn_photonic.backends import Hardware, LabBackend, Simulator
from qcnn_photonic.data import load
from qcnn_photonic.export import analyse, export
from qcnn_photonic.presets import preset
from qcnn_photonic.training import Recipe, fit

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from lab_bench import Bench, save

LABS = 10


def trained(name: str, steps: int) -> tuple:
    torch.manual_seed(0)
    model = preset(name, 10)
    parts = workflows.split(load("digits", size=model.input_shape))
    x, y = parts.train.batch(), parts.train.targets(model.class_names)
    if steps:
        fit(model, x, y, Recipe.choose(model, len(x), 0, steps=steps, restarts=1))
    return model, x, y, parts.test


def accuracy(folder: Path) -> None:
    print("modes  simulator  labs (lowest)  inside the interval  coverage (lowest)  mesh error  efficiencies off by")
    for name, modes in (("ascella", 12), ("belenos", 24)):
        model, _, _, test = trained(name, 1000)
        export(model, test, folder, Hardware(name="lab", modes=modes, input_modes=(3, 8)))
        rows = []
        for seed in range(LABS):
            bench = Bench.of(folder, seed=seed)
            found = analyse(folder, save(folder / "counts.csv", bench.run(folder))).comparison
            measured, (low, high), simulated = found.measured, found.score.interval, found.simulated_score.accuracy
            covered = ((measured.logits - found.simulated_logits).abs() <= 2 * measured.logit_errors).double().mean()
            off = np.std(np.log(measured.fits[0].output_efficiencies / bench.efficiencies))
            rows.append((found.score.accuracy, low <= simulated <= high, covered, measured.mesh_error, off))
            assert len(found.data) == len(test)
        mean, least = np.mean(rows, 0), np.min(rows, 0)
        print(
            f"{modes}  {simulated:.1%}  {mean[0]:.1%} ({least[0]:.1%})  {mean[1] * LABS:.0f} of {LABS}  "
            f"{mean[2]:.1%} ({least[2]:.1%})  {mean[3]:.3f}  {mean[4]:.1%}"
        )


def training(_: Path) -> None:
    chip = Hardware(name="lab", modes=12, input_modes=(3, 8))
    for gradient in ("spsa", "simulator"):
        model, x, y, test = trained("ascella", 0)
        model.backend = LabBackend(chip, Bench(12, (3, 8)).measure, samples=10_000, gradient=gradient, seed=0)
        fit(model, x, y, Recipe.choose(model, len(x), 0, steps=200, batch=32, restarts=1))
        on_chip, model.backend = workflows.score(model, test).accuracy, Simulator()
        print(f"{gradient}: {on_chip:.1%} on the lab, {workflows.score(model, test).accuracy:.1%} on the simulator")


def command(*words: object) -> str:
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-m", "qcnn_photonic", *map(str, words)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    wall, processor = time.perf_counter() - start, usage.ru_utime + usage.ru_stime
    return f"{words[0]} {wall:.1f} s ({processor:.1f} s of one core), {usage.ru_maxrss / 1e6:.2f} GB"


def speed(folder: Path) -> None:
    """Time both commands, start-up included. Give a number of settings after `speed` for only that size."""
    model, run, counts = folder / "model.safetensors", folder / "run", folder / "counts.csv"
    trained("belenos", 100)[0].save(model)
    for settings in map(int, sys.argv[2:] or (2000, 20_000)):
        digits = np.resize(load("digits", size=(12, 12)).images, (settings // 2, 12, 12))
        np.save(folder / "images.npy", digits + np.random.default_rng(0).random(digits.shape, np.float32))
        exported = command("export", model, "--data", folder / "images.npy", "--limit", len(digits), "--out", run)
        save(counts, Bench.of(run).run(run))
        print(f"{settings:,} settings: {exported}; {command('analyse', run, counts)}")


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        {"accuracy": accuracy, "training": training, "speed": speed}[sys.argv[1]](Path(scratch))
