"""Exponential smoothing and Theta, for daily and slower data.

A classical decomposition takes the season out. Then a grid of filters runs over what is left, and
their forecasts are averaged with weights that fall with their past errors, so nothing is optimised.
Each series' season is shrunk toward the one that the panel shares, which is all that a series with
one season of history has to go on.
"""

from dataclasses import dataclass, field

import numpy as np

from robustcast._utils.arrays import Floats, Integers, kernel, summing_kernel
from robustcast.forecasting.candidates.base import Candidate
from robustcast.forecasting.data.queries import Queries
from robustcast.forecasting.data.rhythm import Rhythm
from robustcast.forecasting.panel import Panel
from robustcast.forecasting.tuning import SMOOTHING

_MOST_SERIES = 300


@dataclass
class Smoothing(Candidate):
    shared: Floats = field(default_factory=lambda: np.zeros(1))
    """(period modulo the season,): the panel's season, relative to a series' level."""

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(name for name, *_ in SMOOTHING.families)

    def reach(self, rhythm: Rhythm) -> float:
        return SMOOTHING.window[rhythm.pace] + SMOOTHING.refit_every[rhythm.pace]

    def fit(self, panel: Panel) -> None:
        season = panel.rhythm.per_season
        shape = _shared_season(panel.scaled[1:][-3 * season :], season)
        self.shared = np.roll(shape, panel.periods[-1] + 1)

    def forecast(self, panel: Panel, queries: Queries) -> Floats:
        rhythm = panel.rhythm
        order = np.argsort(queries.origins, kind="stable")
        origins, firsts = np.unique(queries.origins[order], return_index=True)
        every = SMOOTHING.refit_every[rhythm.pace]
        refits = (origins + panel.start) // every * every - panel.start
        shared, window = np.roll(self.shared, -panel.start), SMOOTHING.window[rhythm.pace]
        values, forecasts = np.ascontiguousarray(panel.scaled.T), []
        rows = origins, refits, np.append(firsts, len(order)), order, queries.steps
        grid = np.array(
            [(alpha, *trend) for alpha in SMOOTHING.alphas for trend in SMOOTHING.trends]
        ).T
        for _, *tuning in SMOOTHING.families:
            tuned = (
                *map(float, tuning),
                0.5 ** (1 / SMOOTHING.loss_half_life),
                SMOOTHING.sharpness,
                SMOOTHING.season_bar,
            )
            forecasts.append(_smooth(values, rows, shared, window, grid.copy(), tuned).T)
        return panel.unscaled(np.array(forecasts))


def _shared_season(values: Floats, season: int) -> Floats:
    """The mean relative departure in each of the last `season` periods, as far as series agree."""
    seasons = len(values) // season
    if not seasons or season == 1:
        return np.zeros(season)
    values = values[len(values) - seasons * season :]
    values = values[:, (values[-season:] > 0).all(axis=0)][:, :_MOST_SERIES]
    if values.shape[1] < 3:
        return np.zeros(season)
    by_season = values.reshape(seasons, season, -1)
    by_season = np.where((by_season > 0).all(axis=1, keepdims=True), by_season, by_season[-1])
    shapes = (by_season / by_season.mean(axis=1, keepdims=True) - 1).mean(axis=0)
    # With more than one season, growth from the first to the last is no part of the shape.
    growth = np.log(by_season[-1].mean(axis=0) / by_season[0].mean(axis=0)) / max(seasons - 1, 1)
    shapes -= np.linspace(-0.5, 0.5, season)[:, None] * growth * (1 - 1 / season)
    shape, noise = shapes.mean(axis=1), shapes.var(axis=1, ddof=1).mean() / shapes.shape[1]
    return np.asarray(shape * max(0, 1 - 2 * noise / (np.mean(shape**2) + 1e-300)))


