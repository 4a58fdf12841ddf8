"""Forecasts that hold both readings of a run: that it ends, and that it goes on."""

from dataclasses import dataclass

import numpy as np

from robustcast._utils.arrays import Flags, Floats
from robustcast.forecasting.combine.distribution import LEVELS, normal_scores
from robustcast.forecasting.data.filters import last_set
from robustcast.forecasting.data.panel import RawPanel
from robustcast.forecasting.data.queries import Queries
from robustcast.forecasting.regimes.filter import Regimes, State
from robustcast.forecasting.tuning import REGIMES

_SCORES = np.linspace(-3.9, 3.9, 157)
_CERTAIN = 0.995


@dataclass(frozen=True)
class Runs:
    """The runs under way at each row's origin. Arrays are (row, series)."""

    chances: Floats
    """That `others` applies at the row's target: a run is still under way, or a step has ended."""
    states: np.ndarray
    others: Floats

    @classmethod
    def at(cls, regimes: Regimes, raw: RawPanel, queries: Queries) -> "Runs":
        states, others = regimes.states[queries.latest], regimes.others[queries.latest]
        lengths = regimes.lengths[queries.latest].astype(float)
        if not states.any() and not lengths.any():
            return cls(np.zeros(states.shape), states, others)
        lasting = regimes.lasting[queries.latest].astype(float)
        ahead = queries.targets[:, None] - last_set(np.isfinite(raw.target))[queries.latest]
        # A closure or a dip that will end may still last a while. A stuck value is no truth.
        is_dip = np.where(states == State.HELD, others == 0, others < 1)
        is_real = (states == State.ORDINARY) | (is_dip & (lengths >= raw.rhythm.per_block))
        goes_on = is_real * (lengths / (lengths + ahead)) ** REGIMES.tail
        chances = lasting + (1 - lasting) * goes_on
        chances = np.where(states == State.ORDINARY, (1 - chances) * (lengths > 0), chances)
        reopens = (states == State.HELD) & (others == 0) & _reopened(raw, queries)
        chances = np.where(reopens, np.minimum(chances, REGIMES.stays_closed), chances)
        return cls(np.where(chances > _CERTAIN, 1, chances), states, others)

    def mixed(self, knots: Floats, *, signed: bool) -> Floats:
        """(level, row, series) quantiles, from those that hold if `others` does not apply."""
        held = (self.states == State.HELD) | (self.states == State.NOT_OPEN)
        knots = np.where((self.chances == 1) & held, self.others, knots)
        cells = (self.chances > 0) & ~((self.chances == 1) & held) & np.isfinite(knots[0])
        if not cells.any():
            return knots
        places = np.interp(_SCORES, normal_scores(LEVELS), range(len(LEVELS)))
        lower = np.minimum(places.astype(np.int64), len(LEVELS) - 2)
        own, other = knots[:, cells].T, self.others[cells, None]
        own = own[:, lower] + (places - lower) * (own[:, lower + 1] - own[:, lower])
        values = np.hstack(
            [own, np.where(held[cells, None], other, own + other if signed else own * other)]
        )
        mass, chance = np.exp(-(_SCORES**2) / 2), self.chances[cells, None]
        masses = np.hstack([(1 - chance) * mass, chance * mass]) / mass.sum()
        order = values.argsort(axis=1, kind="stable")
        below = np.take_along_axis(masses, order, 1).cumsum(axis=1)
        ranks = np.array([(below < level).sum(axis=1) for level in LEVELS]).T
        ranks = np.take_along_axis(order, np.minimum(ranks, order.shape[1] - 1), 1)
        knots[:, cells] = np.take_along_axis(values, ranks, 1).T
        return knots


def _reopened(raw: RawPanel, queries: Queries) -> Flags:
    """(row, series): a year ago, it was zero at the origin's date, and not at the target's."""
    then = np.maximum(queries.latest - raw.rhythm.per_year, 0)
    later = np.minimum(queries.targets - raw.rhythm.per_year, queries.latest).clip(0)
    return np.asarray((raw.target[then] == 0) & (np.abs(raw.target[later]) > 0))
