"""`QCNNLayer`, and what a model and its layers show of themselves."""

import numpy as np
import perceval as pcvl
import pytest
import reference
import torch
from networks import images, seeded
from torch import nn

import qcnn_photonic
from qcnn_photonic import QCNNClassifier, QCNNError, QCNNLayer, QConv, QDense, QPool, data
from qcnn_photonic.backends import VirtualChip

STAGES = [None, "QLoad(2), QConv(2, 2), QMerge(2), QDense(bunching=False)"]


def test_stages_as_text():
    assert QCNNClassifier((4, 4), 2, "qconv(2, 1), QPool(2), QDense").stages == [QConv(2, 1), QPool(2), QDense()]


def test_dir_shows_the_public_names():
    assert {"QCNNClassifier", "QCNNLayer", "QLoad", "QMerge"} <= set(dir(qcnn_photonic))


@pytest.mark.parametrize("stages", STAGES)
def test_a_layer_is_the_classifier_without_its_readout(stages):
    model, layer = seeded((4, 4), 2, stages), QCNNLayer((4, 4), stages).double()
    assert layer.load_state_dict(model.state_dict(), strict=False).missing_keys == []
    x = images(model, 3)
    assert torch.allclose(layer(x), model.probabilities(x) * layer.output_size)
    assert layer(x).mean(1).tolist() == pytest.approx([1, 1, 1])


@pytest.mark.parametrize("chip", [False, True])
@pytest.mark.parametrize("stages", STAGES)
def test_a_blank_input_gives_zero_features_and_finite_gradients(stages, chip):
    torch.manual_seed(0)
    layer = QCNNLayer((4, 4), stages)
    if chip:
        layer.backend = VirtualChip("ideal", "probed")
    x = torch.randn(3, 1, 4, 4)
    x[1] = -1
    features = layer(x.requires_grad_().relu())
    assert not features[1].any()
    assert torch.allclose(features[::2], layer(x[::2].relu()), atol=1e-5)
    features.square().sum().backward()
    assert all(each.grad.isfinite().all() and each.grad.any() for each in (x, *layer.parameters()))
    assert not layer(torch.zeros(2, 1, 4, 4)).any()
    with pytest.raises(QCNNError, match="NaN"):
        layer(torch.full((1, 1, 4, 4), torch.nan))


def test_an_ordinary_head_trains_well_on_a_layers_features():
    torch.manual_seed(0)
    train, test, _ = data.hold_out(data.load("digits"), seed=0)
    (x, y), (x_test, y_test) = ((torch.tensor(p.batch()), torch.tensor(p.targets(p.classes()))) for p in (train, test))
    network = nn.Sequential(layer := QCNNLayer((8, 8)), nn.Linear(layer.output_size, 10))
    optimizer = torch.optim.Adam(network.parameters(), lr=0.01)
    for rows in torch.randint(len(x), (400, 64)):
        optimizer.zero_grad()
        nn.functional.cross_entropy(network(x[rows]), y[rows]).backward()
        optimizer.step()
    assert (network(x_test).argmax(1) == y_test).float().mean() > 0.9


@pytest.mark.parametrize("name", ["QConv_1", "QPool_1", "QDense"])
@pytest.mark.parametrize(
    "other", [((4, 4), 2, "QConv(2, 1), QPool(2), QDense"), ((8, 8), 2), ((4, 4), 2, None, "rx")], ids=str
)
def test_a_layer_from_a_model_with_other_stages_is_refused(name, other, tmp_path):
    model = seeded((4, 4), 2)
    x = images(model)
    setattr(model.layers, name, getattr(seeded(*other).layers, name))
    for use in (model, model.probabilities, model.estimate, lambda _: model.save(tmp_path / "model")):
        with pytest.raises(QCNNError, match="built for a model with another shape, other stages"):
            use(x)
    with pytest.raises(QCNNError):
        model.layers(x)
    assert not list(tmp_path.iterdir())


def test_a_layer_from_a_twin_model_works():
    model, twin = seeded((4, 4), 2), seeded((4, 4), 2, seed=1)
    model.layers.QConv_1 = twin.layers.QConv_1
    x = images(model, 1)
    assert model.probabilities(x)[0].tolist() == pytest.approx(reference.probabilities(model, x[0, 0].numpy()))


@pytest.mark.parametrize("convention", ["ry", "rx"])
def test_each_layer_has_its_perceval_circuit(convention):
    model = seeded((4, 4), 2, None, convention)
    conv, pool, dense, _ = model.layers
    rows, columns = (reference.mesh(4, [0, 2], [angle] * 2, convention) for angle in conv.px.tolist())
    assert np.allclose(conv.circuit.compute_unitary(), np.block([[rows, 0 * rows], [0 * rows, columns]]))
    assert np.allclose(
        dense.circuit.compute_unitary(), reference.mesh(4, [0, 1, 2, 0, 1, 0], dense.px.tolist(), convention)
    )
    assert isinstance(pool.circuit, pcvl.Experiment)
    assert (pool.measured_modes, conv.measured_modes) == ([0, 2, 4, 6], [])


def test_resources():
    found = QCNNClassifier((8, 8), 10).resources()
    assert (found.photons, found.angles, found.parameters, found.outcomes) == (2, 30, 30 + 37 * 10, 36)
    sizes = {name: (each.modes, each.settings) for name, each in found.lowerings.items()}
    assert sizes == {"adaptive": (18, 1), "routed": (24, 1441), "probed": (16, 136)}


@pytest.mark.pictures
def test_a_notebook_shows_the_circuit():
    assert "<svg" in QCNNLayer((4, 4))._repr_svg_()
    assert QCNNClassifier((128, 128), 2)._repr_svg_() is None
