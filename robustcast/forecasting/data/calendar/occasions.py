"""The ways in which days and weeks recur: holidays, dates, pay days and moving feasts."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from zlib import crc32

import numpy as np

from robustcast._utils.arrays import Floats, Integers
from robustcast.forecasting.data.calendar.days import Calendar
from robustcast.forecasting.data.calendar.holidays import THURSDAY, Dates, days_off, feasts

_DAYS_AROUND = 3
_DAYS_A_FEAST_MOVES = 9


@dataclass(frozen=True)
class Occasions:
    """One way in which blocks recur. Blocks with the same key share an effect."""

    keys: Integers
    """(block,): negative where the block is no such occasion."""
    declared: bool = False
    """The occasions come from a holiday calendar, so less evidence is needed."""
    yearly: bool = True


def occasions(calendar: Calendar, place: str) -> Iterator[Occasions]:
    """For the calendar's blocks, in the order in which their effects are estimated.

    `place` says whose holidays apply, and is empty for nobody's.
    """
    rhythm, numbers = calendar.rhythm, calendar.numbers
    if rhythm.per_year < 26:
        return
    edges = rhythm.grid.local(rhythm.edges(np.append(numbers, numbers[-1] + 1)))
    edges = edges.astype("datetime64[D]")
    days, years = edges[:-1], _years(edges[0] - 14, edges[-1] + 14)
    holidays = [feast for year in years for feast in feasts(place, year)] if place else []
    easters = [(_easter(year), "Easter") for year in years]
    if not rhythm.has_weekdays:
        firsts = {
            (day.astype("datetime64[Y]"), name): (day, name) for day, name in reversed(holidays)
        }
        yield Occasions(_around(edges, sorted(firsts.values()), 2, 1), declared=True)
        yield Occasions(_around(edges, easters, 1, 1))
        yield Occasions(weeks_of_year(days))
        return
    months = days.astype("datetime64[M]")
    starts, ends = months.astype(days.dtype), (months + 1).astype(days.dtype)
    day, left = (days - starts).astype(int), (ends - days).astype(int)
    month, weekday = months.astype(int) % 12, (days.astype(int) + THURSDAY) % 7
    # Pay days and closings count the working days from either end of the month.
    to_end, from_start = np.busday_count(days, ends), np.busday_count(starts, days)
    working = np.where(to_end <= 2, to_end, np.where(from_start < 2, 3 + from_start, -1))
    yield Occasions(np.where(weekday < 5, working, -1), yearly=False)
    yield Occasions(np.where(left <= 3, 40 + left, day), yearly=False)
    yield Occasions(np.where(left <= 7, 4, day // 7) * 7 + weekday, yearly=False)
    named = _around(edges, holidays, _DAYS_AROUND, _DAYS_AROUND)
    yield Occasions(np.where(named < 0, -1, 2 * named + (weekday >= 5)), declared=True)
    yield Occasions(named, declared=True)
    yield Occasions(_around(edges, easters, _DAYS_AROUND, 2))
    yield Occasions(month * 32 + day)
    yield Occasions((month * 5 + day // 7) * 7 + weekday)
    # The day after a fourth Thursday is not always a fourth Friday.
    yield Occasions(np.where(day > 0, (month * 5 + (day - 1) // 7) * 7 + weekday, -1))
    yield Occasions(np.where(left <= 7, month * 7 + weekday, -1))


def weeks_of_year(days: Dates) -> Integers:
    """From 0 to 51, for weeks that begin on these days. They are counted back from Christmas."""
    lasts = days + 6
    into_year: Integers = (lasts - lasts.astype("datetime64[Y]")).astype(np.int64)
    return np.minimum(into_year // 7, 51)


def days_within(calendar: Calendar, dates: Dates) -> Floats:
    """(period,): how many of some sorted dates fall on each period's day, or in a longer period."""
    counts = np.searchsorted(dates, calendar.ends) - np.searchsorted(dates, calendar.dates)
    return counts.astype(float)


def holiday_counts(calendar: Calendar, places: list[str], shift: int = 0) -> Floats:
    """(period, series): the days off in each period, were they `shift` days later."""
    counts = np.zeros((len(calendar.dates), len(places)))
    years = _years(calendar.dates[0] - 1, calendar.ends[-1] + 1)
    for place in filter(None, set(places)):
        count = days_within(calendar, days_off(place, years) + shift)
        counts[:, np.array(places) == place] = count[:, None]
    return counts


def feast_dates(calendar: Calendar, place: str, name: str) -> Dates:
    """The first day of each occurrence of one of `moving_feasts`, in and around the calendar."""
    return _dates_of(place, name, _years(calendar.dates[0] - 40, calendar.ends[-1] + 40))


@cache
def moving_feasts(place: str, year: int) -> tuple[str, ...]:
    """Easter, and a place's other holidays whose date moves by weeks, around some year.

    Of those that always fall a fixed few weeks apart, the first stands for all.
    """
    years = range(year - 3, year + 1)
    names = dict.fromkeys(name for _, name in feasts(place, year)) if place else {}
    kept = {"Easter": _dates_of(place, "Easter", years)}
    for name in names:
        dates = _dates_of(place, name, years)
        gaps = np.diff(dates).astype(int)
        moves = len(gaps) > 1 and np.abs(gaps - 365).max() >= _DAYS_A_FEAST_MOVES
        if moves and not any(_keeps_step(dates, other) for other in kept.values()):
            kept[name] = dates
    return tuple(kept)


def _keeps_step(dates: Dates, others: Dates) -> bool:
    gaps = (dates[:, None] - others).astype(int)
    nearest = np.take_along_axis(gaps, np.abs(gaps).argmin(axis=1)[:, None], 1)
    return bool(np.ptp(nearest) == 0 or np.abs(nearest).max() <= 7)


def _dates_of(place: str, name: str, years: range) -> Dates:
    if name == "Easter":
        return np.array([_easter(year) for year in years])
    days = [day for year in years for day, each in feasts(place, year) if each == name]
    dates = np.array(days, "datetime64[D]")
    return dates[np.diff(dates.astype(np.int64), prepend=-(10**9)) > 30]


def _around(
    edges: Dates, named: list[tuple[np.datetime64, str]], before: int, after: int
) -> Integers:
    """A key for each block's nearest named day and its distance from it, within so many blocks."""
    keys = np.full(len(edges) - 1, -1)
    # Blocks of the usual length stand in for those past either end.
    length, beyond = np.diff(edges).min(), np.arange(1, 40)
    edges = np.r_[edges[0] - length * beyond[::-1], edges, edges[-1] + length * beyond]
    days = np.array([day for day, _ in named], "datetime64[D]")
    positions = np.searchsorted(edges, days, side="right") - 1 - len(beyond)
    codes = np.array([crc32(name.encode()) for _, name in named], np.int64)
    for offset in sorted(range(-before, after + 1), key=lambda blocks: (-abs(blocks), blocks)):
        inside = (positions + offset >= 0) & (positions + offset < len(keys))
        keys[positions[inside] + offset] = codes[inside] * 8 + offset % 8
    return keys


def _years(first: np.datetime64, last: np.datetime64) -> range:
    start, stop = np.array([first, last]).astype("datetime64[Y]").astype(int).tolist()
    return range(max(1970 + start, 2), min(1971 + stop, 9999))


@cache
def _easter(year: int) -> np.datetime64:
    from dateutil.easter import easter

    return np.datetime64(easter(year))
