"""Perceval's own client against the emulator, with none of our client in between."""

import math
import time

import numpy as np
import perceval as pcvl
import pytest
import requests
from cloud_support import PURE, recalibrated
from perceval import FockState

from qcnn_photonic.cloud.emulator import Emulator, execution

SAMPLES = 100_000


def splitter(photons=(1, 1), theta=math.pi / 2):
    experiment = pcvl.Experiment(len(photons)).add(0, pcvl.BS(theta))
    experiment.with_input(FockState(list(photons)))
    experiment.min_detected_photons_filter(sum(photons))
    return experiment


def client(cloud, experiment, shots=10**9):
    layer = pcvl.QuandelaCommunicationLayer(cloud.platform, "any", cloud.url, {"http": None, "all": None})
    computer = pcvl.RemoteComputer(layer)
    computer.mitigations = []
    return layer, computer, pcvl.ExecutionFactory(computer, experiment, max_shots_per_call=shots)


def results(job):
    while not job.is_complete:
        time.sleep(0.01)
    return job.get_results()


def send(cloud, experiment):
    """Without the client's own checks."""
    layer, computer, factory = client(cloud, experiment)
    work = factory.build_computation("sample_count")
    work.add_params(max_samples=10)
    return layer.send(computer.prepare_payload(work))


def test_a_sweep_follows_the_closed_form(serve):
    factory = client(serve(), splitter((1, 0), pcvl.P("theta")))[2]
    factory.add_iteration_list([{"circuit_params": {"theta": float(theta)}} for theta in range(3)])
    rows = results(factory.sample_count.execute_async(max_samples=SAMPLES))["results_list"]
    stayed = [row["results"][FockState([1, 0])] / SAMPLES for row in rows]
    assert stayed == pytest.approx([math.cos(theta / 2) ** 2 for theta in range(3)], abs=2.5 / SAMPLES**0.5)


def test_loss_and_distinguishability_set_the_coincidences_in_a_million_shots(cloud):
    found = results(client(cloud, splitter(), 10**6)[2].sample_count.execute_async(max_samples=10**6))
    t, hom = PURE.noise.transmittance, PURE.noise.indistinguishability
    expected = 10**6 * t / (2 - t) * (1 - hom) / 2
    assert found["results"][FockState([1, 1])] == pytest.approx(expected, abs=5 * expected**0.5)
    assert found["nb_shots_used"] == 10**6


