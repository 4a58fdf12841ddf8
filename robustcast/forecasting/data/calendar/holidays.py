"""Public holidays, by country and region."""

import re
from functools import cache

import numpy as np
from numpy.typing import NDArray

from robustcast._utils.errors import InputError

Dates = NDArray[np.datetime64]
THURSDAY = 3
"""The weekday of 1970-01-01, with Monday as 0."""

# The library's plain calendar has only the days that all of a country's regions share.
_USUAL_REGIONS = {"GB": "ENG", "UK": "ENG"}
# The library adds these in some years only, as to a lunar date that is still ahead.
_QUALIFIER = re.compile(r" \((observed|estimated|observed, estimated)\)")


def days_off(place: str, years: range) -> Dates:
    """The holidays and the days given in lieu of them, in order."""
    return np.array([day for year in years for day, _ in holidays_of(place, year)], "datetime64[D]")


@cache
def feasts(place: str, year: int) -> list[tuple[np.datetime64, str]]:
    """The holidays themselves. Days given in lieu have a new name each year, or none."""
    names = {name for near in (year - 1, year + 1) for _, name in holidays_of(place, near, False)}
    days = holidays_of(place, year, False)
    return [(np.datetime64(date), name) for date, name in days if name in names]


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
