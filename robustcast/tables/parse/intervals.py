"""A time that is written as an interval stands for its start. Text here is in lower case."""

import re

import polars as pl

_DATE = r"(?:\d{1,4}[-./]\d\d?[-./]\d{2,4}|\d\d?\.? \w{3,}\.? \d{4}|\w{3,} \d\d?, \d{4})"
_CLOCK = r"\d\d?:\d\d"
_INTERVALS = (
    rf"^({_DATE}.*?) ?(?:[-–—/]|to|bis) ?{_DATE}.*$",
    rf"^(.*{_CLOCK}.*?)(?: - | ?[–—] ?| to | bis ){_CLOCK}.*$",
)
_UNSPACED = r"^(.*?(\d\d?):(\d\d))-(\d\d?):(\d\d)$"
_SAMPLE = 50


def interval_start(text: str) -> str:
    """The start of one interval, or else the text as it is."""
    for pattern in _INTERVALS:
        if match := re.match(pattern, text):
            text = match[1]
    return text.replace("(", "").replace(")", "")


def interval_starts(text: pl.Series) -> pl.Series:
    """As `interval_start`, for a column's distinct cells."""
    sample = text.head(_SAMPLE)
    if any(sample.str.contains(pattern).any() for pattern in _INTERVALS):
        for pattern in _INTERVALS:
            text = text.str.replace(pattern, "$1")
        return text.str.replace_all("[()]", "")
    # 01:00-02:00 could also have an offset from UTC, but an offset does not move with the clock.
    _, *clocks = sample.str.extract_groups(_UNSPACED).struct.unnest()
    hour, minute, end_hour, end_minute = (part.cast(pl.Int64) for part in clocks)
    start, end = hour * 60 + minute, end_hour * 60 + end_minute
    if not start.has_nulls() and start.n_unique() > 2 and ((end - start) % 1440).n_unique() == 1:
        return text.str.replace(_UNSPACED, "$1")
    return text
