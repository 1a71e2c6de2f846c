"""The command line on a platform."""

import csv
import json
import os
import re
import sqlite3
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from cloud_support import data, dropped, recalibrated, run
from networks import seeded

from qcnn_photonic import QCNNClassifier
from qcnn_photonic.backends import CloudBackend, Simulator
from qcnn_photonic.cli import submit
from qcnn_photonic.cloud import dispatch
from qcnn_photonic.data import fingerprints

pytestmark = pytest.mark.usefixtures("few_virtual_chips")

SUBMIT = "submit model.safetensors data.npz"
TRAIN = "train data.npz --out trained.safetensors --gradient spsa"
HOSTILE = "=1+1 [bold red]x[/] \x1b[2J"


@pytest.fixture
def where(cloud):
    """The options that choose the emulator. A model and 40 images are in the folder."""
    model = seeded((4, 4), 2).float()
    model.save("model.safetensors")
    np.savez("data.npz", x=np.random.default_rng(0).random((40, 4, 4)), y=np.arange(40) % 2)
    return f"--platform qpu:ascella --url {cloud.url} --lowering probed --shot-budget 1e9"


@pytest.mark.parametrize("answer", ["n\n", "", "\n", "yesterday\n"])
def test_submit_shows_the_cost_and_spends_nothing_without_a_yes(cloud, where, answer):
    shown = run(f"{SUBMIT} {where}", 1, answer).stderr
    # One credit for the job, and a millionth for each of the 771,708 shots of its largest setting.
    assert shown.startswith("To buy from qpu:ascella: 1 job, about 36 s on the chip and 1.8 credits (unofficial)")
    assert "10 settings of probed on 8 modes, at most 7,717,080 shots" in shown
    assert "Nothing was sent" in shown
    assert not cloud.bodies


def test_submit_asks_once_and_a_rerun_neither_asks_nor_spends(cloud, where):
    first, again = run(f"{SUBMIT} {where}", answer="y\n"), run(f"{SUBMIT} {where}")
    assert ("Spend this?" in first.stderr, "Spend this?" in again.stderr) == (True, False)
    assert "confidence" in first.stdout
    assert (again.stdout, cloud.sizes()) == (first.stdout, [10])


def test_a_quote_names_the_journal_and_says_when_it_is_new(cloud, where):
    journal = Path("qcnn-journal.db").resolve()
    assert f"The journal {journal} is new" in run(f"{SUBMIT} {where} --yes").stderr
    shown = run(f"{SUBMIT} {where} --seed 5", 1, "n\n").stderr
    assert re.search(f"The journal {re.escape(str(journal))} has bought [0-9,]+ shots in 1 job, for 1.8 credits", shown)
    assert re.search(r"expect the simulator's class for [0-9.]+% of 40 images, and an accuracy of", shown)
    planned = data(f"plan model.safetensors data.npz {where} --job-budget 1")
    assert (planned["jobs"], planned["jobs_spent"], planned["fits_budget"]) == (1, 1, False)


def test_a_bad_calibration_is_told_first_and_changes_no_default(cloud, where):
    assert "Warning" not in run(f"{SUBMIT} {where} --yes").stderr
    cloud.hardware = recalibrated(cloud.hardware, indistinguishability=0.57, transmittance=0.01)
    run(f"{SUBMIT} {where}")
    shown = run(f"{SUBMIT} {where} --seed 5", 1, "n\n").stderr
    assert shown.index("Warning") < shown.index("Spend this?")
    assert data(f"plan model.safetensors data.npz {where}")["warning"] in shown
    assert cloud.sizes() == [10]


@pytest.mark.pictures
def test_submit_fits_a_terminal_and_its_figure_says_that_it_is_emulated(cloud, where, monkeypatch):
    monkeypatch.setattr("qcnn_photonic._support.display.WIDTH", 100)
    model, names = QCNNClassifier.load("model.safetensors"), np.array(["a" * 40, "b" * 40])
    model.class_names = names.tolist()
    model.save("model.safetensors")
    np.savez("a-long-name-for-data.npz", x=np.load("data.npz")["x"], y=names[np.arange(40) % 2])
    shown = run(f"submit model.safetensors a-long-name-for-data.npz {where} --yes --figure figure.svg").stdout
    table = shown.partition("\n\n")[0].splitlines()
    assert max(map(len, table)) <= 100
    first_column = "".join(line[: table[0].index("label")].strip() for line in table[1:])
    assert first_column.count("a-long-name-for-data.npz") == 40  # A name may go on over further lines.
    figure = Path("figure.svg").read_text()
    assert "Emulated qpu:ascella, not hardware" in figure
    assert cloud.url not in figure


