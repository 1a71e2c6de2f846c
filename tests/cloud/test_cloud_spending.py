"""Only what was agreed is bought. Each test looks at what the server was asked to run."""

import sqlite3
from contextlib import closing
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest
import torch
from cloud_support import CUT_OFF, PURE, assert_agrees, data, run
from networks import images, seeded

from qcnn_photonic import QCNNClassifier
from qcnn_photonic.backends import CloudBackend, Simulator
from qcnn_photonic.cloud.errors import BudgetError, CloudError, JobError, StillRunning
from qcnn_photonic.cloud.journal import Journal
from qcnn_photonic.errors import InputError
from qcnn_photonic.training import Recipe, fit
from qcnn_photonic.workflows import forecast

pytestmark = pytest.mark.usefixtures("few_virtual_chips")

SUBMIT = "submit model.safetensors data.npz"
FEW_SETTINGS = "QLoad(2), QConv(2, 2), QMerge(2), QDense(bunching=False)"


def change_jobs(assignment, journal="qcnn-journal.db"):
    with closing(sqlite3.connect(journal)) as db, db:
        db.execute(f"UPDATE jobs SET {assignment}")


@pytest.fixture
def where(cloud):
    """The options that choose the emulator. A model and 40 images, also times 255, are in the folder."""
    seeded((4, 4), 2).float().save("model.safetensors")
    x = np.random.default_rng(0).random((40, 4, 4), np.float32)
    np.savez("data.npz", x=x, y=np.arange(40) % 2)
    np.savez("bright.npz", x=x[::-1] * 255, y=np.arange(40)[::-1] % 2)
    return f"--platform qpu:ascella --url {cloud.url} --lowering probed --credit-budget 100"


def test_a_credit_budget_is_enough_by_itself_and_counts_earlier_runs(cloud):
    options = {"shot_budget": None, "job_seconds": 7, "samples": 10_000}
    model = cloud.model(credit_budget=0, **options)
    price = model.backend.plan(model, images(model)).credits
    cloud.classify(credit_budget=price, **options)
    for short in ({"credit_budget": 3 * price, "job_budget": 9}, {"credit_budget": 1.99 * price}):
        with pytest.raises(BudgetError, match="credits"):
            cloud.classify(seed=1, **options | short)
    assert len(cloud.bodies) == 5
    for seed in (1, 2):
        cloud.classify(seed=seed, credit_budget=3 * price, **options)
    assert (len(cloud.bodies), model.backend.journal.credits()) == (15, pytest.approx(3 * price, abs=0.1))


@pytest.mark.parametrize("budget", [-1, float("nan"), float("inf"), "200", True])
def test_a_credit_budget_is_a_finite_number(cloud, budget):
    with pytest.raises(InputError, match="`credit_budget` must be"):
        cloud.backend(credit_budget=budget)


def test_plan_holds_a_run_to_the_credit_budget(where):
    line = "plan model.safetensors --hardware ascella --lowering routed --samples 4000000 --limit 60"
    by_jobs, by_credits = data(f"{line} --job-budget 200"), data(f"{line} --credit-budget 200")
    assert by_jobs["jobs"] <= 200 < by_jobs["credits"]
    assert (by_jobs["fits_budget"], by_credits["fits_budget"], by_credits["job_budget"]) == (True, False, None)
    assert "It does not fit the free plan's 200 credits" in run(f"{line} --job-budget 200").stdout
    most = by_credits["images_in_budget"]
    assert [data(f"{line} --credit-budget 200 --limit {n}")["credits"] <= 200 for n in (most, most + 1)] == [
        True,
        False,
    ]


@pytest.mark.parametrize("gradient", ["spsa", "simulator"])
@pytest.mark.parametrize("loop", ["fit", "own"])
def test_a_training_cell_that_is_run_again_buys_nothing(cloud, loop, gradient):
    backend = cloud.backend(gradient=gradient, samples=1000, job_budget=100)

    def cell(backend, seed=0):
        model = seeded((4, 4), 2, seed=seed)
        model.backend, x, y = backend, images(model, 4), torch.arange(4) % 2
        if loop == "fit":
            fit(model, x, y, Recipe.choose(model, 4, steps=2))
            return model.angles()
        optimizer = torch.optim.Adam(model.parameters(), 0.1)
        for _ in range(2):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(x), y).backward()
            optimizer.step()
        return model.angles()

    first, second, bought = cell(backend), cell(backend, seed=1), cloud.sizes()
    assert len(bought) == (8 if gradient == "spsa" else 4)
    restarted = cloud.backend(gradient=gradient, samples=1000, job_budget=100)
    assert (cell(backend), cell(restarted, seed=1), cloud.sizes()) == (first, second, bought)


