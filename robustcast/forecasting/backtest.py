"""The training loop run over the past, forecasting from each origin with what was known there."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from robustcast.core.arrays import Integers
from robustcast.forecasting.fits import Prediction
from robustcast.forecasting.model import forecast_frame, from_origins
from robustcast.forecasting.scoring import Stride


def forecasts_within(stride: Stride, origins: Integers) -> Iterator[pl.DataFrame]:
    features, horizon = stride.prediction.features, stride.lesson.asks.horizon
    inside = origins[(origins >= stride.edges[0]) & (origins < stride.edges[-1])]
    if len(inside):
        asks = from_origins(inside - features.panel.start, horizon)
        prediction = Prediction(features, asks, features.designs(asks), stride.prediction.fits)
        yield forecast_frame(prediction, actual=features.panel.actual[asks.targets], unanchored=prediction.unanchored())
