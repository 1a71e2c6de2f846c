"""`fit` for models of a user's own, and for floating-point targets."""

import copy

import numpy as np
import pytest
import torch
from networks import seeded
from torch import nn
from training_support import DIGITS, TEST_DIGITS, X, Y, accuracy, weights

from qcnn_photonic import QCNNClassifier, QCNNError, QCNNLayer, workflows
from qcnn_photonic.backends import PercevalBackend, VirtualChip
from qcnn_photonic.training import Recipe, checkpoint, fit, fit_seeds, frozen, logits

LOADED = "QLoad(1), QDense(bunching=False)"
ROWS = torch.randn(600, 5, generator=torch.Generator().manual_seed(0))
VALUES = torch.stack([ROWS[:, 0] * ROWS[:, 1], ROWS[:, 2].sin() + ROWS[:, 3]], 1)


def hybrid(outputs=2, seed=0, *middle):
    torch.manual_seed(seed)
    layer = QCNNLayer((4, 4), "QDense()")
    front = [nn.Linear(5, 16), nn.Unflatten(1, (1, 4, 4))]
    return nn.Sequential(*front, *middle, layer, nn.Linear(layer.output_size, outputs))


def stop_at(step):
    def progress(done):
        if done == step:
            raise KeyboardInterrupt

    return progress


def test_two_photonic_layers_learn_digits_and_the_state_dict_holds_it_all():
    def build():
        first, second = QCNNLayer((8, 8), "QTile(4), QLoad(1), QDense()"), QCNNLayer((6, 6), "QDense(bunching=False)")
        mix = [nn.BatchNorm1d(first.output_size), nn.Dropout(0.1), nn.LazyLinear(36), nn.Unflatten(1, (1, 6, 6))]
        return nn.Sequential(nn.Conv2d(1, 1, 3, padding=1), first, *mix, second, nn.Linear(66, 10))

    torch.manual_seed(0)
    net, other = build().eval(), build()
    angles = [net[index].angles() for index in (1, 6)]
    history = fit(net, *DIGITS, Recipe.choose(net, len(DIGITS[0]), steps=150), validation=TEST_DIGITS)
    assert history.validation[-1].accuracy == pytest.approx(accuracy(net, *TEST_DIGITS))
    assert history.validation[-1].accuracy > 0.9
    assert all(net[index].angles() != before for index, before in zip((1, 6), angles, strict=True))
    assert (net[2].num_batches_tracked, any(module.training for module in net.modules())) == (150, False)
    other.load_state_dict(net.state_dict())
    assert torch.equal(logits(other, TEST_DIGITS[0]), logits(net, TEST_DIGITS[0]))


def front_end(x):
    return x.flip(-1).double().tanh()  # It sees the scale of an image, and changes its rank.


class WithFrontEnd(QCNNClassifier):
    def forward(self, x):
        return super().forward(front_end(x))


@pytest.mark.parametrize("how", ["subclass", "pre-hook", "hook on a stage", "wrapped"])
@pytest.mark.parametrize(("stages", "freeze"), [(None, None), (LOADED, None), (LOADED, "angles")])
def test_no_short_cut_drops_a_front_end(how, stages, freeze):
    """The plain pass with the front end must take the steps that the short cuts take on its results."""
    bare = seeded((4, 4), 2, stages)
    bare.common_light, model = 1, (WithFrontEnd if how == "subclass" else QCNNClassifier)((4, 4), 2, stages).double()
    model.load_state_dict(bare.state_dict())
    if "hook" in how:
        (model if how == "pre-hook" else model.layers[0]).register_forward_pre_hook(lambda _, x: front_end(*x))
    elif how == "wrapped":
        model = nn.Sequential(nn.Identity(), model)
        model[0].register_forward_hook(lambda _, inputs, x: front_end(x))
    for each in (bare, model):
        backend = VirtualChip("ideal", samples=10**12, seed=0) if freeze else bare.backend
        with workflows.running_on(each, backend):
            x = front_end(X.double()) if each is bare else X
            history = fit(each, x, Y, Recipe(0, 5, 64, 1, noise=0), freeze=freeze, validation=(x[:9], Y[:9]))
        assert (history.measured is not None) == (each is bare and freeze is not None)
    assert torch.allclose(weights(model), weights(bare), atol=2e-3 if freeze else 1e-7)


