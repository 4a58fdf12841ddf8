"""When the learner starts afresh, and which rows it learns. Both depend on the data's times alone.

Time is cut into epochs. At the start of each, everything is rebuilt from a bounded window: the
last blocks before it are replayed as a warm-up, which gives the candidates their first forward
errors. So a first fit costs the same however long the history, and old revisions change nothing.
"""

from dataclasses import dataclass
from functools import cached_property
from math import gcd

import numpy as np

from robustcast._utils.arrays import Integers
from robustcast.forecasting.data.queries import Blocks, Queries
from robustcast.forecasting.data.rhythm import Rhythm
from robustcast.forecasting.settings import ModelSettings
from robustcast.forecasting.tuning import SCHEDULE

_GOLDEN = (5**0.5 - 1) / 2


@dataclass(frozen=True)
class Epochs:
    """Lengths and positions are in blocks."""

    rhythm: Rhythm
    settings: ModelSettings
    horizon: int
    first: int
    """The block of the stream's first target."""

    @property
    def longest(self) -> int:
        """A power of two. Moments cannot unlearn, so a short `window` needs short epochs."""
        length = SCHEDULE.epoch[self.rhythm.pace]
        return min(length, 1 << ((self.settings.window or 4 * length) // 4).bit_length() - 1)

    @property
    def warm_up(self) -> int:
        length = SCHEDULE.warm_up[self.rhythm.pace]
        horizons = SCHEDULE.warm_up_horizons * self.horizon // self.rhythm.per_block
        return min(max(length, min(horizons, 2 * length)), self.window)

    @property
    def window(self) -> int:
        """How many blocks before its start an epoch learns from, the warm-up included."""
        if self.settings.window is not None:
            return self.settings.window - self.longest
        return SCHEDULE.window[self.rhythm.pace]

    def start_of(self, block: int) -> int:
        """The start of the epoch that holds a block. It is after the first block, or equals it."""
        earlier = np.arange(max(block - self.longest, self.first), block + 1)
        return int(earlier[self._begins(earlier)][-1])

    def after(self, block: int) -> int:
        """The start of the next epoch."""
        later = np.arange(block + 1, block + self.longest + 1)
        return int(later[self._begins(later)][0])

    def round_after(self, block: int, is_small: bool) -> int:
        """The start of the next round that is due by the clock, which may be the next epoch's."""
        length = SCHEDULE.round[self.rhythm.pace] if is_small else self.longest
        age = block - self.first
        # Within a day there are many rows, so a fit is settled once the stream is an epoch old.
        if not self.rhythm.intraday or age < self.longest:
            length = min(length, 1 << max(age // 8, min(age // 3, 4), 1).bit_length() - 1)
        return min((block // length + 1) * length, self.after(block))

    def warm_up_rounds(self, start: int, is_small: bool) -> list[int]:
        """The blocks that begin each round of the warm-up before an epoch's `start`, and that."""
        first = max(start - self.warm_up, self.first + 1)
        age, count = first - self.first, 1 + (is_small and not self.rhythm.intraday)
        # While a stream is young, each round doubles its age, or a fit would be of little use.
        young = [
            self.first + age * 2**k for k in range(1, 12) if age * 2**k < 0.7 * (start - self.first)
        ]
        young = [block for block in young if block - self.first >= (start - self.first) / 5]
        even = np.linspace(first, start, count + 1).astype(int).tolist()
        return sorted({first, *young, start} if young else {*even}) if first < start else [start]

    def _begins(self, blocks: Integers) -> Integers:
        """Young streams change fast, so an epoch lasts at most half the stream's age."""
        lengths = 2 ** np.log2(np.maximum((blocks - self.first) // 2, 1)).astype(np.int64)
        return np.flatnonzero(blocks % np.minimum(lengths, self.longest) == 0)


@dataclass(frozen=True)
class Sampling:
    """Which forecasts of each target are scored.

    One is from its block's start. The others come from bands of steps that each reach five times
    as far as the last, so near steps are learnt alike under any horizon.
    """

    rhythm: Rhythm
    horizon: int
    first: int
    per_band: int
    share: float
    """The share of periods that are scored at all. It is below 1 only within days."""

    @classmethod
    def affordable(cls, epochs: Epochs, n_series: int) -> "Sampling":
        rhythm = epochs.rhythm
        cells = SCHEDULE.rows_per_block / (min(n_series, SCHEDULE.cohort_size) * rhythm.per_block)
        per_band = 1 if rhythm.intraday else int(np.clip(cells / 2, 1, SCHEDULE.most_per_band))
        share = max(cells / 2, SCHEDULE.least_targets / rhythm.per_block)
        return cls(rhythm, epochs.horizon, epochs.first, per_band, min(share, 1.0))

    @cached_property
    def bands(self) -> list[tuple[int, int, int]]:
        """Each one's first and last step, and the periods between the origins that it scores."""
        bands, low = [], 1 if self.rhythm.intraday else 2
        high = max(self.rhythm.per_block, 6)
        while low <= self.horizon > 1:
            stride = -(-(min(high, self.horizon) - low + 1) // self.per_band)
            # Otherwise a step would always fall on the same point of the season.
            while stride > 1 and gcd(stride, self.rhythm.per_season) > 1:
                stride += 1
            bands.append((low, min(high, self.horizon), stride))
            low, high = high + 1, 5 * high + 1
        return bands

    @property
    def per_target(self) -> int:
        return 1 + sum(-(-(high - low + 1) // stride) for low, high, stride in self.bands)

    def rows(self, numbers: range, start: int, share: float = 1) -> tuple[Queries, Blocks]:
        """The training rows of some blocks, in a panel whose position 0 is the period `start`.

        With a `share` below 1, only so many of the usual targets have rows, which count for more.
        """
        share *= self.share
        edges = self.rhythm.edges(np.arange(numbers.start, numbers.stop + 1))
        firsts = Queries.from_block_starts(edges, self.horizon)
        # Turns of the golden ratio spread evenly, and keep time with no season.
        firsts = firsts[np.flatnonzero(firsts.targets * _GOLDEN % 1 < share)]
        targets, first_steps = firsts.targets[:, None], firsts.steps[:, None]
        steps, weights = (
            [first_steps],
            [np.full(targets.shape, SCHEDULE.first_weight if self.bands else 1)],
        )
        for low, high, stride in self.bands:
            count = -(-(high - low + 1) // stride)
            some = low + (targets + 1 - low) % stride + stride * np.arange(count)
            # A whole band counts as much as any other, however many steps it has.
            worth = min(np.log(high / (low - 0.99)) / np.log(5), 1) * SCHEDULE.band_weight
            steps.append(np.where(some <= high, some, first_steps))
            weights.append((some <= high) * worth * stride / (high - low + 1))
        positions = np.repeat(firsts.targets - start, self.per_target)
        queries = Queries(
            positions, np.maximum(positions - np.hstack(steps).ravel() + 1, 0), self.horizon
        )
        offsets = np.searchsorted(firsts.targets, edges) * self.per_target
        weighted = np.hstack(weights).ravel() / share
        return queries, Blocks(
            np.array(numbers), edges[1:], offsets, weighted, self.per_target, self.first
        )

    def pending(self, frontier: int) -> Integers:
        """The origins, as periods, that rows from `frontier` on can have, up to `frontier`."""
        origins = [
            np.arange(-((high - 1 - frontier) // k) * k, frontier, k) for _, high, k in self.bands
        ]
        return np.unique(np.concatenate([*origins, [frontier]])).astype(np.int64)
