from pathlib import Path

import numpy as np
import pytest
import torch
from networks import seeded
from torch import nn
from training_support import DIGITS, TEST_DIGITS, X, Y, accuracy, bars_model, train, weights

from qcnn_photonic import QCNNClassifier, QCNNError, data
from qcnn_photonic.backends import PercevalBackend, VirtualChip
from qcnn_photonic.presets import preset
from qcnn_photonic.simulator import factor
from qcnn_photonic.training import Recipe, Scores, confusion, devices, fit, fit_seeds, logits
from qcnn_photonic.training.images import PIXEL_NOISE, EncodedImages
from qcnn_photonic.training.recipe import schedule
from qcnn_photonic.training.regime import regime_of


@pytest.mark.parametrize("factors", [None, torch.linspace(0, 7, len(X), dtype=torch.float64)])
def test_the_steps_are_those_of_torchs_adam_and_cross_entropy(monkeypatch, factors):
    monkeypatch.setattr("qcnn_photonic.training.step._EPSILON", 1e-14)  # torch adds it after the correction.
    recipe, model = Recipe(3, 9, 64, 1, noise=0), bars_model()
    found, history = train(recipe, weights=factors)
    rates = [recipe.rate(model, name) for name, _ in model.named_parameters()]
    adam = torch.optim.Adam([{"params": [p]} for p in model.parameters()], betas=(0.9, 0.99), eps=1e-14)
    for step, rows in zip(range(recipe.steps), recipe.batches(len(X)), strict=False):
        for group, rate in zip(adam.param_groups, rates, strict=True):
            group["lr"] = rate * schedule(step, recipe.steps)
        losses = nn.functional.cross_entropy(model(X[rows]), Y[rows], label_smoothing=0.03, reduction="none")
        loss = (losses if factors is None else losses * factors[rows] / factors.mean()).mean()
        assert history.final[step] == pytest.approx(loss.item(), abs=1e-7)
        adam.zero_grad()
        loss.backward()
        adam.step()
    assert torch.allclose(found, weights(model), atol=1e-6)


def with_blank(index):
    x = X.clone()
    x[index] = 0
    return x


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": with_blank(250)}, "Image 250 "),
        ({"x": X[:, 0]}, "images of shape"),
        ({"x": "bas"}, "the inputs as a tensor or an array"),
        ({"x": X[:100]}, "a label for each"),
        ({"x": X[:0], "y": Y[:0]}, "at least one input"),
        ({"y": Y + 1}, r"labels from 0 to 1, for a model with 2 outputs; input \d+ has 2"),
        ({"y": Y - 100}, "labels from 0 to 1"),
        ({"y": Y.float()}, "integer dtype"),
        ({"y": nn.functional.one_hot(Y)}, "one label for each input"),
        ({"y": ["bar"] * len(X)}, "the labels as a tensor or an array of numbers"),
        ({"model": nn.Linear(4, 2)}, "Linear has none"),
        ({"model": seeded((4, 4), 2).requires_grad_(False)}, "frozen"),
        ({"model": seeded((4, 4), 2).half()}, "float32 or float64"),
        ({"readout": nn.Linear(10, 3)}, r"to 2 logits; it gives 3"),
        ({"readout": nn.Linear(9, 2)}, r"inputs of shape \(1, 4, 4\); it failed"),
        ({"readout": nn.Linear(10, 2).apply(lambda layer: layer.bias.data.fill_(torch.nan))}, "finite weights"),
        ({"checkpoint": Path(__file__, "run")}, "cannot be written"),
        ({"recipe": {"steps": 5}}, "Expected a Recipe"),
        ({"recipe": Recipe(0, 5, 301, 1)}, "at most the 300 images given"),
        ({"recipe": Recipe(0, 5, 8, 2)}, "no restarts where steps cost"),
        ({"weights": torch.ones(3)}, r"`weights` of shape \(300,\)"),
        *(({"weights": bad}, "finite weights") for bad in (Y * 0, Y - 1, Y * torch.inf)),
        ({"validation": X}, "a pair of inputs and labels"),
        ({"validation": (with_blank(7), Y)}, "In the validation data: Image 7 "),
        ({"validation": (X, Y + 1)}, "In the validation data: Expected labels from 0"),
        ({"checkpoint": 3}, "name of a file"),
        ({"checkpoint": "."}, "is a folder"),
        ({"callback": "print"}, "a function as `callback`"),
    ],
)
def test_bad_input_is_refused_before_any_setting_runs(monkeypatch, change, message):
    monkeypatch.setattr(PercevalBackend, "probabilities", lambda *_: pytest.fail("A step ran."))
    model = bars_model(lambda: PercevalBackend("ideal", "probed"))
    arguments = {"model": model, "x": X, "y": Y, "recipe": Recipe(0, 5, 8, 1)} | change
    model.layers.Readout = arguments.pop("readout", model.layers.Readout).double()
    with pytest.raises(QCNNError, match=message):
        fit(**arguments)


