"""Actual values beside the forecasts that were made of them, around any date."""

from typing import Any

import polars as pl
from sqlalchemy import ColumnElement, Connection, Select, Table, func, select

from robustcast.forecasting.data.hierarchy import Hierarchy
from robustcast.tables.grid import Grid
from robustcast.tables.table import SERIES
from robustcast_services.config import StreamConfig
from robustcast_services.planning import actuals, issued
from robustcast_services.store import forecasts, observations
from robustcast_services.store.bulk import select_frame, with_labels
from robustcast_services.store.forecasts import Issue
from robustcast_services.store.monitoring.risk import scored_forecasts

_VALUES = ("forecast", "lo_80", "hi_80", "lo_95", "hi_95")
_MOST_ROWS = 150_000


def steps(stream: StreamConfig) -> int:
    """How many periods from its origin a forecast reaches."""
    return stream.model.gap + stream.horizon


def issue_at(
    connection: Connection, stream: StreamConfig, grid: Grid, periods: range
) -> Issue | None:
    """The first forecast that starts in these periods, or else the last one that reaches them.

    One that was issued live goes before a replay.
    """
    found = _issues(connection, stream, grid, periods.start, periods.stop)
    live = [issue for issue in found if not issue.replay] or found
    for issue in live:
        if grid.period_of(issue.origin) + stream.model.gap in periods:
            return issue
    return live[-1] if live else None


def absence(grid: Grid, issue: Issue | None, at: str | None, last: int | None) -> str:
    """Why a chart has no issued forecast. `last` is the series' last period with a target."""
    if issue is None and at is None:
        return "No forecast has been issued yet. `robustcast run` issues one."
    if issue is None:
        return (
            "No forecast of this date was issued, or it is no longer kept. Errors stay for longer "
            "than the values that the monitor scored. `robustcast backfill` issues past forecasts."
        )
    if last is not None and last < grid.period_of(issue.origin):
        return (
            f"Forecast {issue.id} leaves this series out: its last value is of {grid.text(last)}."
        )
    return f"Forecast {issue.id} leaves this series out, as it had no recent values then."


def by_period(
    connection: Connection, stream: StreamConfig, issue: Issue, series: str
) -> pl.DataFrame:
    """`time` and the issue's other columns for one series, with running totals undone."""
    try:
        rows = issued.rows(connection, stream, issue, issued.Shape(cumulative=False), series=series)
    except issued.NoDistributionError:
        return forecasts.means(connection, issue, series).select("time", forecast="mean")
    return rows.drop("series", "origin", "step")


def points(
    connection: Connection,
    stream: StreamConfig,
    grid: Grid,
    hierarchy: Hierarchy,
    span: range,
    series: str | None,
    chosen: Issue | None,
) -> pl.DataFrame:
    """A row for each period of `span`, for one series or for the total of all.

    A period shows the `chosen` issue with all its columns, or else the last forecast that was
    issued live, a replay, or the one that the monitor scored. `issue` is null for that last kind,
    which goes before other issues where it is a watched column.
    """
    actual = actuals.targets(actuals.load(connection, stream, hierarchy, span, series))
    shown = grid.times(span).to_frame("time")
    others = [i for i in _issues(connection, stream, grid, span.start, span.stop) if i != chosen]
    others = forecasts.spaced_out(others[::-1], series, _MOST_ROWS)[::-1]
    scored, own = _scored(connection, stream.name, grid, shown["time"], series), None
    if series is None:
        means = forecasts.means(connection, chosen) if chosen else None
        actual = actual.group_by("time").agg(pl.sum("actual"), count=pl.len().cast(pl.Int64))
        # Beside actual values of more series, a sum of fewer would look like an error.
        scored = scored.join(actual, ["time", "count"], "semi")
        actual = _marked_partial(actual, shown, _expected(connection, stream.name, span, means))
        if means is not None:
            totals = list(forecasts.hierarchy(connection, chosen).totals)
            means = means.filter(~pl.col("series").is_in(totals))
            own = means.group_by("time").agg(forecast=pl.sum("mean"))
    else:
        actual = actual.drop("series")
        if chosen:
            own = by_period(connection, stream, chosen, series)
    layers = [scored, _issued(connection, grid, others, series)]
    if stream.columns.watch:
        layers.reverse()
    if chosen and own is not None:
        layers.append(own.with_columns(issue=pl.lit(chosen.id, pl.Int64)))
    made = pl.concat(layers, how="diagonal_relaxed").unique("time", keep="last")
    made = made.drop("count", strict=False)
    return shown.join(actual, "time", "left").join(made, "time", "left").sort("time")


