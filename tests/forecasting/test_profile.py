"""Seasonal profiles equal their definition, whichever way their sums are grouped."""

import numpy as np
import pytest

from robustcast.forecasting.data.filters import profile
from robustcast.forecasting.data.queries import Queries


def by_definition(values, earlier, target, origin):
    period, chain = earlier[target], []
    while period > 0:
        chain += [period] * int(period < origin)
        period = earlier[period]
    chain = np.array(chain[:5], int)
    counted = np.isfinite(values[chain])
    weights = counted * 0.5 ** (np.arange(len(chain))[:, None] / 2)
    with np.errstate(invalid="ignore"):
        return np.nansum(weights * values[chain], axis=0) / weights.sum(axis=0)


@pytest.mark.parametrize("width", [1, 3, 600])
def test_profiles_through_gaps_and_clock_changes(width):
    random, each = np.random.default_rng(width), np.arange(300)
    values = np.where(random.random((300, width)) < 0.1, np.nan, random.normal(size=(300, width)))
    # One day is an hour short, and a later one an hour long.
    earlier = np.maximum(each - 24 + (each // 24 == 4) - (each // 24 == 8), 0)
    queries = Queries(each, each, 60) + Queries.from_origins(np.array([100, 200]), 60)
    queries += Queries(np.repeat(each[60::7], 2), np.repeat(each[60::7], 2) - 30, 60)
    expected = [
        by_definition(values, earlier, *row)
        for row in zip(queries.targets, queries.origins, strict=True)
    ]
    np.testing.assert_allclose(profile(values, earlier, queries, 2, 5), expected)
