"""The block test: for noise that is dependent in time, heavy-tailed, or both.

Rows may depend on each other within a block; blocks are taken to be independent. Coefficients are
compared by a Wald test with delete-one-block jackknife covariances, and block risks by
Kruskal–Wallis.
"""

import numpy as np
from scipy import special

from robustcast.core.arrays import Flags, Floats, Integers
from robustcast.core.icp.base import Estimates, InvarianceTest, bonferroni, midranks
from robustcast.core.icp.fits import ALIASED, fit_sets, leave_one_out
from robustcast.core.moments import GroupedMoments

# With fewer blocks than this, an environment's own spread cannot be estimated.
FEWEST_BLOCKS = 3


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
        self.footprint = 4 * self.blocks.means.size
        self.without = leave_one_out(self.blocks)
        self.grams = self._grams(self.environments)
        # Each block is judged by a fit that has not seen it: that of the rest of its environment,
        # or, where that is too small to fit, that of all other blocks.
        judges = list(self.without)
        for part, (start, size) in zip(own, self._spans(), strict=True):
            spare = part.counts.sum() - part.counts.max()
            if size >= FEWEST_BLOCKS and spare >= 3 * blocks.means.shape[1]:
                judges[start : start + size] = leave_one_out(part)
        self.judges = GroupedMoments.stack(judges)

    def p_values(self, members: Flags) -> Floats:
        pooled = fit_sets(self.pooled.scatter[None], members)
        scores = self._scores(pooled.contrasts, self.pooled.mean[None])
        squares = np.einsum("sbi,si->sb", scores[:, :, 1:], pooled.contrasts[:, 0])
        # Risks at the level of rounding error are ties.
        risks = np.maximum(squares / self.blocks.counts, self.exact / self.pooled.count)
        held_out = self._scores(
            fit_sets(self.judges.scatters, members).contrasts, self.judges.means
        )
        wald = wald_p_values(
            members,
            scores[:, :, :-1],
            held_out[:, :, :-1] * self.inflation**0.5,
            self.grams,
            self.sizes,
        )
        wald[pooled.rss[:, 0] <= self.exact] = 1.0
        combined = bonferroni(np.column_stack([wald, self._kruskal_wallis(risks)]))
        enough = pooled.rank[:, 0] < self.pooled.count - 2
        if np.count_nonzero(self.sizes >= FEWEST_BLOCKS) < 2:
            enough &= (len(self.blocks) - self.sizes.max()) >= FEWEST_BLOCKS
        return np.where(enough, combined, np.nan)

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


def wald_p_values(
    members: Flags, scores: Floats, held_out: Floats, grams: Floats, sizes: Integers
) -> Floats:
    """Compare each environment's coefficients with the rest's, and combine by Bonferroni.

    `scores` (sets, blocks in order of environment, intercept and columns) are the pooled fit's,
    `held_out` the same for fits that left the block out, and `grams` (environments, or sets by
    environments) the information. The statistic is built on an environment's summed scores, which
    are (G_e⁻¹ + G_rest⁻¹)⁻¹ (b_e − b_rest): that is Wald's test, and it still exists when a column
    is constant in an environment.
    """
    used = np.column_stack([np.ones(len(members), dtype=np.bool_), members])
    grams = np.broadcast_to(grams, (len(members), *grams.shape[-3:]))
    whitening = _inverse_root(grams.sum(axis=1) * used[:, :, None] * used[:, None, :])
    shares = whitening.mT[:, None] @ grams @ whitening[:, None]
    starts = np.cumsum(sizes) - sizes
    totals = np.add.reduceat(scores, starts, axis=1) @ whitening
    jackknife = np.where(sizes >= FEWEST_BLOCKS, (sizes - 1) / sizes, 1.0)
    parts = np.split(held_out @ whitening, starts[1:], axis=1)
    spreads = np.stack([part.mT @ part for part in parts], axis=1) * jackknife[:, None, None]
    spread = spreads.sum(axis=1)
    p_values = np.full((len(members), len(sizes)), np.nan)
    for environment in range(1 if len(sizes) == 2 else len(sizes)):
        others = np.arange(len(sizes)) != environment
        blocks = np.array([sizes[environment], sizes[others].sum()])
        if blocks.min() < FEWEST_BLOCKS:
            continue
        share = shares[:, environment]
        rest = np.eye(used.shape[1]) - share
        p_values[:, environment] = _hotelling(
            totals[:, environment],
            (
                rest @ spreads[:, environment] @ rest,
                share @ (spread - spreads[:, environment]) @ share,
            ),
            blocks - [1, np.count_nonzero(sizes[others] >= FEWEST_BLOCKS)],
        )
    return bonferroni(p_values)


def _inverse_root(matrices: Floats) -> Floats:
    """W with W'MW the identity on the directions in which M varies, and zero on the others."""
    diagonal = np.einsum("sii->si", matrices)
    scale = np.where(diagonal > 0, 1 / np.sqrt(diagonal), 0.0)
    values, vectors = np.linalg.eigh(matrices * scale[:, :, None] * scale[:, None, :])
    roots = np.where(values > ALIASED, 1 / np.sqrt(values), 0.0)
    return np.asarray(scale[:, :, None] * vectors * roots[:, None, :])


def _hotelling(gaps: Floats, parts: tuple[Floats, Floats], freedoms: Integers) -> Floats:
    """Hotelling's law with Krishnamoorthy and Yu's freedom for a sum of two covariances."""
    values, vectors = np.linalg.eigh(parts[0] + parts[1])
    varies = values > 1e-9 * values[:, -1:]
    whitening = vectors * np.where(varies, 1 / np.sqrt(values), 0.0)[:, None, :]
    rank = varies.sum(axis=1)
    statistic = ((gaps[:, None, :] @ whitening) ** 2).sum(axis=(1, 2))
    noise = np.zeros(len(gaps))
    for part, part_freedom in zip(parts, freedoms, strict=True):
        share = whitening.mT @ part @ whitening
        noise += ((share**2).sum(axis=(1, 2)) + np.einsum("sii->s", share) ** 2) / part_freedom
    freedom = rank * (rank + 1) / noise
    below = np.where(freedom >= rank, freedom - rank + 1, np.nan)
    return np.asarray(special.fdtrc(rank, below, statistic * below / (freedom * rank)))
