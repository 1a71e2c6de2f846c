"""Each fault: what the user sees, and what the server was asked to do."""

import re
import time
from types import SimpleNamespace

import pytest
from cloud_support import CUT_OFF, assert_agrees, dropped, edit_rows

from qcnn_photonic.cloud import dispatch, jobs
from qcnn_photonic.cloud.errors import (
    AccessError,
    BudgetError,
    CloudError,
    CreditError,
    JobError,
    MaintenanceError,
    StillRunning,
    TokenError,
    UncertainSubmission,
)
from qcnn_photonic.cloud.journal import Journal
from qcnn_photonic.errors import InputError

FULL = {"max_jobs_in_queue": 1, "num_jobs_in_queue": 1}


def only_job():
    (job,) = Journal("run.db").jobs()
    return job


def leave_pending(cloud):
    cloud.release.clear()
    with pytest.raises(StillRunning):
        cloud.classify(wait=False)
    return only_job()


def assert_bought_once(cloud, sizes):
    assert cloud.sizes() == sizes
    assert len(cloud.finished()) == len(set(cloud.finished())) == 10


@pytest.mark.parametrize("route", ["availability", "status", "result"])
def test_a_failed_poll_is_retried(cloud, route):
    cloud.instead[route] = [({}, 404), ({}, 500), dropped(), ({}, 429), "<html>", ({}, 503), ["odd"]]
    assert_agrees(cloud.classify())
    assert (cloud.asked.count(route), len(cloud.bodies)) == (8, 1)


@pytest.mark.parametrize(("code", "error"), [(500, CloudError), (503, MaintenanceError), (401, TokenError)])
def test_polls_that_keep_failing_stop_the_run_and_lose_nothing(cloud, code, error):
    cloud.edit["status"] = lambda reply: ({}, code)
    with pytest.raises(error, match=str(code)):
        cloud.classify()
    cloud.edit.clear()
    assert_agrees(cloud.classify())
    assert len(cloud.bodies) == 1


def test_polls_back_off(cloud, monkeypatch):
    pauses = []
    monkeypatch.setattr(dispatch, "time", SimpleNamespace(sleep=pauses.append, monotonic=time.monotonic))
    monkeypatch.setattr(dispatch, "POLL_SECONDS", (2, 5))
    cloud.instead["status"] = [{"status": word} for word in ("waiting", "running", "suspended", "running", "running")]
    cloud.classify()
    assert pauses == [2, 3, 4.5, 5, 5]


def test_a_full_queue_is_waited_for(cloud):
    cloud.instead["availability"] = [FULL] * 3
    cloud.classify()
    assert [route for route in cloud.asked if route != "details"][:6] == ["availability"] * 4 + ["usage", "create"]


def test_a_queue_that_fills_at_the_last_moment_costs_nothing(cloud):
    cloud.instead |= {"availability": [None, FULL], "create": [({"error": "Cannot create more than 1 jobs"}, 400)]}
    cloud.classify()
    assert (len(cloud.bodies), cloud.sizes(), only_job().state) == (2, [10], "done")


@pytest.mark.parametrize("counters", [{}, {"max_jobs_in_queue": None, "num_jobs_in_queue": None}])
def test_without_queue_counters_jobs_go_one_at_a_time(cloud, counters):
    cloud.edit["availability"] = lambda reply: counters
    cloud.instead["create"] = [({"error": "Cannot create more than 1 jobs"}, 400)]
    cloud.instead["status"] = [{"status": "running"}] * 3
    assert_agrees(cloud.classify(job_seconds=20))
    assert cloud.sizes() == [5, 5]
    assert [route for route in cloud.asked if route in ("create", "result")] == ["create", *["create", "result"] * 2]


@pytest.mark.parametrize("route", ["availability", "create"])
def test_reserved_credit_is_waited_for(cloud, route):
    cloud.instead[route] = [({"error": "Your credits are reserved by waiting or running jobs"}, 401)] * 3
    with pytest.raises(StillRunning, match="Not sent yet: 1 job"):
        cloud.classify(wait=False)
    assert_agrees(cloud.classify(job_budget=1))
    assert (cloud.instead[route], cloud.sizes(), only_job().state) == ([], [10], "done")


