import pickle

import numpy as np
import perceval as pcvl
import pytest
import torch
from networks import as_function, gradients, images, random_few_setting_model, random_model, seeded

from qcnn_photonic.backends import Hardware, Noise, PercevalBackend, Simulator, VirtualChip, load_hardware
from qcnn_photonic.backends.virtual import CalibratedChip
from qcnn_photonic.chip.coincidences import mesh_noise, pair_chances, perturbed
from qcnn_photonic.chip.to_perceval import add_detectors, slos
from qcnn_photonic.errors import GradientError, HardwareError, InputError
from qcnn_photonic.simulator import factor

TWO_SETTINGS = "QLoad(2), QConv(2, 1), QMerge(2), QDense(bunching=False)"


def uneven(detectors="threshold"):
    """It has every error but g2 and the mesh error, so it is exact."""
    outputs = tuple(np.random.default_rng(0).uniform(0.6, 1.3, 32).tolist())
    noise = Noise(indistinguishability=0.8, transmittance=0.3, output_efficiencies=outputs)
    return Hardware(name="uneven", modes=32, detectors=detectors, noise=noise)


def rank_one(x):
    return x[..., :1] * x[..., :1, :]


@torch.no_grad()
def probabilities(model, x, backend):
    model.backend = backend
    return model.probabilities(x)


