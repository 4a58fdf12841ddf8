"""Read a stream's observations as they stand, as they stood, or with every revision."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from datetime import date
from typing import TYPE_CHECKING

import numpy as np
import polars as pl
from sqlalchemy import Connection, select

from robustcast.tables.columns import Columns
from robustcast.tables.gaps import END, START, gap_zeros
from robustcast.tables.grid import Grid
from robustcast.tables.parse.aliases import respelt
from robustcast.tables.parse.cells import markers_for, without_markers
from robustcast.tables.table import KNOWN_AT, PERIOD, SERIES, TARGET, TIME, Table, known_by
from robustcast_services.store.observations import retractions, segments
from robustcast_services.store.observations.aliases import merged, merged_series
from robustcast_services.store.observations.labels import Kinds
from robustcast_services.store.observations.retractions import Retraction
from robustcast_services.store.observations.schema import sources, streams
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
    stored_state,
)

if TYPE_CHECKING:
    from robustcast_services.config import StreamConfig

__all__ = [
    "FIRST",
    "LAST",
    "LEFT_EMPTY",
    "NO_SERIES",
    "SILENT",
    "Mark",
    "StreamState",
    "assemble",
    "delay",
    "describe",
    "earliest_change",
    "list_series",
    "load",
    "load_at",
    "mark",
    "revisions",
    "stored_series",
    "stored_state",
    "target_span",
]

NO_SERIES = pl.DataFrame(
    schema={SERIES: pl.String, NUMBER: pl.Int32, FIRST: pl.Int64, LAST: pl.Int64}
)
LEFT_EMPTY = "__left_empty__"
"""Marks a row whose target was left empty, in a stream where no row at all means zero."""
SILENT = "silent"
"""In a source's cursor, the series that get no zeros for gaps, each with the period since when."""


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
    only: Collection[str] | None = None,
) -> Table | None:
    """The latest values known at `as_of`, from period `since` up to, but not with, `until`.

    With no `as_of`, everything stored counts as known. `only` names the series that are wanted.
    None: nothing has been stored yet.
    """
    state = stored_state(connection, stream.name)
    if state is None:
        return None
    instant = None if as_of is None else state.grid.instant(as_of, stream.columns.dayfirst)
    seen = Mark(state.sequence, instant and clock(state.grid, instant))
    return load_at(connection, stream, seen, since, until, only)


def load_at(
    connection: Connection,
    stream: StreamConfig,
    seen: Mark,
    since: int | None = None,
    until: int | None = None,
    only: Collection[str] | None = None,
) -> Table:
    """What `load` gave at a mark, of a stream that has been stored."""
    state = stored_state(connection, stream.name)
    assert state is not None
    table = _read(connection, stream, state, seen, since, until, only)
    attributes = list(stream.columns.attributes)
    if since is None or not attributes:
        return table
    # An attribute holds for its whole series, though it may stand only on rows outside the span.
    unstated = pl.any_horizontal(pl.col(name).is_null().all() for name in attributes)
    lacking = table.frame.group_by(SERIES).agg(lacks=unstated).filter("lacks")[SERIES]
    if lacking.is_empty():
        return table
    stated = _read(connection, stream, state, seen, None, None, lacking.to_list()).frame
    stated = stated.group_by(SERIES).agg(pl.col(name).drop_nulls().last() for name in attributes)
    filled = table.frame[[SERIES]].join(stated, SERIES, "left", maintain_order="left")
    columns = (table.frame[name].fill_null(filled[name]) for name in attributes)
    return replace(table, frame=table.frame.with_columns(columns))


def revisions(
    connection: Connection,
    stream: StreamConfig,
    since: int | None = None,
    *,
    withdrawn: bool = True,
) -> Table | None:
    """Every stored value, with a row for each time at which some became known.

    Those that have been retracted are among them only with `withdrawn`.
    """
    state = stored_state(connection, stream.name)
    if state is None:
        return None
    now = Mark(state.sequence)
    return _read(
        connection, stream, state, now, since, None, each_vintage=True, masked=not withdrawn
    )


def target_span(connection: Connection, name: str, seen: Mark) -> range:
    """Periods that hold every target that was known at a mark."""
    state = stored_state(connection, name)
    if state is None:
        return range(0)
    if later := [
        each
        for each in retractions.listed(connection, name)
        if each.holds_at() and not each.holds_at(seen)
    ]:
        state = state.spanning(_widened(stored_series(connection, name), later))
    return range(state.first_period, state.last_period + 1)


