import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.stats import chi2
from sklearn.linear_model import ElasticNet

from robustcast.core.anchor import (
    anchor_fit,
    anchor_path,
    gamma_for_quantile,
    mean_squared_error,
)
from robustcast.core.moments import GroupedMoments
from robustcast.estimators.linear import AnchorRegression
from tests.anchor.reference import confounded, dummies, split, textbook, transformed

ORACLES = ["two_env", "four_env", "empty_set", "y_intervened", "hidden", "binary"]


@pytest.mark.parametrize("name", ORACLES)
def test_agrees_with_ivmodels(shared, name):
    data = pd.read_csv(shared / "oracles" / f"{name}.csv")
    oracle = json.loads((shared / "oracles" / f"{name}.json").read_text())["ivmodels"]
    X = data.drop(columns=["env", "y"])
    for case in [*oracle["unpenalised"], oracle["lasso_tight"]]:
        # ivmodels divides the loss by gamma, and misjudges the rank of a full set of dummies.
        model = AnchorRegression(case["gamma"], case["alpha"] * case["gamma"], case["l1_ratio"])
        for anchor in (data.env, dummies(data.env)):
            model.fit(X, data.y, anchor)
            assert_allclose(model.coef_, case["coef"], atol=1e-9)
            assert model.intercept_ == pytest.approx(case["intercept"], abs=1e-9)


