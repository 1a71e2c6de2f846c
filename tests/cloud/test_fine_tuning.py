"""Training on a chip must not wreck a model, and a readout is refitted to counts that are bought once."""

import copy
import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from running import invoke, refused, run

from qcnn_photonic import QCNNClassifier, data, workflows
from qcnn_photonic._support.intervals import wilson_interval
from qcnn_photonic.backends import VirtualChip, load_hardware
from qcnn_photonic.cli.messages import score_notes
from qcnn_photonic.training import Recipe, fit, logits


@pytest.fixture(scope="module")
def paper():
    """The paper's network, trained on digits on the simulator, and its split."""
    digits = data.load("digits")
    model, parts = workflows.new_model(digits), workflows.split(digits)
    workflows.train(model, parts, Recipe.choose(model, len(parts.train), steps=600, restarts=1))
    return model, parts


@pytest.fixture
def belenos(serve, paper):
    """The emulated Belenos, and the options that run the saved model's dense stage on it."""
    cloud = serve(load_hardware("belenos"))
    paper[0].save("paper.safetensors")
    return cloud, f"--platform qpu:belenos --url {cloud.url} --lowering probed --credit-budget 200 --yes"


def test_the_readout_is_refitted_to_counts_that_were_bought_before(belenos):
    cloud, chip = belenos
    before = run(f"evaluate paper.safetensors digits {chip}")
    bought = len(cloud.bodies)
    tuned = run(f"train digits --init paper.safetensors --freeze angles --out tuned.safetensors {chip}")
    after = run(f"evaluate tuned.safetensors digits {chip}")
    assert len(cloud.bodies) == bought
    assert tuned["fine_tuning"]["on_counts"]
    assert tuned["measured_accuracy"] == after["accuracy"] > before["accuracy"] + 0.02
    assert QCNNClassifier.load("tuned.safetensors").angles() == QCNNClassifier.load("paper.safetensors").angles()
    assert (after["fitted_elsewhere"], after["fitted_draw"]) == (None, False)
    assert after["interval"] == pytest.approx(wilson_interval(after["accuracy"], after["images"]))


def test_a_score_on_other_counts_says_so(cloud):
    chip = f"--platform {cloud.platform} --url {cloud.url} --lowering probed --credit-budget 9 --yes"
    run(f"train bas --freeze angles --steps 20 --out tuned.safetensors {chip}")
    for where, said in ((chip, False), ("", True), ("--hardware ascella", True), (f"{chip} --seed 1", True)):
        notes = run(f"evaluate tuned.safetensors bas --limit 20 {where}")["notes"]
        assert any("fitted to counts from qpu:ascella" in note for note in notes) == said


def test_frozen_angles_buy_each_images_settings_once(cloud):
    bars = data.load("bas").sample(12)
    model = workflows.new_model(bars, "QLoad(2), QDense(bunching=False)")
    model.backend, angles = cloud.backend(lowering="routed", samples=2000), model.angles()
    fit(model, bars.batch(), bars.targets(model.class_names), Recipe(0, 50, 4, 1), freeze="angles")
    assert cloud.sizes() == [24]
    assert model.angles() == angles
    assert all(parameter.requires_grad for parameter in model.parameters())


def test_a_frozen_readout_stays_as_it_is(paper):
    model, parts = copy.deepcopy(paper[0]), paper[1]
    fit(model, parts.train.batch(), parts.train.targets(model.class_names), Recipe(0, 3, 8, 1), freeze="readout")
    assert torch.equal(model.layers.Readout.weight, paper[0].layers.Readout.weight)
    assert model.angles() != paper[0].angles()


def test_an_unknown_part_is_refused(tmp_path):
    assert "--freeze must be angles or readout" in refused(f"train bas --freeze all --out {tmp_path}/m.safetensors")


def test_ten_paid_steps_at_the_default_pace_keep_the_accuracy(paper):
    model, parts = copy.deepcopy(paper[0]), paper[1]
    model.backend = VirtualChip("belenos", "probed", 630_000, "simulator", seed=0)
    tuned = workflows.rehearse(model, parts, Recipe.choose(model, len(parts.train), steps=10, fine_tune=True))
    assert tuned.after > tuned.before - 0.01
    assert model.angles() == paper[0].angles()


