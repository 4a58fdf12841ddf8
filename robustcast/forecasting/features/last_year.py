"""What the same days did a year ago. It stands in for the holidays that nobody declared."""

from collections.abc import Iterator

import numpy as np

from robustcast._utils.arrays import Floats, Integers
from robustcast.forecasting.data.filters import filled, trailing_mean
from robustcast.forecasting.data.queries import Queries
from robustcast.forecasting.features.seasons import Seasons


class LastYear:
    def __init__(
        self, values: Floats, typical: Floats, departures: Floats, noise: Floats, seasons: Seasons
    ) -> None:
        rhythm, positions = seasons.rhythm, seasons.each.targets
        day, week, last = rhythm.per_block, rhythm.per_season, len(values) - 1
        self.seasons, self.typical, self.week = seasons, typical, week
        self.earlier = seasons.years_before()
        blocks = rhythm.blocks(seasons.periods)
        self.day_ends = np.searchsorted(blocks, blocks, side="right") - 1
        self.fortnight = trailing_mean(values, 2 * week)
        # These two look up to a week ahead, so they are only read from well before an origin.
        around = trailing_mean(departures, 2 * week)[np.minimum(positions + week, last)]
        self.anomaly = departures - around
        size = np.abs(self.anomaly)
        nearby = trailing_mean(size, max(1, day // 2))[np.minimum(positions + day // 4, last)]
        working, off = seasons.working_and_off(typical, seasons.each)
        gap = off - working
        with np.errstate(invalid="ignore", divide="ignore"):
            # Only a day that stood out as a whole is likely to do so again.
            self.oddity = self.anomaly * np.clip(nearby / trailing_mean(size, 3 * week) - 1.5, 0, 1)
            share = trailing_mean((values - working) * gap, day)
            share /= trailing_mean(gap * gap, day) + noise**2
        self.idleness = np.clip(filled(share, 0), 0, 1) * ~seasons.calendar.weekend
        """How far the day up to each period went from a working day to a day off, from 0 to 1."""

    def terms(self, queries: Queries) -> Iterator[Floats]:
        calendar, targets = self.seasons.calendar, queries.targets
        then = [self._well_before(earlier[targets], queries) for earlier in self.earlier]
        for positions in then:
            yield self.anomaly[positions]
            yield self.oddity[positions]
        centred = np.where(then[0] > 0, then[0] + self.week, 0)
        yield self.fortnight[centred] - self.fortnight[self.earlier[0][queries.latest]]
        working, off = self.seasons.working_and_off(self.typical, queries)
        gap = (off - working) * ~calendar.weekend[targets]
        declared = calendar.day_off[targets]
        same_weekday, same_date = (self.idleness[self.day_ends[p] * (p > 0)] for p in then)
        if calendar.has_days_off:
            # Not every holiday is taken off.
            yield gap * declared
            yield gap * declared * np.maximum(same_weekday, same_date)
        gap = gap * ~declared
        yield gap * same_date**2
        yield gap * same_weekday**2

    def _well_before(self, positions: Integers, queries: Queries) -> Integers:
        return np.where(positions + self.week < queries.origins, positions, 0)
