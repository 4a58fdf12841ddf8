"""Anchor regression refitted after every block, from moments that forget.

This is `Moments.__add__` and `anchor_fit` fused into one compiled loop, since a replay of history
refits thousands of times and the calls would cost more than the arithmetic.

Several memories learn the same rows. Each is a ridge fit toward the memory before it, so a short
one needs few rows to correct a long one. An anchor group is one series over a run of blocks;
gamma applies to a group, and the memories fade, when it closes.
"""

from dataclasses import dataclass

import numpy as np

from robustcast._utils.arrays import Flags, Floats, Integers, kernel
from robustcast.core.moments import Moments

ROWS, GROUPS = 0, 1
_ROWS_IN_CACHE = 400


@dataclass
class RollingAnchor:
    """Moments by (memory, ROWS or GROUPS), the target last, and the sums of the open groups."""

    decays: Floats
    active: Flags
    """(memory, column): the coefficients that a memory may move. It keeps only their scatter.
    The first memory has them all, and keeps only the lower triangle."""
    weights: Floats
    means: Floats
    scatters: Floats
    open_weights: Floats
    open_sums: Floats
    held: Floats
    """(variant, column): the first memory's latest coefficients."""

    @classmethod
    def empty(cls, half_lives: Floats, active: Flags) -> "RollingAnchor":
        """`half_lives` are in groups, the longest first."""
        shape, width = (len(half_lives), 2), active.shape[1]
        moments = np.zeros(shape), np.zeros((*shape, width)), np.zeros((*shape, width, width))
        return cls(
            0.5 ** (1 / half_lives),
            active,
            *moments,
            np.zeros(0),
            np.zeros((width, 0)),
            np.zeros((2, width)),
        )

    def moments(self, memory: int, part: int) -> Moments:
        weight, scatter = float(self.weights[memory, part]), self.scatters[memory, part]
        if memory == 0:
            scatter = scatter + np.tril(scatter, -1).T
        return Moments(round(weight), weight, self.means[memory, part], scatter)

    def add_between(self, scatter: Floats) -> None:
        """Count more of the rows' scatter as lying between groups, in every memory."""
        self.scatters[0, GROUPS] += np.tril(scatter)
        self.scatters[1:, GROUPS] += scatter * self.active[1:, :, None]

    def drop_open_groups(self) -> None:
        """Let the rows of the open groups belong to no group."""
        self.open_weights, self.open_sums = self.open_weights[:0], self.open_sums[:, :0]

    def roll(
        self,
        rows: Floats,
        weights: Floats,
        blocks: "Steps",
        gammas: Floats,
        penalties: Floats,
        priors: Floats,
    ) -> Floats:
        """Learn block by block, and return the coefficients after each.

        `rows` is (column, row, series) and `weights` (row, series). Each of at most two variants
        has a gamma.
        `penalties` is (memory, variant, column), in rows' weight: infinity holds a coefficient at
        its prior. `priors` is (block, variant, column) and the result (block, memory, variant,
        column). In all three the intercept stands in the target's place.
        """
        added = weights.shape[1] - len(self.open_weights)
        if added:
            self.open_weights = np.pad(self.open_weights, (0, added))
            self.open_sums = np.pad(self.open_sums, ((0, 0), (0, added)))
        rows, weights, priors = (np.ascontiguousarray(part) for part in (rows, weights, priors))
        groups, group_weights = self._close_groups(rows, weights, blocks)
        # Rather than fade all that came before, each group counts for more than the last.
        closed = np.append(0, np.cumsum(blocks.closes_group))
        fading = np.append(0, np.cumsum(group_weights.any(axis=1)))[closed]
        boosts = self.decays[:, None] ** -fading
        fits = _roll(
            (rows.reshape(len(rows), -1), groups.reshape(len(rows), -1)),
            (weights.ravel(), group_weights.ravel()),
            np.array([blocks.offsets, closed]) * weights.shape[1],
            (blocks.refit, blocks.refit_first, self.held),
            boosts,
            self.active,
            self.weights,
            self.means,
            self.scatters,
            gammas,
            np.where(self.active[:, None], penalties, np.inf),
            priors,
        )
        self.weights /= boosts[:, -1, None]
        self.scatters /= boosts[:, -1, None, None, None]
        return fits

    def _close_groups(
        self, rows: Floats, weights: Floats, blocks: "Steps"
    ) -> tuple[Floats, Floats]:
        """The closing groups' means (column, group, series) and weights (group, series)."""
        ends = np.append(blocks.offsets[1:][blocks.closes_group], len(weights))
        sums, totals = _group_sums(rows, weights, ends)
        sums[:, 0] += self.open_sums
        totals[0] += self.open_weights
        self.open_sums, self.open_weights = sums[:, -1].copy(), totals[-1].copy()
        return sums[:, :-1] / np.where(totals[:-1] > 0, totals[:-1], 1), totals[:-1]


