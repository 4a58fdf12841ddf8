"""The sequential test behind every lasting alert, and its threshold.

A block's score is centred and scaled by its own history, clipped, and added to a sum that a drift
pulls back to zero. With z standard normal and drift k, each step is a log likelihood ratio, so the
mean run to a false alarm is known. Two corrections carry that over to real scores: the scale is a
long-run one, and the drift grows with the scores' measured moment generating function.
"""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from robustcast._utils.arrays import Flags, Floats, Integers
from robustcast.monitoring.accumulate import (
    CLIP,
    EVER_ALARMED,
    SPREAD,
    STATE_WIDTH,
    TAIL_WIDTH,
    accumulate,
)
from robustcast.monitoring.rolling import blank, grown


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
    """The blocks for which the evidence has been building; -1 with too little reference."""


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

    def update(
        self, scores: Floats, sizes: Floats, rule: Rule, others: Alarms | None = None
    ) -> Alarms:
        """Test each block. `sizes` say how much each score matters, with the same sign.

        `others` are the series' alarms from a sharper test. Where it has judged, they stand, and
        the scores, which must then have mean zero, count only towards the stream's test.
        """
        channels, series, _ = scores.shape
        self.series = grown(self.series, (channels, series, STATE_WIDTH))
        self.stream = grown(self.stream, (channels, 1, STATE_WIDTH))
        self.tails = grown(self.tails, (2, channels, TAIL_WIDTH))
        reporting = np.isfinite(scores).any(axis=0).sum(axis=0)
        # In a panel, half the budget goes to the series and half to the stream.
        runs = channels * np.where(reporting > 1, 2.0, 1.0) * rule.run_length
        judged = others.run[0] >= 0 if others else np.False_
        left = np.where(judged, np.nan, scores) if others else scores
        own, surprises = _test(left, sizes, self.series, self.tails[0], runs, reporting, rule)
        if others:
            np.copyto(own.evidence, others.evidence, where=judged)
            np.copyto(own.active, others.active, where=judged)
            np.copyto(own.run, others.run, where=judged)
            np.copyto(surprises, scores.clip(-CLIP, CLIP), where=judged & ~others.active)

        # A series that is already in alarm must not raise the whole stream's.
        calm = ~np.isnan(surprises)
        count = np.where(reporting > 1, calm.sum(axis=1, keepdims=True), np.nan)
        count[count == 0] = np.nan
        pooled = surprises.sum(axis=1, keepdims=True, where=calm) / np.sqrt(count)
        pooled_sizes = np.nansum(sizes.clip(-CLIP, CLIP) * calm, axis=1, keepdims=True) / count
        common, _ = _test(
            pooled, pooled_sizes, self.stream, self.tails[1], runs, reporting.clip(max=1), rule
        )
        return Alarms(
            np.concatenate([own.evidence, common.evidence], axis=1),
            np.concatenate([own.active, common.active], axis=1),
            np.concatenate([own.run, common.run], axis=1),
        )

    def spreads(self) -> Floats:
        """(channel, series): the scores' long-run scale, or NaN if they have ever alarmed."""
        return np.where(self.series[..., EVER_ALARMED], np.nan, self.series[..., SPREAD])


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
    accumulate(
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
