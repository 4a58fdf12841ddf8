"""Demand rates for series that are often zero.

As in TSB, every period updates the rate, so that it decays for an item that has stopped selling.
Several memories compete, which does the work of IMAPA's several levels of aggregation. Each rate
is multiplied by a seasonal index that is shrunk toward no season.
"""

from dataclasses import dataclass

import numpy as np

from robustcast._utils.arrays import Floats
from robustcast.forecasting.candidates.base import Candidate
from robustcast.forecasting.data.filters import decayed_mean, filled, profile, trailing_mean
from robustcast.forecasting.data.queries import Queries
from robustcast.forecasting.data.rhythm import Rhythm
from robustcast.forecasting.panel import Panel
from robustcast.forecasting.tuning import SPARSE


@dataclass
class DemandRates(Candidate):
    prior = 0.5

    @property
    def names(self) -> tuple[str, ...]:
        return "recent rate", "medium rate", "long rate"

    def reach(self, rhythm: Rhythm) -> float:
        return SPARSE.seasons * rhythm.per_season

    def forecast(self, panel: Panel, queries: Queries) -> Floats:
        rhythm, values = panel.rhythm, panel.scaled
        lives = np.array(SPARSE.half_lives[rhythm.pace]) * rhythm.per_block
        rates = np.array([decayed_mean(values, life)[queries.latest] for life in lives])
        earlier = rhythm.days_before(panel.periods, 1) if rhythm.intraday else panel.season_before
        level = trailing_mean(values, rhythm.per_block if rhythm.intraday else rhythm.per_season)
        hops = SPARSE.seasons if rhythm.has_weekdays else 8
        seen, usual, square = (
            filled(profile(part, earlier, queries, hops / 2, hops), 0)
            for part in (values + 0 * level, level + 0 * values, decayed_mean(values**2, lives[-1]))
        )
        # A Poisson count of n has the evidence of n events; a lumpy one, of n over its lot size.
        lot = np.divide(square, rates[-1], out=np.ones_like(square), where=rates[-1] > 0)
        prior = SPARSE.prior_events * np.maximum(lot - rates[-1], lot / 20) / hops + 1e-12
        return np.asarray(rates * (seen + prior) / (usual + prior))
