"""The forecaster's own boosting, against an exhaustive search and against scikit-learn."""

import numpy as np
import pytest
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.tree import DecisionTreeRegressor

from robustcast.core.boosting import Growth, boost


def test_one_tree_on_few_distinct_values_is_the_exhaustive_one():
    random = np.random.default_rng(0)
    inputs, weights = random.integers(0, 4, (3, 1500)).astype(float), random.uniform(0.5, 2, 1500)
    target = 3 * (inputs[0] > 1) + 2 * inputs[1] * (inputs[2] == 3) + random.normal(size=1500)
    ours = boost(inputs, target, weights, Growth(1, 2, 1, 1, 1, 1)).predict(inputs.T)
    exact = DecisionTreeRegressor(max_depth=2).fit(inputs.T, target, weights).predict(inputs.T)
    assert ours == pytest.approx(exact, abs=0.05)


def test_many_trees_predict_as_well_as_scikit_learns():
    random = np.random.default_rng(0)
    inputs = random.normal(size=(4, 6000))
    target = np.sin(2 * inputs[0]) + inputs[1] * (inputs[2] > 0) + random.normal(0, 0.5, 6000)
    ours = boost(inputs[:, :4000], target[:4000], np.ones(4000), Growth(60, 5, 0.12, 20, 0.8, 1))
    theirs = HistGradientBoostingRegressor(max_iter=60, max_depth=5, learning_rate=0.12)
    theirs.fit(inputs.T[:4000], target[:4000])
    errors = [
        np.mean((each.predict(inputs.T[4000:]) - target[4000:]) ** 2) for each in (ours, theirs)
    ]
    assert errors[0] < 1.1 * errors[1]
