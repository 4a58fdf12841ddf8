"""A table brought up to date by another, and where two tables differ."""

from dataclasses import replace

import numpy as np
import polars as pl

from robustcast.tables.gaps import gap_zeros
from robustcast.tables.limits import check_span
from robustcast.tables.parse.aliases import merge_spellings
from robustcast.tables.strays import History, find_strays
from robustcast.tables.table import PERIOD, SERIES, TARGET, TIME, Table


def overlaid(old: Table, new: Table) -> Table:
    """`old` with the rows of `new`, whose values win. An empty cell deletes nothing."""
    _check_near(old, new)
    filled = new.frame.select(column for column in new.frame if column.count())
    notes = list(new.notes)
    rows = pl.concat([old.frame, filled], how="diagonal_relaxed")
    rows = merge_spellings(rows, old.columns, notes)
    keys = [name for name in rows.columns if name not in (TARGET, *old.columns.covariates)]
    rows = rows.group_by(keys).agg(pl.all().drop_nulls().last()).sort(keys).select(rows.columns)
    if old.columns.gaps_are_zero:
        # The periods between two deliveries are gaps too.
        zeros = gap_zeros(
            rows.with_columns(pl.Series(PERIOD, old.grid.periods(rows[TIME]))), SERIES
        )
        zeros = zeros.select(SERIES, old.grid.times(zeros[PERIOD].to_numpy()).alias(TIME), TARGET)
        rows = pl.concat([rows, zeros], how="diagonal").sort(keys)
    return replace(old, frame=rows, notes=tuple(notes))


def _check_near(old: Table, new: Table) -> None:
    known = old.periods()
    history = History(old.grid, int(known.min()), int(known.max()))
    if strays := find_strays(new.frame[TIME].unique().sort(), history, only_few=False):
        raise strays.error()
    span = int(np.ptp(np.append(new.periods(), (history.first, history.last)))) + 1
    check_span("The history", pl.concat([old.frame[SERIES], new.frame[SERIES]]).n_unique(), span)


def first_change(old: Table, new: Table) -> int | None:
    """The earliest period in which two tables with no vintages differ."""
    keys = [SERIES, TIME]
    # A column's kind is not settled until it has a value.
    before = old.frame.cast(new.frame.schema)
    both = before.join(new.frame, on=keys, how="full", coalesce=True, suffix="__new__")
    names = [name for name in old.frame.columns if name not in keys]
    differs = pl.any_horizontal(pl.col(n).ne_missing(pl.col(f"{n}__new__")) for n in names)
    times = both.filter(differs)[TIME]
    return int(new.grid.periods(times).min()) if len(times) else None
