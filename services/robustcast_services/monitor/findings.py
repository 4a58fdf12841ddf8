"""Run the monitor over a backlog of forecast logs, holding only what the store will keep."""

from dataclasses import dataclass, field
from datetime import datetime

import numpy as np
import polars as pl

from robustcast.forecasting.log import ForecastLog
from robustcast.monitoring.messages import STALE
from robustcast.monitoring.monitor import Monitor
from robustcast.monitoring.report import Incident, Scored
from robustcast_services.monitor.issued import Issued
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
    """The newest row for each series and time, from `start` on."""

    start: datetime = datetime.min
    rows: pl.DataFrame = field(default_factory=pl.DataFrame)

    def add(self, rows: pl.DataFrame, start: datetime) -> None:
        joined = pl.concat([self.rows, rows]) if self.rows.height else rows
        kept = joined.filter(pl.col("time") >= start)
        self.start, self.rows = start, kept.unique(["time", "series"], keep="last")


@dataclass
class Outcome:
    """What the monitor has reported since its state was last stored."""

    monitor: Monitor
    issued: Issued
    layout: str
    end_period: int
    history_end: int | None = None
    caught_up: bool = False
    """The trainer had nothing further when it queued the last batch."""
    is_live: bool = False
    """Rows have come since the first load, which is history and pages nobody."""
    blocks: int = 0
    withdrawn_from: datetime | None = None
    """The stored figures from this time on describe values that are gone."""
    incidents: dict[str, Incident] = field(default_factory=dict)
    stream_risk: Tail = field(default_factory=Tail)
    evidence: list[pl.DataFrame] = field(default_factory=list)
    series_risk: Tail = field(default_factory=Tail)
    scored: Tail = field(default_factory=Tail)

    @property
    def block_length(self) -> int:
        """In periods."""
        return self.monitor.timing.rhythm.per_block

    @property
    def newest_block(self) -> datetime:
        return self.monitor.timing.block_start(self.end_period - 1)

    def is_recent_fault(self, incident: Incident) -> bool:
        """Whether bad values came and went in the last few blocks, all since the first load."""
        if not (incident.closed and incident.pages and self.caught_up and self.history_end):
            return False
        grid, faults = self.monitor.grid, incident.details.faults.values()
        return (
            any(fault != STALE for fault in faults)
            and grid.period_of(incident.raised or incident.opened) > self.history_end
            and self.end_period - grid.period_of(incident.closed) <= RECENT * self.block_length
        )

    def may_be_late(self, incident: Incident) -> bool:
        """Whether a series that was absent when the first load ended may only be a late one."""
        grid, first_end = self.monitor.grid, self.history_end or self.end_period
        end = grid.period_of(incident.closed) if incident.closed else self.end_period
        return (
            STALE in incident.details.faults.values()
            and grid.period_of(incident.since) < first_end
            and -1 <= (end - first_end) / self.block_length <= RECENT + 3
        )

    def time_back(self, periods: int) -> datetime:
        grid = self.monitor.grid
        three_centuries = int(1e10 / grid.seconds)
        start: datetime = grid.starts(self.end_period - min(periods, three_centuries)).item()
        return start

    def add(self, log: ForecastLog, ends_pass: bool) -> None:
        blocks = self.monitor.blocks
        report = self.monitor.update(log, complete=True, as_issued=self.issued)
        self.blocks += self.monitor.blocks - blocks
        self.incidents |= {incident.key: incident for incident in report.incidents}
        if report.judged or report.correction:
            self.is_live |= self.history_end is not None and bool(report.judged)
            self.end_period = self.monitor.end
            whole = pl.col("series").is_null()
            self.stream_risk.add(report.risk.filter(whole), self.time_back(2**62))
            self.evidence.append(report.evidence)
            count = len(self.monitor.series)
            kept = max(SERIES_RISK_BLOCKS_AT_LEAST, SERIES_RISK_ROWS // count) * self.block_length
            self.series_risk.add(report.risk.filter(~whole), self.time_back(kept))
            periods = min(SCORED_BLOCKS * self.block_length, max(SCORED_ROWS // count, 1))
            for scored in filter(None, (report.correction, *report.judged)):
                rows = self._rows(scored, self.end_period - periods)
                self.scored.add(rows, self.time_back(periods))
            self.issued.unstored = self.scored.rows
        self.caught_up = ends_pass
        if ends_pass and self.history_end is None:
            self.history_end = self.end_period

    def withdraw(self, stop: int) -> None:
        """Forget the blocks from period `stop` on, whose targets have all been retracted."""
        self.incidents |= {incident.key: incident for incident in self.monitor.truncate(stop)}
        self.withdrawn_from = self.monitor.grid.starts(stop).item()
        self.end_period = min(self.end_period, stop)
        self.history_end = self.history_end and min(self.history_end, stop)

    def _rows(self, scored: Scored, first: int) -> pl.DataFrame:
        """The rows from the period `first` on, as `scored_forecasts` holds them."""
        log = scored.log
        assert log.bounds is not None and scored.informed is not None
        cells = np.nonzero(scored.rows & (np.arange(log.start, log.stop) >= first))
        arrays = (log.actual, log.forecast, *log.bounds, scored.informed)
        values = zip((*SCORED, "informed"), arrays, strict=True)
        return pl.DataFrame(
            {
                "series": pl.Series(log.series, dtype=pl.String).gather(cells[0]),
                "time": self.monitor.grid.times(log.start + cells[1]),
                **{name: pl.Series(array[cells], nan_to_null=True) for name, array in values},
                "replayed": np.broadcast_to(scored.replayed, log.actual.shape)[cells],
            }
        )
