"""Measured values that may be of unfinished periods wait here, where no reader sees them.

A value is confirmed when its source gives it after the period has certainly ended, or gives a
later period. The clock alone confirms nothing, since the last export may be stale. Once the period
has ended, a value is stored unconfirmed only if the source's habit says that it is final.
"""

from dataclasses import dataclass, field
from datetime import datetime
from functools import cache, partial
from typing import Self

import polars as pl
from sqlalchemy import Connection, delete, func, insert, select

from robustcast.tables.columns import Columns
from robustcast.tables.grid import Grid
from robustcast.tables.parse.unfinished import WRITTEN
from robustcast.tables.present import WEST, Present, blanked, has_any, measured
from robustcast.tables.table import PERIOD, TARGET
from robustcast_services.config import StreamConfig
from robustcast_services.ingestor.arrival import habit
from robustcast_services.ingestor.arrival.habit import DOUBTED, MARGIN, OLD, Outcome
from robustcast_services.ingestor.pull import PUSH
from robustcast_services.store.observations import LAST, LEFT_EMPTY, segments
from robustcast_services.store.observations.schema import provisional
from robustcast_services.store.observations.segments import NUMBER, SEQUENCE
from robustcast_services.store.schema import to_utc

RELEASED = "__released__"
"""It has been stored, and stays only to be compared with the source's next word."""
_FLAGS = {RELEASED: pl.Boolean, WRITTEN: pl.Int64, DOUBTED: pl.Boolean}
_CONFIRMED, _DUE, _NEW = "__confirmed__", "__due__", "__new__"
_HEARD, _REACHED, _OLD_WRITTEN = "__heard__", "__reached__", "__old_written__"
_CELL = [NUMBER, PERIOD]
_NOTHING = pl.DataFrame(schema={**segments.BOOKKEEPING, TARGET: pl.Float64, **_FLAGS})


def sources_waiting(connection: Connection, stream: str) -> list[str]:
    query = select(provisional.c.source).filter_by(stream=stream).order_by(provisional.c.source)
    return list(connection.scalars(query.where(func.length(provisional.c.parquet) > 0)))


