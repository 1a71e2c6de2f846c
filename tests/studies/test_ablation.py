import csv
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from networks import seeded
from running import refused, run

from qcnn_photonic import QCNNError, data, studies, workflows
from qcnn_photonic.backends import Simulator, load_hardware
from qcnn_photonic.presets import preset
from qcnn_photonic.studies import baselines
from qcnn_photonic.studies.ablation_study import photonic_variants
from qcnn_photonic.studies.baselines import host_features
from qcnn_photonic.studies.paired import fold
from qcnn_photonic.studies.trials import Trial
from qcnn_photonic.training import Recipe

DIGITS = data.load("digits", size=(4, 4)).only([0, 1, 7]).sample(100)


def variants_of(model, hardware=None, lowering=None):
    return photonic_variants(Trial(model, 0), hardware, lowering)


def written(variants):
    return {
        name: each if isinstance(each, str) else ", ".join(stage.short() for stage in each.like.program.stages)
        for name, each in variants.items()
    }


def test_five_folds_test_every_image_once_and_never_train_on_it():
    folds = [(parts.train, parts.test) for parts in (fold(DIGITS, 3, run, None) for run in range(6))]
    assert sorted(np.concatenate([test.origins for _, test in folds[:5]])) == sorted(DIGITS.origins)
    assert all(sorted([*train.origins, *test.origins]) == sorted(DIGITS.origins) for train, test in folds)
    assert all(set(np.unique(test.labels, return_counts=True)[1]) <= {6, 7} for _, test in folds)
    assert set(folds[5][1].origins) != set(folds[0][1].origins)
    assert fold(DIGITS.subset(slice(None, None, -1)), 3, 0, None).test.origins.tolist() == folds[0][1].origins.tolist()
    fixed = replace(DIGITS, test=np.arange(100) < 30)
    assert {frozenset(fold(fixed, 3, run, None).test.origins) for run in (0, 1)} == {frozenset(DIGITS.origins[:30])}


def test_each_variant_lacks_one_thing():
    model = seeded((4, 4), 2, "QConv(2, 2), QPool(2), QDense(per_click=True)")
    variants = written(variants_of(model))
    assert [variants[name] for name in ("no conv", "no pool", "no injection", "one mesh")] == [
        "QPool(2), QDense(per_click=True)",
        "QConv(2, 2), QDense()",
        "QConv(2, 2), QPool(2, inject=False), QDense()",
        "QConv(2, 2), QPool(2), QDense()",
    ]


def test_a_variant_that_cannot_apply_has_its_reason():
    paper = written(variants_of(preset("paper-4x4")))
    assert "nothing would be left to train" in paper["frozen"]
    assert "written for the modes" in paper["no pool"]
    folded = seeded((12, 12), 2, "QLoad(1), QMerge(2), QDense(bunching=False)")
    too_wide = "It does not fit the chip. The folded circuit needs 24 modes, and ascella has 12."
    assert variants_of(folded, "ascella", "folded")["no pool"] == too_wide
    with pytest.raises(QCNNError, match="modes"):
        variants_of(folded, "ascella", "routed")


def test_distinguishable_photons_keep_the_chips_other_errors():
    variant = variants_of(preset("ascella"))["distinguishable"]
    noise = load_hardware("ascella").noise.model_copy(update={"indistinguishability": 0})
    assert variant.untrained().backend.hardware.noise == noise


def test_frozen_angles_are_random_and_stay():
    like, parts = workflows.new_model(DIGITS), workflows.split(DIGITS)
    short, longer, other = (Trial(like, *how, frozen=True).trained(parts)[0] for how in ((0, 1), (0, 5), (1, 1)))
    assert short.angles() == longer.angles() != other.angles()
    assert not torch.equal(short.layers.Readout.weight, longer.layers.Readout.weight)


