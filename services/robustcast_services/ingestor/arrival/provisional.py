"""Measured values of periods that have not ended wait here, where no reader sees them.

A waiting value is stored when its period ends. Where a series' waiting values have been seen to
change, they are running totals, and the last one may lack the period's final hours. It then waits
until the source reports again, or has been silent for twice its usual time,
or one more period has ended.
"""

from dataclasses import dataclass, field
from datetime import datetime

import polars as pl
from sqlalchemy import Connection, delete, insert, select

from robustcast.tables.columns import Columns
from robustcast.tables.present import Present, blanked, has_any, measured
from robustcast.tables.table import KNOWN_AT, PERIOD, TARGET
from robustcast_services.store.observations import LEFT_EMPTY, segments
from robustcast_services.store.observations.schema import provisional
from robustcast_services.store.observations.segments import NUMBER, SEQUENCE
from robustcast_services.store.schema import to_utc

RELEASED = "__released__"
"""It has been stored, and stays only to be compared with the source's next word."""
_CHANGED, _EXPECTED = "__changed__", "__expected__"
"""When it last changed and, for a running total, by when it should again. In seconds since 1970."""
_FLAGS = {RELEASED: pl.Boolean, _CHANGED: pl.Int64, _EXPECTED: pl.Int64}
_GROUP, _REPORTED = "__group__", "__reported__"
_CELL = [NUMBER, PERIOD]
_NOTHING = pl.DataFrame(schema={**segments.BOOKKEEPING, **_FLAGS})


def sources_waiting(connection: Connection, stream: str) -> list[str]:
    query = select(provisional.c.source).filter_by(stream=stream).order_by(provisional.c.source)
    return list(connection.scalars(query))


def read(connection: Connection, stream: str, source: str) -> pl.DataFrame:
    query = select(provisional.c.parquet).filter_by(stream=stream, source=source)
    stored = connection.scalar(query)
    return _NOTHING if stored is None else pl.read_parquet(stored)


def give_way(connection: Connection, stream: str, source: str, cells: pl.DataFrame) -> None:
    """Drop other sources' waiting targets for these cells, by NUMBER and PERIOD."""
    for other in set(sources_waiting(connection, stream)) - {source}:
        rows = read(connection, stream, other)
        if TARGET in rows.columns:
            outdated = rows.drop_nulls(TARGET).join(cells, _CELL, "semi")
            save(connection, stream, other, rows.join(outdated, _CELL, "anti"))


def save(connection: Connection, stream: str, source: str, rows: pl.DataFrame) -> None:
    connection.execute(delete(provisional).filter_by(stream=stream, source=source))
    if rows.height:
        values = {"stream": stream, "source": source, "parquet": segments.to_parquet(rows)}
        connection.execute(insert(provisional), values)


