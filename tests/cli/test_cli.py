import csv
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from running import QUICK, invoke, refused, run

from qcnn_photonic import QCNNClassifier, data


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.pictures
def test_the_main_job():
    trained = run("train digits --out digits.safetensors")
    assert trained["test_accuracy"] >= 0.93
    assert all(Image.open(picture).width > 300 for picture in trained["pictures"])
    scored = run("evaluate digits.safetensors digits")
    assert (scored["accuracy"], scored["held_out"]) == (trained["test_accuracy"], True)
    assert np.sum(scored["confusion_matrix"]) == trained["test_images"]
    assert "on 20 images, held out" in invoke("evaluate digits.safetensors digits --limit 20").stdout
    assert "built-in example" in invoke("export digits.safetensors --out circuit").stdout
    assert "needs 24 modes" in refused("export digits.safetensors --out chip --hardware ascella")
    assert not Path("chip").exists()


def test_size_is_remembered_and_fine_tuning_keeps_the_split():
    first = run(f"train digits --size 4 --hardware ascella --seed 1 --out a {QUICK}")
    assert first["indistinguishability"] == 0.91
    plan = run("plan a digits --hardware ascella --lowering probed --samples 1000 --gradient shift")
    assert (plan["modes"], plan["settings"], plan["images"]) == (8, 390, first["test_images"])
    chip = "--hardware ascella --lowering probed --samples 100000"
    tuned = run(f"train digits --init a --out b {chip} --gradient spsa --steps 2 --seed 2")
    assert tuned["cost"]["settings"] == 60
    before, after = QCNNClassifier.load("a"), QCNNClassifier.load("b")
    assert before.split == after.split
    assert 0 < (before.layers.QDense.px - after.layers.QDense.px).abs().max() < 0.1
    scored = run(f"evaluate b digits {chip}")
    assert scored["lowering"] == "probed"
    assert scored["accuracy"] == pytest.approx(tuned["test_accuracy"], abs=0.08)


def test_training_only_on_a_sampled_noisy_chip():
    chip = "--hardware ascella --lowering probed --samples 100000"
    run(f"train bas --out model {chip} --gradient spsa --steps 60")
    assert run(f"evaluate model bas {chip}")["accuracy"] >= 0.9


def write_forms(names, shape=(4, 6)):
    """The same labelled images as an archive, a table and folders."""
    x = np.random.default_rng(0).integers(1, 256, (30, *shape), dtype=np.uint8)
    y = np.array(names)[np.arange(30) % len(names)]
    np.savez("set.npz", X=x, Y=y)
    with Path("set.csv").open("w", newline="", encoding="utf-8") as file:
        header = [*(f"p{i}" for i in range(x[0].size)), "Class"]
        csv.writer(file, delimiter=";").writerows([header, *([*a.flat, b] for a, b in zip(x, y, strict=True))])
    for i, (image, name) in enumerate(zip(x, y, strict=True)):
        Path("set", name).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(Path("set", name, f"{i}.png"))


def test_any_form_of_the_data_gives_the_same_model():
    write_forms(["chat", "Bär", "dog"])
    models = []
    for source in ("set.npz", "set.csv --shape 4x6", "set"):
        assert run(f"train {source} --out model {QUICK}")["class_names"] == ["Bär", "chat", "dog"]
        model = QCNNClassifier.load("model")
        assert model.split.pop("label", None) == ("Class" if "csv" in source else None)
        model.save("without-its-label-column")
        models.append(Path("without-its-label-column").read_bytes())
    assert len(set(models)) == 1
    assert run("evaluate model set.csv")["held_out"]
    from_table, from_file = (
        run(f"predict model {source}")["predictions"][0] for source in ("set.csv", "set/chat/0.png")
    )
    assert from_table["class"] == from_file["class"]
    assert from_table["confidence"] == pytest.approx(from_file["confidence"], abs=1e-5)