def test_the_host_has_each_tiles_singular_vectors_and_weights():
    images = data.load("digits").sample(20)
    images.images[0, :4, :4] = 0
    model = seeded((8, 8), 10, "QTile(4), QLoad(1), QDense(bunching=False)")
    tiles = images.images.reshape(20, 2, 4, 2, 4).swapaxes(2, 3).reshape(20, 4, 4, 4)
    norms = np.linalg.norm(tiles, axis=(2, 3))
    shares, (u, _, v) = norms / norms.sum(1, keepdims=True), np.linalg.svd(tiles)
    for lowering in ("routed", "folded"):
        model.trained_for = workflows.choose_chip(model, "ascella", lowering)
        weights, *loaded = np.split(host_features(model, images, images)[1], [4, 20], 1)
        assert weights == pytest.approx(shares, abs=1e-5)
        for found, vectors in zip(loaded, (u[..., 0], v[:, :, 0]), strict=True):
            found = found.reshape(20, 4, 4)
            # These vectors have no negative entry, so one sign must serve all the images.
            assert found * np.sign(found.sum((0, 2), keepdims=True)) == pytest.approx(
                np.abs(vectors) * np.sqrt(shares)[..., None], abs=1e-4
            )


def test_the_rows_are_the_runs_that_train_gives(monkeypatch):
    monkeypatch.setattr(baselines, "MOST_FOR_KERNEL", 50)
    stages = "QConv(2, 2), QPool(2), QDense()"
    rows = {row["variant"]: row for row in studies.ablation(workflows.new_model(DIGITS), DIGITS, runs=2, steps=8)}
    for name, own, visibility in (("model", stages, 1), ("distinguishable", stages, 0), ("no conv", stages[13:], 1)):
        accuracies = []
        for seed in range(2):
            parts, model = fold(DIGITS, 0, seed, None), workflows.new_model(DIGITS, own, seed)
            model.backend = Simulator(visibility)
            workflows.train(model, parts, Recipe.choose(model, 80, seed, steps=8))
            accuracies.append(workflows.score(model, parts.test).accuracy)
        assert rows[name]["accuracy"] == pytest.approx(np.mean(accuracies))
    assert rows["linear"]["difference"] == pytest.approx(rows["linear"]["accuracy"] - rows["model"]["accuracy"])
    assert [rows[name]["parameters"] for name in ("model", "frozen", "linear")] == [41, 33, 51]
    assert rows["quadratic"]["note"] == "It was trained on 50 of the 80 training images."


def two_classes(factor):
    y = np.arange(120) % 2
    x = (np.random.default_rng(0).random((120, 2, 2)) + 1) * np.where(y, factor, 1)[:, None, None]
    return data.Dataset(x.astype(np.float32), y.astype(str), np.arange(120).astype(str))


def test_every_baseline_gets_the_models_input():
    # The class is the image's brightness, which its unit amplitudes do not hold.
    images = two_classes(3)
    table = studies.ablation(seeded((2, 2), 2, "QDense()"), images, runs=2, steps=3)
    assert max(row["accuracy"] or 0 for row in table) < 0.8
    assert "each image, with the common image dimmed to 75% of the light, at unit norm." in table[0]["note"]
    like, parts = workflows.new_model(images, "QDense()"), fold(images, 0, 0, None)
    task = baselines.Task.of(Trial(like, 0), parts).as_input_of(like)
    for frozen in (False, True):
        model, _ = Trial(like, 0, 1, frozen=frozen).trained(parts)
        assert model.common_image is not None
        np.testing.assert_array_equal(task.test.batch(), model.prepared(parts.test.batch()))


def test_it_finds_what_the_photons_cannot_see():
    # The class is the image's sign, which no count shows.
    table = studies.ablation(seeded((2, 2), 2, "QLoad(1), QDense()"), two_classes(-1), steps=3)
    rows = {row["variant"]: row for row in table}
    assert [rows[name]["verdict"] for name in ("linear", "host only")] == ["better", "cannot tell"]
    said = dict(zip([name for name in rows if rows[name]["verdict"]], studies.sentences(table), strict=True))
    assert said["linear"].startswith('The model loses to logistic regression: "linear" scores 100.0%')
    assert said["host only"].startswith("These runs cannot tell whether the photonic circuit helps")
    assert rows["no conv"]["note"] == "The model has no QConv."
    shown = repr(table).splitlines()
    assert [line.split("  ")[0] for line in shown[1:9]] == ["model", *said]
    even = type(table)(row | {"balanced_accuracy": row["accuracy"]} for row in table)
    assert ("Balanced" in repr(even), "Balanced" in studies.latex(even)) == (False, True)


