"""The stored values that replaced others."""

from dataclasses import dataclass, field
from operator import itemgetter
from typing import TYPE_CHECKING, Any

import polars as pl
from sqlalchemy import Connection

from robustcast._utils.errors import InputError
from robustcast.tables.table import KNOWN_AT, SERIES, TARGET, TIME
from robustcast_services.store import observations
from robustcast_services.store.observations.state import clock, earliest_known_between

if TYPE_CHECKING:
    from robustcast_services.config import StreamConfig


@dataclass(frozen=True)
class Revised:
    count: int = 0
    values: list[dict[str, Any]] = field(default_factory=list)
    """The most recently known of them: `known_at`, `series`, `time`, `column`, `old` and `new`."""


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
    state = observations.describe(connection, stream.name)
    if state is None:
        return Revised()
    grid, columns = state.grid, stream.columns
    start, end = (grid.instant(when, columns.dayfirst) if when else None for when in (since, until))
    if start and end and start > end:
        raise InputError(f"--since {since} is after --until {until}. Swap them.")
    bounds = (clock(grid, when) if when else None for when in (start, end))
    first = earliest_known_between(connection, stream.name, *bounds)
    table = None if first is None else observations.revisions(connection, stream, first)
    if table is None or KNOWN_AT not in table.frame.columns:
        return Revised()
    known_at, old, new = pl.col("known_at"), pl.col("old"), pl.col("new")
    wanted = [known_at.is_not_null(), (old != new).fill_null(late)]
    wanted += [*([known_at > start] if start else []), *([known_at <= end] if end else [])]
    same_key = (pl.col(SERIES) == pl.col(SERIES).shift()) & (pl.col(TIME) == pl.col(TIME).shift())
    count, values = 0, []
    for name in (TARGET, *columns.covariates):
        cells = pl.selectors.by_name(name)
        changes = (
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
        count += changes.height
        values += changes.sort(known_at, descending=True, maintain_order=True)[:limit].to_dicts()
    return Revised(count, sorted(values, key=itemgetter("known_at"), reverse=True)[:limit])
