"""Times every feature but the training step, on a small and a large input.

    python benchmarks/paths.py [library] [data] [commands]

A figure is one run, or the quickest of three if it takes under a third of a second. A command's includes its imports.
"""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from timing import medians, step_timer

from qcnn_photonic import QCNNClassifier, QCNNEstimator, QCNNLayer, data, workflows
from qcnn_photonic.backends import CloudBackend, Hardware, PercevalBackend, Simulator, VirtualChip, load_hardware
from qcnn_photonic.cloud.emulator import Emulator
from qcnn_photonic.export import export
from qcnn_photonic.studies.baselines import small_cnn
from qcnn_photonic.training import logits

Cases = Iterator[tuple[str, Callable[[], object] | float]]
"""A row's name, with a call to time or the seconds of one that cannot be repeated."""

FEW_SETTINGS = "QLoad(2), QConv(2, 1), QMerge(2), QDense(bunching=False)"
TWO_POOLS = "QConv(2, 2), QPool(2), QConv(2, 2), QPool(2), QDense()"
BELENOS = load_hardware("belenos")
WIDE = Hardware(
    **BELENOS.model_dump() | {"modes": 128, "noise": BELENOS.noise.model_copy(update={"output_efficiencies": None})}
)


def seconds(function: Callable[[], object]) -> float:
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def quickest(function: Callable[[], object]) -> float:
    first = seconds(function)
    return first if first > 1 / 3 else min(first, seconds(function), seconds(function))


def random_images(count: int, *shape: int) -> data.Dataset:
    pixels = np.random.default_rng(0).random((count, *shape), np.float32)
    return data.Dataset(pixels, (np.arange(count) % 10).astype(str), np.arange(count).astype(str))


def library(side: int, count: int, folder: Path) -> Cases:
    """`count` images of that side."""
    images = random_images(count, side, side)
    x, y = torch.from_numpy(images.batch()), np.arange(count) % 10
    model, few = QCNNClassifier((side, side), 10), QCNNClassifier((side, side), 10, FEW_SETTINGS)
    yield "Build a model", lambda: QCNNClassifier((side, side), 10)
    yield "`save` and `load`", lambda: (model.save(folder / "m"), QCNNClassifier.load(folder / "m"))
    yield "`resources`", model.resources
    yield "`split`", partial(workflows.split, images)
    yield "`score`", partial(workflows.score, model, images)
    yield "`score` with `QLoad` and `QMerge`", partial(workflows.score, few, images)
    yield "`QCNNLayer`, 100 images", partial(QCNNLayer((side, side)), x[:100])
    colour = QCNNClassifier((side, side), 10, TWO_POOLS, channels=3)
    yield "Logits in colour, 100 images", partial(logits, colour, torch.rand(100, 3, side, side))
    yield "The estimator, 20 steps", partial(QCNNEstimator(steps=20, restarts=1).fit, images.images, y)
    model.backend = Simulator(0.9, 10**5)
    yield "`estimate` with samples, 100 images", partial(model.estimate, x[:100])
    yield "`to_perceval`", partial(model.to_perceval, x[0, 0])
    yield "`export`", partial(export, model, x[:1], folder / f"export-{side}")
    small = QCNNClassifier((min(side, 8),) * 2, 10)
    small.backend = PercevalBackend("ideal", samples=10**5)
    yield "`PercevalBackend`, `adaptive`, 1 image of at most 8×8", partial(logits, small, x[:1, :, :8, :8])
    for lowering in ("routed", "probed"):
        model.backend = VirtualChip(WIDE, lowering, 10**9)
        yield f"`plan`, `{lowering}`", partial(model.backend.plan, model, x)
    few.backend = VirtualChip(WIDE, "routed", 10**4)
    yield "`score` on a virtual chip, 2 settings an image", partial(workflows.score, few, images)
    few.backend = VirtualChip(BELENOS, "folded", 10**4)
    yield "`compare` on the virtual Belenos, `folded`", partial(workflows.compare, few, images)
    yield (
        "`quote` with default samples",
        partial(workflows.quote, few, images, workflows.Budget(10), samples_for=BELENOS),
    )
    with Emulator("belenos", seed=0) as cloud:
        options = {"url": cloud.url, "journal": folder / f"{side}.db", "job_budget": 100, "shot_budget": 10**12}
        few.backend = CloudBackend(cloud.platform, lowering="folded", samples=10**4, **options)
        yield "Buy 100 images from the emulator", seconds(partial(few.estimate, x[:100]))
        yield "The same again, from the journal", partial(few.estimate, x[:100])


