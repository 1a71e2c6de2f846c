"""The service as it was recorded: each form of a platform's record, and chips with uneven outputs."""

import json
import re
import sqlite3
from contextlib import closing
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest
import torch
from cloud_records import FORMS, publish, record
from cloud_support import PURE, UNEVEN, assert_agrees, edit_rows, recalibrated
from networks import gradients, images, seeded
from typer.testing import CliRunner

from qcnn_photonic import QConv, QDense, QLoad, QMerge
from qcnn_photonic.backends import Simulator
from qcnn_photonic.cli import app
from qcnn_photonic.cloud.connection import Connection
from qcnn_photonic.cloud.errors import CloudError, MaintenanceError
from qcnn_photonic.cloud.platform import Platform

pytestmark = pytest.mark.usefixtures("few_virtual_chips")

FEW_SETTINGS = [QLoad(2), QConv(2, 2), QMerge(2), QDense(bunching=False)]


def distance(found, model, x, hardware):
    """The largest total variation from what even outputs give."""
    model.backend = Simulator(hardware.noise.indistinguishability)
    with torch.no_grad():
        return float((found - model.probabilities(x)).abs().sum(1).max() / 2)


@pytest.mark.parametrize(("chip", "without"), FORMS)
def test_submit_and_a_training_step_run_on_each_recorded_form(serve, chip, without):
    # The chip is as its full record says. Where that is left out, it is as its config says.
    full = record(chip)["perfs"]
    noise = {"indistinguishability": (full["HOM (%)"] + full["g2 (%)"]) / (100 - full["g2 (%)"])}
    if "Transmission per mode (%)" not in without:
        noise["output_efficiencies"] = tuple(t / 100 for t in full["Transmission per mode (%)"]["t_out"])
    cloud = serve(chip)
    cloud.hardware = recalibrated(cloud.hardware, g2=0.0, mesh_error=0.0, **noise)
    publish(cloud, record(chip, without))
    model = seeded((4, 4), 2)
    x = images(model, 4).abs()
    model.save("model.safetensors")
    np.savez("data.npz", x=x[:, 0], y=[0, 1, 0, 1])
    model.backend = Simulator(noise["indistinguishability"])
    logits, slopes = model(x).detach(), gradients(model, x)

    line = f"submit model.safetensors data.npz --platform qpu:{chip} --url {cloud.url} --lowering probed"
    shown = CliRunner().invoke(app, f"{line} --samples 10000000 --shot-budget 1e10 --yes --json".split())
    assert shown.exit_code == 0, shown.output
    found = torch.tensor([row["logits"] for row in json.loads(shown.stdout)["predictions"]])
    torch.testing.assert_close(found.double(), logits, rtol=0, atol=0.01)

    model.backend = cloud.backend(samples=10**7, gradient="simulator")
    torch.testing.assert_close(gradients(model, x), slopes, rtol=0, atol=0.01)
    assert {job.status for job in cloud.jobs.values()} == {"completed"}
    assert {"computation" in body["payload"] for body in cloud.bodies} == {True}


@pytest.mark.parametrize("chip", ["ascella", "belenos"])
def test_the_emulator_sends_the_recorded_shapes_by_default(serve, chip):
    cloud, replies = serve(chip), {}
    for route in ("details", "result"):
        cloud.edit[route] = lambda reply, route=route: replies.setdefault(route, reply)
    cloud.classify()
    ours, recorded = replies["details"], record(chip, ["default_mitigations"])
    assert (ours["status"], ours["type"]) == (recorded["status"], recorded["type"])
    assert (ours["perfs"].keys(), ours["specs"].keys()) == (recorded["perfs"].keys(), recorded["specs"].keys())
    assert ours["specs"]["constraints"] == recorded["specs"]["constraints"]
    assert ours["perfs"]["HOM (%)"] == pytest.approx(recorded["perfs"]["HOM (%)"], abs=1)
    results = json.loads(replies["result"]["results"])
    assert results.keys() == {"results_list", "messages"}
    # A row's noise holds the raw visibility where Perceval expects the indistinguishability.
    row_noise = json.loads(results["results_list"][0]["noise"].removeprefix(":PCVL:NoiseModel:"))
    assert row_noise["indistinguishability"] == pytest.approx(ours["perfs"]["HOM (%)"] / 100)
    assert results["results_list"][0].keys() == {"results", "nb_shots_used", "noise", "global_perf", "iteration"}
    assert replies["result"]["shots"] == cloud.bodies[0]["payload"]["max_shots"]


