"""Put rows on a grid, and refuse those that do not belong there."""

from collections.abc import Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray

from robustcast._utils.errors import InputError
from robustcast.tables.columns import Columns
from robustcast.tables.finer.paces import coarser_grid, finer_grids
from robustcast.tables.grid import Grid
from robustcast.tables.io.raw import Raw, counted, place_of
from robustcast.tables.limits import check_span
from robustcast.tables.parse.frequency import (
    across_midnight,
    declared_grid,
    infer_grid,
    nearest_periods,
)
from robustcast.tables.strays import find_strays
from robustcast.tables.table import KNOWN_AT, PERIOD, SERIES, TARGET, TIME


def on_grid(
    rows: pl.DataFrame,
    columns: Columns,
    grid: Grid | None,
    place: str,
    raws: Sequence[Raw],
    notes: list[str],
    *,
    whole: bool,
) -> tuple[pl.DataFrame, Grid, dict[str, Grid]]:
    """Sort rows by series and time, and give each its PERIOD. Also gives the `finer_grids`."""
    rows, same_series = _sorted(rows, place)
    distinct = rows[TIME].unique().sort()
    is_gathered = bool(columns.frequency) and columns.repeats != "refuse"
    if not is_gathered and (steady := across_midnight(distinct, grid)) is not None:
        odd = counted(int((steady != distinct).sum()), "time")
        notes.append(f"Moved {odd} an hour, across midnight, as for a clock change.")
        rows = rows.with_columns(rows[TIME].replace_strict(distinct, steady))
        distinct = steady
    times = rows[TIME]
    if whole:
        refuse_stray_times(rows, distinct, raws)
    if grid is None:
        grid = coarser_grid(rows, columns) or infer_grid(times, distinct, same_series)
        if columns.frequency:
            grid = declared_grid(columns.frequency, grid, distinct)
        elif grid is None and len(distinct) == 1:
            raise InputError(
                f"{place} has only one time, {distinct[0]}, which shows no frequency. "
                "Check --time, or set --frequency."
            )
        elif grid is None:
            raise InputError(
                f"{place} has times at no regular interval. To gather them into periods, set "
                "--frequency (such as hourly or daily) and --repeats sum, mean or count."
            )
    periods, off = nearest_periods(grid, distinct)
    is_crowded = off.any() or not np.diff(periods).all()
    finer = finer_grids(rows, grid, columns) if is_crowded else {}
    if finer:
        has_target = distinct.is_in(times.filter(rows[TARGET].is_not_null()).implode()).to_numpy()
        periods, off = np.where(has_target, periods, grid.periods(distinct)), off & has_target
    if off.any() or (is_gathered and not grid.fiscal):
        if not columns.frequency:
            strays = rows.filter(times.is_in(distinct.filter(off).implode()))
            raise InputError(
                f"{place_of(strays, raws)}: {strays[TIME][0]} falls between the {grid.name} times "
                "of the other rows. Correct it, or set --frequency, with --repeats if several "
                "rows then share a period."
            )
        periods = grid.periods(distinct)
    elif not finer and (moved := int((grid.times(periods) != distinct).sum())):
        notes.append(f"Moved {counted(moved, 'time')} to the {grid.name} grid.")
    span = f"{place}, from {distinct[0]} to {distinct[-1]},"
    check_span(span, int((~same_series).sum()) + 1, int(periods[-1] - periods[0]) + 1)
    position = np.searchsorted(distinct.to_physical().to_numpy(), times.to_physical().to_numpy())
    rows = rows.with_columns(pl.Series(PERIOD, periods[position]))
    return (in_key_order(rows) if KNOWN_AT in rows.columns else rows), grid, finer


def in_key_order(rows: pl.DataFrame) -> pl.DataFrame:
    """Rows that have their PERIOD, with each one's repeats beside it."""
    if KNOWN_AT in rows.columns:
        return rows.sort(SERIES, PERIOD, KNOWN_AT)
    return _sorted(rows, "The data")[0]


def refuse_stray_times(rows: pl.DataFrame, distinct: pl.Series, raws: Sequence[Raw]) -> None:
    """Name the line of any of `rows` that lies far from the other `distinct` times."""
    if strays := find_strays(distinct):
        found = rows.filter(pl.col(TIME).is_in(strays.times.implode()))
        if found.height:
            raise strays.error(found[TIME][0], place_of(found, raws))


def _sorted(rows: pl.DataFrame, place: str) -> tuple[pl.DataFrame, NDArray[np.bool_]]:
    """The rows in order, and whether each but the last shares its series with the next."""
    names = rows[SERIES].unique().sort()
    check_span(place, len(names), 1)
    codes = rows[SERIES].cast(pl.Enum(names)).to_physical().to_numpy()
    times = rows[TIME].to_physical().to_numpy()
    # Most files are in time order within each series, which a radix sort on the codes keeps.
    order = np.argsort(codes, kind="stable") if np.any(codes[1:] < codes[:-1]) else None
    if order is not None:
        codes, times = codes[order], times[order]
    same_series = codes[1:] == codes[:-1]
    if np.any(same_series & (times[1:] < times[:-1])):
        keys = pl.DataFrame({"code": codes, "time": times})
        within = keys.select(pl.arg_sort_by("code", "time")).to_series().to_numpy()
        order = within if order is None else order[within]
    if order is not None:
        positions = pl.Series(order, dtype=pl.UInt32)
        del order, times
        # Column by column, so that the table is never held twice.
        for index in range(rows.width):
            rows.replace_column(index, rows.to_series(index).rechunk().gather(positions))
    return rows, same_series
