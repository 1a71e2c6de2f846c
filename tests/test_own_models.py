"""A user's own torch model around the optics is quoted, run, saved and exported whole, or else refused."""

import copy
import json
import runpy
import sys

import numpy as np
import pytest
import torch
from cloud_support import recalibrated
from networks import images, seeded
from running import run
from sklearn.datasets import load_digits
from torch import nn

from qcnn_photonic import QCNNClassifier, QCNNLayer, TrainedFor, data, workflows
from qcnn_photonic.backends import Hardware, Noise, Simulator, VirtualChip, load_hardware
from qcnn_photonic.cloud.errors import BudgetError
from qcnn_photonic.errors import GradientError, InputError
from qcnn_photonic.export import export
from qcnn_photonic.model import trace
from qcnn_photonic.training import logits

LOADED = "QLoad(2), QDense(bunching=False)"
CLEAN = Hardware(name="clean", modes=12)
DIGITS = torch.from_numpy(load_digits().images[:52, None]).float() / 16


class Squaring(QCNNClassifier):
    def forward(self, x):
        return super().forward(x**2)


def subclassed():
    torch.manual_seed(0)
    return Squaring((4, 4), 3, LOADED).double()


def hooked():
    model = seeded((4, 4), 3, LOADED)
    model.register_forward_pre_hook(lambda module, inputs: inputs[0] ** 2)
    return model


def hooked_after():
    model = seeded((4, 4), 3, LOADED)
    model.register_forward_hook(lambda module, inputs, logits: logits.flip(1))
    return model


def two_layers():
    torch.manual_seed(0)
    tiled, dense = QCNNLayer((8, 8), "QTile(4), QLoad(1), QDense(bunching=False)"), QCNNLayer((6, 6), LOADED)
    mix = nn.Sequential(nn.Dropout(0.5), nn.Linear(tiled.output_size, 36), nn.Tanh(), nn.Unflatten(1, (1, 6, 6)))
    return nn.Sequential(tiled, mix, dense, nn.Linear(66, 10))


def nested():
    model, inner = seeded((4, 4), 3, LOADED), QCNNLayer((4, 7), "QLoad(1), QDense(bunching=False)")
    model.layers.Readout = nn.Sequential(nn.Unflatten(1, (1, 4, 7)), inner, nn.Linear(55, 3)).double()
    return model


@torch.no_grad()
def simulated(model, x, indistinguishability=1.0):
    with workflows.running_on(twin := copy.deepcopy(model).eval(), Simulator(indistinguishability)):
        return twin(x)


@pytest.mark.parametrize("make", [subclassed, hooked, hooked_after])
def test_what_a_classifier_does_around_its_stages_is_kept_or_refused(make, tmp_path, capsys):
    model = make()
    logits = model(x := images(model, 3)).detach()
    with workflows.running_on(model, VirtualChip(CLEAN)):
        torch.testing.assert_close(model.estimate(x).logits, logits)
    with pytest.raises(InputError, match="state_dict"):
        model.save(tmp_path / "model")
    export(model, x, tmp_path, CLEAN)
    runpy.run_path(str(tmp_path / "predict.py"), run_name="__main__")
    np.testing.assert_allclose(json.loads(capsys.readouterr().out)["logits"], logits, atol=1e-6)


def test_to_perceval_takes_an_image_through_the_front_end():
    x = images(plain := seeded((4, 4), 3, "QDense()"), 1)
    squaring = copy.deepcopy(plain)
    squaring.register_forward_pre_hook(lambda module, inputs: inputs[0] ** 2)
    assert str(squaring.to_perceval(x[0]).input_state) == str(plain.to_perceval(x[0] ** 2).input_state)


def test_export_refuses_a_second_layer_and_a_path_round_the_optics(tmp_path):
    skipping = seeded((4, 4), 3, LOADED)
    skipping.register_forward_hook(lambda module, inputs, logits: logits + inputs[0].flatten(1)[:, :3])
    for model, reason in ((nested(), "one photonic layer"), (skipping, "linear readout")):
        with pytest.raises(InputError, match=reason):
            export(model, images(model, 3), tmp_path, CLEAN)
    assert not list(tmp_path.iterdir())


