"""`fit` repeats a recorded step through the virtual chip. It must give what running the code again would."""

import pytest
import torch
from networks import images, seeded

from qcnn_photonic.backends import VirtualChip, chip_pass
from qcnn_photonic.training import Recipe, devices, fit

POOLED = "QConv(2, 2), QPool(2), QDense()"
CASES = {
    "tiles": ("QTile(2, 2), QLoad(1), QDense(bunching=False)", "routed", True),
    "pool": (f"QLoad(2), {POOLED}", "routed", True),
    "merge": ("QLoad(2), QConv(2, 1), QMerge(2), QConv(2, 2), QDense()", "routed", True),
    "per click": ("QLoad(2), QConv(2, 2), QPool(2), QDense(per_click=True)", "folded", True),
    "shared settings": (POOLED, "probed", True),
    "phases": ("QPhase(6), QDense()", "folded", True),
    "entangled": (POOLED, "routed", False),
    "several blocks": ("QLoad(2), QDense()", "routed", False),
}


@pytest.mark.parametrize("samples", [None, 10**4])
@pytest.mark.parametrize("name", CASES)
def test_a_recorded_run_takes_the_steps_of_a_plain_one(name, samples, monkeypatch):
    stages, lowering, recorded = CASES[name]
    if name == "several blocks":
        monkeypatch.setattr(chip_pass, "_BLOCK", 1000)

    def trained():
        model, passes = seeded((4, 4), 2, stages), []
        model.backend = VirtualChip("belenos", lowering, samples, seed=0)
        prepare = model.backend.prepare
        model.backend.prepare = lambda *arguments: passes.append(1) or prepare(*arguments)
        x = images(model, 12)
        x[::3, :, :2] = 0  # The batches then differ in their ranks and blank tiles.
        history = fit(model, x, torch.arange(12) % 2, Recipe(0, 5, 4, 1, noise=0))
        return len(passes), [torch.tensor(history.final), *model.parameters()]

    passes, found = trained()
    monkeypatch.setattr(devices, "runs_recorded", lambda model: False)
    plain_passes, expected = trained()
    assert (passes, plain_passes) == (2 if recorded else 5, 5)
    torch.testing.assert_close(found, expected, rtol=0, atol=1e-7)