def mesh(modes=6):
    """Two photons in a circuit with a nested part, a permutation, and a parameter that is used twice."""
    theta, rng = pcvl.P("theta"), np.random.default_rng(0)
    experiment = pcvl.Experiment(modes).add(1, pcvl.Circuit(2) // pcvl.BS.Rx(theta) // pcvl.PS(pcvl.P("phi")))
    experiment.add(0, pcvl.PERM([2, 0, 1])).add(0, pcvl.BS.Ry(theta))
    experiment.add(0, pcvl.Unitary(pcvl.Matrix(np.linalg.qr(rng.normal(size=(modes, modes, 2)) @ [1, 1j])[0])))
    experiment.with_input(FockState([1, 0, 1] + [0] * (modes - 3)))
    experiment.min_detected_photons_filter(2)
    return experiment


def shares(cloud, thetas):
    """For each angle, the share of the shots that gave each coincidence."""
    factory = client(cloud, mesh(), 10**10)[2]
    factory.add_iteration_list([{"circuit_params": {"theta": theta, "phi": 0.7}} for theta in thetas])
    rows = results(factory.sample_count.execute_async(max_samples=10**10))["results_list"]
    states = [FockState([int(mode in (m, n)) for mode in range(6)]) for m in range(6) for n in range(m)]
    return np.array([[dict(row["results"].items()).get(state, 0) for state in states] for row in rows]) / 10**10


def test_the_closed_form_and_perceval_give_the_same_coincidences(serve, monkeypatch):
    hardware = recalibrated(PURE, output_efficiencies=(0.6, 1.4, 1.0) * 4)
    cloud = serve(hardware, job_seconds=10**6)
    closed = shares(cloud, [0.4, 2.0])
    monkeypatch.setattr(execution, "_is_a_pair", lambda experiment: False)
    perceval = shares(cloud, [0.4, 2.0])
    assert closed == pytest.approx(perceval, abs=5 * (2 * closed.max() / 10**10) ** 0.5)


def test_the_mesh_error_belongs_to_the_setting(serve):
    flawed, exact = (serve(recalibrated(PURE, mesh_error=error), job_seconds=10**6) for error in (0.16, 0.0))
    thetas = [0.4, 0.41]
    first, again = (shares(flawed, order) - shares(exact, order) for order in (thetas, thetas[::-1]))
    noise = 5 * (4 * 0.01 / 10**10) ** 0.5
    assert first == pytest.approx(again[::-1], abs=noise)
    assert min(abs(first[0]).max(), abs(first[0] - first[1]).max()) > 10 * noise


def test_it_times_a_job_by_its_settings_and_shots_and_limits_its_name(serve):
    cloud = serve("belenos")
    layer, computer, factory = client(cloud, splitter(), 10**6)
    work = factory.build_computation("sample_count")
    work.add_params(max_samples=10**6)
    layer.get_job_status(layer.send(computer.prepare_payload(work)))
    assert [job.seconds for job in cloud.jobs.values()] == [pytest.approx(8 + 12.5 + 1 / (4.94 * 0.045 * 1.955))]
    work.job_name = "x" * 51
    with pytest.raises(requests.HTTPError, match="at most 50 characters"):
        layer.send(computer.prepare_payload(work))


def test_it_refuses_a_sweep_of_what_it_would_not_vary(cloud):
    layer, computer, factory = client(cloud, splitter())
    factory.add_iteration_list([{"input_state": FockState([1, 0])}])
    work = factory.build_computation("sample_count")
    work.add_params(max_samples=10)
    with pytest.raises(requests.HTTPError, match="sweeps only circuit_params"):
        layer.send(computer.prepare_payload(work))


def superposed():
    experiment = splitter()
    experiment.with_input(pcvl.StateVector(FockState([1, 0])) + pcvl.StateVector(FockState([0, 1])))
    return experiment


def feed_forward():
    swap = pcvl.FFCircuitProvider(1, 0, pcvl.Circuit(2))
    swap.add_configuration([1], pcvl.PERM([1, 0]))
    return splitter((1, 1, 0)).add(0, pcvl.Detector.threshold()).add(0, swap)


@pytest.mark.parametrize(
    ("experiment", "reason"),
    [
        (lambda: splitter((1, 1) + (0,) * 11), "modes|too big"),
        (lambda: splitter((1,) * 7), "photons"),
        (lambda: splitter((2, 0)), "photon"),
        (superposed, "tate"),
        (feed_forward, "no feed-forward"),
        (lambda: splitter().add(0, pcvl.Detector.pnr()), "threshold detectors only"),
        (lambda: splitter(theta=pcvl.P("theta")), "no value"),
    ],
)
def test_it_refuses_what_a_qpu_would(serve, experiment, reason):
    cloud = serve()
    with pytest.raises(requests.HTTPError, match=f"status code 400.*({reason})"):
        send(cloud, experiment())
    assert not cloud.jobs


def test_it_refuses_a_job_when_the_queue_is_full_or_it_is_down(cloud):
    cloud.release.clear()
    send(cloud, splitter())
    with pytest.raises(requests.HTTPError, match=r"400.*Cannot create more than 1 jobs"):
        send(cloud, splitter())
    cloud.release.set()
    cloud.status = "unreachable"
    with pytest.raises(requests.HTTPError, match=r"400.*unreachable"):
        send(cloud, splitter())
    assert len(cloud.jobs) == 1


def test_it_wants_a_token_and_survives_nonsense():
    with Emulator("ascella") as emulator, requests.Session() as session:
        session.trust_env = False
        assert session.get(f"{emulator.url}/api/jobs/availability").status_code == 401
        session.headers["Authorization"] = "Bearer any"
        assert session.post(f"{emulator.url}/api/job", data="{").status_code == 400
        assert session.get(f"{emulator.url}/api/job/status/none").status_code == 404
        assert session.get(f"{emulator.url}/api/platforms/qpu:other/processor").status_code == 404