def test_a_layer_inside_the_readout_is_quoted(cloud):
    model, backend = nested(), cloud.backend(lowering="routed", samples=1000)
    with workflows.running_on(model, backend):
        plan = backend.plan(model, x := images(model, 5))
        model.estimate(x)
    assert (plan.settings, plan.jobs) == (sum(cloud.sizes()), len(cloud.sizes())) == (5 * 3, 2)


def test_two_layers_keep_to_their_quote_and_their_bars_and_buy_no_image_twice(serve):
    cloud, net = serve("ascella"), two_layers()

    def classify(count):
        backend = cloud.backend(lowering=None, samples=20_000, credit_budget=50)
        with workflows.running_on(net, backend):
            return backend.plan(net, DIGITS[:count]), workflows.estimate(net, DIGITS[:count]), backend.journal.credits()

    plan, found, spent = classify(50)
    assert plan.settings == sum(cloud.sizes()) == 50 * (4 + 2)
    assert plan.credits == pytest.approx(spent, rel=0.05)
    misses = (found.logits - simulated(net, DIGITS[:50], found.indistinguishability)).abs() / found.logit_errors
    assert (misses < 2).double().mean() > 0.9
    assert misses.square().mean().sqrt() > 0.5
    for count in (51, 52):
        more = classify(count)[1]
        assert sum(cloud.sizes()) == count * (4 + 2)
        torch.testing.assert_close(more.logits[:50], found.logits, atol=1e-4, rtol=0)
    classify(10)
    assert (sum(cloud.sizes()), net.training) == (52 * (4 + 2), True)


@pytest.mark.parametrize("call", [workflows.estimate, lambda net, x: net(x)])
def test_a_budget_that_covers_only_the_first_layer_buys_nothing(cloud, call):
    net, backend = two_layers(), cloud.backend(lowering=None, samples=1000, job_budget=1)
    with workflows.running_on(net, backend), torch.no_grad(), pytest.raises(BudgetError, match="2 jobs"):
        call(net, DIGITS[:3])
    assert not cloud.bodies


def test_a_gradient_that_the_chip_cannot_give_is_refused_before_the_first_layer_is_bought(cloud):
    net = two_layers()
    backend = cloud.backend(lowering=None, samples=1000, gradient="spsa")
    for call in (net, lambda x: backend.plan(net, x, gradient=True)):
        with workflows.running_on(net, backend), pytest.raises(GradientError, match='gradient="simulator"'):
            call(DIGITS[:2])
    assert not cloud.bodies
    with workflows.running_on(net, cloud.backend(lowering=None, samples=1000, gradient="simulator")):
        net(DIGITS[:2]).sum().backward()
    assert all(parameter.grad.any() for parameter in net.parameters())


class Patches(nn.Module):
    """One layer on each quarter of an image, and a single number as the answer."""

    def __init__(self):
        super().__init__()
        self.layer, self.head = QCNNLayer((4, 4), LOADED), nn.Linear(4 * 28, 1)

    def forward(self, x):
        quarters = x.unfold(2, 4, 4).unfold(3, 4, 4).reshape(-1, 1, 4, 4)
        return self.head(self.layer(quarters).view(len(x), -1)).squeeze(1)


@pytest.mark.parametrize("slopes", [trace._SLOPES, 300])
def test_error_bars_follow_inputs_that_a_model_cuts_up(monkeypatch, slopes):
    monkeypatch.setattr(trace, "_SLOPES", slopes)
    torch.manual_seed(0)
    net, x, repeats = Patches(), DIGITS[:5].clone(), 300
    x[1, :, :4] = 0  # A chip is not asked to run the two blank quarters.
    with workflows.running_on(net, VirtualChip(CLEAN, samples=2000, seed=0)), torch.no_grad():
        errors, spread = workflows.estimate(net, x).logit_errors, net(x.repeat(repeats, 1, 1, 1)).view(-1, 5).std(0)
    torch.testing.assert_close(errors, spread, atol=0, rtol=4 / (2 * repeats) ** 0.5)


class Averaged(nn.Module):
    """One layer on four similar views of an image, in one call or in four."""

    def __init__(self, calls):
        super().__init__()
        self.layer, self.calls = QCNNLayer((4, 4)), calls

    def forward(self, x):
        views = torch.stack([x + 0.05 * turn for turn in range(4)], 1).chunk(self.calls, 1)
        return torch.cat([self.layer(each.flatten(0, 1)).unflatten(0, (len(x), -1)) for each in views], 1).mean(1)


