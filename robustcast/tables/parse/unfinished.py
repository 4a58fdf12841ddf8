"""Rows with measured values for periods that have not ended."""

from collections.abc import Sequence
from datetime import datetime

import numpy as np
import polars as pl

from robustcast.tables.columns import Columns
from robustcast.tables.grid import Grid
from robustcast.tables.io.raw import Raw, place_of
from robustcast.tables.present import Present, blanked, has_any, measured
from robustcast.tables.table import PERIOD, TARGET, TIME

FINAL_ADVICE = "If values are final on arrival, set --final."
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


def only_ended(
    rows: pl.DataFrame,
    grid: Grid,
    columns: Columns,
    now: datetime,
    raws: Sequence[Raw],
    notes: list[str],
) -> pl.DataFrame:
    """`rows` with no measured value for any period that has not ended by `now`."""
    future, present = future_rows(rows, grid, columns, now)
    names = measured(rows, columns)
    periods = rows[PERIOD].filter(rows[TARGET].is_not_null())
    if not (periods < present.current).any() or _is_simulated(future, present):
        if future.height:
            notes.append("The targets run on into the future, so they were all taken as they are.")
        return rows
    if future.height:
        notes.append(f"{future_problem(future, raws)}, and was left out.")
    if periods.is_between(present.current, present.latest).any():
        notes.append(
            f"Left out the period of {grid.time(present.current)}, which has not ended. "
            f"{FINAL_ADVICE}"
        )
    return blanked(rows, names, pl.col(PERIOD) >= present.current)


def _is_simulated(future: pl.DataFrame, present: Present) -> bool:
    """Values that go on through the present, and vary, are no typing error and no placeholder."""
    future = future.drop_nulls(TARGET)
    periods = np.unique(future[PERIOD].to_numpy())
    goes_on = len(periods) > _FEW_PERIODS and periods[0] <= present.latest + _FEW_PERIODS
    return bool(goes_on and future[TARGET].n_unique() > 1)
