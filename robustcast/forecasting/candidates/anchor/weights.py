"""How much each training row counts in the regression."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from robustcast._utils.arrays import Flags, Floats
from robustcast.forecasting.data.adjusted import Kind
from robustcast.forecasting.data.queries import Blocks, Queries
from robustcast.forecasting.features.design import Design, Features
from robustcast.forecasting.tuning import REGRESSION as TUNED


@dataclass(frozen=True)
class TrainingRows:
    """Arrays are (row, series)."""

    queries: Queries
    blocks: Blocks
    design: Design
    actual: Floats
    """NaN where there is nothing sound to learn."""
    weights: Floats
    """The sample weight; zero where `actual` is NaN."""
    series_weights: Floats
    """A series' size over a typical one's, within bounds, so that none rules the pooled fit."""
    error_scale: Floats
    """The bounded size over the true one. It brings errors within those bounds."""
    level: Floats
    """The series' mean on the regression's scale."""
    planned: Flags

    @classmethod
    def of(
        cls, features: Features, queries: Queries, blocks: Blocks, design: Design, copies: int = 1
    ) -> "TrainingRows":
        """Each series stands for `copies` series."""
        actual = features.panel.actual[queries.targets]
        usable = (
            np.isfinite(actual + design.base) & (design.scale > 0) & (blocks.weights > 0)[:, None]
        )
        level = np.abs(features.history.means[-1][queries.latest]) + design.scale
        logs = np.log(np.where(usable, design.scale * level ** (1 / design.power - 1), 1))
        typical = logs.sum(axis=1, keepdims=True) / np.maximum(usable.sum(axis=1, keepdims=True), 1)
        sizes = np.exp(logs - typical)
        bounded, weights = np.clip(sizes, *TUNED.series_weights), usable * blocks.weights[:, None]
        planned = features.panel.calendar.planned[queries.targets]
        cells = np.where(usable, actual, np.nan), weights * copies, bounded, bounded / sizes, level
        return cls(queries, blocks, design, *cells, planned)

    def part(self, first: int, stop: int) -> "TrainingRows":
        """The rows of some of the blocks."""
        if stop - first == len(self.blocks):
            return self
        blocks, rows = self.blocks.part(first, stop)
        cells = self.actual, self.weights, self.series_weights, self.error_scale, self.level
        taken: list[Any] = [part[rows] for part in (*cells, self.planned)]
        return TrainingRows(self.queries[rows], blocks, self.design.take(rows), *taken)

    def robust_weights(self, reference: Floats, limit: float, kind: Kind) -> Floats:
        """`weights` times Huber's, for errors beyond `limit` of the `reference` coefficients.

        Those are forward errors, so a robust loss needs no second pass.
        """
        if kind is Kind.SPARSE:
            return self.weights  # There, the large values are the signal.
        design = self.design
        fitted = design.fitted(reference)
        robust = 1 / np.maximum(np.abs(design.columns[-1] - fitted) / limit, 1)
        robust[self.planned] = 1  # Those surprises have a cause.
        # On the scale of roots a rush hour is no noisier than a night, but its errors cost more.
        with np.errstate(invalid="ignore", divide="ignore"):
            height = np.clip(np.abs(design.base + design.scale * fitted) / self.level, 0.2, 4)
        cost = np.where(self.weights > 0, height, 0) ** (1 / design.power - 1)
        return np.asarray(self.weights * robust * cost)
