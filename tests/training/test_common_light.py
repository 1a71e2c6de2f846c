"""Dimming what the images have in common, and subtracting backgrounds by choice."""

import copy
import io

import numpy as np
import pytest
import torch
from running import invoke

from qcnn_photonic import QCNNClassifier, QCNNEstimator, data
from qcnn_photonic.backends import VirtualChip
from qcnn_photonic.errors import InputError
from qcnn_photonic.export import export
from qcnn_photonic.presets import preset
from qcnn_photonic.simulator import factor
from qcnn_photonic.training import Recipe, fit, logits

DIGITS = data.load("digits").sample(200)
INK, Y = DIGITS.batch() / 16, DIGITS.labels.astype(int)
PENCIL = 235 - 40 * INK
RECIPE = Recipe(seed=0, steps=5, batch=50, restarts=1)
CHIP = "QLoad(2), QDense(bunching=False)"


def new(stages=None, channels=1, kind=QCNNClassifier):
    torch.manual_seed(0)
    return kind((8, 8), 10, stages, channels=channels)


def fitted(x, stages=None, model=None):
    model = model or new(stages, x.shape[1])
    fit(model, x, Y, RECIPE)
    return model


def unit(x):
    rows = np.asarray(x, float).reshape(len(x), -1)
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def undimmed_twin(model):
    twin = QCNNClassifier.from_config(model.export_config())
    twin.load_state_dict({name: value for name, value in model.state_dict().items() if "common" not in name})
    return twin


def on_a_chip(x, y, common_light=0.75):
    """The balanced accuracy on the virtual Ascella, after brief training on the first 500 images."""
    torch.manual_seed(0)
    model = preset("ascella", int(y.max()) + 1)
    model.common_light, model.backend = common_light, VirtualChip("ascella", "routed", samples=None)
    fit(model, x[:500], y[:500], Recipe.choose(model, 500, steps=150, batch=50, restarts=1))
    model.backend = VirtualChip("ascella", "routed", samples=2000, seed=0)
    right = logits(model, x[500:]).argmax(1).numpy() == y[500:]
    return np.mean([right[y[500:] == kind].mean() for kind in np.unique(y)])


@pytest.mark.parametrize(("limit", "channels"), [(0.75, 1), (0.4, 3)])
def test_the_common_image_is_left_its_share_of_the_light(limit, channels):
    x, model = np.array([250.0, 230, 180])[:channels, None, None] - 40 * INK, new(channels=channels)
    model.common_light = limit
    assert model.dim_common_image(x)
    rows, mean = unit(x), unit(unit(x).mean(0, keepdims=True))[0]
    along = np.outer(rows @ mean, mean)
    # Whatever factor on the common image gives it that share, the rest of each image is untouched.
    kept = np.sqrt(limit / (1 - limit) * ((rows - along) ** 2).sum() / (along**2).sum())
    for scale in (1, 1e-30, 1e30):
        np.testing.assert_allclose(model.prepared(x * scale).flatten(1), unit(rows - along + kept * along), atol=1e-5)


@pytest.mark.parametrize(
    ("level", "contrast", "noise", "shares"),
    [(128, 100, 2, (0.48, 0.48, 0.04)), (0.9, -0.05, 0.001, (0.06, 0.47, 0.47)), (30000, 300, 1, (0.15, 0.7, 0.15))],
)
def test_a_chip_tells_dark_spots_from_bright_ones_and_from_none(level, contrast, noise, shares):
    rng, (rows, columns) = np.random.default_rng(0), np.mgrid[:6, :6]
    y, (row, column) = rng.choice(3, 700, p=shares), rng.uniform(2, 3, (2, 700, 1, 1))
    spots = np.exp(-((rows - row) ** 2 + (columns - column) ** 2) / 2) * (y - 1)[:, None, None]
    x = (level + contrast * spots + rng.normal(0, noise, spots.shape))[:, None]
    assert on_a_chip(x, y) > 0.95


@pytest.mark.parametrize(("page", "ink"), [(201, -2.5), (0.3, 0.002)])
def test_a_chip_reads_faint_digits_that_reach_the_border(page, ink):
    digits = data.load("digits", size=(6, 6)).only([0, 2, 3, 7])
    x, y = page + ink * digits.batch(), digits.targets(digits.classes())
    assert on_a_chip(x, y) > 0.9 > 0.5 > on_a_chip(x, y, common_light=1)


@pytest.mark.parametrize(("defect", "noise", "rare"), [(-8, 0.1, 0.2), (3, 0.2, 0.5)])
def test_a_chip_finds_a_small_defect_in_photos_of_one_part(defect, noise, rare):
    rng = np.random.default_rng(0)
    y = (rng.random(700) < rare).astype(int)
    x = np.pad(np.full((4, 2), 180.0), [(1, 1), (2, 2)]) + rng.normal(40, noise, (700, 1, 6, 6))
    x[np.arange(700), 0, rng.integers(1, 5, 700), rng.integers(2, 4, 700)] += defect * y
    assert on_a_chip(x, y) > 0.95


