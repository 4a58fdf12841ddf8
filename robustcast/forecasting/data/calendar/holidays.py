"""Public holidays, and the other dates that come round each month or year."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from robustcast._utils.arrays import Floats, Integers
from robustcast._utils.errors import InputError
from robustcast.forecasting.data.rhythm import Rhythm

Dates = NDArray[np.datetime64]
THURSDAY = 3
"""The weekday of 1970-01-01, with Monday as 0."""
ROLES, DAY_OFF_ROLES = 32, 4
"""A holiday's key is a code for its name times `ROLES`, plus 2 times the day's role, plus 1 at
weekends. The roles are 0 for the holiday, 1 for a day in lieu, and others for the days around."""

# The library's plain calendar has only the days that all of a country's regions share.
_USUAL_REGIONS = {"GB": "ENG", "UK": "ENG"}
# The library adds these in some years only, as to a lunar date that is still ahead.
_QUALIFIER = re.compile(r" \((observed|estimated|observed, estimated)\)")


@dataclass(frozen=True)
class Occasions:
    """One way in which blocks recur. Blocks with the same key share an effect."""

    keys: Integers
    """(block,): negative where the block is no such occasion."""
    declared: bool = False
    """The occasions come from a holiday calendar, so less evidence is needed."""
    rare: bool = True


def holiday_counts(rhythm: Rhythm, periods: Integers, places: list[str]) -> Floats:
    """(period, series): the holidays in each period's day, or in the period if it is longer."""
    first, stop = (rhythm.grid.local(periods + k).astype("datetime64[D]") for k in (0, 1))
    stop = first + 1 if rhythm.has_weekdays else stop
    counts = np.zeros((len(periods), len(places)))
    for place in filter(None, set(places)):
        dates = _declared(place, _years(first, stop))
        count = np.searchsorted(dates, stop) - np.searchsorted(dates, first)
        counts[:, np.array(places) == place] = count[:, None]
    return counts


def occasions(rhythm: Rhythm, blocks: Integers, place: str) -> Iterator[Occasions]:
    """For consecutive days or weeks, in the order in which their effects are estimated."""
    daily, edges = rhythm.has_weekdays, rhythm.edges(np.append(blocks, blocks[-1] + 1))
    dates = rhythm.grid.local(edges).astype("datetime64[D]")
    days, years = dates[:-1], _years(dates - 14, dates + 14)
    months = days.astype("datetime64[M]")
    day, left = (days - months).astype(int), ((months + 1).astype(days.dtype) - days).astype(int)
    month, weekday = months.astype(int) % 12, (days.astype(int) + THURSDAY) % 7
    if daily:
        # The last three days count from the month's end, as pay days do.
        yield Occasions(np.where(left <= 3, 40 + left, day), rare=False)
    if place and daily:
        keys = _by_holiday(days, place, years)
        yield Occasions(np.where(keys < 0, -1, keys + (weekday >= 5)), declared=True)
    elif place:
        firsts = [feast for year in years for feast in _first_days(place, year)]
        yield Occasions(_around(dates, firsts, (-2, 1)), declared=True)
    easters = [(_easter(year), "Easter") for year in years]
    yield Occasions(_around(dates, easters, (-3, 2) if daily else (-1, 1)))
    if daily:
        yield Occasions(month * 32 + day)
        yield Occasions((month * 5 + day // 7) * 7 + weekday)
        yield Occasions(np.where(left <= 7, month * 7 + weekday, -1))


def _around(
    edges: Dates, feasts: list[tuple[np.datetime64, str]], reach: tuple[int, int]
) -> Integers:
    """A key for each block's nearest feast and its distance from it, within `reach` blocks."""
    keys = np.full(len(edges) - 1, -1)
    # Blocks of the usual length stand in for those past either end.
    length, beyond = np.diff(edges).min(), np.arange(1, 40)
    edges = np.r_[edges[0] - length * beyond[::-1], edges, edges[-1] + length * beyond]
    positions = np.searchsorted(edges, [date for date, _ in feasts], side="right") - 1 - len(beyond)
    codes = np.array([crc32(name.encode()) for _, name in feasts], np.int64)
    for offset in sorted(range(reach[0], reach[1] + 1), key=lambda days: (-abs(days), days)):
        inside = (positions + offset >= 0) & (positions + offset < len(keys))
        keys[positions[inside] + offset] = codes[inside] * ROLES + 2 * (offset % 8 + (offset > 0))
    return keys


def _by_holiday(days: Dates, place: str, years: range) -> Integers:
    """Keys for holidays, for days off in lieu of them, and for the three days on either side."""
    feasts = [feast for year in years for feast in _feasts(place, year)]
    if not feasts:
        return np.full(len(days), -1)
    dates = np.array([date for date, _ in feasts])
    after = np.searchsorted(dates, days).clip(1, len(dates) - 1)
    nearest = after - (days - dates[after - 1] <= dates[after] - days)
    offsets = (days - dates[nearest]).astype(int)
    roles = np.where(np.abs(offsets) <= 3, offsets % 8 + (offsets > 0), -1)
    roles[(offsets != 0) & np.isin(days, _declared(place, years))] = 1
    codes = np.array([crc32(name.encode()) for _, name in feasts], np.int64)
    return np.where(roles < 0, -1, codes[nearest] * ROLES + 2 * roles)


def _years(first: Dates, last: Dates) -> range:
    return range(first[0].item().year, last[-1].item().year + 1)


def _declared(place: str, years: range) -> Dates:
    return np.array([day for year in years for day, _ in holidays_of(place, year)], "datetime64[D]")


def _feasts(place: str, year: int) -> list[tuple[np.datetime64, str]]:
    """The holidays themselves. Days given in lieu have a new name each year, or none."""
    names = {name for near in (year - 1, year + 1) for _, name in holidays_of(place, near, False)}
    days = holidays_of(place, year, False)
    return [(np.datetime64(date), name) for date, name in days if name in names]


def _first_days(place: str, year: int) -> list[tuple[np.datetime64, str]]:
    return sorted({name: (date, name) for date, name in reversed(_feasts(place, year))}.values())


@cache
def holidays_of(place: str, year: int, observed: bool = True) -> list[tuple[str, str]]:
    """Dates and names, in order. A holiday's name is the same in every year.

    `place` is a country's code, perhaps with a region: `US-MN`.
    """
    from holidays import country_holidays

    country, _, region = (part.strip() for part in place.partition("-"))
    try:
        regions = {name.upper(): name for name in country_holidays(country.upper()).subdivisions}
        region = regions.get(region.upper(), region) or _USUAL_REGIONS.get(country.upper(), "")
        days = country_holidays(
            country.upper(), subdiv=region or None, years=year, observed=observed, language="en_US"
        )
    except NotImplementedError:
        raise InputError(
            f"There is no holiday calendar for {place!r}. Use an ISO code such as US, DE or US-MN."
        ) from None
    names = {day: [_QUALIFIER.sub("", name) for name in days.get_list(day)] for day in days}
    return sorted((day.isoformat(), min(names[day])) for day in days)


def _easter(year: int) -> np.datetime64:
    from dateutil.easter import easter

    return np.datetime64(easter(year))
