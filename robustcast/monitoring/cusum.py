"""The sequential test behind every lasting alert, and its threshold.

A block's score is centred and scaled by its own history, clipped, and added to a sum that a drift
pulls back to zero. With z standard normal and drift k, each step is a log likelihood ratio, so the
mean run to a false alarm is known. Two corrections carry that over to real scores: the scale is a
long-run one, and the drift grows with the scores' measured moment generating function.
"""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from robustcast.core.arrays import Flags, Floats, Integers, kernel
from robustcast.monitoring.rolling import MEMORY, blank, grown

LEAST_REFERENCE = 12
"""With this few blocks of reference the scale is so padded that only gross breaks count."""

_CLIP = 3.0
_SMOOTHING = 0.2
_LONGEST_RUN = 60
# During an alarm the mean forgets this fast, so that a lasting change becomes the new reference.
_RELEARNING = 12
_TAIL_PRIOR = 100
# Series differ, which makes their common tail heavier than an exponential.
_TAIL_MARGIN = 1.2
_COUNT, _MEAN, _MEAN_COUNT, _VARIANCE, _SMOOTH, _SMOOTH_VARIANCE = range(6)
_GROWTH_UP, _GROWTH_DOWN, _CENTRE, _SPREAD, _DRIFT_UP, _DRIFT_DOWN = range(6, 12)
_SUM, _RUN, _STEEP_SUM, _STEEP_RUN, _SIZE, _ALARM, _EVER, _FIELDS = range(12, 20)
_BLOCKS, _ABOVE, _EXCESS = range(3)


def threshold(run_length: Floats, drift: float) -> Floats:
    """The level that a one-sided Gaussian CUSUM takes `run_length` blocks to reach by chance.

    Siegmund's approximation: the run is (e^x - x - 1) / 2k², where x = 2k(h + 1.166).
    """
    exponent = np.zeros_like(run_length, float)
    for _ in range(4):
        exponent = np.log(2 * drift**2 * run_length + exponent + 1)
    return np.asarray(exponent / (2 * drift) - 1.166)


@dataclass(frozen=True)
class Alarms:
    """(channel, series, block). The last series is the stream: all of them pooled."""

    evidence: NDArray[np.float32]
    """The sum over its threshold; negative for a fall."""
    active: Flags
    run: NDArray[np.int8]
    """The blocks for which the evidence has been building, this one included."""


@dataclass(frozen=True)
class Rule:
    """What one family of tests looks for."""

    run_length: float
    """The mean number of blocks between false alarms, for all channels and series together."""
    drift: float
    least_size: float
    """The mean size that a run needs before it matters."""
    least_spread: float
    two_sided: bool = True
    """Zero is then the right value, and a move towards it is never an alarm."""


@dataclass
class Cusum:
    """One test for each channel of each series, and one for each channel of the stream."""

    series: Floats = field(default_factory=blank())
    stream: Floats = field(default_factory=blank())
    tails: Floats = field(default_factory=blank())

    def update(self, scores: Floats, sizes: Floats, rule: Rule) -> Alarms:
        """Test each block. `sizes` say how much each score matters, with the same sign."""
        channels, series, _ = scores.shape
        self.series = grown(self.series, (channels, series, _FIELDS))
        self.stream = grown(self.stream, (channels, 1, _FIELDS))
        self.tails = grown(self.tails, (2, channels, 3))
        reporting = np.isfinite(scores).any(axis=0).sum(axis=0)
        # In a panel, half the budget goes to the series and half to the stream.
        runs = channels * np.where(reporting > 1, 2.0, 1.0) * rule.run_length
        own, surprises = _test(scores, sizes, self.series, self.tails[0], runs, reporting, rule)

        # A series that is already in alarm must not raise the whole stream's.
        calm = ~np.isnan(surprises)
        count = np.where(reporting > 1, calm.sum(axis=1, keepdims=True), np.nan)
        count[count == 0] = np.nan
        pooled = surprises.sum(axis=1, keepdims=True, where=calm) / np.sqrt(count)
        pooled_sizes = np.nansum(sizes.clip(-_CLIP, _CLIP) * calm, axis=1, keepdims=True) / count
        common, _ = _test(
            pooled, pooled_sizes, self.stream, self.tails[1], runs, reporting.clip(max=1), rule
        )
        return Alarms(
            np.concatenate([own.evidence, common.evidence], axis=1),
            np.concatenate([own.active, common.active], axis=1),
            np.concatenate([own.run, common.run], axis=1),
        )

    def reference(self) -> int:
        """The most blocks that any test has seen."""
        return int(self.series[..., _COUNT].max(initial=0))

    def leaning(self) -> Flags:
        """(channel, series): scores that have sat clearly off zero without ever changing."""
        count, spread = self.series[..., _COUNT], self.series[..., _SPREAD]
        chance = np.sqrt(2 * np.log(1000 * count.size) / np.clip(count, 1, MEMORY))
        off = np.abs(self.series[..., _MEAN]) > spread * np.maximum(chance, 0.5)
        leaning: Flags = off & (count >= LEAST_REFERENCE) & (self.series[..., _EVER] == 0)
        return leaning