def test_a_worse_result_is_saved_beside_the_start(cloud, monkeypatch):
    run("train bas --steps 100 --restarts 1 --out start.safetensors")
    choose = Recipe.choose
    monkeypatch.setattr(Recipe, "choose", lambda *args, **options: replace(choose(*args, **options), pace=300.0))
    chip = f"--platform {cloud.platform} --url {cloud.url} --lowering probed --gradient simulator --credit-budget 9"
    result = invoke(f"train bas --init start.safetensors --steps 2 --out out.safetensors {chip} --yes --json")
    found = json.loads(result.stdout)["fine_tuning"]
    assert result.stderr.index("Rehearsed on the virtual chip: expect") < result.stderr.index("1 job done")
    assert (found["kept"], found["result"], found["images"]) == ("start", "out.tuned.safetensors", 80)
    assert found["after"] < found["before"]
    start, kept, tuned = (QCNNClassifier.load(f"{name}.safetensors").angles() for name in ("start", "out", "out.tuned"))
    assert kept == start != tuned
    assert len(cloud.bodies) == 2


@pytest.mark.parametrize("part", ["--gradient simulator", "--freeze angles"])
def test_a_platform_trains_with_feed_forward(serve, part):
    cloud = serve(load_hardware("ideal"))
    run("train bas --steps 10 --restarts 1 --out start.safetensors")
    chip = f"--platform {cloud.platform} --url {cloud.url} --lowering adaptive --samples 2000 --credit-budget 500 --yes"
    found = run(f"train bas --init start.safetensors --steps 1 --batch 2 --limit 6 {part} --out out.safetensors {chip}")
    assert found["lowering"] == "adaptive"
    assert cloud.bodies


