"""Pooled trees, which learn what the regression left over."""

import numpy as np

from robustcast._utils.arrays import Floats
from robustcast.core.boosting import boost
from robustcast.core.trees import Trees
from robustcast.forecasting.data.kinds import Kind
from robustcast.forecasting.data.queries import Queries
from robustcast.forecasting.features.design import Design
from robustcast.forecasting.panel import Panel
from robustcast.forecasting.settings import Method
from robustcast.forecasting.tuning import TREES as TUNED


def grow(
    panel: Panel, queries: Queries, design: Design, fitted: Floats, method: Method
) -> Trees | None:
    """`fitted` is the regression's (row, series) fit to the rows, on its own scale."""
    cells = design.usable
    if cells.sum() < 100:
        return None
    inputs = design.tree_inputs().compress(cells.ravel(), axis=1)
    target = (design.columns[-1] - fitted)[cells]
    if panel.kind is not Kind.SPARSE:
        # Leaves are means, which a few wild errors would set.
        target = np.clip(target, *np.quantile(target, [0.005, 0.995]))
    if method == "auto":
        return boost(inputs, target, (design.sizes * design.cost(fitted))[cells], TUNED.growth)
    positions, series = np.nonzero(cells)
    blocks = panel.rhythm.blocks(panel.periods[queries.targets[positions]])
    anchors = blocks // panel.rhythm.blocks_per_span * len(panel.series) + series
    choice = panel.structure.stable.gamma
    gamma = max(choice.value if choice else 1, 1)
    if method == "forest":
        from robustcast.estimators.forest import AnchorForest

        options = {"min_samples_leaf": 10, "max_features": "sqrt", "max_samples": 0.5}
        forest = AnchorForest(gamma, n_estimators=50, random_state=0, **options)  # type: ignore[arg-type]
        return forest.fit(inputs.T, target, anchors).trees()
    from robustcast.estimators.boosting import AnchorBoosting

    boosting = AnchorBoosting(gamma, max_depth=6, min_child_samples=50, n_jobs=1)
    return boosting.fit(inputs.T, target, anchors).trees()
