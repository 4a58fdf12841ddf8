"""The parts of a time, each in its own column: a month, a week, an hour or a clock time."""

import numpy as np
import polars as pl

from robustcast._utils.errors import InputError
from robustcast.tables.columns import Weeks
from robustcast.tables.io.raw import Raw, fold, quoted
from robustcast.tables.parse.cells import as_text, per_distinct
from robustcast.tables.parse.intervals import interval_starts
from robustcast.tables.parse.spellings import parse_clock, parse_part

PART_NAMES = {
    "year": ("year", "yr", "yyyy", "jahr", "année", "año", "ano", "anno", "jaar"),
    "quarter": ("quarter", "qtr", "q"),
    "month": ("month", "mnth", "mon", "mo", "monat", "mois", "mes", "mês", "mese", "maand"),
    "week": ("week", "wk", "isoweek", "weekofyear"),
    "day of year": ("doy", "dayofyear", "yday"),
    "day": ("day", "dy", "dd", "dayofmonth"),
    "hour": ("hour", "hr", "hh"),
    "minute": ("minute", "min"),
    "second": ("second", "sec"),
}
_IN_A_YEAR = {"half": 2, "quarter": 4, "month": 12, "week": 53, "day of year": 366}
_MOST_SPELLINGS = 2000
_MOST_PERIODS = 25 * 60
WEEK_NUMBERS = (
    "Weeks are numbered as in ISO 8601: from Monday, with week 1 holding 4 January, so most years "
    "have 52. For epidemiological weeks, give the year and the week as numbers, and set --weeks "
    "sunday. If yours are counted from 1 January, give each week a date instead."
)


def part_named(name: str) -> str | None:
    return next((part for part, names in PART_NAMES.items() if fold(name) in names), None)


def as_numbers(cells: pl.Series) -> pl.Series:
    """Float64, with null for any cell that is no plain number."""
    if cells.dtype.is_numeric():
        return cells.cast(pl.Float64).fill_nan(None)
    text = as_text(cells)
    numbers = text.cast(pl.Float64, strict=False)
    if numbers.null_count() > text.null_count():
        text = text.str.normalize("NFKC").str.strip_chars().str.replace(",", ".")
        numbers = text.cast(pl.Float64, strict=False)
    return numbers.fill_nan(None)


def lower_case(text: pl.Series) -> pl.Series:
    spaced = text.str.normalize("NFKC").str.to_lowercase().str.replace_all(r"[\s\x00]+", " ")
    return spaced.str.strip_chars(" '")


def duration(seconds: pl.Series) -> pl.Series:
    """Whole seconds as a span that can be added to a time."""
    return (seconds.cast(pl.Int64) * 1_000_000).cast(pl.Duration("us"))


