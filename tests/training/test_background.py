"""Marks on a flat background."""

import io

import numpy as np
import pytest
import torch
from running import invoke

from qcnn_photonic import QCNNClassifier, data, workflows
from qcnn_photonic.export import export
from qcnn_photonic.training import Recipe, fit, logits
from qcnn_photonic.training.background import choose_background

DIGITS = data.load("digits").sample(200)
INK, Y = np.pad(DIGITS.batch(), [(0, 0), (0, 0), (2, 2), (2, 2)]) / 16, DIGITS.labels.astype(int)
PENCIL = 235 - 80 * INK
RECIPE = Recipe(seed=0, steps=15, batch=50, restarts=1)
CHIP = "QLoad(2), QDense(bunching=False)"


def fitted(x, stages=None):
    torch.manual_seed(0)
    model = QCNNClassifier(x.shape[2:], 10, stages, channels=x.shape[1])
    fit(model, x, Y, RECIPE)
    return model


@pytest.mark.parametrize("stages", [None, CHIP, "QTile(6), QLoad(1), QDense(bunching=False)"])
def test_a_model_treats_marks_on_a_page_as_white_on_black(stages):
    deep = (1040 + 48 * INK).astype(np.uint16)
    plain, paper = fitted(INK, stages), fitted(deep.astype(np.float32), stages)
    assert (plain.subtracts_background, paper.subtracts_background) == (False, True)
    expected = logits(paper, INK)
    assert (expected.argmax(1) == logits(plain, INK).argmax(1)).double().mean() > 0.95
    own_pages = np.linspace(100, 900, len(INK))[:, None, None, None] - 80 * INK
    for pixels in (PENCIL.astype(np.uint8), PENCIL / 255, deep, own_pages):
        torch.testing.assert_close(logits(paper, pixels), expected, atol=0.02, rtol=0)


def test_each_channel_has_its_own_background():
    tinted, model = np.array([250.0, 230, 180])[:, None, None] - 80 * INK, QCNNClassifier((12, 12), 10, channels=3)
    assert choose_background(model, tinted, Y)
    torch.testing.assert_close(logits(model, tinted[:4]), logits(model, INK[:4].repeat(3, 1)), atol=1e-4, rtol=0)


def test_the_subtraction_travels_with_the_model(tmp_path):
    model, x = fitted(PENCIL), torch.tensor(PENCIL[:3])
    expected = model(x).detach()
    model.save(tmp_path / "model")
    loaded = QCNNClassifier.load(tmp_path / "model")
    rebuilt = QCNNClassifier.from_config(model.export_config())
    rebuilt.load_state_dict(model.state_dict())
    program = torch.export.export(model, (x,), dynamic_shapes=({0: torch.export.Dim("batch")},))
    torch.export.save(program, saved := io.BytesIO())
    for each in (loaded, rebuilt, model.layers, torch.export.load(saved).module()):
        torch.testing.assert_close(each(x), expected, atol=1e-4, rtol=0)
    rebuilt.load_state_dict(QCNNClassifier((12, 12), 10).state_dict())
    assert not rebuilt.subtracts_background


def test_an_export_has_the_settings_of_the_marks(tmp_path):
    model = fitted(PENCIL, CHIP)
    found = export(model, torch.tensor(PENCIL[:2]), tmp_path, "belenos")["logits"]
    model.subtracts_background = False
    np.testing.assert_allclose(found, logits(model, INK[:2]), atol=1e-3)


def test_an_empty_page_still_gets_an_answer():
    assert logits(fitted(PENCIL), np.full((1, 1, 12, 12), 235.0)).isfinite().all()


def test_training_images_are_recognised_on_another_page():
    on_black = data.Dataset(INK[:, 0], DIGITS.labels, DIGITS.origins)
    assert workflows.select(fitted(PENCIL), on_black).left_out == 200


@pytest.mark.parametrize("name", ["digits", "digits-01", "bas", "custom-bas"])
def test_the_built_in_sets_stay_as_they_are(name):
    for side in (2, 3, 4, 6, 8, 12, 18):
        images = data.load(name, size=(side, side)).subset(slice(300))
        model = QCNNClassifier((side, side), 10, "QDense()")
        assert not choose_background(model, images.batch(), images.labels.astype(int))


def test_a_trained_model_or_a_choice_of_the_user_stays():
    trained, chosen = fitted(INK), QCNNClassifier((12, 12), 10)
    chosen.subtracts_background = False
    for model in (trained, chosen):
        fit(model, PENCIL, Y, RECIPE)
        assert not model.subtracts_background


def test_a_background_that_tells_the_classes_apart_is_kept():
    strong = np.arange(200) % 2
    x = 100 + INK * np.where(strong, 200, 20)[:, None, None, None]
    assert not choose_background(QCNNClassifier((12, 12), 2), x, strong)


def test_train_says_so_for_noisy_scans(tmp_path):
    np.savez(tmp_path / "scans.npz", x=PENCIL + np.random.default_rng(0).normal(0, 3, PENCIL.shape), y=Y)
    shown = invoke(f"train {tmp_path}/scans.npz --out {tmp_path}/model --steps 2 --restarts 1").stderr
    assert "flat background, so the model subtracts" in shown
    assert QCNNClassifier.load(tmp_path / "model").subtracts_background
