"""Writes the example exports beside this file. `make circuits` runs it."""

from pathlib import Path

import torch

from qcnn_photonic import QCNNClassifier, QConv, QDense, QPool
from qcnn_photonic.export import export
from qcnn_photonic.presets import preset


def regenerate(root: Path) -> None:
    two_pools = [QConv(3, 1), QPool(2), QConv(2, 2), QPool(2), QDense()]
    examples = {
        "default-4x4": (QCNNClassifier((4, 4), 2), None),
        "default-4x4-ascella": (QCNNClassifier((4, 4), 2), "ascella"),
        "two-pools-4x4": (QCNNClassifier((4, 4), 2, two_pools), None),
        "paper-4x4": (preset("paper-4x4"), None),
    }
    bars = torch.tensor([1.0, 2.0, 1.0, 3.0]).expand(1, 1, 4, 4)
    for name, (model, hardware) in examples.items():
        for parameter in model.parameters():  # Untrained, and the same on every machine.
            parameter.data = (torch.arange(parameter.numel()).view_as(parameter) % 7 + 1) / 4
        export(model, bars, root / name, hardware, force=True)


if __name__ == "__main__":
    regenerate(Path(__file__).parent)
