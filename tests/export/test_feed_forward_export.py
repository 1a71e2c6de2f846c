"""Exports whose clicks choose the mesh, run by their script with Perceval alone."""

import json
import runpy

import numpy as np
import pytest
import reference
import torch
from networks import images, seeded
from perceval.serialization import deserialize

from qcnn_photonic.backends import PercevalBackend
from qcnn_photonic.chip.hardware import Hardware, Noise
from qcnn_photonic.export import export

STAGES = "QConv(2, 1), QPool(2), QDense(per_click=True)"
COMING = Hardware(name="coming", modes=14, feed_forward=True, noise=Noise(indistinguishability=0.8, transmittance=0.05))


def network(stages, shape=(4, 4)):
    model = seeded(shape, 2, stages)
    with torch.no_grad():
        model.layers.QDense.px.uniform_(0, 6)
    return model


@pytest.fixture
def predict(tmp_path, capsys, monkeypatch):
    def run(*options):
        monkeypatch.setattr("sys.argv", ["predict.py", *options])
        runpy.run_path(str(tmp_path / "predict.py"), run_name="__main__")
        return np.array(json.loads(capsys.readouterr().out)["probabilities"])

    return run


@pytest.mark.parametrize(
    ("stages", "hardware", "lowering", "visibility"),
    [
        (STAGES, None, None, 1.0),
        (f"QLoad(2), {STAGES}", COMING, None, 0.8),
        (f"QLoad(2), {STAGES}", "ascella", "folded", 1.0),
        ("QConv(2, 1), QPool(2, inject=False), QDense()", None, None, 1.0),
    ],
)
def test_the_script_agrees_with_the_plain_model(tmp_path, predict, stages, hardware, lowering, visibility):
    model = network(stages)
    x = images(model, 1)
    about = export(model, x, tmp_path, hardware, lowering)
    assert (about["lowering"], len(about["experiments"])) == (lowering or "adaptive", 1)
    found = predict("--noisy") if visibility < 1 else predict()
    assert np.allclose(found[0], reference.probabilities(model, x[0, 0], visibility), atol=1e-5, rtol=0)


def test_the_script_and_the_back_end_keep_the_same_events_under_g2(tmp_path, predict):
    chip = COMING.model_copy(update={"noise": Noise(g2=0.1, transmittance=0.5)})
    model = network("QLoad(1), QPool(2), QDense(1, per_click=True)", (1, 2))
    export(model, x := images(model, 1), tmp_path, chip)
    model.backend = PercevalBackend(chip)
    assert np.allclose(predict("--noisy"), model.probabilities(x).detach(), atol=1e-6, rtol=0)


def test_every_record_has_its_angles_under_the_symbols_of_one_mesh(tmp_path):
    model = network(STAGES, (4, 2))
    export(model, images(model, 1), tmp_path)
    dense = [angle for angle in json.loads((tmp_path / "angles.json").read_text())["angles"] if "record" in angle]
    assert [angle["radians"] for angle in dense] == model.layers.QDense.px.tolist()
    assert [angle["record"] for angle in dense[::3]] == [[row, column] for row in range(3) for column in range(2)]
    assert [angle["symbol"] for angle in dense] == ["θ₃", "θ₄", "θ₅"] * 6


def test_under_folded_the_dense_angles_come_from_the_settings(tmp_path):
    model = network(f"QLoad(1), {STAGES}")
    about = export(model, images(model, 1), tmp_path, "ascella", "folded", 1000)
    parameters = deserialize((tmp_path / "experiment.pcvl").read_text()).get_circuit_parameters()
    assert not any(parameter.defined for parameter in parameters.values())
    dense = [name.startswith("QDense") for name in about["parameters"]]
    assert np.load(tmp_path / "settings.npz")["values"][:, dense].ravel().tolist() == model.layers.QDense.px.tolist()
