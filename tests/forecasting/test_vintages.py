"""Origins that share a vintage get the forecasts that their own vintages would give."""

from datetime import timedelta

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import robustcast as rc
from rigs.shops import day
from robustcast.forecasting.evaluation import backtest
from robustcast.forecasting.evaluation.vintages import shared_vintages


def published():
    """Two shops, one of which opens late. One value of each column is revised on its own day."""
    random, rows = np.random.default_rng(0), []

    def add(shop, period, out, **values):
        rows.append({"shop": shop, "day": day(period), "out": out and day(out), **values})

    for shop, first in (("old", 0), ("new", 84)):
        for period in range(first, 98):
            price, visits = random.normal(size=2)
            add(shop, period, period - 3 or None, price=price)
            add(shop, period, period + 1 if first else None, visits=visits)
            add(shop, period, period + 1, sold=50 - 9 * price + random.normal())
    add("old", 72, 75, sold=80.0)
    add("old", 80, 79, price=3.0)
    add("old", 88, 93, visits=3.0)
    # A repeat is no revision.
    rows.append(rows[2] | {"out": day(96)})
    return pl.DataFrame(rows, infer_schema_length=None)


def forecaster(delay):
    columns = {"time": "day", "target": "sold", "series": "shop", "known_at": "out"}
    return rc.Forecaster(
        **columns, known="price", past="visits", horizon=3, delays={"visits": delay}
    )


def test_runs_end_only_at_revisions_and_new_series():
    model = forecaster(2)
    table = model.read(published())
    first = table.periods().min()
    runs = shared_vintages(table, first + np.arange(70, 98), 3, model.settings)
    assert [run[0] - first for run in runs] == [70, 75, 79, *range(81, 86), 93]


@pytest.mark.parametrize(("delay", "late"), [(0, 0), (2, 1)])
@pytest.mark.slow(keep=1)
def test_sharing_a_vintage_changes_no_forecast(monkeypatch, delay, late):
    rows = published().with_columns(pl.col("out") + timedelta(days=late))
    shared = forecaster(delay).backtest(rows, start=day(70), step=1).forecasts
    monkeypatch.setattr(backtest, "shared_vintages", lambda _, origins, *__: origins[:, None])
    alone = forecaster(delay).backtest(rows, start=day(70), step=1).forecasts
    keys = "series", "origin", "time"
    assert_frame_equal(shared.sort(keys), alone.sort(keys), rel_tol=1e-6, abs_tol=1e-6)
