"""One least-squares fit for each block, for many sets. Blocks are the last axis of every array."""

import numpy as np

from robustcast._utils.arrays import Flags, Floats, Integers, summing_kernel
from robustcast.core.icp.invariance.fits import ALIASED


def blocks_last(array: Floats) -> Floats:
    return np.ascontiguousarray(np.moveaxis(array, 0, -1))


def fit_each(scatters: Floats, members: Flags) -> Floats:
    """Coefficients (sets, columns, blocks) of the last column of `scatters` on each set.

    A set shares the work on its leading columns with the set before it.
    """
    width, _, count = scatters.shape
    slopes = np.zeros((len(members), width - 1, count))
    columns = np.full(width, -1, dtype=np.int64)
    _fit(scatters, np.ascontiguousarray(members), np.empty_like(scatters), columns, slopes)
    return slopes


def variance_of_fits(scatters: Floats, members: Flags) -> Floats:
    """The variance over blocks of `fit_each`: sets by columns."""
    slopes = fit_each(scatters, members)
    slopes -= slopes.mean(axis=2, keepdims=True)
    return np.asarray(np.vecdot(slopes, slopes) / slopes.shape[2])


def score_each(slopes: Floats, members: Flags, products: Floats) -> Floats:
    """Scores (sets, intercept and columns, blocks) of each block under its own `slopes`.

    `products` (intercept and columns, columns and target, blocks) are a block's sums of products,
    the second factor taken about its fit's means. Scores outside a set are left unset.
    """
    scores = np.empty((len(members), *products.shape[1:]))
    _score(slopes, np.ascontiguousarray(members), products, scores)
    return scores


@summing_kernel
def _fit(scatters: Floats, members: Flags, root: Floats, columns: Integers, slopes: Floats) -> None:
    # Row i of `root` is that of the Cholesky factor, with the reciprocal on the diagonal: 0 for a
    # column that repeats earlier ones. The last row is the target's.
    target, count = len(scatters) - 1, scatters.shape[2]
    for s in range(len(members)):
        size, is_shared = 0, True
        for column in range(target):
            if not members[s, column]:
                continue
            i, size = size, size + 1
            is_shared = is_shared and columns[i] == column
            if is_shared:
                continue
            columns[i], columns[size] = column, -1
            for step in range(i + 2):
                row, k = (i, step) if step <= i else (target, i)
                source = column if step <= i else target
                other = columns[k]
                for b in range(count):
                    root[row, k, b] = scatters[source, other, b]
                for m in range(k):
                    for b in range(count):
                        root[row, k, b] -= root[row, m, b] * root[k, m, b]
                if step == i:
                    for b in range(count):
                        left = root[i, i, b]
                        is_free = left > ALIASED * scatters[column, column, b]
                        root[i, i, b] = 1 / np.sqrt(left) if is_free else 0.0
                else:
                    for b in range(count):
                        root[row, k, b] *= root[k, k, b]
        for i in range(size - 1, -1, -1):
            column = columns[i]
            for b in range(count):
                slopes[s, column, b] = root[target, i, b]
            for k in range(i + 1, size):
                other = columns[k]
                for b in range(count):
                    slopes[s, column, b] -= root[k, i, b] * slopes[s, other, b]
            for b in range(count):
                slopes[s, column, b] *= root[i, i, b]


@summing_kernel
def _score(slopes: Floats, members: Flags, products: Floats, scores: Floats) -> None:
    target, count = len(products) - 1, products.shape[2]
    for s in range(len(members)):
        for row in range(target + 1):
            if row == 0 or members[s, row - 1]:
                for b in range(count):
                    scores[s, row, b] = products[row, target, b]
                for column in range(target):
                    if members[s, column]:
                        for b in range(count):
                            scores[s, row, b] -= products[row, column, b] * slopes[s, column, b]
