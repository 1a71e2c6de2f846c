from itertools import pairwise

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from networks import images, seeded

from qcnn_photonic.backends import Hardware, VirtualChip, load_hardware
from qcnn_photonic.chip.circuit import Sweep
from qcnn_photonic.chip.cost import Pricing
from qcnn_photonic.errors import HardwareError
from qcnn_photonic.lowerings import fitted_circuit

TWO_SETTINGS = "QLoad(2), QConv(2, 2), QMerge(2), QDense(bunching=False)"
BELENOS = load_hardware("belenos")
CIRCUIT = fitted_circuit(seeded((4, 4), 2).program, BELENOS, "probed")


def sweep(samples, together=None):
    return Sweep(CIRCUIT, np.zeros((len(samples), 0)), None, np.array(samples), together)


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
    assert "<tr><td>7</td><td>0.50</td><td>7.7</td><td>probed</td><td>3</td>" in found._repr_html_()
    assert found + found == found * 2
    narrow = plan(small := seeded((4, 4), 2), images(small), "probed", 136_000)
    assert narrow.modes < (narrow + found).modes == (found + narrow).modes == found.modes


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
    groups=st.lists(st.lists(st.integers(1, 3 * 10**6), min_size=1, max_size=6), min_size=1, max_size=20),
    together=st.booleans(),
)
def test_jobs_hold_every_setting_fit_their_time_and_keep_an_image_whole(groups, together):
    samples, labels = np.concatenate(groups), np.repeat(np.arange(len(groups)), [len(group) for group in groups])
    jobs = Pricing("probed", CIRCUIT, BELENOS).jobs(sweep(samples, labels if together else None))
    rows, parts, shots = map(np.concatenate, zip(*jobs, strict=True))
    spare = np.bincount(rows, parts) - samples
    assert (np.diff(rows) >= 0).all()
    assert ((spare >= 0) & (spare < np.bincount(rows))).all()
    assert max(8 + BELENOS.seconds(own).sum() for _, _, own in jobs) < 280
    for (before, *_), (after, *_) in pairwise(jobs) if together else ():
        if labels[after[0]] == labels[before[-1]]:
            assert BELENOS.seconds(shots[labels[rows] == labels[after[0]]]).sum() > 269


@given(settings=st.integers(1, 90), each=st.integers(8, 10**7), count=st.integers(1, 30))
def test_counting_like_images_is_packing_their_settings(settings, each, count):
    pricing = Pricing("probed", CIRCUIT, BELENOS)
    counted = pricing.counted(np.full(count, settings), each * settings, 1)
    packed = pricing.exact([sweep([each] * settings * count, np.arange(count).repeat(settings))])
    assert counted.jobs == packed.jobs
    assert (counted.seconds, counted.credits) == pytest.approx((packed.seconds, packed.credits), rel=1e-4)


def test_counting_unlike_images_is_close_to_packing_them():
    settings, pricing = np.random.default_rng(0).integers(1, 9, 500), Pricing("probed", CIRCUIT, BELENOS)
    packed = pricing.exact([sweep((8400 // settings).repeat(settings), np.arange(500).repeat(settings))])
    assert pricing.counted(settings, 8400, 1).jobs == pytest.approx(packed.jobs, rel=0.05)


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
        Pricing("probed", CIRCUIT, BELENOS, 10).jobs(sweep([8]))


def test_settings_that_take_no_time_fill_a_job_by_their_size():
    instant = Pricing("probed", CIRCUIT, Hardware(name="instant", modes=8))
    most = 15_000 // (len(CIRCUIT.parameters) + 4)
    assert [len(rows) for rows, *_ in instant.jobs(sweep([8] * (2 * most + 1)))] == [most, most, 1]