@pytest.mark.parametrize(
    "change",
    [
        {"batch": 0},
        {"steps": 2.5},
        {"restarts": -1},
        {"seed": -1},
        {"pace": 0},
        {"pace": np.nan},
        {"pace": ""},
        {"noise": -1},
    ],
)
def test_a_recipe_checks_itself(change):
    with pytest.raises(QCNNError, match=f"{next(iter(change))}`? must be"):
        Recipe(**{"seed": 0, "steps": 5, "batch": 8, "restarts": 1} | change)


@pytest.mark.parametrize("y", [Y.to(torch.uint8), Y.int(), Y.numpy().astype(">u2"), Y.numpy().astype("u8"), Y.tolist()])
def test_labels_may_be_any_integers(y):
    assert torch.equal(train(Recipe(0, 2, 64, 1), y=y)[0], train(Recipe(0, 2, 64, 1))[0])


def test_weights_that_are_no_longer_finite_are_an_error():
    model = bars_model()
    model.register_forward_hook(lambda module, inputs, output: output * torch.nan)
    with pytest.raises(QCNNError, match="Training diverged"):
        fit(model, X, Y, Recipe(0, 40, 64, 1))


@pytest.mark.parametrize("kind", ["as they are", "bright", "either sign", "two backgrounds", "one rare class"])
def test_noise_stays_below_the_differences_between_classes(kind):
    x, y = DIGITS
    index = torch.arange(len(x)).view(-1, 1, 1, 1)
    x, y, offset = {
        "as they are": (x, y, 0),
        "bright": (x + 1000, y, 1000),
        "either sign": ((x + 1000) * (-1) ** index, y, 1000),
        "two backgrounds": (x + 1000 * 2**0.5 * (torch.arange(8) % 2 == index % 2), y, 1000),
        "one rare class": (x + 1000, (index.flatten() == 700).long(), 1000),
    }[kind]
    images, rows = EncodedImages(QCNNClassifier((8, 8), 10), x, y, 1), torch.arange(len(x))
    noise = (images.take(rows, rows * 41).inputs - images.take(rows, None).inputs).flatten(1).norm(dim=1).mean().item()
    # Two digits are about 40 apart, and on that background an image has a norm of 8,000.
    assert 0.1 * 40 / 8000 < noise < 0.5 * 40 / 8000 if offset else noise == pytest.approx(PIXEL_NOISE, rel=0.03)


@pytest.mark.parametrize("change", ["replace", "normalise", "append"])
def test_a_readout_of_several_layers_trains(change):
    torch.manual_seed(0)
    model = QCNNClassifier((8, 8), 10)
    if change == "append":
        model.layers.extend([nn.Tanh(), nn.Linear(10, 10)])
    else:
        first = [nn.BatchNorm1d(36), nn.Dropout(0.05)] if change == "normalise" else []
        model.layers.Readout = nn.Sequential(*first, nn.Linear(36, 32), nn.ReLU(), nn.Linear(32, 10))
    fit(model, *DIGITS, Recipe.choose(model, 1000, steps=500, restarts=1))
    assert accuracy(model, *TEST_DIGITS) > 0.88
    assert model.training
    assert torch.equal(logits(model, TEST_DIGITS[0]), logits(model, TEST_DIGITS[0]))


