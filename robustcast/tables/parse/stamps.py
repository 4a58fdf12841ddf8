"""Rows under a `repeats` rule that each bear a KNOWN_AT, their stamp.

Rows are events, and a period's value at any time combines those that were known by then. But where
each stamp's rows repeat those of the stamp before, they are exports, and a later one replaces.
"""

from collections.abc import Sequence

import polars as pl

from robustcast._utils.errors import InputError
from robustcast.tables.grid import Grid
from robustcast.tables.io.raw import FILE, Raw, place_of
from robustcast.tables.parse.frequency import is_even
from robustcast.tables.table import KNOWN_AT, PERIOD, SERIES, TARGET, TIME

BATCH = "__batch__"
"""A stamp's place among those of its series, from 1."""
_CELL, _INSTANT = [SERIES, PERIOD], [SERIES, TIME]
_ROWS, _FIRST, _LAST, _SOURCE = "__rows__", "__first__", "__last__", "__source_batch__"
_MOST = 0.75
_FEWEST_REPEATS, _MANY_VALUES = 3, 8
_IS_INSIDE = pl.col(TIME).is_between(_FIRST, _LAST, closed="none")


def are_exports(rows: pl.DataFrame, raws: Sequence[Raw]) -> bool:
    """Whether later rows replace earlier ones. Refuses readings that may or may not be revised."""
    counts = rows.group_by(*_CELL, TIME, KNOWN_AT).len(_ROWS)
    firsts = counts.unique(_INSTANT).sort(_INSTANT)
    if firsts.height == counts.height:
        return False
    if come_again(_in_batches(rows)):
        return True
    # Readings come at even times, as many under each stamp. Events do neither.
    if (
        counts[_ROWS].n_unique() == 1
        and firsts[_ROWS].sum() > firsts.n_unique(_CELL)
        and is_even(firsts.select(pl.col(TIME).diff().over(SERIES)).to_series())
    ):
        again = counts.filter(pl.len().over(_INSTANT) > 1).sort(_INSTANT).head(1)
        raise InputError(
            f"{place_of(rows.join(again, _INSTANT, 'semi'), raws)}: {again[TIME][0]} has rows that "
            "became known at different times. Set --later-rows replace if the later revise the "
            "earlier, or --later-rows add if they are further events."
        )
    return False


def come_again(rows: pl.DataFrame) -> bool:
    """Whether most rows of each BATCH are in the next one too, as far as that one reaches."""
    key = [SERIES, BATCH, TIME, TARGET]
    counts = rows.group_by(key).len(_ROWS)
    following = counts.with_columns(pl.col(BATCH) - 1)
    # Two loads of one day often share the date and a few usual amounts, which shows nothing.
    is_telling = (pl.len().over(SERIES, BATCH, TIME) >= _MANY_VALUES) | has_clock(rows)
    reached = counts.join(_spans(following), [SERIES, BATCH]).filter(
        _IS_INSIDE | (is_telling & pl.col(TIME).is_between(_FIRST, _LAST))
    )
    found = reached.join(following, key, nulls_equal=True, suffix=" next")
    again = found.filter(pl.col(f"{_ROWS} next") >= pl.col(_ROWS)).height
    return again >= max(_FEWEST_REPEATS, _MOST * reached.height)


def has_clock(rows: pl.DataFrame, name: str = TIME) -> bool:
    """Whether times are finer than dates, so that equal rows are hardly two events."""
    return rows[name].dt.time().drop_nulls().n_unique() > 1


def first_known(rows: pl.DataFrame, values: Sequence[str]) -> pl.DataFrame:
    """Events, of which those that several files share have their earliest stamp."""
    if rows[FILE].n_unique() == 1 or not has_clock(rows):
        return rows
    same = [*_INSTANT, *values]
    rows = rows.with_columns(pl.int_range(pl.len()).over(FILE, *same).alias(_ROWS))
    return rows.with_columns(pl.min(KNOWN_AT).over(*same, _ROWS)).drop(_ROWS)