@dataclass
class Waiting:
    """One source's provisional values."""

    columns: Columns
    now: datetime
    rows: pl.DataFrame = field(default_factory=_NOTHING.clear)
    count: int = 0
    """The rows that `admit` has added or changed."""
    first_future: int | None = None
    """The first period whose values `admit` left out, since it has not begun."""

    def admit(self, frame: pl.DataFrame, present: Present) -> pl.DataFrame:
        """The statements that can be stored now. Those for running periods stay here."""
        start = min(present.earliest, present.latest, *self.rows[PERIOD].bottom_k(1))
        is_recent = pl.col(PERIOD) >= start
        recent = segments.stack([frame.filter(is_recent)], self.rows.drop(_FLAGS))
        names = self._measured(recent)
        stated = recent.filter(has_any(names)).select(*segments.BOOKKEEPING, *names)
        if stated.is_empty():
            return frame
        present = present.given(pl.concat([stated[PERIOD], self.rows[PERIOD]]).to_numpy())
        future = stated[PERIOD].filter(stated[PERIOD] > present.latest)
        if future.len():
            first = int(future.to_numpy().min())
            self.first_future = min(first, self.first_future or first)
        final = self._exchange(stated.filter(pl.col(PERIOD) <= present.latest), present, names)
        plans = blanked(recent, names, pl.lit(True))
        recent = segments.newest(segments.stack([plans, final]), each_vintage=True)
        recent = recent.filter(has_any(segments.value_names(recent)))
        return segments.stack([frame.filter(~is_recent), recent])

    def release(self, present: Present) -> pl.DataFrame:
        """The statements that have waited long enough."""
        present = present.given(self.rows[PERIOD].to_numpy())
        overdue = pl.col(PERIOD) + 1 < present.earliest
        is_quiet = (pl.col(_EXPECTED) < self._seconds) | self.columns.final
        ended = (
            pl.when(pl.col(_EXPECTED).is_null())
            .then(pl.col(PERIOD) < present.current)
            .otherwise(is_quiet & (pl.col(PERIOD) < present.earliest))
        )
        due = self.take(ended | overdue)
        self.rows = self.rows.filter(~overdue)
        return due

    def take(self, chosen: pl.Expr) -> pl.DataFrame:
        """Release these rows, whether or not they are due."""
        due = self.rows.filter(chosen & ~pl.col(RELEASED)).drop(_FLAGS)
        self.rows = self.rows.with_columns((pl.col(RELEASED) | chosen).alias(RELEASED))
        return due

    def hold(self, statements: pl.DataFrame) -> None:
        """Let statements wait that were stored too soon."""
        flags = {RELEASED: pl.lit(False), _CHANGED: pl.lit(self._seconds, pl.Int64)}
        others = self.rows.join(statements, _CELL, "anti")
        self.rows = segments.stack([others, statements.with_columns(**flags)])

    @property
    def _seconds(self) -> int:
        return int(to_utc(self.now).timestamp())

    def _measured(self, rows: pl.DataFrame) -> list[str]:
        return measured(rows, self.columns) + [LEFT_EMPTY] * (LEFT_EMPTY in rows.columns)

    def _exchange(self, stated: pl.DataFrame, present: Present, names: list[str]) -> pl.DataFrame:
        """Lay `stated` over the waiting rows, and give those that no longer need to wait."""
        # Where no row means zero, one series must not be stored ahead of the others.
        group = (pl.lit(0) if self.columns.gaps_are_zero else pl.col(NUMBER)).alias(_GROUP)
        old = segments.stack([self.rows], stated).with_columns(group)
        stated = stated.with_columns(group)
        changed = stated.clear()
        if TARGET in names:
            both = stated.join(old.select(*_CELL, old=TARGET), _CELL)
            changed = both.filter(pl.col(TARGET) != pl.col("old"))
        reported = stated.group_by(_GROUP).agg(pl.max(PERIOD).alias(_REPORTED))
        old = old.join(reported, _GROUP, "left")
        is_passed = (pl.col(PERIOD) <= pl.col(_REPORTED)).fill_null(False)
        untouched, waiting = old.filter(~is_passed), old.filter(is_passed & ~pl.col(RELEASED))
        rows = segments.stack([waiting.with_columns(pl.lit(0, pl.Int64).alias(SEQUENCE)), stated])
        rows = segments.newest(rows.drop(_REPORTED, RELEASED), each_vintage=True)
        now = pl.lit(self._seconds, pl.Int64)
        pace = (
            old.join(changed, _GROUP, "semi")
            .group_by(_GROUP)
            .agg(pl.max(_CHANGED).alias(_REPORTED))
        )
        has_changed = pl.col(_REPORTED).is_not_null()
        expected = (
            pl.when(has_changed).then(now + 2 * (now - pl.col(_REPORTED))).otherwise(_EXPECTED)
        )
        rows = rows.join(pace, _GROUP, "left").with_columns(expected.alias(_EXPECTED))
        is_running = pl.col(_CHANGED).is_not_null() & pl.col(_EXPECTED).is_not_null()
        waits = pl.col(PERIOD) >= pl.when(is_running).then(present.earliest).otherwise(
            present.current
        )
        held = rows.filter(waits).with_columns(
            pl.when(~has_changed).then(_CHANGED).fill_null(now).alias(_CHANGED),
            pl.lit(False).alias(RELEASED),
        )
        same = [*_CELL, KNOWN_AT, *names]
        self.count += held.join(waiting, same, "anti", nulls_equal=True).height
        self.rows = segments.stack([untouched, held]).drop(_GROUP, _REPORTED)
        return rows.filter(~waits).drop(_GROUP, _REPORTED, _CHANGED, _EXPECTED)
