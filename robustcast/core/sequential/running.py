"""Running means and rolling quantiles. Time is the last axis, and NaN is no observation."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
from numpy.typing import DTypeLike, NDArray

from robustcast._utils.arrays import Floats, Integers, kernel

Item = TypeVar("Item", bound=np.generic)


def blank(dtype: DTypeLike = np.float64) -> Callable[[], NDArray[Any]]:
    """A default factory for state that takes its shape from the first batch."""
    return lambda: np.zeros(0, dtype)


def grown(state: NDArray[Item], shape: tuple[int, ...], fill: float = 0) -> NDArray[Item]:
    """`state`, padded with `fill` at the end of each axis up to `shape`."""
    if state.shape == shape:
        return state
    larger = np.full(shape, fill, state.dtype)
    if state.size:
        larger[tuple(map(slice, state.shape))] = state
    return larger


def mean(values: NDArray[Any], axis: int | tuple[int, ...] | None = None) -> Floats:
    """The mean of the values that are not NaN, or NaN if there are none."""
    return np.asarray(np.nansum(values, axis, float) / np.sum(~np.isnan(values), axis))


@kernel
def learning_rate(count: float, memory: float) -> float:
    """The weight of observation number `count` in a running mean.

    Weights rise linearly at first, so that the first observations soon stop counting, and then
    exponentially with a span of `memory` observations.
    """
    return max(2 / (count + 1), 1 / memory)


@dataclass
class RunningMean:
    """A running mean for each position of the leading axes, and optionally for each group."""

    state: Floats = field(default_factory=blank())
    """(..., group, 2): the number of observations, and their mean."""

    def update(
        self,
        values: Floats,
        memory: float,
        *,
        least: int = 1,
        including: bool = False,
        groups: Integers | None = None,
    ) -> Floats:
        """Learn `values`, and return the mean before each of them, or `including` it.

        The mean is NaN where the value is, and until it rests on `least` observations. `groups`,
        shaped like `values`, says which mean each value belongs to.
        """
        *lead, steps = values.shape
        known = self.state.shape[-2] if self.state.size else 1
        count = known if groups is None else max(known, groups.max(initial=0) + 1)
        self.state = grown(self.state, (*lead, count, 2))
        flat = np.ascontiguousarray(values, float).reshape(-1, steps)
        codes = np.zeros((0, 0), np.int64) if groups is None else groups.reshape(-1, steps)
        means = _run(flat, codes, self.state.reshape(-1, count, 2), float(memory), least, including)
        return means.reshape(values.shape)


@kernel
def _run(
    values: Floats, groups: Integers, states: Floats, memory: float, least: int, including: bool
) -> Floats:
    means = np.full(values.shape, np.nan)
    for row in range(values.shape[0]):
        for step in range(values.shape[1]):
            if np.isfinite(values[row, step]):
                group = groups[row, step] if groups.size else 0
                count, before = states[row, group, 0], states[row, group, 1]
                after = before + (values[row, step] - before) * learning_rate(count + 1, memory)
                states[row, group, 0], states[row, group, 1] = count + 1, after
                if count + including >= least:
                    means[row, step] = after if including else before
    return means


@dataclass
class Norm:
    """A running mean and standard deviation."""

    centre: RunningMean = field(default_factory=RunningMean)
    variance: RunningMean = field(default_factory=RunningMean)

    def update(
        self, values: Floats, memory: float, least: int, doubt: float = 0
    ) -> tuple[Floats, Floats]:
        """Each value less the mean before it, and the standard deviation before it.

        After n values the variance is raised by a share of `doubt` / n, for its own error.
        """
        away = values - self.centre.update(values, memory)
        variance = self.variance.update(away**2, memory, least=least)
        later = np.isfinite(away)[..., ::-1].cumsum(axis=-1)[..., ::-1]
        return away, np.sqrt(variance * (1 + doubt / (self.variance.state[..., 0] - later)))


def rolling_sum(values: NDArray[Any], width: int, first: int) -> Floats:
    """The sum of the last `width` values, for each step from `first`, at least `width`, on."""
    totals = np.cumsum(np.where(np.isfinite(values), values, 0), axis=-1, dtype=float)
    return np.asarray(totals[..., first:] - totals[..., first - width : -width])


def rolling_quantiles(
    values: NDArray[np.float32], width: int, levels: Floats, least: int
) -> Floats:
    """(level, row, step): quantiles of the `width` values up to each step after the first `width`.

    They are NaN where fewer than `least` of those values are known.
    """
    quantiles = np.full((len(levels), len(values), values.shape[1] - width), np.nan)
    _slide(np.ascontiguousarray(values), np.sort(values[:, :width]), levels, least, quantiles)
    return quantiles


@kernel
def _slide(
    values: NDArray[np.float32],
    windows: NDArray[np.float32],
    levels: Floats,
    least: int,
    quantiles: Floats,
) -> None:
    width = windows.shape[1]
    for row in range(values.shape[0]):
        ordered = windows[row]
        count = 0
        for place in range(width):
            count += not np.isnan(ordered[place])
        for step in range(quantiles.shape[2]):
            leaving, entering = values[row, step], values[row, step + width]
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
            for level in range(len(levels) if count >= least else 0):
                position = levels[level] * (count - 1)
                below = int(position)
                low, high = ordered[below], ordered[min(below + 1, count - 1)]
                quantiles[level, row, step] = low + (position - below) * (high - low)