def week_starts(codes: pl.Series, weeks: Weeks) -> pl.Series:
    """The first day of each week such as 202405. Week 1 holds 4 January; week 53 may overrun."""
    fourths = pl.select(pl.datetime(pl.lit(codes // 100), 1, 4)).to_series()
    into_week = (fourths.dt.weekday() - (weeks == "iso")) % 7
    return fourths + duration(((codes % 100 - 1) * 7 - into_week) * 24 * 3600)


def read_clock(text: pl.Series) -> tuple[pl.Series, pl.Series]:
    """The time since midnight, and the offset from UTC."""
    distinct = text.unique().drop_nulls()
    parsed = [parse_clock(clock[:100]) or (None, None) for clock in distinct]
    elapsed, offset = (
        text.replace_strict(
            distinct, pl.Series([pair[i] for pair in parsed], dtype=pl.Int64), default=None
        )
        for i in (0, 1)
    )
    return elapsed.cast(pl.Duration("us")), offset.cast(pl.Int32)


def _part(
    raw: Raw, cells: pl.Series, numbers: pl.Series, kind: str, low: int, high: int
) -> pl.Series:
    bad = ~(numbers.is_between(low, high) & (numbers % 1 == 0)).fill_null(False)
    remedy = "Correct it, and give the parts in --time from the largest to the smallest."
    raw.refuse(cells, bad, f"is no {kind} ({low} to {high})", remedy)
    return numbers.cast(pl.Int64)


def from_calendar(
    raw: Raw, years: pl.Series, parts: list[pl.Series]
) -> tuple[pl.Series, pl.Series | None, list[pl.Series]]:
    """The day that a year and the next parts give, any week's code, and the parts that are left."""
    cells, *rest = parts
    kind, numbers = part_named(cells.name), as_numbers(cells)
    if numbers.null_count():
        text = as_text(cells)
        spelt = text.drop_nulls().unique(maintain_order=True).head(_MOST_SPELLINGS)
        found = {word: part for word in spelt if (part := parse_part(word, within_year=True))}
        kinds = (*(unit for unit, _ in found.values()), kind, "month")
        kind = next(unit for unit in kinds if unit in _IN_A_YEAR)
        fitting = {word: n for word, (unit, n) in found.items() if unit in (kind, "number")}
        numbers = text.replace_strict(fitting, default=None, return_dtype=pl.Float64)
    largest = numbers.to_numpy().max()
    if kind not in _IN_A_YEAR:
        if largest > 53 or kind == "day":
            kind = "day of year"
        elif largest > 13:
            kind = "week"
        else:
            goes_round = largest == 4 and min(years.n_unique(), numbers.n_unique()) > 1
            kind = "quarter" if goes_round and not rest else "month"
    if kind == "week":
        raw.refuse(cells, numbers == 0, "is no week", WEEK_NUMBERS)
    number = _part(raw, cells, numbers, kind, 1, _IN_A_YEAR[kind])
    if kind == "week":
        code = years * 100 + number
        return week_starts(code, "iso"), code, rest
    if kind == "day of year":
        code, layout = years * 1000 + number, "%Y%j"
    else:
        month = (number - 1) * (12 // _IN_A_YEAR[kind]) + 1
        code, layout = (years * 100 + month) * 100, "%Y%m%d"
        if kind == "month" and rest:
            cells, *rest = rest
            code += _part(raw, cells, as_numbers(cells), "day", 1, 31)
        else:
            code += 1
    days = per_distinct(
        code, lambda c: c.cast(pl.String).str.to_datetime(layout, time_unit="us", strict=False)
    )
    raw.refuse(cells, days.is_null(), "makes a date that does not exist", "Correct it.")
    return days, None, rest


def from_clock(
    raw: Raw, parts: list[pl.Series], *, numbered: bool
) -> tuple[pl.Series, pl.Series | None, pl.Series | None]:
    """The time since midnight and any offset from UTC, from a clock or an hour and its parts.

    Whole numbers with no minutes are read as hours and also returned, since they may number other
    periods. If they are `numbered`, 130 is not 01:30.
    """
    cells, *rest = parts
    if len(rest) > 2:
        raise InputError(f"--time has a part too many: {quoted(rest[2].name)}. Leave it out.")
    if cells.dtype == pl.Duration and not rest:
        raw.refuse(cells, cells.is_null(), "is no time of day", "Fill it in.")
        return cells.cast(pl.Duration("us")), None, None
    is_typed = cells.dtype in (pl.Datetime, pl.Time)
    text = cells.dt.to_string("%H:%M:%S%.f") if is_typed else as_text(cells)
    numbers = as_numbers(text)
    if numbers.null_count():
        text = per_distinct(text, _plain_clocks)
        numbers = as_numbers(text)
    values = numbers.drop_nulls().to_numpy()
    whole = len(values) > 0 and bool(np.all(values == np.floor(values)))
    offset = of_day = None
    if whole and not numbered and np.median(values) >= 100:
        clock = _part(raw, cells, numbers, "time of day", 0, 2400)
        raw.refuse(cells, clock % 100 > 59, "is no time of day", "Write it like 1430 or 14:30.")
        elapsed = duration(clock // 100 * 3600 + clock % 100 * 60)
    elif whole and len(values) * 2 > len(numbers):
        kind, most = ("hour", 24) if rest else ("hour or period of a day", _MOST_PERIODS)
        hours = _part(raw, cells, numbers, kind, 0, most)
        elapsed, of_day = duration(hours * 3600), None if rest else hours
    elif (
        len(values) == len(numbers)
        and values.min() >= 0
        and values.max() <= 1
        and (text.str.len_bytes() > 5).any()
    ):
        # A spreadsheet's fraction of a day.
        elapsed = duration((numbers * 24 * 3600).round())
    else:
        elapsed, offset = read_clock(text)
        raw.refuse(cells, elapsed.is_null(), "is no time of day", "Write it like 14:30 or 2:30 PM.")
    for part, kind, seconds in zip(rest, ("minute", "second"), (60, 1), strict=False):
        elapsed += duration(_part(raw, part, as_numbers(part), kind, 0, 59) * seconds)
    has_offsets = offset is not None and offset.count()
    return elapsed, offset if has_offsets else None, of_day


def _plain_clocks(text: pl.Series) -> pl.Series:
    # Spreadsheets give a time with no date their own first day.
    text = lower_case(text).str.replace(r"^1899-12-3\d ", "")
    return interval_starts(text).str.replace(r"^(?:hour|hr|he|h)[ _]?(\d\d?)$", "$1")
