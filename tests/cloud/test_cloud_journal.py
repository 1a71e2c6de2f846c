"""The journal: what is replayed, what is bought afresh, and its format."""

import hashlib
import json
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import flask
import numpy as np
import pytest
import torch
from cloud_support import assert_agrees, recalibrated
from networks import gradients, images
from typer.testing import CliRunner

from qcnn_photonic.backends import Simulator
from qcnn_photonic.backends.kept_fits import fitted_readings
from qcnn_photonic.chip.circuit import Circuit, Reinjection, Sweep
from qcnn_photonic.cli import app
from qcnn_photonic.cloud.errors import JournalError, StillRunning
from qcnn_photonic.cloud.journal import Journal
from qcnn_photonic.cloud.keys import purchase_key
from qcnn_photonic.cloud.shortfall import Purchases
from qcnn_photonic.network.gates import Permutation, Phase, Splitter, Unitary
from qcnn_photonic.training import Recipe, fit

V1, V2, V3, V4 = (Path(__file__).parents[1] / "fixtures" / f"journal-v{version}.db" for version in (1, 2, 3, 4))
SCOPE = ("http://127.0.0.1:8765", "qpu:ascella", 7, 0)
CIRCUIT = Circuit(
    (Splitter(0, "a"), Phase(1, "b"), Permutation(0, (1, 0))), (0, 1), (), (0, 1), False, loaded=((0,), (1,))
)


def sweep(*rows):
    return Sweep(CIRCUIT, np.array(rows), samples=np.full(len(rows), 100))


def test_the_intent_is_on_disk_before_the_job_is_sent(cloud):
    seen = []

    @cloud.app.before_request
    def look():
        if flask.request.endpoint in ("_create", "_status"):
            seen.extend((job.name, job.job_id, job.state) for job in Journal("run.db").jobs())

    cloud.classify()
    ((job_id, job),) = cloud.jobs.items()
    assert seen == [(job.name, None, "uncertain"), (job.name, job_id, "pending")]


def test_a_finished_run_repeats_exactly_after_a_recalibration(cloud):
    first = cloud.classify()
    cloud.hardware, cloud.status = recalibrated(cloud.hardware, indistinguishability=0.5, transmittance=0.01), "offline"
    again = cloud.classify()
    assert torch.equal(again.logits, first.logits)
    assert torch.equal(again.logit_errors, first.logit_errors)
    assert again.indistinguishability == first.indistinguishability == pytest.approx(0.91)
    assert len(cloud.bodies) == 1


def test_a_run_that_spans_calibrations_is_judged_by_their_mean(cloud):
    cloud.classify(samples=10**6)
    cloud.hardware = recalibrated(cloud.hardware, indistinguishability=0.82)
    found = cloud.classify(samples=10**7)
    mean = 0.1 * 0.91 + 0.9 * 0.82
    assert found.indistinguishability == pytest.approx(mean, abs=1e-3)
    assert_agrees(found, reference=Simulator(mean))
    assert found.mesh_error < 0.01


def test_training_with_the_simulators_gradient_replays_after_a_recalibration(cloud):
    def train():
        model = cloud.model(gradient="simulator")
        fit(model, images(model, 4), torch.arange(4) % 2, Recipe.choose(model, 4, steps=3))
        return model.angles()

    first = train()
    cloud.hardware = recalibrated(cloud.hardware, indistinguishability=0.5)
    assert train() == first
    assert cloud.sizes() == [10] * 3


def test_a_step_draws_fresh_samples_once_an_angle_has_moved(cloud):
    model = cloud.model(gradient="simulator")
    assert torch.equal(gradients(model, images(model)), gradients(model, images(model)))
    assert cloud.sizes() == [10]
    with torch.no_grad():  # Under probed this angle is in no setting.
        next(p for name, p in model.named_parameters() if "QConv" in name)[0] += 0.1
    gradients(model, images(model))
    assert (cloud.sizes(), len(set(cloud.finished()))) == ([10, 10], 10)


def test_more_samples_buy_only_the_difference(cloud):
    few, many = cloud.classify(samples=100_000), cloud.classify(samples=400_000)
    bought = [sum(it["max_samples"] for it in job.request.iterations) for job in cloud.jobs.values()]
    assert bought == [100_000, 300_000]
    assert many.logit_errors / few.logit_errors == pytest.approx(torch.full((2, 2), 0.5), abs=0.03)
    assert_agrees(many)
    assert torch.equal(cloud.classify(samples=100_000).logits, few.logits)
    assert len(cloud.bodies) == 2


def test_a_new_seed_buys_fresh_samples_and_no_seed_means_the_first(cloud):
    first, fresh = cloud.classify(seed=5), cloud.classify(seed=6)
    assert not torch.equal(fresh.logits, first.logits)
    assert torch.equal(cloud.classify().logits, first.logits)
    assert torch.equal(cloud.classify(seed=6).logits, fresh.logits)
    assert len(cloud.bodies) == 2


def test_platforms_and_urls_are_never_mixed(serve):
    one, other = serve(), serve()
    one.classify()
    other.classify()
    one.classify(platform="sim:ascella")
    assert (one.sizes(), other.sizes()) == ([10, 10], [10])


