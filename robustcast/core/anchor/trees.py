"""The anchor loss as boosting needs it: its gradient, and the best values for a tree's leaves."""

import numpy as np
from numpy.typing import NDArray

from robustcast._utils.arrays import Floats, Integers, kernel
from robustcast.core.anchor import whiten
from robustcast.core.anchor.projection import Projection

Leaves = NDArray[np.uint8]
MAX_LEAVES = 256


class BoostingResidual:
    """The residual of a sum of trees under the loss |r - Pr|² + gamma |Pr|². Its mean stays zero.

    P enters only through the residual's sums in each cell and along each numeric direction. Those
    are updated from small tables, so a tree costs two passes over the rows.
    """

    def __init__(self, centred: Floats, projection: Projection, gamma: float) -> None:
        self._residual, self._projection, self._excess = centred.copy(), projection, gamma - 1
        weighted = projection.weights * centred
        self._cell_sums = np.bincount(projection.cell, weighted).astype(np.float64)
        self._along = weighted @ projection.directions
        self._cell = projection.cell.astype(np.uint32)
        self.gradient = np.empty(len(centred), dtype=np.float32)
        self._move(np.zeros(len(centred), dtype=np.uint8), np.zeros(1))

    def step(self, leaf: Leaves, n_leaves: int, rate: float) -> Floats:
        """Go `rate` of the way to the leaf values that minimise the loss jointly; return them."""
        projection = self._projection
        table, sums = np.zeros((projection.n_cells, n_leaves)), np.zeros(n_leaves)
        _tabulate(leaf, self._cell, projection.weights, self._residual, table, sums)
        sizes, fitted = table.sum(axis=0), projection.labels.fitted(table)
        along = np.array(
            [np.bincount(leaf, projection.weights * d, n_leaves) for d in projection.directions.T]
        ).reshape(-1, n_leaves)
        anchored = table.T @ fitted - np.outer(sizes, sizes) / sizes.sum() + along.T @ along
        sums += self._excess * (self._cell_sums @ fitted + self._along @ along)
        basis, _ = whiten(np.diag(sizes) + self._excess * anchored, sizes)
        values: Floats = rate * basis @ (sums @ basis)
        self._cell_sums -= table @ values
        self._along -= along @ values
        self._move(leaf, values)
        return values

    def _move(self, leaf: Leaves, values: Floats) -> None:
        projection = self._projection
        extra = self._excess * projection.labels.fitted(self._cell_sums[:, None])[:, 0]
        _subtract(
            leaf, values, self._cell, extra, projection.weights, self._residual, self.gradient
        )
        if self._along.size:
            self.gradient -= (
                self._excess * projection.weights * (projection.directions @ self._along)
            )


@kernel
def find_leaves(
    columns: NDArray[np.float32], parents: Integers, features: Integers, cuts: Floats
) -> Leaves:
    """Each row's leaf. Split k moves the rows of leaf `parents[k]` above its cut to leaf k + 1.

    Whole columns are swept without branches, which is far quicker than walking row by row.
    """
    leaf = np.zeros(columns.shape[1], dtype=np.uint8)
    for split in range(len(parents)):
        column, cut = columns[features[split]], cuts[split]
        parent, child = np.uint8(parents[split]), np.uint8(split + 1)
        for row in range(len(leaf)):
            leaf[row] = child if (leaf[row] == parent) & (column[row] > cut) else leaf[row]
    return leaf


@kernel
def _tabulate(
    leaf: Leaves,
    cell: NDArray[np.uint32],
    weights: Floats,
    residual: Floats,
    table: Floats,
    sums: Floats,
) -> None:
    for row in range(len(leaf)):
        table[cell[row], leaf[row]] += weights[row]
        sums[leaf[row]] += weights[row] * residual[row]


@kernel
def _subtract(
    leaf: Leaves,
    values: Floats,
    cell: NDArray[np.uint32],
    extra: Floats,
    weights: Floats,
    residual: Floats,
    gradient: NDArray[np.float32],
) -> None:
    for row in range(len(leaf)):
        left = residual[row] - values[leaf[row]]
        residual[row] = left
        gradient[row] = -weights[row] * (left + extra[cell[row]])
