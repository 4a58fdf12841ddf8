"""Mend what a clock that ran fast has written, once it is right again."""

from dataclasses import replace
from datetime import datetime, timedelta

import polars as pl
from sqlalchemy import Connection, select, update

from robustcast.tables.present import Present, has_any, measured
from robustcast.tables.table import KNOWN_AT
from robustcast_services.config import StreamConfig
from robustcast_services.ingestor import retract
from robustcast_services.ingestor.arrival import provisional
from robustcast_services.store.observations import StreamState, schema, segments
from robustcast_services.store.observations import state as states

_TOLERANCE = timedelta(days=2)
"""A stream's clock may be this far ahead by right, after a run as of tomorrow."""


def ran_fast(state: StreamState | None, stream: StreamConfig, now: datetime) -> bool:
    """Whether the stream's clock is far ahead of `now`, and its data do not bear that out.

    Stored targets from after `now` suggest that it is `now` that is wrong.
    """
    if state is None or state.pulled_at <= states.clock(state.grid, now) + _TOLERANCE:
        return False
    return state.last_period <= Present.at(state.grid, now, final=stream.columns.final).latest


def mend(connection: Connection, stream: StreamConfig, now: datetime) -> list[str]:
    """Bring every time of arrival that lies ahead back to `now`. Gives a note if there were any."""
    name, state = stream.name, states.stored_state(connection, stream.name)
    if state is None or not ran_fast(state, stream, now):
        return []
    right, wrong = states.clock(state.grid, now), state.pulled_at
    _restamp(connection, name, right, wrong)
    for table, columns in (
        (schema.changes, ("known_from", "known_to")),
        (schema.retractions, ("known_at", "undone_at")),
    ):
        for column in table.c[columns]:
            ahead = update(table).where(table.c.stream == name, column > right, column <= wrong)
            connection.execute(ahead.values({column: right}))
    first = min(state.first_pulled_at, right)
    states.update_state(connection, name, replace(state, first_pulled_at=first, pulled_at=right))
    present = Present.at(state.grid, now, final=stream.columns.final)
    if not state.is_empty and state.last_period >= present.current:
        _hold_again(connection, stream, state.last_period, now)
    return [f"The clock had run ahead to {wrong:%Y-%m-%d %H:%M} UTC. Arrival times were put right."]


def _restamp(connection: Connection, name: str, right: datetime, wrong: datetime) -> None:
    since = states.earliest_known_between(connection, name, right, wrong)
    if since is None:
        return
    table = schema.segments
    query = select(table.c.id, table.c.parquet).where(
        table.c.stream == name, table.c.last_period >= since
    )
    is_ahead = pl.col(KNOWN_AT).is_between(right, wrong, closed="right")
    frames = ((row.id, pl.read_parquet(row.parquet)) for row in connection.execute(query))
    found = {number: frame for number, frame in frames if frame.select(is_ahead.any()).item()}
    if not found:
        return
    # A microsecond apart, so that they keep their order.
    times = pl.concat(frame.filter(is_ahead)[KNOWN_AT] for frame in found.values()).unique().sort()
    mended = [right - timedelta(microseconds=step) for step in reversed(range(len(times)))]
    for number, frame in found.items():
        stamps = pl.col(KNOWN_AT).replace(times, pl.Series(mended, dtype=segments.UTC_TIME))
        parquet = segments.to_parquet(frame.with_columns(stamps))
        connection.execute(update(table).where(table.c.id == number).values(parquet=parquet))


def _hold_again(connection: Connection, stream: StreamConfig, period: int, now: datetime) -> None:
    """The running period was taken to have ended, so its values go back to waiting."""
    stored = segments.read(connection, stream.name, period, period + 1)
    retract.withdraw(connection, stream, None, (period, period), None, now)
    for source in dict(stored):
        rows = segments.newest(segments.stack(frame for name, frame in stored if name == source))
        names = measured(rows, stream.columns)
        rows = rows.filter(has_any(names)).select(*segments.BOOKKEEPING, *names)
        waiting = provisional.Waiting.read(connection, stream, source, now)
        waiting.hold(rows.with_columns(pl.lit(None, segments.UTC_TIME).alias(KNOWN_AT)))
        waiting.save(connection, stream.name, source)
    # An export that comes again unchanged must now be compared.
    connection.execute(update(schema.sources).filter_by(stream=stream.name).values(digests=[]))
