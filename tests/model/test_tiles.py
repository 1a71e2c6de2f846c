"""A tiled model against its tiles run one by one through the plain model of `reference`."""

import random
from itertools import product

import numpy as np
import pytest
import reference
import torch
from networks import as_function, images, random_few_setting_model, random_model, seeded

from qcnn_photonic import QCNNClassifier, QCNNError, QCNNLayer, QTile
from qcnn_photonic.backends import Simulator
from qcnn_photonic.simulator import factor, factor_tiles

LOADED = "QTile(3, 2), QLoad(2), QDense(bunching=False)"
POOLED = "QTile(4, 2), QConv(2, 2), QPool(2), QDense()"


def tiled_twin(plain, stride, grid):
    """A model with the angles of `plain`, on a `grid` of tiles that have the size of its input."""
    size = max(plain.input_shape)
    shape = [1 if side == 1 else size + stride * (n - 1) for side, n in zip(plain.input_shape, grid, strict=True)]
    stages = [QTile(size, stride), *plain.resolved_stages]
    model = seeded(shape, 3, stages, plain.convention, channels=plain.channels)
    for name, layer in list(plain.layers.named_children())[:-1]:
        model.layers.get_submodule(name).load_state_dict(layer.state_dict())
    return model


def random_pair(seed):
    """A plain model for square images, and its twin on tiles."""
    rng, draw = random.Random(seed), (random_model, random_few_setting_model)[seed % 2]
    candidates = (draw(rng.randrange(999), 6, seed % 3) for _ in range(99))
    plain = next(each for each in candidates if each.input_shape[0] == each.input_shape[1])
    return plain, tiled_twin(plain, rng.randint(1, plain.input_shape[0]), (rng.randint(1, 3), rng.randint(2, 3)))


def with_blank_tile(model, count=2):
    """Random images. The first one's first tile is blank."""
    x = images(model, count)
    x[(0, slice(None), *[slice(model.resolved_stages[0].size)] * len(model.input_shape))] = 0
    return x


def tile_by_tile(plain, model, image, indistinguishability):
    stride, found, norms = model.resolved_stages[0].stride, [], []
    starts = (
        range(0, whole - side + 1, stride) for whole, side in zip(model.input_shape, plain.input_shape, strict=True)
    )
    for corner in product(*starts):
        tile = image[(..., *(slice(at, at + side) for at, side in zip(corner, plain.input_shape, strict=True)))]
        norms.append(np.linalg.norm(tile))
        chances = reference.probabilities(plain, tile.squeeze(0), indistinguishability) if norms[-1] else 0
        found.append(np.broadcast_to(chances * norms[-1], plain.layers.QDense.output_size))
    return np.concatenate(found) / sum(norms)


def assert_equals_its_tiles(plain, model, indistinguishability):
    model.backend, x = Simulator(indistinguishability), with_blank_tile(model, 4)
    expected = np.stack([tile_by_tile(plain, model, image, indistinguishability) for image in x])
    assert np.abs(model.probabilities(x).detach().numpy() - expected).max() < 1e-10
    assert (model(x) - model.readout(torch.from_numpy(expected))).abs().max() < 1e-10