def test_a_hook_on_the_logits_is_not_skipped_for_measured_counts():
    model = seeded((4, 4), 2)
    model.backend = VirtualChip("ideal", "probed", samples=10**6, seed=0)
    model.register_forward_hook(lambda _, inputs, output: -output)
    fit(model, X, Y, Recipe(0, 30, 300, 1), freeze="angles")
    assert accuracy(model, X, Y) > 0.6


@pytest.mark.parametrize(("scale", "shift"), [(1e-9, 0), (1e10, -5e10), (np.array([1e4, -1e-3]), np.array([0, 1.0]))])
def test_targets_are_fitted_alike_at_any_scale(scale, shift):
    net, unit, recipe = hybrid().double(), hybrid().double(), Recipe(0, 30, 64, 1)
    for each in (net, unit):
        each[-1].bias.data += 3  # So that neither starts better than the mean by chance.
    fit(net, ROWS, VALUES.double().numpy() * scale + shift, recipe)
    fit(unit, ROWS, VALUES, recipe)
    np.testing.assert_allclose((logits(net, ROWS).numpy() - shift) / scale, logits(unit, ROWS), atol=1e-4)


@pytest.mark.parametrize("outputs", [1, 2])
def test_regression_learns_and_reports_r_squared(outputs):
    net, y = hybrid(outputs), (1000 * VALUES[:, :outputs] + 5000).squeeze(1)
    recipe = Recipe.choose(net, 500, steps=300)
    history = fit(net, ROWS[:500], y[:500], recipe, validation=(ROWS[500:], y[500:]), keep_best=True)
    errors = logits(net, ROWS[500:]).squeeze(1) - y[500:]
    r_squared = 1 - (errors.square().mean(0) / y[500:].var(0, correction=0)).mean().item()
    assert history.validation[history.kept][1:] == pytest.approx((1 - r_squared, r_squared), abs=1e-4)
    assert r_squared > 0.85
    again = fit(net, ROWS[:500], y[:500], Recipe(0, 1, 500, 1))
    assert again.final[0] < 0.15  # It goes on from where it was.


def test_the_gradient_of_the_squared_error_is_autograds():
    net, factors = nn.Sequential(hybrid(), nn.Tanh()).double(), torch.linspace(0, 2, 600, dtype=torch.float64)
    twin, recipe, y = copy.deepcopy(net), Recipe(0, 1, 600, 1), VALUES.double()
    history = fit(net, ROWS, y, recipe, weights=factors)
    loss = (((twin(ROWS.double()) - y).square() / y.var(0, correction=0)).mean(1) * factors).mean()
    loss.backward()
    assert history.final == pytest.approx([loss.item()])
    for after, before in zip(net.parameters(), twin.parameters(), strict=True):
        steep = before.grad.abs() > 1e-9
        assert torch.equal((before - after).sign()[steep], before.grad.sign()[steep])


def test_a_classifier_with_one_output_regresses():
    model, (x, _) = seeded((8, 8), 1, "QDense()").float(), DIGITS
    y = 300 * x[:, 0, :4].square().sum((1, 2)) / x.square().sum((1, 2, 3))  # The light in the upper half.
    history = fit(model, x, y, Recipe.choose(model, len(x), steps=300, restarts=1), validation=(x, y))
    assert history.validation[-1].accuracy > 0.9


def test_frozen_parts_keep_their_weights_and_statistics():
    pretrained = nn.Sequential(nn.BatchNorm2d(1), nn.Dropout(0.5)).requires_grad_(False)
    net = hybrid(2, 0, pretrained)
    before = copy.deepcopy(net.state_dict())
    fit(net, ROWS, VALUES, Recipe(0, 3, 64, 1), freeze="angles")
    changed = {name for name, value in net.state_dict().items() if not torch.equal(value, before[name])}
    assert changed == {"0.weight", "0.bias", "4.weight", "4.bias"}
    assert all(module.training for module in net.modules())
    with frozen(net, "readout"):
        assert [name for name, each in net.named_parameters() if each.requires_grad] == ["3.layers.QDense.px"]


