import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from river import checks, compose

from robustcast._utils.errors import InputError
from robustcast.estimators.river import AnchorRegressor
from tests.anchor.reference import confounded, dummies, textbook

X, y, level = confounded(n=1500, levels=30)


def learn(model, X, y, labels):
    for row, target, label in zip(X.tolist(), y, labels, strict=True):
        model.learn_one(dict(enumerate(row)), target, anchor=label)
    return model


def test_rivers_checks():
    checks.check_estimator(AnchorRegressor())


@pytest.mark.parametrize("gamma", [0, 1, 5, 1000])
@pytest.mark.parametrize("alpha", [0, 0.2])
def test_rows_with_changing_features_equal_the_batch_fit(gamma, alpha):
    rng = np.random.default_rng(0)
    present = (rng.random(X.shape) < 0.8) & (np.arange(1500)[:, None] >= [0, 1, 50, 700])
    weights, model = rng.integers(0, 4, 1500) / 2, AnchorRegressor(gamma, alpha)
    for row in range(1500):
        x = {int(j): X[row, j] for j in rng.permutation(np.flatnonzero(present[row]))}
        model.learn_one(x, y[row], f"day {level[row]}", weights[row])
        if row % 400 == 0:
            model = pickle.loads(pickle.dumps(model))
            model.predict_one({0: 1e9, "unseen": 1})
    expected = textbook(X * present, y, dummies(level), gamma, alpha, weights)
    assert_allclose([model.weights[j] for j in range(4)], expected, atol=1e-9)
    assert model.intercept == pytest.approx(np.average(y - X * present @ expected, weights=weights))


@pytest.mark.parametrize("library", [pd, pl])
def test_frames_equal_rows(library):
    frame, model = library.DataFrame(dict(zip("abcd", X.T, strict=True))), AnchorRegressor(np.inf)
    model.learn_many(frame[:700], library.Series(y[:700]), library.Series(level[:700]))
    for label in range(30):
        rows = 700 + np.flatnonzero(level[700:] == label)
        model.learn_many(
            library.DataFrame(dict(zip("dcba", X[rows].T[::-1], strict=True))), y[rows], label
        )
    by_row = learn(AnchorRegressor(np.inf), X, y, level)
    predicted = model.predict_many(frame)
    assert isinstance(predicted, library.Series)
    assert_allclose(predicted.to_numpy(), [by_row.predict_one(dict(enumerate(x))) for x in X])


@pytest.mark.parametrize("changed", [X + 1e9, np.c_[X, X[:, 0]], np.c_[X, np.full(1500, 0.1)]])
def test_offsets_duplicates_and_constants_change_no_prediction(changed):
    expected = learn(AnchorRegressor(), X, y, level).predict_one(dict(enumerate(X[0])))
    model = learn(AnchorRegressor(), changed, y, level)
    assert model.predict_one(dict(enumerate(changed[0]))) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (({0: np.nan}, 1), "0 is nan"),
        (({"new": None}, 1), "'new' is None"),
        (({0: "text"}, 1), "'text'"),
        (({0: 1}, np.inf), "'y' is inf"),
        (({0: 1}, 1, np.nan), "anchor is nan"),
        (({0: 1}, 1, [0.5, 1]), "one label"),
        (({0: 1}, 1, 0, -1), "weight"),
    ],
)
def test_a_bad_row_is_refused_and_leaves_no_trace(row, message):
    model = learn(AnchorRegressor(), X[:50], y[:50], level[:50])
    model.predict_one({})
    before = pickle.dumps(model)
    with pytest.raises(InputError, match=message):
        model.learn_one(*row)
    with pytest.raises(InputError, match="'a' has NaN in row 1"):
        model.learn_many(pd.DataFrame({"a": [1, np.nan]}), [1, 2])
    with pytest.raises(InputError, match="nan"):
        model.predict_one({0: np.nan})
    assert pickle.dumps(model) == before


def test_early_predictions_are_no_worse_than_the_targets_spread():
    for seed in range(10):
        X, y, level = confounded(seed, n=60, p=20)
        model, errors = AnchorRegressor(), []
        for row, target, label in zip(X, y, level, strict=True):
            errors.append(target - model.predict_one(x := dict(enumerate(row))))
            model.learn_one(x, target, label)
        assert np.mean(np.square(errors[5:])) < 1.5 * y.var()


def test_a_pipeline_passes_the_anchor_on():
    pipeline = learn(compose.Select(0, 1, 2, 3) | AnchorRegressor(), X, y, level)
    weights = pipeline["AnchorRegressor"].weights
    assert_allclose([weights[j] for j in range(4)], textbook(X, y, dummies(level), 5))
