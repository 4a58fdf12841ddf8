"""Linear anchor regression for scikit-learn."""

import warnings
from copy import deepcopy
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from robustcast._utils.arrays import Floats
from robustcast._utils.errors import InputError
from robustcast._utils.partitions import fold_partitions, is_dask_frame
from robustcast.core.anchor import AnchorPath, checked_gammas
from robustcast.core.anchor.summary import AnchorRows, AnchorSummary, Penalty
from robustcast.estimators.base import NO_ANCHOR, AnchorEstimator, check_anchor_varies
from robustcast.estimators.inputs.anchors import AnchorCoder

if TYPE_CHECKING:
    from robustcast.estimators.summaries import Summary

_Part = tuple[AnchorCoder, AnchorSummary]


class LinearAnchorEstimator(AnchorEstimator):
    """A linear fit that keeps enough of its data to give the fit at any other gamma."""

    alpha: float
    l1_ratio: float
    coef_: Floats
    intercept_: float
    _seen: AnchorRows | AnchorSummary

    def path(self, gammas: ArrayLike) -> AnchorPath:
        """The fits to the same data at these gammas, without reading it again."""
        check_is_fitted(self)
        return self._seen.path(checked_gammas(gammas), Penalty(self.alpha, self.l1_ratio))

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "coef_")

    def _solve(self, seen: AnchorRows | AnchorSummary, gamma: float) -> None:
        fit = seen.path(checked_gammas([gamma]), Penalty(self.alpha, self.l1_ratio))[0]
        self._seen, self.coef_, self.intercept_ = seen, fit.coef, fit.intercept

    def _predict(self, inputs: Floats) -> Floats:
        return inputs @ self.coef_ + self.intercept_


class AnchorRegression(LinearAnchorEstimator):
    """Linear regression that guards against shifts like those between the anchor's levels.

    With r = y - intercept - X b, and P the projection on the centred anchors, it minimises

        (|r - Pr|² + gamma |Pr|²) / (2 n) + alpha (l1_ratio |b|_1 + (1 - l1_ratio) |b|² / 2)

    (Rothenhäusler, Meinshausen, Bühlmann and Peters, 2021). Gamma scales the squared term itself:
    0 adjusts for the anchor, 1 is least squares and infinity is two-stage least squares. The
    intercept makes the mean residual zero. Columns are not standardised.

    Fitting sets `coef_` and `intercept_`, and `feature_names_in_` if X is a data frame.
    """

    __metadata_request__partial_fit = {"anchor": True}  # noqa: RUF012

    def __init__(self, gamma: float = 5.0, alpha: float = 0.0, l1_ratio: float = 1.0) -> None:
        self.gamma = gamma
        self.alpha = alpha
        self.l1_ratio = l1_ratio

    def fit(self, X: Any, y: Any, anchor: Any = None, sample_weight: Any = None) -> Self:
        """Fit afresh. `anchor` is a vector of labels, a numeric matrix or a data frame.

        In a frame, float columns are numeric anchors and all others are labels. If X is a Dask
        frame, the other arguments are columns of the same frame, and each partition is a task.
        """
        if is_dask_frame(X):
            part = fold_partitions(_summarise_partition, _merge, X, y, anchor, sample_weight)
            return self._fit_merged(*part, list(X.columns))
        coder = AnchorCoder()
        rows = self._training_rows(X, y, anchor, sample_weight, coder, anchored=self.gamma != 1)
        self._solve(deepcopy(rows) if rows.wide else rows.summary(), self.gamma)
        self._coder = coder
        return self

    def fit_summary(self, summary: "Summary") -> Self:
        """Fit afresh to what `summarise` kept. Its label columns are the anchors."""
        coder, labels = AnchorCoder(), np.array(list(summary.groups), dtype=object).T
        # A lone anchor is named as a vector is, so that `partial_fit` can go on with one.
        columns = dict(zip(summary.by, labels, strict=True))
        cells = coder.encode(labels[0] if len(labels) == 1 else columns, len(summary.groups)).codes
        seen = AnchorSummary.of_cells(cells, list(summary.groups.values()))
        return self._fit_merged(coder, seen, list(summary.inputs))

    def partial_fit(self, X: Any, y: Any, anchor: Any = None, sample_weight: Any = None) -> Self:
        """Add rows; the result is that of one `fit` to them all. Levels may span batches."""
        first = not self.__sklearn_is_fitted__()
        coder = AnchorCoder() if first else self._coder
        seen = self._rows(X, y, anchor, sample_weight, coder, reset=first).summary()
        if not first:
            seen = (
                self._seen.summary() if isinstance(self._seen, AnchorRows) else self._seen
            ) + seen
        self._solve(seen, self.gamma)
        self._coder = coder
        return self

    def _fit_merged(self, coder: AnchorCoder, seen: AnchorSummary, names: list[Any]) -> Self:
        if self.gamma != 1 and not (coder.levels or coder.numeric):
            warnings.warn(NO_ANCHOR, stacklevel=3)
        elif self.gamma != 1:
            check_anchor_varies(seen.vary())
            if coder.levels and len(seen.cells) == seen.total.count:
                raise InputError("The anchor has as many levels as rows. Use coarser labels.")
        self._solve(seen, self.gamma)
        self._coder, self.n_features_in_ = coder, len(names)
        if all(isinstance(name, str) for name in names):
            self.feature_names_in_ = np.array(names, dtype=object)
        elif hasattr(self, "feature_names_in_"):
            del self.feature_names_in_
        return self


def _summarise_partition(number: int, X: Any, y: Any, anchor: Any, weights: Any) -> _Part | None:
    if weights is not None and (weights == 0).all():
        return None
    coder = AnchorCoder()
    return coder, AnchorRegression()._rows(X, y, anchor, weights, coder, reset=True).summary()


def _merge(first: _Part, second: _Part) -> _Part:
    # Copied, since Dask may run a task again on the same inputs.
    coder, (other, seen) = deepcopy(first[0]), second
    return coder, first[1] + replace(seen, cells=coder.adopt(other, seen.cells))
