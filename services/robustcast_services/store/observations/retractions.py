"""Withdrawn values. Their statements stay in the store, and are hidden when they are read."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from datetime import datetime

import polars as pl
from sqlalchemy import Connection, select

from robustcast.tables.parse.aliases import Aliases, respelt
from robustcast.tables.table import PERIOD, SERIES
from robustcast_services.store.observations.schema import retractions
from robustcast_services.store.observations.segments import NUMBER, SEQUENCE
from robustcast_services.store.observations.state import Mark


@dataclass(frozen=True)
class Retraction:
    """Withdraws what was stored before `sequence` about some series, periods and columns."""

    number: int
    """Counts from 1 in each stream."""
    series: list[str] | None
    """None: all of them."""
    first_period: int
    last_period: int
    columns: list[str]
    """As statements name them."""
    value_count: int
    current_period: int
    """The period in which it was made."""
    spans: bytes
    """The rows of the stream's list of series that it narrowed, as they were, in Parquet."""
    sequence: int
    known_at: datetime
    undone_sequence: int | None = None
    undone_at: datetime | None = None

    def holds_at(self, mark: Mark | None = None) -> bool:
        """Whether it had been made, and not undone, at a mark. None: now."""
        undone = self.undone_sequence is not None
        if mark is None:
            return not undone
        undone = undone and mark.has_seen(self.undone_sequence or 0, self.undone_at)
        return mark.has_seen(self.sequence, self.known_at) and not undone

    def covers(self, series: pl.DataFrame, aliases: Mapping[str, Aliases]) -> pl.Expr:
        """Selects the rows, by NUMBER and PERIOD, of its span and of any spelling of its series."""
        inside = pl.col(PERIOD).is_between(self.first_period, self.last_period)
        if self.series is None:
            return inside
        usual = [aliases.get(SERIES, {}).get(name, name) for name in self.series]
        numbers = respelt(series, aliases).filter(pl.col(SERIES).is_in(usual))[NUMBER]
        return inside & pl.col(NUMBER).is_in(numbers.implode())


def listed(connection: Connection, stream: str) -> list[Retraction]:
    """All that the stream has had, the oldest first."""
    query = select(*(retractions.c[field.name] for field in fields(Retraction)))
    query = query.where(retractions.c.stream == stream).order_by(retractions.c.number)
    return [Retraction(**row) for row in connection.execute(query).mappings()]


def in_force(connection: Connection, stream: str) -> list[Retraction]:
    return [each for each in listed(connection, stream) if each.holds_at()]


def is_withdrawn(
    column: str, made: Iterable[Retraction], series: pl.DataFrame, aliases: Mapping[str, Aliases]
) -> pl.Expr:
    """Selects the statements whose value of `column` is withdrawn.

    A row with no SEQUENCE is a zero for a gap, which is withdrawn only if its period had ended.
    """
    return pl.any_horizontal(
        pl.lit(False),
        *(
            each.covers(series, aliases)
            & (pl.col(SEQUENCE) < each.sequence).fill_null(pl.col(PERIOD) < each.current_period)
            for each in made
            if column in each.columns
        ),
    )


def without_withdrawn(
    statements: pl.DataFrame,
    made: Sequence[Retraction],
    series: pl.DataFrame,
    aliases: Mapping[str, Aliases],
) -> pl.DataFrame:
    """The statements with nulls for their withdrawn values."""
    names = {name for each in made for name in each.columns} & set(statements.columns)
    if not names:
        return statements
    return statements.with_columns(
        pl.when(~is_withdrawn(name, made, series, aliases)).then(pl.col(name)).alias(name)
        for name in names
    )