@pytest.mark.pictures
def test_submit_compares_the_chip_with_the_simulator(cloud, where):
    shown = run(f"{SUBMIT} {where} --yes --out table.csv --figure figure.pdf").stdout
    assert all(part in shown for part in ("confidence", "Accuracy", "The simulator agrees on", "mesh_error ="))
    assert Path("figure.pdf").read_bytes().startswith(b"%PDF")
    table = list(csv.DictReader(Path("table.csv").read_text().splitlines()))
    assert [row["label"] for row in table] == ["0", "1"] * 20

    found, model = data(f"{SUBMIT} {where}"), QCNNClassifier.load("model.safetensors")
    x, rows = torch.from_numpy(np.load("data.npz")["x"]).float()[:, None], found["predictions"]
    with torch.no_grad():
        model.backend = Simulator(0.91)
        simulated, logits = model.probabilities(x), model(x)
        model.backend = CloudBackend("qpu:ascella", url=cloud.url, lowering="probed", samples=10**5, shot_budget=0)
        distances = (model.probabilities(x) - simulated).abs().sum(1) / 2
    assert np.allclose([row["simulator_logits"] for row in rows], logits, atol=1e-4)
    assert np.allclose([row["distance"] for row in rows], distances, atol=1e-4)
    assert found["accuracy"] == np.mean([row["class"] == row["label"] for row in rows])
    assert found["simulator_accuracy"] == np.mean([row["simulator_class"] == row["label"] for row in rows])
    assert found["mesh_error"] < 0.03  # This emulator has none.


def test_submit_gives_no_accuracy_without_labels_or_for_training_images(cloud, where):
    x = np.load("data.npz")["x"]
    np.save("bare.npy", x)
    found = data(f"submit model.safetensors bare.npy {where} --yes")
    assert (found["accuracy"], "label" in found["predictions"][0]) == (None, False)
    model = QCNNClassifier.load("model.safetensors")
    for seen, images, scored in ((30, 10, True), (40, 40, False)):
        model.seen = np.sort(fingerprints(x[:seen]))
        model.save("model.safetensors")
        found = data(f"{SUBMIT} {where}")
        assert (len(found["predictions"]), found["accuracy"] is not None) == (images, scored)


def test_submit_with_a_thousand_classes(cloud, where):
    seeded((4, 4), 1000).float().save("model.safetensors")
    assert len(data(f"{SUBMIT} {where} --limit 4 --yes")["predictions"][0]["logit_errors"]) == 1000


def test_another_spelling_of_the_same_run_buys_nothing(cloud, where):
    model = seeded((4, 4), 2, "QLoad(2), QConv(2, 2), QMerge(2), QDense(bunching=False)").float()
    model.save("model.safetensors")
    model.double().save("double.safetensors")
    stored = np.load("data.npz")
    np.savez("bright.npz", x=stored["x"][::-1] * 255, y=stored["y"][::-1])
    options = f"{where} --lowering routed --limit 10 --yes"
    first = data(f"{SUBMIT} {options}")
    for line in (
        f"submit model.safetensors bright.npz {options}",
        f"submit double.safetensors data.npz {options}",
        f"{SUBMIT} {options} --platform qpu:Ascella",
        f"{SUBMIT} {options.replace('127.0.0.1', 'localhost')}",
        f"{SUBMIT} {options} --seed 0",
    ):
        assert data(line)["mean_distance"] == pytest.approx(first["mean_distance"], abs=1e-5)
        assert cloud.sizes() == [20], line


def test_training_resumes_where_numbers_round_differently(cloud, where):
    line = f"train digits --size 6 --steps 6 --gradient simulator --out six {where} --yes"
    run(line)
    bought, first = cloud.sizes(), QCNNClassifier.load("six").angles()
    elsewhere = {"OMP_NUM_THREADS": "2", "ATEN_CPU_CAPABILITY": "default", "OPENBLAS_CORETYPE": "Nehalem"}
    command = [sys.executable, "-m", "qcnn_photonic", *line.split(), "--seed", "0"]
    subprocess.run(command, env=os.environ | elsewhere, check=True, capture_output=True)
    assert cloud.sizes() == bought == [45] * 6
    assert QCNNClassifier.load("six").angles() == pytest.approx(first, abs=1e-3)


def test_a_recalibration_changes_nothing_that_a_repeated_submit_says(cloud, where):
    first = data(f"{SUBMIT} {where} --yes")
    cloud.hardware = recalibrated(cloud.hardware, indistinguishability=0.5)
    assert data(f"{SUBMIT} {where}")["predictions"] == first["predictions"]


