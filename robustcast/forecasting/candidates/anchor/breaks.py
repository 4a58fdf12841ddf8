"""Following a break in one series: of its level, or of one covariate's effect.

A short memory relearns many coefficients from a few blocks, which is noisy. Once a CUSUM has
confirmed that the level or one slope changed, it is enough to learn one number: by how much. That
change is added to the long memory's forecasts until the long memory has caught up.

The monitor's test is another one: it spends the user's budget of pages, on which no forecast may
depend.
"""

from dataclasses import dataclass

import numpy as np

from robustcast._utils.arrays import Floats, Integers, kernel

# Chance confirms about once in 30,000 blocks.
_DRIFT, _THRESHOLD, _CLIP = 0.75, 5.3, 3.0
# A long memory is slow to learn a slope, but its recent means soon take over a level.
_SLOPE_DECAY, _LEVEL_DECAY = 0.5 ** (1 / 20), 0.5 ** (1 / 3)
_MEMORY, _LEAST_REFERENCE = 90, 20
# The share of the errors' variance that a change must explain; half of it, once confirmed.
_LEAST_SHARE = 0.08

# Of a series' errors: how many blocks, their lag products, and their variance after whitening.
_BLOCKS, _PRODUCT, _SQUARE, _VARIANCE, _LAST_ERROR, _NOISE_WIDTH = range(6)
# Of each test: sums since the CUSUM left zero, which regress errors on the input, whitened and not.
_ROWS, _SCORE, _POWER, _PLAIN_SCORE, _PLAIN_POWER, _DOUBT = range(6)
_LAST_INPUT, _USUAL_SQUARE, _USUAL_POWER, _SUM, _CHANGE, _TEST_WIDTH = range(6, 12)


@dataclass
class Breaks:
    noises: Floats
    tests: Floats
    """(series, variable, figure). Variable 0 is the level, whose input is always 1."""

    @classmethod
    def begin(cls, n_covariates: int) -> "Breaks":
        return cls(np.zeros((0, _NOISE_WIDTH)), np.zeros((0, 1 + n_covariates, _TEST_WIDTH)))

    @property
    def changes(self) -> Floats:
        """(variable, series): the target's units per unit of input. Zero unless confirmed."""
        return self.tests[..., _CHANGE].T

    def learn(self, errors: Floats, inputs: Floats, offsets: Integers) -> Floats:
        """Take one row for each period, and return the `changes` after each block.

        `errors` is (row, series), NaN where there is nothing to judge, and `inputs` (variable,
        row, series). Blocks begin at the rows `offsets`.
        """
        if added := errors.shape[1] - len(self.noises):
            self.noises = np.pad(self.noises, ((0, added), (0, 0)))
            self.tests = np.pad(self.tests, ((0, added), (0, 0), (0, 0)))
        rows = np.ascontiguousarray(errors.T), np.ascontiguousarray(inputs.T)
        return _learn(*rows, offsets, self.noises, self.tests)


@kernel
def _learn(
    errors: Floats, inputs: Floats, offsets: Integers, noises: Floats, tests: Floats
) -> Floats:
    changes = np.empty((len(offsets) - 1, tests.shape[1], len(tests)))
    sums = np.empty((tests.shape[1], _DOUBT))
    for series in range(len(tests)):
        noise, own = noises[series], tests[series]
        for block in range(len(changes)):
            first, stop = offsets[block], offsets[block + 1]
            rate = _summarise(
                errors[series, first:stop], inputs[series, first:stop], noise, own, sums
            )
            if rate > 0:
                # A block of many rows shows the level by itself, and an older estimate overshoots.
                level_decay = _LEVEL_DECAY ** min(stop - first, 4)
                for variable in range(len(own)):
                    decay = _SLOPE_DECAY if variable else level_decay
                    _accumulate(own[variable], sums[variable], rate, decay)
                _confirm(own, noise[_BLOCKS] > _LEAST_REFERENCE)
            for variable in range(len(own)):
                changes[block, variable, series] = own[variable, _CHANGE]
    return changes


