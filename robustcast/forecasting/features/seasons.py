"""What is usual for a period, judged from the comparable periods before an origin."""

import numpy as np

from robustcast._utils.arrays import Floats, Integers
from robustcast.forecasting.data.adjusted import Panel
from robustcast.forecasting.data.filters import filled, profile, trailing_mean
from robustcast.forecasting.data.queries import Queries

DAYS_READ = 21
SEASONS_READ = 10


class Seasons:
    """Half-lives here count comparable periods: days, or seasons."""

    def __init__(self, panel: Panel) -> None:
        self.rhythm, self.calendar, self.periods = panel.rhythm, panel.calendar, panel.periods
        self._working = np.zeros(panel.actual.shape, bool)
        self.season_before = panel.season_before
        self._day_before = self.rhythm.days_before(panel.periods, 1)
        positions = np.arange(len(panel.periods))
        self.each = Queries(positions, positions, 1)
        """Every period, from itself."""

    def by_day_type(self, values: Floats, queries: Queries, half_life: float) -> Floats:
        """The same time on recent days of the same type."""
        off = self.calendar.day_off
        return profile(values, off, off, self._day_before, queries, half_life, DAYS_READ)

    def working_and_off(self, values: Floats, queries: Queries) -> tuple[Floats, Floats]:
        """The same time on recent working days and on recent days off, whichever this one is."""
        working, off = (
            profile(values, self.calendar.day_off, wanted, self._day_before, queries, 10, DAYS_READ)
            for wanted in (self._working, ~self._working)
        )
        return working, off

    def by_day(self, values: Floats, queries: Queries, half_life: float, days: int) -> Floats:
        """The same time on recent days of any type."""
        return profile(
            values, self._working, self._working, self._day_before, queries, half_life, days
        )

    def by_season(
        self,
        values: Floats,
        queries: Queries,
        half_life: float,
        seasons: int = SEASONS_READ,
        shift: int = 0,
    ) -> Floats:
        """The same point of recent weeks, or of recent years for slower data."""
        off = self.calendar.day_off
        return profile(values, off, off, self.season_before, queries, half_life, seasons, shift)

    def level(self, values: Floats) -> Floats:
        return trailing_mean(values, self.rhythm.per_season)

    def usual(self, values: Floats, queries: Queries) -> Floats:
        if self.rhythm.has_weekdays:
            by_type, by_weekday = (
                self.by_day_type(values, queries, 7),
                self.by_season(values, queries, 4),
            )
            return (filled(by_type, by_weekday) + filled(by_weekday, by_type)) / 2
        # Over years the level moves far, so the season is taken as a departure from it.
        level = self.level(values)
        if self.rhythm.per_season == 1:
            return level[queries.latest]
        return level[queries.latest] + filled(self.by_season(values - level, queries, 3), 0)

    def years_before(self) -> tuple[Integers, Integers]:
        """The positions of the same weekday and of the same date, a year earlier."""
        months = self.rhythm.grid.local(self.periods).astype("datetime64[M]")
        lengths = months.astype("datetime64[D]") - (months - 12).astype("datetime64[D]")
        same_date = self.rhythm.days_before(self.periods, lengths.astype(np.int64))
        return self.rhythm.days_before(self.periods, 364), same_date
