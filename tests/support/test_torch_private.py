"""A release of torch that drops one of its private names changes no result."""

import ast
import runpy
import sys
from pathlib import Path
from unittest import mock

import pytest
import torch
from networks import images, seeded
from running import run
from torch import nn
from torch.autograd import forward_ad

from qcnn_photonic import QCNNClassifier
from qcnn_photonic._support import compiling, torch_private

HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
PRIVATE = {
    "_C": torch,
    "_are_functorch_transforms_active": torch._C,
    "_functorch": torch._C,
    "is_legacy_batchedtensor": torch._C._functorch,
    "_current_level": forward_ad,
    "_python_dispatch": torch.utils,
    **dict.fromkeys(HOOKS, nn.Module),
    **{f"_global{name}": nn.modules.module for name in HOOKS},
}


def hide(monkeypatch, name):
    """Take a name away from our package, and leave it to torch, which needs it. Returns who then asked for it."""
    owner, askers = PRIVATE[name], []

    def get(self):
        asker = sys._getframe(1).f_globals.get("__name__", "")
        if asker.startswith("qcnn_photonic"):
            askers.append(asker)
            raise AttributeError(name)
        return vars(self)[name]

    hidden = property(get, lambda self, value: vars(self).update({name: value}))
    if isinstance(owner, type):
        monkeypatch.setattr(owner, name, hidden, raising=False)
    else:
        monkeypatch.setattr(owner, "__class__", type("Hiding", (type(owner),), {name: hidden}))
    return askers


def numbers(path):
    """From `train`, from a plain loop with a hook, and from each kind of derivative that a private name detects."""
    run(f"train bas --steps 8 --restarts 1 --out {path}")
    found = list(QCNNClassifier.load(path).parameters())
    model = seeded((4, 4), 2)
    x, optimizer = images(model, 4), torch.optim.SGD(model.parameters(), 0.1)
    for step in range(4):
        if step == 2:
            model.layers.Readout.register_forward_hook(lambda module, args, output: 2 * output)
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x), torch.arange(4) % 2).backward()
        optimizer.step()
    with forward_ad.dual_level():
        found.append(forward_ad.unpack_dual(model(forward_ad.make_dual(x, x.flip(0)))).tangent)
    with mock.patch.object(compiling, "_compiled", lambda function: function):
        batched = torch.autograd.functional.jacobian(
            lambda x: compiling.evaluate(torch.sin, model(x), saving=compiling.WORTH_COMPILING), x, vectorize=True
        )
    return [*found, *model.parameters(), batched, torch.func.jacrev(model)(x)]


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    return numbers(tmp_path_factory.mktemp("whole") / "out")


@pytest.mark.parametrize("name", PRIVATE)
def test_a_hidden_name_changes_no_number(name, expected, monkeypatch, tmp_path):
    askers = hide(monkeypatch, name)
    runpy.run_path(torch_private.__file__, run_name=torch_private.__name__)
    torch.testing.assert_close(numbers(tmp_path / "out"), expected)
    assert set(askers) == {torch_private.__name__}


def test_every_private_name_in_use_is_hidden_above():
    nodes = list(ast.walk(ast.parse(Path(torch_private.__file__).read_text())))
    assert {node.attr for node in nodes if isinstance(node, ast.Attribute) and node.attr[0] == "_"} <= set(PRIVATE)
    for path in Path(torch_private.__file__).parents[1].rglob("*.py"):
        source = path.read_text()
        assert path.name == "torch_private.py" or not any(f"torch.{m}_" in source for m in ("", "utils.")), path


def test_no_private_method_of_a_module_is_overridden():
    for module in [*seeded((4, 4), 2).modules(), *seeded((4, 4), 2, detector_groups=[[0]]).modules()]:
        ours = [kind for kind in type(module).__mro__ if kind.__module__.startswith("qcnn_photonic")]
        assert not [
            name for kind in ours for name in vars(kind) if name[0] == "_" != name[1] and name in dir(nn.Module)
        ]
