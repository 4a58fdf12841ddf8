"""The sequential core, against slow and independent computations."""

import numpy as np
import pytest
from scipy import linalg, stats

from robustcast.core.sequential import cusum
from robustcast.core.sequential.change import ALARM, ChangeTest
from robustcast.core.sequential.reference import Reference, RegressionRows, frozen_errors
from robustcast.core.sequential.running import RunningMean, rolling_quantiles, rolling_sum
from robustcast.core.sequential.whitening import whitened
from robustcast.monitoring import tuning
from tests.monitoring.streams import autoregressive


def test_the_likelihood_ratios_match_scipy():
    student = stats.t(5)
    moved, wider = student.logpdf(0.8), stats.t(5, scale=3).logpdf(2.3)
    assert cusum.student_ratio(2.3, 1.5, 5.0) == pytest.approx(moved - student.logpdf(2.3))
    assert cusum.scale_ratio(2.3, 3.0, 5.0) == pytest.approx(wider - student.logpdf(2.3))
    size = 2 / (1.5 - 1)
    halved, usual = (stats.nbinom.logpmf(3, size, size / (size + mean)) for mean in (1, 2))
    assert cusum.count_ratio(3.0, 2.0, 1.5, np.log(0.5)) == pytest.approx(halved - usual)
    poisson = stats.poisson.logpmf(3, 1) - stats.poisson.logpmf(3, 2)
    assert cusum.count_ratio(3.0, 2.0, 0.8, np.log(0.5)) == pytest.approx(poisson, rel=1e-4)


def test_a_sum_is_the_best_total_over_every_onset():
    ratios = np.random.default_rng(0).normal(-0.1, 1, (60, cusum.ALTERNATIVES))
    ratios[45:, 2] += 1
    tests = np.zeros(1, cusum.CUSUM)
    for row in ratios:
        best = cusum.accumulate(tests[0], row, np.inf)
    totals = ratios[::-1].cumsum(axis=0)
    np.testing.assert_allclose(tests["sums"][0], totals.max(axis=0).clip(0), rtol=1e-5)
    assert (best, tests["ages"][0, best]) == (2, totals[:, 2].argmax() + 1)


@pytest.mark.parametrize("correlation", [0, 0.5])
def test_the_dispersion_is_the_long_run_variance_over_the_plain_one(correlation):
    tests = np.zeros(1, cusum.CUSUM)
    scores = autoregressive(np.random.default_rng(0).normal(size=40_000), correlation)
    for count, score in enumerate(3 * scores, 1):
        cusum.learn_dispersion(tests[0], score, 30.0, 1 / count)
    assert cusum.dispersion(tests[0]) == pytest.approx(
        (1 + correlation) / (1 - correlation), rel=0.15
    )


def test_whitening_through_gaps_is_the_cholesky_transform():
    rows = np.random.default_rng(0).normal(size=(1, 9, 2))
    rows[0, [2, 5, 6], 0] = np.nan
    times = np.flatnonzero(~np.isnan(rows[0, :, 0]))
    covariance = 0.7 ** np.abs(times - times[:, None]) / (1 - 0.7**2)
    expected = linalg.solve_triangular(np.linalg.cholesky(covariance), rows[0, times], lower=True)
    np.testing.assert_allclose(whitened(rows, np.arange(9), np.array([0.7]))[0, times], expected)


def regression_rows(*columns, cycle=7):
    values = np.ascontiguousarray(np.stack(columns).T)
    times, lengths = np.arange(len(values)), np.array([1, cycle])
    return RegressionRows(
        values, np.ones(values.shape[:2]), times, times[:, None] % lengths, lengths
    )


