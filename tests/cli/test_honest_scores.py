"""Only true copies are left out of a score, and only the test part of a model's own data is called held out."""

import base64
import json
from pathlib import Path

import numpy as np
import pytest
import torch
from running import invoke, run

from qcnn_photonic import QCNNClassifier, data, workflows
from qcnn_photonic.cli.messages import NOT_HELD_OUT
from qcnn_photonic.data.identity import coarse_fingerprints
from qcnn_photonic.training import Recipe

DIGITS = data.load("digits")
X, Y = DIGITS.images, DIGITS.labels
BRIEFLY = Recipe(seed=0, steps=2, batch=8, restarts=1)


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def trained():
    """A model of the digits, also saved as "model", and the mask of its 359 test images."""
    model, parts = workflows.new_model(DIGITS), workflows.split(DIGITS)
    workflows.train(model, parts, BRIEFLY)
    model.save("model")
    return model, np.isin(DIGITS.origins, parts.test.origins)


def spectra(rng, labels, noise):
    """One line, with a second one in class 1 whose height varies."""
    axis = np.linspace(0, 1, 64)
    heights = labels[:, None] * rng.uniform(0.1, 0.5, (len(labels), 1))
    lines = np.exp(-(((axis - 0.3) / 0.05) ** 2)) + heights * np.exp(-(((axis - 0.7) / 0.05) ** 2))
    return (0.1 + lines + rng.normal(0, noise, lines.shape))[:, None]


def photos(rng, labels, noise):
    """One part in 8 bits. Each photo has a pixel of its own that is off by `noise` levels, and class 1 has a defect."""
    images = np.tile(rng.uniform(20, 250, (32, 32)), (len(labels), 1, 1))
    images.reshape(len(labels), -1)[np.arange(len(labels)), np.arange(len(labels))] += noise
    images[np.flatnonzero(labels), rng.integers(32, size=labels.sum()), 3] = 0
    return np.rint(images)


@pytest.mark.parametrize(
    ("make", "noise", "rare", "scale"),
    [(spectra, 1e-4, 0.5, 1), (spectra, 1e-5, 0.1, -1e-9), (photos, 1, 0.3, 1), (photos, -1, 0.05, 1e4)],
)
def test_independent_images_are_all_scored_however_alike_they_are(make, noise, rare, scale):
    rng, labels = np.random.default_rng(0), (np.arange(800) < 800 * rare).astype(int)
    images = (scale * make(rng, labels, noise)).astype(np.float32)
    assert len(np.unique(images, axis=0)) == 800
    source, other = (data.Dataset(images[at::2], labels[at::2].astype(str), np.arange(400)) for at in (0, 1))
    model = workflows.new_model(source, "QPool(2), QPool(2), QDense()" if make is photos else "QDense(bunching=False)")
    workflows.train(model, parts := workflows.split(source, model=model), BRIEFLY)
    own, new = workflows.select(model, source), workflows.select(model, other)
    assert (len(parts.test), parts.left_out, parts.unseen) == (80, 0, True)
    assert own.data.origins.tolist() == parts.test.origins.tolist()
    assert (own.held_out, new.held_out, len(new.data), new.likely_copies) == (True, False, 400, 0)


@pytest.mark.parametrize("options", ["", "--limit 20 --validation 0.2"])
def test_train_and_evaluate_leave_out_the_same_true_copies_and_say_so(options):
    x = np.random.default_rng(0).random((100, 4, 4))
    np.savez("own.npz", x_train=x[:60], y_train=np.arange(60) % 2, x_test=x[30:] * 255, y_test=np.arange(70) % 2)
    said = invoke(f"train own.npz --out model --steps 2 --restarts 1 {options}").stdout
    scored = run("evaluate model own.npz")
    assert (scored["images"], scored["left_out"], scored["held_out"]) == (40, 30, True)
    assert scored["notes"] == ["Left out 30 copies of training images."]
    assert scored["notes"][0] in said
    assert f"{scored['accuracy']:.2%}" in said
    assert "40 held-out images" in said


def test_train_and_evaluate_give_one_score_on_a_chip_whatever_the_order_of_the_rows():
    np.savez("reversed.npz", x=X[::-1], y=Y[::-1])
    trained = run("train digits --preset ascella --steps 20 --restarts 1 --out model")
    scored = run("evaluate model reversed.npz --hardware ascella")
    assert (scored["accuracy"], scored["samples"]) == (trained["chip_accuracy"], trained["chip_samples"])


