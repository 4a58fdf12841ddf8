"""Run the monitor over a backlog, holding only what the store will keep."""

from dataclasses import dataclass, field
from datetime import datetime

import numpy as np
import polars as pl

from robustcast._utils.arrays import Integers
from robustcast.forecasting.log import ForecastLog
from robustcast.monitoring.messages import STALE
from robustcast.monitoring.monitor import Monitor
from robustcast.monitoring.report import Incident
from robustcast_services.store.monitoring.risk import SCORED

# A stream's own figures are kept for good. Those of each series would outgrow the data itself.
SERIES_RISK_ROWS = 250_000
SERIES_RISK_BLOCKS_AT_LEAST = 14
SCORED_ROWS = 100_000
SCORED_BLOCKS = 60
RECENT = 7
"""In blocks."""


@dataclass
class Tail:
    """The rows from `start` on."""

    start: datetime = datetime.min
    rows: pl.DataFrame = field(default_factory=pl.DataFrame)

    def add(self, rows: pl.DataFrame, start: datetime) -> None:
        joined = pl.concat([self.rows, rows]) if self.rows.height else rows
        self.start, self.rows = start, joined.filter(pl.col("time") >= start)


@dataclass
class Findings:
    """What the monitor has reported since its state was last stored."""

    monitor: Monitor
    layout: str
    end_period: int
    history_end: int | None = None
    caught_up: bool = False
    """The trainer had nothing further when it queued the last batch."""
    blocks: int = 0
    block_length: int = 1
    """In periods."""
    incidents: dict[str, Incident] = field(default_factory=dict)
    stream_risk: list[pl.DataFrame] = field(default_factory=list)
    evidence: list[pl.DataFrame] = field(default_factory=list)
    series_risk: Tail = field(default_factory=Tail)
    scored: Tail = field(default_factory=Tail)

    @property
    def is_live(self) -> bool:
        """Whether blocks have come since the first load, which is history and pages nobody."""
        return self.history_end is not None and self.end_period > self.history_end

    @property
    def newest_block(self) -> datetime:
        return self.monitor.grid.time(self.end_period - self.block_length)

    def is_recent_fault(self, incident: Incident) -> bool:
        """Whether bad values came and went in the last few blocks, all since the first load."""
        if not (incident.closed and incident.pages and self.caught_up and self.history_end):
            return False
        grid, faults = self.monitor.grid, incident.details.faults.values()
        return (
            any(fault != STALE for fault in faults)
            and grid.period_of(incident.opened) >= self.history_end
            and self.end_period - grid.period_of(incident.closed) <= RECENT * self.block_length
        )

    def time_back(self, periods: int) -> datetime:
        grid = self.monitor.grid
        three_centuries = int(1e10 / grid.seconds)
        start: datetime = grid.starts(self.end_period - min(periods, three_centuries)).item()
        return start

    def add(self, scores: ForecastLog, ends_pass: bool) -> None:
        # A revision makes the trainer score old blocks again. They are not new evidence.
        new_edges = scores.edges[scores.edges >= self.end_period]
        if len(new_edges) > 1:
            self._judge(scores, new_edges)
        self.caught_up = ends_pass
        if ends_pass and self.history_end is None:
            self.history_end = self.end_period

    def _judge(self, scores: ForecastLog, edges: Integers) -> None:
        report = self.monitor.update(scores)
        self.end_period = int(edges[-1])
        self.blocks += len(edges) - 1
        self.block_length = int(edges[-1] - edges[-2])
        self.incidents |= {incident.key: incident for incident in report.incidents}
        self.stream_risk.append(report.risk.filter(pl.col("series").is_null()))
        self.evidence.append(report.evidence)

        blocks = max(SERIES_RISK_BLOCKS_AT_LEAST, SERIES_RISK_ROWS // len(scores.series))
        by_series = report.risk.filter(pl.col("series").is_not_null())
        self.series_risk.add(by_series, self.time_back(blocks * self.block_length))

        periods = min(SCORED_BLOCKS * self.block_length, max(SCORED_ROWS // len(scores.series), 1))
        shown = np.arange(max(self.end_period - periods, edges[0]), self.end_period)
        rows = _last_rows(scores, self.monitor.grid.times(shown))
        self.scored.add(rows, self.time_back(periods))


def _last_rows(scores: ForecastLog, times: pl.Series) -> pl.DataFrame:
    values = (scores.actual, scores.forecast, *np.asarray(scores.bounds))
    columns = {
        name: array[:, -len(times) :].ravel() for name, array in zip(SCORED, values, strict=True)
    }
    series, period = np.divmod(np.arange(len(scores.series) * len(times)), len(times))
    names = pl.Series(scores.series, dtype=pl.String).gather(series)
    rows = pl.DataFrame({"series": names, "time": times.gather(period), **columns})
    return rows.filter(pl.col("forecast").is_not_nan())
