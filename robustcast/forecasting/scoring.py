"""Forward forecasts as the monitor's scores, and how batches of them are joined and cut."""

from collections.abc import Iterator
from dataclasses import fields, replace
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robustcast._utils.arrays import Floats, Integers
from robustcast.forecasting.candidates import CHOSEN, MEMORIES
from robustcast.forecasting.fits import Prediction
from robustcast.forecasting.history import to_power
from robustcast.forecasting.scores import Scores

_VALUES_PER_BATCH = 6_000_000


def forward_scores(prediction: Prediction, edges: Integers, gammas: Floats) -> Scores:
    """From one forecast of each period of some blocks."""
    features, asks, fits = prediction.features, prediction.asks, prediction.fits
    panel, design, views = features.panel, prediction.designs[0], len(prediction.designs)
    actual, point = panel.actual[asks.targets], prediction.published()
    # The monitor's scale stays put when the views change.
    power = 1.0 if features.version.signed else 0.5
    # A short memory would soon absorb the very break that the monitor is there to find.
    lasting = prediction.lasting
    shares = fits.weights[:, : views * MEMORIES].reshape(-1, views, MEMORIES).sum(axis=2) + 1e-6
    shares = (shares / shares.sum(axis=1, keepdims=True))[prediction.entries]
    members = prediction.unadapted(CHOSEN)[lasting : views * MEMORIES : MEMORIES]
    steady = np.einsum("vrs,rv->rs", members, shares)
    size = np.abs(steady) + (design.scale / 2) ** (1 / design.power)
    unit = size ** (1 - power) / power
    inputs = np.empty((len(panel.covariates), *actual.shape))
    for position, covariate in enumerate(panel.covariates):
        inputs[position] = covariate.values[asks.targets if covariate.known else asks.latest]
    categorical = [
        i for i, covariate in enumerate(panel.covariates) if covariate.labels is not None
    ]
    if categorical:
        mix = np.tile(np.eye(MEMORIES)[lasting], (len(fits.weights), 1))
        to_monitor = size ** (1 - design.power) / design.power / np.where(unit > 0, unit, 1)
        inputs[categorical] = prediction.effects(0, mix, categorical) * to_monitor
    return Scores(
        series=panel.series,
        variables=tuple(covariate.name for covariate in panel.covariates),
        categorical=tuple(panel.covariates[position].name for position in categorical),
        edges=edges,
        actual=actual.T,
        forecast=point.T,
        unanchored=prediction.unanchored().T,
        bounds=prediction.bounds(point).swapaxes(1, 2),
        steady=steady.T,
        residual=np.where(
            prediction.fallback, np.nan, to_power(actual, power) - to_power(steady, power)
        ).T,
        unit=unit.T,
        inputs=inputs.swapaxes(1, 2),
        planned=features.calendar.planned[asks.targets].T,
        faults=panel.faults[:, asks.targets].swapaxes(1, 2),
        gamma=gammas,
    )


def end_to_end(runs: list[Scores]) -> Scores:
    """Consecutive scores of the same series, as one."""
    arrays = [_cells(scores) | {"gamma": scores.gamma} for scores in runs]
    joined: dict[str, Any] = {
        name: np.concatenate([a[name] for a in arrays], -1) for name in arrays[0]
    }
    return replace(runs[0], edges=np.unique(np.concatenate([run.edges for run in runs])), **joined)


def side_by_side(cohorts: list[Scores], series: tuple[str, ...]) -> Scores:
    """Scores that end together, for all series in order. The oldest cohort's come first."""
    if cohorts[0].series == series:
        return cohorts[0]
    places = {name: place for place, name in enumerate(series)}
    joined: dict[str, Any] = {}
    for name, array in _cells(cohorts[0]).items():
        shape = (*array.shape[:-2], len(series), array.shape[-1])
        joined[name] = np.full(shape, np.nan if array.dtype.kind == "f" else 0, array.dtype)
    for scores in cohorts:
        rows = np.array([places[name] for name in scores.series])
        for name, array in _cells(scores).items():
            joined[name][..., rows, -array.shape[-1] :] = array
    return replace(cohorts[0], series=series, **joined)


def in_batches(scores: Scores) -> Iterator[Scores]:
    """The same scores in pieces that are small enough to store."""
    blocks = len(scores.gamma)
    count = min(
        blocks, 1 + sum(array.size for array in _cells(scores).values()) // _VALUES_PER_BATCH
    )
    for first, stop in pairwise(np.linspace(0, blocks, count + 1).astype(int)):
        periods = slice(*(scores.edges[[first, stop]] - scores.edges[0]))
        cells: dict[str, Any] = {
            name: array[..., periods] for name, array in _cells(scores).items()
        }
        yield replace(
            scores, edges=scores.edges[first : stop + 1], gamma=scores.gamma[first:stop], **cells
        )


def _cells(scores: Scores) -> dict[str, NDArray[Any]]:
    """The arrays that end in (series, period)."""
    values = {part.name: getattr(scores, part.name) for part in fields(scores)}
    return {name: value for name, value in values.items() if getattr(value, "ndim", 0) > 1}