def test_submit_gives_predictions_with_error_bars_as_json(cloud, where):
    found = data(f"{SUBMIT} {where} --yes")
    assert (found["status"], found["jobs_spent"], len(found["predictions"])) == ("done", 1, 40)
    assert all(0 < row["logit_error"] < 0.1 for row in found["predictions"])
    assert all(row["class"] == row["simulator_class"] or row["flip_chance"] > 1e-6 for row in found["predictions"])


def test_submit_can_return_at_once_and_collect_later(cloud, where):
    cloud.release.clear()
    for options in ("--yes --no-wait", "--no-wait"):
        assert data(f"{SUBMIT} {where} {options}")["status"] == "pending"
    cloud.release.set()
    assert data(f"{SUBMIT} {where}")["status"] == "done"
    assert len(cloud.bodies) == 1


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (SUBMIT, "needs --platform"),
        (f"{SUBMIT} --platform qpu:ascella --url {{url}} --yes", "needs --credit-budget"),
        (f"{SUBMIT} {{where}} --shot-budget 1000 --yes", "Raise a budget"),
        (f"{SUBMIT} {{where}} --out data.npz --yes", "already exists"),
        (f"{SUBMIT} {{where}} --out data.npz/inside.csv --yes", "cannot be written"),
        (f"{SUBMIT} {{where}} --figure data.npz/inside.png --yes", "cannot be written"),
        (f"{SUBMIT} {{where}} --figure figure.doc --yes", ".png, .pdf or .svg"),
        (f"{SUBMIT} {{where}} --out qcnn-journal.db --force --yes", "different files"),
        (f"{SUBMIT} {{where}} --lowering routed --yes", "Raise a budget"),
        (f"{TRAIN} {{where}} --steps 1 --out data.npz/inside --yes", "cannot be written"),
        (f"{TRAIN} {{where}} --steps 1 --out qcnn-journal.db --yes", "different files"),
        ("evaluate model.safetensors digits --size 4 {where} --yes", "the model's classes"),
        (f"{TRAIN} {{where}} --yes", "needs --steps"),
        (f"{TRAIN} {{where}} --steps 2 --restarts 2 --yes", "no restarts"),
        (f"{TRAIN} {{where}} --steps 6 --yes", "12 jobs"),
        ("evaluate model.safetensors data.npz {where}", "Nothing was sent"),
        ("evaluate model.safetensors data.npz --url {url}", "--platform"),
        ("jobs --journal absent.db", "no journal"),
    ],
)
def test_a_command_that_cannot_go_ahead_sends_nothing(cloud, where, line, message):
    assert message in data(line.format(where=where, url=cloud.url), 1)["error"]
    assert not cloud.bodies


def test_plan_reads_the_platform_and_leaves_no_trace(cloud, where):
    found = data(f"plan model.safetensors data.npz --platform qpu:ascella --url {cloud.url} --lowering probed")
    assert (found["settings"], found["jobs"]) == (10, 1)
    assert found["hours"] == pytest.approx(36 / 3600, rel=0.02)
    assert set(cloud.asked) == {"details"}
    assert not Path("qcnn-journal.db").exists()


def test_evaluate_and_submit_share_their_samples(cloud, where):
    scored = data(f"evaluate model.safetensors data.npz {where} --yes")
    right = [row["class"] == str(i % 2) for i, row in enumerate(data(f"{SUBMIT} {where}")["predictions"])]
    assert (scored["accuracy"], cloud.sizes()) == (np.mean(right), [10])


def test_evaluate_reports_the_fitted_efficiencies(cloud, where):
    cloud.hardware = recalibrated(cloud.hardware, output_efficiencies=(0.8, 1.2) * 6)
    scored = data(f"evaluate model.safetensors data.npz {where} --yes")
    assert len(scored["fits"]) == 1
    assert "corrected for output efficiencies of 79% to 121% of the mean" in " ".join(scored["notes"])


def test_train_quotes_the_whole_run_first_and_a_rerun_sends_nothing(cloud, where):
    line = f"{TRAIN} {where} --steps 3"
    assert re.search(r": 6 jobs, .*: 90 settings", run(line, 1, "n\n").stderr)
    assert not cloud.bodies
    shown = run(line, answer="y\n").stderr
    assert shown.count("Spend this?") == 1
    assert re.findall(r"(\d) jobs? done, (\w+) left", shown) == [(str(n), str(6 - n or "none")) for n in range(7)]
    first = QCNNClassifier.load("trained.safetensors").angles()
    assert data(line)["restarts"] == 1
    assert cloud.sizes() == [10, 20] * 3
    assert QCNNClassifier.load("trained.safetensors").angles() == first


def test_a_resumed_training_run_quotes_only_what_is_left(cloud, where):
    cloud.instead["create"] = [None] * 3 + [({"error": "No credit"}, 401)]
    assert data(f"{TRAIN} {where} --steps 3 --yes", 1)["type"] == "CreditError"
    assert re.search(r": 3 jobs, .*: 50 settings", run(f"{TRAIN} {where} --steps 3", 1, "n\n").stderr)


