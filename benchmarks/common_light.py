"""The limit on the common light against validation accuracy, on the virtual Ascella. No test image plays a part.

python benchmarks/common_light.py MNIST FASHION

MNIST and FASHION are sources with a training and a test part. Each cell is one short run, and a limit that leaves the
images as they are repeats the cell before it.
"""

import argparse
from dataclasses import replace

import numpy as np

from qcnn_photonic import data, presets, workflows
from qcnn_photonic.training import Recipe

LIMITS = (1, 0.9, 0.75, 0.5, 0.3)
IMAGES, STEPS = 10_000, 800


def as_it_is(images):
    return images


def faint_on_grey(images):
    return 0.8 - 0.15 * images / images.max()


def dark_on_white(images):
    return images.max() - images


def row(preset, source, change):
    loaded = data.load(source, size=presets.preset(preset).input_shape)
    parts = workflows.split(replace(loaded, images=change(loaded.images)), validation=0.3, limit=IMAGES)
    scores = []
    for limit in LIMITS:
        model = workflows.new_model(parts.train, preset=preset)
        model.common_light, model.backend = limit, workflows.training_backend(model)
        if model.dim_common_image(parts.train.batch()) or not scores:
            recipe = Recipe.choose(model, len(parts.train), steps=STEPS, restarts=1)
            workflows.train(model, replace(parts, test=parts.validation, validation=None), recipe)
            score = 100 * workflows.score_for_chip(model, parts.validation).balanced_accuracy
        scores.append(score)
    return scores


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mnist")
    parser.add_argument("fashion")
    given = parser.parse_args()
    cases = {
        "`digits`": ("digits", as_it_is),
        "`digits`, faint on grey": ("digits", faint_on_grey),
        "MNIST": (given.mnist, as_it_is),
        "MNIST, dark on white": (given.mnist, dark_on_white),
        "Fashion-MNIST": (given.fashion, as_it_is),
    }
    print(f"| Preset | Images | {' | '.join(map(str, LIMITS))} |\n|---|---|{'---|' * len(LIMITS)}")
    for preset in ("ascella", "ascella-tiled"):
        rows = []
        for name, case in cases.items():
            rows.append(row(preset, *case))
            print(f"| `{preset}` | {name} | {' | '.join(f'{each:.1f}' for each in rows[-1])} |", flush=True)
        print(f"| `{preset}` | Mean | {' | '.join(f'{each:.1f}' for each in np.mean(rows, 0))} |", flush=True)


if __name__ == "__main__":
    main()
