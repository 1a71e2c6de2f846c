"""A recorded pass gives what running the code again would."""

import numpy as np
import pytest
import torch
from networks import images, seeded
from torch import nn

from qcnn_photonic._support import recording
from qcnn_photonic._support.recording import Recorded, unrecorded
from qcnn_photonic.backends import Simulator
from qcnn_photonic.training import Recipe, devices, fit

POOLED = "QConv(2, 2), QPool(2), QDense()"
TWO_POOLS = "QConv(3, 1), QPool(2), QConv(2, 2), QPool(2), QDense(1)"
NETWORKS = {
    "default": ((8, 8), POOLED, {}),
    "large": ((16, 16), POOLED, {}),
    "large with two pools": ((24, 24), TWO_POOLS, {}),
    "two pools": ((8, 4), TWO_POOLS, {}),
    "rx": ((8, 4), TWO_POOLS, {"convention": "rx"}),
    "detector groups": ((4, 4), POOLED, {"detector_groups": [[1]]}),
    "per click": ((4, 6), "QConv(2, 2), QPool(2), QDense(per_click=True)", {}),
    "no injection": ((4, 4), "QPool(2, inject=False), QDense(mesh='rectangle')", {}),
    "tiles": ((6, 6), f"QTile(4, 2), {POOLED}", {}),
    "loaded tiles": ((6, 6), f"QTile(4, 2), QLoad(2), {POOLED}", {}),
    "merged": ((4, 4), "QLoad(2), QConv(2, 2), QMerge(2), QDense(bunching=False)", {}),
    "phases": ((4, 4), "QPhase(6, passes=2), QDense(bunching=False)", {}),
    "colour": ((4, 4), POOLED, {"channels": 3}),
    "overlapping windows": ((1, 40), "QConv(3, 1), QPool(2), QDense()", {}),
}


@pytest.mark.parametrize("name", [*NETWORKS, "frozen conv", "plain linear", "regression"])
def test_a_recorded_run_takes_the_steps_of_a_plain_one(name, monkeypatch):
    shape, stages, options = NETWORKS.get(name, NETWORKS["two pools"])

    def trained():
        model, passes = seeded(shape, 2, stages, **options), []
        model.backend = Simulator(0.8)
        if name == "frozen conv":
            model.layers.QConv_1.requires_grad_(False)
        if name == "plain linear":
            model.layers.Readout = nn.Linear(model.program.output_size, 2, bias=False).double()
        project = model.engine.project
        model.engine.project = lambda *arguments: passes.append(torch.is_grad_enabled()) or project(*arguments)
        x, y = images(model, 24), torch.arange(24) % 2
        y = x.flatten(1)[:, :2] if name == "regression" else y
        history = fit(model, x, y, Recipe(0, 4, 8, 2), weights=torch.arange(24.0))
        return sum(passes), [torch.tensor(history.race), torch.tensor(history.final), *model.parameters()]

    passes, found = trained()
    monkeypatch.setattr(devices, "runs_recorded", lambda model: False)
    plain_passes, expected = trained()
    assert (passes, plain_passes) == (4, 12)
    torch.testing.assert_close(found, expected, rtol=0, atol=1e-9)


def in_place(x):
    total = torch.zeros(3, 2)
    total[1:] += x[:2, None]
    return total.t_().sort(1).values.unsqueeze_(0).cumsum_(2)


def through_numpy(x):
    return unrecorded(lambda own: [torch.from_numpy(np.sort(own.numpy()))], x.sin())[0] * x


@pytest.mark.parametrize(
    ("function", "most_bytes", "runs"),
    [
        (in_place, 1000, 2),
        (through_numpy, 1000, 2),
        (lambda x: x * 2 if x.sum() > 0 else -x, 1000, 8),
        (lambda x: x.exp().sin().cos(), 8, 8),
    ],
)
def test_a_function_is_repeated_only_if_that_is_right_and_fits(function, most_bytes, runs, monkeypatch):
    monkeypatch.setattr(recording, "MOST_BYTES", most_bytes)
    calls, inputs = [], torch.randn(8, 3, generator=torch.Generator().manual_seed(0))
    recorded = Recorded(lambda x: calls.append(1) or function(x))
    assert torch.equal(torch.stack([recorded(x) for x in inputs]), torch.stack([function(x) for x in inputs]))
    assert len(calls) == runs


def test_work_that_is_constant_or_unused_is_not_repeated():
    calls = []

    def function(x):
        unrecorded(lambda own: calls.append(1) or [own + 1], x)
        [lit] = torch.arange(3).nonzero(as_tuple=True)
        return torch.zeros(3).index_add_(0, lit, x[lit]) * int(lit.sum())

    recorded, inputs = Recorded(function), torch.randn(5, 3, generator=torch.Generator().manual_seed(0))
    assert torch.equal(torch.stack([recorded(x) for x in inputs]), inputs * torch.tensor([0, 3, 3]))
    assert len(calls) == 2
