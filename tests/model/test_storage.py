import errno
import json
import os
import signal
from pathlib import Path

import pytest
import reference
import safetensors
import safetensors.torch
import torch
from hypothesis import example, given
from hypothesis import strategies as st
from networks import images, random_model, seeded

from qcnn_photonic import QCNNClassifier, QCNNError
from qcnn_photonic.backends import Simulator
from qcnn_photonic.presets import preset

FIXTURES = Path(__file__).parents[1] / "fixtures"
json_values = st.recursive(
    st.none() | st.booleans() | st.integers(-3, 9) | st.integers() | st.floats() | st.text(max_size=4),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["type", "mesh", "x"]), inner),
    max_leaves=5,
)


@pytest.fixture
def saved(tmp_path):
    seeded((4, 4), 2).save(tmp_path / "model.safetensors")
    return tmp_path / "model.safetensors"


@given(seed=st.integers(0, 1000), names=st.lists(st.text(), min_size=3, max_size=3, unique=True), single=st.booleans())
def test_round_trip(tmp_path, seed, names, single):
    model = random_model(seed, largest=8).to(torch.float32 if single else torch.float64)
    model.class_names, model.resample, model.split = names, single, {"a": seed}
    expected = model(images(model))
    model.backend = Simulator(0.5)
    model.save(tmp_path / "model.safetensors")
    again = QCNNClassifier.load(tmp_path / "model.safetensors")
    assert torch.equal(again(images(model)), expected)
    assert (again.class_names, again.resample, again.split) == (names, single, {"a": seed})


def test_detector_groups_survive(tmp_path):
    model = preset("paper-4x4")
    model.save(tmp_path / "model")
    assert torch.equal(QCNNClassifier.load(tmp_path / "model")(images(model)), model(images(model)))


def test_a_version_1_model_opens():
    model = QCNNClassifier.load(FIXTURES / "model-v1.safetensors")
    expected = json.loads((FIXTURES / "export-v1/export.json").read_text())
    assert model.class_names == expected["class_names"] == ["0", "1"]
    assert model.seen is model.trained_for is None
    assert set(model.split) == {"fingerprint", "test"}
    assert model(torch.ones(1, 1, 4, 4)).tolist()[0] == pytest.approx(expected["logits"][0], abs=1e-4)


def test_a_version_2_model_opens():
    model = QCNNClassifier.load(FIXTURES / "model-v2.safetensors")
    assert model.summary().endswith("QMerge(kernel_size=2) -> QDense(bunching=False)])")
    assert (model.class_names, model.resample, model.seen.tolist()) == (["bar", "stripe"], True, [7, 2**64 - 1])
    assert (model.trained_for.hardware.name, model.trained_for.lowering) == ("ascella", "routed")
    assert model.trained_for.hardware.noise.mesh_error == 0.07
    x = torch.arange(16.0).view(1, 1, 4, 4)
    expected = torch.from_numpy(reference.probabilities(model, x[0, 0].numpy()))
    assert torch.allclose(model(x), model.readout(expected))
    assert model(x).tolist()[0] == pytest.approx([-1.4320491, 0.2374795], abs=1e-6)
    assert not model.subtracts_background


def test_a_version_3_model_opens():
    model = QCNNClassifier.load(FIXTURES / "model-v3.safetensors")
    assert model.summary().endswith("QLoad(rank=1) -> QDense(bunching=False)])")
    assert (model.program.tiles, model.subtracts_background) == (4, True)
    assert (len(model.seen), model.fitted_to, model.split["label"]) == (8, ("ascella", "some counts"), "1")
    x = torch.arange(36.0).view(1, 1, 6, 6) ** 2
    assert model(x).tolist()[0] == pytest.approx([9.96643, -9.38248], abs=1e-3)


def test_a_version_3_model_with_a_mesh_for_each_click_opens():
    model = QCNNClassifier.load(FIXTURES / "model-v3-clicks.safetensors")
    x = torch.arange(16.0).view(1, 1, 4, 4)
    expected = torch.from_numpy(reference.probabilities(model, x[0, 0].numpy())).float()
    assert torch.allclose(model(x), model.readout(expected), atol=1e-5)
    assert model(x).tolist()[0] == pytest.approx([-1.3415663, -0.6098152], abs=1e-5)


def test_a_version_4_model_with_a_users_circuits_opens():
    model = QCNNClassifier.load(FIXTURES / "model-v4.safetensors")
    assert "mesh=<circuit: modes=4, gates=17" in model.summary()
    assert (model.layers.QLoad.common_kept < 1, len(model.seen)) == (True, 16)
    assert model(torch.tensor([[[[1.0, 2], [4, 3]]]])).tolist()[0] == pytest.approx([-0.372048, -0.056650], abs=1e-5)


def test_a_version_4_model_that_writes_a_table_as_phases_opens():
    model = QCNNClassifier.load(FIXTURES / "model-v4-phases.safetensors")
    assert model.summary().endswith("QPhase(modes=4, passes=2) -> QDense(bunching=False)])")
    assert (model.columns, model.temperature, len(model.seen)) == (["a", "b", "c"], 2.5, 16)
    assert model(torch.tensor([[[[0.5, 2, 70]]]])).tolist()[0] == pytest.approx([-0.710882, -0.465644], abs=1e-5)


