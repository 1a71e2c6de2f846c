"""Three and four photons: colour images, volumes and signals with channels."""

import random

import numpy as np
import pytest
import reference
import torch
from networks import as_function, gradients, images, random_model, seeded

from qcnn_photonic import QConv, QDense, QMerge, QPool
from qcnn_photonic.backends import Simulator
from qcnn_photonic.simulator import many_photons, tensors

TWO_POOLS = "QConv(2, 1), QPool(2), QConv(2, 2), QPool(2), QDense(1)"


def random_registers_model(seed, photons):
    """Any mixture of convs, pools and merges that fits, on a volume, a colour image or a signal with channels."""
    rng = random.Random(seed)
    channels = rng.choice([1, 2, 3])
    sizes = [rng.choice([2, 4, 4, 6, 8] if photons == 3 else [2, 2, 4]) for _ in range(photons - (channels > 1))]
    if len(sizes) == 2 and seed % 5 == 0:
        sizes[0] = 1
    shape, stages = tuple(sizes), []
    while (spatial := [size for size in sizes if size > 1]) and (rng.random() < 0.7 or np.prod(sizes) > 32):
        kernels = [k for k in (2, 3, 4) if not any(size % k for size in spatial)]
        k = rng.randint(2, min(4, *spatial))
        stages.append(QConv(k, rng.randint(1, k), shared=rng.random() < 0.5))
        if not kernels:
            break
        k = rng.choice([kernels[0], *kernels])
        stages.append((QPool if rng.random() < 0.75 else QMerge)(k))
        sizes = [size - size // k for size in sizes]
    stages.append(QDense(rng.randint(0, 2), rng.choice(["pyramid", "rectangle"]), bunching=rng.random() < 0.7))
    return seeded(shape, 2, stages, rng.choice(["ry", "rx"]), channels=channels, seed=seed)


def assert_agrees_with_the_plain_model(model, v):
    model.backend, x = Simulator(v), images(model, 4)
    with torch.no_grad():
        found, expected = model.probabilities(x), reference.probabilities(model, x[-1].squeeze(0).numpy(), v)
        np.testing.assert_allclose(found[-1], expected, rtol=0, atol=1e-13)
        torch.testing.assert_close(model(x), model.readout(found), rtol=0, atol=1e-10, check_stride=True)


@pytest.mark.parametrize("v", [1.0, 0.8])
@pytest.mark.parametrize(("photons", "seed"), [*((3, seed) for seed in range(16)), *((4, seed) for seed in range(6))])
def test_random_networks_agree_with_the_plain_model(photons, seed, v):
    assert_agrees_with_the_plain_model(random_registers_model(seed, photons), v)


@pytest.mark.parametrize("convention", ["ry", "rx"])
@pytest.mark.parametrize(
    ("shape", "channels", "stages"),
    [
        ((16, 8), 2, "QConv(3, 1), QPool(2), QConv(3, 1), QPool(2), QConv(2, 1), QPool(2), QConv(2, 1), QDense()"),
        ((4, 4, 4), 2, "QConv(3, 1), QPool(2), QConv(2, 1), QDense()"),
    ],
)
def test_injected_photons_that_spread_and_click_again(shape, channels, stages, convention):
    assert_agrees_with_the_plain_model(seeded(shape, 2, stages, convention, channels=channels), 0.8)


@pytest.mark.parametrize("seed", range(8))
def test_the_contraction_for_two_registers_agrees_with_the_general_one(seed):
    model = random_model(seed)
    state, outcomes = model.final_state(images(model, 4)), model.layers.QDense.output_size
    many, weights = many_photons.ManyPhotons(model.program, model.engine.meshes), model.layers.Readout.weight
    tuned = model.engine.probabilities(state.images, state.angles, 0.8)
    assert tuned.shape == (4, outcomes)
    torch.testing.assert_close(many.run(state.images, state.angles, None, 0.8).T, tuned, rtol=0, atol=1e-13)
    torch.testing.assert_close(
        many.run(state.images, state.angles, weights[None], 0.8)[0].T, tuned @ weights.T, rtol=0, atol=1e-13
    )


@pytest.mark.parametrize("batch", [1, 4])
@pytest.mark.parametrize(("photons", "seed"), [(3, 1), (3, 2), (3, 3), (3, 4), (4, 0), (4, 1)])
def test_gradcheck(photons, seed, batch):
    model = random_registers_model(seed, photons)
    model.backend = Simulator(0.8)
    assert torch.autograd.gradcheck(*as_function(model, images(model, batch)), fast_mode=True)


@pytest.mark.parametrize("batch", [2, 5])
@pytest.mark.parametrize("convention", ["ry", "rx"])
def test_work_in_pieces_gives_the_same_derivatives(batch, convention, monkeypatch):
    model = seeded((4, 4), 3, TWO_POOLS, convention, channels=2)
    x = images(model, batch)
    whole = gradients(model, x)
    monkeypatch.setattr(tensors, "WORKSPACE", 1)
    torch.testing.assert_close(gradients(model, x), whole, rtol=0, atol=1e-12)
    assert torch.autograd.gradgradcheck(*as_function(model, x), fast_mode=True)


@pytest.mark.parametrize("batch", [1, 4])
@pytest.mark.parametrize("stages", [TWO_POOLS, "QConv(2, 1), QMerge(2), QPool(2), QDense(2, bunching=False)"])
def test_torch_func_and_compile_agree_with_autograd(stages, batch):
    model = seeded((4, 4), 2, stages, channels=3)
    function, (x, *values) = as_function(model, images(model, batch))
    expected = torch.autograd.functional.jacobian(lambda angles: function(x, angles, *values[1:]), values[0])
    for jacobian in (torch.func.jacrev, torch.func.jacfwd):
        torch.testing.assert_close(jacobian(function, 1)(x, *values), expected)
    batched = torch.autograd.functional.jacobian(lambda a: function(x, a, *values[1:]), values[0], vectorize=True)
    torch.testing.assert_close(batched, expected)
    together = torch.vmap(function)(*(torch.stack([2 * part, part]) for part in (x, *values)))
    torch.testing.assert_close(together[1], model(x))
    if batch > 1:
        torch.testing.assert_close(torch.compile(model, fullgraph=True, backend="eager")(x), model(x))


@pytest.mark.parametrize("convention", ["ry", "rx"])
def test_a_readout_of_many_classes_has_the_gradients_of_the_probabilities(convention):
    model = seeded((8, 4), 10, TWO_POOLS, convention, channels=2)
    x = images(model, 12)
    directly = gradients(model, x)
    model.layers.QDense.register_forward_hook(lambda *_: None)  # So the probabilities are computed.
    torch.testing.assert_close(gradients(model, x), directly, rtol=0, atol=1e-11)


@pytest.mark.parametrize("v", [1.0, 0.8, 0.0])
def test_three_photons_bunch_as_the_closed_form_says(v):
    """All leave by one mode 1 + 3V + 2V^1.5 times as often as distinguishable ones: the sum over permutations."""
    model, x = seeded((2, 2), 2, "QDense()", channels=2), torch.zeros(1, 2, 2, 2)
    x[0, 0, 0, 0] = 1
    model.backend = Simulator(v)
    dense = model.engine.meshes[-1].matrix(model.layers.QDense.px)
    bunched = [model.layers.QDense.output_keys.index(tuple(3 * (i == m) for i in range(6))) for m in range(6)]
    expected = dense[::2].prod(0) ** 2 * (1 + 3 * v + 2 * v**1.5)
    assert expected.max() > 1e-6
    torch.testing.assert_close(model.probabilities(x)[0, bunched], expected, rtol=1e-10, atol=1e-16)


@pytest.mark.parametrize("weights", [None, torch.ones(2, 56, device="meta")])
def test_a_step_reads_nothing_back_from_its_device(weights):
    model = seeded((4, 4), 2, channels=2).to("meta", torch.float32)
    x, angles = torch.ones(3, 4, 4, 2, device="meta"), (model.layers.QConv_1.px, model.layers.QDense.px)
    found = model.engine.probabilities(x, angles) if weights is None else model.engine.project(x, angles, weights)
    found.sum().backward()
    assert [own.grad.device.type for own in angles] == ["meta", "meta"]


def test_an_empty_batch_gives_no_rows():
    model = seeded((4, 4), 2, channels=3)
    assert model(images(model, 0)).shape == (0, 2)
