import lightgbm
import numpy as np
import pytest
import sklearn
from numpy.testing import assert_allclose
from sklearn.ensemble import RandomForestRegressor
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from robustcast.core.anchor import gamma_for_quantile
from robustcast.estimators.boosting import AnchorBoosting
from robustcast.estimators.cross_validation import AnchorRegressionCV
from robustcast.estimators.forest import AnchorForest
from robustcast.estimators.linear import AnchorRegression
from tests.anchor.reference import confounded, dummies, split, textbook, transformed


@pytest.mark.filterwarnings("ignore:Without an anchor", "ignore:Skipping check")
@pytest.mark.parametrize(
    "model",
    [
        AnchorRegression(),
        AnchorRegression(alpha=0.01),
        AnchorRegressionCV(),
        AnchorForest(n_estimators=3),
        AnchorBoosting(n_estimators=25, n_jobs=1),
    ],
    ids=repr,
)
def test_scikit_learns_checks(model):
    check_estimator(model)


def test_the_anchor_travels_through_pipelines_and_searches():
    X, y, level = confounded()
    expected = AnchorRegression().fit(X, y, level).predict(X)
    pipeline = make_pipeline(StandardScaler(), AnchorRegression())
    assert_allclose(pipeline.fit(X, y, anchorregression__anchor=level).predict(X), expected)
    with sklearn.config_context(enable_metadata_routing=True):
        search = GridSearchCV(pipeline, {"anchorregression__gamma": [5]}, error_score="raise")
        assert_allclose(search.fit(X, y, anchor=level).predict(X), expected)


@pytest.mark.parametrize("p", [4, 150])
@pytest.mark.parametrize("folds", ["blocked", "forward", "environment"])
def test_cross_validation_equals_refitting_by_hand(folds, p):
    X, y, day = confounded(n=120, p=p, levels=12)
    city, weights, gammas = np.arange(120) % 3, np.linspace(1, 2, 120), [0, 1, 6]
    model = AnchorRegressionCV(gammas, 0.8, folds, 4, alpha=0.2, l1_ratio=0)
    model.fit(X, y, {"city": city, "day": day}, weights)

    span, fold = np.c_[dummies(city), dummies(day)], city if folds == "environment" else day // 3
    squares = np.full((120, 3), np.nan)
    for held in range(folds == "forward", fold.max() + 1):
        train, test = fold < held if folds == "forward" else fold != held, fold == held
        for column, gamma in enumerate(gammas):
            coef = textbook(X[train], y[train], span[train], gamma, 0.2, weights[train])
            residual = y - X @ coef
            squares[test, column] = (
                residual[test] - np.average(residual[train], 0, weights[train])
            ) ** 2
    cell = dummies(city * 12 + day).T * weights
    risks = [np.average(squares[w > 0], 0, w[w > 0]) for w in cell]
    assert_allclose(model.risks_, np.nanquantile(risks, 0.8, axis=0))
    assert model.gamma_ == gammas[model.risks_.argmin()]
    assert_allclose(model.coef_, textbook(X, y, span, model.gamma_, 0.2, weights), atol=1e-9)


@pytest.mark.parametrize("numeric", [False, True])
def test_a_higher_quantile_chooses_a_larger_gamma(numeric):
    rng = np.random.default_rng(0)
    level = np.repeat(np.arange(600), 100)
    shift, hidden = rng.normal(size=600)[level], rng.normal(size=60_000)
    x = shift + hidden + rng.normal(size=60_000)
    y, anchor = x + 3 * hidden + rng.normal(size=60_000), shift[:, None] if numeric else level
    for quantile in (0.4, 0.95):
        model = AnchorRegressionCV(quantile=quantile).fit(x[:, None], y, anchor)
        assert 0.3 < model.gamma_ / gamma_for_quantile(quantile) < 3


def test_cross_validation_keeps_least_squares_when_gamma_changes_nothing():
    X, _, level = confounded()
    assert AnchorRegressionCV().fit(X, X @ [1, 2, 3, 4] + 5, level).gamma_ == 1


def test_the_forest_is_a_forest_on_the_transformed_data():
    X, y, level = confounded()
    settings = {"n_estimators": 5, "min_samples_leaf": 30, "random_state": 0}
    design, target = (part * np.sqrt(300) for part in transformed(X, y, dummies(level), 4))
    theirs = RandomForestRegressor(**settings).fit(design, target)
    ours = AnchorForest(4, **settings).fit(X, y, level)
    assert_allclose(ours.predict(X), theirs.predict(X - X.mean(axis=0)) + y.mean())


def test_boosting_at_gamma_one_is_lightgbm():
    X, y, level = confounded(n=2000)
    theirs = lightgbm.LGBMRegressor(n_estimators=20, max_depth=5, verbosity=-1, n_jobs=1).fit(X, y)
    ours = AnchorBoosting(1, n_estimators=20, max_depth=5, n_jobs=1).fit(X, y, level)
    assert_allclose(ours.predict(X), theirs.booster_.predict(X), atol=1e-5)


@pytest.mark.parametrize("gamma", [0, 8])
def test_each_tree_takes_the_exact_anchor_fit_on_its_leaves(gamma):
    X, y, day = confounded(n=600)
    city, number, weights = np.arange(600) % 3, X[:, 1] ** 2, np.linspace(0.5, 2, 600)
    anchor, span = {"d": day, "c": city, "n": number}, np.c_[dummies(day), dummies(city), number]
    before = np.full(600, np.average(y, weights=weights))
    for trees in (1, 2, 3):
        model = AnchorBoosting(gamma, n_estimators=trees, learning_rate=0.5, n_jobs=1)
        after = model.fit(X, y, anchor, weights).predict(X)
        leaves = dummies((after - before).round(9))
        assert 2 < leaves.shape[1] <= 8
        best = leaves @ textbook(leaves, y - before, span, gamma, weights=weights)
        assert_allclose(after - before, (best - np.average(best, weights=weights)) / 2, atol=1e-8)
        before = after


def test_boosting_trades_plain_loss_for_the_anchors_part():
    X, y, level = confounded(n=3000)
    parts = []
    for gamma in (0.2, 1, 10):
        residual = y - AnchorBoosting(gamma, n_jobs=1).fit(X, y, level).predict(X)
        parts.append([np.sum(part**2) for part in split(residual[:, None], dummies(level))])
    assert parts[0][1] > parts[1][1] > 3 * parts[2][1]
    assert parts[1][0] < parts[2][0]
