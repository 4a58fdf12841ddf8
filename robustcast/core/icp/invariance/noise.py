"""What the noise looks like: whether Chow's test is safe, and how long blocks must be.

The noise is the residual of the true causes, which are unknown. The residual of all columns will
not do, because an effect of the target absorbs the noise and hides its shape. So each check drops
columns one at a time, towards the residual that looks worst.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from scipy import fft, special

from robustcast._utils.arrays import Floats, Integers
from robustcast.core.icp.invariance.fits import ALIASED
from robustcast.core.icp.rows import Rows, standardised

_FEWEST_ROWS, _AMPLE_ROWS = 10, 24
_AMPLE_BLOCKS = 50
# Time and memory grow with the blocks, so one tiny environment must not multiply them.
_PLENTY_OF_BLOCKS = 5000
# A block is this many times the noise's memory, if an environment then has this many blocks.
_TRADE_OFFS = ((10, 16), (5, 10), (2.5, 3))


class Noise:
    """Residuals within the environments that are large enough to show a shape.

    If `joined`, all rows are read as one series. A wrong set's shifts may then pass for memory,
    which errs on the safe side.
    """

    @classmethod
    def of(cls, rows: Rows) -> "Noise":
        """Centring a short environment hides some of the dependence, and a very short one all."""
        typical = np.median(np.repeat(rows.counts, rows.counts))
        apart = cls(rows, joined=False)
        if typical >= _AMPLE_ROWS or (typical >= _FEWEST_ROWS and apart.looks_independent()):
            return apart
        return cls(rows, joined=True)

    def __init__(self, rows: Rows, joined: bool) -> None:
        self.sizes, self.joined = rows.counts, joined
        if joined:
            rows = Rows(rows.values, rows.counts.sum(keepdims=True))
        shown = rows.counts >= _FEWEST_ROWS
        self.counts = rows.counts[shown]
        self.starts = np.cumsum(self.counts) - self.counts
        centred = rows.values - np.repeat(rows.moments.means, rows.counts, axis=0)
        self.values = centred[np.repeat(shown, rows.counts)]

    def looks_independent(self, tolerance: float = 0.0) -> bool:
        """Whether the lag-one correlation is within `tolerance`, or within chance, of zero."""
        if not len(self.counts):
            return False
        limit = max(tolerance, self._chance / np.sqrt(self.counts.sum()))
        return bool(self._worst(self._serial_scores)[0] < limit)

    def looks_gaussian(self) -> bool:
        """Only heavy tails count: light ones make Chow's test conservative."""
        return bool(len(self.counts)) and self._worst(self._tail_scores)[0] < self._chance

    @cached_property
    def memory(self) -> float:
        """The integrated autocorrelation time of the noise or of its size, in rows."""
        if not len(self.counts):
            return 1.0
        correlation, worst = self._worst(self._serial_scores)
        memory = _memory(worst)
        if correlation < self._correlations(worst[None])[0]:
            memory = min(memory, (1 + correlation) / (1 - correlation))
        return max(memory, _memory(self._full))

    def block_length(self) -> int:
        """Long enough for the dependence, and longer where that still leaves ample blocks."""
        if not len(self.counts):
            return 1
        # Blocks of five times the excess lose a tenth of the long-run variance at their edges.
        # The fewer the rows, the more of it is traded for having blocks to compare.
        excess, rows = self.memory - 1, int(np.sort(self.sizes)[-2])
        needed = max(min(times * excess, rows // blocks) for times, blocks in _TRADE_OFFS)
        if self.joined:
            # A whole environment may be one block: there are others to show the noise.
            needed = _TRADE_OFFS[-1][0] * excess
        return max(round(needed), ample_block_length(self.sizes))

    def inflation(self, length: int) -> float:
        """How far block variances understate the long-run ones, for AR(1) noise of this memory.

        The mean loses the share computed here. Risks and slopes, which forget faster, lose about
        half as much, and the jackknife errs on the safe side: hence the root.
        """
        correlation = (self.memory - 1) / (self.memory + 1)
        lost = 2 * correlation * (1 - correlation**length) / (length * (1 - correlation**2))
        return float((1 - lost) ** -0.5)

    @cached_property
    def _chance(self) -> float:
        """The normal score that the search over residuals rarely reaches by luck."""
        return float(-special.ndtri(0.05 / self.values.shape[1] ** 1.5))

    @cached_property
    def _duals(self) -> tuple[Floats, Floats]:
        """The precision matrix, and a multiple of each column's residual on all the others."""
        columns = standardised(self.values).T
        ridge = 100 * ALIASED * np.eye(len(columns))
        precision = np.linalg.inv(columns @ columns.T / columns.shape[1] + ridge)
        return precision, precision @ columns

    @cached_property
    def _full(self) -> Floats:
        return np.asarray(self._scaled(self._duals[1][-1:])[0])

    def _worst(self, score: Callable[[Floats], Floats]) -> tuple[float, Floats]:
        precision, duals = self._duals
        highest, worst = float(score(self._full[None])[0]), self._full
        while len(duals) > 1:
            slopes = precision[-1, :-1] / precision.diagonal()[:-1]
            candidates = self._scaled(duals[-1] - slopes[:, None] * duals[:-1])
            scores = score(candidates)
            dropped = int(scores.argmax())
            if scores[dropped] > highest:
                highest, worst = float(scores[dropped]), candidates[dropped]
            kept = np.arange(len(duals)) != dropped
            slopes = precision[kept, dropped, None] / precision[dropped, dropped]
            duals = duals[kept] - slopes * duals[dropped]
            precision = (precision[kept] - slopes * precision[dropped])[:, kept]
        return highest, worst

    def _scaled(self, residuals: Floats) -> Floats:
        """Variance 1 in each environment: a wrong set's changing variance is not a heavy tail."""
        spread = np.sqrt(np.add.reduceat(residuals**2, self.starts, axis=1) / self.counts)
        spread[spread == 0] = 1.0
        return np.asarray(residuals / np.repeat(spread, self.counts, axis=1))

    def _correlations(self, residuals: Floats) -> Floats:
        """The size of the lag-one correlation, less the bias of centring each environment."""
        products = np.einsum("si,si->s", residuals[:, 1:], residuals[:, :-1]) + len(self.counts)
        return np.asarray(np.abs(products) / self.counts.sum())

    def _serial_scores(self, residuals: Floats) -> Floats:
        """The most lag-one correlation that the noise can have, if it is one of these residuals.

        The full residual holds a share of the noise, so it must follow the noise's past in the same
        proportion. A residual that is persistent only for want of a persistent cause fails this.
        """
        lagged = np.abs(residuals[:, :-1] @ self._full[1:] + len(self.counts))
        share = np.maximum(np.abs(residuals @ self._full), 1.0)
        bound = (lagged + 3 * np.sqrt(self.counts.sum())) / share
        return np.asarray(np.minimum(self._correlations(residuals), bound))

    def _tail_scores(self, residuals: Floats) -> Floats:
        """Kurtosis as a normal score. Its law is close to that of a reciprocal gamma variable."""
        n, squares = self.counts.sum(), residuals**2
        expected = (3 * self.counts * (self.counts - 1) / (self.counts + 1)).sum()
        excess = (np.einsum("si,si->s", squares, squares) - expected) / np.sqrt(24 * n)
        shape = 6 + n / 13.5
        base = np.maximum(1 + excess * np.sqrt(2 / (shape - 4)), 1e-3)
        root = np.cbrt((1 - 2 / shape) / base)
        return np.asarray((1 - 2 / (9 * shape) - root) / np.sqrt(2 / (9 * shape)))


def ample_block_length(counts: Integers) -> int:
    """Fifty blocks to an environment and ten to the smallest, unless that makes very many."""
    mean, shown = counts.mean(), counts[counts >= _FEWEST_ROWS]
    smallest = min(shown.min(initial=counts.max()), np.sort(counts)[-2:][0])
    fine = min(mean // _AMPLE_BLOCKS, smallest // _FEWEST_ROWS)
    return int(max(fine, min(counts.sum() // _PLENTY_OF_BLOCKS, mean // _FEWEST_ROWS), 1))


def _memory(residuals: Floats) -> float:
    return max(_autocorrelation_time(residuals), _autocorrelation_time(np.abs(residuals)))


def _autocorrelation_time(series: Floats) -> float:
    """Geyer's estimate: autocorrelations are summed in pairs, until a pair is not positive."""
    size = fft.next_fast_len(2 * len(series), real=True)
    covariances = fft.irfft(np.abs(fft.rfft(series - series.mean(), size)) ** 2, size)
    if covariances[0] <= 0:
        return 1.0
    pairs = covariances[: len(series) // 2 * 2].reshape(-1, 2).sum(axis=1) / covariances[0]
    return max(float(2 * pairs[np.logical_and.accumulate(pairs > 0)].sum() - 1), 1.0)
