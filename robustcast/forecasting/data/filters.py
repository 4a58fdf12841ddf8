"""Causal averages down the columns of (period, series) arrays. All skip NaN and forget in time."""

import math

import numpy as np

from robustcast._utils.arrays import Flags, Floats, Integers, kernel
from robustcast.forecasting.data.queries import Queries

HALF_LIVES_KEPT = 4
_CELLS_IN_CACHE = 512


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


def trailing_max(values: Floats, length: int) -> Floats:
    """By doubling, so `length` is rounded down to a power of two."""
    largest, reach = values.copy(), 1
    while 2 * reach <= length and reach < len(values):
        largest[reach:] = np.fmax(largest[reach:], largest[:-reach])
        reach *= 2
    return largest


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


def profile(
    values: Floats,
    kinds: Flags,
    wanted: Flags,
    earlier: Integers,
    queries: Queries,
    half_life: float,
    hops: int,
    shift: int = 0,
) -> Floats:
    """For each target, the decayed mean of the comparable values from before its origin.

    `earlier` leads from a period to the comparable one before it: the same hour a day earlier,
    say. Of the `hops` latest, those count whose kind is the one wanted at the target.
    """
    cells = np.ascontiguousarray(values), np.ascontiguousarray(kinds), np.ascontiguousarray(wanted)
    rows = np.ascontiguousarray(queries.targets), np.ascontiguousarray(queries.origins)
    return _profile(*cells, earlier, *rows, shift, 0.5 ** (1 / half_life), hops)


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
    targets: Integers,
    origins: Integers,
    shift: int,
    decay: float,
    hops: int,
) -> Floats:
    width, straight = values.shape[1], _straight_runs(earlier)
    firsts = np.empty(len(targets), np.int64)
    for row, target in enumerate(targets):
        first = earlier[target] + shift if earlier[target] else 0
        while first > 0 and first >= origins[row]:
            first = earlier[first]
        firsts[row] = max(first, 0)
    cells, cell_kinds, cells_wanted = values.reshape(-1), kinds.reshape(-1), wanted.reshape(-1)
    means, weights = np.zeros(len(targets) * width), np.empty(max(width, _CELLS_IN_CACHE))
    row = 0
    while row < len(targets):
        target, first, count = targets[row], firsts[row], 1
        # A target's origins often see the same comparable periods.
        if row and target == targets[row - 1] and first == firsts[row - 1]:
            for cell in range(row * width, (row + 1) * width):
                means[cell] = means[cell - width]
            row += 1
            continue
        # Rows that read consecutive periods at every hop are summed as one long line of cells.
        most, period = min(len(weights) // width, len(targets) - row), first
        if most > 1 and targets[row + 1] == target + 1:
            for _ in range(hops):
                most, period = min(most, straight[period]) if period else most, earlier[period]
        while (
            count < most
            and targets[row + count] == target + count
            and firsts[row + count] == (first + count if first else 0)
        ):
            count += 1
        size, share = np.uint64(count * width), 1.0
        out, own = np.uint64(row * width), np.uint64(target * width)
        row += count
        if size == 1:
            total = weight = 0.0
            for _ in range(hops):
                if first == 0:
                    break
                at = np.uint64(first)
                if cells[at] == cells[at] and cell_kinds[at] == cells_wanted[own]:
                    total, weight = total + share * cells[at], weight + share
                first, share = earlier[at], share * decay
            means[out] = total / weight
            continue
        for cell in range(size):
            weights[cell] = 0.0
        for _ in range(hops):
            if first == 0:
                break
            at = np.uint64(first * width)
            for cell in range(size):
                value = cells[at + cell]
                counts = (value == value) & (cell_kinds[at + cell] == cells_wanted[own + cell])
                means[out + cell] += share * value if counts else 0.0
                weights[cell] += share if counts else 0.0
            first, share = earlier[first], share * decay
        for cell in range(size):
            means[out + cell] /= weights[cell]
    return means.reshape(len(targets), width)


@kernel
def _straight_runs(earlier: Integers) -> Integers:
    """How many periods, from each on, lead to consecutive periods or all to none."""
    lengths = np.ones(len(earlier), np.int64)
    for period in range(len(earlier) - 2, -1, -1):
        if earlier[period + 1] == earlier[period] + (earlier[period] > 0):
            lengths[period] += lengths[period + 1]
    return lengths
