"""The target's own grid, and the finer ones of its covariates."""

import polars as pl

from robustcast.tables.columns import Columns
from robustcast.tables.grid import Grid
from robustcast.tables.parse.frequency import infer_grid
from robustcast.tables.table import SERIES, TARGET, TIME

_FEWEST_TARGETS = 4
_FINER = 1.9
"""How many times as often. Days are not finer than business days."""


def own_grid(rows: pl.DataFrame, name: str) -> Grid | None:
    """The grid of the times at which a column has a value. `rows` are sorted by series and time."""
    stated = rows.select(SERIES, TIME).filter(rows[name].is_not_null())
    if stated.height < 2:
        return None
    same_series = (stated[SERIES].slice(1) == stated[SERIES].head(-1)).to_numpy()
    return infer_grid(stated[TIME], stated[TIME].unique().sort(), same_series)


def finer_grids(rows: pl.DataFrame, grid: Grid, columns: Columns) -> dict[str, Grid]:
    """Those of the inputs that come regularly, and more often than `grid`."""
    names = [name for name in columns.inputs if name in rows.columns]
    if columns.repeats != "refuse" or not names:
        return {}
    rows = rows.select(SERIES, TIME, *names).sort(SERIES, TIME)
    grids = {name: own_grid(rows, name) for name in names}
    return {n: own for n, own in grids.items() if own and own.seconds * _FINER <= grid.seconds}


def coarser_grid(rows: pl.DataFrame, columns: Columns) -> Grid | None:
    """The target's grid, if an input is finer."""
    if not (columns.inputs and _FEWEST_TARGETS <= rows[TARGET].count() < rows.height):
        return None
    grid = own_grid(rows, TARGET)
    return grid if grid and finer_grids(rows, grid, columns) else None
