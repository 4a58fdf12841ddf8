"""Rows in order of environment, for the tests and checks that moments cannot serve."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from robustcast._utils.arrays import Floats, Integers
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


def standardised(values: Floats) -> Floats:
    """Mean 0 and variance 1 by column. A constant column becomes exactly zero."""
    centred = values - values[0]
    centred -= centred.mean(axis=0)
    spread = np.sqrt(np.einsum("ij,ij->j", centred, centred) / len(centred))
    centred /= np.where(spread > 0, spread, 1.0)
    return np.asarray(centred)
