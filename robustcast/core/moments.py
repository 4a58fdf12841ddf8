"""Count, mean and centred scatter: all that a linear model needs to know about some rows.

Moments stay centred and are only ever merged, never subtracted, so neither a large offset nor a
long history costs precision. A constant column has a scatter of exactly zero.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import overload

import numpy as np
from numpy.typing import ArrayLike

from robustcast._utils.arrays import Flags, Floats, Integers
from robustcast._utils.errors import InputError
from robustcast._utils.partitions import fold_partitions, is_dask_frame


@dataclass(frozen=True, slots=True, eq=False)
class Moments:
    """A summary of `count` rows of total `weight`. Treat its arrays as read-only: sums share them.

    `scatter` is the weighted sum of (row - mean)(row - mean)'. Regressions take the last column as
    the target.
    """

    count: int
    weight: float
    mean: Floats
    scatter: Floats

    @classmethod
    def empty(cls, width: int) -> "Moments":
        """The moments of no rows: adding them changes nothing."""
        return cls(0, 0.0, np.zeros(width), np.zeros((width, width)))

    @classmethod
    def from_rows(cls, rows: ArrayLike, weights: ArrayLike | None = None) -> "Moments":
        """Summarise a matrix of rows by columns, or a Dask frame. Weights of zero do not count."""
        if is_dask_frame(rows):
            return fold_partitions(
                lambda _, *part: cls.from_rows(*part), cls.__add__, rows, weights
            )
        matrix = _as_matrix(rows)
        shares = None if weights is None else checked_weights(weights, len(matrix))
        count = len(matrix) if shares is None else int(np.count_nonzero(shares))
        if count == 0:
            return cls.empty(matrix.shape[1])
        return cls(count, *_summarise(matrix, shares))

    @classmethod
    def merge(cls, parts: Iterable["Moments"]) -> "Moments":
        """The moments of all the parts' rows together; quicker than adding them one by one."""
        listed = list(parts)
        if not listed:
            raise InputError("There are no moments to merge. Start from Moments.empty(width).")
        for part in listed:
            _check_widths(listed[0], part)
        between = cls.from_rows([part.mean for part in listed], [part.weight for part in listed])
        scatter = between.scatter
        for part in listed:
            scatter += part.scatter
        return cls(sum(part.count for part in listed), between.weight, between.mean, scatter)

    def __add__(self, other: "Moments") -> "Moments":
        _check_widths(self, other)
        count, weight = self.count + other.count, self.weight + other.weight
        if not (self.weight and other.weight):
            kept = self if self.weight else other
            return Moments(count, weight, kept.mean, kept.scatter)
        gap, share = other.mean - self.mean, other.weight / weight
        root = gap * (self.weight * share) ** 0.5
        scatter = np.einsum("i,j->ij", root, root)
        scatter += self.scatter
        scatter += other.scatter
        return Moments(count, weight, self.mean + share * gap, scatter)

    def scaled(self, factor: float) -> "Moments":
        """The same rows with every weight multiplied by `factor`, which is how a fit forgets."""
        return Moments(self.count, self.weight * factor, self.mean, self.scatter * factor)

    def select(self, columns: ArrayLike) -> "Moments":
        """The moments of the columns at these positions, in this order."""
        kept = np.arange(len(self.mean))[np.asarray(columns)]
        scatter = self.scatter.take(kept, axis=0).take(kept, axis=1)
        return Moments(self.count, self.weight, self.mean[kept], scatter)

    def as_level(self) -> "Moments":
        """These rows as one anchor level. Sums of levels have the scatter between level means."""
        return Moments(min(self.count, 1), self.weight, self.mean, np.zeros_like(self.scatter))


