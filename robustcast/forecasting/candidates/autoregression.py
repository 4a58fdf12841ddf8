"""A ridge autoregression on long lags for each series, shrunk toward the pooled one.

Lags are centred on the mean of the last day, week or year, so that a level carries over. The fit is
a function of each series' moments, and forecasts are recursive.
"""

from dataclasses import dataclass, field

import numpy as np

from robustcast._utils.arrays import Flags, Floats, Integers, kernel
from robustcast.forecasting.candidates.base import Candidate
from robustcast.forecasting.data.filters import decayed_mean, filled, to_power
from robustcast.forecasting.data.queries import Queries
from robustcast.forecasting.data.rhythm import Rhythm
from robustcast.forecasting.panel import Panel
from robustcast.forecasting.training.timeline import widened
from robustcast.forecasting.tuning import AUTOREGRESSION as TUNED


@dataclass
class Autoregression(Candidate):
    fits: Floats = field(default_factory=lambda: np.zeros((0, 0)))
    """(lag and then drift, 1 + series): the pooled fit first; zeros for no fit."""

    @property
    def names(self) -> tuple[str, ...]:
        return ("autoregression",)

    def reach(self, rhythm: Rhythm) -> float:
        return int(_lags(rhythm)[0][-1]) + 4 * rhythm.per_season

    def fit(self, panel: Panel) -> None:
        rhythm, end, (lags, cycle) = panel.rhythm, len(panel.periods), _lags(panel.rhythm)
        window = TUNED.window[rhythm.pace] * rhythm.per_block
        periods = np.arange(
            end - 1, max(end - window, lags[-1]), -(-(-window // TUNED.most_rows) | 1)
        )
        seen = np.ascontiguousarray(np.isfinite(panel.scaled).T)
        self.fits = _fit(*_moments(_gapless(panel), seen, periods, lags, cycle, TUNED.huber))

    def forecast(self, panel: Panel, queries: Queries) -> Floats:
        if not self.fits.any():
            return np.full((len(queries), len(panel.series)), np.nan)
        order = np.argsort(queries.origins, kind="stable")
        origins, firsts = np.unique(queries.origins[order], return_index=True)
        rows = origins, np.append(firsts, len(order)), order, queries.steps
        values, coefs = (
            np.ascontiguousarray(_gapless(panel).T),
            widened(self.fits, 1 + len(panel.series)),
        )
        coefs = np.where(coefs[0, 1:] != 0, coefs[:, 1:], coefs[:, :1])
        return panel.unscaled(
            _recurse(values, rows, np.ascontiguousarray(coefs), *_lags(panel.rhythm))
        )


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
    """(series, period): a missing value is the stable model's season on the last level."""
    values, structure = panel.scaled, panel.structure
    if (np.isnan(values) & (panel.last_value_at > 0)).any():
        level = decayed_mean(panel.remainder, max(panel.rhythm.per_block / 12, 1))
        level = np.take_along_axis(level, panel.last_value_at, 0)
        values = filled(
            values, to_power(structure.links.inverse(level + structure.seasons), panel.kind.power)
        )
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
    rows: tuple[Integers, Integers, Integers, Integers],
    coefs: Floats,
    lags: Integers,
    cycle: int,
) -> Floats:
    """(row, series), from (period, series) `values`."""
    origins, firsts, order, steps = rows
    width, back = values.shape[1], lags[-1]
    result, path = np.full((len(order), width), np.nan), np.empty((back + steps.max(), width))
    total, rest, low, high = np.empty(width), np.ones(width), np.empty(width), np.empty(width)
    for column in range(len(lags)):
        for series in range(width):
            rest[series] -= coefs[column, series]
    for position, origin in enumerate(origins):
        wanted, furthest = order[firsts[position] : firsts[position + 1]], 0
        if origin <= back:
            continue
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
