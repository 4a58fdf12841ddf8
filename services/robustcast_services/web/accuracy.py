"""How a stream and its series have done lately, and over which window."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

import polars as pl
from sqlalchemy import Connection, Double, case, cast, func, select

from robustcast_services.store.bulk import select_frame
from robustcast_services.store.monitoring.risk import scored_forecasts, series_risk, stream_risk

RECENT_BLOCKS = 7
QUANTILE_BLOCKS = 90
"""The window of the monitor's rolling quantiles."""
# PostgreSQL would average plain numbers as NUMERIC.
_ONE = cast(1, Double)


@dataclass(frozen=True)
class Recent:
    """A stream's newest blocks. Times are as stored."""

    stream: str
    blocks: list[datetime]
    """Their starts, newest first."""
    coverage_since: datetime | None = None
    """Set in a panel so large that the scored rows of only a part of them are kept."""

    def figures(
        self,
        connection: Connection,
        *,
        by_series: bool,
        only: str | None = None,
        but: Sequence[str] = (),
    ) -> pl.DataFrame:
        """`name`, `error`, `error_ratio`, `coverage_80` and `coverage_95`, by stream or series.

        `only` names the one series that is wanted, and `but` the totals that a share leaves out.
        """
        table, key = (series_risk, "series") if by_series else (stream_risk, "stream")
        means = [func.avg(c, type_=c.type).label(c.name) for c in table.c["risk", "q90"]]
        risks = select(table.c[key].label("name"), *means).group_by(table.c[key])
        risks = risks.where(table.c.stream == self.stream, table.c.time >= self._start)
        row = scored_forecasts.c
        shares = [
            func.avg(
                case((row.actual.between(row[f"lo_{level}"], row[f"hi_{level}"]), _ONE), else_=0),
                type_=Double,
            ).label(f"coverage_{level}")
            for level in (80, 95)
        ]
        inside = select(row[key].label("name"), *shares).group_by(row[key])
        inside = inside.where(row.stream == self.stream, row.time >= self._start)
        inside = inside.where(
            row.actual.is_not(None), row.lo_80.is_not(None), row.series.not_in(but)
        )
        if only is not None:
            risks, inside = risks.where(table.c.series == only), inside.where(row.series == only)
        errors = select_frame(connection, risks).select(
            "name",
            error=pl.col("risk").sqrt(),
            error_ratio=pl.when(pl.col("q90") > 0).then(pl.col("risk") / pl.col("q90")).sqrt(),
        )
        return errors.join(select_frame(connection, inside), on="name", how="left")

    @property
    def _start(self) -> datetime:
        return min(self.blocks, default=datetime.max)


def recent(connection: Connection, stream: str) -> Recent:
    query = select(stream_risk.c.time).filter_by(stream=stream).order_by(stream_risk.c.time.desc())
    blocks = list(connection.scalars(query.limit(RECENT_BLOCKS)))
    oldest = connection.scalar(select(func.min(scored_forecasts.c.time)).filter_by(stream=stream))
    return Recent(stream, blocks, oldest if blocks and oldest and oldest > blocks[-1] else None)