def test_tokens_reach_an_embedding_and_seeds_and_restarts_run():
    def build():
        layer = QCNNLayer((3, 4), "QDense()")
        return nn.Sequential(nn.Embedding(7, 4), nn.Unflatten(1, (1, 3)), layer, nn.Linear(layer.output_size, 2))

    torch.manual_seed(0)
    tokens, nets = torch.randint(7, (200, 3)), [build(), build()]
    histories = fit_seeds(nets, tokens, tokens[:, 0] % 2, [Recipe(seed, 40, 64, 2) for seed in (0, 1)])
    assert all(len(set(history.race[0])) == 2 for history in histories)
    assert all(accuracy(net, tokens, tokens[:, 0] % 2) > 0.9 for net in nets)


@pytest.mark.parametrize("stop", [0, 3, 8])
def test_a_run_with_dropout_and_batch_norm_resumes_exactly(tmp_path, monkeypatch, stop):
    monkeypatch.setattr(checkpoint, "EVERY_SECONDS", 0)
    whole, resumed = (hybrid(2, 0, nn.BatchNorm2d(1), nn.Dropout(0.2)) for _ in range(2))
    recipe, state = Recipe(0, 6, 64, 2), torch.get_rng_state()
    fit(whole, ROWS, 50 * VALUES, recipe)
    assert torch.equal(torch.get_rng_state(), state)
    with pytest.raises(KeyboardInterrupt):
        fit(resumed, ROWS, 50 * VALUES, recipe, checkpoint=tmp_path / "run", progress=stop_at(stop))
    if stop:
        with pytest.raises(QCNNError, match="not a checkpoint of this run"):
            fit(resumed, 2 * ROWS, 50 * VALUES, recipe, checkpoint=tmp_path / "run")
    torch.manual_seed(1)
    assert fit(resumed, ROWS, 50 * VALUES, recipe, checkpoint=tmp_path / "run").resumed_at == stop
    torch.testing.assert_close(resumed.state_dict(), whole.state_dict(), atol=0, rtol=0)


def test_a_paid_run_of_two_layers_with_dropout_buys_each_step_once(cloud):
    def trained(**options):
        torch.manual_seed(0)
        first, second = QCNNLayer((2, 2), LOADED), QCNNLayer((2, 3), LOADED)
        net = nn.Sequential(nn.Dropout(0.2), first, nn.Unflatten(1, (1, 2, 3)), second, nn.Linear(10, 1))
        torch.seed()
        with workflows.running_on(net, cloud.backend(lowering="routed", gradient="simulator")):
            fit(net, X[:8, :, :2, :2] + 1, 9.0 * Y[:8], Recipe(0, 3, 4, 1), **options)
        return weights(net)

    with pytest.raises(KeyboardInterrupt):
        trained(progress=stop_at(2))
    assert len(cloud.bodies) == 4
    assert torch.equal(trained(), trained())
    assert len(cloud.bodies) == 6


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": ROWS[:, :4]}, r"inputs of shape \(4,\); it failed on them: mat1"),
        ({"x": ROWS.index_fill(0, torch.tensor(70), torch.nan)}, "[Ii]nput 70 |Image 70 "),
        ({"y": VALUES[:, 0]}, "2 targets for each input"),
        ({"y": VALUES.index_fill(0, torch.tensor(9), torch.inf)}, "finite targets; those of input 9"),
        ({"y": torch.arange(600)}, "For regression, pass floats"),
        ({"validation": (ROWS, torch.zeros(600, dtype=torch.long))}, "floats in both or in neither"),
        ({"extra": nn.LSTM(2, 2)}, "returns a tuple"),
        ({"extra": nn.PReLU().double()}, "on one device"),
    ],
)
def test_bad_input_is_refused_before_any_setting_runs(monkeypatch, change, message):
    monkeypatch.setattr(PercevalBackend, "probabilities", lambda *_: pytest.fail("A step ran."))
    arguments = {"x": ROWS, "y": VALUES} | change
    net = hybrid().append(arguments.pop("extra", nn.Identity()))
    net[2].backend = PercevalBackend("ideal", "probed")
    with pytest.raises(QCNNError, match=message):
        fit(net, **arguments)
