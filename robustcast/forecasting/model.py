"""A model version: everything that a forecast needs but the data. It never changes."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import polars as pl

from robustcast._utils.errors import InputError
from robustcast._utils.tasks import run_each
from robustcast.forecasting.candidates.anchor.fits import Fits, Prediction
from robustcast.forecasting.data.panel import Panel, Rows
from robustcast.forecasting.data.rhythm import Rhythm
from robustcast.forecasting.features.design import Features, FeatureVersion, reach
from robustcast.forecasting.features.terms import Asks, from_origins
from robustcast.forecasting.output import (
    caveats,
    forecast_frame,
    hindcast_frame,
    notes,
    shares_frame,
)
from robustcast.forecasting.settings import ModelSettings
from robustcast.tables.grid import Grid
from robustcast.tables.table import Table

Result = TypeVar("Result")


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
    variables: tuple[str, ...]
    dropped: tuple[str, ...]
    blocks_scored: int


@dataclass(frozen=True)
class CohortModel:
    series: tuple[str, ...]
    version: FeatureVersion | None
    """None before there is a whole block to learn from: it then gives a simple forecast."""
    fits: Fits
    choices: Choices

    def breaks(self) -> Iterator[dict[str, Any]]:
        """Changes being followed: for each standard deviation of a variable, or else of level."""
        changes = self.fits.changes[-1]
        for variable, series in np.argwhere(changes).tolist():
            name, change = (
                (None, *self.choices.variables)[variable],
                float(changes[variable, series]),
            )
            yield {"series": self.series[series], "variable": name, "change": change}

    def predict(self, panel: Panel, asks: Asks, settings: ModelSettings) -> Prediction:
        version, fits = self.version, self.fits
        if version is None:
            version = Features.frozen(panel, asks.take(slice(0)), (1.0,), settings).version
            fits = fits.blank(len(version.views), len(version.groups) + 1)
        features = Features(panel, version, settings)
        return Prediction(features, asks, features.designs(asks), fits)


@dataclass(frozen=True)
class Model:
    grid: Grid
    horizon: int
    settings: ModelSettings
    cutoff: int
    """The first period that it has not learnt."""
    cohorts: tuple[CohortModel, ...]
    """The first is the oldest. It also serves any series that training never saw."""

    @property
    def gamma(self) -> float:
        return self.cohorts[0].choices.gamma

    @property
    def series(self) -> tuple[str, ...]:
        return tuple(name for cohort in self.cohorts for name in cohort.series)

    def reads_from(self, origin: int) -> int:
        """The earliest period that a forecast from this origin depends on."""
        return origin - reach(Rhythm(self.grid), self.settings)

    def forecast(self, table: Table | Rows, origin: int | None = None) -> Forecast:
        """Forecast every series. Known covariates come from the table's rows from the origin on."""
        parts = self._each(table, origin, lambda made: (forecast_frame(made), caveats(made)))
        frame = pl.concat(frame for frame, _ in parts).sort("series", maintain_order=True)
        blocks = self.cohorts[0].choices.blocks_scored
        found = [caveat for _, found in parts for caveat in found]
        unknown = sorted(self.settings.named_series - {*self.series, *frame["series"].unique()})
        found += [("the settings name a series that the data lacks.", name) for name in unknown]
        return Forecast(frame, notes(found, blocks))

    def hindcast(self, table: Table | Rows, origin: int) -> pl.DataFrame:
        """The forecast table, with `actual` and `unanchored`."""
        return pl.concat(self._each(table, origin, hindcast_frame))

    def shares(self, table: Table | Rows, origin: int | None = None) -> pl.DataFrame:
        """Each forecast as a sum, in the user's units: `history`, and each covariate's share."""
        return pl.concat(self._each(table, origin, shares_frame)).sort(
            "series", maintain_order=True
        )

    def explain(self) -> dict[str, Any]:
        """The choices in force in the oldest cohort and all confirmed breaks, ready for JSON."""
        choices, weights = self.cohorts[0].choices, self.cohorts[0].fits.weights[-1].tolist()
        return {
            "gamma": choices.gamma,
            "why": choices.why,
            "gamma_curve": list(choices.gamma_curve),
            "weights": dict(zip(choices.members, weights, strict=True)),
            "dropped": list(choices.dropped),
            "breaks": [found for cohort in self.cohorts for found in cohort.breaks()],
            "blocks_scored": choices.blocks_scored,
        }

    def _each(
        self, table: Table | Rows, origin: int | None, finish: Callable[[Prediction], Result]
    ) -> list[Result]:
        rows = table if isinstance(table, Rows) else Rows(table)
        if rows.table.grid != self.grid:
            raise InputError(
                f"The model is for {self.grid.name} data on another grid than this "
                f"{rows.table.grid.name} table's. Give data like its history, or fit a new model."
            )
        origin = rows.require_end() if origin is None else origin
        begun = rows.newcomers((), origin)
        if not begun:
            raise InputError(f"There is no target before {self.grid.time(origin)}. Give history.")
        periods, start = range(origin, origin + self.horizon), self.reads_from(origin)
        known = set(self.series)
        unseen = tuple(name for name in begun if name not in known)

        def one(cohort: CohortModel) -> Result | None:
            series = cohort.series + (unseen if cohort is self.cohorts[0] else ())
            if begun.keys().isdisjoint(series):
                return None
            part = rows.part(series, start, periods.stop)
            panel = Panel.cut(part, series, periods, origin - start, self.settings)
            asks = from_origins(np.array([origin - panel.start]), self.horizon)
            return finish(cohort.predict(panel, asks, self.settings))

        return [result for result in run_each(one, self.cohorts) if result is not None]
