"""The two tests for independent Gaussian noise. Both need only each environment's moments."""

import numpy as np
from scipy import special

from robustcast._utils.arrays import Flags, Floats, Integers
from robustcast.core.icp.invariance.base import (
    InvarianceTest,
    Sample,
    bonferroni,
    variance_p_values,
    welch_p_values,
)
from robustcast.core.icp.invariance.fits import fit_sets, leave_one_out
from robustcast.core.moments import GroupedMoments


class ChowTest(InvarianceTest):
    """Chow's exact test of whether the other environments' fit predicts each environment.

    Its numerator, D'V⁻¹D in the prediction errors D, equals RSS(all) − RSS(others).
    """

    name = "chow"

    def __init__(self, environments: GroupedMoments) -> None:
        super().__init__(environments)
        self.others = leave_one_out(environments)
        self.scatters = np.concatenate([self.pooled.scatter[None], self.others.scatters])

    def p_values(self, members: Flags) -> Floats:
        fits = fit_sets(self.scatters, members, coefficients=False)
        rss = np.maximum(fits.rss, self.exact)
        above = self.environments.counts - np.maximum(fits.rank[:, :1] - fits.rank[:, 1:], 0)
        below = self.others.counts - fits.rank[:, 1:] - 1
        statistic = np.maximum(rss[:, :1] / rss[:, 1:] - 1, 0) * below / above
        statistic[(above < 1) | (below < 1)] = np.nan
        smallest = smallest_f_tail(statistic, above, below)
        return np.asarray(np.minimum(smallest * len(self.environments), 1.0))


def smallest_f_tail(statistic: Floats, above: Integers, below: Integers) -> Floats:
    """The least upper tail of the F law in each row, leaving out NaN.

    Tails are most of the cost of ICP. The signed root of the deviance is within 1/√freedom of a
    tail's normal score, so only those that might be the least are computed.
    """
    total = above + below
    deviance = total * np.log((above * statistic + below) / total)
    deviance -= above * np.log(np.maximum(statistic, 1e-300))
    score = np.copysign(np.sqrt(np.abs(deviance)), statistic - 1)
    margin = 1 / np.sqrt(np.minimum(above, below))
    wanted = score + margin >= np.fmax.reduce(score - margin, axis=1, keepdims=True)
    tails = np.full(statistic.shape, np.nan)
    tails[wanted] = special.fdtrc(above[wanted], below[wanted], statistic[wanted])
    return np.asarray(np.fmin.reduce(tails, axis=1))


class ResidualTest(InvarianceTest):
    """Welch's t test and the F test on the pooled fit's residuals, each environment v. the rest."""

    name = "residual"

    def __init__(self, environments: GroupedMoments) -> None:
        super().__init__(environments)
        self.inside = environments[self.compared]
        self.outside = leave_one_out(environments)[self.compared]

    def p_values(self, members: Flags) -> Floats:
        fits = fit_sets(self.pooled.scatter[None], members)
        contrasts = fits.contrasts[:, 0]
        inside, outside = (self._sample(side, contrasts) for side in (self.inside, self.outside))
        both = np.hstack([welch_p_values(inside, outside), variance_p_values(inside, outside)])
        return np.where(fits.rank[:, 0] < self.pooled.count - 2, bonferroni(both), np.nan)

    def _sample(self, groups: GroupedMoments, contrasts: Floats) -> Sample:
        squares = np.einsum("ksi,si->sk", contrasts @ groups.scatters, contrasts)
        floor = self.exact * (groups.counts - 1) / self.pooled.count
        means = contrasts @ (groups.means - self.pooled.mean).T
        return Sample(groups.counts, means, np.maximum(squares, floor))