def rewrite(path, change):
    with safetensors.safe_open(path, "pt") as file:
        record = json.loads(file.metadata()["qcnn_photonic"])
    tensors = safetensors.torch.load(path.read_bytes())
    change(record, tensors)
    other = path.with_name("changed.safetensors")
    other.write_bytes(safetensors.torch.save(tensors, {"qcnn_photonic": json.dumps(record)}))
    return other


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda record, tensors: record.update(format_version=5, config=None), "version 5.*Upgrade"),
        (lambda record, tensors: record.update(class_names=["a"]), "2 different class names"),
        (lambda record, tensors: tensors.update(seen=torch.ones(2)), "damaged.*fingerprints"),
        (lambda record, tensors: record.update(trained_for=[{"name": "x", "modes": 0}, "routed"]), "damaged"),
        (lambda record, tensors: tensors.pop("layers.Readout.bias"), "Readout.bias"),
        (lambda record, tensors: tensors["layers.QDense.px"].fill_(torch.nan), "finite"),
    ],
)
def test_a_newer_or_damaged_file(saved, change, message):
    with pytest.raises(QCNNError, match=message):
        QCNNClassifier.load(rewrite(saved, change))


def test_truncated_foreign_and_missing_files(saved):
    saved.write_bytes(saved.read_bytes()[:-9])
    with pytest.raises(QCNNError, match="truncated"):
        QCNNClassifier.load(saved)
    torch.save({"a": torch.ones(2)}, saved)
    with pytest.raises(QCNNError, match=r"not a model file.*from_merlin"):
        QCNNClassifier.load(saved)
    with pytest.raises(QCNNError, match="holds a torch checkpoint"):
        seeded((4, 4), 2).save(saved)
    safetensors.torch.save_file({"a": torch.ones(2)}, saved)
    with pytest.raises(QCNNError, match="not a qcnn_photonic model"):
        QCNNClassifier.load(saved)
    with pytest.raises(QCNNError, match="there is none"):
        QCNNClassifier.load(saved.parent)


@given(data=st.data())
def test_a_changed_byte_is_refused_or_changes_only_what_it_stands_for(saved, data):
    content = bytearray(saved.read_bytes())
    place = data.draw(st.integers(0, len(content) - 1))
    content[place] = data.draw(st.just(content[place]) | st.integers(0, 255))
    saved.with_name("fuzzed").write_bytes(content)
    if place >= 8 + int.from_bytes(saved.read_bytes()[:8], "little"):  # Past the header, a byte is part of a weight.
        stored = safetensors.torch.load(bytes(content))
        if all(tensor.isfinite().all() for tensor in stored.values()):
            loaded = QCNNClassifier.load(saved.with_name("fuzzed")).state_dict()
            assert all(torch.equal(tensor, stored[name]) for name, tensor in loaded.items())
            return
    try:
        model = QCNNClassifier.load(saved.with_name("fuzzed"))
    except QCNNError:
        assert content != saved.read_bytes()
    else:
        assert model.probabilities(images(model)).sum(1).tolist() == pytest.approx([1, 1], abs=1e-4)


@given(
    key=st.sampled_from(["input_shape", "num_classes", "stages", "convention", "detector_groups"]), value=json_values
)
@example(key="input_shape", value=[4, 4])
@example(key="num_classes", value=2)
@example(key="detector_groups", value=None)
def test_a_changed_config_is_refused_unless_it_describes_the_same_model(saved, key, value):
    original, changed = (
        QCNNClassifier.load(saved),
        rewrite(saved, lambda record, _: record["config"].update({key: value})),
    )
    if json.dumps(value) == json.dumps(original.export_config().get(key)):
        assert torch.equal(QCNNClassifier.load(changed)(images(original)), original(images(original)))
    else:
        with pytest.raises(QCNNError, match="damaged"):
            QCNNClassifier.load(changed)


@pytest.mark.parametrize(
    "change",
    [
        lambda layers: layers.add_module("Readout", torch.nn.Linear(10, 2)),
        lambda layers: layers.add_module("Readout", torch.nn.Identity()),
        lambda layers: layers.append(torch.nn.LogSoftmax(1)),
        lambda layers: layers.Readout.register_forward_hook(lambda module, args, output: -output),
    ],
)
def test_a_model_that_would_load_as_another_is_not_saved(saved, change):
    model, before = seeded((4, 4), 2), saved.read_bytes()
    change(model.layers)
    with pytest.raises(QCNNError, match="state_dict"):
        model.save(saved)
    assert saved.read_bytes() == before


def test_a_full_disk_leaves_the_old_file(saved, full_disk):
    before = saved.read_bytes()
    with full_disk(), pytest.raises(OSError, match=os.strerror(errno.EFBIG)):
        seeded((8, 8), 2).save(saved)
    assert saved.read_bytes() == before
    assert list(saved.parent.iterdir()) == [saved]


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_kill_leaves_the_old_file(saved):
    before, model = saved.read_bytes(), seeded((8, 8), 2)
    if (child := os.fork()) == 0:
        try:
            os.fsync = lambda descriptor: os.kill(os.getpid(), signal.SIGKILL)
            model.save(saved)
        finally:
            os._exit(0)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGKILL
    assert saved.read_bytes() == before
