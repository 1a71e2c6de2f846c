import os
import runpy
import subprocess
import sys
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
import torch
from dask.distributed import Client
from networks import seeded
from running import run
from sklearn.datasets import load_iris, load_wine
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from qcnn_photonic import QCNNClassifier, QCNNError, QCNNEstimator, QCNNRegressor, data
from qcnn_photonic.backends import Simulator
from qcnn_photonic.training import regime

BARS = data.load("bas")
X, Y = BARS.images, np.array(["rows", "columns"])[BARS.targets(["0", "1"])]
ROWS = X.reshape(len(X), -1)


@parametrize_with_checks([QCNNEstimator(steps=30), QCNNRegressor(steps=30)])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


RNG = np.random.default_rng(0)
COLOUR, VOLUMES, NARROW = RNG.random((40, 3, 4, 2)), RNG.random((40, 2, 4, 2)), RNG.random((40, 3, 4, 3))


def last(images):
    return np.moveaxis(images, 1, -1)


def flat(images):
    return images.reshape(len(images), -1)


@pytest.mark.parametrize(
    ("shape", "channels", "layouts"),
    [
        ((4, 4), 1, [(X, None), (X[:, None], None), (X[..., None], None), (ROWS, None), (ROWS, (4, 4, 1))]),
        ((2, 8), 1, [(X.reshape(-1, 2, 8), None), (ROWS, (2, 8))]),
        ((4, 2), 3, [(COLOUR, None), (last(COLOUR), None), (flat(COLOUR), (3, 4, 2)), (flat(last(COLOUR)), [4, 2, 3])]),
        ((4, 3), 3, [(NARROW, (4, 3)), (last(NARROW), None)]),
        (
            (2, 4, 2),
            1,
            [(VOLUMES, None), (VOLUMES[:, None], None), (VOLUMES[..., None], None), (flat(VOLUMES), (2, 4, 2))],
        ),
    ],
    ids=["grey", "oblong", "colour", "three columns", "volume"],
)
def test_every_layout_gives_the_same_model(shape, channels, layouts):
    found = []
    for x, image_shape in layouts:
        estimator = QCNNEstimator("QDense()", image_shape=image_shape, steps=3, restarts=1, random_state=1)
        found.append(estimator.fit(x, Y[: len(x)]).predict_proba(x))
        assert (estimator.model_.input_shape, estimator.model_.program.channels) == (shape, channels)
        np.testing.assert_array_equal(found[-1], found[0])


@pytest.mark.parametrize(
    ("options", "x", "message"),
    [
        ({}, NARROW, "first axis or the last"),
        ({"image_shape": (4, 5)}, ROWS, "rows of 20 pixels"),
        ({"image_shape": 4}, ROWS, "`image_shape` like"),
        ({"image_shape": np.array(4)}, ROWS, "`image_shape` like"),
        ({"device": "cuda:99"}, X, "Expected the device cpu"),
        ({"class_weight": {"row": 2}}, X, "class_weight"),
        ({"class_weight": {"rows": -1}}, X, "none negative"),
        ({}, X * (np.arange(len(X)) != 7)[:, None, None], "Image 7 "),
    ],
)
def test_bad_input_is_refused_in_our_words(options, x, message):
    with pytest.raises(QCNNError, match=message):
        QCNNEstimator(steps=1, **options).fit(x, Y[: len(x)])


def test_weights_set_the_odds_of_images_that_cannot_be_told_apart():
    x, y = np.ones((40, 2, 2)), np.array(["common"] * 30 + ["rare"] * 10)

    def chance_of_rare(class_weight=None, sample_weight=None):
        estimator = QCNNEstimator("QDense()", steps=150, restarts=1, class_weight=class_weight, random_state=0)
        return estimator.fit(x, y, sample_weight).predict_proba(x[:1])[0, 1]

    smoothed = [share + regime.LABEL_SMOOTHING * (0.5 - share) for share in (1 / 4, 1 / 2, 3 / 4)]
    found = [chance_of_rare(), chance_of_rare("balanced"), chance_of_rare({"rare": 3}, np.where(y == "rare", 3, 1))]
    assert found == pytest.approx(smoothed, abs=0.02)


def test_the_few_setting_stages_learn():
    estimator = QCNNEstimator(
        "QLoad(2), QConv(2, 2), QMerge(2), QDense(bunching=False)", steps=100, restarts=2, random_state=0
    )
    assert estimator.fit(X[:400], Y[:400]).score(X[400:], Y[400:]) > 0.85