@pytest.mark.parametrize("ending", [("completed", "", 10), ("canceled", CUT_OFF, 4)])
def test_results_that_lag_behind_the_status_are_fetched_again(cloud, ending):
    cloud.endings, cloud.instead["result"] = [ending], [{"results": None}, {}]
    assert_agrees(cloud.classify())
    assert_bought_once(cloud, [10] if ending[2] == 10 else [10, 6])


def test_results_that_never_come_leave_the_job_pending(cloud):
    cloud.edit["result"] = lambda reply: {"results": None}
    with pytest.raises(JobError, match="'results' stayed null"):
        cloud.classify()
    cloud.edit.clear()
    assert_agrees(cloud.classify())
    assert len(cloud.bodies) == 1


def test_a_queue_that_never_empties_does_not_hang(cloud, monkeypatch):
    monkeypatch.setattr(dispatch, "QUEUE_PATIENCE", 0)
    cloud.edit["availability"] = lambda reply: FULL
    with pytest.raises(CloudError, match="filled the account's queue"):
        cloud.classify()
    assert not cloud.bodies


def test_a_job_that_is_cut_off_keeps_what_it_finished(serve):
    cloud = serve(job_seconds=15)
    assert_agrees(cloud.classify())
    assert_bought_once(cloud, [10, 6, 2])


def test_a_cut_off_is_known_by_its_failure_code_and_is_billed_its_ceiling(cloud):
    cloud.endings = [("canceled", "", 4)]
    cloud.instead["status"] = [{"status": "canceled", "status_message": None, "failure_code": CUT_OFF, "duration": 318}]
    cloud.classify()
    assert cloud.sizes()[0] == 10
    assert Journal("run.db").jobs()[0].credits == 1 + 1e-6 * cloud.bodies[0]["payload"]["max_shots"]
    assert_bought_once(cloud, cloud.sizes())


def test_the_rest_of_a_cut_off_job_stays_within_budget(serve):
    cloud = serve(job_seconds=15)
    with pytest.raises(BudgetError):
        cloud.classify(job_budget=2)
    assert cloud.sizes() == [10, 6]


def test_a_job_cut_off_before_its_first_setting_is_not_sent_again(serve):
    cloud = serve(job_seconds=1)
    for _ in range(2):
        with pytest.raises(JobError, match="before it finished one setting"):
            cloud.classify()
    assert len(cloud.bodies) == 1


@pytest.mark.parametrize(
    ("message", "duration"),
    [(None, 12), (None, 300), (None, 400), ("Execution canceled", 12), ("Canceled by the user", 300)],
)
def test_work_canceled_on_the_website_is_bought_again_only_on_request(cloud, message, duration):
    cloud.endings = [("canceled", message, 4)]
    cloud.edit["status"] = lambda reply: reply | {"duration": duration}
    for _ in range(2):
        with pytest.raises(JobError, match=r"was canceled.*jobs discard qcnn-"):
            cloud.classify()
    assert len(cloud.bodies) == 1
    jobs.discard(Journal("run.db"), only_job().name)
    assert_agrees(cloud.classify())
    assert_bought_once(cloud, [10, 6])


def test_our_own_cancel_is_never_taken_for_a_cut_off(cloud):
    job = leave_pending(cloud)
    with pytest.raises(InputError, match="still running"):
        jobs.discard(Journal("run.db"), job.name)
    jobs.cancel(Journal("run.db"), job.name)
    assert cloud.jobs[job.job_id].status == "cancel_requested"
    cloud.endings = [("canceled", CUT_OFF, 0)]
    cloud.release.set()
    with pytest.raises(JobError, match="was canceled"):
        cloud.classify()
    assert len(cloud.bodies) == 1


def test_a_failed_job_is_reported_and_its_results_are_not_used(cloud):
    cloud.endings = [("error", "The laser tripped", 10)]
    for _ in range(2):
        with pytest.raises(JobError, match="failed: The laser tripped"):
            cloud.classify()
    assert (len(cloud.bodies), Journal("run.db").raw_results()) == (1, [])
    jobs.discard(Journal("run.db"), only_job().job_id)
    assert_agrees(cloud.classify())
    assert Journal("run.db").spent()[1] == len(cloud.bodies) == 2


