"""Block arithmetic, and the running figures that every detector measures against.

Arrays here are (channel, series, block), with a last axis of rows before they are summed. NaN is
a block with nothing to say: it leaves every running figure as it was.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from robustcast._utils.arrays import Floats, kernel

MEMORY = 180
"""The blocks that a reference remembers."""
LEAST_REFERENCE = 12
"""The blocks before any judgement. With so few, only gross breaks count."""
WINDOW = 90
"""The blocks in a rolling quantile, and in the rolling moments."""

Item = TypeVar("Item", bound=np.generic)


def block_mean(values: Floats) -> Floats:
    """The mean of each block's rows, leaving out NaN."""
    if values.shape[-1] == 1:
        return values[..., 0]
    present = ~np.isnan(values)
    mean: Floats = np.where(present, values, 0).sum(axis=-1) / present.sum(axis=-1)
    return mean


def departures(values: Floats, centres: Floats) -> Floats:
    """Values less their centres. Rounding error in a constant column's block mean is none."""
    away = values - centres
    if values.shape[-1] > 1:
        np.copyto(away, 0, where=np.abs(away) <= 1e-10 * np.abs(centres))
    return away


def series_mean(values: Floats) -> Floats:
    """The mean over series, leaving out NaN, as one more series."""
    return block_mean(np.moveaxis(values, -2, -1))[..., None, :]


def grown(state: NDArray[Item], shape: tuple[int, ...], fill: float = 0) -> NDArray[Item]:
    """The state with room for series that have just appeared."""
    if state.shape == shape:
        return state
    larger = np.full(shape, fill, state.dtype)
    if state.size:
        larger[tuple(map(slice, state.shape))] = state
    return larger


def blank(dtype: type = np.float64) -> Callable[[], NDArray[Any]]:
    """Makes the default of state that takes its shape from the first batch."""
    return lambda: np.zeros(0, dtype)


@dataclass
class Running:
    """A mean whose weights rise linearly at first, and exponentially with a span of `memory`.

    A model errs most when it is young, and so those blocks soon stop counting.
    """

    memory: int = MEMORY
    cap: float = 0
    """If set, a value counts as at most this multiple of the mean: one wild block is no norm."""
    least: int = 1
    """The mean is NaN until it rests on this many blocks."""
    state: Floats = field(default_factory=blank())

    def before(self, values: Floats) -> Floats:
        """Learn each block, and return the mean as it stood before it."""
        return self._learn(values)[..., :-1]

    def after(self, values: Floats) -> Floats:
        """Learn each block, and return the mean that includes it."""
        return self._learn(values)[..., 1:]

    def latest(self) -> tuple[Floats, Floats]:
        """How many blocks have been learnt, and their mean."""
        return self.state[..., 0], self.state[..., 1]

    def _learn(self, values: Floats) -> Floats:
        *lead, blocks = values.shape
        self.state = grown(self.state, (*lead, 2))
        means = np.empty((*lead, blocks + 1))
        _run_means(
            np.ascontiguousarray(values, float).reshape(-1, blocks),
            self.state.reshape(-1, 2),
            float(self.memory),
            float(self.cap),
            float(self.least),
            means.reshape(-1, blocks + 1),
        )
        return means


@kernel
def _run_means(
    values: Floats, state: Floats, memory: float, cap: float, least: float, means: Floats
) -> None:
    for row in range(values.shape[0]):
        count, mean = state[row, 0], state[row, 1]
        means[row, 0] = mean if count >= least else np.nan
        for block in range(values.shape[1]):
            value = values[row, block]
            if np.isfinite(value):
                if cap and mean > 0 and count >= 10:
                    value = min(value, cap * mean)
                count += 1
                mean += (value - mean) * max(2 / (count + 1), 1 / memory)
            means[row, block + 1] = mean if count >= least else np.nan
        state[row, 0], state[row, 1] = count, mean


def rolling_quantiles(values: NDArray[np.float32], levels: Floats) -> Floats:
    """(level, row, block) quantiles of the last `WINDOW` blocks, after the first `WINDOW`.

    They are NaN with too few blocks, where a high quantile would only repeat the worst.
    """
    quantiles = np.full((len(levels), len(values), values.shape[1] - WINDOW), np.nan)
    _slide(values, np.sort(values[:, :WINDOW]), levels, quantiles)
    return quantiles


@kernel
def _slide(
    values: NDArray[np.float32], windows: NDArray[np.float32], levels: Floats, quantiles: Floats
) -> None:
    width = windows.shape[1]
    for row in range(values.shape[0]):
        ordered = windows[row]
        count = 0
        for place in range(width):
            count += not np.isnan(ordered[place])
        for block in range(quantiles.shape[2]):
            leaving, entering = values[row, block], values[row, block + width]
            # A hole opens where the old value was, and moves to where the new one belongs.
            hole = count
            if not np.isnan(leaving):
                hole = 0
                for place in range(count):
                    hole += ordered[place] < leaving
                count -= 1
            while hole < count and not ordered[hole + 1] >= entering:
                ordered[hole] = ordered[hole + 1]
                hole += 1
            if not np.isnan(entering):
                while hole > 0 and ordered[hole - 1] > entering:
                    ordered[hole] = ordered[hole - 1]
                    hole -= 1
                ordered[hole] = entering
                count += 1
            for level in range(len(levels) if count >= LEAST_REFERENCE else 0):
                position = levels[level] * (count - 1)
                below = int(position)
                low, high = ordered[below], ordered[min(below + 1, count - 1)]
                quantiles[level, row, block] = low + (position - below) * (high - low)
