import errno
import json
import os
import runpy
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import torch
from networks import images, seeded
from perceval.serialization import deserialize

from qcnn_photonic import QConv, QDense, QPool
from qcnn_photonic.export import export
from qcnn_photonic.presets import preset

ROOT = Path(__file__).parent.parent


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
    ],
)
def test_the_script_reproduces_the_model(tmp_path, capsys, hardware, lowering, make):
    model = make()
    x = images(model)
    export(model, x, tmp_path, hardware, lowering)
    found = predict(tmp_path, capsys)
    assert np.allclose(found["logits"], model(x).detach(), atol=1e-9 if hardware else 1e-4, rtol=0)
    assert found["classes"] == [str(i) for i in model(x).argmax(1).tolist()]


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


def test_the_drawing_shows_every_branch(tmp_path):
    model = seeded((8, 8), 2, [QPool(2), QPool(2), QDense()])
    export(model, images(model, 1), tmp_path)
    texts = list(ElementTree.parse(tmp_path / "circuit.svg").getroot().itertext())
    assert sum(text.startswith("click on") for text in texts) == 2 * (4 + 2)


@pytest.mark.parametrize("last", [torch.nn.ReLU(), torch.nn.LogSoftmax(1)])
def test_a_readout_that_is_not_linear_is_refused(tmp_path, last):
    model = seeded((4, 4), 2)
    model.layers.append(last)
    with pytest.raises(ValueError, match="linear readout"):
        export(model, images(model), tmp_path)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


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


def test_a_version_1_export_opens(capsys):
    folder = ROOT / "tests/fixtures/export-v1"
    about = json.loads((folder / "export.json").read_text())
    assert about["format_version"] == 1
    assert np.allclose(predict(folder, capsys)["logits"], about["logits"], atol=1e-4)
    assert set(deserialize((folder / "experiment.pcvl").read_text()).get_circuit_parameters()) == set(
        about["parameters"]
    )


def test_the_example_circuits_are_current(tmp_path, capsys):
    runpy.run_path(str(ROOT / "circuits/regenerate.py"))["regenerate"](tmp_path)
    for fresh in tmp_path.iterdir():
        kept = ROOT / "circuits" / fresh.name
        for name in ("circuit.svg", "angles.json", "predict.py"):
            assert (kept / name).read_text() == (fresh / name).read_text(), "Run `make circuits`."
        old, new = (json.loads((folder / "export.json").read_text()) for folder in (kept, fresh))
        assert np.allclose(predict(kept, capsys)["logits"], new["logits"], atol=1e-4)
        assert old | {"logits": None, "files": None} == new | {"logits": None, "files": None}
