"""Causal averages down the columns of (period, series) arrays. All skip NaN and forget in time."""

import math

import numpy as np

from robustcast.core.arrays import Flags, Floats, Integers, kernel
from robustcast.forecasting.terms import Asks

HALF_LIVES_KEPT = 4


def memory(half_life: float) -> int:
    """How many values a decayed mean reads."""
    return max(1, math.ceil(HALF_LIVES_KEPT * half_life))


def decayed_mean(values: Floats, half_life: float) -> Floats:
    """The mean up to and including each period."""
    return _running_mean(np.ascontiguousarray(values), 0.5 ** (1 / half_life), memory(half_life))


def trailing_mean(values: Floats, length: int) -> Floats:
    return _running_mean(np.ascontiguousarray(values), 1.0, length)


def carried(values: Floats, limit: int) -> Floats:
    """Gaps filled with the last value, for at most `limit` periods."""
    return _carried(np.ascontiguousarray(values), limit)


def filled(values: Floats, otherwise: Floats | float) -> Floats:
    return np.where(np.isnan(values), otherwise, values)


def profile(
    values: Floats,
    kinds: Flags,
    wanted: Flags,
    earlier: Integers,
    asks: Asks,
    half_life: float,
    hops: int,
    shift: int = 0,
) -> Floats:
    """For each target, the decayed mean of the comparable values from before its origin.

    `earlier` leads from a period to the comparable one before it: the same hour a day earlier,
    say. Of the `hops` latest, those count whose kind is the one wanted at the target.
    """
    first = earlier[asks.targets]
    first = np.where(first > 0, first + shift, 0)
    values, wanted = np.ascontiguousarray(values), wanted[asks.targets]
    return _profile(
        values, kinds, wanted, earlier, first, asks.origins, 0.5 ** (1 / half_life), hops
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
    kinds: Flags,
    wanted: Flags,
    earlier: Integers,
    first: Integers,
    origins: Integers,
    decay: float,
    hops: int,
) -> Floats:
    width = values.shape[1]
    means, weights, chain = (
        np.zeros((len(first), width)),
        np.empty(width),
        np.empty(hops, np.uint64),
    )
    shares = np.empty(hops)
    for hop in range(hops):
        shares[hop] = decay**hop
    for row in range(len(first)):
        period, length = first[row], 0
        while period > 0 and length < hops:
            chain[length] = period
            length += period < origins[row]
            period = earlier[period]
        if width < 8:
            for series in range(width):
                total = weight = 0.0
                for hop in range(length):
                    value = values[chain[hop], series]
                    if value == value and kinds[chain[hop], series] == wanted[row, series]:
                        total, weight = total + shares[hop] * value, weight + shares[hop]
                means[row, series] = total / weight
            continue
        # The same sums, in the order in which the processor can take many series at once.
        weights[:] = 0.0
        for hop in range(length):
            earlier_values, earlier_kinds, share = (
                values[chain[hop]],
                kinds[chain[hop]],
                shares[hop],
            )
            for series in range(width):
                value = earlier_values[series]
                counts = (value == value) & (earlier_kinds[series] == wanted[row, series])
                means[row, series] += share * value if counts else 0.0
                weights[series] += share if counts else 0.0
        for series in range(width):
            means[row, series] /= weights[series]
    return means