@dataclass(frozen=True, slots=True, eq=False)
class GroupedMoments:
    """Unweighted moments of k groups, stacked: counts (k,), means (k, p), scatters (k, p, p)."""

    counts: Integers
    means: Floats
    scatters: Floats

    @classmethod
    def from_rows(cls, rows: ArrayLike, codes: ArrayLike) -> "GroupedMoments":
        """Summarise by group. Codes run from 0; a code that never occurs gives an empty group."""
        matrix, groups = _as_matrix(rows), np.asarray(codes)
        if groups.shape != matrix.shape[:1] or groups.dtype.kind not in "iub" or (groups < 0).any():
            raise InputError(f"Give one group code, 0 or more, for each of {len(matrix)} rows.")
        counts = np.bincount(groups)
        in_order = bool((groups[1:] >= groups[:-1]).all())
        order = None if in_order else np.argsort(groups, kind="stable")
        # `take` would copy a matrix that is stored by column, once for every group.
        matrix = matrix if in_order else np.ascontiguousarray(matrix)
        width = matrix.shape[1]
        means, scatters = np.zeros((len(counts), width)), np.zeros((len(counts), width, width))
        ends = np.cumsum(counts)
        for group in np.flatnonzero(counts):
            span = slice(ends[group] - counts[group], ends[group])
            members = matrix[span] if order is None else matrix.take(order[span], axis=0)
            _, means[group], scatters[group] = _summarise(members, None)
        return cls(counts, means, scatters)

    @classmethod
    def stack(cls, parts: Iterable[Moments]) -> "GroupedMoments":
        """One group for each of some unweighted moments."""
        listed = list(parts)
        if not listed:
            raise InputError("There are no moments to stack. Give one for each group.")
        for part in listed:
            _check_widths(listed[0], part)
            if part.weight != part.count:
                raise InputError("Groups need unweighted moments. Leave out weights and scaling.")
        return cls(
            np.array([part.count for part in listed], dtype=np.int64),
            np.array([part.mean for part in listed]),
            np.array([part.scatter for part in listed]),
        )

    def between(self) -> Moments:
        """The moments of the group means, each weighted by its count."""
        return Moments.from_rows(self.means, self.counts)

    def pooled(self) -> Moments:
        """The moments of all rows together."""
        between = self.between()
        scatter = between.scatter + self.scatters.sum(axis=0)
        return Moments(int(self.counts.sum()), between.weight, between.mean, scatter)

    def __len__(self) -> int:
        return len(self.counts)

    def __iter__(self) -> Iterator[Moments]:
        return (self[group] for group in range(len(self)))

    @overload
    def __getitem__(self, groups: int | np.integer) -> Moments: ...

    @overload
    def __getitem__(self, groups: slice | list[int] | Integers | Flags) -> "GroupedMoments": ...

    def __getitem__(
        self, groups: int | np.integer | slice | list[int] | Integers | Flags
    ) -> "Moments | GroupedMoments":
        if isinstance(groups, int | np.integer):
            count = int(self.counts[groups])
            return Moments(count, float(count), self.means[groups], self.scatters[groups])
        return GroupedMoments(self.counts[groups], self.means[groups], self.scatters[groups])


def checked_weights(weights: ArrayLike, n_rows: int) -> Floats:
    """One finite weight, zero or more, for each row."""
    try:
        checked = np.asarray(weights, dtype=np.float64)
    except (TypeError, ValueError):
        raise InputError("Weights must be numbers. Give one for each row.") from None
    if checked.shape != (n_rows,):
        raise InputError(f"Give one weight for each of {n_rows} rows, not shape {checked.shape}.")
    usable = np.isfinite(checked) & (checked >= 0)
    if not usable.all():
        row = int(usable.argmin())
        raise InputError(f"Row {row} has weight {checked[row]}. Use finite weights of 0 or more.")
    return checked


def _as_matrix(rows: ArrayLike) -> Floats:
    try:
        matrix = np.asarray(rows, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"Moments need a number in every cell ({error}). Leave out text and times, and drop or "
            "fill gaps."
        ) from None
    if matrix.ndim != 2:
        raise InputError(f"Moments need a matrix of rows by columns, not shape {matrix.shape}.")
    return matrix


def _summarise(rows: Floats, weights: Floats | None) -> tuple[float, Floats, Floats]:
    shares = np.ones(len(rows)) if weights is None else weights
    weight = float(shares.sum())
    # Measuring from one of the rows removes any offset before the first sum is taken.
    origin = rows[shares.argmax()]
    with np.errstate(invalid="ignore", over="ignore"):
        centred = rows - origin
        step = shares @ centred / weight
        centred -= step
        if weights is not None:
            centred *= np.sqrt(weights)[:, None]
        scatter = centred.T @ centred
    finite = np.isfinite(scatter.diagonal())
    if not finite.all():
        raise InputError(
            f"Column {finite.argmin()} has a value that is missing, infinite or too large to "
            "square. Drop or fill those rows."
        )
    return weight, origin + step, scatter


def _check_widths(first: Moments, second: Moments) -> None:
    if len(first.mean) != len(second.mean):
        raise InputError(
            f"Moments of {len(first.mean)} and of {len(second.mean)} columns cannot be combined. "
            "Summarise the same columns in both."
        )
