"""Local times from the hour that comes twice, when its two passes arrive apart.

Read alone, such a time is the earlier one. What the store holds shows when it is the later.
"""

from collections.abc import Callable
from dataclasses import replace
from datetime import datetime, timedelta

import polars as pl

from robustcast._utils.errors import InputError
from robustcast.tables.grid import Grid
from robustcast.tables.table import PERIOD, SERIES, TARGET, TIME
from robustcast_services.ingestor.pull import Delivery

_LATER = "__later__"
_RECENT = timedelta(days=1)


def resolved(
    table: Delivery,
    targets_from: Callable[[int], pl.DataFrame],
    now: datetime,
    *,
    pushed: bool,
) -> Delivery:
    """`table` with its `unsure` rows moved to the second pass where they belong to it.

    `targets_from` gives SERIES, PERIOD and TARGET of all that is held from a period on.
    """
    assert table.unsure is not None
    grid = table.grid
    rows = table.frame.join(table.unsure, [SERIES, TIME], "semi").drop_nulls(TARGET)
    if rows.is_empty():
        return table
    rows = rows.select(SERIES, TIME, TARGET, _second_pass(rows[TIME], grid).alias(_LATER))
    periods = {"first": grid.periods(rows[TIME]), "second": grid.periods(rows[_LATER])}
    rows = rows.with_columns(**periods)
    held = targets_from(int(periods["first"].min()))
    for name in periods:
        values = held.select(SERIES, **{name: PERIOD, f"{name} value": TARGET})
        rows = rows.join(values, [SERIES, name], "left")
    rows = rows.join(held.group_by(SERIES).agg(last=pl.max(PERIOD)), SERIES, "left")

    current, second = grid.period_of(now), pl.col("second")
    repeats_first, repeats_second = (
        pl.col(TARGET).eq_missing(pl.col(f"{name} value")) for name in periods
    )
    taken = pl.col("first value").is_not_null() & (second <= current) & (second != pl.col("first"))
    moved_on = pl.col("last") > second
    differs = taken & ~repeats_first & ~repeats_second
    doubtful = rows.filter(differs & moved_on & pl.col("second value").is_not_null())
    if pushed and doubtful.height:
        raise InputError(
            f"{doubtful[TIME][0]:%Y-%m-%d %H:%M} came twice, as the clocks went back, and both "
            "have a value. Say which one this corrects, with an offset such as +02:00."
        )
    # An equal value is taken for a retry, unless it comes just when the second pass is due.
    is_due = (second < current) & (second >= current - _RECENT.total_seconds() / grid.seconds)
    is_due &= ~moved_on & pl.col("second value").is_null()
    later = (repeats_second & ~repeats_first) | (differs & (pushed | ~moved_on)) | (taken & is_due)
    moves = rows.filter(later).select(SERIES, TIME, _LATER)
    moves = moves.join(
        table.frame.select(SERIES, pl.col(TIME).alias(_LATER)), [SERIES, _LATER], "anti"
    )
    if moves.is_empty():
        return table
    frame = table.frame.join(moves, [SERIES, TIME], "left")
    frame = frame.with_columns(pl.coalesce(_LATER, TIME).alias(TIME)).drop(_LATER)
    note = f"Read {moves[TIME][0]:%Y-%m-%d %H:%M} as its second pass, after the clocks went back."
    return replace(table, frame=frame.sort(SERIES, TIME), notes=(*table.notes, note))


def _second_pass(times: pl.Series, grid: Grid) -> pl.Series:
    return times.dt.replace_time_zone(None).dt.replace_time_zone(grid.timezone, ambiguous="latest")
