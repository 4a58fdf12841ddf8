"""Withdraw stored values, and bring them back. Both are revisions, and delete nothing."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from datetime import datetime, timedelta

import polars as pl
from sqlalchemy import Connection, insert, update

from robustcast._utils.errors import InputError
from robustcast.tables.io.raw import fold, listed, quoted
from robustcast.tables.table import PERIOD, SERIES, TARGET
from robustcast_services.config import StreamConfig
from robustcast_services.ingestor.arrival import provisional
from robustcast_services.ingestor.statements import with_spans
from robustcast_services.ingestor.writer import Baseline, Ledger, turn
from robustcast_services.store import observations
from robustcast_services.store.database import Store
from robustcast_services.store.observations import (
    FIRST,
    LAST,
    Mark,
    StreamState,
    retractions,
    schema,
    segments,
)
from robustcast_services.store.observations import state as states
from robustcast_services.store.observations.changes import differences
from robustcast_services.store.observations.retractions import Retraction
from robustcast_services.store.observations.segments import NUMBER


@dataclass(frozen=True)
class Summary:
    """A retraction as users see it."""

    id: int
    series: list[str] | None
    """None: every series."""
    since: datetime
    until: datetime
    """The labels of its first and last period."""
    columns: list[str]
    values: int
    """How many it withdrew."""
    retracted_at: datetime
    undone_at: datetime | None


def retract(
    store: Store,
    stream: StreamConfig,
    now: datetime,
    *,
    series: Sequence[str] = (),
    since: str | None = None,
    until: str | None = None,
    columns: Sequence[str] = (),
) -> Summary:
    """Withdraw the values of `series` from `since` through all that `until` names, such as a day.

    By default: every series, from the first period to the last, the target and past covariates.
    """
    if not (series or since or until):
        raise InputError("Say what to withdraw: a series, a span of time (since, until), or both.")
    with store.write(turn(stream.name)) as connection:
        state = _state(connection, stream)
        grid, dayfirst = state.grid, stream.columns.dayfirst
        first = None if since is None else grid.period_of(since, dayfirst)
        last = None if until is None else grid.last_period_of(until, dayfirst)
        if first is not None and last is not None and first > last:
            raise InputError(f"The span begins at {since}, after its end at {until}. Swap them.")
        known = observations.stored_series(connection, stream.name)[SERIES]
        if unknown := [quoted(name) for name in series if name not in known]:
            raise InputError(
                f"The stream {stream.name!r} has no series {listed(unknown)}. It has "
                f"{listed(map(quoted, known))}."
            )
        names = [_stored_name(stream, name) for name in columns]
        made = withdraw(connection, stream, list(series) or None, (first, last), names or None, now)
        if not made.value_count:
            raise InputError("No stored value lies in that span. Check the times and the series.")
    return _summary(made, state, stream)


def undo(store: Store, stream: StreamConfig, number: int, now: datetime) -> Summary:
    """Bring back what a retraction withdrew. Values that have arrived since then still stand."""
    with store.write(turn(stream.name)) as connection:
        state = _state(connection, stream)
        found = [
            each for each in retractions.listed(connection, stream.name) if each.number == number
        ]
        if not found:
            raise InputError(f"The stream {stream.name!r} has no retraction {number}.")
        made = found[0]
        if made.holds_at():
            ending = {"undone_sequence": state.sequence + 1, "undone_at": _stamp(state, now)}
            row = update(schema.retractions).filter_by(stream=stream.name, number=number)
            connection.execute(row.values(ending))
            made = replace(made, undone_sequence=state.sequence + 1, undone_at=_stamp(state, now))
            _record(connection, stream, state, made, now)
    return _summary(made, state, stream)


def list_retractions(connection: Connection, stream: StreamConfig) -> list[Summary]:
    """The newest first."""
    state = states.stored_state(connection, stream.name)
    made = retractions.listed(connection, stream.name)
    return [_summary(each, state, stream) for each in reversed(made)] if state else []


def withdraw(
    connection: Connection,
    stream: StreamConfig,
    series: list[str] | None,
    span: tuple[int | None, int | None],
    names: list[str] | None,
    now: datetime,
) -> Retraction:
    """The work of `retract`, in the caller's transaction. `names` are those that statements use."""
    name, names = stream.name, names or [TARGET, *stream.columns.past]
    state = _state(connection, stream)
    low, high = _extent(connection, stream, now)
    first, last = (
        (low if span[0] is None else max(low, span[0])),
        min(high, span[1] if span[1] is not None else high),
    )
    made = Retraction(
        number=len(retractions.listed(connection, name)) + 1,
        series=series,
        first_period=first,
        last_period=last,
        columns=names,
        value_count=0,
        current_period=state.grid.period_of(now),
        spans=b"",
        sequence=0,
        known_at=now,
    )
    # Provisional values are stored first, so that they too are listed and can be brought back.
    for source in provisional.sources_waiting(connection, name):
        ledger = Ledger(connection, stream, source, now, now, Baseline.read(connection, stream))
        if ledger.waiting.held.filter(covered := made.covers(ledger.series, state.aliases)).height:
            ledger.release(covered)
            ledger.close()
    state = _state(connection, stream)
    before = observations.load_at(connection, stream, Mark(state.sequence), first, last + 1)
    made = replace(made, sequence=state.sequence + 1, known_at=_stamp(state, now))
    connection.execute(insert(schema.retractions), {"stream": name, **asdict(made)})
    narrowed = _record(connection, stream, state, made, now)
    after = observations.load_at(connection, stream, Mark(made.sequence), first, last + 1)
    count = sum(differences(before, after, column).height for column in names)
    row = update(schema.retractions).filter_by(stream=name, number=made.number)
    connection.execute(row.values(value_count=count, spans=segments.to_parquet(narrowed)))
    return replace(made, value_count=count)