def _test(
    scores: Floats,
    sizes: Floats,
    state: Floats,
    tails: Floats,
    run_lengths: Floats,
    reporting: Integers,
    rule: Rule,
) -> tuple[Alarms, Floats]:
    """The alarms, and each calm test's score less its mean.

    `run_lengths` is the mean run to a false alarm that each channel must keep, by block.
    """
    alarms = Alarms(*(np.empty(scores.shape, kind) for kind in (np.float32, bool, np.int8)))
    surprises = np.full(scores.shape, np.nan)
    tests = (1 + rule.two_sided) * np.maximum(reporting, 1)
    # A few of the sums should be above this level at any time.
    tail_starts = np.log(np.maximum(tests / 8, 4)) / (2 * rule.drift)
    _accumulate(
        np.ascontiguousarray(scores),
        np.ascontiguousarray(sizes),
        np.stack([threshold(run_lengths * tests, rule.drift), tail_starts, run_lengths]),
        state,
        tails,
        (rule.drift, rule.least_size, rule.least_spread, float(rule.two_sided)),
        alarms.evidence,
        alarms.active,
        alarms.run,
        surprises,
    )
    return alarms, surprises


@kernel
def _learn(state: Floats, score: float, spread: float, padded: float, tilt: float) -> float:
    """Add one score to a test's reference, and return its clipped distance from the mean."""
    count = state[_COUNT]
    state[_COUNT] += 1
    # Weights rise with time, so that a young model's errors soon stop counting.
    memory = _RELEARNING if state[_ALARM] else MEMORY
    state[_MEAN_COUNT] = min(state[_MEAN_COUNT] + 0.5, memory) if count else 1
    surprise = score - state[_MEAN]
    if count >= LEAST_REFERENCE:
        surprise = min(max(surprise, -_CLIP * spread), _CLIP * spread)
    state[_MEAN] += surprise / state[_MEAN_COUNT]
    if not count:
        return float(surprise)
    # A break is not the usual scatter, but repeated ones should dull the test.
    rate = (0.1 if state[_ALARM] else 1) / min((count + 1) / 2, MEMORY)
    state[_SMOOTH] += _SMOOTHING * (surprise - state[_SMOOTH])
    smooth_variance = state[_SMOOTH] ** 2 * (2 / _SMOOTHING - 1)
    state[_VARIANCE] += rate * (surprise**2 - state[_VARIANCE])
    state[_SMOOTH_VARIANCE] += rate * (smooth_variance - state[_SMOOTH_VARIANCE])
    if count >= LEAST_REFERENCE:
        growth = np.exp(tilt * surprise / padded)
        state[_GROWTH_UP] += rate * (growth - 1 - state[_GROWTH_UP])
        state[_GROWTH_DOWN] += rate * (1 / growth - 1 - state[_GROWTH_DOWN])
    return float(surprise)


@kernel
def _long_run_variance(variance: float, smoothed: float) -> float:
    """That of the AR(1) process whose smoothed values would vary this much."""
    # The estimate is noisy, and a little dependence is within the budget's margin.
    smoothed /= 1.15
    if smoothed <= variance:
        return variance
    correlation = min((smoothed - variance) / (smoothed + variance) / (1 - _SMOOTHING), 0.9)
    return variance * (1 + correlation) / (1 - correlation)


