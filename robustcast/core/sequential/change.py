"""The test for a change in a regression: a CUSUM for each way in which its errors may lean.

Each row is predicted by the reference model, and its error is tested against each *signature*: the
shape that one kind of change would give the errors. The channels are the level, the usual pattern,
a new pattern, and then each input's slope. An alarm clears the sums and lets the reference relearn.
"""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from robustcast._utils.arrays import Floats, Integers, inner_kernel, kernel
from robustcast.core.sequential import cusum
from robustcast.core.sequential.cusum import ALTERNATIVES, CUSUM, FREEDOM
from robustcast.core.sequential.reference import (
    TARGET,
    Reference,
    RegressionRows,
    learn,
    loosen,
    predict,
    scratch_for,
)
from robustcast.core.sequential.running import blank, grown, learning_rate

LEVEL, PATTERN, NEW_PATTERN, SLOPES = range(4)
QUIET, SURGE, ALARM = range(3)
"""A surge is evidence against a slope while the errors are large, in a block of several rows."""

_CHANNEL = np.dtype([("cusum", CUSUM), ("power", "f4"), ("recent", "f4", 3)])
_SERIES = np.dtype(
    [(name, "f4") for name in ("steps", "volatility", "mean", "fractions", "square", "information")]
)
_POOL = np.dtype([("score", "f8"), ("information", "f8"), ("rows", "f8"), ("steps", "f8")])
# Of all series together: a fading count of alarms and the time of the last; and running means of
# how many sums are in the tail at a step, and how far into it in all.
_RECORD = np.dtype([(name, "f8") for name in ("alarms", "time", "steps", "above", "excess")])
_CLIP = 5.0
# The variance of the score of Student's t.
_INFORMATION = (FREEDOM + 1) / (FREEDOM + 3)


class Rule(NamedTuple):
    """What a change test looks for. Spans are in blocks, and sizes in scales of the white error."""

    small: float
    large: float
    """The two sizes of change, per standard deviation of the whitened signature."""
    crossings: float
    """How often a channel's sums pass h by chance in a block, times e^h."""
    level_cap: float
    pattern_cap: float
    slope_cap: float
    """The share of the threshold that one block's length may give, so that a shock is no alarm."""
    dependence: float
    """The span over which the scores' dispersion is measured; 0 assumes that there is none."""
    volatility: float
    """The span of the noise's present scale; 0 keeps the usual one."""
    calmest: float = 1.0
    """The share of the usual variance that the calmest spell is given."""
    memory: float = 365
    least_reference: float = 12
    padding: float = 6
    """The threshold is raised by this over the number of blocks learnt."""
    tolerance: float = 1.2
    """The dispersion that is put down to the noise of its own estimate."""
    pattern_bar: float = 1.0
    pattern_size: float = 1.0
    """How much higher the threshold is for the pattern, and how many times larger the sizes."""
    surge_gain: float = 0.15
    surge_fit: float = 0.55
    surge_variance: float = 4
    """In a surge, a slope's strength has gained this much within a block, and it explains this
    share of the last few errors, whose variance is this many times the usual."""
    relearning: float = 4
    """What an alarm leaves of the reference's memory."""
    ridge: float = 0.25
    """The forecast's weight is halved if it adds this share of the error's variance."""
    count_mean: float = 8
    """Whole numbers with a lower mean are tested as counts."""
    count_small: float = 0.7
    count_large: float = 1.6
    """The two sizes of change for counts, as logarithms of a factor."""
    count_relief: float = 1.1
    """How much lower the threshold is for the level of counts, whose rows say little."""
    least_pool: float = 4
    """The fewest series that are also tested together."""
    tail_margin: float = 1.15
    """How much heavier a panel's far tail is taken to be than the part that has been measured."""
    pooled_scale: float = 0.25
    """The pooled test looks for changes of at least this share of the two sizes."""
    inflation: float = 0.25
    """What each recent alarm after the second adds to the threshold, as a share. The caps stay."""
    most_inflation: float = 2.5
    new_pattern: bool = True
    rises_only: bool = False
    """Only the level is tested, and only for a rise."""