@kernel
def _summarise(errors: Floats, inputs: Floats, noise: Floats, tests: Floats, sums: Floats) -> float:
    """Set one block's `sums`, and return the weight that it has in references: 0 if it is empty."""
    carry = min(max(noise[_PRODUCT] / (noise[_SQUARE] + 1e-300), 0), 0.95)
    bound = _CLIP * noise[_VARIANCE] ** 0.5 if noise[_BLOCKS] >= 5 else np.inf
    sums.fill(0.0)
    rows = product = square = variance = 0.0
    for row in range(len(errors)):
        error, last = errors[row], noise[_LAST_ERROR]
        if error != error:
            continue
        for variable in range(len(tests)):
            error -= tests[variable, _CHANGE] * inputs[row, variable]
        fresh = error - carry * last
        weight = bound / abs(fresh) if abs(fresh) > bound else 1.0
        for variable in range(len(tests)):
            value, change = inputs[row, variable], tests[variable, _CHANGE]
            moved = value - carry * tests[variable, _LAST_INPUT]
            sums[variable, _SCORE] += weight * moved * (fresh + change * moved)
            sums[variable, _POWER] += weight * moved * moved
            sums[variable, _PLAIN_SCORE] += weight * value * (error + change * value)
            sums[variable, _PLAIN_POWER] += weight * value * value
            tests[variable, _LAST_INPUT] = value
        rows, variance = rows + 1, variance + (weight * fresh) ** 2
        product += weight**2 * error * last
        square += weight**2 * (error**2 + last**2) / 2
        noise[_LAST_ERROR] = error
    if variance == 0:
        return 0.0
    noise[_BLOCKS] += 1
    # Weights rise with time, so that a young model's errors soon stop counting.
    rate = 1 / min((noise[_BLOCKS] + 1) / 2, _MEMORY)
    for figure, total in ((_PRODUCT, product), (_SQUARE, square), (_VARIANCE, variance)):
        noise[figure] += rate * (total / rows - noise[figure])
    # A volatile day counts for less, as far as its own rows can show it to be one.
    precision = (rows + 3) / (variance * (1 - 1 / rows) + 4 * noise[_VARIANCE])
    for variable in range(len(tests)):
        for figure in range(_DOUBT):
            sums[variable, figure] = rows if figure == _ROWS else sums[variable, figure] * precision
    return float(rate)


@kernel
def _accumulate(test: Floats, sums: Floats, rate: float, decay: float) -> None:
    score, power, before = sums[_SCORE], sums[_POWER], test[_SUM]
    # Were the errors independent, the power would be the score's variance, and this would be 1.
    excess = max(test[_USUAL_SQUARE] / (test[_USUAL_POWER] + 1e-300), 1)
    # The change may end as abruptly as it began, which one block can show.
    if test[_CHANGE] * (test[_CHANGE] * power / 2 - score) > _THRESHOLD * excess:
        test[_CHANGE] = 0.0
    if not test[_CHANGE]:
        # A likelihood ratio: a block in which the input hardly moved says nothing either way.
        usual = max(test[_USUAL_POWER], power / _CLIP**2, 1e-300)
        step, drift = score / (excess * usual) ** 0.5, _DRIFT * power / usual
        rise = before + min(step - drift, _CLIP - _DRIFT)
        fall = before + max(step + drift, _DRIFT - _CLIP)
        total = rise if rise > 0 else min(fall, 0)
        test[_SUM] = min(max(total, -2 * _THRESHOLD), 2 * _THRESHOLD)
        if before * total <= 0:
            test[: _DOUBT + 1].fill(0.0)
        if abs(total) < _THRESHOLD / 2:
            square = min(score**2, _CLIP**2 * excess * power)
            test[_USUAL_SQUARE] += rate * (square - test[_USUAL_SQUARE])
            test[_USUAL_POWER] += rate * (power - test[_USUAL_POWER])
    for figure in range(_DOUBT):
        test[figure] = decay * test[figure] + sums[figure]
    test[_DOUBT] = decay**2 * test[_DOUBT] + excess * power


@kernel
def _confirm(tests: Floats, ready: bool) -> None:
    """Set one series' changes. Inputs that move together all seem changed, so one is confirmed."""
    best, strongest = -1, _LEAST_SHARE
    for variable in range(len(tests)):
        if ready and abs(tests[variable, _SUM]) > _THRESHOLD:
            share = _estimate(tests[variable])[1]
            if share > strongest:
                best, strongest = variable, share
    for variable in range(len(tests)):
        test = tests[variable]
        if best >= 0 or not ready:
            test[_SUM] = 0.0
        if test[_CHANGE] or variable == best:
            change, share = _estimate(test)
            test[_CHANGE] = change if share > _LEAST_SHARE / 2 else 0.0


@kernel
def _estimate(test: Floats) -> tuple[float, float]:
    """The change of slope, shrunk by its uncertainty, and its share of the variance."""
    change = test[_SCORE] / test[_POWER]
    # Whitening sharpens the estimate, but it is the plain errors that have to fall.
    change *= min(max(1.25 * test[_PLAIN_SCORE] / test[_PLAIN_POWER] / change, 0), 1)
    trust = max(1 - 3 * test[_DOUBT] / test[_SCORE] ** 2, 0)
    return change * trust, change**2 * test[_POWER] / test[_ROWS] * (trust > 0)
