"""How a stream and its series have done in the newest blocks. Every row has the same weight."""

from dataclasses import dataclass
from datetime import datetime
from math import sqrt
from typing import Any

from sqlalchemy import ColumnElement, Connection, case, func, select

from robustcast_services.store.monitoring.risk import series_risk, stream_risk

RECENT_BLOCKS = 7
FIGURES = ("error", "informed_error", "error_ratio", "coverage_80", "coverage_95")


@dataclass(frozen=True)
class Recent:
    """A stream's newest blocks with figures: those of issued forecasts, once there are any."""

    stream: str
    blocks: list[datetime]
    """Their starts as stored, newest first."""
    replayed: bool
    """They were issued to nobody."""

    def figures(
        self, connection: Connection, *, by_series: bool = False, only: str | None = None
    ) -> list[dict[str, Any]]:
        """`name` and `FIGURES`, for the stream, for each series, or `only` for one."""
        table, key = (series_risk, "series") if by_series else (stream_risk, "stream")

        def mean(values: ColumnElement[Any]) -> ColumnElement[Any]:
            rows = func.sum(case((values.is_not(None), table.c.row_count)))
            return func.sum(values * table.c.row_count) / rows

        # A block whose plans could not be judged counts as if they had been right.
        informed = func.coalesce(table.c.informed_risk, table.c.risk)
        means = map(mean, (table.c.risk, informed, *table.c["inside_80", "inside_95"]))
        rows = select(table.c[key])
        rows = rows.where(table.c.stream == self.stream, table.c.time.in_(self.blocks))
        if only is not None:
            rows = rows.where(table.c.series == only)
        # Each name keeps its newest quantile, which is the one that its page shows.
        quantiles = connection.execute(rows.add_columns(table.c.q90).order_by(table.c.time))
        bad: dict[str, float | None] = dict(quantiles.all())
        query = rows.add_columns(*means).group_by(table.c[key])
        return [
            {
                "name": name,
                "error": sqrt(risk),
                "informed_error": sqrt(informed_risk),
                "error_ratio": sqrt(risk / q90) if (q90 := bad[name]) else None,
                "coverage_80": inside_80,
                "coverage_95": inside_95,
            }
            for name, risk, informed_risk, inside_80, inside_95 in connection.execute(query)
        ]


def recent(connection: Connection, stream: str) -> Recent:
    query = select(*stream_risk.c["time", "replayed_rows"]).filter_by(stream=stream)
    newest = connection.execute(query.order_by(stream_risk.c.time.desc()).limit(RECENT_BLOCKS))
    blocks = {row.time: row.replayed_rows for row in newest}
    issued = [time for time, replayed in blocks.items() if replayed == 0]
    return Recent(stream, issued or list(blocks), bool(blocks) and not issued)
