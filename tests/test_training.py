import pytest
import torch
from networks import seeded
from torch.nn.utils import parameters_to_vector

from qcnn_photonic import QCNNError, data
from qcnn_photonic.backends import PercevalBackend, Simulator
from qcnn_photonic.presets import preset
from qcnn_photonic.training import Recipe, checkpoint, fit, logits

BARS = data.load("bas").subset(slice(300))
X, Y = torch.from_numpy(BARS.images[:, None]), torch.from_numpy(BARS.targets(BARS.classes()))


def train(recipe, backend=Simulator, **options):
    model = seeded((4, 4), 2)
    model.backend = backend()
    history = fit(model, X, Y, recipe, **options)
    return parameters_to_vector(model.parameters()), history


def stop_at(step):
    def progress(done):
        if done == step:
            raise KeyboardInterrupt

    return progress


@pytest.mark.parametrize(
    ("recipe", "backend", "stop"),
    [
        *((Recipe(0, 12, 64, 3), Simulator, stop) for stop in (5, 12, 13, 20)),
        (Recipe(0, 8, 64, 1), lambda: Simulator(samples=100, seed=0), 4),
        (Recipe(0, 3, 64, 1), lambda: PercevalBackend("ideal", "probed", 1000, "spsa", 0), 2),
    ],
)
def test_an_interrupted_run_ends_as_an_uninterrupted_one(tmp_path, monkeypatch, recipe, backend, stop):
    monkeypatch.setattr(checkpoint, "EVERY_SECONDS", 0)
    expected, whole = train(recipe, backend)
    with pytest.raises(KeyboardInterrupt):
        train(recipe, backend, checkpoint=tmp_path / "run", progress=stop_at(stop))
    found, resumed = train(recipe, backend, checkpoint=tmp_path / "run")
    assert torch.equal(found, expected)
    assert (resumed.resumed_at, resumed.race, resumed.final) == (stop, whole.race, whole.final)


def test_a_checkpoint_is_kept_whole_and_serves_no_other_run(tmp_path, monkeypatch, full_disk):
    monkeypatch.setattr(checkpoint, "EVERY_SECONDS", 0)
    path = tmp_path / "run"
    with pytest.raises(KeyboardInterrupt):
        train(Recipe(0, 9, 64, 1), checkpoint=path, progress=stop_at(3))
    before = path.read_bytes()
    with full_disk(), pytest.raises(OSError, match="too large"):
        train(Recipe(0, 9, 64, 1), checkpoint=path)
    with pytest.raises(QCNNError, match="not a checkpoint of this run"):
        train(Recipe(1, 9, 64, 1), checkpoint=path)
    assert path.read_bytes() == before


def test_a_blank_image_is_named_by_its_place_in_the_whole_set():
    x = X.clone()
    x[250] = 0
    with pytest.raises(QCNNError, match="Image 250 "):
        fit(seeded((4, 4), 2), x, Y)
    with pytest.raises(QCNNError, match="a label for each image"):
        fit(seeded((4, 4), 2), X[:100], Y)


def test_the_best_restart_goes_on(monkeypatch):
    monkeypatch.setattr("qcnn_photonic.training.recipe.PIXEL_NOISE", 0)
    torch.manual_seed(0)
    history = fit(preset("paper-4x4"), X, Y, Recipe(0, 15, len(X), 6))
    last = sorted(history.race[-1])
    assert history.final[0] == pytest.approx(last[0], abs=(last[1] - last[0]) / 2)


def test_frozen_angles_stay():
    model = seeded((4, 4), 2)
    model.layers[:-1].requires_grad_(False)
    before = model.angles()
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
