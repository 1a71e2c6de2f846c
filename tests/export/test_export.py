import errno
import json
import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import reference
import torch
from networks import images, seeded
from perceval.serialization import deserialize

from qcnn_photonic import QConv, QDense, QLoad, QMerge, QPool
from qcnn_photonic.backends.chip import ChipBackend
from qcnn_photonic.chip.hardware import Hardware, load_hardware
from qcnn_photonic.errors import InputError
from qcnn_photonic.export import export
from qcnn_photonic.model import TrainedFor
from qcnn_photonic.presets import preset

ROOT = Path(__file__).parents[2]
TWO_SETTINGS = [QLoad(2), QConv(2, 2), QMerge(2), QDense(bunching=False)]


def predict(folder, capsys):
    runpy.run_path(str(folder / "predict.py"), run_name="__main__")
    return json.loads(capsys.readouterr().out)


@pytest.mark.parametrize(
    ("hardware", "lowering", "make"),
    [
        (None, None, lambda: seeded((4, 4), 3)),
        ("ascella", None, lambda: seeded((4, 4), 3)),
        ("ascella", "probed", lambda: seeded((4, 4), 3, None, "rx")),
        ("ideal", "routed", lambda: seeded((3, 3), 3, [QConv(3, 1), QPool(3), QDense()], "rx")),
        ("belenos", "probed", lambda: preset("paper-4x4").double()),
        (
            None,
            None,
            lambda: seeded((4, 4), 3, [QLoad(2), QConv(2, 1), QMerge(2), QPool(2), QDense(1, bunching=False)]),
        ),
        ("ascella", None, lambda: seeded((6, 6), 3, TWO_SETTINGS)),
        ("ascella", "folded", lambda: seeded((12, 12), 3, TWO_SETTINGS, "rx")),
        ("belenos", "probed", lambda: seeded((4, 4), 3, [QLoad(2), QConv(2, 2), QMerge(2), QDense()])),
    ],
)
@pytest.mark.pictures
def test_the_script_reproduces_the_model(tmp_path, capsys, hardware, lowering, make):
    model = make()
    x = images(model)
    export(model, x, tmp_path, hardware, lowering)
    found = predict(tmp_path, capsys)
    assert np.allclose(found["logits"], model(x).detach(), atol=1e-9 if hardware else 1e-4, rtol=0)
    assert found["classes"] == [str(i) for i in model(x).argmax(1).tolist()]


@pytest.mark.pictures
def test_perceval_agrees_with_an_exported_network_of_three_photons(tmp_path, capsys):
    model = seeded((4, 4), 3, channels=2)
    x = images(model)
    export(model, x, tmp_path)
    expected = [reference.probabilities(model, image) for image in x]
    assert np.allclose(predict(tmp_path, capsys)["probabilities"], expected, atol=1e-5, rtol=0)
    angles = json.loads((tmp_path / "angles.json").read_text())["angles"]
    assert [angle["modes"] for angle in angles[:2]] == [[[0, 1], [2, 3]], [[4, 5], [6, 7]]]


