"""The time and the peak memory of commands on inputs near the limits. Each runs in a process of its own.

python benchmarks/large.py [NAME...]
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch

from qcnn_photonic import QCNNClassifier
from qcnn_photonic.presets import preset

COMMANDS = {
    "classes-plan": "plan classes.safetensors classes.npz --limit 4",
    "classes-train": "train classes.npz --preset ascella --out trained.safetensors",
    "tiles": "plan tiles.safetensors tiles.npz --hardware ascella",
    "probed": "evaluate tiled.safetensors probed.npz --lowering probed",
}


def write_data(path: Path, images: int, classes: int, side: int) -> None:
    """Noisy copies of one random pattern for each class."""
    rng, labels = np.random.default_rng(0), np.arange(images) % classes
    pixels = rng.integers(0, 200, (classes, side, side))[labels] + rng.integers(0, 40, (images, side, side))
    np.savez(path, images=pixels.astype(np.uint8), labels=labels)


def write_inputs(folder: Path) -> None:
    write_data(folder / "classes.npz", 30_000, 10_000, 6)
    write_data(folder / "tiles.npz", 40_000, 10, 24)
    write_data(folder / "probed.npz", 10_000, 10, 18)
    models = {
        "classes": preset("ascella", 10_000),
        "tiles": QCNNClassifier((24, 24), 10, "QTile(6, 2), QLoad(1), QDense(bunching=False)"),
        "tiled": preset("ascella-tiled", 10),
    }
    torch.manual_seed(0)
    for name, model in models.items():
        for parameter in model.parameters():
            torch.nn.init.normal_(parameter, std=0.3)
        model.save(folder / f"{name}.safetensors")


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        write_inputs(Path(folder))
        for name in sys.argv[1:] or COMMANDS:
            line, start = [sys.executable, "-m", "qcnn_photonic", *COMMANDS[name].split()], time.perf_counter()
            _, status, usage = os.wait4(subprocess.Popen(line, cwd=folder, stdout=subprocess.DEVNULL).pid, 0)
            print(
                f"{COMMANDS[name]}: exit {os.waitstatus_to_exitcode(status)}, {time.perf_counter() - start:.0f} s, "
                f"{usage.ru_utime + usage.ru_stime:.0f} s of CPU, {usage.ru_maxrss / 2**20:.2f} GB",
                flush=True,
            )


if __name__ == "__main__":
    main()
