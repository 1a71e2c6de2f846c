"""Jobs are the cost: how they are packed, timed, booked and refused."""

import re

import pytest
import torch
from cloud_support import PURE, assert_agrees, run
from networks import images, seeded

from qcnn_photonic import QConv, QDense, QLoad, QMerge
from qcnn_photonic.cloud.errors import BudgetError


def statuses(cloud):
    return [job.status for job in cloud.jobs.values()]


def paced(hardware, **figures):
    return hardware.model_copy(update=figures)


def test_136_settings_on_belenos_are_seven_jobs_and_none_is_cut_off(serve):
    # Near the slower of the two jobs that were recorded.
    cloud = serve("belenos")
    cloud.hardware = paced(cloud.hardware, seconds_per_setting=13.0)
    model = seeded((8, 8), 10)
    model.backend = cloud.backend(samples=136_000)
    plan = model.backend.plan(model, images(model))
    model.estimate(images(model))
    assert (plan.settings, plan.jobs, sum(cloud.sizes())) == (136, 7, 136)
    assert statuses(cloud) == ["completed"] * 7


def test_images_of_two_settings_fill_jobs_that_part_no_image(serve):
    cloud = serve("belenos")
    model = seeded((12, 12), 10, [QLoad(2), QConv(2, 2), QMerge(2), QDense(bunching=False)])
    x = images(model, 40)
    model.backend = cloud.backend(lowering="routed", samples=10_000, job_budget=20)
    plan = model.backend.plan(model, x)
    model.estimate(x)
    assert len(cloud.finished()[0]) > 100
    assert (sum(cloud.sizes()), statuses(cloud)) == (80, ["completed"] * plan.jobs)
    assert cloud.sizes() == [20] * 4  # A job has time for 21.


def test_jobs_fit_the_time_limit_and_have_their_own_names(serve):
    cloud = serve(job_seconds=16)
    assert_agrees(cloud.classify(job_seconds=16))
    assert (cloud.sizes(), statuses(cloud)) == ([4, 4, 2], ["completed"] * 3)
    assert len({job.name for job in cloud.jobs.values()}) == 3


def test_a_setting_that_is_too_long_for_a_job_is_bought_in_parts(cloud):
    model = cloud.model(samples=6 * 10**7, job_budget=20)
    plan, estimate = model.backend.plan(model, images(model)), model.estimate(images(model))
    assert (plan.jobs, cloud.sizes(), statuses(cloud)) == (20, [1] * 20, ["completed"] * 20)
    assert sum(sum(row["results"].values()) for job in cloud.jobs.values() for row in job.rows) == 6 * 10**7
    assert_agrees(estimate)


def test_a_slow_chip_cuts_one_job_off_and_then_no_more(serve):
    cloud = serve(job_seconds=60)
    cloud.hardware = paced(PURE, seconds_per_setting=9.0)
    model = cloud.model(lowering="routed", job_seconds=60, job_budget=200, samples=2000)
    model.estimate(images(model, 1))
    assert statuses(cloud)[0] == "canceled"
    assert set(statuses(cloud)[1:]) == {"completed"}
    assert min(cloud.sizes()[1:-1]) >= 5


def test_a_fast_chip_gets_fuller_jobs_and_the_next_run_knows_it(cloud):
    cloud.hardware = paced(PURE, seconds_per_setting=1.0)
    model = cloud.model(lowering="routed", samples=2000)
    before = model.backend.plan(model, images(model))
    model.estimate(images(model))
    assert len(cloud.jobs) < before.jobs
    assert cloud.backend().hardware.seconds_per_setting == pytest.approx(1, abs=0.05)


def test_a_clock_that_counts_slower_than_published_is_learned(serve):
    cloud = serve(paced(PURE, clock_mhz=PURE.clock_mhz / 2))
    cloud.edit["details"] = lambda reply: reply | {"perfs": reply["perfs"] | {"Clock (MHz)": PURE.clock_mhz}}
    for samples in (10**4, 3 * 10**6):
        cloud.classify(samples=samples)
    found = cloud.backend().hardware
    assert (found.seconds_per_setting, found.clock_mhz) == pytest.approx((3, PURE.clock_mhz / 2), rel=0.05)


def test_one_stalled_job_does_not_rule_out_the_next(cloud):
    cloud.instead["status"] = [{"status": "completed", "duration": 10**5}]
    for seed in (0, 1):
        assert_agrees(cloud.classify(seed=seed, job_budget=100, samples=20_000))


def test_a_platform_with_no_config_is_timed_by_its_first_job(serve):
    cloud = serve(paced(PURE, name="unheard-of"))
    cloud.classify(hardware=None, samples=1000)
    assert cloud.backend(hardware=None).hardware.seconds_per_setting == pytest.approx(3, abs=0.1)


def test_the_journal_books_the_rows_shots_and_the_recorded_rules_credits(cloud):
    journal = cloud.backend().journal
    assert journal.is_new
    cloud.classify(job_seconds=20)
    used = [sum(row["nb_shots_used"] for row in job.rows) for job in cloud.jobs.values()]
    largest = [body["payload"]["max_shots"] for body in cloud.bodies]
    assert (journal.spent(), journal.is_new) == ((sum(used), 2), False)
    assert journal.credits() == pytest.approx(sum(1 + 1e-6 * min(pair) for pair in zip(used, largest, strict=True)))


def test_the_quote_is_the_plan_and_progress_counts_it_down(cloud):
    model, quotes, reports = cloud.model(job_seconds=16), [], []
    model.backend.approve, model.backend.progress = quotes.append, lambda *report: reports.append(report)
    plan = model.backend.plan(model, images(model))
    model.estimate(images(model))
    assert [quote.as_dict() for quote in quotes] == [pytest.approx(plan.as_dict())]
    assert [report[:2] for report in reports] == [(0, 3), (1, 2), (2, 1), (3, 0)]
    assert [report[2] for report in reports] == pytest.approx([plan.seconds * n / 10 for n in (10, 6, 2, 0)], abs=1e-6)


def test_what_a_refusal_says_would_fit_does_and_no_more(cloud):
    seeded((4, 4), 2).save("model")
    line = f"submit model bas --platform {cloud.platform} --url {cloud.url} --samples 2000 --shot-budget 1e9 --yes"
    shown = run(f"{line} --job-budget 4 --limit 5", 1).stderr
    advised = int(re.search(r"would buy .*--limit (\d+)", shown)[1])
    run(f"{line} --job-budget 4 --limit {advised + 1}", 1)
    assert ("--preset ascella" in shown, '"probed"' in shown, cloud.bodies) == (True, True, [])
    run(f"{line} --job-budget 4 --limit {advised}")


def test_a_pass_of_many_sweeps_is_admitted_as_a_whole(serve):
    cloud = serve("ideal")
    model = cloud.model(lowering="adaptive", job_budget=2)
    with pytest.raises(BudgetError, match="needs 3 jobs"), torch.no_grad():
        model(images(model, 3))
    assert not cloud.bodies
