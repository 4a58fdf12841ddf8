"""Rows with measured values for periods that have not ended."""

from collections.abc import Sequence
from datetime import UTC, datetime

import numpy as np
import polars as pl

from robustcast.tables.columns import Columns
from robustcast.tables.grid import Grid
from robustcast.tables.io.raw import FILE, Raw, place_of
from robustcast.tables.present import Present, blanked, has_any, measured
from robustcast.tables.table import PERIOD, SERIES, TARGET, TIME

WRITTEN = "__written__"
"""When a source last gave a value, in seconds since 1970."""
_FEW_PERIODS = 3


def future_rows(
    rows: pl.DataFrame, grid: Grid, columns: Columns, now: datetime
) -> tuple[pl.DataFrame, Present]:
    """The rows with a measured value for a period that has not begun, and the present."""
    present = Present.at(grid, now, final=columns.final)
    recent = rows.filter(pl.col(PERIOD) >= min(present.earliest, present.latest))
    recent = recent.filter(has_any(measured(rows, columns)))
    present = present.given(recent[PERIOD].to_numpy())
    return recent.filter(pl.col(PERIOD) > present.latest), present


def future_problem(future: pl.DataFrame, raws: Sequence[Raw]) -> str:
    """The start of a message about rows that carry FILE and LINE."""
    return f"{place_of(future, raws)}: a value for {future[TIME].min()!s} lies in the future"


def when_written(
    rows: pl.DataFrame, grid: Grid, columns: Columns, raws: Sequence[Raw]
) -> pl.DataFrame | None:
    """SERIES, its last measured PERIOD, and when the file with that was WRITTEN. None: no file.

    Series that ended long before are left out, as are files whose time cannot be right.
    """
    times = pl.Series(WRITTEN, [raw.written for raw in raws], pl.Float64)
    if times.has_nulls():
        return None
    ends = np.array(times.gather([times.arg_min() or 0, times.arg_max() or 0]))
    oldest, newest = (Present.at(grid, datetime.fromtimestamp(end, UTC)) for end in ends)
    recent = rows.filter(pl.col(PERIOD) >= oldest.earliest - 1, has_any(measured(rows, columns)))
    lasts = recent.group_by(SERIES, FILE).agg(pl.max(PERIOD))
    lasts = lasts.select(SERIES, PERIOD, times.gather(lasts[FILE]).cast(pl.Int64))
    lasts = lasts.sort(PERIOD, WRITTEN).unique(SERIES, keep="last")
    return lasts.filter(pl.col(PERIOD) <= newest.latest)


def only_ended(
    rows: pl.DataFrame,
    grid: Grid,
    columns: Columns,
    now: datetime,
    raws: Sequence[Raw],
    notes: list[str],
) -> pl.DataFrame:
    """`rows` with no measured value for a period that had not ended when they were written."""
    future, present = future_rows(rows, grid, columns, now)
    names = measured(rows, columns)
    periods = rows[PERIOD].filter(rows[TARGET].is_not_null())
    if not (periods < present.current).any() or _is_simulated(future, present):
        if future.height:
            notes.append("The targets run on into the future, so they were all taken as they are.")
        return rows
    if future.height:
        notes.append(f"{future_problem(future, raws)}, and was left out.")
    is_unfinished = pl.col(PERIOD) >= present.current
    if not columns.final and (lasts := when_written(rows, grid, columns, raws)) is not None:
        for (seconds,), series in lasts.group_by(WRITTEN):
            written = min(now.timestamp(), seconds)
            then = Present.at(grid, datetime.fromtimestamp(written, UTC).astimezone(now.tzinfo))
            last = int(series[PERIOD].to_numpy().max())
            # Hours with no zone that end a few before ours may be those of a place further west.
            if last >= then.current or then.earliest <= last < then.current - 1:
                is_unfinished |= pl.col(SERIES).is_in(series[SERIES].implode()) & (
                    pl.col(PERIOD) == last
                )
    left_out = rows.filter(is_unfinished, pl.col(PERIOD) <= present.latest).drop_nulls(TARGET)
    if left_out.height:
        notes.append(
            f"Left out the period of {grid.time(left_out[PERIOD][0])}, which may not have ended "
            f"when it was exported. {advice(grid)}"
        )
    return blanked(rows, names, is_unfinished)


def advice(grid: Grid) -> str:
    """How to have a period counted that may be unfinished."""
    final = "If values are final on arrival, set --final."
    return final if grid.timezone else f"{final} If they are local times, --timezone settles it."


def _is_simulated(future: pl.DataFrame, present: Present) -> bool:
    """Values that go on through the present, and vary, are no typing error and no placeholder."""
    future = future.drop_nulls(TARGET)
    periods = np.unique(future[PERIOD].to_numpy())
    goes_on = len(periods) > _FEW_PERIODS and periods[0] <= present.latest + _FEW_PERIODS
    return bool(goes_on and future[TARGET].n_unique() > 1)
