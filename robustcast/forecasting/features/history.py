"""The columns that come from the target's own past, on the panel's scale."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from robustcast._utils.arrays import Floats
from robustcast.forecasting.data.filters import (
    carried,
    decayed_mean,
    filled,
    memory,
    to_power,
)
from robustcast.forecasting.data.kinds import Kind
from robustcast.forecasting.data.queries import Queries
from robustcast.forecasting.data.rhythm import Rhythm
from robustcast.forecasting.features.seasons import SEASONS_READ, Seasons
from robustcast.forecasting.features.terms import Group, Term
from robustcast.forecasting.stable.links import Links
from robustcast.forecasting.tuning import FEATURES


def reach(rhythm: Rhythm) -> int:
    """How many periods before its origin a row can depend on."""
    block, season = rhythm.per_block, rhythm.per_season
    usual = (SEASONS_READ + 1) * season
    noise = memory(FEATURES.noise_blocks) * block + 8
    if not rhythm.has_weekdays:
        return usual + noise + 14 * season + 8
    return noise + usual


def _half_lives(rhythm: Rhythm) -> list[float]:
    """The lengths, in periods, over which the recent past is averaged."""
    if rhythm.intraday:
        day = rhythm.per_block
        return list(np.geomspace(1, 3 * day, 4 if day <= 48 else 5))
    if rhythm.has_weekdays:
        return [1.5, 5, 20]
    return [1, 3, 9] if rhythm.per_year <= 26 else [1, 4, 16]


class History:
    """Arrays are (period, series), and know nothing later than their own period."""

    def __init__(
        self, values: Floats, seasons: Seasons, stable: tuple[Floats, Floats, Links], kind: Kind
    ) -> None:
        """`stable` holds the stable model's seasons, what they leave, and the links."""
        self.seasons, self.rhythm = seasons, seasons.rhythm
        weekly = self.rhythm.has_weekdays
        self.values = values
        self.typical = self._without_spikes() if weekly else self._without_one_offs()
        self.level = seasons.level(values if weekly else self.typical)
        usual = seasons.usual(self.typical, seasons.each)
        self.departures = values - usual
        # On slow data `usual` follows the level, so only its seasonal part is taken out.
        adjusted = (
            self.departures
            if weekly
            else values - filled(usual - self.level[seasons.each.latest], 0)
        )
        self.means, self.adjusted_means = self._means(values), self._means(adjusted)
        # Changes bridge short gaps, or a series that misses every other period would have none.
        changes = [
            np.abs(part - carried(part, 7)[seasons.each.latest]) for part in (values, adjusted)
        ]
        self.noise = np.fmin(*(self._lasting_mean(part) for part in changes))
        """The error of the better of two naive forecasts; zero if there is none to speak of."""
        self._structure, remainder, self._links = stable
        size = np.fmax(np.abs(self.means[-1]), self._links.sizes**kind.power)
        self.noise[~(self.noise > 1e-9 * size)] = 0
        self._kind, self._remainders = kind, self._means(remainder)

    def baselines(self, queries: Queries) -> list[Floats]:
        """Simple forecasts: the usual value, that plus each recent departure, and recent means."""
        plain = [mean[queries.latest] for mean in self.means]
        usual = filled(self.seasons.usual(self.typical, queries), plain[-1])
        season = usual if self.rhythm.has_weekdays else usual - self.level[queries.latest]
        pairs = zip(self.adjusted_means, plain, strict=True)
        adjusted = [filled(season + mean[queries.latest], m) for mean, m in pairs]
        # A sparse series' fitted seasons flatter themselves on the rows that they have seen.
        levels = () if self._kind is Kind.SPARSE else self._remainders
        stable = [self._stable(mean[queries.latest], queries) for mean in levels]
        return [usual, *adjusted, *plain, *stable]

    def _stable(self, level: Floats, queries: Queries) -> Floats:
        """The stable model's seasons on a level."""
        values = self._links.inverse(level + self._structure[queries.targets])
        return to_power(values, self._kind.power)

    @property
    def last_value(self) -> int:
        """Which of the baselines repeats the last value."""
        return 1 + len(self.adjusted_means)

    def size(self, queries: Queries, baselines: list[Floats], scale: Floats) -> Floats:
        """How far above its level the series is expected to be, as a bounded fraction."""
        level, fade = (
            self.means[-1][queries.latest],
            queries.fades[min(1, len(queries.fades) - 1)],
        )
        expected = baselines[0] + (baselines[2] - baselines[0]) * fade
        with np.errstate(invalid="ignore", divide="ignore"):
            return np.asarray(2 * np.tanh((expected - level) / (np.abs(level) + 4 * scale)))

    def terms(
        self, queries: Queries, baselines: list[Floats], base: Floats, size: Floats
    ) -> Iterator[Term]:
        """Other guesses at the target, as differences from `base`, before scaling."""
        for baseline in baselines:
            gap = baseline - base
            yield Term(gap, Group.HISTORY, quick=True)
            yield from (Term(gap * fade, Group.HISTORY) for fade in queries.fades[1:])
        more = (
            self._weekly_terms(queries, baselines, size)
            if self.rhythm.has_weekdays
            else self._yearly_terms(queries, baselines[0])
        )
        yield from (Term(values, Group.HISTORY, quick=k == 1) for k, values in enumerate(more))

    def _lasting_mean(self, values: Floats) -> Floats:
        mean = decayed_mean(values, FEATURES.noise_blocks * self.rhythm.per_block)
        return carried(mean, self.rhythm.per_year)

    def _without_spikes(self) -> Floats:
        """The values with odd days pulled in, so that one storm does not set the profile."""
        rough = self.seasons.by_day_type(self.values, self.seasons.each, 7)
        spread = decayed_mean(
            np.abs(self.values - rough), FEATURES.spike_blocks * self.rhythm.per_block
        )
        limit = FEATURES.spike_limit * spread
        return filled(np.clip(self.values, rough - limit, rough + limit), self.values)

    def _without_one_offs(self) -> Floats:
        """The same for slow data, against the same point of the last three years."""
        season, before = self.rhythm.per_season, self.seasons.season_before
        if season == 1:
            return self.values
        level = self.seasons.level(self.values)
        shape = self.values - level
        one, two, three = shape[before], shape[before[before]], shape[before[before[before]]]
        rough = level + np.clip(three, np.minimum(one, two), np.maximum(one, two))
        spread = decayed_mean(np.abs(self.values - rough), 2 * season)[self.seasons.each.latest]
        limit = FEATURES.one_off_limit * spread
        return filled(np.clip(self.values, rough - limit, rough + limit), self.values)

    def _means(self, values: Floats) -> list[Floats]:
        """The last value, then a mean for each half-life. After a gap, a longer one stands in."""
        means = [carried(values, 2), *(decayed_mean(values, h) for h in _half_lives(self.rhythm))]
        means[-1] = carried(means[-1], self.rhythm.per_year)
        for position in range(len(means) - 2, -1, -1):
            np.copyto(means[position], means[position + 1], where=np.isnan(means[position]))
        return means

    def _weekly_terms(
        self, queries: Queries, baselines: list[Floats], size: Floats
    ) -> Iterator[Floats]:
        seasons, usual = self.seasons, baselines[0]
        yield seasons.usual(self.values, queries) - usual
        yield seasons.by_day_type(self.typical, queries, 2) - usual
        yield seasons.by_season(self.typical, queries, 20) - usual
        yield seasons.by_season(self.values, queries, 1, 2) - usual
        yield self.level[queries.latest] + seasons.by_season(self._shape, queries, 8) - usual
        if self.rhythm.intraday:
            yield seasons.by_day(self.values, queries, 1, 1) - usual
            yield seasons.by_day(self.values, queries, 4, 14) - usual
            yield seasons.by_day(self.departures, queries, 1, 1)
            yield seasons.by_day(self.departures, queries, 3, 7)
        # A departure grows with the usual value.
        for position in (2, 4):
            yield from ((baselines[position] - usual) * size * fade for fade in queries.fades[:2])

    def _yearly_terms(self, queries: Queries, usual: Floats) -> Iterator[Floats]:
        seasons, length, level = self.seasons, self.rhythm.per_season, self.level[queries.latest]
        for span in sorted({min(length, 4), max(length, 2), max(3 * length // 2, 8)}):
            before = np.maximum(queries.latest - span, 0)
            yield (level - self.level[before]) * queries.steps[:, None] / 12
        if length == 1:
            return
        for half_life, count in ((1, 1), (20, SEASONS_READ)):
            index = seasons.by_season(self._shape, queries, half_life, count)
            yield level + index - usual
            now = Queries(queries.latest, queries.latest, 1)
            yield index - seasons.by_season(self._shape, now, half_life, count)
        if length > 12:
            # Weeks do not divide a year evenly, so the weeks on either side count too.
            for shift in (-1, 1):
                yield seasons.by_season(self._shape, queries, 3, shift=shift)

    @cached_property
    def _shape(self) -> Floats:
        return self.typical - self.level
