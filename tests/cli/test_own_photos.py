"""What a first run on a folder of photos says."""

import numpy as np
import pytest
from PIL import Image
from running import invoke, run

from qcnn_photonic import QCNNClassifier, data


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
    assert "no better" not in invoke("train bas --out model --steps 40 --restarts 1").output