@pytest.mark.parametrize("seed", range(24))
def test_any_mix_of_anchors_weights_and_shapes_matches_the_textbook(seed):
    rng = np.random.default_rng(seed)
    X, y, day = confounded(seed, n=60, p=[1, 5, 90][seed % 3])
    city, number = rng.choice(list("abc"), 60), X[:, 0] + rng.normal(size=60)
    anchor, span = [
        (day, dummies(day)),
        (np.c_[number, day], np.c_[number, day]),
        ({"city": city, "day": day, "week": day // 4}, np.c_[dummies(city), dummies(day)]),
        (
            {"c": city, "d": day, "n": number, "m": day / 2},
            np.c_[dummies(city), dummies(day), number],
        ),
    ][seed % 4]
    weights, ridge = rng.choice([None, 1]) and rng.exponential(size=60), rng.choice([0, 0.3])
    ridge = 0.3 if X.shape[1] > 60 else ridge
    model = AnchorRegression(7, ridge, l1_ratio=0).fit(X, y, anchor, weights)
    assert_allclose(model.coef_, textbook(X, y, span, 7, ridge, weights), atol=1e-8)
    assert np.average(y - model.predict(X), weights=weights) == pytest.approx(0, abs=1e-9)
    path = model.path([0, 0.5, 1, 300])
    for gamma, coef in zip(path.gammas, path.coefs, strict=True):
        assert_allclose(coef, textbook(X, y, span, gamma, ridge, weights), atol=1e-8)


def test_the_ends_of_the_path_are_fixed_effects_and_two_stage_least_squares():
    X, y, level = confounded()
    Z = dummies(level)
    path = AnchorRegression().fit(X, y, level).path([0, 1, np.inf])
    for coef, design in zip(
        path.coefs,
        [np.c_[X, Z], np.c_[X, y**0], np.c_[Z @ np.linalg.lstsq(Z, X)[0], y**0]],
        strict=True,
    ):
        assert_allclose(coef, np.linalg.lstsq(design, y)[0][:4], atol=1e-10)


@pytest.mark.parametrize("p", [5, 80])
@pytest.mark.parametrize("penalty", [{"alpha": 0.1, "l1_ratio": r} for r in (0, 0.5, 1)] + [{}])
def test_infinity_is_the_limit_when_the_anchor_identifies_too_little(p, penalty):
    X, y, level = confounded(n=60, p=p, levels=3)
    path = AnchorRegression(**penalty).fit(X, y, level).path([1e6, np.inf])
    assert_allclose(*path.coefs, atol=1e-4)
    assert_allclose(dummies(level).T @ (y - path[1].predict(X)), 0, atol=1e-6)


def test_no_penalty_moves_an_identified_fit_at_infinity():
    X, y, level = confounded()
    X *= [1e-3, 1, 1e3, 1]
    free, penalised = (AnchorRegression(np.inf, alpha).fit(X, y, level) for alpha in (0, 1000))
    assert_allclose(penalised.coef_, free.coef_, rtol=1e-6)


def test_zero_is_the_limit_when_a_column_is_constant_within_levels():
    X, y, level = confounded()
    X[:, 1] = 1.7e9 + 86400.1 * level
    path = AnchorRegression().fit(X, y, level).path([0])
    X[:, 1] -= 1.7e9
    assert_allclose(path.coefs[0], textbook(X, y, dummies(level), 1e-8), rtol=1e-5)


@pytest.mark.parametrize("gamma", [0, 1, 4, np.inf])
def test_one_cholesky_equals_the_path_with_a_ridge_for_each_column(gamma):
    X, y, level = confounded(p=6)
    X[:, 1], X[:, 2], X[:, 3] = 7.7, X[:, 0], level
    groups = GroupedMoments.from_rows(np.c_[X, y], level)
    total, between = groups.pooled(), groups.between()
    for ridge in (0.0, np.array([0.1, 0, 2, 0.5, 0, 0.01])):
        fit = anchor_fit(total, between, gamma, ridge)
        assert_allclose(fit.coef, anchor_path(total, between, [gamma], ridge).coefs[0], atol=1e-9)
        near = textbook(X, y, dummies(level), np.clip(gamma, 1e-9, 1e9), ridge)
        assert_allclose(fit.coef, near, atol=1e-5)
        risk = mean_squared_error(groups[2], fit.coef, fit.intercept)
        assert risk == pytest.approx(np.mean((y - fit.predict(X))[level == 2] ** 2))


@pytest.mark.parametrize("seed", range(40))
def test_the_elastic_net_meets_its_optimality_conditions(seed):
    rng = np.random.default_rng(seed)
    X, y, level = confounded(seed, n=50, p=rng.choice([6, 49, 200]))
    X *= 10 ** rng.uniform(-1, 1, X.shape[1])
    X[:, 1], X[:, 2], X[:, 3] = X[:, 0], 4.2, level
    gamma, alpha, ratio = rng.choice([0, 1, 5, 1e3]), 10 ** rng.uniform(-3, 0), rng.choice([0.5, 1])
    weights = rng.exponential(size=50)
    coef = AnchorRegression(gamma, alpha, ratio).fit(X, y, level, weights).coef_
    design, target = transformed(X, y, dummies(level), gamma, weights)
    pull = (design.T @ (target - design @ coef) - alpha * (1 - ratio) * coef) / (alpha * ratio)
    assert np.abs(pull).max() < 1.002
    assert_allclose(pull[coef != 0], np.sign(coef[coef != 0]), atol=2e-3)


def test_the_penalty_is_on_scikit_learns_scale():
    X, y, _ = confounded()
    theirs = ElasticNet(0.3, l1_ratio=0.6, tol=1e-12).fit(X, y)
    assert_allclose(AnchorRegression(1, 0.3, 0.6).fit(X, y).coef_, theirs.coef_, atol=1e-8)


@pytest.mark.parametrize("seed", range(6))
def test_batches_in_any_cut_equal_one_fit(seed):
    rng = np.random.default_rng(seed)
    X, y, day = confounded(seed, n=9000)
    anchor = pd.DataFrame({"day": day, "city": rng.choice(list("abc"), 9000), "n": X[:, 0] ** 2})
    weights = rng.exponential(size=9000)
    whole, pieces = (AnchorRegression(3, alpha=0.01 * (seed % 2)) for _ in range(2))
    whole.fit(X, y, anchor, weights)
    for rows in np.split(np.arange(9000), [1, 3, *np.sort(rng.integers(4, 9000, 3))]):
        pieces.partial_fit(X[rows], y[rows], anchor.iloc[rows], weights[rows])
    assert_allclose(pieces.predict(X), whole.predict(X), atol=1e-8)


def test_a_wide_fit_keeps_its_own_copy_and_can_be_continued():
    X, y, level = confounded(n=80, p=30, levels=3)
    first = X[:20].copy()
    model = AnchorRegression().fit(first, y[:20], level[:20])
    first[:] = 0
    model.partial_fit(X[20:], y[20:], level[20:])
    assert_allclose(model.coef_, textbook(X, y, dummies(level), 5), atol=1e-9)


def structural(rng, shift):
    """The anchor moves the input and the hidden confounder."""
    hidden = 0.5 * shift + rng.normal(size=len(shift))
    x = shift + hidden + rng.normal(size=len(shift))
    return x[:, None], x + 2 * hidden + rng.normal(size=len(shift))


def test_worst_case_risk_is_the_risk_under_the_strongest_shift_and_gamma_minimises_it():
    rng = np.random.default_rng(0)
    anchor = rng.normal(size=(100_000, 1))
    X, y = structural(rng, anchor[:, 0])
    strength = 9
    shifted = [structural(rng, np.full(100_000, v)) for v in np.linspace(-3, 3, 5)]
    worst = {}
    for gamma in (0, 1, strength, np.inf):
        model = AnchorRegression(gamma).fit(X, y, anchor)
        worst[gamma] = max(np.mean((b - model.predict(a)) ** 2) for a, b in shifted)
        assert model.worst_case_risk(X, y, anchor, strength) == pytest.approx(
            worst[gamma], rel=0.04
        )
    assert worst[strength] < 0.9 * worst[0]
    assert worst[strength] <= min(worst.values()) * 1.005


def test_a_risk_quantile_is_the_worst_case_risk_at_its_gamma():
    rng = np.random.default_rng(0)
    level = np.repeat(np.arange(4000), 200)
    X, y = structural(rng, rng.normal(size=4000)[level])
    model = AnchorRegression(1).fit(X, X[:, 0] - X[:, 0].mean() + y.mean())
    risks = list(model.conditional_risk(X, y, level).values())
    for quantile in (0.5, 0.9, 0.95):
        gamma = gamma_for_quantile(quantile)
        assert gamma == pytest.approx(chi2.ppf(quantile, 1))
        worst = model.worst_case_risk(X, y, level, gamma)
        assert np.quantile(risks, quantile) == pytest.approx(worst, rel=0.06)


def test_risks_on_other_rows_match_the_textbook():
    X, y, day = confounded()
    city, weights = np.where(X[:, 0] > 0, "b", "a"), np.linspace(0, 2, 300)
    model = AnchorRegression().fit(X[:100], y[:100], day[:100])
    residual = y - model.predict(X)
    inside = split(residual[:, None], dummies(day), weights)[1]
    expected = np.average(residual**2, weights=weights) + 3 * np.sum(inside**2)
    assert model.worst_case_risk(X, y, day, 4, weights) == pytest.approx(expected)
    assert model.worst_case_risk(X, y, day, np.inf) == np.inf
    by_cell = pd.Series(residual**2).groupby([city, day]).mean().to_dict()
    assert model.conditional_risk(X, y, {"city": city, "day": day}) == pytest.approx(by_cell)
