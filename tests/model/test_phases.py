"""Data as phases."""

import copy

import numpy as np
import perceval as pcvl
import pytest
import torch
from networks import as_function, gradients, images, random_circuit, seeded
from running import refused, run
from torch import nn

from qcnn_photonic import QCNNClassifier, QCNNError, QCNNLayer, QDense, QPhase, QTile
from qcnn_photonic.backends import PercevalBackend, Simulator, VirtualChip
from qcnn_photonic.data.identity import are_copies
from qcnn_photonic.export import export
from qcnn_photonic.training import Recipe, fit

NETWORKS = {
    "image": lambda: seeded((3, 4), 3, "QPhase(5, passes=3), QDense()"),
    "table": lambda: seeded((1, 3), 3, 'QPhase(4, photons=(3, 0)), QDense(2, "rectangle", bunching=False)'),
    "colour tiles": lambda: seeded((3, 2), 3, "QTile(2, 1), QPhase(4, 2), QDense(bunching=False)", channels=2),
    "own": lambda: seeded((2, 2), 3, [QPhase(random_circuit(5, 1, 20, inputs=4), photons=(4, 1)), QDense(mesh=[])]),
    "own tiles": lambda: seeded((1, 4), 3, [QTile(2), QPhase(random_circuit(3, 2, inputs=2)), QDense(1)]),
}


@pytest.fixture(params=NETWORKS)
def model(request):
    model = NETWORKS[request.param]()
    model.layers.QPhase.px.data.uniform_(0, 2)
    return model


def slos(experiment, keys):
    found = dict(pcvl.SimulatedComputer("SLOS").probs(experiment, precision=0)["results"])
    chances = np.array([found.get(pcvl.FockState(list(key)), 0) for key in keys])
    return chances / chances.sum()


def two_photons(circuit, photons):
    experiment = pcvl.Experiment(circuit.m).add(0, circuit)
    experiment.with_input(pcvl.FockState([int(mode in photons) for mode in range(circuit.m)]))
    experiment.min_detected_photons_filter(2)
    return experiment


@pytest.mark.pictures
def test_probabilities_equal_slos_on_the_literal_circuit(model):
    x, tiles = images(model, 1), model.program.tiles
    model.layers.QPhase.adapt(3 * images(model, 9) + 1)
    keys = model.layers.QDense.output_keys[: model.program.dense.outcome_count]
    expected = np.concatenate([slos(model.to_perceval(x[0], tile=tile), keys) for tile in range(tiles)]) / tiles
    assert model.probabilities(x)[0].tolist() == pytest.approx(expected, abs=1e-6)
    assert "<svg" in model._repr_svg_()


def test_a_users_circuit_takes_its_inputs_by_name():
    circuit = random_circuit(5, 3, 20, inputs=4)
    model = seeded((2, 2), 2, [QPhase(circuit, photons=(0, 3)), QDense(mesh=[])])
    x, angles = images(model, 1), iter(model.layers.QPhase.px.tolist())
    model.layers.QPhase.adapt(5 * images(model, 9))
    circuit = copy.deepcopy(circuit)
    for each in circuit.get_parameters():
        each.set_value(x.flatten()[int(each.name[1:])].item() if each.name[0] == "x" else next(angles))
    expected = slos(two_photons(circuit, (0, 3)), model.layers.QDense.output_keys)
    assert model.probabilities(x)[0].tolist() == pytest.approx(expected, abs=1e-6)


def test_values_are_written_by_rows_and_then_by_columns_one_channel_after_another():
    model = seeded((2, 3), 2, "QPhase(5, passes=2), QDense(mesh=[])", channels=2)
    layer, x = model.layers.QPhase, images(model, 1)
    layer.px.data.uniform_(0, 1)
    layer.adapt(training := 2 * images(model, 9, seed=1) + 1)
    by_rows, by_columns = [*range(12), 0, 1, 2], [0, 3, 1, 4, 2, 5, 6, 9, 7, 10, 8, 11, 0, 3, 1]
    values = ((x - training.mean()) / training.std(correction=0)).flatten()[by_rows + by_columns].numpy()
    free, gains, offsets = np.split(layer.px.detach().numpy(), [150, 180])
    whole = np.eye(5)
    for p, phases in zip(free.reshape(6, 5, 5), (gains * values + offsets).reshape(6, 5), strict=True):
        k = p - p.T + 1j * (p + p.T)
        whole = np.diag(np.exp(1j * phases)) @ np.linalg.solve(np.eye(5) + k, np.eye(5) - k) @ whole
    expected = slos(two_photons(pcvl.Unitary(pcvl.Matrix(whole)), (1, 3)), model.layers.QDense.output_keys)
    assert model.probabilities(x)[0].tolist() == pytest.approx(expected, abs=1e-6)


