"""Confidence against accuracy, and the best model of a run."""

import numpy as np
import pytest
import torch

from qcnn_photonic import QCNNClassifier
from qcnn_photonic.training import Recipe, checkpoint, fit, logits


def overlapping(count, shares, shape):
    """Noisy copies of one faint pattern per class, which a model can learn by heart."""
    rng = np.random.default_rng(0)
    y = rng.choice(len(shares), count, p=shares)
    return 1 + 0.3 * rng.normal(size=(len(shares), *shape))[y] + rng.normal(size=(count, *shape)), y


def new_model(classes, shape):
    torch.manual_seed(0)
    return QCNNClassifier(shape[1:], classes, "QDense()", channels=shape[0])


def accuracy_and_confidence(model, x, y):
    confidence, classes = logits(model, x).softmax(1).max(1)
    return (classes.numpy() == y).mean(), confidence.mean().item()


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
    assert resumed.knows_its_images
