"""Rows in order of environment, for the tests and checks that moments cannot serve."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from robustcast._utils.arrays import Floats, Integers, kernel, summing_kernel
from robustcast.core.moments import GroupedMoments


@dataclass(frozen=True, eq=False)
class Rows:
    """The target is the last column. Within an environment, rows keep the order they came in."""

    values: Floats
    counts: Integers

    @classmethod
    def arrange(cls, values: Floats, codes: Integers) -> "Rows":
        """`codes` gives each row's environment, from 0 with none skipped."""
        if (codes[1:] < codes[:-1]).any():
            values = values.take(np.argsort(codes, kind="stable"), axis=0)
        return cls(values, np.bincount(codes))

    @cached_property
    def starts(self) -> Integers:
        return np.cumsum(self.counts) - self.counts

    @cached_property
    def spans(self) -> list[slice]:
        return [slice(a, a + n) for a, n in zip(self.starts, self.counts, strict=True)]

    @cached_property
    def moments(self) -> GroupedMoments:
        codes = np.repeat(np.arange(len(self.counts)), self.counts)
        return GroupedMoments.from_rows(self.values, codes)

    def summarise(self, sizes: Integers) -> GroupedMoments:
        """The moments of consecutive runs of rows, which may be very many."""
        width = self.values.shape[1]
        means, scatters = np.empty((len(sizes), width)), np.empty((len(sizes), width, width))
        centred = np.empty((width, sizes.max()))
        _summarise(np.ascontiguousarray(self.values), sizes, centred, means, scatters)
        return GroupedMoments(sizes, means, scatters)

    def select(self, columns: Integers) -> "Rows":
        if np.array_equal(columns, np.arange(self.values.shape[1])):
            return self
        return Rows(self.values.take(columns, axis=1), self.counts)

    def blocks(self, length: int) -> tuple[Integers, Integers]:
        """Cut environments into runs of about `length`: each run's size, and its environment."""
        pieces = np.maximum(np.round(self.counts / length), 1).astype(np.int64)
        sizes = [
            np.diff(np.arange(number + 1) * count // number)
            for count, number in zip(self.counts, pieces, strict=True)
        ]
        return np.concatenate(sizes), np.repeat(np.arange(len(pieces)), pieces)


@kernel
def _summarise(
    values: Floats, sizes: Integers, centred: Floats, means: Floats, scatters: Floats
) -> None:
    start = 0
    for run in range(len(sizes)):
        size = sizes[run]
        for i in range(values.shape[1]):
            # Measuring from the first row removes any offset, and leaves a constant exactly zero.
            origin, step = values[start, i], 0.0
            for row in range(size):
                centred[i, row] = values[start + row, i] - origin
                step += centred[i, row]
            step /= size
            means[run, i] = origin + step
            for row in range(size):
                centred[i, row] -= step
        _multiply(centred, size, scatters[run])
        start += size


@summing_kernel
def _multiply(centred: Floats, size: int, scatter: Floats) -> None:
    for i in range(len(centred)):
        for j in range(i + 1):
            total = 0.0
            for row in range(size):
                total += centred[i, row] * centred[j, row]
            scatter[i, j] = scatter[j, i] = total


def standardised(values: Floats) -> Floats:
    """Mean 0 and variance 1 by column. A constant column becomes exactly zero."""
    centred = values - values[0]
    centred -= centred.mean(axis=0)
    spread = np.sqrt(np.einsum("ij,ij->j", centred, centred) / len(centred))
    centred /= np.where(spread > 0, spread, 1.0)
    return np.asarray(centred)
