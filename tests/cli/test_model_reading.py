"""How a model's later files are read, and what `predict` says of them."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
import torch
from running import QUICK, invoke, refused, run

from qcnn_photonic import QCNNClassifier, data, workflows
from qcnn_photonic.training import Recipe

RANDOM = np.random.default_rng(0).random((40, 400))
Y = np.arange(40) % 2


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save_model(source, stages="QDense()", **options):
    """Train for two steps as `train` would, but without its charts."""
    images = data.load(source, **options)
    model = workflows.new_model(images, stages)
    workflows.train(model, workflows.split(images), Recipe(seed=0, steps=2, batch=8, restarts=1))
    model.resample = "size" in options
    model.save("model")


def confidences(arguments):
    return [row["confidence"] for row in run(f"predict model {arguments}")["predictions"]]


def test_train_says_what_it_read_and_predict_what_it_left_out():
    np.savez("d.npz", x=RANDOM[:, :16], y=Y, weights=Y)
    result = invoke(f"train d.npz --out model --json {QUICK}")
    assert "Read 40 grey images of 4×4, in 2 classes: '0', '1'.\nLeft out arrays: 'weights'.\n" in result.stderr
    assert json.loads(result.stdout)["read"] == {
        "kind": "images",
        "inputs": 40,
        "shape": [4, 4],
        "columns": None,
        "classes": ["0", "1"],
        "left_out": {"arrays": ["weights"]},
    }
    assert "Left out arrays: 'weights'." in invoke("predict model d.npz").stderr


@pytest.mark.parametrize("count", [256, 400])
def test_a_model_of_signals_does_not_fold_longer_rows(count):
    np.savez("signals.npz", x=RANDOM[:, :200], y=Y)
    save_model("signals.npz", shape=(1, 200), size=(1, 10))
    np.savez("longer.npz", x=RANDOM[:, :count], y=Y)
    assert f"--shape 1x{count}" in refused("evaluate model longer.npz")
    assert run(f"evaluate model longer.npz --shape 1x{count}")["images"] > 0


@pytest.mark.parametrize(("shape", "column", "header"), [((4, 6), 0, False), ((1, 15), 15, False), ((2, 4), 3, True)])
def test_a_model_remembers_its_label_column(shape, column, header):
    pixels = RANDOM[:, : shape[0] * shape[1]]
    names = [*"abc", "Ziffer", *"defgh"] if header else []
    np.savetxt("labelled.csv", np.insert(pixels, column, Y, 1), delimiter=",", header=",".join(names), comments="")
    np.savetxt("bare.csv", pixels, delimiter=",")
    np.save("pixels.npy", pixels.reshape(40, *shape))
    save_model("labelled.csv", label="Ziffer" if header else column + 1, shape=shape, size=shape)
    assert confidences("labelled.csv") == confidences("bare.csv") == confidences("pixels.npy")
    assert run("evaluate model labelled.csv")["held_out"]


def test_a_model_of_a_table_finds_its_columns_by_name():
    np.savetxt("own.csv", np.c_[RANDOM[:, :3], Y], delimiter=",", header="a,b,c,label", comments="")
    np.savetxt("other.csv", RANDOM[:, [2, 9, 0, 1]], delimiter=",", header="C,extra,a,b", comments="")
    np.save("images.npy", RANDOM.reshape(40, 20, 20))
    save_model("own.csv", stages=None)
    assert confidences("own.csv") == confidences("other.csv") == confidences("other.csv --size 1x3")
    assert "takes a table of 3 columns" in refused("predict model images.npy")


@pytest.mark.parametrize(("options", "side"), [("--preset belenos", 12), ("--size 8", 8)])
def test_a_signal_is_not_stretched_to_a_square(options, side):
    np.savez("signals.npz", x=RANDOM[:, :200], y=Y)
    message = refused(f"train signals.npz --shape 1x200 {options} --out model")
    assert f"--size 1x{side} and --stages 'QDense(bunching=False)'" in message


def test_the_advice_for_a_signal_gives_a_model_for_the_chip():
    np.savez("signals.npz", x=RANDOM[:, :200], y=Y)
    advice = "--size 1x12 --stages 'QDense(bunching=False)' --hardware belenos"
    trained = run(f"train signals.npz --shape 1x200 {advice} --out model --steps 2 --restarts 1")
    assert trained["chip_lowering"] != "simulator"


@pytest.mark.parametrize("first", [False, True], ids=["pixel by pixel", "plane by plane"])
def test_colour_rows_in_the_other_order_get_a_message(first):
    waves = np.sin(np.add.outer(np.arange(4), np.arange(6))[None, :, :, None] / 3 + 6 * RANDOM[:, None, None, :3]) + 2
    orders = [(waves, (4, 6, 3)), (np.moveaxis(waves, 3, 1), (3, 4, 6))]
    (own, own_shape), (other, other_shape) = orders[::-1] if first else orders
    np.savez("own.npz", x=own.reshape(40, -1), y=Y)
    np.savez("other.npz", x=other.reshape(40, -1), y=Y)
    save_model("own.npz", "QPool(2), QDense()", shape=own_shape, colour=True)
    option = f"--shape {'x'.join(map(str, other_shape))}"
    assert f"look like pictures with {option}" in refused("predict model other.npz")
    assert confidences(f"other.npz {option}") == confidences("own.npz")


@pytest.mark.parametrize("side", [4, 8])
def test_the_papers_presets_resample(side):
    np.savez("large.npz", x=RANDOM.reshape(40, 20, 20), y=Y)
    run(f"train large.npz --preset paper-{side}x{side} --out model --steps 2 --restarts 1")
    assert run("evaluate model large.npz")["images"] == 8


@pytest.mark.parametrize("names", [["no", "yes"], ["class", "=a", "image"]])
def test_predict_gives_every_probability(names):
    model = QCNNClassifier((4, 4), len(names))
    model.class_names = names
    model.save("model")
    np.save("x.npy", x := RANDOM[:5, :16].reshape(5, 1, 4, 4))
    expected = model(torch.tensor(x)).softmax(1).detach().numpy()
    found = run("predict model x.npy --out table.csv")["predictions"]
    np.testing.assert_allclose([[row["probabilities"][name] for name in names] for row in found], expected, atol=1e-6)
    rows = csv.DictReader(Path("table.csv").read_text("utf-8-sig").splitlines())
    np.testing.assert_allclose([[float(row[f"p({name})"]) for name in names] for row in rows], expected, atol=1e-6)


@pytest.mark.parametrize("shape", [(4, 4), (1, 16)])
def test_predict_gives_the_value_of_a_single_output(shape):
    model = QCNNClassifier(shape, 1, "QDense()")
    model.save("model")
    np.save("x.npy", x := RANDOM[:5, :16].reshape(5, 1, *shape))
    found = run("predict model x.npy")["predictions"]
    assert set(found[0]) == {"image", "value"}
    assert [row["value"] for row in found] == pytest.approx(model(torch.tensor(x))[:, 0].tolist(), abs=1e-5)


@pytest.mark.parametrize("counts", [(90, 10), (10, 20, 70)])
def test_balanced_classes_are_equally_likely_where_the_images_say_nothing(counts):
    np.savez("same.npz", x=np.tile(RANDOM[0, :4].reshape(2, 2), (100, 1, 1)), y=np.repeat(range(len(counts)), counts))
    run("train same.npz --class-weight balanced --stages 'QDense()' --out model --steps 150 --restarts 1")
    chances = run("predict model same.npz")["predictions"][0]["probabilities"]
    assert list(chances.values()) == pytest.approx([1 / len(counts)] * len(counts), abs=0.01)
    assert '--class-weight must be "balanced"' in refused(f"train same.npz --class-weight even --out other {QUICK}")


def test_a_model_of_phases_is_exported_without_data_whatever_its_units():
    np.savez("table.npz", x=5000 + RANDOM[:, :3] * [1, 10, 100], y=Y)
    save_model("table.npz", "QPhase(4), QDense()")
    assert run("export model --out circuit")["built_in_example"]
    assert "probed" not in invoke("info model").stdout