@pytest.mark.parametrize("lowering", ["routed", "probed"])
@pytest.mark.parametrize("detectors", ["threshold", "pnr"])
@pytest.mark.parametrize(("seed", "convention"), [(0, "ry"), (1, "rx"), (2, "rx"), (3, "ry")])
def test_it_equals_perceval_and_the_simulator(seed, convention, detectors, lowering):
    model = (random_model, random_few_setting_model)[seed // 2](seed, 3, 1, convention)
    x = rank_one(images(model, 1)) if lowering == "routed" and not model.program.rank else images(model)
    found = probabilities(model, x, VirtualChip(uneven(detectors), lowering))
    assert (found - probabilities(model, x, PercevalBackend(uneven(detectors), lowering))).abs().max() < 1e-9
    assert (found - probabilities(model, x, Simulator(0.8))).abs().max() < 1e-9


@pytest.mark.parametrize(
    ("chip", "lowering", "stages"),
    [("ascella", "routed", None), ("belenos", "probed", None), ("belenos", "folded", TWO_SETTINGS)],
)
def test_one_seed_gives_perceval_the_same_errors(chip, lowering, stages):
    model = seeded((4, 4), 2, stages)
    model.layers.QDense.px.requires_grad_(False)
    state = model.final_state(rank_one(images(model, 1)) if stages is None else images(model))

    def distributions(backend):
        counts = np.concatenate([each.counts for each in backend._read(backend.prepare(state), shifted=False)])
        return counts / counts.sum(1, keepdims=True)

    ours = distributions(VirtualChip(chip, lowering, seed=5))
    assert np.abs(ours - distributions(PercevalBackend(chip, lowering, seed=5))).sum(1).max() / 2 < 2e-3
    assert np.abs(ours - distributions(VirtualChip(chip, lowering, seed=6))).sum(1).mean() / 2 > 1e-2


@pytest.mark.parametrize("detectors", ["threshold", "pnr"])
@pytest.mark.parametrize(("g2", "tolerance"), [(0.0, 1e-9), (0.02, 1e-3)])
def test_chances_for_each_shot_equal_those_of_lossy_outputs_in_perceval(detectors, g2, tolerance):
    outputs, transmittance = (1.0, 0.5, 0.8), 0.05
    noise = Noise(indistinguishability=0.9, g2=g2, transmittance=transmittance, output_efficiencies=outputs)
    unitary = np.linalg.qr(np.random.default_rng(0).normal(size=(3, 3, 2)) @ [1, 1j]).Q
    experiment = pcvl.Experiment(3).add(0, pcvl.Unitary(pcvl.Matrix(unitary)))
    for mode, efficiency in enumerate(outputs):
        experiment.add(mode, pcvl.LC(1 - efficiency))
    experiment.with_input(pcvl.FockState([1, 1, 0]))
    experiment.min_detected_photons_filter(2)
    add_detectors(experiment, detectors == "threshold")
    found, expected = slos(noise)(experiment), np.zeros((3, 3))
    for pattern, chance in found["results"].items():
        if pattern.n == 2:
            expected[tuple(np.repeat(range(3), list(pattern)))] = chance * found["global_perf"]
    chip = Hardware(name="lossy", modes=3, detectors=detectors, noise=noise)
    chances = pair_chances(unitary.T[:1], unitary.T[1:2], chip, np.random.default_rng(0))[0]
    assert np.abs(chances / chances.sum() - expected / expected.sum()).sum() / 2 < tolerance
    # Perceval's extra photons also brighten the source by about g2, which no probability depends on.
    assert chances.sum() * transmittance * (2 - transmittance) == pytest.approx(expected.sum(), rel=g2 + 1e-9)


def test_a_mesh_error_of_0_16_moves_single_photons_as_far_as_was_recorded_on_belenos():
    rng = np.random.default_rng(0)
    columns = torch.from_numpy(np.linalg.qr(rng.normal(size=(500, 24, 2, 2)) @ [1, 1j]).Q).mT
    wrong = perturbed(columns, mesh_noise(0.16, 24, 500, rng))
    wrong = torch.linalg.qr(wrong.mT).Q.mT
    assert 0.075 < (wrong.abs().square() - columns.abs().square()).abs().sum(2).mean() / 2 < 0.1


def test_more_samples_do_not_remove_the_mesh_error_and_each_step_has_its_own():
    model = seeded((4, 4), 2)
    x, exact = images(model), probabilities(model, images(model), Simulator(0.9))
    unlimited = probabilities(model, x, VirtualChip("belenos", "probed", seed=0))
    assert (unlimited - exact).abs().max() > 0.01
    assert torch.allclose(
        probabilities(model, x, VirtualChip("belenos", "probed", 10**11, seed=0)), unlimited, atol=1e-4
    )
    model.backend = VirtualChip("belenos", "probed", 10**11, seed=0)
    steps = []
    for _ in range(2):
        steps.append(model.probabilities(x))
        steps[-1].square().sum().backward()
    assert (steps[0] - steps[1]).abs().max() > 0.01
    model.backend.seek(1)
    assert torch.equal(model.probabilities(x), steps[1])


@pytest.mark.parametrize("convention", ["ry", "rx"])
@pytest.mark.parametrize(
    ("lowering", "stages"), [("routed", None), ("probed", None), ("routed", TWO_SETTINGS), ("folded", TWO_SETTINGS)]
)
def test_gradcheck_through_all_the_errors(lowering, stages, convention):
    model = seeded((4, 4), 2, stages, convention)
    model.backend = VirtualChip("belenos", lowering, seed=0)
    function, inputs = as_function(model, images(model))
    inputs[0].requires_grad_((lowering, stages) != ("routed", None))

    def first_step(*inputs):
        model.backend.seek(0)
        return function(*inputs)

    assert torch.autograd.gradcheck(first_step, inputs, fast_mode=True)


@pytest.mark.parametrize("gradient", ["backprop", "shift", "simulator"])
@pytest.mark.parametrize(
    ("lowering", "stages"),
    [
        ("routed", TWO_SETTINGS),
        ("probed", TWO_SETTINGS),
        ("folded", TWO_SETTINGS),
        ("routed", "QLoad(2), QConv(2, 2), QPool(2), QDense()"),
        ("routed", "QConv(2, 1), QMerge(2), QDense()"),
    ],
)
def test_conditional_networks_have_the_simulators_gradient(lowering, stages, gradient):
    model = seeded((4, 4), 2, stages)
    x = images(model)
    model.backend = Simulator(0.8)
    expected = gradients(model, x)
    model.backend = VirtualChip(uneven(), lowering, gradient=gradient)
    assert expected[:2].abs().min() > 1e-5, "The conv angles must matter."
    assert (gradients(model, x) - expected).abs().max() < 1e-9


def test_images_get_their_gradient_or_an_error():
    model = seeded((4, 4), 2, TWO_SETTINGS)
    x = images(model).requires_grad_()
    model.backend = Simulator(0.8)
    [expected] = torch.autograd.grad(model(x).square().sum(), x)
    for lowering, gradient in [("routed", "backprop"), ("folded", "shift"), ("folded", "spsa")]:
        model.backend = VirtualChip(uneven(), lowering, gradient=gradient)
        assert torch.allclose(torch.autograd.grad(model(x).square().sum(), x)[0], expected)
    model.backend = VirtualChip(uneven(), "routed", gradient="shift")
    factors = factor(x.detach()[:, 0], 2)
    with pytest.raises(GradientError, match="no gradient for images"):
        model(factors._replace(rows=factors.rows.clone().requires_grad_()))
    model = seeded((4, 4), 2)
    model.backend = VirtualChip(uneven())
    with pytest.raises(GradientError, match="no gradient for images"):
        model(x)


def test_training_sees_shot_noise():
    model = seeded((4, 4), 2, TWO_SETTINGS)
    x = images(model, 1)
    exact = probabilities(model, x, Simulator(0.8))[0]
    model.backend = VirtualChip(uneven(), samples=4000, seed=0)
    x = x.expand(1000, -1, -1, -1)
    found, claimed = model.probabilities(x), model.estimate(x).probability_errors.mean(0)
    assert found.requires_grad
    assert ((found.mean(0) - exact).abs() < 4.5 * found.std(0) / 1000**0.5).all()
    assert found.std(0).norm().item() == pytest.approx(claimed.norm().item(), rel=0.1)


@pytest.mark.parametrize("stages", [None, TWO_SETTINGS])
def test_work_in_pieces_gives_the_same(stages, monkeypatch):
    model = seeded((4, 4), 2, stages)
    x = images(model, 5)

    def run():
        model.backend = CalibratedChip("ascella", seed=0)
        found = model.estimate(x)
        return found.probabilities, gradients(model, x), found.logit_errors

    *whole, errors = run()
    for name in ("virtual._PIECE", "error_bars._PIECE", "chip_pass._BLOCK"):
        monkeypatch.setattr(f"qcnn_photonic.backends.{name}", 2000 if stages is None else 30)
    *pieces, their_errors = run()
    torch.testing.assert_close(pieces, whole)
    torch.testing.assert_close(their_errors, errors, rtol=0.4, atol=0)
    model.backend = VirtualChip("ascella", samples=10**5, seed=0)
    found = model.estimate(x)
    assert (len(found.fits), len(found.counts)) == (1, model.backend.plan(model, x).settings)


@pytest.mark.parametrize("kind", [VirtualChip, PercevalBackend])
def test_a_missing_seed_comes_from_torch(kind):
    model = seeded((2, 2), 2)

    def run(seed):
        torch.manual_seed(seed)
        return probabilities(model, images(model), kind("ascella", "probed", 1000))

    assert torch.equal(run(0), run(0))
    assert not torch.equal(run(0), run(1))


def test_the_identity_holds_the_noise_and_the_seed():
    chip = load_hardware("ascella")
    worse = chip.model_copy(update={"noise": chip.noise.model_copy(update={"mesh_error": 0.1})})
    names = [VirtualChip(each, seed=seed).identity() for each, seed in [(chip, 0), (chip, 0), (chip, 1), (worse, 0)]]
    assert names[0] == names[1]
    assert len(set(names)) == 3


def test_what_it_cannot_do_is_refused():
    assert VirtualChip("ideal").lowering == "routed"
    with pytest.raises(HardwareError, match="use PercevalBackend"):
        VirtualChip("ideal", "adaptive")
    with pytest.raises(InputError, match="must be shift, spsa or simulator; got 'backprop'"):
        PercevalBackend("ascella", gradient="backprop")


def test_a_chip_that_has_run_can_be_copied_and_then_train():
    model = seeded((4, 4), 2, TWO_SETTINGS)
    model.backend = VirtualChip("belenos", samples=1000, seed=0)
    with torch.inference_mode():
        model.estimate(images(model))
    copied = pickle.loads(pickle.dumps(model))
    assert torch.equal(gradients(copied, images(model)), gradients(model, images(model)))
