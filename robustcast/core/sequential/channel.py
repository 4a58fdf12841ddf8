"""One channel of a change test: from a white error and a signature to a step of its CUSUM."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from robustcast._utils.arrays import Floats, inner_kernel, kernel
from robustcast.core.sequential import cusum
from robustcast.core.sequential.cusum import ALTERNATIVES, CUSUM, FREEDOM
from robustcast.core.sequential.rule import Rule

LEVEL, NOISE, PATTERN, NEW_PATTERN, SLOPES = range(5)
"""The channels. Each input has one, from `SLOPES` on."""

CHANNEL = np.dtype(
    [
        ("cusum", CUSUM),
        *((name, "f4") for name in ("power", "dispersion", "next_dispersion")),
        ("recent", "f4", 3),
    ]
)
"""The scores' `dispersion` is used after the same delay as the law of the errors."""
SERIES = np.dtype(
    [(name, "f4") for name in ("steps", "volatility", "mean", "fractions", "square", "information")]
)
_CLIP = 5.0
# A rise in counts shows far sooner than a fall, so it can do with less of the budget.
_COUNT_RISE = 0.7
# The variance of the score of Student's t.
INFORMATION = (FREEDOM + 1) / (FREEDOM + 3)


class Observation(NamedTuple):
    """One error, as the laws read it."""

    error: float
    """Over its present scale, and clipped."""
    scale: float
    """The usual scale over the present one."""
    freedom: float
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
    law: Any,
    rate: float,
    rule: Rule,
    per_block: int,
) -> Observation:
    """Standardise a white error, and follow the series' volatility and whether it is a count."""
    # The rounding error of a perfect fit is no error.
    error = surprise / (law.scale + 1e-150) * (abs(surprise) > 1e-6 * abs(target))
    volatility, freedom = 1 + state.volatility, max(law.freedom, FREEDOM)
    if rule.volatility and law.scale and state.steps >= rule.least_reference * per_block:
        present = (freedom + 1) / (freedom / (error**2 + 1e-30) + 1 / volatility)
        # Light tails come with few bursts, and following the noise would then only add to it.
        span = max(rule.volatility * per_block, 4) * freedom / FREEDOM
        state.volatility += (max(present, 0.01) - volatility) / span
    state.mean += rate * (target - state.mean)
    state.fractions += rate * ((target < 0 or target % 1 != 0) - state.fractions)
    if state.fractions > 0.01 or not 0 < state.mean < rule.count_mean:
        scale = 1 / np.sqrt(max(volatility, rule.calmest + (1 - rule.calmest) * volatility))
        seen = student(error * scale, scale, freedom)
        # The ratios are tempered as far as the errors' true law is not Student's.
        curvature = (freedom + 1) * (freedom - seen.error**2) / (freedom + seen.error**2) ** 2
        state.square += rate * ((seen.score * scale) ** 2 - state.square)
        state.information += rate * (curvature * scale**2 - state.information)
        misfit = np.sqrt(max(state.square / max(state.information, 1e-3), 0.95))
        return Observation(seen.error, scale, freedom, seen.score, 0.0, 0.0, misfit)
    expected = max(target - surprise * spread, 0.25 * state.mean)
    ratio = max(state.square / (state.information + 1e-30), 0.1)
    state.square += rate * ((target - expected) ** 2 - state.square)
    state.information += rate * (expected - state.information)
    score = (target - expected) * np.sqrt(INFORMATION / (ratio * expected))
    return Observation(0.0, 1.0, FREEDOM, score, target, expected, ratio)


@inner_kernel
def surges(test: Any, error: float, signature: float, series: int, rule: Rule) -> bool:
    """Whether the last few errors are large, and go closely with the signature."""
    for one, value in enumerate((error**2, error * signature, signature**2)):
        test.recent[one] += (value - test.recent[one]) / 5
    square, product, power = test.recent[0], test.recent[1], test.recent[2]
    fit = 1 - (1 - rule.surge_fit) / series**0.15 if square > rule.surge_variance else np.inf
    return bool(product**2 > fit * square * power)


@kernel
def student(error: float, scale: float, freedom: float) -> Observation:
    """A standardised error under Student's law."""
    error = clipped(error)
    score = (freedom + 1) * error / (freedom + error**2)
    return Observation(error, scale, freedom, score, 0.0, 0.0, 1.0)


@kernel
def clipped(value: float) -> float:
    return min(max(value, -_CLIP), _CLIP)


@kernel
def demands(
    channel: int, slopes: int, series: int, seen: Observation, rule: Rule
) -> tuple[float, float]:
    """How much higher a channel's threshold is than usual, and the share that a block may give."""
    if channel == LEVEL:
        return -rule.count_relief if seen.expected else rule.level_bar, rule.level_cap
    if channel == NOISE:
        # Bursts have a long tail, which in a panel would raise the other channels' thresholds.
        relief = rule.light_relief * (1 - FREEDOM / seen.freedom) - np.log(max(series, 1))
        return rule.noise_bar - relief, rule.noise_cap
    # Counts say so little that their level gets most of the budget.
    extra = 1.0 * (seen.expected > 0)
    if channel < SLOPES:
        return extra + rule.pattern_bar, rule.pattern_cap
    return extra + np.log(slopes), rule.slope_cap


