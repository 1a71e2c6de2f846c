"""The paper's three experiments, with its circuits and our training."""

import statistics
from collections.abc import Callable
from typing import Any

import torch

from . import data
from .presets import preset
from .training import Recipe, fit, logits

RESTARTS = 32
STEPS = 300

# The data set, the circuit, and the published test accuracy (mean, spread): the paper's, and that in
# Quandela's reproduction of it (github.com/merlinquantum/reproduced_papers).
EXPERIMENTS = (
    ("bas", "paper-4x4", (0.930, 0.012), (0.930, 0.011)),
    ("custom-bas", "paper-4x4", (0.927, 0.021), (0.982, 0.022)),
    ("digits-01", "paper-8x8", (0.931, 0.036), (0.988, 0.010)),
)


def reproduce(seeds: int, progress: Callable[[int], None]) -> list[dict[str, Any]]:
    """Train each experiment, and return its test accuracy as (mean, standard deviation) over the seeds."""
    results, done = [], 0
    for name, circuit, paper, quandela in EXPERIMENTS:
        train, test, _ = data.hold_out(data.load(name), seed=0)
        x, y, y_test = train.batch(), train.targets(train.classes()), test.targets(train.classes())
        result: dict[str, Any] = {"data": name, "paper": paper, "quandela": quandela}
        for label, restarts in (("single_run", 1), ("best_of_restarts", RESTARTS)):
            scores = []
            for seed in range(seeds):
                torch.manual_seed(seed)
                model = preset(circuit)
                fit(model, x, y, Recipe.choose(model, len(x), seed, steps=STEPS, restarts=restarts))
                scores.append(float((logits(model, test.batch()).argmax(1).numpy() == y_test).mean()))
                progress(done := done + 1)
            result[label] = statistics.fmean(scores), statistics.pstdev(scores)
        results.append(result)
    return results
