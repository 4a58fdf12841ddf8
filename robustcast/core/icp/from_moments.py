"""ICP with no rows: from the moments of environments, or of blocks within them."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike

from robustcast._utils.errors import InputError
from robustcast.core.icp.invariance.blocks import BlockTest, ScoreTest
from robustcast.core.icp.invariance.fits import select_columns
from robustcast.core.icp.invariance.gaussian import ChowTest, ResidualTest
from robustcast.core.icp.result import ICPResult
from robustcast.core.icp.selection import most_listed, select_causes
from robustcast.core.icp.settings import MOMENT_TESTS, ICPSettings
from robustcast.core.icp.terms import Terms
from robustcast.core.moments import GroupedMoments, Moments


def icp_from_moments(
    blocks: GroupedMoments | Iterable[Moments],
    env: ArrayLike | None = None,
    *,
    terms: Terms | None = None,
    test: str = "auto",
    alpha: float = 0.05,
    gof: float | None = None,
    budget: int | None = None,
) -> ICPResult:
    """`env` labels each block's environment; without it each block is an environment.

    The target is the last column. Moments do not show the shape of the noise, so `auto` means the
    block test when `env` is given (the score test, for many variables), and otherwise Chow's.
    """
    settings = ICPSettings(alpha, test, gof, budget=budget)
    if test not in ("auto", *MOMENT_TESTS):
        raise InputError(f"Test {test!r} needs rows. On moments use: {', '.join(MOMENT_TESTS)}.")
    if not isinstance(blocks, GroupedMoments):
        blocks = GroupedMoments.stack(blocks)
    width = blocks.means.shape[1] - 1
    terms = Terms.each(range(width)) if terms is None else terms
    if len(terms.labels) != width:
        raise InputError(f"The moments have {width} covariates, but {len(terms.labels)} are named.")
    labels = np.arange(len(blocks)) if env is None else np.asarray(env)
    if labels.shape != (len(blocks),):
        raise InputError(f"Give one environment for each of the {len(blocks)} blocks.")
    filled = blocks.counts > 0
    codes = np.unique(labels[filled], return_inverse=True)[1]
    if not codes.any():
        raise InputError("ICP compares environments. Give rows from at least two.")
    blocks = select_columns(blocks[filled], terms.order)
    if test == "auto":
        test = "chow" if env is None else "block" if len(terms) <= most_listed("block") else "score"
    if test == "block":
        return select_causes(BlockTest(blocks, codes, 1.0, alpha), terms, settings)
    if test == "score":
        return select_causes(ScoreTest(blocks, codes, 1.0), terms, settings)
    merged = GroupedMoments.stack(blocks[codes == code].pooled() for code in range(codes.max() + 1))
    return select_causes((ChowTest if test == "chow" else ResidualTest)(merged), terms, settings)