def test_class_weights_are_judged_by_balanced_accuracy(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    random = np.random.default_rng(0)
    labels = (random.random(1500) < 0.08).astype(int)
    images = random.random((1500, 4, 4)) + 0.1
    images[labels == 1, :2, :2] += 0.18
    np.savez("rare.npz", images=images.astype("f4"), labels=labels)
    run("train rare.npz --steps 100 --restarts 1 --out start.safetensors")
    chip = "--hardware ascella --lowering probed --samples 1000000"
    refit = f"train rare.npz --init start.safetensors --freeze angles --steps 400 --class-weight balanced {chip}"
    said = invoke(f"{refit} --out out.safetensors").stdout
    assert re.search(r"a balanced accuracy of \S+ before training", said)
    assert "That is no better" not in said
    start, kept = (run(f"evaluate {name}.safetensors rare.npz {chip}") for name in ("start", "out"))
    assert kept["accuracy"] < start["accuracy"]
    assert kept["balanced_accuracy"] > start["balanced_accuracy"]


def test_the_limit_bounds_the_purchase_and_not_the_images_that_judge_it(cloud):
    run("train bas --stages 'QLoad(2), QDense(bunching=False)' --steps 10 --restarts 1 --out start.safetensors")
    chip = f"--platform {cloud.platform} --url {cloud.url} --lowering routed --samples 2000 --credit-budget 99 --yes"
    refit = "train bas --init start.safetensors --freeze angles --steps 5 --out out.safetensors"
    found = run(f"{refit} --limit 10 --validation 0.3 {chip}")
    assert (found["train_images"], found["fine_tuning"]["images"], found["fine_tuning"]["on_counts"]) == (
        10,
        120,
        False,
    )
    assert sum(cloud.sizes()) == 2 * 10


@pytest.mark.parametrize(
    "options", ["--freeze angles --limit 30 --samples 630000", "--limit 20 --steps 150"], ids=["refit", "virtual"]
)
def test_a_few_images_on_a_chip_do_not_replace_a_better_start(paper, tmp_path, monkeypatch, options):
    monkeypatch.chdir(tmp_path)
    paper[0].save("start")
    # At Belenos's own mesh error the start does so badly on one run's counts that even this refit beats it.
    config = (Path(__file__).parents[2] / "hardware_configs/belenos.toml").read_text()
    Path("chip.toml").write_text(re.sub("(?m)^mesh_error = .*", "mesh_error = 0.16", config))
    found = run(f"train digits --init start --out out --hardware chip.toml --lowering probed {options}")
    judged, kept = found["fine_tuning"], QCNNClassifier.load("out")
    assert (judged["images"], judged["kept"], judged["on_counts"]) == (287, "start", "--freeze" in options)
    assert found["after"]["chip_accuracy"] < found["before"]["chip_accuracy"] == found["chip_accuracy"]
    assert all(map(torch.equal, kept.parameters(), paper[0].parameters()))
    assert (kept.trained_for, found["test_accuracy"]) == (None, run("evaluate out digits")["accuracy"])


def test_a_tie_keeps_the_start(paper):
    model, parts = copy.deepcopy(paper[0]), paper[1]
    model.backend = VirtualChip("belenos", "probed", 630_000, seed=0)
    tuned = workflows.fine_tune(model, parts, Recipe(0, 1, 8, 1, pace=1e-9), freeze="angles")
    assert tuned.after == tuned.before
    assert tuned.worse


def test_every_init_gives_the_test_score_before_and_after(paper, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    paper[0].save("start")
    said = invoke("train digits --init start --out out --limit 20 --steps 200").stdout
    before, after = (run(f"evaluate {name} digits")["accuracy"] for name in ("start", "out"))
    assert after < before - 0.03
    assert f"On 359 test images, training took the accuracy from {before:.2%} to {after:.2%}" in said


def test_classes_first_cut_the_start(paper, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    paper[0].save("start")
    found, test = run("train digits --init start --classes 8,1 --out out --steps 20"), paper[1].test.only([1, 8])
    right = logits(paper[0], test.batch())[:, [1, 8]].argmax(1).numpy() == test.targets(["1", "8"])
    assert (found["before"]["test_accuracy"], found["test_images_unseen"]) == (right.mean(), True)
    assert QCNNClassifier.load("out").class_names == ["1", "8"]
    scored = run("evaluate out digits")
    assert (scored["accuracy"], scored["images"], scored["held_out"]) == (found["test_accuracy"], len(test), True)
    assert "in the model's 2 classes" in invoke("train digits --init out --out again --steps 2").stderr
    assert "two --classes or more" in refused("train digits --init start --classes 8 --out out")


def test_data_that_lacks_some_of_the_starts_classes_is_refused_unless_it_is_cut(paper, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    paper[0].save("start")
    two = data.load("digits").only([0, 1])
    np.savez("two.npz", x=two.images + 0.5, y=two.labels)
    line = "train two.npz --init start --out out --steps 2"
    assert re.search("10 classes; got 2.*--classes", refused(line))
    assert run(f"{line} --classes 0,1")["class_names"] == ["0", "1"]


def test_plan_prices_the_samples_that_training_quotes(belenos):
    chip, step = belenos[1].removesuffix(" --yes"), "--gradient simulator"
    plan = run(f"plan paper.safetensors digits {step} {chip}")
    local = run(f"plan paper.safetensors digits {step} --hardware belenos --lowering probed")
    said = invoke(f"train digits --init paper.safetensors --steps 1 {step} --out out.safetensors {chip}").output
    assert f"{plan['sample_count']:,} samples in all" in said
    assert local["sample_count"] == plan["sample_count"]


def test_a_score_on_the_fitted_draw_says_so_and_has_no_spread_over_chips(paper):
    model, parts = copy.deepcopy(paper[0]), paper[1]
    model.backend = VirtualChip("belenos", "probed", 630_000, seed=0)
    workflows.fine_tune(model, parts, Recipe(0, 50, 64, 1), freeze="angles")
    own = workflows.score(model, parts.test)
    assert (own.fitted_draw, own.chips) == (True, 1)
    assert "the one virtual draw that the readout was fitted to" in score_notes(own)[0]
    assert own.interval == pytest.approx(wilson_interval(own.accuracy, own.images))
    model.backend = VirtualChip("belenos", "probed", 630_000, seed=1)
    other = workflows.score(model, parts.test.sample(20))
    assert (other.fitted_draw, other.chips) == (False, 32)


def test_a_score_under_probed_is_the_mean_over_chips(paper):
    model, test = copy.deepcopy(paper[0]), paper[1].test.sample(100)
    draws = []
    for seed in range(100, 130):
        model.backend = VirtualChip("belenos", "probed", 630_000, seed=seed)
        draws.append(np.mean(logits(model, test.batch()).argmax(1).numpy() == test.targets(model.class_names)))
    found = workflows.score(model, test)
    assert abs(found.accuracy - np.mean(draws)) < 3 * np.std(draws) * (1 / 30 + 1 / 32) ** 0.5 < np.ptp(draws) / 2
    assert found.confusion_matrix.sum(1).tolist() == np.bincount(test.targets(model.class_names)).tolist()
