"""Writes the example exports beside this file, and the manual's pictures. `make circuits` runs it."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from PIL import Image

from qcnn_photonic import QCNNClassifier, QConv, QDense, QLoad, QMerge, QPool
from qcnn_photonic.export import example_image, export
from qcnn_photonic.presets import preset


def set_round_angles(model: QCNNClassifier) -> None:
    """Leave the model untrained, and the same on every machine."""
    for parameter in model.parameters():
        parameter.data = (torch.arange(parameter.numel()).view_as(parameter) % 7 + 1) / 4


def bare_circuit() -> str:
    """The default network at 4×4 as a notebook shows it, without a title or a legend."""
    model = QCNNClassifier((4, 4), 2)
    set_round_angles(model)
    return model._repr_svg_()


def regenerate(root: Path) -> None:
    two_pools = [QConv(3, 1), QPool(2), QConv(2, 2), QPool(2), QDense()]
    two_settings = [QLoad(2), QConv(2, 2), QMerge(2), QDense(bunching=False)]
    examples = {
        "default-4x4": (QCNNClassifier((4, 4), 2), None),
        "default-4x4-ascella": (QCNNClassifier((4, 4), 2), "ascella"),
        "two-pools-4x4": (QCNNClassifier((4, 4), 2, two_pools), None),
        "per-click-4x4": (QCNNClassifier((4, 4), 2, "QConv(2, 2), QPool(2), QDense(per_click=True)"), None),
        "paper-4x4": (preset("paper-4x4"), None),
        "two-settings-6x6-ascella": (QCNNClassifier((6, 6), 2, two_settings), "ascella"),
        "three-photons-4x4x2": (QCNNClassifier((4, 4), 2, channels=2), None),
    }
    for name, (model, hardware) in examples.items():
        set_round_angles(model)
        bars = torch.tensor([1.0, 2.0, 1.0, 3.0, 1.0, 2.0])[: model.input_shape[1]]
        image = bars + example_image(model.input_shape, model.channels)
        export(model, image, root / name, hardware, samples=10_000 if hardware else None, force=True)


def digit_picture(path: Path) -> None:
    """The upper row of the figure of `train digits`, in few colours."""
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([sys.executable, "-m", "qcnn_photonic", "train", "digits"], cwd=folder, check=True)
        with Image.open(Path(folder, "digits.network.png")) as figure:
            figure.crop((0, 0, figure.width, figure.height * 9 // 20)).reduce(2).quantize(128).save(path)


if __name__ == "__main__":
    here = Path(__file__).parent
    regenerate(here)
    (here.parent / "docs/circuit.svg").write_text(bare_circuit())
    shutil.copy(here / "per-click-4x4/circuit.svg", here.parent / "docs/per-click.svg")
    digit_picture(here.parent / "docs/digit.png")
