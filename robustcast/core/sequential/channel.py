"""One channel of a change test: from a white error and a signature to a step of its CUSUM."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from robustcast._utils.arrays import Floats, inner_kernel, kernel
from robustcast.core.sequential import cusum
from robustcast.core.sequential.cusum import ALTERNATIVES, CUSUM, FREEDOM
from robustcast.core.sequential.rule import Rule

LEVEL, PATTERN, NEW_PATTERN, SLOPES = range(4)
"""The channels. Each input has one, from `SLOPES` on."""

CHANNEL = np.dtype([("cusum", CUSUM), ("power", "f4"), ("recent", "f4", 3)])
SERIES = np.dtype(
    [(name, "f4") for name in ("steps", "volatility", "mean", "fractions", "square", "information")]
)
_CLIP = 5.0
# The variance of the score of Student's t.
INFORMATION = (FREEDOM + 1) / (FREEDOM + 3)


class Observation(NamedTuple):
    """One error, as the laws read it."""

    error: float
    """Over its present scale, and clipped."""
    scale: float
    """The usual scale over the present one."""
    score: float
    value: float
    expected: float
    spread: float
    """For a count: its value, its mean, and its variance over that. Otherwise `expected` is 0, and
    `spread` is how far Student's law overstates the evidence."""


@kernel
def observe(
    state: Any,
    target: float,
    surprise: float,
    spread: float,
    variance: float,
    rate: float,
    rule: Rule,
    per_block: int,
) -> Observation:
    """Standardise a white error, and follow the series' volatility and whether it is a count."""
    # The rounding error of a perfect fit is no error.
    error = surprise / np.sqrt(variance + 1e-300) * (abs(surprise) > 1e-6 * abs(target))
    volatility = 1 + state.volatility
    if rule.volatility and variance:
        present = (FREEDOM + 1) / (FREEDOM / (error**2 + 1e-30) + 1 / volatility)
        state.volatility += (max(present, 0.01) - volatility) / max(rule.volatility * per_block, 4)
    state.mean += rate * (target - state.mean)
    state.fractions += rate * ((target < 0 or target % 1 != 0) - state.fractions)
    if state.fractions > 0.01 or not 0 < state.mean < rule.count_mean:
        scale = 1 / np.sqrt(max(volatility, rule.calmest + (1 - rule.calmest) * volatility))
        seen = student(error * scale, scale)
        # The ratios are tempered as far as the errors' true law is not Student's.
        curvature = (FREEDOM + 1) * (FREEDOM - seen.error**2) / (FREEDOM + seen.error**2) ** 2
        state.square += rate * ((seen.score * scale) ** 2 - state.square)
        state.information += rate * (curvature * scale**2 - state.information)
        misfit = np.sqrt(max(state.square / max(state.information, 1e-3), 0.95))
        return Observation(seen.error, scale, seen.score, 0.0, 0.0, misfit)
    expected = max(target - surprise * spread, 0.25 * state.mean)
    ratio = max(state.square / (state.information + 1e-30), 0.1)
    state.square += rate * ((target - expected) ** 2 - state.square)
    state.information += rate * (expected - state.information)
    score = (target - expected) * np.sqrt(INFORMATION / (ratio * expected))
    return Observation(0.0, 1.0, score, target, expected, ratio)


@inner_kernel
def surges(test: Any, error: float, signature: float, series: int, rule: Rule) -> bool:
    """Whether the last few errors are large, and go closely with the signature."""
    for one, value in enumerate((error**2, error * signature, signature**2)):
        test.recent[one] += (value - test.recent[one]) / 5
    square, product, power = test.recent[0], test.recent[1], test.recent[2]
    fit = 1 - (1 - rule.surge_fit) / series**0.15 if square > rule.surge_variance else np.inf
    return bool(product**2 > fit * square * power)


@kernel
def student(error: float, scale: float) -> Observation:
    """A standardised error under Student's law."""
    error = clipped(error)
    return Observation(error, scale, (FREEDOM + 1) * error / (FREEDOM + error**2), 0.0, 0.0, 1.0)


@kernel
def clipped(value: float) -> float:
    return min(max(value, -_CLIP), _CLIP)


@inner_kernel
def advance(
    test: Any,
    seen: Observation,
    signature: float,
    peaks: NDArray[np.float32],
    time: int,
    channel: int,
    limit: float,
    rate: float,
    rule: Rule,
    ratios: Floats,
) -> tuple[float, int]:
    """One step of a channel's CUSUM: returns its strength and its age."""
    tempering = 1 / max(cusum.dispersion(test) / rule.tolerance, 1.0)
    of_pattern = LEVEL < channel < SLOPES
    scale = seen.scale * (rule.pattern_size if of_pattern else 1.0)
    for one in range(ALTERNATIVES):
        if (one & 1 and (rule.rises_only or channel == NEW_PATTERN)) or (one & 2 and seen.expected):
            ratios[one] = 0.0
        elif seen.expected:
            size = cusum.signed_size(one, rule.count_size, 0.0)
            effect = min(max(size * signature, -2.0), 2.0)
            ratios[one] = tempering * cusum.count_ratio(
                seen.value, seen.expected, seen.spread, effect
            )
        else:
            effect = clipped(cusum.signed_size(one, rule.small, rule.large) * scale * signature)
            # Most sums are at zero and would stay there, which spares the logarithm.
            idle = not test.sums[one] and effect * (2 * seen.error - effect) <= 0
            ratios[one] = (
                0.0 if idle else tempering / seen.spread * cusum.student_ratio(seen.error, effect)
            )
    cap = rule.slope_cap if channel >= SLOPES else rule.pattern_cap if channel else rule.level_cap
    limit += rule.pattern_bar * of_pattern
    place = time % len(peaks)
    ceiling = peaks[place] + cap * limit
    best = cusum.accumulate(test, ratios, ceiling)
    total = peaks[place] = test.sums[best]
    if rule.dependence:
        cusum.learn_dispersion(test, seen.score * signature, rule.dependence * len(peaks), rate)
    return total / limit, min(test.ages[best], 30_000)


@kernel
def restart(channels: Any, peaks: NDArray[np.float32]) -> None:
    """Clear one series' sums after an alarm."""
    peaks[:] = 0
    for channel in channels:
        channel.cusum.sums[:] = 0
        channel.cusum.ages[:] = 0
        channel.cusum.score = 0
