"""Anchor regression refitted after every block, from moments that forget.

This is `Moments.__add__` and `anchor_fit` fused into one compiled loop, since a replay of history
refits thousands of times and the calls would cost more than the arithmetic.

Several memories learn the same rows. Each is a ridge fit toward the memory before it, so a short
one needs few rows to correct a long one. An anchor level is one series over a run of blocks;
gamma applies to a level, and the memories fade, when it closes.
"""

from dataclasses import dataclass

import numpy as np

from robustcast.core.arrays import Flags, Floats, Integers, kernel
from robustcast.core.moments import Moments

ROWS, LEVELS = 0, 1


@dataclass
class RollingAnchor:
    """Moments by (memory, ROWS or LEVELS), the target last, and the sums of the open levels."""

    decays: Floats
    weights: Floats
    means: Floats
    scatters: Floats
    open_weights: Floats
    open_sums: Floats

    @classmethod
    def empty(cls, width: int, half_lives: Floats) -> "RollingAnchor":
        """`half_lives` are in levels."""
        shape = (len(half_lives), 2)
        moments = np.zeros(shape), np.zeros((*shape, width)), np.zeros((*shape, width, width))
        return cls(0.5 ** (1 / half_lives), *moments, np.zeros(0), np.zeros((0, width)))

    def moments(self, memory: int, part: int) -> Moments:
        weight = float(self.weights[memory, part])
        return Moments(round(weight), weight, self.means[memory, part], self.scatters[memory, part])

    def drop_open_levels(self) -> None:
        """Let the rows of the open levels belong to no level."""
        self.open_weights, self.open_sums = self.open_weights[:0], self.open_sums[:0]

    def roll(
        self,
        rows: Floats,
        weights: Floats,
        blocks: "Blocks",
        gammas: Floats,
        penalties: Floats,
        priors: Floats,
    ) -> Floats:
        """Learn block by block, and return the coefficients after each.

        `rows` is (column, row, series) and `weights` (row, series). Each variant has a gamma.
        `penalties` is (memory, variant, column), in rows' weight: infinity holds a coefficient at
        its prior. `priors` is (block, variant, column) and the result (block, memory, variant,
        column). In all three the intercept stands in the target's place.
        """
        added = weights.shape[1] - len(self.open_weights)
        if added:
            self.open_weights = np.pad(self.open_weights, (0, added))
            self.open_sums = np.pad(self.open_sums, ((0, added), (0, 0)))
        rows, weights, priors = (np.ascontiguousarray(part) for part in (rows, weights, priors))
        state = self.decays, self.weights, self.means, self.scatters
        schedule = blocks.offsets, blocks.closes_level, blocks.refit
        open_levels = self.open_weights, self.open_sums
        return _roll(rows, weights, *schedule, *state, *open_levels, gammas, penalties, priors)


@dataclass(frozen=True)
class Blocks:
    offsets: Integers
    """Block i is the rows from `offsets[i]` up to `offsets[i + 1]`."""
    closes_level: Flags
    refit: Flags
    """Whether the coefficients after the block are wanted."""


@kernel
def _roll(
    rows: Floats,
    row_weights: Floats,
    offsets: Integers,
    closes_level: Flags,
    refit: Flags,
    decays: Floats,
    weights: Floats,
    means: Floats,
    scatters: Floats,
    open_weights: Floats,
    open_sums: Floats,
    gammas: Floats,
    penalties: Floats,
    priors: Floats,
) -> Floats:
    width, _, n_series = rows.shape
    flat = rows.reshape(width, -1)
    fits = np.zeros((len(refit), len(decays), len(gammas), width))
    for block in range(len(refit)):
        first, stop = offsets[block], offsets[block + 1]
        shares = row_weights[first:stop].reshape(-1)
        _merge(flat, first * n_series, shares, ROWS, np.ones_like(decays), weights, means, scatters)
        for row in range(first, stop):
            for series in range(n_series):
                open_weights[series] += row_weights[row, series]
        for column in range(width):
            for row in range(first, stop):
                for series in range(n_series):
                    open_sums[series, column] += row_weights[row, series] * rows[column, row, series]
        if closes_level[block]:
            level_means = np.zeros((width, n_series))
            for series in range(n_series):
                for column in range(width if open_weights[series] else 0):
                    level_means[column, series] = open_sums[series, column] / open_weights[series]
            # An empty level leaves the memories as they were: a gap is no reason to forget.
            if open_weights.any():
                _merge(level_means, 0, open_weights, LEVELS, decays, weights, means, scatters)
            open_weights[:], open_sums[:] = 0.0, 0.0
        for memory in range(len(decays) if refit[block] else 0):
            for variant in range(len(gammas)):
                _solve(
                    weights[memory, ROWS],
                    means[memory, ROWS],
                    scatters[memory],
                    gammas[variant],
                    penalties[memory, variant],
                    fits[block, memory - 1, variant] if memory else priors[block, variant],
                    fits[block, memory, variant],
                )
    return fits