@kernel
def _accumulate(
    scores: Floats,
    sizes: Floats,
    levels: Floats,
    states: Floats,
    tails: Floats,
    rule: tuple[float, float, float, float],
    evidence: NDArray[np.float32],
    active: Flags,
    runs: NDArray[np.int8],
    surprises: Floats,
) -> None:
    drift, least_size, least_spread, two_sided = rule
    tilt = 2 * drift
    normal_growth = np.expm1(tilt * drift)
    for channel in range(scores.shape[0]):
        tail = tails[channel]
        for block in range(scores.shape[2]):
            nominal, tail_start, run_length = levels[0, block], levels[1, block], levels[2, block]
            # The sums' own tail, taken as exponential, says how high chance will carry one.
            decay = (tail[_EXCESS] + _TAIL_PRIOR * 0.7 / tilt) / (tail[_ABOVE] + _TAIL_PRIOR)
            decay *= _TAIL_MARGIN
            crossings = tail[_ABOVE] / max(tail[_BLOCKS], 1) * run_length / (3 * tilt * decay)
            limit = max(nominal, tail_start + decay * np.log(crossings + 1))
            above = excess = 0.0

            for series in range(scores.shape[1]):
                state, score = states[channel, series], scores[channel, series, block]
                total, count = state[_SUM], state[_COUNT]
                if np.isfinite(score):
                    variance = _long_run_variance(state[_VARIANCE], state[_SMOOTH_VARIANCE])
                    spread = max(np.sqrt(variance), least_spread)
                    # An estimated reference errs, and a high threshold multiplies that error.
                    doubt = 0.6 / max(state[_MEAN_COUNT], 1) + 40 / max(count, 1) ** 2
                    doubt *= max(variance / max(state[_VARIANCE], 1e-12), 1)
                    padded = spread * (1 + tilt * nominal * doubt)
                    # While evidence builds, the reference is the one from before it began.
                    building = abs(total) > limit / 6 and state[_RUN] < _LONGEST_RUN / 2
                    if state[_ALARM] or not building:
                        state[_CENTRE], state[_SPREAD] = state[_MEAN], padded
                        for side in range(2):
                            growth = state[_GROWTH_UP + side]
                            extra = np.log1p(growth) / tilt - drift if growth > normal_growth else 0
                            state[_DRIFT_UP + side] = drift + extra * (1 + extra)
                    if count >= LEAST_REFERENCE:
                        centre, scale = state[_CENTRE], 1 / state[_SPREAD]
                        rise = (score - (max(centre, 0) if two_sided else centre)) * scale
                        fall = (score - min(centre, 0)) * scale
                        rise = total + min(max(rise, -_CLIP), _CLIP) - state[_DRIFT_UP]
                        fall = total + min(max(fall, -_CLIP), _CLIP) + state[_DRIFT_DOWN]
                        total = rise if rise > 0 else fall if fall < 0 and two_sided else 0.0
                        total = min(max(total, -1.25 * limit), 1.25 * limit)
                        if state[_ALARM]:
                            total = np.sign(total) * min(max(abs(total) - drift, 0), limit)
                    surprise = _learn(state, score, spread, padded, tilt)
                    if count >= LEAST_REFERENCE and not state[_ALARM]:
                        surprises[channel, series, block] = surprise
                    if abs(total) > tail_start and not state[_ALARM]:
                        above += 1
                        excess += min(abs(total), nominal) - tail_start
                elif state[_ALARM]:
                    total = np.sign(total) * max(abs(total) - drift, 0)

                if total * state[_SUM] <= 0:
                    state[_RUN] = state[_SIZE] = state[_ALARM] = state[_STEEP_SUM] = 0
                if total:
                    # A sum with a steeper drift dates an abrupt break more sharply.
                    state[_STEEP_RUN] = state[_STEEP_RUN] + 1 if state[_STEEP_SUM] else 1
                    gain = abs(total) - max(np.sign(total) * state[_SUM], 0)
                    state[_STEEP_SUM] = max(state[_STEEP_SUM] + gain - drift, 0)
                    state[_RUN] = min(state[_RUN] + 1, _LONGEST_RUN)
                    size = sizes[channel, series, block]
                    if np.isfinite(score) and not np.isnan(size):
                        size = min(max(size, -_CLIP), _CLIP)
                        state[_SIZE] += (size - state[_SIZE]) / min(state[_RUN], 8)
                    if abs(total) >= limit and np.sign(total) * state[_SIZE] >= least_size:
                        state[_ALARM] = state[_EVER] = 1
                state[_SUM] = total
                evidence[channel, series, block] = total / limit
                active[channel, series, block] = state[_ALARM] > 0
                abrupt = state[_STEEP_SUM] > abs(total) / 2
                run = state[_STEEP_RUN] if abrupt else state[_RUN]
                runs[channel, series, block] = int(min(run, _LONGEST_RUN))

            # Many series rising at once are a break, which must not raise its own threshold.
            weight = min((2 * tail[_EXCESS] / max(tail[_BLOCKS], 1) + 5 / tilt) / excess, 1)
            for figure, value in enumerate((1.0, weight * above, weight * excess)):
                tail[figure] += value - tail[figure] / MEMORY
