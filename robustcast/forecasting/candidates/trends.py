"""A bank of Kalman filters that carries a level ahead.

The filters differ in how the level wanders, and in whether it has a slope that lasts, fades, or
returns to the mean slope so far. Their forecasts are averaged by their likelihood, which also says
how far off they may be. So a trend is straight, damped or absent as the evidence says, and a step
is no trend. Time is counted in spans, and variances in units of the noise's.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from robustcast._utils.arrays import Floats, Integers, summing_kernel
from robustcast.forecasting.tuning import TREND

# A filter's settings. Its second state is a slope, or a departure that fades. Each span, a share of
# that goes into the level, a share is left, and shocks hit the level and the second state.
_INTO, _LEFT, _LEVEL_SHOCK, _BOTH_SHOCK, _SECOND_SHOCK = range(5)
_FIRST_VARIANCE, _IS_SLOPE, _RETURNS, _LOG_PRIOR = range(5, 9)
# A filter's state: the two states, their covariances, and the sums of its likelihood.
_LEVEL, _SECOND, _LEVEL_VAR, _BOTH_VAR, _SECOND_VAR, _SQUARES, _PRODUCT, _LOGS = range(8)
_LAST_SCORE, _LAST_VAR, _LINES = range(8, 11)
_DECAY, _SHARPNESS = 0.5 ** (1 / TREND.half_life), TREND.sharpness


class Spans(NamedTuple):
    """(series, span) arrays: the whole spans, and then each origin's own as far as it has got."""

    means: Floats
    weights: Floats
    """The share of the span that has values."""
    centres: Floats
    """Where those lie in it, from -0.5 to 0.5."""
    noises: Floats
    """Factors on the variance of the noise."""


class Ahead(NamedTuple):
    """The rows to forecast, grouped by origin."""

    current: Integers
    """(origin,): its span."""
    firsts: Integers
    order: Integers
    """The rows of origin k are `order[firsts[k] : firsts[k + 1]]`."""
    distances: Floats
    """(row,): from the origin's span to the target."""


def carried_ahead(
    spans: Spans, first_noises: Floats, ahead: Ahead
) -> tuple[Floats, Floats, Floats]:
    """(row, series), thrice: the level, the variance that it has gained, and the log evidence."""
    reach, wander = _tables(1 << int(ahead.distances.max() + 2).bit_length())
    return _filter(tuple(spans), first_noises, tuple(ahead), _BANK, reach, wander)  # type: ignore[arg-type]


def _bank() -> Floats:
    """(setting, filter)"""
    filters: list[tuple[float, ...]] = []
    for wander in TREND.wanders:
        filters.append((0, 0, wander, 0, 0, 0, 0, 0, 0))
        filters.append(
            (1, 1, wander, 0, 0, TREND.first_slope * (1 + wander), 1, 0, TREND.slope_prior)
        )
    for returns, dampings in enumerate((TREND.dampings, TREND.dampings[1:])):
        for damping in dampings:
            for wander, bend in TREND.bends[2 * returns :]:
                first = bend / (1 - damping**2) + TREND.first_slope * (1 + wander) / 10
                filters.append(
                    (damping, damping, wander, 0, bend, first, 1, returns, TREND.bend_prior)
                )
    for memory, shock in TREND.departures:
        first = shock / (1 - memory**2)
        filters.append((memory - 1, memory, shock * 1.01, shock, shock, first, 0, 0, 0))
    return np.ascontiguousarray(np.array(filters, float).T)


_BANK = _bank()


@cache
def _tables(count: int) -> tuple[Floats, Floats]:
    """(spans ahead, filter): the second state's effect on the level, and the shocks' variance."""
    into, left, level, both, second = _BANK[:_FIRST_VARIANCE]
    reach = np.vstack([0 * into, np.cumsum(into * left ** np.arange(count)[:, None], axis=0)])
    gained = np.cumsum(level + 2 * both * reach + second * reach**2, axis=0)
    return reach, np.vstack([0 * into, gained[:-1]])


