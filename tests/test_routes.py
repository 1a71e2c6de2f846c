"""Crosses every kind of network with every lowering, back end, gradient and route, against the plain model.

A new stage joins by one line in `NETWORKS`. The plain model is `model(x)` on the simulator, which the other tests hold
to a density-matrix model and to Perceval.
"""

import copy
import json
import runpy
from functools import cache

import numpy as np
import pytest
import torch
from lab_bench import Bench, save
from networks import gradients, images, random_circuit, seeded
from running import run

from qcnn_photonic import QCNNClassifier, QConv, QDense, QLoad, QPhase, workflows
from qcnn_photonic.backends import Hardware, LabBackend, Noise, PercevalBackend, Simulator, VirtualChip
from qcnn_photonic.chip import shift_rules
from qcnn_photonic.export import analyse, export
from qcnn_photonic.lowerings import LOWERINGS

MESH = "mesh=[1, 0, 2]"  # Few angles keep the shift rule quick.
NETWORKS = {
    "dense": ((2, 2), f"QDense({MESH})"),
    "paper": ((2, 4), f"QConv(2, 2), QPool(2), QDense(1, {MESH})"),
    "rx": ((2, 2), f"QConv(2, 2), QDense({MESH}, bunching=False)", {"convention": "rx"}),
    "signal": ((1, 3), f"QConv(2, 1), QDense({MESH})"),
    "load": ((2, 4), f"QLoad(2), QConv(2, 2), QPool(2), QDense(1, {MESH})"),
    "merge": ((2, 4), f"QLoad(2), QConv(2, 1), QMerge(2), QDense(1, {MESH}, bunching=False)"),
    "discard": ((2, 4), f"QLoad(2), QConv(2, 2), QPool(2, inject=False), QDense(1, {MESH})"),
    "per_click": ((2, 2), "QLoad(2), QConv(2, 2), QPool(2), QDense(mesh=[0], per_click=True)"),
    "tiles": ((2, 4), f"QTile(2), QLoad(1), QDense({MESH}, bunching=False)"),
    "colour": ((2, 2), f"QDense({MESH})", {"channels": 2}),
    "detectors": ((2, 2), f"QDense({MESH})", {"detector_groups": [[0], [3]]}),
    "circuits": ((2, 2), [QLoad(1), QConv(2, 2, mesh=random_circuit(2, 3, 3)), QDense(mesh=random_circuit(4, 2, 4))]),
    "phases": ((2, 4), f"QTile(2), QPhase(4, passes=2), QDense({MESH}, bunching=False)"),
    "phase_circuit": ((1, 3), [QPhase(random_circuit(4, 1, 14, inputs=3), photons=(0, 2)), QDense(mesh=[])]),
}

PASSIVE = Hardware(name="passive", modes=12, detectors="pnr", input_modes=(0, 1), noise=Noise(transmittance=0.5))
SAMPLES = 10**11
SHOT_NOISE = 500 / SAMPLES**0.5
"""Weights with signs and the readout magnify a probability's 1/√samples up to a hundred times."""


@cache
def built(network):
    shape, stages, *options = NETWORKS[network]
    model = seeded(shape, 3, stages, **dict(*options))
    for layer in model.layers[: len(model.program.stages)]:
        if layer.px is not None:
            torch.nn.init.uniform_(layer.px, 0.3, 2.8)
    return model


def chip_for(lowering):
    return "ideal" if LOWERINGS[lowering].feed_forward else PASSIVE


CROSSED = [
    (network, lowering)
    for network in NETWORKS
    for lowering in LOWERINGS
    if workflows.misfit(built(network), chip_for(lowering), lowering) is None
]


@pytest.fixture(params=CROSSED, ids="-".join)
def case(request):
    """A model, a lowering that can run it, two images, and the plain model's logits for them."""
    network, lowering = request.param
    model = copy.deepcopy(built(network))
    x = images(model, 2)
    return model, lowering, x, model(x).detach()


def local_chips(lowering, gradient):
    """Each back end on this machine that has the lowering and the gradient, with the tolerance of its values."""
    if gradient != "backprop":
        yield PercevalBackend(chip_for(lowering), lowering, gradient=gradient, seed=0), 1e-6
    if not LOWERINGS[lowering].feed_forward:
        yield VirtualChip(PASSIVE, lowering, gradient=gradient, seed=0), 1e-6
        if gradient != "backprop":
            yield LabBackend(PASSIVE, exact_bench().measure, lowering, SAMPLES, gradient, seed=0), SHOT_NOISE


def exact_bench():
    return Bench(PASSIVE.modes, PASSIVE.input_modes, phase_error=0, spread=0, pnr=True)