def test_a_record_is_read_as_the_recordings_explain_it(serve):
    cloud = serve("belenos")
    publish(cloud, record("belenos", ["architecture", "commands"]))
    found = cloud.backend(hardware="ideal").hardware
    assert (found.modes, found.detectors, found.superposed_input, found.clock_mhz) == (24, "threshold", False, 4.94)
    assert found.noise.indistinguishability == pytest.approx(0.894 / 0.991)
    assert found.noise.transmittance == pytest.approx(0.0606)
    assert found.noise.output_efficiencies is None
    assert cloud.asked == ["details"]


def test_a_simulator_does_not_inherit_its_chips_mesh_and_detectors(serve):
    cloud = serve("belenos")
    publish(cloud, record("belenos", ["Transmission per mode (%)"]) | {"type": "simulator"})
    noise = cloud.backend(platform="sim:belenos").hardware.noise
    assert (noise.mesh_error, noise.output_efficiencies) == (0, None)


@pytest.mark.parametrize(
    ("without", "field"), [(["Transmittance (%)"], "Transmittance (%)"), (["constraints", "architecture"], "max_mode")]
)
def test_a_chip_with_no_config_must_publish_what_we_need(serve, without, field):
    cloud = serve(PURE.model_copy(update={"name": "unheard-of"}))
    publish(cloud, record("ascella", without))
    with pytest.raises(CloudError, match=f"{re.escape(field)}.*`hardware`"):
        cloud.backend(hardware=None)


@pytest.mark.parametrize("jobs_before", [0, 1])
def test_nothing_is_bought_from_a_chip_that_cannot_see_its_photons(cloud, jobs_before):
    cloud.edit["details"] = lambda reply: (
        reply | {"perfs": reply["perfs"] | {"Transmittance (%)": 0}} if len(cloud.bodies) >= jobs_before else reply
    )
    with pytest.raises(MaintenanceError, match="Transmittance"):
        cloud.classify(job_seconds=20)
    assert len(cloud.bodies) == jobs_before


@pytest.mark.parametrize(
    ("day", "words"),
    [
        ({"HOM (%)": 82, "Transmittance (%)": 3}, None),
        ({"HOM (%)": 57}, r"indistinguishability is 58\.4% against 90\.0%"),
        ({"Transmittance (%)": 1}, r"transmittance is 1\.0% against 4\.5%"),
        ({"Transmission per mode (%)": {"t_out": [4, 398, *[91] * 22]}}, None),
    ],
)
def test_a_bad_day_is_known_before_anything_is_bought(serve, day, words):
    cloud, details = serve("belenos"), record("belenos", ["commands"])
    publish(cloud, details | {"perfs": details["perfs"] | day})
    if words is None:
        assert cloud.backend().calibration_warning() is None
    else:
        assert re.search(words, cloud.backend().calibration_warning())
        with pytest.warns(UserWarning, match=words), pytest.raises(CloudError, match="budget"):
            cloud.classify(job_budget=0)
    assert not cloud.bodies


@pytest.mark.parametrize(
    ("size", "stages", "lowering"), [(8, None, "probed"), (12, FEW_SETTINGS, "routed")], ids=["probed", "conditional"]
)
def test_belenos_uneven_outputs_are_fitted_and_corrected(serve, size, stages, lowering):
    cloud = serve(UNEVEN, job_seconds=10**6)
    model = seeded((size, size), 2, *[stages] * (stages is not None))
    x = images(model, 3).abs()
    model.backend = backend = cloud.backend(lowering=lowering, samples=10**9, shot_budget=10**13, job_seconds=10**6)
    estimate = model.estimate(x)
    assert distance(estimate.probabilities, model, x, UNEVEN) < 0.005
    assert estimate.fits == backend.fits != ()