def test_training_only_the_readout_uses_the_counts_of_inference(cloud):
    model = cloud.model()
    x = images(model, 8)
    model.estimate(x)
    for name, parameter in model.named_parameters():
        parameter.requires_grad_(not name.endswith(".px"))
    fit(model, x, torch.arange(8) % 2, Recipe.choose(model, 8, steps=3))
    assert cloud.sizes() == [10]


@pytest.mark.parametrize(("noted", "more"), [(True, 1_000_000), (True, 6300), (False, 25_000)])
def test_more_images_top_up_no_setting_that_the_journal_holds(cloud, where, monkeypatch, noted, more):
    seeded((4, 4), 2, FEW_SETTINGS).float().save("model.safetensors")
    monkeypatch.setattr(forecast, "_needed", lambda model, data, config: more if len(data or ()) > 5 else 10_000)
    options = f"{where} --lowering routed"
    run(f"{SUBMIT} {options} --limit 6", 1, "n\n")  # A quote that was declined fixes no count.
    run(f"{SUBMIT} {options} --limit 5 --yes")
    if not noted:  # As in a journal of format 2.
        with closing(sqlite3.connect("qcnn-journal.db")) as db, db:
            db.execute("DELETE FROM notes")
    planned = data(f"plan model.safetensors data.npz {options} --limit 6")["sample_count"]
    assert planned == data(f"{SUBMIT} {options} --limit 6 --yes")["samples"] == (more if noted else 10_000)
    assert cloud.sizes() == [10, 2]
    five, sixth = (sum(each["max_samples"] for each in job.request.iterations) for job in cloud.jobs.values())
    assert sixth / planned == pytest.approx(five / 5 / 10_000, rel=1e-3)


def test_a_trial_on_one_easy_image_does_not_starve_the_whole_run(cloud, where, monkeypatch):
    seeded((4, 4), 2, FEW_SETTINGS).float().save("model.safetensors")
    monkeypatch.setattr(forecast, "_needed", lambda model, data, config: 1000 if len(data or ()) == 1 else 10_000)
    found = [data(f"{SUBMIT} {where} --lowering routed --limit {limit} --yes")["samples"] for limit in (1, 4, 5)]
    assert (found, cloud.sizes()) == ([1000, 10_000, 10_000], [2, 6, 2])


@pytest.mark.parametrize(("answer", "sizes"), [("", [10]), ("y\n", [10, 6])])
def test_a_run_that_came_to_collect_asks_before_it_buys_the_rest(cloud, where, answer, sizes):
    cloud.endings = [("canceled", CUT_OFF, 4)]
    cloud.release.clear()
    run(f"{SUBMIT} {where} --yes --no-wait")
    cloud.release.set()
    shown = run(f"{SUBMIT} {where}", 0 if answer else 1, answer).stderr
    assert ("6 settings" in shown, cloud.sizes()) == (True, sizes)


@pytest.mark.parametrize("line", [SUBMIT, "train data.npz --out out --gradient simulator --steps 1"])
def test_a_yes_covers_the_quote_and_no_more(cloud, where, line):
    cloud.endings = [("canceled", CUT_OFF, 4)]
    shown = run(f"{line} {where}", 1, "y\nn\n").stderr
    assert (shown.count("Spend this?"), "Nothing more was sent" in shown, cloud.sizes()) == (2, True, [10])


def test_approve_is_asked_again_when_a_slow_chip_needs_more_jobs(serve):
    cloud, quotes = serve(job_seconds=20), []
    cloud.hardware = PURE.model_copy(update={"seconds_per_setting": 6.0})
    model = cloud.model(job_seconds=20, samples=1000)
    model.backend.approve = lambda plan: quotes.append(len(cloud.bodies) + plan.jobs)
    model.estimate(images(model))
    assert quotes[0] == 2 < len(cloud.bodies) <= quotes[-1]


def test_collect_never_takes_a_late_cancel_for_a_cut_off(serve):
    cloud = serve(job_seconds=3600)
    cloud.endings = [("canceled", None, 4)]
    cloud.edit["status"] = lambda reply: reply | {"duration": 400}
    cloud.release.clear()
    with pytest.raises(StillRunning):
        cloud.classify(job_seconds=3600, wait=False)
    cloud.release.set()
    assert "is canceled" in run("jobs collect --journal run.db").stdout
    with pytest.raises(JobError, match="was canceled"):
        cloud.classify(job_seconds=3600)
    assert cloud.sizes() == [10]


