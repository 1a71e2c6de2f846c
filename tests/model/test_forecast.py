import numpy as np
import pytest
import torch
from networks import images, seeded
from scipy.stats import binomtest

from qcnn_photonic import QCNNClassifier, data
from qcnn_photonic.backends import Simulator, VirtualChip
from qcnn_photonic.errors import InputError
from qcnn_photonic.training import Recipe, fit
from qcnn_photonic.workflows import Score, foresee


@pytest.fixture(scope="module", params=["probed", "routed"])
def trained(request):
    """A model for digits, images that it has not seen, their classes, and its lowering on Belenos."""
    digits = data.load("digits")
    x, y = torch.tensor(digits.batch()).float(), torch.tensor(digits.targets(list("0123456789")))
    torch.manual_seed(0)
    stages = None if request.param == "probed" else "QLoad(2), QConv(2, 2), QMerge(2), QDense()"
    model = QCNNClassifier((8, 8), 10, stages)
    fit(model, x[200:], y[200:], Recipe(0, 200, 128, 1))
    return model, x[:200], y[:200], request.param


def dataset(x, y=None):
    return data.Dataset(x[:, 0].numpy(), None if y is None else y.numpy().astype(str), np.arange(len(x)).astype(str))


@torch.no_grad()
def classes(model, x, lowering, samples, seeds=30):
    found = []
    for seed in range(seeds):
        model.backend = VirtualChip("belenos", lowering, samples, seed=seed)
        found.append(model(x).argmax(1))
    return torch.stack(found)


def test_a_forecast_is_what_the_chip_gives(trained):
    model, x, y, lowering = trained
    samples = 10**5 if lowering == "probed" else 2000
    expected = foresee(model, dataset(x, y), "belenos", lowering, samples)
    found = classes(model, x, lowering, samples)
    model.backend = Simulator(0.9)
    for wanted, claimed in [(model(x).argmax(1), expected.expected_agreement), (y, expected.expected_accuracy)]:
        scores = (found == wanted).double().mean(1)
        assert scores.mean() < 0.9
        assert abs(scores.mean() - claimed) < 3 * scores.std() / len(scores) ** 0.5 + 0.01


def test_the_default_samples_cost_under_a_point_and_a_tenth_of_them_more(trained):
    model, x, y, lowering = trained
    samples = foresee(model, dataset(x), "belenos", lowering).samples
    assert foresee(model, dataset(255 * x), "belenos", lowering).samples == samples
    best, chosen, fewer = (
        (classes(model, x, lowering, n) == y).double().mean(1) for n in (None, samples, samples // 10)
    )
    assert (best - chosen).mean() < 0.01 + 2 * (best - chosen).std() / len(best) ** 0.5
    assert (best - fewer).mean() > 0.02


def test_intervals_cover_the_mean_over_chips(trained):
    model, x, y, lowering = trained
    answers, digits = classes(model, x, lowering, 10**6), data.load("digits").subset(np.arange(len(x)))
    scores = (answers == y).double().mean(1)
    lows, highs = torch.tensor([Score.of(model, digits, each.numpy()).interval for each in answers[:5]]).T
    assert ((lows < scores.mean()) & (scores.mean() < highs)).all()
    assert (highs - lows).max() < 2 * 2.2 * (scores.var() + 0.25 / len(x)) ** 0.5


@pytest.mark.parametrize("right", [0, 31, 40])
def test_the_simulators_interval_is_wilsons(right):
    model, bars = seeded((4, 4), 2), data.load("bas").sample(40)
    model.class_names = bars.classes()
    answers = bars.targets(model.class_names) ^ (np.arange(40) >= right)
    expected = binomtest(right, 40).proportion_ci(method="wilson")
    assert Score.of(model, bars, answers).interval == pytest.approx(expected, abs=1e-4)


def test_defaults_are_enough_for_every_lowering():
    model = seeded((4, 4), 2)
    x = images(model, 3)
    assert foresee(model, dataset(x), "ascella", "probed").samples >= 100_000
    assert foresee(model, dataset(x[:, :, :1] * x[:, :, :, :1]), "ascella").samples >= 8 * 119
    assert foresee(model, dataset(x), samples=10**9).expected_agreement == 1
    with pytest.raises(InputError, match="empty batch"):
        foresee(model, dataset(x[:0]), "ascella")
