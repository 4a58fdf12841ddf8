"""What is usual for a period, judged from the comparable periods before an origin."""

import numpy as np

from robustcast.core.arrays import Floats, Integers
from robustcast.forecasting.calendar import Calendar
from robustcast.forecasting.filters import filled, profile, trailing_mean
from robustcast.forecasting.panel import Panel
from robustcast.forecasting.terms import Asks
from robustcast.forecasting.knobs import K

DAYS_READ = 21
SEASONS_READ = 10


class Seasons:
    def __init__(self, panel: Panel, calendar: Calendar) -> None:
        self.rhythm, self.day_off = panel.rhythm, calendar.day_off
        self.alike = np.zeros(panel.actual.shape, bool)
        self.season_before = self.rhythm.seasons_before(panel.periods)
        self.day_before = self.rhythm.days_before(panel.periods, 1)
        self.periods = panel.periods
        positions = np.arange(len(panel.periods))
        self.each = Asks(positions, positions, 1)
        """Every period, from itself."""

    def by_day_type(self, values: Floats, asks: Asks, half_life: float) -> Floats:
        """The same time on recent days of the same type."""
        where = self.day_before, asks.targets, asks.origins
        return profile(values, self.day_off, *where, half_life, DAYS_READ)

    def by_day(self, values: Floats, asks: Asks, half_life: float, days: int) -> Floats:
        """The same time on recent days of any type."""
        where = self.day_before, asks.targets, asks.origins
        return profile(values, self.alike, *where, half_life, days)

    def by_season(
        self, values: Floats, asks: Asks, half_life: float, seasons: int = SEASONS_READ
    ) -> Floats:
        """The same point of recent weeks, or of recent years for slower data."""
        where = self.season_before, asks.targets, asks.origins
        return profile(values, self.day_off, *where, half_life, seasons)

    def level(self, values: Floats) -> Floats:
        return trailing_mean(values, self.rhythm.per_season)

    def usual(self, values: Floats, asks: Asks) -> Floats:
        if self.rhythm.has_weekdays:
            by_type = self.by_day_type(values, asks, K.type_hl)
            by_weekday = self.by_season(values, asks, K.week_hl)
            return (filled(by_type, by_weekday) + filled(by_weekday, by_type)) / 2
        level = self.level(values)
        if self.rhythm.per_season == 1:
            return level[asks.latest]
        return level[asks.latest] + filled(self.by_season(values - level, asks, K.year_hl), 0)

    def years_before(self) -> tuple[Integers, Integers]:
        """The positions of the same weekday and of the same date, a year earlier."""
        days = self.rhythm.grid.local(self.periods).astype("datetime64[D]")
        months = days.astype("datetime64[M]")
        lengths = months.astype("datetime64[D]") - (months - 12).astype("datetime64[D]")
        same_date = self.rhythm.days_before(self.periods, lengths.astype(np.int64))
        return self.rhythm.days_before(self.periods, 364), same_date
