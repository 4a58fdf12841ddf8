"""The columns that come from the target's own past, on one power scale."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from robustcast._utils.arrays import Floats
from robustcast.forecasting.data.filters import carried, decayed_mean, filled, memory
from robustcast.forecasting.data.rhythm import Rhythm
from robustcast.forecasting.features.last_year import LastYear
from robustcast.forecasting.features.seasons import DAYS_READ, SEASONS_READ, Seasons
from robustcast.forecasting.features.terms import Asks, Group, Term

_NOISE_BLOCKS = 24
_SPIKE_BLOCKS = 7
_SPIKE_LIMIT = 2.5


def to_power(values: Floats, power: float) -> Floats:
    """Raise to a power, which is 2 to a whole exponent, and keep the sign."""
    if power == 1:
        return values
    size = np.abs(values)
    # Roots and squares take a fraction of the time of a general power.
    for _ in range(round(abs(np.log2(power)))):
        size = np.sqrt(size) if power < 1 else np.square(size)
    return np.copysign(size, values)


def reach(rhythm: Rhythm) -> int:
    """How many periods before its origin a row can depend on."""
    block, season = rhythm.per_block, rhythm.per_season
    usual = (SEASONS_READ + 1) * season
    noise = memory(_NOISE_BLOCKS) * block + 8
    if not rhythm.has_weekdays:
        return usual + noise + 2 * season + 8
    return rhythm.per_year + noise + usual + (DAYS_READ + memory(_SPIKE_BLOCKS)) * block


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

    def __init__(self, trusted: Floats, power: float, seasons: Seasons) -> None:
        self.seasons, self.rhythm = seasons, seasons.rhythm
        weekly = self.rhythm.has_weekdays
        self.values = values = to_power(trusted, power)
        self.level = seasons.level(values)
        self.typical = self._without_spikes() if weekly else values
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
        self._changes = filled(changes[1], changes[0])
        self.noise = np.fmin(*(self._lasting_mean(part) for part in changes))
        """The error of the better of two naive forecasts; zero if there is none to speak of."""
        self.noise[~(self.noise > 1e-9 * np.abs(self.means[-1]))] = 0
        self.last_year = (
            LastYear(values, self.typical, self.departures, self.noise, seasons) if weekly else None
        )

    def baselines(self, asks: Asks) -> list[Floats]:
        """Simple forecasts: the usual value, that plus each recent departure, and recent means."""
        plain = [mean[asks.latest] for mean in self.means]
        usual = filled(self.seasons.usual(self.typical, asks), plain[-1])
        season = usual if self.rhythm.has_weekdays else usual - self.level[asks.latest]
        pairs = zip(self.adjusted_means, plain, strict=True)
        return [usual, *(filled(season + mean[asks.latest], m) for mean, m in pairs), *plain]

    @property
    def last_value(self) -> int:
        """Which of the baselines repeats the last value."""
        return 1 + len(self.adjusted_means)

    def size(self, asks: Asks, baselines: list[Floats], scale: Floats) -> Floats:
        """How far above its level the series is expected to be, as a bounded fraction."""
        level, fade = self.means[-1][asks.latest], asks.fades[min(1, len(asks.fades) - 1)]
        expected = baselines[0] + (baselines[2] - baselines[0]) * fade
        with np.errstate(invalid="ignore", divide="ignore"):
            return np.asarray(2 * np.tanh((expected - level) / (np.abs(level) + 4 * scale)))

    def terms(
        self, asks: Asks, baselines: list[Floats], base: Floats, size: Floats
    ) -> Iterator[Term]:
        """Other guesses at the target, as differences from `base`, before scaling."""
        for baseline in baselines:
            gap = baseline - base
            yield Term(gap, Group.HISTORY, quick=True)
            yield from (Term(gap * fade, Group.HISTORY) for fade in asks.fades[1:])
        more = (
            self._yearly_terms(asks, baselines[0])
            if self.last_year is None
            else self._weekly_terms(asks, baselines, size, self.last_year)
        )
        yield from (Term(values, Group.HISTORY) for values in more)

    def repeats(self, asks: Asks) -> Floats:
        """(2, row, series): the last season again, as it was and with its growth continued."""
        last = self.seasons.by_season(self.values, asks, 1, 1)
        ahead = np.ceil(asks.steps[:, None] / self.rhythm.per_season)
        return np.array([last, last + self._growth[asks.latest] * ahead])

    @cached_property
    def _growth(self) -> Floats:
        before = self.seasons.by_season(self.values, self.seasons.each, 1, 1)
        return filled(self.seasons.level(self.values - before), 0)

    def spread(self, asks: Asks) -> Floats:
        """How large errors should be here and now, up to a factor that depends on the step."""
        recent, lasting = (mean[asks.latest] for mean in self._mean_changes)
        spread = (filled(recent, lasting) + lasting) / 2
        if self.rhythm.intraday:
            by_slot = self.seasons.by_day_type(self._changes, asks, 20)
            with np.errstate(invalid="ignore", divide="ignore"):
                spread *= filled((by_slot / lasting + 0.5) / 1.5, 1)
        # One observation says nothing about the spread but the size of the numbers.
        return filled(spread, np.abs(self.means[0][asks.latest]) / 4)

    @cached_property
    def _mean_changes(self) -> tuple[Floats, Floats]:
        recent = decayed_mean(self._changes, 5 * self.rhythm.per_block)
        return recent, self._lasting_mean(self._changes)

    def _lasting_mean(self, values: Floats) -> Floats:
        mean = decayed_mean(values, _NOISE_BLOCKS * self.rhythm.per_block)
        return carried(mean, self.rhythm.per_year)

    def _without_spikes(self) -> Floats:
        """The values with odd days pulled in, so that one storm does not set the profile."""
        rough = self.seasons.by_day_type(self.values, self.seasons.each, 7)
        spread = decayed_mean(np.abs(self.values - rough), _SPIKE_BLOCKS * self.rhythm.per_block)
        limit = _SPIKE_LIMIT * spread
        return filled(np.clip(self.values, rough - limit, rough + limit), self.values)

    def _means(self, values: Floats) -> list[Floats]:
        """The last value, then a mean for each half-life. After a gap, a longer one stands in."""
        means = [carried(values, 2), *(decayed_mean(values, h) for h in _half_lives(self.rhythm))]
        means[-1] = carried(means[-1], self.rhythm.per_year)
        for position in range(len(means) - 2, -1, -1):
            np.copyto(means[position], means[position + 1], where=np.isnan(means[position]))
        return means

    def _weekly_terms(
        self, asks: Asks, baselines: list[Floats], size: Floats, last_year: LastYear
    ) -> Iterator[Floats]:
        seasons, usual = self.seasons, baselines[0]
        yield seasons.usual(self.values, asks) - usual
        yield seasons.by_day_type(self.typical, asks, 2) - usual
        yield seasons.by_season(self.typical, asks, 20) - usual
        yield seasons.by_season(self.values, asks, 1, 2) - usual
        yield self.level[asks.latest] + seasons.by_season(self._shape, asks, 8) - usual
        if self.rhythm.intraday:
            yield seasons.by_day(self.values, asks, 1, 1) - usual
            yield seasons.by_day(self.values, asks, 4, 14) - usual
            yield seasons.by_day(self.departures, asks, 1, 1)
            yield seasons.by_day(self.departures, asks, 3, 7)
        # A departure grows with the usual value, and does not outlast an undeclared holiday.
        for position in (2, 4):
            yield from ((baselines[position] - usual) * size * fade for fade in asks.fades[:2])
        for position in (3, 4):
            yield (baselines[position] - usual) * last_year.idleness[asks.latest]
        yield from last_year.terms(asks)

    def _yearly_terms(self, asks: Asks, usual: Floats) -> Iterator[Floats]:
        seasons, length, level = self.seasons, self.rhythm.per_season, self.level[asks.latest]
        for span in sorted({min(length, 4), max(length, 2), max(3 * length // 2, 8)}):
            before = np.maximum(asks.latest - span, 0)
            yield (level - self.level[before]) * asks.steps[:, None] / asks.horizon
        if length == 1:
            return
        for half_life, count in ((1, 1), (20, SEASONS_READ)):
            index = seasons.by_season(self._shape, asks, half_life, count)
            yield level + index - usual
            now = Asks(asks.latest, asks.latest, 1)
            yield index - seasons.by_season(self._shape, now, half_life, count)
        if length > 12:
            # Weeks do not divide a year evenly, so the weeks on either side count too.
            for shift in (-1, 1):
                yield seasons.by_season(self._shape, asks, 3, shift=shift)

    @cached_property
    def _shape(self) -> Floats:
        return self.typical - self.level
