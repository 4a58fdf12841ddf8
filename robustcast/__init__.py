"""Forecasts that hold up when the world shifts."""

from importlib import import_module
from typing import TYPE_CHECKING

# Loaded on first use: scikit-learn and numba take longer to import than most commands to run.
_HOMES = {
    "AnchorBoosting": "estimators.boosting",
    "AnchorForest": "estimators.forest",
    "AnchorRegression": "estimators.linear",
    "AnchorRegressionCV": "estimators.cross_validation",
    "Backtest": "forecasting.evaluation.summary",
    "Blocks": "forecasting.data.queries",
    "Candidate": "forecasting.candidates.base",
    "Columns": "tables.columns",
    "Distribution": "forecasting.combine.distribution",
    "ForecastLog": "forecasting.log",
    "Forecaster": "forecasting.forecaster",
    "GroupedMoments": "core.moments",
    "ICPResult": "core.icp.result",
    "InputError": "_utils.errors",
    "ModelSettings": "forecasting.settings",
    "Moments": "core.moments",
    "Monitor": "monitoring.monitor",
    "MonitorSettings": "monitoring.settings",
    "Panel": "forecasting.panel",
    "Proposal": "forecasting.candidates.base",
    "Queries": "forecasting.data.queries",
    "RobustcastError": "_utils.errors",
    "Span": "forecasting.settings",
    "Summary": "estimators.summaries",
    "Timeline": "forecasting.training.timeline",
    "backtest_with_alerts": "monitoring.history",
    "gamma_for_quantile": "core.anchor",
    "hidden_icp": "estimators.causes",
    "icp": "estimators.causes",
    "icp_from_moments": "core.icp.from_moments",
    "read_frame": "tables.read",
    "read_table": "tables.read",
    "sequential_icp": "estimators.causes",
    "summarise": "estimators.summaries",
    "write_report": "forecasting.report",
}

if TYPE_CHECKING:
    from robustcast._utils.errors import InputError as InputError
    from robustcast._utils.errors import RobustcastError as RobustcastError
    from robustcast.core.anchor import gamma_for_quantile as gamma_for_quantile
    from robustcast.core.icp.from_moments import icp_from_moments as icp_from_moments
    from robustcast.core.icp.result import ICPResult as ICPResult
    from robustcast.core.moments import GroupedMoments as GroupedMoments
    from robustcast.core.moments import Moments as Moments
    from robustcast.estimators.boosting import AnchorBoosting as AnchorBoosting
    from robustcast.estimators.causes import hidden_icp as hidden_icp
    from robustcast.estimators.causes import icp as icp
    from robustcast.estimators.causes import sequential_icp as sequential_icp
    from robustcast.estimators.cross_validation import AnchorRegressionCV as AnchorRegressionCV
    from robustcast.estimators.forest import AnchorForest as AnchorForest
    from robustcast.estimators.linear import AnchorRegression as AnchorRegression
    from robustcast.estimators.summaries import Summary as Summary
    from robustcast.estimators.summaries import summarise as summarise
    from robustcast.forecasting.candidates.base import Candidate as Candidate
    from robustcast.forecasting.candidates.base import Proposal as Proposal
    from robustcast.forecasting.combine.distribution import Distribution as Distribution
    from robustcast.forecasting.data.queries import Blocks as Blocks
    from robustcast.forecasting.data.queries import Queries as Queries
    from robustcast.forecasting.evaluation.summary import Backtest as Backtest
    from robustcast.forecasting.forecaster import Forecaster as Forecaster
    from robustcast.forecasting.log import ForecastLog as ForecastLog
    from robustcast.forecasting.panel import Panel as Panel
    from robustcast.forecasting.report import write_report as write_report
    from robustcast.forecasting.settings import ModelSettings as ModelSettings
    from robustcast.forecasting.settings import Span as Span
    from robustcast.forecasting.training.timeline import Timeline as Timeline
    from robustcast.monitoring.history import backtest_with_alerts as backtest_with_alerts
    from robustcast.monitoring.monitor import Monitor as Monitor
    from robustcast.monitoring.settings import MonitorSettings as MonitorSettings
    from robustcast.tables.columns import Columns as Columns
    from robustcast.tables.read import read_frame as read_frame
    from robustcast.tables.read import read_table as read_table
else:
    __all__ = list(_HOMES)

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'robustcast' has no attribute {name!r}")
        return getattr(import_module(f"robustcast.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return [*globals(), *_HOMES]
