import csv
import math
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import joblib
import numpy as np
import pytest
import reference
import torch
from networks import seeded
from running import refused, run

from qcnn_photonic import QCNNClassifier, QCNNError, data, studies, workflows
from qcnn_photonic.backends import Hardware, Noise, Simulator, VirtualChip, load_hardware
from qcnn_photonic.studies import runs
from qcnn_photonic.studies.candidates import for_chip, for_simulator
from qcnn_photonic.studies.table import Table
from qcnn_photonic.training import Recipe, logits

BARS = data.load("bas").sample(240)
SMALL_SEARCH = {"hardware": "ascella", "settings": 2, "lowering": "routed", "size": (4, 4), "steps": 10}


@pytest.fixture(scope="module")
def trained():
    model = workflows.new_model(BARS, "QLoad(2), QConv(2, 1), QMerge(2), QDense(bunching=False)")
    workflows.train(model, workflows.split(BARS), Recipe(0, 80, 64, 1))
    return model


def test_noise_agrees_with_the_plain_model(trained):
    rows = {
        (row["error"], row["value"] if row["error"] != "all" else row["chip"]): row
        for row in studies.noise(trained, BARS, limit=60)
    }
    test = workflows.select(trained, BARS, 60).data
    for error, value, visibility in (("indistinguishability", 0.25, 0.25), ("g2", 0, 1), ("mesh_error", 0, 1)):
        p = np.array([reference.probabilities(trained, image, visibility) for image in test.images])
        right = trained.readout(torch.from_numpy(p).float()).argmax(1).numpy() == test.targets(trained.class_names)
        assert rows[error, value]["accuracy"] == pytest.approx(right.mean())
    for g2 in (0.01, 0.2):
        with workflows.running_on(trained, VirtualChip(Hardware(name="own", modes=24, noise=Noise(g2=g2)))):
            assert rows["g2", g2]["accuracy"] == workflows.score(trained, test).accuracy
    erring, right = Hardware(name="own", modes=24, noise=Noise(mesh_error=0.35)), []
    for seed in np.random.SeedSequence(0).generate_state(8).tolist():
        with workflows.running_on(trained, VirtualChip(erring, seed=seed)):
            right.append(logits(trained, test.batch()).argmax(1).numpy() == test.targets(trained.class_names))
    assert rows["mesh_error", 0.35]["accuracy"] == pytest.approx(np.mean(right))
    assert rows["mesh_error", 0.35]["spread"] > 0
    assert {row["chip"] for row in rows.values()} == {""}


def test_noise_marks_only_the_chip_that_was_asked_for(trained):
    table = studies.noise(trained, BARS, "ascella", limit=5)
    assert [(row["error"], row["value"], row["chip"]) for row in table if row["chip"]] == [
        ("indistinguishability", 0.91, "ascella"),
        ("g2", 0.02, "ascella"),
        ("mesh_error", 0.07, "ascella"),
        ("all", None, "ascella"),
    ]
    assert studies.figure("noise", table).get_suptitle() == "Virtual Ascella (routed). The model is not retrained."


def test_samples_cost_what_the_chips_clock_says_and_end_at_its_accuracy(trained):
    chip = load_hardware("belenos")
    chip = chip.model_copy(update={"noise": chip.noise.model_copy(update={"mesh_error": 0.0})})
    table = studies.samples(trained, BARS, chip, limit=60)
    # With so few shots a setting takes its 12.5 s, and a job of 300 s holds 10 images of two settings.
    assert (table[0]["samples"], table[0]["jobs"]) == (100, 6)
    assert table[0]["hours"] == pytest.approx((120 * 12.5 + 6 * 8) / 3600, rel=0.01)
    assert table[-1]["jobs"] > table[0]["jobs"]
    with workflows.running_on(trained, VirtualChip(chip, seed=0)):
        unlimited = workflows.score(trained, workflows.select(trained, BARS, 60).data).accuracy
    assert table[0]["spread"] > table[-1]["spread"]
    assert table[-1]["accuracy"] == pytest.approx(unlimited, abs=1 / 60)


def test_a_seed_is_the_run_that_train_gives():
    table = studies.seeds(seeded((4, 4), 2), BARS, runs=2, steps=20, seed=5)
    parts, model = workflows.split(BARS, 5, validation=0.2), workflows.new_model(BARS, seed=6)
    history = workflows.train(model, parts, Recipe.choose(model, len(parts.train), 6, steps=20))
    own = [row for row in table if row["seed"] == 6]
    assert [row["validation_loss"] for row in own] == [point.loss for point in history.validation]
    assert [row["training_loss"] for row in own] == history.final
    assert own[0]["test_accuracy"] == workflows.score(model, parts.test).accuracy
    assert table[-1]["validation_loss"] != table[len(own) - 1]["validation_loss"]


