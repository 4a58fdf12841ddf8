"""A model version: everything that a forecast needs but the data. It never changes."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from robustcast.core.arrays import Floats, Integers
from robustcast.core.errors import InputError
from robustcast.forecasting.features import Features, FeatureVersion, reach
from robustcast.forecasting.fits import Fits, Prediction
from robustcast.forecasting.history import to_power
from robustcast.forecasting.intervals import BOUNDS
from robustcast.forecasting.panel import Panel, Rows
from robustcast.forecasting.rhythm import Rhythm
from robustcast.forecasting.settings import ModelSettings
from robustcast.forecasting.terms import Asks
from robustcast.tables.grid import Grid
from robustcast.tables.table import Table

LABELS = ("anchor", "anchor-without-covariates", "fallback")
_FEW_SCORES = 20


@dataclass(frozen=True)
class Forecast:
    frame: pl.DataFrame
    notes: tuple[str, ...]


@dataclass(frozen=True)
class Choices:
    """What forward scores chose, and the evidence."""

    gamma: float
    why: str
    gamma_curve: tuple[dict[str, float], ...]
    members: tuple[str, ...]
    dropped: tuple[str, ...]
    blocks_scored: int


@dataclass(frozen=True)
class Model:
    grid: Grid
    horizon: int
    settings: ModelSettings
    series: tuple[str, ...]
    cutoff: int
    """The first period that it has not learnt."""
    version: FeatureVersion | None
    """None before there is a whole block to learn from: it then gives a simple forecast."""
    fits: Fits
    choices: Choices

    @property
    def gamma(self) -> float:
        return self.choices.gamma

    def reads_from(self, origin: int) -> int:
        """The earliest period that a forecast from this origin depends on."""
        return origin - reach(Rhythm(self.grid), self.settings)

    def forecast(self, table: Table | Rows, origin: int | None = None) -> Forecast:
        """Forecast every series. Known covariates come from the table's rows from the origin on."""
        prediction = self._predict(table, origin)
        frame = forecast_frame(prediction)
        return Forecast(frame, self._notes(prediction, frame))

    def shares(self, table: Table | Rows, origin: int | None = None) -> pl.DataFrame:
        """Each forecast as a sum, in the user's units: `history`, and one part for each covariate."""
        prediction = self._predict(table, origin)
        point, panel = prediction.published(), prediction.features.panel
        weights = prediction.fits.weights[:, :-1].reshape(1, len(prediction.designs), -1)
        parts = np.zeros((len(panel.covariates), *point.shape))
        for view, design in enumerate(prediction.designs):
            power = design.power
            # The slope of the way back from the power scale, halfway along all effects together.
            whole = weights[:, view].sum()
            effects = prediction.effects(view, weights[:, view])
            halfway = to_power(point, power) - effects.sum(axis=0) / (2 * whole or 1)
            parts += effects * np.abs(halfway) ** (1 / power - 1) / power
        named = {covariate.name: part for covariate, part in zip(panel.covariates, parts, strict=True)}
        named = {f"share_{name}": part for name, part in named.items()}
        values = {"forecast": point, "history": point - parts.sum(axis=0), **named}
        return by_series(panel, prediction.asks, values).filter(pl.col("forecast").is_not_null())

    def explain(self) -> dict[str, Any]:
        """The choices in force, ready for JSON."""
        choices = self.choices
        return {
            "gamma": choices.gamma,
            "why": choices.why,
            "gamma_curve": list(choices.gamma_curve),
            "weights": dict(zip(choices.members, self.fits.weights[-1].tolist(), strict=True)),
            "dropped": list(choices.dropped),
            "blocks_scored": choices.blocks_scored,
        }

    def _predict(self, table: Table | Rows, origin: int | None) -> Prediction:
        rows = table if isinstance(table, Rows) else Rows(table)
        if rows.table.grid != self.grid:
            raise InputError(
                f"The model is for {self.grid.name} data on another grid than this "
                f"{rows.table.grid.name} table's. Give data like its history, or fit a new model."
            )
        origin = rows.require_end() if origin is None else origin
        series = (*self.series, *rows.newcomers(set(self.series), origin))
        if not series:
            raise InputError(f"There is no target before {self.grid.time(origin)}. Give history.")
        panel = Panel.cut(rows, series, self.reads_from(origin), origin + self.horizon, self.settings)
        asks = from_origins(np.array([origin - panel.start]), self.horizon)
        version, fits = self.version, self.fits
        if version is None:
            version = Features.frozen(panel, asks.take(slice(0)), self.settings).version
            shape = (1, len(version.views), 1, 3, 3, len(version.groups) + 1)
            weights = np.eye(3 * len(version.views) + 1)[-1:]
            fits = Fits(fits.starts, np.zeros(shape), weights, fits.offsets)
        features = Features(panel, version, self.settings)
        return Prediction(features, asks, features.designs(asks), fits)

    def _notes(self, prediction: Prediction, frame: pl.DataFrame) -> tuple[str, ...]:
        panel, notes = prediction.features.panel, []
        series = np.array(panel.series)
        forecast = np.isin(series, frame["series"].unique().to_numpy())
        for covariate in panel.covariates:
            absent = np.isnan(covariate.values[prediction.asks.targets]) & ~prediction.blind
            if covariate.known and (absent & forecast).any():
                notes.append(f"Some future values of {covariate.name!r} are absent; usual ones stand in.")
        for cells, text in (
            (
                prediction.blind & forecast,
                "future values of the known covariates are absent, so a model that needs none was "
                "used. Give them with --future, or as rows with an empty target.",
            ),
            (
                prediction.fallback & forecast,
                "the history is too short or does not vary, so this is a simple fallback forecast.",
            ),
            (~forecast[None], "there is no recent history, so there is no forecast."),
        ):
            if names := series[cells.any(axis=0)].tolist():
                more = f" and {len(names) - 5} more" if len(names) > 5 else ""
                notes.append(f"{', '.join(names[:5])}{more}: {text}")
        if self.choices.blocks_scored < _FEW_SCORES:
            notes.append(
                f"Only {self.choices.blocks_scored} blocks have been scored, so the intervals are rough."
            )
        return tuple(notes)


