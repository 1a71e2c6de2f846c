"""Tiled models through the lowerings, the gradients, the error bars, the cloud and the export."""

import json
import runpy

import numpy as np
import pytest
import torch
from networks import gradients, images, seeded

from qcnn_photonic import QCNNError, data, studies
from qcnn_photonic.backends import CloudBackend, PercevalBackend, Simulator, VirtualChip
from qcnn_photonic.chip.hardware import Hardware, Noise
from qcnn_photonic.cloud.emulator import Emulator
from qcnn_photonic.export import export

CLEAN = Hardware(name="clean", modes=24, noise=Noise(indistinguishability=0.8))
LOADED = "QTile(2), QLoad(2), QDense(bunching=False)"
MERGED = "QTile(2), QLoad(1), QConv(2, 2), QMerge(2), QDense(1)"
WHOLE = "QTile(2), QConv(2, 2), QDense()"


def case(stages, count=2):
    """A model with two tiles, and images of which the first has a blank tile and the last a faint one."""
    model = seeded((2, 4), 3, stages)
    x = images(model, count)
    x[0, :, :, :2] = 0
    x[-1, :, :, 2:] /= 4
    return model, x


@pytest.mark.parametrize("gradient", ["backprop", "shift", "simulator"])
@pytest.mark.parametrize(
    ("stages", "lowering"), [(LOADED, "routed"), (WHOLE, "routed"), (MERGED, "folded"), (MERGED, "probed")]
)
def test_a_chip_without_errors_gives_the_simulators_answers_and_gradients(stages, lowering, gradient):
    model, x = case(stages)
    model.backend = Simulator(0.8)
    expected = model.probabilities(x), gradients(model, x)
    model.backend = VirtualChip(CLEAN, lowering, gradient=gradient, seed=0)
    assert torch.allclose(model.probabilities(x), expected[0], atol=1e-9)
    assert torch.allclose(gradients(model, x), expected[1], atol=1e-8)


@pytest.mark.parametrize("stages", [LOADED, WHOLE])
def test_feed_forward_takes_each_lit_tile(stages):
    model, x = case(stages)
    expected = model.probabilities(x), gradients(model, x)
    model.backend = PercevalBackend("ideal", "adaptive")
    assert torch.allclose(model.probabilities(x), expected[0], atol=1e-5)
    assert torch.allclose(gradients(model, x), expected[1], atol=1e-4)
    assert model.backend.plan(model, x).settings == (6 if stages == LOADED else 3)


def test_perceval_is_given_one_tile():
    model, x = case(WHOLE)
    plain = seeded((2, 2), 3, WHOLE.removeprefix("QTile(2), "))
    assert str(model.to_perceval(x[0], tile=1).input_state) == str(plain.to_perceval(x[0, :, :, 2:]).input_state)
    for tile, message in ((None, "Choose it with `tile`"), (0, "is blank"), (2, "from 0 to 1")):
        with pytest.raises(QCNNError, match=message):
            model.to_perceval(x[0], tile=tile)


def test_samples_count_per_image_and_go_by_the_tiles_shares():
    model, x = case(MERGED)
    backend, state = VirtualChip("ascella", samples=10_000, seed=0), model.final_state(x)
    samples = backend.prepare(state).samples
    assert (samples[0], samples[1:].sum()) == (10_000, 10_000)
    assert samples[1:] / 10_000 == pytest.approx(state.shares[1].numpy(), abs=2e-3)
    plan = backend.plan(model, x)
    assert (plan.images, plan.settings, plan.samples) == (2, 3, 20_000)


def test_a_batch_in_several_passes_keeps_each_images_tiles_together(monkeypatch):
    model, x = case(LOADED, 7)
    model.backend = VirtualChip(CLEAN, seed=0)
    whole = model.estimate(x).probabilities
    monkeypatch.setattr("qcnn_photonic.backends.virtual._PIECE", 60)
    monkeypatch.setattr("qcnn_photonic.backends.error_bars._PIECE", 60)
    assert torch.allclose(model.estimate(x).probabilities, whole)
    assert torch.allclose(model.probabilities(x), whole)


@pytest.mark.parametrize(
    ("stages", "lowering"), [(LOADED, None), (LOADED, "routed"), (WHOLE, "routed"), (LOADED, "probed")]
)
def test_error_bars_match_the_spread_of_repeated_runs(stages, lowering):
    (model, x), runs = case(stages), 150
    # Equal weights on both tiles make their errors add up where the tiles share their settings.
    x[1, :, :, 2:] = x[1, :, :, :2] / 2
    model.layers.Readout.weight.data = model.layers.Readout.weight.data.chunk(2, 1)[0].repeat(1, 2)
    model.backend = VirtualChip(CLEAN, lowering, 10**5, seed=0) if lowering else Simulator(samples=10**5, seed=0)
    found = model.estimate(x)
    with torch.no_grad():
        repeats = torch.stack([model.probabilities(x) for _ in range(runs)])
        spreads = model.readout(repeats).std(0), repeats.std(0)
    tolerance = 4 / np.sqrt(2 * runs)
    assert found.logit_errors.numpy() == pytest.approx(spreads[0].numpy(), rel=tolerance)
    # A rare outcome's error bar rests on a few counts of one run, so it may be off by three of them.
    assert found.probability_errors.numpy() == pytest.approx(spreads[1].numpy(), rel=tolerance, abs=3 / 10**5)
    [measurement] = model.backend.measure(model.final_state(x))
    mapped = measurement.variances(1, np.eye(model.program.output_size))
    assert measurement.variances(1) == pytest.approx(mapped, rel=1e-9, abs=0)
    assert not found.probability_errors[0, : model.program.dense.outcome_count].any()


def test_the_cloud_buys_what_was_planned(tmp_path):
    model, x = case(LOADED, 30)
    expected = model.probabilities(x)
    with Emulator("ascella", seed=0) as cloud:
        options = {"url": cloud.url, "journal": tmp_path / "run.db", "samples": 50_000, "shot_budget": 10**9}
        model.backend = CloudBackend(cloud.platform, **options)
        plan, found = model.backend.plan(model, x), model.estimate(x)
    assert (plan.images, plan.settings) == (30, 118)
    assert model.backend.journal.spent() == (plan.shots, plan.jobs)
    assert (found.probabilities - expected).abs().sum(1).mean() / 2 < 0.15


@pytest.mark.parametrize(
    ("stages", "hardware", "lowering"), [(LOADED, "ascella", None), (WHOLE, None, None), (MERGED, "ascella", "probed")]
)
def test_the_exported_script_joins_the_tiles(tmp_path, capsys, stages, hardware, lowering):
    model, x = case(stages)
    export(model, x, tmp_path, hardware, lowering)
    runpy.run_path(str(tmp_path / "predict.py"), run_name="__main__")
    assert np.allclose(json.loads(capsys.readouterr().out)["logits"], model(x).detach(), atol=1e-4)


def test_the_feature_maps_lay_the_tiles_side_by_side():
    bars, model = data.load("bas").sample(1), seeded((4, 4), 2, WHOLE)
    rows = studies.features(model, bars, images=1)
    found = np.reshape([row["probability"] for row in rows if row["stage"] == "QTile"], (4, 4))
    tiles = bars.images[0].reshape(2, 2, 2, 2)
    expected = tiles**2 / np.sqrt((tiles**2).sum((1, 3), keepdims=True)).clip(min=1e-30)
    assert np.allclose(found, expected.reshape(4, 4) / expected.sum(), atol=1e-6)
    assert {row["modes"] for row in studies.gradients(model, bars, sides=[2, 4], draws=2)} == {4, 8}