def readers(count: int, photo_side: int, folder: Path) -> Cases:
    """`count` 28×28 images in each form, and four photos."""
    folder = folder / f"data-{count}"
    x, y = np.random.default_rng(0).integers(1, 256, (count, 28, 28), np.uint8), np.arange(count) % 2
    for name in ("pictures/0", "pictures/1", "photos/0", "photos/1"):
        (folder / name).mkdir(parents=True)
    np.savez(folder / "set.npz", x=x, y=y)
    header = ",".join(["label", *(f"pixel{i}" for i in range(784))])
    np.savetxt(folder / "set.csv", np.column_stack([y, x.reshape(count, -1)]), "%d", ",", header=header, comments="")
    for i in range(count // 5):
        Image.fromarray(x[i]).save(folder / f"pictures/{y[i]}/{i}.png")
    for i in range(4):
        Image.fromarray(x[i]).resize((photo_side * 4 // 3, photo_side)).convert("RGB").save(
            folder / f"photos/{y[i]}/{i}.jpg"
        )
    yield "`.npz`", partial(data.load, folder / "set.npz")
    yield "`.npz`, resampled", partial(data.load, folder / "set.npz", size=(12, 12))
    yield "CSV", partial(data.load, folder / "set.csv")
    yield "A fifth as many PNG files", partial(data.load, folder / "pictures")
    yield "Four JPEG photos, to 8×8", partial(data.load, folder / "photos", size=(8, 8))
    yield "`fingerprints`", partial(data.fingerprints, x)


def commands(source: str, chip: str, folder: Path) -> Cases:
    """The default network on the simulator, and the chip's preset on that chip."""
    (folder := folder / source).mkdir()
    run = partial(subprocess.run, cwd=folder, check=True, capture_output=True)
    yield "Importing torch, for scale", seconds(partial(run, [sys.executable, "-c", "import torch"]))
    with Emulator(chip, seed=0) as emulator:
        cloud = f"--platform {emulator.platform} --url {emulator.url} --job-budget 50 --shot-budget 1e10 --yes"
        lines = {
            "--help": "",
            "train": f"{source} --out model",
            "evaluate": f"model {source}",
            "predict": f"model {source}",
            "info": "model",
            "export": f"model --data {source} --hardware {chip} --out {chip}",
            "train --preset": f"{chip} {source} --out preset",
            "evaluate --hardware": f"{chip} preset {source}",
            "plan": f"preset {source}",
            "submit": f"preset {source} --limit 200 {cloud} --journal {source}.db",
            "jobs": f"--journal {source}.db",
        }
        for name, line in lines.items():
            yield f"`{name}`", seconds(partial(run, [sys.executable, "-m", "qcnn_photonic", *f"{name} {line}".split()]))


def table(title: str, columns: dict[str, Cases]) -> None:
    print(f"\n| {title}, in ms | {' | '.join(columns)} |\n{'|---' * (len(columns) + 1)}|")
    for row in zip(*columns.values(), strict=True):
        times = (1e3 * (quickest(case) if callable(case) else case) for _, case in row)
        print(f"| {row[0][0]} | {' | '.join(f'{t:,.0f}' if t > 10 else f'{t:.2g}' for t in times)} |", flush=True)


if __name__ == "__main__":
    step = medians(step_timer(small_cnn(8), 8, 32), seconds=0.5)[0]
    print(f"For scale, a step of the small CNN at 8×8 takes {step * 1e3:.2f} ms.")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        tables = {
            "library": {"100 of 4×4": library(4, 100, folder), "5,000 of 24×24": library(24, 5000, folder)},
            "data": {
                "100 images, VGA": readers(100, 480, folder),
                "10,000, 12 megapixels": readers(10_000, 3000, folder),
            },
            "commands": {
                "`bas`": commands("bas", "ascella", folder),
                "`digits`": commands("digits", "belenos", folder),
            },
        }
        for title in sys.argv[1:] or tables:
            table(title.capitalize(), tables[title])
