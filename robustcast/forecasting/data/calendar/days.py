"""Where in the day, the week, the month and the year each period falls."""

from functools import cached_property

import numpy as np

from robustcast._utils.arrays import Flags, Floats, Integers, kernel
from robustcast.forecasting.data.calendar.holidays import THURSDAY, Dates
from robustcast.forecasting.data.rhythm import YEAR, Rhythm
from robustcast.tables.grid import DAY


class Calendar:
    """Arrays are (period,), for consecutive periods. Times of day and year run from 0 to 1."""

    def __init__(self, rhythm: Rhythm, periods: Integers) -> None:
        self.rhythm, self.periods = rhythm, periods
        clock = rhythm.grid.local(periods).astype(np.int64)
        self.dates: Dates = (clock // DAY).astype("datetime64[D]")
        self.weekday: Integers = (clock // DAY + THURSDAY) % 7
        self.weekend: Flags = (self.weekday >= 5) & rhythm.has_weekdays
        self.time_of_day: Floats = clock % DAY / DAY
        self.time_of_year: Floats = clock // DAY * DAY % YEAR / YEAR
        if rhythm.per_year <= 12:
            self.time_of_year = self.dates.astype("datetime64[M]").astype(np.int64) % 12 / 12
        blocks = clock // DAY if rhythm.intraday else periods
        self.block: Integers = blocks - blocks[0]
        """The block of each period, counted from the first."""
        self.numbers: Integers = np.arange(blocks[0], blocks[-1] + 1)
        """(block,)"""

    @cached_property
    def ends(self) -> Dates:
        """The day after each period's last."""
        if self.rhythm.has_weekdays:
            return self.dates + 1
        return self.rhythm.grid.local(self.periods + 1).astype("datetime64[D]")

    @cached_property
    def day_of_month(self) -> Integers:
        """From 1."""
        return np.asarray(self.dates - self.dates.astype("datetime64[M]") + 1).astype(np.int64)

    @cached_property
    def slot_of_week(self) -> Integers:
        """The same for periods that lie whole weeks apart."""
        day = self.rhythm.per_block
        return self.weekday * day + (self.time_of_day * day + 1e-6).astype(np.int64)

    def daily_waves(self, harmonics: range) -> list[Floats]:
        """A sine and a cosine for each harmonic that the frequency can show, up to the 24th."""
        return [
            wave for pair in self._daily[harmonics.start - 1 : harmonics.stop - 1] for wave in pair
        ]

    def yearly_waves(self, harmonics: range) -> list[Floats]:
        """The same for the year, up to the 12th."""
        return [
            wave for pair in self._yearly[harmonics.start - 1 : harmonics.stop - 1] for wave in pair
        ]

    @cached_property
    def _daily(self) -> Floats:
        return _waves(self.time_of_day, min(self.rhythm.per_block // 2, 24))

    @cached_property
    def _yearly(self) -> Floats:
        return _waves(self.time_of_year, min(self.rhythm.per_year // 2, 12))

    def block_sums(self, values: Floats) -> Floats:
        """(block, series) sums of a (period, series) array."""
        if not self.rhythm.intraday:
            return values
        return sums_by(self.block, len(self.numbers), values)


def sums_by(keys: Integers, count: int, values: Floats | Flags) -> Floats:
    """(key, series): the sums of the rows of `values` that have each key, from 0 up to `count`.

    Rows with a negative key are left out.
    """
    sums = np.zeros((count, values.shape[1]))
    _add_rows(sums, np.array(keys, np.int64), np.require(values, float, ["C", "W"]))
    return sums


@kernel
def _add_rows(sums: Floats, keys: Integers, values: Floats) -> None:
    for row, key in enumerate(keys):
        if key >= 0:
            for series in range(values.shape[1]):
                sums[key, series] += values[row, series]


def _waves(phases: Floats, count: int) -> Floats:
    """(harmonic, sine or cosine, period), from the first harmonic on."""
    distinct, places = np.unique(phases, return_inverse=True)
    angles = 2 * np.pi * np.arange(1, count + 1)[:, None] * distinct
    return np.stack([np.sin(angles), np.cos(angles)], axis=1).take(places, axis=2)
