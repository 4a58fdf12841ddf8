"""Following a break in one series: of its level, or of one covariate's effect.

A short memory relearns many coefficients from a few blocks, which is noisy. Once a CUSUM has
confirmed that the level or one slope changed, it is enough to learn one number: by how much. That
change is added to the long memory's forecasts until the long memory has caught up.

The monitor's test is another one: it spends the user's budget of pages, on which no forecast may
depend.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robustcast._utils.arrays import Floats, Integers, inner_kernel, kernel
from robustcast.core.sequential.cusum import ALTERNATIVES, CUSUM, accumulate
from robustcast.core.sequential.running import grown, learning_rate
from robustcast.core.sequential.whitening import (
    AUTOCORRELATION,
    autocorrelation,
    learn_autocorrelation,
    whiten,
)

# The change looked for and the most that a block counts, both in standard deviations of a block's
# score, and the threshold. Chance confirms about once in 30,000 blocks.
_SIZE, _CLIP, _THRESHOLD = 1.5, 3.0, 7.95
# A long memory is slow to learn a slope, but its recent means soon take over a level.
_SLOPE_DECAY, _LEVEL_DECAY = 0.5 ** (1 / 20), 0.5 ** (1 / 3)
_MEMORY, _LEAST_REFERENCE = 90, 20
# The share of the errors' variance that a change must explain; half of it, once confirmed.
_LEAST_SHARE = 0.08
# The prior spread of a change, in errors per standard deviation of its input. Without it, an input
# that has hardly moved would get a huge slope, which its first real move would then apply.
_SPREAD = 10.0

# Sums that regress errors on an input, whitened and not, and the variance of the first score.
_ROWS, _SCORE, _POWER, _PLAIN_SCORE, _PLAIN_POWER, _DOUBT = range(6)
_NOISE = np.dtype([("lag", AUTOCORRELATION), ("blocks", "f8"), ("variance", "f8")])
_TEST = np.dtype(
    [
        ("cusum", CUSUM),
        ("run", "f8", _DOUBT + 1),
        *((name, "f8") for name in ("usual_square", "usual_power", "change")),
    ]
)


@dataclass
class Breaks:
    noises: NDArray[np.void]
    tests: NDArray[np.void]
    """(series, variable). Variable 0 is the level, whose input is always 1."""
    last: Floats
    """(series, 1 + variable): the last error and inputs."""

    @classmethod
    def begin(cls, n_covariates: int) -> "Breaks":
        tests = np.zeros((0, 1 + n_covariates), _TEST)
        return cls(np.zeros(0, _NOISE), tests, np.zeros((0, 2 + n_covariates)))

    @property
    def changes(self) -> Floats:
        """(variable, series): the target's units per unit of input. Zero unless confirmed."""
        return np.array(self.tests["change"].T)

    def learn(self, errors: Floats, inputs: Floats, offsets: Integers) -> Floats:
        """Take one row for each period, and return the `changes` after each block.

        `errors` is (row, series), NaN where there is nothing to judge, and `inputs` (variable,
        row, series). Blocks begin at the rows `offsets`.
        """
        self.noises = grown(self.noises, errors.shape[1:])
        self.tests = grown(self.tests, (errors.shape[1], self.tests.shape[1]))
        self.last = grown(self.last, (errors.shape[1], self.last.shape[1]))
        rows = np.concatenate([errors[None], inputs], dtype=float).T
        return _learn(np.ascontiguousarray(rows), offsets, self.noises, self.tests, self.last)


@kernel
def _learn(rows: Floats, offsets: Integers, noises: Any, tests: Any, last: Floats) -> Floats:
    """`rows` is (series, row, column): the error, and then the inputs."""
    changes = np.empty((len(offsets) - 1, tests.shape[1], len(tests)))
    sums, white = np.empty((tests.shape[1], _DOUBT)), np.empty(last.shape[1])
    ratios = np.zeros(ALTERNATIVES)
    for series in range(len(tests)):
        noise, own = noises[series], tests[series]
        for block in range(len(changes)):
            first, stop = offsets[block], offsets[block + 1]
            rate = _summarise(rows[series, first:stop], noise, own, last[series], white, sums)
            if rate > 0:
                # A block of many rows shows the level by itself, and an older estimate overshoots.
                level_decay = _LEVEL_DECAY ** min(stop - first, 4)
                for variable in range(len(own)):
                    decay = _SLOPE_DECAY if variable else level_decay
                    _test(own[variable], sums[variable], rate, decay, ratios)
                _confirm(own, noise.blocks > _LEAST_REFERENCE, 1 / (_SPREAD**2 * noise.variance))
            for variable in range(len(own)):
                changes[block, variable, series] = own[variable].change
    return changes


