"""What the scikit-learn estimators share: checked inputs, and risk under shifts."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from math import inf
from typing import Any

import narwhals as nw
import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from robustcast._utils.arrays import Floats, Integers
from robustcast._utils.errors import InputError
from robustcast._utils.partitions import is_dask_frame
from robustcast.core.anchor import ROUNDING, checked_gammas
from robustcast.core.anchor.projection import Projection, find_cells, group_sums
from robustcast.core.anchor.summary import AnchorRows
from robustcast.core.moments import checked_weights
from robustcast.estimators.inputs.anchors import AnchorCoder
from robustcast.estimators.inputs.columns import refuse_lazy

# Sums of squares of anything larger overflow.
LARGEST = 1e140
NO_ANCHOR = "Without an anchor gamma has no effect: pass anchor=."


class AnchorEstimator(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """A regressor whose `fit` takes an anchor. Subclasses supply `fit` and `_predict`."""

    # With metadata routing on, pipelines and searches pass the anchor along without being asked.
    __metadata_request__fit = {"anchor": True}  # noqa: RUF012

    def predict(self, X: Any) -> Floats:
        """Predict the target. No anchor is needed. A Dask frame is gathered."""
        check_is_fitted(self)
        return self._predict(self._inputs(X.compute() if is_dask_frame(X) else X, reset=False))

    def worst_case_risk(
        self, X: Any, y: Any, anchor: Any, strength: float, sample_weight: Any = None
    ) -> float:
        """The largest mean squared error over shifts up to `strength` times those in this data.

        Strength is on gamma's scale, that of a variance: 1 gives the plain mean squared error.
        """
        checked_gammas([strength])
        if anchor is None:
            raise InputError("Worst-case risk needs the anchor that the shifts act through.")
        rows, _ = self._residuals(X, y, anchor, sample_weight)
        check_anchor_varies(rows.anchors.vary())
        return float(shifted_risk(rows, rows.target[:, None], strength)[0])

    def conditional_risk(
        self, X: Any, y: Any, anchor: Any, sample_weight: Any = None
    ) -> dict[Any, float]:
        """The mean squared error at each anchor level, keyed by label (or by tuple of labels)."""
        rows, coder = self._residuals(X, y, anchor, sample_weight)
        if not coder.levels:
            raise InputError("Conditional risk needs a label anchor. Pass a vector of labels.")
        risks = level_risks(rows, rows.target[:, None])[:, 0]
        return dict(
            zip(coder.labels(find_cells(rows.anchors.codes)[0]), risks.tolist(), strict=True)
        )

    def _predict(self, inputs: Floats) -> Floats:
        raise NotImplementedError

    def _residuals(
        self, X: Any, y: Any, anchor: Any, weights: Any
    ) -> tuple[AnchorRows, AnchorCoder]:
        check_is_fitted(self)
        coder = AnchorCoder()
        rows = self._rows(X, y, anchor, weights, coder, reset=False)
        residual = rows.target - self._predict(rows.inputs)
        return AnchorRows(rows.inputs, residual, rows.anchors, rows.weights), coder

    def _training_rows(
        self, X: Any, y: Any, anchor: Any, weights: Any, coder: AnchorCoder, *, anchored: bool
    ) -> AnchorRows:
        """A whole training set. If `anchored`, gamma is meant to matter, so check that it can."""
        rows = self._rows(X, y, anchor, weights, coder, reset=True)
        if anchored and anchor is None:
            warnings.warn(NO_ANCHOR, stacklevel=3)
        elif anchored:
            check_anchor_varies(rows.anchors.vary())
            for name, codes in zip(coder.levels, rows.anchors.codes.T, strict=True):
                if _mostly_single(coder.levels[name], codes):
                    raise InputError(
                        f"Read as labels, {name!r} has about as many levels as rows. Use coarser "
                        "labels; for a numeric anchor, pass a float matrix of rows by 1."
                    )
        return rows

    def _rows(
        self, X: Any, y: Any, anchor: Any, weights: Any, coder: AnchorCoder, *, reset: bool
    ) -> AnchorRows:
        if y is None:
            raise InputError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        inputs = self._inputs(X, reset=reset)
        refuse_lazy(y)
        with _as_input_error("y"):
            target = column_or_1d(y, dtype=np.float64, warn=True)
        if len(target) != len(inputs):
            raise InputError(f"X has {len(inputs)} rows but y has {len(target)}. They must match.")
        check_finite(target[:, None], ["y"])
        if weights is not None:
            weights = checked_weights(weights, len(target))
            if not weights.any():
                raise InputError("Every sample weight is zero. Give some rows a positive weight.")
        rows = AnchorRows(inputs, target, coder.encode(anchor, len(target)), weights)
        return rows if weights is None or weights.all() else rows[np.flatnonzero(weights)]

    def _inputs(self, X: Any, *, reset: bool) -> Floats:
        refuse_lazy(X)
        if isinstance(frame := nw.from_native(X, pass_through=True), nw.DataFrame):
            for name, kind in frame.schema.items():
                if kind.is_temporal() or kind in (nw.String, nw.Categorical, nw.Enum):
                    raise InputError(
                        f"Column {name!r} does not hold numbers. Encode it, or take it out of X; "
                        "labels of environments belong in anchor=."
                    )
        with _as_input_error("X"):
            inputs: Floats = validate_data(
                self, X, reset=reset, dtype=[np.float64, np.float32], ensure_all_finite=False
            )
        check_finite(inputs, getattr(self, "feature_names_in_", range(inputs.shape[1])))
        return inputs


def level_risks(rows: AnchorRows, residuals: Floats) -> Floats:
    """Mean squared residuals (rows by models) in each cell of labels."""
    cells, cell = find_cells(rows.anchors.codes)
    weights = np.ones(len(rows)) if rows.weights is None else rows.weights
    return group_sums(cell, len(cells), residuals**2, weights) / np.bincount(cell, weights)[:, None]


def shifted_risk(rows: AnchorRows, residuals: Floats, strength: float) -> Floats:
    """Each model's mean squared residual, with the anchors' part multiplied by `strength`."""
    projection = Projection(rows.anchors, rows.weights)
    projected = projection.project(projection.centred(residuals))
    within, between = (
        np.average(part**2, axis=0, weights=rows.weights)
        for part in (residuals - projected, projected)
    )
    if strength == inf:
        return np.where(between > ROUNDING * within, inf, within)
    risk: Floats = within + strength * between
    return risk


def check_finite(values: Floats, names: Any) -> None:
    """Refuse NaN and infinity, and values whose squares overflow, naming the first."""
    flat = values.ravel(order="K") if values.flags.forc else None
    with np.errstate(over="ignore", invalid="ignore"):
        if np.isfinite(np.einsum("ij,ij", values, values) if flat is None else flat @ flat):
            return
    unusable = np.argwhere(~(np.abs(values) < np.float64(LARGEST)))
    if unusable.size:
        row, column = unusable[0]
        value = "NaN" if np.isnan(values[row, column]) else values[row, column]
        raise InputError(
            f"Column {names[column]!r} has {value} in row {row}. Drop or fill rows with missing, "
            "infinite or absurdly large values."
        )


def finite_gamma(gamma: float) -> float:
    if checked_gammas([gamma])[0] == inf:
        raise InputError("Trees need a finite gamma. Use AnchorRegression for infinity.")
    return float(gamma)


def check_anchor_varies(varies: bool) -> None:
    if not varies:
        raise InputError(
            "The anchor has one level, so it shows no shift to guard against. Give rows from "
            "two or more environments, or use gamma=1 for least squares."
        )


def _mostly_single(levels: dict[Any, int], codes: Integers) -> bool:
    """Whether labels look like a quantity or a row number: gamma then has little to act on."""
    if 2 * len(levels) <= len(codes):
        return False
    return isinstance(next(iter(levels)), float) or bool(np.bincount(codes).max() == 1)


@contextmanager
def _as_input_error(name: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise InputError(f"{name} cannot be used: {error}") from error
