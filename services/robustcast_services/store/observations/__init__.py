"""Read a stream's observations as they stand, as they stood, or with every revision."""

from __future__ import annotations

from datetime import date
from typing import TYPE_CHECKING

import polars as pl
from sqlalchemy import Connection, select

from robustcast.tables.columns import Columns
from robustcast.tables.gaps import END, START, gap_zeros
from robustcast.tables.grid import Grid
from robustcast.tables.parse.cells import markers_for, without_markers
from robustcast.tables.table import KNOWN_AT, PERIOD, SERIES, TARGET, TIME, Table, known_by
from robustcast_services.store.observations import segments
from robustcast_services.store.observations.aliases import merged, merged_series
from robustcast_services.store.observations.schema import streams
from robustcast_services.store.observations.segments import EVERY_SERIES, NUMBER, SEQUENCE
from robustcast_services.store.observations.state import (
    FIRST,
    LAST,
    Mark,
    StreamState,
    clock,
    describe,
    earliest_change,
    mark,
)

if TYPE_CHECKING:
    from robustcast_services.config import StreamConfig

__all__ = [
    "FIRST",
    "LAST",
    "LEFT_EMPTY",
    "NO_SERIES",
    "Mark",
    "StreamState",
    "assemble",
    "delay",
    "describe",
    "earliest_change",
    "list_series",
    "load",
    "mark",
    "revisions",
    "stored_series",
]

NO_SERIES = pl.DataFrame(
    schema={SERIES: pl.String, NUMBER: pl.Int32, FIRST: pl.Int64, LAST: pl.Int64}
)
LEFT_EMPTY = "__left_empty__"
"""Marks a row whose target was left empty, in a stream where no row at all means zero."""


def list_series(connection: Connection, name: str) -> pl.DataFrame:
    """Each series with the FIRST and LAST period that have a target."""
    state = describe(connection, name)
    series = merged_series(stored_series(connection, name), state.aliases if state else {})
    return series.drop(NUMBER)


def stored_series(connection: Connection, name: str) -> pl.DataFrame:
    """As `list_series`, but with each spelling of a name apart, under its NUMBER."""
    stored = connection.scalar(select(streams.c.series).where(streams.c.stream == name))
    return NO_SERIES if stored is None else pl.read_parquet(stored)


def load(
    connection: Connection,
    stream: StreamConfig,
    since: int | None = None,
    as_of: str | date | None = None,
    until: int | None = None,
) -> Table | None:
    """The latest values known at `as_of`, from period `since` up to, but not with, `until`.

    With no `as_of`, everything stored counts as known. None: nothing has been stored yet.
    """
    return _read(connection, stream, since, until, as_of, each_vintage=False)


def revisions(
    connection: Connection, stream: StreamConfig, since: int | None = None
) -> Table | None:
    """Every stored value, with a row for each time at which some became known."""
    return _read(connection, stream, since, None, None, each_vintage=True)


def _read(
    connection: Connection,
    stream: StreamConfig,
    since: int | None,
    until: int | None,
    as_of: str | date | None,
    *,
    each_vintage: bool,
) -> Table | None:
    state, columns = describe(connection, stream.name), stream.columns
    if state is None:
        return None
    state.check(stream.name, columns)
    declared = {
        name: pl.String if state.is_text.get(name) or name in columns.categorical else pl.Float64
        for name in (TARGET, *columns.covariates)
    }
    if columns.gaps_are_zero:
        declared[LEFT_EMPTY] = pl.Float64
    empty = pl.DataFrame(schema={**segments.BOOKKEEPING, **declared})
    stored = segments.read(connection, stream.name, since, until)
    statements = segments.stack((frame for _, frame in stored), empty).select(empty.columns)
    statements, series = merged(statements, stored_series(connection, stream.name), state.aliases)
    if as_of is not None:
        as_of = state.grid.instant(as_of, columns.dayfirst)
        instant, current = clock(state.grid, as_of), state.grid.period_of(as_of)
        statements = known_by(statements, columns, instant, current, stream.model.delays)
        ended = current - delay(stream, TARGET)
        until = ended if until is None else min(until, ended)
    return assemble(
        statements, series, state.grid, columns, since, until, each_vintage=each_vintage
    )


