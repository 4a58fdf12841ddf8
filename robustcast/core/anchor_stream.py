"""The moments that anchor regression needs, updated one row at a time."""

import numpy as np

from robustcast.core.arrays import Floats, kernel
from robustcast.core.moments import Moments


class RunningMoments:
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

    def moments(self) -> tuple[Moments, Moments]:
        """`total` and `between`, valid until the next update."""
        weight, mean = self._weights[0], self._origin + self._means[0]
        return (
            Moments(self.count, weight, mean, self._scatters[0]),
            Moments(self.count, weight, mean, self._scatters[1]),
        )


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