def as_exported(rows: pl.DataFrame, grid: Grid) -> pl.DataFrame:
    """For each period and each export of it, all the rows in force then, under that stamp."""
    rows = _in_batches(rows)
    batches = rows.group_by(*_CELL, BATCH).agg(pl.first(KNOWN_AT), pl.max(TARGET))
    # Nobody sees a target before its period ends, so of the exports until then the last will do.
    is_early = (pl.col(KNOWN_AT) < _ends(batches, grid)) & pl.col(TARGET).is_not_null()
    batches = batches.with_columns(is_early.fill_null(False).alias(TARGET))
    shown = batches.filter(~pl.col(TARGET) | (pl.col(BATCH) == pl.max(BATCH).over(*_CELL, TARGET)))
    in_force = (
        shown.drop(TARGET)
        .join(rows.select(*_CELL, TIME).unique(), _CELL)
        .sort(BATCH)
        .join_asof(_covered(rows), on=BATCH, by=_INSTANT, check_sortedness=False)
    )
    sources = rows.drop(PERIOD, KNOWN_AT).rename({BATCH: _SOURCE})
    return in_force.join(sources, [*_INSTANT, _SOURCE]).drop(BATCH, _SOURCE)


def _covered(rows: pl.DataFrame) -> pl.DataFrame:
    """The series and times for which each BATCH speaks, whether or not it has a row for them."""
    spans = _spans(rows)
    counts = rows.group_by(*_CELL, TIME, BATCH).len(_ROWS).join(spans, [SERIES, BATCH]).sort(BATCH)
    # A rolling export may begin among the rows of one date.
    is_edge = (pl.col(TIME) == pl.col(_FIRST)) & (pl.col(_FIRST) < pl.col(_LAST))
    stated = counts.filter(~is_edge | (pl.col(_ROWS) == pl.col(_ROWS).cum_max().over(_INSTANT)))
    # One with most of the times in its span has dropped the others, unlike a list of corrections.
    wide = counts.filter(pl.col(_FIRST) < pl.col(_LAST)).select(*_CELL, BATCH, _FIRST, _LAST)
    inside = wide.unique().join(counts.select(*_CELL, TIME).unique(), _CELL).filter(_IS_INSIDE)
    inside = inside.join(counts.select(*_INSTANT, BATCH, _ROWS), [*_INSTANT, BATCH], "left")
    is_stated = pl.col(_ROWS).is_not_null()
    dropped = inside.filter(~is_stated & (is_stated.mean().over(SERIES, BATCH) > _MOST))
    covered = pl.concat(part.select(*_INSTANT, BATCH) for part in (stated, dropped))
    return covered.with_columns(pl.col(BATCH).alias(_SOURCE)).sort(BATCH)


def seen_from(events: pl.DataFrame, grid: Grid) -> pl.DataFrame:
    """Events whose targets are stamped no earlier than their period's end, when they first show."""
    is_stamped = pl.col(KNOWN_AT).is_not_null().any().over(_CELL) & pl.col(TARGET).is_not_null()
    shown = pl.max_horizontal(KNOWN_AT, _ends(events, grid))
    return events.with_columns(pl.when(is_stamped).then(shown).otherwise(KNOWN_AT).alias(KNOWN_AT))


def _ends(rows: pl.DataFrame, grid: Grid) -> pl.Series:
    return grid.starts(rows[PERIOD].to_numpy() + 1)


def _in_batches(rows: pl.DataFrame) -> pl.DataFrame:
    place = pl.col(KNOWN_AT).to_physical().fill_null(-(1 << 62)).rank("dense").over(SERIES)
    return rows.with_columns(place.cast(pl.Int64).alias(BATCH))


def _spans(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.group_by(SERIES, BATCH).agg(pl.min(TIME).alias(_FIRST), pl.max(TIME).alias(_LAST))
