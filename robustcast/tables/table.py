"""The one shape that every file, frame and query is brought to."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import date, datetime

import polars as pl

from robustcast._utils.arrays import Integers
from robustcast.tables.columns import Columns
from robustcast.tables.grid import Grid

SERIES = "__series__"
TIME = "__time__"
TARGET = "__target__"
KNOWN_AT = "__known_at__"
PERIOD = "__period__"


@dataclass(frozen=True, eq=False)
class Table:
    """Observations on a regular grid, sorted by and unique on series, time and any KNOWN_AT.

    `frame` holds SERIES (text), TIME (the period's label), TARGET (finite or null), each covariate
    under its own name (Float64, or String if categorical) and perhaps KNOWN_AT (typed like TIME).
    Gaps have no rows. `notes` says what was done to the data on the way in.
    """

    frame: pl.DataFrame
    grid: Grid
    columns: Columns
    notes: tuple[str, ...] = ()
    parts: pl.DataFrame | None = field(default=None, kw_only=True)
    """The events or finer readings that were combined into `frame`, each with its PERIOD."""

    @property
    def has_finer_parts(self) -> bool:
        """Whether some inputs came more often than the target."""
        return self.parts is not None and self.columns.repeats == "refuse"

    def periods(self) -> Integers:
        """The period of each row."""
        return self.grid.periods(self.frame[TIME])

    def latest(self) -> "Table":
        """One row per series and time, with each column's newest value."""
        if KNOWN_AT not in self.frame.columns:
            return self
        newest = (
            self.frame.sort(SERIES, TIME, KNOWN_AT)
            .drop(KNOWN_AT)
            .group_by(SERIES, TIME, maintain_order=True)
            .agg(pl.all().drop_nulls().last())
        )
        return replace(self, frame=newest)

    def as_of(self, when: str | date, delays: Mapping[str, int] | None = None) -> "Table":
        """The latest values known by `when`, one row per series and time. See `known_by`."""
        instant = self.grid.instant(when, self.columns.dayfirst)
        current = self.grid.period_of(instant)
        rows = self.frame.with_columns(pl.Series(PERIOD, self.periods()))
        rows = known_by(rows, self.columns, instant, current, delays or {})
        if not self.columns.ahead:
            rows = rows.filter(pl.col(PERIOD) < current)
        return replace(self, frame=rows.drop(PERIOD)).latest()


def known_by(
    rows: pl.DataFrame, columns: Columns, instant: datetime, current: int, delays: Mapping[str, int]
) -> pl.DataFrame:
    """What was known at `instant`, which lies in the period `current`. Nothing else decides that.

    A row with a KNOWN_AT is left out until then. A target or a past covariate is null until its
    period has ended and, if its row has no KNOWN_AT, for its number of periods in `delays` after
    that. `rows` has PERIOD, and `instant` is in the convention of its KNOWN_AT.
    """
    undated = pl.lit(True)
    if KNOWN_AT in rows.columns:
        undated = pl.col(KNOWN_AT).is_null()
        rows = rows.filter(undated | (pl.col(KNOWN_AT) <= instant))
    lagging = {TARGET: columns.target} | {name: name for name in columns.past}
    return rows.with_columns(
        pl.when(pl.col(PERIOD) + undated.cast(pl.Int64) * delays.get(name, 0) < current)
        .then(pl.col(column))
        .alias(column)
        for column, name in lagging.items()
        if column in rows.columns
    )
