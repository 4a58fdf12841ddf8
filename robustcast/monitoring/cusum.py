"""The sequential test behind every lasting alert, and its threshold.

A block's score is centred and scaled by its own history, clipped, and added to a sum that a drift
pulls back to zero. With z standard normal and drift k, each step is a log likelihood ratio, so the
mean run to a false alarm is known. Two corrections carry that over to real scores: the scale is a
long-run one, and the drift grows with the scores' measured moment generating function.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from robustcast.core.arrays import Flags, Floats, Integers, kernel
from robustcast.monitoring.rolling import MEMORY, blank, grown, series_mean

LEAST_REFERENCE = 12
"""With this few blocks of reference the scale is so padded that only gross breaks count."""

_CLIP = 3.0
_SMOOTHING = 0.2
_LONGEST_RUN = 60
_COUNT, _MEAN, _MEAN_COUNT, _VARIANCE, _SMOOTH, _SMOOTH_VARIANCE = range(6)
_GROWTH_UP, _GROWTH_DOWN, _CENTRE, _SPREAD, _DRIFT_UP, _DRIFT_DOWN = range(6, 12)
_SUM, _RUN, _SIZE, _ALARM, _ALARMS, _FIELDS = range(12, 18)


def threshold(run_length: Floats, drift: float) -> Floats:
    """The level that a one-sided Gaussian CUSUM takes `run_length` blocks to reach by chance.

    Siegmund's approximation: the run is (e^x - x - 1) / 2k², where x = 2k(h + 1.166).
    """
    exponent = np.zeros_like(run_length, float)
    for _ in range(4):
        exponent = np.log(2 * drift**2 * run_length + exponent + 1)
    return exponent / (2 * drift) - 1.166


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

    series: Floats = blank()
    stream: Floats = blank()

    def update(self, scores: Floats, sizes: Floats, rule: Rule) -> Alarms:
        """Test each block. `sizes` say how much each score matters, with the same sign."""
        channels, series, _ = scores.shape
        self.series = grown(self.series, (channels, series, _FIELDS))
        self.stream = grown(self.stream, (channels, 1, _FIELDS))
        present = np.isfinite(scores)
        reporting = present.any(axis=0).sum(axis=0)
        # In a panel, half the budget goes to the series and half to the stream.
        tests = channels * (1 + rule.two_sided) * np.where(reporting > 1, 2, 1)
        own = _test(scores, sizes, self.series, tests * np.maximum(reporting, 1), rule)

        # A series that is already in alarm must not raise the whole stream's.
        calm = present & ~own.active & (reporting > 1)
        pooled = series_mean(np.where(calm, scores, np.nan)) * np.sqrt(calm.sum(1, keepdims=True))
        pooled_sizes = series_mean(np.where(calm, sizes, np.nan))
        common = _test(pooled, pooled_sizes, self.stream, tests, rule)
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
        leaning: Flags = off & (count >= LEAST_REFERENCE) & (self.series[..., _ALARMS] == 0)
        return leaning


def _test(scores: Floats, sizes: Floats, state: Floats, tests: Integers, rule: Rule) -> Alarms:
    alarms = Alarms(*(np.empty(scores.shape, kind) for kind in (np.float32, bool, np.int8)))
    flat = (-1, scores.shape[-1])
    _accumulate(
        np.ascontiguousarray(scores).reshape(flat),
        np.ascontiguousarray(sizes).reshape(flat),
        threshold(rule.run_length * tests.astype(float), rule.drift),
        state.reshape(-1, _FIELDS),
        np.array([rule.drift, rule.least_size, rule.least_spread, rule.two_sided], float),
        alarms.evidence.reshape(flat),
        alarms.active.reshape(flat),
        alarms.run.reshape(flat),
    )
    return alarms


@kernel
def _accumulate(
    scores: Floats,
    sizes: Floats,
    thresholds: Floats,
    states: Floats,
    rule: Floats,
    evidence: NDArray[np.float32],
    active: Flags,
    runs: NDArray[np.int8],
) -> None:
    drift, least_size, least_spread, two_sided = rule[0], rule[1], rule[2], rule[3]
    tilt = 2 * drift
    for row in range(scores.shape[0]):
        state = states[row]
        for block in range(scores.shape[1]):
            score, limit, total = scores[row, block], thresholds[block], state[_SUM]
            count = state[_COUNT]
            if not np.isfinite(score):
                if state[_ALARM]:
                    total = np.sign(total) * max(abs(total) - drift, 0)
            else:
                variance = max(state[_VARIANCE], state[_SMOOTH_VARIANCE], least_spread**2)
                spread = np.sqrt(variance)
                # While evidence builds, the reference is the one from before it began.
                building = abs(total) > limit / 4 and state[_RUN] < _LONGEST_RUN / 2
                if state[_ALARM] or not building:
                    state[_CENTRE] = state[_MEAN]
                    state[_SPREAD] = spread * (1 + 8 / max(min(count, MEMORY), 1))
                    for side in range(2):
                        growth = state[_GROWTH_UP + side]
                        state[_DRIFT_UP + side] = np.log1p(growth) / tilt if growth > 0 else 0
                if count >= LEAST_REFERENCE:
                    centre, scale = state[_CENTRE], 1 / state[_SPREAD]
                    rise = (score - (max(centre, 0) if two_sided else centre)) * scale
                    fall = (score - min(centre, 0)) * scale
                    rise = total + min(max(rise, -_CLIP), _CLIP) - max(state[_DRIFT_UP], drift)
                    fall = total + min(max(fall, -_CLIP), _CLIP) + max(state[_DRIFT_DOWN], drift)
                    total = rise if rise > 0 else fall if fall < 0 and two_sided else 0.0
                    total = min(max(total, -1.25 * limit), 1.25 * limit)

                state[_COUNT] = count + 1
                state[_MEAN_COUNT] = min(state[_MEAN_COUNT] + 1, MEMORY)
                surprise = score - state[_MEAN]
                if count >= LEAST_REFERENCE:
                    surprise = min(max(surprise, -_CLIP * spread), _CLIP * spread)
                state[_MEAN] += surprise / state[_MEAN_COUNT]
                if count:
                    # A break is not the usual scatter, but repeated ones should dull the test.
                    rate = (0.1 if state[_ALARM] else 1) / min(count, MEMORY)
                    state[_SMOOTH] += _SMOOTHING * (surprise - state[_SMOOTH])
                    long_run = state[_SMOOTH] ** 2 * (2 / _SMOOTHING - 1)
                    state[_VARIANCE] += rate * (surprise**2 - state[_VARIANCE])
                    state[_SMOOTH_VARIANCE] += rate * (long_run - state[_SMOOTH_VARIANCE])
                    if count >= LEAST_REFERENCE:
                        growth = np.exp(tilt * surprise / (spread * (1 + 8 / min(count, MEMORY))))
                        state[_GROWTH_UP] += rate * (growth - 1 - state[_GROWTH_UP])
                        state[_GROWTH_DOWN] += rate * (1 / growth - 1 - state[_GROWTH_DOWN])

            if total * state[_SUM] <= 0:
                state[_RUN] = state[_SIZE] = state[_ALARM] = 0
            if total:
                state[_RUN] = min(state[_RUN] + 1, _LONGEST_RUN)
                if np.isfinite(score):
                    state[_SIZE] += (sizes[row, block] - state[_SIZE]) / min(state[_RUN], 8)
                matters = np.sign(total) * state[_SIZE] >= least_size
                if abs(total) >= limit and matters and not state[_ALARM]:
                    # The mean starts afresh, so that a lasting change becomes the new reference.
                    state[_ALARM], state[_MEAN_COUNT] = 1, 5
                    state[_ALARMS] += 1
            state[_SUM] = total
            evidence[row, block] = total / limit
            active[row, block] = state[_ALARM] > 0
            runs[row, block] = int(state[_RUN])
