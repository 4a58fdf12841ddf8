"""The test for a change in a regression: a CUSUM for each way in which its errors may lean.

Each row is predicted by the reference model, and its error is tested against each *signature*: the
shape that one kind of change would give the errors. The channels are the level, the usual pattern,
a new pattern, and then each input's slope. An alarm clears the sums and lets the reference relearn.
"""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from robustcast._utils.arrays import Floats, Integers, kernel
from robustcast.core.sequential.channel import (
    CHANNEL,
    INFORMATION,
    NEW_PATTERN,
    SERIES,
    SLOPES,
    advance,
    clipped,
    observe,
    restart,
    student,
    surges,
)
from robustcast.core.sequential.cusum import ALTERNATIVES
from robustcast.core.sequential.reference import (
    TARGET,
    Reference,
    RegressionRows,
    learn,
    loosen,
    predict,
    scratch_for,
)
from robustcast.core.sequential.rule import Rule
from robustcast.core.sequential.running import blank, grown, learning_rate

QUIET, SURGE, ALARM = range(3)
"""A surge is evidence against a slope while the errors are large, in a block of several rows."""

_POOL = np.dtype([("score", "f8"), ("information", "f8"), ("rows", "f8"), ("steps", "f8")])
# Of all series together: a fading count of alarms and the time of the last; and running means of
# how many sums are in the tail at a step, and how far into it in all.
_RECORD = np.dtype([(name, "f8") for name in ("alarms", "time", "steps", "above", "excess")])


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
    series: NDArray[np.void] = field(default_factory=blank(SERIES))
    channels: NDArray[np.void] = field(default_factory=blank(CHANNEL))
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
            seen = observe(state, target, surprise, spread, fit.variance, rate, rule, per_block)
            limit, strongest = bar * (1 + rule.padding * per_block / (fit.count + 1)), 0.0
            for channel in range(width):
                test, peak = channels[1 + series, channel], peaks[1 + series, channel]
                if channel == NEW_PATTERN:
                    signature = echoes[series, echo] * (len(rows.lengths) > 1)
                else:
                    signature = work.white[fitted + channel - (channel > NEW_PATTERN)]
                test.power += rate * (min(signature**2, 100 * test.power or np.inf) - test.power)
                signature = clipped(signature / np.sqrt(test.power + 1e-30))
                if state.steps < least:
                    continue
                own, earlier = limit, peak[time % per_block]
                if seen.expected:
                    # Counts say so little that their level gets most of the budget.
                    own += 1.0 if channel else -np.log(max(width - 2, 1)) - rule.count_relief
                strength, age = advance(
                    test.cusum, seen, signature, peak, time, channel, own, rate, rule, ratios
                )
                surging = channel >= SLOPES and per_block > 1
                surging = surging and surges(test, seen.error / seen.scale, signature, ready, rule)
                surging = surging and strength - earlier / own > rule.surge_gain
                strength /= inflation
                # A new pattern gives no evidence until it has come round once or twice.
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
                restart(channels[1 + series], peaks[1 + series])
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
                found.strength[step, -1, channel] = strength / inflation
                found.ages[step, -1, channel] = age
                found.states[step, -1, channel] = ALARM * (strength >= inflation)
        if pooled and found.states[step, -1].any():
            restart(channels[0], peaks[0])
            for series in range(len(states)):
                loosen(reference, series, 4 * rule.relearning * per_block)


@kernel
def _learn_tail(record: Any, above: float, excess: float, memory: float) -> None:
    record.steps += 1
    # Many series that rise at once are a break, which must not raise its own threshold.
    share = min((2 * record.excess + 4) / (excess + 1e-9), 1.0)
    rate = learning_rate(record.steps, memory)
    record.above += rate * (share * above - record.above)
    record.excess += rate * (share * excess - record.excess)


@kernel
def _reach(record: Any, run_length: float, rule: Rule) -> float:
    """How far chance carries a sum into the tail, taken as exponential, once in a run length."""
    decay = rule.tail_margin * (record.excess + 0.1) / (record.above + 0.1)
    return float(decay * np.log1p(2 * rule.crossings * record.above * run_length))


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
    error = part.score / (np.sqrt(part.information * part.rows) * INFORMATION + 1e-30)
    # Series share their shocks, so the mean may vary far more than that of independent ones.
    scale = np.sqrt(max(test.power, 1 / part.rows, rule.pooled_scale**2))
    seen, blocks = student(error / scale, 1.0), part.steps / len(peaks)
    part.score, part.information, part.rows, part.steps = 0.0, 0.0, 0.0, part.steps + 1
    rate = learning_rate(part.steps, rule.memory * len(peaks))
    test.power += rate * ((seen.error * scale) ** 2 - test.power)
    if blocks < rule.least_reference / 2:
        return 0.0, 0
    limit *= 1 + rule.padding / (blocks + rule.least_reference)
    return advance(test.cusum, seen, signature, peaks, time, channel, limit, rate, rule, ratios)
