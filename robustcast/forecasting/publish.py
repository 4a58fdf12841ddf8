"""The one way out: cohorts' forecasts become the stream's, and its log holds the same numbers."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from robustcast.forecasting.combine.distribution import BOUNDS, Distribution
from robustcast.forecasting.combine.reconcile import reconciled
from robustcast.forecasting.data.observations import Observations
from robustcast.forecasting.log import join
from robustcast.forecasting.settings import ModelSettings
from robustcast.forecasting.training.outputs import Outputs


def publish(
    parts: Sequence[Outputs], observations: Observations, settings: ModelSettings
) -> Outputs:
    """The cohorts' outputs for the same periods, as one. Issued forecasts lose the gap's steps."""

    def published(forecasts: list[Distribution | None]) -> Distribution | None:
        if not (made := [each for each in forecasts if each]):
            return None
        return reconciled(Distribution.side_by_side(made), observations.hierarchy, settings.bounds)

    issued, watched = (
        published([each.issued for each in parts]),
        published([each.watched for each in parts]),
    )
    if issued:
        issued = issued.steps(issued.targets - issued.origins >= settings.gap)
    if not watched:
        return Outputs(issued)
    log = replace(
        join([part.log for part in parts if part.log], watched.series),
        forecast=watched.mean.T,
        bounds=np.array([watched.quantile(level).T for level in BOUNDS.values()]),
        totals=tuple(observations.hierarchy.totals),
    )
    return Outputs(issued, watched, log)
