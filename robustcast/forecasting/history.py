"""The columns that come from the target's own past, on one power scale."""

from collections.abc import Iterator

import numpy as np

from robustcast.core.arrays import Floats
from robustcast.forecasting.filters import carried, decayed_mean, filled, memory, trailing_mean
from robustcast.forecasting.rhythm import Rhythm
from robustcast.forecasting.seasons import DAYS_READ, SEASONS_READ, Seasons
from robustcast.forecasting.terms import Asks, Group, Term
from robustcast.forecasting.knobs import K

NOISE_BLOCKS = 24


def to_power(values: Floats, power: float) -> Floats:
    return values if power == 1 else np.copysign(np.abs(values) ** power, values)


def half_lives(rhythm: Rhythm) -> list[float]:
    """The lengths, in periods, over which the recent past is averaged."""
    if rhythm.intraday:
        day = rhythm.per_block
        return [0, *np.geomspace(1, 3 * day, 4 if day <= 48 else 5)]
    if rhythm.has_weekdays:
        return [0, 1.5, 5, 20]
    return [0, 1, 3, 9] if rhythm.per_year <= 26 else [0, 1, 4, 16]


def reach(rhythm: Rhythm) -> int:
    """How many periods before its origin a row can depend on."""
    block, season = rhythm.per_block, rhythm.per_season
    usual = (SEASONS_READ + 2) * season
    if not rhythm.has_weekdays:
        return usual + memory(NOISE_BLOCKS) + 2 * season
    cleaning = (DAYS_READ + memory(7)) * block
    return rhythm.per_year + 4 * season + usual + cleaning


