"""How the size of a series' noise goes with the time of day, of the week and of the year."""

from collections.abc import Iterator

import numpy as np

from robustcast._utils.arrays import Floats, Integers
from robustcast.forecasting.data.calendar.days import Calendar, sums_by
from robustcast.forecasting.data.filters import filled
from robustcast.forecasting.tuning import STABLE


def fit_noise(calendar: Calendar, errors: Floats) -> tuple[Floats, ...]:
    """For each season, (bin, series and then any other) factors on the size of the errors."""
    sizes, present = np.abs(filled(errors, 0)), np.isfinite(errors)
    sizes /= sizes.sum(axis=0) / np.maximum(present.sum(axis=0), 1) + 1e-300
    sizes, tables = np.minimum(sizes, 2 * STABLE.wild), []
    for count, bins, cycles in _seasons(calendar):
        cycles = cycles - cycles[0]
        shape = cycles[-1] + 1, count, -1
        sums, rows = (
            sums_by(cycles * count + bins, shape[0] * count, part).reshape(shape)
            for part in (sizes, present)
        )
        shared = _factors(sums.sum(axis=2, keepdims=True), rows.sum(axis=2, keepdims=True))
        own = _factors(sums / shared, rows) if sizes.shape[1] > 1 else 1
        tables.append(np.column_stack([shared * own, shared]))
        sizes = sizes / tables[-1][bins, :-1]
    return tuple(tables)


def noise_factors(tables: tuple[Floats, ...], calendar: Calendar, series: Integers) -> Floats:
    """(period, series). `series` are positions among the fitted ones, or -1 for any other."""
    factors = np.ones((len(calendar.periods), len(series)))
    for table, (_, bins, _) in zip(tables, _seasons(calendar), strict=False):
        if (table != 1).any():
            factors *= table[:, series][bins]
    return factors


def _seasons(calendar: Calendar) -> Iterator[tuple[int, Integers, Integers]]:
    """Each season's number of bins, and each period's bin and cycle."""
    rhythm, days = calendar.rhythm, calendar.dates.astype(np.int64)
    # Four weeks are one cycle here, so that a bin has several values in each.
    if rhythm.intraday:
        yield 24, (calendar.time_of_day * 24).astype(np.int64), days // 7
    if rhythm.has_weekdays:
        yield 7, calendar.weekday, days // 28
    if rhythm.per_year > 1:
        count = 24 if rhythm.has_weekdays else min(rhythm.per_year, 12)
        years = calendar.dates.astype("datetime64[Y]").astype(np.int64)
        yield count, (calendar.time_of_year * count + 1e-6).astype(np.int64) % count, years


def _factors(sums: Floats, rows: Floats) -> Floats:
    """(bin, series), from (cycle, bin, series) sums. They count as far as the cycles agree."""
    seen = rows > 0
    cycles = seen.sum(axis=0)
    means = sums.sum(axis=0) / (rows.sum(axis=0) + 1e-300) + 0.02
    overall = sums.sum(axis=(0, 1)) / (rows.sum(axis=(0, 1)) + 1e-300) + 0.02
    logs = np.where(cycles > 1, np.log(means / overall), 0)
    # A cycle that is rough throughout is no disagreement about the season.
    ratios = (sums / (rows + 1e-300) + 0.02) / means * seen
    ratios /= ratios.sum(axis=1, keepdims=True) / np.maximum(seen.sum(1, keepdims=True), 1) + 1e-300
    free = np.maximum(cycles - 1, 0).sum(axis=0)
    apart = ((ratios - 1) ** 2 * seen * (cycles > 1)).sum(axis=(0, 1)) / np.maximum(free, 1)
    chance = (apart / np.maximum(cycles, 1) * (cycles > 1)).sum(axis=0)
    trust = np.maximum(1 - 2 * chance / ((logs**2).sum(axis=0) + 1e-300), 0)
    return np.asarray(np.exp(logs * trust * (free >= len(means) / 2)))
