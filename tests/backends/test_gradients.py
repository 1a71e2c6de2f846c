import numpy as np
import pytest
import torch
from networks import gradients, images, random_few_setting_model, random_model, seeded

from qcnn_photonic import QConv, QDense, QLoad, QMerge, QPool
from qcnn_photonic.backends import PercevalBackend, Simulator, VirtualChip
from qcnn_photonic.chip.hardware import Hardware, Noise
from qcnn_photonic.chip.shift_rules import SPSA_STEP, frequencies, general_shift_rule
from qcnn_photonic.errors import GradientError

NOISY = Hardware(name="noisy", modes=24, noise=Noise(indistinguishability=0.8, transmittance=0.3))


class Counting(PercevalBackend):
    ran = 0

    def _read(self, work, shifted):
        self.ran += sum(map(len, work.sweeps(shifted)))
        return super()._read(work, shifted)


def test_frequencies_of_the_default_network():
    program = seeded((4, 4), 2).program
    assert [frequencies(program, i) for i in range(8)] == [(1, 1)] * 3 + [(0.5, 4)] * 4 + [(1, 2)]
    assert frequencies(seeded((6, 6), 2, [QConv(3, 3), QPool(2), QDense()]).program, 0) == (0.5, 6)


@pytest.mark.parametrize("seed", range(24))
def test_the_rule_is_exact_for_random_networks(seed):
    model = random_model(seed, largest=6, pools=seed % 3)
    state = model.final_state(images(model, 1))
    angles = torch.cat(state.angles).detach()

    def f(angles):
        return state.engine.probabilities(state.loaded, angles.split([len(a) for a in state.angles]), 0.9)[0]

    chosen = np.random.default_rng(seed).permutation(len(angles))[:12].tolist()
    rule = general_shift_rule(model.program, chosen)
    shifted = [f(angles.index_add(0, torch.tensor(chosen), torch.from_numpy(shift))) for shift in rule.shifts]
    found = rule.coefficients @ np.reshape(shifted, (len(shifted), len(f(angles))))
    assert np.allclose(found, torch.func.jacrev(f)(angles).T[chosen], atol=1e-10, rtol=0)


@pytest.mark.parametrize("seed", range(12))
def test_the_rule_is_exact_for_the_rates_of_few_setting_networks(seed):
    model = random_few_setting_model(seed, largest=4, pools=1 + seed % 2)
    x = images(model, 1)[..., :1] * images(model, 1, 1)[..., :1, :]
    work = VirtualChip(NOISY.model_copy(update={"modes": 48}), "routed", seed=0).prepare(model.final_state(x))
    [rows] = work.blocks()

    def f(angles):
        return work.lowered.mix(work.results(work.rates(work.columns(rows, angles), NOISY.noise)))[0]

    chosen = list(range(min(5, len(work.angles))))
    rule = general_shift_rule(model.program, chosen)
    shifted = [f(work.angles.index_add(0, torch.tensor(chosen), torch.from_numpy(shift))) for shift in rule.shifts]
    expected = torch.autograd.functional.jacobian(f, work.angles).T[chosen]
    assert np.allclose(rule.coefficients @ np.stack(shifted), expected, atol=1e-10, rtol=0)


@pytest.mark.parametrize(
    ("lowering", "shape", "stages", "convention"),
    [
        ("probed", (4, 4), None, "ry"),
        ("routed", (4, 2), [QConv(2, 1), QPool(2), QDense(mesh=[1, 0])], "ry"),
        ("routed", (3, 3), [QConv(3, 1), QPool(3), QDense(mesh=[1])], "rx"),
        ("adaptive", (4, 4), [QConv(3, 1), QPool(2), QDense(mesh=[1, 0, 2])], "ry"),
        ("routed", (4, 4), [QLoad(2), QConv(3, 1), QMerge(2), QDense(mesh=[1, 0, 2], bunching=False)], "ry"),
        ("folded", (4, 4), [QLoad(2), QConv(3, 1), QMerge(2), QDense(mesh=[1, 0, 2], bunching=False)], "rx"),
        ("probed", (4, 4), [QLoad(2), QConv(2, 1), QMerge(2), QDense(mesh=[1, 0], bunching=False)], "ry"),
        ("adaptive", (4, 4), [QLoad(2), QConv(2, 1), QMerge(2), QPool(2), QDense(1, [1, 0], False)], "ry"),
    ],
)
def test_shift_gradients_equal_autograd(lowering, shape, stages, convention):
    model = seeded(shape, 2, stages, convention)
    x = images(model)
    if lowering == "routed" and model.program.rank is None:
        x = x[..., :1] * x[..., :1, :]
    backend = Counting("ideal" if lowering == "adaptive" else NOISY, lowering)
    model.backend = Simulator(backend.hardware.noise.indistinguishability)
    expected = gradients(model, x)
    model.backend = backend
    planned = backend.plan(model, x, gradient=True).settings
    assert backend.ran == 0
    assert (gradients(model, x) - expected).abs().max() < (1e-5 if lowering == "adaptive" else 1e-7)
    assert backend.ran == planned


