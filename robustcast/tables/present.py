"""Where the present lies on a grid: which periods have ended, are running or are still to come."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import polars as pl

from robustcast._utils.arrays import Integers
from robustcast.tables.columns import Columns
from robustcast.tables.grid import Grid
from robustcast.tables.table import TARGET

_SKEW = timedelta(minutes=5)
WEST, _EAST = timedelta(hours=12), timedelta(hours=14)
"""How far a clock may be behind UTC, and ahead of it."""
_DAY_AHEAD = timedelta(days=2)
"""How early a final value may be published, as tomorrow's electricity prices are."""


@dataclass(frozen=True)
class Present:
    """Three period numbers, in rising order. They differ where the data's zone is not known."""

    earliest: int
    """Every period before this one has certainly ended."""
    current: int
    """The first period that is taken not to have ended."""
    latest: int
    """The last period that may have a measured value. Later ones are the future."""

    @classmethod
    def at(cls, grid: Grid, now: datetime, *, final: bool = False) -> "Present":
        """Data with no zone is read by the wall clock of `now`. `final`: as in `Columns`."""
        instant = grid.instant(now)
        if grid.timezone or now.tzinfo:
            utc = (instant if grid.timezone else now).astimezone(UTC)
        else:
            utc = now
        if final:
            latest = grid.period_of(utc + _DAY_AHEAD)
            return cls(latest + 1, latest + 1, latest)
        west, east = (timedelta(), timedelta()) if grid.timezone else (WEST, _EAST)
        behind, ahead = grid.periods(pl.Series([utc - west, utc + east + _SKEW])).tolist()
        return cls(behind, grid.period_of(instant), ahead)

    def given(self, periods: Integers) -> "Present":
        """Narrowed by the periods that have measured values: one that has begun ends the others."""
        if self.latest < self.current:
            return self
        if (periods == self.latest + 1).any():
            # Values that run on into the future were filled in ahead, and show nothing.
            return Present(self.earliest, self.current, self.current)
        newest = int(periods[periods <= self.latest].max(initial=self.earliest))
        return Present(newest, max(self.current, newest), self.latest)


def measured(rows: pl.DataFrame, columns: Columns) -> list[str]:
    """Those columns of `rows` that cannot be known ahead: TARGET and the past covariates."""
    return [name for name in (TARGET, *columns.past) if name in rows.columns]


def has_any(names: list[str]) -> pl.Expr:
    """Whether a row has a value in any of these columns."""
    return pl.any_horizontal(pl.lit(False), *(pl.col(name).is_not_null() for name in names))


def blanked(rows: pl.DataFrame, names: list[str], where: pl.Expr) -> pl.DataFrame:
    """`rows` with nulls in these columns, in the rows that `where` selects."""
    return rows.with_columns(pl.when(~where).then(pl.col(name)).alias(name) for name in names)