class History:
    def __init__(self, trusted: Floats, power: float, seasons: Seasons) -> None:
        self.seasons, self.power = seasons, power
        self.rhythm = rhythm = seasons.rhythm
        self.values = values = to_power(trusted, power)
        self.level = seasons.level(values)
        self.typical = self._without_spikes() if rhythm.has_weekdays else values
        usual = seasons.usual(self.typical, seasons.each)
        self.departures = values - usual
        # On slow data `usual` follows the level, so only its seasonal part is taken out.
        self.adjusted = self.departures
        if not rhythm.has_weekdays:
            self.adjusted = values - filled(usual - self.level[seasons.each.latest], 0)
        self.means = self._means(values)
        self.adjusted_means = self._means(self.adjusted)
        steps = [np.abs(np.diff(part, axis=0, prepend=np.nan)) for part in (values, self.adjusted)]
        self.jumps = filled(steps[1], steps[0])
        span = NOISE_BLOCKS * rhythm.per_block
        self.noise = carried(np.fmin(*(decayed_mean(part, span) for part in steps)), rhythm.per_year)
        """The error of the better of two naive forecasts, one step ahead."""
        self.noise[~(self.noise > 1e-9 * np.abs(self.means[-1]))] = 0
        if rhythm.has_weekdays:
            self._look_a_year_back()

    def _without_spikes(self) -> Floats:
        """The values with odd days pulled in, so that one storm does not set next week's profile."""
        seasons = self.seasons
        rough = seasons.by_day_type(self.values, seasons.each, 7)
        spread = decayed_mean(np.abs(self.values - rough), 7 * self.rhythm.per_block)
        limit = K.wins * spread
        return filled(np.clip(self.values, rough - limit, rough + limit), self.values)

    def _means(self, values: Floats) -> list[Floats]:
        """A mean for each half-life; after a gap, the next longer one stands in."""
        means = [carried(values, 2)] + [decayed_mean(values, h) for h in half_lives(self.rhythm)[1:]]
        means[-1] = carried(means[-1], self.rhythm.per_year)
        for position in range(len(means) - 2, -1, -1):
            means[position] = filled(means[position], means[position + 1])
        return means

    def _look_a_year_back(self) -> None:
        rhythm, last = self.rhythm, len(self.values) - 1
        week, positions = rhythm.per_season, self.seasons.each.targets
        self.years_before = self.seasons.years_before()
        self.fortnight = trailing_mean(self.values, 2 * week)
        around = trailing_mean(self.departures, 2 * week)[np.minimum(positions + week, last)]
        anomaly = self.departures - around
        # Only a day that stood out as a whole is likely to do so again.
        size = np.abs(anomaly)
        ahead = np.minimum(positions + rhythm.per_block // 4, last)
        oddness = trailing_mean(size, max(1, rhythm.per_block // 2))[ahead]
        with np.errstate(invalid="ignore", divide="ignore"):
            oddness /= trailing_mean(size, 3 * week)
        self.anomalies = anomaly, anomaly * np.clip(oddness - K.odd, 0, 1)

    def baselines(self, asks: Asks) -> list[Floats]:
        """Simple forecasts: the usual value, that plus a recent departure, and recent means."""
        plain = [mean[asks.latest] for mean in self.means]
        usual = filled(self.seasons.usual(self.typical, asks), plain[-1])
        season = usual if self.rhythm.has_weekdays else usual - self.level[asks.latest]
        pairs = zip(self.adjusted_means, plain, strict=True)
        return [usual, *(filled(season + mean[asks.latest], m) for mean, m in pairs), *plain]

    def terms(self, asks: Asks, baselines: list[Floats], base: Floats) -> Iterator[Term]:
        """Other guesses at the target, as differences from `base`, before scaling."""
        for baseline in baselines:
            gap = baseline - base
            for position, fade in enumerate(asks.fades):
                yield Term(gap * fade, Group.HISTORY, quick=position == 0 and K.quickhist)
        more = self._weekly_terms if self.rhythm.has_weekdays else self._yearly_terms
        for values in more(asks, baselines[0]):
            yield Term(values, Group.HISTORY)

    def _weekly_terms(self, asks: Asks, usual: Floats) -> Iterator[Floats]:
        seasons, rhythm = self.seasons, self.rhythm
        yield seasons.by_day_type(self.typical, asks, 2) - usual
        yield seasons.by_season(self.typical, asks, 20) - usual
        yield seasons.by_season(self.values, asks, 1, 2) - usual
        yield self.level[asks.latest] + seasons.by_season(self.typical - self.level, asks, 8) - usual
        if rhythm.intraday:
            yield seasons.by_day(self.values, asks, 1, 1) - usual
            yield seasons.by_day(self.values, asks, 4, 14) - usual
            yield seasons.by_day(self.departures, asks, 1, 1)
            yield seasons.by_day(self.departures, asks, 3, 7)
        week = rhythm.per_season
        for earlier in self.years_before:
            then = earlier[asks.targets]
            then = np.where(then + week < asks.origins, then, 0)
            yield from (anomaly[then] for anomaly in self.anomalies)
        weekday = self.years_before[0]
        then = weekday[asks.targets]
        then = np.where((then > 0) & (then + week < asks.origins), then + week, 0)
        yield self.fortnight[then] - self.fortnight[weekday[asks.latest]]

    def _yearly_terms(self, asks: Asks, usual: Floats) -> Iterator[Floats]:
        seasons, length = self.seasons, self.rhythm.per_season
        level = self.level[asks.latest]
        for span in {min(length, 4), max(length, 2), max(3 * length // 2, 8)}:
            before = np.maximum(asks.latest - span, 0)
            yield (level - self.level[before]) * asks.steps[:, None] / asks.horizon
        if length == 1:
            return
        seasonal = self.values - self.level
        for half_life, count in ((1, 1), (20, SEASONS_READ)):
            index = seasons.by_season(seasonal, asks, half_life, count)
            yield level + index - usual
            now = Asks(asks.latest, asks.latest, 1)
            yield index - seasons.by_season(seasonal, now, half_life, count)
        if length > 12:
            for shift in (-1, 1):
                near = np.clip(asks.targets + shift, 0, len(seasonal) - 1)
                yield seasons.by_season(seasonal, Asks(near, asks.origins, 1), 3)

    def spread(self, asks: Asks) -> Floats:
        """How large errors should be here and now, up to a factor that depends on the step."""
        block = self.rhythm.per_block
        if not hasattr(self, "_recent"):
            self._recent = decayed_mean(self.jumps, K.vol * block)
            self._long = carried(decayed_mean(self.jumps, NOISE_BLOCKS * block), self.rhythm.per_year)
        long = self._long[asks.latest]
        spread = (filled(self._recent[asks.latest], long) + long) / 2
        if self.rhythm.intraday:
            by_slot = filled(self.seasons.by_day_type(self.jumps, asks, 20), long)
            with np.errstate(invalid="ignore"):
                spread *= filled((by_slot / long + 0.5) / 1.5, 1)
        # One observation says nothing about the spread but the size of the numbers.
        return filled(spread, np.abs(self.means[0][asks.latest]) / 4)
