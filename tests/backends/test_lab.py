"""A model on a lab's own chip, live."""

import copy
from itertools import count

import numpy as np
import pytest
import torch
from lab_bench import Bench
from networks import images, seeded
from torch.nn.functional import cross_entropy

from qcnn_photonic.backends import Hardware, LabBackend, Simulator, VirtualChip
from qcnn_photonic.errors import QCNNError
from qcnn_photonic.training import Recipe, fit

LAB = Hardware(name="bench", modes=9, input_modes=(7, 2))
RATES = "QLoad(2), QConv(2, 2), QDense(bunching=False)"


def gradient(model, x):
    model.zero_grad()
    model(x).square().sum().backward()
    return torch.cat([p.grad.flatten() for name, p in model.named_parameters() if name.endswith(".px")])


@pytest.mark.parametrize(
    ("shape", "stages", "lowering"),
    [
        ((2, 2), RATES, None),
        ((4, 4), "QConv(2, 2), QPool(2), QDense()", "probed"),
        ((4, 4), "QTile(2), QLoad(1), QDense()", "folded"),
        ((4, 4), "QLoad(1), QConv(2, 2), QPool(2), QDense(per_click=True)", "folded"),
    ],
)
def test_a_perfect_chip_gives_the_simulators_answers_and_gradient(shape, stages, lowering, monkeypatch):
    monkeypatch.setattr("qcnn_photonic.backends.lab._SETTINGS_PER_CALL", 50)
    model, bench, calls = seeded(shape, 3, stages), Bench(9, (2, 7), phase_error=0, spread=0.2), count(1)
    x = images(model, 3)
    logits, expected = model(x), gradient(model, x)
    # Each call counts for another time, which is the lab's to choose.
    model.backend = LabBackend(LAB, lambda theta, phi, _: bench.measure(theta, phi, 1e10 * next(calls)), lowering)
    assert torch.allclose(model.estimate(x).logits, logits, atol=0.01)
    assert (gradient(model, x) - expected).norm() < 0.05 * expected.norm()


def test_the_lab_is_asked_for_the_planned_samples_and_shot_noise_is_in_the_errors():
    model, bench, asked = seeded((2, 2), 3, RATES), Bench(9, (2, 7), phase_error=0, spread=0), []

    def measure(theta, phi, samples):
        asked.append((theta.shape, phi.shape, samples))
        counts = bench.measure(theta, phi, samples)
        return torch.from_numpy(counts - np.tri(9, k=-1))  # What is below the diagonal is ignored.

    x = images(model, 100)
    exact = model(x)
    for samples in (10_000, None):
        model.backend = LabBackend(LAB, measure, samples=samples, seed=0)
        found = model.estimate(x)
        assert 0.7 < ((found.logits - exact) / found.logit_errors).square().mean().sqrt() < 1.3
    assert asked == [((200, 36), (200, 36), 5000), ((200, 36), (200, 36), None)]
    assert LabBackend(LAB, measure, samples=10_000).plan(model, x).samples == 200 * 5000
    assert copy.deepcopy(model).backend is model.backend


def bars(count):
    x, y = torch.rand(count, 1, 2, 2, generator=torch.Generator().manual_seed(0)) / 3, torch.arange(count) % 2
    x[y == 0, :, 0] += 1
    x[y == 1, :, :, 0] += 1
    return x.double(), y


@pytest.mark.parametrize("method", ["shift", "spsa"])
def test_the_angles_alone_train_on_a_faulty_chip(method):
    """The loss falls about as far as it does in the same steps on a chip without errors."""
    (x, y), falls = bars(32), []
    faulty = LabBackend(LAB, Bench(9, (2, 7)).measure, samples=20_000, gradient=method, seed=0)
    for backend in (VirtualChip(LAB, gradient=method, seed=0), faulty):
        model = seeded((2, 2), 2, RATES)
        model.layers.Readout.requires_grad_(False)
        before, model.backend = cross_entropy(model(x), y), backend
        fit(model, x, y, Recipe(seed=0, steps=12, batch=4, restarts=1))
        model.backend = Simulator()
        falls.append(before - cross_entropy(model(x), y))
    assert falls[1] > 0.9 * falls[0] > 0.01


def test_an_exception_in_measure_loses_no_finished_step(tmp_path):
    bench, (x, y) = Bench(9, (2, 7)), bars(8)

    def measure(theta, phi, samples):
        if next(calls) == 7:  # Each step makes two calls, so this is the fourth step's second.
            raise ConnectionError("The laser tripped.")
        return (bench.rates(theta, phi) * 10**5).round()

    def train(model, **options):
        model.backend = LabBackend(LAB, measure, gradient="spsa", seed=0)
        fit(model, x, y, Recipe(seed=0, steps=5, batch=4, restarts=1), **options)
        return torch.nn.utils.parameters_to_vector(model.parameters())

    stopped = [seeded((2, 2), 2, RATES) for _ in range(2)]
    for model, checkpoint in zip(stopped, (None, tmp_path / "run"), strict=True):
        calls = count()
        with pytest.raises(ConnectionError, match="laser"):
            train(model, checkpoint=checkpoint)
    assert stopped[0].angles() == stopped[1].angles() != seeded((2, 2), 2, RATES).angles()
    resumed = train(seeded((2, 2), 2, RATES), checkpoint=tmp_path / "run")
    assert next(calls) == 8 + 2 * 2
    assert torch.equal(resumed, train(seeded((2, 2), 2, RATES)))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda counts: None, "shape .*; got None"),
        (lambda counts: counts[1:], r"shape \(16, 9, 9\); got the shape \(15, 9, 9\)"),
        (lambda counts: [[1], [1, 2]], "different lengths"),
        (lambda counts: -counts, "whole numbers from 0; got -"),
        (lambda counts: counts / counts.sum(), "raw counts"),
        (lambda counts: counts * np.nan, r"got nan at \[0, 0, 0\]"),
        (lambda counts: counts * 0, "no coincidence"),
        (lambda counts: counts.mT, "no coincidence"),
        (lambda counts: counts[:, ::-1, ::-1].mT, "detector 8 has the light of mode 0"),
        (lambda counts: counts * np.outer(*[np.arange(9) != 1] * 2), "detector 1 is dead"),
        (lambda counts: counts * np.arange(1, 17)[:, None, None], "same time"),
    ],
)
def test_a_bad_reply_is_refused(spoil, message):
    model, bench = seeded((2, 2), 2, RATES), Bench(9, (2, 7))
    model.backend = LabBackend(LAB, lambda *asked: spoil(bench.measure(*asked)))
    with pytest.raises(QCNNError, match=message):
        model.estimate(images(model, 8))
