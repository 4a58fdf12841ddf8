"""Tests on the order of the pooled fit's residuals: for independent noise of any shape."""

import numpy as np
from scipy import special

from robustcast._utils.arrays import Flags, Floats
from robustcast.core.icp.invariance.base import InvarianceTest, bonferroni, midranks
from robustcast.core.icp.invariance.fits import fit_sets
from robustcast.core.icp.rows import Rows


class _OrderTest(InvarianceTest):
    def __init__(self, rows: Rows) -> None:
        super().__init__(rows.moments)
        self.rows, self.footprint = rows, len(rows.values)
        self.centred = (rows.values - self.pooled.mean).T
        self.inside = rows.counts[self.compared]
        self.outside = self.pooled.count - self.inside

    def p_values(self, members: Flags) -> Floats:
        fits = fit_sets(self.pooled.scatter[None], members)
        residuals = fits.contrasts[:, 0] @ self.centred
        # Residuals that differ only by rounding error must tie.
        residuals = np.round(residuals / np.sqrt(fits.rss / self.pooled.count), 10)
        residuals[fits.rss[:, 0] <= self.exact] = 0.0
        combined = bonferroni(self._compare(residuals))
        return np.where(fits.rank[:, 0] < self.pooled.count - 2, combined, np.nan)

    def _compare(self, residuals: Floats) -> Floats:
        """Sets by comparisons."""
        raise NotImplementedError


class KolmogorovSmirnovTest(_OrderTest):
    """Each environment against the rest, by the limiting law, which errs on the safe side."""

    name = "ks"

    def _compare(self, residuals: Floats) -> Floats:
        order = np.argsort(residuals, axis=1)
        closes = np.diff(np.take_along_axis(residuals, order, axis=1), axis=1, append=np.inf) > 0
        codes = np.repeat(np.arange(len(self.rows.counts)), self.rows.counts)[order]
        everyone = np.arange(1, self.pooled.count + 1) / self.pooled.count
        gaps = [
            (np.abs(np.cumsum(codes == code, axis=1) / count - everyone) * closes).max(axis=1)
            for code, count in enumerate(self.inside)
        ]
        scale = np.sqrt(self.inside * self.pooled.count / self.outside)
        return np.asarray(special.kolmogorov(np.column_stack(gaps) * scale))


class RankTest(_OrderTest):
    """Wilcoxon's test for location and Mood's for scale, each environment against the rest."""

    name = "ranks"

    def _compare(self, residuals: Floats) -> Floats:
        ranks = midranks(residuals) - (self.pooled.count + 1) / 2
        return np.hstack([self._linear(ranks), self._linear(ranks**2)])

    def _linear(self, scores: Floats) -> Floats:
        """A sum of scores against its permutation variance, which allows for ties."""
        scores = scores - scores.mean(axis=1, keepdims=True)
        sums = np.add.reduceat(scores, self.rows.starts, axis=1)[:, self.compared]
        variance = scores.var(axis=1, ddof=1)[:, None] * self.inside * self.outside
        spread = np.sqrt(variance / self.pooled.count)
        return np.where(spread > 0, 2 * special.ndtr(-np.abs(sums) / spread), 1.0)
