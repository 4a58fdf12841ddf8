"""Pooled trees, which learn what the long-memory regression left over."""

import numpy as np

from robustcast._utils.arrays import Floats
from robustcast.core.boosting import boost
from robustcast.core.trees import Trees
from robustcast.forecasting.candidates.anchor.weights import TrainingRows
from robustcast.forecasting.data.adjusted import Kind, Panel
from robustcast.forecasting.settings import Method
from robustcast.forecasting.tuning import TREES as TUNED


def are_wanted(method: Method, n_rows: float, panel: Panel) -> bool:
    """By default, only where there are covariates to interact, and rows enough to show how."""
    if method == "auto":
        return n_rows >= TUNED.least_rows and bool(panel.covariates)
    return method != "linear"


def grow(
    panel: Panel, rows: TrainingRows, fitted: Floats, method: Method, gamma: float
) -> Trees | None:
    """`fitted` is the regression's (row, series) fit to the rows, on its own scale."""
    design, cells = rows.design, rows.weights > 0
    if cells.sum() < 100:
        return None
    inputs, target = (
        design.columns[:-1].reshape(-1, cells.size).compress(cells.ravel(), axis=1),
        (design.columns[-1] - fitted)[cells],
    )
    if panel.kind is not Kind.SPARSE:
        # Leaves are means, which a few wild errors would set.
        target = np.clip(target, *np.quantile(target, [0.005, 0.995]))
    if method == "auto":
        cost = design.scale * np.abs(design.base + design.scale * fitted) ** (1 / design.power - 1)
        weights = np.clip(cost[cells] / (np.median(cost[cells]) + 1e-300), 0.2, 10)
        return boost(inputs, target, weights, TUNED.growth)
    positions, series = np.nonzero(cells)
    blocks = panel.rhythm.blocks(panel.periods[rows.queries.targets[positions]])
    anchors = blocks // panel.rhythm.blocks_per_group * len(panel.series) + series
    if method == "forest":
        from robustcast.estimators.forest import AnchorForest

        options = {"min_samples_leaf": 10, "max_features": "sqrt", "max_samples": 0.5}
        forest = AnchorForest(gamma, n_estimators=50, random_state=0, **options)  # type: ignore[arg-type]
        return forest.fit(inputs.T, target, anchors).trees()
    from robustcast.estimators.boosting import AnchorBoosting

    boosting = AnchorBoosting(gamma, max_depth=6, min_child_samples=50, n_jobs=1)
    return boosting.fit(inputs.T, target, anchors).trees()
