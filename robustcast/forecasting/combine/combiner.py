"""One forecast from all the candidates' forecasts.

Weights differ by series and by situation. A situation is a distance from the series' last value,
or the lack of recent values, as when a series is new or long silent. Guests are weighed after the
other candidates, against their finished blend, so where a guest abstains that blend remains.
"""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from robustcast._utils.arrays import Floats, Integers
from robustcast._utils.errors import InputError
from robustcast.forecasting.candidates.base import Candidate
from robustcast.forecasting.combine.tracking import tracked_ratios
from robustcast.forecasting.combine.weights import Scored, Weights
from robustcast.forecasting.data.kinds import Kind
from robustcast.forecasting.data.queries import Blocks, Queries
from robustcast.forecasting.data.rhythm import Rhythm
from robustcast.forecasting.panel import Panel
from robustcast.forecasting.training.timeline import Timeline, widened
from robustcast.forecasting.tuning import COMBINING as TUNED


def knots_for(horizon: int) -> Floats:
    """The distances that have weights of their own: 1, 6, 36 and so on, up to the horizon."""
    return TUNED.knot_ratio ** np.arange(
        np.ceil(np.log(horizon / 1.3) / np.log(TUNED.knot_ratio)).clip(0) + 1
    )


def far_knots(rhythm: Rhythm) -> slice:
    """Those at which a yearly season matters: a month ahead, and more."""
    return slice(int(np.ceil(np.log(max(rhythm.per_year / 12, 1)) / np.log(TUNED.knot_ratio))), -1)


def hats(distances: Floats | Integers, count: int) -> Floats:
    """(knot, ...): each distance's share in the first `count` knots. The last takes all beyond."""
    places = np.minimum(np.log(distances) / np.log(TUNED.knot_ratio), count - 1)
    return np.array([np.maximum(1 - np.abs(places - knot), 0) for knot in range(count)])


@dataclass(frozen=True)
class Blend:
    """Arrays are (row, series), in the user's units."""

    centre: Floats
    regular: Floats
    """The same without the guests."""
    disagreement: Floats
    """The regular candidates' weighted mean distance from `regular`."""
    narrowing: Floats
    """The error of `centre` over that of `regular`."""
    heaviest: NDArray[np.int8]
    """The position of the candidate with the most weight."""
    shares: Floats
    """(candidate, row, series): the weights that were applied, for the rows that are issued."""
    coldness: Floats