def test_the_gradient_of_one_splitter_has_the_variance_of_a_sine():
    # Both photons leave by the first mode with chance sin²θ / 2, whose derivative is sin 2θ / 2.
    [row] = studies.gradients(seeded((2, 2), 2, "QDense()"), data.load("custom-bas"), sides=[1], draws=1000)
    assert (row["modes"], row["angles"]) == (2, 1)
    assert row["variance"] == pytest.approx(1 / 8, abs=4 * math.sqrt(1 / 128 / 1000))


def test_gradients_grow_a_wide_conv_and_skip_sides_that_do_not_fit():
    model = seeded((4, 4), 2, "QConv(4, 4, False), QPool(2), QDense()")
    table = studies.gradients(model, BARS, sides=[4, 5, 6], draws=3)
    assert [(row["side"], row["angles"]) for row in table if row["stage"] == "QConv_1"] == [(4, 10), (6, 18)]


def test_gradients_leave_out_a_stage_without_angles():
    model = seeded((4, 4), 2, "QConv(2, 2), QPool(2), QDense(mesh=[])")
    assert [row["stage"] for row in studies.gradients(model, BARS, sides=[4], draws=3)] == ["QConv_1"]


def test_features_are_the_plain_models_chances(trained):
    table = studies.features(trained, BARS, images=2)
    assert {row["label"] for row in table} == {"0", "1"}
    image = BARS.images[BARS.origins.tolist().index(table[0]["image"])]

    def shown(stage):
        found = [row["probability"] for row in table if (row["image"], row["stage"]) == (table[0]["image"], stage)]
        return np.reshape(found, (math.isqrt(len(found)), -1))

    for depth, stage in enumerate(["QLoad", "QConv_1", "QMerge_1"], 1):
        expected = np.einsum("ijij->ij", reference.density(trained, image, depth)).real
        assert shown(stage) == pytest.approx(expected / expected.sum(), abs=1e-5)
    assert shown("input") == pytest.approx(image**2 / np.sum(image**2), abs=1e-6)
    assert shown("QDense")[np.triu_indices(4, 1)] == pytest.approx(reference.probabilities(trained, image), abs=1e-5)


def test_features_show_whole_tiles_before_they_are_loaded():
    image = BARS.subset([0])
    image.images[0] = np.random.default_rng(0).random((4, 4))
    table = studies.features(seeded((4, 4), 2, "QTile(2), QLoad(1), QDense()"), image)
    tiles = image.images[0].reshape(2, 2, 2, 2).swapaxes(1, 2).astype(float)
    u, _, v = np.linalg.svd(tiles)
    norms = np.linalg.norm(tiles, axis=(2, 3), keepdims=True)
    for stage, units in (("QTile", tiles / norms), ("QLoad", u[..., :1] * v[..., :1, :])):
        expected = (units**2 * norms / norms.sum()).swapaxes(1, 2).ravel()
        assert [row["probability"] for row in table if row["stage"] == stage] == pytest.approx(expected, abs=1e-6)


def test_features_show_only_the_classes_of_the_model():
    digits = data.load("digits").sample(100)
    table = studies.features(workflows.new_model(digits.only([3, 7])), digits)
    assert {row["label"] for row in table} == {"3", "7"}


@pytest.mark.parametrize(("name", "settings"), [("belenos", 2), ("ascella", 30)])
def test_every_candidate_fits_its_chip_and_its_budget(name, settings):
    chip = load_hardware(name)
    candidates = for_chip(chip, settings, None, None)
    for size, stages, (_, lowering) in candidates:
        model = QCNNClassifier(size, 2, stages)
        plan = VirtualChip(chip, lowering).plan(model, torch.eye(*size)[None, None])
        assert plan.modes <= chip.modes
        assert plan.settings <= settings
    assert {each.chip.lowering for each in candidates} == {"routed", "folded"} | (
        {"probed"} if settings > 10 else set()
    )
    assert max(each.size[0] for each in candidates if "QTile" not in str(each.stages)) == chip.modes
    assert {"QTile" in str(candidates), "per_click" in str(candidates)} == {settings > 10}


