"""The test for a change in a regression: a CUSUM for each way in which its errors may lean.

Each row is predicted by the reference model, and its error is tested against each *signature*: the
shape that one kind of change would give the errors. The channels are the level, the noise, the
usual pattern, a new pattern, and then each input's slope. An alarm clears the sums and lets the
reference relearn.
"""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from robustcast._utils.arrays import Floats, Integers, kernel
from robustcast.core.sequential.channel import (
    CHANNEL,
    INFORMATION,
    LEVEL,
    NEW_PATTERN,
    NOISE,
    PATTERN,
    SERIES,
    SLOPES,
    advance,
    clipped,
    demands,
    observe,
    restart,
    settle_dispersion,
    student,
    surges,
    weigh_lean,
    weigh_noise,
    weigh_step,
)
from robustcast.core.sequential.cusum import ALTERNATIVES, FREEDOM, learn_dispersion
from robustcast.core.sequential.noise import settle
from robustcast.core.sequential.reference import (
    FORECAST,
    TARGET,
    Reference,
    RegressionRows,
    Uptake,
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
        If `alone`, the rows are kept out of all that series share. An absurd forecast among a
        series' first rows is blanked in `rows`.
        """
        steps, series, columns = rows.values.shape
        width = SLOPES + columns - 2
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
        _test(rows, reference, tests, shared, rule.as_floats(), float(run_length), found)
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
        bar = np.log(rule.crossings * run_length * max(ready, 1))
        inflation = 1 + rule.inflation * max(recent - 2, 0)
        tail_start, above, excess = max(np.log(ready + 1), 4), 0.0, 0.0
        if pooled:
            inflation = max(inflation, (tail_start + _reach(record, run_length, rule)) / bar)
        # However unruly the past, a gross break must get through.
        inflation = min(inflation, rule.most_inflation)
        volume = sum([abs(state.mean) for state in states]) / max(ready, 1) + 1e-30
        for series, state in enumerate(states):
            target, spread = rows.values[step, series, TARGET], rows.spreads[step, series]
            if np.isnan(target):
                continue
            fit = reference.fits[series]
            if state.steps >= least and time - fit.time > rule.absence * per_block:
                loosen(reference, series, rule.relearning * per_block)
                state.steps, ready = 0, ready - 1
            # One absurd forecast among the first rows would set the scale for months.
            usual = abs(target) + abs(reference.profiles[series, 0, TARGET])
            usual += np.sqrt(fit.mean_square) * spread
            if fit.count < least and abs(rows.values[step, series, FORECAST] - target) > 3 * usual:
                rows.values[step, series, FORECAST] = np.nan
            leverage = predict(reference, rows, step, series, rule.ridge, work)
            law, rate = fit.noise.law, learning_rate(fit.count + 1, memory)
            surprise = work.errors[1] / np.sqrt(1 + leverage)
            seen = observe(state, target, surprise, spread, law, rate, rule, per_block)
            size = min(abs(state.mean) / volume, ready) if ready > 1 else 1.0
            own_bar, strongest = bar - np.log(1 - rule.stake + rule.stake * size), 0.0
            padding = 1 + rule.padding * per_block / (fit.count + 1)
            padding *= 1.0 if fit.came_round else rule.first_cycle
            for channel in range(width):
                test, peak = channels[1 + series, channel], peaks[1 + series, channel]
                signature = 1.0
                if channel == NEW_PATTERN:
                    signature = echoes[series, echo] * (len(rows.lengths) > 1)
                elif channel >= PATTERN:
                    signature = work.white[fitted + 1 + max(channel - NEW_PATTERN, 0)]
                test.power += rate * (min(signature**2, 100 * test.power or np.inf) - test.power)
                signature = clipped(signature / np.sqrt(test.power + 1e-30))
                if state.steps < least or (channel == NOISE and not fit.came_round):
                    continue
                score, span = seen.score * signature, rule.dependence
                if channel == LEVEL:
                    weigh_step(test, seen, law, rule.drift_span * per_block, rule, ratios)
                    span = rule.level_dependence
                elif channel == NOISE:
                    score = weigh_noise(seen, rule, ratios)
                else:
                    weigh_lean(test, seen, signature, channel, rule, ratios)
                extra, cap = demands(channel, width - SLOPES, ready, seen, rule)
                limit, earlier = max(own_bar + extra, 1.0) * padding, peak[time % per_block]
                total, age = advance(test, ratios, peak, time, cap * limit)
                if span:
                    learn_dispersion(test.cusum, score, span * per_block, rate)
                surging = channel >= SLOPES and per_block > 1
                surging = surging and surges(test, seen.error / seen.scale, signature, ready, rule)
                surging = surging and total - earlier > rule.surge_gain * limit
                strength = total / (limit * inflation)
                # A new pattern gives no evidence until it has come round once or twice.
                age += (channel == NEW_PATTERN) * 2 * echoes.shape[1]
                found.strength[step, series, channel] = strength
                found.ages[step, series, channel] = age
                found.states[step, series, channel] = ALARM if strength >= 1 else surging
                strongest = max(strongest, strength)
                # A series that is well on the way to its own alarm must not raise the pool's.
                if pooled and strength < 0.5 and channel != NOISE:
                    pool[channel].score += score
                    pool[channel].information += signature**2
                    pool[channel].rows += 1
            echoes[series, echo] += 0.5 * (seen.error - echoes[series, echo])
            # A change that is learnt while its evidence mounts is never proven.
            taken = Uptake(not seen.expected, 1 - rule.caution * min(strongest, 1.0), leverage)
            learn(reference, rows, step, series, rule, per_block, taken, work)
            if settle(fit.noise, fit.count, rule.delay * per_block, rule):
                for channel in range(width):
                    settle_dispersion(channels[1 + series, channel], fit.count / per_block, rule)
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
                test, limit = channels[0, channel], bar + np.log(max(width - 3, 1) * 4 / ready)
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
    seen, blocks = student(error / scale, 1.0, FREEDOM), part.steps / len(peaks)
    part.score, part.information, part.rows, part.steps = 0.0, 0.0, 0.0, part.steps + 1
    rate = learning_rate(part.steps, rule.memory * len(peaks))
    test.power += rate * ((seen.error * scale) ** 2 - test.power)
    if blocks < rule.least_reference / 2:
        return 0.0, 0
    limit *= 1 + rule.padding / (blocks + rule.least_reference)
    weigh_lean(test, seen, signature, channel, rule, ratios)
    total, age = advance(test, ratios, peaks, time, rule.slope_cap * limit)
    if rule.dependence:
        learn_dispersion(test.cusum, seen.score * signature, rule.dependence * len(peaks), rate)
        settle_dispersion(test, blocks, rule)
    return total / limit, age
