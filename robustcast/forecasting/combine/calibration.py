"""Intervals calibrated online, by step.

A score is a forward error over the series' local spread. Each bound is the mean absolute score at
its step, which settles quickly, times a factor that rises after a miss and falls otherwise, which
makes the long-run coverage right whatever the errors' shape.
"""

from dataclasses import dataclass

import numpy as np

from robustcast._utils.arrays import Floats, Integers, kernel

BOUNDS = ("lo_80", "hi_80", "lo_95", "hi_95")
_SIDES = np.array([-1.0, 1.0, -1.0, 1.0])
_MISS_RATES = np.array([0.1, 0.1, 0.025, 0.025])
# Between the Gaussian's and the Laplace's multiples of the mean absolute error.
_FIRST_FACTORS = np.array([1.62, 1.62, 2.8, 2.8])
_MOST_BANDS = 12
_PACE = 0.02
_MEMORY = 60.0


def bands(steps: Integers, horizon: int) -> Integers:
    """Steps that are calibrated together: each early one alone, later ones in growing groups."""
    if horizon <= _MOST_BANDS:
        return steps - 1
    ends = np.maximum(np.geomspace(1, horizon, _MOST_BANDS).round(), np.arange(1, _MOST_BANDS + 1))
    return np.asarray(np.searchsorted(ends, steps))


@dataclass
class Calibration:
    sizes: Floats
    """(band,): the mean absolute score."""
    evidence: Floats
    factors: Floats
    """(band, bound)"""

    @classmethod
    def begin(cls, horizon: int) -> "Calibration":
        steps = np.arange(1, horizon + 1)
        _, first = np.unique(bands(steps, horizon), return_index=True)
        factors = np.tile(_FIRST_FACTORS, (len(first), 1))
        # Until errors are seen, they are taken to grow as a random walk's do.
        return cls(np.sqrt(steps[first]), np.ones(len(first)), factors)

    def offsets(self) -> Floats:
        """(band, bound): where the bounds lie, as scores."""
        return _offsets(self.sizes, self.evidence, self.factors)

    def learn(
        self,
        scores: Floats,
        row_bands: Integers,
        blocks: Integers,
        entries: Integers,
        issued: Floats,
    ) -> None:
        """Take (row, series) scores, NaN where unknown, in blocks that begin at rows `blocks`.

        `issued` is (entry, band, bound). Its last entries are set here, one after each block.
        A miss is judged by the entry that served the row's origin: later ones saw it coming.
        """
        state, work = (self.sizes, self.evidence, self.factors), np.ascontiguousarray(issued)
        _learn(scores, row_bands, blocks, entries, work, *state)
        issued[:] = work


@kernel
def _offsets(sizes: Floats, evidence: Floats, factors: Floats) -> Floats:
    offsets = np.empty_like(factors)
    for band in range(len(sizes)):
        for bound in range(4):
            factor = max(factors[band, bound], factors[band, bound % 2])
            offsets[band, bound] = _SIDES[bound] * factor * sizes[band] * (1 + 1 / evidence[band])
    return offsets


@kernel
def _learn(
    scores: Floats,
    row_bands: Integers,
    blocks: Integers,
    entries: Integers,
    issued: Floats,
    sizes: Floats,
    evidence: Floats,
    factors: Floats,
) -> None:
    for block in range(len(blocks) - 1):
        counts, totals, misses = np.zeros(len(sizes)), np.zeros(len(sizes)), np.zeros_like(factors)
        for row in range(blocks[block], blocks[block + 1]):
            band = row_bands[row]
            bounds = issued[entries[row], band]
            for score in scores[row]:
                if score == score:
                    counts[band] += 1
                    totals[band] += min(abs(score), 6 * sizes[band])
                    for bound in range(4):
                        misses[band, bound] += _SIDES[bound] * (score - bounds[bound]) > 0
        for band in range(len(sizes)):
            if counts[band]:
                # The rows of one block are far from independent.
                worth = counts[band] ** 0.5
                evidence[band] = evidence[band] * _MEMORY / (_MEMORY + worth**0.5) + worth
                gap = totals[band] / counts[band] - sizes[band]
                sizes[band] = max(sizes[band] + gap * worth / evidence[band], 1e-6)
                for bound in range(4):
                    excess = misses[band, bound] / counts[band] - _MISS_RATES[bound]
                    move = _PACE * min(worth, 5) * excess / _MISS_RATES[bound] ** 0.5
                    factors[band, bound] = min(max(factors[band, bound] * np.exp(move), 0.05), 30)
        entry = len(issued) - len(blocks) + 1 + block
        offsets = _offsets(sizes, evidence, factors)
        for band in range(len(sizes)):
            for bound in range(4):
                issued[entry, band, bound] = offsets[band, bound]
