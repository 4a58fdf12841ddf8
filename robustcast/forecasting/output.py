"""Predictions as the tables and notes that users read."""

from collections import defaultdict
from typing import Any

import numpy as np
import polars as pl

from robustcast._utils.arrays import Floats
from robustcast.forecasting.candidates.anchor.chain import MEMORIES
from robustcast.forecasting.candidates.anchor.fits import Prediction
from robustcast.forecasting.combine.calibration import BOUNDS
from robustcast.forecasting.features.history import to_power
from robustcast.tables.io.raw import listed

LABELS = ("anchor", "anchor-without-covariates", "fallback")
_FEW_SCORES = 20
_NAMES_SHOWN = 5


def forecast_frame(prediction: Prediction, **more: Floats) -> pl.DataFrame:
    """The forecast table, and any further columns."""
    point = prediction.published()
    bounds = dict(zip(BOUNDS, prediction.bounds(point), strict=True))
    labels = np.where(prediction.fallback, LABELS.index("fallback"), prediction.blind)
    frame = _by_series(prediction, {"forecast": point, **bounds, "model": labels, **more})
    return frame.with_columns(model=pl.Series(LABELS).gather(frame["model"]))


def hindcast_frame(prediction: Prediction) -> pl.DataFrame:
    actual = prediction.features.panel.actual[prediction.asks.targets]
    return forecast_frame(prediction, actual=actual, unanchored=prediction.unanchored())


def shares_frame(prediction: Prediction) -> pl.DataFrame:
    point, covariates = prediction.published(), prediction.features.panel.covariates
    shares = np.zeros((len(covariates), *point.shape))
    adaptations, variables = prediction.adaptations() * ~prediction.blind, range(len(covariates))
    shares[: len(adaptations) - 1], adapted = adaptations[1:], adaptations.any(axis=0)
    for view, design in enumerate(prediction.designs):
        weights = prediction.fits.weights[:, view * MEMORIES : (view + 1) * MEMORIES]
        effects, power = prediction.effects(view, weights, variables), design.power
        if adapted.any():
            lasting = np.eye(MEMORIES)[prediction.lasting] * weights.sum(axis=1, keepdims=True)
            effects = np.where(adapted, prediction.effects(view, lasting, variables), effects)
        # The way back from the power scale is taken as straight, with its slope at halfway.
        halfway = to_power(point, power) - effects.sum(axis=0) / (2 * weights.sum() or 1)
        shares += effects * np.abs(halfway) ** (1 / power - 1) / power
    named = {f"share_{c.name}": share for c, share in zip(covariates, shares, strict=True)}
    return _by_series(
        prediction, {"forecast": point, "history": point - shares.sum(axis=0), **named}
    )


def caveats(prediction: Prediction) -> list[tuple[str, str]]:
    """Pairs of what should be said and the series that it concerns."""
    panel, blind = prediction.features.panel, prediction.blind
    forecast = np.isfinite(prediction.published())
    found = {
        "there is no recent history, so there is no forecast.": ~forecast,
        "the history is too short or does not vary, so this is a simple fallback forecast.": (
            prediction.fallback & forecast
        ),
        "where the known covariates have no future values, a model that needs none was used. "
        "Give them as rows with an empty target, or as a table of future values.": blind & forecast,
    }
    for covariate in panel.covariates:
        if covariate.known:
            absent = np.isnan(covariate.values[prediction.asks.targets]) & ~blind & forecast
            found[f"where {covariate.name!r} has no future value, a usual one stands in."] = absent
    return [
        (text, panel.series[series])
        for text, cells in found.items()
        for series in np.flatnonzero(cells.any(axis=0))
    ]


def notes(found: list[tuple[str, str]], blocks_scored: int) -> tuple[str, ...]:
    concerned = defaultdict(list)
    for text, name in found:
        concerned[text].append(name)
    lines = [f"{listed(names, _NAMES_SHOWN)}: {text}" for text, names in concerned.items()]
    if blocks_scored < _FEW_SCORES:
        lines.append(f"Only {blocks_scored} blocks have been scored, so the intervals are rough.")
    return tuple(lines)


def _by_series(prediction: Prediction, values: dict[str, Any]) -> pl.DataFrame:
    """(row, series) arrays as a long frame. A series with no recent history has no rows."""
    panel, asks = prediction.features.panel, prediction.asks
    series, rows = np.nonzero(np.isfinite(values["forecast"].T))
    keys = {
        "series": pl.Series(panel.series, dtype=pl.String).gather(series),
        "origin": panel.rhythm.grid.times(asks.origins + panel.start).gather(rows),
        "time": panel.rhythm.grid.times(asks.targets + panel.start).gather(rows),
        "step": asks.steps[rows],
    }
    columns = {
        name: pl.Series(array[rows, series], nan_to_null=True) for name, array in values.items()
    }
    return pl.DataFrame(keys | columns)
