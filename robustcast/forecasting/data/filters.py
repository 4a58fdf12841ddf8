"""Causal averages down the columns of (period, series) arrays. All skip NaN and forget in time."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robustcast._utils.arrays import Flags, Floats, Integers, kernel
from robustcast.forecasting.data.queries import Queries

HALF_LIVES_KEPT = 4


def memory(half_life: float) -> int:
    """How many values a decayed mean reads."""
    return max(1, math.ceil(HALF_LIVES_KEPT * half_life))


def decayed_mean(values: Floats, half_life: float) -> Floats:
    """The mean up to and including each period."""
    return _running_mean(np.ascontiguousarray(values), 0.5 ** (1 / half_life), memory(half_life))


def trailing_mean(values: Floats, length: int) -> Floats:
    return _running_mean(np.ascontiguousarray(values), 1.0, length)


def trailing_count(flags: Flags, length: int, at: Integers) -> Integers:
    """(position, series): how many of the `length` flags up to each position in `at` are set."""
    counts = np.cumsum(flags, axis=0, dtype=np.int32)
    return np.asarray(counts[at] - counts[np.maximum(at - length, 0)])


def centred_mean(values: Floats, weights: Floats, half_life: float) -> Floats:
    """The weighted mean of the periods on either side of each. It is the one that is not causal."""
    sides = [
        lagged(decayed_mean(part[::way], half_life), 1, 0)[::way]
        for part in (filled(values * weights, 0), weights)
        for way in (1, -1)
    ]
    total = sides[2] + sides[3]
    means = np.full(total.shape, np.nan)
    np.divide(sides[0] + sides[1], total, out=means, where=total > 0)
    return means


def lagged(values: NDArray[Any], lag: int, first: float) -> NDArray[Any]:
    """Each period's value from `lag` periods before, with `first` where there is none."""
    result = np.empty_like(values)
    result[:lag], result[lag:] = first, values[: max(len(values) - lag, 0)]
    return result


def last_set(flags: Flags) -> Integers:
    """The latest position, up to each one, at which a flag was set; 0 if there is none."""
    return np.maximum.accumulate(flags * np.arange(len(flags))[:, None], axis=0)


def to_power(values: Floats, power: float) -> Floats:
    """Raise to a power of 1/2, 1 or 2, and keep the sign."""
    if power == 1:
        return values
    return np.copysign(np.sqrt(np.abs(values)) if power < 1 else np.square(values), values)


def carried(values: Floats, limit: int) -> Floats:
    """Gaps filled with the last value, for at most `limit` periods."""
    return _carried(np.ascontiguousarray(values), limit)


def filled(values: Floats, otherwise: Floats | float) -> Floats:
    return np.where(np.isnan(values), otherwise, values)


def mean_size(values: Floats) -> Floats:
    """(series,): the mean absolute value, or 0 with no values."""
    counts = np.maximum(np.isfinite(values).sum(axis=0), 1)
    return np.asarray(np.nansum(np.abs(values), axis=0) / counts)


def spread(values: Floats) -> Floats:
    """(series,): the standard deviation, or 0 with no values."""
    counts = np.maximum(np.isfinite(values).sum(axis=0), 1)
    return np.sqrt(mean_size((values - np.nansum(values, axis=0) / counts) ** 2))


def profile(
    values: Floats, earlier: Integers, queries: Queries, half_life: float, hops: int, shift: int = 0
) -> Floats:
    """For each target, the decayed mean of the `hops` comparable values before its origin.

    `earlier` leads from a period to the comparable one before it: the same hour a day earlier, say.
    """
    rows = np.ascontiguousarray(queries.targets), np.ascontiguousarray(queries.origins)
    return _profile(
        np.ascontiguousarray(values), earlier, *rows, shift, 0.5 ** (1 / half_life), hops
    )


@kernel
def _carried(values: Floats, limit: int) -> Floats:
    result, ages = values.copy(), np.zeros(values.shape[1])
    for period in range(1, len(values)):
        for series in range(values.shape[1]):
            ages[series] = ages[series] + 1 if np.isnan(values[period, series]) else 0
            if 0 < ages[series] <= limit:
                result[period, series] = result[period - 1, series]
    return result


@kernel
def _running_mean(values: Floats, decay: float, length: int) -> Floats:
    means = np.empty_like(values)
    width = values.shape[1]
    total, weight = np.zeros(width), np.zeros(width)
    # Counts stay exact, so an empty or all-zero window leaves no rounding error behind.
    present, nonzero = np.zeros(width), np.zeros(width)
    expired = decay**length
    for period in range(len(values)):
        for series in range(width):
            new = values[period, series]
            old = values[period - length, series] if period >= length else np.nan
            has_new, has_old = 1.0 * (new == new), 1.0 * (old == old)
            new, old = new if has_new else 0.0, old if has_old else 0.0
            present[series] += has_new - has_old
            nonzero[series] += 1.0 * (new != 0) - 1.0 * (old != 0)
            total[series] = (decay * total[series] + new - expired * old) * (nonzero[series] > 0)
            weight[series] = decay * weight[series] + has_new - expired * has_old
            means[period, series] = total[series] / weight[series] if present[series] else np.nan
    return means


@kernel
def _profile(
    values: Floats,
    earlier: Integers,
    targets: Integers,
    origins: Integers,
    shift: int,
    decay: float,
    hops: int,
) -> Floats:
    width, previous = values.shape[1], -1
    means, weights = np.zeros((len(targets), width)), np.empty(width)
    for row, target in enumerate(targets):
        first = earlier[target] + shift if earlier[target] else 0
        while first > 0 and first >= origins[row]:
            first = earlier[first]
        # A target's origins often see the same comparable periods.
        if first == previous and row:
            for series in range(width):
                means[row, series] = means[row - 1, series]
            continue
        previous, share = first, 1.0
        for series in range(width):
            weights[series] = 0.0
        for _ in range(hops):
            if first <= 0:
                break
            for series in range(width):
                value = values[first, series]
                means[row, series] += share * value if value == value else 0.0
                weights[series] += share if value == value else 0.0
            first, share = earlier[first], share * decay
        for series in range(width):
            means[row, series] /= weights[series]
    return means
