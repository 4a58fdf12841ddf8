"""Actual values beside the forecasts that were made of them, around any date."""

from typing import Any

import polars as pl
from sqlalchemy import Connection, Select, Table, func, select

from robustcast.tables.grid import Grid
from robustcast.tables.table import SERIES, TARGET, TIME
from robustcast_services.config import StreamConfig
from robustcast_services.store import forecasts, observations
from robustcast_services.store.bulk import select_frame, with_labels
from robustcast_services.store.forecasts import Issue
from robustcast_services.store.monitoring.risk import scored_forecasts

_VALUES = ("forecast", "lo_80", "hi_80", "lo_95", "hi_95")
_MOST_ROWS = 150_000
_MOST_ISSUES = 5000


def issue_at(connection: Connection, stream: StreamConfig, grid: Grid, period: int) -> Issue | None:
    """The last forecast of a period. One that was issued live goes before a replay."""
    found = _issues(connection, stream, grid, period, period + 1)
    return max(found, key=lambda issue: (not issue.replay, issue.origin, issue.id), default=None)


def points(
    connection: Connection,
    stream: StreamConfig,
    grid: Grid,
    span: range,
    series: str | None,
    chosen: Issue | None,
) -> pl.DataFrame:
    """A row for each period of `span`, for one series or for the total of all.

    A period shows the `chosen` issue with all its columns, or else the last forecast that was
    issued live, a replay, or the one that the monitor scored. `issue` is null for that last kind.
    """
    table = observations.load(connection, stream, span.start, until=span.stop)
    assert table is not None
    actual = table.frame.select(series=SERIES, time=TIME, actual=TARGET).drop_nulls()
    shown = grid.times(span).to_frame("time")
    others = [i for i in _issues(connection, stream, grid, span.start, span.stop) if i != chosen]
    layers = [
        _scored(connection, stream.name, grid, shown["time"], series),
        _issued(connection, grid, _affordable(others, series), series),
    ]
    if series is None:
        members = _members(connection, stream.name, chosen)
        begun = members[observations.FIRST].sort().search_sorted(pl.Series(span), side="right")
        expected = shown.with_columns(count=begun.cast(pl.Int64))
        actual = _totals(actual, members, "actual")
        actual, *layers = (_whole(sums, expected) for sums in (actual, *layers))
        if chosen:
            layers.append(
                _totals(_rows(connection, grid, chosen), members, "forecast").drop("count")
            )
    else:
        actual = actual.filter(series=series).drop("series")
        if chosen:
            rows = forecasts.frame(connection, chosen, series=series)
            layers.append(rows.drop("series", "origin", "step"))
    if chosen:
        layers[-1] = layers[-1].with_columns(issue=pl.lit(chosen.id, pl.Int64))
    made = pl.concat(layers, how="diagonal_relaxed").unique("time", keep="last")
    return shown.join(actual, "time", "left").join(made, "time", "left").sort("time")


def _members(connection: Connection, stream: str, chosen: Issue | None) -> pl.DataFrame:
    """The observed series that a total counts: not those that the chosen forecast has retired."""
    members = observations.list_series(connection, stream).drop_nulls(observations.FIRST)
    if chosen is None:
        return members
    query = select(forecasts.forecasts.c.series).filter_by(issue_id=chosen.id).distinct()
    return members.filter(members[SERIES].is_in(list(connection.scalars(query))))


def _totals(rows: pl.DataFrame, members: pl.DataFrame, value: str) -> pl.DataFrame:
    rows = rows.filter(pl.col("series").is_in(members[SERIES].implode()))
    return rows.group_by("time").agg(pl.sum(value), count=pl.len().cast(pl.Int64))


def _whole(sums: pl.DataFrame, expected: pl.DataFrame) -> pl.DataFrame:
    """The sums over as many series as had begun. One that lacks some would look like a fall."""
    return sums.join(expected, ["time", "count"], "semi", maintain_order="left").drop("count")


def _rows(connection: Connection, grid: Grid, issue: Issue) -> pl.DataFrame:
    query = select(*forecasts.forecasts.c["series", "time", "forecast"]).filter_by(
        issue_id=issue.id
    )
    return with_labels(select_frame(connection, query), grid.timezone)


def _issues(
    connection: Connection, stream: StreamConfig, grid: Grid, start: int, stop: int
) -> list[Issue]:
    """Those that reach into the periods from `start` up to `stop`."""
    first, last = grid.times([start - stream.horizon + 1, stop - 1])
    return forecasts.history(connection, stream.name, between=(first, last), limit=_MOST_ISSUES)


def _affordable(issues: list[Issue], series: str | None) -> list[Issue]:
    """The last for each origin, spaced out if they hold too many rows. Later ones come last."""
    ordered = sorted(issues, key=lambda issue: (not issue.replay, issue.origin, issue.id))
    ordered = list({(issue.replay, issue.origin): issue for issue in ordered}.values())
    rows = sum(i.row_count // (1 if series is None else i.series_count) for i in ordered)
    return ordered[:: -(1 + rows // _MOST_ROWS)][::-1]


def _issued(
    connection: Connection, grid: Grid, issues: list[Issue], series: str | None
) -> pl.DataFrame:
    table, ids = forecasts.forecasts, [issue.id for issue in issues]
    query = _select(table, series, table.c.issue_id.label("issue"))
    rows = select_frame(connection, query.where(table.c.issue_id.in_(ids)))
    order = pl.col("issue").replace_strict(ids, range(len(ids)), return_dtype=pl.Int64)
    return with_labels(rows.sort(order), grid.timezone)


def _scored(
    connection: Connection, stream: str, grid: Grid, times: pl.Series, series: str | None
) -> pl.DataFrame:
    query = _select(scored_forecasts, series).where(scored_forecasts.c.stream == stream)
    query = query.where(scored_forecasts.c.time.between(times[0], times[-1]))
    return with_labels(select_frame(connection, query), grid.timezone)


def _select(table: Table, series: str | None, *keys: Any) -> Select[*tuple[Any, ...]]:
    """One series' forecasts and bands, or the `forecast` and `count` of all. Bands do not add."""
    if series is not None:
        return select(*keys, *table.c["time", *_VALUES]).where(table.c.series == series)
    total = func.sum(table.c.forecast).label("forecast"), func.count().label("count")
    return select(*keys, table.c.time, *total).group_by(*keys, table.c.time)