def test_rows_of_a_table_that_differ_only_in_scale_are_no_copies():
    sizes = np.arange(1, 101, dtype=np.float32)
    table = data.Dataset(sizes[:, None, None] * np.float32([1, 2]), (sizes > 50).astype(str), sizes, columns=("a", "b"))
    model, parts = workflows.new_model(table), workflows.split(table)
    workflows.train(model, parts, BRIEFLY)
    assert (len(parts.test), parts.left_out, len(workflows.select(model, table).data)) == (20, 0, 20)


@pytest.mark.parametrize("alter", [lambda x: (x / 16).round(3), lambda x: x + 0.01], ids=["rounded", "lighter"])
def test_altered_copies_are_scored_and_never_called_held_out(trained, alter):
    np.savez("mixed.npz", x=np.concatenate([X[:100], alter(X[100:])]), y=Y)
    scored = run("evaluate model mixed.npz")
    assert (scored["left_out"], scored["held_out"]) == ((~trained[1][:100]).sum(), False)
    assert scored["notes"][-1] == NOT_HELD_OUT
    said = invoke("train mixed.npz --init model --out tuned --steps 2").stdout
    assert NOT_HELD_OUT in said
    assert "held-out image" not in said
    assert not run("evaluate tuned mixed.npz")["held_out"]


def test_a_start_from_a_loop_of_ones_own_may_have_met_any_image():
    model = QCNNClassifier((8, 8), 10)
    model(torch.from_numpy(X[:50, None])).logsumexp(1).sum().backward()
    torch.optim.Adam(model.parameters()).step()
    assert not workflows.split(DIGITS, model=model).unseen
    model.seen = np.unique(model.fingerprints(X[:50]))
    selection = workflows.select(model.double(), DIGITS)
    assert (selection.left_out, selection.held_out) == (50, False)


def test_a_version_1_model_knows_only_the_test_part_of_its_own_data():
    old = Path(__file__).parents[1] / "fixtures/model-v1.safetensors"
    assert run(f"evaluate {old} custom-bas")["notes"] == [NOT_HELD_OUT]
    bars = data.load("bas")
    np.savez("most.npz", x=bars.images[1:], y=bars.labels[1:])
    for start in (old, "model"):
        assert not run(f"train most.npz --init {start} --out model --steps 2")["test_images_unseen"]


def as_in_release_3(model, test):
    model.seen = np.unique(coarse_fingerprints(X[~test]))
    model.split["images"] = base64.b64encode(coarse_fingerprints(X[test]).astype("<u8").tobytes()).decode()


def test_the_coarse_record_of_an_older_model_counts_likely_copies_and_drops_none(trained):
    as_in_release_3(*trained)
    trained[0].save("old")
    np.savez("most.npz", x=X[:1000] / 16, y=Y[:1000])
    own, other = run("evaluate old digits"), run("evaluate old most.npz")
    assert (own["images"], own["held_out"], own["notes"]) == (359, True, [])
    assert run("evaluate old digits --classes 0,1")["images"] == np.isin(Y[trained[1]], ["0", "1"]).sum()
    assert (other["images"], other["held_out"], other["likely_copies"]) == (1000, False, (~trained[1][:1000]).sum())
    assert f"{other['likely_copies']} likely copies" in other["notes"][0]


@pytest.mark.parametrize("version", [2, 3, 4])
@pytest.mark.parametrize("added", [0, 30])
def test_further_training_on_a_changed_copy_keeps_the_test_images(trained, added, version):
    model, test = trained
    if version < 4:
        as_in_release_3(model, test)
    if version < 3:
        del model.split["images"]
    np.savez("copy.npz", x=np.concatenate([X / 16, X[:added, ::-1]]), y=np.concatenate([Y, Y[:added]]))
    copy = data.load("copy.npz")
    parts = workflows.split(copy, seed=5, model=model)
    kept = np.isin(copy.origins, parts.test.origins)
    assert not kept[: len(X)][~test].any()
    assert kept.sum() == round(len(copy) / 5)
    assert version < 3 or kept[: len(X)].tolist() == test.tolist()
    assert parts.unseen == (version == 4 and not added)


def test_an_export_records_what_evaluate_says_of_its_images():
    run("train bas --stages 'QLoad(1), QDense(bunching=False)' --steps 2 --restarts 1 --out model")
    bars = data.load("bas")
    np.savez("mixed.npz", x=np.concatenate([bars.images[:5], bars.images[5:20] + 0.01]), y=bars.labels[:20])
    for source, held_out in (("bas", True), ("mixed.npz", False)):
        scored = run(f"evaluate model {source} --limit 4")
        run(f"export model --data {source} --limit 4 --hardware ascella --samples 10000 --out lab")
        recorded = json.loads(Path("lab/export.json").read_text())["selection"]
        assert recorded == {key: scored[key] for key in ("held_out", "left_out", "likely_copies")}
        assert recorded["held_out"] == held_out
