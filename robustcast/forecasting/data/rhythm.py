"""How a grid divides into blocks, anchor groups and seasons."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from robustcast._utils.arrays import Integers
from robustcast.tables.grid import DAY, Grid

YEAR = 365.2425 * DAY
Pace = Literal["minutes", "hours", "days", "weeks", "months", "quarters", "years"]


@dataclass(frozen=True)
class Rhythm:
    """A block is a local day for data finer than daily, and one period otherwise."""

    grid: Grid

    @property
    def pace(self) -> Pace:
        """The family of frequencies that the tuned constants go by."""
        if self.intraday:
            return "minutes" if self.per_block > 48 else "hours"
        if self.has_weekdays:
            return "days"
        slower: tuple[Pace, ...] = "years", "quarters", "months", "weeks"
        return slower[sum(self.per_year > count for count in (1, 6, 24))]

    @property
    def intraday(self) -> bool:
        return self.grid.seconds < DAY

    @property
    def has_weekdays(self) -> bool:
        """Whether the season that matters most is the week, and not the year."""
        return self.grid.seconds < 2 * DAY

    @property
    def per_block(self) -> int:
        return max(1, round(DAY / self.grid.seconds))

    @property
    def per_year(self) -> int:
        return max(1, round(YEAR / self.grid.seconds))

    @property
    def per_season(self) -> int:
        return round(7 * DAY / self.grid.seconds) if self.has_weekdays else self.per_year

    @property
    def blocks_per_span(self) -> int:
        """An anchor is one series over a span: a day, a week, a quarter, a year or several."""
        if self.intraday:
            return 1
        if self.has_weekdays:
            return self.per_season
        return self.per_year // 4 if self.per_year > 26 else max(12, self.per_year)

    def blocks(self, periods: ArrayLike) -> Integers:
        """The block that holds each period."""
        if not self.intraday:
            return np.asarray(periods, dtype=np.int64)
        return self.grid.local(periods).astype("datetime64[D]").astype(np.int64)

    def block(self, period: int) -> int:
        return int(self.blocks([period])[0])

    def edges(self, blocks: ArrayLike) -> Integers:
        """The first period of each block."""
        numbers = np.asarray(blocks, dtype=np.int64)
        if not self.intraday:
            return numbers
        if self.grid.timezone is None:
            return -((self.grid.phase - numbers * DAY) // self.grid.count)
        midnights = numbers.astype("datetime64[D]").astype("datetime64[us]")
        periods = self.grid.periods(pl.Series(midnights))
        return np.asarray(periods + (self.blocks(periods) < numbers))

    def edge(self, block: int) -> int:
        return int(self.edges([block])[0])

    def slots(self, periods: Integers) -> Integers:
        """Each period's hour of the day, day of the week or, for slower data, 0."""
        clock = self.grid.local(periods).astype(np.int64)
        return np.asarray(
            clock // 3600 % 24 if self.intraday else clock // DAY % 7 * self.has_weekdays
        )

    def days_before(self, periods: Integers, days: int | Integers) -> Integers:
        """For consecutive periods, the position of the same local time `days` earlier, or 0."""
        clock = np.maximum.accumulate(self.grid.local(periods).astype(np.int64))
        found = np.searchsorted(clock, clock - days * DAY, side="right") - 1
        return np.asarray(np.maximum(found, 0))

    def seasons_before(self, periods: Integers) -> Integers:
        """For consecutive periods, the position of the same point of the season before, or 0."""
        if self.has_weekdays:
            return self.days_before(periods, 7)
        return np.maximum(np.arange(len(periods)) - self.per_season, 0)
