"""What an interrupted `fit` leaves behind, and how it carries on."""

import pytest
import torch
from torch import nn
from training_support import X, Y, accuracy, bars_model, train, weights

from qcnn_photonic import QCNNError
from qcnn_photonic.backends import PercevalBackend, Simulator
from qcnn_photonic.training import Recipe, checkpoint, fit, logits


def stop_at(step):
    def progress(done):
        if done == step:
            raise KeyboardInterrupt

    return progress


@pytest.fixture
def every_step(monkeypatch):
    monkeypatch.setattr(checkpoint, "EVERY_SECONDS", 0)


@pytest.mark.parametrize("same_model", [False, True])
@pytest.mark.parametrize(
    ("recipe", "backend", "stop"),
    [
        *((Recipe(0, 12, 64, 3), Simulator, stop) for stop in (0, 5, 12, 13, 20)),
        (Recipe(0, 8, 64, 1), lambda: Simulator(samples=100, seed=0), 4),
        (Recipe(0, 3, 64, 1), lambda: PercevalBackend("ideal", "probed", 1000, "spsa", 0), 2),
    ],
)
def test_an_interrupted_run_ends_as_an_uninterrupted_one(tmp_path, every_step, recipe, backend, stop, same_model):
    options = {"validation": (X[:20], Y[:20])}
    expected, whole = train(recipe, backend, **options)
    options["checkpoint"] = str(tmp_path / "new folder" / "run")
    model = bars_model(backend)
    with pytest.raises(KeyboardInterrupt):
        fit(model, X, Y, recipe, progress=stop_at(stop), **options)
    model = model if same_model else bars_model(backend)
    resumed = fit(model, X, Y, recipe, **options)
    assert torch.equal(weights(model), expected)
    whole.resumed_at = stop
    assert resumed == whole


def test_the_same_model_resumes_from_a_checkpoint_that_it_had_gone_past(tmp_path, monkeypatch):
    def make():
        model = bars_model()
        model.layers.Readout = nn.Sequential(nn.BatchNorm1d(10), nn.Linear(10, 2)).double()
        return model

    def progress(done):
        monkeypatch.setattr(checkpoint, "EVERY_SECONDS", 0 if done == 3 else 1e9)
        stop_at(7)(done)

    recipe, expected, model = Recipe(0, 10, 64, 1), make(), make()
    fit(expected, X, Y, recipe)
    with pytest.raises(KeyboardInterrupt):
        fit(model, X, Y, recipe, checkpoint=tmp_path / "run", progress=progress)
    assert fit(model, X, Y, recipe, checkpoint=tmp_path / "run").resumed_at == 4
    assert torch.equal(logits(model, X), logits(expected, X))


def test_without_a_checkpoint_an_interruption_keeps_what_was_learnt():
    model = bars_model()
    with pytest.raises(KeyboardInterrupt):
        fit(model, X, Y, Recipe(0, 200, 64, 1), progress=stop_at(95))
    assert accuracy(model, X, Y) > 0.8 > accuracy(bars_model(), X, Y)


def test_a_checkpoint_is_kept_whole_and_serves_no_other_run(tmp_path, every_step, full_disk):
    path, recipe = tmp_path / "run", Recipe(0, 9, 64, 1)

    def sampler(indistinguishability=0.9, samples=100, seed=0):
        return lambda: Simulator(indistinguishability, samples, seed)

    with pytest.raises(KeyboardInterrupt):
        train(recipe, sampler(), checkpoint=path, progress=stop_at(3))
    before = path.read_bytes()
    with full_disk(), pytest.raises(OSError, match="too large"):
        train(recipe, sampler(), checkpoint=path)
    for change in (
        {"recipe": Recipe(1, 9, 64, 1)},
        {"backend": sampler(indistinguishability=0.8)},
        {"backend": sampler(samples=101)},
        {"backend": sampler(seed=1)},
        {"y": 1 - Y},
        {"weights": Y + 1},
    ):
        with pytest.raises(QCNNError, match="not a checkpoint of this run: the data, the options or the back end"):
            train(**{"recipe": recipe, "backend": sampler(), "checkpoint": path} | change)
    with pytest.raises(QCNNError, match="the model's weights differ"):
        fit(bars_model(sampler(), seed=1), X, Y, recipe, checkpoint=path)
    assert path.read_bytes() == before


def test_a_chip_with_other_noise_does_not_resume(tmp_path, every_step):
    def chip(hom):
        (tmp_path / "chip.toml").write_text(f'name = "mine"\nmodes = 12\n[noise]\nindistinguishability = {hom}\n')
        return lambda: PercevalBackend(tmp_path / "chip.toml", "probed", 1000, "simulator", 0)

    with pytest.raises(KeyboardInterrupt):
        train(Recipe(0, 3, 8, 1), chip(0.9), checkpoint=tmp_path / "run", progress=stop_at(1))
    with pytest.raises(QCNNError, match="not a checkpoint of this run"):
        train(Recipe(0, 3, 8, 1), chip(0.8), checkpoint=tmp_path / "run")


def test_after_an_interruption_on_the_cloud_the_same_model_buys_only_the_steps_that_are_left(cloud):
    model, recipe = cloud.model(gradient="simulator"), Recipe(0, 4, 8, 1)
    with pytest.raises(KeyboardInterrupt):
        fit(model, X, Y, recipe, progress=stop_at(2))
    assert len(cloud.bodies) == 2
    assert len(fit(model, X, Y, recipe, validation=(X, Y)).validation) == len(cloud.bodies) == 4
