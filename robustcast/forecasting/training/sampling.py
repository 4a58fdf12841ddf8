"""Which (origin, step) rows are learnt. The choice depends on the target's period alone."""

from dataclasses import dataclass

import numpy as np

from robustcast._utils.arrays import Floats, Integers
from robustcast.forecasting.features.terms import Asks

_GOLDEN = (5**0.5 - 1) / 2
_ROWS_PER_BLOCK = 2500
_ROWS_AT_ONCE = 40_000


@dataclass(frozen=True)
class Lesson:
    """The rows of some blocks: the same number for each target."""

    asks: Asks
    weights: Floats
    """Those of one target add up to 1."""
    offsets: Integers
    """Where each block's rows begin, and where the last one's end."""
    watched: slice | None
    """The rows that the monitor sees, if they are among these: each target's forecast from its
    block's start, or from a whole number of horizons later."""


def blocks_at_once(rows_per_block: int) -> int:
    """How many blocks to take together, so that their design matrix stays small."""
    return max(1, _ROWS_AT_ONCE // rows_per_block)


def rows_per_target(horizon: int, intraday: bool, n_series: int) -> int:
    if intraday:
        return min(horizon, 2)
    affordable = _ROWS_PER_BLOCK // n_series
    return min(horizon, 12, affordable if affordable > 2 else 1)


def sample_rows(
    edges: Integers, start: int, horizon: int, per_target: int, intraday: bool
) -> Lesson:
    """The rows of the blocks between `edges`, in a panel that begins at period `start`."""
    targets = np.arange(edges[0], edges[-1])
    steps = np.empty((len(targets), per_target), np.int64)
    steps[:, 0] = (targets - np.repeat(edges[:-1], np.diff(edges))) % horizon + 1
    # Golden-ratio turns spread the other steps evenly, and keep time with no season.
    others = max(per_target - 1, 1)
    turns = (targets[:, None] * _GOLDEN + np.arange(per_target - 1) / others) % 1
    lowest = 1 if intraday else 2
    steps[:, 1:] = lowest + turns * (horizon - lowest + 1)
    watched: slice | None = slice(None, None, per_target)
    if per_target == 1 and horizon > 1:
        # With so many series, one step for each target is evidence enough.
        steps[:, 0], watched = 1 + targets * _GOLDEN % 1 * horizon, None
    first = 1 / per_target if intraday or per_target == 1 else 1 / horizon
    weights = np.tile([first] + [(1 - first) / others] * (per_target - 1), len(targets))
    positions = np.repeat(targets - start, per_target)
    asks = Asks(positions, np.maximum(positions - steps.ravel() + 1, 0), horizon)
    return Lesson(asks, weights, (edges - edges[0]) * per_target, watched)
