"""The rows that a `repeats` rule combined, kept so that a period can be combined again."""

from collections.abc import Callable

import polars as pl
from sqlalchemy import Connection, delete, insert, select

from robustcast.tables.table import PERIOD
from robustcast_services.store.observations import segments
from robustcast_services.store.observations.schema import events

_ROW = "__row__"
_MAX_ROWS = 1 << 16
_SMALL_ROWS = 1 << 11


class StoredEvents:
    """The Parquet segments that hold a span of periods. No two segments share a period."""

    def __init__(
        self,
        connection: Connection,
        stream: str,
        span: tuple[int, int],
        typed: Callable[[pl.DataFrame], pl.DataFrame],
    ) -> None:
        self._connection, self._stream = connection, stream
        first, last = span
        query = select(events).where(events.c.stream == stream)
        # A small segment just before the span takes in the new rows, so that segments stay few.
        earlier = query.where(events.c.last_period < first).order_by(events.c.last_period.desc())
        self._segments = [
            *(row for row in connection.execute(earlier.limit(1)) if row.rows < _SMALL_ROWS),
            *connection.execute(
                query.where(events.c.last_period >= first, events.c.first_period <= last).order_by(
                    events.c.last_period
                )
            ),
        ]
        self.frames = [typed(pl.read_parquet(row.parquet)) for row in self._segments]
        """They may hold periods outside the span too."""

    def replace(self, rows: pl.DataFrame, changed: pl.Series) -> None:
        """Store `rows` in place of `frames`, from which they differ in the `changed` periods."""
        kept = [
            row
            for row in self._segments
            if row.rows >= _SMALL_ROWS
            and not changed.is_between(row.first_period, row.last_period).any()
        ]
        for row in self._segments:
            if row not in kept:
                self._connection.execute(delete(events).where(events.c.id == row.id))
        # Rows on either side of a segment that stays must not share one.
        period = pl.col(PERIOD)
        stays = (period.is_between(row.first_period, row.last_period) for row in kept)
        rows = rows.filter(~pl.any_horizontal(pl.lit(False), *stays)).sort(
            PERIOD, maintain_order=True
        )
        side = pl.sum_horizontal(pl.lit(0), *(period > row.last_period for row in kept))
        place = pl.col(_ROW).min().over(PERIOD) // _MAX_ROWS
        parts = rows.with_row_index(_ROW).group_by(side.alias("side"), place)
        for _, part in parts:
            values = {
                "stream": self._stream,
                "first_period": part[PERIOD].min(),
                "last_period": part[PERIOD].max(),
                "rows": part.height,
                "parquet": segments.to_parquet(part.drop(_ROW)),
            }
            self._connection.execute(insert(events), values)