def test_a_batch_too_large_for_memory_takes_the_same_step_in_pieces(monkeypatch):
    recipe, options = Recipe(0, 4, 100, 2), {"weights": Y + 1.0, "validation": (X, Y)}
    expected, whole = train(recipe, **options)
    model, sizes = bars_model(), []
    monkeypatch.setattr(devices, "CPU_BYTES", devices.pass_bytes(model, 30))
    model.register_forward_hook(lambda module, inputs, output: sizes.append(len(output)))
    history = fit(model, X, Y, recipe, **options)
    assert max(sizes) <= 30
    assert torch.allclose(weights(model), expected, atol=1e-7)
    assert np.allclose(history.validation, whole.validation)


def test_validation_scores_reach_the_history_and_the_callback():
    model, calls, (x, y) = bars_model(), [], (X[200:], Y[200:])

    def callback(history):
        loss = nn.functional.cross_entropy(model(x), y, label_smoothing=0.03).item()
        calls.append((len(history.final), loss, accuracy(model, x, y)))
        assert history.validation[-1] == pytest.approx(calls[-1])

    history = fit(model, X[:200], Y[:200], Recipe(0, 45, 64, 2), validation=(x, y), callback=callback)
    assert [score.step for score in history.validation] == [call[0] for call in calls] == list(range(3, 46, 3))
    plain = fit(bars_model(), X[:200], Y[:200], Recipe(0, 45, 64, 2))
    assert (plain.final, plain.validation) == (history.final, [])


def test_validation_runs_no_settings(monkeypatch):
    sizes, probabilities = [], PercevalBackend.probabilities
    monkeypatch.setattr(
        PercevalBackend, "probabilities", lambda *args: sizes.append(len(args[1].images)) or probabilities(*args)
    )
    _, history = train(
        Recipe(0, 2, 8, 1), lambda: PercevalBackend("ideal", "probed", gradient="spsa"), validation=(X, Y)
    )
    assert (sizes, len(history.validation)) == ([8, 8], 2)


def test_weights_move_the_answers_towards_the_heavier_class():
    shares = []
    for factors in (None, 1 + 99 * Y):
        fit(model := bars_model(), X, Y, Recipe(0, 30, 64, 1), weights=factors)
        shares.append(logits(model, X).argmax(1).double().mean())
    assert shares[0] + 0.1 < shares[1]


@pytest.mark.parametrize("stages", [None, "QLoad(2), QConv(2, 2), QMerge(2), QDense()"])
def test_seeds_train_as_each_would_alone(stages):
    recipes, options = [Recipe(seed, 6, 64, 2) for seed in range(3)], {"validation": (X, Y), "weights": Y + 1}
    alone = [seeded((4, 4), 2, stages, seed=seed) for seed in range(3)]
    expected = [fit(model, X, Y, recipe, **options) for model, recipe in zip(alone, recipes, strict=True)]
    models, done = [seeded((4, 4), 2, stages, seed=seed) for seed in range(3)], []
    histories = fit_seeds(models, X, Y, recipes, progress=done.append, **options)
    assert done == list(range(36))
    for model, twin, history, twins in zip(models, alone, histories, expected, strict=True):
        assert torch.allclose(weights(model), weights(twin), atol=1e-6)
        assert all(np.allclose(getattr(history, c), getattr(twins, c)) for c in ("race", "final", "validation"))


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((4, 6), {"channels": 3}),
        ((4, 2, 4), {}),
        ((1, 8), {}),
        ((4, 6), {"stages": "QLoad(3), QConv(2, 2), QMerge(2), QDense(bunching=False)"}),
        ((4, 4), {"stages": "QLoad(2), QConv(2, 2), QPool(2), QDense()"}),
    ],
)
def test_colour_volumes_signals_and_factors_reach_the_model_as_they_are(shape, options):
    model, y = seeded(shape, 3, **options), torch.arange(12) % 3
    x = torch.rand(12, model.channels, *shape, dtype=torch.float64)
    x[0], model.common_light = 1, 1  # Of rank one, and it stays so.
    before = nn.functional.cross_entropy(model(x), y, label_smoothing=regime_of(model).label_smoothing).item()
    history = fit(model, x.numpy(), y, Recipe(0, 10, 12, 1, pace=0.02, noise=0))
    assert history.final[0] == pytest.approx(before, abs=1e-9)
    assert history.final[-1] < before


