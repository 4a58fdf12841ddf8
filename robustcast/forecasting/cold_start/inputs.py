"""All that is known of a period without its series' own targets, as the columns of a regression."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from robustcast._utils.arrays import Flags, Floats, Integers
from robustcast.forecasting.data.calendar.holidays import THURSDAY, holiday_counts
from robustcast.forecasting.data.filters import carried, decayed_mean, filled, last_set
from robustcast.forecasting.data.panel import Covariate, RawPanel
from robustcast.forecasting.data.rhythm import YEAR
from robustcast.forecasting.features.covariates import FEW_COVARIATES
from robustcast.forecasting.settings import ModelSettings
from robustcast.forecasting.tuning import COLD_START as TUNED
from robustcast.tables.grid import DAY

OTHER, TIME_OF_YEAR = -1, -2


@dataclass(frozen=True)
class Rows:
    """The columns of some cells of a panel."""

    inputs: Floats
    """(cell, column), about standard; 0 where there is no value."""
    variables: Integers
    """(column,): the known covariate that each comes from, or `OTHER` or `TIME_OF_YEAR`."""
    anchors: Floats
    """(cell, column): the named anchors, as numbers and indicators."""
    novelty: Floats
    """(cell,): the furthest that a number lies outside its range in training, in deviations."""


class Inputs:
    """Encodings frozen on the `training` cells of a panel. Arrays are (period, series)."""

    def __init__(
        self,
        panel: RawPanel,
        static: list[Covariate],
        launches: Integers,
        training: Flags,
        settings: ModelSettings,
        *,
        later: bool,
    ) -> None:
        """`launches` is each series' first position, or a negative number if it is not new.

        `later` is as in a `Task`.
        """
        rhythm, self._shape = panel.rhythm, training.shape
        self._columns: list[tuple[Floats, int]] = []
        known = [covariate for covariate in panel.covariates if covariate.known]
        # A new series of slower data has too few rows for a recent mean, and in a frozen fit the
        # departures would hide a lasting change of an input.
        departs = rhythm.intraday and not later and len(known) <= FEW_COVARIATES
        for variable, covariate in enumerate(known):
            values = carried(covariate.values, rhythm.per_block // 4)
            lines = _lines(values, covariate.labels, training)
            if departs and lines and covariate.labels is None:
                lines += _departures(lines[0], training, rhythm.per_block)
            self._columns += [(line, variable) for line in lines]
        for attribute in static:
            newest = np.take_along_axis(
                attribute.values, last_set(np.isfinite(attribute.values))[-1:], 0
            )
            lines = _lines(newest, attribute.labels, np.asarray(training.any(axis=0))[None])
            self._columns += [(line, OTHER) for line in lines]
        clock = rhythm.grid.local(panel.periods).astype(np.int64)[:, None]
        self._columns += [(line, OTHER) for line in _calendar(panel, clock, settings)]
        if np.ptp(np.flatnonzero(training.any(axis=1))) + 1 >= rhythm.per_year:
            count = 2 if rhythm.has_weekdays else min(6, rhythm.per_year // 2)
            self._columns += [(line, TIME_OF_YEAR) for line in _waves(clock, YEAR, count)]
        ages = np.arange(len(training))[:, None] - launches
        if (training & (launches >= 0)).any():
            for blocks in TUNED.launch_blocks:
                ramp = np.exp(-np.maximum(ages, 0) / blocks / rhythm.per_block) * (launches >= 0)
                self._columns.append((2 * ramp, OTHER))
        self._anchors = [
            line for each in panel.anchors for line in _lines(each.values, each.labels, training)
        ]
        self._ranges = [
            (line, np.nanmin(line[training]), np.nanmax(line[training]))
            for line, variable in self._columns
            if variable >= 0 and np.isfinite(line[training]).any()
        ]

    def rows(self, periods: Integers, series: Integers) -> Rows:
        def cells(lines: list[Floats]) -> Floats:
            taken = [np.broadcast_to(line, self._shape)[periods, series] for line in lines]
            return np.nan_to_num(np.reshape(taken, (len(lines), len(periods))).T)

        novelty = np.zeros(len(periods))
        for line, low, high in self._ranges:
            values = line[periods, series]
            novelty = np.fmax(novelty, np.fmax(low - values, values - high))
        lines, variables = [line for line, _ in self._columns], [v for _, v in self._columns]
        return Rows(cells(lines), np.array(variables, np.int64), cells(self._anchors), novelty)


def _lines(values: Floats, labels: tuple[str, ...] | None, training: Flags) -> list[Floats]:
    """A number, standardised and made less skewed if it is positive; or a label's indicators."""
    seen = values[training & np.isfinite(values)]
    if not len(seen) or not np.ptp(seen):
        return []
    if labels is not None:
        shares = np.bincount(seen.astype(np.int64)) / len(seen)
        common = np.argsort(-shares, kind="stable")[: min(TUNED.most_labels, (shares > 0).sum())]
        familiar = np.isin(values, common)
        return [np.where(familiar, 2 * ((values == k) - shares[k]), np.nan) for k in common]
    if seen.min() >= 0 and abs(_skew(np.sqrt(seen))) < abs(_skew(seen)) - 0.3:
        values, seen = np.sqrt(np.maximum(values, 0)), np.sqrt(seen)
    low, high, spread = seen.min(), seen.max(), max(seen.std(), np.ptp(seen) / 12)
    return [(np.clip(values, 2 * low - high, 2 * high - low) - seen.mean()) / spread]


def _departures(line: Floats, training: Flags, per_block: int) -> list[Floats]:
    """A number less its own recent mean, and less the donors' mean at the time, where they vary."""
    donors = line[:, training.any(axis=0)]
    with np.errstate(invalid="ignore"):
        shared = (np.nansum(donors, axis=1) / np.isfinite(donors).sum(axis=1))[:, None]
    # A series whose covariates have only just begun is taken to have moved as the donors did.
    life, apart = per_block / 3, line - shared
    gaps = line - decayed_mean(shared, life) - decayed_mean(apart, life), apart
    return [gap for gap in gaps if (np.abs(gap[training]) > 1e-6).any()]


def _skew(values: Floats) -> float:
    return float(np.mean((values - values.mean()) ** 3) / values.std() ** 3)


def _waves(clock: Integers, length: float, count: int) -> list[Floats]:
    angle = 2 * np.pi * (clock % length) / length
    return [wave(k * angle) for k in range(1, count + 1) for wave in (np.sin, np.cos)]


def _calendar(panel: RawPanel, clock: Integers, settings: ModelSettings) -> Iterator[Floats]:
    """Holidays, weekdays and the time of day. `clock` is each period's local time."""
    rhythm = panel.rhythm
    weekday, off = (clock // DAY + THURSDAY) % 7, np.zeros((len(clock), 1))
    if settings.country or settings.countries:
        off = holiday_counts(rhythm, panel.periods, settings.places(panel.series))
        yield off
    if rhythm.has_weekdays:
        yield from ((weekday == day) * 2.0 for day in range(7))
    if rhythm.intraday:
        yield from (daily := _waves(clock, DAY, min(TUNED.daily_waves, rhythm.per_block // 2)))
        yield from (wave * np.maximum(weekday >= 5, filled(off, 0) > 0) for wave in daily[:6])
