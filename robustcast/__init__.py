"""Forecasts that hold up when the world shifts."""

from importlib import import_module
from typing import Any

# Loaded on first use: scikit-learn and numba take longer to import than most commands to run.
_HOMES = {
    "AnchorRegression": "estimators.linear",
    "AnchorRegressionCV": "estimators.cross_validation",
    "Forecaster": "forecasting.forecaster",
    "InputError": "core.errors",
    "Moments": "core.moments",
    "RobustcastError": "core.errors",
    "icp": "estimators.causes",
}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'robustcast' has no attribute {name!r}")
    return getattr(import_module(f"robustcast.{_HOMES[name]}"), name)
