"""The columns of a design matrix, and what is known about each."""

from enum import IntEnum
from typing import NamedTuple

from robustcast._utils.arrays import Floats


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
