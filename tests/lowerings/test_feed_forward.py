"""Clicks that choose the mesh, pools that do not inject, and feed-forward from single photons, on circuits."""

import numpy as np
import perceval as pcvl
import pytest
import reference
import torch
from networks import gradients, images, random_click_model, seeded
from perceval.serialization import deserialize, serialize

from qcnn_photonic.backends import PercevalBackend, Simulator, VirtualChip
from qcnn_photonic.chip.circuit import UNUSABLE
from qcnn_photonic.chip.hardware import Hardware, Noise, load_hardware
from qcnn_photonic.chip.to_perceval import add_detectors, build_experiment, slos
from qcnn_photonic.errors import GradientError, HardwareError
from qcnn_photonic.lowerings import LOWERINGS, fitted_circuit
from qcnn_photonic.lowerings.resources import footprints
from qcnn_photonic.lowerings.views import network_svg, stage_circuit

LOSSY = Noise(indistinguishability=0.8, transmittance=0.05)
PASSIVE = Hardware(name="passive", modes=48, noise=LOSSY)
COMING = Hardware(name="coming", modes=24, feed_forward=True, clock_mhz=80.0, noise=LOSSY)
IDEAL = load_hardware("ideal")
PER_CLICK = "QLoad(2), QConv(2, 1), QPool(2), QDense(per_click=True)"


def network(shape, stages, convention="ry"):
    """A model whose records all have different angles."""
    model = seeded(shape, 2, stages, convention)
    with torch.no_grad():
        model.layers.QDense.px.uniform_(0, 6)
    return model


@torch.no_grad()
def disagreement(model, backend, count=1):
    """The distance from the plain density-matrix model."""
    x, model.backend = images(model, count), backend
    expected = [reference.probabilities(model, image[0], backend.indistinguishability) for image in x]
    return np.abs(model.probabilities(x).numpy() - expected).max()


@pytest.mark.parametrize(
    ("shape", "stages", "convention", "detectors"),
    [
        ((4, 4), "QConv(2, 2), QPool(2), QDense(per_click=True)", "ry", "pnr"),
        ((4, 2), "QConv(2, 1), QPool(2), QDense(1, per_click=True)", "rx", "threshold"),
        ((4, 4), "QConv(3, 1), QPool(2), QConv(2, 1), QPool(2), QDense(1, per_click=True)", "ry", "pnr"),
        ((4, 4), "QLoad(2), QPool(2), QConv(2, 1), QMerge(2), QDense(1, bunching=False, per_click=True)", "rx", "pnr"),
        ((4, 4), "QPool(2, inject=False), QConv(2, 1), QPool(2), QDense(per_click=True)", "ry", "threshold"),
        ((1, 6), "QConv(2, 1), QPool(3), QDense(mesh=[2, 1, 3], per_click=True)", "ry", "pnr"),
    ],
)
def test_feed_forward_selects_the_mesh(shape, stages, convention, detectors):
    chip = IDEAL.model_copy(update={"detectors": detectors})
    assert disagreement(network(shape, stages, convention), PercevalBackend(chip, "adaptive")) < 1e-5


@pytest.mark.parametrize("seed", range(5))
def test_feed_forward_selects_the_mesh_of_random_networks(seed):
    assert disagreement(random_click_model(seed, largest=4), PercevalBackend(IDEAL)) < 1e-5


def test_one_experiment_holds_every_mesh_after_a_round_trip():
    model = network((4, 4), "QConv(2, 2), QPool(2), QDense(per_click=True)")
    x = images(model, 1)
    experiment = deserialize(serialize(model.to_perceval(x[0, 0], values=False)))
    parameters = experiment.get_circuit_parameters()
    assert len(parameters) == 2 + 9 * 6
    for name, value in model.angles().items():
        parameters[name].set_value(value)
    modes = [experiment.out_port_names.index(f"dense_{i}") for i in range(4)]
    found = dict.fromkeys(model.layers.QDense.output_keys, 0.0)
    for state, chance in pcvl.ExecutionFactory(pcvl.SimulatedComputer("SLOS"), experiment).probs()["results"].items():
        found[tuple(state[mode] for mode in modes)] += chance
    assert list(found.values()) == pytest.approx(reference.probabilities(model, x[0, 0]), abs=1e-5)


def test_the_dense_stage_alone_has_the_pools_detectors_first():
    model = network((4, 2), "QPool(2), QDense(per_click=True)")
    [provider] = [
        part for _, part in stage_circuit(model.engine, 1, model.angles()).components if part.name == "QDense"
    ]
    record = model.layers.QDense.px.detach().reshape(3, 2, -1)[2, 1].tolist()
    assert np.allclose(
        provider.configure(pcvl.FockState([0, 1, 1])).compute_unitary(), reference.mesh(3, [0, 1, 0], record, "ry")
    )