@pytest.mark.pictures
def test_a_class_folder_whose_name_is_not_utf8():
    write_forms(["cafe", "tea"])
    Path("set/cafe").rename("set/caf\udce9")
    names = run(f"train set --out model {QUICK}")["class_names"]
    assert QCNNClassifier.load("model").class_names == names
    assert len(run("predict model set --out table.csv")["predictions"]) == 30


@pytest.mark.pictures
def test_text_stays_text():
    names = ["=SUM(A1)", "[red]x$\\frac$\x1b]0;t", "@<svg>'\"{__import__}"]
    write_forms(names)
    run(f"train set.npz --out model {QUICK}")
    shown = invoke("evaluate model set.npz").stdout + invoke("predict model set").stdout
    assert "[red]x" in shown
    assert "\x1b" not in shown
    Path("set.npz").rename("=1+1.npz")
    run("predict model =1+1.npz --out table.csv")
    rows = list(csv.reader(Path("table.csv").read_text(encoding="utf-8").splitlines()))
    assert len(rows) == 31
    assert all(row[0].startswith("'=1+1") and row[1][0] in "'[" for row in rows[1:])
    run("export model --out circuit")
    assert sorted(json.loads(Path("circuit/export.json").read_text())["class_names"]) == sorted(names)
    assert not any(
        name in Path("circuit", file).read_text() for name in names for file in ("predict.py", "circuit.svg")
    )


@pytest.mark.parametrize(
    ("line", "victim"),
    [
        (f"train bas --out notes {QUICK}", "notes"),
        (f"train bas --out new {QUICK}", "new.network.png"),
        ("predict model bas --out table.csv", "table.csv"),
        ("export model --out .", "predict.py"),
    ],
)
def test_other_files_are_replaced_only_on_request(line, victim):
    QCNNClassifier((4, 4), 2).save("model")
    Path(victim).write_text("mine")
    assert "--force" in refused(line)
    assert {path.name for path in Path().iterdir()} == {"model", victim}
    assert Path(victim).read_text() == "mine"
    run(f"{line} --force")
    assert Path(victim).read_bytes() != b"mine"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train nothing.npz --out m", "nothing.npz"),
        ("train bas --out m --stages 'QPool(3), QDense()'", "Stage 0"),
        ("train bas --out m --stages 'conv 2'", "Expected stages such as"),
        ("train bas --out m --seed -1", "--seed"),
        ("train bas --out m --gradient spsa", "--lowering"),
        ("train bas --out m --lowering routed --gradient spsa --restarts 2", "no restarts"),
        ("train digits --out m --preset paper-8x8", "two classes"),
        ("train bas --out model/inside", "model"),
        ("evaluate model digits", "--size 4x4"),
        ("evaluate model digits --size 4", "the model's classes"),
        ("evaluate model bas --lowering fast", "adaptive, routed, probed"),
        ("evaluate missing bas", "there is none"),
        ("evaluate model bas --device tpu", "cpu"),
        ("predict model bas --device cuda:99", "cpu"),
        ("train bas --out m --device cuda:99", "cpu"),
        ("train bas --out m --classes 0,7", "Pick classes from"),
        ("train bas --out m --classes 0", "two classes or more"),
        ("train bas --out m --shape 4x4x3x1", "32x32x3"),
        ("train bas --out m --preset belenos --colour", "grey"),
        ("evaluate model bas --colour", "grey"),
        ("info", "one of MODEL"),
        ("info model --stages 'QDense()'", "go with --size"),
        ("plan model --gradient backprop", "shift, spsa or simulator"),
        ("plan model --size 4", "Give DATA"),
        ("plan model --url http://127.0.0.1:1", "--platform"),
        ("export model --out c --data bas --index 600", "0 to 599"),
        ("export model --out model", "Not a directory"),
    ],
)
def test_bad_input_gets_a_message(line, message):
    QCNNClassifier((4, 4), 2).save("model")
    assert message in refused(line)


def test_other_data_is_scored_whole():
    run(f"train bas --out model --preset paper-4x4 {QUICK}")
    scored = run("evaluate model custom-bas")
    assert (scored["held_out"], scored["images"]) == (False, len(data.load("custom-bas")))


