"""A regular time grid: every period has a number, the same in every load."""

import re
from dataclasses import dataclass
from datetime import date, datetime, time

import numpy as np
import polars as pl
from numpy.typing import ArrayLike, NDArray

from robustcast._utils.arrays import Integers
from robustcast.tables.columns import FREQUENCIES, Unit
from robustcast.tables.parse.times import parse_time

DAY = 86_400
MICROSECONDS = 1_000_000
_EPOCH_WEEKDAY = 3  # 1970-01-01 was a Thursday.
# The spellings of a time with no clock, by the length of what they name. Any other is a day.
_LENGTHS = {
    r"\d{4}": "1y",
    r".*(?<![a-z])q\W?\d.*": "1q",
    r".*(?<![a-z])w\W?\d.*": "1w",
    r"\d{6}|\d{4}m\d+|\w+\W+\w+": "1mo",
}
# What tells a time at midnight from a date.
_MIDNIGHT = r":|\d{10}|12\s*a\.?m|\s0?0[.h]00"


@dataclass(frozen=True)
class Grid:
    """Period p begins `p * count + phase` units after the start of 1970.

    Days, weekdays and months follow the wall clock. Seconds are elapsed time, so that the day on
    which the clocks go back has 25 hours, unless `wall_clock` is set. On a grid of weekdays, a
    weekend goes with the Monday after it.
    """

    unit: Unit
    count: int = 1
    phase: int = 0
    month_end: bool = False
    """Periods are labelled by their last day."""
    timezone: str | None = None
    label_months: int = 0
    """Months from a period's start to its label: 2 for quarters dated by their last month."""
    label_seconds: int = 0
    """Further seconds to the label: the 15th of the month, or 09:00 each day."""
    wall_clock: bool = False
    """Periods of several hours keep their local times through clock changes."""
    first_half_days: int = 15
    """The length of the first of a month's two half-months."""
    fiscal: bool = False
    """Rows are months of four or five whole weeks, and each goes to the nearest label."""

    @property
    def name(self) -> str:
        for name, step in FREQUENCIES.items():
            if step == (self.unit, self.count):
                return name
        larger = {"second": {"hour": 3600, "minute": 60}, "day": {"week": 7}, "month": {"year": 12}}
        for word, size in larger.get(self.unit, {}).items():
            if self.count % size == 0:
                return f"{self.count // size}-{word}"
        return f"{self.count}-{self.unit}"

    @property
    def seconds(self) -> float:
        """The average length of a period."""
        month = DAY * 365.2425 / 12
        lengths = {"second": 1, "day": DAY, "weekday": DAY * 7 / 5, "half-month": month / 2}
        return self.count * lengths.get(self.unit, month)

    @property
    def dtype(self) -> pl.Datetime:
        """The type of a column of times on this grid."""
        return pl.Datetime("us", self.timezone)

    def periods(self, times: pl.Series) -> Integers:
        """The period that holds each time."""
        times = self.conform(times)
        if not self._elapsed:
            times = times.dt.replace_time_zone(None)
        units = times.to_physical().to_numpy() // MICROSECONDS
        if self.unit != "second":
            units = units // DAY
        if self.unit == "weekday":
            weeks, weekday = np.divmod(units + _EPOCH_WEEKDAY, 7)
            units = weeks * 5 + np.minimum(weekday, 5)
        elif self.unit == "month":
            units = units.astype("datetime64[D]").astype("datetime64[M]").astype(np.int64)
        elif self.unit == "half-month":
            months = units.astype("datetime64[D]").astype("datetime64[M]")
            into = units - months.astype("datetime64[D]").astype(np.int64)
            units = months.astype(np.int64) * 2 + (into >= self.first_half_days)
        return np.asarray((units - self.phase) // self.count, dtype=np.int64)

    def times(self, periods: ArrayLike) -> pl.Series:
        """Each period's label, as the user's data has it."""
        numbers = np.atleast_1d(np.asarray(periods, dtype=np.int64))
        if len(numbers) > 1000 and (span := np.ptp(numbers) + 1) * 2 < len(numbers):
            # A panel repeats each period many times.
            first = numbers.min()
            return self.times(first + np.arange(span)).gather(numbers - first)
        if self.month_end:
            seconds = self._start_seconds(numbers + 1) - DAY
        else:
            seconds = self._start_seconds(numbers, self.label_months)
        return self._as_times(seconds + self.label_seconds)

    def starts(self, periods: ArrayLike) -> pl.Series:
        """The time at which each period begins, and so at which the one before it ends."""
        return self._as_times(self._start_seconds(np.atleast_1d(np.asarray(periods, np.int64))))

    def time(self, period: int) -> datetime:
        """One period's label."""
        label: datetime = self.times(period).item()
        return label

    def text(self, period: int) -> str:
        """One period's label in a sentence: a date, with the clock if periods are shorter."""
        label = self.time(period).replace(tzinfo=None)
        if self.seconds >= DAY:
            return label.date().isoformat()
        return label.isoformat(" ", "seconds" if label.second else "minutes")

    def local(self, periods: ArrayLike) -> NDArray[np.datetime64]:
        """The wall-clock start of each period, in the shape of `periods`."""
        numbers = np.asarray(periods, dtype=np.int64)
        if self._elapsed and self.timezone:
            wall = self.starts(numbers.ravel()).dt.replace_time_zone(None)
            return wall.to_numpy().astype("datetime64[s]").reshape(numbers.shape)
        return self._start_seconds(numbers).astype("datetime64[s]")

    def instant(self, when: str | date, dayfirst: bool | None = None) -> datetime:
        """A time, in any spelling that a time column takes, in this grid's convention."""
        if isinstance(when, str):
            when = parse_time(when, dayfirst)
        if not isinstance(when, datetime):
            when = datetime(when.year, when.month, when.day)
        if self.timezone is None:
            when = when.replace(tzinfo=None)
        conformed: datetime = self.conform(pl.Series([when])).item()
        return conformed

    def period_of(self, when: str | date, dayfirst: bool | None = None) -> int:
        """The period that holds one time."""
        return int(self.periods(pl.Series([self.instant(when, dayfirst)]))[0])

    def last_period_of(self, end: str, dayfirst: bool | None = None) -> int:
        """The last period of a span. An end with no clock names a whole day, month or the like."""
        text, when = end.strip().lower(), parse_time(end, dayfirst)
        length = next((by for form, by in _LENGTHS.items() if re.fullmatch(form, text)), "1d")
        has_clock = when.time() != time() or re.search(_MIDNIGHT, text)
        # A weekly period may begin on any day, and a named week stands for the one it begins in.
        if has_clock or (length == "1w" and self.seconds >= 7 * DAY):
            return self.period_of(when)
        after = pl.Series([self.instant(when)]).dt.offset_by(length)
        last = int(self.periods(after.dt.offset_by("-1s"))[0])
        # A weekend goes with the Monday after it, which the span does not reach.
        return last - int(self.starts(last).item() >= after.item())

    def conform(self, times: pl.Series) -> pl.Series:
        """Times in this grid's convention. Those with no zone are taken to be local."""
        if times.dtype == self.dtype:
            return times
        if not isinstance(times.dtype, pl.Datetime):
            times = times.cast(pl.Datetime("us"))
        times = times.dt.cast_time_unit("us")
        if self.timezone is None:
            return times.dt.replace_time_zone(None)
        if times.dtype != pl.Datetime("us"):
            return times.dt.convert_time_zone(self.timezone)
        local = times.dt.replace_time_zone(self.timezone, ambiguous="earliest", non_existent="null")
        if local.null_count() > times.null_count():
            # A time that the clocks skipped stands for the hour after it.
            later = times.dt.offset_by("1h").dt.replace_time_zone(
                self.timezone, ambiguous="earliest", non_existent="null"
            )
            local = local.zip_with(local.is_not_null(), later)
        return local

    @property
    def _elapsed(self) -> bool:
        return self.unit == "second" and not self.wall_clock

    def _start_seconds(self, periods: Integers, months_later: int = 0) -> Integers:
        units = periods * self.count + self.phase
        if self.unit == "second":
            return units
        if self.unit == "weekday":
            weeks, weekday = np.divmod(units, 5)
            units = weeks * 7 + weekday - _EPOCH_WEEKDAY
        elif self.unit == "month":
            months = (units + months_later).astype("datetime64[M]")
            units = months.astype("datetime64[D]").astype(np.int64)
        elif self.unit == "half-month":
            firsts = (units // 2).astype("datetime64[M]").astype("datetime64[D]").astype(np.int64)
            units = firsts + units % 2 * self.first_half_days
        return units * DAY

    def _as_times(self, seconds: Integers) -> pl.Series:
        times = pl.Series("time", seconds * MICROSECONDS).cast(pl.Datetime("us"))
        if self._elapsed and self.timezone:
            times = times.dt.replace_time_zone("UTC")
        return self.conform(times)
