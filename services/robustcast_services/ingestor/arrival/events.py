"""A period's value under a `repeats` rule, from every event of it that has been seen.

An export is a view of some events. It speaks for its own file only, and for each series only from
its first time to its last: there it replaces the file's old events, and elsewhere they stay. A
push only adds. An event that two files or pushes share counts once. Where events have stamps, a
period is stated as of each.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from datetime import datetime

import polars as pl

from robustcast.tables.columns import Columns
from robustcast.tables.grid import Grid
from robustcast.tables.io.raw import counted
from robustcast.tables.parse.repeats import combined, counted_once, drop_part_periods
from robustcast.tables.present import has_any
from robustcast.tables.table import KNOWN_AT, PERIOD, SERIES, TARGET, TIME
from robustcast_services.ingestor.arrival import stamped
from robustcast_services.ingestor.arrival.bare import STORED, partly_seen
from robustcast_services.ingestor.arrival.identity import CELL, ID, RULE, SOURCE, identified
from robustcast_services.ingestor.pull import ORIGIN, PUSH, SourceError
from robustcast_services.store.observations import segments
from robustcast_services.store.observations.segments import SEQUENCE

_FEW_ROWS = 4
_MOST_LOST = 0.1
"""The share of its rows that an export may lose from the middle and still pass for whole."""


@dataclass
class Gathering:
    """Joins one view of events to the stored ones. Events have SERIES, PERIOD, TIME and ORIGIN."""

    source: str
    own_names: Collection[str]
    """The names under which this source may have been stored."""
    columns: Columns
    """The stream's, with the source's `repeats` and `later_rows`."""
    grid: Grid
    sequence: int
    is_withdrawn: Callable[[pl.DataFrame], pl.Series]
    """Which events, or cells with a SEQUENCE, have been retracted."""
    span: tuple[int, int]
    """The first and last period of the stored values and events that `merge` is given."""
    may_be_cut: bool
    """The view is a file, which may have been read when it was half written."""
    start: int
    """The stream's first period."""
    now: datetime
    """From when a change counts that no stamp dates, in UTC."""
    notes: list[str] = field(default_factory=list)
    _names: Sequence[str] = ()
    """What tells two events of one series and time apart: their values, and any stamps."""

    def merge(
        self,
        view: pl.DataFrame,
        stored: Sequence[pl.DataFrame],
        held: pl.DataFrame,
        waiting: pl.DataFrame,
    ) -> tuple[pl.DataFrame, pl.Series, pl.DataFrame]:
        """The events to keep, the periods in which they changed, and the cells to state anew.

        `held` has SERIES, PERIOD, TARGET and STAMPS for each cell that has ever been given a value
        of the view's columns. Its TARGET is null if there is none, or if it was withdrawn.
        `waiting` has the cell and KNOWN_AT of each provisional value.
        """
        self._names = [name for name in (TARGET, *self.columns.covariates) if name in view.columns]
        is_push = self.source == PUSH
        view = view.with_columns(
            pl.lit(self.source).alias(SOURCE),
            pl.lit(self.columns.repeats).alias(RULE),
            pl.lit(self.sequence, pl.Int64).alias(SEQUENCE),
        )
        if is_push:
            view = view.with_columns(pl.lit(PUSH).alias(ORIGIN))
        both = segments.stack([view, *stored]).drop(segments.NUMBER)
        if not both[KNOWN_AT].count():
            both = both.drop(KNOWN_AT)
        view, old = both.head(view.height), both.slice(view.height)
        if KNOWN_AT in both.columns:
            view = stamped.inherited(view, old, self._names, self.columns)
            self._names = [*self._names, KNOWN_AT]
        view, carried = self._beside_bare_values(view, old, held)
        new, touched, restated = (
            self._add(view, old, carried) if is_push else self._replace(view, old)
        )
        pool = self._pool(new.join(self._to_state(new, restated, held), CELL, "semi"))
        if KNOWN_AT not in self._names:
            return new, touched[PERIOD].unique(), self._combined(pool)
        before = old.join(pool, CELL, "semi")
        added = identified(pool, self._names).join(identified(before, self._names), ID, "anti")
        dates = stamped.to_restate(pool, added, held, waiting, self.now)
        values = stamped.history(self._once(pool), dates, self._covariates, self.columns, self.grid)
        return new, touched[PERIOD].unique(), values

    def _beside_bare_values(
        self, view: pl.DataFrame, old: pl.DataFrame, held: pl.DataFrame
    ) -> tuple[pl.DataFrame, pl.DataFrame]:
        """A value that was stored with no events behind it yields only to a view that looks whole.

        Gives the rest of the view, and the values that pushed events are to be added to.
        """
        bare = held.drop_nulls(TARGET).join(old.drop_nulls(TARGET), CELL, "anti")
        rows = view.join(bare, CELL, "semi")
        if rows[TARGET].count() == 0:
            return view, view.clear()
        cells = self._combined(rows).join(bare.rename({TARGET: STORED}), CELL)
        stored, is_push = pl.col(STORED), self.source == PUSH
        is_first = pl.col(PERIOD) == view[PERIOD].min()
        adds_up = self.columns.repeats in ("sum", "count")
        parts = partly_seen(view, cells, adds_up=adds_up, is_push=is_push, start=self.start)
        if is_push and self.columns.repeats != "mean":
            firsts = rows.join(parts.select(*CELL, STORED), CELL).unique(CELL)
            carried = firsts.select(*CELL, SOURCE, RULE, SEQUENCE, stored.alias(TARGET))
            # Dated where no event can be, so that none is taken for a repeat of it.
            starts = self.grid.starts(carried[PERIOD].to_numpy()).dt.offset_by("1us")
            carried = carried.with_columns(starts.alias(TIME), pl.lit(PUSH).alias(ORIGIN))
            return view, pl.concat([view.clear(), carried], how="diagonal")
        if (noted := parts.filter(~is_first | is_push)).height:
            self.notes.append(
                f"Kept the stored value of {counted(noted.height, 'period')}, such as "
                f"{self.grid.time(noted[PERIOD][0])}, since these rows may be only a part of it. "
                "To replace it, `robustcast retract` it first."
            )
        return view.join(parts, CELL, "anti"), view.clear()

    def _add(
        self, view: pl.DataFrame, old: pl.DataFrame, carried: pl.DataFrame
    ) -> tuple[pl.DataFrame, pl.DataFrame, pl.DataFrame]:
        if self.columns.later_rows == "replace" and KNOWN_AT in self._names:
            old = stamped.without_revised(old, view, pl.col(SOURCE) == PUSH, self._names)
        pool = self._pool(old.join(view, CELL, "semi"))
        rows = self._identified(view)
        fresh = rows.filter(~pl.col(ID).is_in(self._identified(pool)[ID].implode())).drop(ID)
        if 0 < fresh.height < view.height:
            repeated = counted(view.height - fresh.height, "row")
            self.notes.append(f"Counted once {repeated} that had been stored already.")
        # All of a cell's rows are kept, so that the second of two equal ones stays the second.
        added = view.join(fresh, CELL, "semi")
        pushed = pool.filter(pl.col(SOURCE) == PUSH).join(fresh, CELL, "semi")
        added = self._identified(added)
        added = added.filter(~pl.col(ID).is_in(self._identified(pushed)[ID].implode())).drop(ID)
        cells = fresh.select(CELL).unique()
        # Pushed events that were retracted give way for good, or an undoing would double them.
        in_cells = old.join(cells, CELL, "semi")
        in_cells = in_cells.filter((pl.col(SOURCE) != PUSH) | ~self.is_withdrawn(in_cells))
        return pl.concat([old.join(cells, CELL, "anti"), in_cells, carried, added]), cells, cells

    def _replace(
        self, view: pl.DataFrame, old: pl.DataFrame
    ) -> tuple[pl.DataFrame, pl.DataFrame, pl.DataFrame]:
        is_own = pl.col(SOURCE).is_in(list(self.own_names))
        old, renamed = self._renamed(view, old, is_own)
        in_view = is_own & pl.col(ORIGIN).is_in(view[ORIGIN].unique().implode())
        # Only the cells whose rows differ are looked at row by row.
        key = [ORIGIN, *CELL]
        digest = pl.struct(TIME, RULE, *self._names).hash().sum().alias(ID)
        now, then = (rows.group_by(key).agg(digest) for rows in (view, old.filter(in_view)))
        odd = (
            now.join(then, [*key, ID], "anti"),
            then.join(now, key, "anti").join(now, CELL, "semi"),
        )
        cells = pl.concat(odd).select(CELL).unique()
        before, rest = old.join(cells, CELL, "semi"), old.join(cells, CELL, "anti")
        spans = view.group_by(ORIGIN, SERIES).agg(
            __first__=pl.min(TIME), __last__=pl.max(TIME), __rows__=pl.len()
        )
        if KNOWN_AT in self._names and self.columns.later_rows != "replace":
            spans = spans.join(view.group_by(ORIGIN).agg(__since__=pl.min(KNOWN_AT)), ORIGIN)
        elif not before.is_empty():
            spans = self._without_stragglers(spans, view, old.filter(in_view))
        changed = view.join(cells, CELL, "semi")
        # Rows of cells that had none need no comparing.
        had = before.select(CELL).unique()
        rows, first = changed.join(had, CELL, "semi"), changed.join(had, CELL, "anti")
        spans = spans.filter(
            ~pl.col(ORIGIN).is_in(self._only_new(view, changed, old.filter(in_view)))
        )
        kept, excused = self._kept(
            self._identified(rows), self._identified(before.filter(in_view)), spans
        )
        # A file answers for the events that it shares with a push or with a file that has gone.
        others = self._unshared(before.filter(~in_view), [rows, before.filter(in_view)], is_own)
        kept = kept.join(self._identified(rows), ID, "anti").drop(ID)
        after = pl.concat([others, kept, rows])
        restated = pl.concat([self._differing(before, after), cells.join(had, CELL, "anti")])
        if excused is not None:
            restated = pl.concat([restated, view.filter(excused).select(CELL)]).unique()
            again = view.filter(excused).join(cells, CELL, "anti")
            rest = pl.concat(
                [rest.filter(~in_view), rest.filter(in_view).join(again, key, "anti"), again]
            )
        return pl.concat([rest, after, first]), pl.concat([cells, renamed, restated]), restated

    def _without_stragglers(
        self, spans: pl.DataFrame, view: pl.DataFrame, old: pl.DataFrame
    ) -> pl.DataFrame:
        """An export by load time begins with a few late events, and speaks for no others there."""
        starts = spans.group_by(ORIGIN).agg(pl.min("__first__"))
        old = old.join(starts, ORIGIN).filter(pl.col(TIME) > pl.col("__first__"))
        now, then = (rows.group_by(ORIGIN, PERIOD).len() for rows in (view, old))
        counts = now.join(then, [ORIGIN, PERIOD], suffix="_then")
        is_full = 2 * pl.col("len") >= pl.col("len_then")
        fulls = counts.group_by(ORIGIN).agg(
            pl.min(PERIOD), full=pl.col(PERIOD).filter(is_full).min()
        )
        fulls = fulls.filter(pl.col(PERIOD) < pl.col("full"))
        if fulls.is_empty():
            return spans
        # The export's own start lies within the first full period.
        ends = fulls.select(ORIGIN, __end__=self.grid.starts(fulls["full"].to_numpy() + 1))
        first = pl.max_horizontal("__first__", "__end__")
        return spans.join(ends, ORIGIN, "left").with_columns(first).drop("__end__")

    def _only_new(self, view: pl.DataFrame, changed: pl.DataFrame, old: pl.DataFrame) -> list[str]:
        """The files that were written over with new events alone, some of which may be late."""
        sizes = [rows[ORIGIN].value_counts() for rows in (view, changed)]
        found = []
        for origin in sizes[0].join(sizes[1], sizes[0].columns).join(old, ORIGIN, "semi")[ORIGIN]:
            now, then = (rows.filter(pl.col(ORIGIN) == origin) for rows in (changed, old))
            spanned = then[TIME].is_between(now[TIME].min(), now[TIME].max()).sum()
            late = (now[TIME] <= then[TIME].max()).sum()
            shared = self._identified(now)[ID].is_in(self._identified(then)[ID].implode())
            # A file whose values were all corrected shares none either, but has their times.
            is_elsewhen = now.join(then, [SERIES, TIME], "semi").is_empty()
            if (spanned > 2 * late or is_elsewhen) and not shared.any():
                found.append(origin)
        return found

    def _unshared(
        self, events: pl.DataFrame, files: Sequence[pl.DataFrame], is_own: pl.Expr
    ) -> pl.DataFrame:
        """`events` without the source's own and the pushed ones that are in any of `files`."""
        is_pushed = pl.col(SOURCE) == PUSH
        covariates = self._covariates
        tests = [(self._names, is_own | is_pushed)]
        if covariates and TARGET in self._names:
            tests.append(([TARGET], is_pushed & ~has_any(covariates)))
        for names, applies in tests:
            shared = pl.concat(self._identified(rows, names)[ID] for rows in files).implode()
            events = self._identified(events, names)
            is_shared = pl.col(ID).is_in(shared)
            if names == self._names:
                # Were only some equal events dropped, the rest would pass for the shared ones.
                is_shared = is_shared.all().over(ORIGIN, SERIES, TIME, *names)
            events = events.filter(~(applies & is_shared)).drop(ID)
        return events

    def _renamed(
        self, view: pl.DataFrame, old: pl.DataFrame, is_own: pl.Expr
    ) -> tuple[pl.DataFrame, pl.DataFrame]:
        """A new file that repeats most of one that has gone is that file under another name."""
        present, known = set(view[ORIGIN].unique()), set(old.filter(is_own)[ORIGIN].unique())
        unchanged = old, old.select(CELL).clear()
        if not (present - known and known - present):
            return unchanged
        new = self._identified(view.filter(pl.col(ORIGIN).is_in(present - known)))
        gone = self._identified(old.filter(is_own & pl.col(ORIGIN).is_in(known - present)))
        shared = gone.join(new.select(ID, __heir__=ORIGIN), ID).group_by(ORIGIN, "__heir__").len()
        heirs: dict[str, str] = {}
        for origin, heir, count in shared.sort(
            "len", ORIGIN, "__heir__", descending=True
        ).iter_rows():
            times = new.filter(pl.col(ORIGIN) == heir)[TIME]
            inside = (pl.col(ORIGIN) == origin) & pl.col(TIME).is_between(times.min(), times.max())
            is_free = origin not in heirs and heir not in heirs.values()
            if is_free and 2 * count > gone.filter(inside).height:
                heirs[origin] = heir
        if not heirs:
            return unchanged
        moved = old.filter(is_own & pl.col(ORIGIN).is_in(list(heirs))).select(CELL)
        origins = pl.when(is_own).then(pl.col(ORIGIN).replace(heirs)).otherwise(ORIGIN)
        return old.with_columns(origins.alias(ORIGIN)), moved

    def _kept(
        self, view: pl.DataFrame, old: pl.DataFrame, spans: pl.DataFrame
    ) -> tuple[pl.DataFrame, pl.Expr | None]:
        """Those old events of the view's files that it lacks and does not replace, with their ID.

        If many are replaced by nothing, but had been retracted, also selects their periods.
        """
        instant = [ORIGIN, SERIES, TIME]
        counts = (
            view.group_by(instant)
            .len("__now__")
            .join(old.group_by(instant).len("__then__"), instant)
        )
        lacking = old.join(view, [ORIGIN, ID], "anti")
        spoken = lacking.join(spans, [ORIGIN, SERIES])
        if "__since__" in spans.columns:
            # A view of what has been loaded lately says nothing of what was loaded before.
            spoken = spoken.filter((pl.col(KNOWN_AT) >= pl.col("__since__")).fill_null(True))
        inside = pl.col(TIME).is_between("__first__", "__last__", closed="none")
        # A view may begin or end among the rows of one instant, as with dates that have no clock.
        whole_instant = (pl.col("__now__") >= pl.col("__then__")).fill_null(False)
        replaced = spoken.join(counts, instant, "left").filter(inside | whole_instant)
        added = view.join(old, [ORIGIN, ID], "anti").join(old, [ORIGIN, *CELL], "semi")
        excused = None
        for origin, count in replaced[ORIGIN].value_counts().iter_rows():
            of_file = pl.col(ORIGIN) == origin
            lost, size = (
                count - added.filter(of_file).height,
                spans.filter(of_file)["__rows__"].sum(),
            )
            if lost <= max(_FEW_ROWS, _MOST_LOST * (size + lost)):
                continue
            rows = replaced.filter(of_file)
            first, last = rows.select(a=pl.min(PERIOD), b=pl.max(PERIOD)).row(0)
            if self.is_withdrawn(rows).all():
                excused = pl.col(PERIOD).is_between(first, last)
            elif self.may_be_cut:
                raise SourceError(
                    f"{origin} lacks {counted(lost, 'row')} that it had, from "
                    f"{self.grid.time(first)} to {self.grid.time(last)}, so it looks half "
                    "written. Export it again. If those rows are gone for good, `robustcast "
                    "retract` that span, and the next pull loads it afresh."
                )
        return lacking.join(replaced, [ORIGIN, ID], "anti"), excused

    def _differing(self, before: pl.DataFrame, after: pl.DataFrame) -> pl.DataFrame:
        """The cells whose events differ, however they are spread over files."""
        old, new = (
            self._identified(rows.filter(pl.col(SOURCE).is_in([*self.own_names, PUSH]))).select(
                *CELL,
                ID,
                pl.when(pl.col(SOURCE) == PUSH)
                .then(pl.lit(self.columns.repeats))
                .otherwise(RULE)
                .alias(RULE),
            )
            for rows in (before, after)
        )
        sides = (old.join(new, [ID, RULE], "anti"), new.join(old, [ID, RULE], "anti"))
        return pl.concat(sides).select(CELL).unique()

    def _to_state(
        self, events: pl.DataFrame, cells: pl.DataFrame, held: pl.DataFrame
    ) -> pl.DataFrame:
        """These cells, and any that still wait for their first value."""
        if self.source != PUSH:
            own = events.filter(
                pl.col(SOURCE).is_in(list(self.own_names)), pl.col(PERIOD).is_between(*self.span)
            )
            cells = pl.concat([cells, own.select(CELL).unique().join(held, CELL, "anti")])
            if self.columns.repeats in ("sum", "count") and self.columns.frequency:
                whole = drop_part_periods(own, self.grid, [])
                is_whole = pl.col(PERIOD).is_in(whole[PERIOD].unique().implode())
                parts = cells.filter(~is_whole).join(held, CELL, "anti")
                self.notes += [
                    f"Left out the period of {label}: the rows cover only part of it."
                    for label in self.grid.times(parts[PERIOD].unique().sort().to_numpy())
                ]
                cells = cells.join(parts, CELL, "anti")
        return cells

    def _pool(self, events: pl.DataFrame) -> pl.DataFrame:
        """The events that count: pushed ones, and those of one pulled source in each cell."""
        events = events.filter(~self.is_withdrawn(events))
        is_pushed = pl.col(SOURCE) == PUSH
        if self.source != PUSH:
            return events.filter(is_pushed | pl.col(SOURCE).is_in(list(self.own_names)))
        # Of two sources with a target, the one that changed it last has given the stored value.
        rank = pl.when(~is_pushed & pl.col(TARGET).is_not_null()).then(SEQUENCE)
        return events.filter(
            is_pushed | (pl.col(SOURCE) == pl.col(SOURCE).sort_by(rank).last().over(CELL))
        )

    @property
    def _covariates(self) -> list[str]:
        return [name for name in self._names if name not in (TARGET, KNOWN_AT)]

    def _once(self, events: pl.DataFrame) -> pl.DataFrame:
        if events[ORIGIN].n_unique() == 1:
            return events
        return counted_once(events, [*CELL, TIME, *self._names], ORIGIN)

    def _combined(self, events: pl.DataFrame) -> pl.DataFrame:
        return combined(self._once(events), CELL, self._covariates, self.columns)

    def _identified(self, events: pl.DataFrame, names: Sequence[str] = ()) -> pl.DataFrame:
        return identified(events, names or self._names)
