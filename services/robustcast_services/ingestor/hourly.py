"""Bring a provider's hourly values to the stream's periods."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from datetime import datetime, timedelta

import numpy as np
import polars as pl

from robustcast.tables.grid import Grid
from robustcast.tables.table import Table
from robustcast_services.ingestor.pull import TIME_COLUMN, Request, from_provider
from robustcast_services.ingestor.settings import BaseSource

Combine = Callable[[pl.Expr], pl.Expr]
_HOUR = timedelta(hours=1)


def zone_of(request: Request) -> str | None:
    return request.grid.timezone if request.grid else request.columns.timezone


def from_hours(
    hours: Mapping[str, pl.DataFrame],
    combine: Mapping[str, Combine],
    source: BaseSource,
    request: Request,
    since: datetime | None,
) -> Table | None:
    """Each column's hours are a frame of `start` and `value`. Only whole periods are kept."""
    hours = {name: found.drop_nulls().sort("start") for name, found in hours.items()}
    hours = {name: found for name, found in hours.items() if found.height}
    if not hours:
        return None
    grid = request.grid or _first_grid(next(iter(hours.values())), source, request)
    frame = pl.concat(
        [
            _in_periods(found, combine[name], grid).rename({"value": name})
            for name, found in hours.items()
        ],
        how="align_full",
    )
    if since is not None:
        frame = frame.filter(pl.col("period") >= grid.period_of(since))
    frame = frame.with_columns(grid.times(frame["period"].to_numpy()).alias(TIME_COLUMN))
    return from_provider(frame, source, replace(request, grid=grid))


def _first_grid(hours: pl.DataFrame, source: BaseSource, request: Request) -> Grid:
    columns = replace(request.columns, frequency=request.columns.frequency or "hourly")
    row = hours.head(1).rename({"start": TIME_COLUMN, "value": columns.target})
    table = from_provider(row, source, replace(request, columns=columns))
    assert table is not None
    return table.grid


def _in_periods(hours: pl.DataFrame, combine: Combine, grid: Grid) -> pl.DataFrame:
    hours = hours.with_columns(grid.conform(hours["start"]))
    first = grid.period_of(hours["start"][0] - timedelta(microseconds=1)) + 1
    end = int(grid.periods(hours["start"].tail(1) + _HOUR)[0])
    if grid.seconds < _HOUR.total_seconds():
        periods = np.arange(first, end)
        starts = pl.DataFrame({"period": periods, "start": grid.starts(periods)})
        held = starts.join_asof(hours, on="start", tolerance=_HOUR - timedelta(seconds=1))
        return held.drop("start").drop_nulls()
    if grid.unit == "weekday":
        hours = hours.filter(pl.col("start").dt.weekday() <= 5)
    hours = hours.with_columns(period=grid.periods(hours["start"]))
    if grid.seconds > _HOUR.total_seconds():
        hours = hours.filter(pl.col("period") >= first, pl.col("period") < end)
    # Rounded, so that the order of a sum cannot pass for a revision.
    return hours.group_by("period").agg(combine(pl.col("value")).round(9))