def _without_sentinels(statements: pl.DataFrame, columns: Columns) -> pl.DataFrame:
    """No export deletes a value, so a sentinel that was declared late must be left out here."""
    return statements.with_columns(
        without_markers(statements[name], markers).alias(name)
        for name in segments.value_names(statements)
        if name != LEFT_EMPTY
        and (markers := markers_for(columns.target if name == TARGET else name, columns.missing))
    )


def delay(stream: StreamConfig, column: str) -> int:
    """The periods between the end of a period and the publication of its value."""
    return stream.model.delays.get(stream.columns.target if column == TARGET else column, 0)


def assemble(
    statements: pl.DataFrame,
    series: pl.DataFrame,
    grid: Grid,
    columns: Columns,
    since: int | None = None,
    until: int | None = None,
    *,
    each_vintage: bool,
) -> Table:
    """Join statements from any sources into one table. `since` and `until` bound any zeros."""
    statements = _without_sentinels(statements, columns)
    if columns.gaps_are_zero:
        statements = _with_zeros(statements, series, since, until)
    names = (TARGET, *columns.covariates)
    values = [name for name in names if name in statements.columns]
    statements = statements.filter(pl.any_horizontal(pl.selectors.by_name(values).is_not_null()))
    if statements[NUMBER].min() == EVERY_SERIES:
        statements = _spread(statements, series, each_vintage)
    # Renumbered by name, one integer sort puts the rows in the table's order.
    series = series.sort(SERIES)
    places = pl.concat([pl.Series([0], dtype=pl.Int32), series[NUMBER].arg_sort().cast(pl.Int32)])
    rows = segments.newest(
        statements.with_columns(places.gather(statements[NUMBER]).alias(NUMBER)),
        each_vintage=each_vintage,
        without=[SEQUENCE] if each_vintage else [SEQUENCE, KNOWN_AT],
    )
    has_vintages = each_vintage and rows[KNOWN_AT].null_count() < rows.height
    frame = rows.select(
        series[SERIES].gather(rows[NUMBER]),
        grid.times(rows[PERIOD].to_numpy()).alias(TIME),
        pl.selectors.by_name(values),
        *([grid.conform(rows[KNOWN_AT])] if has_vintages else []),
    )
    return Table(frame, grid, columns)


def _spread(statements: pl.DataFrame, series: pl.DataFrame, each_vintage: bool) -> pl.DataFrame:
    """Repeat for each series, from its start, the covariates that apply to all."""
    shared = pl.col(NUMBER) == EVERY_SERIES
    repeated = (
        segments.newest(statements.filter(shared), each_vintage=each_vintage)
        .drop(NUMBER)
        .join(series.select(NUMBER, FIRST), how="cross")
        .filter(pl.col(PERIOD) >= pl.col(FIRST))
    )
    return pl.concat([statements.filter(~shared), repeated.select(statements.columns)])


def _with_zeros(
    statements: pl.DataFrame, series: pl.DataFrame, since: int | None, until: int | None
) -> pl.DataFrame:
    """Zero for each period with no row, from a series' first target to the stream's last."""
    spans = series.select(
        NUMBER,
        pl.col(FIRST).clip(lower_bound=since).alias(START),
        (pl.col(LAST).max() + 1).clip(upper_bound=until).alias(END),
    )
    stated = pl.selectors.by_name(TARGET, LEFT_EMPTY, require_all=False).is_not_null()
    zeros = gap_zeros(statements.filter(pl.any_horizontal(stated)), NUMBER, spans)
    return segments.stack([statements, zeros])