@dataclass
class Waiting:
    """One source's provisional values, during one pull."""

    columns: Columns
    now: datetime
    rows: pl.DataFrame = field(default_factory=_NOTHING.clear)
    outcomes: list[Outcome] = field(default_factory=list)
    is_pushed: bool = False
    """A value that is sent again is meant again."""
    count: int = 0
    """The rows that this pull has added or changed, and that `release` has left waiting."""
    first_future: int | None = None
    """The first period whose values `admit` left out, since it has not begun."""
    running: set[int] = field(default_factory=set)
    """Periods that this pull has seen grow, though no value of them was waiting."""

    def __post_init__(self) -> None:
        self._before, self._saved = self.rows, list(self.outcomes)
        self._plans: list[pl.DataFrame] = []
        """The other values of the admitted rows, which go with those that are due."""
        self._present = cache(partial(Present.at, now=self.now, final=self.columns.final))
        self._reports = [_NOTHING.select(*_CELL, WRITTEN)]

    @classmethod
    def read(cls, connection: Connection, stream: StreamConfig, source: str, now: datetime) -> Self:
        query = select(provisional.c.parquet, provisional.c.outcomes)
        row = connection.execute(query.filter_by(stream=stream.name, source=source)).first()
        parquet, outcomes = row or (None, None)
        rows = segments.stack([pl.read_parquet(parquet)], _NOTHING) if parquet else _NOTHING
        return cls(
            stream.columns, now, rows, [Outcome(*each) for each in outcomes or ()], source == PUSH
        )

    def save(self, connection: Connection, stream: str, source: str) -> None:
        if self.outcomes == self._saved and self.rows.equals(self._before):
            return
        parquet = segments.to_parquet(self.rows) if self.rows.height else b""
        connection.execute(delete(provisional).filter_by(stream=stream, source=source))
        values = {"stream": stream, "source": source, "parquet": parquet, "outcomes": self.outcomes}
        connection.execute(insert(provisional), values)

    @property
    def held(self) -> pl.DataFrame:
        """The rows that have not been stored."""
        return self.rows.filter(~pl.col(RELEASED))

    def hear_all(self, written: float) -> None:
        """The source stood by all its values at that time, in seconds since 1970."""
        seconds = pl.lit(min(self._seconds, int(written)), pl.Int64)
        self.rows = self.rows.with_columns(pl.max_horizontal(WRITTEN, seconds))

    def hear(self, reports: pl.DataFrame | None) -> None:
        """Before `admit`: the PERIOD that each series, by NUMBER, had reached when WRITTEN."""
        if reports is not None:
            self._reports.append(reports.select(*_CELL, WRITTEN))

    def admit(self, frame: pl.DataFrame, grid: Grid) -> pl.DataFrame:
        """The statements that can be stored at once. `release` decides on the recent ones."""
        present = self._present(grid)
        doubtful = pl.concat(rows[PERIOD] for rows in (self.rows, *self._reports))
        is_recent = pl.col(PERIOD) >= min(present.earliest, present.latest)
        if doubtful.len():
            is_recent |= pl.col(PERIOD).is_in(doubtful.implode())
        names = self._measured(frame)
        is_recent &= has_any(names)
        recent = frame.filter(is_recent)
        if recent.is_empty():
            return frame
        others = frame.filter(~is_recent)
        present = present.given(pl.concat([recent[PERIOD], self.rows[PERIOD]]).to_numpy())
        if (future := recent.filter(pl.col(PERIOD) > present.latest)).height:
            first = int(future[PERIOD].to_numpy().min())
            self.first_future = min(first, self.first_future or first)
            others = pl.concat([others, _with_values(blanked(future, names, pl.lit(True)))])
            recent = recent.filter(pl.col(PERIOD) <= present.latest)
        self._plans.append(recent.drop(names))
        flags = {RELEASED: pl.lit(False)}
        if self.is_pushed:
            flags[WRITTEN] = pl.lit(self._seconds, pl.Int64)
        if TARGET in names and not (grid.timezone or self.outcomes or self._before.height):
            flags[DOUBTED] = pl.lit(habit.looks_unfinished(frame, present.current - 1))
        stated = recent.select(*segments.BOOKKEEPING, *names, **flags)
        earlier = self.rows.with_columns(pl.lit(0, pl.Int64).alias(SEQUENCE))
        self.rows = segments.newest(segments.stack([earlier, stated]), each_vintage=True)
        return others

    def release(self, grid: Grid, series: pl.DataFrame) -> pl.DataFrame:
        """After all that a pull admits: the statements to store. `series` has the stored spans."""
        cells = self._judged(grid, series)
        rows = self.rows.drop(WRITTEN, DOUBTED).join(cells, _CELL, maintain_order="left")
        due = rows.filter(_DUE, ~pl.col(RELEASED)).drop(_DUE, _CONFIRMED, _NEW, *_FLAGS)
        rows = rows.with_columns(pl.col(RELEASED) | pl.col(_DUE)).filter(~pl.col(_CONFIRMED))
        self.count = int((rows[_NEW] & ~rows[RELEASED]).sum())
        self.rows = rows.select(self.rows.columns)
        return _with_values(segments.newest(segments.stack([*self._plans, due]), each_vintage=True))

    def take(self, chosen: pl.Expr) -> pl.DataFrame:
        """Release these rows, whether or not they are due."""
        due = self.held.filter(chosen).drop(_FLAGS)
        self.rows = self.rows.with_columns((pl.col(RELEASED) | chosen).alias(RELEASED))
        return due

    def hold(self, statements: pl.DataFrame) -> None:
        """Let statements wait that were stored too soon."""
        flags = {RELEASED: pl.lit(False), WRITTEN: pl.lit(self._seconds, pl.Int64)}
        others = self.rows.join(statements, _CELL, "anti")
        self.rows = segments.stack([others, statements.with_columns(**flags)])

    def give_way(self, cells: pl.DataFrame) -> None:
        """Drop the targets of these cells, by NUMBER and PERIOD, as another source has newer."""
        outdated = self.rows.drop_nulls(TARGET).join(cells, _CELL, "semi")
        self.rows = self.rows.join(outdated, _CELL, "anti", maintain_order="left")

    @property
    def _seconds(self) -> int:
        return int(to_utc(self.now).timestamp())

    def _measured(self, rows: pl.DataFrame) -> list[str]:
        return measured(rows, self.columns) + [LEFT_EMPTY] * (LEFT_EMPTY in rows.columns)

    def _judged(self, grid: Grid, series: pl.DataFrame) -> pl.DataFrame:
        """Each cell's flags, and whether it is new, confirmed and due."""
        cells = self._compared().join(series.select(NUMBER, LAST), NUMBER, "left")
        ends = grid.starts(cells[PERIOD].to_numpy() + 1).dt.epoch("s")
        present = self._present(grid)
        period, has_ended = pl.col(PERIOD), pl.col(PERIOD) < present.current
        reached = pl.max_horizontal(
            pl.when(has_any(measured(cells, self.columns))).then(period),
            pl.when(pl.col(_REACHED) <= present.latest).then(_REACHED),
        ).max()
        is_confirmed = pl.any_horizontal(
            pl.col(WRITTEN) - ends >= (0 if grid.timezone else WEST.total_seconds()),
            period < reached.over(NUMBER),
            period < reached.over(WRITTEN),
            has_ended & (period < pl.col(LAST)),
            pl.lit(self.columns.final),
        )
        cells = cells.with_columns(
            is_confirmed.fill_null(False).alias(_CONFIRMED),
            (pl.col(_OLD_WRITTEN) - ends).alias(MARGIN),
        )
        has_moved = (pl.col(TARGET) != pl.col(OLD)).fill_null(False)
        tested = cells.filter(pl.col(_CONFIRMED) | (has_moved & has_ended)).drop_nulls(
            [TARGET, OLD]
        )
        if self.columns.repeats in ("min", "max"):
            # An extreme may stay as it is while its period goes on filling.
            has_moved = pl.col(OLD).is_not_null()
        elif tested.height:
            self.outcomes = habit.learnt(self.outcomes, tested, grid)
        cells = cells.with_columns(pl.col(DOUBTED) | has_moved | period.is_in(self.running))
        margins, doubted = (cells[WRITTEN] - ends).to_numpy(), cells[DOUBTED].to_numpy()
        is_final = pl.Series(habit.are_final(self.outcomes, margins, doubted, grid))
        # Holding a correction would only leave the stored value wrong for longer.
        is_stored = ((period <= pl.col(LAST)) & pl.col(TARGET).is_not_null()).fill_null(False)
        is_due = pl.col(_CONFIRMED) | (has_ended & (is_stored | is_final))
        return cells.select(*_CELL, WRITTEN, DOUBTED, _NEW, _CONFIRMED, is_due.alias(_DUE))

    def _compared(self) -> pl.DataFrame:
        """Each cell after this pull: whether it is new, its OLD target, and when that came."""
        names = self._measured(self.rows)
        before = segments.newest(segments.stack([self._before], self.rows)).select(
            *_CELL,
            pl.col(TARGET).alias(OLD),
            pl.col(WRITTEN).alias(_OLD_WRITTEN),
            pl.struct(names).alias(_NEW),
        )
        heard = pl.concat(self._reports).group_by(NUMBER).max()
        heard = heard.rename({PERIOD: _REACHED, WRITTEN: _HEARD})
        cells = segments.newest(self.rows).join(before, _CELL, "left").join(heard, NUMBER, "left")
        is_new = pl.struct(names).ne_missing(pl.col(_NEW))
        # With no file to date it, an answer that has not changed may be as old as the last.
        written = pl.coalesce(_HEARD, pl.when(is_new).then(self._seconds))
        return cells.with_columns(
            pl.max_horizontal(WRITTEN, written).clip(upper_bound=self._seconds),
            pl.col(DOUBTED).fill_null(False),
            is_new.alias(_NEW),
        )


def _with_values(statements: pl.DataFrame) -> pl.DataFrame:
    return statements.filter(has_any(segments.value_names(statements)))
