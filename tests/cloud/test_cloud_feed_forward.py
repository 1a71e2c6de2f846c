"""Networks whose clicks choose the mesh, bought from the emulator."""

import pytest
import torch
from networks import images, seeded

from qcnn_photonic.backends import Simulator
from qcnn_photonic.chip.hardware import Hardware, Noise

NOISE = Noise(indistinguishability=0.8, transmittance=0.2)
COMING = Hardware(name="coming", modes=14, feed_forward=True, clock_mhz=1.0, noise=NOISE)


def network(rank):
    model = seeded((4, 4), 2, f"QLoad({rank}), QConv(2, 1), QPool(2), QDense(per_click=True)")
    with torch.no_grad():
        model.layers.QDense.px.uniform_(0, 6)
    return model


@pytest.mark.parametrize("lowering", ["adaptive", "folded"])
def test_a_run_gives_the_simulators_logits_at_the_planned_cost(serve, lowering):
    cloud, model = serve(COMING), network(1)
    x, model.backend = images(model, 1), Simulator(0.8)
    exact, model.backend = model(x).detach(), cloud.backend(lowering=lowering, samples=50_000)
    plan, found = model.backend.plan(model, x), model.estimate(x)
    assert ((found.logits - exact).abs() < 4 * found.logit_errors).all()
    assert found.logit_errors.max() < 0.1
    [job] = cloud.jobs.values()
    assert (plan.jobs, plan.settings) == (1, len(job.rows))
    assert job.seconds == pytest.approx(plan.seconds, rel=1e-3)
    model.estimate(255 * x)
    assert len(cloud.jobs) == 1


def test_records_in_which_both_photons_clicked_are_bought_once_for_all_images(serve):
    cloud, model = serve(COMING), network(2)
    model.backend = cloud.backend(lowering="folded", samples=5000)
    model.estimate(images(model, 3))
    assert sum(cloud.sizes()) == 3 * 2 * 5 + 4
