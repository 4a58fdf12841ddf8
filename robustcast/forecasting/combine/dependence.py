"""How the errors of one forecast's steps go together, which decides the spread of their sum.

Steps i and j are taken to have the correlation `shared + (1 - shared) * carry ** |i - j|`: an error
of level that all steps share, and one that carries over from each step to the next.
"""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from robustcast._utils.arrays import Flags, Floats, Integers, kernel
from robustcast.forecasting.combine.tracking import faded
from robustcast.forecasting.data.queries import Blocks, Queries
from robustcast.forecasting.training.schedule import Sampling
from robustcast.forecasting.training.timeline import Timeline
from robustcast.forecasting.tuning import CALIBRATING

_MOST_SERIES = 300
# Before there is evidence, errors are taken to carry over.
_PRIOR = np.array([1.0, 0.6, 0.3, 1.0])


@dataclass
class Dependence:
    sampling: Sampling
    n_series: int
    paths: Floats = field(default_factory=lambda: np.zeros((0, 4, 0)))
    """(origin in flight, its period and the last, sum and count of its errors, series)"""
    sums: Floats = field(default_factory=lambda: np.zeros(4))
    """Of squares, of products with the last error and with the mean so far, and of rows."""
    correlations: Timeline = field(default_factory=lambda: Timeline.of(_PRIOR[1:3]))
    """(entry, 2): of an error with the last one, and with any earlier one."""

    def frozen(self) -> Self:
        return replace(self, paths=self.paths[..., :0])

    def learn(self, queries: Queries, start: int, blocks: Blocks, errors: Floats) -> None:
        """`errors` is (training row, series), each over its size. `start` is the panel's."""
        if not self.sampling.bands:
            return
        (low, high, stride), errors = self._band, errors[:, : min(self.n_series, _MOST_SERIES)]
        if not len(self.paths):
            self.paths = np.zeros((high // stride + 2, 4, errors.shape[1]))
        origins, steps = queries.origins[blocks.rows] + start, queries.steps[blocks.rows]
        counted = (steps >= low) & (steps <= high) & (blocks.weights > 0)
        counted[:: blocks.per_target] = False
        errors = np.clip(errors, -5, 5)
        added = _products(errors, origins // stride, counted, blocks.offsets, self.paths)
        sums = faded(added, self.sums, CALIBRATING.pooled) + 2 * _PRIOR
        self.correlations = self.correlations.extended(blocks.ends, sums[:, 1:3] / sums[:, :1])

    @property
    def _band(self) -> tuple[int, int, int]:
        """The band of steps whose errors are compared: the widest."""
        return max(self.sampling.bands, key=lambda band: band[1] - band[0], default=(1, 2, 1))

    def at(self, origins: Integers, attenuation: float) -> Floats:
        """(2, origin): `shared` and `carry`.

        `attenuation` is how much of a weak correlation between normal scores shows in the errors.
        """
        entries, rows = np.unique(self.correlations.serving(origins), return_inverse=True)
        seen = self.correlations.values[entries].T
        last, earlier = np.clip(seen / (attenuation + (1 - attenuation) * seen**2), 0, 0.99)
        horizon, shared = max(self._band[1] - self._band[0] + 1, 2), np.zeros(len(entries))
        steps = np.unique(np.geomspace(1, horizon - 1, 20).round())[:, None]
        widths = np.gradient(steps[:, 0]) if len(steps) > 1 else np.ones(1)
        for _ in range(8):
            carry = np.clip((last - shared) / (1 - shared), 1e-6, 0.99) ** self.sampling.share
            near = np.average(carry * (1 - carry**steps) / (1 - carry) / steps, 0, widths)
            shared = np.clip((earlier - near) / (1 - near), 0, last)
        return np.array([shared, carry])[:, rows]


@kernel
def _products(
    errors: Floats, origins: Integers, counted: Flags, offsets: Integers, paths: Floats
) -> Floats:
    sums = np.zeros((len(offsets) - 1, 4))
    for block in range(len(sums)):
        for row in range(offsets[block], offsets[block + 1]):
            path = paths[origins[row] % len(paths)]
            for series in range(errors.shape[1] if counted[row] else 0):
                error = errors[row, series]
                if error != error:
                    continue
                if path[0, series] != origins[row]:
                    path[0, series], path[2, series], path[3, series] = origins[row], 0.0, 0.0
                if path[3, series]:
                    sums[block, 0] += (error**2 + path[1, series] ** 2) / 2
                    sums[block, 1] += error * path[1, series]
                    sums[block, 2] += error * path[2, series] / path[3, series]
                    sums[block, 3] += 1
                path[1, series], path[2, series] = error, path[2, series] + error
                path[3, series] += 1
        root = max(sums[block, 3], 1.0) ** 0.5
        for position in range(4):
            sums[block, position] /= root
    return sums
