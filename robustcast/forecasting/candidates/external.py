"""Other people's forecasts, from columns of the data."""

from dataclasses import dataclass

import numpy as np

from robustcast._utils.arrays import Floats
from robustcast.forecasting.candidates.base import Candidate
from robustcast.forecasting.data.adjusted import Panel
from robustcast.forecasting.data.queries import Queries


@dataclass
class External(Candidate):
    guest = True

    columns: tuple[str, ...] = ()

    @property
    def names(self) -> tuple[str, ...]:
        return self.columns

    def forecast(self, panel: Panel, queries: Queries) -> Floats:
        factors = panel.factors[queries.targets]
        factors = np.where(factors > 0, factors, np.nan)
        return np.array([panel.external[name][queries.targets] / factors for name in self.columns])