@pytest.mark.pictures
def test_a_model_remembers_colour_and_grey_is_announced():
    y = np.arange(60) % 2
    # Red and green of one brightness, so that only colour tells the classes apart.
    x = np.array([[200, 40, 90], [43, 120, 90]])[y, None, None] + np.random.default_rng(0).uniform(0, 30, (60, 4, 4, 3))
    np.savez("cubes.npz", x=x, y=y)
    np.savez("rows.npz", x=x.reshape(60, -1), y=y)
    assert "colour was turned to grey" in invoke(f"train cubes.npz --out grey {QUICK}").stderr
    trained = run(f"train rows.npz --shape 4x4x3 --colour --out colour {QUICK}")
    assert (trained["test_accuracy"], trained["greyed"]) == (1, False)
    scored = run("evaluate colour cubes.npz")
    assert (scored["accuracy"], scored["held_out"]) == (1, True)
    assert [row["class"] for row in run("predict colour cubes.npz")["predictions"]] == list(map(str, y))


def test_classes_are_picked_and_named_and_validation_is_set_aside():
    result = invoke(f"train digits --classes 0,2,4 --size 4 --validation 0.25 --out model {QUICK} --json")
    trained = json.loads(result.stdout)
    assert "3 classes: '0', '2', '4'" in result.stderr
    assert trained["train_images"] == pytest.approx(0.75 * (178 + 177 + 181 - trained["test_images"]), abs=2)
    assert trained["validation_accuracy"] > 0.8
    for options in ("", "--classes 0,2,4"):
        scored = run(f"evaluate model digits {options}")
        assert (scored["accuracy"], scored["images"]) == (trained["test_accuracy"], trained["test_images"])


@pytest.mark.parametrize("allocate", [lambda: torch.empty(2**60, dtype=torch.uint8), lambda: np.empty(2**60, np.uint8)])
def test_memory_that_runs_out_is_told_in_our_words(monkeypatch, allocate):
    monkeypatch.setattr("qcnn_photonic.workflows.training_run.train", lambda *arguments, **options: allocate())
    assert "Out of memory. Use fewer images" in refused("train bas --out model")


def test_info_describes_a_saved_model_or_stages_alone():
    QCNNClassifier((4, 4), 2).save("model")
    found = run("info model --hardware ascella")
    assert found == run("info --size 4 --num-classes 2 --hardware ascella")
    figures = {name: (own["modes"], own["settings"], own["fits"]) for name, own in found["lowerings"].items()}
    assert (figures["routed"], figures["probed"], figures["adaptive"][2]) == ((12, 119, True), (8, 10, True), False)
    assert found["parameters"] == sum(p.numel() for p in QCNNClassifier.load("model").parameters())
    assert run("info --size 4x6 --colour --stages 'QPool(2), QDense()'")["photons"] == 3
    assert run("info --preset belenos")["lowerings"]["routed"]["settings"] == 2
    assert "fits belenos" in invoke("info --preset belenos").stdout


def test_reproduce():
    results = {entry["data"]: entry for entry in run("reproduce --seeds 1")["experiments"]}
    assert results["bas"]["best_of_restarts"][0] >= 0.9
    assert results["custom-bas"]["best_of_restarts"][0] >= 0.97
    assert results["digits-01"]["best_of_restarts"][0] >= 0.95


def imported(*arguments):
    command = [sys.executable, "-X", "importtime", "-m", "qcnn_photonic", *arguments]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    return result, {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}


def test_help_imports_no_torch_and_training_no_perceval():
    assert not imported("--help")[1] & {"torch", "numpy"}
    result, modules = imported("train", "bas", "--out", "model", "--preset", "ascella", "--json", *QUICK.split())
    assert "test_accuracy" in json.loads(result.stdout)
    assert modules & {"torch", "perceval", "requests", "sympy"} == {"torch"}


def test_a_usage_error_is_json_too():
    result = imported("train", "--json")[0]
    assert (result.returncode, json.loads(result.stdout)["type"]) == (2, "UsageError")
