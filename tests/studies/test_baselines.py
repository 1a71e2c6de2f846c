from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from qcnn_photonic import QCNNClassifier, data
from qcnn_photonic.studies import baselines
from qcnn_photonic.training import Recipe

ALL = [baselines.linear, baselines.quadratic, partial(baselines.mlp, parameters=60), baselines.cnn]


def task(images, labels, balanced=False):
    whole = data.Dataset(images.astype(np.float32), labels.astype(int).astype(str), np.arange(len(labels)).astype(str))
    half = len(whole) // 2
    return baselines.Task(
        whole.subset(slice(half)), whole.subset(slice(half, None)), ["0", "1"], Recipe(0, 60, 64, 1), balanced
    )


def test_the_kernel_machine_learns_a_quadratic_form_and_the_regression_cannot():
    x = np.random.default_rng(0).normal(size=(600, 2, 2))
    own = task(x, x[:, 0, 0] * x[:, 1, 1] > x[:, 0, 1] * x[:, 1, 0])
    assert baselines.quadratic(own).accuracy(own) > 0.93
    assert baselines.linear(own).accuracy(own) < 0.62


@pytest.mark.parametrize("baseline", ALL)
def test_a_baseline_takes_signals_at_any_scale_and_never_reads_a_test_label(baseline):
    y = np.arange(200) % 2
    x = np.random.default_rng(0).random((200, 1, 5)) + 2 * np.eye(5)[y][:, None]
    own = task(x * 1e25, y).as_input_of(QCNNClassifier((1, 5), 2, "QDense()"))
    answers = baseline(own._replace(test=replace(own.test, labels=None)))
    assert answers.accuracy(own) > 0.95


@pytest.mark.parametrize("baseline", [baselines.linear, ALL[2]])
def test_balanced_weights_find_a_rare_class(baseline):
    y = np.arange(1000) % 20 == 0
    x = np.random.default_rng(0).normal(size=(1000, 1, 2)) + 0.7 * y[:, None, None]
    plain, balanced = (np.mean(np.array(baseline(task(x, y, each)).predicted)[y[500:]]) for each in (False, True))
    assert plain < 0.3 < balanced


def test_the_mlp_is_as_near_the_asked_size_as_a_unit_allows():
    own = task(np.random.default_rng(0).random((40, 4, 4)), np.arange(40) % 2)
    assert baselines.mlp(own._replace(recipe=Recipe(0, 1, 8, 1)), 200).parameters == pytest.approx(200, abs=19 / 2)
