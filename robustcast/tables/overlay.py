"""A table brought up to date by another, and where two tables differ."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from robustcast._utils.errors import InputError
from robustcast.tables.columns import Columns
from robustcast.tables.finer.paces import finer_grids
from robustcast.tables.gaps import gap_zeros
from robustcast.tables.io.raw import FILE, LINE, Raw, counted
from robustcast.tables.limits import check_span
from robustcast.tables.parse.aliases import merge_spellings
from robustcast.tables.parse.placing import in_key_order
from robustcast.tables.parse.stamps import has_clock
from robustcast.tables.strays import History, find_strays
from robustcast.tables.table import KNOWN_AT, PERIOD, SERIES, TARGET, TIME, Table
from robustcast.tables.tidy import Placed, place, settle, with_stamps_read

_CELL, _INSTANT = [SERIES, PERIOD], [SERIES, TIME]
_SPANNED, _NTH, _SHARED = "__spanned__", "__nth__", "__shared__"


def updated(old: Table, raws: Sequence[Raw]) -> Table:
    """`old` with further rows, read as it was: a few rows cannot show their grid or their kinds."""
    kinds = {column.name: column.dtype for column in old.frame if column.count()}
    labelled = [name for name in old.columns.covariates if kinds.get(name) == pl.String]
    # Rows that an update leaves out are no zeros: the history may hold them.
    columns = replace(
        old.columns, categorical=(*old.columns.categorical, *labelled), gaps="missing"
    )
    if old.has_finer_parts:
        # Any time will do, and a file may hold the target or the covariates alone.
        columns = replace(columns, frequency=old.grid.name)
    new = place(raws, columns, old.grid, partial=old.has_finer_parts, whole=False)
    for column in new.rows:
        if column.dtype == pl.String and column.count() and kinds.get(column.name) == pl.Float64:
            raise InputError(
                f"Column {column.name!r} of the update holds {column.drop_nulls()[0]!r}, but "
                "numbers in the history. Correct it, or list it in `missing`."
            )
    table = settle(replace(new, notes=list(new.notes)), partial=False)
    if old.has_finer_parts:
        _check_near(old, table)
        rows = new.rows.drop(FILE, LINE)
        if old.parts is not None and (rows[SERIES] == columns.target).all():
            rows = rows.drop(SERIES).join(old.parts.select(SERIES).unique(), how="cross")
        return with_finer_rows(old, rows, new.notes)
    if old.parts is not None and table.parts is not None:
        _check_near(old, table)
        return _settled_again(old, table.parts, new.notes)
    if (
        columns.repeats != "refuse"
        and (again := table.frame.join(old.frame, _INSTANT, "semi")).height
    ):
        note = (
            "The history has no events, only totals, so these rows replace "
            f"{counted(again.height, 'period')}. Fit it again for late events to add."
        )
        table = replace(table, notes=(*table.notes, note))
    if columns.repeats == "count":
        table = replace(table, frame=table.frame.filter(pl.col(TARGET).ne_missing(0)))
    return overlaid(old, table)


def with_finer_rows(old: Table, rows: pl.DataFrame, notes: list[str]) -> Table:
    """`old`, which has finer parts, with the values of these rows in place of its own."""
    assert old.parts is not None
    rows = rows.select(each for each in rows if each.count() and each.name in old.parts)
    key = [name for name in (*_INSTANT, KNOWN_AT) if name in old.parts]
    both = pl.concat([old.parts, rows], how="diagonal_relaxed")
    both = both.group_by(key).agg(pl.all().drop_nulls().last()).with_row_index(LINE, 1)
    both = both.with_columns(pl.lit(0, pl.UInt16).alias(FILE))
    both = in_key_order(merge_spellings(both, old.columns, notes))
    finer, raws = finer_grids(both, old.grid, old.columns), [Raw("the data", pl.DataFrame(), ())]
    return settle(Placed(both, old.grid, old.columns, raws, notes, finer), partial=False)


def _settled_again(old: Table, parts: pl.DataFrame, notes: list[str]) -> Table:
    """The table that the parts of `old` make together with these."""
    assert old.parts is not None
    parts = parts.select(each for each in parts if each.count() or each.name not in old.parts)
    both = pl.concat(
        (
            rows.with_row_index(LINE, 1).with_columns(pl.lit(file, pl.UInt16).alias(FILE))
            for file, rows in enumerate((old.parts, parts))
        ),
        how="diagonal_relaxed",
    )
    both = merge_spellings(both, old.columns, notes)
    raws = [Raw(name, pl.DataFrame(), ()) for name in ("the history", "the update")]
    if KNOWN_AT not in both.columns:
        both, raws = _events_in_force(both, old.columns, notes), raws[:1]
    placed = Placed(in_key_order(both), old.grid, old.columns, raws, notes)
    return settle(with_stamps_read(placed), partial=False)


def _events_in_force(both: pl.DataFrame, columns: Columns, notes: list[str]) -> pl.DataFrame:
    """Of the history's events, FILE 0, and an update's, those that count."""
    is_new, is_event = pl.col(FILE) == 1, pl.col(TARGET).is_not_null()
    # A row with no target is a plan, which gives way to any later row of its time.
    both = both.filter(is_new | is_event | ~is_new.any().over(_INSTANT))
    if columns.later_rows == "add":
        return both
    is_touched = (is_new & is_event).any().over(_CELL)
    rest, rows = both.filter(~is_touched), both.filter(is_touched)
    if columns.later_rows == "replace":
        return pl.concat([rest, rows.filter(is_new)])
    times = pl.col(TIME).filter(is_new & is_event)
    is_spanned = ~is_new & pl.col(TIME).is_between(times.min(), times.max())
    nth = pl.int_range(pl.len()).over(FILE, *_INSTANT, TARGET)
    rows = rows.with_columns(is_spanned.over(_CELL).alias(_SPANNED), nth.alias(_NTH))
    rows = rows.with_columns((pl.len().over(*_INSTANT, TARGET, _NTH) > 1).alias(_SHARED))
    # A period is exported again if most of its events come again. Otherwise the new ones are late.
    is_replaced = pl.col(_SPANNED) & (pl.col(_SHARED).filter(_SPANNED).mean().over(_CELL) > 0.5)
    history = both.filter(~is_new & is_event)
    if history.n_unique(_INSTANT) == history.height:
        is_replaced |= ~is_new & is_new.any().over(_INSTANT)
    elif has_clock(history):
        is_replaced |= ~is_new & pl.col(_SHARED)
    elif columns.repeats == "count" and (again := rows.filter(is_replaced).n_unique(_CELL)):
        # Events with nothing but a date all look alike.
        notes.append(
            f"Took the new rows for all the events of {counted(again, 'earlier period')}. If they "
            "are further events, set later_rows='add'."
        )
    rows = rows.filter(~is_replaced.fill_null(False))
    if grown := rows.filter(~is_new & is_event).n_unique(_CELL):
        notes.append(
            f"Added the new events to the earlier ones of {counted(grown, 'period')}. If they are "
            "those periods' only events, set later_rows='replace'."
        )
    return pl.concat([rest, rows.drop(_SPANNED, _NTH, _SHARED)])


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
    return replace(old, frame=rows, notes=tuple(notes), parts=None)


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