def test_the_script_needs_only_perceval_and_numpy(tmp_path):
    model = seeded((4, 4), 2)
    export(model, torch.ones(1, 1, 4, 4), tmp_path, "ascella")
    command = [sys.executable, "-X", "importtime", tmp_path / "predict.py", "--noisy"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "torch" not in result.stderr
    assert "qcnn_photonic" not in result.stderr
    noiseless = model.probabilities(torch.ones(1, 1, 4, 4)).detach().numpy()
    assert 1e-3 < np.abs(json.loads(result.stdout)["probabilities"] - noiseless).max() < 0.1


def test_settings_unitaries_and_angles_describe_the_experiment(tmp_path):
    model = seeded((4, 4), 2)
    about = export(model, images(model, 1), tmp_path, "ascella", samples=10_000)
    arrays, experiment = np.load(tmp_path / "settings.npz"), deserialize((tmp_path / "experiment.pcvl").read_text())
    for name, value in zip(about["parameters"], arrays["values"][60], strict=True):
        experiment.get_circuit_parameters()[name].set_value(float(value))
    assert np.allclose(experiment.unitary_circuit().compute_unitary(), arrays["unitaries"][60])
    assert arrays["samples"].sum() == 10_000
    angles = json.loads((tmp_path / "angles.json").read_text())["angles"]
    assert {angle["name"]: angle["radians"] for angle in angles} == model.angles()
    assert angles[1]["modes"] == [[4, 5], [6, 7]]


def drawn(folder, model, *arguments, **options):
    """The drawing's width, and its texts."""
    export(model, images(model, 1), folder, *arguments, **options)
    root = ElementTree.parse(folder / "circuit.svg").getroot()
    return float(root.get("width").removesuffix("pt")), list(root.iterfind(".//{*}text"))


@pytest.mark.pictures
def test_the_drawing_names_the_mode_that_each_branch_measures(tmp_path):
    _, texts = drawn(tmp_path, seeded((8, 8), 2, [QPool(2), QPool(2), QDense()]))
    clicks = [text.text for text in texts if text.text.startswith("click on")]
    assert sorted(clicks) == [f"click on {axis} {i}" for axis in ("column", "row") for i in (0, 1, 2, 4, 5, 6)]


@pytest.mark.pictures
def test_the_legend_explains_only_what_is_drawn(tmp_path):
    for hardware, balanced in [(None, False), ("ascella", True)]:
        words = [text.text for text in drawn(tmp_path, seeded((4, 4), 2), hardware)[1]]
        assert ("½" in words) == any("balanced" in word for word in words) == balanced
        assert "QConv" in words


@pytest.mark.parametrize(("hardware", "points"), [(None, 8), ("belenos", 5.5)])
@pytest.mark.pictures
def test_an_8x8_drawing_for_a_paper(tmp_path, hardware, points):
    model = seeded((8, 8), 2)
    width, texts = drawn(tmp_path, model, hardware, pdf=not hardware, symbols=True, bare=True)
    words = {text.text for text in texts}
    assert min(float(re.search(r"([\d.]+)px", text.get("style"))[1]) for text in texts) / width * 6.5 * 72 > points
    assert not any("." in word or "circuit" in word for word in words)
    angles = json.loads((tmp_path / "angles.json").read_text())["angles"]
    assert {angle["symbol"] for angle in angles} == {word for word in words if word.startswith("θ")}
    assert len({angle["symbol"] for angle in angles}) == len(model.angles())
    assert hardware or (tmp_path / "circuit.pdf").read_bytes().startswith(b"%PDF")


def test_a_named_chip_gets_the_lowering_that_the_model_was_trained_for(tmp_path):
    model = seeded((12, 12), 2, TWO_SETTINGS)
    model.trained_for = TrainedFor(load_hardware("ascella"), "folded")
    assert export(model, images(model, 1), tmp_path, "ascella")["lowering"] == "folded"
    assert export(model, images(model, 1), tmp_path)["lowering"] == "folded"
    assert export(model, images(model, 1), tmp_path, "ideal")["lowering"] == "adaptive"


@pytest.mark.parametrize("trained_for", ["adaptive", "folded"])
def test_a_remembered_lowering_that_cannot_run_gives_way_to_the_chips(tmp_path, trained_for):
    model = seeded((2, 2), 2)
    model.trained_for = TrainedFor(load_hardware("ideal"), trained_for)
    assert export(model, images(model, 1), tmp_path, "ascella")["lowering"] == "routed"


def test_what_cannot_be_written_is_refused_before_any_simulation(tmp_path, monkeypatch):
    monkeypatch.delattr(ChipBackend, "prepare")
    model = seeded((128, 128), 2)
    with pytest.raises(InputError, match="at most 256 modes, and this circuit has 258"):
        export(model, images(model, 1), tmp_path)
    model = seeded((8, 8), 2)
    with pytest.raises(InputError, match=r"288,200 settings of 200 images.*fewer or smaller images"):
        export(model, images(model, 200), tmp_path, "belenos")
    assert not contents(tmp_path)


def test_a_long_mesh_keeps_its_parameters_and_its_unitary(tmp_path):
    model = seeded((17, 17), 2, [QLoad(1), QDense(bunching=False)])
    about = export(model, images(model, 2), tmp_path, Hardware(name="wide", modes=34))
    arrays, experiment = np.load(tmp_path / "settings.npz"), deserialize((tmp_path / "experiment.pcvl").read_text())
    parameters = experiment.get_circuit_parameters()
    for name, value in zip(about["parameters"], arrays["values"][1], strict=True):
        if not parameters[name].defined:
            parameters[name].set_value(float(value))
    assert len(experiment.components) == 1
    assert np.allclose(experiment.unitary_circuit().compute_unitary(), arrays["unitaries"][1])


@pytest.mark.parametrize("last", [torch.nn.ReLU(), torch.nn.LogSoftmax(1)])
def test_a_readout_that_is_not_linear_is_refused(tmp_path, last):
    model = seeded((4, 4), 2)
    model.layers.append(last)
    with pytest.raises(ValueError, match="linear readout"):
        export(model, images(model), tmp_path)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.pictures
def test_exporting_again_replaces_only_its_own_files_and_all_or_none(tmp_path, full_disk):
    model = seeded((4, 4), 2)
    export(model, images(model, 3), tmp_path)
    (tmp_path / "notes.txt").write_text("mine")
    before = contents(tmp_path)
    with full_disk(), pytest.raises(OSError, match=os.strerror(errno.EFBIG)):
        export(model, images(model, 1), tmp_path, "ascella")
    assert contents(tmp_path) == before
    about = export(model, images(model, 1), tmp_path, "ascella")
    assert set(contents(tmp_path)) == {*about["files"], "export.json", "notes.txt"}
    (tmp_path / "predict.py").write_text("edited")
    with pytest.raises(ValueError, match=r"predict\.py already exists"):
        export(model, images(model, 1), tmp_path, "ascella")


@pytest.mark.parametrize("version", [1, 2, 3, 4])
def test_a_stored_export_opens(capsys, version):
    folder = ROOT / f"tests/fixtures/export-v{version}"
    about = json.loads((folder / "export.json").read_text())
    assert about["format_version"] == version
    assert np.allclose(predict(folder, capsys)["logits"], about["logits"], atol=1e-4)
    assert set(deserialize((folder / "experiment.pcvl").read_text()).get_circuit_parameters()) == set(
        about["parameters"]
    )


def test_an_export_replaces_one_of_version_1(tmp_path):
    shutil.copytree(ROOT / "tests/fixtures/export-v1", tmp_path, dirs_exist_ok=True)
    model = seeded((4, 4), 2)
    export(model, images(model, 1), tmp_path)
    assert json.loads((tmp_path / "export.json").read_text())["format_version"] == 4


@pytest.mark.pictures
def test_the_example_circuits_are_current(tmp_path, capsys):
    script = runpy.run_path(str(ROOT / "circuits/regenerate.py"))
    words = re.compile(r">([^<]*)</text>").findall  # The markup around them differs between releases of matplotlib.
    assert words((ROOT / "docs/circuit.svg").read_text()) == words(script["bare_circuit"]()) != []
    script["regenerate"](tmp_path)
    for fresh in tmp_path.iterdir():
        kept = ROOT / "circuits" / fresh.name
        old, new = (words((folder / "circuit.svg").read_text()) for folder in (kept, fresh))
        assert old == new != [], "Run `make circuits`."
        for name in ("angles.json", "predict.py"):
            assert (kept / name).read_text() == (fresh / name).read_text(), "Run `make circuits`."
        old, new = (json.loads((folder / "export.json").read_text()) for folder in (kept, fresh))
        assert np.allclose(predict(kept, capsys)["logits"], new["logits"], atol=1e-4)
        assert old | {"logits": None, "files": None} == new | {"logits": None, "files": None}
