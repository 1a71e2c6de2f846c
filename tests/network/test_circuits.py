"""A user's Perceval circuit as a mesh."""

import copy
import json
import math

import numpy as np
import perceval as pcvl
import pytest
import torch
from networks import as_function, gradients, images, random_circuit, seeded
from perceval.serialization import deserialize, serialize

from qcnn_photonic import QCNNClassifier, QCNNError, QConv, QDense, QLoad, QPool
from qcnn_photonic._support import limits
from qcnn_photonic.backends import PercevalBackend, VirtualChip, load_hardware
from qcnn_photonic.chip.shift_rules import frequencies
from qcnn_photonic.cloud.keys import purchase_key
from qcnn_photonic.lowerings import fitted_circuit
from qcnn_photonic.training import Recipe, fit


def unitary(circuit, angles):
    """Perceval's own matrix for the user's circuit."""
    circuit = copy.deepcopy(circuit)
    for parameter, angle in zip(circuit.get_parameters(), angles, strict=True):
        parameter.set_value(angle)
    return np.array(circuit.compute_unitary())


def within_a_turn(model):
    """Perceval wraps a parameter that a phase shifter shares at 2π."""
    for name, parameter in model.named_parameters():
        if name.endswith(".px"):
            torch.nn.init.uniform_(parameter, 0, 2 * math.pi)
    return model


@pytest.mark.parametrize("seed", range(7))
def test_probabilities_equal_slos_on_the_users_own_circuits(seed):
    (k, stride), channels = ((2, 2), (3, 1), (2, 1))[seed % 3], 2 if seed == 5 else 1
    registers = (4, 3, 2)[: 1 + channels]
    modes = sum(registers) + 1
    window, mesh = random_circuit(k, seed), random_circuit(modes, seed + 1, 20)
    stages = [QConv(k, stride, mesh=window), QDense(1, mesh)]
    model = within_a_turn(seeded((4, 3), 2, stages, channels=channels, seed=seed))
    whole = pcvl.Circuit(modes)
    for first, size, angles in zip((0, 4), registers, model.layers.QConv_1.px.view(2, -1).tolist(), strict=False):
        for start in range(0, size - k + 1, stride):
            whole.add(first + start, pcvl.Unitary(pcvl.Matrix(unitary(window, angles))))
    whole.add(0, pcvl.Unitary(pcvl.Matrix(unitary(mesh, model.layers.QDense.px.tolist()))))
    x, state = images(model, 1), pcvl.StateVector()
    for place, amplitude in np.ndenumerate(x[0].movedim(0, -1).reshape(registers).numpy()):
        lit = np.add(place, (0, 4, 7)[: len(place)])
        state += pcvl.StateVector(pcvl.FockState([int(mode in lit) for mode in range(modes)])) * float(amplitude)
    experiment = pcvl.Experiment(modes).add(0, whole)
    experiment.with_input(state)
    experiment.min_detected_photons_filter(len(registers))
    found = pcvl.SimulatedComputer("SLOS").probs(experiment, precision=0)["results"]
    expected = [dict(found).get(pcvl.FockState(list(key)), 0) for key in model.layers.QDense.output_keys]
    assert model.probabilities(x)[0].tolist() == pytest.approx(expected, abs=1e-6)
    assert torch.autograd.gradcheck(*as_function(model, images(model, 3)), fast_mode=True)
    symbolic = model.to_sympy()["QConv_1"] if k == 2 == stride else None
    if symbolic is not None:
        numbers = symbolic.evalf(subs={symbol: model.angles()[symbol.name] for symbol in symbolic.free_symbols})
        assert np.allclose(np.array(numbers, complex), model.layers.QConv_1.circuit.compute_unitary())


@pytest.mark.parametrize(
    ("backend", "lowering", "per_click"),
    [
        (VirtualChip, "routed", False),
        (VirtualChip, "probed", False),
        (VirtualChip, "folded", True),
        (PercevalBackend, "adaptive", True),
    ],
)
def test_the_shift_rule_equals_autograd(backend, lowering, per_click):
    window, mesh = random_circuit(2, 3, 4), random_circuit(3, 2, 7)
    stages = [QLoad(1), QConv(2, 2, mesh=window), QPool(2), QDense(1, mesh, per_click=per_click)]
    model = seeded((2, 2), 3, stages)
    torch.nn.init.uniform_(model.layers.QDense.px, 0, 4 * math.pi)
    x = images(model, 1)
    expected = model(x), gradients(model, x)
    model.backend = backend("ideal", lowering, gradient="shift")
    torch.testing.assert_close((model(x), gradients(model, x)), expected, atol=1e-5, rtol=0)


