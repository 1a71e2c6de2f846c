"""The ablation tables of docs/results.md, and how far the ablation's intervals can be trusted.

python benchmarks/ablation.py tables        the paper's network, a tiled one, a per_click one and phases, on digits
python benchmarks/ablation.py intervals     on data whose answer is known
"""

import argparse
import time

import numpy as np
import torch
from accuracy import header, row
from joblib import Parallel, delayed, parallel_config

from qcnn_photonic import QCNNClassifier, data, studies, workflows
from qcnn_photonic.studies.paired import FOLDS, fold, paired_interval
from qcnn_photonic.studies.trials import Trial
from qcnn_photonic.training import logits

NETWORKS = {
    "paper": (8, "QConv(2, 2), QPool(2), QDense()", None),
    "tiled": (18, "QTile(6, 4), QLoad(1), QDense(bunching=False)", "ascella"),
    "per_click": (8, "QConv(8, 8, False), QPool(2), QDense(per_click=True)", None),
    "phases": (12, "QPhase(12, passes=2), QDense(bunching=False)", "ascella"),
}
"""The side, the stages and the chip."""

IMAGES, EFFECT = 1800, 0.03


def tables(names: list[str]) -> None:
    for name in names or NETWORKS:
        side, stages, chip = NETWORKS[name]
        images, start = data.load("digits", size=(side, side)), time.perf_counter()
        table = studies.ablation(workflows.new_model(images, stages), images, chip)
        print(f"\n`{stages}` on the {table[0]['scored_on']}, in {time.perf_counter() - start:.0f} s\n")
        header(*table._view().header)
        for each in table._view().cells:
            row(*each)


def known_answer(seed: int) -> data.Dataset:
    """2×2 images of two classes, whose best possible accuracy is 3 points higher with their sign than without.

    One pixel tells the class, rightly for 90% of the images. Of the others, three in ten are negated, which
    marks them as wrong. No count shows a state's sign, so the network can reach 90%, and the small CNN 93%.
    """
    rng = np.random.default_rng(seed)
    shown, draw = rng.integers(2, size=IMAGES), rng.random(IMAGES)
    x = 1 + rng.random((IMAGES, 2, 2)) / 4
    x[:, 0, 0] += 2 * shown
    x[draw < EFFECT] *= -1
    return data.Dataset(x.astype(np.float32), (shown ^ (draw < 0.1)).astype(str), np.arange(IMAGES).astype(str))


def finds_the_effect(seed: int) -> tuple[float, float, float]:
    table = studies.ablation(QCNNClassifier((2, 2), 2, "QDense()"), known_answer(seed), steps=200, seed=seed)
    return next((own["difference"], own["low"], own["high"]) for own in table if own["variant"] == "cnn")


def only_the_seed_differs(seed: int, fixed: bool) -> bool:
    """Whether the interval covers zero for two short trainings of one network, whose scores vary much by seed."""
    images = data.load("digits", size=(4, 4))
    images = images.subset(np.random.default_rng(seed).permutation(len(images))[:600])
    images = data.Dataset(images.images, images.labels, images.origins, np.arange(600) < 150 if fixed else None)
    like, gains, names = workflows.new_model(images), [], []
    for run in range(FOLDS):
        parts = fold(images, seed, run, None)
        test = parts.test
        models = (Trial(like, 10 * seed + 2 * run + twin, 60, restarts=1).trained(parts)[0] for twin in range(2))
        first, second = (
            logits(model, test.batch()).argmax(1).numpy() == test.targets(like.class_names) for model in models
        )
        gains.append(second.astype(int) - first)
        names.append(test.origins)
    _, low, high = paired_interval(gains, names, 0 if fixed else 1 / (FOLDS - 1))
    return low <= 0 <= high


def intervals(data_sets: int = 3, repeats: int = 50) -> None:
    for seed in range(data_sets):
        print(
            "A true effect of +3.0 points: {:+.1f}, from {:+.1f} to {:+.1f}".format(
                *np.multiply(100, finds_the_effect(seed))
            ),
            flush=True,
        )
    for fixed in (False, True):
        covered = sum(Parallel()(delayed(only_the_seed_differs)(seed, fixed) for seed in range(repeats)))
        print(f"Only the seed differs, {'one test set' if fixed else 'five folds'}: {covered} of {repeats} cover zero")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=("tables", "intervals"))
    parser.add_argument("networks", nargs="*", metavar="NETWORK", help=f"of {', '.join(NETWORKS)}")
    parser.add_argument("--workers", type=int, default=-1)
    options = parser.parse_args()
    torch.set_num_threads(1)
    with parallel_config(n_jobs=options.workers):
        tables(options.networks) if options.part == "tables" else intervals()
