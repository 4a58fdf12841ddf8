"""Stored targets of series and of a hierarchy's totals, which are not stored themselves."""

from dataclasses import replace

import polars as pl
from sqlalchemy import Connection

from robustcast.forecasting.data.hierarchy import Hierarchy, with_totals
from robustcast.forecasting.data.rhythm import Rhythm
from robustcast.tables.table import SERIES, TARGET, TIME, Table
from robustcast_services.config import StreamConfig
from robustcast_services.store import observations
from robustcast_services.store.observations import Mark


def load(
    connection: Connection,
    stream: StreamConfig,
    hierarchy: Hierarchy,
    span: range,
    series: str | None,
    *,
    totals: bool = False,
    seen: Mark | None = None,
) -> Table:
    """One series or total, or else all series and, with `totals`, every total after them.

    The table's own columns name no hierarchy, so that nothing adds the totals again.
    """
    state = observations.stored_state(connection, stream.name)
    assert state is not None
    totals = bool(hierarchy.totals) and (totals if series is None else series in hierarchy.totals)
    # A member's last value stands in for up to a season.
    since = span.start - totals * Rhythm(state.grid).per_season
    only = None if series is None else hierarchy.members(series)
    seen = seen or Mark(state.sequence)
    table = observations.load_at(connection, stream, seen, since, span.stop, only)
    if totals:
        frame = with_totals(table, hierarchy).frame
        frame = frame.filter(pl.col(TIME) >= table.grid.time(span.start))
        frame = frame if series is None else frame.filter(pl.col(SERIES) == series)
        table = replace(table, frame=frame)
    return replace(table, columns=replace(table.columns, hierarchy=(), groups=(), categorical=()))


def targets(table: Table) -> pl.DataFrame:
    """`series`, `time` and `actual`, where there is one."""
    return table.frame.select(series=SERIES, time=TIME, actual=TARGET).drop_nulls()
