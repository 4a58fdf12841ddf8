"""Anchor regression on a stream: its moments, updated one row at a time."""

from math import inf, isnan

import numpy as np

from robustcast._utils.arrays import Floats, kernel
from robustcast.core.anchor import SAFE_PIVOT, anchor_fit
from robustcast.core.moments import Moments

# Least squares swings wildly until there are a few rows for each input.
_SETTLED_ROWS_PER_INPUT = 3
# Up to this many inputs, calling NumPy and LAPACK costs more than the arithmetic.
_SMALL = 48


class AnchorStream:
    """`total` and `between` for a label anchor. A row costs the same however many levels exist.

    It starts with the target alone, and inputs are added before it as they appear.
    """

    def __init__(self) -> None:
        self.count = 0
        self._origin = np.zeros(1)
        self._scatters = np.zeros((2, 1, 1))
        # Slot 0 is for all rows together, and slot 1 + k for level k.
        self._weights = np.zeros(2)
        self._means = np.zeros((2, 1))

    def add_inputs(self, how_many: int) -> None:
        """Make room for new inputs, which were zero in every row so far."""
        before_target = [len(self._origin) - 1] * how_many
        self._origin = np.insert(self._origin, before_target, 0)
        self._means = np.insert(self._means, before_target, 0, axis=1)
        for axis in (1, 2):
            self._scatters = np.insert(self._scatters, before_target, 0, axis=axis)
        self._means, self._scatters = map(np.ascontiguousarray, (self._means, self._scatters))

    def update(self, rows: Floats, n_levels: int) -> None:
        """Learn rows of (inputs, target, positive weight, level code below `n_levels`)."""
        if n_levels >= len(self._weights):
            self._weights = np.pad(self._weights, (0, n_levels))
            self._means = np.pad(self._means, ((0, n_levels), (0, 0)))
        if not self.count:
            self._origin = rows[0, :-2].copy()
        _update(rows, self._origin, self._weights, self._means, self._scatters)
        self.count += len(rows)

    def fit(self, gamma: float, ridge: float) -> tuple[list[float], float]:
        """The coefficients and the intercept. With few rows, a fading ridge is added."""
        n_inputs = len(self._origin) - 1
        youth = 1 - self.count / (_SETTLED_ROWS_PER_INPUT * max(n_inputs, 1))
        weight = self._weights[0]
        if youth <= 0 and n_inputs <= _SMALL and gamma < inf:
            coef = np.empty(n_inputs)
            intercept = _solve(
                self._scatters, self._origin, self._means, gamma, ridge * weight, coef
            )
            if not isnan(intercept):
                return coef.tolist(), intercept
        mean = self._origin + self._means[0]
        total, between = (Moments(self.count, weight, mean, part) for part in self._scatters)
        fading = max(youth, 0) * total.scatter.diagonal()[:-1] / weight
        fit = anchor_fit(total, between, gamma, ridge + fading)
        return fit.coef.tolist(), fit.intercept


@kernel
def _update(rows: Floats, origin: Floats, weights: Floats, means: Floats, scatters: Floats) -> None:
    # Welford's step, overall and within the row's level. What they differ by is between levels.
    width = len(origin)
    gaps = np.empty((2, width))
    for row in rows:
        weight = row[width]
        for kind in range(2):
            slot = kind * (1 + int(row[width + 1]))
            share = weight / (weights[slot] + weight)
            root = np.sqrt(weights[slot] * share)
            weights[slot] += weight
            for i in range(width):
                gap = row[i] - origin[i] - means[slot, i]
                means[slot, i] += share * gap
                gaps[kind, i] = root * gap
        for i in range(width):
            overall, within = gaps[0, i], gaps[1, i]
            for j in range(width):
                product = overall * gaps[0, j]
                scatters[0, i, j] += product
                scatters[1, i, j] += product - within * gaps[1, j]


@kernel
def _solve(
    scatters: Floats, origin: Floats, means: Floats, gamma: float, penalty: float, coef: Floats
) -> float:
    """`anchor_fit` for a small system: fill `coef` and return the intercept, or NaN if singular."""
    n = len(coef)
    system = np.empty((n, n + 1))
    for i in range(n):
        for j in range(n + 1):
            system[i, j] = scatters[0, i, j] + (gamma - 1) * scatters[1, i, j]
        system[i, i] += penalty + (scatters[0, i, i] == 0)
        coef[i] = max(system[i, i], scatters[0, i, i])
    for k in range(n):
        if not system[k, k] > SAFE_PIVOT * coef[k]:
            return np.nan
        for i in range(k + 1, n):
            factor = system[k, i] / system[k, k]
            # Unsigned positions spare the test for negative ones, so the loop vectorises.
            for position in range(np.uint64(i), np.uint64(n + 1)):
                system[i, position] -= factor * system[k, position]
    intercept: float = origin[n] + means[0, n]
    for i in range(n - 1, -1, -1):
        left = system[i, n]
        for j in range(i + 1, n):
            left -= system[i, j] * coef[j]
        coef[i] = left / system[i, i]
        intercept -= coef[i] * (origin[i] + means[0, i])
    return intercept
