"""`--hardware`, the presets and `plan`, and whether the emulator bears them out."""

import math
from pathlib import Path

import numpy as np
import pytest
from running import QUICK, invoke, refused, run

from qcnn_photonic import QCNNClassifier
from qcnn_photonic.backends.chip import ChipBackend


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def on(cloud, journal="run.db"):
    return f"--platform {cloud.platform} --url {cloud.url} --journal {journal} --shot-budget 1e12 --yes"


def test_train_gives_both_scores_and_the_model_remembers_its_chip():
    trained = run(f"train bas --hardware ascella --lowering probed --out model {QUICK}")
    assert (trained["lowering"], trained["trained_for"]) == ("probed", {"hardware": "ascella", "lowering": "probed"})
    plain = run("evaluate model bas")
    assert (plain["accuracy"], plain["lowering"]) == (trained["test_accuracy"], "simulator")
    assert "trained for ascella (probed)" in plain["notes"][0]
    for options in ("--hardware ascella", "--lowering probed"):
        scored = run(f"evaluate model bas {options}")
        assert (scored["hardware"], scored["lowering"], scored["samples"]) == (
            "ascella",
            "probed",
            trained["chip_samples"],
        )
        assert (scored["accuracy"], scored["interval"]) == (trained["chip_accuracy"], trained["chip_interval"])
    assert run("plan model bas")["settings"] == 10


@pytest.mark.parametrize(
    ("options", "trained_on", "scored_on"),
    [
        ("--preset ascella", "routed", "routed"),
        ("--hardware ascella --size 4", "simulator", "routed"),
        (
            "--hardware ascella --stages 'QLoad(1), QMerge(2), QDense(bunching=False)' --lowering folded",
            "folded",
            "folded",
        ),
        ("--hardware ascella", "simulator", "simulator"),
    ],
)
def test_training_goes_through_the_chip_where_an_image_needs_few_settings(options, trained_on, scored_on):
    np.savez("set.npz", x=np.random.default_rng(0).random((30, 10, 10)), y=np.arange(30) % 3)
    trained = run(f"train set.npz {options} --out model --steps 3 --restarts 1")
    assert (trained["lowering"], trained["chip_lowering"]) == (trained_on, scored_on)


def test_a_model_that_does_not_fit_gets_the_simulators_score():
    QCNNClassifier((8, 8), 10).save("model")
    shown = invoke("evaluate model digits --hardware ascella").stdout
    assert all(part in shown for part in ("on the simulator (indistinguishability 0.91)", "does not fit", "--preset"))
    assert "needs 24 modes" in refused("evaluate model digits --hardware ascella --lowering routed")


def test_plan_says_what_a_budget_buys():
    run(f"train bas --preset ascella --out model {QUICK}")
    whole = run("plan model bas --job-budget 3")
    assert (whole["images"], whole["settings"], whole["fits_budget"]) == (200, 400, False)
    assert whole["jobs"] >= math.ceil(400 * 3 / 300)  # A setting takes 3 s or more, and a job 300 s at most.
    assert 0.5 < whole["expected_accuracy"] < whole["expected_agreement"] <= 1
    affordable = whole["images_in_budget"]
    assert run(f"plan model bas --job-budget 3 --limit {affordable}")["fits_budget"]
    assert not run(f"plan model bas --job-budget 3 --limit {affordable + 5}")["fits_budget"]
    assert run("plan model bas --job-budget 3 --job-seconds 3000")["images_in_budget"] == 200
    assert run("plan model bas --shot-budget 1000")["images_in_budget"] == 0


def test_plan_answers_for_any_number_of_images():
    QCNNClassifier((8, 8), 10).save("model")
    found = run("plan model --hardware belenos --limit 1000000 --job-budget 100")
    assert (found["settings"], found["images_in_budget"]) == (1441 * 10**6, 1)  # A job holds 21 settings.
    assert run("plan model --hardware belenos --lowering probed --limit 1000000")["images_in_budget"] is None


def test_plan_builds_no_settings_for_large_images(monkeypatch):
    QCNNClassifier((28, 28), 2).save("model")
    np.savez("set.npz", x=np.random.default_rng(0).random((20, 28, 28)), y=np.arange(20) % 2)
    Path("wide.toml").write_text('name = "wide"\nmodes = 84\nseconds_per_setting = 3.0')
    monkeypatch.delattr(ChipBackend, "prepare")
    found = run("plan model set.npz --hardware wide.toml")
    assert found["settings"] == 20 * run("info model")["lowerings"]["routed"]["settings"] > 10**6
    assert (found["images_in_budget"], found["expected_agreement"]) == (0, None)


@pytest.mark.parametrize("option", ["--yes", "--no-wait", "--seed 1"])
def test_plan_has_no_option_that_it_would_ignore(option):
    assert "No such option" in invoke(f"plan model {option}").stderr


@pytest.mark.parametrize(
    ("source", "chip", "options"),
    [
        ("bas", "ascella", "--lowering probed"),
        ("bas", "ascella", "--limit 8"),
        ("digits", "belenos", "--lowering probed"),
    ],
)
def test_the_virtual_chip_and_the_emulator_agree_at_the_default_samples(serve, source, chip, options):
    run(f"train {source} --out model --steps 150 --restarts 1")
    virtual = run(f"evaluate model {source} --hardware {chip} {options}")
    emulated = run(f"evaluate model {source} {on(serve(chip))} {options} --job-budget 100")
    assert (virtual["lowering"], virtual["samples"]) == (emulated["lowering"], emulated["samples"])
    assert max(virtual["interval"][0], emulated["interval"][0]) < min(virtual["interval"][1], emulated["interval"][1])
    assert emulated["interval"][0] > emulated["majority_share"] / 2


def test_two_hundred_digits_go_through_belenos_on_a_quarter_of_the_free_credit(serve):
    run("train digits --preset belenos --steps 1000 --restarts 1 --out model")
    planned = run("plan model digits --limit 200")
    for published in ("none", "wrong"):
        cloud = serve("belenos", efficiencies=published)
        found = run(f"submit model digits --limit 200 {on(cloud, published)} --credit-budget 50")
        assert (found["images"], found["held_out"], found["lowering"]) == (200, True, "routed")
        [fit] = found["fits"]
        assert fit["output_efficiencies"] == pytest.approx(cloud.hardware.noise.output_efficiencies, rel=0.08)
        assert sum(cloud.sizes()) == 400
        assert len(cloud.sizes()) == found["jobs_spent"] <= planned["jobs"] <= 25
        assert found["accuracy"] >= 0.88  # Three standard errors of 200 images under the preset's 93%.
        assert found["interval"][0] < planned["expected_accuracy"] < found["interval"][1]
        assert found["mesh_error"] == pytest.approx(0.33, abs=0.03)
