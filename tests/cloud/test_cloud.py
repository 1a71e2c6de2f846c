"""Right answers from the cloud, in few jobs and within budgets."""

import pytest
import torch
from cloud_support import PURE, assert_agrees, recalibrated
from networks import gradients, images, seeded
from perceval.serialization import deserialize

from qcnn_photonic import QDense
from qcnn_photonic.backends import CloudBackend, PercevalBackend, Simulator
from qcnn_photonic.chip.hardware import load_hardware
from qcnn_photonic.cloud.errors import BudgetError
from qcnn_photonic.errors import HardwareError, InputError


@pytest.mark.parametrize(("hardware", "lowering"), [(PURE, "routed"), (PURE, "probed"), ("ideal", "adaptive")])
def test_the_cloud_gives_the_simulators_probabilities(serve, hardware, lowering):
    cloud = serve(hardware)
    model = cloud.model(lowering=lowering, samples=10**6)
    x = images(model, 1 if lowering == "routed" else 2)
    plan, estimate = model.backend.plan(model, x), model.estimate(x)
    assert (plan.jobs, plan.settings) == (len(cloud.jobs), len(cloud.finished()))
    assert model.backend.journal.spent()[0] <= plan.shots
    assert_agrees(estimate, model, Simulator(cloud.hardware.noise.indistinguishability))
    for body in cloud.bodies:
        assert "computation" in body["payload"]
        assert deserialize(body["payload"]["mitigations"]) == []
        assert "noise" not in body["payload"]


def test_ascella_without_its_mesh_error_agrees_with_its_exact_circuit(serve):
    hardware = recalibrated(load_hardware("ascella"), mesh_error=0.0)
    assert_agrees(serve(hardware).classify(samples=10**7), reference=PercevalBackend(hardware, "probed"))


@pytest.mark.parametrize(("hardware", "lowering"), [(PURE, "routed"), (PURE, "probed"), ("ideal", "adaptive")])
def test_a_shift_rule_step_gives_the_simulators_gradient(serve, hardware, lowering):
    cloud = serve(hardware, job_seconds=10**7)
    model = seeded((2, 2), 2, [QDense()]) if lowering == "routed" else seeded((4, 4), 2)
    x, samples = images(model, 1), 10**9
    model.backend = Simulator(cloud.hardware.noise.indistinguishability)
    expected = gradients(model, x)
    model.backend = cloud.backend(lowering=lowering, samples=samples, shot_budget=10**14, job_seconds=10**7)
    plan = model.backend.plan(model, x, gradient=True)
    tolerance = 100 / samples**0.5
    assert expected[: len(model.angles())].abs().max() > 5 * tolerance
    torch.testing.assert_close(gradients(model, x), expected, rtol=0, atol=tolerance)
    assert (plan.jobs, plan.settings) == (len(cloud.jobs), len(cloud.finished()))


def test_two_hundred_images_are_one_probed_job(serve):
    cloud = serve("ascella")
    model = cloud.model()
    assert len(model.estimate(images(model, 200)).classes) == 200
    model.estimate(images(model, 5, seed=1))
    assert cloud.sizes() == [10]


def test_a_plan_gives_jobs_and_hours_and_sends_nothing(cloud):
    model = cloud.model()
    plan = model.backend.plan(model, images(model), gradient=True)
    assert (plan.settings, plan.jobs) == (390, 1 + 5)
    assert plan.hours * 3600 == pytest.approx(390 * 3 + plan.shots / (13.33e6 * 0.052 * 1.948))
    assert set(cloud.asked) == {"details"}


def test_the_backward_pass_is_budgeted_before_the_forward_pass_is_sent(cloud):
    model = cloud.model(job_budget=5)
    with pytest.raises(BudgetError, match=r'6 jobs.*"spsa"'):
        model(images(model))
    assert not cloud.bodies


def test_budgets_count_what_earlier_runs_bought(cloud):
    model = cloud.model()
    shots = model.backend.plan(model, images(model)).shots
    cloud.classify(shot_budget=shots, job_budget=1)
    used = sum(row["nb_shots_used"] for job in cloud.jobs.values() for row in job.rows)
    assert model.backend.journal.spent() == (used, 1)
    for budget in ({"shot_budget": used + shots - 1}, {"job_budget": 1}):
        with pytest.raises(BudgetError):
            cloud.classify(seed=1, **budget)
    cloud.classify(shot_budget=0, job_budget=0)
    assert len(cloud.bodies) == 1


def test_samples_and_a_budget_are_required(cloud):
    with pytest.raises(TypeError, match="samples"):
        CloudBackend(cloud.platform, url=cloud.url, credit_budget=5)
    with pytest.raises(InputError, match="`credit_budget`, or `shot_budget`"):
        CloudBackend(cloud.platform, url=cloud.url, samples=1000, job_budget=5)


def test_the_platform_overrides_the_config_which_fills_in_the_rest(serve):
    cloud = serve(recalibrated(PURE, indistinguishability=0.5).model_copy(update={"modes": 10, "detectors": "pnr"}))
    cloud.edit["details"] = lambda reply: reply | {"perfs": {"HOM (%)": reply["perfs"]["HOM (%)"]}}
    found = cloud.backend(
        token="O", hardware=None
    ).hardware  # A stand-in token must not garble the names of the figures.
    assert (found.modes, found.detectors) == (10, "pnr")
    assert found.noise.indistinguishability == pytest.approx(0.52 / 0.98)
    assert (found.seconds_per_setting, found.noise.g2) == (3, 0.02)


@pytest.mark.parametrize(
    ("constraint", "lowering", "message"),
    [
        ({"max_mode_count": 8}, "routed", "needs 12 modes"),
        ({"max_photon_count": 1}, "probed", "cannot run this circuit"),
        ({"max_sample_count": 100}, "probed", "Lower `samples`"),
        ({}, "adaptive", "no feed-forward"),
    ],
)
def test_what_the_platform_cannot_run_is_never_sent(cloud, constraint, lowering, message):
    def constrain(reply):
        reply["specs"]["constraints"] |= constraint
        return reply

    cloud.edit["details"] = constrain
    with pytest.raises(HardwareError, match=message):
        cloud.classify(lowering=lowering)
    assert not cloud.bodies