def _record(
    connection: Connection,
    stream: StreamConfig,
    state: StreamState,
    made: Retraction,
    now: datetime,
) -> pl.DataFrame:
    """Log that `made` began or ended. Gives the old spans of the series whose spans changed."""
    name, stamp = stream.name, _stamp(state, now)
    old = observations.stored_series(connection, name)
    standing = retractions.in_force(connection, name)
    series = old.with_columns(pl.lit(None, pl.Int64).alias(edge) for edge in (FIRST, LAST))
    for _, frame in segments.each(connection, name):
        series = with_spans(
            series, retractions.without_withdrawn(frame, standing, old, state.aliases)
        )
    new = replace(state.spanning(series), sequence=state.sequence + 1, pulled_at=stamp)
    # Zeros for gaps end with the last target, wherever that now is.
    moved = new.last_period != state.last_period and stream.columns.gaps_are_zero
    ends = [each.last_period + 1 for each in (state, new) if moved and not each.is_empty]
    change = {
        "first_period": min([made.first_period, *ends]),
        "known_from": stamp,
        "known_to": stamp,
    }
    connection.execute(insert(schema.changes), {"stream": name, "sequence": new.sequence, **change})
    states.update_state(connection, name, new, series=segments.to_parquet(series))
    return old.join(series, [NUMBER, FIRST, LAST], "anti", nulls_equal=True)


def _extent(connection: Connection, stream: StreamConfig, now: datetime) -> tuple[int, int]:
    """The first and last period of all that is stored or provisional."""
    periods = list(segments.extent(connection, stream.name))
    for source in provisional.sources_waiting(connection, stream.name):
        periods += provisional.Waiting.read(connection, stream, source, now).rows[PERIOD].to_list()
    return min(periods, default=0), max(periods, default=-1)


def _state(connection: Connection, stream: StreamConfig) -> StreamState:
    state = Baseline.read(connection, stream).state
    if state is None:
        raise InputError(f"The stream {stream.name!r} has stored nothing yet.")
    return state


def _stamp(state: StreamState, now: datetime) -> datetime:
    """Strictly after the last pull, so that asking as of that pull still gives what it saw."""
    return max(states.clock(state.grid, now), state.pulled_at + timedelta(microseconds=1))


def _stored_name(stream: StreamConfig, column: str) -> str:
    names = {stream.columns.target: TARGET} | {name: name for name in stream.columns.covariates}
    for name, stored in names.items():
        if fold(name) == fold(column):
            return stored
    raise InputError(
        f"The stream {stream.name!r} has no column {quoted(column)}. It has "
        f"{listed(map(quoted, names))}."
    )


def _summary(made: Retraction, state: StreamState, stream: StreamConfig) -> Summary:
    since, until = state.grid.times([made.first_period, made.last_period])
    columns = [stream.columns.target if name == TARGET else name for name in made.columns]
    return Summary(
        made.number,
        made.series,
        since,
        until,
        columns,
        made.value_count,
        made.known_at,
        made.undone_at,
    )
