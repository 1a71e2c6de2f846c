"""Clicks that choose the dense mesh, and pools that do not inject."""

from dataclasses import replace

import numpy as np
import pytest
import reference
import torch
from networks import as_function, gradients, images, random_click_model, random_model, seeded

from qcnn_photonic import QConv, QDense, QLoad, QPool
from qcnn_photonic.backends import Simulator


def agrees_with_the_reference(model, visibility):
    model.backend = Simulator(visibility)
    x = images(model, 5)
    expected = reference.probabilities(model, x[0].squeeze(0).numpy(), visibility)
    assert model.probabilities(x)[0].detach().numpy() == pytest.approx(expected, abs=1e-10)
    assert torch.allclose(model(x), model.layers(x), rtol=0, atol=1e-10)
    with torch.no_grad():
        assert model.probabilities(x)[0].numpy() == pytest.approx(expected, abs=1e-10)


@pytest.mark.parametrize("visibility", [1.0, 0.8])
@pytest.mark.parametrize("seed", range(24))
def test_per_click_agrees_with_the_model_of_branches(seed, visibility):
    agrees_with_the_reference(random_click_model(seed), visibility)


@pytest.mark.parametrize(
    ("shape", "stages"),
    [
        ((1, 8), "QConv(3, 1), QPool(2), QConv(2, 1), QPool(2)"),
        ((8, 1), "QConv(3, 1), QPool(2)"),
        ((8, 4), "QConv(3, 1), QPool(2), QConv(2, 1), QMerge(2)"),
        ((8, 8), "QConv(3, 1), QPool(2), QConv(3, 1), QPool(2), QConv(2, 1), QPool(2)"),
    ],
)
def test_per_click_with_a_signal_a_later_merge_or_three_pools(shape, stages):
    model = seeded(shape, 3, f"{stages}, QDense(1, per_click=True)")
    torch.nn.init.uniform_(model.layers.QDense.px, 0, 6)
    agrees_with_the_reference(model, 0.8)


def test_each_tile_has_its_own_record():
    stages = "QConv(2, 1), QPool(2), QDense(per_click=True)"
    tiled, single = seeded((4, 8), 2, f"QTile(4), {stages}"), seeded((4, 4), 2, stages)
    torch.nn.init.uniform_(single.layers.QDense.px, 0, 6)
    tiled.layers.QDense.load_state_dict(single.layers.QDense.state_dict())
    x = images(single, 3)
    assert torch.allclose(tiled.probabilities(x.repeat(1, 1, 1, 2)), single.probabilities(x).repeat(1, 2) / 2)


def discarding(seed):
    """A `random_model` with one to three pools, one of which does not inject."""
    plain = random_model(seed, pools=1 + seed % 3)
    stages = plain.resolved_stages
    pools = [i for i, stage in enumerate(stages) if isinstance(stage, QPool)]
    chosen = pools[seed // 3 % len(pools)]
    stages[chosen] = replace(stages[chosen], inject=False)
    return seeded(plain.input_shape, 3, [QLoad(2)] * (seed % 5 == 0) + stages, plain.convention, seed=seed)


@pytest.mark.parametrize("visibility", [1.0, 0.8])
@pytest.mark.parametrize("seed", range(12))
def test_a_pool_that_does_not_inject_agrees_with_the_model_of_branches(seed, visibility):
    agrees_with_the_reference(discarding(seed), visibility)


def test_a_pool_that_does_not_inject_takes_three_photons():
    stages = [QConv(2, 1), QPool(2, inject=False), QConv(2, 1), QPool(2), QDense(1)]
    agrees_with_the_reference(seeded((4, 4), 3, stages, channels=2), 0.8)


@pytest.mark.parametrize("build", [random_click_model, discarding])
@pytest.mark.parametrize("seed", range(12))
def test_gradcheck(build, seed):
    model = build(seed)
    model.backend = Simulator((1.0, 0.8, 0.8)[seed % 3])
    torch.manual_seed(seed)
    assert torch.autograd.gradcheck(*as_function(model, images(model, (1, 4)[seed // 2 % 2])), fast_mode=True)


@pytest.mark.parametrize("seed", range(8))
def test_equal_angles_give_the_plain_dense_stage(seed):
    model = random_click_model(seed)
    *front, dense = model.resolved_stages
    plain = seeded(model.input_shape, 3, [*front, replace(dense, per_click=False)], model.convention)
    records = len(model.program.dense.meshes)
    model.load_state_dict(plain.state_dict() | {"layers.QDense.px": plain.layers.QDense.px.repeat(records)})
    x = images(model)
    assert torch.allclose(model.probabilities(x), plain.probabilities(x), rtol=0, atol=1e-12)


def test_a_record_has_its_own_stretch_of_angles():
    # This pixel is measured in the rows' window 1 and not in the columns, so its record is (2, 0), the seventh.
    model, x = seeded((4, 4), 2, "QPool(2), QDense(per_click=True)"), torch.zeros(1, 1, 4, 4)
    x[0, 0, 2, 1] = 1
    moved = gradients(model, x)[: 9 * 6].view(9, 6).abs().sum(1) > 1e-12
    assert np.flatnonzero(moved).tolist() == [6]
    assert model.layers.QDense.angle_names[6 * 6] == "QDense_px_2_0_0"
