"""The vocabulary of a design matrix: which rows are asked for, and what each column is."""

from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple

import numpy as np

from robustcast._utils.arrays import Floats, Integers


@dataclass(frozen=True)
class Asks:
    """Forecasts of every series for `targets` from `origins`, both positions in a panel.

    An origin is the first period whose target is not known, so step 1 is the origin itself.
    """

    targets: Integers
    origins: Integers
    horizon: int

    @cached_property
    def steps(self) -> Integers:
        return self.targets - self.origins + 1

    @cached_property
    def latest(self) -> Integers:
        """The last period known at each origin."""
        return np.maximum(self.origins - 1, 0)

    @cached_property
    def fades(self) -> list[Floats]:
        """Functions of the step, slowest first, through which what was known at the origin acts."""
        count = min(self.horizon - 1, 2 if self.horizon <= 48 else 3)
        spans = self.horizon ** np.linspace(0.7, 0.2, count)
        return [np.exp((1 - self.steps[:, None]) / span) for span in (np.inf, *spans)]

    def take(self, rows: Integers | slice) -> "Asks":
        return Asks(self.targets[rows], self.origins[rows], self.horizon)


def from_origins(origins: Integers, horizon: int) -> Asks:
    """Every step from each origin."""
    targets = origins[:, None] + np.arange(horizon)
    return Asks(targets.ravel(), np.repeat(origins, horizon), horizon)


class Group(IntEnum):
    """Columns of one group share a penalty."""

    HISTORY = 0
    CALENDAR = 1
    LINEAR = 2
    CURVED = 3
    PAST = 4


class Term(NamedTuple):
    """One column. NaN stands for "nothing to go on", and becomes zero."""

    values: Floats
    group: Group
    variable: int = -1
    """The covariate that it comes from, if any."""
    quick: bool = False
    """Whether the shortest memory may move its coefficient."""