def test_a_failure_is_explained_by_its_result_if_its_status_is_silent(cloud):
    cloud.endings = [("error", "Compilation did not converge", 0)]
    cloud.edit["status"] = lambda reply: reply | {"status_message": None}
    with pytest.raises(JobError, match="failed: Compilation did not converge"):
        cloud.classify()


def test_an_unknown_status_does_not_hang(cloud):
    cloud.instead["status"] = [{"status": "dreaming"}]
    with pytest.raises(JobError, match="dreaming"):
        cloud.classify()
    cloud.classify()
    assert len(cloud.bodies) == 1


@pytest.mark.parametrize("code", [400, 404])
def test_a_job_that_the_platform_has_forgotten_can_be_discarded(cloud, code):
    job = leave_pending(cloud)
    cloud.jobs.clear()
    cloud.edit["status"] = lambda reply: reply or ({}, code)
    cloud.release.set()
    with pytest.raises(JobError, match=f"no longer has them.*discard {job.name}"):
        cloud.classify()
    assert len(cloud.bodies) == 1
    jobs.discard(Journal("run.db"), job.name)
    assert_agrees(cloud.classify())


@pytest.mark.parametrize(
    ("route", "code", "words", "error", "advice"),
    [
        ("details", 401, "Unauthorized", TokenError, "refused the token"),
        ("availability", 401, "Unauthorized", TokenError, "refused the token"),
        ("availability", 401, "No credits left", CreditError, "Add credit"),
        ("create", 401, "Token expired", TokenError, "refused the token"),
        ("create", 403, "Forbidden", TokenError, "refused the token"),
        ("create", 403, "No permission to use platform qpu:ascella", AccessError, "token is valid.*plan"),
        ("details", 403, "No permission to use platform", AccessError, "token is valid.*plan"),
        ("create", 403, "Platform qpu:ascella is locked", AccessError, "token is valid.*plan"),
        ("create", 401, "Unauthorized", CreditError, "Add credit"),
        ("create", 401, "Not enough credits for this token", CreditError, "Add credit"),
        ("create", 422, "This emulator dislikes it", CloudError, "This emulator dislikes it.*Nothing was charged"),
        ("create", 429, "Slow down", CloudError, "Slow down.*Nothing was charged"),
    ],
)
def test_a_refusal_has_its_own_error_and_costs_nothing(cloud, route, code, words, error, advice):
    cloud.instead[route] = [({"error": words}, code)]
    with pytest.raises(error, match=advice) as caught:
        cloud.classify()
    assert isinstance(caught.value, TokenError | AccessError | CreditError) == (error is not CloudError)
    assert (len(cloud.bodies), cloud.jobs, Journal("run.db").jobs()) == (route == "create", {}, [])


def test_a_wrong_platform_name_shows_the_servers_words(cloud):
    cloud.edit["details"] = lambda reply: ({"error": "Try qpu:other"}, 404)
    with pytest.raises(CloudError, match=r"Try qpu:other.*Check the name"):
        cloud.backend()


@pytest.mark.parametrize("status", ["calibration", "unreachable"])
@pytest.mark.parametrize("reply", [{}, {"perfs": {"Transmittance (%)": 0}}, {"specs": None}])
def test_nothing_is_sent_to_a_platform_that_is_not_running(cloud, status, reply):
    cloud.status = status
    cloud.edit["details"] = lambda details: details | reply
    with pytest.raises(MaintenanceError, match=f"its status is '{status}'"):
        cloud.classify()
    assert set(cloud.asked) == {"details"}


@pytest.mark.parametrize("patience", [60, 0])
def test_a_calibration_in_the_middle_of_a_run_is_waited_for(cloud, monkeypatch, patience):
    monkeypatch.setattr(dispatch, "CALIBRATION_PATIENCE", patience)
    looks = []

    def calibrate(details):
        looks.extend([len(cloud.bodies)] if cloud.jobs else [])
        return details | {"status": "calibration"} if 0 < len(looks) <= 4 else details

    cloud.edit["details"] = calibrate
    if patience:
        assert_agrees(cloud.classify(job_seconds=20))
        assert (looks[:5], cloud.sizes()) == ([1] * 5, [5, 5])
    else:
        with pytest.raises(MaintenanceError, match="calibration"):
            cloud.classify(job_seconds=20)
        assert len(cloud.bodies) == 1


