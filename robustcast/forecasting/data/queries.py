"""Which forecasts are wanted, and which of them are also training rows."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from robustcast._utils.arrays import Floats, Integers


@dataclass(frozen=True)
class Queries:
    """One row for each forecast wanted of every series. Both arrays are positions in a panel.

    An origin is the first period whose target is not known, so step 1 is the origin itself.
    """

    targets: Integers
    origins: Integers
    horizon: int
    issued: int = 0
    """So many of the last rows are whole forecasts that someone will read."""

    @classmethod
    def from_origins(cls, origins: Integers, horizon: int) -> "Queries":
        """Every step from each origin."""
        targets = origins[:, None] + np.arange(horizon)
        return cls(targets.ravel(), np.repeat(origins, horizon), horizon, targets.size)

    @classmethod
    def from_block_starts(cls, edges: Integers, horizon: int) -> "Queries":
        """Each period between `edges`, from its block's start or a whole number of horizons on."""
        targets = np.arange(edges[0], edges[-1])
        ahead = (targets - np.repeat(edges[:-1], np.diff(edges))) % horizon
        return cls(targets, targets - ahead, horizon)

    def __len__(self) -> int:
        return len(self.targets)

    def __add__(self, other: "Queries") -> "Queries":
        targets, origins = np.r_[self.targets, other.targets], np.r_[self.origins, other.origins]
        return Queries(targets, origins, self.horizon, other.issued)

    def __getitem__(self, rows: Integers | slice) -> "Queries":
        return Queries(self.targets[rows], self.origins[rows], self.horizon)

    @cached_property
    def steps(self) -> Integers:
        return self.targets - self.origins + 1

    @cached_property
    def latest(self) -> Integers:
        """The last period known at each origin."""
        return np.maximum(self.origins - 1, 0)

    @cached_property
    def fades(self) -> list[Floats]:
        """(row, 1) decays with the step, the first constant, for what was known at the origin."""
        spans = [span for span in (2, 10, 50) if span < 1.5 * self.horizon]
        return [np.exp((1 - self.steps[:, None]) / span) for span in (np.inf, *spans)]


@dataclass(frozen=True)
class Blocks:
    """Consecutive blocks to learn. Their training rows are the first rows of some `Queries`."""

    numbers: Integers
    ends: Integers
    """The period after each block. What a block teaches serves the origins from there on."""
    offsets: Integers
    """Block i has the rows from `offsets[i]` up to `offsets[i + 1]`."""
    weights: Floats
    """(row,): the sample weight. On average, the rows of one period add up to 1."""
    per_target: int = 1
    """Each target has this many rows in a run. The first is forecast from its block's start."""
    first: int = 0
    """The number of the stream's first block."""

    @classmethod
    def none(cls) -> "Blocks":
        return cls(np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros(1, np.int64), np.zeros(0))

    def __len__(self) -> int:
        return len(self.numbers)

    @property
    def rows(self) -> slice:
        """The training rows among the queries."""
        return slice(len(self.weights))

    @property
    def ages(self) -> Integers:
        """How many blocks the stream has had by the end of each."""
        return self.numbers + 1 - self.first

    def part(self, first: int, stop: int) -> tuple["Blocks", slice]:
        """Some of the blocks, and where their rows stand among all."""
        offsets, some = self.offsets[first : stop + 1], slice(first, stop)
        rows = slice(offsets[0], offsets[-1])
        parts = self.numbers[some], self.ends[some], offsets - offsets[0], self.weights[rows]
        return Blocks(*parts, self.per_target, self.first), rows
