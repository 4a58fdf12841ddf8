"""A ridge autoregression on long lags for each series, shrunk toward the pooled one.

Lags are centred on the mean of the last day, week or year, so that a level carries over. The fit is
a function of each series' moments, and forecasts are recursive.
"""

from dataclasses import dataclass, field

import numpy as np

from robustcast._utils.arrays import Flags, Floats, Integers, kernel
from robustcast.forecasting.candidates.base import Candidate, refit_points
from robustcast.forecasting.data.adjusted import Panel
from robustcast.forecasting.data.filters import carried, filled, profile
from robustcast.forecasting.data.queries import Blocks, Queries
from robustcast.forecasting.data.rhythm import Rhythm
from robustcast.forecasting.training.timeline import Timeline
from robustcast.forecasting.tuning import AUTOREGRESSION as TUNED


@dataclass
class Autoregression(Candidate):
    reads_inputs = False

    fits: Timeline = field(default_factory=Timeline)
    """(entry, lag and then drift, 1 + series): the pooled fit first; zeros for no fit."""

    @property
    def names(self) -> tuple[str, ...]:
        return ("autoregression",)

    def learn(self, panel: Panel, blocks: Blocks) -> None:
        rhythm, values = panel.rhythm, _gapless(panel)
        lags, cycle = _lags(rhythm)
        ends = refit_points(blocks, TUNED.refit_every[rhythm.pace], first=not len(self.fits.starts))
        window = min(TUNED.window[rhythm.pace] * rhythm.per_block, panel.reach // 2 + 200)
        stride = -(-window // TUNED.most_rows) | 1
        seen = np.ascontiguousarray(np.isfinite(panel.scaled).T & ~panel.calendar.special.T)
        fits = np.zeros((len(ends), len(lags) + 1, 1 + len(panel.series)))
        for fit, end in zip(fits, ends - panel.start, strict=True):
            periods = np.arange(end - 1, max(end - window, lags[-1]), -stride)
            fit[:] = _fit(*_moments(values, seen, periods, lags, cycle, TUNED.huber))
        self.fits = self.fits.extended(ends, fits)

    def forecast(self, panel: Panel, queries: Queries) -> Floats:
        if not len(self.fits.starts):
            return np.full((len(queries), len(panel.series)), np.nan)
        order = np.argsort(queries.origins, kind="stable")
        origins, firsts = np.unique(queries.origins[order], return_index=True)
        entries = self.fits.serving(origins + panel.start)
        entries[origins + panel.start < self.fits.starts[0]] = -1
        rows = origins, entries, np.append(firsts, len(order)), order, queries.steps
        values = np.ascontiguousarray(_gapless(panel).T)
        return panel.unscaled(_recurse(values, rows, self.fits.values, *_lags(panel.rhythm)))


def _lags(rhythm: Rhythm) -> tuple[Integers, int]:
    """The lags, and the length of the cycle over which they are centred."""
    day = rhythm.per_block
    if rhythm.intraday:
        near = np.arange(1, min(2 * day + 3, 51 if day <= 24 else 27))
        return np.union1d(near, np.arange(1, 8)[:, None] * day + [-1, 0, 1]), day
    season = rhythm.per_season
    if rhythm.has_weekdays:
        return np.union1d(np.arange(1, 2 * season + 2), season * np.arange(3, 9)), season
    return np.arange(1, season + 4), season


def _gapless(panel: Panel) -> Floats:
    """(series, period): a missing value is taken from recent cycles, or else carried on."""
    values = np.where(panel.calendar.special, np.nan, panel.scaled)
    gaps = np.flatnonzero((np.isnan(values) & (panel.last_value_at > 0)).any(axis=1))
    if len(gaps):
        rhythm, any_day = panel.rhythm, np.zeros(values.shape, bool)
        usual = profile(values, any_day, any_day, panel.season_before, Queries(gaps, gaps, 1), 1, 4)
        near = carried(values, max(rhythm.per_block // 12, 1))[gaps]
        first, second = (usual, near) if rhythm.pace == "days" else (near, usual)
        values[gaps] = filled(values[gaps], filled(first, second))
    return np.ascontiguousarray(values.T)


def _fit(grams: Floats, scales: Floats) -> Floats:
    """(coefficient, 1 + series), from each series' products of its lags, 1 and the target."""
    size = grams.shape[1] - 1
    fits, counts = np.zeros((size, 1 + len(grams))), grams[:, size - 1, size - 1]
    if counts.sum() < TUNED.least_rows * size:
        return fits
    variances = np.ones(len(grams))
    for _ in range(3):
        # A series that the pooled fit serves badly must not rule it.
        total = np.tensordot(1 / variances, grams, 1)
        pooled = np.linalg.solve(total[:-1, :-1] + 10 * np.eye(size), total[:-1, -1])
        contrast = np.append(-pooled, 1)
        variances = (grams @ contrast) @ contrast / np.maximum(counts, 1) + 1e-3
    own = np.flatnonzero(counts > 0)
    fits[:-1, 0] = pooled[:-1]
    fits[:, 1 + own] = _shrunk(grams, own, TUNED.ridge * variances, np.asarray(pooled)).T
    fits[-1, 1:] *= scales
    return fits


@kernel
def _shrunk(grams: Floats, own: Integers, ridges: Floats, prior: Floats) -> Floats:
    """(series, coefficient). With the right side as a last row, Cholesky does half of the solve."""
    size = len(prior)
    fits = np.empty((len(own), size))
    for position, series in enumerate(own):
        gram = grams[series].copy()
        for i in range(size):
            gram[i, i] += ridges[series]
            gram[size, i] = gram[i, size] = gram[size, i] + ridges[series] * prior[i]
        gram[size, size] = 1e200
        lower = np.linalg.cholesky(gram)
        for i in range(size - 1, -1, -1):
            fits[position, i] = lower[size, i] / lower[i, i]
            for j in range(i):
                lower[size, j] -= lower[i, j] * fits[position, i]
    return fits


@kernel
def _moments(
    values: Floats, seen: Flags, periods: Integers, lags: Integers, cycle: int, huber: float
) -> tuple[Floats, Floats]:
    """Each series' weighted products of its scaled rows, and its scale."""
    size = len(lags) + 2
    grams, scales = np.zeros((len(values), size, size)), np.zeros(len(values))
    rows, changes = np.empty((len(periods), size)), np.empty((2, len(periods)))
    sums, gaps = np.empty(values.shape[1]), np.empty(values.shape[1], np.int64)
    for series in range(len(values)):
        own, count, total, missing = values[series], 0, 0.0, 0
        for t, value in enumerate(own):
            total, missing = total + (value if value == value else 0.0), missing + (value != value)
            sums[t], gaps[t] = total, missing
        plain = seasonal = height = 0.0
        for t in periods:
            if not seen[series, t] or gaps[t] != gaps[t - lags[-1] - 1]:
                continue
            centre, row = (sums[t - 1] - sums[t - 1 - cycle]) / cycle, rows[count]
            for column, lag in enumerate(lags):
                row[column] = own[t - lag] - centre
            row[-1], changes[0, count] = own[t] - centre, abs(own[t] - own[t - 1])
            changes[1, count] = abs(own[t] - own[t - 1] - own[t - cycle] + own[t - cycle - 1])
            plain, seasonal = plain + changes[0, count], seasonal + changes[1, count]
            height, count = height + abs(row[-1]), count + 1
        sizes, total = changes[int(seasonal < plain)], seasonal if seasonal < plain else plain
        if count < 2 or not total > 1e-9 * height:
            continue
        scale = scales[series] = total / count
        for position in range(count):
            root = min(1.0, huber * scale / (sizes[position] + 1e-300)) ** 0.5 / scale
            rows[position, -2] = scale
            for column in range(size):
                rows[position, column] *= root
        np.dot(rows[:count].T, rows[:count], grams[series])
    return grams, scales


@kernel
def _recurse(
    values: Floats,
    rows: tuple[Integers, Integers, Integers, Integers, Integers],
    fits: Floats,
    lags: Integers,
    cycle: int,
) -> Floats:
    """(row, series), from (period, series) `values`."""
    origins, entries, firsts, order, steps = rows
    width, back = values.shape[1], lags[-1]
    result, path = np.full((len(order), width), np.nan), np.empty((back + steps.max(), width))
    total, rest, low, high = np.empty(width), np.empty(width), np.empty(width), np.empty(width)
    coefs, loaded = np.empty((fits.shape[1], width)), -1
    for position, origin in enumerate(origins):
        entry, wanted = entries[position], order[firsts[position] : firsts[position + 1]]
        if entry < 0 or origin <= back or not fits[entry, :, 0].any():
            continue
        for series in range(width if entry != loaded else 0):
            has_own = series + 1 < fits.shape[2] and fits[entry, 0, series + 1] != 0
            rest[series] = 1.0
            for column in range(len(coefs)):
                coefs[column, series] = fits[entry, column, series + 1 if has_own else 0]
                rest[series] -= coefs[column, series] if column < len(lags) else 0.0
        loaded, furthest = entry, 0
        for row in wanted:
            furthest = max(furthest, steps[row])
        for series in range(width):
            low[series] = high[series] = values[origin - back, series]
            total[series] = 0.0
        for period in range(back):
            for series in range(width):
                path[period, series] = values[origin - back + period, series]
                total[series] += path[period, series] if period >= back - cycle else 0.0
                low[series] = min(low[series], path[period, series])
                high[series] = max(high[series], path[period, series])
        for period in range(back, back + furthest):
            for series in range(width):
                path[period, series] = coefs[-1, series] + rest[series] * total[series] / cycle
            for column, lag in enumerate(lags):
                for series in range(width):
                    path[period, series] += coefs[column, series] * path[period - lag, series]
            for series in range(width):
                # An explosive fit abstains.
                room = high[series] - low[series]
                if not low[series] - room <= path[period, series] <= high[series] + room:
                    path[period, series] = np.nan
                total[series] += path[period, series] - path[period - cycle, series]
        for row in wanted:
            for series in range(width):
                result[row, series] = path[back + steps[row] - 1, series]
    return result