@dataclass(frozen=True)
class Steps:
    """How the rows divide into blocks, and what happens after each."""

    offsets: Integers
    """Block i is the rows from `offsets[i]` up to `offsets[i + 1]`."""
    closes_group: Flags
    refit: Flags
    """Whether the coefficients after the block are wanted."""
    refit_first: Flags
    """Whether the first memory is then solved again. It is the widest, and changes slowly."""


@kernel
def _group_sums(rows: Floats, weights: Floats, ends: Integers) -> tuple[Floats, Floats]:
    width, _, n_series = rows.shape
    sums, totals = np.zeros((width, len(ends), n_series)), np.zeros((len(ends), n_series))
    for group, end in enumerate(ends):
        first = ends[group - 1] if group else 0
        for row in range(first, end):
            for series in range(n_series):
                totals[group, series] += weights[row, series]
        for column in range(width):
            if n_series == 1:
                total = 0.0
                for row in range(first, end):
                    total += weights[row, 0] * rows[column, row, 0]
                sums[column, group, 0] = total
                continue
            for row in range(first, end):
                for series in range(n_series):
                    sums[column, group, series] += weights[row, series] * rows[column, row, series]
    return sums, totals


@kernel
def _roll(
    columns: tuple[Floats, Floats],
    shares: tuple[Floats, Floats],
    offsets: Integers,
    refits: tuple[Flags, Flags, Floats],
    boosts: Floats,
    active: Flags,
    weights: Floats,
    means: Floats,
    scatters: Floats,
    gammas: Floats,
    penalties: Floats,
    priors: Floats,
) -> Floats:
    refit, refit_first, held = refits
    fits = np.zeros((len(refit), len(weights), len(gammas), active.shape[1]))
    merged, anchored = np.zeros(2, np.int64), False
    for gamma in gammas:
        anchored |= gamma != 1
    for block in range(len(refit)):
        for part in range(2):
            # Rows wait until a fit needs them, since one large product is quicker than many small.
            if block == len(refit) - 1 or (refit[block] and (part == ROWS or anchored)):
                waiting = offsets[part, merged[part] : block + 2], boosts[:, merged[part] :]
                _merge(
                    columns[part], shares[part], waiting, active, (weights, means, scatters), part
                )
                merged[part] = block + 1
        for memory in range(len(weights) if refit[block] else 0):
            for variant in range(len(gammas)):
                if memory == 0 and not refit_first[block]:
                    for column in range(held.shape[1]):
                        fits[block, 0, variant, column] = held[variant, column]
                    continue
                _solve(
                    weights[memory, ROWS],
                    means[memory, ROWS],
                    scatters[memory],
                    memory == 0,
                    gammas[variant],
                    penalties[memory, variant],
                    boosts[memory, block + 1],
                    fits[block, memory - 1, variant] if memory else priors[block, variant],
                    fits[block, memory, variant],
                )
                for later in range(variant, len(held) if memory == 0 else 0):
                    for column in range(held.shape[1]):
                        held[later, column] = fits[block, 0, variant, column]
    return fits


