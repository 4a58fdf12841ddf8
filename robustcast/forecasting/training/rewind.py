"""A learner that follows a table whose past may change."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from robustcast._utils.packing import pack, unpack
from robustcast.forecasting.data.rhythm import Rhythm
from robustcast.forecasting.learner import Learner
from robustcast.tables.gaps import gap_zeros
from robustcast.tables.limits import check_span
from robustcast.tables.parse.aliases import merge_spellings
from robustcast.tables.strays import History, find_strays
from robustcast.tables.table import PERIOD, SERIES, TARGET, TIME, Table

_SETTLED_AFTER = 8
"""Blocks. Most corrections are younger, so a checkpoint this far back spares a whole refit."""


@dataclass
class Follower:
    """Goes back to before the first changed value, so that learning on equals learning at once."""

    learner: Learner
    seen: Table | None = None
    checkpoints: dict[int, bytes] = field(default_factory=dict)
    """Packed learners by their frontier."""

    def stops(self, table: Table) -> Iterator[int]:
        """Rewind as `table` requires. The caller then advances `learner` to each period yielded."""
        self._rewind(table)
        end, rhythm = end_of(table), Rhythm(table.grid)
        if end is None:
            return
        settled = rhythm.edge(rhythm.block(end) - _SETTLED_AFTER)
        if self.learner.frontier is None or self.learner.frontier < settled:
            yield settled
        self._keep(end)
        yield end

    def _rewind(self, table: Table) -> None:
        changed = None if self.seen is None else first_change(self.seen, table)
        self.seen, old = table, self.learner
        if changed is None or old.frontier is None or changed >= old.frontier:
            return
        self.checkpoints = {at: state for at, state in self.checkpoints.items() if at <= changed}
        if self.checkpoints:
            self.learner = unpack(Learner, self.checkpoints[max(self.checkpoints)])
        else:
            self.learner = Learner(old.grid, old.columns, old.horizon, old.settings)

    def _keep(self, end: int) -> None:
        if self.learner.frontier is None:
            return
        self.checkpoints[self.learner.frontier] = pack(self.learner)
        # The oldest of each doubling of age stays, so their number grows with its logarithm.
        kept = {(end - at).bit_length(): at for at in sorted(self.checkpoints, reverse=True)}
        self.checkpoints = {at: self.checkpoints[at] for at in kept.values()}


def end_of(table: Table) -> int | None:
    """The period after the last target."""
    times = table.frame[TIME].filter(table.frame[TARGET].is_not_null())
    return int(table.grid.periods(times.top_k(1))[0]) + 1 if len(times) else None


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


def overlaid(old: Table, new: Table) -> Table:
    """`old` with the rows of `new`, whose values win. An empty cell deletes nothing."""
    _check_near(old, new)
    filled = new.frame.select(column for column in new.frame if column.count())
    notes = list(new.notes)
    rows = pl.concat([old.frame, filled], how="diagonal_relaxed")
    rows = merge_spellings(rows, old.columns, notes)
    keys = [name for name in rows.columns if name not in (TARGET, *old.columns.covariates)]
    rows = rows.group_by(keys).agg(pl.all().drop_nulls().last()).sort(keys).select(rows.columns)
    if old.columns.gaps_are_zero and len(keys) == 2:
        # The periods between two deliveries are gaps too.
        zeros = gap_zeros(
            rows.with_columns(pl.Series(PERIOD, old.grid.periods(rows[TIME]))), SERIES
        )
        zeros = zeros.select(SERIES, old.grid.times(zeros[PERIOD].to_numpy()).alias(TIME), TARGET)
        rows = pl.concat([rows, zeros], how="diagonal").sort(SERIES, TIME)
    return replace(old, frame=rows, notes=tuple(notes))


def _check_near(old: Table, new: Table) -> None:
    known = old.periods()
    history = History(old.grid, int(known.min()), int(known.max()))
    if strays := find_strays(new.frame[TIME].unique().sort(), history, only_few=False):
        raise strays.error()
    span = int(np.ptp(np.append(new.periods(), (history.first, history.last)))) + 1
    check_span("The history", pl.concat([old.frame[SERIES], new.frame[SERIES]]).n_unique(), span)
