"""The stored values that replaced others, or were withdrawn."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from operator import itemgetter
from typing import TYPE_CHECKING, Any

import polars as pl
from sqlalchemy import Connection

from robustcast._utils.errors import InputError
from robustcast.tables.grid import Grid
from robustcast.tables.table import KNOWN_AT, SERIES, TARGET, TIME, Table
from robustcast_services.store import observations
from robustcast_services.store.observations import Mark, retractions
from robustcast_services.store.observations.changes import differences
from robustcast_services.store.observations.state import clock, earliest_known_between

if TYPE_CHECKING:
    from robustcast_services.config import StreamConfig


@dataclass(frozen=True)
class Revised:
    count: int = 0
    values: list[dict[str, Any]] = field(default_factory=list)
    """The most recently known of them: `known_at`, `series`, `time`, `column`, `old` and `new`.

    `new` is None for a value that was withdrawn, and `old` for one that was brought back.
    """


def list_revised(
    connection: Connection,
    stream: "StreamConfig",
    since: str | None,
    until: str | None,
    limit: int,
    *,
    late: bool,
) -> Revised:
    """What became known after `since` and by `until`. With `late`, also with no old value."""
    state = observations.stored_state(connection, stream.name)
    if state is None:
        return Revised()
    grid, columns = state.grid, stream.columns
    start, end = (grid.instant(when, columns.dayfirst) if when else None for when in (since, until))
    if start and end and start > end:
        raise InputError(f"--since {since} is after --until {until}. Swap them.")
    after, by = (clock(grid, when) if when else None for when in (start, end))
    found = list(_retracted(connection, stream, grid, after, by))
    first = earliest_known_between(connection, stream.name, after, by)
    table = None if first is None else observations.revisions(connection, stream, first)
    if table is not None and KNOWN_AT in table.frame.columns:
        found += _replaced(table, start, end, late=late)
    newest = (rows.sort("known_at", descending=True, maintain_order=True)[:limit] for rows in found)
    values = [change for rows in newest for change in rows.to_dicts()]
    count = sum(rows.height for rows in found)
    return Revised(count, sorted(values, key=itemgetter("known_at"), reverse=True)[:limit])


def _retracted(
    connection: Connection,
    stream: "StreamConfig",
    grid: Grid,
    after: datetime | None,
    by: datetime | None,
) -> Iterator[pl.DataFrame]:
    """The values that each retraction withdrew, and that undoing it brought back."""
    for made in retractions.listed(connection, stream.name):
        span = made.first_period, made.last_period + 1
        for sequence, when in (
            (made.sequence, made.known_at),
            (made.undone_sequence, made.undone_at),
        ):
            if not (sequence and when) or (after and when <= after) or (by and when > by):
                continue
            old, new = (
                observations.load_at(connection, stream, Mark(number), *span)
                for number in (sequence - 1, sequence)
            )
            for name in (name for name in made.columns if name in new.frame.columns):
                yield differences(old, new, name).select(
                    known_at=pl.lit(grid.instant(when), grid.dtype),
                    series=SERIES,
                    time=TIME,
                    column=pl.lit(stream.columns.target if name == TARGET else name),
                    old="old",
                    new="new",
                )


def _replaced(
    table: Table, start: datetime | None, end: datetime | None, *, late: bool
) -> Iterator[pl.DataFrame]:
    columns = table.columns
    known_at, old, new = pl.col("known_at"), pl.col("old"), pl.col("new")
    wanted = [known_at.is_not_null(), (old != new).fill_null(late)]
    wanted += [*([known_at > start] if start else []), *([known_at <= end] if end else [])]
    same_key = (pl.col(SERIES) == pl.col(SERIES).shift()) & (pl.col(TIME) == pl.col(TIME).shift())
    for name in (TARGET, *columns.covariates):
        cells = pl.selectors.by_name(name)
        yield (
            table.frame.filter(cells.is_not_null())
            .select(
                known_at=KNOWN_AT,
                series=SERIES,
                time=TIME,
                column=pl.lit(columns.target if name == TARGET else name),
                old=pl.when(same_key).then(cells.shift()),
                new=cells,
            )
            .filter(wanted)
        )
