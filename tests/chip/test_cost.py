import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from networks import images, seeded

from qcnn_photonic.backends import Hardware, VirtualChip, load_hardware
from qcnn_photonic.chip.cost import Packing
from qcnn_photonic.errors import HardwareError

TWO_SETTINGS = "QLoad(2), QConv(2, 2), QMerge(2), QDense(bunching=False)"
BELENOS = load_hardware("belenos")


def plan(model, x, *options, gradient=False):
    return VirtualChip("belenos", *options, gradient="shift").plan(model, x, gradient)


def test_a_plan_by_hand():
    model = seeded((8, 8), 10)
    found = plan(model, images(model, 3), "probed", 136_000)
    shots = np.ceil(2 * 1.955 / 0.045 * (1000 + 3 * 1000**0.5))
    assert (found.images, found.settings, found.samples, found.shots) == (3, 136, 136_000, 136 * shots)
    assert found.jobs == 7
    assert found.seconds == pytest.approx(7 * 8 + 136 * (12.5 + shots / (4.94e6 * 0.045 * 1.955)))
    assert found.credits == pytest.approx(7 * (1 + shots / 1e6))
    assert str(found).startswith("7 jobs, about 0.5 hours on the chip and 7.7 credits (unofficial): 136 settings")
    assert "<th>Jobs</th><td>7</td>" in found._repr_html_()
    assert found + found == found * 2


def test_time_grows_with_the_shots():
    model = seeded((8, 8), 10)
    found = plan(model, images(model), "probed", 10**11)
    assert found.shots / BELENOS.shots_per_second < found.seconds < 300 * found.jobs < 1.2 * found.seconds


def test_two_hundred_images_of_two_settings_are_23_jobs():
    for side, lowering in [(12, "routed"), (24, "folded")]:
        model = seeded((side, side), 10, TWO_SETTINGS)
        found = plan(model, images(model, 200), lowering, 25_000)
        assert (found.settings, found.jobs) == (400, 23)  # At 13.75 s per setting, a job holds 9 images.


@given(
    groups=st.lists(st.lists(st.integers(1, 4 * 10**7), min_size=1, max_size=6), min_size=1, max_size=20),
    together=st.booleans(),
)
def test_jobs_hold_every_setting_fit_their_time_and_keep_an_image_whole(groups, together):
    shots, labels = np.concatenate(groups), np.repeat(np.arange(len(groups)), [len(group) for group in groups])
    jobs = Packing(BELENOS, 50).jobs(shots, labels if together else None)
    assert np.concatenate([np.arange(len(shots))[job] for job in jobs]).tolist() == list(range(len(shots)))
    assert max(8 + BELENOS.seconds(shots[job]).sum() for job in jobs) < 280
    for job in jobs[1:] if together else ():
        if labels[job.start] == labels[job.start - 1]:
            assert BELENOS.seconds(shots[labels == labels[job.start]]).sum() > 269


@given(
    runs=st.lists(st.tuples(st.integers(1, 90), st.integers(0, 10**6)), min_size=1, max_size=9), together=st.booleans()
)
def test_counting_runs_is_packing_their_settings(runs, together):
    (settings, shots), packing = np.array(runs).T, Packing(BELENOS, 50)
    labels = np.repeat(np.arange(len(runs)), settings) if together else None
    counted, packed = packing.count(settings, shots, together), packing.price(np.repeat(shots, settings), labels)
    assert (counted.jobs, counted.seconds) == (packed.jobs, pytest.approx(packed.seconds))


@pytest.mark.parametrize(("stages", "gradient"), [(None, False), (None, True), (TWO_SETTINGS, True)])
def test_a_counted_plan_is_close_above_one_that_is_built(stages, gradient, monkeypatch):
    model = seeded((4, 4), 2, stages)
    x = images(model, 3)
    built = plan(model, x, "routed", 20_000, gradient=gradient)
    monkeypatch.setattr("qcnn_photonic.backends.chip._JOBS_PRICED_EXACTLY", 0)
    counted = plan(model, x, "routed", 20_000, gradient=gradient)
    assert (counted.settings, counted.samples) == (built.settings, built.samples)
    assert built.shots <= counted.shots < 1.1 * built.shots
    assert counted.jobs == pytest.approx(built.jobs, rel=0.03)


def test_a_plan_needs_no_settings_built():
    model = seeded((28, 28), 10)
    found = VirtualChip("ideal", "routed", 10**7).plan(model, torch.eye(28).expand(2000, 1, 28, 28))
    assert found.settings > 2000 * 150_000
    assert found.samples == 2000 * 10**7


def test_a_job_too_short_for_one_setting_is_refused():
    with pytest.raises(HardwareError, match="over 22 s on belenos, and the limit is 10 s"):
        Packing(BELENOS, 50, 10)
    assert len(Packing(Hardware(name="instant", modes=4), 96).jobs(np.ones(301))) == 3
