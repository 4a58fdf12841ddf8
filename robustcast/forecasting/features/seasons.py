"""What is usual for a period, judged from the comparable periods before an origin."""

import numpy as np

from robustcast._utils.arrays import Floats, Integers
from robustcast.forecasting.data.calendar.days import Calendar
from robustcast.forecasting.data.filters import filled, profile, trailing_mean
from robustcast.forecasting.data.queries import Queries
from robustcast.forecasting.data.rhythm import Rhythm

SEASONS_READ = 10


class Seasons:
    """Half-lives here count comparable periods: days, or seasons."""

    def __init__(self, rhythm: Rhythm, periods: Integers, n_series: int) -> None:
        self.rhythm, self.calendar = rhythm, Calendar(rhythm, periods)
        self.season_before = rhythm.seasons_before(periods)
        self._day_before = rhythm.days_before(periods, 1)
        # The last day of the same type: a working day, or a day of the weekend.
        back = np.array([3, 1, 1, 1, 1, 6, 1])[self.calendar.weekday]
        self._alike_before = rhythm.days_before(periods, back)
        positions = np.arange(len(periods))
        self.each = Queries(positions, positions, 1)
        """Every period, from itself."""

    def by_day_type(self, values: Floats, queries: Queries, half_life: float) -> Floats:
        """The same time on recent days of the same type."""
        return profile(values, self._alike_before, queries, half_life * 0.7, int(2 * half_life))

    def by_day(self, values: Floats, queries: Queries, half_life: float, days: int) -> Floats:
        """The same time on recent days of any type."""
        return profile(values, self._day_before, queries, half_life, days)

    def by_season(
        self,
        values: Floats,
        queries: Queries,
        half_life: float,
        seasons: int = SEASONS_READ,
        shift: int = 0,
    ) -> Floats:
        """The same point of recent weeks, or of recent years for slower data."""
        return profile(values, self.season_before, queries, half_life, seasons, shift)

    def level(self, values: Floats) -> Floats:
        return trailing_mean(values, self.rhythm.per_season)

    def usual(self, values: Floats, queries: Queries) -> Floats:
        if self.rhythm.has_weekdays:
            by_type = self.by_day_type(values, queries, 7)
            by_weekday = self.by_season(values, queries, 4)
            return (filled(by_type, by_weekday) + filled(by_weekday, by_type)) / 2
        # Over years the level moves far, so the season is taken as a departure from it.
        level = self.level(values)
        if self.rhythm.per_season == 1:
            return level[queries.latest]
        return level[queries.latest] + filled(self.by_season(values - level, queries, 3), 0)
