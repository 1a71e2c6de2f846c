import os
import runpy
import subprocess
import sys
from pathlib import Path

import joblib
import numpy as np
import pytest
import torch
from dask.distributed import Client
from networks import seeded
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from qcnn_photonic import QCNNClassifier, QCNNEstimator, data

BARS = data.load("bas")
X, Y = BARS.images, np.array(["rows", "columns"])[BARS.targets(["0", "1"])]
ROWS = X.reshape(len(X), -1)
NOT_APPLICABLE = {"check_estimators_dtypes": "Its integer data has a row of zeros, which is a blank image."}


@parametrize_with_checks(
    [QCNNEstimator(steps=30, restarts=1)], expected_failed_checks=lambda _: NOT_APPLICABLE, xfail_strict=True
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_images_and_rows_give_the_same_model():
    found = [QCNNEstimator(steps=20, random_state=1).fit(x, Y).predict_proba(x) for x in (X, X[:, None], ROWS)]
    assert np.array_equal(found[0], found[1])
    assert np.array_equal(found[0], found[2])
    assert QCNNEstimator(steps=1, image_shape=(2, 8)).fit(ROWS, Y).model_.input_shape == (2, 8)


@pytest.mark.parametrize("labels", [np.array([7, -1], object), np.array([b"a", b"b"]), np.array([True, False])])
def test_labels_come_back_as_they_went_in(labels):
    predicted = QCNNEstimator(steps=5, restarts=1).fit(X, np.resize(labels, len(X))).predict(X)
    assert predicted.dtype == labels.dtype
    assert set(predicted) <= set(labels)


def test_a_pipeline_learns():
    pipeline = make_pipeline(MaxAbsScaler(), QCNNEstimator(steps=100, random_state=0))
    assert cross_val_score(pipeline, ROWS, Y, cv=2).mean() > 0.88


def test_a_sweep_on_two_dask_workers_equals_one_process():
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
