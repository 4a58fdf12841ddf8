"""Compare the pooled fit's residuals between each environment and the rest, one figure at a time.

The figures are the residuals' mean, their slope on each column of the set, and their mean square.
Each difference gets a t test with a variance from blocks. All are simple functions of a set's
contrast c, the weights that turn a row into its residual: the first two are a'c with variance c'Vc.
So they cost little, and can be bounded over many sets at once.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from robustcast._utils.arrays import Flags, Floats, Integers
from robustcast.core.icp.invariance.fits import ALIASED
from robustcast.core.moments import GroupedMoments, Moments

# Each side of a comparison needs about three blocks that carry its information.
_FEWEST_BLOCKS = 2.5
_MOST_ENTRIES = 30_000_000


def fits_in_memory(blocks: int, environments: int, width: int) -> bool:
    """`width` counts the columns and the target."""
    return (blocks + environments * width) * width**2 <= _MOST_ENTRIES


def squared_score(squares: Floats, variances: Floats, freedom: Floats) -> Floats:
    """The square of a t statistic's normal score, or slightly less (Wallace, 1959)."""
    return np.asarray((freedom - 0.5) * np.log1p(squares / (variances * freedom)))


@dataclass(frozen=True)
class _Weights:
    """By comparison: a difference's variance is own·(its blocks' squares) + every·(all blocks')."""

    environment: Integers
    row: Integers
    """0 for the mean, or 1 plus the column of a slope. The means come first."""
    own: Floats
    every: Floats
    freedom: Floats


class Comparisons:
    """`blocks` are in order of environment, and `sizes` counts each environment's.

    Variances are multiplied by `inflation`, and the mean's by its square.
    """

    def __init__(
        self,
        blocks: GroupedMoments,
        sizes: Integers,
        environments: GroupedMoments,
        pooled: Moments,
        inflation: float,
    ) -> None:
        self.counts, self.sizes, self.starts = blocks.counts, sizes, np.cumsum(sizes) - sizes
        self.rows, self.inflation = environments.counts, inflation
        self.exact = ALIASED * pooled.scatter[-1, -1] / pooled.count
        # By block and row: the sums of a one, or of a column, times each column. All are centred
        # within their environment.
        gaps = blocks.means - np.repeat(environments.means, sizes, axis=0)
        sums = np.concatenate([np.zeros_like(gaps[:, None]), blocks.scatters[:, :-1]], axis=1)
        factors = np.column_stack([np.ones(len(gaps)), gaps[:, :-1]]) * self.counts[:, None]
        sums += factors[:, :, None] * gaps[:, None, :]
        information = np.column_stack([self.counts, np.einsum("bii->bi", sums[:, 1:, :-1])])
        held = self._by_environment(information)
        held[:, 1:] *= held[:, 1:] > ALIASED * pooled.scatter.diagonal()[:-1]
        self.leverage = _ratio(information, np.repeat(held, sizes, axis=0))
        weights = _weigh(held, self._by_environment(self.leverage**2))
        self.row, self.freedom = weights.row, weights.freedom

        totals = self._by_environment(sums)
        influence = sums - self.leverage[:, :, None] * np.repeat(totals, sizes, axis=0)
        self.stretch = _ratio(1.0, (1 - self.leverage) * (self.leverage < 1 - 1e-9))
        influence = (influence * np.sqrt(self.stretch)[:, :, None]).transpose(1, 0, 2)
        spreads = np.stack([part.mT @ part for part in np.split(influence, self.starts[1:], 1)])
        totals[:, 0] = (environments.means - pooled.mean) * self.rows[:, None]
        at = weights.environment, weights.row
        inside, outside = held[at], held.sum(axis=0)[self.row] - held[at]
        self.differences = totals[at] / inside[:, None]
        self.differences -= (totals.sum(axis=0)[self.row] - totals[at]) / outside[:, None]
        self.variances = spreads[at] * weights.own[:, None, None]
        self.variances += spreads.sum(axis=0)[self.row] * weights.every[:, None, None]
        self.variances *= np.where(self.row, inflation, inflation**2)[:, None, None]
        self.floors = self.exact * (1 / inside + 1 / outside)

        means = self.row == 0
        self.risk_weights = _Weights(*(values[means] for values in vars(weights).values()))
        offsets = blocks.means - pooled.mean
        self.scatters = blocks.scatters + (
            (offsets * self.counts[:, None])[:, :, None] * offsets[:, None, :]
        )

    @property
    def is_usable(self) -> bool:
        """Whether any environment has blocks enough to be compared."""
        return bool(len(self.risk_weights.row))

    def linear(self, contrasts: Floats, which: slice = slice(None)) -> tuple[Floats, Floats]:
        """The differences in means and slopes, and their variances: sets by comparisons."""
        variances = np.maximum(quadratic_forms(contrasts, self.variances[which]), 0)
        return contrasts @ self.differences[which].T, variances + self.floors[which]

    def risks(self, squares: Floats) -> tuple[Floats, Floats, Floats]:
        """From each block's sum of squared residuals: the differences in risk and their variances.

        The third result is each block's deviation from its environment's risk.
        """
        compared = self.risk_weights.environment
        totals = np.add.reduceat(squares, self.starts, axis=1)
        rest = (totals.sum(axis=1, keepdims=True) - totals) / (self.rows.sum() - self.rows)
        deviations = squares - self.leverage[:, 0] * np.repeat(totals, self.sizes, axis=1)
        spreads = np.add.reduceat(deviations**2 * self.stretch[:, 0], self.starts, axis=1)
        variances = spreads[:, compared] * self.risk_weights.own
        variances += spreads.sum(axis=1, keepdims=True) * self.risk_weights.every
        differences = (totals / self.rows - rest)[:, compared]
        return differences, variances * self.inflation + self.exact**2, deviations

    def linear_p_values(self, contrasts: Floats, members: Flags, enough: float = 0.0) -> Floats:
        """The p-value of each set's means and slopes, after Bonferroni's correction.

        Slopes are not compared where the means already give less than `enough`.
        """

        def scores(sets: Flags | slice, which: slice) -> Floats:
            differences, variances = self.linear(contrasts[sets], which)
            return squared_score(differences**2, variances, self.freedom[which])

        count, (of_means, of_slopes) = len(self.risk_weights.row), self.multiples(members)
        found = of_means * _tail(scores(slice(None), slice(count)))
        rest = found >= enough
        slopes = scores(rest, slice(count, None)) * self.applies(members[rest])[:, count:]
        found[rest] = np.minimum(found[rest], of_slopes[rest] * _tail(slopes))
        return found

    def p_values(self, contrasts: Floats, members: Flags) -> Floats:
        """As `linear_p_values`, with the risks too."""
        differences, variances, _ = self.risks(quadratic_forms(contrasts, self.scatters))
        scores = squared_score(differences**2, variances, self.risk_weights.freedom)
        of_risks = self.multiples(members)[0] * _tail(scores)
        return np.minimum(np.minimum(self.linear_p_values(contrasts, members), of_risks), 1.0)

    def applies(self, members: Flags) -> Flags:
        """Sets by linear comparisons. A slope is compared only if its column is in the set."""
        return np.column_stack([np.ones(len(members), dtype=np.bool_), members])[:, self.row]

    def multiples(self, members: Flags) -> tuple[int, Floats]:
        """Bonferroni's factor for a mean or a risk, and each set's for a slope.

        The three families get a third of the level each.
        """
        return 3 * len(self.risk_weights.row), 3 * np.maximum(members @ self._slopes_of_columns, 1)

    @cached_property
    def _slopes_of_columns(self) -> Floats:
        return np.bincount(self.row, minlength=self.leverage.shape[1])[1:].astype(np.float64)

    def _by_environment(self, values: Floats) -> Floats:
        return np.add.reduceat(values, self.starts, axis=0)


