"""Write a table that may be only a part of what is known about its periods."""

from dataclasses import replace

import polars as pl

from robustcast.tables.present import has_any, measured
from robustcast.tables.table import PERIOD, SERIES, TARGET, TIME, Table
from robustcast_services.ingestor.arrival.events import CELL, Gathering
from robustcast_services.ingestor.arrival.provisional import RELEASED, give_way
from robustcast_services.ingestor.arrival.repeated_hour import resolved
from robustcast_services.ingestor.pull import PUSH, Delivery
from robustcast_services.ingestor.writer import Ledger
from robustcast_services.store.observations import retractions, segments
from robustcast_services.store.observations.events import StoredEvents
from robustcast_services.store.observations.segments import EVERY_SERIES, NUMBER, SEQUENCE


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
    columns, grid = ledger.stream.columns, table.grid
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
    if ledger.state and not ledger.state.is_empty and ledger.source != PUSH:
        # The last pull may have left out a period that its rows covered only in part.
        first = min(first, ledger.state.last_period + 1)
    stored = StoredEvents(ledger.connection, ledger.stream.name, (first, last), ledger.kinds.typed)
    gathering = Gathering(
        ledger.source,
        ledger.own_names,
        table.rule,
        columns,
        grid,
        ledger.sequence,
        lambda events: _is_withdrawn(ledger, events),
        (first, last),
        may_be_cut,
    )
    names = [
        name
        for name in (TARGET, *columns.covariates)
        if name in view.columns and view[name].count()
    ]
    held = _cells(ledger, first, last + 1, [TARGET] if TARGET in names else names)
    events, changed, values = gathering.merge(view, stored.frames, held)
    if changed.len():
        stored.replace(events, changed)
    values = values.with_columns(grid.times(values[PERIOD].to_numpy()).alias(TIME))
    frame = pl.concat([values.select(table.frame.columns), plans], how="vertical_relaxed")
    ledger.add(replace(table, frame=frame.sort(SERIES, TIME)), overrules=True)
    # These values take in the events of every source, so older ones must not follow them.
    cells = values.drop_nulls(TARGET).join(ledger.series, SERIES)
    give_way(ledger.connection, ledger.stream.name, ledger.source, cells)
    return (*table.event_notes, *gathering.notes)


def _cells(ledger: Ledger, since: int, until: int | None, names: list[str]) -> pl.DataFrame:
    """SERIES, PERIOD and the TARGET in force, for the cells that were ever given these columns."""
    blank = pl.DataFrame(schema={TARGET: pl.Float64})
    stored = segments.stack([*(frame for _, frame in ledger.read(since, until)), blank])
    stored = stored.filter(has_any([name for name in names if name in stored.columns]))
    rows = segments.newest(ledger.standing(stored.select(*segments.BOOKKEEPING, TARGET)))
    return _named(ledger, rows)


def _targets(ledger: Ledger, since: int) -> pl.DataFrame:
    """The targets in force from a period on, and the source's provisional ones."""
    waiting = segments.stack([ledger.waiting.rows, pl.DataFrame(schema={TARGET: pl.Float64})])
    waiting = _named(ledger, waiting.filter(~pl.col(RELEASED)))
    both = pl.concat([_cells(ledger, since, None, [TARGET]), waiting]).drop_nulls()
    return both.unique(CELL, keep="last")


def _named(ledger: Ledger, statements: pl.DataFrame) -> pl.DataFrame:
    rows = statements.join(ledger.series, NUMBER, "left")
    return rows.select(pl.col(SERIES).fill_null(ledger.stream.columns.target), PERIOD, TARGET)


def _is_withdrawn(ledger: Ledger, events: pl.DataFrame) -> pl.Series:
    if not (ledger.retractions and ledger.state):
        return pl.repeat(False, events.height, eager=True)
    rows = events.select(*CELL, SEQUENCE).join(ledger.series, SERIES, "left", maintain_order="left")
    rows = rows.with_columns(pl.col(NUMBER).fill_null(EVERY_SERIES))
    covered = retractions.is_withdrawn(
        TARGET, ledger.retractions, ledger.series, ledger.state.aliases
    )
    return rows.with_columns(covered.alias(TARGET))[TARGET]
