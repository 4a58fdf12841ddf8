"""Other people's forecasts, from columns of the data."""

from dataclasses import dataclass

import numpy as np

from robustcast._utils.arrays import Flags
from robustcast.forecasting.candidates.base import Candidate, Proposal
from robustcast.forecasting.data.faults import is_code
from robustcast.forecasting.data.queries import Queries
from robustcast.forecasting.data.rhythm import Rhythm
from robustcast.forecasting.panel import Panel


@dataclass
class External(Candidate):
    guest = forecasts_target = True

    columns: tuple[str, ...] = ()

    @property
    def names(self) -> tuple[str, ...]:
        return self.columns

    def reach(self, rhythm: Rhythm) -> float:
        return 0

    def forecast(self, panel: Panel, queries: Queries) -> Proposal:
        given = np.array([panel.external[name][queries.targets] for name in self.columns])
        wild = np.array([_is_wild(panel, name, queries) for name in self.columns])
        doubted = {name: 1.0 * cells for name, cells in zip(self.columns, wild, strict=True)}
        return Proposal(np.where(wild, np.nan, given), diagnostics=doubted)


def _is_wild(panel: Panel, name: str, queries: Queries) -> Flags:
    """(row, series): codes for "no value", and values far outside all that has been seen.

    That is beyond the range of the target by more than its size, unless covariates explain it.
    """
    given, lifted = panel.external[name][queries.targets], panel.restored
    high, low = (way * np.fmax.accumulate(way * panel.values)[queries.latest] for way in (1, -1))
    room = np.maximum(high - low, np.maximum(np.abs(high), np.abs(low)))
    high, low = lifted(high + room, queries), lifted(low, queries) - room
    is_known = (
        np.cumsum(np.isfinite(panel.values) & (panel.values != 0), axis=0)[queries.latest] >= 8
    )
    outside = (given > high) | (given < low)
    return np.asarray(np.where(is_known, outside, is_code(given) & (np.abs(given) >= 9999)))
