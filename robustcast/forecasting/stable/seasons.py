"""The stable model's columns that come from the calendar alone."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from robustcast.forecasting.data.calendar.days import Calendar
from robustcast.forecasting.data.calendar.occasions import (
    days_within,
    feast_dates,
    holiday_counts,
    moving_feasts,
)
from robustcast.forecasting.stable.terms import Role, Term
from robustcast.forecasting.tuning import STABLE

# Harmonics, in runs that share a prior. Each series can then be as smooth as its evidence says.
_DAILY = range(1, 4), range(4, 13), range(13, 25)
_YEARLY = range(1, 2), range(2, 4), range(4, 7), range(7, 13)
# In days from a moving feast: a month of fasting or shopping, the last week, and the feast itself.
_FEAST_SEASONS = range(-30, 0), range(-7, 0), range(4)


@dataclass(frozen=True)
class Seasons:
    """Which calendar columns a fit has. It is frozen with the fit."""

    first: int
    stop: int
    """The periods from the first target that it learnt up to its cutoff."""
    rich: bool
    """Whether it can afford the products of seasons."""
    has_year: bool
    feasts: tuple[tuple[str, str], ...]
    """The moving feasts, each with a place that keeps it."""

    @classmethod
    def of(cls, calendar: Calendar, first: int, places: list[str], *, rich: bool) -> "Seasons":
        stop, found = int(calendar.periods[-1]) + 1, dict[str, str]()
        if calendar.rhythm.per_year > 1 and stop - first > calendar.rhythm.per_year:
            year = calendar.dates[-1].astype("datetime64[Y]").astype(int) + 1970
            for place in sorted(set(places)):
                found |= dict.fromkeys(moving_feasts(place, int(year)), place)
        has_year = 1 < calendar.rhythm.per_year < (stop - first) / STABLE.least_years
        return cls(first, stop, rich, has_year, tuple(found.items()))

    def terms(self, calendar: Calendar, places: list[str]) -> Iterator[Term]:
        rhythm, length = calendar.rhythm, max(self.stop - self.first, 1)
        yield Term((calendar.periods - self.stop) / length, Role.DRIFT, "drift")
        if rhythm.has_weekdays:
            yield from self._weekly(calendar)
        if rhythm.has_weekdays and length > 3 * rhythm.per_year / 12:
            yield from _monthly(calendar)
        if self.has_year:
            yield from self._yearly(calendar)
        if any(places) and rhythm.per_year > 1:
            yield from _holidays(calendar, places)
        for name, place in self.feasts:
            dates = feast_dates(calendar, place, name)
            for days in _FEAST_SEASONS[: None if place else 2]:
                count = days_within(calendar, np.sort((dates[:, None] + np.array(days)).ravel()))
                most = np.minimum((calendar.ends - calendar.dates).astype(int), len(days))
                yield Term(count / most, Role.DETAIL, f"{name} {days}")

    def _weekly(self, calendar: Calendar) -> Iterator[Term]:
        days = [(calendar.weekday == day) - 1 / 7 for day in range(7)]
        yield from (Term(day, Role.SEASON, "weekday") for day in days)
        yield Term(calendar.weekend - 2 / 7, Role.SEASON, "weekend")
        for run in _DAILY:
            for wave in calendar.daily_waves(run):
                yield Term(wave, Role.SEASON, f"day {run}")
                if run is not _DAILY[-1]:
                    yield Term(wave * (calendar.weekend - 2 / 7), Role.SEASON, f"weekend {run}")
        for wave in calendar.daily_waves(_DAILY[0]) if self.rich else ():
            # Mondays, Fridays and the two days of the weekend have shapes of their own.
            for day in (days[0], days[4], days[5] - days[6]):
                yield Term(wave * day, Role.SEASON, "weekday by day")

    def _yearly(self, calendar: Calendar) -> Iterator[Term]:
        rhythm = calendar.rhythm
        for run in _YEARLY[: None if self.rich or not rhythm.has_weekdays else 3]:
            # With twelve or four periods in a year, any shape is as likely as a smooth one.
            group = f"year {run if rhythm.per_year > 12 else run.start > 1}"
            yield from (Term(wave, Role.YEARLY, group) for wave in calendar.yearly_waves(run))
        if rhythm.per_year == 12:
            working = np.busday_count(calendar.dates, calendar.ends)
            days = (calendar.ends - calendar.dates).astype(int)
            yield Term(days / 30.4 - 1, Role.MAIN, "days")
            yield Term(working / days * 1.4 - 1, Role.DETAIL, "working days")
        if not rhythm.has_weekdays:
            return
        short = [calendar.weekend - 2 / 7]
        if self.rich and not rhythm.intraday:
            short += [(calendar.weekday == day) - 1 / 7 for day in range(7)]
        for wave in calendar.yearly_waves(range(1, 2)):
            yield from (Term(wave * each, Role.YEARLY, "year by week") for each in short)
        for wave in calendar.yearly_waves(range(1, 2 + self.rich)):
            for daily in calendar.daily_waves(_DAILY[0]):
                yield Term(wave * daily, Role.YEARLY, "year by day")


def _monthly(calendar: Calendar) -> Iterator[Term]:
    """A ramp through the month, on plain values and on logarithms."""
    yield Term(calendar.day_of_month / 15.7 - 1, Role.DETAIL, "month")
    yield Term(np.log(calendar.day_of_month / 12.3), Role.DETAIL, "month, early")


def _holidays(calendar: Calendar, places: list[str]) -> Iterator[Term]:
    """What all of a place's days off have in common."""
    days = holiday_counts(calendar, places)
    if not calendar.rhythm.has_weekdays:
        yield Term(days, Role.DETAIL, "holidays")
        return
    weekend = calendar.weekend[:, None]
    yield Term(days * ~weekend, Role.MAIN, "holiday")
    yield Term(days * weekend, Role.DETAIL, "holiday at a weekend")
    for shift in (-1, 1):
        yield Term(
            holiday_counts(calendar, places, shift) * (1 - days), Role.DETAIL, f"eve {shift}"
        )
    for wave in calendar.daily_waves(range(1, 7)):
        yield Term(days * ~weekend * wave[:, None], Role.DETAIL, "holiday by day")
