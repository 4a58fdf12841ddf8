"""Two rounds of weighing, so that a candidate that is often absent leaves a sound blend behind.

Weighed beside the others, a good one would take most of the weight. What was left to them would
then be close to arbitrary, and would be the whole forecast wherever it abstains.
"""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from robustcast._utils.arrays import Flags, Floats, Integers
from robustcast.forecasting.combine.combiner import Combiner
from robustcast.forecasting.combine.tracking import tracked_ratios
from robustcast.forecasting.data.adjusted import Panel
from robustcast.forecasting.data.filters import decayed_mean
from robustcast.forecasting.data.queries import Blocks, Queries
from robustcast.forecasting.training.timeline import Timeline, widened
from robustcast.forecasting.tuning import CALIBRATING
from robustcast.forecasting.tuning import COMBINING as TUNED


@dataclass
class Stack:
    """It acts as one `Combiner` of the regular candidates and then the guests."""

    regulars: Combiner
    guests: Combiner | None
    """Its first member is the regulars' blend."""
    errors: Floats = field(default_factory=lambda: np.zeros((2, 1, 0)))
    """(with or without guests, 1, series): faded sums of absolute errors, where a guest served."""
    gains: Timeline = field(default_factory=lambda: Timeline.of(np.zeros((1, 0))))
    """(entry, 1, series): the error with guests over that without them, less 1."""

    @classmethod
    def begin(cls, names: tuple[str, ...], priors: tuple[float, ...], guests: int) -> "Stack":
        cut = len(names) - guests
        second = Combiner.begin(("", *names[cut:]), (TUNED.blend_prior, *priors[cut:]))
        return cls(Combiner.begin(names[:cut], priors[:cut]), second if guests else None)

    @property
    def names(self) -> tuple[str, ...]:
        return self.regulars.names + (self.guests.names[1:] if self.guests else ())

    def frozen(self) -> Self:
        regulars, guests = self.regulars.frozen(), self.guests and self.guests.frozen()
        return replace(self, regulars=regulars, guests=guests, errors=self.errors[..., :0])

    def learn(self, panel: Panel, queries: Queries, blocks: Blocks, members: Floats) -> None:
        cut = len(self.regulars.names)
        self.regulars.learn(panel, queries, blocks, members[:cut])
        if not self.guests:
            return
        origins = queries.origins + panel.start
        second = np.vstack([self.regulars.combine(members[:cut], origins)[0][None], members[cut:]])
        self.guests.learn(panel, queries, blocks, second)
        self._track_gains(panel, queries, blocks, second, self.guests.combine(second, origins)[0])

    def _track_gains(
        self, panel: Panel, queries: Queries, blocks: Blocks, second: Floats, final: Floats
    ) -> None:
        """`second` holds the regulars' blend and then the guests; `final` is their forecast."""
        rows, day = blocks.rows, panel.rhythm.per_block
        both = np.array([final[rows], second[0, rows]])
        moves = decayed_mean(np.abs(np.diff(panel.values, axis=0, prepend=np.nan)), 24 * day)
        errors = np.abs(both - panel.actual[queries.targets[rows]]) / moves[queries.latest[rows]]
        errors[:, np.isnan(second[1:, rows]).all(axis=0) | ~np.isfinite(errors[1])] = np.nan
        self.errors = widened(self.errors, len(panel.series))
        decay, caution = np.array([[0.5 ** (1 / TUNED.gain_half_life)], [TUNED.gain_caution]])
        weights = blocks.weights[:, None] / day
        errors /= np.maximum(errors.max(axis=0) / CALIBRATING.most_ratio, 1)
        gains = tracked_ratios(
            errors[0], errors[1], weights, blocks.offsets, decay, caution, self.errors
        )
        self.gains = self.gains.extended(blocks.ends, gains)

    def combine(self, members: Floats, origins: Integers) -> tuple[Floats, Floats]:
        """The (row, series) forecast, and the regulars' mean distance from their blend."""
        cut = len(self.regulars.names)
        blend, distance = self.regulars.combine(members[:cut], origins)
        if self.guests:
            blend = self.guests.combine(np.vstack([blend[None], members[cut:]]), origins)[0]
        return blend, distance

    def narrowing(self, served: Flags, origins: Integers) -> Floats | float:
        """(row, series): the factor on the error, for the guests that `served` in each cell."""
        if not self.guests:
            return 1.0
        count = served.shape[2]
        weights = self.guests.at(origins, count)[1:] + 1e-12
        share = (weights * served[len(self.regulars.names) :]).sum(axis=0) / weights.sum(axis=0)
        return np.asarray(np.minimum(1 + self.gains.at(origins, count)[:, 0], 1) ** share)

    def latest(self, n_series: int) -> Floats:
        """(candidate, series): the weights in force."""
        weights = self.regulars.latest(n_series)
        if not self.guests:
            return weights
        shares = self.guests.latest(n_series)
        return np.vstack([shares[0] * weights, shares[1:]])

    def applied(self, served: Flags) -> Floats:
        """(candidate, row, series): the weights in force, shared among those that `served`."""
        cut = len(self.regulars.names)
        weights = self.regulars.applied(served[:cut])
        if not self.guests:
            return weights
        shares = self.guests.applied(np.vstack([served[:1], served[cut:]]))
        return np.vstack([shares[0] * weights, shares[1:]])
