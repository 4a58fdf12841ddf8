"""Weeks of a year and periods of a day, whose numbering shows only in all the rows together."""

from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from robustcast._utils.errors import InputError
from robustcast.tables.columns import Columns, Weeks
from robustcast.tables.grid import DAY, Grid
from robustcast.tables.io.raw import Raw, place_of
from robustcast.tables.parse.parts import WEEK_NUMBERS, duration, part_named, week_starts
from robustcast.tables.parse.zones import OFFSET
from robustcast.tables.table import TIME

WEEK = "__week__"
"""A year times 100, plus a week. TIME was read from it as in ISO 8601."""
OF_DAY = "__of_day__"
"""A whole number that followed a date. TIME was read from it as an hour."""
_USUAL_PERIODS = (48, 96)
_SUNDAY = 3  # Days from 1970-01-01.


def renumbered(
    rows: pl.DataFrame, columns: Columns, grid: Grid | None, raws: Sequence[Raw], notes: list[str]
) -> tuple[pl.DataFrame, Columns]:
    """`rows` with their right TIME and no WEEK or OF_DAY, and `columns` with what was settled."""
    if WEEK in rows.columns:
        codes = rows[WEEK]
        weeks = columns.weeks or _weeks(codes.drop_nulls().unique(), grid)
        if (lacking := rows.filter(~_exists(codes, weeks))).height:
            raise InputError(
                f"{place_of(lacking.head(1), raws)}: {lacking[WEEK][0] // 100} has no week "
                f"{lacking[WEEK][0] % 100}. {WEEK_NUMBERS}"
            )
        if weeks == "sunday":
            if not (columns.weeks or grid):
                notes.append("Read the weeks as epidemiological ones, from Sunday; see --weeks.")
            shift = week_starts(codes, weeks) - week_starts(codes, "iso")
            rows = rows.with_columns((rows[TIME] + shift).fill_null(rows[TIME]))
            columns = replace(columns, weeks=weeks)
    if OF_DAY in rows.columns:
        count = columns.periods_per_day or _periods_per_day(rows[OF_DAY], columns, grid)
        if count:
            zone = columns.timezone or (grid.timezone if grid else None)
            rows = _from_midnight(rows, count, zone, raws)
            columns = replace(columns, periods_per_day=count)
        elif (late := rows.filter(pl.col(OF_DAY) > 24)).height:
            raise InputError(
                f"{place_of(late.head(1), raws)}: {late[OF_DAY][0]} is no hour (0 to 24). Correct "
                "it. If the column numbers each day's periods from 1, set --periods-per-day."
            )
    return rows.drop(WEEK, OF_DAY, strict=False), columns


def _exists(codes: pl.Series, weeks: Weeks) -> pl.Series:
    return week_starts(codes, weeks) < week_starts(codes // 100 * 100 + 101, weeks)


def _weeks(codes: pl.Series, grid: Grid | None) -> Weeks:
    """The numberings differ in which years have 53 weeks. Where none shows it, ISO's is meant."""
    if grid and (grid.unit, grid.count) == ("day", 7):
        return "sunday" if grid.phase == _SUNDAY else "iso"

    def misfits(weeks: Weeks) -> tuple[int, int]:
        """The weeks that do not exist, and the years whose 53rd week would be skipped."""
        last = codes.filter((codes % 100 == 52) & (codes + 49).is_in(codes.implode())) + 1
        skipped = _exists(last, weeks) & ~last.is_in(codes.implode())
        return int((~_exists(codes, weeks)).sum()), int(skipped.sum())

    return "sunday" if misfits("sunday") < misfits("iso") else "iso"


def _periods_per_day(numbers: pl.Series, columns: Columns, grid: Grid | None) -> int | None:
    """None where the numbers are hours."""
    if (numbers > 25).sum() * 4 > numbers.count():
        # The day on which the clocks go back has an hour more.
        return next((n for n in _USUAL_PERIODS if not (numbers > n + n // 24).any()), None)
    # The first periods of a day may come alone.
    is_finer = grid and grid.unit == "second" and DAY / grid.count in _USUAL_PERIODS
    return DAY // grid.count if grid and is_finer and not part_named(columns.time[-1]) else None


def _from_midnight(
    rows: pl.DataFrame, count: int, zone: str | None, raws: Sequence[Raw]
) -> pl.DataFrame:
    """Period 1 begins at midnight, and the others follow in elapsed time, whatever clocks do."""
    days = rows[TIME] - duration(rows[OF_DAY] * 3600)
    clock = Grid("day", timezone=zone)
    midnights = clock.conform(days)
    elapsed = duration((rows[OF_DAY] - 1) * (DAY // count))
    is_outside = (rows[OF_DAY] < 1) | (
        midnights + elapsed >= clock.conform(days.dt.offset_by("1d"))
    )
    if (outside := rows.filter(is_outside)).height:
        raise InputError(
            f"{place_of(outside.head(1), raws)}: that day has no period {outside[OF_DAY][0]}, if "
            f"a day's {count} are counted from 1. Where the clocks change, set --timezone."
        )
    rows = rows.with_columns((days + elapsed).fill_null(rows[TIME]).alias(TIME))
    if zone is None:
        return rows
    offsets = (midnights.dt.base_utc_offset() + midnights.dt.dst_offset()).dt.total_seconds()
    return rows.with_columns(offsets.alias(OFFSET))