def test_ctrl_c_says_how_to_resume_and_jobs_cancels_and_discards(cloud, where, monkeypatch):
    def interrupt(seconds):
        raise KeyboardInterrupt

    cloud.release.clear()
    with monkeypatch.context() as patch:
        patch.setattr(dispatch, "time", SimpleNamespace(sleep=interrupt, monotonic=time.monotonic))
        shown = run(f"{SUBMIT} {where} --yes", 130).stderr
    ((job_id, job),) = cloud.jobs.items()
    assert all(part in shown for part in (job.name, job_id, "again to resume", "jobs cancel"))
    run(f"jobs cancel {job.name}")
    assert job.status == "cancel_requested"
    cloud.release.set()
    assert "was canceled" in run(f"{SUBMIT} {where} --yes", 1).stderr
    assert len(cloud.bodies) == 1
    run(f"jobs discard {job.name}")
    run(f"{SUBMIT} {where} --yes")
    assert [job["state"] for job in data("jobs list")["jobs"]] == ["discarded", "done"]


def test_jobs_adopts_lists_and_exports(cloud, where):
    cloud.edit["create"] = lambda reply: dropped()
    shown = run(f"{SUBMIT} {where} --journal own.db --yes", 1).stderr
    ((job_id, job),) = cloud.jobs.items()
    assert f"jobs adopt {job.name} JOB_ID --journal" in shown
    run(f"jobs --journal own.db adopt {job.name} {job_id}")
    assert job_id in run("jobs --journal own.db").stdout
    run(f"{SUBMIT} {where} --journal own.db")
    assert "is done" in run(f"jobs discard {job.name} --journal own.db", 1).stderr

    shots = sum(row["nb_shots_used"] for row in job.rows)
    listed = run("jobs --journal own.db").stdout
    assert (job.name in listed, f"{shots:,} shots in 1 job," in listed) == (True, True)
    assert max(map(len, listed.splitlines())) <= 100
    run("jobs export --out raw.json --journal own.db")
    settings = json.loads(Path("raw.json").read_text())["settings"]
    assert [row["counts"] for row in settings] == [{str(s): n for s, n in row["results"].items()} for row in job.rows]
    assert {(row["job_id"], round(row["calibration"]["HOM (%)"])) for row in settings} == {(job_id, 91)}
    assert all(row["sent"] <= row["collected"] for row in settings)
    assert "already exists" in run("jobs export --out raw.json --journal own.db", 1).stderr
    assert "is the journal" in run("jobs export --out own.db --journal own.db --force", 1).stderr


def test_a_servers_words_stay_text_in_the_terminal(cloud, where):
    cloud.endings = [("error", HOSTILE, 0)]
    for shown in (run(f"{SUBMIT} {where} --yes", 1).stderr, run("jobs").stdout):
        assert "[bold red]x[/]" in shown
        assert "\x1b" not in shown


def test_names_stay_text_in_the_terminal_and_in_csv(cloud, where):
    model = seeded((4, 4), 2).float()
    model.class_names = [HOSTILE, f"@{HOSTILE}"]
    model.save("model.safetensors")
    run(f"{SUBMIT} {where} --yes --out classes.csv")
    with sqlite3.connect("qcnn-journal.db") as db:
        db.execute("UPDATE jobs SET name = ?", [HOSTILE])
        db.execute("UPDATE settings SET job = ?", [HOSTILE])
        db.execute("UPDATE results SET job = ?", [HOSTILE])
    db.close()
    run("jobs export --out raw.csv")
    for name, column in (("classes.csv", "class"), ("raw.csv", "job")):
        cells = {row[column] for row in csv.DictReader(Path(name).read_text().splitlines())}
        assert cells
        assert cells <= {f"'{HOSTILE}", f"'@{HOSTILE}"}
    shown = run("jobs").stdout
    assert ("[bold red]x[/]" in shown, "\x1b" in shown) == (True, False)


def test_emulate_serves_until_ctrl_c(serve, monkeypatch):
    found = []

    def visit():
        served = json.loads(sys.stdout.buffer.getvalue())
        found.append(CloudBackend(served["platform"], url=served["url"], shot_budget=0, samples=100).hardware.modes)
        raise KeyboardInterrupt

    monkeypatch.setattr(submit, "time", SimpleNamespace(sleep=lambda seconds: visit()))
    run("emulate --hardware belenos --broken --efficiencies none --port 0 --json")
    assert found == [24]


def test_emulate_reports_a_port_that_is_taken(cloud):
    assert "--port" in run(f"emulate --port {cloud.url.rpartition(':')[2]}", 1).stderr
