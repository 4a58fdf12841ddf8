"""Wald's test that each environment has the others' coefficients, with covariances from blocks."""

import numpy as np
from scipy import special

from robustcast._utils.arrays import Flags, Floats, Integers
from robustcast.core.icp.invariance.base import bonferroni
from robustcast.core.icp.invariance.fits import ALIASED

# With fewer blocks than this, an environment has no fit of its own to judge them by.
FEWEST_BLOCKS = 3
# An environment's covariance leans on the one that all environments imply, as on this many blocks.
# From a few blocks alone it is too often far too small, and the true causes are then rejected.
_BORROWED_BLOCKS = 20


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
    grams = grams.reshape(-1, *grams.shape[-3:])
    whitening = _inverse_root(grams.sum(axis=1) * used[:, :, None] * used[:, None, :])
    totals = np.add.reduceat(scores, np.cumsum(sizes) - sizes, axis=1) @ whitening
    freedoms = sizes - (sizes >= FEWEST_BLOCKS)
    shares, spreads = (
        whitening.mT[:, None] @ matrices @ whitening[:, None]
        for matrices in (grams, _covariances(held_out, grams, sizes, freedoms))
    )
    spread, freedom = spreads.sum(axis=1), int(freedoms.sum())
    p_values = []
    for environment in range(1 if len(sizes) == 2 else len(sizes)):
        share, own = shares[:, environment], spreads[:, environment]
        rest = np.eye(used.shape[1]) - share
        sides = np.array([freedoms[environment], freedom - freedoms[environment]])
        parts = rest @ own @ rest, share @ (spread - own) @ share
        p_values.append(
            _hotelling(totals[:, environment], parts, sides + _BORROWED_BLOCKS, freedom)
        )
    return bonferroni(np.column_stack(p_values))


def _covariances(held_out: Floats, grams: Floats, sizes: Integers, freedoms: Integers) -> Floats:
    """Of each environment's summed scores: its jackknife, drawn towards what invariance implies.

    Under invariance the noise is alike everywhere. So the covariance is the information, scaled by
    a long-run variance for the level and one for each slope, and those come from all the blocks.
    """
    held_out = held_out * np.repeat(np.sqrt(freedoms / sizes), sizes)[:, None]
    parts = np.split(held_out, np.cumsum(sizes)[:-1], axis=1)
    own = np.stack([part.mT @ part for part in parts], axis=1)

    means = grams[:, :, 0] / grams[:, :, 0, :1]
    levels = grams[:, :, 0, :, None] * means[:, :, None, :]
    within = grams - levels
    of_level = own[:, :, 0, 0].sum(axis=1) / grams[:, :, 0, 0].sum(axis=1)
    centred = held_out - held_out[:, :, :1] * np.repeat(means, sizes, axis=1)
    varying = np.einsum("skii->si", within)
    varying[varying <= ALIASED * np.einsum("skii->si", grams)] = np.inf
    of_slopes = np.sqrt(np.einsum("sbi,sbi->si", centred, centred) / varying)
    implied = within * (of_slopes[:, :, None] * of_slopes[:, None, :])[:, None]
    implied += levels * of_level[:, None, None, None]

    trust = (freedoms / (freedoms + _BORROWED_BLOCKS))[:, None, None]
    return np.asarray(trust * own + (1 - trust) * implied)


def _inverse_root(matrices: Floats) -> Floats:
    """W with W'MW the identity on the directions in which M varies, and zero on the others."""
    diagonal = np.einsum("sii->si", matrices)
    scale = np.where(diagonal > 0, 1 / np.sqrt(diagonal), 0.0)
    values, vectors = np.linalg.eigh(matrices * scale[:, :, None] * scale[:, None, :])
    roots = np.where(values > ALIASED, 1 / np.sqrt(values), 0.0)
    return np.asarray(scale[:, :, None] * vectors * roots[:, None, :])


def _hotelling(gaps: Floats, parts: tuple[Floats, Floats], freedoms: Integers, most: int) -> Floats:
    """Hotelling's law with Krishnamoorthy and Yu's freedom for a sum of two covariances.

    What the parts borrow is not new, so the F law's lower freedom is at most that of all blocks.
    """
    values, vectors = np.linalg.eigh(parts[0] + parts[1])
    varies = values > 1e-9 * values[:, -1:]
    whitening = vectors * np.where(varies, 1 / np.sqrt(values), 0.0)[:, None, :]
    rank = varies.sum(axis=1)
    statistic = ((gaps[:, None, :] @ whitening) ** 2).sum(axis=(1, 2))
    noise = np.zeros(len(gaps))
    for part, part_freedom in zip(parts, freedoms, strict=True):
        share = whitening.mT @ part @ whitening
        noise += ((share**2).sum(axis=(1, 2)) + np.einsum("sii->s", share) ** 2) / part_freedom
    freedom = np.minimum(rank * (rank + 1) / noise, most + rank - 1)
    below = np.where(freedom >= rank, freedom - rank + 1, np.nan)
    return np.asarray(special.fdtrc(rank, below, statistic * below / (freedom * rank)))
