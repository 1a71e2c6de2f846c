import numpy as np
import pytest
from scipy import stats

from qcnn_photonic.studies.paired import paired_interval

REPEATS = 200


def intervals(effect, images, fixed, run_spread=0.0):
    """Two models on images of differing difficulty for each. The variant's true accuracy is `effect` higher."""
    rng, found = np.random.default_rng(0), []
    names = [np.arange(images) + (0 if fixed else run * images) for run in range(5)]
    for _ in range(REPEATS):
        luck, gains = rng.normal(size=(2, 5 * images)) + rng.normal(size=5 * images) * 3, []
        for own in names:
            shift = rng.normal(size=(2, 1)) * run_spread
            difficulty = stats.norm.cdf((luck[:, own] + rng.normal(size=(2, images)) / 2) / 10.25**0.5)
            right = difficulty < np.array([[0.9], [0.9 + effect]]) + shift
            gains.append(right[1].astype(int) - right[0])
        found.append(paired_interval(gains, names, 0 if fixed else 0.25))
    return np.transpose(found)


@pytest.mark.parametrize("fixed", [False, True])
@pytest.mark.parametrize("run_spread", [0, 0.02])
def test_the_interval_covers_zero_where_only_chance_differs(fixed, run_spread):
    _, low, high = intervals(0, 300, fixed, run_spread)
    assert np.mean((low < 0) & (high > 0)) >= 0.9  # Three standard errors below 95%.


@pytest.mark.parametrize(("fixed", "images"), [(False, 360), (True, 2000)])
def test_five_runs_find_three_points(fixed, images):
    mean, low, _ = intervals(0.03, images, fixed)
    assert mean.mean() == pytest.approx(0.03, abs=0.002)
    assert np.mean(low > 0) >= 0.9


def test_repeating_one_test_set_adds_no_evidence():
    gains = np.repeat([1, -1, 0], [60, 40, 900])
    wald = 1.96 * np.sqrt((0.1 - 0.02**2) / 1000)  # The textbook interval for two paired proportions.
    for runs in (2, 50):
        found = paired_interval([gains] * runs, [np.arange(1000)] * runs, 0)
        assert found == pytest.approx((0.02, 0.02 - wald, 0.02 + wald), abs=3e-4)


def test_where_only_the_runs_differ_it_is_nadeau_and_bengios():
    means = np.array([0.1, 0.2, 0.3, 0.4, 0.5])
    gains = [(np.arange(10_000) < mean * 10_000).astype(int) for mean in means]
    mean, low, _ = paired_interval(gains, np.arange(50_000).reshape(5, -1), 0.25)
    assert mean - low == pytest.approx(stats.t.ppf(0.975, 4) * np.sqrt((1 / 5 + 0.25) * means.var(ddof=1)), rel=0.002)


@pytest.mark.parametrize("won", [0, 4])
def test_a_few_disagreements_prove_nothing(won):
    _, low, high = paired_interval([(np.arange(200) < won).astype(int)] * 5, [np.arange(200)] * 5, 0)
    assert low < 0 < high
