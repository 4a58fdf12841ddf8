"""A period's value under a `repeats` rule, from every event of it that has been seen.

An export is a view of some events. It speaks for its own file only, and for each series only from
its first time to its last: there it replaces the file's old events, and elsewhere they stay. A
push only adds. An event that two files or pushes share counts once.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field

import polars as pl

from robustcast.tables.columns import Columns, Repeats
from robustcast.tables.grid import Grid
from robustcast.tables.io.raw import FILE, LINE, counted
from robustcast.tables.parse.repeats import combined, drop_part_periods
from robustcast.tables.present import has_any
from robustcast.tables.table import KNOWN_AT, PERIOD, SERIES, TARGET, TIME
from robustcast_services.ingestor.pull import ORIGIN, PUSH, SourceError
from robustcast_services.store.observations import segments
from robustcast_services.store.observations.segments import SEQUENCE

SOURCE, RULE = "__source__", "__rule__"
CELL = [SERIES, PERIOD]
_ID, _STORED = "__id__", "__stored__"
_FEW_ROWS = 4
_MOST_LOST = 0.1
"""The share of its rows that an export may lose from the middle and still pass for whole."""


@dataclass
class Gathering:
    """Joins one view of events to the stored ones. Events have SERIES, PERIOD, TIME and ORIGIN."""

    source: str
    own_names: Collection[str]
    """The names under which this source may have been stored."""
    rule: Repeats
    columns: Columns
    grid: Grid
    sequence: int
    is_withdrawn: Callable[[pl.DataFrame], pl.Series]
    """Which events, or cells with a SEQUENCE, have been retracted."""
    span: tuple[int, int]
    """The first and last period of the stored values and events that `merge` is given."""
    may_be_cut: bool
    """The view is a file, which may have been read when it was half written."""
    notes: list[str] = field(default_factory=list)
    _names: Sequence[str] = ()

    def merge(
        self, view: pl.DataFrame, stored: Sequence[pl.DataFrame], held: pl.DataFrame
    ) -> tuple[pl.DataFrame, pl.Series, pl.DataFrame]:
        """The events to keep, the periods in which they changed, and the cells to state anew.

        `held` has SERIES, PERIOD and TARGET for each cell that has ever been given a value of the
        view's columns. Its TARGET is null if there is none, or if it was withdrawn.
        """
        self._names = [name for name in (TARGET, *self.columns.covariates) if name in view.columns]
        view = view.with_columns(
            pl.lit(self.source).alias(SOURCE),
            pl.lit(self.rule).alias(RULE),
            pl.lit(self.sequence, pl.Int64).alias(SEQUENCE),
        )
        if self.source == PUSH:
            view = view.with_columns(pl.lit(PUSH).alias(ORIGIN))
        both = segments.stack([view, *stored]).drop(segments.NUMBER, KNOWN_AT)
        view, old = both.head(view.height), both.slice(view.height)
        view, carried = self._beside_bare_values(view, old, held)
        is_push = self.source == PUSH
        new, touched, restated = (
            self._add(view, old, carried) if is_push else self._replace(view, old)
        )
        return new, touched[PERIOD].unique(), self._values(new, restated, held)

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
        cells = self._combined(rows).join(bare.rename({TARGET: _STORED}), CELL)
        new, stored, is_push = pl.col(TARGET), pl.col(_STORED), self.source == PUSH
        is_first = pl.col(PERIOD) == view[PERIOD].min()
        looks_whole = new > stored if self.rule in ("sum", "count") else ~is_first & (not is_push)
        parts = cells.filter(~(looks_whole | new.is_close(stored)).fill_null(True))
        if is_push and self.rule != "mean":
            firsts = rows.join(parts.select(*CELL, _STORED), CELL).unique(CELL)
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
        pool = self._pool(old.join(view, CELL, "semi"))
        rows = self._identified(view)
        fresh = rows.filter(~pl.col(_ID).is_in(self._identified(pool)[_ID].implode())).drop(_ID)
        if 0 < fresh.height < view.height:
            repeated = counted(view.height - fresh.height, "row")
            self.notes.append(f"Counted once {repeated} that had been stored already.")
        # All of a cell's rows are kept, so that the second of two equal ones stays the second.
        added = view.join(fresh, CELL, "semi")
        pushed = pool.filter(pl.col(SOURCE) == PUSH).join(fresh, CELL, "semi")
        added = self._identified(added)
        added = added.filter(~pl.col(_ID).is_in(self._identified(pushed)[_ID].implode())).drop(_ID)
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
        digest = pl.struct(TIME, RULE, *self._names).hash().sum().alias(_ID)
        now, then = (rows.group_by(key).agg(digest) for rows in (view, old.filter(in_view)))
        odd = (
            now.join(then, [*key, _ID], "anti"),
            then.join(now, key, "anti").join(now, CELL, "semi"),
        )
        cells = pl.concat(odd).select(CELL).unique()
        before, rest = old.join(cells, CELL, "semi"), old.join(cells, CELL, "anti")
        spans = view.group_by(ORIGIN, SERIES).agg(
            __first__=pl.min(TIME), __last__=pl.max(TIME), __rows__=pl.len()
        )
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
        after = pl.concat([others, self._unshared(kept, [rows], is_own), rows])
        restated = pl.concat([self._differing(before, after), cells.join(had, CELL, "anti")])
        if excused is not None:
            restated = pl.concat([restated, view.filter(excused).select(CELL)]).unique()
            again = view.filter(excused).join(cells, CELL, "anti")
            rest = pl.concat(
                [rest.filter(~in_view), rest.filter(in_view).join(again, key, "anti"), again]
            )
        return pl.concat([rest, after, first]), pl.concat([cells, renamed, restated]), restated

    def _only_new(self, view: pl.DataFrame, changed: pl.DataFrame, old: pl.DataFrame) -> list[str]:
        """The files that were written over with new events alone, some of which may be late."""
        sizes = [rows[ORIGIN].value_counts() for rows in (view, changed)]
        found = []
        for origin in sizes[0].join(sizes[1], sizes[0].columns).join(old, ORIGIN, "semi")[ORIGIN]:
            now, then = (rows.filter(pl.col(ORIGIN) == origin) for rows in (changed, old))
            spanned = then[TIME].is_between(now[TIME].min(), now[TIME].max()).sum()
            late = (now[TIME] <= then[TIME].max()).sum()
            shared = self._identified(now)[_ID].is_in(self._identified(then)[_ID].implode())
            # A file whose values were all corrected shares none either, but has as many.
            if spanned > 2 * late and not shared.any():
                found.append(origin)
        return found

    def _unshared(
        self, events: pl.DataFrame, files: Sequence[pl.DataFrame], is_own: pl.Expr
    ) -> pl.DataFrame:
        """`events` without the source's own and the pushed ones that are in any of `files`."""
        is_pushed = pl.col(SOURCE) == PUSH
        covariates = [name for name in self._names if name != TARGET]
        tests = [(self._names, is_own | is_pushed)]
        if covariates and TARGET in self._names:
            tests.append(([TARGET], is_pushed & ~has_any(covariates)))
        for names, applies in tests:
            shared = pl.concat(self._identified(rows, names)[_ID] for rows in files).implode()
            events = self._identified(events, names)
            events = events.filter(~(applies & pl.col(_ID).is_in(shared))).drop(_ID)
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
        shared = gone.join(new.select(_ID, __heir__=ORIGIN), _ID).group_by(ORIGIN, "__heir__").len()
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
        """Those old events of the view's files that it lacks, and does not replace.

        If many are replaced by nothing, but had been retracted, also selects their periods.
        """
        instant = [ORIGIN, SERIES, TIME]
        counts = (
            view.group_by(instant)
            .len("__now__")
            .join(old.group_by(instant).len("__then__"), instant)
        )
        lacking = old.join(view, [ORIGIN, _ID], "anti")
        spoken = lacking.join(spans, [ORIGIN, SERIES])
        inside = pl.col(TIME).is_between("__first__", "__last__", closed="none")
        # A view may begin or end among the rows of one instant, as with dates that have no clock.
        whole_instant = (pl.col("__now__") >= pl.col("__then__")).fill_null(False)
        replaced = spoken.join(counts, instant, "left").filter(inside | whole_instant)
        added = view.join(old, [ORIGIN, _ID], "anti").join(old, [ORIGIN, *CELL], "semi")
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
        return lacking.join(replaced, [ORIGIN, _ID], "anti").drop(_ID), excused

    def _differing(self, before: pl.DataFrame, after: pl.DataFrame) -> pl.DataFrame:
        """The cells whose events differ, however they are spread over files."""
        old, new = (
            self._identified(rows.filter(pl.col(SOURCE).is_in([*self.own_names, PUSH]))).select(
                *CELL,
                _ID,
                pl.when(pl.col(SOURCE) == PUSH).then(pl.lit(self.rule)).otherwise(RULE).alias(RULE),
            )
            for rows in (before, after)
        )
        sides = (old.join(new, [_ID, RULE], "anti"), new.join(old, [_ID, RULE], "anti"))
        return pl.concat(sides).select(CELL).unique()

    def _values(
        self, events: pl.DataFrame, cells: pl.DataFrame, held: pl.DataFrame
    ) -> pl.DataFrame:
        """The combined rows of these cells, and of any that still wait for their first value."""
        if self.source != PUSH:
            own = events.filter(
                pl.col(SOURCE).is_in(list(self.own_names)), pl.col(PERIOD).is_between(*self.span)
            )
            cells = pl.concat([cells, own.select(CELL).unique().join(held, CELL, "anti")])
            if self.rule in ("sum", "count") and self.columns.frequency:
                whole = drop_part_periods(own.select(PERIOD, TIME, TARGET), self.grid, [])
                is_whole = pl.col(PERIOD).is_in(whole[PERIOD].unique().implode())
                parts = cells.filter(~is_whole).join(held, CELL, "anti")
                self.notes += [
                    f"Left out the period of {label}: the rows cover only part of it."
                    for label in self.grid.times(parts[PERIOD].unique().sort().to_numpy())
                ]
                cells = cells.join(parts, CELL, "anti")
        return self._combined(self._pool(events.join(cells, CELL, "semi")))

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

    def _combined(self, events: pl.DataFrame) -> pl.DataFrame:
        events = events.with_columns(pl.col(ORIGIN).alias(FILE))
        names = [name for name in self._names if name != TARGET]
        return combined(
            events,
            CELL,
            names,
            self.rule,
            self.columns.external,
            overlapping=events[ORIGIN].n_unique() > 1,
        )

    def _identified(self, events: pl.DataFrame, names: Sequence[str] = ()) -> pl.DataFrame:
        """Equal rows have one _ID in two files, and two in one file."""
        content = events.with_columns(
            pl.struct(SERIES, TIME, *(names or self._names)).hash().alias(_ID)
        )
        nth = pl.int_range(pl.len(), dtype=pl.UInt64).over(ORIGIN, _ID)
        return content.with_columns(pl.struct(_ID, nth.alias(LINE)).hash().alias(_ID))
