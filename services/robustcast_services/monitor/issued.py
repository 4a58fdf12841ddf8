"""The forecasts that a stream's figures describe: for each period, the last one issued live.

The trainer's log is a replay, which knows the inputs as they were later observed. It stands in
only for the time before the stream's first forecast.
"""

from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl
from sqlalchemy import Connection

from robustcast._utils.arrays import Flags, Floats, Integers
from robustcast.forecasting.log import ForecastLog
from robustcast.monitoring.report import Scored
from robustcast.tables.grid import Grid
from robustcast_services.config import StreamConfig
from robustcast_services.monitor.plans import cells, plan_effects
from robustcast_services.store import forecasts
from robustcast_services.store.database import Store
from robustcast_services.store.monitoring import issues, risk

_COLUMNS = (*risk.SCORED[1:], "informed", "replayed")
_FORECAST, _BOUNDS, _INFORMED, _REPLAYED = 0, slice(1, 5), 5, 6
_MOST_REMADE = 7


@dataclass
class Issued:
    """Puts the issued forecasts beside the rows that the monitor scores."""

    store: Store
    stream: StreamConfig
    grid: Grid
    resumed: bool = False
    """The stored rows were scored by this monitor, so a corrected one keeps its forecast."""
    unstored: pl.DataFrame = field(default_factory=pl.DataFrame)
    """The same for the rows that it has scored since."""
    remakes: int = _MOST_REMADE
    """For how many more issues the effect of their plans is worked out. It may cost a forecast."""

    def __call__(self, scored: Scored) -> Scored:
        log, name = scored.log, self.stream.name
        periods = np.arange(log.start, log.stop)
        values = np.full((len(_COLUMNS), *log.actual.shape), np.nan)
        values[_FORECAST], values[_REPLAYED] = log.forecast, not self.stream.columns.watch
        if log.bounds is not None:
            values[_BOUNDS] = log.bounds
        with self.store.read() as connection:
            first = None if self.stream.columns.watch else issues.first(connection, name)
            live = periods >= (self.grid.period_of(first.origin) if first else log.stop)
            values[:, :, live], values[_REPLAYED][:, live] = np.nan, 0
            for kept in self._kept(connection, scored):
                rows, places, found = cells(log, self.grid, kept, pl.col(_COLUMNS))
                # Earlier releases left no mark, and scored replays also after the first issue.
                fits = ~live[places] | (found[_REPLAYED] == 0)
                found[_REPLAYED] = np.fmin(found[_REPLAYED], values[_REPLAYED, rows, places])
                values[:, rows[fits], places[fits]] = found[:, fits]
            self._fill(connection, log, values, scored.rows & live & np.isnan(values[_FORECAST]))
        issued = replace(log, forecast=values[_FORECAST], bounds=values[_BOUNDS])
        return Scored(issued, scored.rows, values[_REPLAYED] > 0, values[_INFORMED])

    def _kept(self, connection: Connection, scored: Scored) -> list[pl.DataFrame]:
        """The rows that were scored before, over the span of `scored`. Later ones go last."""
        first, last = self.grid.times(_span(scored.log, scored.rows))
        frames = [self.unstored]
        if self.resumed:
            frames.insert(0, risk.scored_between(connection, self.stream.name, first, last))
        return [frame.drop_nulls("forecast") for frame in frames if frame.height]

    def _fill(
        self, connection: Connection, log: ForecastLog, values: Floats, wanted: Flags
    ) -> None:
        """Put the last issued forecast of each `wanted` cell into `values`, where there is one."""
        if not wanted.any():
            return
        span = self.grid.times(_span(log, wanted))
        for number in issues.reaching(connection, self.stream.name, *span):
            issue = forecasts.find(connection, self.stream.name, number)
            assert issue is not None
            reached = wanted & (np.arange(log.start, log.stop) >= self.grid.period_of(issue.origin))
            if not reached.any():
                continue
            frame = issues.rows(connection, issue, *self.grid.times(_span(log, reached)))
            rows, places, found = cells(log, self.grid, frame, pl.col(*risk.SCORED[1:], "mean"))
            new = wanted[rows, places]
            if not new.any():
                continue
            rows, places, found = rows[new], places[new], found[:, new]
            values[:_INFORMED, rows, places], wanted[rows, places] = found[:-1], False
            if self.remakes > 0:
                self.remakes -= 1
                means = np.full(log.actual.shape, np.nan)
                means[rows, places] = found[-1]
                effects = plan_effects(connection, self.stream, issue, log, means)
                values[_INFORMED, rows, places] = found[_FORECAST] + effects[rows, places]


def _span(log: ForecastLog, cells: Flags) -> Integers:
    """The first and the last period that has any of `cells`."""
    return np.asarray(log.start + np.flatnonzero(cells.any(axis=0))[[0, -1]])