def test_torchs_threads_and_generator_are_left_alone():
    before = torch.get_rng_state()
    torch.set_num_threads(2)
    try:
        QCNNEstimator(steps=2, restarts=1, random_state=0).fit(X, Y).predict(X)
        assert torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(1)
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize("labels", [np.array([7, -1], object), np.array([b"a", b"b"]), np.array([True, False])])
def test_labels_come_back_as_they_went_in(labels):
    predicted = QCNNEstimator(steps=5, restarts=1).fit(X, np.resize(labels, len(X))).predict(X)
    assert predicted.dtype == labels.dtype
    assert set(predicted) <= set(labels)


def test_a_pipeline_learns():
    pipeline = make_pipeline(MaxAbsScaler(), QCNNEstimator(steps=100, random_state=0))
    assert cross_val_score(pipeline, ROWS, Y, cv=2).mean() > 0.88


def test_a_sweep_on_two_dask_workers_equals_one_process(forks):
    grid = {"stages": ["QPool(2), QDense()", "QConv(2, 2), QPool(2), QDense()"]}
    search = GridSearchCV(QCNNEstimator(steps=30, restarts=2, random_state=0), grid, cv=2, scoring="neg_log_loss")
    alone = search.fit(X, Y).cv_results_["mean_test_score"]
    with Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as client:
        with joblib.parallel_config(backend="dask"):
            spread = search.set_params(n_jobs=-1).fit(X, Y).cv_results_["mean_test_score"]
        assert sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values()) > 0
    assert spread == pytest.approx(alone, abs=1e-6)


def test_two_torchrun_processes_equal_one(tmp_path):
    script = Path(__file__).parent.parent / "docs/examples/ddp.py"
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--local-addr=127.0.0.1"]
    launcher += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]
    loopback = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    subprocess.run([*launcher, script, tmp_path / "model"], check=True, timeout=200, env=os.environ | loopback)
    alone = seeded((4, 4), 2)
    runpy.run_path(str(script))["train"](alone)
    torch.testing.assert_close(
        QCNNClassifier.load(tmp_path / "model").state_dict(), alone.state_dict(), atol=1e-6, rtol=0
    )


def test_class_weights_are_found_for_labels_that_are_digits_as_text():
    x, y = np.random.default_rng(0).random((20, 2, 2)), np.array(["0", "1"] * 10)

    def chances(class_weight=None, sample_weight=None):
        estimator = QCNNEstimator("QDense()", steps=5, restarts=1, class_weight=class_weight, random_state=0)
        return estimator.fit(x, y, sample_weight).predict_proba(x).tolist()

    assert chances({"1": 4}) == chances(None, np.where(y == "1", 4, 1)) != chances()
    with pytest.raises(QCNNError, match="Expected numbers"):
        chances(None, ["heavy"] * 20)


@pytest.mark.parametrize(("counts", "weights"), [((20, 20), (1, 9)), ((30, 6, 4), (5, 1, 2))])
def test_balanced_classes_count_alike_whatever_their_sample_weights(counts, weights):
    y = np.repeat(range(len(counts)), counts)
    x = np.tile([[1.0, 2.0, 3.0]], (len(y), 1))
    estimator = QCNNEstimator("QDense()", steps=150, restarts=1, class_weight="balanced", random_state=0)
    estimator.fit(x, y, sample_weight=np.take(weights, y))
    assert estimator.predict_proba(x[:1])[0] == pytest.approx(1 / len(counts), abs=0.01)


@pytest.mark.parametrize(
    ("stored", "image_shape"), [((2, 1, 8), None), ((5, 1, 6), None), ((4, 6), (4, 1, 6)), ((12,), (2, 1, 6))]
)
def test_signals_may_have_any_number_of_channels(stored, image_shape):
    shape = image_shape or stored
    y = np.arange(40) % 2
    x = np.random.default_rng(0).random((40, *shape))
    x[np.arange(40), y] *= 5  # The class is the loud channel.
    estimator = QCNNEstimator(image_shape=image_shape, steps=60, restarts=1, random_state=0)
    assert estimator.fit(x.reshape(40, *stored), y).score(x.reshape(40, *stored), y) == 1
    assert (estimator.model_.channels, *estimator.model_.input_shape) == shape


