"""The block test: for noise that is dependent in time, heavy-tailed, or both.

Rows may depend on each other within a block; blocks are taken to be independent. Coefficients are
compared by a Wald test with delete-one-block jackknife covariances, and block risks by
Kruskal–Wallis.
"""

from functools import cached_property

import numpy as np
from scipy import special

from robustcast._utils.arrays import Flags, Floats, Integers
from robustcast.core.icp.invariance.base import Estimates, InvarianceTest, bonferroni, midranks
from robustcast.core.icp.invariance.fits import fit_sets, leave_one_out
from robustcast.core.icp.invariance.wald import FEWEST_BLOCKS, wald_p_values
from robustcast.core.moments import GroupedMoments

# What a smaller environment needs for a comparison, if it has too few blocks.
_FEWEST_ROWS = 5


class BlockTest(InvarianceTest):
    """`codes` gives each block's environment, from 0 with none skipped.

    Blocks should be of about one length, since a short block's risk is spread more widely.
    Variances are multiplied by `inflation`, to allow for dependence between neighbouring blocks.
    """

    name = "block"

    def __init__(self, blocks: GroupedMoments, codes: Integers, inflation: float = 1.0) -> None:
        self.inflation = inflation
        order = np.argsort(codes, kind="stable")
        self.blocks, self.sizes = blocks[order], np.bincount(codes)
        self.starts = np.cumsum(self.sizes) - self.sizes
        own = [self.blocks[start : start + size] for start, size in self._spans()]
        super().__init__(GroupedMoments.stack(part.pooled() for part in own))
        self.footprint = 4 * (self.blocks.means.size + self.environments.scatters.size)
        self.without = leave_one_out(self.blocks)
        self.grams = self._grams(self.environments)
        # Each block is judged by a fit that has not seen it: that of the rest of its environment,
        # or, where that is too small to fit, that of all other blocks.
        means, scatters = self.without.means.copy(), self.without.scatters.copy()
        for part, (start, size) in zip(own, self._spans(), strict=True):
            spare = part.counts.sum() - part.counts.max()
            if size >= FEWEST_BLOCKS and spare >= 3 * blocks.means.shape[1]:
                rest, span = leave_one_out(part), slice(start, start + size)
                means[span], scatters[span] = rest.means, rest.scatters
        self.judge_means, self.judge_scatters = means, scatters

    def p_values(self, members: Flags) -> Floats:
        pooled = fit_sets(self.pooled.scatter[None], members)
        scores = self._scores(pooled.contrasts, self.pooled.mean[None])
        squares = np.einsum("sbi,si->sb", scores[:, :, 1:], pooled.contrasts[:, 0])
        # Risks at the level of rounding error are ties.
        risks = np.maximum(squares / self.blocks.counts, self.exact / self.pooled.count)
        held_out = self._scores(fit_sets(self.judge_scatters, members).contrasts, self.judge_means)
        wald = wald_p_values(
            members,
            scores[:, :, :-1],
            held_out[:, :, :-1] * self.inflation**0.5,
            self.grams,
            self.sizes,
        )
        wald[pooled.rss[:, 0] <= self.exact] = 1.0
        combined = bonferroni(np.column_stack([wald, self._kruskal_wallis(risks)]))
        return np.where(
            self._comparable & (pooled.rank[:, 0] < self.pooled.count - 2), combined, np.nan
        )

    @cached_property
    def _comparable(self) -> bool:
        """Whether there are blocks enough to show the noise, and rows enough to compare."""
        largest = self.sizes.argmax()
        if len(self.blocks) - self.sizes[largest] >= FEWEST_BLOCKS:
            return True
        rest = self.pooled.count - self.environments.counts[largest]
        return bool(self.sizes[largest] >= 2 * FEWEST_BLOCKS and rest >= _FEWEST_ROWS)

    def estimates(self, members: Flags) -> Estimates:
        plain, count = super().estimates(members), len(self.blocks)
        spread = fit_sets(self.without.scatters, members).coefficients.std(axis=1)
        errors = np.where(
            np.isfinite(plain.errors), spread * np.sqrt((count - 1) * self.inflation), np.inf
        )
        return Estimates(plain.coefficients, errors, np.full(len(members), count - 1.0))

    def _spans(self) -> "zip[tuple[int, int]]":
        return zip(self.starts.tolist(), self.sizes.tolist(), strict=True)

    def _grams(self, groups: GroupedMoments) -> Floats:
        """Sums of products of a one and the covariates, these taken about the pooled mean."""
        means = np.column_stack([np.ones(len(groups)), (groups.means - self.pooled.mean)[:, :-1]])
        grams: Floats = np.einsum("k,ki,kj->kij", groups.counts, means, means)
        grams[:, 1:, 1:] += groups.scatters[:, :-1, :-1]
        return grams

    def _scores(self, contrasts: Floats, centres: Floats) -> Floats:
        """By set and block: the sum of residuals, and their products with each centred column."""
        by_block = contrasts.transpose(1, 0, 2)
        totals = by_block @ (self.blocks.means - centres)[:, :, None]
        totals *= self.blocks.counts[:, None, None]
        products = by_block @ self.blocks.scatters
        products += totals * (self.blocks.means - self.pooled.mean)[:, None, :]
        return np.concatenate([totals, products], axis=2).transpose(1, 0, 2)

    def _kruskal_wallis(self, risks: Floats) -> Floats:
        count = len(self.blocks)
        ranks = midranks(risks) - (count + 1) / 2
        between = (np.add.reduceat(ranks, self.starts, axis=1) ** 2 / self.sizes).sum(axis=1)
        statistic = (count - 1) * between / np.maximum((ranks**2).sum(axis=1), 1.0)
        return np.asarray(special.chdtrc(len(self.sizes) - 1, statistic / self.inflation))