@pytest.mark.parametrize("stages", [None, CHIP, "QTile(4), QLoad(1), QDense(bunching=False)"])
def test_training_dims_each_image_once(stages):
    model, twin = fitted(PENCIL, stages), new(stages)
    twin.common_light = 1
    fitted(model.prepared(PENCIL), model=twin)
    assert twin.common_image is None
    torch.testing.assert_close(logits(model, PENCIL), logits(twin, model.prepared(PENCIL)), atol=1e-3, rtol=0)


@pytest.mark.parametrize("subtracts", [False, True])
def test_the_preparation_travels_with_the_model(tmp_path, subtracts):
    model, x = new(), torch.tensor(PENCIL[:3])
    model.common_light, model.subtracts_background = 0.3, subtracts
    expected = undimmed_twin(fitted(PENCIL, model=model))
    expected.subtracts_background = False
    expected = expected(model.prepared(x)).detach()
    model.save(tmp_path / "model")
    loaded, rebuilt = QCNNClassifier.load(tmp_path / "model"), new()
    assert loaded.common_light == 0.3
    rebuilt.load_state_dict(model.state_dict())
    program = torch.export.export(model, (x,), dynamic_shapes=({0: torch.export.Dim("batch")},))
    torch.export.save(program, saved := io.BytesIO())
    for each in (loaded, rebuilt, model.layers, copy.deepcopy(model), torch.export.load(saved).module()):
        torch.testing.assert_close(each(x), expected, atol=1e-4, rtol=0)
    rebuilt.load_state_dict(new().state_dict())
    assert (rebuilt.common_image, rebuilt.subtracts_background) == (None, False)


def test_no_route_goes_round_it(tmp_path):
    model, x = fitted(PENCIL, CHIP), torch.tensor(PENCIL[:2])
    expected = logits(undimmed_twin(model), model.prepared(x))
    np.testing.assert_allclose(export(model, x, tmp_path, "belenos")["logits"], expected, atol=1e-3)
    torch.testing.assert_close(model(model.factors(x)), expected, atol=1e-4, rtol=0)
    with pytest.raises(InputError, match=r"model\.factors"):
        model(factor(x[:, 0], 2))


def test_only_a_new_model_with_no_front_end_is_dimmed():
    class Inverting(QCNNClassifier):
        def forward(self, x):
            return super().forward(1 - x)

    hooked, by_hand, loaded = new(), new(), new()
    hooked.register_forward_pre_hook(lambda module, inputs: (1 - inputs[0],))
    by_hand(torch.tensor(INK)).square().sum().backward()
    torch.optim.Adam(by_hand.parameters()).step()
    loaded.load_state_dict(by_hand.state_dict())
    for model in (fitted(INK), by_hand, loaded, hooked, new(kind=Inverting)):
        assert fitted(PENCIL, model=model).common_image is None
    assert not preset("paper-8x8").dim_common_image(PENCIL)
    assert QCNNEstimator(steps=2, restarts=1).fit(PENCIL, Y).model_.common_image is not None


def test_a_trained_model_keeps_its_common_image():
    model = fitted(PENCIL)
    before = model.prepared(PENCIL)
    assert torch.equal(fitted(100 + INK, model=model).prepared(PENCIL), before)
    with pytest.raises(InputError, match="trained model keeps"):
        model.common_light = 1


@pytest.mark.parametrize("limit", [0, 1.1, float("nan"), "0.5", None])
def test_the_limit_is_a_share(limit):
    with pytest.raises(InputError, match="above 0 and at most 1"):
        new().common_light = limit


def test_images_that_are_all_alike_still_get_an_answer():
    assert logits(fitted(np.ones_like(INK)), np.ones_like(INK[:1])).isfinite().all()


def test_each_channel_loses_its_own_background_if_that_is_chosen():
    model, marks = (
        QCNNClassifier((10, 10), 2, "QDense()", channels=3),
        np.pad(INK[:4], [(0, 0), (0, 0), (1, 1), (1, 1)]),
    )
    model.subtracts_background = True
    tinted = np.array([250.0, 230, 180])[:, None, None] + 80 * marks
    np.testing.assert_allclose(model.prepared(tinted).flatten(1), unit(marks.repeat(3, 1)), atol=1e-6)
    assert model.prepared(np.full((1, 3, 10, 10), 235.0)).isfinite().all()


def test_train_says_when_it_dims_and_when_that_costs_settings(tmp_path):
    rng = np.random.default_rng(0)
    np.savez(tmp_path / "flat.npz", x=rng.uniform(5, 6, (200, 4, 1)) * rng.uniform(5, 6, (200, 1, 4)), y=Y % 2)
    train = f"train {tmp_path}/flat.npz --out {tmp_path}/model --steps 2 --restarts 1"
    shown = " ".join(invoke(train).stderr.split())
    assert "in common to 75% of the light" in shown
    assert "raises their rank" in shown
    assert QCNNClassifier.load(tmp_path / "model").common_image is not None
    assert "in common" not in invoke(f"{train} --common-light 1").stderr
    assert QCNNClassifier.load(tmp_path / "model").common_image is None
