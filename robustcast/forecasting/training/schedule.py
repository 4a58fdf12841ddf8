"""When the learner starts afresh, and which rows it learns. Both depend on the data's times alone.

Time is cut into epochs. At the start of each, everything is rebuilt from a bounded window: the
last blocks before it are replayed as a warm-up, which gives the candidates their first forward
errors. So a first fit costs the same however long the history, and old revisions change nothing.
"""

from dataclasses import dataclass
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
        """A power of two. Neither moments nor trees can unlearn a block, so a short `window`, or
        trees that the user asked for, need short epochs."""
        length = SCHEDULE.epoch[self.rhythm.pace]
        if self.settings.method in ("forest", "boost"):
            length = min(length, SCHEDULE.tree_epoch)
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

    def _begins(self, blocks: Integers) -> Integers:
        """Young streams change fast, so an epoch lasts at most half the stream's age."""
        lengths = 2 ** np.log2(np.maximum((blocks - self.first) // 2, 1)).astype(np.int64)
        return np.flatnonzero(blocks % np.minimum(lengths, self.longest) == 0)


@dataclass(frozen=True)
class Sampling:
    """Each target is scored from its block's start, and from every `stride`-th period before it."""

    rhythm: Rhythm
    horizon: int
    first: int
    stride: int
    share: float
    """The share of periods that are scored at all. It is below 1 only within days."""

    @classmethod
    def affordable(cls, epochs: Epochs, n_series: int) -> "Sampling":
        rhythm, horizon = epochs.rhythm, epochs.horizon
        cells = SCHEDULE.rows_per_block / (n_series * rhythm.per_block)
        origins = 1 if rhythm.intraday else int(np.clip(cells, 1, SCHEDULE.most_origins))
        stride = -(-horizon // origins)
        # Otherwise a step would always fall on the same point of the season.
        while stride > 1 and gcd(stride, rhythm.per_season) > 1:
            stride += 1
        share = max(cells / 2, SCHEDULE.least_targets / rhythm.per_block)
        return cls(rhythm, horizon, epochs.first, stride, min(share, 1.0))

    @property
    def per_target(self) -> int:
        if self.horizon == 1 or (self.stride == 1 and not self.rhythm.intraday):
            return self.horizon
        return 1 + -(-self.horizon // self.stride)

    def rows(self, numbers: range, start: int, share: float = 1) -> tuple[Queries, Blocks]:
        """The training rows of some blocks, in a panel whose position 0 is the period `start`.

        With a `share` below 1, only so many of the usual targets have rows, which count for more.
        """
        horizon, count, share = self.horizon, self.per_target, share * self.share
        edges = self.rhythm.edges(np.arange(numbers.start, numbers.stop + 1))
        firsts = Queries.from_block_starts(edges, horizon)
        # Turns of the golden ratio spread evenly, and keep time with no season.
        firsts = firsts[np.flatnonzero(firsts.targets * _GOLDEN % 1 < share)]
        targets = firsts.targets[:, None]
        if self.stride == 1 and count == horizon and not self.rhythm.intraday:
            steps = np.tile(np.arange(1, count + 1), (len(targets), 1))
            weights = np.full(count, 1 / count)
        else:
            others = targets % self.stride + 1 + self.stride * np.arange(count - 1)
            steps = np.column_stack([firsts.steps, others])
            first = 1 / count if self.rhythm.intraday or count == 1 else 1 / horizon
            weights = np.r_[first, np.full(count - 1, (1 - first) * self.stride / horizon)]
        weights = np.where(steps <= horizon, weights / share, 0).ravel()
        steps = np.where(steps <= horizon, steps, steps[:, :1])
        positions = np.repeat(firsts.targets - start, count)
        queries = Queries(positions, np.maximum(positions - steps.ravel() + 1, 0), horizon)
        offsets = np.searchsorted(firsts.targets, edges) * count
        return queries, Blocks(np.array(numbers), edges[1:], offsets, weights, count, self.first)

    def pending(self, frontier: int) -> Integers:
        """The origins, as periods, that rows from `frontier` on can have, up to `frontier`."""
        earliest = -((self.horizon - 1 - frontier) // self.stride) * self.stride
        return np.append(np.arange(earliest, frontier, self.stride), frontier)
