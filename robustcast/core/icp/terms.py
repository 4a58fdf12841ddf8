"""The variables among which causes are sought, and the columns that stand for them."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from robustcast._utils.arrays import Flags, Integers


@dataclass(frozen=True)
class Terms:
    """Candidate variables. Each enters a set with all its columns, or with none.

    `columns[i]` holds the positions of the columns of variable `names[i]`. Those in `always` are
    in every set, and a column in neither is unused. `labels` names every column but the target.
    """

    names: tuple[Hashable, ...]
    columns: tuple[tuple[int, ...], ...]
    labels: tuple[Hashable, ...]
    always: tuple[int, ...] = ()

    @classmethod
    def each(cls, labels: Iterable[Hashable], always: Sequence[int] = ()) -> "Terms":
        """One variable for each column, other than those at the positions in `always`."""
        listed = tuple(labels)
        free = [column for column in range(len(listed)) if column not in always]
        names = tuple(listed[column] for column in free)
        return cls(names, tuple((column,) for column in free), listed, tuple(always))

    def __len__(self) -> int:
        return len(self.names)

    def keep(self, positions: Iterable[int]) -> "Terms":
        kept = sorted(positions)
        return replace(
            self,
            names=tuple(self.names[position] for position in kept),
            columns=tuple(self.columns[position] for position in kept),
        )

    @cached_property
    def order(self) -> Integers:
        """The columns as the tests see them: the fixed ones, each variable's, then the target."""
        free = [column for columns in self.columns for column in columns]
        return np.array([*self.always, *free, len(self.labels)], dtype=np.int64)

    @cached_property
    def starts(self) -> Integers:
        """Variable i takes the places from `starts[i]` up to `starts[i + 1]` of `order`."""
        return np.cumsum([len(self.always), *map(len, self.columns)], dtype=np.int64)

    @cached_property
    def owners(self) -> dict[Hashable, Hashable | None]:
        """Each used column's label, and its variable: None for those that are in every set."""
        named = zip(self.names, self.columns, strict=True)
        free = {self.labels[column]: name for name, columns in named for column in columns}
        return free | {self.labels[column]: None for column in self.always}

    def holds(self, codes: Integers) -> Flags:
        """Sets by variables. The first variable is a code's highest bit."""
        return np.asarray(codes[:, None] & (1 << np.arange(len(self))[::-1]), dtype=np.bool_)

    def members(self, holds: Flags) -> Flags:
        """Sets by the columns of `order`, without the target."""
        fixed = np.ones((len(holds), 1), dtype=np.bool_)
        return np.repeat(np.hstack([fixed, holds]), np.diff(self.starts, prepend=0), axis=1)
