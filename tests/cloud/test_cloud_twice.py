"""What is the same purchase, and what is not. Each test looks at what the server was asked to run."""

import copy
from pathlib import Path

import flask
import numpy as np
import pytest
import torch
from networks import images, seeded
from sklearn.datasets import load_digits

from qcnn_photonic import QCNNClassifier, QConv, QDense, QLoad, QMerge
from qcnn_photonic.chip.circuit import Circuit
from qcnn_photonic.cloud.errors import JournalError
from qcnn_photonic.cloud.keys import TOLERANCE, SettingSpace
from qcnn_photonic.errors import QCNNError
from qcnn_photonic.network.gates import Phase, Splitter
from qcnn_photonic.training import Recipe, fit

SPACE = SettingSpace(Circuit((Splitter(0, "a"), Phase(1, "b")), (0, 1), (), (0, 1), False))


def matched(wanted, held):
    return list(zip(*SPACE.matches(*(SPACE.points(np.array(rows), None) for rows in (wanted, held))), strict=True))


def test_settings_match_within_the_tolerance_wherever_they_lie():
    # Every multiple of the tolerance would be an edge for some way of rounding.
    held = np.stack([np.arange(-2000, 2000) * 3.5 * TOLERANCE] * 2, 1) * [0.5, 0.25] * [1, 2]
    signs = np.random.default_rng(0).choice([-1, 1], held.shape)
    for offset in (1e-12, 0.7 * TOLERANCE):
        assert matched(held + offset * signs, held) == [(row, row) for row in range(len(held))]
    assert matched(held + np.array([1.01, -1.01]) * TOLERANCE + [0, 1], held) == []


def test_a_phase_has_the_period_2_pi_and_a_splitter_4_pi():
    turn = 2 * np.pi
    assert matched([[0, turn - 1e-7], [2 * turn, -1e-20], [turn, 0], [0, 1.01 * TOLERANCE]], [[0, 1e-7]]) == [
        (0, 0),
        (1, 0),
    ]


def test_every_purchase_of_a_setting_is_found_oldest_first():
    assert matched([[1, 1], [2, 2]], [[2, 2], *[[1, 1]] * 40]) == [*((0, row) for row in range(1, 41)), (1, 0)]


@pytest.mark.parametrize(
    ("stages", "lowering", "count"),
    [
        (None, "routed", 1),
        (None, "probed", 4),
        ([QLoad(2), QConv(2, 2), QMerge(2), QDense(bunching=False)], "routed", 40),
        ([QLoad(4), QConv(2, 2), QMerge(2), QDense(bunching=False)], "folded", 20),
    ],
)
def test_rescaled_images_and_a_model_in_float64_buy_nothing_again(serve, stages, lowering, count):
    cloud = serve("belenos", job_seconds=10**5)
    torch.manual_seed(0)
    model = QCNNClassifier((8, 8), 10, *[stages] * (stages is not None))
    model.backend = cloud.backend(lowering=lowering, samples=200_000, job_seconds=10**5, job_budget=100)
    x = torch.from_numpy(load_digits().images[:count, None]).float() / 17
    first, bought = model.estimate(x), cloud.sizes()
    for same, pixels in ((model, x * 255), (copy.deepcopy(model).double(), x.double()), (model, x.flip(0) / 3)):
        found = same.estimate(pixels).probabilities.float()
        assert cloud.sizes() == bought
    torch.testing.assert_close(found.flip(0), first.probabilities, rtol=0, atol=1e-4)


def test_an_image_that_occurs_twice_in_a_batch_is_bought_once(cloud):
    model = cloud.model(lowering="routed")
    x = images(model, 1)
    model.estimate(torch.cat([x, 255 * x.float().double(), x]))
    assert sum(cloud.sizes()) == model.backend.plan(model, x).settings


def test_a_superposed_input_is_matched_by_its_amplitudes(serve):
    cloud = serve("ideal")
    model = cloud.model(lowering="adaptive")
    x = images(model, 1)
    for pixels, jobs in ((x, 1), (255 * x.float().double(), 1), (x.flip(2), 2)):
        model.estimate(pixels)
        assert len(cloud.bodies) == jobs


def test_an_angle_beyond_the_tolerance_is_a_new_setting(cloud):
    model = cloud.model()
    for change, jobs in ((0, 1), (0.5 * TOLERANCE, 1), (TOLERANCE, 2)):
        with torch.no_grad():
            next(p for name, p in model.named_parameters() if "QDense" in name)[0] += change
        model.estimate(images(model))
        assert len(cloud.bodies) == jobs


def test_other_spellings_of_the_platform_the_host_and_the_seed_buy_nothing_again(cloud):
    first = cloud.classify()
    for spelling in ({"platform": "QPU:Ascella"}, {"url": cloud.url.replace("127.0.0.1", "localhost")}, {"seed": 0}):
        assert torch.equal(cloud.classify(**spelling).logits, first.logits)
    assert len(cloud.bodies) == 1


@pytest.mark.parametrize("rounding", [False, True])
def test_a_training_run_that_rounds_differently_retraces_the_paid_path(cloud, rounding):
    def train(seed=0, nudge=0.0):
        model = seeded((4, 4), 2, seed=seed).float()
        model.backend = cloud.backend(gradient="spsa", samples=1000, job_budget=100)
        # As another machine's rounding does to a gradient near zero, only always and far more.
        model.register_forward_hook(lambda module, x, logits: logits * (1 + nudge * torch.arange(2)))
        fit(model, images(model, 8).float(), torch.arange(8) % 2, Recipe.choose(model, 8, steps=6, batch=4))

    train()
    train(nudge=0.3) if rounding else train(seed=1)
    assert cloud.sizes() == [10, 20] * (6 if rounding else 12)


def test_labels_that_the_model_lacks_fail_before_the_first_purchase(cloud):
    model = cloud.model(gradient="simulator")
    with pytest.raises(QCNNError):
        fit(model, images(model, 4), torch.tensor([1, 2, 1, 2]), Recipe.choose(model, 4, steps=1))
    assert not cloud.bodies


def test_deleting_the_lock_file_lets_no_setting_be_bought_twice(cloud):
    deleted = []

    @cloud.app.before_request
    def intrude():
        # While the first of three jobs is in flight, a second run gets a lock file of its own.
        if flask.request.endpoint == "_status" and not deleted:
            deleted.append(Path("run.db.lock").unlink())
            cloud.classify(job_seconds=16)

    with pytest.raises(JournalError, match="Another process is spending"):
        cloud.classify(job_seconds=16)
    cloud.classify(job_seconds=16)
    assert (cloud.sizes(), len(set(cloud.finished()))) == ([4, 4, 2], 10)