def _read(
    connection: Connection,
    stream: StreamConfig,
    state: StreamState,
    seen: Mark,
    since: int | None,
    until: int | None,
    only: Collection[str] | None = None,
    *,
    each_vintage: bool = False,
    masked: bool = True,
) -> Table:
    name, columns, grid = stream.name, stream.columns, state.grid
    state.check(name, columns)
    kinds = Kinds.read(connection, name, state, columns)
    declared = {
        column: pl.String if column in kinds.labelled else pl.Float64
        for column in (TARGET, *columns.covariates)
    }
    if columns.gaps_are_zero:
        declared[LEFT_EMPTY] = pl.Float64
    empty = pl.DataFrame(schema={**segments.BOOKKEEPING, **declared})
    made = retractions.listed(connection, name)
    in_force = [each for each in made if masked and each.holds_at(seen)]
    series = _widened(
        stored_series(connection, name),
        [each for each in made if each.holds_at() and each not in in_force],
    )
    aliases = {key: found for key, found in state.aliases.items() if key not in kinds.numbers}
    # Zeros for gaps ended with the last target of that time, which any series may have had.
    ends_earlier = columns.gaps_are_zero and seen.sequence < state.sequence
    numbers = None
    if only is not None and not ends_earlier:
        wanted = respelt(series, aliases).filter(pl.col(SERIES).is_in(list(only)))
        numbers = [EVERY_SERIES, *wanted[NUMBER]]
    found = segments.read(connection, name, since, until, only=numbers)
    statements = segments.stack((kinds.typed(frame) for _, frame in found), empty)
    statements, series = merged(statements.select(empty.columns), series, aliases)

    def standing(rows: pl.DataFrame) -> pl.DataFrame:
        return retractions.without_withdrawn(rows, in_force, series, aliases)

    statements = standing(statements)
    if seen.sequence < state.sequence:
        statements = statements.filter(pl.col(SEQUENCE) <= seen.sequence)
    if ends_earlier:
        periods = statements.drop_nulls(TARGET)[PERIOD].to_numpy()
        until = int(periods.max()) + 1 if len(periods) else state.first_period
    if only is not None:
        series = series.with_columns(pl.max(LAST)).filter(pl.col(SERIES).is_in(list(only)))
        statements = statements.filter(pl.col(NUMBER).is_in([EVERY_SERIES, *series[NUMBER]]))
    if seen.as_of is not None:
        current = grid.period_of(seen.as_of)
        statements = known_by(statements, columns, seen.as_of, current, stream.model.delays)
        ended = current - delay(stream, TARGET)
        until = ended if until is None else min(until, ended)
    statements = _without_sentinels(statements, columns)
    if columns.gaps_are_zero:
        cursors = connection.scalars(select(sources.c.cursor).filter_by(stream=name))
        silent = {key: n for cursor in cursors for key, n in cursor.get(SILENT, {}).items()}
        zeros = _zeros(statements, series, since, until, silent)
        statements = segments.stack([statements, standing(zeros)])
    return _joined(statements, series, grid, columns, each_vintage)


def _widened(series: pl.DataFrame, lifted: Sequence[Retraction]) -> pl.DataFrame:
    """The list of series, with the spans that these retractions took from it."""
    spans = [pl.read_parquet(each.spans) for each in lifted if each.spans]
    if not spans:
        return series
    both = pl.concat([series, *spans]).group_by(SERIES, NUMBER, maintain_order=True)
    return both.agg(pl.min(FIRST), pl.max(LAST))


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


def assemble(statements: pl.DataFrame, series: pl.DataFrame, grid: Grid, columns: Columns) -> Table:
    """Join statements that were never stored into one table, with their vintages."""
    statements = _without_sentinels(statements, columns)
    if columns.gaps_are_zero:
        statements = segments.stack([statements, _zeros(statements, series, None, None, {})])
    return _joined(statements, series, grid, columns, each_vintage=True)


def _joined(
    statements: pl.DataFrame, series: pl.DataFrame, grid: Grid, columns: Columns, each_vintage: bool
) -> Table:
    """Each cell's winning values, or those of each of its vintages."""
    names = (TARGET, *columns.covariates)
    values = [name for name in names if name in statements.columns]
    statements = statements.filter(pl.any_horizontal(pl.selectors.by_name(values).is_not_null()))
    if statements[NUMBER].min() == EVERY_SERIES:
        statements = _spread(statements, series, each_vintage)
    # Renumbered by name, one integer sort puts the rows in the table's order.
    series = series.sort(SERIES)
    numbers = series[NUMBER].to_numpy()
    places = np.zeros(numbers.max(initial=0) + 1, np.int32)
    places[numbers] = np.arange(len(numbers))
    rows = segments.newest(
        statements.with_columns(pl.Series(NUMBER, places).gather(statements[NUMBER])),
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


def _zeros(
    statements: pl.DataFrame,
    series: pl.DataFrame,
    since: int | None,
    until: int | None,
    silent: Mapping[str, int],
) -> pl.DataFrame:
    """Zero for each period with no row, from a series' first target to the stream's last."""
    end = pl.col(LAST).max() + 1
    heard = pl.col(SERIES).replace_strict(silent, default=end, return_dtype=pl.Int64)
    end = pl.min_horizontal(end, pl.max_horizontal(heard, pl.col(LAST) + 1))
    spans = series.select(
        NUMBER,
        pl.col(FIRST).clip(lower_bound=since).alias(START),
        end.clip(upper_bound=until).alias(END),
    )
    stated = pl.selectors.by_name(TARGET, LEFT_EMPTY, require_all=False).is_not_null()
    return segments.stack([gap_zeros(statements.filter(pl.any_horizontal(stated)), NUMBER, spans)])
