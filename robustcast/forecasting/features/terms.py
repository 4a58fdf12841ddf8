"""The columns of the regression's design matrix, and what is known about each."""

from enum import IntEnum
from typing import NamedTuple

from robustcast._utils.arrays import Floats


class Group(IntEnum):
    """Columns of one group share a penalty."""

    HISTORY = 0
    CALENDAR = 1
    KNOWN = 2
    PAST = 3
    CONSTANT = 4


class Term(NamedTuple):
    """One column. NaN stands for "nothing to go on", and becomes zero."""

    values: Floats
    group: Group
    quick: bool = False
    """Whether the short memories may move its coefficient."""