@summing_kernel
def _filter(
    spans: tuple[Floats, Floats, Floats, Floats],
    first_noises: Floats,
    ahead: tuple[Integers, Integers, Integers, Floats],
    bank: Floats,
    reach: Floats,
    wander: Floats,
) -> tuple[Floats, Floats, Floats]:
    means, weights, centres, noises = spans
    current, firsts, order, distances = ahead
    size, whole = bank.shape[1], means.shape[1] - len(current)
    levels = np.full((len(order), len(means)), np.nan)
    variances, evidences = levels.copy(), levels.copy()
    # The filters after the whole spans, and a copy that goes on through an origin's own span.
    states, shares = np.empty((2, _LINES, size)), np.empty(size)
    for series in range(len(means)):
        # `count` is the faded number of values, and `age` the spans since the first.
        done, kept = 0, (0.0, 0, 1.0, 0.0, 0.0)
        for origin in range(len(current)):
            for span in range(done, current[origin] + 1):
                count, age, noise, first, slope = kept
                is_own = span == current[origin]
                at, state = whole + origin if is_own else span, states[int(is_own)]
                for line in range(_LINES if is_own else 0):
                    for f in range(size):
                        state[line, f] = states[0, line, f]
                value, weight = means[series, at], weights[series, at]
                noise = noises[series, at] if weight > 0 else noise
                if age:
                    _advance(state, bank, noise, slope)
                if age and weight > 0:
                    _observe(state, bank, value, weight, centres[series, at], noise, count)
                    count, slope = count + 1, (value - first) / (age + 4)
                    if not is_own and span % 8 == 7:
                        count *= _DECAY**8
                        _fade(state)
                elif weight > 0:
                    count, first = 2.0, value
                    _start(state, bank, value, weight, noise, first_noises[series])
                age += weight > 0 or age > 0
                if not is_own:
                    done, kept = span + 1, (count, age, noise, first, slope)
            if age:
                evidence = _weigh(states[1], bank, count, shares)
                for row in order[firsts[origin] : firsts[origin + 1]]:
                    given = distances[row], float(age), count, noise, slope
                    made = _forecast(states[1], bank, shares, reach, wander, given)
                    levels[row, series], variances[row, series] = made
                    evidences[row, series] = evidence
    return levels, variances, evidences


@summing_kernel
def _start(
    state: Floats, bank: Floats, value: float, weight: float, noise: float, guess: float
) -> None:
    """`guess` is the variance of the noise, and counts as two values."""
    for f in range(bank.shape[1]):
        shocks = 1 + bank[_LEVEL_SHOCK, f] + bank[_SECOND_SHOCK, f]
        state[_LEVEL, f], state[_SECOND, f], state[_BOTH_VAR, f] = value, 0.0, 0.0
        state[_LEVEL_VAR, f], state[_SECOND_VAR, f] = (
            noise / weight,
            bank[_FIRST_VARIANCE, f] * noise,
        )
        state[_SQUARES, f], state[_PRODUCT, f] = 2 * guess / shocks, 1.0
        state[_LOGS, f], state[_LAST_SCORE, f] = 2 * np.log(shocks), 0.0
        state[_LAST_VAR, f] = noise * (1 + bank[_LEVEL_SHOCK, f])


@summing_kernel
def _advance(state: Floats, bank: Floats, noise: float, slope: float) -> None:
    for f in range(bank.shape[1]):
        into, left, second = bank[_INTO, f], bank[_LEFT, f], state[_SECOND_VAR, f]
        returned = bank[_RETURNS, f] * (1 - left) * slope
        state[_LEVEL, f] += into * state[_SECOND, f] + returned
        state[_SECOND, f] = left * state[_SECOND, f] + returned
        state[_LEVEL_VAR, f] += into * (2 * state[_BOTH_VAR, f] + into * second)
        state[_LEVEL_VAR, f] += bank[_LEVEL_SHOCK, f] * noise
        state[_BOTH_VAR, f] = (
            left * (state[_BOTH_VAR, f] + into * second) + bank[_BOTH_SHOCK, f] * noise
        )
        state[_SECOND_VAR, f] = left * left * second + bank[_SECOND_SHOCK, f] * noise


