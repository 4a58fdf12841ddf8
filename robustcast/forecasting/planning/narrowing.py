"""A model for a few of its series, so that their forecast does not cost that of their cohorts."""

from collections.abc import Collection
from dataclasses import fields, is_dataclass, replace
from typing import Any

import numpy as np

from robustcast._utils.arrays import Integers
from robustcast.forecasting.candidates.anchor.regression import Regression
from robustcast.forecasting.candidates.autoregression import Autoregression
from robustcast.forecasting.cold_start.blending import established
from robustcast.forecasting.combine.calibration import Calibration
from robustcast.forecasting.combine.combiner import Combiner
from robustcast.forecasting.combine.counts import CountCalibration
from robustcast.forecasting.combine.stack import Stack
from robustcast.forecasting.data.calendar.effects import Effect
from robustcast.forecasting.data.observations import Observations
from robustcast.forecasting.features.design import FeatureVersion
from robustcast.forecasting.model import Model
from robustcast.forecasting.training.cohort import Cohort
from robustcast.forecasting.training.timeline import Timeline
from robustcast.tables.table import Table

_BY_SERIES: dict[tuple[type, str], int] = {
    (FeatureVersion, "scales"): 0,
    (Regression, "changes"): 0,
    (Autoregression, "fits"): 1,
    (Combiner, "weights"): 1,
    (Stack, "gains"): 0,
    (Calibration, "ratios"): 0,
    (CountCalibration, "ratios"): 0,
    (CountCalibration, "orders"): 0,
}
"""The fields whose last axis is the cohort's series, after so many entries that all share."""


def may_stand_alone(model: Model, series: Collection[str]) -> bool:
    """What the model can tell of `stands_alone` before any data is loaded."""
    joined = model.columns.hierarchy or model.settings.pretrained or model.settings.candidates
    return not joined and {*series} <= {*model.series}


def stands_alone(model: Model, table: Table, origin: int, series: Collection[str]) -> bool:
    """Whether the forecasts of these series read no other's data. The table needs only their rows.

    One that is young, late or unseen does not, since its cold start learns from the others.
    """
    return may_stand_alone(model, series) and (
        {*series} <= established(Observations(table), origin, model.settings)
    )


def narrowed(model: Model, series: Collection[str]) -> Model:
    """It forecasts these series as the whole model does, provided that they stand alone."""
    wanted = {*series}
    cohorts = [_cohort(each, wanted) for each in model.cohorts if wanted & {*each.series}]
    # The cohorts keep these. The model's own copy would report the other series as missing.
    settings = replace(model.settings, countries={}, events=(), exclude=())
    return replace(model, cohorts=cohorts, settings=settings)


def _cohort(cohort: Cohort, wanted: set[str]) -> Cohort:
    # Only a small cohort gives each series a regression of its own, and it is quick as it is.
    if cohort.ensemble.regression.coefs.values.shape[1] > 1:
        return cohort
    places = np.flatnonzero([name in wanted for name in cohort.series])
    return replace(
        cohort,
        series=tuple(cohort.series[place] for place in places),
        adjustments=_kept(cohort.adjustments, places),
        ensemble=_kept(cohort.ensemble, places),
    )


def _kept(state: Any, places: Integers) -> Any:
    """A copy of nested state with only the series at `places`, which are in rising order."""
    if isinstance(state, Effect):
        shared, own = state.series < 0, np.isin(state.series, places)
        series = np.where(shared, state.series, np.searchsorted(places, state.series))
        rows = shared | own
        return replace(
            state, keys=state.keys[rows], series=series[rows], factors=state.factors[rows]
        )
    if type(state) in (list, tuple):
        return type(state)(_kept(item, places) for item in state)
    if not is_dataclass(state) or isinstance(state, type):
        return state
    parts = {}
    for name in (field.name for field in fields(state) if field.init):
        value, first = getattr(state, name), _BY_SERIES.get((type(state), name))
        parts[name] = _kept(value, places) if first is None else _columns(value, places, first)
    return replace(state, **parts)


def _columns(values: Any, places: Integers, first: int) -> Any:
    if isinstance(values, Timeline):
        return replace(values, values=_columns(values.values, places, first))
    columns = np.append(np.arange(first), first + places)
    # Series that joined last may have no state yet.
    return np.ascontiguousarray(values[..., columns[columns < values.shape[-1]]])
