"""What the store knows about a stream without opening a segment."""

from dataclasses import asdict, dataclass, fields, replace
from datetime import date, datetime
from typing import Any

import polars as pl
from sqlalchemy import Connection, func, insert, or_, select, update

from robustcast._utils.errors import InputError
from robustcast.tables.columns import Columns, parse_frequency
from robustcast.tables.grid import Grid
from robustcast_services.store.observations.schema import changes, streams
from robustcast_services.store.schema import to_utc

FIRST, LAST = "first_period", "last_period"


@dataclass(frozen=True)
class StreamState:
    grid: Grid
    meaning: dict[str, Any]
    """The settings without which the stored values would mean something else."""
    is_text: dict[str, bool]
    """Each column that has a value, and whether it holds labels."""
    sequence: int
    """Rises with every change."""
    rows: int
    """Stored rows, revisions included."""
    first_period: int
    last_period: int
    """The span of the target. With no target, it ends before it begins."""
    first_pulled_at: datetime
    pulled_at: datetime
    """The stream's clock, which goes back only when it is found to have run fast."""
    aliases: dict[str, dict[str, str]]
    """By column, the usual spelling of each rare name or label."""
    unchecked_until: int | None = None
    """The last period in which an earlier release may have stored a fragment of a total."""

    @property
    def is_empty(self) -> bool:
        """Every target is provisional or has been withdrawn."""
        return self.last_period < self.first_period

    def spanning(self, series: pl.DataFrame) -> "StreamState":
        """With the span of a list of series."""
        first, last = series.select(pl.min(FIRST), pl.max(LAST)).row(0)
        first, last = (0, -1) if first is None else (first, last)
        return replace(self, first_period=first, last_period=last)

    def check(self, name: str, columns: Columns) -> None:
        stored, wanted = self.meaning | {"frequency": self.grid.name}, meaning(columns)
        step = (self.grid.unit, self.grid.count)
        if columns.frequency and parse_frequency(columns.frequency) != step:
            wanted["frequency"] = columns.frequency
        for setting, value in wanted.items():
            if stored[setting] != value:
                raise InputError(
                    f"The stream {name!r} was stored with {setting} = {stored[setting]!r}, "
                    f"and now has {value!r}. Put the setting back, or give the stream a new name "
                    "to load it afresh."
                )


def meaning(columns: Columns) -> dict[str, Any]:
    return {
        "target": columns.target,
        "series": [name.strip().casefold() for name in columns.series],
        "timezone": columns.timezone,
    }


def describe(connection: Connection, name: str) -> StreamState | None:
    """None while the stream has no target value."""
    state = stored_state(connection, name)
    return None if state is None or state.is_empty else state


def stored_state(connection: Connection, name: str) -> StreamState | None:
    """None until the stream has been sent a target, even one that is provisional."""
    query = select(*(streams.c[field.name] for field in fields(StreamState)))
    row = connection.execute(query.where(streams.c.stream == name)).mappings().first()
    return None if row is None else StreamState(**{**row, "grid": Grid(**row["grid"])})


def save(
    connection: Connection, name: str, state: StreamState, series: bytes, tally: bytes
) -> None:
    if not update_state(connection, name, state, series=series, tally=tally):
        values = {**asdict(state), "series": series, "tally": tally}
        connection.execute(insert(streams), {"stream": name, **values})


def update_state(connection: Connection, name: str, state: StreamState, **lists: bytes) -> bool:
    """False if the stream has no row yet."""
    row = update(streams).where(streams.c.stream == name)
    return bool(connection.execute(row, {**asdict(state), **lists}).rowcount)


def clock(grid: Grid, when: str | date) -> datetime:
    """A time as the store keeps it."""
    return to_utc(grid.instant(when))


@dataclass(frozen=True)
class Mark:
    """What a reader has seen: everything up to a sequence number that was known at a time."""

    sequence: int = 0
    as_of: datetime | None = None

    def has_seen(self, sequence: int, known_at: datetime | None) -> bool:
        is_known = self.as_of is None or known_at is None or known_at <= self.as_of
        return sequence <= self.sequence and is_known


def mark(connection: Connection, name: str, as_of: str | date | None = None) -> Mark:
    """The mark of a `load` in the same transaction."""
    state = stored_state(connection, name)
    if state is None:
        return Mark()
    return Mark(state.sequence, None if as_of is None else clock(state.grid, as_of))


def earliest_known_between(
    connection: Connection, name: str, after: datetime | None, by: datetime | None
) -> int | None:
    """No earlier period has a value with a KNOWN_AT between these times. None: no period has."""
    query = select(func.min(changes.c.first_period)).where(
        changes.c.stream == name,
        changes.c.known_to > after if after else changes.c.known_to.is_not(None),
    )
    period: int | None = connection.scalar(query.where(changes.c.known_from <= by) if by else query)
    return period


def earliest_change(
    connection: Connection, name: str, seen: Mark, as_of: str | date | None = None
) -> int | None:
    """The first period in which a `load` now may differ from the one at `seen`.

    Periods that have merely ended since then do not count.
    """
    state = stored_state(connection, name)
    if state is None:
        return None
    now = None if as_of is None else clock(state.grid, as_of)
    earliest = select(func.min(changes.c.first_period)).where(changes.c.stream == name)
    stored_since = earliest.where(changes.c.sequence > seen.sequence)
    if now is not None:
        known = or_(changes.c.known_from.is_(None), changes.c.known_from <= now)
        stored_since = stored_since.where(known)
    periods = [connection.scalar(stored_since)]
    if now != seen.as_of:
        sooner, *later = sorted(time for time in (now, seen.as_of) if time is not None)
        periods.append(earliest_known_between(connection, name, sooner, min(later, default=None)))
        if now == sooner and state.grid.period_of(sooner) <= state.last_period:
            periods.append(state.grid.period_of(sooner))
    return min((period for period in periods if period is not None), default=None)
