"""Invariance tests for a target of zeros and ones, under a logistic model."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from robustcast._utils.arrays import Flags, Floats, Integers
from robustcast.core.icp.invariance.base import (
    Estimates,
    InvarianceTest,
    Sample,
    bonferroni,
    variance_p_values,
)
from robustcast.core.icp.invariance.fits import fit_sets, leave_one_out
from robustcast.core.icp.invariance.wald import FEWEST_BLOCKS, wald_p_values
from robustcast.core.icp.rows import Rows, standardised

_MOST_STEPS = 40
# On standardised columns this is far too small to move a fit. It keeps one finite when the classes
# are separable or columns repeat.
_RIDGE = 1e-8


@dataclass(frozen=True)
class _Fit:
    """Arrays by set. The intercept is the first coefficient."""

    coefficients: Floats
    information: Floats
    chances: Floats
    likelihood: Floats


class _Design:
    def __init__(self, columns: Floats, target: Floats) -> None:
        self.columns, self.target = columns, target
        self.pairs = np.triu_indices(columns.shape[1])
        self.products = columns[:, self.pairs[0]] * columns[:, self.pairs[1]]

    def information(self, chances: Floats, span: slice = slice(None)) -> Floats:
        matrices = np.empty((len(chances), self.columns.shape[1], self.columns.shape[1]))
        sums = (chances[:, span] * (1 - chances[:, span])) @ self.products[span]
        matrices[:, self.pairs[0], self.pairs[1]] = matrices[:, self.pairs[1], self.pairs[0]] = sums
        return matrices

    def fit(self, members: Flags) -> _Fit:
        """Newton's method from zero, on all the sets at once."""
        used = np.column_stack([np.ones(len(members), dtype=np.bool_), members])
        mask, ridge = used[:, :, None] & used[:, None, :], _RIDGE * np.eye(used.shape[1])
        coefficients, last = np.zeros(used.shape), np.zeros(used.shape)
        best, signs = np.full(len(used), -np.inf), 2 * self.target - 1
        for _ in range(_MOST_STEPS):
            odds = np.exp(-np.clip(coefficients @ self.columns.T, -30, 30) * signs)
            likelihood = -np.log1p(odds).sum(axis=1)
            residuals = signs * odds / (1 + odds)
            chances = self.target - residuals
            information = self.information(chances) * mask + ridge
            gradient = (residuals @ self.columns) * used - _RIDGE * coefficients
            step = np.linalg.solve(information, gradient[:, :, None])[:, :, 0]
            overshot = likelihood < best - 1e-6
            if (gradient * step).sum(axis=1).max() < 1e-10 and not overshot.any():
                break
            # A step that lowered the likelihood is halved.
            step[overshot] = (last - coefficients)[overshot] / 2
            last[~overshot], best[~overshot] = coefficients[~overshot], likelihood[~overshot]
            coefficients = coefficients + step
        return _Fit(coefficients, information, chances, likelihood)


class _LogisticTest(InvarianceTest):
    def __init__(self, rows: Rows) -> None:
        super().__init__(rows.moments)
        self.rows, self.footprint = rows, 4 * len(rows.values)
        columns = np.column_stack([np.ones(len(rows.values)), standardised(rows.values[:, :-1])])
        self.design = _Design(columns, rows.values[:, -1].copy())

    def p_values(self, members: Flags) -> Floats:
        ranks = fit_sets(self.pooled.scatter[None], members, coefficients=False).rank[:, 0]
        found = self._compare(members, self.design.fit(members))
        return np.where(ranks < self.pooled.count - 2, found, np.nan)

    def estimates(self, members: Flags) -> Estimates:
        """Log odds ratios, with Wald errors."""
        fit = self.design.fit(members)
        variances, freedom = self._variances(fit, np.asarray(np.linalg.inv(fit.information)))
        scale = np.sqrt(self.pooled.scatter.diagonal()[:-1] / self.pooled.count)
        scale[scale == 0] = 1.0
        known = np.isfinite(fit_sets(self.pooled.scatter[None], members).inverse[:, 0])
        errors = np.where(known, np.sqrt(variances[:, 1:]) / scale, np.inf)
        return Estimates(fit.coefficients[:, 1:] / scale, errors, np.full(len(members), freedom))

    def _compare(self, members: Flags, fit: _Fit) -> Floats:
        raise NotImplementedError

    def _variances(self, fit: _Fit, inverse: Floats) -> tuple[Floats, float]:
        return np.einsum("sii->si", inverse), float(self.pooled.count)


