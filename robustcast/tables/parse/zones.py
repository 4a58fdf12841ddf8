"""Wall-clock times and offsets to instants in one time zone."""

from collections.abc import Callable, Sequence
from datetime import UTC, time, timedelta
from zoneinfo import ZoneInfo, available_timezones

import polars as pl

from robustcast._utils.errors import InputError
from robustcast.tables.columns import RepeatedHour
from robustcast.tables.io.raw import FILE, Raw, counted, place_of
from robustcast.tables.parse.parts import duration
from robustcast.tables.table import SERIES, TARGET, TIME

OFFSET = "__offset__"
UNSURE = "__unsure__"
"""Marks a time from the hour that comes twice that was read as the earlier."""
# Many zones share their offsets. Of those that fit, these are the likeliest to be meant.
_POPULOUS = [
    *("Europe/Berlin", "Europe/London", "Europe/Athens", "America/New_York", "America/Chicago"),
    *("America/Denver", "America/Los_Angeles", "Australia/Sydney", "Australia/Adelaide"),
    *("Pacific/Auckland", "Asia/Kolkata"),
]


def in_utc(wall: pl.Series, offset: pl.Series) -> pl.Series:
    return (wall - duration(offset)).dt.replace_time_zone("UTC")


def zone_of_offsets(rows: pl.DataFrame, notes: list[str]) -> str:
    """A zone whose clocks show every time as it was written, or else UTC."""
    offsets = rows[OFFSET].unique()
    if offsets.to_list() == [0]:
        return "UTC"
    instants = in_utc(rows[TIME], rows[OFFSET])
    ends = (
        pl.DataFrame({TIME: instants, OFFSET: rows[OFFSET]})
        .group_by(OFFSET, pl.col(TIME).dt.year().alias("year"))
        .agg(first=pl.col(TIME).min(), last=pl.col(TIME).max())
    )
    checks = [
        (instant.astimezone(UTC), timedelta(seconds=offset))
        for offset, _, *pair in ends.iter_rows()
        for instant in pair
    ]

    def fits(zone: str) -> bool:
        clock = ZoneInfo(zone)
        if any(instant.astimezone(clock).utcoffset() != offset for instant, offset in checks):
            return False
        return bool(
            (instants.dt.convert_time_zone(zone).dt.replace_time_zone(None) == rows[TIME]).all()
        )

    fixed = [
        f"Etc/GMT{-hours:+d}" for hours in range(-12, 15) if offsets.to_list() == [hours * 3600]
    ]
    zone = _likeliest(fits, fixed)
    if zone is None:
        notes.append("The offsets fit no one time zone, so times are in UTC; see --timezone.")
    else:
        notes.append(f"The offsets fit the time zone {zone}; set --timezone if it is another.")
    return zone or "UTC"


def zone_of_midnights(instants: pl.Series, notes: list[str]) -> str:
    """Where these are all midnights, if they follow a clock change. Otherwise UTC."""
    if instants.dt.time().n_unique() != 2 or (distinct := instants.unique().sort()).len() < 3:
        return "UTC"

    def fits(zone: str) -> bool:
        clock = ZoneInfo(zone)
        return all(instant.astimezone(clock).time() == time.min for instant in distinct)

    if zone := _likeliest(fits):
        notes.append(f"The times are midnights in {zone}; set --timezone if it is another zone.")
    return zone or "UTC"


def zone_that_repeats(times: pl.Series) -> str | None:
    """A zone in which each of these wall-clock times came twice, as the clocks went back."""
    if times.dtype != pl.Datetime("us") or (times.dt.time() == time.min).all():
        return None
    distinct = times.unique()

    def fits(zone: str) -> bool:
        clock = ZoneInfo(zone)
        return all(clock.utcoffset(t) > clock.utcoffset(t.replace(fold=1)) for t in distinct)  # type: ignore[operator]

    return _likeliest(fits)


def _likeliest(fits: Callable[[str], bool], first: Sequence[str] = ()) -> str | None:
    return next(filter(fits, [*first, *_POPULOUS]), None) or next(
        filter(fits, sorted(name for name in available_timezones() if "/" in name)), None
    )


def localise(
    rows: pl.DataFrame, zone: str, rule: RepeatedHour, raws: Sequence[Raw], notes: list[str]
) -> pl.DataFrame:
    """Rows with TIME in `zone`, and without OFFSET. Times with no offset are local there."""
    if OFFSET in rows.columns:
        stamped, local = (
            rows.filter(pl.col(OFFSET).is_not_null() == wanted) for wanted in (True, False)
        )
        instants = in_utc(stamped[TIME], stamped[OFFSET]).dt.convert_time_zone(zone)
        stamped = stamped.with_columns(instants.alias(TIME)).drop(OFFSET)
        if local.is_empty():
            return stamped
        return pl.concat(
            [stamped, localise(local.drop(OFFSET), zone, rule, raws, notes)], how="diagonal"
        )

    def read(wall: pl.Expr, side: str) -> pl.Expr:
        return wall.dt.replace_time_zone(zone, ambiguous=pl.lit(side), non_existent="null")

    wall = pl.col(TIME)
    earlier, later = rows.select(a=read(wall, "earliest"), b=read(wall, "latest"))
    skipped = earlier.is_null()
    if skipped.any() and rows.select((wall == wall.dt.truncate("1d")).all()).item():
        # Where the clocks change at midnight, that day begins at one.
        earlier = earlier.fill_null(rows.select(read(wall.dt.offset_by("1h"), "earliest"))[TIME])
    elif not (real := rows.filter(skipped & pl.col(TARGET).is_not_null())).is_empty():
        raise InputError(
            f"{place_of(real, raws)}: {real[TIME][0]} never happened in {zone}, as the clocks went "
            "forward. If the times ignore daylight saving, leave out --timezone or use a fixed one "
            "such as UTC."
        )
    twice = (earlier != later).fill_null(False)
    if twice.any():
        is_later = twice & _is_later(rows, twice, rule, raws, notes)
        earlier = later.zip_with(is_later, earlier)
        rows = rows.with_columns((twice & ~is_later).alias(UNSURE))
    return rows.with_columns(earlier.alias(TIME)).drop_nulls(TIME)


def _is_later(
    rows: pl.DataFrame, twice: pl.Series, rule: RepeatedHour, raws: Sequence[Raw], notes: list[str]
) -> pl.Series:
    """Which rows in the hour that comes twice are from its second pass."""
    if rule == "order":
        wall = pl.col(TIME)
        newest_first = (wall.first() > wall.last()).over(FILE, SERIES)
        seen = (pl.int_range(pl.len()) > 0).over(FILE, SERIES, TIME)
        paired = (pl.len() > 1).over(FILE, SERIES, TIME)
        return rows.select(paired & (seen != newest_first)).to_series()
    if rule == "refuse":
        unsure = rows.filter(twice)
        clash = unsure.filter(pl.col(TARGET).drop_nulls().n_unique().over(SERIES, TIME) > 1)
        if not clash.is_empty():
            clash = clash.filter(pl.col(TIME) == clash[TIME].min())
            raise InputError(
                f"{place_of(clash, raws)}: {clash[TIME][0]} came twice, as the clocks went back, "
                "and these rows do not say which is which. Add offsets such as +02:00, or use "
                "--repeated-hour order if the rows are in the order in which they happened."
            )
        notes.append(
            f"Read {counted(unsure[TIME].n_unique(), 'time')} that came twice, as the clocks went "
            "back, as the earlier; see --repeated-hour."
        )
    return pl.repeat(rule == "later", rows.height, eager=True)
