"""Day types, holidays and events, period by period."""

from dataclasses import dataclass

import numpy as np

from robustcast._utils.arrays import Flags, Floats, Integers
from robustcast.forecasting.data.calendar.holidays import THURSDAY, holiday_counts
from robustcast.forecasting.data.calendar.spans import covered
from robustcast.forecasting.data.filters import filled, last_set
from robustcast.forecasting.data.panel import Covariate, RawPanel
from robustcast.forecasting.data.rhythm import YEAR
from robustcast.forecasting.settings import ModelSettings
from robustcast.tables.grid import DAY

_RARE = 0.1


@dataclass(frozen=True)
class DayMark:
    """A known covariate that singles out a few weekdays, by differing from its ordinary value."""

    variable: str
    ordinary: float | None
    ordinary_label: str | None
    day_off: bool
    """Those days have looked more like weekends than like other weekdays."""


class Calendar:
    """Arrays are (period, series), or (period, 1) where the series do not differ."""

    def __init__(
        self, panel: RawPanel, marks: tuple[DayMark, ...], learnt: Flags, settings: ModelSettings
    ) -> None:
        """`learnt` marks the periods whose calendar effect has been taken out of the target."""
        rhythm, periods = panel.rhythm, panel.periods
        self.rhythm, self.periods = rhythm, periods
        clock = rhythm.grid.local(periods).astype(np.int64)
        self.weekday: Integers = (clock // DAY + THURSDAY) % 7
        self.time_of_day, self.time_of_year = clock % DAY / DAY, clock % YEAR / YEAR
        self.weekend = ((self.weekday >= 5) & rhythm.has_weekdays)[:, None]
        self.events = [
            covered(spans, rhythm.grid, periods, panel.series)
            for name in dict.fromkeys(event.name for event in settings.events)
            if (spans := tuple(event for event in settings.events if event.name == name))
        ]
        brief = rhythm.per_season * 2 if rhythm.has_weekdays else 2
        self.brief_events = covered(settings.events, rhythm.grid, periods, panel.series, brief)
        """Their values say nothing about the days that follow."""
        # An excluded span has no targets, and must not pass for a feed that has stopped.
        self.planned = learnt | covered(settings.exclude, rhythm.grid, periods, panel.series)
        self.day_off = np.zeros(panel.observed.shape, bool)
        covariates = {covariate.name: covariate for covariate in panel.covariates}
        for mark in marks:
            marked = _marked(covariates[mark.variable], mark, rhythm.blocks(periods))
            self.planned |= marked & ~self.weekend
            self.day_off |= marked & mark.day_off
        self.holidays: list[Floats] = []
        """With a country: the holidays in each period, and in the block after it."""
        if settings.country or settings.countries:
            places = settings.places(panel.series)
            counts = [holiday_counts(rhythm, periods + k, places) for k in (0, rhythm.per_block)]
            self.holidays = [count * ~learnt for count in counts]
            self.planned |= counts[0] > 0
            self.day_off |= (counts[0] > 0) & rhythm.has_weekdays
        self.special = self.day_off & ~learnt & ~self.weekend
        """Events and days off, which only a model that knows the calendar can forecast."""
        self.day_off = self.special | self.weekend
        for days in self.events:
            self.planned, self.special = self.planned | days, self.special | days
        self.has_days_off = bool(self.holidays) or any(mark.day_off for mark in marks)

    def special_days(self, targets: Integers) -> list[Floats]:
        """Indicators of holidays and of the days next to them."""
        columns: list[Floats] = []
        if self.rhythm.has_weekdays and self.has_days_off:
            for position in (targets, np.maximum(targets - self.rhythm.per_block, 0)):
                columns.append((self.day_off[position] & ~self.weekend[position]).astype(float))
        return columns + [days[targets] for days in self.holidays]

    def month_shapes(self) -> list[Floats]:
        """For monthly data: each month's days, weekend days and holidays, over its usual days."""
        if self.rhythm.per_year != 12:
            return []
        first, stop = (
            self.rhythm.grid.local(self.periods + k).astype("datetime64[D]") for k in (0, 1)
        )
        days = (stop - first).astype(float)
        counts = days, days - np.busday_count(first, stop)
        return [count / 30 for count in (*(c[:, None] for c in counts), *self.holidays[:1])]

    def waves(self, targets: Integers) -> list[Floats]:
        """Where in the week, the day and the year each target falls."""
        rhythm, columns = self.rhythm, []
        harmonics = 2 if rhythm.has_weekdays else min(6, rhythm.per_year // 2)
        columns += _waves(self.time_of_year[targets], harmonics)
        if rhythm.has_weekdays:
            columns += [(self.weekday[targets, None] == day) * 1.0 for day in range(7)]
        if rhythm.intraday:
            daily = _waves(self.time_of_day[targets], min(2, rhythm.per_block // 2))
            columns += daily + [wave * self.day_off[targets] for wave in daily]
        return columns


def find_day_marks(panel: RawPanel) -> tuple[DayMark, ...]:
    """Covariates of any name that flag a few whole weekdays, or only the start of each."""
    rhythm, marks = panel.rhythm, []
    if not rhythm.has_weekdays:
        return ()
    days = rhythm.blocks(panel.periods)
    weekdays = (days + THURSDAY) % 7 < 5
    same_day = np.append(False, days[1:] == days[:-1])
    for covariate in panel.covariates:
        values = covariate.values if covariate.labels is None else filled(covariate.values, -1)
        seen = weekdays[:, None] & np.isfinite(panel.observed) & np.isfinite(values)
        levels, counts = np.unique(values[seen], return_counts=True)
        if not covariate.known or len(levels) < 2 or counts.max() < (1 - _RARE) * counts.sum():
            continue
        ordinary = float(levels[counts.argmax()])
        unusual = seen & (values != ordinary)
        begins_late = unusual & np.roll(seen & ~unusual, 1, axis=0) & same_day[:, None]
        if begins_late.any() or (covariate.labels is None and len(levels) > 2):
            continue
        label = covariate.labels[int(ordinary)] if covariate.labels and ordinary >= 0 else None
        mark = DayMark(covariate.name, None if covariate.labels else ordinary, label, False)
        day_off = _like_weekends(panel, _marked(covariate, mark, days), weekdays)
        marks.append(DayMark(mark.variable, mark.ordinary, label, day_off))
    return tuple(marks)


def _marked(covariate: Covariate, mark: DayMark, days: Integers) -> Flags:
    ordinary = mark.ordinary
    if covariate.labels is not None and mark.ordinary_label in covariate.labels:
        ordinary = covariate.labels.index(mark.ordinary_label)
    unusual = np.isfinite(covariate.values) & (covariate.values != ordinary)
    latest = last_set(unusual)
    return np.asarray((latest > 0) & (days[latest] == days[:, None]))


def _like_weekends(panel: RawPanel, marked: Flags, weekdays: Flags) -> bool:
    rhythm, values = panel.rhythm, np.where(panel.sound, panel.observed, np.nan)
    targets = np.flatnonzero(weekdays & marked.any(axis=1))
    lags = np.arange(1, 15)[:, None] * rhythm.per_block
    before = np.maximum(targets - lags, 0)
    distances = np.abs(values[before] - values[targets])
    usable = np.isfinite(distances) & marked[targets]
    to_weekend = distances[usable & ~weekdays[before][..., None]]
    to_weekday = distances[usable & weekdays[before][..., None] & ~marked[before]]
    return bool(len(to_weekend) and len(to_weekday) and to_weekend.mean() < to_weekday.mean())


def _waves(phase: Floats, harmonics: int) -> list[Floats]:
    angle = 2 * np.pi * phase[:, None]
    return [wave(k * angle) for k in range(1, harmonics + 1) for wave in (np.sin, np.cos)]