@pytest.mark.parametrize("unit", [1, 1e6])
def test_the_reference_finds_the_slopes_the_profile_and_the_autocorrelation(unit):
    rng = np.random.default_rng(1)
    weekend = 5.0 * (np.arange(1500) % 7 >= 5)
    inputs = rng.normal(size=(2, 1, 1500)) + weekend
    noise = autoregressive(rng.normal(size=(1, 1500)), 0.6)
    target = 40 + 3 * weekend + 2 * inputs[0] - inputs[1] + noise
    rows = regression_rows(unit * target, 0 * target, *inputs / unit)
    found, correlations, slopes = frozen_errors(
        Reference.begin().sized_for(rows),
        rows,
        1200,
        tuning.DAILY._replace(memory=1e6).as_floats(),
        1,
    )
    assert slopes[0] / unit**2 == pytest.approx([2, -1], abs=0.08)
    assert correlations[0] == pytest.approx(0.6, abs=0.08)
    assert (found[0, 1200:, -1] / unit - noise[0, 1200:]).std() < 0.2


def test_the_reference_uses_a_forecast_only_for_what_it_cannot_explain_itself():
    rng = np.random.default_rng(2)
    x, hidden, noise = rng.normal(size=(3, 2, 900))
    hidden[0] = 0
    truth = 2 * x + 5 * hidden
    # The forecast knows the truth, and then leaps. Only the second series has reason to follow.
    rows = regression_rows(truth + noise, truth + 10 * (np.arange(900) >= 800), x)
    rule = tuning.DAILY._replace(memory=1e6, ridge=0.25).as_floats()
    found, *_ = frozen_errors(Reference.begin().sized_for(rows), rows, 800, rule, 1)
    assert found[:, 800:, -1].mean(axis=1) == pytest.approx([0, -10], abs=1.2)


NOISES = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "heavy": lambda rng, shape: rng.standard_t(2.5, shape),
    "skewed": lambda rng, shape: rng.exponential(size=shape),
    "counts": lambda rng, shape: rng.negative_binomial(2, 0.6, shape) * 1.0,
    "dependent": lambda rng, shape: autoregressive(rng.normal(size=shape), 0.8),
}


@pytest.mark.parametrize("noise", NOISES)
def test_false_alarms_stay_within_the_budget(noise):
    rng, shape = np.random.default_rng(3), (150, 700)
    target = NOISES[noise](rng, shape)
    rows = regression_rows(target, 0 * target, *autoregressive(rng.normal(size=(2, *shape)), 0.5))
    # Each series is a stream of its own, with one false alarm in 730 blocks.
    rule = tuning.DAILY._replace(least_pool=np.inf, inflation=0)
    alarms = (ChangeTest().update(rows, 1, rule, 730 / shape[0]).states == ALARM).any(axis=2).sum()
    assert 0 < alarms <= target.size / 730


def test_rolling_figures_match_numpy_through_gaps_and_ties():
    rng = np.random.default_rng(0)
    values = np.round(rng.exponential(size=(4, 340)), 1).astype(np.float32)
    values[rng.random(values.shape) < 0.3] = np.nan
    values[0, :110] = values[1, 120:260] = np.nan
    levels = np.array([0.5, 0.9, 0.99])
    quantiles, sums = (
        rolling_quantiles(values, 90, levels, 12),
        rolling_sum(values, 90, 90),
    )
    for row, step in np.ndindex(sums.shape):
        window = values[row, step + 1 : step + 91]
        window = window[~np.isnan(window)]
        expected = np.quantile(window, levels) if window.size >= 12 else np.nan
        np.testing.assert_allclose(quantiles[:, row, step], expected, rtol=1e-5)
        np.testing.assert_allclose(sums[row, step], window.sum(), rtol=1e-5)


def test_a_running_mean_has_rising_weights_and_skips_gaps():
    values, nan = np.array([[np.nan, 1, 2, np.nan, 6, 7]]), np.nan
    found = RunningMean().update(values, 3, including=True)
    np.testing.assert_allclose(found, [[nan, 1, 5 / 3, nan, 23 / 6, 5.1]])
    by_group = RunningMean().update(values, 3, groups=np.array([[0, 0, 1, 0, 0, 1]]))
    np.testing.assert_allclose(by_group, [[nan, nan, nan, nan, 1, 2]])
