"""Training on a GPU. Without CUDA, all but the first test are skipped."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils import parameters_to_vector

from qcnn_photonic import QCNNClassifier, QCNNError
from qcnn_photonic.backends import Simulator, VirtualChip
from qcnn_photonic.presets import preset
from qcnn_photonic.training import Recipe, checkpoint, fit, logits, pick_device

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")

MERGED = "QLoad(2), QConv(2, 2), QMerge(2), QDense(bunching=False)"
MODELS = {
    "default": lambda: QCNNClassifier((8, 8), 2),
    "two pools": lambda: QCNNClassifier((8, 8), 2, "QConv(3, 1), QPool(2), QConv(2, 2), QPool(2), QDense()"),
    "wide": lambda: QCNNClassifier((40, 40), 2),
    "rx": lambda: QCNNClassifier((4, 4), 2, convention="rx"),
    "detector groups": lambda: preset("paper-4x4"),
    "merged": lambda: QCNNClassifier((6, 6), 2, MERGED),
    "loaded and pooled": lambda: QCNNClassifier((6, 6), 2, "QLoad(2), QConv(2, 2), QPool(2), QDense()"),
    "colour": lambda: QCNNClassifier((4, 4), 2, channels=3),
    "volume": lambda: QCNNClassifier((4, 4, 4), 2),
}


def build(kind="default", device="cuda", seed=0):
    torch.manual_seed(seed)
    return MODELS[kind]().double().to(device)


def examples(model):
    shape = (100, model.program.channels, *model.input_shape)
    return torch.rand(shape, generator=torch.Generator().manual_seed(0), dtype=torch.float64), torch.arange(100) % 2


def assert_alike(model, twin):
    found, expected = (parameters_to_vector(each.parameters()).cpu() for each in (model, twin))
    assert torch.allclose(found, expected, atol=1e-6)


@pytest.mark.parametrize("name", ["gpu", "cuda:99", "meta", "", None, *["cuda"] * (not torch.cuda.is_available())])
def test_a_missing_device_is_named_beside_those_that_there_are(name):
    with pytest.raises(QCNNError, match=f"Expected the device cpu.*; got '{name}'"):
        pick_device(name)


@needs_cuda
@pytest.mark.parametrize("kind", MODELS)
def test_a_gpu_trains_as_the_cpu_does(kind):
    model, twin = build(kind, pick_device("cuda")), build(kind, "cpu")
    x, y = examples(model)
    options = {"recipe": Recipe(0, 10, 32, 3), "validation": (x, y), "weights": y + 1}
    found, expected = (fit(each, x, y, **options) for each in (model, twin))
    assert_alike(model, twin)
    assert all(np.allclose(getattr(found, c), getattr(expected, c)) for c in ("race", "final", "validation"))
    assert torch.allclose(logits(model, x), logits(twin, x), atol=1e-5)


@needs_cuda
def test_fits_in_threads_share_a_gpu():
    models, twin = [build() for _ in range(4)], build(device="cpu")
    with ThreadPoolExecutor(5) as pool:
        list(pool.map(lambda model: fit(model, *examples(model), Recipe(0, 10, 32, 2)), [*models, twin]))
    for model in models:
        assert_alike(model, twin)


@needs_cuda
@pytest.mark.parametrize("change", ["readout", "hook", "samples", "chip"])
def test_a_changed_model_trains_as_on_the_cpu(change):
    models, calls = [build("merged", device) for device in ("cuda", "cpu")], []
    for model, device in zip(models, ("cuda", "cpu"), strict=True):
        torch.manual_seed(0)
        if change == "readout":
            model.layers.Readout = nn.Sequential(nn.Linear(15, 4), nn.Tanh(), nn.Linear(4, 2)).double().to(device)
        elif change == "hook":
            model.register_forward_hook(lambda module, inputs, output: calls.append(output.sum().item()))
        else:
            model.backend = Simulator(samples=100, seed=0) if change == "samples" else VirtualChip("belenos", seed=0)
        fit(model, *examples(model), Recipe(0, 6, 32, 1))
    assert len(calls) == (14 if change == "hook" else 0)
    assert_alike(*models)


@needs_cuda
def test_a_bad_image_raises_before_the_first_step():
    model = build()
    x, y = examples(model)
    x[70, 0, 1, 1] = torch.nan
    with pytest.raises(QCNNError, match="Image 70 "):
        fit(model, x.cuda(), y.cuda(), progress=lambda done: pytest.fail("A step began."))


@needs_cuda
@pytest.mark.parametrize("second_device", ["cuda", "cpu"])
def test_a_run_on_a_gpu_resumes_on_either_device(tmp_path, monkeypatch, second_device):
    def progress(done):
        if done == 15:
            raise KeyboardInterrupt

    monkeypatch.setattr(checkpoint, "EVERY_SECONDS", 0)
    model, twin, recipe = build(), build(), Recipe(0, 10, 32, 2)
    fit(twin, *examples(twin), recipe)
    with pytest.raises(KeyboardInterrupt):
        fit(model, *examples(model), recipe, checkpoint=tmp_path / "run", progress=progress)
    assert fit(model.to(second_device), *examples(model), recipe, checkpoint=tmp_path / "run").resumed_at == 15
    assert_alike(model, twin)


@needs_cuda
def test_a_model_saved_on_a_gpu_loads_without_one(tmp_path):
    model = build()
    fit(model, *examples(model), Recipe(0, 5, 32, 1))
    model.save(tmp_path / "model")
    script = (
        "import sys, torch; from qcnn_photonic import QCNNClassifier; assert not torch.cuda.is_available();"
        "print(*QCNNClassifier.load(sys.argv[1])(torch.ones(1, 1, 8, 8))[0].tolist())"
    )
    line, hidden = [sys.executable, "-c", script, tmp_path / "model"], os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    printed = subprocess.run(line, env=hidden, capture_output=True, text=True, check=True).stdout
    assert list(map(float, printed.split())) == pytest.approx(logits(model, torch.ones(1, 1, 8, 8))[0].tolist())


@needs_cuda
@pytest.mark.parametrize("kind", [kind for kind in MODELS if kind not in ("merged", "loaded and pooled")])
def test_a_user_can_capture_the_model(kind):
    model, twin = build(kind), build(kind, "cpu")
    first, second = examples(model)[0].chunk(2)
    graphed = torch.cuda.make_graphed_callables(model, (first.cuda(),), allow_unused_input=True)
    for network, x in ((graphed, second.cuda()), (twin, second)):
        network(x).square().sum().backward()
    for found, expected in zip(model.parameters(), twin.parameters(), strict=True):
        assert torch.allclose(found.grad.cpu(), expected.grad)