def test_every_kind_of_derivative(model):
    model.backend = Simulator(0.8)
    function, inputs = as_function(model, images(model))
    assert torch.autograd.gradcheck(function, inputs, fast_mode=True, check_forward_ad=True, check_batched_grad=True)
    assert torch.autograd.gradgradcheck(function, inputs, fast_mode=True)
    assert model(images(model, 0)).shape == (0, 3)


def test_one_setting_for_each_tile_gives_the_same_on_a_chip_even_for_a_blank(model):
    x = images(model) * torch.tensor([1, 0]).view(2, 1, 1, 1)
    expected = model(x), gradients(model, x)
    model.backend = VirtualChip("ideal")
    assert (model.backend.lowering, model.backend.plan(model, x).settings) == ("folded", 2 * model.program.tiles)
    torch.testing.assert_close((model(x), gradients(model, x)), expected, atol=1e-6, rtol=0)
    model.backend = PercevalBackend("ideal")
    torch.testing.assert_close(model(x), expected[0], atol=1e-6, rtol=0)


def table(count=60):
    """The class is in the sign of a column of tiny values, beside one of large values and a constant one."""
    x = torch.randn(count, 1, 1, 3, generator=torch.Generator().manual_seed(0))
    return x * torch.tensor([1e-3, 1e4, 0]) + torch.tensor([0, 1e5, 7]), (x[:, 0, 0, 0] > 0).long()


def test_fit_takes_each_columns_centre_and_spread_once(tmp_path):
    torch.manual_seed(0)
    (x, y), model = table(), QCNNClassifier((1, 3), 2, "QPhase(4, 2), QDense()")
    fit(model, x, y, Recipe(0, 150, 30, 1), validation=(2 * x, y))
    layer = model.layers.QPhase
    assert (model(x).argmax(1) == y).float().mean() > 0.9
    assert model.common_image is None
    torch.testing.assert_close(layer.spread, x.std((0, 1, 2), correction=0) + torch.tensor([0, 0, 1]))
    fit(model, x[:9] + 1, y[:9], Recipe(0, 2, 9, 2))
    torch.testing.assert_close(layer.centre, x.mean((0, 1, 2)))
    model.save(tmp_path / "model")
    assert torch.equal(QCNNClassifier.load(tmp_path / "model")(x), model(x))
    copies = are_copies(model.fingerprints(torch.cat([x[:1].double(), 2 * x[:1], -x[:1]])), model.seen)
    assert copies.tolist() == [True, False, False]


def test_only_a_new_layer_that_takes_the_inputs_as_they_are_adapts():
    (x, y), stages = table(), "QPhase(4), QDense()"
    first, behind, trained = (QCNNLayer((1, 3), stages) for _ in range(3))
    trained.layers.QPhase.px.data.add_(0.01)
    for front in ([nn.Unflatten(1, (1, 1, 3)), first], [nn.BatchNorm1d(3), nn.Unflatten(1, (1, 1, 3)), behind]):
        fit(nn.Sequential(*front, nn.Linear(10, 2)), x.flatten(1), y, Recipe(0, 2, 30, 1))
    fit(nn.Sequential(trained, nn.Linear(10, 2)), x, y, Recipe(0, 2, 30, 1))
    assert [bool(each.layers.QPhase.centre.any()) for each in (first, behind, trained)] == [True, False, False]


