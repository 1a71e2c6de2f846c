"""The service as a second user met it. Each test compares the journal with what the server holds and has charged."""

import warnings
from contextlib import suppress

import pytest
import requests
from cloud_support import CUT_OFF, assert_agrees, data, edit_rows, run
from networks import images, seeded

from qcnn_photonic.chip.cost import Tariff
from qcnn_photonic.cloud import jobs
from qcnn_photonic.cloud.emulator import server
from qcnn_photonic.cloud.errors import BudgetError, JobError, StillRunning, UncertainSubmission
from qcnn_photonic.cloud.journal import Journal
from qcnn_photonic.errors import InputError

CONDITIONAL = "QLoad(2), QConv(2, 2), QMerge(2), QDense(bunching=False)"


def charged(cloud):
    return sum(job.credits for job in cloud.jobs.values())


def events(cloud):
    return sum(sum(row["results"].values()) for job in cloud.jobs.values() for row in job.rows)


def report(credits, count=1, platform="qpu:ascella"):
    """The recorded form."""
    row = {"platform_name": platform, "nb_jobs": count, "duration_seconds": 12, "credits": 0.0, "free_credits": credits}
    return [{"total_jobs": count, "usage": [row]}]


def adopt_last(cloud):
    job_id, job = list(cloud.jobs.items())[-1]
    jobs.adopt(Journal("run.db"), job.name, job_id)


@pytest.mark.parametrize("words", [None, "The queue is full", "max_shots is too large", "Too many jobs"])
def test_after_any_other_400_nothing_more_is_sent_and_the_job_counts(serve, words):
    cloud = serve(faults=["lowered-shots"])
    if words:
        cloud.edit["create"] = lambda reply: ({"error": words}, 400)
    # The job that was created fills the queue, which once passed for the reason of the refusal.
    cloud.instead["availability"] = [None, {"max_jobs_in_queue": 1, "num_jobs_in_queue": 1}]
    for _ in range(2):
        with pytest.raises(UncertainSubmission, match=r"jobs adopt.*jobs discard") as caught:
            cloud.classify(credit_budget=2)
        assert "Nothing was charged" not in str(caught.value)
    journal = Journal("run.db")
    assert [job.name for job in journal.jobs()] == [job.name for job in cloud.jobs.values()]
    assert len(cloud.bodies) == journal.spent()[1] == 1
    assert journal.credits() >= charged(cloud)


@pytest.mark.parametrize("reported", [True, False])
def test_lowered_shots_are_used_and_the_rest_is_bought_only_on_request(serve, reported):
    cloud = serve(faults=["lowered-shots"])
    if not reported:
        edit_rows(cloud, lambda rows: [row | {"nb_shots_used": None} for row in rows])
    with pytest.raises(UncertainSubmission):
        cloud.classify()
    adopt_last(cloud)
    with pytest.warns(UserWarning, match=f"lowered, and it has {events(cloud):,} of 100,000 samples.*jobs discard"):
        assert_agrees(few := cloud.classify())
    journal = Journal("run.db")
    assert journal.spent() == (sum(row["nb_shots_used"] for job in cloud.jobs.values() for row in job.rows), 1)
    cloud.faults.clear()
    jobs.discard(journal, journal.jobs()[0].name)
    assert (cloud.classify().logit_errors < 0.8 * few.logit_errors).all()
    assert (events(cloud), len(cloud.jobs)) == (100_000, 2)


@pytest.mark.parametrize("job_seconds", [13.4, 31.8], ids=["the fifth row", "the final row"])
def test_a_partial_row_is_kept_and_topped_up(serve, job_seconds):
    cloud = serve(job_seconds=job_seconds, faults=["partial-row"])
    assert_agrees(cloud.classify())
    first = next(iter(cloud.jobs.values()))
    assert 0 < sum(first.rows[-1]["results"].values()) < 9000
    assert events(cloud) == 100_000
    assert Journal("run.db").jobs()[0].shots == sum(row["nb_shots_used"] for row in first.rows)


@pytest.mark.parametrize("reported", [True, False])
def test_a_partial_row_that_is_bought_by_shots_keeps_its_rate(serve, reported):
    cloud, model = serve(job_seconds=35, faults=["partial-row"]), seeded((6, 6), 2, CONDITIONAL)
    if not reported:
        edit_rows(cloud, lambda rows: [row | {"nb_shots_used": None} for row in rows])
    model.backend = cloud.backend(lowering="routed", samples=500_000)
    assert_agrees(model.estimate(images(model, 2)), model)
    first, second = cloud.jobs.values()
    assert first.rows[-1]["nb_shots_used"] < first.request.ceilings[len(first.rows) - 1]
    assert len(first.rows) + len(second.rows) == 4 + 1


@pytest.mark.parametrize(("job_seconds", "failure_code"), [(31.8, None), (2, CUT_OFF)], ids=["canceled", "first row"])
def test_the_rest_of_a_partial_row_waits_for_a_discard_where_whole_rows_would(serve, job_seconds, failure_code):
    cloud = serve(job_seconds=job_seconds, faults=["partial-row"])
    cloud.edit["status"] = lambda reply: reply | {"failure_code": failure_code}
    with pytest.raises(JobError, match="jobs discard"):
        cloud.classify()
    cloud.job_seconds, journal = 300, Journal("run.db")
    jobs.discard(journal, journal.jobs()[0].name)
    cloud.classify()
    assert (events(cloud), len(cloud.jobs)) == (100_000, 2)


