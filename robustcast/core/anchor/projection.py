"""Projection on the span of the anchors, without a matrix of dummies.

Several label anchors act additively, as main effects. Rows that share all their labels form a
cell, and the labels' part of the work is done on cells.
"""

from dataclasses import dataclass
from math import sqrt

import numpy as np
from scipy import sparse

from robustcast._utils.arrays import Floats, Integers
from robustcast._utils.errors import InputError
from robustcast.core.anchor import whiten

# The label anchor with most levels costs nothing; the others' levels make a dense system.
MAX_CROSSED_LEVELS = 5000


@dataclass(frozen=True, slots=True, eq=False)
class Anchors:
    """Each row's anchors: `codes` (rows by label anchors, from 0) and `numbers` (by the rest)."""

    codes: Integers
    numbers: Floats

    def __getitem__(self, rows: Integers) -> "Anchors":
        return Anchors(self.codes[rows], self.numbers[rows])

    def vary(self) -> bool:
        return any((part != part[0]).any() for part in (self.codes, self.numbers))


def find_cells(codes: Integers) -> tuple[Integers, Integers]:
    """The distinct rows of `codes`, and which of them each row is."""
    if codes.shape[1] == 0:
        return codes[:1], np.zeros(len(codes), dtype=np.int64)
    if codes.shape[1] == 1:
        present = np.bincount(codes[:, 0]) > 0
        cell = codes[:, 0] if present.all() else (np.cumsum(present) - 1)[codes[:, 0]]
        return np.flatnonzero(present)[:, None], cell
    cell = codes[:, 0]
    for column in codes.T[1:]:
        combined = cell * (column.max() + 1) + column
        _, first, cell = np.unique(combined, return_index=True, return_inverse=True)
    return codes[first], cell


def group_sums(group: Integers, n_groups: int, values: Floats, weights: Floats) -> Floats:
    """The weighted sum of the rows of `values` in each group."""
    sums: Floats = membership(group, n_groups, weights) @ values
    return sums


class LabelEffects:
    """Weighted least squares of cell means on an intercept and every label anchor's levels."""

    def __init__(self, cells: Integers, weights: Floats) -> None:
        factors = sorted((np.unique(column, return_inverse=True)[1] for column in cells.T), key=max)
        self._level = factors.pop() if factors else np.zeros(len(cells), dtype=np.int64)
        self._level_weights = np.bincount(self._level, weights)
        self._weights = weights
        self._others = None
        if not factors:
            return
        ones = np.ones(len(cells))
        others = sparse.vstack([membership(f, f.max() + 1, ones) for f in factors], format="csr")
        if others.shape[0] > MAX_CROSSED_LEVELS:
            raise InputError(
                f"Apart from the largest, the label anchors have {others.shape[0]:,} levels; the "
                f"limit is {MAX_CROSSED_LEVELS:,}. Use coarser labels, or floats for quantities."
            )
        # The normal equations of the other anchors, once the largest is absorbed.
        crossed = others @ membership(self._level, len(self._level_weights), weights).T
        gram = ((others * weights) @ others.T).toarray()
        absorbed = ((crossed / self._level_weights) @ crossed.T).toarray()
        self._others = others
        self._basis, _ = whiten(gram - absorbed, gram.diagonal())

    def fitted(self, sums: Floats) -> Floats:
        """Each cell's fitted value, from the cells' weighted sums (cells by columns)."""
        fitted = self._level_means(sums)
        if self._others is not None:
            left = self._others @ (sums - self._weights[:, None] * fitted)
            effects = self._others.T @ (self._basis @ (self._basis.T @ left))
            fitted += effects - self._level_means(self._weights[:, None] * effects)
        return fitted

    def _level_means(self, sums: Floats) -> Floats:
        if len(self._level_weights) == len(sums):
            return sums / self._weights[:, None]
        totals = group_sums(self._level, len(self._level_weights), sums, np.ones(len(sums)))
        return (totals / self._level_weights[:, None])[self._level]


class Projection:
    """P, the weighted projection on the centred anchors, for methods that need rows."""

    def __init__(self, anchors: Anchors, weights: Floats | None) -> None:
        cells, self.cell = find_cells(anchors.codes)
        self.weights = np.ones(len(self.cell)) if weights is None else weights
        self.n_cells = len(cells)
        self.labels = LabelEffects(cells, np.bincount(self.cell, self.weights).astype(np.float64))
        self._members = membership(self.cell, self.n_cells, self.weights)
        numbers = self.centred(anchors.numbers)
        left = numbers - self._on_labels(numbers)
        # Orthonormal columns for what the numeric anchors add to the labels.
        self.directions = (
            left @ whiten((left.T * self.weights) @ left, self.weights @ numbers**2)[0]
        )

    def centred(self, values: Floats) -> Floats:
        shifted: Floats = np.subtract(values, values[0], dtype=np.float64)
        shifted -= self.weights @ shifted / self.weights.sum()
        return shifted

    def project(self, centred: Floats) -> Floats:
        """P times centred values (rows by columns)."""
        projected = self._on_labels(centred)
        if self.directions.size:
            projected += self.directions @ ((self.directions.T * self.weights) @ centred)
        return projected

    def transform(self, values: Floats, gamma: float) -> Floats:
        """The values on which least squares is anchor regression. Their mean is unchanged."""
        return values + (sqrt(gamma) - 1) * self.project(self.centred(values))

    def _on_labels(self, values: Floats) -> Floats:
        return self.labels.fitted(self._members @ values)[self.cell]


def membership(group: Integers, n_groups: int, weights: Floats) -> sparse.csc_array:
    """The sparse matrix of groups by rows that holds each row's weight in its group."""
    n_rows = len(group)
    return sparse.csc_array((weights, group, np.arange(n_rows + 1)), shape=(n_groups, n_rows))
