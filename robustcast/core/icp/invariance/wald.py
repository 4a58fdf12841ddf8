"""Wald's test that each environment has the others' coefficients, with covariances from blocks.

The statistic is built on an environment's summed scores, which for information G are
(G_e⁻¹ + G_rest⁻¹)⁻¹ (b_e − b_rest). That is Wald's test, and it still exists when a column is
constant in an environment. Each set is worked on in its own few columns.
"""

import numpy as np
from scipy import special

from robustcast._utils.arrays import Flags, Floats, Integers, summing_kernel
from robustcast.core.icp.invariance.base import bonferroni
from robustcast.core.icp.invariance.fits import ALIASED

# With fewer blocks than this, an environment has no fit of its own to judge them by.
FEWEST_BLOCKS = 3
# An environment's covariance leans on the one that all environments imply, as on this many blocks.
# From a few blocks alone it is too often far too small, and the true causes are then rejected.
_BORROWED_BLOCKS = 20


def wald_p_values(
    members: Flags, totals: Floats, held_out: Floats, grams: Floats, sizes: Integers
) -> Floats:
    """Compare each environment's coefficients with the rest's, and combine by Bonferroni.

    Scores are for the intercept and then each column. `totals` (sets, environments, scores) are the
    pooled fit's, and `held_out` (sets, scores, blocks in order of environment) those of fits that
    left the block out. `grams` (1 or sets, environments, scores, scores) is the information, and
    `sizes` counts each environment's blocks.
    """
    count, width = len(sizes), totals.shape[2]
    found = np.empty((3, len(members), 1 if count == 2 else count))
    _compare(
        np.column_stack([np.ones(len(members), dtype=np.bool_), members]),
        np.ascontiguousarray(totals),
        np.ascontiguousarray(held_out),
        np.ascontiguousarray(grams),
        np.concatenate([[0], np.cumsum(sizes)]),
        sizes - (sizes >= FEWEST_BLOCKS),
        np.empty((count, width, width)),
        np.empty((8, width, width)),
        np.empty((3, width)),
        np.empty(width, dtype=np.int64),
        found,
    )
    # Hotelling's law, with Krishnamoorthy and Yu's freedom for a sum of two covariances. What the
    # parts borrow is not new, so the F law's lower freedom is at most that of all blocks.
    statistic, rank, noise = found
    most = (sizes - (sizes >= FEWEST_BLOCKS)).sum()
    freedom = np.minimum(rank * (rank + 1) / noise, most + rank - 1)
    below = np.where(freedom >= rank, freedom - rank + 1, np.nan)
    return bonferroni(special.fdtrc(rank, below, statistic * below / (freedom * rank)))


@summing_kernel
def _compare(
    used: Flags,
    totals: Floats,
    held_out: Floats,
    grams: Floats,
    edges: Integers,
    freedoms: Integers,
    spreads: Floats,
    matrices: Floats,
    vectors: Floats,
    columns: Integers,
    found: Floats,
) -> None:
    """Fill `found` with each statistic, its rank and its covariance's noise."""
    root, spread, share, own = matrices[0], matrices[1], matrices[2], matrices[3]
    first, second, work, spare = matrices[4], matrices[5], matrices[6], matrices[7]
    gap, freedom = vectors[0], 0
    for each in freedoms:
        freedom += each
    for s in range(len(used)):
        gram = grams[s if len(grams) > 1 else 0]
        size = _inverse_root(gram, used[s], columns, root, gap)
        _covariances(held_out[s], gram, columns, size, edges, freedoms, spreads, vectors)
        # From here on the pooled information is the identity.
        for i in range(size):
            for j in range(size):
                work[i, j] = 0.0
                for e in range(len(freedoms)):
                    work[i, j] += spreads[e, i, j]
        _sandwich(root, work, spread, spare, size)
        for e in range(found.shape[2]):
            for i in range(size):
                gap[i] = 0.0
                for j in range(size):
                    gap[i] += root[i, j] * totals[s, e, columns[j]]
                    work[i, j] = gram[e, columns[i], columns[j]]
            _sandwich(root, work, share, spare, size)
            _sandwich(root, spreads[e], own, spare, size)
            for i in range(size):
                for j in range(size):
                    work[i, j] = spread[i, j] - own[i, j]
            _sandwich(share, work, second, spare, size)
            for i in range(size):
                for j in range(size):
                    work[i, j] = (i == j) - share[i, j]
            _sandwich(work, own, first, spare, size)
            statistic, rank, trace, square = _hotelling(gap, first, second, vectors[1], size)
            # The second part's share is the identity less the first's.
            noise = (square + trace * trace) / (freedoms[e] + _BORROWED_BLOCKS)
            other = rank - 2 * trace + square + (rank - trace) * (rank - trace)
            noise += other / (freedom - freedoms[e] + _BORROWED_BLOCKS)
            found[0, s, e], found[1, s, e], found[2, s, e] = statistic, rank, noise