def test_a_platform_in_maintenance_takes_jobs_and_is_waited_for(serve):
    cloud = serve(faults=["maintenance"])
    cloud.instead["status"] = [{"status": "waiting"}] * 2
    assert_agrees(cloud.classify())
    assert (cloud.status, cloud.sizes()) == ("maintenance", [10])


def test_a_reply_may_take_a_minute(serve, monkeypatch):
    cloud, send, limits = serve(faults=["slow"]), requests.Session.send, set()

    def hurried(session, request, timeout, **options):  # Both sides run fifty times as fast.
        limits.add(timeout)
        return send(session, request, timeout=timeout / 50 if cloud.faults else timeout, **options)

    monkeypatch.setattr(requests.Session, "send", hurried)
    monkeypatch.setattr(server, "_SLOW_SECONDS", server._SLOW_SECONDS / 50)
    model = cloud.model()
    cloud.faults.clear()
    model.estimate(images(model))
    assert min(limits) >= 60


@pytest.mark.parametrize("queue", [1, 50])
@pytest.mark.parametrize("budget", [10, 14, 15])
def test_if_every_shot_is_billed_only_the_first_job_goes_unforeseen(serve, budget, queue):
    cloud = serve(faults=["bills-every-shot"])
    cloud._availability = cloud.edit["availability"] = lambda *_: {"max_jobs_in_queue": queue, "num_jobs_in_queue": 0}
    model, quotes = cloud.model(credit_budget=budget, job_seconds=12, samples=130_000), []
    model.backend.approve = quotes.append
    with suppress(BudgetError):
        model.estimate(images(model))
    assert (len(quotes), len(cloud.jobs)) == (2, 5 if budget == 15 else 1)
    assert quotes[1].credits == pytest.approx(quotes[1].jobs + 1e-6 * quotes[1].shots)
    assert model.backend.journal.credits() == pytest.approx(charged(cloud))
    assert charged(cloud) <= budget


def test_a_later_run_is_quoted_what_was_charged_and_so_is_a_pending_job(serve):
    cloud = serve(faults=["bills-every-shot"])
    cloud.classify(samples=2000)  # It costs a tenth of a credit more than the rule says.
    model = cloud.model(seed=1, credit_budget=9)
    plan = model.backend.plan(model, images(model))
    assert plan.credits == pytest.approx(1 + 1e-6 * plan.shots)
    with pytest.raises(BudgetError):
        model.estimate(images(model))
    before = charged(cloud)
    cloud.release.clear()
    with pytest.raises(StillRunning):
        cloud.classify(seed=1, wait=False)
    assert model.backend.journal.credits() == pytest.approx(before + plan.credits)
    cloud.release.set()
    run("jobs collect --journal run.db")
    assert data("jobs --journal run.db")["credits_spent"] == pytest.approx(charged(cloud))


@pytest.mark.parametrize("queue", [1, 50])
def test_charges_that_follow_the_rule_change_nothing(cloud, queue):
    cloud._availability = cloud.edit["availability"] = lambda *_: {"max_jobs_in_queue": queue, "num_jobs_in_queue": 0}
    # With room for two, the third job ends just after the poll that finds the second one ended.
    cloud.instead["status"] = [None, None, {"status": "running"}]
    model, quotes = cloud.model(job_seconds=12), []
    model.backend.approve = quotes.append
    with warnings.catch_warnings(action="error", category=UserWarning):
        model.estimate(images(model))
    journal = model.backend.journal
    assert [job.charged for job in journal.jobs()] == pytest.approx([job.credits for job in cloud.jobs.values()])
    assert (len(quotes), journal.tariff()) == (1, Tariff())


@pytest.mark.parametrize("rise", [0.5, 40.0])
def test_the_larger_of_the_rule_and_the_charge_counts(cloud, rise):
    cloud.instead["usage"] = [report(7.0, 2), report(7.0 + rise, 3) + report(99.0, 9, "sim:belenos")]
    cloud.classify()
    model = cloud.model()
    assert model.backend.journal.credits() == pytest.approx(max(rise, charged(cloud)))
    assert model.backend.plan(model, images(model)).credits >= max(rise, charged(cloud))


@pytest.mark.parametrize(
    "replies",
    [
        [({}, 404)] * 3,
        [({"error": "Forbidden"}, 403)],
        [None, *[({}, 500)] * 3],
        [None, *[report("many")] * 3],
        [None, *[report(float("nan"))] * 3],
        [None, []],
        [report(50.0), report(2.0)],
        [None, report(60.0, 30)],
    ],
    ids=["missing", "forbidden", "failing", "text", "nan", "empty", "falling", "other jobs"],
)
def test_without_a_usable_report_the_rule_counts_and_a_warning_says_so(cloud, replies):
    cloud.instead["usage"] = list(replies)
    with pytest.warns(UserWarning, match=r"usage report.*unofficial rule"):
        cloud.classify()
    journal = Journal("run.db")
    assert (journal.credits(), journal.tariff()) == (pytest.approx(charged(cloud)), Tariff())
    assert [(job.usage, job.charged) for job in journal.jobs()] == [(None, None)]


def test_the_emulator_names_its_faults(serve):
    with pytest.raises(InputError, match=r"lowered-shots.*got 'lowered'"):
        serve(faults=["lowered"])
