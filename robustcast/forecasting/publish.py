"""The one way out: cohorts' forecasts become the stream's, and its log holds the same numbers.

Overrides are the exception. The log, which the monitor judges the model by, never has them.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robustcast.forecasting.combine.distribution import BOUNDS, Distribution
from robustcast.forecasting.data.hierarchy import Hierarchy
from robustcast.forecasting.data.observations import Observations
from robustcast.forecasting.log import ForecastLog, join
from robustcast.forecasting.settings import ModelSettings
from robustcast.forecasting.totals.evidence import Evidence, Forward
from robustcast.forecasting.totals.overrides import Override, overridden
from robustcast.forecasting.totals.reconcile import reconciled, with_sums
from robustcast.forecasting.totals.succession import ended, replaced
from robustcast.forecasting.training.outputs import Outputs
from robustcast.forecasting.tuning import RECONCILING


def publish(
    parts: Sequence[Outputs],
    observations: Observations,
    settings: ModelSettings,
    evidence: Evidence | None = None,
    overrides: Sequence[Override] = (),
) -> Outputs:
    """The cohorts' outputs for the same periods, as one. Issued forecasts lose the gap's steps."""
    issued = watched = log = None
    if made := [each.issued for each in parts if each.issued]:
        issued = _whole(made, observations, settings, evidence, overrides)
        issued = issued.steps(issued.targets - issued.origins >= settings.gap)
    if made := [each.watched for each in parts if each.watched]:
        watched = _whole(made, observations, settings, evidence, ())
        log = replace(
            join([part.log for part in parts if part.log], watched.series),
            forecast=watched.mean.T,
            bounds=np.array([watched.quantile(level).T for level in BOUNDS.values()]),
        )
        log = _with_totals(log, observations.hierarchy) if observations.hierarchy.totals else log
    return Outputs(issued, watched, log)


def _whole(
    parts: list[Distribution],
    observations: Observations,
    settings: ModelSettings,
    evidence: Evidence | None,
    overrides: Sequence[Override],
) -> Distribution:
    """The members, and then every total."""
    made, hierarchy = Distribution.side_by_side(parts), observations.hierarchy
    if not hierarchy.totals:
        return overridden(made, hierarchy, overrides, settings.bounds)
    members = made.of([name for name in made.series if name not in hierarchy.totals])
    summing, forward = (
        hierarchy.summing(members.series),
        Forward.of(members, observations, settings),
    )
    learnt = (evidence or Evidence.none(hierarchy, made.grid)).at(members, hierarchy, summing)
    members = ended(members, replaced(members, observations))
    if len(members.series) < len(made.series) and learnt.weight.any():
        own = made.including(tuple(hierarchy.totals)).of(tuple(hierarchy.totals)).mean
        members = reconciled(members, forward, own, summing, learnt, settings.bounds)
    members = overridden(members, hierarchy, overrides, settings.bounds)
    return with_sums(members, hierarchy, summing, learnt)


def _with_totals(log: ForecastLog, hierarchy: Hierarchy) -> ForecastLog:
    """With the last series, which are the totals, as the sums of the others."""
    count = len(log.series) - len(hierarchy.totals)
    up = hierarchy.summing(log.series[:count]).up
    forecast, actual = log.forecast[:count].T, log.actual[:count].T
    size, missing = np.abs(forecast), np.isnan(actual)
    assert log.steady is not None and log.planned is not None and log.faults is not None
    # A few missing or faulty members stand in with their forecasts, and so add no error.
    missing |= (log.faults[0, :count] > 0).T
    whole = (up(1.0 * ~missing) > 0) & (up(size * missing) <= 0.1 * up(size))
    planned = up(size * log.planned[:count].T) > RECONCILING.most_unsettled * up(size)
    planned |= up(1.0 * ~log.planned[:count].T) == 0

    def with_sums(values: NDArray[Any], sums: NDArray[Any]) -> NDArray[Any]:
        return np.vstack([values[:count], sums.T])

    faults = log.faults.copy()
    faults[:, count:] = 0
    sums = np.where(whole, up(np.where(missing, forecast, actual)), np.nan)
    external = {
        name: with_sums(
            each, np.where(up(np.isnan(each[:count].T) * size) > 0, np.nan, up(each[:count].T))
        )
        for name, each in log.external.items()
    }
    return replace(
        log,
        actual=with_sums(log.actual, sums),
        steady=with_sums(log.steady, up(log.steady[:count].T) + 0 * log.forecast[count:].T),
        planned=with_sums(log.planned, planned),
        faults=faults,
        external=external,
        totals=tuple(hierarchy.totals),
    )