class Evidence(NamedTuple):
    """(step, series, channel). One more series at the end is the pool of them all."""

    strength: NDArray[np.float32]
    """The largest sum over its threshold; NaN where nothing was tested."""
    states: NDArray[np.int8]
    ages: NDArray[np.int16]
    """For how many rows the largest sum has been building."""


@dataclass
class ChangeTest:
    """Tests every series of a panel, and their pool. The result does not depend on the batches."""

    reference: tuple[NDArray[Any], ...] = field(default_factory=Reference.begin)
    series: NDArray[np.void] = field(default_factory=blank(_SERIES))
    channels: NDArray[np.void] = field(default_factory=blank(_CHANNEL))
    """(series, channel), with the pool first."""
    peaks: NDArray[np.float32] = field(default_factory=blank(np.float32))
    """(series, channel, place in the block): the largest sum there, a block ago."""
    echoes: NDArray[np.float32] = field(default_factory=blank(np.float32))
    """(series, place): the recent errors at each place of the shortest cycle."""
    pool: NDArray[np.void] = field(default_factory=blank(_POOL))
    record: NDArray[np.void] = field(default_factory=lambda: np.zeros(1, _RECORD))

    def update(
        self,
        rows: RegressionRows,
        per_block: int,
        rule: Rule,
        run_length: float,
        *,
        alone: bool = False,
    ) -> Evidence:
        """Test each row, and then learn it.

        `run_length` is the mean number of blocks between false alarms of all tests together.
        If `alone`, the rows are kept out of all that series share.
        """
        steps, series, columns = rows.values.shape
        width = 1 if rule.rises_only else SLOPES + columns - 2
        self.reference = reference = Reference(*self.reference).sized_for(rows)
        self.series = grown(self.series, (series,))
        self.channels = grown(self.channels, (1 + series, width))
        self.peaks = grown(self.peaks, (1 + series, width, per_block))
        self.echoes = grown(self.echoes, (series, int(rows.lengths[:2].max())))
        self.pool = grown(self.pool, (width,))
        shape = steps, series + 1, width
        found = Evidence(
            np.full(shape, np.nan, np.float32), np.zeros(shape, np.int8), np.zeros(shape, np.int16)
        )
        tests = self.series, self.channels, self.peaks, self.echoes
        shared = (self.pool.copy(), self.record.copy()) if alone else (self.pool, self.record)
        kept = self.channels[0].copy(), self.peaks[0].copy()
        # One set of types compiles once.
        numbers = Rule(*map(float, rule))  # type: ignore[arg-type]
        _test(rows, reference, tests, shared, numbers, float(run_length), found)
        if alone:
            self.channels[0], self.peaks[0] = kept
        return found

    def forget(self, series: Integers) -> None:
        """Return these series to where they were before their first row."""
        for part in (*self.reference, self.series, self.echoes, self.channels[1:], self.peaks[1:]):
            part[series] = 0