@pytest.mark.parametrize("seed", range(18))
def test_a_tiled_model_equals_its_tiles_run_one_by_one(seed):
    assert_equals_its_tiles(*random_pair(seed), (1.0, 0.8)[seed // 2 % 2])


@pytest.mark.parametrize(
    ("shape", "channels", "grid"),
    [((1, 4), 1, (1, 3)), ((2, 2), 3, (2, 3)), ((1, 4), 2, (1, 2)), ((2, 2, 2), 1, (2, 1, 3))],
)
def test_signals_colour_and_volumes_are_cut_along_their_spatial_axes(shape, channels, grid):
    plain = seeded(shape, 3, "QConv(2, 2), QPool(2), QDense()", channels=channels)
    assert_equals_its_tiles(plain, tiled_twin(plain, 1, grid), 0.9)


@pytest.mark.parametrize("seed", range(6))
def test_gradcheck_passes(seed):
    model = random_pair(seed)[1]
    assert torch.autograd.gradcheck(*as_function(model, images(model, 4)), fast_mode=True)


@pytest.mark.parametrize("stages", [LOADED, POOLED])
def test_a_blank_tile_gives_zeros_and_finite_gradients_also_under_vmap(stages):
    model = seeded((7, 7) if stages == LOADED else (8, 8), 3, stages)
    x = with_blank_tile(model, 4).requires_grad_()
    assert not model.probabilities(x)[0, : model.program.dense.outcome_count].any()
    assert all(each.isfinite().all() for each in torch.autograd.grad(model(x).sum(), [x, *model.parameters()]))
    assert torch.allclose(torch.vmap(model)(x[:, None])[:, 0], model(x))
    with pytest.raises(QCNNError, match="Image 1 of the batch is blank"):
        model(x * torch.tensor([1, 0, 1, 1]).view(-1, 1, 1, 1))


@pytest.mark.parametrize("seed", range(4))
def test_one_tile_that_covers_the_image_gives_the_untiled_numbers(seed):
    plain = random_pair(seed)[0]
    model, x = tiled_twin(plain, 1, (1, 1)), images(plain, 4)
    model.layers.Readout.load_state_dict(plain.layers.Readout.state_dict())
    assert (model(x) - plain(x)).abs().max() < 1e-12


def test_the_tiles_factors_stand_for_the_images():
    model = seeded((7, 7), 3, LOADED)
    x = with_blank_tile(model)
    assert torch.allclose(model(factor_tiles(x[:, 0], model.program.tiling, 2)), model(x))
    with pytest.raises(QCNNError, match="the 9 tiles of each image, from `factor_tiles`"):
        model(factor(x[:, 0], 2))


def test_detector_groups_sum_over_the_tiles():
    model = seeded((8, 8), 2, POOLED, detector_groups=[[0]])
    x = images(model, 4)
    in_group = torch.tensor([key[0] > 0 for key in model.layers.QDense.output_keys])
    assert torch.allclose(model(x)[:, 0], 20 * model.probabilities(x)[:, in_group].sum(1))


def test_a_layer_has_features_for_each_tile():
    layer, x = QCNNLayer((8, 8), POOLED), torch.rand(2, 1, 8, 8)
    x[1] = 0
    features = layer(x)
    assert features.shape == (2, layer.output_size) == (2, 9 * 10)
    assert features.mean(1).tolist() == pytest.approx([1, 0])


def test_a_saved_model_keeps_its_tiles(tmp_path):
    model = seeded((7, 7), 3, LOADED)
    model.save(tmp_path / "model")
    assert torch.equal(QCNNClassifier.load(tmp_path / "model")(images(model)), model(images(model)))


@pytest.mark.parametrize(
    ("shape", "stages", "message"),
    [
        ((28, 28), "QTile(6, 4), QDense()", r"strides \[1, 2\] would.* to 30×30 or to 26×26"),
        ((1, 20), "QTile(6), QDense()", "to 1×24 or to 1×18"),
        ((4, 8), "QTile(6), QDense()", "size can be 2 to 4"),
        ((8, 8), "QTile(2, 3), QDense()", "stride can be 1 to 2"),
        ((9, 9), "QTile(3), QPool(2), QDense()", "give QTile a size that is a multiple of 2"),
        ((8, 8), "QLoad(1), QTile(4), QDense()", "can only be the first stage"),
        ((8, 8), "QTile(4), QConv(2, 2), QLoad(1), QDense()", "or follow a QTile"),
        ((512, 512), "QTile(8, 1), QDense()", "Use a larger stride"),
    ],
)
def test_tiles_that_do_not_fit_are_refused_with_what_would(shape, stages, message):
    with pytest.raises(QCNNError, match=message):
        QCNNClassifier(shape, 2, stages)


@pytest.mark.parametrize("batch", [0, 1, 5])
@pytest.mark.parametrize("stages", ["QTile(4), QLoad(1), QDense(bunching=False)", "QTile(4), QPool(2), QDense()"])
def test_tiled_logits_are_an_ordinary_tensor_for_any_batch(stages, batch):
    logits = seeded((8, 8), 3, stages)(torch.ones(batch, 1, 8, 8))
    assert logits.view(-1).shape == (3 * batch,)
