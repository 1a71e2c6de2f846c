"""What a pool's clicks are worth at 8×8, for docs/results.md: python benchmarks/clicks.py SOURCE [--validation]"""

import argparse
import statistics
from dataclasses import replace

import torch

from qcnn_photonic import QCNNClassifier, data, workflows
from qcnn_photonic.training import Recipe

NETWORKS = {
    "discard": "QPool(2, inject=False), QDense({})",
    "inject": "QPool(2), QDense({})",
    "per_click": "QPool(2), QDense({}, per_click=True)",
}
READOUTS = ("linear", "detectors")


def trained(parts: workflows.Split, network: str, readout: str, seed: int) -> QCNNClassifier:
    """Train with the default recipe. With one detector for each of ten classes, the mesh needs two more modes."""
    groups = [[mode] for mode in range(10)] if readout == "detectors" else None
    stages = f"QConv(8, 8, False), {NETWORKS[network].format(2 if groups else 0)}"
    torch.manual_seed(seed)
    model = QCNNClassifier((8, 8), 10, stages, detector_groups=groups)
    model.class_names = parts.train.classes()
    workflows.train(model, replace(parts, validation=None), Recipe.choose(model, len(parts.train), seed))
    return model


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", help="MNIST or Fashion-MNIST, with its test images")
    parser.add_argument("--validation", action="store_true", help="score on a sixth of the training images")
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--networks", nargs="+", choices=NETWORKS, default=list(NETWORKS))
    parser.add_argument("--readouts", nargs="+", choices=READOUTS, default=READOUTS)
    options = parser.parse_args()
    torch.set_num_threads(1)
    images = data.load(options.source, size=(8, 8))
    parts = workflows.split(images, validation=1 / 6 if options.validation else 0)
    scored = parts.validation if options.validation else parts.test
    print(f"| Network | Readout | Angles | Accuracy on {len(scored):,} images | By seed |\n|---|---|---|---|---|")
    for readout in options.readouts:
        for network in options.networks:
            models = [trained(parts, network, readout, seed) for seed in range(options.seeds)]
            scores = [100 * workflows.score(model, scored).accuracy for model in models]
            angles, each = len(models[0].program.angle_names), ", ".join(f"{score:.2f}" for score in scores)
            print(f"| {network} | {readout} | {angles:,} | {statistics.mean(scores):.2f} | {each} |", flush=True)
