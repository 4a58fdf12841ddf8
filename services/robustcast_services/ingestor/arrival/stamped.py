"""Stored events that have stamps: which of them a view repeats, and a period's value over time."""

from collections.abc import Sequence
from datetime import datetime

import polars as pl

from robustcast.tables.columns import Columns
from robustcast.tables.grid import Grid
from robustcast.tables.parse.repeats import combined_over_time
from robustcast.tables.parse.stamps import BATCH, come_again, has_clock
from robustcast.tables.table import KNOWN_AT, SERIES, TIME
from robustcast_services.ingestor.arrival.identity import CELL, ID, SOURCE, STAMPS, identified
from robustcast_services.ingestor.pull import PUSH

_SINCE = "__since__"


def inherited(
    view: pl.DataFrame, old: pl.DataFrame, values: Sequence[str], columns: Columns
) -> pl.DataFrame:
    """The view, with the old stamp on each stored event that has come again under a new one."""
    if old.is_empty() or columns.later_rows == "add":
        return view
    view, old = (identified(rows, [*values, KNOWN_AT]) for rows in (view, old))
    same, new, gone = (
        view.join(old, ID, "semi"),
        view.join(old, ID, "anti"),
        old.join(view, ID, "anti"),
    )
    batches = (rows.with_columns(pl.lit(n).alias(BATCH)) for n, rows in enumerate((gone, new)))
    if columns.later_rows != "replace" and not come_again(pl.concat(batches)):
        if not has_clock(pl.concat([gone, new])):
            return view.drop(ID)
        if view[SOURCE][0] == PUSH and not view[KNOWN_AT].n_unique() == 1 < view.height:
            # Events that are pushed with stamps of their own are told apart by them.
            gone = gone.filter(pl.col(SOURCE) != PUSH)
    firsts = identified(gone.sort(KNOWN_AT), values).sort(KNOWN_AT).unique(ID, keep="first")
    new = identified(new.sort(KNOWN_AT), values)
    again = new.drop(KNOWN_AT).join(firsts.select(ID, KNOWN_AT), ID).select(new.columns)
    return pl.concat([same, again, new.join(firsts, ID, "anti")]).drop(ID)


def without_revised(
    old: pl.DataFrame, view: pl.DataFrame, is_own: pl.Expr, names: Sequence[str]
) -> pl.DataFrame:
    """`old` without its own events at the view's times, unless the view has them too."""
    old, instant = identified(old, names), [SERIES, TIME]
    revised = (
        old.filter(is_own).join(view, instant, "semi").join(identified(view, names), ID, "anti")
    )
    return old.filter(~(is_own & pl.col(ID).is_in(revised[ID].implode()))).drop(ID)


def to_restate(
    pool: pl.DataFrame,
    added: pl.DataFrame,
    held: pl.DataFrame,
    waiting: pl.DataFrame,
    now: datetime,
) -> pl.DataFrame:
    """For each cell of `pool` that has a value: the times as of which it must be stated anew.

    They begin with the first stamp of its `added` events, or else `now`. What was known before
    stays, and every later statement is replaced, so that none outranks the new ones.
    """
    since = pl.concat([held.select(CELL), waiting.select(CELL)]).unique().join(pool, CELL, "semi")
    since = since.join(added.group_by(CELL).agg(pl.min(KNOWN_AT)), CELL, "left")
    since = since.with_columns(pl.col(KNOWN_AT).fill_null(now))
    stored = held.select(*CELL, pl.col(STAMPS).alias(KNOWN_AT)).explode(KNOWN_AT)
    later = pl.concat([stored, waiting]).join(since.rename({KNOWN_AT: _SINCE}), CELL)
    return pl.concat([since, later.filter(pl.col(KNOWN_AT) > pl.col(_SINCE)).drop(_SINCE)])


def history(
    events: pl.DataFrame, dates: pl.DataFrame, covariates: list[str], columns: Columns, grid: Grid
) -> pl.DataFrame:
    """The cells' values as of each stamp and each of their `dates`, from the first of those on."""
    events, dates = (rows.with_columns(grid.conform(rows[KNOWN_AT])) for rows in (events, dates))
    values = combined_over_time(
        pl.concat([events, dates], how="diagonal"), grid, covariates, columns
    )
    values = values.join(dates.group_by(CELL).agg(pl.min(KNOWN_AT).alias(_SINCE)), CELL, "left")
    return values.filter(pl.col(_SINCE).is_null() | (pl.col(KNOWN_AT) >= pl.col(_SINCE))).drop(
        _SINCE
    )
