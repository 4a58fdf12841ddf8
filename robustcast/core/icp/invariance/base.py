"""What every invariance test offers, and the arithmetic that several share."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from robustcast._utils.arrays import Flags, Floats, Integers, kernel
from robustcast.core.icp.invariance.fits import ALIASED, fit_sets
from robustcast.core.moments import GroupedMoments


@dataclass(frozen=True)
class Estimates:
    """Pooled coefficients and standard errors (sets by columns), and each set's freedom."""

    coefficients: Floats
    errors: Floats
    freedom: Floats


class InvarianceTest:
    """Tests sets of columns, each given as a row of flags. The target is the last column."""

    name: str

    def __init__(self, environments: GroupedMoments) -> None:
        self.environments = environments
        self.pooled = environments.pooled()
        # A sum of squared residuals below this is rounding error: the fit is exact.
        self.exact = ALIASED * self.pooled.scatter[-1, -1]
        # About how many numbers one set takes while it is tested.
        self.footprint = environments.means.size

    def p_values(self, members: Flags) -> Floats:
        """One for each set; NaN where the data are too few to test it."""
        raise NotImplementedError

    def estimates(self, members: Flags) -> Estimates:
        fits = fit_sets(self.pooled.scatter[None], members)
        freedom = np.where(fits.rank < self.pooled.count - 1, self.pooled.count - 1 - fits.rank, 0)
        errors = np.sqrt(fits.inverse[:, 0] * np.maximum(fits.rss, self.exact) / freedom)
        return Estimates(fits.coefficients[:, 0], errors, freedom[:, 0].astype(np.float64))

    @property
    def compared(self) -> Integers:
        """The environments to set against the rest. With two, the second would repeat the first."""
        count = len(self.environments)
        return np.arange(1 if count == 2 else count)


def bonferroni(p_values: Floats) -> Floats:
    """Combine along the last axis, leaving out comparisons that could not be made (NaN)."""
    made = (~np.isnan(p_values)).sum(axis=-1)
    combined: Floats = np.minimum(np.fmin.reduce(p_values, axis=-1) * made, 1.0)
    return combined


@dataclass(frozen=True)
class Sample:
    """The size, mean and sum of squared deviations of residuals: sets by environments."""

    count: Integers
    mean: Floats
    squares: Floats

    @property
    def variance(self) -> Floats:
        """NaN for fewer than five rows, on which Welch's test rejects too often."""
        return self.squares / np.where(self.count >= 5, self.count - 1, np.nan)


def welch_p_values(inside: Sample, outside: Sample) -> Floats:
    first, second = inside.variance / inside.count, outside.variance / outside.count
    freedom = (first + second) ** 2 / (
        first**2 / (inside.count - 1) + second**2 / (outside.count - 1)
    )
    statistic = np.abs(inside.mean - outside.mean) / np.sqrt(first + second)
    return np.asarray(2 * special.stdtr(freedom, -statistic))


def variance_p_values(inside: Sample, outside: Sample) -> Floats:
    """The two-sided F test. The smaller tail is computed directly, so that it keeps its digits."""
    ratio = inside.variance / outside.variance
    larger = ratio > 1
    above, below = (
        np.where(larger, inside.count, outside.count) - 1,
        np.where(larger, outside.count, inside.count) - 1,
    )
    tail = special.fdtrc(above, below, np.where(larger, ratio, 1 / ratio))
    return np.asarray(2 * np.minimum(tail, 1 - tail))


def midranks(values: Floats) -> Floats:
    """Ranks from 1 along each row; equal values share the mean of theirs."""
    ranks = np.empty(values.shape)
    _rank(np.ascontiguousarray(values), np.ascontiguousarray(np.argsort(values, axis=1)), ranks)
    return ranks


@kernel
def _rank(values: Floats, order: Integers, ranks: Floats) -> None:
    count = values.shape[1]
    for row in range(len(values)):
        first = 0
        for end in range(1, count + 1):
            if end == count or values[row, order[row, end]] != values[row, order[row, first]]:
                for place in range(first, end):
                    ranks[row, order[row, place]] = (first + end + 1) / 2
                first = end
