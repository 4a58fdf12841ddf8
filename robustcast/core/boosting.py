"""Gradient boosting for squared error, on coarse histograms.

The forecaster grows trees inside every fit. This does that in a fraction of the time that importing
a general library takes, and needs none of such a library's options.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from robustcast._utils.arrays import Floats, Integers, kernel
from robustcast.core.trees import Trees

_BINS = 32
_ROWS_FOR_CUTS = 2000


@dataclass(frozen=True)
class Growth:
    trees: int
    depth: int
    rate: float
    least_weight: float
    """Of a leaf, in rows of mean weight."""
    row_share: float
    column_share: float
    """Each tree sees these shares of the rows and of the columns."""


def boost(inputs: Floats, target: Floats, weights: Floats, growth: Growth) -> Trees:
    """`inputs` is (column, row) and finite. The same arguments give the same trees."""
    width, count = inputs.shape
    sample = np.sort(inputs[:, :: count // _ROWS_FOR_CUTS + 1], axis=1)
    cuts = sample[:, np.arange(1, _BINS) * sample.shape[1] // _BINS]
    # Just above a value, so that rounding cannot put its repeats on the other side.
    cuts = np.ascontiguousarray(cuts + 1e-9 * (1 + np.abs(cuts)))
    bins, random = _binned(np.ascontiguousarray(inputs), cuts), np.random.default_rng(0)
    weights, offset = weights / weights.mean(), float(np.average(target, weights=weights))
    residuals, trees = target - offset, []
    first_leaf = 2**growth.depth - 1
    children = 2 * np.arange(2 * first_leaf + 1)[:, None] + [1, 2]
    children[first_leaf:] = 0
    for _ in range(growth.trees):
        rows = np.flatnonzero(random.random(count) < growth.row_share)
        columns = np.sort(random.permutation(width)[: max(1, round(width * growth.column_share))])
        limits = growth.depth, growth.least_weight * growth.row_share, growth.rate
        splits, edges, values = _grow(bins, residuals, weights, rows, columns, *limits)
        trees.append((splits, np.where(splits < 0, values, cuts[splits, edges]), children))
    return Trees.join(offset, trees)


@kernel
def _binned(inputs: Floats, cuts: Floats) -> NDArray[np.uint8]:
    """(column, row): how many of its column's cuts each value exceeds."""
    bins = np.zeros(inputs.shape, np.uint8)
    for column in range(len(inputs)):
        values, own = inputs[column], bins[column]
        edges = cuts[column]
        for row in range(len(values)):
            # A binary search without branches, for which `_BINS` is a power of two.
            position, step = np.uint64(0), np.uint64(_BINS // 2)
            while step:
                position += step * np.uint64(values[row] > edges[position + step - np.uint64(1)])
                step >>= np.uint64(1)
            own[row] = position
    return bins


@kernel
def _grow(
    bins: NDArray[np.uint8],
    residuals: Floats,
    weights: Floats,
    rows: Integers,
    columns: Integers,
    depth: int,
    least: float,
    rate: float,
) -> tuple[Integers, Integers, Floats]:
    """One tree as a heap of split columns (-1 at a leaf), bins and values. Updates `residuals`."""
    size = 2 ** (depth + 1) - 1
    splits, edges, values = np.full(size, -1), np.zeros(size, np.int64), np.zeros(size)
    sums = np.zeros((2**depth - 1, len(columns), _BINS), np.complex128)
    # A complex number adds a weight and a weighted residual in one instruction.
    pairs, parts = np.empty(len(rows), np.complex128), np.empty(len(rows), np.complex128)
    for position, row in enumerate(rows):
        pairs[position] = complex(weights[row], weights[row] * residuals[row])
    nodes, counted = np.zeros(len(residuals), np.int64), np.ones(size, np.bool_)
    places, chosen = np.empty(len(rows), np.uint32), np.empty(len(rows), np.uint32)
    for level in range(depth):
        first, count = 2**level - 1, 0
        for position, row in enumerate(rows):
            places[count] = nodes[row] * len(columns) * _BINS
            chosen[count], parts[count] = row, pairs[position]
            count += (nodes[row] >= first) & counted[nodes[row]]
        flat = sums.reshape(-1)
        for position, column in enumerate(columns):
            own, shift = bins[column], np.uint32(position * _BINS)
            for k in range(count):
                flat[places[k] + shift + own[chosen[k]]] += parts[k]
        for node in range(first, 2 * first + 1):
            if node and splits[(node - 1) // 2] < 0:
                continue
            if not counted[node]:
                parent, sibling = (node - 1) // 2, node + 1 if node % 2 else node - 1
                for position in range(len(columns)):
                    for edge in range(_BINS):
                        whole, part = sums[parent, position, edge], sums[sibling, position, edge]
                        sums[node, position, edge] = whole - part
            total, best = 0j, 1e-9
            for edge in range(_BINS):
                total += sums[node, 0, edge]
            for position, column in enumerate(columns):
                left = 0j
                for edge in range(_BINS - 1):
                    left += sums[node, position, edge]
                    right = total - left
                    if left.real < least or right.real < least:
                        continue
                    gain = left.imag**2 / left.real + right.imag**2 / right.real
                    if gain - total.imag**2 / total.real > best * (1 + 1e-9):
                        best, splits[node], edges[node] = (
                            gain - total.imag**2 / total.real,
                            column,
                            edge,
                        )
                        values[2 * node + 1] = rate * left.imag / (left.real + least / 2)
                        values[2 * node + 2] = rate * right.imag / (right.real + least / 2)
                        # The larger child's histogram is its parent's less its sibling's.
                        counted[2 * node + 1] = left.real <= right.real
                        counted[2 * node + 2] = left.real > right.real
        for row in range(len(nodes)):
            node = nodes[row]
            if node >= first and splits[node] >= 0:
                nodes[row] = 2 * node + 1 + (bins[splits[node], row] > edges[node])
    for row in range(len(nodes)):
        residuals[row] -= values[nodes[row]]
    return splits, edges, values