@pytest.mark.parametrize(("trained", "given"), [(1, 255), (255, 1)])
def test_a_batch_in_other_units_is_refused_but_not_an_outlier_or_blanks(trained, given, serve):
    model, cloud = NETWORKS["image"](), serve("ideal")
    x = images(model, 9).abs()
    model.layers.QPhase.adapt(trained * x)
    model.estimate(torch.cat([trained * x[:2], given * x[:1]]))
    model.estimate(0 * x)
    model.save("model")
    np.savez("images", x=given * x[:, 0].numpy())
    assert "far outside the range" in refused("predict model images.npz")
    for call in (model.estimate, lambda x: export(model, x, "folder")):
        with pytest.raises(QCNNError, match="far outside the range"):
            call(given * x)
    model.backend = cloud.backend(samples=1000)
    with pytest.raises(QCNNError, match="far outside the range"):
        model(given * x)
    assert not cloud.sizes()


@pytest.mark.parametrize(("shape", "expected"), [((12, 12), (1, 12, 12)), ((5, 5, 3), (3, 12, 12)), ((3,), (1, 1, 3))])
@pytest.mark.pictures
def test_the_preset_takes_any_data_in_one_setting(shape, expected, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    x = np.random.default_rng(0).random((20, *shape))
    x[0] *= shape == (5, 5, 3)
    np.savez("data", x=x, y=np.arange(20) % 2)
    run(f"train data.npz --preset ascella-phases --steps 2 --out model {'--colour' * (len(shape) == 3)}")
    model = QCNNClassifier.load("model")
    assert (model.channels, *model.input_shape) == expected
    assert VirtualChip("ascella").plan(model, images(model, 3)).settings == 3
    assert len(run("predict model data.npz")["predictions"]) == 20


@pytest.mark.parametrize(("shape", "stages"), [((2, 2), None), ((1, 3), "QPhase(4), QDense(mesh=[])")])
def test_fit_refuses_a_network_that_cannot_see_its_input(shape, stages):
    model = seeded(shape, 2, stages)
    x = images(model, 4)
    torch.testing.assert_close(model(x), model(x.roll(1, 0)))
    with pytest.raises(QCNNError, match="gives every input the same probabilities"):
        fit(model, x, torch.arange(4) % 2)


def misnamed(*names):
    circuit = pcvl.Circuit(2)
    for name in names:
        circuit.add(0, pcvl.PS(pcvl.P(name)))
    return circuit


@pytest.mark.parametrize(
    ("stages", "message"),
    [
        (lambda: "QLoad(1), QPhase(4), QDense()", "can only be the first stage"),
        (lambda: "QPhase(4), QConv(2, 2), QDense()", "only QDense can follow"),
        (lambda: "QPhase(4), QDense(per_click=True)", "QPool"),
        (lambda: "QPhase(4, photons=(1, 1)), QDense()", "two different modes from 0 to 3"),
        (lambda: "QPhase(4, photons=(0, 1, 2)), QDense()", "two modes"),
        (lambda: "QPhase(512, passes=5), QDense()", "5 layers of phases on 512 modes"),
        (lambda: [QPhase(misnamed("x1", "x2")), QDense()], "x0 to x1. x0 is missing"),
        (lambda: [QPhase(misnamed("x0", "x1", "x02")), QDense()], "x02 is none of those"),
        (lambda: [QPhase(misnamed("x0") // pcvl.BS(pcvl.P("x1"))), QDense()], "x1 is a splitter's angle"),
        (lambda: [QPhase(misnamed("x0", "x1"), 2), QDense()], "runs a circuit once"),
    ],
)
def test_stages_that_cannot_run_are_refused(stages, message):
    with pytest.raises(QCNNError, match=message):
        QCNNLayer((1, 2), stages())


def test_nan_and_other_lowerings_are_refused():
    model = NETWORKS["table"]()
    with pytest.raises(QCNNError, match="Input 1 of the batch holds NaN"):
        model(torch.tensor([0, torch.nan]).view(2, 1, 1, 1).expand(2, 1, 1, 3))
    model.backend = VirtualChip("ascella", "routed")
    with pytest.raises(QCNNError, match='would work: the "folded" lowering'):
        model(images(model))
