"""Rows reduced to what anchor regression needs, in a form that merges.

With more rows than columns that is moments. With more columns, the rows themselves are smaller.
"""

from dataclasses import dataclass, replace
from itertools import pairwise
from math import inf, sqrt
from numbers import Real

import numpy as np

from robustcast._utils.arrays import Floats, Integers
from robustcast._utils.errors import InputError
from robustcast.core.anchor import AnchorPath, anchor_path, whiten
from robustcast.core.anchor.lasso import lasso_path, square_root
from robustcast.core.anchor.projection import (
    Anchors,
    LabelEffects,
    Projection,
    find_cells,
    group_sums,
    membership,
)
from robustcast.core.moments import Moments

_CHUNK_ROWS = (2048, 16384)


@dataclass(frozen=True, slots=True)
class Penalty:
    """alpha (l1_ratio |b|_1 + (1 - l1_ratio) |b|² / 2), added to half the mean anchor loss."""

    alpha: float = 0.0
    l1_ratio: float = 1.0

    def __post_init__(self) -> None:
        if not (isinstance(self.alpha, Real) and 0 <= self.alpha < inf):
            raise InputError(f"alpha must be a finite number, 0 or more; got {self.alpha!r}.")
        if not (isinstance(self.l1_ratio, Real) and 0 <= self.l1_ratio <= 1):
            raise InputError(
                f"l1_ratio must be from 0 (ridge) to 1 (lasso); got {self.l1_ratio!r}."
            )

    @property
    def l1(self) -> float:
        return self.alpha * self.l1_ratio

    @property
    def l2(self) -> float:
        return self.alpha * (1 - self.l1_ratio)