def test_frequencies_of_a_phase_a_splitter_and_a_shared_parameter():
    phi, theta, both = map(pcvl.P, ("phi", "theta", "both"))
    mesh = pcvl.Circuit(3) // pcvl.BS() // pcvl.PS(phi) // pcvl.BS(theta) // (1, pcvl.BS(both)) // (1, pcvl.PS(both))
    model = seeded((1, 2), 3, [QDense(mesh=mesh // pcvl.BS())])
    assert [frequencies(model.program, angle) for angle in range(3)] == [(1.0, 2), (0.5, 4), (0.5, 8)]
    model.layers.QDense.px.data[2] = 9.0  # Past 2π, where a splitter has changed its sign.
    x = images(model)
    expected = gradients(model, x)
    model.backend = PercevalBackend("ideal", "routed")
    assert torch.allclose(gradients(model, x), expected, atol=1e-6)
    sent = deserialize(serialize(model.to_perceval(x[0], values=False)))
    for name, parameter in sent.get_circuit_parameters().items():
        parameter.set_value(model.angles()[name])
    assert np.allclose(sent.unitary_circuit().compute_unitary(), model.layers.QDense.circuit.compute_unitary())


def test_the_papers_network_rebuilt_from_circuits_is_the_same_network():
    mesh = pcvl.Circuit(4)
    for i, low in enumerate([0, 1, 2, 0, 1, 0]):
        mesh.add(low, pcvl.BS.Ry(pcvl.P(f"t{i}")))
    own = seeded((4, 4), 3)
    rebuilt = seeded((4, 4), 3, [QConv(2, 2, mesh=pcvl.BS.Ry(pcvl.P("t"))), QPool(2), QDense(mesh=mesh)])
    assert torch.equal(gradients(own, images(own)), gradients(rebuilt, images(own)))
    circuits = (fitted_circuit(model.program, load_hardware("belenos"), "routed") for model in (own, rebuilt))
    assert len({purchase_key("http://localhost", "qpu", 0, 0, circuit) for circuit in circuits}) == 1


def test_starts_fixed_angles_and_the_users_circuit_is_left_alone():
    started, free = pcvl.P("started"), pcvl.P("free")
    window = pcvl.Circuit(2) // pcvl.BS(free, phi_tl=started) // pcvl.PS(pcvl.P("a", 0.3))
    started.set_value(0.25)
    model = seeded((4, 4), 2, [QConv(2, 2, mesh=window), QDense(mesh=[])])
    assert model.layers.QConv_1.px[1::2].tolist() == [0.25, 0.25]
    assert [len(model.layers.QConv_1.px), len(model.layers.QDense.px)] == [4, 0]
    fit(model, images(model, 8), torch.arange(8) % 2, Recipe(0, 3, 4, 2))
    model.to_perceval(images(model)[0])
    assert (float(started), free.defined) == (0.25, False)


@pytest.mark.parametrize("mesh", [[], pcvl.Circuit(4) // pcvl.BS.H() // (1, pcvl.PERM([2, 0, 1]))])
def test_a_network_without_angles_trains_its_readout_and_runs_on_a_chip(mesh):
    model = seeded((2, 2), 2, [QDense(mesh=mesh)])
    x = images(model, 8)
    fit(model, x, torch.arange(8) % 2, Recipe(0, 3, 4, 2))
    expected = model(x)
    for backend in (VirtualChip("ideal", gradient="shift"), PercevalBackend("ideal")):
        model.backend = backend
        assert torch.allclose(model(x[:2]), expected[:2], atol=1e-5)


@pytest.mark.pictures
def test_a_file_holds_the_circuits_as_plain_data(tmp_path):
    model = seeded((4, 4), 2, [QConv(2, 2, mesh=random_circuit(2, 0)), QPool(2), QDense(mesh=random_circuit(4, 1))])
    model.save(tmp_path / "model")
    loaded = QCNNClassifier.load(tmp_path / "model")
    assert loaded.program == model.program
    assert torch.equal(loaded(images(model)), model(images(model)))
    torch.save(model.stages, tmp_path / "stages")
    assert torch.load(tmp_path / "stages", weights_only=True) == model.stages
    assert "<svg" in model._repr_svg_()
    for gate in (
        {"type": "Phase", "mode": 4, "angle": 1.0},
        {"type": "Phase", "mode": 0, "angle": "unlisted"},
        {"type": "Phase", "mode": 0, "angle": math.nan},
        {"type": "Permutation", "mode": 0, "targets": [0, 0]},
        {"type": "Unitary", "mode": 0, "rows": [["1", "0"], ["1"]]},
        {"type": "Unitary", "mode": 0, "rows": [["2"]]},
        {"type": "print"},
    ):
        config = json.loads(json.dumps(model.export_config()))
        config["stages"][-1]["mesh"]["gates"].append(gate)
        with pytest.raises(QCNNError, match="QDense's mesh"):
            QCNNClassifier.from_config(config)


@pytest.mark.parametrize(
    ("part", "message"),
    [
        (pcvl.LC(0.1), r"Component 1 of QDense's mesh, LC on the modes \[2\]"),
        (pcvl.TD(1), "Component 1 .* TD"),
        (pcvl.Detector.pnr(), r"Component 1 .* Detector on the modes \[2\]"),
        (pcvl.HWP(0.1), "Component 1 .* HWP"),
        (pcvl.PBS(), "Component 1 .* PBS"),
        (pcvl.PS(2 * pcvl.P("a")), r"Component 1 .* PS .* expression \(2\*a\)"),
        (pcvl.BS(pcvl.P("t", min_v=0, max_v=0.5)), "Component 1 .* bounds t to less than a full turn"),
        (pcvl.PS(0.1, max_error=0.1), "Component 1 .* random error"),
    ],
)
def test_a_component_that_cannot_run_is_named(part, message):
    holder = pcvl.Circuit(4) if isinstance(part, pcvl.ACircuit) else pcvl.Experiment(4)
    with pytest.raises(QCNNError, match=message):
        QDense(mesh=holder.add(0, pcvl.BS()).add(2, part))


def test_a_wrong_width_or_size_is_refused(monkeypatch):
    with pytest.raises(QCNNError, match=r"Stage 0, QConv.* must have 2 modes.* has 3"):
        seeded((4, 4), 2, [QConv(2, 2, mesh=pcvl.Circuit(3)), QDense()])
    with pytest.raises(QCNNError, match=r"Stage 1, QDense.* must have 5 modes.* has 4"):
        seeded((4, 4), 2, [QPool(2), QDense(1, pcvl.Circuit(4))])
    monkeypatch.setattr(limits, "CIRCUIT_GATES", 5)
    with pytest.raises(QCNNError, match="can have 5 gates"):
        QDense(mesh=random_circuit(4, 0))
