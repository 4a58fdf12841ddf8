"""Totals of calendar weeks, months, quarters and years, with the actuals of one that has begun."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from robustcast._utils.arrays import Flags, Floats, Integers
from robustcast._utils.errors import InputError
from robustcast.forecasting.combine.distribution import Distribution
from robustcast.forecasting.data.observations import Observations
from robustcast.forecasting.data.rhythm import Rhythm
from robustcast.forecasting.settings import ModelSettings, Unit
from robustcast.forecasting.tuning import SCHEDULE
from robustcast.tables.grid import DAY, Grid
from robustcast.tables.table import TARGET

BEFORE = "__before__"
"""The column of a backtest that holds what a calendar total had before its first step."""
_MONTHS = {"month": 1, "quarter": 3, "year": 12}


@dataclass(frozen=True)
class Calendar:
    """A period of the grid counts toward the calendar period that holds its middle."""

    grid: Grid
    unit: Unit
    sundays: bool = False
    """Weeks begin on Sunday, and not on Monday."""

    def __post_init__(self) -> None:
        days = 7 if self.unit == "week" else 30.5 * _MONTHS[self.unit]
        if self.grid.seconds > days * DAY:
            raise InputError(f"{self.grid.name.capitalize()} data has no totals by {self.unit}.")

    def starts(self, periods: Integers) -> Integers:
        """For each period, its calendar period's first day, counted from the start of 1970."""
        begins, ends = self.grid.local(periods), self.grid.local(periods + 1)
        middle = begins + (ends - begins) // 2 if self.grid.seconds >= 2 * DAY else begins
        if self.unit == "week":
            days = middle.astype("datetime64[D]").astype(np.int64)
            return np.asarray(days - (days + 3 + self.sundays) % 7)
        months = middle.astype("datetime64[M]").astype(np.int64)
        months -= months % _MONTHS[self.unit]
        return np.asarray(months.astype("datetime64[M]").astype("datetime64[D]").astype(np.int64))

    def times(self, periods: Integers) -> pl.Series:
        return self.grid.conform(pl.Series(self.starts(periods).astype("datetime64[D]")))

    def ends(self, periods: Integers) -> Flags:
        return np.asarray(self.starts(periods) != self.starts(periods + 1))

    def first(self, period: int) -> int:
        """The first period of the calendar period that holds this one."""
        earlier = np.arange(period - Rhythm(self.grid).per_year * 102 // 100 - 2, period + 1)
        return int(earlier[np.argmax(self.starts(earlier) == self.starts(earlier[-1:]))])

    def reads_from(self, period: int) -> int:
        """The earliest period that the totals of a forecast whose first is this one depend on."""
        rhythm = Rhythm(self.grid)
        return self.first(period) - SCHEDULE.retired[rhythm.pace] * rhythm.per_block


def calendar_of(observations: Observations, settings: ModelSettings) -> Calendar:
    assert settings.totals is not None
    table = observations.table
    return Calendar(table.grid, settings.totals, table.columns.weeks == "sunday")


@dataclass(frozen=True)
class Begun:
    """What precedes a forecast in its first calendar period. Arrays are (step, series).

    They are zero at the steps of later calendar periods, unless the totals are running ones.
    """

    calendar: Calendar
    series: tuple[str, ...]
    actual: Floats
    guessed: Floats
    """Stands in for values that are missing, or that fall in the gap before the first step."""
    is_cut: bool = False
    """The history begins within that calendar period."""

    @classmethod
    def of(
        cls, forecasts: Distribution, known: Observations, settings: ModelSettings, wait: int = 0
    ) -> "Begun":
        """`forecasts` must hold its totals' members. Targets are known `wait` periods late."""
        calendar, hierarchy = calendar_of(known, settings), forecasts.hierarchy
        names = dict.fromkeys((*forecasts.series, *known.series))
        members = tuple(name for name in names if name not in hierarchy.totals)
        ahead = forecasts.including(members).of(members)
        means = ahead.mean if ahead.unadjusted is None else ahead.unadjusted
        means, parts = np.where(np.isnan(means), ahead.mean, means), np.zeros((2, *means.shape))
        for rows in forecasts.each_origin():
            targets = forecasts.targets[rows]
            start, stop = calendar.reads_from(int(targets[0])), int(targets[0])
            values = known.window(members, start, stop).column(TARGET)[0][1:]
            values[forecasts.origins[rows.start] - wait - start :] = np.nan
            count = stop - calendar.first(stop)
            same = (calendar.starts(targets) == calendar.starts(targets[:1])) | settings.cumulative
            sums = _sums(values, count, means[rows], Rhythm(forecasts.grid))
            parts[:, rows] = sums[:, None] * same[:, None]
        if hierarchy.totals:
            parts = np.concatenate([parts, hierarchy.summing(members).up(parts)], axis=2)
        first = int(forecasts.targets[0])
        is_cut = bool(known.table.periods().min(initial=first) > calendar.first(first))
        return cls(calendar, (*members, *hierarchy.totals), parts[0], parts[1], is_cut)

    def only(self, series: tuple[str, ...]) -> "Begun":
        places = {name: place for place, name in enumerate(self.series)}
        columns = [places[name] for name in series]
        actual, guessed = self.actual[:, columns], self.guessed[:, columns]
        return replace(self, series=series, actual=actual, guessed=guessed)


def _sums(values: Floats, count: int, means: Floats, rhythm: Rhythm) -> Floats:
    """(2, series): the sum of the last `count` (period, series) values, and of their stand-ins.

    A value is missed if its series had one lately. The forecast for the same point of the season
    stands in, which is none where the series is never open then.
    """
    first, seen = len(values) - count, np.isfinite(values)
    so_far = np.vstack([np.zeros(seen.shape[1]), np.cumsum(seen, axis=0)])
    missed = ~seen[first:] & (so_far[first:-1] > so_far[:count])
    means = np.nan_to_num(means)
    means = np.vstack([means, means.mean(axis=0)])
    slots = np.minimum(np.arange(-count, 0) % rhythm.per_season, len(means) - 1)
    return np.array([np.nansum(values[first:], axis=0), (means[slots] * missed).sum(axis=0)])


def to_date(forecasts: Distribution, begun: Begun, *, running: bool) -> Distribution:
    """At each step, the total of its calendar period up to there, or of all since the first."""
    starts = begun.calendar.starts(forecasts.targets)
    # A calendar period may end on a step with no forecast, such as a day that is never open.
    absent = np.isnan(forecasts.mean)
    for rows in forecasts.each_origin():
        absent[rows] &= ~absent[rows].all(axis=0)
    mean, knots = np.where(absent, 0, forecasts.mean), np.where(absent, 0, forecasts.knots)
    whole = replace(forecasts, mean=mean, knots=knots)
    sums, before = whole.cumulative(None if running else starts), begun.actual + begun.guessed
    # What stands in is as doubtful as a forecast.
    doubt = np.sqrt(1 + np.minimum(np.abs(begun.guessed) / (np.abs(sums.mean) + 1e-100), 30))
    knots = np.maximum(
        before + sums.mean + (sums.knots - sums.mean) * doubt, begun.actual + sums.knots[0]
    )
    unadjusted = None if sums.unadjusted is None else sums.unadjusted + before
    return replace(sums, mean=sums.mean + before, knots=knots, unadjusted=unadjusted)


def period_ends(rows: pl.DataFrame, calendar: Calendar) -> pl.DataFrame:
    """Of a table of totals to date, the rows that end a calendar period, under its start."""
    rows = rows.filter(calendar.ends(calendar.grid.periods(rows["time"])))
    times = calendar.times(calendar.grid.periods(rows["time"]))
    return rows.with_columns(
        time=times, step=pl.int_range(1, pl.len() + 1).over("series", "origin")
    )


def remarks(forecasts: Distribution, begun: Begun) -> list[tuple[str, str]]:
    """Pairs of a text and the series that it concerns, if any, for a forecast from one origin."""
    calendar = begun.calendar
    unit, last, found = calendar.unit, forecasts.targets[-1:], []
    if not calendar.ends(last)[0]:
        later = last + np.arange(Rhythm(calendar.grid).per_year * 102 // 100 + 2)
        needed = len(forecasts.targets) + int(calendar.ends(later).argmax())
        text = (
            f"The {unit} from {calendar.times(last)[0]:%Y-%m-%d} is left out, as the horizon ends "
            f"within it. A horizon of {needed:,} would cover it."
        )
        if not calendar.ends(forecasts.targets).any():
            raise InputError(f"No {unit} is complete. {text}")
        found.append((text, ""))
    if begun.is_cut:
        found.append((f"The history begins within this {unit}, which counts only from then.", ""))
    if calendar.grid.unit == "day" and calendar.grid.count > 1 + 6 * (unit == "week"):
        found.append((f"Each period counts toward the {unit} that holds its middle.", ""))
    text = f"some values so far this {unit} are missing, so forecasts stand in for them."
    guessed = np.array(begun.series, object)[begun.guessed.any(axis=0)]
    return found + [(text, name) for name in guessed if name not in forecasts.hierarchy.totals]