@dataclass
class Combiner:
    names: tuple[str, ...]
    regulars: Weights
    guests: Weights | None
    """Its first member is the regulars' blend."""
    errors: Floats = field(default_factory=lambda: np.zeros((2, 1, 0)))
    """(with or without guests, 1, 1 + series): faded sums of errors, where a guest served."""
    gains: Timeline = field(default_factory=lambda: Timeline.of(np.zeros((1, 1))))
    """(entry, 1, 1 + series): the error with guests over that without, less 1. Pooled first."""

    @classmethod
    def begin(cls, candidates: list[Candidate], rhythm: Rhythm, horizon: int) -> "Combiner":
        """The guests are the last of the candidates."""
        names = tuple(name for candidate in candidates for name in candidate.names)
        if twice := [name for name in names if names.count(name) > 1]:
            raise InputError(f"Two candidates are called {twice[0]!r}. Rename one of them.")
        ahead = [*knots_for(horizon) / rhythm.per_block, np.inf]
        priors = np.array(
            [[p for each in candidates for p in each.priors(blocks)] for blocks in ahead]
        )
        cut = sum(len(each.names) for each in candidates if not each.guest)
        guests = np.column_stack([np.full(len(ahead), TUNED.blend_prior), priors[:, cut:]])
        second = Weights.begin(guests, 0) if cut < len(names) else None
        return cls(names, Weights.begin(priors[:, :cut], TUNED.fresh_prior), second)

    def frozen(self) -> Self:
        regulars, guests = self.regulars.frozen(), self.guests and self.guests.frozen()
        return replace(self, regulars=regulars, guests=guests, errors=self.errors[..., :0])

    def mean_weights(self, horizon: int) -> dict[str, float]:
        """By candidate: its weight in the series together, averaged over the steps."""
        steps = hats(np.arange(1.0, horizon + 1), len(knots_for(horizon))).mean(axis=1)
        weights = steps @ self.regulars.learnt.values[-1, :-1, :, 0]
        if self.guests:
            shares = steps @ self.guests.learnt.values[-1, :-1, :, 0]
            weights = np.r_[shares[0] * weights, shares[1:]]
        return dict(zip(self.names, weights.tolist(), strict=True))

    def replay(
        self, panel: Panel, queries: Queries, blocks: Blocks, members: Floats, actual: Floats
    ) -> Blend:
        """Learn from the training rows, and combine each row as at its origin.

        `members` is (candidate, row, series), and `actual` (training row, series).
        """
        rhythm, knots, cut = panel.rhythm, knots_for(queries.horizon), self.regulars.priors.shape[1]
        distances, origins = panel.distances(queries), queries.origins + panel.start
        beyond = np.log(distances / max(knots[-1], queries.horizon, 4 * rhythm.per_block)) / np.log(
            TUNED.knot_ratio
        )
        coldness = np.maximum(panel.coldness(queries), beyond.clip(0, 1))
        situations = np.vstack([hats(distances, len(knots)) * (1 - coldness), coldness[None]])
        spans = np.maximum(np.append(knots, 1) / rhythm.per_block, 1)
        half_lives = np.maximum(TUNED.half_life[rhythm.pace], 2 * spans)
        # The rows of one block, and of forecasts that overlap, are far from independent.
        worth = 1 / rhythm.per_block / spans**TUNED.overlap
        softness = 1.0 if panel.kind is Kind.SPARSE else TUNED.softness
        scored = Scored(actual, situations, blocks, half_lives, worth, softness)
        self.regulars.learn(members[:cut], scored)
        regular, distance, heaviest, shares = self.regulars.combine(
            members[:cut], situations, origins, queries.issued
        )
        if not self.guests:
            return Blend(
                regular, regular, distance, np.ones(regular.shape), heaviest, shares, coldness
            )
        second = np.vstack([regular[None], members[cut:]])
        served = np.asarray(np.isfinite(second[1:]).any(axis=0))
        self.guests.learn(
            second, replace(scored, actual=np.where(served[blocks.rows], actual, np.nan))
        )
        centre, _, top, applied = self.guests.combine(second, situations, origins, len(queries))
        if len(blocks):
            errors = np.abs(np.array([centre, regular])[:, blocks.rows] - actual)
            self._track_gains(np.where(served[blocks.rows], errors, np.nan), panel, blocks)
        gains = self.gains.at(origins, 1 + len(panel.series))[:, 0] + 1
        usual = 1 - self.guests.intended(situations, origins)[0]
        present = np.minimum((1 - applied[0]) / (usual + 1e-12), 1)
        narrowing = 1 + (np.minimum(gains[:, :1] * gains[:, 1:], 1) - 1) * present
        issued = applied[:, len(queries) - queries.issued :]
        shares = np.vstack([shares * issued[0], issued[1:]])
        heaviest = np.where(top > 0, cut + top - 1, heaviest).astype(np.int8)
        return Blend(centre, regular, distance, narrowing, heaviest, shares, coldness)

    def _track_gains(self, errors: Floats, panel: Panel, blocks: Blocks) -> None:
        """`errors` is (with or without guests, training row, series)."""
        structure = panel.structure
        errors = errors / (
            structure.links.sizes * structure.stable.spreads[structure.entries, 1] + 1e-300
        )
        errors /= np.maximum(errors.max(axis=0) / TUNED.wild, 1)
        count = np.isfinite(errors[0]).sum(axis=1, keepdims=True)
        errors = np.concatenate([np.nansum(errors, axis=2, keepdims=True) / count, errors], axis=2)
        self.errors = widened(self.errors, errors.shape[2])
        decay, caution = np.array([[0.5 ** (1 / TUNED.gain_half_life)], [TUNED.gain_caution]])
        weights = blocks.weights[:, None] / panel.rhythm.per_block
        gains = 1 + tracked_ratios(
            errors[0], errors[1], weights, blocks.offsets, decay, caution, self.errors
        )
        # A series with no evidence of its own has the gain of all.
        gains[..., 1:] = np.where(gains[..., 1:] == 1, 1, gains[..., 1:] / gains[..., :1])
        self.gains = self.gains.extended(blocks.ends, gains - 1)
