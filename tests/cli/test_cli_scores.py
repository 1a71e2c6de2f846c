"""Which images a test score counts, and what stands beside it."""

import tracemalloc

import numpy as np
import pytest
import torch
from running import QUICK, invoke, refused, run

from qcnn_photonic import QCNNClassifier, data, workflows
from qcnn_photonic.training import Recipe


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def own():
    """100 images in own.npz, and a model that was trained on 80 of them."""
    x, y = np.random.default_rng(0).random((100, 4, 4)), np.arange(100) % 2
    np.savez("own.npz", x=x, y=y)
    images = data.load("own.npz")
    model, parts = workflows.new_model(images), workflows.split(images)
    workflows.train(model, parts, Recipe.choose(model, 80, steps=5, restarts=1))
    model.save("model")
    return x, y, np.isin(images.origins, parts.test.origins)


def test_training_images_are_left_out_of_an_edited_copy_of_the_data(own):
    x, y, test = own
    whole = run("evaluate model own.npz")
    kept = np.delete(np.arange(100), np.flatnonzero(~test)[0])[::-1]
    np.savez("edited.npz", x=255 * x[kept], y=y[kept])
    scored = run("evaluate model edited.npz")
    assert (scored["images"], scored["left_out"], scored["accuracy"]) == (20, 79, whole["accuracy"])
    assert "Left out 79 copies of training images" in invoke("evaluate model edited.npz").stdout
    np.savez("seen.npz", x=x[~test], y=y[~test])
    assert "trained on all 80 images" in refused("evaluate model seen.npz")


def test_further_training_tests_on_no_image_of_either_run(own):
    x, y, test = own
    np.savez("edited.npz", x=x[1:], y=y[1:])
    tuned = run("train edited.npz --init model --out tuned --steps 2 --seed 1")
    assert tuned["test_images"] == test[1:].sum()
    assert tuned["test_images_unseen"]
    assert run("evaluate tuned edited.npz")["images"] == test[1:].sum()


def test_copies_of_training_images_are_no_test(own):
    x, y, _ = own
    np.savez("copies.npz", x_train=x[:50], y_train=y[:50], x_test=x[40:60], y_test=y[40:60])
    assert run(f"train copies.npz --out some {QUICK}")["test_images"] == 10
    np.savez("copies.npz", x_train=x, y_train=y, x_test=x[:9], y_test=y[:9])
    assert run(f"train copies.npz --out none {QUICK}")["test_accuracy"] is None


def test_a_limit_is_a_fair_sample_of_sorted_data():
    QCNNClassifier((4, 4), 2).save("model")
    np.savez("sorted.npz", x=np.random.default_rng(0).random((200, 4, 4)), y=np.repeat([0, 1], [120, 80]))
    assert np.sum(run("evaluate model sorted.npz --limit 50")["confusion_matrix"], axis=1).tolist() == [30, 20]
    assert "on 1 image," in invoke("evaluate model sorted.npz --limit 1").stdout


def test_a_model_that_always_answers_the_common_class_is_shown_up():
    model = QCNNClassifier((4, 4), 2)
    with torch.no_grad():
        model.layers.Readout.bias.copy_(torch.tensor([1000.0, 0.0]))
    model.save("model")
    np.savez("rare.npz", x=np.random.default_rng(0).random((100, 4, 4)), y=np.repeat([0, 1], [95, 5]))
    scored = run("evaluate model rare.npz")
    assert (scored["accuracy"], scored["balanced_accuracy"], scored["majority_share"]) == (0.95, 0.5, 0.95)
    assert scored["interval"] == pytest.approx([0.8882, 0.9785], abs=1e-4)  # Wilson's, for 95 of 100.
    assert "Balanced accuracy 50.00%. The majority class is 95.00%" in invoke("evaluate model rare.npz").stdout


@pytest.mark.parametrize("options", ["--shape 1x48 --size 1x16", "--shape 3x4x4 --colour --size 2", "--size 1x16"])
def test_a_model_remembers_how_its_flat_rows_were_read(options):
    x = np.random.default_rng(0).random((40, 48 if "--shape" in options else 16))
    np.savez("rows.npz", x=x, y=np.arange(40) % 2)
    run(f"train rows.npz {options} --out model --steps 2 --restarts 1")
    scored = run("evaluate model rows.npz")
    assert (scored["held_out"], scored["images"]) == (True, 8)


def test_rows_that_are_at_the_models_size_are_not_read_as_squares():
    np.savez("long.npz", x=np.random.default_rng(0).random((40, 64)), y=np.arange(40) % 2)
    run("train long.npz --shape 1x64 --size 1x16 --out model --steps 2 --restarts 1")
    np.save("short.npy", data.load("long.npz", shape=(1, 64), size=(1, 16)).images[:, 0])
    long, short = (
        [row["confidence"] for row in run(f"predict model {file}")["predictions"]] for file in ("long.npz", "short.npy")
    )
    assert long == short


def test_a_class_that_the_model_lacks_can_be_left_out(own):
    x, _, _ = own
    np.savez("more.npz", x=x[::-1, ::-1], y=np.arange(100) % 4)
    assert "--classes" in refused("evaluate model more.npz")
    assert run("evaluate model more.npz --classes 0,1")["images"] == 50


def test_thousands_of_classes_take_little_more_than_their_confusion_matrix():
    (model := QCNNClassifier((4, 4), 3000)).save("model")
    np.savez("some.npz", x=np.random.default_rng(0).random((9, 4, 4)), y=np.arange(9))
    tracemalloc.start()
    scored, peak = run("evaluate model some.npz"), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (scored["images"], scored["confusion_matrix"]) == (9, None)
    assert peak < 6 * 3000**2
    assert Recipe.choose(model, 10**5) == Recipe(0, steps=5000, batch=128, restarts=1)