@inner_kernel
def _summarise(
    rows: Floats, noise: Any, tests: Any, last: Floats, white: Floats, sums: Floats
) -> float:
    """Set one block's `sums`, and return the weight that it has in references: 0 if it is empty."""
    carry, rate = autocorrelation(noise.lag), learning_rate(noise.blocks + 1, _MEMORY)
    bound = _CLIP * noise.variance**0.5 if noise.blocks >= 5 else np.inf
    sums.fill(0.0)
    count = variance = 0.0
    for row in rows:
        if np.isnan(row[0]):
            continue
        for variable in range(len(tests)):
            row[0] -= tests[variable].change * row[1 + variable]
        whiten(row, last, carry, 1, white)
        weight = bound / abs(white[0]) if abs(white[0]) > bound else 1.0
        for variable in range(len(tests)):
            value, moved, change = row[1 + variable], white[1 + variable], tests[variable].change
            sums[variable, _SCORE] += weight * moved * (white[0] + change * moved)
            sums[variable, _POWER] += weight * moved * moved
            sums[variable, _PLAIN_SCORE] += weight * value * (row[0] + change * value)
            sums[variable, _PLAIN_POWER] += weight * value * value
        count, variance = count + 1, variance + (weight * white[0]) ** 2
        learn_autocorrelation(noise.lag, row[0], weight**2 * rate / len(rows))
    if variance == 0:
        return 0.0
    noise.blocks += 1
    noise.variance += rate * (variance / count - noise.variance)
    # A volatile day counts for less, as far as its own rows can show it to be one.
    precision = (count + 3) / (variance * (1 - 1 / count) + 4 * noise.variance)
    for variable in range(len(tests)):
        for figure in range(_DOUBT):
            sums[variable, figure] = (
                count if figure == _ROWS else sums[variable, figure] * precision
            )
    return float(rate)


@inner_kernel
def _test(test: Any, sums: Floats, rate: float, decay: float, ratios: Floats) -> None:
    """Add one block to a test's CUSUM, and to the regression over its run."""
    score, power = sums[_SCORE], sums[_POWER]
    # Were the errors independent, the power would be the score's variance, and this would be 1.
    excess = max(test.usual_square / (test.usual_power + 1e-300), 1)
    # The change may end as abruptly as it began, which one block can show.
    if test.change * (test.change * power / 2 - score) > _THRESHOLD / _SIZE * excess:
        test.change = 0.0
    if not test.change:
        # A likelihood ratio: a block in which the input hardly moved says nothing either way.
        usual = max(test.usual_power, power / _CLIP**2, 1e-300)
        step, drift = score / (excess * usual) ** 0.5, _SIZE / 2 * power / usual
        for side in range(2):
            ratios[side] = _SIZE * min((-step if side else step) - drift, _CLIP - _SIZE / 2)
        best = accumulate(test.cusum, ratios, 2 * _THRESHOLD)
        if test.cusum.ages[best] <= 1:
            test.run.fill(0.0)
        if test.cusum.sums[best] < _THRESHOLD / 2:
            square = min(score**2, _CLIP**2 * excess * power)
            test.usual_square += rate * (square - test.usual_square)
            test.usual_power += rate * (power - test.usual_power)
    for figure in range(_DOUBT):
        test.run[figure] = decay * test.run[figure] + sums[figure]
    test.run[_DOUBT] = decay**2 * test.run[_DOUBT] + excess * power


@inner_kernel
def _confirm(tests: Any, ready: bool, ridge: float) -> None:
    """Set one series' changes. Inputs that move together all seem changed, so one is confirmed."""
    best, strongest = -1, 0.0
    for variable, test in enumerate(tests):
        if ready and max(test.cusum.sums[0], test.cusum.sums[1]) > _THRESHOLD:
            share = _estimate(test, ridge)[1]
            if share > _LEAST_SHARE and share * test.run[_ROWS] > strongest:
                best, strongest = variable, share * test.run[_ROWS]
    for variable, test in enumerate(tests):
        if best >= 0 or not ready:
            test.cusum.sums.fill(0.0)
            test.cusum.ages.fill(0)
        if test.change or variable == best:
            change, share = _estimate(test, ridge)
            test.change = change if share > _LEAST_SHARE / 2 else 0.0


@inner_kernel
def _estimate(test: Any, ridge: float) -> tuple[float, float]:
    """The change of slope, shrunk by its uncertainty, and its share of the variance."""
    run = test.run
    change = run[_SCORE] / (run[_POWER] + ridge)
    # Whitening sharpens the estimate, but it is the plain errors that have to fall.
    change *= min(max(1.25 * run[_PLAIN_SCORE] / run[_PLAIN_POWER] / change, 0), 1)
    trust = max(1 - 3 * run[_DOUBT] / run[_SCORE] ** 2, 0)
    return change * trust, change**2 * run[_POWER] / run[_ROWS] * (trust > 0)