@kernel
def _merge(
    columns: Floats,
    first: int,
    shares: Floats,
    part: int,
    decays: Floats,
    weights: Floats,
    means: Floats,
    scatters: Floats,
) -> None:
    """Add weighted rows to one part of every memory, then fade both parts."""
    width, weight = len(columns), shares.sum()
    if weight == 0:
        return
    mean, centred, roots = np.empty(width), np.empty((width, len(shares))), np.sqrt(shares)
    for column in range(width):
        values = columns[column, first : first + len(shares)]
        mean[column] = np.dot(values, shares) / weight
        for row in range(len(shares)):
            centred[column, row] = (values[row] - mean[column]) * roots[row]
    added = np.dot(centred, centred.T)
    gap = np.empty(width)
    for memory in range(len(decays)):
        before, decay, scatter = weights[memory, part], decays[memory], scatters[memory, part]
        share = weight / (before + weight)
        for i in range(width):
            gap[i] = mean[i] - means[memory, part, i]
            means[memory, part, i] += share * gap[i]
        for i in range(width):
            pull = before * share * gap[i]
            for j in range(width):
                scatter[i, j] = decay * (scatter[i, j] + added[i, j] + pull * gap[j])
        weights[memory, part] = decay * (before + weight)
        if decay != 1:
            weights[memory, 1 - part] *= decay
            other = scatters[memory, 1 - part].reshape(-1)
            for i in range(len(other)):
                other[i] *= decay


@kernel
def _solve(
    weight: float,
    mean: Floats,
    scatters: Floats,
    gamma: float,
    penalty: Floats,
    prior: Floats,
    fit: Floats,
) -> None:
    """Fit the prior's residuals on the columns of finite penalty, and add that to the prior."""
    last = len(mean) - 1
    free, size = np.empty(last, np.int64), 0
    residual = np.ones(last + 1)
    for column in range(last):
        fit[column], residual[column], free[size] = prior[column], -prior[column], column
        size += penalty[column] < np.inf
    bias = np.dot(mean, residual) - prior[last]
    # What is left of the means' pull once a penalised intercept has taken its part.
    pull = weight * penalty[last] / (weight + penalty[last])
    total, between = scatters[ROWS], scatters[LEVELS]
    gram, step = np.empty((size, size)), np.empty(size)
    for i in range(size):
        a = free[i]
        step[i] = pull * mean[a] * bias
        step[i] += np.dot(total[a], residual) + (gamma - 1) * np.dot(between[a], residual)
        for j in range(i + 1):
            b = free[j]
            gram[i, j] = total[a, b] + (gamma - 1) * between[a, b] + pull * mean[a] * mean[b]
            gram[j, i] = gram[i, j]
        gram[i, i] += penalty[a]
    lower = np.linalg.cholesky(gram)
    for i in range(size):
        for j in range(i):
            step[i] -= lower[i, j] * step[j]
        step[i] /= lower[i, i]
    for i in range(size - 1, -1, -1):
        step[i] /= lower[i, i]
        for j in range(i):
            step[j] -= lower[i, j] * step[i]
        fit[free[i]] += step[i]
        bias -= mean[free[i]] * step[i]
    fit[last] = prior[last] + bias * weight / (weight + penalty[last])
