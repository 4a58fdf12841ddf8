import numpy as np
import pytest

from robustcast.monitoring.cusum import Cusum, Rule, threshold
from robustcast.monitoring.rolling import WINDOW, Running, rolling_quantiles
from tests.monitoring.streams import autoregressive


@pytest.mark.parametrize("drift", [0.5, 0.75])
@pytest.mark.parametrize("run_length", [200, 5000, 1e6])
def test_the_threshold_gives_the_run_length_of_the_exact_markov_chain(drift, run_length):
    from scipy.stats import norm

    states = 600
    width = float(threshold(np.array(run_length), drift)) / (states - 0.5)
    below = norm.cdf((np.arange(states) - np.arange(states)[:, None] + 0.5) * width + drift)
    moves = np.diff(below, axis=1, prepend=0)
    exact = np.linalg.solve(np.eye(states) - moves, np.ones(states))[0]
    assert exact == pytest.approx(run_length, rel=0.1)


NOISES = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "heavy": lambda rng, shape: rng.standard_t(2.5, shape),
    "skewed": lambda rng, shape: rng.poisson(0.1, shape) * 3.0 - 0.3,
    "dependent": lambda rng, shape: autoregressive(rng.normal(size=shape), 0.5),
    "off centre": lambda rng, shape: rng.normal(2, 1, shape),
}


@pytest.mark.parametrize("noise", NOISES)
@pytest.mark.parametrize("series", [1, 200])
def test_false_alarms_stay_near_the_budget(noise, series):
    channels, blocks = (1000, 1000) if series == 1 else (50, 1000)
    scores = NOISES[noise](np.random.default_rng(1), (channels, series, blocks))
    # Each channel is given one false alarm in 4,000 blocks, as in a default stream.
    active = Cusum().update(scores, scores, Rule(4000 / channels, 0.75, 0, 0.2)).active
    # The monitor spends 70% of its budget here. It also whitens, so little dependence is left.
    margin = 2.2 if noise == "dependent" else 1.4
    alarms = (np.diff(active.astype(int)) > 0).sum()
    assert alarms <= margin * channels * blocks / 4000


def test_scores_that_return_to_zero_raise_no_alarm():
    scores = np.random.default_rng(0).normal(size=(1, 1, 400))
    scores[..., :200] += 3
    rule = Rule(5000, 0.75, 0, 0.2)
    assert not Cusum().update(scores, scores, rule).active.any()
    assert Cusum().update(scores - 3, scores - 3, rule).active[0, 0, 200:210].any()


def test_rolling_quantiles_match_numpy_through_gaps_and_ties():
    rng = np.random.default_rng(0)
    values = np.round(rng.exponential(size=(4, WINDOW + 250)), 1).astype(np.float32)
    values[rng.random(values.shape) < 0.3] = np.nan
    values[0, : WINDOW + 20] = values[1, 120:260] = np.nan
    levels = np.array([0.5, 0.9, 0.99])
    found = rolling_quantiles(values, levels)
    for row, block in np.ndindex(found.shape[1:]):
        window = values[row, block + 1 : block + 1 + WINDOW]
        window = window[~np.isnan(window)]
        expected = np.quantile(window, levels) if window.size >= 12 else np.nan
        np.testing.assert_allclose(found[:, row, block], expected, rtol=1e-5)


def test_a_running_mean_has_rising_weights_and_skips_gaps():
    values = np.array([[np.nan, 1, 2, np.nan, 6, 7]])
    np.testing.assert_allclose(Running(3).after(values), [[np.nan, 1, 5 / 3, 5 / 3, 23 / 6, 5.1]])
    np.testing.assert_allclose(Running(3, least=2).before(values)[0, 2:5], [np.nan, 5 / 3, 5 / 3])