def test_the_model_row_says_what_the_host_computes_and_whether_the_study_was_cut_short():
    model = workflows.new_model(DIGITS)
    model.common_light = 1
    table = studies.ablation(model, DIGITS, "belenos", "probed", runs=2, steps=2)
    assert table[0]["note"] == (
        "Every variant and baseline gets the same input: each image, at unit norm. "
        "The host computes every stage before the dense one. Training took 2 of the usual 1,000 steps, so longer "
        "training may differ. With fewer than 5 runs, the widths of the intervals are erratic."
    )


@pytest.mark.pictures
def test_the_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = workflows.new_model(DIGITS, "QLoad(1), QDense(bunching=False)")
    chip = load_hardware("ascella").model_copy(update={"name": r"my_chip \input{x} 5%"})
    model.resample, model.trained_for = True, workflows.choose_chip(model, chip)
    model.save("m")
    table = run("study ablation m digits --runs 2 --steps 2 --limit 20 --workers 1 --out out")["table"]
    assert sorted(path.suffix for path in Path("out").iterdir()) == [".csv", ".pdf", ".png", ".tex"]
    method = [table[0][name] for name in ("scored_on", "images", "settings", "steps")]
    assert method == [f"virtual {chip.name} (routed)", 40, 1, 2]
    with Path("out/ablation.csv").open() as file:
        assert [row["variant"] for row in csv.DictReader(file)] == [row["variant"] for row in table]
    latex = Path("out/ablation.tex").read_text()
    assert r"virtual my\_chip \textbackslash{}input\{x\} 5\%" in latex
    assert r"QLoad(1), QDense(bunching=False) at 4$\times$4, for digits," in latex
    assert "Training took 2 of the usual" in latex
    assert "pool" not in latex
    assert "MLP: a classical network" in latex
    assert "CNN: a small CNN." in latex
    assert f"model & {table[0]['parameters']} & 1 & {100 * table[0]['accuracy']:.1f} &" in latex
    assert "already exists" in refused("study ablation m digits --out out")
    assert "two classes or more" in refused("study ablation m digits --classes 7 --out other")
    assert "does not use --class-weight" in refused("study noise m digits --class-weight balanced --out out")


def test_phases_keep_their_start_when_frozen_and_meet_fourier_features():
    # Two rings, in columns of unlike units: no line parts them, but a few waves do.
    x = np.random.default_rng(0).normal(size=(300, 1, 2))
    y = np.square(x).sum((1, 2)) > 1.4
    rows = (x * [1e-3, 1e3] + [0, 1e4]).astype(np.float32)
    rings = data.Dataset(rows, y.astype(str), np.arange(300).astype(str), columns=("a", "b"))
    like = workflows.new_model(rings, "QPhase(6, passes=2), QDense(bunching=False)")
    table = {row["variant"]: row for row in studies.ablation(like, rings, runs=2, steps=5)}
    assert table["linear"]["accuracy"] < 0.7 < 0.9 < min(table[name]["accuracy"] for name in ("fourier", "quadratic"))
    # Each has a weight for each feature and a bias: 15 pairs of outputs, or a weight and two complex states.
    assert [table[name]["parameters"] for name in ("fourier", "host only")] == [15 + 1, 1 + 2 * 6 * 2 + 1]
    assert "each row, centred and scaled by the training data." in table["model"]["note"]
    assert len(studies.sentences(list(table.values()))) == 8
    frozen, _ = Trial(like, 0, 2, frozen=True).trained(workflows.split(rings))
    assert frozen.angles() == Trial(like, 0).untrained().angles()
    assert frozen.layers.QPhase.spread.tolist() == pytest.approx([1e-3, 1e3], rel=0.2)
