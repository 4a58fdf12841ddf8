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


def issue_at(connection: Connection, stream: StreamConfig, grid: Grid, period: int) -> Issue | None:
    """The last forecast of a period. One that was issued live goes before a replay."""
    found = _issues(connection, stream, grid, period, period + 1)
    return found[-1] if found else None


def by_period(connection: Connection, issue: Issue, series: str) -> pl.DataFrame:
    """`time` and the issue's other columns for one series, with running totals undone."""
    try:
        rows = issued.rows(connection, issue, issued.Shape(cumulative=False), series=series)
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
    layers = [
        _scored(connection, stream.name, grid, shown["time"], series),
        _issued(
            connection, grid, forecasts.spaced_out(others[::-1], series, _MOST_ROWS)[::-1], series
        ),
    ]
    if stream.columns.watch:
        layers.reverse()
    if series is None:
        means = forecasts.means(connection, chosen) if chosen else None
        members = _members(connection, stream.name, means)
        begun = members[observations.FIRST].sort().search_sorted(pl.Series(span), side="right")
        expected = shown.with_columns(count=begun.cast(pl.Int64))
        actual = _totals(actual, members)
        actual, *layers = (_whole(sums, expected) for sums in (actual, *layers))
        if means is not None:
            totals = list(forecasts.hierarchy(connection, chosen).totals)
            means = means.filter(~pl.col("series").is_in(totals))
            layers.append(means.group_by("time").agg(forecast=pl.sum("mean")))
    else:
        actual = actual.drop("series")
        if chosen:
            layers.append(by_period(connection, chosen, series))
    if chosen:
        layers[-1] = layers[-1].with_columns(issue=pl.lit(chosen.id, pl.Int64))
    made = pl.concat(layers, how="diagonal_relaxed").unique("time", keep="last")
    return shown.join(actual, "time", "left").join(made, "time", "left").sort("time")


def _members(connection: Connection, stream: str, chosen: pl.DataFrame | None) -> pl.DataFrame:
    """The observed series that a total counts: not those that the chosen forecast has retired."""
    members = observations.list_series(connection, stream).drop_nulls(observations.FIRST)
    if chosen is None:
        return members
    return members.filter(members[SERIES].is_in(chosen["series"].unique().implode()))


def _totals(rows: pl.DataFrame, members: pl.DataFrame) -> pl.DataFrame:
    rows = rows.filter(pl.col("series").is_in(members[SERIES].implode()))
    return rows.group_by("time").agg(pl.sum("actual"), count=pl.len().cast(pl.Int64))


def _whole(sums: pl.DataFrame, expected: pl.DataFrame) -> pl.DataFrame:
    """The sums over as many series as had begun. One that lacks some would look like a fall."""
    return sums.join(expected, ["time", "count"], "semi", maintain_order="left").drop("count")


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
