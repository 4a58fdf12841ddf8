"""Choosing gamma for a quantile of the risk on held-out anchor levels."""

from collections.abc import Iterator
from copy import deepcopy
from functools import reduce
from itertools import accumulate
from numbers import Integral
from operator import add
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from robustcast._utils.arrays import Floats, Integers
from robustcast._utils.errors import InputError
from robustcast.core.anchor import ROUNDING, checked_gammas, gamma_for_quantile
from robustcast.core.anchor.summary import AnchorRows, AnchorSummary, Penalty
from robustcast.estimators.base import level_risks, shifted_risk
from robustcast.estimators.inputs.anchors import AnchorCoder
from robustcast.estimators.linear import LinearAnchorEstimator

GAMMAS = (0.0, 0.1, 0.25, 0.5, 0.75, 1.0, 1.5, 2.0, 3.0, 5.0, 7.5, 10.0, 20.0, 50.0, 100.0)
FOLDS = ("blocked", "forward", "environment")


class AnchorRegressionCV(LinearAnchorEstimator):
    """`AnchorRegression` at the gamma with the lowest held-out `quantile` of risk per level.

    Folds hold out whole anchor levels. "blocked" cuts the levels, in order, into `n_folds` runs
    and trains on the other runs; "forward" trains only on earlier runs; "environment" leaves out
    one level at a time. Of several label anchors, the first two kinds cut the one with most levels
    and "environment" the one with fewest. With numeric anchors alone, runs of rows are held out
    and scored by the worst-case risk that corresponds to the quantile.

    Fitting sets `gamma_`, `coef_` and `intercept_`; `gammas_` and `risks_` are the curve, and
    `level_risks_` (held-out levels by gammas) gives it for any other quantile.
    """

    def __init__(
        self,
        gammas: ArrayLike = GAMMAS,
        quantile: float = 0.9,
        folds: Literal["blocked", "forward", "environment"] = "blocked",
        n_folds: int = 5,
        alpha: float = 0.0,
        l1_ratio: float = 1.0,
    ) -> None:
        self.gammas = gammas
        self.quantile = quantile
        self.folds = folds
        self.n_folds = n_folds
        self.alpha = alpha
        self.l1_ratio = l1_ratio

    def fit(self, X: Any, y: Any, anchor: Any = None, sample_weight: Any = None) -> Self:
        """Score every gamma, then fit the best to all rows. Ties go to the gamma nearest 1."""
        gammas, strength = checked_gammas(self.gammas), gamma_for_quantile(self.quantile)
        if self.folds not in FOLDS:
            raise InputError(f"folds must be one of {', '.join(FOLDS)}; got {self.folds!r}.")
        if not isinstance(self.n_folds, Integral) or self.n_folds < 2:
            raise InputError(f"n_folds must be a whole number, 2 or more; got {self.n_folds!r}.")
        penalty, coder = Penalty(self.alpha, self.l1_ratio), AnchorCoder()
        rows = self._training_rows(X, y, anchor, sample_weight, coder, anchored=True)

        scores = []
        for training, held_out in _splits(rows, self._members(rows), self.folds == "forward"):
            test = rows[held_out]
            residuals = test.target[:, None] - training.path(gammas, penalty).predict(test.inputs)
            scores.append(
                level_risks(test, residuals)
                if coder.levels
                else shifted_risk(test, residuals, strength)
            )
        self.gammas_, self.level_risks_ = gammas, np.vstack(scores)
        self.risks_: Floats = (
            np.quantile(self.level_risks_, self.quantile, axis=0)
            if coder.levels
            else self.level_risks_.mean(axis=0)
        )
        rounding = 1e-9 * self.risks_.min() + ROUNDING**2 * np.mean(rows.target**2)
        tied = gammas[self.risks_ <= self.risks_.min() + rounding]
        self.gamma_ = float(tied[np.abs(tied - 1).argmin()])
        self._solve(deepcopy(rows) if rows.wide else rows.summary(), self.gamma_)
        return self

    def _members(self, rows: AnchorRows) -> list[Integers]:
        """The rows of each fold."""
        labels = [np.unique(codes, return_inverse=True)[1] for codes in rows.anchors.codes.T]
        labels = sorted((level for level in labels if level.any()), key=np.max)
        if self.folds == "environment":
            if not labels:
                raise InputError('folds="environment" needs a label anchor with several levels.')
            fold = labels[0]
        else:
            level = labels[-1] if labels else np.arange(len(rows))
            n_levels = level.max() + 1
            if n_levels < 2:
                raise InputError("Cross-validation cannot split 1 sample. Give more rows.")
            fold = level * min(self.n_folds, n_levels) // n_levels
        return np.split(np.argsort(fold, kind="stable"), np.cumsum(np.bincount(fold))[:-1])


def _splits(
    rows: AnchorRows, folds: list[Integers], forward: bool
) -> Iterator[tuple[AnchorRows | AnchorSummary, Integers]]:
    """What to train on, with the rows to score."""
    if rows.wide:
        for position in range(forward, len(folds)):
            others = folds[:position] + ([] if forward else folds[position + 1 :])
            yield rows[np.concatenate(others)], folds[position]
        return
    parts = [rows[members].summary() for members in folds]
    if forward:
        yield from zip(accumulate(parts[:-1]), folds[1:], strict=True)
    else:
        yield from zip(_all_but_one(parts, []), folds, strict=True)


def _all_but_one(
    parts: list[AnchorSummary], outside: list[AnchorSummary]
) -> Iterator[AnchorSummary]:
    """The sum without each part in turn. Halving takes k log k merges, and subtracts nothing."""
    if len(parts) == 1:
        yield outside[0]
        return
    left, right = parts[: len(parts) // 2], parts[len(parts) // 2 :]
    yield from _all_but_one(left, [reduce(add, right + outside)])
    yield from _all_but_one(right, [reduce(add, left + outside)])
