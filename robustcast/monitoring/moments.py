"""The moments of each series' recent blocks, from which every diagnosis is made."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robustcast._utils.arrays import Flags, Floats, Integers
from robustcast.monitoring.rolling import WINDOW, Running, blank, block_mean, departures, grown

# The columns: the level, the inputs, and then these.
PAST, TARGET, RESIDUAL = -3, -2, -1


@dataclass
class Adjustment:
    """Prepares the inputs and the target for the moments, without the help of any model."""

    profile: Running = field(default_factory=Running)
    previous: Running = field(default_factory=lambda: Running(1))
    last_inputs: Running = field(default_factory=lambda: Running(1))

    def moves(self, inputs: Floats) -> Flags:
        """(series, block, input): whether it varied in the block, or since the block before."""
        means = block_mean(inputs)
        # A mean with a memory of one block is the last value, but for rounding.
        before = self.last_inputs.before(means)[..., None]
        moved = np.abs(inputs - before) > 1e-9 * np.abs(before)
        return np.moveaxis(np.asarray(moved.any(axis=-1)), 0, -1)

    def columns(self, inputs: Floats, target: Floats, rows_per_block: int) -> Floats:
        """The inputs, the target's last block mean and the target, less their daily profiles."""
        values = np.vstack([inputs, target[None]])
        usual = self.profile.before(values[..., :rows_per_block].swapaxes(-1, -2)).swapaxes(-1, -2)
        if values.shape[-1] > rows_per_block:
            usual = usual[..., np.arange(values.shape[-1]).clip(max=rows_per_block - 1)]
        away = departures(values, usual)
        past = self.previous.before(block_mean(away[-1]))[..., None]
        return np.insert(away, -1, np.where(np.isnan(target), np.nan, past), axis=0)


@dataclass(frozen=True)
class RollingMoments:
    """Moments of the whitened rows, by (series, block). Single precision keeps the state small."""

    counts: NDArray[np.int32] = field(default_factory=blank(np.int32))
    means: NDArray[np.float32] = field(default_factory=blank(np.float32))
    scatters: NDArray[np.float32] = field(default_factory=blank(np.float32))
    """Empty where a block is one row, which has none."""
    scales: NDArray[np.float32] = field(default_factory=blank(np.float32))
    """The mean error in the user's units, and the user's units per unit of residual."""
    moves: Flags = field(default_factory=blank(np.bool_))
    """Whether each input changed."""

    def extended(
        self, whitened: Floats, usable: Flags, scales: Floats, moves: Flags, rows_per_block: int
    ) -> "RollingMoments":
        """The last `WINDOW` blocks, followed by those of these (column, series, block, row)."""
        counts = usable.sum(axis=-1)
        rows = np.moveaxis(whitened, 0, 2)
        if rows_per_block == 1:
            means, scatters = rows[..., 0], np.zeros((*counts.shape, 0, 0))
        else:
            means = rows.sum(axis=-1) / np.maximum(counts, 1)[..., None]
            centred = (rows - means[..., None]) * usable[:, :, None]
            scatters = centred @ centred.mT
        parts = zip(self._arrays(), (counts, means, scatters, scales, moves), strict=True)
        return RollingMoments(
            *(
                np.concatenate(
                    [grown(old, (len(new), WINDOW, *new.shape[2:])), new], axis=1, dtype=old.dtype
                )
                for old, new in parts
            )
        )

    def window(self, end: int, series: Integers | slice = slice(None)) -> "RollingMoments":
        """The `WINDOW` blocks that end with new block number `end`."""
        return RollingMoments(
            *(part[series, end + 1 : end + 1 + WINDOW] for part in self._arrays())
        )

    def _arrays(self) -> tuple[NDArray[Any], ...]:
        return self.counts, self.means, self.scatters, self.scales, self.moves

    def move_counts(self) -> Integers:
        """The number of blocks in which each input changed."""
        return np.asarray(self.moves.any(axis=0).sum(axis=0))

    def mean_scale(self, which: int, blocks: slice) -> float:
        counts = self.counts[:, blocks]
        total = np.where(counts, self.scales[:, blocks, which], 0) * counts
        return float(total.sum() / max(counts.sum(), 1))

    def gram(self, blocks: slice) -> Floats:
        """Sums of products over every series and these blocks."""
        means = self.means[:, blocks].reshape(-1, self.means.shape[-1]).astype(float)
        gram: Floats = (means.T * self.counts[:, blocks].ravel()) @ means
        if self.scatters.size:
            gram += self.scatters[:, blocks].sum(axis=(0, 1), dtype=float)
        # An input that stood still, less its profile, would pass for a trend.
        still = 1 + np.flatnonzero(self.move_counts() == 0)
        gram[still] = gram[:, still] = 0
        return gram
