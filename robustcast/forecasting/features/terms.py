"""The columns of a design matrix, and what is known about each."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from robustcast._utils.arrays import Floats
from robustcast.forecasting.data.queries import Queries


def fades(queries: Queries) -> list[Floats]:
    """(row, 1) decays with the step, the first constant, for what was known at the origin."""
    count = min(queries.horizon - 1, 2 if queries.horizon <= 48 else 3)
    spans = [queries.horizon ** (0.7 - 0.5 * k / max(count - 1, 1)) for k in range(count)]
    return [np.exp((1 - queries.steps[:, None]) / span) for span in (np.inf, *spans)]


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
