"""Which origins of a backtest can share one vintage of the data, and so one pass of the learner."""

import numpy as np
import polars as pl

from robustcast._utils.arrays import Integers
from robustcast.forecasting.settings import ModelSettings
from robustcast.tables.table import KNOWN_AT, PERIOD, SERIES, TARGET, TIME, Table

_ARRIVAL = "__arrival__"
_NEVER = 2**62


def shared_vintages(
    table: Table, origins: Integers, horizon: int, settings: ModelSettings
) -> list[Integers]:
    """The origins, in runs that can all be forecast from the table as of the run's last one.

    Within a run the target lags equally at each origin, every series has had a target, and nothing
    arrives that an earlier origin would have read.
    """
    columns, delays, count = table.columns, settings.delays, len(origins)
    instants = table.grid.starts(origins).cast(table.frame.schema[KNOWN_AT])
    rows = table.frame.with_columns(pl.Series(PERIOD, table.periods()))
    published = instants.search_sorted(rows[KNOWN_AT], side="left").cast(pl.Int64)
    rows = rows.with_columns((published * rows[KNOWN_AT].is_not_null()).alias(_ARRIVAL))
    rows = rows.sort(SERIES, TIME, KNOWN_AT)

    target_delay = delays.get(columns.target, 0)
    arrivals, periods = _news(rows, TARGET, origins, target_delay)
    ends = np.full(count + 1, -_NEVER)
    np.maximum.at(ends, arrivals, periods + 1)
    ends = np.maximum.accumulate(ends)[:count]
    # Position i says whether origin i begins a run.
    begins = np.r_[True, np.diff(origins - ends) != 0, True]
    for name in {*table.frame.columns} - {SERIES, TIME, KNOWN_AT}:
        if name == TARGET or name in columns.past:
            delay = delays.get(columns.target if name == TARGET else name, 0)
            arrivals, periods = _news(rows, name, origins, delay)
            read_until = ends - max(delay - target_delay, 0)
        else:
            arrivals, periods = _news(rows, name, origins, None)
            read_until = origins + horizon + settings.gap
        begins[arrivals[periods < read_until[arrivals - 1]]] = True
    # Until a series has a target, only an origin's own table shows whether it was expected.
    for first, launch in _launches(rows, origins, target_delay):
        begins[first : launch + 1] = True
    return np.split(origins, 1 + np.flatnonzero(begins[1:count]))


def _launches(rows: pl.DataFrame, origins: Integers, delay: int) -> list[tuple[int, int]]:
    """For each series, the position of the first origin to know of it, and of a target of it."""
    due = pl.Series(_arrivals(rows, origins, delay))
    rows = rows.select(SERIES, _ARRIVAL, launch=pl.when(pl.col(TARGET).is_not_null()).then(due))
    return rows.group_by(SERIES).min().drop(SERIES).fill_null(len(origins)).rows()


def _arrivals(rows: pl.DataFrame, origins: Integers, delay: int | None) -> Integers:
    """The position of the first origin to know each row's value, by the rules of `known_by`.

    `delay` is None for a column that can be known ahead.
    """
    published = rows[_ARRIVAL].to_numpy()
    if delay is None:
        return published
    due = rows[PERIOD].to_numpy() + delay * rows[KNOWN_AT].is_null().to_numpy()
    return np.asarray(np.maximum(published, np.searchsorted(origins, due, side="right")))


def _news(
    rows: pl.DataFrame, name: str, origins: Integers, delay: int | None
) -> tuple[Integers, Integers]:
    """The arrival and the period of each value of a column that is not a repeat of the last."""
    rows = rows.select(SERIES, PERIOD, KNOWN_AT, _ARRIVAL, name).drop_nulls(name)
    arrivals, periods = _arrivals(rows, origins, delay), rows[PERIOD].to_numpy()
    cell = pl.col(SERIES, PERIOD, name)
    repeats = rows.select(pl.all_horizontal(cell.eq_missing(cell.shift()))).to_series().to_numpy()
    new = ~(repeats & (arrivals >= np.roll(arrivals, 1)))
    return arrivals[new], periods[new]
