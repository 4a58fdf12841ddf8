"""How soon a source's values are final, as learnt from those that it gave before.

A value's margin is the seconds from the end of its period to when it was written: negative while
the period runs. With no time zone, the end is by UTC, so the period may run for 12 hours more.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from robustcast._utils.arrays import Flags, Integers
from robustcast.tables.grid import Grid
from robustcast.tables.table import PERIOD, TARGET
from robustcast_services.store.observations import segments
from robustcast_services.store.observations.segments import NUMBER

MARGIN, DOUBTED, OLD = "__margin__", "__doubted__", "__old__"
"""DOUBTED marks a value that has been seen to run, or that looked unfinished at first sight."""
_REMEMBERED = 32
_JITTER = 0.01
"""The share of a period by which the time of a regular export may vary."""
_LATE_SHARE = 0.05
"""What late rows may add to a period that had ended, without making it one that still ran."""
_USUAL_PERIODS = 14


class Outcome(NamedTuple):
    """Whether the values that were written of a period at some margin changed afterwards."""

    period: int
    changed: bool
    margin: int


def learnt(outcomes: Sequence[Outcome], cells: pl.DataFrame, grid: Grid) -> list[Outcome]:
    """With those of `cells`, which have a TARGET, an OLD one, and its MARGIN and DOUBTED."""
    latest = {(each.period, each.changed): each for each in outcomes}
    periods = cells.group_by(PERIOD).agg(
        pl.max(MARGIN),
        pl.any(DOUBTED),
        change=(pl.col(TARGET) - pl.col(OLD)).abs().sum(),
        size=pl.col(TARGET).abs().sum(),
    )
    for period, margin, doubted, change, size in periods.iter_rows():
        had_ended = 0 <= margin < grid.seconds and not doubted
        # A zero that stays, as at night, shows nothing.
        if change or size:
            changed = change > _LATE_SHARE * size * had_ended
            latest[period, changed] = Outcome(period, changed, margin)
    return sorted(latest.values())[-_REMEMBERED:]


def are_final(outcomes: Sequence[Outcome], margins: Integers, doubted: Flags, grid: Grid) -> Flags:
    """Whether values that were written this soon have mostly stayed as they were.

    Until one has not, a period that has just ended by UTC is taken to have ended.
    """
    kept, changed = ([o.margin for o in outcomes if o.changed == kind] for kind in (False, True))
    jitter = _JITTER * grid.seconds
    stayed = np.searchsorted(sorted(kept), margins + jitter, side="right")
    moved = len(changed) - np.searchsorted(sorted(changed), margins - jitter)
    has_just_ended = (margins >= 0) & (margins < grid.seconds) & ~doubted
    return np.asarray((stayed > 2 * moved) | (has_just_ended & (not changed)))


def looks_unfinished(statements: pl.DataFrame, period: int) -> bool:
    """Whether most series have a lower target in this period than in any shortly before."""
    rows = statements.filter(pl.col(PERIOD).is_between(period - _USUAL_PERIODS, period))
    target, is_last = pl.col(TARGET), pl.col(PERIOD) == period
    lows = (
        segments.newest(rows)
        .group_by(NUMBER)
        .agg(
            is_low=target.filter(is_last).min() < target.filter(~is_last).min(),
            periods=target.count(),
        )
    )
    lows = lows.filter(pl.col("periods") > _USUAL_PERIODS / 2).drop_nulls()
    return bool(2 * lows["is_low"].sum() > lows.height)