@summing_kernel
def _inverse_root(grams: Floats, used: Flags, columns: Integers, root: Floats, row: Floats) -> int:
    """List the used columns that repeat no earlier ones, and give their number.

    `root` becomes the inverse Cholesky factor of their pooled information.
    """
    size = 0
    for column in range(len(used)):
        if not used[column]:
            continue
        columns[size] = column
        for j in range(size + 1):
            row[j] = root[size, j] = root[j, size] = 0.0
            for e in range(len(grams)):
                row[j] += grams[e, column, columns[j]]
        left = row[size]
        for i in range(size):
            along = 0.0
            for j in range(i + 1):
                along += root[i, j] * row[j]
            left -= along * along
            for j in range(i + 1):
                root[size, j] -= along * root[i, j]
        if left > ALIASED * row[size]:
            root[size, size] = 1.0
            for j in range(size + 1):
                root[size, j] /= np.sqrt(left)
            size += 1
    return size


@summing_kernel
def _covariances(
    held_out: Floats,
    grams: Floats,
    columns: Integers,
    size: int,
    edges: Integers,
    freedoms: Integers,
    spreads: Floats,
    vectors: Floats,
) -> None:
    """Of each environment's summed scores: its jackknife, drawn towards what invariance implies.

    Under invariance the noise is alike everywhere. So the covariance is the information, scaled by
    a long-run variance for the level and one for each slope, and those come from all the blocks.
    """
    for e in range(len(freedoms)):
        start, stop = np.uint64(edges[e]), np.uint64(edges[e + 1])
        for i in range(size):
            for j in range(i + 1):
                one, other, total = columns[i], columns[j], 0.0
                for b in range(start, stop):
                    total += held_out[one, b] * held_out[other, b]
                spreads[e, i, j] = total * freedoms[e] / (edges[e + 1] - edges[e])
    scales = vectors[2]
    for i in range(size):
        squares = varying = whole = 0.0
        for e in range(len(freedoms)):
            mean = grams[e, 0, columns[i]] / grams[e, 0, 0] if i else 0.0
            squares += spreads[e, i, i] - mean * (2 * spreads[e, i, 0] - mean * spreads[e, 0, 0])
            varying += grams[e, columns[i], columns[i]] - mean * grams[e, 0, columns[i]]
            whole += grams[e, columns[i], columns[i]]
        scales[i] = np.sqrt(squares / varying) if varying > ALIASED * whole and squares > 0 else 0.0
    for e in range(len(freedoms)):
        trust = freedoms[e] / (freedoms[e] + _BORROWED_BLOCKS)
        for i in range(size):
            mean = grams[e, 0, columns[i]] / grams[e, 0, 0]
            for j in range(i + 1):
                level = mean * grams[e, 0, columns[j]]
                within = grams[e, columns[i], columns[j]] - level
                implied = within * scales[i] * scales[j] + level * scales[0] * scales[0]
                spreads[e, i, j] = trust * spreads[e, i, j] + (1 - trust) * implied
                spreads[e, j, i] = spreads[e, i, j]


@summing_kernel
def _sandwich(outer: Floats, inner: Floats, result: Floats, spare: Floats, size: int) -> None:
    """result = outer · inner · outer', for a symmetric `inner`, in the leading rows and columns."""
    for i in range(size):
        for j in range(size):
            total = 0.0
            for k in range(size):
                total += outer[i, k] * inner[j, k]
            spare[i, j] = total
        for j in range(i + 1):
            total = 0.0
            for k in range(size):
                total += spare[i, k] * outer[j, k]
            result[i, j] = result[j, i] = total


@summing_kernel
def _hotelling(
    gap: Floats, first: Floats, total: Floats, pivots: Floats, size: int
) -> tuple[float, int, float, float]:
    """For V = first + total: gap'V⁻gap, V's rank, and the traces of V⁻·first and of its square.

    V is made diagonal in place, largest pivot first, and the same steps are done to the others.
    """
    floor = statistic = trace = square = 0.0
    for i in range(size):
        pivots[i] = 0.0
        for j in range(size):
            total[i, j] += first[i, j]
        floor = max(floor, 1e-9 * total[i, i])
    rank = 0
    while rank < size:
        best, largest = -1, floor
        for i in range(size):
            if not pivots[i] and total[i, i] > largest:
                best, largest = i, total[i, i]
        if best < 0:
            break
        pivots[best], rank = 1 / largest, rank + 1
        for i in range(size):
            if not pivots[i]:
                slope = total[i, best] * pivots[best]
                gap[i] -= slope * gap[best]
                for j in range(size):
                    total[i, j] -= slope * total[best, j]
                    first[i, j] -= slope * first[best, j]
                for j in range(size):
                    first[j, i] -= slope * first[j, best]
    for i in range(size):
        statistic += gap[i] * gap[i] * pivots[i]
        trace += first[i, i] * pivots[i]
        for j in range(size):
            square += first[i, j] * first[i, j] * pivots[i] * pivots[j]
    return statistic, rank, trace, square