@pytest.mark.parametrize("start", ["--stages QLoad(2),QConv(2,2),QMerge(2),QDense(bunching=False)", "--init start"])
def test_training_on_the_same_data_times_255_buys_nothing(cloud, where, start):
    if "--init" in start:
        run(f"train data.npz --out start --steps 5 --restarts 1 --stages {FEW_SETTINGS.replace(' ', '')}")
    options = f"--out out {start} --steps 3 --batch 4 --gradient simulator --samples 1000 {where} --lowering routed"
    run(f"train data.npz {options} --yes")
    bought, first = cloud.sizes(), QCNNClassifier.load("out").layers.QDense.px.tolist()
    run(f"train bright.npz {options}")
    assert (cloud.sizes(), len(bought)) == (bought, 3)
    # A QConv(2, 2) before a merge does nothing, so its angles follow the rounding.
    assert QCNNClassifier.load("out").layers.QDense.px.tolist() == pytest.approx(first, abs=1e-3)


def test_training_that_continues_from_a_paid_result_asks_again(cloud, where):
    line = f"train data.npz --out m --steps 1 --gradient simulator {where}"
    run(f"{line} --yes")
    assert "Spend this?" in run(f"{line} --init m", 1, "n\n").stderr
    assert cloud.sizes() == [10]


@pytest.mark.parametrize(("lowering", "contrast"), [("adaptive", 1e-4), ("routed", 1e-3)])
def test_faint_images_are_told_apart_where_the_counts_would_show_it(serve, lowering, contrast):
    cloud = serve("ideal")
    model = seeded((4, 4), 2, FEW_SETTINGS if lowering == "routed" else None)
    model.backend = cloud.backend(lowering=lowering, samples=10**10, shot_budget=10**13)
    x = 1 + contrast * images(model, 3)
    found = model.estimate(x)
    model.backend = Simulator()
    assert len(cloud.finished()) == 3 * (2 if lowering == "routed" else 1)
    assert ((found.probabilities - model.probabilities(x)).abs() <= 5 * found.probability_errors + 1e-9).all()


def test_a_result_says_how_old_its_counts_are(cloud, where):
    assert f"ordered on {datetime.now(UTC):%Y-}" in run(f"{SUBMIT} {where} --yes").stdout
    sent = datetime.now(UTC).replace(microsecond=0) - timedelta(days=9, hours=1)
    change_jobs(f"sent = '{sent.isoformat()}'")
    for line in (SUBMIT, "evaluate model.safetensors data.npz"):
        found = data(f"{line} {where}")
        assert (found["counted_at"], "9 days ago" in " ".join(found["notes"])) == (sent.isoformat(), True)
    assert cloud.classify(journal="qcnn-journal.db").counted_at == sent
    assert cloud.sizes() == [10]


def test_a_pending_job_of_payload_version_1_is_collected_and_exported_but_not_used(cloud, where):
    cloud.release.clear()
    run(f"{SUBMIT} {where} --yes --no-wait")
    cloud.release.set()
    change_jobs("payload_version = 1")
    assert "1 job of payload version 1" in data(f"plan model.safetensors {where}")["warning"]
    assert "no result uses them" in run(f"{SUBMIT} {where}", 1, "n\n").stderr
    assert [row["payload_version"] for row in Journal("qcnn-journal.db").raw_results()] == [1] * 10
    with pytest.warns(UserWarning, match="payload version 1"):
        assert_agrees(cloud.classify(journal="qcnn-journal.db"))
    assert cloud.sizes() == [10, 10]


@pytest.mark.parametrize(("version", "refused"), [("1.2.4", True), ("v0.13", True), ("1.10.0", False), (None, False)])
def test_a_server_before_perceval_1_3_is_refused(cloud, version, refused):
    cloud.edit["details"] = lambda reply: reply | {"specs": reply["specs"] | {"pcvl_version": version}}
    if refused:
        with pytest.raises(CloudError, match=r"we need 1\.3 or later"):
            cloud.classify()
    else:
        cloud.classify()
    assert len(cloud.bodies) == (not refused)


def test_an_earlier_job_does_not_make_training_lower_all_its_images(cloud, monkeypatch):
    cloud.classify(journal="qcnn-journal.db")
    seeded((4, 4), 2).float().save("model.safetensors")
    batches, prepare = [], CloudBackend.prepare

    def recorded(backend, state, gradient=False):
        batches.append(state.batch)
        return prepare(backend, state, gradient)

    monkeypatch.setattr(CloudBackend, "prepare", recorded)
    line = f"train bas --init model.safetensors --out tuned.safetensors --platform qpu:ascella --url {cloud.url} --yes"
    line += " --credit-budget 0 --lowering routed --gradient simulator --steps 1 --batch 1"
    assert data(line, 1)["type"] == "BudgetError"  # It got as far as its quote.
    assert max(batches) < 20  # There are 400 to train on.
