"""A chip that publishes normal figures and returns noise. Each test looks at what the server was asked to run."""

import sqlite3
from contextlib import closing, nullcontext

import pytest
from cloud_support import assert_agrees, data, recalibrated, run
from networks import images, seeded

from qcnn_photonic import QConv, QDense, QLoad, QMerge
from qcnn_photonic.chip.hardware import load_hardware
from qcnn_photonic.cloud import jobs
from qcnn_photonic.cloud.errors import BrokenChipError, StillRunning
from qcnn_photonic.cloud.journal import Journal

pytestmark = pytest.mark.usefixtures("few_virtual_chips")

ROOMY = {"max_jobs_in_queue": 50, "num_jobs_in_queue": 0}


@pytest.fixture
def roomy(serve):
    """An account whose queue takes any number of jobs."""
    cloud = serve()
    cloud._availability = lambda: ROOMY
    cloud.edit["availability"] = lambda reply: ROOMY
    return cloud


def test_a_broken_chip_costs_one_job_however_often_the_run_is_repeated(roomy):
    roomy.broken = True
    for _ in range(2):
        with pytest.raises(BrokenChipError, match=r"mesh error of (0\.[7-9]|[12]).*jobs discard.*accept_broken"):
            roomy.classify(job_seconds=20)
    assert roomy.sizes() == [5]
    assert [row["broken"] for row in Journal("run.db").raw_results()] == [True] * 5


def test_a_chip_that_breaks_during_a_run_costs_two_jobs(roomy):
    model = roomy.model(lowering="routed", samples=200_000, job_seconds=20, job_budget=100)
    model.backend.progress = lambda done, left, seconds: setattr(roomy, "broken", done >= 3)
    with pytest.raises(BrokenChipError):
        model.estimate(images(model))
    assert len(roomy.jobs) <= 3 + 1 + 2  # The fourth may have been sent before the fault.
    assert sum(bool(job.broken) for job in model.backend.journal.jobs()) in (1, 2)


def test_the_first_job_goes_alone_and_then_two_at_a_time(roomy):
    roomy.instead["status"] = [{"status": "running"}] * 2 + [None] + [{"status": "running"}] * 5
    roomy.classify(job_seconds=10)
    order = [route for route in roomy.asked if route in ("create", "result")]
    assert order[:5] == ["create", "result", "create", "create", "result"]


def test_only_a_discard_lets_a_broken_jobs_settings_be_bought_again(cloud):
    cloud.broken = True
    with pytest.raises(BrokenChipError):
        cloud.classify()
    cloud.broken, journal = False, Journal("run.db")
    with pytest.raises(BrokenChipError):
        cloud.classify()
    jobs.discard(journal, journal.jobs()[0].name)
    assert_agrees(cloud.classify())
    assert_agrees(cloud.classify(accept_broken=True))
    assert (cloud.sizes(), len(journal.raw_results()), journal.spent()[1]) == ([10, 10], 20, 2)


def test_a_job_that_was_collected_without_its_circuit_is_checked_by_the_next_run(cloud):
    cloud.broken = True
    cloud.release.clear()
    with pytest.raises(StillRunning):
        cloud.classify(job_seconds=20, wait=False)
    cloud.release.set()
    jobs.collect_pending(Journal("run.db"))
    with pytest.raises(BrokenChipError):
        cloud.classify(job_seconds=20)
    assert cloud.sizes() == [5]


def test_the_preset_stops_on_a_broken_belenos(serve):
    cloud = serve("belenos", broken=True)
    model = seeded((12, 12), 10, [QLoad(2), QConv(2, 2), QMerge(2), QDense(bunching=False)])
    model.backend = cloud.backend(lowering="routed", samples=10_000, credit_budget=200)
    with pytest.raises(BrokenChipError):
        model.estimate(images(model, 50))
    assert len(cloud.bodies) == 1


def preset_on(cloud, **options):
    model = seeded((12, 12), 10, [QLoad(2), QDense(bunching=False)])
    model.backend = cloud.backend(lowering="routed", samples=10_000, credit_budget=200, **options)
    return model