@summing_kernel
def _smooth(
    values: Floats,
    rows: tuple[Integers, Integers, Integers, Integers, Integers],
    shared: Floats,
    window: int,
    grid: Floats,
    tuned: tuple[float, ...],
) -> Floats:
    """(series, row). `grid` is (alpha, beta, damping and share of the first slope; filter)."""
    origins, refits, firsts, order, steps = rows
    half_life, ahead, decay, sharpness, bar = tuned
    season, size = len(shared), grid.shape[1]
    alphas, betas, dampings = grid[0], grid[1], grid[2]
    result = np.full((len(values), len(order)), np.nan)
    reach, far, lag = np.zeros((steps.max() + 1, size)), np.empty(size), int(ahead)
    for g in range(size):
        far[g] = dampings[g] * (1 + lag * dampings[g] ** (lag / 2))
        for step in range(1, len(reach)):
            reach[step, g] = dampings[g] * (1 + reach[step - 1, g])
    level, slope, loss, weights = np.empty(size), np.empty(size), np.empty(size), np.empty(size)
    before, indices = np.empty((lag + 1, size)), np.zeros(season)
    for series in range(len(values)):
        own, fitted = values[series], -1
        done = seen = 0
        count = 0.0
        for position, origin in enumerate(origins):
            refit = refits[position]
            start = max(refit - window, 1)
            while start < origin and np.isnan(own[start]):
                start += 1
            # A short series changes with every value, and costs little to fit.
            refit = origin if refit - start < 2 * season + 8 else refit
            if origin - start < 2:
                continue
            if refit != fitted:
                drift = _decompose(own, start, refit, half_life, bar, shared, indices)
                for g in range(size):
                    level[g], loss[g] = own[start] - indices[start % season], 0.0
                    slope[g] = drift * grid[3, g]
                fitted, done, seen, count = refit, start + 1, 1, 0.0
                before.fill(level[0])
            for period in range(done, origin):
                value, earlier = own[period] - indices[period % season], before[period % (lag + 1)]
                if value != value:
                    for g in range(size):
                        slope[g] *= dampings[g]
                        level[g] += slope[g]
                    continue
                seen, count = seen + 1, decay * count + 1
                least = 1 / seen
                for g in range(size):
                    expected = level[g] + dampings[g] * slope[g]
                    loss[g] = decay * loss[g] + abs(value - expected) + abs(value - earlier[g])
                    move = max(alphas[g], least) * (value - expected)
                    level[g], slope[g] = expected + move, dampings[g] * slope[g] + betas[g] * move
                    earlier[g] = level[g] + far[g] * slope[g]
            done, best, weight = origin, np.inf, 0.0
            for g in range(size):
                best = min(best, loss[g] + 1e-300)
            for g in range(size):
                excess = sharpness * count * (1 - best / (loss[g] + 1e-300))
                weights[g] = np.exp(-excess) if excess < 8 else 0.0
                weight += weights[g]
            for row in order[firsts[position] : firsts[position + 1]]:
                # A trend is carried no further ahead than the history that it rests on.
                total, sums = 0.0, reach[min(steps[row], seen)]
                for g in range(size):
                    total += weights[g] * (level[g] + sums[g] * slope[g])
                result[series, row] = total / weight + indices[(origin + steps[row] - 1) % season]
    return result


@kernel
def _decompose(
    values: Floats,
    start: int,
    stop: int,
    half_life: float,
    bar: float,
    shared: Floats,
    indices: Floats,
) -> float:
    """Set the seasonal `indices` by period modulo the season, and return the slope of the rest."""
    season, length = len(indices), stop - start
    own, sums = np.empty(length), np.zeros(length + 1)
    for t in range(length):
        own[t] = values[start + t]
        if t and np.isnan(own[t]):
            own[t] = own[t - season] if t >= season else own[t - 1]
        sums[t + 1] = sums[t] + own[t]
    level = own[-season:].sum() / min(season, length)
    for slot in range(season):
        indices[slot] = shared[slot] * level
    if season > 1 and length >= 2 * season - 1:
        gaps, weights = np.empty(length), np.empty(length)
        weight, fade = 1.0, 0.5 ** (1 / season / half_life)
        for t in range(length - 1, -1, -1):
            left = min(max(t - season // 2, 0), length - season - 1)
            right = left + 1 - season % 2
            around = sums[left + season] - sums[left] + sums[right + season] - sums[right]
            gaps[t] = own[t] - around / (2 * season) - indices[(start + t) % season]
            # Near either end the moving average is off centre.
            weights[t] = weight * (1 if left == t - season // 2 else 0.3)
            weights[t], weight = (
                weights[t] * (values[start + t] == values[start + t]),
                weight * fade,
            )
        shape, totals, squares = np.zeros(season), np.full(season, 1e-9), np.zeros(season)
        limit, spread = np.inf, 0.0
        # Huber's weights keep a one-off out of next year's season, if three can tell it.
        for _ in range(3 if length >= 3 * season else 1):
            moves, size, spread, slot = np.zeros(season), 0.0, 0.0, start % season
            totals[:], squares[:] = 1e-9, 0.0
            for t in range(length):
                gap = gaps[t] - shape[slot]
                share = weights[t] * (1 if abs(gap) <= limit else (limit / gap) ** 2)
                moves[slot], totals[slot] = moves[slot] + share * gap, totals[slot] + share
                squares[slot], slot = squares[slot] + share**2, slot + 1 if slot + 1 < season else 0
            for slot in range(season):
                shape[slot] += moves[slot] / totals[slot]
            slot = start % season
            for t in range(length):
                gap, slot = abs(gaps[t] - shape[slot]), slot + 1 if slot + 1 < season else 0
                size, spread = (
                    size + weights[t] * min(gap, limit),
                    spread + weights[t] * min(gap, limit) ** 2,
                )
            limit = 2.5 * size / weights.sum()
        middle, share, strength = shape.sum() / season, 0.0, 0.0
        for slot in range(season):
            share += squares[slot] / totals[slot] ** 2 / season
            strength += (shape[slot] - middle) ** 2 / season
        noise = spread / weights.sum() * share / max(1 - share, 0.05)
        kept = max(0.0, 1 - (bar * noise / (strength + 1e-300)) ** 2)
        for slot in range(season):
            indices[slot] += (shape[slot] - middle) * kept
    covariance = variance = 0.0
    for t in range(length):
        covariance += (t - (length - 1) / 2) * (own[t] - indices[(start + t) % season])
        variance += (t - (length - 1) / 2) ** 2
    return covariance / (variance + 1)