def test_a_table_is_learnt_alike_in_any_units():
    x, y = load_wine(return_X_y=True)
    other = x * np.logspace(-6, 6, 13) - 50
    found = [QCNNEstimator(random_state=0).fit(own[::2], y[::2]).predict_proba(own[1::2]) for own in (x, other)]
    assert np.mean(found[0].argmax(1) == y[1::2]) > 0.93
    np.testing.assert_allclose(*found, atol=1e-3)


def test_train_takes_iris_with_no_option(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    load_iris(as_frame=True).frame.to_csv("iris.csv", index=False)
    assert run("train iris.csv")["test_accuracy"] >= 0.9


def test_a_regressor_matches_columns_by_name_also_once_saved(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    x = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 3)), columns=list("abc"))
    regressor = QCNNRegressor(random_state=0).fit(x, 1000 + 50 * x.a)
    assert regressor.score(x[list("cab")], 1000 + 50 * x.a) > 0.95
    regressor.model_.save("model")
    x[list("cab")].to_csv("new.csv", index=False)
    values = [each["value"] for each in run("predict model new.csv")["predictions"]]
    assert values == pytest.approx(regressor.predict(x), abs=0.01)


@pytest.mark.parametrize("names", [["value"], ["value_0", "value_1"]])
def test_a_regressor_on_a_chip_gives_values_with_errors_and_no_classes(names, serve):
    x = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 3)), columns=list("abc"))
    y = (1000 + 50 * x.to_numpy()[:, : len(names)]).squeeze()
    regressor, cloud = QCNNRegressor(hardware="ascella", random_state=0).fit(x, y), serve("ascella")
    values, errors = regressor.predict(x[:40][list("cab")], return_std=True)
    regressor.model_.save("model")
    x[:40].to_csv("new.csv", index=False)
    exact = pd.DataFrame(run("predict model new.csv")["predictions"])[names].to_numpy().reshape(values.shape)
    assert 0.5 < np.sqrt(np.mean(((values - exact) / errors) ** 2)) < 1.5
    planned = run("plan model new.csv")
    assert (planned["sample_count"], planned["expected_agreement"]) == (regressor.model_.backend.samples, None)
    run(f"submit model new.csv --platform {cloud.platform} --url {cloud.url} --credit-budget 20 --yes --out chip.csv")
    table = pd.read_csv("chip.csv")
    assert list(table) == ["image", *(form for n in names for form in (n, f"{n}_error", f"simulator_{n}"))]
    assert table[names].to_numpy().reshape(values.shape) == pytest.approx(exact, abs=5 * errors.max())


def test_several_targets_count_alike_whatever_their_units():
    x = np.random.default_rng(0).uniform(-1, 1, (300, 2))
    y = np.column_stack([1e6 * x[:, 0], 1e-6 * x[:, 1] + 5])
    errors = QCNNRegressor(random_state=0).fit(x[:200], y[:200]).predict(x[200:]) - y[200:]
    assert (np.sqrt(np.mean(errors**2, 0)) < 0.2 * y.std(0)).all()


@pytest.mark.parametrize("kind", [QCNNEstimator, QCNNRegressor])
def test_hardware_trains_and_predicts_through_that_chip(kind):
    x, y = load_iris(return_X_y=True)
    ideal, on_chip = (kind(hardware=chip, random_state=0).fit(x[::2], y[::2]) for chip in (None, "ascella"))
    assert on_chip.score(x[1::2], y[1::2]) > 0.88
    assert on_chip.model_.trained_for.hardware.name == "ascella"
    assert on_chip.model_.angles() != ideal.model_.angles()
    answers = getattr(on_chip, "predict_proba", on_chip.predict)
    with_errors = answers(x)
    np.testing.assert_array_equal(answers(x), with_errors)
    on_chip.model_.backend = Simulator(on_chip.model_.backend.indistinguishability)
    assert 1e-3 < np.abs(answers(x) - with_errors).max() < 0.5


@pytest.mark.parametrize(
    ("options", "message"), [({"indistinguishability": 0.5}, "its own"), ({"image_shape": (8, 8)}, "QPhase")]
)
def test_what_a_chip_cannot_do_is_refused(options, message):
    with pytest.raises(QCNNError, match=message):
        QCNNEstimator(hardware="ascella", **options).fit(np.eye(64), np.arange(64) % 2)
