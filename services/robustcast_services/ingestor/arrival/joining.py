"""Write a table that may be only a part of what is known about its periods."""

from dataclasses import replace

import polars as pl

from robustcast.tables.parse.unfinished import WRITTEN
from robustcast.tables.present import has_any, measured
from robustcast.tables.table import KNOWN_AT, PERIOD, SERIES, TARGET, TIME, Table
from robustcast_services.ingestor.arrival.events import Gathering
from robustcast_services.ingestor.arrival.identity import CELL, STAMPS
from robustcast_services.ingestor.arrival.repeated_hour import resolved
from robustcast_services.ingestor.pull import PUSH, Delivery
from robustcast_services.ingestor.statements import known_at_in_utc
from robustcast_services.ingestor.writer import Ledger
from robustcast_services.store.observations import retractions, segments
from robustcast_services.store.observations.events import StoredEvents
from robustcast_services.store.observations.segments import EVERY_SERIES, NUMBER, SEQUENCE
from robustcast_services.store.schema import to_utc

_NEWEST = "__newest__"


def write(ledger: Ledger, table: Table, *, may_be_cut: bool = False) -> tuple[str, ...]:
    """Add a table to the ledger, and give its notes. `may_be_cut`: it was read from a file."""
    if isinstance(table, Delivery) and table.events is not None:
        return _write_events(ledger, table, table.events, may_be_cut)
    if isinstance(table, Delivery) and table.unsure is not None and ledger.state:
        pushed = ledger.source == PUSH
        table = resolved(table, lambda since: _targets(ledger, since), ledger.clock, pushed=pushed)
    ledger.add(table)
    return table.notes


def _write_events(
    ledger: Ledger, table: Delivery, view: pl.DataFrame, may_be_cut: bool
) -> tuple[str, ...]:
    columns = replace(ledger.stream.columns, repeats=table.rule, later_rows=table.later_rows)
    grid, state = table.grid, ledger.state
    view = view.with_columns(known_at_in_utc(view, grid))
    if ledger.source == PUSH:
        # A row with known covariates alone is a plan, which replaces the one before.
        plans = table.frame.filter(~has_any(measured(table.frame, columns)))
        view = view.filter(has_any(measured(view, columns)))
        if view.is_empty():
            ledger.add(table)
            return table.notes
    else:
        plans = table.frame.clear()
    first, last = view.select(first=pl.min(PERIOD), last=pl.max(PERIOD)).row(0)
    if state and not state.is_empty and ledger.source != PUSH:
        # The last pull may have left out a period that its rows covered only in part.
        first = min(first, state.last_period + 1)
    stored = StoredEvents(ledger.connection, ledger.stream.name, (first, last), ledger.kinds.typed)
    gathering = Gathering(
        ledger.source,
        ledger.own_names,
        columns,
        grid,
        ledger.sequence,
        lambda events: _is_withdrawn(ledger, events),
        (first, last),
        may_be_cut,
        state.first_period if state else first,
        ledger.revised_at(grid),
    )
    names = [
        name
        for name in (TARGET, *columns.covariates)
        if name in view.columns and view[name].count()
    ]
    held = _cells(ledger, first, last + 1, [TARGET] if TARGET in names else names)
    waiting = _named(ledger, ledger.waiting.rows).select(*CELL, KNOWN_AT)
    events, changed, values = gathering.merge(view, stored.frames, held, waiting)
    if changed.len():
        stored.replace(events, changed)
        for before in stored.frames:
            ledger.waiting.running.update(changed.filter(changed.is_in(before[PERIOD].implode())))
        if table.written is None:
            table = replace(table, written=_reached_by_all(ledger, view))
    values = values.with_columns(grid.times(values[PERIOD].to_numpy()).alias(TIME))
    parts = [values.drop(PERIOD), plans]
    if table.later_rows == "replace" and KNOWN_AT in values.columns:
        # Only the newest export's events are kept, so a new period's past comes from the table.
        new = values.join(held.drop_nulls(TARGET), CELL, "anti")
        new = new.select(SERIES, TIME, pl.col(KNOWN_AT).alias(_NEWEST))
        past = table.frame.join(new, [SERIES, TIME]).filter(pl.col(KNOWN_AT) < pl.col(_NEWEST))
        parts.append(past.drop(_NEWEST))
    frame = pl.concat(parts, how="diagonal_relaxed").sort(SERIES, TIME)
    ledger.add(replace(table, frame=frame), overrules=True)
    # These values take in the events of every source, so older ones must not follow them.
    ledger.outdate(values.join(ledger.series, SERIES))
    return (*table.event_notes, *gathering.notes)


def _reached_by_all(ledger: Ledger, events: pl.DataFrame) -> pl.DataFrame:
    """Events with no file come as they happen, so a new one speaks for every series."""
    last = events.filter(has_any(measured(events, ledger.stream.columns)))[PERIOD].max()
    now = int(to_utc(ledger.clock).timestamp())
    names = pl.concat([ledger.series.select(SERIES), events.select(SERIES)]).unique()
    return names.with_columns(
        pl.lit(last, pl.Int64).alias(PERIOD), pl.lit(now, pl.Int64).alias(WRITTEN)
    )


def _cells(ledger: Ledger, since: int, until: int | None, names: list[str]) -> pl.DataFrame:
    """For each cell that was ever given these columns: the TARGET in force, and its STAMPS."""
    blank = pl.DataFrame(schema={TARGET: pl.Float64})
    stored = segments.stack([*(frame for _, frame in ledger.read(since, until)), blank])
    stored = stored.filter(has_any([name for name in names if name in stored.columns]))
    stored = stored.select(*segments.BOOKKEEPING, TARGET)
    key = [NUMBER, PERIOD]
    stamps = stored.drop_nulls(KNOWN_AT).group_by(key).agg(pl.col(KNOWN_AT).alias(STAMPS))
    rows = segments.newest(ledger.standing(stored)).join(stamps, key, "left")
    return _named(ledger, rows).select(*CELL, TARGET, STAMPS)


def _targets(ledger: Ledger, since: int) -> pl.DataFrame:
    """The targets in force from a period on, and the source's provisional ones."""
    both = (_cells(ledger, since, None, [TARGET]), _named(ledger, ledger.waiting.held))
    targets = pl.concat(rows.select(*CELL, TARGET) for rows in both)
    return targets.drop_nulls().unique(CELL, keep="last")


def _named(ledger: Ledger, statements: pl.DataFrame) -> pl.DataFrame:
    rows = statements.join(ledger.series, NUMBER, "left")
    return rows.with_columns(pl.col(SERIES).fill_null(ledger.stream.columns.target))


def _is_withdrawn(ledger: Ledger, events: pl.DataFrame) -> pl.Series:
    if not (ledger.retractions and ledger.state):
        return pl.repeat(False, events.height, eager=True)
    rows = events.select(*CELL, SEQUENCE).join(ledger.series, SERIES, "left", maintain_order="left")
    rows = rows.with_columns(pl.col(NUMBER).fill_null(EVERY_SERIES))
    covered = retractions.is_withdrawn(
        TARGET, ledger.retractions, ledger.series, ledger.state.aliases
    )
    return rows.with_columns(covered.alias(TARGET))[TARGET]
