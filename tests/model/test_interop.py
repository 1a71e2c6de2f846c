"""What torch's own tools expect of a model: state dicts, checkpoints and `torch.export`."""

import copy
import subprocess
import sys

import pytest
import torch
from networks import images, seeded

from qcnn_photonic import QCNNError, QCNNLayer, QConv, QDense, QLoad, QMerge, QPool
from qcnn_photonic.export import export


@pytest.mark.parametrize("convention", ["ry", "rx"])
@pytest.mark.parametrize("copied", [False, True])
def test_named_parameters_load_into_their_own_convention_only(convention, copied):
    source, target = (seeded((4, 4), 2, None, convention, seed=seed) for seed in (1, 2))
    parameters = dict((copy.deepcopy(source) if copied else source).named_parameters())
    target.load_state_dict(parameters, strict=False)
    assert target.angles() == source.angles()
    other = seeded((4, 4), 2, None, {"ry": "rx", "rx": "ry"}[convention])
    with pytest.raises(QCNNError, match=f'for convention="{convention}"'):
        other.load_state_dict(parameters, strict=False)


def test_bare_copies_of_angles_load_as_the_message_says():
    source, target = (seeded((4, 4), 2, seed=seed) for seed in (1, 2))
    copies = {name: parameter.detach().clone() for name, parameter in source.named_parameters()}
    source.load_state_dict(copies, strict=False)
    with pytest.raises(QCNNError, match=r"model.state_dict\(\) \| "):
        target.load_state_dict(copies, strict=False)
    target.load_state_dict(target.state_dict() | copies)
    assert target.angles() == source.angles()


def test_a_layer_says_what_only_a_classifier_can_do(tmp_path):
    layer, x = QCNNLayer((4, 4)), torch.rand(2, 1, 4, 4)
    for call in (lambda: layer.save(tmp_path / "a"), lambda: export(layer, x, tmp_path)):
        with pytest.raises(QCNNError, match="QCNNClassifier"):
            call()


def test_a_checkpoint_that_holds_stages_loads_without_running_code(tmp_path):
    """Lightning keeps a module's arguments in this way, and loads them with `weights_only`."""
    stages = [QLoad(2), QConv(2, 1), QMerge(2), QPool(2), QDense(mesh=(0, 1))]
    torch.save({"hyper_parameters": {"stages": stages}}, tmp_path / "last.ckpt")
    assert torch.load(tmp_path / "last.ckpt", weights_only=True)["hyper_parameters"]["stages"] == stages


def exported(model):
    return torch.export.export(model, (images(model, 3),), dynamic_shapes=({0: torch.export.Dim("batch")},))


@pytest.mark.parametrize("stages", [None, "QConv(4, 2, False), QPool(2), QConv(2, 2), QPool(2), QDense()"])
def test_an_exported_program_takes_any_batch_and_marks_only_unusable_images(stages):
    model = seeded((8, 8), 10, stages)
    program = exported(model).module()
    for batch in (1, 2, 40):
        x = images(model, batch)
        torch.testing.assert_close(program(x), model(x))
    x[3], x[7, 0, 0, 0] = 0, torch.inf
    assert program(x).isnan().any(1).nonzero().flatten().tolist() == [3, 7]


def test_an_exported_program_loads_with_torch_alone(tmp_path):
    model = seeded((4, 4), 2)
    torch.export.save(exported(model), tmp_path / "model.pt2")
    torch.save((x := images(model, 5), model(x).detach()), tmp_path / "case.pt")
    script = (
        "import sys, torch; sys.modules['qcnn_photonic'] = None; x, logits = torch.load('case.pt');"
        "torch.testing.assert_close(torch.export.load('model.pt2').module()(x), logits)"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)


@pytest.mark.parametrize("stages", ["QDense()", "QPool(2), QDense(per_click=True)", "QPool(2, inject=False), QDense()"])
def test_an_exported_program_without_detectors_can_be_saved(stages, tmp_path):
    model = seeded((4, 4), 2, stages)
    torch.export.save(exported(model), tmp_path / "model.pt2")
    x = images(model, 5)
    torch.testing.assert_close(torch.export.load(tmp_path / "model.pt2").module()(x), model(x))