def test_noise_on_the_factors_is_about_that_of_noise_on_the_pixels():
    (x, y), rows = DIGITS, torch.arange(len(DIGITS[0]))
    factored, plain = (EncodedImages(seeded((8, 8), 10, f"{load} QDense()"), x, y, 2) for load in ("QLoad(2),", ""))
    clean = factored.take(rows, None).inputs.images()
    on_factors = factored.take(rows, rows * 41).inputs.images()
    on_pixels = factor(plain.take(rows, rows * 41).inputs[:, 0], 2).images()
    moved = [(images - clean).flatten(1).norm(dim=1).median().item() for images in (on_factors, on_pixels)]
    assert moved[0] == pytest.approx(moved[1], rel=0.15)


def test_a_model_remembers_every_image_that_it_was_trained_on():
    model, (x, y) = seeded((8, 8), 10), DIGITS
    for part in (slice(0, 50), slice(40, 80)):
        fit(model, x[part], y[part], Recipe(0, 1, 8, 1), validation=(x[80:100], y[80:100]))
    assert data.recognised(x[:100] / 16, model.seen).tolist() == [True] * 80 + [False] * 20
    old = QCNNClassifier.load(Path(__file__).parents[1] / "fixtures" / "model-v1.safetensors")
    fit(old, torch.rand(4, 1, *old.input_shape), [0, 1, 0, 1], Recipe(0, 1, 4, 1))
    assert len(old.seen) == 4


def test_through_the_virtual_chip_a_few_setting_network_has_the_simulators_recipe_and_learns():
    model, exact = seeded((4, 4), 2, "QLoad(1), QConv(2, 2), QMerge(2), QDense()").float(), seeded((4, 4), 2)
    usual = Recipe.choose(model, 300)
    model.backend = exact.backend = VirtualChip("belenos", "routed", seed=0)
    assert Recipe.choose(model, 300) == usual
    assert (Recipe.choose(exact, 300).steps, Recipe.choose(exact, 300).batch) == (100, 8)
    history = fit(model, X, Y, Recipe.choose(model, 300, steps=60, restarts=2), validation=(X, Y))
    assert history.validation[-1].accuracy > 0.75
    model.backend = VirtualChip("belenos", "routed", gradient="spsa", seed=0)
    assert Recipe.choose(model, 300) == Recipe(0, 100, 8, 1)


def test_the_best_restart_goes_on():
    torch.manual_seed(0)
    history = fit(preset("paper-4x4"), X, Y, Recipe(0, 15, len(X), 6, noise=0))
    last = sorted(history.race[-1])
    assert history.final[0] == pytest.approx(last[0], abs=(last[1] - last[0]) / 2)


def test_frozen_angles_stay():
    model = seeded((4, 4), 2)
    model.layers[:-1].requires_grad_(False)
    before = model.angles()
    with torch.no_grad():
        history = fit(model, X, Y, Recipe(0, 30, 300, 2))
    assert model.angles() == before
    assert history.final[-1] < history.race[0][0]


def test_the_papers_readout():
    model = preset("paper-4x4")
    p, keys = model.probabilities(X[:3]), model.layers.QDense.output_keys
    in_group = sum(p[:, i] for i, key in enumerate(keys) if key[2] or key[3])
    assert torch.allclose(
        logits(model, X[:3]) / model.layers.Readout.SHARPNESS, torch.stack([in_group, 1 - in_group], 1), atol=1e-6
    )


def test_a_rare_class_shows_in_the_balanced_accuracy():
    targets = np.repeat(np.uint8([0, 19]), [190, 10])
    predicted = np.repeat(np.uint8([0, 19, 0, 19]), [189, 1, 6, 4])
    assert Scores.of(confusion(targets, predicted, 20)) == pytest.approx((0.965, (189 / 190 + 0.4) / 2, 0.95))


def test_two_convs_that_share_their_angles_are_trained():
    torch.manual_seed(0)
    model = QCNNClassifier((4, 4), 2, "QConv(2, 2), QConv(2, 2), QDense()")
    model.layers.QConv_2.px = model.layers.QConv_1.px
    before = model.layers.QConv_1.px.tolist()
    fit(model, torch.rand(8, 1, 4, 4), torch.arange(8) % 2, Recipe(0, 3, 8, 1))
    assert model.layers.QConv_2.px.tolist() == model.layers.QConv_1.px.tolist() != before