class LikelihoodRatioTest(_LogisticTest):
    """One model for all rows, against one for an environment and another for the rest."""

    name = "likelihood-ratio"

    def _compare(self, members: Flags, fit: _Fit) -> Floats:
        scatters = np.concatenate(
            [self.environments.scatters, leave_one_out(self.environments).scatters]
        )
        sizes = fit_sets(scatters, members, coefficients=False).rank + 1
        pooled = fit_sets(self.pooled.scatter[None], members, coefficients=False).rank[:, 0] + 1
        p_values = []
        for code in self.compared:
            inside = np.zeros(self.pooled.count, dtype=np.bool_)
            inside[self.rows.spans[code]] = True
            apart = sum(
                _Design(self.design.columns[side], self.design.target[side]).fit(members).likelihood
                for side in (inside, ~inside)
            )
            own, rest = sizes[:, code], sizes[:, code + len(self.rows.spans)]
            p_value = special.chdtrc(
                own + rest - pooled, np.maximum(2 * (apart - fit.likelihood), 0)
            )
            p_value[own + rest == pooled] = 1.0
            # With few rows to a coefficient the chi-squared law rejects far too often.
            enough = (inside.sum() >= 10 * own) & ((~inside).sum() >= 10 * rest)
            p_values.append(np.where(enough, p_value, np.nan))
        return bonferroni(np.column_stack(p_values))


class SukhatmeFisherTest(_LogisticTest):
    """Fisher's combination of the t and F tests on the pooled fit's Pearson residuals."""

    name = "sukhatme-fisher"

    def _residuals(self, chances: Floats) -> Floats:
        return (self.design.target - chances) / np.sqrt(chances * (1 - chances))

    def _compare(self, members: Flags, fit: _Fit) -> Floats:
        residuals, count = self._residuals(fit.chances), self.pooled.count
        powers = np.stack([residuals, residuals**2])
        own = np.add.reduceat(powers, self.rows.starts, axis=2)
        rest = own.sum(axis=2, keepdims=True) - own
        inside, outside = (
            Sample(counts, sums / counts, squares - sums**2 / counts)
            for counts, (sums, squares) in (
                (self.rows.counts, own),
                (count - self.rows.counts, rest),
            )
        )
        variance = (inside.squares + outside.squares) / (count - 2)
        error = np.sqrt(variance * count / (inside.count * outside.count))
        location = 2 * special.stdtr(count - 2, -np.abs(inside.mean - outside.mean) / error)
        fisher = special.chdtrc(4, -2 * np.log(location * variance_p_values(inside, outside)))
        return np.asarray(np.minimum(np.fmin.reduce(fisher, axis=1) * len(self.rows.spans), 1.0))


class RawSukhatmeFisherTest(SukhatmeFisherTest):
    """The same on target minus chance, whose variance moves with the covariates' distribution."""

    name = "sukhatme-fisher-raw"

    def _residuals(self, chances: Floats) -> Floats:
        return self.design.target - chances


class LogisticBlockTest(_LogisticTest):
    """A score test with covariances from blocks of rows, which may be dependent within a block."""

    name = "logistic-block"

    def __init__(self, rows: Rows, sizes: Integers, codes: Integers, inflation: float) -> None:
        super().__init__(rows)
        self.edges, self.codes, self.inflation = np.cumsum(sizes)[:-1], codes, inflation

    def _compare(self, members: Flags, fit: _Fit) -> Floats:
        scores, sizes = self._scores(fit), np.bincount(self.codes)
        totals = np.add.reduceat(scores, np.cumsum(sizes) - sizes, axis=1)
        means = totals / sizes[:, None]
        spread = np.where(sizes >= FEWEST_BLOCKS, sizes / (sizes - 1), 0.0)[self.codes, None]
        held_out = np.where(spread > 0, (scores - means[:, self.codes]) * spread, scores)
        grams = np.stack(
            [self.design.information(fit.chances, span) for span in self.rows.spans], 1
        )
        return wald_p_values(members, totals, held_out.mT * self.inflation**0.5, grams, sizes)

    def _variances(self, fit: _Fit, inverse: Floats) -> tuple[Floats, float]:
        count = len(self.codes)
        spread = ((self._scores(fit) @ inverse) ** 2).sum(axis=1)
        return spread * self.inflation * count / (count - 1), count - 1.0

    def _scores(self, fit: _Fit) -> Floats:
        residuals = np.split(self.design.target - fit.chances, self.edges, axis=1)
        columns = np.split(self.design.columns, self.edges)
        return np.stack([r @ x for r, x in zip(residuals, columns, strict=True)], axis=1)