@inner_kernel
def weigh_lean(
    test: Any, seen: Observation, signature: float, channel: int, rule: Rule, ratios: Floats
) -> None:
    """Fill `ratios` for errors that go with a signature."""
    scale = seen.scale * (rule.pattern_size if PATTERN <= channel < SLOPES else 1.0)
    for one in range(ALTERNATIVES):
        if (one & 1 and channel == NEW_PATTERN) or (one & 2 and seen.expected):
            ratios[one] = 0.0
        elif seen.expected:
            ratios[one] = _ratio(seen, cusum.signed_size(one, rule.count_size, 0.0) * signature)
        else:
            effect = clipped(cusum.signed_size(one, rule.small, rule.large) * scale * signature)
            # Most sums are at zero and would stay there, which spares the logarithm.
            idle = not test.cusum.sums[one] and effect * (2 * seen.error - effect) <= 0
            ratios[one] = 0.0 if idle else _ratio(seen, effect)


@inner_kernel
def weigh_step(
    test: Any, seen: Observation, law: Any, span: float, rule: Rule, ratios: Floats
) -> None:
    """Fill `ratios` for a new level, and restart any sum that a step in this very row would beat.

    White errors show the whole step once. Then they show what the autocorrelation leaves of it,
    and ever less of that as the recent mean, over `span` rows, catches up.
    """
    sums, ages, tempered = test.cusum.sums, test.cusum.ages, tempering(test)
    for one in range(ALTERNATIVES):
        size = cusum.signed_size(one, rule.small_step, rule.large_step) * seen.scale
        first, weight = size / (1 - law.correlation), 1.0
        if seen.expected:
            first = size = cusum.signed_size(one, rule.count_size, 0.0)
            weight = _COUNT_RISE if size > 0 else 1.0
        ratio = 0.0
        if sums[one]:
            ratio = weight * _ratio(seen, size * (1 - law.drift * ages[one] / (ages[one] + span)))
        if seen.score * size > 0:
            jump = weight * _ratio(seen, first)
            if tempered * jump > sums[one] + tempered * ratio:
                sums[one], ages[one], ratio = 0.0, 0, jump
        ratios[one] = ratio


@inner_kernel
def weigh_noise(seen: Observation, rule: Rule, ratios: Floats) -> float:
    """Fill `ratios` for more noise than is usual, and return the score for it."""
    error = seen.error / seen.scale
    for one in range(ALTERNATIVES):
        factor = rule.more_noise * (1.5 if one & 2 else 1.0)
        ratios[one] = 0.0 if one & 1 else cusum.scale_ratio(error, factor, seen.freedom)
    return (seen.freedom + 1) * error**2 / (seen.freedom + error**2) - 1


@kernel
def tempering(test: Any) -> float:
    """What a channel's ratios are multiplied by, since its scores depend on each other."""
    return float(1 / max(test.dispersion, 1.0))


@inner_kernel
def advance(
    test: Any, ratios: Floats, peaks: NDArray[np.float32], time: int, cap: float
) -> tuple[float, int]:
    """One step of a channel's CUSUM, which may gain `cap` in a block. Gives its top sum and age."""
    tempered, place = tempering(test), time % len(peaks)
    for one in range(ALTERNATIVES):
        ratios[one] *= tempered
    best = cusum.accumulate(test.cusum, ratios, peaks[place] + cap)
    peaks[place] = test.cusum.sums[best]
    return test.cusum.sums[best], min(test.cusum.ages[best], 30_000)


@kernel
def settle_dispersion(test: Any, blocks: float, rule: Rule) -> None:
    """Put the next dispersion in use, and estimate another from so many `blocks`."""
    error = np.sqrt(rule.dependence / min(blocks, rule.memory))
    test.dispersion = test.next_dispersion
    test.next_dispersion = cusum.dispersion(test.cusum) / (1 + rule.tolerance * error)


@kernel
def restart(channels: Any, peaks: NDArray[np.float32]) -> None:
    """Clear one series' sums after an alarm."""
    peaks[:] = 0
    for channel in channels:
        channel.cusum.sums[:] = 0
        channel.cusum.ages[:] = 0
        channel.cusum.score = 0


@kernel
def _ratio(seen: Observation, effect: float) -> float:
    """The log likelihood ratio for an effect: in scales of the error, or a count's log factor."""
    if seen.expected:
        effect = min(max(effect, -2.0), 2.0)
        return cusum.count_ratio(seen.value, seen.expected, seen.spread, effect)
    return cusum.student_ratio(seen.error, clipped(effect), seen.freedom) / seen.spread