class _Observation(NamedTuple):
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
def _test(
    rows: RegressionRows,
    reference: Reference,
    tests: tuple[Any, Any, Any, Any],
    shared: tuple[Any, Any],
    rule: Rule,
    run_length: float,
    found: Evidence,
) -> None:
    (states, channels, peaks, echoes), pool, record = tests, shared[0], shared[1][0]
    work, ratios = scratch_for(reference), np.zeros(ALTERNATIVES)
    width, per_block, fitted = channels.shape[1], peaks.shape[2], reference.grams.shape[1]
    memory, least = rule.memory * per_block, rule.least_reference * per_block
    ready = sum([state.steps >= least for state in states])
    for step, time in enumerate(rows.times):
        echo, pooled = rows.places[step, min(len(rows.lengths) - 1, 1)], ready >= rule.least_pool
        recent = record.alarms * np.exp(min(record.time - time, 0) / (run_length * per_block))
        bar = np.log(rule.crossings * run_length * max(width - 2, 1) * max(ready, 1))
        inflation = 1 + rule.inflation * max(recent - 2, 0)
        tail_start, above, excess = max(np.log(ready + 1), 4), 0.0, 0.0
        if pooled:
            inflation = max(inflation, (tail_start + _reach(record, run_length, rule)) / bar)
        # However unruly the past, a gross break must get through.
        inflation = min(inflation, rule.most_inflation)
        for series, state in enumerate(states):
            if np.isnan(rows.values[step, series, TARGET]):
                continue
            leverage = predict(reference, rows, step, series, rule.ridge, work)
            fit, rate = reference.fits[series], learning_rate(state.steps + 1.0, memory)
            surprise = work.errors[1] / np.sqrt(1 + leverage)
            target, spread = rows.values[step, series, TARGET], rows.spreads[step, series]
            seen = _observe(state, target, surprise, spread, fit.variance, rate, rule, per_block)
            limit, strongest = bar * (1 + rule.padding * per_block / (fit.count + 1)), 0.0
            for channel in range(width):
                test, peak = channels[1 + series, channel], peaks[1 + series, channel]
                if channel == NEW_PATTERN:
                    signature = echoes[series, echo] * rule.new_pattern * (len(rows.lengths) > 1)
                else:
                    signature = work.white[fitted + channel - (channel > NEW_PATTERN)]
                test.power += rate * (min(signature**2, 100 * test.power or np.inf) - test.power)
                signature = _clipped(signature / np.sqrt(test.power + 1e-30))
                if state.steps < least:
                    continue
                own, earlier = limit, peak[time % per_block]
                if seen.expected:
                    own += 1.0 if channel else -np.log(max(width - 2, 1)) - rule.count_relief
                strength, age = _step(
                    test.cusum, seen, signature, peak, time, channel, own, rate, rule, ratios
                )
                surging = channel >= SLOPES and per_block > 1
                surging = surging and _surges(test, seen.error / seen.scale, signature, ready, rule)
                surging = surging and strength - earlier / own > rule.surge_gain
                strength /= inflation
                age += (channel == NEW_PATTERN) * 2 * echoes.shape[1]
                found.strength[step, series, channel] = strength
                found.ages[step, series, channel] = age
                found.states[step, series, channel] = ALARM if strength >= 1 else surging
                strongest = max(strongest, strength)
                # A series that is well on the way to its own alarm must not raise the pool's.
                if pooled and strength < 0.5:
                    pool[channel].score += seen.score * signature
                    pool[channel].information += signature**2
                    pool[channel].rows += 1
            echoes[series, echo] += 0.5 * (seen.error - echoes[series, echo])
            learn(reference, rows, step, series, memory, not seen.expected, work)
            state.steps += 1
            ready += state.steps == least
            beyond = min(strongest, 1.0) * inflation * bar - tail_start
            above, excess = above + (beyond > 0), excess + max(beyond, 0.0)
            if strongest >= 1:
                _restart(channels[1 + series], peaks[1 + series])
                loosen(reference, series, rule.relearning * per_block)
                # Alarms that come together are one event, which must not raise its own threshold.
                if time - record.time > 14 * per_block or not record.alarms:
                    record.alarms, record.time = recent + 1, time

        if pooled:
            _learn_tail(record, above, excess, memory)
        for channel, part in enumerate(pool):
            if part.rows > ready / 2:
                test, limit = channels[0, channel], bar - np.log(ready / 4)
                strength, age = _pool_step(
                    part, test, peaks[0, channel], time, channel, limit, rule, ratios
                )
                found.strength[step, -1, channel], found.ages[step, -1, channel] = (
                    strength / inflation,
                    age,
                )
                found.states[step, -1, channel] = ALARM * (strength >= inflation)
        if pooled and found.states[step, -1].any():
            _restart(channels[0], peaks[0])
            for series in range(len(states)):
                loosen(reference, series, 4 * rule.relearning * per_block)


@kernel
def _learn_tail(record: Any, above: float, excess: float, memory: float) -> None:
    record.steps += 1
    # Many series that rise at once are a break, which must not raise its own threshold.
    share, rate = (
        min((2 * record.excess + 4) / (excess + 1e-9), 1.0),
        learning_rate(record.steps, memory),
    )
    record.above += rate * (share * above - record.above)
    record.excess += rate * (share * excess - record.excess)


@kernel
def _reach(record: Any, run_length: float, rule: Rule) -> float:
    """How far chance carries a sum into the tail, taken as exponential, once in a run length."""
    decay = rule.tail_margin * (record.excess + 0.1) / (record.above + 0.1)
    return float(decay * np.log1p(2 * rule.crossings * record.above * run_length))


