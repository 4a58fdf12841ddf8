"""Anchor regression for river: exact, one row at a time."""

import struct
from collections.abc import Collection, Hashable, Iterable
from math import hypot
from operator import mul
from typing import Any

import narwhals as nw
import numpy as np
from river import base

from robustcast._utils.errors import InputError
from robustcast.core.anchor import checked_gammas
from robustcast.core.anchor.stream import AnchorStream
from robustcast.core.anchor.summary import Penalty
from robustcast.core.moments import checked_weights
from robustcast.estimators.base import LARGEST, check_finite
from robustcast.estimators.inputs.columns import is_missing

_ONE_LABEL = "Give one label for each row. For numeric anchors, use AnchorRegression.partial_fit."
_BUFFER_BYTES = 1 << 15


class AnchorRegressor(base.Regressor):
    """Online anchor regression with a label anchor, such as the day or the site.

    It minimises (|r - Pr|² + gamma |Pr|²) / n + alpha |b|² over all rows so far, so it has no
    learning rate and needs no scaler. From three rows per input on, it equals the batch
    `AnchorRegression(gamma, alpha, l1_ratio=0)`; before that a fading ridge steadies it.

    Absent features count as zero, and rows without an anchor share one level. A row with a missing
    value is refused and leaves the model as it was.

    Parameters
    ----------
    gamma
        0 adjusts for the anchor, 1 is least squares, and larger values guard against larger shifts.
    alpha
        The ridge penalty.
    """

    def __init__(self, gamma: float = 5.0, alpha: float = 0.0) -> None:
        checked_gammas([gamma])
        self.gamma = gamma
        self.alpha = Penalty(alpha).alpha
        self._stream = AnchorStream()
        self._names: tuple[Hashable, ...] = ()
        self._levels: dict[Hashable, int] = {}
        # Rows wait as packed doubles until a prediction needs them or the buffer fills.
        self._layout = "3d"
        self._waiting = bytearray()
        self._fit: tuple[list[float], float] | None = ([], 0.0)

    @property
    def weights(self) -> dict[Hashable, float]:
        """The coefficient of each feature."""
        return dict(zip(self._names, self._solve()[0], strict=True))

    @property
    def intercept(self) -> float:
        return self._solve()[1]

    def learn_one(
        self, x: dict[Any, Any], y: float, anchor: Hashable = None, w: float = 1.0
    ) -> None:
        values: Collection[float] = x.values()
        try:
            usable = hypot(*values, y, w) < LARGEST and w >= 0
        except (TypeError, OverflowError):
            usable = False
        if not usable:
            raise _unusable([*x.items(), ("y", y)], w)
        if not w:
            return
        try:
            level = self._levels[anchor]
        except (KeyError, TypeError):
            level = self._level(anchor)
        if tuple(x) != self._names:
            self._include(x)
            values = self._in_order(x)
        self._waiting += struct.pack(self._layout, *values, y, w, level)
        self._fit = None
        if len(self._waiting) >= _BUFFER_BYTES:
            self._flush()

    def predict_one(self, x: dict[Any, Any]) -> float:
        coef, intercept = self._solve()
        values = x.values() if tuple(x) == self._names else self._in_order(x)
        try:
            if hypot(*values) < LARGEST:
                return float(sum(map(mul, coef, values), intercept))
        except (TypeError, OverflowError):
            pass
        raise _unusable(x.items(), 1.0)

    def learn_many(self, X: Any, y: Any, anchor: Any = None, w: Any = 1.0) -> None:
        """Learn a pandas or polars frame. `anchor` has a label for each row, or one for all."""
        frame = nw.from_native(X, eager_only=True)
        inputs, target = _numbers(frame, frame.columns), _numbers(np.reshape(y, (-1, 1)), ["y"])
        weights = checked_weights(np.full(len(frame), w) if np.ndim(w) == 0 else w, len(frame))
        one_label = isinstance(anchor, str | tuple) or not isinstance(anchor, Iterable)
        labels = [anchor] * len(frame) if one_label else anchor
        if len(getattr(labels, "shape", ())) > 1:
            raise InputError(_ONE_LABEL)
        if not len(frame) == len(target) == len(labels):
            raise InputError(
                f"X has {len(frame)} rows, y {len(target)} and the anchor {len(labels)}. "
                "They must match."
            )
        levels = [self._level(label) for label in labels]
        if not weights.any():
            return
        self._include(frame.columns)
        self._flush()
        position = {name: column for column, name in enumerate(self._names)}
        rows = np.zeros((len(frame), len(position) + 3))
        rows[:, [position[name] for name in frame.columns]] = inputs
        rows[:, -3], rows[:, -2], rows[:, -1] = target[:, 0], weights, levels
        self._stream.update(rows[weights > 0], len(self._levels))
        self._fit = None

    def predict_many(self, X: Any) -> Any:
        """Predictions as a series of the frame's own kind."""
        frame, weights = nw.from_native(X, eager_only=True), self.weights
        coef = np.array([weights.get(name, 0.0) for name in frame.columns])
        predicted = _numbers(frame, frame.columns) @ coef + self.intercept
        series = nw.new_series("prediction", predicted, backend=frame.implementation).to_native()
        if (index := nw.maybe_get_index(frame)) is not None:
            series.index = index
        return series

    def _level(self, label: Any) -> int:
        if not isinstance(label, Hashable):
            raise InputError(_ONE_LABEL)
        if label not in self._levels:
            if label is not None and is_missing(label):
                raise InputError(f"The anchor is {label}. Give the row a label, or skip it.")
            self._levels[label] = len(self._levels)
        return self._levels[label]

    def _include(self, names: Iterable[Hashable]) -> None:
        known = set(self._names)
        if new := tuple(name for name in names if name not in known):
            self._flush()
            self._stream.add_inputs(len(new))
            self._names += new
            self._layout = f"{len(self._names) + 3}d"

    def _in_order(self, x: dict[Any, Any]) -> list[float]:
        return [x.get(name, 0.0) for name in self._names]

    def _flush(self) -> None:
        if self._waiting:
            rows = np.frombuffer(self._waiting).reshape(-1, len(self._names) + 3)
            self._stream.update(rows, len(self._levels))
            self._waiting = bytearray()

    def _solve(self) -> tuple[list[float], float]:
        if self._fit is None:
            self._flush()
            self._fit = self._stream.fit(float(self.gamma), self.alpha)
        return self._fit


def _numbers(table: Any, names: list[str]) -> Any:
    try:
        values = np.asarray(table, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"Every value must be a number ({error}). Encode or drop the rest."
        ) from error
    check_finite(values, names)
    return values


def _unusable(values: Iterable[tuple[Any, Any]], weight: Any) -> InputError:
    for name, value in values:
        try:
            if hypot(value) < LARGEST:
                continue
        except (TypeError, OverflowError):
            pass
        return InputError(f"{name!r} is {value!r}, not a usable number. Fill it, or skip the row.")
    return InputError(f"The row's weight is {weight!r}. Use a finite weight of 0 or more.")
