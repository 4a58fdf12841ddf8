"""Least squares on many subsets of the same columns, from scatter matrices."""

from dataclasses import dataclass

import numpy as np

from robustcast._utils.arrays import Flags, Floats, Integers, kernel
from robustcast.core.moments import GroupedMoments

# A column with less than this share of its variance left is a combination of the earlier ones.
ALIASED = 1e-12


@dataclass(frozen=True)
class Fits:
    """Arrays by set, then by scatter matrix, then by column. Intercepts are not in the rank.

    `inverse` is the diagonal of the inverse scatter: zero outside the set, and infinite where the
    data cannot tell a coefficient from others.
    """

    rss: Floats
    rank: Integers
    coefficients: Floats
    inverse: Floats

    @property
    def contrasts(self) -> Floats:
        """The weights that turn a centred row, target last, into its residual."""
        return np.concatenate([-self.coefficients, np.ones((*self.rss.shape, 1))], axis=-1)


def fit_sets(scatters: Floats, members: Flags, *, coefficients: bool = True) -> Fits:
    """Regress the last column on each row of `members`, in each of the stacked scatters.

    A set shares the work on its leading columns with the set before it, so sorted sets cost about
    one elimination step each.
    """
    shape = (len(members), len(scatters))
    width = members.shape[1] if coefficients else 0
    fits = Fits(
        np.empty(shape),
        np.empty(shape, dtype=np.int64),
        np.empty((*shape, width)),
        np.empty((*shape, width)),
    )
    size = scatters.shape[-1]
    _eliminate(
        np.ascontiguousarray(scatters),
        np.ascontiguousarray(members),
        np.empty((size, size + 1, size)),
        np.zeros((2, size), dtype=np.int64),
        fits.rss,
        fits.rank,
        fits.coefficients,
        fits.inverse,
    )
    return fits


@kernel
def _eliminate(
    scatters: Floats,
    members: Flags,
    levels: Floats,
    reached: Integers,
    rss: Floats,
    ranks: Integers,
    coefficients: Floats,
    inverse: Floats,
) -> None:
    # Row k of a level holds column k's coefficients on the columns taken so far, and its residual
    # products with the later ones. The extra last row is the diagonal of the inverse.
    size = scatters.shape[1]
    target = size - 1
    level_at, rank_at = reached[0], reached[1]
    for matrix in range(len(scatters)):
        scatter = scatters[matrix]
        for i in range(size):
            levels[0, size, i] = 0.0
            for k in range(size):
                levels[0, k, i] = scatter[k, i]
        for s in range(len(members)):
            first = 0
            while s > 0 and first < target and members[s, first] == members[s - 1, first]:
                first += 1
            for j in range(first, target):
                old, new = level_at[j], j + 1
                level_at[new], rank_at[new] = old, rank_at[j]
                if not members[s, j]:
                    continue
                pivot = levels[old, j, j]
                free = pivot > ALIASED * scatter[j, j]
                scale = 1 / pivot if free else 0.0
                for k in range(new, size):
                    slope = levels[old, k, j] * scale
                    for i in range(size):
                        levels[new, k, i] = levels[old, k, i] - slope * levels[old, j, i]
                    levels[new, k, j] = slope
                for i in range(j):
                    square = levels[old, j, i] ** 2
                    tied = not free and square * scatter[i, i] > ALIASED * scatter[j, j]
                    levels[new, size, i] = np.inf if tied else levels[old, size, i] + square * scale
                levels[new, size, j] = scale if free else np.inf
                level_at[new], rank_at[new] = new, rank_at[j] + free
            last = level_at[target]
            rss[s, matrix] = max(levels[last, target, target], 0.0)
            ranks[s, matrix] = rank_at[target]
            for i in range(coefficients.shape[2]):
                coefficients[s, matrix, i] = levels[last, target, i] if members[s, i] else 0.0
                inverse[s, matrix, i] = levels[last, size, i] if members[s, i] else 0.0


def leave_one_out(groups: GroupedMoments) -> GroupedMoments:
    """For each group, the moments of all the others. Merged, because subtraction loses digits."""
    means, scatters = np.zeros(groups.means.shape), np.zeros(groups.scatters.shape)
    # Measuring from one group removes any offset.
    width, origin = groups.means.shape[1], groups.means[0]
    _merge_others(
        np.ascontiguousarray(groups.counts),
        np.ascontiguousarray(groups.means - origin),
        np.ascontiguousarray(groups.scatters),
        np.empty((2, width)),
        np.empty((width, width)),
        means,
        scatters,
    )
    return GroupedMoments(groups.counts.sum() - groups.counts, means + origin, scatters)


@kernel
def _merge_others(
    counts: Integers,
    means: Floats,
    scatters: Floats,
    vectors: Floats,
    scatter: Floats,
    other_means: Floats,
    other_scatters: Floats,
) -> None:
    """Give each group the running moments of those before it, and then of those after it."""
    mean, gap, total = vectors[0], vectors[1], 0
    for backward in range(2):
        # A plain 0 would have `_merge` compiled once more, for that constant.
        count = total - total
        for i in range(len(mean)):
            mean[i] = 0.0
            for j in range(len(mean)):
                scatter[i, j] = 0.0
        for step in range(len(counts)):
            group = len(counts) - 1 - step if backward else step
            had = total - count - counts[group] if backward else 0
            _merge(had, other_means[group], other_scatters[group], count, mean, scatter, gap)
            _merge(count, mean, scatter, counts[group], means[group], scatters[group], gap)
            count += counts[group]
        total = count


@kernel
def _merge(
    count: int,
    mean: Floats,
    scatter: Floats,
    more: int,
    its_mean: Floats,
    its_scatter: Floats,
    gap: Floats,
) -> None:
    """Add the moments of `more` rows to those of `count` rows, in place."""
    share = more / max(count + more, 1)
    for i in range(len(mean)):
        gap[i] = its_mean[i] - mean[i]
        mean[i] += share * gap[i]
    for i in range(len(mean)):
        for j in range(len(mean)):
            scatter[i, j] += its_scatter[i, j] + count * share * (gap[i] * gap[j])


def select_columns(groups: GroupedMoments, columns: Integers) -> GroupedMoments:
    scatters = groups.scatters.take(columns, axis=1).take(columns, axis=2)
    return GroupedMoments(groups.counts, groups.means[:, columns], scatters)