@kernel
def _observe(
    state: Any,
    target: float,
    surprise: float,
    spread: float,
    variance: float,
    rate: float,
    rule: Rule,
    per_block: int,
) -> _Observation:
    """Standardise a white error, and follow the series' volatility and whether it it is a count."""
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
        seen = _student(error * scale, scale)
        # The ratios are tempered as far as the errors' true law is not Student's.
        curvature = (FREEDOM + 1) * (FREEDOM - seen.error**2) / (FREEDOM + seen.error**2) ** 2
        state.square += rate * ((seen.score * scale) ** 2 - state.square)
        state.information += rate * (curvature * scale**2 - state.information)
        misfit = np.sqrt(max(state.square / max(state.information, 1e-3), 0.95))
        return _Observation(seen.error, scale, seen.score, 0.0, 0.0, misfit)
    expected = max(target - surprise * spread, 0.25 * state.mean)
    ratio = max(state.square / (state.information + 1e-30), 0.1)
    state.square += rate * ((target - expected) ** 2 - state.square)
    state.information += rate * (expected - state.information)
    score = (target - expected) * np.sqrt(_INFORMATION / (ratio * expected))
    return _Observation(0.0, 1.0, score, target, expected, ratio)


@inner_kernel
def _surges(test: Any, error: float, signature: float, series: int, rule: Rule) -> bool:
    """Whether the last few errors are large, and go closely with the signature."""
    for one, value in enumerate((error**2, error * signature, signature**2)):
        test.recent[one] += (value - test.recent[one]) / 5
    square, product, power = test.recent[0], test.recent[1], test.recent[2]
    fit = 1 - (1 - rule.surge_fit) / series**0.15 if square > rule.surge_variance else np.inf
    return bool(product**2 > fit * square * power)


@kernel
def _student(error: float, scale: float) -> _Observation:
    error = _clipped(error)
    return _Observation(error, scale, (FREEDOM + 1) * error / (FREEDOM + error**2), 0.0, 0.0, 1.0)


@kernel
def _clipped(value: float) -> float:
    return min(max(value, -_CLIP), _CLIP)


@inner_kernel
def _step(
    test: Any,
    seen: _Observation,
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
        if one & 1 and (rule.rises_only or channel == NEW_PATTERN):
            ratios[one] = 0.0
        elif seen.expected:
            size = cusum.signed_size(one, rule.count_small, rule.count_large)
            effect = min(max(size * signature, -2.0), 2.0)
            ratios[one] = tempering * cusum.count_ratio(
                seen.value, seen.expected, seen.spread, effect
            )
        else:
            effect = _clipped(cusum.signed_size(one, rule.small, rule.large) * scale * signature)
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
def _pool_step(
    part: Any,
    test: Any,
    peaks: NDArray[np.float32],
    time: int,
    channel: int,
    limit: float,
    rule: Rule,
    ratios: Floats,
) -> tuple[float, int]:
    """Test the mean score of the series that have added theirs, and clear it."""
    signature = np.sqrt(part.information / part.rows)
    error = part.score / (np.sqrt(part.information * part.rows) * _INFORMATION + 1e-30)
    # Series share their shocks, so the mean may vary far more than that of independent ones.
    scale = np.sqrt(max(test.power, 1 / part.rows, rule.pooled_scale**2))
    seen, blocks = _student(error / scale, 1.0), part.steps / len(peaks)
    part.score, part.information, part.rows, part.steps = 0.0, 0.0, 0.0, part.steps + 1
    rate = learning_rate(part.steps, rule.memory * len(peaks))
    test.power += rate * ((seen.error * scale) ** 2 - test.power)
    if blocks < rule.least_reference / 2:
        return 0.0, 0
    limit *= 1 + rule.padding / (blocks + rule.least_reference)
    return _step(test.cusum, seen, signature, peaks, time, channel, limit, rate, rule, ratios)


@kernel
def _restart(channels: Any, peaks: NDArray[np.float32]) -> None:
    peaks[:] = 0
    for channel in channels:
        channel.cusum.sums[:] = 0
        channel.cusum.ages[:] = 0
        channel.cusum.score = 0
