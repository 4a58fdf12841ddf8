"""How far an issued forecast was misled by known covariates whose plans were missing or wrong."""

from dataclasses import replace

import numpy as np
import polars as pl
from sqlalchemy import Connection

from robustcast._utils.arrays import Floats, Integers
from robustcast._utils.errors import InputError
from robustcast.forecasting.data.rhythm import Rhythm
from robustcast.forecasting.log import ForecastLog
from robustcast.tables.grid import Grid
from robustcast.tables.table import SERIES, TIME
from robustcast_services.config import StreamConfig
from robustcast_services.planning.bases import issue_mark, issued_bases
from robustcast_services.store import forecasts, models, observations
from robustcast_services.store.forecasts import Issue


def plan_effects(
    connection: Connection, stream: StreamConfig, issue: Issue, log: ForecastLog, means: Floats
) -> Floats:
    """What an issue's `means` would have gained from the covariates as they were later observed.

    Both are (series, period) of the `log`, NaN where not wanted. So is the result where the issue
    cannot be made again.
    """
    from robustcast.forecasting.output import long_frame

    if not (known := list(stream.columns.known)):
        return 0 * means
    state = observations.describe(connection, stream.name)
    assert state is not None
    grid, rhythm, wanted = state.grid, Rhythm(state.grid), ~np.isnan(means)
    origin, last = grid.period_of(issue.origin), log.start + np.flatnonzero(wanted.any(axis=0))[-1]
    planned, observed = (
        observations.load_at(connection, stream, mark, origin, last + 1).frame[SERIES, TIME, *known]
        for mark in (issue_mark(connection, issue), observations.mark(connection, stream.name))
    )
    changed = observed.join(planned, observed.columns, "anti", nulls_equal=True)
    misled = np.isin(log.series, [*changed[SERIES].unique(), *log.totals])[:, None]
    if changed.is_empty() or not (misled & wanted).any():
        return 0 * means
    version = models.find(connection, stream.name, issue.model_version)
    if version and grid.period_of(version.cutoff) == origin == rhythm.edge(rhythm.block(last)):
        # The log has that very forecast: of the same model, from the same origin.
        return np.where(misled, log.forecast - means, 0 * means)
    try:
        [basis] = issued_bases(connection, stream, [issue])
    except InputError:
        return np.nan * means
    frame = basis.table.frame.update(changed, on=[SERIES, TIME], how="full").sort(SERIES, TIME)
    made = basis.model.distribution(replace(basis.table, frame=frame), origin)
    before = forecasts.means(connection, issue, own=True).rename({"mean": "before"})
    both = long_frame(made, {"mean": made.mean}).join(before, ["series", "time"])
    rows, places, (gains,) = cells(log, grid, both, pl.col("mean") - pl.col("before"))
    effects = np.nan * means
    effects[rows, places] = np.nan if basis.refitted else gains
    return effects


def cells(
    log: ForecastLog, grid: Grid, frame: pl.DataFrame, columns: pl.Expr
) -> tuple[Integers, Integers, Floats]:
    """Where a frame's `series` and `time` lie in a log, and the (column, row) values there."""
    rows = frame["series"].replace_strict(log.series, range(len(log.series)), default=-1).to_numpy()
    places = grid.periods(frame["time"]) - log.start
    inside = (rows >= 0) & (places >= 0) & (places < log.stop - log.start)
    values = frame.select(columns.cast(pl.Float64)).to_numpy().T
    return rows[inside], places[inside], values[:, inside]