@summing_kernel
def _observe(
    state: Floats,
    bank: Floats,
    value: float,
    weight: float,
    centre: float,
    noise: float,
    count: float,
) -> None:
    for f in range(bank.shape[1]):
        offset, scale = centre * bank[_IS_SLOPE, f], state[_SQUARES, f] / count
        error = value - state[_LEVEL, f] - offset * state[_SECOND, f]
        first = state[_LEVEL_VAR, f] + offset * state[_BOTH_VAR, f]
        second = state[_BOTH_VAR, f] + offset * state[_SECOND_VAR, f]
        spread = first + offset * second + noise / weight
        score, last = error / np.sqrt(spread * scale), state[_LAST_SCORE, f]
        # Two large errors in a row, on one side, are a step.
        step = error**2 / scale if min(score**2, last**2) > 6 and score * last > 0 else 0.0
        first, total = first + step, spread + step
        state[_LEVEL, f] += first * error / total
        state[_SECOND, f] += second * error / total
        state[_LEVEL_VAR, f] += step - first * first / total
        state[_BOTH_VAR, f] -= first * second / total
        state[_SECOND_VAR, f] -= second * second / total
        # Beyond three standard deviations, the likelihood has a heavy tail.
        state[_SQUARES, f] += scale * min(score**2, 9.0)
        state[_PRODUCT, f] *= spread / noise * weight * (max(score**2, 9.0) / 9) ** 2
        state[_LAST_SCORE, f] = 0.0 if step else score
        state[_LAST_VAR, f] = spread - noise / weight + noise


@summing_kernel
def _fade(state: Floats) -> None:
    """For eight spans at once, since logarithms are slow."""
    for f in range(state.shape[1]):
        state[_LOGS, f] = (state[_LOGS, f] + np.log(state[_PRODUCT, f])) * _DECAY**8
        state[_SQUARES, f], state[_PRODUCT, f] = state[_SQUARES, f] * _DECAY**8, 1.0


@summing_kernel
def _weigh(state: Floats, bank: Floats, count: float, shares: Floats) -> float:
    """Set each filter's share. Gives the bank's log evidence."""
    best, total = -np.inf, 0.0
    for f in range(len(shares)):
        logs = count * np.log(state[_SQUARES, f]) + state[_LOGS, f] + np.log(state[_PRODUCT, f])
        shares[f] = bank[_LOG_PRIOR, f] - _SHARPNESS / 2 * logs
        best = max(best, shares[f])
    for f in range(len(shares)):
        shares[f] = np.exp(shares[f] - best) if shares[f] - best > -12 else 0.0
        total += shares[f]
    for f in range(len(shares)):
        shares[f] /= total
    return float(best + np.log(total))


@summing_kernel
def _forecast(
    state: Floats,
    bank: Floats,
    shares: Floats,
    reach: Floats,
    wander: Floats,
    given: tuple[float, float, float, float, float],
) -> tuple[float, float]:
    far, age, count, noise, slope = given
    # A trend is carried no further ahead than the history that it rests on.
    carried = min(far, age)
    low, near = max(int(far), 0), max(int(carried), 0)
    mean = square = added = 0.0
    for f in range(len(shares)):
        move = reach[near, f] + (carried - near) * (reach[near + 1, f] - reach[near, f])
        full = reach[low, f] + (far - low) * (reach[low + 1, f] - reach[low, f])
        shocks = wander[low, f] + (far - low) * (wander[low + 1, f] - wander[low, f])
        path = state[_LEVEL, f] - state[_LEVEL, 0] + move * state[_SECOND, f]
        path += bank[_RETURNS, f] * (carried - move) * slope
        doubt = full * (2 * state[_BOTH_VAR, f] + full * state[_SECOND_VAR, f])
        doubt += state[_LEVEL_VAR, f] + noise * (1 + shocks * (1 + bank[_RETURNS, f] * far / age))
        mean, square = mean + shares[f] * path, square + shares[f] * path * path
        added += shares[f] * state[_SQUARES, f] * (doubt - state[_LAST_VAR, f])
    return state[_LEVEL, 0] + mean, max(added / count + square - mean * mean, 0.0)