def assert_close(found, expected, tolerance):
    torch.testing.assert_close(torch.as_tensor(found).to(expected), expected, rtol=0, atol=tolerance)


def test_every_network_and_every_lowering_is_crossed():
    assert [set(each) for each in zip(*CROSSED, strict=True)] == [set(NETWORKS), set(LOWERINGS)]


@pytest.mark.parametrize("gradient", ["backprop", "shift", "simulator"])
def test_values_and_gradients_on_this_machine(case, gradient):
    model, lowering, x, logits = case
    expected = gradients(model, x)
    for backend, tolerance in local_chips(lowering, gradient):
        with workflows.running_on(model, backend):
            assert_close(gradients(model, x), expected, tolerance)
            if gradient == "simulator":
                assert_close(workflows.estimate(model, x).logits, logits, tolerance)


def test_spsa_gives_the_slope_along_its_own_direction(case, monkeypatch):
    monkeypatch.setattr(shift_rules, "SPSA_STEP", 0.02)  # Its bias grows with the square of the step.
    model, lowering, x, _ = case
    dense = model.layers.QDense.px
    if not len(dense):
        pytest.skip("The chip has no angle to shift.")
    model.requires_grad_(False)
    dense.requires_grad_(True)
    exact, records = gradients(model, x), len(model.program.dense.meshes) if lowering == "folded" else 1
    for backend, tolerance in local_chips(lowering, "spsa"):
        with workflows.running_on(model, backend):
            found = gradients(model, x).view(records, -1)
        slopes = (exact.view_as(found) * found.sign()).sum(1, keepdim=True)
        assert_close(found, slopes * found.sign(), tolerance + 0.01 * exact.norm().item())


def test_the_cloud_gives_the_values_and_gradients_and_buys_its_plan(case, serve):
    model, lowering, x, logits = case
    expected, cloud = gradients(model, x[:1]), serve(chip_for(lowering))
    backend = cloud.backend(lowering=lowering, samples=SAMPLES, shot_budget=10**18, job_budget=100)
    with workflows.running_on(model, backend):
        plan = backend.plan(model, x[:1], gradient=True)
        assert_close(gradients(model, x[:1]), expected, SHOT_NOISE)
        assert (sum(cloud.sizes()), len(cloud.sizes())) == (plan.settings, plan.jobs)
        assert_close(workflows.estimate(model, x[:1]).logits, logits[:1], SHOT_NOISE)


def test_a_saved_file_its_exported_script_and_a_labs_files(case, tmp_path, capsys):
    model, lowering, x, logits = case
    model.save(tmp_path / "model")
    loaded = QCNNClassifier.load(tmp_path / "model")
    assert_close(loaded(x), logits, 1e-12)
    assert_close(gradients(loaded, x), gradients(model, x), 1e-12)

    export(loaded, x, folder := tmp_path / "export", chip_for(lowering), lowering, SAMPLES)
    runpy.run_path(str(folder / "predict.py"), run_name="__main__")
    assert_close(json.loads(capsys.readouterr().out)["logits"], logits, 1e-5)
    if not LOWERINGS[lowering].feed_forward:
        counts = save(tmp_path / "counts.csv", exact_bench().run(folder))
        assert_close(analyse(folder, counts).comparison.measured.logits, logits, SHOT_NOISE)


def test_the_commands(case, serve):
    model, lowering, x, logits = case
    if model.channels == 2:
        model = seeded(model.input_shape, 3, model.resolved_stages, channels=3)  # A file holds grey or RGB.
        logits = model(x := images(model, 2)).detach()
    cloud = serve(chip_for(lowering))
    model.save("model")
    np.savez("images", x=x.movedim(1, -1).squeeze(-1).numpy())
    predicted = [list(each["probabilities"].values()) for each in run("predict model images.npz")["predictions"]]
    assert_close(predicted, logits.softmax(1), 1e-4)

    options = f"--platform {cloud.platform} --url {cloud.url} --lowering {lowering} --samples {SAMPLES}"
    plan = run(f"plan model images.npz {options}")
    submitted = run(f"submit model images.npz {options} --shot-budget 1e18 --yes")["predictions"]
    assert_close([each["logits"] for each in submitted], logits, SHOT_NOISE)
    assert (sum(cloud.sizes()), len(cloud.sizes())) == (plan["settings"], plan["jobs"])


@pytest.mark.parametrize("network", NETWORKS)
def test_the_simulators_estimate_is_the_plain_model(network):
    model = copy.deepcopy(built(network))
    logits = model(x := images(model, 2)).detach()
    with workflows.running_on(model, Simulator(samples=SAMPLES, seed=0)):
        found = workflows.estimate(model, x)
    assert ((found.logits - logits).abs() < 5 * found.logit_errors).all()
    assert found.logit_errors.max() < SHOT_NOISE
