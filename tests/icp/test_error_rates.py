"""Levels, power and coverage, by seeded simulation."""

import numpy as np
import pytest
from scipy import special

from robustcast.estimators.causes import hidden_icp, icp, sequential_icp
from simulations.causes import autoregressive, draw_noise, two_causes


def least_coverage(runs):
    """1 − 2 alpha is tight here, as only the true set is accepted: allow for simulation error."""
    return 0.9 - 2.33 * (0.09 / runs) ** 0.5


def rates(draw, runs, **options):
    """The shares of runs that reject the true set, find both causes, and cover every effect."""
    rng, outcomes = np.random.default_rng(0), []
    for _ in range(runs):
        found = icp(*draw(rng), **options)
        ends = (found.intervals or {}).values()
        covered = bool(ends) and all(
            low <= effect <= high for (low, high), effect in zip(ends, (1, -0.8, 0), strict=True)
        )
        outcomes.append(((0, 1) not in found.accepted_sets, found.causes == [0, 1], covered))
    return np.mean(outcomes, axis=0)


@pytest.mark.parametrize("noise", ["Gaussian", "t(5)", "AR(1) 0.8", "skewed"])
def test_the_default_holds_its_level_and_finds_the_causes(noise):
    wrong, found, covered = rates(lambda rng: two_causes(rng, 300, 3, 3, noise), 200)
    assert wrong <= 0.08
    assert found >= 0.9
    assert covered >= least_coverage(200)


@pytest.mark.parametrize("noise", ["t(5)", "AR(1) 0.8"])
def test_chow_loses_its_level_on_the_same_data(noise):
    assert rates(lambda rng: two_causes(rng, 300, 3, 3, noise), 100, test="chow")[0] > 0.2


@pytest.mark.parametrize(
    ("test", "noise"),
    [
        ("chow", "Gaussian"),
        ("residual", "Gaussian"),
        ("ks", "skewed"),
        ("ranks", "t(5)"),
        ("score", "AR(1) 0.8"),
    ],
)
def test_each_test_holds_its_level_under_its_own_assumptions(test, noise):
    wrong, found, covered = rates(lambda rng: two_causes(rng, 200, 3, 3, noise), 200, test=test)
    assert wrong <= 0.08
    assert found >= 0.85
    assert covered >= least_coverage(200)


@pytest.mark.parametrize(
    ("sizes", "noise"),
    [
        ([50] * 12, "AR(1) 0.8"),
        ([24] * 15, "AR(1) 0.8"),
        ([12] * 30, "AR(1) 0.8"),
        ([7] * 40, "AR(1) 0.8"),
        ([12] * 20, "t(5)"),
        ([1000, 60], "AR(1) 0.8"),
    ],
)
def test_the_default_holds_its_level_in_short_environments(sizes, noise):
    rng, env = np.random.default_rng(0), np.repeat(np.arange(len(sizes)), sizes)
    wrong = 0
    for _ in range(100):
        x = autoregressive(rng.normal(size=(len(env), 2)), 0.8) + (env == 1)[:, None]
        found = icp(x, x.sum(axis=1) + draw_noise(rng, noise, len(env)), env)
        assert found.status != "too_little_data"
        wrong += (0, 1) not in found.accepted_sets
    assert wrong <= 8


def test_forty_variables_with_dependent_noise_are_decided_without_screening():
    rng = np.random.default_rng(0)
    found = [icp(*two_causes(rng, 400, 3, 40, "AR(1) 0.8"), budget=2000) for _ in range(10)]
    assert all(each.screened is None and set(each.causes) <= {0, 1} for each in found)
    assert sum(each.causes == [0, 1] and not each.undecided for each in found) >= 9


def test_a_precise_effect_of_the_target_does_not_hide_dependent_noise():
    def draw(rng):
        x, y, env = two_causes(rng, 300, 3, 3, "AR(1) 0.8")
        x[:, 2] = y + env + 0.1 * rng.normal(size=len(y))
        return x, y, env

    assert rates(draw, 150)[0] <= 0.08


def test_persistent_causes_do_not_cost_the_power_of_independent_noise():
    def draw(rng):
        x, y, env = two_causes(rng, 250, 3, 3, persistence=0.8)
        x[:, 2] = y + env + rng.normal(size=len(y))
        return x, y, env

    assert rates(draw, 150)[1] >= 0.9


@pytest.mark.parametrize(
    ("correlation", "test"), [(0, "likelihood-ratio"), (0.9, "logistic-block")]
)
def test_a_binary_target_keeps_its_level(correlation, test):
    def draw(rng):
        x, _, env = two_causes(rng, 800, 3, 3)
        luck = special.ndtr(autoregressive(rng.normal(size=len(x)), correlation))
        y = luck < special.expit(x[:, 0] - 0.8 * x[:, 1])
        x[:, 2] = y + env + rng.normal(size=len(y))
        return x, y, env

    wrong, found, covered = rates(draw, 100)
    assert icp(*draw(np.random.default_rng(1))).test == test
    assert wrong <= 0.08
    assert found >= 0.5
    assert covered >= least_coverage(100)


def test_the_causal_dantzig_sees_through_a_confounder_at_any_offset():
    rng, covered, found_it = np.random.default_rng(0), 0, 0
    env = np.repeat([0, 1], 500)
    for _ in range(200):
        hidden, pushes = rng.normal(size=1000), (rng.normal(1, 2, (1000, 2)) * env[:, None]).T
        cause = hidden + pushes[0] + rng.normal(size=1000)
        y = cause + 2 * hidden + rng.normal(size=1000)
        x = np.column_stack([cause, y + pushes[1] + rng.normal(size=1000)])
        found = hidden_icp(x, y, env)
        covered += all(a <= 1 - name <= b for name, (a, b) in found.intervals.items())
        found_it += found.causes == [0]
    assert min(covered, found_it) >= 185
    assert hidden_icp(x + 1e9, y - 1e9, 1 - env).effects == pytest.approx(found.effects, abs=1e-5)
    assert icp(x, y, env).rejected


def test_a_single_series_needs_its_lags():
    rng, found, rejected = np.random.default_rng(0), 0, 0
    for _ in range(60):
        cause = rng.normal(size=900) * np.repeat([1, 2, 1], 300) + np.repeat([0, 0, 2], 300)
        y = autoregressive(cause + draw_noise(rng, "t(5)", 900), 0.7)
        x = np.column_stack([cause, y + rng.normal(size=900) * np.repeat([1, 1, 3], 300)])
        found += sequential_icp(x, y).causes == [0]
        rejected += sequential_icp(x, y, lags=0, segments=[300, 600]).rejected
    assert found >= 54
    assert rejected >= 54