def test_a_second_process_may_read_but_not_spend(cloud):
    cloud.classify()
    hold = (
        "import sys; from qcnn_photonic.cloud.journal import Journal\n"
        "with Journal('run.db').locked(): print(flush=True); sys.stdin.read()"
    )
    with subprocess.Popen([sys.executable, "-c", hold], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        cloud.classify()
        with pytest.raises(JournalError, match="Another process is spending"):
            cloud.classify(seed=1)
        assert len(cloud.bodies) == 1
        holder.kill()
    cloud.classify(seed=1)


def test_the_lock_is_held_while_jobs_are_sent_and_polled(cloud):
    refused = []

    @cloud.app.before_request
    def intrude():
        try:
            with Journal("run.db").locked():
                pass
        except JournalError:
            refused.append(flask.request.endpoint)

    cloud.classify()
    assert {"_create", "_status", "_result"} <= set(refused)


def test_the_keys_encoding_is_pinned():
    # If this changes, every existing journal pays for its settings again.
    text = (
        '{"bought by":"samples","components":[["splitter",0,0,"ry"],["phase",1,1],["permutation",0,[1,0]],'
        '["splitter",0,null,"rx"],["reinjection",[0],1,[1]]],"detectors":"pnr","draw":0,"modes":2,"photons":[0,1],'
        '"platform":"qpu:ascella","registers":[],"seed":7,"server":"localhost:8765"}'
    )
    more = (Splitter(0, convention="rx"), Reinjection("pool", (0,), 1, (1,)))
    key = purchase_key(*SCOPE, replace(CIRCUIT, components=(*CIRCUIT.components, *more)))
    assert key == hashlib.sha256(text.encode()).hexdigest()[:32]


def test_the_keys_encoding_of_a_users_fixed_gates_is_pinned():
    text = (
        '{"bought by":"samples","components":[["splitter",0,{"fixed":0.5},"h"],["phase",1,{"fixed":0.25}],'
        '["unitary",0,[[0.0,1.0],[0.0,0.0]],[[0.0,0.0],[1.0,0.0]]]],"detectors":"pnr","draw":0,"modes":2,'
        '"photons":[0,1],"platform":"qpu:ascella","registers":[],"seed":7,"server":"localhost:8765"}'
    )
    gates = Splitter(0, 0.5, "h"), Phase(1, 0.25), Unitary(0, ((0j, 1 + 0j), (1j, 0j)))
    assert purchase_key(*SCOPE, replace(CIRCUIT, components=gates)) == hashlib.sha256(text.encode()).hexdigest()[:32]


def test_renaming_a_parameter_changes_no_key():
    renamed = replace(CIRCUIT, components=(Splitter(0, "x"), Phase(1, "y"), Permutation(0, (1, 0))))
    assert purchase_key(*SCOPE, renamed) == purchase_key(*SCOPE, CIRCUIT)


@pytest.mark.parametrize("fixture", [V1, V2, V3, V4], ids=["1", "2", "3", "4"])
def test_a_stored_journal_opens_whole(tmp_path, fixture):
    path = shutil.copy(fixture, tmp_path)
    Journal(path)
    journal = Journal(path)
    assert [(job.name, job.job_id, job.state, job.settings) for job in journal.jobs()] == [
        ("qcnn-a", "id-a", "cut off", 1),
        ("qcnn-b", "id-b", "done", 1),
        ("qcnn-c", "id-c", "pending", 1),
        ("qcnn-d", None, "uncertain", 1),
    ]
    assert journal.spent() == (4100 + 3900 + 2 * 5000, 4)
    assert [(row["job_id"], row["parameters"], row["counts"], row["calibration"]) for row in journal.raw_results()] == [
        ("id-a", {"a": 0.25, "b": -1.5}, {"|1,1>": 90, "|2,0>": 10}, {"HOM (%)": 87.0}),
        ("id-b", {"a": 0.5, "b": 0.0}, {"|1,1>": 70, "|0,2>": 30}, {"HOM (%)": 87.0}),
    ]
    assert journal.stored("qcnn-a").order.angles.tolist() == [[0.25, -1.5], [0.5, 0]]
    assert journal.job("qcnn-a").message == "The job exceeded its time limit."
    assert journal.job("qcnn-a").read_noise().indistinguishability == 0.87


@pytest.mark.parametrize("fixture", [V2, V3, V4], ids=["2", "3", "4"])
def test_a_stored_journal_serves_its_paid_counts(tmp_path, fixture):
    held = Purchases(Journal(shutil.copy(fixture, tmp_path)), purchase_key(*SCOPE, CIRCUIT), [sweep([0.25, -1.5])])
    assert (held.to_buy, held.unusable, held.readings(held.jobs).counts.tolist()) == ([], [], [[10, 90, 0]])


def test_a_format_2_journal_serves_its_counts_of_payload_version_2_and_no_others(tmp_path):
    journal, key = Journal(shutil.copy(V2, tmp_path)), purchase_key(*SCOPE, CIRCUIT)
    readings = Purchases(journal, key, [sweep([0.25, -1.5])]).readings(journal.jobs()[:1])
    assert readings.counts.tolist() == [[10, 90, 0]]
    assert readings.pairs == pytest.approx([3600 * 0.05 / 1.95])
    assert (readings.noise.indistinguishability, readings.noise.output_efficiencies) == (0.87, None)
    held = Purchases(journal, key, [sweep([0.25, -1.5], [0.5, 0], [0.75, 0])])
    assert ([job.name for job in held.unusable], held.to_buy[0].values.tolist()) == (["qcnn-c"], [[0.5, 0]])
    assert (journal.first_seed(0), journal.retrace("run", 3, np.array([0.5001, -2])).tolist()) == (7, [0.5, -2])


def test_a_format_3_journal_keeps_its_verdicts_its_rows_noise_and_its_notes(tmp_path):
    journal = Journal(shutil.copy(V3, tmp_path))
    assert [(job.mesh_error, job.broken) for job in journal.jobs()] == [
        (0.125, False),
        (1.5, True),
        *[(None, None)] * 2,
    ]
    assert journal.raw_results()[0]["noise"] == {"indistinguishability": 0.9, "g2": 0.01, "transmittance": 0.04}
    assert [journal.recall("samples", np.array([angle, -1.5])) for angle in (0.2501, 0.26)] == [100, None]


def test_a_format_4_journal_keeps_its_charges_its_fits_and_its_partial_settings(tmp_path):
    journal = Journal(shutil.copy(V4, tmp_path))
    first, lowered, pending, _ = journal.jobs()
    assert (first.charged, first.indistinguishability, json.loads(pending.usage)) == (2.01, 0.88, [5.5, 2])
    assert (journal.tariff().factor, journal.credits()) == pytest.approx((2, 2.01 + 1.0039 + 2 * 2.01))
    assert (journal.stored(lowered.name).order.samples, journal.raw_results()[1]["samples"]) == ([400], 100)
    held, chip_pass = Purchases(journal, purchase_key(*SCOPE, CIRCUIT), [sweep([0.25, -1.5])]), SimpleNamespace(fits=[])
    fitted_readings(chip_pass, held)
    [kept] = chip_pass.fits
    assert (kept.output_efficiencies.tolist(), kept.indistinguishability, kept.g2) == ([0.75, 1.25], 0.88, 0.01)


@pytest.mark.parametrize("by", ["a run", "jobs collect"])
def test_a_pending_job_of_format_1_can_be_collected(cloud, by):
    cloud.release.clear()
    with pytest.raises(StillRunning):
        cloud.classify(journal="sender.db", wait=False)
    ((job_id, job),) = cloud.jobs.items()
    with closing(sqlite3.connect(shutil.copy(V1, "run.db"))) as db, db:
        db.execute("DELETE FROM jobs WHERE name = 'qcnn-d'")
        db.execute("DELETE FROM settings WHERE job IN ('qcnn-c', 'qcnn-d')")
        db.execute("UPDATE jobs SET job_id = ?, url = ?, modes = 8 WHERE name = 'qcnn-c'", [job_id, cloud.url])
        rows = [(json.dumps(it["circuit_params"]), it["max_samples"], it["max_shots"]) for it in job.request.iterations]
        db.executemany("INSERT INTO settings VALUES (NULL, 'qcnn-c', 'old', ?, ?, ?, NULL)", rows)
    cloud.release.set()
    if by == "a run":
        cloud.classify()
        cloud.classify(seed=0)
    else:
        assert "qcnn-c is done" in CliRunner().invoke(app, ["jobs", "collect", "--journal", "run.db"]).output
    assert len(cloud.bodies) == (2 if by == "a run" else 1)
    stored = [row["counts"] for row in Journal("run.db").raw_results() if row["job"] == "qcnn-c"]
    assert stored == [{str(state): n for state, n in row["results"].items()} for row in job.rows]


def test_a_migration_that_fails_leaves_the_file_as_it_was(tmp_path):
    path = Path(shutil.copy(V1, tmp_path))
    with closing(sqlite3.connect(path)) as db, db:
        db.execute("UPDATE settings SET counts = '[[' WHERE id = 3")
    before = path.read_bytes()
    with pytest.raises(JournalError, match="Cannot use"):
        Journal(path)
    assert path.read_bytes() == before


@pytest.mark.parametrize(
    ("pragma", "message"), [("user_version = 5", "format version 5"), ("application_id = 1", "not a journal")]
)
def test_another_database_is_refused_and_left_alone(tmp_path, pragma, message):
    path = Path(shutil.copy(V2, tmp_path))
    with closing(sqlite3.connect(path)) as db:
        db.execute(f"PRAGMA {pragma}")
    before = path.read_bytes()
    with pytest.raises(JournalError, match=message):
        Journal(path)
    assert path.read_bytes() == before


def test_a_file_that_is_no_database_is_refused_and_left_alone(tmp_path):
    for text in ("x", "notes\n" * 200):
        (path := tmp_path / "notes.txt").write_text(text)
        with pytest.raises(JournalError, match="journal"):
            Journal(path)
        assert path.read_text() == text