@kernel
def _merge(
    columns: Floats,
    shares: Floats,
    blocks: tuple[Integers, Floats],
    active: Flags,
    moments: tuple[Floats, Floats, Floats],
    part: int,
) -> None:
    """Add the rows of some blocks, given by their offsets and boosts, to each memory's moments."""
    (offsets, boosts), (weights, means, scatters), width = blocks, moments, len(columns)
    weight, centre, added, block = 0.0, np.empty(width), np.empty((0, 0)), 0
    gap = np.empty(width)
    for first in range(offsets[0], offsets[-1], _ROWS_IN_CACHE):
        count = min(_ROWS_IN_CACHE, offsets[-1] - first)
        owners, relative = np.empty(count, np.int64), np.empty(count)
        for row in range(count):
            while offsets[block + 1] <= first + row:
                block += 1
            owners[row] = block
        for memory in range(len(weights)):
            boost, source = boosts[memory, block], memory
            # Within one group the memories weigh rows alike, so the first one's summary serves.
            if memory and boosts[-1, owners[0]] == boosts[-1, block]:
                source = 0
            else:
                for row in range(count):
                    relative[row] = shares[first + row] * boosts[memory, owners[row]] / boost
                weight, added = _summarise(columns, first, relative, active[memory], centre)
            if weight == 0:
                break
            before, position = weights[memory, part], 0
            weights[memory, part] += weight * boost
            share = weight * boost / weights[memory, part]
            for column in range(width):
                gap[column] = centre[column] - means[memory, part, column]
                means[memory, part, column] += share * gap[column]
            for column in range(width):
                if active[memory, column]:
                    line, lever = scatters[memory, part, column], before * share * gap[column]
                    for other in range(width if memory else column + 1):
                        line[other] += boost * added[position, other] + lever * gap[other]
                position += active[source, column]


@kernel
def _summarise(
    columns: Floats, first: int, shares: Floats, active: Flags, centre: Floats
) -> tuple[float, Floats]:
    """Set some rows' `centre`. Return their weight, and the active lines of their scatter."""
    width, count, weight = len(columns), len(shares), 0.0
    roots = np.empty(count)
    for row in range(count):
        weight, roots[row] = weight + shares[row], np.sqrt(shares[row])
    if weight == 0:
        return 0.0, np.empty((0, 0))
    centred, size = np.empty((width, count)), 0
    for column in range(width):
        values, line = columns[column, first : first + count], centred[column]
        middle = centre[column] = np.dot(values, shares) / weight
        for row in range(count):
            line[row] = (values[row] - middle) * roots[row]
        size += active[column]
    wanted = centred if size == width else np.empty((size, count))
    position = 0
    for column in range(width if size < width else 0):
        for row in range(count if active[column] else 0):
            wanted[position, row] = centred[column, row]
        position += active[column]
    return weight, np.dot(wanted, centred.T)


@kernel
def _solve(
    weight: float,
    mean: Floats,
    scatters: Floats,
    triangular: bool,
    gamma: float,
    penalty: Floats,
    boost: float,
    prior: Floats,
    fit: Floats,
) -> None:
    """Fit the prior's residuals on the columns of finite penalty, and add that to the prior."""
    last = len(mean) - 1
    free, size = np.empty(last + 1, np.uint64), 0
    residual = np.ones(last + 1)
    for column in range(last):
        fit[column], residual[column], free[size] = prior[column], -prior[column], column
        size += penalty[column] < np.inf
    bias = np.dot(mean, residual) - prior[last]
    taken = weight / (weight + boost * penalty[last])
    # What a penalised intercept does not take of the mean residual is left to the slopes.
    pull = weight * (1 - taken)
    # With the right-hand side as a last row, the factorisation does the forward substitution too.
    gram, row = np.zeros((size + 1, size + 1)), np.empty(last + 1)
    gram[size, size] = 1e200
    for i in range(size):
        total, between = scatters[ROWS, free[i]], scatters[GROUPS, free[i]]
        if gamma != 1:
            for column in range(last + 1):
                row[column] = total[column] + (gamma - 1) * between[column]
        anchored, lever = row if gamma != 1 else total, pull * mean[free[i]]
        for j in range(i + 1):
            gram[i, j] = anchored[free[j]] + lever * mean[free[j]]
        gram[i, i] += boost * penalty[free[i]]
        gram[size, i] = np.dot(anchored, residual) + lever * bias
    for part in range(1 + (gamma != 1) if triangular else 0):
        # The upper triangle's share of the right-hand side.
        mirrored = np.dot(residual, scatters[part])
        for i in range(size):
            above = mirrored[free[i]] - scatters[part, free[i], free[i]] * residual[free[i]]
            gram[size, i] += above * (gamma - 1 if part == GROUPS else 1.0)
    lower = np.linalg.cholesky(gram)
    step = lower[size]
    for i in range(size - 1, -1, -1):
        value, factors = step[i] / lower[i, i], lower[i]
        for j in range(i):
            step[j] -= factors[j] * value
        fit[free[i]] += value
        bias -= mean[free[i]] * value
    fit[last] = prior[last] + bias * taken
