"""The periods that a user's events and exclusions cover."""

import re
from datetime import time

import numpy as np
import polars as pl

from robustcast._utils.arrays import Flags, Integers
from robustcast._utils.errors import InputError
from robustcast.forecasting.settings import Span
from robustcast.tables.grid import DAY, Grid

# The spellings of a time with no clock, by the length of what they name. Any other is a day.
_LENGTHS = {
    r"\d{4}": "1y",
    r".*(?<![a-z])q\W?\d.*": "1q",
    r".*(?<![a-z])w\W?\d.*": "1w",
    r"\d{6}|\d{4}m\d+|\w+\W+\w+": "1mo",
}
# What tells a time at midnight from a date.
_MIDNIGHT = r":|\d{10}|12\s*a\.?m|\s0?0[.h]00"


def covered(
    spans: tuple[Span, ...],
    grid: Grid,
    periods: Integers,
    series: tuple[str, ...],
    longest: float = np.inf,
) -> Flags:
    """Which (period, series) lie in a span of at most `longest` periods.

    An end with no time of day means the whole of the day, week, month, quarter or year named.
    """
    inside = np.zeros((len(periods), len(series)), bool)
    for span in spans:
        end = span.end or span.start
        first, last = grid.period_of(span.start), _last_period(grid, end)
        if last < first:
            raise InputError(f"{span.name!r} ends at {end}, before it starts. Swap the two times.")
        if last - first >= longest:
            continue
        chosen = np.isin(series, span.series) if span.series else np.ones(len(series), bool)
        inside |= ((periods >= first) & (periods <= last))[:, None] & chosen
    return inside


def _last_period(grid: Grid, end: str) -> int:
    from robustcast.tables.parse.times import parse_time

    text = end.strip().lower()
    if parse_time(end).time() != time() or re.search(_MIDNIGHT, text):
        return grid.period_of(end)
    length = next((by for spelling, by in _LENGTHS.items() if re.fullmatch(spelling, text)), "1d")
    # A weekly period may begin on any day, and a named week stands for the one that it begins in.
    if length == "1w" and grid.seconds >= 7 * DAY:
        return grid.period_of(end)
    after = pl.Series([grid.instant(end)]).dt.offset_by(length)
    return int(grid.periods(after.dt.offset_by("-1s"))[0])