@dataclass(frozen=True, slots=True, eq=False)
class AnchorRows:
    """Finite inputs and targets with their anchors, and positive weights if any."""

    inputs: Floats
    target: Floats
    anchors: Anchors
    weights: Floats | None = None

    def __len__(self) -> int:
        return len(self.target)

    def __getitem__(self, rows: Integers) -> "AnchorRows":
        weights = None if self.weights is None else self.weights[rows]
        return AnchorRows(self.inputs[rows], self.target[rows], self.anchors[rows], weights)

    @property
    def wide(self) -> bool:
        return bool(self.inputs.shape[1] > len(self))

    def summary(self) -> "AnchorSummary":
        """One pass, in chunks that stay in cache; the inputs are never copied whole."""
        cells, cell = find_cells(self.anchors.codes)
        parts = [self.anchors.numbers, self.inputs, self.target[:, None]]
        edges = np.cumsum([0, *(part.shape[1] for part in parts)])
        origin = self._typical_row(parts)
        size = min(max(int(np.clip(len(self) // 100, *_CHUNK_ROWS)), len(cells)), len(self))
        # Each part keeps its own buffer and a full block of origins, so that loops run unbroken.
        blocks = [
            (
                part,
                slice(*ends),
                np.tile(origin[slice(*ends)], (size, 1)),
                np.empty((size, part.shape[1])),
            )
            for part, ends in zip(parts, pairwise(edges), strict=True)
            if part.size
        ]
        products, sums = np.zeros((len(origin), len(origin))), np.zeros((len(cells), len(origin)))
        for start in range(0, len(self), size):
            span, length = slice(start, start + size), min(size, len(self) - start)
            roots = np.ones(length) if self.weights is None else np.sqrt(self.weights[span])
            members, done = membership(cell[span], len(cells), roots), []
            for part, columns, origins, buffer in blocks:
                chunk = np.subtract(part[span], origins[:length], out=buffer[:length])
                if self.weights is not None:
                    chunk *= roots[:, None]
                sums[:, columns] += members @ chunk
                done.append((columns, chunk))
                for earlier, other in done:
                    products[earlier, columns] += other.T @ chunk
        products = np.triu(products) + np.triu(products, 1).T
        cell_weights = np.bincount(cell, self.weights).astype(np.float64)
        weight = float(cell_weights.sum())
        mean = sums.sum(axis=0) / weight
        total = Moments(len(self), weight, mean, products - weight * np.outer(mean, mean))
        return AnchorSummary(origin, total, int(edges[1]), cells, cell_weights, sums)

    def path(self, gammas: Floats, penalty: Penalty) -> AnchorPath:
        """Fit without any matrix of columns by columns."""
        mean, within, between = self._split()
        if penalty.l1:
            coefs = lasso_path(within, between, gammas, penalty.l1, penalty.l2)
            return AnchorPath.through(mean, gammas, coefs)
        # Ridge and smallest-norm answers lie in the span of the rows, so rotate into it.
        _, values, span = np.linalg.svd((within + between)[:, :-1], full_matrices=False)
        span = span[values > values[0] * span.shape[1] * np.finfo(float).eps]
        total, anchored = (_rotated(rows, span) for rows in (within + between, between))
        coefs = anchor_path(total, anchored, gammas, penalty.l2).coefs @ span
        return AnchorPath.through(mean, gammas, coefs)

    def _split(self) -> tuple[Floats, Floats, Floats]:
        projection = Projection(self.anchors, self.weights)
        rows = np.column_stack([self.inputs, self.target])
        centred = projection.centred(rows)
        roots = np.sqrt(projection.weights / projection.weights.sum())[:, None]
        between = projection.project(centred)
        return rows[0] - centred[0], (centred - between) * roots, between * roots

    def _typical_row(self, parts: list[Floats]) -> Floats:
        """A point near the mean, so that products about it lose nothing to cancellation."""
        sample = np.arange(0, len(self), 1 + len(self) // 64)
        if self.weights is not None:
            sample = np.append(sample, self.weights.argmax())
        rows = np.hstack([part[sample] for part in parts], dtype=np.float64)
        weights = None if self.weights is None else self.weights[sample]
        typical: Floats = rows[0] + np.average(rows - rows[0], axis=0, weights=weights)
        return typical


@dataclass(frozen=True, slots=True, eq=False)
class AnchorSummary:
    """The moments of (numeric anchors, inputs, target), and the sums in each cell of labels.

    Both are measured from `origin`, so that a large offset cannot make them disagree.
    """

    origin: Floats
    total: Moments
    n_numeric: int
    cells: Integers
    cell_weights: Floats
    cell_sums: Floats

    @classmethod
    def of_cells(cls, cells: Integers, parts: list[Moments]) -> "AnchorSummary":
        """From the moments of each cell of labels."""
        total, weights = Moments.merge(parts), np.array([part.weight for part in parts])
        sums = np.array([part.mean - total.mean for part in parts]) * weights[:, None]
        centred = replace(total, mean=sums.sum(axis=0) / total.weight)
        return cls(total.mean, centred, 0, cells, weights, sums)

    def vary(self) -> bool:
        """Whether the anchors take more than one value."""
        return len(self.cells) > 1 or bool(self.total.scatter.diagonal()[: self.n_numeric].any())

    def __add__(self, other: "AnchorSummary") -> "AnchorSummary":
        shift, theirs = other.origin - self.origin, other.total
        total = self.total + Moments(
            theirs.count, theirs.weight, theirs.mean + shift, theirs.scatter
        )
        cells, cell = find_cells(np.vstack([self.cells, other.cells]))
        weights = np.bincount(cell, np.concatenate([self.cell_weights, other.cell_weights]))
        sums = np.vstack([self.cell_sums, other.cell_sums + np.outer(other.cell_weights, shift)])
        sums = group_sums(cell, len(cells), sums, np.ones(len(cell)))
        return AnchorSummary(self.origin, total, self.n_numeric, cells, weights.astype(float), sums)

    def moments(self) -> tuple[Moments, Moments]:
        """`total` and `between` for the inputs and target."""
        fitted = LabelEffects(self.cells, self.cell_weights).fitted(self.cell_sums)
        anchored = Moments.from_rows(fitted, self.cell_weights).scatter
        total, numeric, rest = self.total, slice(self.n_numeric), slice(self.n_numeric, None)
        if self.n_numeric:
            left = total.scatter[numeric] - anchored[numeric]
            basis, _ = whiten(left[:, numeric], total.scatter.diagonal()[numeric])
            explained = basis.T @ left
            anchored += explained.T @ explained
        mean = (self.origin + total.mean)[rest]
        return (
            Moments(total.count, total.weight, mean, total.scatter[rest, rest]),
            Moments(len(self.cells), total.weight, mean, anchored[rest, rest]),
        )

    def path(self, gammas: Floats, penalty: Penalty) -> AnchorPath:
        total, between = self.moments()
        if not penalty.l1:
            return anchor_path(total, between, gammas, penalty.l2)
        within, anchored = (
            square_root(scatter, total.scatter.diagonal()) / sqrt(total.weight)
            for scatter in (total.scatter - between.scatter, between.scatter)
        )
        coefs = lasso_path(within, anchored, gammas, penalty.l1, penalty.l2)
        return AnchorPath.through(total.mean, gammas, coefs)


def _rotated(rows: Floats, span: Floats) -> Moments:
    rotated = np.column_stack([rows[:, :-1] @ span.T, rows[:, -1]])
    return Moments(len(rows), 1.0, np.zeros(rotated.shape[1]), rotated.T @ rotated)
