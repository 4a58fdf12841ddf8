"""Small simulated tables, and the learner run over them."""

from datetime import datetime

import numpy as np
import polars as pl
from scipy.signal import lfilter

from robustcast.forecasting.evaluation.backtest import backtest
from robustcast.forecasting.learner import Learner
from robustcast.forecasting.settings import ModelSettings
from robustcast.tables.columns import Columns
from robustcast.tables.tidy import tidy

START = datetime(2021, 1, 4)


def times(count, every="1d", zone=None):
    offsets = pl.Series(
        [f"{i * int(every.rstrip('dhmowqy'))}{every.lstrip('0123456789')}" for i in range(count)]
    )
    return pl.Series([START] * count).dt.replace_time_zone(zone).dt.offset_by(offsets)


def table(values, every="1d", *, past=(), zone=None, at=None, **covariates):
    """`values` is one array, or a dict of them by series. NaN is an empty target."""
    named = values if isinstance(values, dict) else {"y": values}
    frames = [
        pl.DataFrame(
            {"t": times(len(y), every, zone) if at is None else at, "y": np.asarray(y, float)}
        ).with_columns(
            pl.col("y").fill_nan(None),
            s=pl.lit(name),
            **{k: pl.Series(v) for k, v in covariates.items()},
        )
        for name, y in named.items()
    ]
    known = tuple(name for name in covariates if name not in past)
    return tidy(pl.concat(frames), Columns(("t",), "y", ("s",), known, past, timezone=zone))


def autoregressive(random, count, memory):
    return lfilter([1], [1, -memory], random.normal(size=count))


def learnt(data, horizon, **settings):
    return Learner(data.grid, data.columns, horizon, ModelSettings(**settings)).fit(data)


def forecast(data, horizon, **settings):
    return learnt(data, horizon, **settings).model().forecast(data).frame


def hindcasts(data, horizon, start, step=None, **settings):
    """Forecasts from row `start` on, with their errors."""
    first = data.grid.time(data.periods().min() + start)
    frame = backtest(data, horizon, ModelSettings(**settings), first, step).forecasts
    return frame.drop_nulls("actual").with_columns(error=pl.col("forecast") - pl.col("actual"))


def rmse(frame):
    return (frame["error"] ** 2).mean() ** 0.5


def tune(monkeypatch, record, **values):
    """Other tuned constants, until the test ends."""
    for name, value in values.items():
        monkeypatch.setitem(vars(record), name, value)
