"""Forecasts that need no model. They have no weight until they have earned it."""

from dataclasses import dataclass

import numpy as np

from robustcast._utils.arrays import Floats
from robustcast.forecasting.candidates.base import Candidate
from robustcast.forecasting.data.filters import filled, profile, trailing_mean
from robustcast.forecasting.data.queries import Queries
from robustcast.forecasting.data.rhythm import Rhythm
from robustcast.forecasting.panel import Panel


@dataclass
class Naive(Candidate):
    prior = 0

    @property
    def names(self) -> tuple[str, ...]:
        return "last value", "last season", "last season, with growth"

    def reach(self, rhythm: Rhythm) -> float:
        return 3 * rhythm.per_season

    def forecast(self, panel: Panel, queries: Queries) -> Floats:
        rhythm, scaled = panel.rhythm, panel.scaled
        last = np.take_along_axis(panel.values, panel.last_value_at[queries.latest], axis=0)
        season = profile(scaled, panel.season_before, queries, 0.01, 3)
        if rhythm.intraday:
            day_before = rhythm.days_before(panel.periods, 1)
            season = filled(season, profile(scaled, day_before, queries, 1, 1))
        growth = trailing_mean(scaled - scaled[panel.season_before], rhythm.per_season)
        ahead = np.ceil(queries.steps[:, None] / rhythm.per_season)
        grown = season + filled(growth[queries.latest], 0) * ahead
        return np.array([last, panel.unscaled(season), panel.unscaled(grown)])