def test_an_outage_stops_a_wait_but_not_the_collection(cloud):
    leave_pending(cloud)
    cloud.status = "unreachable"
    with pytest.raises(MaintenanceError):
        cloud.classify()
    cloud.release.set()
    assert_agrees(cloud.classify())
    assert len(cloud.bodies) == 1


def test_pending_jobs_count_against_the_budgets(cloud):
    job = leave_pending(cloud)
    for budget in ({"job_budget": 1}, {"shot_budget": 2 * job.shots - 1}):
        with pytest.raises(BudgetError):
            cloud.classify(seed=1, wait=False, **budget)
    assert len(cloud.bodies) == 1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda rows: rows[:-1], "cover 9 of its 10"),
        (lambda rows: [rows[0], *rows[:-1]], "other settings"),
        (lambda rows: [row | {"iteration": {"circuit_params": {"a": 1.0}}} for row in rows], "other settings"),
        (lambda rows: [row | {"results": ":PCVL:BSCount:{|1,1>=5}"} for row in rows], "not for 8 modes"),
        (lambda rows: [row | {"results": ":PCVL:BSCount:{|1,1,0,0,0,0,0,0>=99999999}"} for row in rows], "more events"),
        (lambda rows: [row | {"results": ":PCVL:BSDistribution:{|1,1>=1}"} for row in rows], "other than counts"),
        (lambda rows: None, "not the results of a sweep"),
    ],
)
def test_results_that_do_not_match_the_request_are_not_stored(cloud, change, message):
    edit_rows(cloud, change)
    with pytest.raises(JobError, match=message):
        cloud.classify()
    assert Journal("run.db").raw_results() == []
    edit_rows(cloud, lambda rows: rows[::-1])
    assert_agrees(cloud.classify())
    assert len(cloud.bodies) == 1


@pytest.mark.parametrize("used", [None, 1])
def test_without_a_credible_report_all_ordered_shots_count_as_spent(cloud, used):
    edit_rows(cloud, lambda rows: [row | {"nb_shots_used": used} for row in rows])
    cloud.classify()
    (job,) = cloud.jobs.values()
    assert only_job().shots == sum(iteration["max_shots"] for iteration in job.request.iterations)


def test_ctrl_c_names_the_running_jobs_and_cancels_none(cloud, monkeypatch):
    def interrupt(seconds):
        raise KeyboardInterrupt

    monkeypatch.setattr(dispatch, "time", SimpleNamespace(sleep=interrupt, monotonic=time.monotonic))
    cloud.release.clear()
    with pytest.raises(KeyboardInterrupt) as caught:
        cloud.classify()
    job = only_job()
    assert re.search(f"{job.name} .id {job.job_id}.*again to resume.*jobs cancel", str(caught.value))
    cloud.release.set()
    assert_agrees(cloud.classify())
    assert (len(cloud.bodies), "cancel" in cloud.asked) == (1, False)


@pytest.mark.parametrize("reply", [dropped, lambda: ({}, 502), lambda: ({}, 201), dict, lambda: {"job_id": "../x"}])
def test_a_lost_creation_reply_stops_every_run_until_the_job_is_adopted(cloud, reply):
    cloud.edit["create"] = lambda created: reply()
    for options in ({}, {}, {"seed": 1}):
        with pytest.raises(UncertainSubmission) as caught:
            cloud.classify(**options)
        ((job_id, job),) = cloud.jobs.items()
        assert f"adopt {job.name} JOB_ID" in str(caught.value)
    journal = Journal("run.db")
    assert journal.spent()[1] == 1
    for wrong, message in (("no-such-id", "has no job with the id"), ("../x", "Expected a job id")):
        with pytest.raises(InputError, match=message):
            jobs.adopt(journal, job.name, wrong)
    jobs.adopt(journal, job.name, job_id)
    assert_agrees(cloud.classify())
    assert len(cloud.bodies) == 1


def test_a_discarded_intent_is_sent_again_under_a_new_name(cloud):
    cloud.instead["create"] = [({}, 504)]
    with pytest.raises(UncertainSubmission):
        cloud.classify()
    jobs.discard(Journal("run.db"), only_job().name)
    assert_agrees(cloud.classify(job_budget=1))
    assert len({body["job_name"] for body in cloud.bodies}) == 2
