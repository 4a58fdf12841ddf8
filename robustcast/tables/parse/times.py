"""Columns of times, whole or in parts, to wall-clock times and their offsets from UTC."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date, datetime, timedelta, timezone

import numpy as np
import polars as pl

from robustcast._utils.errors import InputError
from robustcast.tables.io.raw import LINE, Raw, quoted
from robustcast.tables.parse.cells import as_text
from robustcast.tables.parse.intervals import interval_start, interval_starts
from robustcast.tables.parse.parts import (
    PART_NAMES,
    WEEK_NUMBERS,
    as_numbers,
    from_calendar,
    from_clock,
    lower_case,
    part_named,
    read_clock,
    week_starts,
)
from robustcast.tables.parse.spellings import DATE_AND_CLOCK, parse_date

NAIVE = pl.Datetime("us")
_REMEDY = "Write it like 2024-01-31, 2024-01-31 14:00, 2024-01, 2024 Q1 or 2024 W05."
_ISO = {
    r"\d{4}-\d\d-\d\d": "%Y-%m-%d",
    r"\d{4}-\d\d-\d\d \d\d:\d\d": "%Y-%m-%d %H:%M",
    r"\d{4}-\d\d-\d\dT\d\d:\d\d": "%Y-%m-%dT%H:%M",
    r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d": "%Y-%m-%d %H:%M:%S",
    r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d": "%Y-%m-%dT%H:%M:%S",
    r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ": "%Y-%m-%dT%H:%M:%SZ",
    r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d\.\d+": "%Y-%m-%d %H:%M:%S%.f",
    r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d+": "%Y-%m-%dT%H:%M:%S%.f",
}
_SPREADSHEET_EPOCH = -25_569
_YEARS = (1000, 2999)


@dataclass(frozen=True)
class Stamps:
    """Times as written. An instant is `wall` less `offset` seconds, where that is not null."""

    wall: pl.Series
    offset: pl.Series | None = None
    zone: str | None = None
    """The zone that a typed column came with."""
    dayfirst: bool | None = None
    """The date order, if it mattered."""
    week: pl.Series | None = None
    of_day: pl.Series | None = None
    """Numbers that `wall` has read as ISO weeks, such as 202405, and as hours."""


class UnsettledOrderError(InputError):
    """Days and months could be either way round."""


def parse_time(text: str, dayfirst: bool | None = None) -> datetime:
    """One time, in any spelling that a time column takes."""
    raw = Raw("", pl.DataFrame({LINE: [1], "time": [text]}), ["time"])
    try:
        stamps = read_stamps(raw, [raw.frame["time"]], dayfirst)
    except UnsettledOrderError:
        raise InputError(
            f"{quoted(text)} could be day first or month first. "
            "Write it as year-month-day, or add --dayfirst or --monthfirst."
        ) from None
    except InputError:
        raise InputError(f"{quoted(text)} is not a time. {_REMEDY}") from None
    wall: datetime = stamps.wall.item()
    if stamps.offset is None:
        return wall
    return wall.replace(tzinfo=timezone(timedelta(seconds=stamps.offset.item())))


def looks_like_time(text: str) -> bool:
    """Whether one cell is a date, with or without a clock time, in either date order."""
    plain = interval_start(" ".join(text.lower().split())[:100])
    split = re.match(DATE_AND_CLOCK, plain)
    return any(parse_date(split[1] if split else plain, order) for order in (True, False))


def read_stamps(
    raw: Raw,
    parts: Sequence[pl.Series],
    dayfirst: bool | None,
    *,
    required: bool = True,
    numbered: bool = False,
) -> Stamps:
    """Read one column, a date and a clock, or a year and the parts after it.

    `numbered`: the last part numbers the periods of a day.
    """
    kinds = [part_named(part.name) for part in parts]
    if "year" in kinds and all(kinds):
        parts = sorted(parts, key=lambda part: list(PART_NAMES).index(part_named(part.name) or ""))
    first, *rest = parts
    stamps = _whole(raw, first, dayfirst)
    bad = stamps.wall.is_null() | ~stamps.wall.is_between(datetime(1000, 1, 1), datetime.max)
    if bad.any():
        order = "" if dayfirst is None else " Check --dayfirst and --monthfirst too."
        filled = as_text(first).str.strip_chars().fill_null("") != ""
        odd_week = bad & as_text(first).str.contains(r"(?i)w\D*(53|0?0)\b").fill_null(False)
        raw.refuse(first, odd_week, "is no week of that year", WEEK_NUMBERS)
        raw.refuse(first, bad & (filled | required), "is not a time", _REMEDY + order)
    is_year = rest and as_numbers(first.head(1)).is_between(*_YEARS).fill_null(False).all()
    has_day = rest and not is_year and part_named(rest[0].name) == "day"
    if is_month := has_day and (stamps.wall.dt.day() == 1).all():
        rest = [stamps.wall.dt.month().alias("month"), *rest]
    if is_year or is_month:
        days, week, rest = from_calendar(raw, stamps.wall.dt.year(), rest)
        stamps = replace(stamps, wall=days, week=week)
    if not rest:
        return stamps
    elapsed, offset, of_day = from_clock(raw, rest, numbered=numbered)
    offset = stamps.offset if offset is None else offset
    return replace(stamps, wall=stamps.wall + elapsed, offset=offset, of_day=of_day)


def _whole(raw: Raw, cells: pl.Series, dayfirst: bool | None) -> Stamps:
    if cells.dtype.is_float():
        cells = cells.fill_nan(None)
    if isinstance(cells.dtype, pl.Datetime) and cells.dtype.time_zone:
        utc = cells.dt.convert_time_zone("UTC").dt.replace_time_zone(None).cast(NAIVE)
        return replace(_in_utc(utc), zone=cells.dtype.time_zone)
    if cells.dtype in (pl.Datetime, pl.Date, pl.Null) or cells.null_count() == len(cells):
        return Stamps(cells.cast(NAIVE))
    sample = as_text(cells.drop_nulls().head(20))
    # 2024.01 is a month, and would lose its zero as a number.
    if (
        as_numbers(sample).count() * 2 > len(sample)
        and not sample.str.contains(r"^\d{4}\.[01][1-9]$").any()
    ):
        return _from_numbers(raw, as_numbers(cells))
    text = as_text(cells)
    for pattern, layout in _ISO.items():
        if re.fullmatch(pattern, sample[0]):
            wall = text.str.to_datetime(layout, time_unit="us", strict=False)
            if wall.null_count() == text.null_count():
                return _in_utc(wall) if layout.endswith("Z") else Stamps(wall)
    return _from_text(raw, text, dayfirst)


def _in_utc(wall: pl.Series) -> Stamps:
    return Stamps(wall, pl.zeros(len(wall), pl.Int32, eager=True))


def _from_numbers(raw: Raw, numbers: pl.Series) -> Stamps:
    """Years, run-together digits, spreadsheet serial numbers or time since 1970."""
    values = numbers.to_numpy()
    typical = float(numbers.median() or 0)  # type: ignore[arg-type]
    digits = len(f"{typical:.0f}")
    if 5_000 <= typical < 100_000:
        raw.notes.append(f"Read the numbers in {quoted(numbers.name)} as a spreadsheet's dates.")
        days = np.where((values >= 367) & (values < 110_000), values + _SPREADSHEET_EPOCH, np.nan)
        return Stamps(_from_seconds(np.round(days * 24 * 3600)))
    if digits in (4, 6, 8, 10, 12, 14) and _YEARS[0] <= typical // 10 ** (digits - 4) <= _YEARS[1]:
        text = as_text(numbers)
        text = text.set(text.str.len_bytes().fill_null(0) != digits, None)
        padded = text + "00000101000000"[digits:]
        wall = padded.str.to_datetime("%Y%m%d%H%M%S", time_unit="us", strict=False)
        if digits == 6 and wall.count() * 2 < len(wall):
            codes = text.cast(pl.Int64, strict=False)
            codes = codes.set(~(codes % 100).is_between(1, 53).fill_null(False), None)
            return Stamps(week_starts(codes, "iso"), week=codes)
        if digits <= 8 or (typical // 10 ** (digits - 4) >= 1900 and wall.count() * 2 > len(wall)):
            return Stamps(wall)
    for per_second in (1, 1e3, 1e6, 1e9):
        if 1e8 <= typical / per_second < 1e10:
            return _in_utc(_from_seconds(values / per_second))
    return Stamps(pl.repeat(None, len(numbers), dtype=NAIVE, eager=True))


def _from_seconds(seconds: np.ndarray) -> pl.Series:
    usable = np.where(np.abs(seconds) < 1e11, seconds, np.nan)
    milliseconds = pl.Series(np.round(usable * 1000), nan_to_null=True).cast(pl.Int64)
    return (milliseconds * 1000).cast(NAIVE)


def _from_text(raw: Raw, text: pl.Series, dayfirst: bool | None) -> Stamps:
    """Distinct dates and distinct clock times are few, so each is parsed once, in Python."""
    distinct = text.unique().drop_nulls()
    lower = interval_starts(lower_case(distinct))
    day_text, clock_text = lower.str.extract_groups(DATE_AND_CLOCK).struct.unnest()
    day_text = day_text.fill_null(lower)
    spellings = day_text.unique()
    if len(spellings) > 1000 and not any(map(looks_like_time, spellings.head(100))):
        return Stamps(pl.repeat(None, len(text), dtype=NAIVE, eager=True))
    two_ways = spellings.str.contains(r"^(\w+\.?,? )?\d\d?\W+\d\d?\W+\d+\W*$").any()
    orders = (True, False) if dayfirst is None and two_ways else (bool(dayfirst),)
    readings = {
        order: _mend_century(
            spellings, pl.Series([parse_date(day[:100], order) for day in spellings], dtype=pl.Date)
        )
        for order in orders
    }
    order = orders[0] if len(orders) == 1 else _settle_order(readings)
    if order is None and not readings[True].equals(readings[False]):
        doubtful = distinct.filter(
            day_text.is_in(spellings.filter(readings[True] != readings[False]).implode())
        )
        try:
            remedy = "Add --dayfirst if the day comes first, or --monthfirst if the month does."
            raw.refuse(text, text.is_in(doubtful.implode()), "could be two dates", remedy)
        except InputError as error:
            raise UnsettledOrderError(str(error)) from None
    days = readings[bool(order)]
    if dayfirst is None and _may_be_year_first(spellings, days):
        remedy = "Write the year in full, or add --dayfirst or --monthfirst if it comes last."
        raw.refuse(text, text.is_not_null(), "could begin with its year", remedy)
    clock, offset = read_clock(clock_text.fill_null("0"))
    wall = day_text.replace_strict(spellings, days).cast(NAIVE) + clock
    rows = text.replace_strict(distinct, pl.int_range(len(distinct), eager=True), default=None)
    offsets = offset.gather(rows) if offset.count() else None
    return Stamps(wall.gather(rows), offsets, dayfirst=order if two_ways else None)


def _settle_order(readings: dict[bool, pl.Series]) -> bool | None:
    """Day first or not, if the dates show it."""
    failures = {order: days.null_count() for order, days in readings.items()}
    if failures[True] != failures[False]:
        return failures[True] < failures[False]
    # The firsts of the months, read the wrong way, are twelve days in each January.
    unevenness = {order: _unevenness(days) for order, days in readings.items()}
    for order in readings:
        if unevenness[order] < 4 and unevenness[not order] > 20:
            return order
    return None


def _unevenness(days: pl.Series) -> float:
    """The longest step between dates over the shortest; NaN if there are too few to tell."""
    steps = np.diff(days.drop_nulls().unique().sort().to_physical().to_numpy())
    return float(steps.max() / steps.min()) if len(steps) >= 3 else np.nan


def _may_be_year_first(spellings: pl.Series, days: pl.Series) -> bool:
    """A year of days written 24-01-31 also reads as the 24th of each month for 31 years."""
    if not spellings.str.contains(r"^\d\d\W\d\d\W\d\d$").all():
        return False
    others = pl.Series([parse_date(f"20{day}", False) for day in spellings], dtype=pl.Date)
    return not others.null_count() and _unevenness(others) < _unevenness(days)


def _mend_century(spellings: pl.Series, days: pl.Series) -> pl.Series:
    """Two-digit years that run through 68 and 69 are consecutive, not a century apart."""
    short = ~spellings.str.contains(r"\d{4}")
    years = days.filter(short).dt.year().drop_nulls().unique().sort().to_numpy()
    if len(years) < 2 or (years[0], years[-1]) != (1969, 2068):
        return days
    last = years[np.diff(years).argmax()]
    return days.dt.offset_by("-100y").zip_with(short & (days > date(last, 12, 31)), days)