def quadratic_forms(contrasts: Floats, matrices: Floats) -> Floats:
    """c'Mc for each row c and each M: sets by matrices."""
    width = contrasts.shape[1]
    if len(matrices) < width:
        return np.asarray(np.vecdot(contrasts @ matrices, contrasts).T)
    outer = np.einsum("si,sj->sij", contrasts, contrasts).reshape(-1, width**2)
    return np.asarray(outer @ matrices.reshape(-1, width**2).T)


def _weigh(held: Floats, concentration: Floats) -> _Weights:
    """`held` is each environment's information, and `concentration` one over its effective blocks.

    A side's variance is half from its own blocks and half from all, as the noise is alike under
    invariance. Its own alone is too often far too small, and the pooled one misses its outliers.
    """
    freedom = np.maximum(_ratio(1.0, concentration) - 1, 0)
    shown = held * (freedom > 1e-9)
    outside, shown_outside, freedom_outside = (
        values.sum(axis=0) - values for values in (held, shown, freedom)
    )
    enough = np.minimum(freedom, freedom_outside) >= _FEWEST_BLOCKS - 1
    # With two environments, the second comparison would repeat the first.
    enough[1:] &= len(held) > 2
    at = np.nonzero(enough.T)[::-1]
    pooled = (1 / held[at] + 1 / outside[at]) / (2 * shown.sum(axis=0)[at[1]])
    own = pooled + 1 / (2 * held[at] ** 2)
    rest = pooled + 1 / (2 * outside[at] * shown_outside[at])
    # Satterthwaite's freedom, from each side's share of the variance.
    first, second = own * held[at], rest * shown_outside[at]
    spread = first**2 / freedom[at] + second**2 / freedom_outside[at]
    return _Weights(at[0], at[1], own - rest, rest, (first + second) ** 2 / spread)


def _ratio(above: Floats | float, below: Floats) -> Floats:
    """Zero where `below` is."""
    return np.divide(above, below, out=np.zeros_like(below), where=below > 0)


def _tail(squared_scores: Floats) -> Floats:
    """The two-sided normal tail of each row's largest."""
    return np.asarray(2 * special.ndtr(-np.sqrt(squared_scores.max(axis=1, initial=0.0))))
