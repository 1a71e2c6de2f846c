"""What a first run on a folder of photos says."""

from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image
from running import invoke, run

from qcnn_photonic import QCNNClassifier, data
from qcnn_photonic.cli.train_report import collapse_warning


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_export_says_that_it_took_only_the_first_image(tmp_path):
    (tmp_path / "new").mkdir()
    for i, pixels in enumerate(np.random.default_rng(0).integers(1, 256, (3, 4, 4), np.uint8)):
        Image.fromarray(pixels).save(f"new/{i}.png")
    QCNNClassifier((4, 4), 2).save("model")
    assert "only the first of 3 images. For more, pass --limit" in invoke("export model --data new --out a").output
    assert "only the first" not in invoke("export model --data new --index 0 --out b").output
    assert len(run("export model --data new --limit 3 --out c")["images"]) == 3


@pytest.mark.parametrize("red", [100, 101])
def test_colour_in_the_last_pixel_is_noticed(red):
    pixels = np.full((130, 8, 3), 100, np.uint8)
    pixels[-1, -1, 0] = red
    Image.fromarray(pixels).save("tall.png")
    assert data.load("tall.png", labelled=False).greyed == (red != 100)


def test_train_warns_of_a_model_that_learnt_nothing():
    noise = np.random.default_rng(0).uniform(1, 2, (100, 4, 4))
    np.savez("noise.npz", x=noise, y=np.arange(100) < 10)
    shown = invoke("train noise.npz --out model --steps 5 --restarts 1").output
    assert "no better than always answering the commonest class" in shown


@pytest.mark.parametrize(
    ("counts", "warned"),
    [
        ([[16, 0], [4, 0]], True),
        ([[0, 16], [0, 4]], True),
        ([[16, 0], [3, 1]], False),
        ([[12, 4], [0, 4]], False),
        ([[16, 0], [0, 0]], False),
    ],
    ids=["commonest class", "rare class", "better", "finds the rare class", "one class to test"],
)
def test_which_scores_count_as_collapsed(counts, warned):
    matrix = np.array(counts)
    totals = matrix.sum(1)
    score = SimpleNamespace(
        confusion_matrix=matrix,
        accuracy=matrix.trace() / totals.sum(),
        majority_share=totals.max() / totals.sum(),
        balanced_accuracy=(matrix.diagonal()[totals > 0] / totals[totals > 0]).mean(),
    )
    assert bool(collapse_warning(score)) == warned
