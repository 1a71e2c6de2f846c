"""Scores on data that a model has seen in part, in another form, or through a loop of the user's own."""

import numpy as np
import pytest
import torch
from running import invoke, run

from qcnn_photonic import QCNNClassifier, data, workflows
from qcnn_photonic.training import Recipe, fit

DIGITS = data.load("digits")
X, Y = DIGITS.images, DIGITS.labels
BRIEFLY = Recipe(seed=0, steps=2, batch=8, restarts=1)


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def trained():
    """A model of the digits, also saved as "model", and the mask of its 359 test images."""
    model, parts = workflows.new_model(DIGITS), workflows.split(DIGITS)
    workflows.train(model, parts, BRIEFLY)
    model.save("model")
    return model, np.isin(DIGITS.origins, parts.test.origins)


def own_loop(model):
    optimizer = torch.optim.Adam(model.parameters())
    model(torch.from_numpy(X[:50, None])).logsumexp(1).sum().backward()
    optimizer.step()


def copy_of_other_weights(model):
    model.load_state_dict(QCNNClassifier((8, 8), 10).state_dict())


@pytest.mark.parametrize(
    ("change", "fitted_first"), [(own_loop, False), (own_loop, True), (copy_of_other_weights, False)]
)
def test_weights_from_outside_fit_leave_every_later_score_in_doubt(change, fitted_first):
    model = QCNNClassifier((8, 8), 10)
    if fitted_first:
        fit(model, X[500:600, None], Y[500:600].astype(int), BRIEFLY)
    change(model)
    model.save("model")
    np.savez("first.npz", x=X[:500], y=Y[:500])
    first = data.load("first.npz")
    for _ in range(2):
        model = QCNNClassifier.load("model")
        parts = workflows.split(first, model=model)
        assert not parts.unseen
        workflows.train(model, parts, BRIEFLY)
        model.save("model")
    for source in ("first.npz", "digits"):
        scored = run(f"evaluate model {source}")
        assert (scored["training_images_known"], scored["held_out"]) == (False, False)
        assert scored["may_be_contaminated"]
        assert "some may be among these" in scored["notes"][-1]


def test_train_says_that_a_start_from_such_a_loop_may_have_seen_its_test_images():
    own_loop(model := QCNNClassifier((8, 8), 10))
    model.save("model")
    assert "some may be among these test images" in invoke("train digits --init model --out tuned --steps 2").stdout


def test_a_loop_of_ones_own_can_record_its_images():
    own_loop(model := QCNNClassifier((8, 8), 10))
    model.seen = np.unique(data.fingerprints(X[:50]))
    selection = workflows.select(model.double(), DIGITS)
    assert (selection.left_out, selection.checked, selection.contaminated) == (50, True, False)


def test_a_model_that_a_callback_saves_knows_its_images():
    model = QCNNClassifier((8, 8), 10)
    fit(model, X[:50, None], Y[:50].astype(int), BRIEFLY, callback=lambda history: model.save("model"))
    assert QCNNClassifier.load("model").knows_its_images


def test_data_that_was_saved_again_with_rounding_is_recognised(trained):
    np.savez("bytes.npz", x=np.rint(X * 255 / 16).astype(np.uint8), y=Y)
    table = np.column_stack([Y.astype(int), X.reshape(-1, 64) / 16])
    np.savetxt("rounded.csv", table, "%.3f", ",")
    accuracy = run("evaluate model digits")["accuracy"]
    for source in ("bytes.npz", "rounded.csv --label 1"):
        scored = run(f"evaluate model {source}")
        assert (scored["images"], scored["left_out"], scored["held_out"]) == (359, 1438, True)
        assert not scored["may_be_contaminated"]
        assert scored["accuracy"] == pytest.approx(accuracy, abs=0.01)


@pytest.mark.parametrize("alter", [lambda x: np.roll(x, 1, 2), lambda x: x**0.5], ids=["shifted", "brightened"])
def test_data_of_which_only_a_part_is_recognised_may_be_contaminated(trained, alter):
    model, _ = trained
    np.savez("mixed.npz", x=np.concatenate([X[:100], alter(X[100:])]), y=Y)
    scored = run("evaluate model mixed.npz")
    assert scored["may_be_contaminated"]
    assert "may be contaminated" in scored["notes"][-1]
    assert not workflows.split(data.load("mixed.npz"), model=model).unseen


@pytest.mark.parametrize("old_memo", [False, True], ids=["version 3", "version 2"])
@pytest.mark.parametrize("added", [0, 1, 30])
def test_further_training_on_a_changed_copy_keeps_the_test_images(trained, added, old_memo):
    model, test = trained
    if old_memo:
        del model.split["images"]
    np.savez("copy.npz", x=np.concatenate([X / 16, X[:added, ::-1]]), y=np.concatenate([Y, Y[:added]]))
    copy = data.load("copy.npz")
    parts = workflows.split(copy, seed=5, model=model)
    kept = np.isin(copy.origins, parts.test.origins)
    assert kept[: len(X)].tolist() == test.tolist()
    assert kept[len(X) :].sum() == (added if old_memo else round(added / 5))
    assert parts.unseen
