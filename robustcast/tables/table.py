"""The one shape that every file, frame and query is brought to."""

from dataclasses import dataclass, replace
from datetime import date

import polars as pl

from robustcast._utils.arrays import Integers
from robustcast.tables.columns import Columns
from robustcast.tables.grid import Grid

SERIES = "__series__"
TIME = "__time__"
TARGET = "__target__"
KNOWN_AT = "__known_at__"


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

    def as_of(self, when: str | date) -> "Table":
        """The latest values known by `when`, one row per series and time.

        Where a row does not say when it became known, its target and past covariates are known
        once its period has ended, and its known covariates ahead of it.
        """
        instant = self.grid.instant(when, self.columns.dayfirst)
        observed = pl.lit(pl.Series(self.periods() < self.grid.period_of(instant)))
        published = pl.lit(True)
        if KNOWN_AT in self.frame.columns:
            observed |= pl.col(KNOWN_AT).is_not_null()
            published = (pl.col(KNOWN_AT) <= instant).fill_null(True)
        lagging = [name for name in (TARGET, *self.columns.past) if name in self.frame.columns]
        frame = self.frame.with_columns(
            pl.when(observed).then(pl.col(name)).alias(name) for name in lagging
        ).filter(published & (observed | bool(self.columns.known)))
        return replace(self, frame=frame).latest()
