"""What the noise looks like: whether Chow's test is safe, and how long blocks must be.

The noise is the residual of the true causes, which are unknown. The residual of all columns will
not do, because an effect of the target absorbs the noise and hides its shape. So each check drops
columns one at a time, towards the residual that looks worst. A residual is held as its weights.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from scipy import fft, special

from robustcast._utils.arrays import Floats, Integers
from robustcast.core.icp.invariance.fits import ALIASED
from robustcast.core.icp.rows import Rows

_FEWEST_ROWS, _AMPLE_ROWS = 10, 24
_AMPLE_BLOCKS = 50
_FIRST_LAGS = 12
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
        self.values = centred if shown.all() else centred[np.repeat(shown, rows.counts)]
        self.scatters, self._rows = rows.moments.scatters[shown], int(self.counts.sum())

    def looks_independent(self, tolerance: float = 0.0) -> bool:
        """Whether the lag-one correlation is within `tolerance`, or within chance, of zero."""
        if not len(self.counts):
            return False
        limit = max(tolerance, self._chance / self._rows**0.5)
        return bool(self._most_serial[0] < limit)

    def looks_gaussian(self) -> bool:
        """Only heavy tails count: light ones make Chow's test conservative."""
        return bool(len(self.counts)) and self._worst(self._tail_scores)[0] < self._chance

    @cached_property
    def memory(self) -> float:
        """The integrated autocorrelation time of the noise or of its size, in rows."""
        if not len(self.counts):
            return 1.0
        correlation, worst = self._most_serial
        memory, of_full = map(_memory, self._residuals(np.stack([worst, self._precision[-1]])))
        if (
            correlation
            < min(self._correlations(worst[None], self._scales(worst[None]))[0], 1) - 1e-9
        ):
            memory = min(memory, (1 + correlation) / (1 - correlation))
        return max(memory, of_full)

    @cached_property
    def _most_serial(self) -> tuple[float, Floats]:
        return self._worst(self._serial_scores)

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
    def _precision(self) -> Floats:
        """Row i weighs the columns into a multiple of column i's residual on all the others."""
        scatter = self.scatters.sum(axis=0)
        spread = np.sqrt(scatter.diagonal())
        scale = np.outer(*[1 / np.where(spread > 0, spread, 1.0)] * 2)
        ridge = 100 * ALIASED * np.eye(len(scatter))
        return np.asarray(np.linalg.inv(scatter * scale + ridge) * scale)

    @cached_property
    def _lagged(self) -> Floats:
        """By environment, the sums of each column times each column one row later."""
        return np.stack([part[:-1].T @ part[1:] for part in np.split(self.values, self.starts[1:])])

    def _worst(self, score: Callable[[Floats], Floats]) -> tuple[float, Floats]:
        """The highest score found, and the weights of the residual that has it."""
        precision, kept = self._precision, np.arange(len(self._precision) - 1)
        highest, worst = float(score(precision[-1:])[0]), precision[-1]
        while len(kept):
            slopes = precision[-1, kept] / precision[kept, kept]
            candidates = precision[-1] - slopes[:, None] * precision[kept]
            scores = score(candidates)
            best = int(scores.argmax())
            if scores[best] > highest:
                highest, worst = float(scores[best]), candidates[best]
            dropped = precision[kept[best]]
            precision = precision - np.outer(dropped, dropped / dropped[kept[best]])
            kept = np.delete(kept, best)
        return highest, worst

    def _scales(self, weights: Floats) -> Floats:
        """By environment and residual, the factor that gives it variance 1.

        A wrong set's changing variance is not a heavy tail. Rounding error is no residual at all.
        """
        squares = np.vecdot(weights @ self.scatters, weights)
        rounding = ALIASED / 100 * (np.einsum("kii->ki", self.scatters) @ (weights**2).T)
        squares[squares <= rounding] = np.inf
        return np.asarray(np.sqrt(self.counts[:, None] / squares), np.float64)

    def _residuals(self, weights: Floats) -> Floats:
        scales = np.repeat(self._scales(weights).T, self.counts, axis=1)
        return np.asarray(weights @ self.values.T * scales)

    def _correlations(self, weights: Floats, scales: Floats) -> Floats:
        """The size of the lag-one correlation, less the bias of centring each environment."""
        products = (np.vecdot(weights @ self._lagged, weights) * scales**2).sum(axis=0)
        return np.asarray(np.abs(products + len(self.counts)) / self._rows)

    @cached_property
    def _with_full(self) -> Floats:
        """By environment, each column's products with the full residual: then, and a row later."""
        full = self._precision[-1]
        products = np.stack([self.scatters @ full, self._lagged @ full])
        return np.asarray(products * self._scales(full[None]))

    def _serial_scores(self, weights: Floats) -> Floats:
        """The most lag-one correlation that the noise can have, if it is one of these residuals.

        The full residual holds a share of the noise, so it must follow the noise's past in the same
        proportion. A residual that is persistent only for want of a persistent cause fails this.
        """
        scales = self._scales(weights)
        share, lagged = (self._with_full @ weights.T * scales).sum(axis=1)
        bound = np.abs(lagged + len(self.counts)) + 3 * self._rows**0.5
        bound /= np.maximum(np.abs(share), 1.0)
        return np.asarray(np.minimum(self._correlations(weights, scales), bound))

    def _tail_scores(self, weights: Floats) -> Floats:
        """Kurtosis as a normal score. Its law is close to that of a reciprocal gamma variable."""
        n, squares = self._rows, self._residuals(weights) ** 2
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
    centred, count = series - series.mean(), len(series)
    if (variance := centred @ centred) <= 0:
        return 1.0
    # Most memories are short, and their few lags cost far less than a transform.
    lags = range(min(count // 2 * 2, _FIRST_LAGS))
    pairs = np.reshape([centred[lag:] @ centred[: count - lag] for lag in lags], (-1, 2)).sum(
        axis=1
    )
    if (pairs > 0).all():
        size = fft.next_fast_len(2 * count, real=True)
        covariances = fft.irfft(np.abs(fft.rfft(centred, size)) ** 2, size)
        pairs = covariances[: count // 2 * 2].reshape(-1, 2).sum(axis=1)
    return max(float(2 * pairs[np.logical_and.accumulate(pairs > 0)].sum() / variance - 1), 1.0)
