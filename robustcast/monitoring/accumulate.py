"""The compiled inner loop of the CUSUM. Each test's state is one row of numbers."""

import numpy as np
from numpy.typing import NDArray

from robustcast._utils.arrays import Flags, Floats, kernel
from robustcast.monitoring.rolling import LEAST_REFERENCE, MEMORY

CLIP = 3.0
_SMOOTHING = 0.2
LONGEST_RUN = 60
# During an alarm the mean forgets this fast, so that a lasting change becomes the new reference.
_RELEARNING = 12
_TAIL_PRIOR = 100
# Series differ, which makes their common tail heavier than an exponential.
_TAIL_MARGIN = 1.2

# What has been learnt of the scores; the reference in use; and the present run.
_COUNT, _MEAN, _MEAN_COUNT, _VARIANCE, _SMOOTH, _SMOOTH_VARIANCE, _GROWTH_UP, _GROWTH_DOWN = range(
    8
)
_CENTRE, SPREAD, _DRIFT_UP, _DRIFT_DOWN = range(8, 12)
_SUM, _RUN, _STEEP_SUM, _STEEP_RUN, _SIZE, _ALARM, EVER_ALARMED, STATE_WIDTH = range(12, 20)
# A channel's record of how far its sums have gone, over all series.
_BLOCKS, _ABOVE, _EXCESS, TAIL_WIDTH = range(4)


@kernel
def accumulate(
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
    """Fill in the last four arrays.

    `levels` holds, by block, the threshold in theory, where the tail starts, and the run length.
    """
    drift, least_size, least_spread, two_sided = rule
    tilt, normal_growth = 2 * drift, np.expm1(2 * drift**2)
    for channel in range(scores.shape[0]):
        tail = tails[channel]
        for block in range(scores.shape[2]):
            nominal, tail_start, run_length = levels[0, block], levels[1, block], levels[2, block]
            limit = max(nominal, tail_start + reach(tail, run_length, tilt))
            above = excess = 0.0
            for series in range(scores.shape[1]):
                state, score = states[channel, series], scores[channel, series, block]
                total, ready = state[_SUM], state[_COUNT] >= LEAST_REFERENCE
                size = np.nan
                if np.isfinite(score):
                    variance = _long_run_variance(state[_VARIANCE], state[_SMOOTH_VARIANCE])
                    spread = max(np.sqrt(variance), least_spread)
                    # An estimated reference errs, and a high threshold multiplies that error.
                    doubt = 0.6 / max(state[_MEAN_COUNT], 1) + 40 / max(state[_COUNT], 1) ** 2
                    padded = spread * (1 + tilt * nominal * doubt)
                    # While evidence builds, the reference is the one from before it began.
                    building = 6 * abs(total) > limit and state[_RUN] < LONGEST_RUN / 2
                    if state[_ALARM] or not building:
                        state[_CENTRE], state[SPREAD] = state[_MEAN], padded
                        state[_DRIFT_UP] = _drift(state[_GROWTH_UP], normal_growth, drift)
                        state[_DRIFT_DOWN] = _drift(state[_GROWTH_DOWN], normal_growth, drift)
                    if ready:
                        total = min(
                            max(_step(state, score, two_sided), -1.25 * limit), 1.25 * limit
                        )
                    surprise = _learn(state, score, spread, padded, tilt)
                    size = sizes[channel, series, block]
                    if ready and not state[_ALARM]:
                        surprises[channel, series, block] = surprise
                        above += abs(total) > tail_start
                        excess += max(min(abs(total), nominal) - tail_start, 0)
                if state[_ALARM]:
                    total = np.sign(total) * min(max(abs(total) - drift, 0), limit)
                run = _follow_run(state, total, size, drift)
                if abs(total) >= limit and np.sign(total) * state[_SIZE] >= least_size:
                    state[_ALARM] = state[EVER_ALARMED] = 1
                evidence[channel, series, block] = total / limit
                active[channel, series, block] = state[_ALARM] > 0
                runs[channel, series, block] = run if ready else -1
            learn_tail(tail, above, excess, tilt)


@kernel
def learn_tail(tail: Floats, above: float, excess: float, tilt: float) -> None:
    """Add a block: how many sums were in the tail, and how far into it in all."""
    # Many series rising at once are a break, which must not raise its own threshold.
    weight = min((2 * tail[_EXCESS] / max(tail[_BLOCKS], 1) + 5 / tilt) / excess, 1)
    for figure, value in enumerate((1.0, weight * above, weight * excess)):
        tail[figure] += value - tail[figure] / MEMORY


@kernel
def reach(tail: Floats, run_length: float, tilt: float) -> float:
    """How far chance carries a sum into the tail, taken as exponential, once in a run length."""
    decay = _TAIL_MARGIN * (tail[_EXCESS] + _TAIL_PRIOR * 0.7 / tilt) / (tail[_ABOVE] + _TAIL_PRIOR)
    excursions = tail[_ABOVE] / max(tail[_BLOCKS], 1) * run_length / (3 * tilt * decay)
    return float(decay * np.log(excursions + 1))


@kernel
def _drift(growth: float, normal_growth: float, least: float) -> float:
    """The drift under which exp(2 × least × sum) does not grow by chance, and a margin."""
    if growth <= normal_growth:
        return least
    extra = np.log(1 + growth) / (2 * least) - least
    return float(least + extra * (1 + extra))


@kernel
def _step(state: Floats, score: float, two_sided: float) -> float:
    """Crosier's signed sum, after one more score."""
    centre, scale = state[_CENTRE], 1 / state[SPREAD]
    rise = (score - (max(centre, 0) if two_sided else centre)) * scale
    fall = (score - min(centre, 0)) * scale
    rise = state[_SUM] + min(max(rise, -CLIP), CLIP) - state[_DRIFT_UP]
    fall = state[_SUM] + min(max(fall, -CLIP), CLIP) + state[_DRIFT_DOWN]
    return float(rise if rise > 0 else fall if fall < 0 and two_sided else 0)


@kernel
def _follow_run(state: Floats, total: float, size: float, drift: float) -> int:
    """Store the new sum and its run's mean size, and return the run's likeliest length."""
    gain = abs(total) - max(np.sign(total) * state[_SUM], 0)
    if total * state[_SUM] <= 0:
        state[_RUN] = state[_SIZE] = state[_ALARM] = state[_STEEP_SUM] = 0
    state[_SUM] = total
    if not total:
        return 0
    state[_RUN] = min(state[_RUN] + 1, LONGEST_RUN)
    if not np.isnan(size):
        state[_SIZE] += (min(max(size, -CLIP), CLIP) - state[_SIZE]) / min(state[_RUN], 8)
    # A sum with a steeper drift dates an abrupt break more sharply.
    state[_STEEP_RUN] = min(state[_STEEP_RUN] + 1, LONGEST_RUN) if state[_STEEP_SUM] else 1
    state[_STEEP_SUM] = max(state[_STEEP_SUM] + gain - drift, 0)
    return int(state[_STEEP_RUN] if state[_STEEP_SUM] > abs(total) / 2 else state[_RUN])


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
        surprise = min(max(surprise, -CLIP * spread), CLIP * spread)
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
    smoothed *= 1 / 1.15
    # The correlation is excess / whole.
    whole = (smoothed + variance) * (1 - _SMOOTHING) + 1e-300
    excess = min(max(smoothed - variance, 0), 0.9 * whole)
    return variance * (whole + excess) / (whole - excess)