@pytest.mark.pictures
def test_the_drawing_has_one_mesh():
    model = network((8, 8), "QConv(2, 2), QPool(2), QDense(per_click=True)")
    picture = network_svg(model.engine, model.angles())
    assert picture.count("fill: #bbf7d0") == len(model.program.dense.gates) == 28
    assert footprints(model.program)["adaptive"] == footprints(seeded((8, 8), 2).program)["adaptive"]


@pytest.mark.parametrize(
    ("backend", "stages"),
    [
        (PercevalBackend("ideal"), "QConv(2, 1), QPool(2), QDense(mesh=[0, 1], empty_modes=1, per_click=True)"),
        (PercevalBackend("ideal", "folded"), "QLoad(1), QConv(2, 1), QPool(2), QDense(1, per_click=True)"),
    ],
)
def test_the_shift_rule_gives_every_records_gradient(backend, stages):
    model = network((2, 2), stages)
    x = images(model, 2)
    expected, model.backend = gradients(model, x), backend
    assert torch.allclose(gradients(model, x), expected, atol=1e-5 * expected.abs().max())


@pytest.mark.parametrize("gradient", ["backprop", "shift"])
def test_folded_trains_through_the_virtual_chip(gradient):
    model = network((4, 6), PER_CLICK)
    x, model.backend = images(model, 3), Simulator(0.8)
    expected, model.backend = gradients(model, x), VirtualChip(PASSIVE, "folded", gradient=gradient)
    assert torch.allclose(gradients(model, x), expected, atol=1e-9)


def test_a_shift_rule_too_large_to_hold_is_refused():
    model = seeded((16, 16), 2, "QPool(2), QDense(per_click=True)")
    with pytest.raises(GradientError, match=r"9,720 angles.*spsa"):
        PercevalBackend("ideal").plan(model, images(model, 1), gradient=True)


def test_one_shift_serves_all_the_records_under_folded():
    own, common = network((4, 4), PER_CLICK), network((4, 4), "QLoad(2), QConv(2, 1), QPool(2), QDense()")
    plans = [VirtualChip("ascella", "folded").plan(model, images(model), gradient=True) for model in (own, common)]
    assert plans[0] == plans[1]


@pytest.mark.parametrize("kind", [PercevalBackend, VirtualChip])
@pytest.mark.parametrize(
    ("shape", "stages", "convention", "settings"),
    [
        ((4, 4), PER_CLICK, "ry", 2 * 9),
        ((4, 2), "QLoad(2), QConv(2, 1), QPool(2), QDense()", "rx", 2 * 6),
        ((6, 6), "QLoad(1), QPool(3), QConv(3, 1), QMerge(2), QDense(bunching=False, per_click=True)", "ry", 9),
        ((4, 4), "QLoad(1), QPool(2), QConv(2, 1), QPool(2, inject=False), QDense(1)", "ry", 9),
        ((1, 4), PER_CLICK, "ry", 3),
    ],
)
def test_folded_takes_one_setting_for_each_record(kind, shape, stages, convention, settings):
    model, backend = network(shape, stages, convention), kind(PASSIVE, "folded")
    assert disagreement(model, backend, 2) < 1e-9
    assert (
        backend.plan(model, images(model, 1)).settings
        == len(backend.prepare(model.final_state(images(model, 1))).lowered)
        == settings
    )


@pytest.mark.parametrize("name", LOWERINGS)
@pytest.mark.parametrize(
    "stages",
    [
        "QLoad(2), QConv(2, 1), QPool(2, inject=False), QDense()",
        "QLoad(1), QConv(3, 1), QPool(2, inject=False), QConv(2, 1), QPool(2), QDense(1, bunching=False)",
    ],
)
def test_a_pool_that_does_not_inject_runs_under_every_lowering(name, stages):
    backend = PercevalBackend(IDEAL if name == "adaptive" else PASSIVE, name)
    assert disagreement(network((4, 4), stages), backend) < (1e-5 if name == "adaptive" else 1e-9)


@pytest.mark.parametrize("name", ["routed", "probed"])
def test_a_pool_that_does_not_inject_on_a_whole_image(name):
    model = network((3, 3), "QConv(2, 1), QPool(3, inject=False), QDense()")
    assert disagreement(model, VirtualChip(PASSIVE, name)) < 1e-9


