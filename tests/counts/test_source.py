"""The fit of the source's indistinguishability and g2. benchmarks/chip_fit.py has the long runs."""

from dataclasses import replace

import numpy as np
import pytest
from counting_chip import BELENOS, UNKNOWN, CountingChip, changed, count, random_chip
from networks import images, seeded

from qcnn_photonic.backends import Simulator, VirtualChip
from qcnn_photonic.counts.diagnosis import judge_job
from qcnn_photonic.counts.readings import cells_of

DENSE = "QLoad(2), QDense(bunching=False)"


def job_fits(settings, samples, seeds, **source):
    """The fits of one job on healthy meshes, with that source in place of the config's."""
    model = seeded((12, 12), 2, DENSE)
    [sweep] = VirtualChip(BELENOS).prepare(model.final_state(images(model, settings // 2))).sweeps()
    job = replace(sweep, samples=np.full(settings, samples))
    for seed in range(seeds):
        real = changed(random_chip(0.33, seed), **source)
        counts = count(job, cells_of(job.circuit), real, np.random.default_rng(seed))
        yield judge_job(job.circuit, job.values, counts, UNKNOWN.noise, 24)


@pytest.mark.parametrize(("lowering", "side", "stages"), [("routed", 12, DENSE), ("probed", 8, None)])
@pytest.mark.parametrize(
    ("told", "truth"),
    [({}, 0.8), ({}, 0.7), ({"indistinguishability": 0.75}, 0.95), ({"indistinguishability": 1.0, "g2": 0.18}, 0.9)],
)
def test_a_wrong_source_is_corrected(lowering, side, stages, told, truth):
    model, real = seeded((side, side), 10, stages), changed(random_chip(0.16, 0), indistinguishability=truth)
    model.backend = CountingChip(changed(UNKNOWN, **told), lowering, 10**7, 0, real)
    found = model.estimate(x := images(model, 50))
    [fit], model.backend = found.fits, Simulator(found.indistinguishability)
    assert found.indistinguishability == fit.indistinguishability
    assert ((found.probabilities - model.probabilities(x)).abs() < 2 * found.probability_errors).double().mean() > 0.9
    assert (fit.indistinguishability, fit.g2) == (pytest.approx(truth, abs=0.04), pytest.approx(0.01, abs=0.015))
    assert fit.mesh_error == pytest.approx(0.16, rel=0.06)


def test_the_error_is_the_scatter_of_the_fit():
    misses = [
        (fit.indistinguishability - 0.5) / fit.indistinguishability_error
        for fit in job_fits(22, 2000, 24, indistinguishability=0.5)
    ]
    assert 0.55 < np.sqrt(np.mean(np.square(misses))) < 1.45


def test_counts_that_cannot_tell_leave_the_configs_figures():
    [fit] = job_fits(2, 10, 1, indistinguishability=0.6, g2=0.05)
    assert (fit.indistinguishability, fit.g2) == (0.9, 0.01)
    assert fit.indistinguishability_error > 0.2
    assert not fit.has_collapsed(0.9)


@pytest.mark.parametrize(("truth", "collapsed"), [(0.9, False), (0.8, False), (0.57, True), (0.0, True)])
def test_two_jobs_tell_a_collapsed_source_from_a_poor_one(truth, collapsed):
    for fit in job_fits(44, 2000, 3, indistinguishability=truth):
        assert (fit.has_collapsed(0.9), fit.broken) == (collapsed, False)