def test_balanced_classes_are_trained_for_and_ranked_by():
    digits = data.load("digits").only([3, 8, 9]).sample(300)
    rare = replace(digits, labels=np.where(digits.labels == "8", "8", "other")).subset(
        (digits.labels != "8") | (np.arange(300) % 4 == 0)
    )
    plain, balanced = (studies.design(rare, **SMALL_SEARCH, class_weight=each) for each in (None, "balanced"))
    scores = [row["validation_balanced_accuracy"] for row in balanced.candidates]
    assert scores == sorted(scores, reverse=True)
    assert "Balanced" in repr(plain.candidates)
    assert balanced.test.confusion_matrix[:, 0].sum() > plain.test.confusion_matrix[:, 0].sum()
    with pytest.raises(QCNNError, match="`class_weight` must be"):
        studies.design(rare, class_weight="equal")


def test_the_test_images_play_no_part_in_the_choice():
    found = studies.design(BARS, **SMALL_SEARCH)
    flipped = replace(BARS, labels=np.where(BARS.test, np.where(BARS.labels == "0", "1", "0"), BARS.labels))
    other = studies.design(flipped, **SMALL_SEARCH)
    assert other.candidates == found.candidates
    assert other.test.accuracy == pytest.approx(1 - found.test.accuracy)
    accuracies = [row["validation_accuracy"] for row in found.candidates]
    assert accuracies == sorted(accuracies, reverse=True)
    assert found.candidates[0]["stages"] == ", ".join(stage.short() for stage in found.model.stages)
    assert isinstance(found.model.backend, Simulator)
    shown = repr(found.candidates).splitlines()
    assert shown[1].startswith(f"{accuracies[0]:.1%}")


def test_an_interruption_loses_no_finished_run(tmp_path, monkeypatch):
    def stop(done, total):
        if done == 3:
            raise KeyboardInterrupt

    options = {"sides": [2, 4, 6, 8], "draws": 3, "keep": tmp_path / "runs"}
    model, ran, named = seeded((4, 4), 2), [], runs._named
    images = data.load("custom-bas")
    with pytest.raises(KeyboardInterrupt):
        studies.gradients(model, images, **options, progress=stop)
    monkeypatch.setattr(runs, "_named", lambda *run: ran.append(run) or named(*run))
    resumed = studies.gradients(model, images, **options)
    assert len(ran) == 1
    assert resumed == studies.gradients(model, images, **options | {"keep": None})
    assert resumed != studies.gradients(model, images, **options, seed=1)
    (tmp_path / "runs").write_text("my notes")
    with pytest.raises(QCNNError, match="not a record of finished runs"):
        studies.gradients(model, images, **options)


def test_two_dask_workers_give_the_one_process_result(forks):
    from dask.distributed import Client

    alone = studies.design(BARS, **SMALL_SEARCH)
    cluster = Client(n_workers=2, threads_per_worker=2, host="127.0.0.1", dashboard_address=None)
    with cluster, joblib.parallel_config(backend="dask"):
        spread = studies.design(BARS, **SMALL_SEARCH)
        assert all(cluster.run(lambda dask_worker: dask_worker.state.executed_count).values())
    assert spread.candidates == alone.candidates
    assert spread.model.angles() == alone.model.angles()
    assert (spread.frozen, spread.test_on_chip.accuracy) == (alone.frozen, alone.test_on_chip.accuracy)


