"""What fine-tuning on a chip does to a model of digits, rehearsed on the virtual Belenos.

python benchmarks/fine_tuning.py
"""

import copy

import numpy as np

from qcnn_photonic import data, workflows
from qcnn_photonic.backends import VirtualChip
from qcnn_photonic.training import Recipe, logits

CHIPS = 5
NETWORKS = [("the paper's", None, None, "probed"), ("preset belenos", "belenos", (12, 12), "routed")]


def accuracy(model, test, *chip):
    """On one chip's counts."""
    model.backend = VirtualChip(*chip)
    return np.mean(logits(model, test.batch()).argmax(1).numpy() == test.targets(model.class_names))


def mean_accuracy(model, test, lowering, samples):
    """Over chips that the training has not met, since new angles get new errors."""
    return np.mean([accuracy(model, test, "belenos", lowering, samples, None, 100 + seed) for seed in range(16)])


def show(name, method, before, after):
    before, change = 100 * np.array(before), 100 * (np.array(after) - before)
    print(f"| {name} | {method} | {before.mean():.1f} | {change.mean():+.1f} ± {change.std(ddof=1):.1f} |", flush=True)


def main():
    print("| Network | Fine-tuning | Test accuracy before, % | Change |\n|---|---|---|---|")
    for name, preset, size, lowering in NETWORKS:
        digits = data.load("digits", size=size)
        start, parts = workflows.new_model(digits, preset=preset), workflows.split(digits)
        start.backend = workflows.training_backend(start)
        workflows.train(start, parts)
        samples = workflows.foresee(start, parts.train, "belenos", lowering).samples
        name = f"{name}, `{lowering}`"

        def tuned(seed, gradient, steps=None, freeze=None, start=start, parts=parts, chip=(lowering, samples)):
            model = copy.deepcopy(start)
            model.backend = VirtualChip("belenos", *chip, gradient, seed)
            recipe = steps and Recipe.choose(model, len(parts.train), seed, steps=steps, fine_tune=True)
            workflows.fine_tune(model, parts, recipe, freeze=freeze)
            return model

        chips = [("belenos", lowering, samples, None, seed) for seed in range(CHIPS)]
        before = [accuracy(start, parts.test, *chip) for chip in chips]
        after = [accuracy(tuned(chip[-1], "shift", freeze="angles"), parts.test, *chip) for chip in chips]
        show(name, "`--freeze angles`", before, after)
        before = [mean_accuracy(start, parts.test, lowering, samples)] * CHIPS
        after = [mean_accuracy(tuned(seed, "simulator", 10), parts.test, lowering, samples) for seed in range(CHIPS)]
        show(name, "10 steps of `--gradient simulator`", before, after)


if __name__ == "__main__":
    main()