def test_error_bars_allow_for_rows_that_share_their_counts():
    torch.manual_seed(0)
    net, x, repeats = Averaged(1), torch.rand(2, 1, 4, 4), 60
    with torch.no_grad():
        chips = [VirtualChip(CLEAN, "probed", samples=10**6, seed=seed) for seed in range(repeats)]
        spread = torch.stack([setattr(net.layer, "backend", chip) or net(x) for chip in chips]).std(0)
    ratio = (workflows.estimate(net, x).logit_errors / spread).median()
    assert ratio == pytest.approx(1, abs=3 / (2 * repeats) ** 0.5)


def test_a_layer_that_is_called_again_on_shared_settings_is_quoted_once_and_is_no_surer(cloud):
    torch.manual_seed(0)
    net, x = Averaged(4), torch.rand(2, 1, 4, 4)
    with workflows.running_on(net, backend := cloud.backend(lowering="probed", job_budget=1)):
        plan = backend.plan(net, x)
        apart, net.calls = workflows.estimate(net, x), 1
        together = workflows.estimate(net, x)
    assert (plan.settings, plan.jobs) == (sum(cloud.sizes()), 1)
    torch.testing.assert_close(apart.logits, together.logits)
    assert (apart.logit_errors / together.logit_errors).min() > 0.999
    assert (apart.logit_errors / together.logit_errors).median() < 1.1


def test_a_classifier_that_calls_its_stages_twice_is_admitted_as_a_whole(cloud):
    class Mirrored(QCNNClassifier):
        def forward(self, x):
            return super().forward(x) + super().forward(x.flip(2))

    model, backend = Mirrored((4, 4), 2, LOADED), cloud.backend(lowering="routed", samples=1000, job_budget=1)
    with workflows.running_on(model, backend), pytest.raises(BudgetError, match="2 jobs"):
        logits(model, torch.rand(2, 1, 4, 4))
    assert not cloud.bodies


def test_a_front_end_that_works_in_place_acts_once_and_leaves_the_inputs(cloud):
    torch.manual_seed(0)
    net, x = nn.Sequential(nn.LeakyReLU(0.3), QCNNLayer((4, 4), LOADED)), torch.randn(3, 1, 4, 4)
    given = x.clone()
    with workflows.running_on(net, cloud.backend(lowering="routed", samples=1000)):
        wanted, net[0].inplace = workflows.estimate(net, x).logits, True
        torch.testing.assert_close(workflows.estimate(net, given).logits, wanted)
        torch.testing.assert_close(logits(net, given), wanted)
    assert torch.equal(given, x)
    assert len(cloud.sizes()) == 1


class Pooled(nn.Module):
    def forward(self, x):
        return x + x.mean(0)


@pytest.mark.parametrize("mixer", [nn.BatchNorm1d(28, track_running_stats=False), Pooled()])
def test_a_model_that_mixes_its_batch_is_refused_before_it_is_bought(cloud, mixer):
    net, x = nn.Sequential(QCNNLayer((4, 4), LOADED), mixer, nn.Linear(28, 3)), DIGITS[:9, :, 2:6, 2:6]
    for backend in (VirtualChip(CLEAN, samples=1000, seed=0), cloud.backend(lowering="routed", samples=1000)):
        with workflows.running_on(net, backend), pytest.raises(InputError, match="mixes the inputs"):
            workflows.estimate(net, x)
    assert not cloud.bodies


def test_a_layer_whose_errors_cannot_be_followed_is_refused_before_it_is_bought(cloud):
    net = two_layers()
    net[0].register_forward_hook(lambda module, inputs, features: features.detach())
    with workflows.running_on(net, cloud.backend(lowering=None)), pytest.raises(GradientError, match="detach"):
        workflows.estimate(net, DIGITS[:2])
    assert not cloud.bodies