@pytest.mark.pictures
def test_the_commands(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    found = run("design digits --classes 0,1,7 --hardware ascella --settings 1 --size 6 --steps 10 --out m --workers 1")
    assert {row["settings"] for row in found["candidates"]} == {1}
    assert found["logistic_regression_accuracy"] > 0.95
    again = run("evaluate m digits --classes 0,1,7")
    assert (again["accuracy"], again["held_out"], again["images"]) == (
        found["test_accuracy"],
        True,
        found["test_images"],
    )
    assert run("evaluate m digits --classes 0,1,7 --hardware ascella")["accuracy"] == found["chip_accuracy"]

    line = "study samples m digits --classes 0,1,7 --limit 20 --out figures --workers 1"
    table = run(line)["table"]
    with Path("figures/samples.csv").open() as file:
        assert [float(row["accuracy"]) for row in csv.DictReader(file)] == [row["accuracy"] for row in table]
    assert Path("figures/samples.pdf").read_bytes().startswith(b"%PDF")
    assert sorted(path.name for path in tmp_path.rglob("*.*")) == ["samples.csv", "samples.pdf", "samples.png"]
    assert "already exists" in refused(line)
    wide = seeded((6, 6), 10)
    wide.resample = True
    wide.save("wide")
    assert "does not use --runs" in refused("study noise m digits --runs 3 --out figures")
    assert "The study must be ablation" in refused("study nois m digits --out figures")
    assert "--settings is for a chip" in refused("design bas --settings 2 --out other")
    assert "already exists" in refused("design bas --out m")
    assert "needs 18 modes" in refused("study noise wide digits --hardware ascella --out figures")
    repeated = run(
        "study seeds m digits --runs 2 --steps 2 --out figures --workers 1"
    )  # It keeps to the three classes.
    assert repeated["chip_accuracy"] == pytest.approx(np.mean([row["chip_accuracy"] for row in repeated["table"]]))
    assert "No candidate fits" in refused("design bas --hardware ascella --lowering routed --size 64 --out other")


def test_a_colour_model_is_not_passed_off_as_running_on_a_chip():
    model, colour = QCNNClassifier((4, 4), 2, channels=3), data.load("bas", colour=True)
    assert {(row["error"], row["lowering"]) for row in studies.noise(model, colour, limit=5)} == {
        ("indistinguishability", "simulator")
    }
    for study in (studies.noise, studies.samples):
        with pytest.raises(QCNNError, match="two photons"):
            study(model, colour, "belenos")


def test_a_table_shows_its_first_rows_and_keeps_text_as_text():
    table = Table({"chip": "<b>", "step": step, "loss": 1 / 3 + step, "note": None} for step in range(1000))
    lines = repr(table).splitlines()
    assert lines[:2] == ["step  loss", "0     0.3333"]
    assert lines[-2:] == ["In every row: chip <b>.", "These are the first 25 of 1,000 rows."]
    page = ElementTree.fromstring(f"<div>{table._repr_html_()}</div>")
    assert [cell.text for cell in page.iter("td")][:4] == ["0", "0.3333", "1", "1.333"]
    assert page.findtext("p") == "In every row: chip <b>."


def test_gradients_need_no_labels(trained):
    images = BARS.sample(3)
    bare, labelled = (
        studies.gradients(trained, each, sides=[4], draws=3) for each in (replace(images, labels=None), images)
    )
    assert bare == labelled


def test_seeds_do_not_depend_on_which_images_the_given_model_has_seen():
    model = seeded((4, 4), 2, "QDense()")
    table = studies.seeds(model, BARS, runs=2, steps=2)
    model.seen = np.unique(data.fingerprints(BARS.images))
    assert studies.seeds(model, BARS, runs=2, steps=2) == table
    assert len(model.seen) == len(BARS)


def test_seeds_refuse_a_model_that_they_would_build_as_another():
    deep, frozen = seeded((4, 4), 2), seeded((4, 4), 2)
    deep.layers.Readout = torch.nn.Sequential(deep.layers.Readout, torch.nn.ReLU(), torch.nn.Linear(2, 2))
    frozen.layers.QDense.requires_grad_(False)
    for model in (deep, frozen):
        with pytest.raises(QCNNError, match="fit_seeds"):
            studies.seeds(model, BARS, runs=2, steps=2)


def test_the_search_keeps_a_signal_a_line(tmp_path):
    np.savez(tmp_path / "signals.npz", x=np.random.default_rng(0).random((30, 13)), y=np.arange(30) % 2)
    found = run(f"design {tmp_path}/signals.npz --shape 1x13 --steps 1 --workers 1 --out {tmp_path}/model")
    assert {row["size"] for row in found["candidates"]} == {"1×12"}
    assert run(f"evaluate {tmp_path}/model {tmp_path}/signals.npz")["held_out"]
    assert {each.size[0] for each in for_chip(load_hardware("ascella"), 2, None, None, (1, 13))} == {1}


@pytest.mark.parametrize(("settings", "expected"), [(1, [(12, 12)]), (4, [(12, 12), (24, 24)])])
def test_the_search_tries_phases_on_images(settings, expected):
    found = for_chip(load_hardware("ascella"), settings, None, None)
    assert [each.size for each in found if "QPhase" in str(each.stages)] == expected
    assert "QPhase" in str(for_simulator(None, 3))


def test_the_search_writes_a_table_as_phases_and_every_study_takes_the_winner(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = np.column_stack([np.random.default_rng(0).random((40, 3)), np.arange(40) % 2])
    np.savetxt("rows.csv", rows, "%g", ",", header="a,b,c,label", comments="")
    found = run("design rows.csv --hardware ascella --steps 1 --workers 1 --out model")["candidates"]
    assert [(row["size"], row["stages"][:9]) for row in found] == [("1×3", "QPhase(12")] * 3
    model, table = QCNNClassifier.load("model"), data.load("rows.csv")
    assert model.columns == ["a", "b", "c"]
    assert run("evaluate model rows.csv")["held_out"]
    assert {row["stage"] for row in studies.features(model, table)} == {"input", "QDense"}
    assert {row["stage"] for row in studies.gradients(model, table, sides=[4], draws=2)} == {"QPhase", "QDense"}
    assert studies.samples(model, table, limit=2)[0]["jobs"] == 1
