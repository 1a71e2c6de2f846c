"""Our speed beside Piquasso's under `jax.jit`: python benchmarks/beside_piquasso.py PYTHON

PYTHON is the interpreter of an environment with `pip install "piquasso[jax]==8.1.*"`. Both libraries get the default
stages, the same first weights and batches of `digits`, and the default number of steps without restarts.
"""

import argparse
import json
import subprocess
import tempfile
import time
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from timing import medians, step_timer

from qcnn_photonic import QCNNClassifier, data, workflows
from qcnn_photonic.training import Recipe, fit
from qcnn_photonic.training.recipe import schedule


def write_job(path: Path, model: QCNNClassifier, x: torch.Tensor, y: torch.Tensor, recipe: Recipe) -> None:
    """Write what `piquasso_network.py` reads."""
    weights = zip(("conv", "dense", "weight", "bias"), model.parameters(), strict=True)
    np.savez(
        path,
        x=x[:, 0],
        y=y,
        lows=[gate.mode for gate in model.program.dense.gates],
        batches=torch.stack(list(islice(recipe.batches(len(x)), recipe.steps))),
        rates=np.float32([0.05 * schedule(step, recipe.steps) for step in range(recipe.steps)]),
        **{name: parameter.detach() for name, parameter in weights},
    )


def piquasso(python: str, *arguments: object) -> dict:
    line = [python, Path(__file__).with_name("piquasso_network.py"), *arguments]
    return json.loads(subprocess.run(line, stdout=subprocess.PIPE, check=True).stdout)


def compare(python: str, side: int, ways: list[str], job: Path) -> None:
    train = workflows.split(data.load("digits", size=(side, side))).train
    model, x, y = workflows.new_model(train), torch.tensor(train.batch()), torch.tensor(train.targets(train.classes()))
    recipe = Recipe.choose(model, len(x), restarts=1)
    write_job(job, model, x, y, recipe)
    loss = torch.nn.functional.cross_entropy(model(x[:32]), y[:32])
    (gradient,) = torch.autograd.grad(loss, model.layers.QDense.px)

    (ours,) = medians(step_timer(workflows.new_model(train), side, 32), seconds=1)
    passes = [piquasso(python, job, way, "pass") for way in ways]
    for found in passes:
        np.testing.assert_allclose(found["gradient"], gradient, atol=1e-4)
    cells = (f"{found['seconds'] * 1e3:.2f} ms ({found['seconds'] / ours:.1f})" for found in passes)
    print(f"| {side}×{side} | Forward and backward, batch 32 | {ours * 1e3:.2f} ms | {' | '.join(cells)} |", flush=True)

    start = time.perf_counter()
    fit(model, x, y, recipe)
    ours = time.perf_counter() - start
    runs = [piquasso(python, job, way, "run") for way in ways]
    cells = (f"{run['seconds']:.1f} s ({run['seconds'] / ours:.1f}), {run['accuracy']:.0%} right" for run in runs)
    own = f"{ours:.1f} s, {workflows.score(model, train).accuracy:.0%} right"
    print(f"| {side}×{side} | {recipe.steps:,} steps, batch {recipe.batch} | {own} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("python")
    parser.add_argument("--sides", nargs="+", type=int, default=[4, 8, 12])
    parser.add_argument("--ways", nargs="+", choices=["matrix", "program"], default=["matrix", "program"])
    options = parser.parse_args()
    print(f"| Size | Task | Ours | {' | '.join(f'Piquasso, {way} (ratio)' for way in options.ways)} |")
    print("|---" * (3 + len(options.ways)) + "|")
    with tempfile.TemporaryDirectory() as folder:
        for side in options.sides:
            compare(options.python, side, options.ways, Path(folder) / "job.npz")