def from_origins(origins: Integers, horizon: int) -> Asks:
    """Every step from each origin."""
    targets = origins[:, None] + np.arange(horizon)
    return Asks(targets.ravel(), np.repeat(origins, horizon), horizon)


def by_series(panel: Panel, asks: Asks, values: dict[str, Any]) -> pl.DataFrame:
    """(row, series) arrays as a long frame, with the keys of a forecast table."""
    grid, count = panel.rhythm.grid, len(panel.series)
    rows = np.tile(np.arange(len(asks.targets)), count)
    keys = {
        "series": pl.Series(panel.series, dtype=pl.String).gather(
            np.repeat(np.arange(count), len(asks.targets))
        ),
        "origin": grid.times(asks.origins + panel.start).gather(rows),
        "time": grid.times(asks.targets + panel.start).gather(rows),
        "step": asks.steps[rows],
    }
    columns = {name: pl.Series(array.T.ravel(), nan_to_null=True) for name, array in values.items()}
    return pl.DataFrame(keys | columns).sort("series", maintain_order=True)


def forecast_frame(prediction: Prediction, **more: Floats) -> pl.DataFrame:
    """The forecast table, and any further columns. A series with no recent history has no rows."""
    point = prediction.published()
    labels = np.where(prediction.fallback, 2, prediction.blind)
    bounds = dict(zip(BOUNDS, prediction.bounds(point), strict=True))
    values = {"forecast": point, **bounds, "model": labels, **more}
    frame = by_series(prediction.features.panel, prediction.asks, values)
    frame = frame.with_columns(model=pl.Series(LABELS).gather(frame["model"]))
    return frame.filter(pl.col("forecast").is_not_null())