@pytest.mark.parametrize("published", [False, True])
def test_a_collapsed_source_costs_one_job_whatever_is_published(serve, published):
    cloud = serve("belenos", faults=["collapsed-source"])
    if published:
        cloud.hardware = recalibrated(cloud.hardware, indistinguishability=0.58)
    model = preset_on(cloud)
    model.backend.approve = lambda plan: None
    for _ in range(2):
        with pytest.raises(BrokenChipError, match=r"indistinguishability of 0\.[56].*collapsed.*jobs discard"):
            model.estimate(images(model, 20))
    assert len(cloud.bodies) == 1
    model.backend.accept_broken = True
    assert model.estimate(images(model, 20)).indistinguishability == pytest.approx(0.58, abs=0.06)


def test_jobs_too_small_to_show_a_collapsed_source_show_it_together(serve):
    cloud = serve("belenos", faults=["collapsed-source"])
    model = preset_on(cloud, job_seconds=40)
    with pytest.raises(BrokenChipError, match="collapsed"):
        model.estimate(images(model, 20))
    assert 1 < len(cloud.bodies) <= 9


def test_a_published_g2_of_18_percent_is_corrected_and_stays_so(serve):
    model = preset_on(serve("belenos", faults=["wrong-g2"]))
    with pytest.warns(UserWarning, match="g2 is 18.2%"):
        found = model.estimate(images(model, 20))
    [fit] = found.fits
    assert (fit.g2, found.indistinguishability) == (0.01, 0.9)
    assert model.estimate(images(model, 20)).fits[0].as_dict() == fit.as_dict()


@pytest.mark.parametrize("broken", [False, True])
def test_jobs_that_are_too_small_to_tell_are_judged_together(serve, broken):
    cloud = serve(broken=broken)
    model = cloud.model(lowering="routed", samples=1000, job_seconds=40, job_budget=100)
    x = images(model, 1)
    if not broken:
        model.estimate(x)
        assert sum(cloud.sizes()) == 119
        return
    with pytest.raises(BrokenChipError):
        model.estimate(x)
    verdicts = [job.broken for job in model.backend.journal.jobs()]
    assert verdicts[:2] == [True, True]
    assert sum(cloud.sizes()) < 119


@pytest.mark.parametrize("broken", [False, True])
def test_training_steps_that_are_too_small_to_tell_are_judged_together(serve, broken):
    cloud = serve(load_hardware("ascella"), broken=broken)
    model = seeded((4, 4), 2, [QLoad(1), QDense(bunching=False)])
    model.backend = cloud.backend(lowering="routed", samples=100, gradient="simulator")
    with pytest.raises(BrokenChipError) if broken else nullcontext():
        for image in images(model, 8):
            model.backend.anchor("run", list(model.parameters()))
            model(image[None]).sum().backward()
    assert len(cloud.jobs) <= 4 if broken else len(cloud.jobs) == 8


def test_one_option_accepts_the_counts_and_the_result_says_so(cloud):
    cloud.broken = True
    seeded((4, 4), 2).float().save("model.safetensors")
    line = f"submit model.safetensors bas --platform qpu:ascella --url {cloud.url} --lowering probed --yes"
    line += " --credit-budget 9 --job-seconds 20 --samples 100000"
    assert "--accept-broken" in data(line, 1)["error"]
    assert "done, broken" in run("jobs").stdout
    assert "2 jobs from a broken chip" in " ".join(data(f"{line} --accept-broken")["notes"])
    assert data(line, 1)["type"] == "BrokenChipError"
    assert cloud.sizes() == [5, 5]


def test_training_reports_on_the_counts_of_all_its_steps(cloud):
    seeded((4, 4), 2).float().save("model.safetensors")
    line = f"train bas --init model.safetensors --out tuned.safetensors --platform qpu:ascella --url {cloud.url} --yes"
    line += " --credit-budget 99 --lowering probed --gradient simulator --samples 100000 --limit 20 --steps 2"
    cloud.broken = True
    run(line, 1)
    with closing(sqlite3.connect("qcnn-journal.db")) as db, db:
        db.execute("UPDATE jobs SET sent = '2020-02-03T04:05:00+00:00'")
    cloud.broken = False
    said = " ".join(run(f"{line} --accept-broken").stdout.split())
    assert [job.broken for job in Journal("qcnn-journal.db").jobs()] == [True, False]
    assert "1 job from a broken chip" in said
    assert "on 2020-02-03 at 04:05 UTC" in said
