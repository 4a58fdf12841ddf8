"""A backtest with the monitor watching: the alerts that history would have raised."""

from dataclasses import replace
from datetime import date
from typing import Any

from robustcast.forecasting.data.rhythm import Rhythm
from robustcast.forecasting.evaluation.backtest import Progress
from robustcast.forecasting.evaluation.summary import Backtest
from robustcast.forecasting.forecaster import Forecaster
from robustcast.forecasting.log import ForecastLog
from robustcast.monitoring.monitor import Monitor
from robustcast.monitoring.report import Incident
from robustcast.monitoring.settings import MonitorSettings
from robustcast.tables.table import Table


def backtest_with_alerts(
    forecaster: Forecaster,
    data: Any = None,
    *,
    start: str | date,
    step: int | None = None,
    monitor: MonitorSettings | None = None,
    progress: Progress | None = None,
) -> Backtest:
    """`forecaster.backtest`, with the incidents opened from `start` on as its `alerts`.

    The monitor watches as it would have live: the history before `start` is its reference.
    """
    settings = monitor or MonitorSettings()
    watching: list[Monitor] = []
    incidents: dict[str, Incident] = {}

    def watch(table: Table, log: ForecastLog) -> None:
        if not watching:
            watching.append(Monitor(table.grid, settings, target=table.columns.target))
        log = log.watching(table.columns.watch) if table.columns.watch else log
        incidents.update((found.key, found) for found in watching[0].update(log).incidents)

    result = forecaster.backtest(data, start=start, step=step, watcher=watch, progress=progress)
    rhythm = Rhythm(result.grid)
    first = rhythm.block(result.grid.period_of(result.start))
    raised = [
        incident.as_dict()
        for incident in sorted(incidents.values(), key=lambda incident: incident.opened)
        if rhythm.block(result.grid.period_of(incident.opened)) >= first
    ]
    return replace(result, alerts=tuple(raised))
