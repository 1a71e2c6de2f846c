"""The phases that an export gives a lab."""

import csv
import json
import runpy

import numpy as np
import perceval as pcvl
import pytest
from networks import images, seeded
from perceval.serialization import deserialize

from qcnn_photonic.chip.hardware import Hardware
from qcnn_photonic.export import contents, export

NETWORKS = {
    "routed": [((2, 2), "QConv(2, 2), QDense()"), ((2, 3), "QLoad(2), QConv(2, 1), QDense(1, bunching=False)")],
    "probed": [((4, 4), "QConv(2, 2), QPool(2), QDense(bunching=False)"), ((2, 2), "QDense()")],
    "folded": [((4, 4), "QLoad(2), QConv(2, 1), QMerge(2), QDense()"), ((4, 4), "QTile(2), QLoad(1), QDense()")],
}


def table(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def two_photon_probabilities(circuit, inputs):
    """Perceval's distribution, by the pair of outputs."""
    backend = pcvl.SLOSBackend()
    backend.set_circuit(circuit)
    backend.set_input_state(pcvl.FockState([int(mode in inputs) for mode in range(circuit.m)]))
    found = backend.prob_distribution()
    return {tuple(np.repeat(range(circuit.m), list(state))): found[state] for state in found.keys()}  # noqa: SIM118


@pytest.mark.parametrize("seed", range(12))
def test_a_mesh_built_from_the_phases_alone_gives_the_exported_circuits_probabilities(tmp_path, seed):
    rng, lowering = np.random.default_rng(seed), list(NETWORKS)[seed % 3]
    shape, stages = NETWORKS[lowering][seed // 3 % 2]
    modes = [4, 4, 4, 7, 5, 9, 24, 13, 12, 11, 8, 23][seed]
    chip = Hardware(
        name="lab",
        modes=modes,
        detectors="pnr" if modes < 8 else "threshold",
        input_modes=rng.permutation(modes)[:2].tolist() if seed % 4 else None,
    )
    model = seeded(shape, 2, stages, ["ry", "rx"][seed % 2])
    about = export(model, images(model, 1), tmp_path, chip, lowering, samples=10**4)
    inputs, rows = np.flatnonzero(about["input_state"]).tolist(), table(tmp_path / "phases.csv")
    assert inputs == sorted(chip.input_modes or inputs)
    places = [(column, mode) for column in range(modes) for mode in range(column % 2, modes - 1, 2)]
    expected_rows = [(setting, *place) for setting in range(about["settings"]) for place in places]
    assert [(int(row["setting"]), int(row["column"]), int(row["mode"])) for row in rows] == expected_rows
    assert all(0 <= float(row[name]) < 2 * np.pi for row in rows for name in ("theta", "phi"))

    setting, mesh = int(rng.integers(about["settings"])), pcvl.Circuit(modes)
    for row in rows[setting * len(places) :][: len(places)]:
        for phase in ("phi", "theta"):
            mesh.add(int(row["mode"]), pcvl.PS(float(row[phase]))).add(int(row["mode"]), pcvl.BS.Rx())
    experiment = deserialize((tmp_path / "experiment.pcvl").read_text())
    parameters = experiment.get_circuit_parameters()
    for name, value in zip(about["parameters"], np.load(tmp_path / "settings.npz")["values"][setting], strict=True):
        parameters[name].set_value(float(value))
    assert list(experiment.input_state) == about["input_state"]
    found, expected = (two_photon_probabilities(each, inputs) for each in (mesh, experiment.unitary_circuit()))
    assert max(abs(found.get(pair, 0) - expected.get(pair, 0)) for pair in {*found, *expected}) < 1e-9


@pytest.mark.pictures
def test_the_script_runs_from_other_inputs_and_without_the_dense_weights(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(contents, "_DENSE_WEIGHTS", 0)
    model = seeded((4, 4), 3, "QTile(2), QLoad(1), QDense(bunching=False)")
    x = images(model, 2)
    x[-1, :, 2:, 2:] = 0
    export(model, x, tmp_path, Hardware(name="lab", modes=7, input_modes=(6, 1)))
    assert "weights" not in np.load(tmp_path / "settings.npz")
    runpy.run_path(str(tmp_path / "predict.py"), run_name="__main__")
    assert np.allclose(json.loads(capsys.readouterr().out)["logits"], model(x).detach(), atol=1e-9, rtol=0)
    assert [row["image"] for row in table(tmp_path / "settings.csv")] == ["0"] * 4 + ["1"] * 3


def test_shared_settings_name_no_image_and_feed_forward_has_no_phases(tmp_path):
    model = seeded((4, 4), 2)
    export(model, images(model), tmp_path, "ascella", "probed", samples=1000)
    rows = table(tmp_path / "settings.csv")
    assert {(row["image"], row["label"], row["samples"]) for row in rows} == {("", "", "100")}
    export(model, images(model), tmp_path)
    assert not (tmp_path / "phases.csv").exists()