def test_reading_a_models_back_end_changes_nothing():
    models, chip = [seeded((4, 4), 2, LOADED) for _ in range(2)], VirtualChip("ascella")
    for model, lowering in zip(models, ("probed", "folded"), strict=True):
        model.trained_for, model.backend = TrainedFor(load_hardware("ascella"), lowering), chip
    before = dict(vars(chip))
    assert (models[0].backend, vars(chip)) == (chip, before)


def test_a_score_for_the_chip_leaves_the_models_back_end():
    model, bars = seeded((4, 4), 2, LOADED), data.load("bas").sample(10)
    model.class_names, model.trained_for, own = bars.classes(), workflows.choose_chip(model, "ascella"), model.backend
    assert (workflows.score_for_chip(model, bars).lowering, model.backend) == ("routed", own)


def test_plan_and_submit_count_a_setting_that_occurs_twice_once(cloud):
    seeded((4, 4), 2, "QTile(2), QLoad(1), QDense(bunching=False)").save("model")
    x = np.random.default_rng(0).random((6, 4, 4))
    x[:, :2, :2] = 1
    np.savez("images", x=x)
    plan = run("plan model images.npz --hardware ascella")
    run(f"submit model images.npz --platform {cloud.platform} --url {cloud.url} --credit-budget 9 --yes")
    assert plan["settings"] == sum(cloud.sizes()) == 6 * 3 + 1


def test_a_refit_between_two_submits_tops_up_nothing(cloud, monkeypatch):
    model, bars = seeded((4, 4), 2, LOADED), data.load("bas")
    model.class_names = bars.classes()
    with torch.no_grad():  # Its answers now hang on a small difference, which takes many samples.
        model.layers.Readout.weight.mul_(100)
        model.layers.Readout.bias -= model(torch.from_numpy(bars.batch()[5:30])).median(0).values
    model.save("model")
    np.savez("few", x=bars.images[:5])
    np.savez("many", x=bars.images[5:30], y=bars.labels[5:30])
    where = f"--platform {cloud.platform} --url {cloud.url} --credit-budget 9 --yes"
    with torch.no_grad():  # So sure a model needs few.
        model.layers.Readout.bias[0] = 10_000
    model.save("sure")
    first = run(f"submit sure few.npz {where}")
    run(f"train many.npz --init model --freeze angles --steps 5 --out tuned {where}")
    bought = cloud.sizes()
    assert cloud.bodies[-1]["payload"]["max_shots"] > 2 * cloud.bodies[0]["payload"]["max_shots"]
    for name in ("sure", "tuned"):
        assert (run(f"submit {name} few.npz {where}")["samples"], cloud.sizes()) == (first["samples"], bought)


FEED_FORWARD = Hardware(name="fast", modes=24, detectors="pnr", feed_forward=True, noise=Noise(transmittance=0.03))


def test_the_noisy_script_does_not_take_loss_for_a_dark_image(tmp_path, capsys, monkeypatch):
    model = seeded((2, 4), 3, "QLoad(1), QConv(2, 2), QPool(2), QDense(1, bunching=False)")
    export(model, x := images(model, 2), tmp_path, FEED_FORWARD, "adaptive")
    monkeypatch.setattr(sys, "argv", ["predict.py", "--noisy"])
    runpy.run_path(str(tmp_path / "predict.py"), run_name="__main__")
    found = json.loads(capsys.readouterr().out)["probabilities"]
    np.testing.assert_allclose(found, model.probabilities(x).detach(), atol=1e-6)


def test_a_forecast_under_feed_forward_sees_the_photons_indistinguishability():
    model, bars = seeded((4, 4), 2, "QLoad(2), QConv(2, 2), QPool(2), QDense()"), data.load("bas").sample(60)
    model.class_names, x = ["a", "b"], torch.from_numpy(bars.batch())
    with torch.no_grad():
        model.layers.Readout.bias -= model(x).median(0).values
    labelled = data.Dataset(bars.images, np.array(["a", "b"])[model(x).argmax(1)], bars.origins)
    for overlap in (1.0, 0.0):
        chip = recalibrated(FEED_FORWARD, indistinguishability=overlap)
        right = (simulated(model, x, overlap).argmax(1) == simulated(model, x).argmax(1)).double().mean().item()
        assert workflows.foresee(model, labelled, chip, samples=10**9).expected_accuracy == pytest.approx(
            right, abs=0.02
        )
    assert right < 0.9
