"""Confidence against accuracy, and the best model of a run."""

import json

import numpy as np
import pytest
import torch
from running import invoke

from qcnn_photonic import QCNNClassifier, QCNNError
from qcnn_photonic.training import Recipe, checkpoint, fit, logits
from qcnn_photonic.training.scores import temperature


def overlapping(count, shares, shape):
    """Noisy copies of one faint pattern per class, which a model can learn by heart."""
    rng = np.random.default_rng(0)
    y = rng.choice(len(shares), count, p=shares)
    return 1 + 0.3 * rng.normal(size=(len(shares), *shape))[y] + rng.normal(size=(count, *shape)), y


def new_model(classes, shape):
    torch.manual_seed(0)
    return QCNNClassifier(shape[1:], classes, "QDense()", channels=shape[0])


def accuracy_and_confidence(model, x, y):
    confidence, classes = (logits(model, x) / model.temperature).softmax(1).max(1)
    return (classes.numpy() == y).mean(), confidence.mean().item()


@pytest.mark.parametrize(
    ("right", "expected"), [(100, 1), (99, 1), (80, 4 / np.log(4)), (60, 4 / np.log(1.5)), (9, 30)]
)
def test_the_temperature_only_softens_and_is_bounded(right, expected):
    found = torch.tensor([[4.0, 0]]).repeat(100, 1)  # At a temperature T, its odds are exp(4 / T).
    assert temperature(found, np.arange(100) >= right) == pytest.approx(expected, rel=0.02 if expected > 1 else 0)


@pytest.mark.parametrize(
    ("shares", "shape", "scale"), [((0.6, 0.3, 0.1), (3, 3, 3), -255), ((0.2,) * 5, (1, 6, 6), 1e-3)]
)
def test_confidence_comes_down_to_the_accuracy_on_140_images_and_the_weights_stay(shares, shape, scale):
    x, y = overlapping(2440, shares, shape)
    x, recipe = x * scale, Recipe(seed=0, steps=200, batch=128, restarts=1)
    model, unvalidated, steps = new_model(len(shares), shape), new_model(len(shares), shape), []
    history = fit(model, x[:140], y[:140], recipe, validation=(x[140:440], y[140:440]), progress=steps.append)
    fit(unvalidated, x[:140], y[:140], recipe)
    assert torch.equal(logits(model, x), logits(unvalidated, x))
    assert (len(steps), history.temperature, unvalidated.temperature) == (200, model.temperature, 1)
    accuracy, confidence = accuracy_and_confidence(model, x[440:], y[440:])
    error = np.sqrt(accuracy * (1 - accuracy) * (1 / 300 + 1 / 2000))
    assert abs(confidence - accuracy) < 3 * error < accuracy_and_confidence(unvalidated, x[440:], y[440:])[1] - accuracy


@pytest.mark.parametrize("learnable", [True, False])
def test_train_softens_what_predict_shows_only_if_the_model_was_too_sure(tmp_path, learnable):
    x, y = overlapping(140, (0.25,) * 4, (6, 6))
    x[np.arange(140), y] += 20 * learnable
    np.savez(tmp_path / "data.npz", x=x, y=y)
    trained = invoke(f"train {tmp_path}/data.npz --out {tmp_path}/model --steps 150 --restarts 1 --stages QDense()")
    model = QCNNClassifier.load(tmp_path / "model")
    assert (model.temperature == 1) == learnable == ("temperature" not in trained.output)
    shown = json.loads(invoke(f"predict {tmp_path}/model {tmp_path}/data.npz --json").stdout)["predictions"]
    confidence, classes = (logits(model, x[:, None]) / model.temperature).softmax(1).max(1)
    assert [each["confidence"] for each in shown] == pytest.approx(confidence.tolist(), abs=1e-4)
    assert [int(each["class"]) for each in shown] == classes.tolist()


def test_validation_images_that_the_start_has_learnt_do_not_make_it_sure_again(tmp_path):
    np.savez(tmp_path / "data.npz", x=np.random.default_rng(0).normal(size=(60, 6, 6)), y=np.arange(60) % 4)
    invoke(f"train {tmp_path}/data.npz --out {tmp_path}/start --steps 150 --restarts 1 --stages QDense()")
    invoke(f"train {tmp_path}/data.npz --init {tmp_path}/start --out {tmp_path}/end --steps 5 --validation 0.2")
    start, end = (QCNNClassifier.load(tmp_path / name).temperature for name in ("start", "end"))
    assert end > start / 2 > 2


@pytest.mark.parametrize("value", [0.5, 31, np.nan, "2"])
def test_a_temperature_that_would_sharpen_or_is_past_the_bound_is_refused(value):
    with pytest.raises(QCNNError, match="temperature from 1 to 30"):
        new_model(2, (1, 4, 4)).temperature = value


def test_the_best_validated_model_is_kept_also_after_an_interruption(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoint, "EVERY_SECONDS", 0)
    x, y = overlapping(300, (0.5, 0.5), (1, 4, 4))
    recipe, validation = Recipe(seed=0, steps=40, batch=100, restarts=1), (x[100:], 1 - y[100:])  # Learning hurts.
    whole, resumed = new_model(2, (1, 4, 4)), new_model(2, (1, 4, 4))
    history = fit(whole, x[:100], y[:100], recipe, validation=validation, keep_best=True)
    scores = [each.accuracy for each in history.validation]
    assert accuracy_and_confidence(whole, *validation)[0] == max(scores) == scores[history.kept] > scores[-1]
    assert len(whole.seen) == 300

    def interrupt(steps):
        if steps == 39:
            raise KeyboardInterrupt

    options = {"validation": validation, "keep_best": True, "checkpoint": tmp_path / "run"}
    with pytest.raises(KeyboardInterrupt):
        fit(resumed, x[:100], y[:100], recipe, progress=interrupt, **options)
    fit(resumed, x[:100], y[:100], recipe, **options)
    torch.testing.assert_close(resumed.state_dict(), whole.state_dict(), atol=0, rtol=0)
    assert resumed.temperature == whole.temperature > 1
