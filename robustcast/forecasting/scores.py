"""Forward scores: what the forecaster hands to the monitor."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from robustcast._utils.arrays import Flags, Floats, Integers


class Fault(IntEnum):
    """Why a value is distrusted."""

    NONE = 0
    STUCK = 1
    SENTINEL = 2
    UNIT_JUMP = 3


@dataclass(frozen=True)
class Scores:
    """Consecutive whole blocks, each forecast from its start before it was learnt.

    Arrays are (series, period) unless noted. NaN marks a value that is missing or was not forecast.
    """

    series: tuple[str, ...]
    """Only ever grows, at its end, from one batch to the next."""
    variables: tuple[str, ...]
    """The declared covariates, known and past."""
    edges: Integers
    """Grid periods: block `i` runs from `edges[i]` up to `edges[i + 1]`."""
    actual: Floats
    forecast: Floats
    """What would have been published, in the user's units."""
    unanchored: Floats
    """The same model at gamma = 1."""
    bounds: Floats
    """(4, series, period): lo_80, hi_80, lo_95, hi_95."""
    steady: Floats
    """The long-memory model's forecast, which is slow to learn a break."""
    residual: Floats
    """That model's error on its own scale, where the spread is about even."""
    unit: Floats
    """The user's units per unit of `residual`."""
    inputs: Floats
    """(variable, series, period): as the model read them. A category is given by its effect."""
    planned: Flags
    """A holiday, a declared event or an excluded span."""
    faults: NDArray[np.int8]
    """(1 + variable, series, period): the `Fault` of the target, then of each variable."""
    gamma: Floats
    """(block,): the gamma in force."""
    categorical: tuple[str, ...] = ()
    """The variables whose `inputs` are effects."""
