"""The block tests: for noise that is dependent in time, heavy-tailed, or both.

Rows may depend on each other within a block; blocks are taken to be independent.
"""

from functools import cached_property

import numpy as np
from scipy import special

from robustcast._utils.arrays import Flags, Floats, Integers
from robustcast.core.icp.invariance.base import Estimates, InvarianceTest, bonferroni, midranks
from robustcast.core.icp.invariance.fits import fit_sets, leave_one_out
from robustcast.core.icp.invariance.jackknife import (
    blocks_last,
    fit_each,
    score_each,
    variance_of_fits,
)
from robustcast.core.icp.invariance.scores import Comparisons, fits_in_memory, quadratic_forms
from robustcast.core.icp.invariance.wald import FEWEST_BLOCKS, wald_p_values
from robustcast.core.moments import GroupedMoments

# What a smaller environment needs for a comparison, if it has too few blocks.
_FEWEST_ROWS = 5
# A set whose means or slopes give a p-value under this share of alpha needs no further test.
_DECISIVE = 1e-3
_BATCH_NUMBERS = 1 << 16


class _OnBlocks(InvarianceTest):
    """`codes` gives each block's environment, from 0 with none skipped.

    Blocks should be of about one length, since a short block's risk is spread more widely.
    Variances are multiplied by `inflation`, to allow for dependence between neighbouring blocks.
    """

    def __init__(self, blocks: GroupedMoments, codes: Integers, inflation: float) -> None:
        self.inflation = inflation
        self.blocks, self.sizes = blocks[np.argsort(codes, kind="stable")], np.bincount(codes)
        self.starts = np.cumsum(self.sizes) - self.sizes
        self.spans = [slice(a, a + n) for a, n in zip(self.starts, self.sizes, strict=True)]
        super().__init__(GroupedMoments.stack(self.blocks[span].pooled() for span in self.spans))
        self.footprint = self.environments.scatters.size
        # So many sets at a time get a fit for each block.
        self.batch = max(_BATCH_NUMBERS // self.blocks.means.size, 1)

    @cached_property
    def comparisons(self) -> Comparisons:
        return Comparisons(self.blocks, self.sizes, self.environments, self.pooled, self.inflation)

    @cached_property
    def has_comparisons(self) -> bool:
        shape = len(self.blocks), len(self.sizes), self.blocks.means.shape[1]
        return fits_in_memory(*shape) and self.comparisons.is_usable

    def estimates(self, members: Flags) -> Estimates:
        """With delete-one-block jackknife errors."""
        plain, count = super().estimates(members), len(self.blocks)
        batches = np.split(members, range(self.batch, len(members), self.batch))
        variances = np.concatenate([variance_of_fits(self._without_scatters, b) for b in batches])
        errors = np.sqrt(variances * (count - 1) * self.inflation)
        errors[~np.isfinite(plain.errors)] = np.inf
        return Estimates(plain.coefficients, errors, np.full(len(members), count - 1.0))

    @cached_property
    def _without(self) -> GroupedMoments:
        return leave_one_out(self.blocks)

    @cached_property
    def _without_scatters(self) -> Floats:
        return blocks_last(self._without.scatters)


class ScoreTest(_OnBlocks):
    """The residuals' mean, slopes and risk, one at a time. Its sets can be searched."""

    name = "score"

    def __init__(self, blocks: GroupedMoments, codes: Integers, inflation: float) -> None:
        super().__init__(blocks, codes, inflation)
        self.footprint += len(blocks)

    @property
    def is_searchable(self) -> bool:
        """Whether every set can be tested."""
        return self.has_comparisons and self.blocks.means.shape[1] < self.pooled.count - 1

    def p_values(self, members: Flags) -> Floats:
        if not self.has_comparisons:
            return np.full(len(members), np.nan)
        fits = fit_sets(self.pooled.scatter[None], members)
        found = self.comparisons.p_values(fits.contrasts[:, 0], members)
        return np.where(fits.rank[:, 0] < self.pooled.count - 2, found, np.nan)


class BlockTest(_OnBlocks):
    """Coefficients by a Wald test with jackknife covariances, and block risks by Kruskal–Wallis.

    These cost a fit for each block. So a set that the score test's means or slopes reject at a
    thousandth of `alpha` gets that p-value instead.
    """

    name = "block"

    def __init__(
        self, blocks: GroupedMoments, codes: Integers, inflation: float, alpha: float
    ) -> None:
        super().__init__(blocks, codes, inflation)
        self.decisive = _DECISIVE * alpha
        # Each block is judged by a fit that has not seen it: that of the rest of its environment,
        # or, where that is too small to fit, that of all other blocks.
        blocks = self.blocks
        means, scatters = self._without.means.copy(), self._without.scatters.copy()
        for span in self.spans:
            counts = blocks.counts[span]
            if len(counts) >= FEWEST_BLOCKS and counts.sum() - counts.max() >= 3 * means.shape[1]:
                rest = leave_one_out(blocks[span])
                means[span], scatters[span] = rest.means, rest.scatters
        self.judges = blocks_last(scatters)
        self.held_out = blocks_last(self._products(blocks, means)) * inflation**0.5
        self.products = self._products(self.environments, self.pooled.mean)
        ones = np.column_stack([self.environments.counts, self.products[:, 0, :-1]])
        self.grams = np.concatenate([ones[:, :, None], self.products[:, :, :-1]], axis=2)[None]
        offsets = blocks.means - self.pooled.mean
        self.risks = blocks.scatters / blocks.counts[:, None, None]
        self.risks += offsets[:, :, None] * offsets[:, None, :]

    def p_values(self, members: Flags) -> Floats:
        if not self._comparable:
            return np.full(len(members), np.nan)
        fits = fit_sets(self.pooled.scatter[None], members)
        contrasts, found = fits.contrasts[:, 0], np.ones(len(members))
        if self.has_comparisons:
            found = self.comparisons.linear_p_values(contrasts, members, self.decisive)
        open_sets = np.flatnonzero(~(found <= self.decisive))
        for start in range(0, len(open_sets), self.batch):
            some = open_sets[start : start + self.batch]
            found[some] = self._test(members[some], contrasts[some], fits.rss[some, 0])
        return np.where(fits.rank[:, 0] < self.pooled.count - 2, found, np.nan)

    def _test(self, members: Flags, contrasts: Floats, rss: Floats) -> Floats:
        totals = (self.products @ contrasts.T).transpose(2, 0, 1)
        held_out = score_each(fit_each(self.judges, members), members, self.held_out)
        wald = wald_p_values(members, totals, held_out, self.grams, self.sizes)
        wald[rss <= self.exact] = 1.0
        # Risks at the level of rounding error are ties.
        risks = np.maximum(quadratic_forms(contrasts, self.risks), self.exact / self.pooled.count)
        return bonferroni(np.column_stack([wald, self._kruskal_wallis(risks)]))

    @cached_property
    def _comparable(self) -> bool:
        """Whether there are blocks enough to show the noise, and rows enough to compare."""
        largest = self.sizes.argmax()
        if len(self.blocks) - self.sizes[largest] >= FEWEST_BLOCKS:
            return True
        rest = self.pooled.count - self.environments.counts[largest]
        return bool(self.sizes[largest] >= 2 * FEWEST_BLOCKS and rest >= _FEWEST_ROWS)

    def _products(self, groups: GroupedMoments, centres: Floats) -> Floats:
        """By group: sums of a one or a covariate, times each column less `centres`.

        The covariates are taken about the pooled mean.
        """
        means = np.column_stack([np.ones(len(groups)), (groups.means - self.pooled.mean)[:, :-1]])
        sums = (groups.means - centres) * groups.counts[:, None]
        products: Floats = means[:, :, None] * sums[:, None, :]
        products[:, 1:] += groups.scatters[:, :-1]
        return products

    def _kruskal_wallis(self, risks: Floats) -> Floats:
        count = len(self.blocks)
        ranks = midranks(risks) - (count + 1) / 2
        between = (np.add.reduceat(ranks, self.starts, axis=1) ** 2 / self.sizes).sum(axis=1)
        statistic = (count - 1) * between / np.maximum((ranks**2).sum(axis=1), 1.0)
        return np.asarray(special.chdtrc(len(self.sizes) - 1, statistic / self.inflation))