@pytest.mark.parametrize(("shape", "most"), [((2, 2), 6), ((2, 2, 2), 8)])
def test_the_frequencies_grow_with_the_photons(shape, most):
    model = seeded(shape, 2, [QConv(2, 2), QPool(2), QDense()], channels=2)
    program, state = model.program, model.final_state(images(model, 1))
    assert max(frequencies(program, angle)[1] for angle in range(len(program.angle_names))) == most
    angles = torch.cat(state.angles).detach()

    def f(angles):
        return state.engine.probabilities(state.loaded, angles.split([len(a) for a in state.angles]), 0.8)[0]

    rule = general_shift_rule(program, range(len(angles)))
    found = rule.coefficients @ np.stack([f(angles + torch.from_numpy(shift)) for shift in rule.shifts])
    assert np.allclose(found, torch.func.jacrev(f)(angles).T, atol=1e-10, rtol=0)


def test_perceval_gives_the_gradient_for_three_photons():
    model = seeded((2, 2), 2, [QConv(2, 2), QPool(2), QDense(mesh=[1, 0, 2, 1, 0])], channels=2)
    x = images(model, 1)
    expected = gradients(model, x)
    model.backend = PercevalBackend("ideal")
    assert (gradients(model, x) - expected).abs().max() < 1e-5


def test_only_the_gradients_that_are_used_are_run():
    model = seeded((4, 4), 2)
    x = images(model).requires_grad_()
    model.backend = backend = Counting("ideal", "probed")
    with torch.no_grad():
        model(x)
    model(x)
    assert backend.ran == 20
    model.layers.QDense.requires_grad_(False)
    wanted = [x, model.layers.QConv_1.px]
    found = torch.autograd.grad(model(x).square().sum(), wanted)
    assert backend.ran == 30
    model.backend = Simulator()
    torch.testing.assert_close(found, torch.autograd.grad(model(x).square().sum(), wanted))


def test_spsa_is_a_central_difference_along_one_direction():
    model = seeded((4, 4), 2)
    x, px = images(model), model.layers.QDense.px
    model.backend = backend = Counting("ideal", "probed", gradient="spsa", seed=0)
    first, second = (torch.autograd.grad(model(x).sum(), px)[0] for _ in range(2))
    assert backend.ran == 2 * 30
    assert not torch.allclose(first.abs(), second.abs())
    model.backend = Simulator()
    step = SPSA_STEP * first.sign()
    up, down = (torch.func.functional_call(model, {"layers.QDense.px": px + s}, x).sum() for s in (step, -step))
    assert torch.allclose(first, (up - down) / (2 * step))


def test_the_simulator_gradient_has_the_chips_values_and_noise():
    model = seeded((4, 4), 2)
    x, px = images(model), model.layers.QDense.px
    model.backend = Simulator(0.8)
    exact = model.probabilities(x)
    model.backend = backend = Counting(NOISY, "probed", 1000, "simulator", seed=0)
    found = model.probabilities(x)
    assert not torch.allclose(found, exact, atol=1e-3)
    assert torch.allclose(*(torch.autograd.grad(p[:, 1].sum(), px)[0] for p in (found, exact)))
    assert backend.ran == 10


def test_a_gradient_that_cannot_be_given_raises():
    model = seeded((2, 2), 2)
    x = images(model, 1)
    model.backend = backend = Counting("ideal", "routed")
    with pytest.raises(GradientError, match="no gradient for images"):
        model(x.clone().requires_grad_())
    assert backend.ran == 0
    with pytest.raises(GradientError, match="first derivatives only"):
        torch.autograd.grad(model(x).sum(), model.layers.QDense.px, create_graph=True)
    with pytest.raises(GradientError, match=r"torch\.func"):
        torch.func.jacrev(model)(x)