def test_wrong_published_efficiencies_do_no_harm(serve):
    cloud = serve(UNEVEN, job_seconds=10**6)
    cloud.edit["details"] = lambda reply: reply | {"perfs": {"Transmission per mode (%)": {"t_out": [40, 160] * 12}}}
    model = seeded((12, 12), 2, FEW_SETTINGS)
    x = images(model, 3).abs()
    model.backend = cloud.backend(lowering="routed", samples=10**8, job_seconds=10**6)
    assert distance(model.estimate(x).probabilities, model, x, UNEVEN) < 0.005


@pytest.mark.parametrize(("efficiencies", "right"), [("right", True), ("wrong", False), ("none", None)])
def test_the_emulator_publishes_right_or_wrong_efficiencies_or_none(serve, efficiencies, right):
    cloud = serve("belenos", efficiencies=efficiencies)
    published = json.loads(Platform(Connection(cloud.platform, None, cloud.url), None).calibration).get(
        "Transmission per mode (%)"
    )
    assert (published and np.allclose(published["t_out"], 100 * cloud.hardware.noise.efficiencies(24))) == right


def test_a_rows_own_noise_replaces_the_figures_that_were_published_before_it_waited(cloud):
    noise = ':PCVL:NoiseModel:{"g2": 0.02, "indistinguishability": 0.8744}'
    edit_rows(cloud, lambda rows: [row | {"noise": noise} for row in rows])
    assert cloud.classify().indistinguishability == pytest.approx(0.8944 / 0.98)
    assert cloud.backend().journal.raw_results()[0]["noise"]["transmittance"] == pytest.approx(0.052)


@pytest.mark.parametrize(("hours", "fits"), [(1, 1), (13, 2)])
def test_counts_are_never_fitted_across_days(cloud, hours, fits):
    cloud.classify(samples=10**6)
    with closing(sqlite3.connect("run.db")) as db, db:
        db.execute("UPDATE jobs SET sent = ?", [(datetime.now(UTC) - timedelta(hours=hours)).isoformat()])
    found = cloud.classify(samples=2 * 10**6)
    assert len(found.fits) == fits
    assert_agrees(found)


def test_each_job_is_corrected_by_its_own_days_figures(serve):
    cloud = serve(PURE, job_seconds=10**6)
    model = seeded((6, 6), 2, FEW_SETTINGS)
    x = images(model, 4).abs()
    for day, samples in (({}, 10**7), ({"transmittance": 0.03, "output_efficiencies": (0.9, 1.1) * 6}, 2 * 10**7)):
        cloud.hardware = recalibrated(PURE, **day)
        model.backend = cloud.backend(lowering="routed", samples=samples, job_seconds=10**6)
        found = model.estimate(x).probabilities
        assert distance(found, model, x, PURE) < 0.005
    stored = cloud.backend().journal.raw_results()
    assert [row["calibration"]["Transmission per mode (%)"]["t_out"][0] for row in (stored[0], stored[-1])] == [100, 90]


def test_a_conditional_network_is_bought_by_shots_and_needs_no_report_of_them(cloud):
    edit_rows(cloud, lambda rows: [{key: row[key] for key in ("results", "iteration")} for row in rows])
    model = seeded((6, 6), 2, FEW_SETTINGS)
    x = images(model, 3).abs()
    model.backend = backend = cloud.backend(lowering="routed", samples=10**6)
    assert distance(model.estimate(x).probabilities, model, x, PURE) < 0.005
    (job,) = cloud.jobs.values()
    ordered = [iteration["max_shots"] for iteration in job.request.iterations]
    assert [row["nb_shots_used"] for row in job.rows] == ordered
    assert backend.journal.spent() == (sum(ordered), 1)
