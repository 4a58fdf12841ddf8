"""ForecastLog cut into blocks, so that every later step is whole-array arithmetic."""

from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robustcast._utils.arrays import Flags, Floats, Integers
from robustcast.forecasting.log import ForecastLog


@dataclass(frozen=True)
class Blocks:
    """A log's arrays, ending in (series, block, row). Short blocks are padded with NaN."""

    edges: Integers
    actual: Floats
    forecast: Floats
    unanchored: Floats
    bounds: Floats
    steady: Floats
    residual: Floats
    unit: Floats
    inputs: Floats
    planned: Flags
    faults: NDArray[np.int8]

    @classmethod
    def cut(cls, scores: ForecastLog, edges: slice, width: int, order: Integers | None) -> "Blocks":
        """`order` gives each series' row in the scores, or -1 if it has none."""
        positions = scores.edges[edges] - scores.edges[0]
        steady = scores.forecast if scores.steady is None else scores.steady
        # The spread of a count grows with the square root of its mean.
        counts = (np.nan_to_num(scores.actual) % 1 == 0).all(axis=1, keepdims=True)
        roots = np.sqrt(np.abs([scores.actual, steady])).sum(axis=0)
        unit = np.where(counts & (roots > 0), roots, 1)
        derived = {"residual": (scores.actual - steady) / unit, "unit": unit}
        parts = (derived.get(f.name, getattr(scores, f.name, None)) for f in fields(cls)[1:])
        return cls(
            scores.edges[edges],
            *(_cut(np.asarray(part), positions, width, order) for part in parts),
        )

    def values(self) -> Floats:
        """The target, and then the inputs."""
        return np.vstack([self.actual[None], self.inputs])

    def present(self) -> Flags:
        """(column, series, block): whether any value came, the target first."""
        # The model reads a faulty input as missing, but it did arrive.
        came = ~np.isnan(self.values()) | (self.faults > 0)
        return np.asarray(came.any(axis=-1))

    def believed(self) -> Floats:
        """The target, or NaN where it is faulty."""
        return np.where(self.faults[0], np.nan, self.actual)

    def errors(self) -> Floats:
        """The model's and then gamma = 1's, where the target is to be believed."""
        return self.believed() - np.stack([self.forecast, self.unanchored])

    def covered(self) -> Floats:
        """1 inside the 80% and then the 95% interval, 0 outside it, and otherwise NaN."""
        low, high = self.bounds[::2], self.bounds[1::2]
        unknown = np.isnan(self.believed() + low)
        return np.where(unknown, np.nan, (low <= self.actual) & (self.actual <= high))

    def trusted_residual(self) -> Floats:
        """NaN where any column is faulty. The rounding error of a perfect forecast is no error."""
        exact = np.abs(self.residual * self.unit) < 1e-9 * np.abs(self.actual)
        unknown = self.faults.any(axis=0) | np.isnan(self.actual - self.forecast)
        return np.where(unknown, np.nan, np.where(exact, 0, self.residual))


def _cut(values: NDArray[Any], edges: Integers, width: int, order: Integers | None) -> NDArray[Any]:
    fill = np.nan if values.dtype.kind == "f" else 0
    lengths = np.diff(edges)
    if (lengths == width).all():
        # The forecaster's arrays lie period by period; the kernels read series by series.
        span = np.ascontiguousarray(values[..., edges[0] : edges[-1]])
        blocks = span.reshape(*values.shape[:-1], len(lengths), width)
    else:
        rows = np.arange(max(width, lengths.max()))
        blocks = values.take(np.minimum(edges[:-1, None] + rows, edges[-1] - 1), axis=-1)
        blocks[..., rows >= lengths[:, None]] = fill
    if order is not None:
        blocks = blocks.take(order, axis=-3)
        blocks[..., order < 0, :, :] = fill
    return blocks