def test_a_pool_that_does_not_inject_needs_no_spare_photons_and_no_more_settings():
    found = footprints(seeded((8, 8), 2, "QLoad(2), QPool(2, inject=False), QDense()").program)
    assert (found["adaptive"].photons, found["routed"].settings, found["folded"].settings) == (2, 2, 2)


@pytest.mark.parametrize(
    ("shape", "stages", "detectors"),
    [
        ((4, 4), "QLoad(1), QConv(2, 1), QPool(2), QDense(per_click=True)", "pnr"),
        ((2, 2), "QLoad(2), QConv(2, 1), QPool(2), QDense(1)", "threshold"),
        ((2, 4), "QLoad(2), QConv(2, 1), QMerge(2), QDense(bunching=False)", "threshold"),
    ],
)
def test_single_photons_under_loss_and_distinguishability(shape, stages, detectors):
    model, backend = network(shape, stages), PercevalBackend(COMING.model_copy(update={"detectors": detectors}))
    assert disagreement(model, backend) < 1e-5
    assert backend.lowering == "adaptive"


def test_perceval_keeps_events_at_the_planned_rate():
    model = network((2, 2), "QLoad(1), QConv(2, 1), QPool(2), QDense(1, per_click=True)")
    backend = PercevalBackend(COMING.model_copy(update={"detectors": "pnr"}), samples=1000)
    plan = backend.plan(model, x := images(model, 1))
    [sweep] = backend.prepare(model.final_state(x)).sweeps()
    experiment = build_experiment(
        sweep.circuit, values=dict(zip(sweep.circuit.parameters, sweep.values[0], strict=True))
    )
    add_detectors(experiment, threshold=False)
    experiment.min_detected_photons_filter(1)  # Every shot.
    found = slos(LOSSY)(experiment)
    states, chances = zip(*found["results"].items(), strict=True)
    kept = np.array(chances)[sweep.circuit.columns(np.array(list(map(list, states)))) != UNUSABLE].sum()
    assert plan.shots * kept == pytest.approx(1000, rel=1e-6)
    assert plan.seconds == pytest.approx(plan.shots / (80e6 * found["global_perf"]), rel=1e-6)


def test_g2_of_single_photons_leaves_a_bias_in_proportion():
    model = network((1, 2), "QLoad(1), QPool(2), QDense(1, per_click=True)")
    chips = (COMING.model_copy(update={"noise": LOSSY.model_copy(update={"g2": g2})}) for g2 in (0.002, 0.004))
    small, large = (disagreement(model, PercevalBackend(chip)) for chip in chips)
    assert 1e-4 < small < 0.01
    assert large / small == pytest.approx(2, rel=0.05)


def test_shot_noise_of_single_photons_lies_within_its_error_bars():
    model = network((2, 2), "QLoad(2), QConv(2, 1), QPool(2), QDense(1, per_click=True)")
    x, model.backend = images(model, 4), Simulator(0.8)
    exact, model.backend = model(x).detach(), PercevalBackend(COMING, samples=2000, seed=0)
    found = model.estimate(x)
    assert 0.2 < ((found.logits - exact) / found.logit_errors).square().mean().sqrt() < 2


def test_a_superposed_input_stays_where_a_chip_can_take_it():
    program = network((4, 4), PER_CLICK).program
    noisy = IDEAL.model_copy(update={"noise": LOSSY})
    assert [len(fitted_circuit(program, chip, "adaptive").photons) for chip in (IDEAL, noisy, COMING)] == [2, 4, 4]


@pytest.mark.parametrize(
    ("chip", "name", "stages", "message"),
    [
        (PASSIVE, "routed", PER_CLICK, r'per_click.*would work: the "folded" lowering \(8 modes\)'),
        (PASSIVE, "probed", "QPool(2), QDense(per_click=True)", r'per_click.*QLoad.*"folded".*"adaptive" lowering'),
        (PASSIVE, "folded", "QLoad(1), QPool(2), QPool(2), QDense()", r'only one QPool.*"routed"'),
        (COMING.model_copy(update={"noise": Noise(transmittance=1e-3)}), "adaptive", PER_CLICK, "all 4 photons"),
        (COMING, "adaptive", "QPool(2), QDense()", "no superposed input, and this network has no QLoad"),
        (COMING.model_copy(update={"noise": Noise(mesh_error=0.1)}), "adaptive", PER_CLICK, 'mesh error.*"folded"'),
    ],
)
def test_refusals_say_what_would_work(chip, name, stages, message):
    model = network((4, 4), stages)
    with pytest.raises(HardwareError, match=message):
        PercevalBackend(chip, name).plan(model, images(model))
