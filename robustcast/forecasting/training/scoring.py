"""Forward forecasts as a forecast log."""

import numpy as np

from robustcast._utils.arrays import Floats, Integers
from robustcast.forecasting.candidates.anchor.chain import CHOSEN, MEMORIES
from robustcast.forecasting.candidates.anchor.fits import Prediction
from robustcast.forecasting.log import ForecastLog


def forward_scores(prediction: Prediction, edges: Integers, gammas: Floats) -> ForecastLog:
    """From one forecast of each period of some blocks."""
    features, asks, fits = prediction.features, prediction.asks, prediction.fits
    panel, views = features.panel, len(prediction.designs)
    actual, point = panel.actual[asks.targets], prediction.published()
    # A short memory would soon absorb the very break that the monitor is there to find.
    shares = fits.weights[:, : views * MEMORIES].reshape(-1, views, MEMORIES).sum(axis=2) + 1e-6
    shares = (shares / shares.sum(axis=1, keepdims=True))[prediction.entries]
    members = prediction.unadapted(CHOSEN)[prediction.lasting : views * MEMORIES : MEMORIES]
    inputs = np.empty((len(panel.covariates), *actual.shape))
    for position, covariate in enumerate(panel.covariates):
        inputs[position] = covariate.values[asks.targets if covariate.known else asks.latest]
    return ForecastLog(
        series=panel.series,
        variables=tuple(covariate.name for covariate in panel.covariates),
        edges=edges,
        actual=actual.T,
        forecast=point.T,
        inputs=inputs.swapaxes(1, 2),
        labels={each.name: each.labels for each in panel.covariates if each.labels is not None},
        bounds=prediction.bounds(point).swapaxes(1, 2),
        unanchored=prediction.unanchored().T,
        steady=np.einsum("vrs,rv->sr", members, shares),
        planned=features.calendar.planned[asks.targets].T,
        faults=panel.faults[:, asks.targets].swapaxes(1, 2),
        gamma=gammas,
    )