def _expected(
    connection: Connection, stream: str, span: range, chosen: pl.DataFrame | None
) -> pl.Series:
    """How many series should have a value in each period: those begun, and not yet retired."""
    listed = observations.list_series(connection, stream).drop_nulls(observations.FIRST)
    retired = listed.clear()
    if chosen is not None:
        retired = listed.filter(~pl.col(SERIES).is_in(chosen["series"].unique().implode()))
    begun = listed[observations.FIRST].sort().search_sorted(pl.Series(span), side="right")
    ended = retired[observations.LAST].sort().search_sorted(pl.Series(span), side="left")
    return (begun - ended).cast(pl.Int64)


def _marked_partial(sums: pl.DataFrame, times: pl.DataFrame, expected: pl.Series) -> pl.DataFrame:
    """A sum that lacks some series would look like a fall, so it is `partial` and not `actual`."""
    missing = pl.col("expected") - pl.col("count")
    return sums.join(times.with_columns(expected=expected), "time").select(
        "time",
        actual=pl.when(missing <= 0).then("actual"),
        partial=pl.when(missing > 0).then("actual"),
        missing=pl.when(missing > 0).then(missing),
    )


def _issues(
    connection: Connection, stream: StreamConfig, grid: Grid, start: int, stop: int
) -> list[Issue]:
    """Those that reach into the periods from `start` up to `stop`. The one to prefer is last."""
    first, last = grid.times([start - steps(stream) + 1, stop - 1 - stream.model.gap])
    found = forecasts.last_for_each_origin(connection, stream.name, first, last)
    return sorted(found, key=lambda issue: not issue.replay)


def _issued(
    connection: Connection, grid: Grid, issues: list[Issue], series: str | None
) -> pl.DataFrame:
    table, ids = forecasts.forecasts, [issue.id for issue in issues]
    query = _select(table, forecasts.MEAN, series, table.c.issue_id.label("issue"))
    rows = select_frame(connection, query.where(table.c.issue_id.in_(ids)))
    if series is not None:
        # Of running totals, only each period's mean can be had.
        is_sum = pl.col("issue").is_in([issue.id for issue in issues if issue.cumulative])
        rows = rows.with_columns(
            *(pl.when(~is_sum).then(name) for name in _VALUES[1:]),
            forecast=pl.when(is_sum).then("mean").otherwise("forecast"),
        )
    order = pl.col("issue").replace_strict(ids, range(len(ids)), return_dtype=pl.Int64)
    return with_labels(rows.drop("mean", strict=False).sort(order), grid.timezone)


def _scored(
    connection: Connection, stream: str, grid: Grid, times: pl.Series, series: str | None
) -> pl.DataFrame:
    query = _select(scored_forecasts, scored_forecasts.c.forecast, series)
    query = query.where(scored_forecasts.c.stream == stream)
    query = query.where(scored_forecasts.c.time.between(times[0], times[-1]))
    return with_labels(select_frame(connection, query).drop("mean", strict=False), grid.timezone)


def _select(
    table: Table, mean: ColumnElement[Any], series: str | None, *keys: Any
) -> Select[*tuple[Any, ...]]:
    """One series' forecasts and bands, or the sum of all means and their `count`."""
    if series is not None:
        return select(*keys, *table.c["time", *_VALUES], mean.label("mean")).where(
            table.c.series == series
        )
    total = func.sum(mean).label("forecast"), func.count().label("count")
    return select(*keys, table.c.time, *total).group_by(*keys, table.c.time)
