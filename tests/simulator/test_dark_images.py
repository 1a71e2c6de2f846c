"""An image that leaves no kept outcome gets equal probabilities, whoever computes them."""

import json
import math
import runpy

import numpy as np
import pytest
import torch
from networks import gradients, images, seeded

from qcnn_photonic.backends import PercevalBackend, Simulator, VirtualChip
from qcnn_photonic.export import export

CORNER = torch.zeros(4, 4).index_put((torch.tensor(0), torch.tensor(0)), torch.tensor(1.0))
DARK = {
    "identity": ("QConv(2, 2), QMerge(2), QDense()", torch.eye(4)),
    "rotation": (
        "QMerge(2), QDense(bunching=False)",
        torch.kron(torch.tensor([[1.0, 2], [5, 3]]), torch.tensor([[3.0, 7], [-7, 3]])),
    ),
    "measured": ("QLoad(1), QPool(2, inject=False), QDense()", CORNER),
    "bunched": ("QLoad(1), QDense(mesh=[3], bunching=False)", CORNER.flip(0)),
}


def dark_case(name):
    """A model, and a batch whose first image is dark."""
    stages, image = DARK[name]
    model = seeded((4, 4), 2, stages)
    if name == "bunched":  # The photons meet on a balanced splitter.
        model.layers.QDense.px.data.fill_(math.pi / 2)
    return model, torch.cat([image[None, None].double(), images(model)])


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("name", DARK)
def test_on_the_simulator(name, dtype):
    model, x = dark_case(name)
    found = model.to(dtype).probabilities(x)
    assert torch.allclose(found[0], torch.full_like(found[0], 1 / found.shape[1]))
    assert found[1:].std(1).min() > 0.01
    assert torch.allclose(model(x), model.readout(found), atol=1e-4)
    assert not gradients(model, x[:1])[: len(model.angles())].any()


@pytest.mark.parametrize(
    "backend",
    [
        lambda: Simulator(samples=10**8, seed=0),
        lambda: VirtualChip("ideal", "routed", samples=None),
        lambda: VirtualChip("ideal", "routed", samples=10**8, seed=0),
        lambda: VirtualChip("ideal", "probed", samples=None),
        lambda: PercevalBackend("ideal", "adaptive", samples=None),
    ],
)
@pytest.mark.parametrize("name", DARK)
def test_on_other_back_ends(name, backend):
    model, x = dark_case(name)
    expected = model.probabilities(x[:1])
    model.backend = backend()
    with torch.no_grad():
        assert torch.allclose(model.probabilities(x[:1]), expected, rtol=0, atol=2.5e-4)


@pytest.mark.parametrize("lowering", ["routed", "probed"])
@pytest.mark.parametrize("name", ["identity", "rotation", "measured"])
def test_a_noisy_chip_does_not_answer_a_dumped_image_with_its_noise(name, lowering):
    model, x = dark_case(name)
    expected = model(x[:1])
    model.backend = VirtualChip("belenos", lowering, samples=10**5, seed=0)
    assert torch.allclose(model(x)[:1], expected)
    assert np.allclose(model.estimate(x).logits[:1], expected.detach())


def test_an_exported_script_gives_the_same(tmp_path, capsys):
    model, x = dark_case("identity")
    export(model, x[:1], tmp_path)
    runpy.run_path(str(tmp_path / "predict.py"), run_name="__main__")
    assert np.allclose(json.loads(capsys.readouterr().out)["probabilities"], 1 / 10)


def test_under_folded():
    model, x = dark_case("measured")
    expected = model.probabilities(x)
    model.backend = VirtualChip("ideal", "folded", samples=None)
    assert torch.allclose(model.probabilities(x), expected)


def test_a_dark_tile_keeps_its_share():
    model = seeded((4, 8), 2, "QTile(4), QLoad(1), QPool(2, inject=False), QDense()")
    x = images(model, 3)
    x[:, 0, :, :4] = CORNER
    found = model.probabilities(x)
    assert torch.allclose(found.sum(1), torch.ones(3).double())
    assert torch.allclose(model(x), model.readout(found))


def test_one_merge_cannot_dump_real_product_states():
    model = seeded((4, 4), 2, "QLoad(2), QConv(3, 1), QMerge(2), QDense()")
    x = torch.cat([torch.eye(4)[None, None], images(model, 20)])
    assert not model.program.can_dump
    assert torch.allclose(model.final_state(x).probabilities().sum((1, 2)), torch.tensor(0.25).double())


def test_many_merges_leave_little_light_but_no_dark_image():
    model = seeded((16, 16, 16, 16), 2, "QMerge(2), " * 4 + "QDense()")
    assert model.program.least_light < 1e-10
    assert model.probabilities(torch.ones(1, 1, 16, 16, 16, 16)).std() > 1e-3
