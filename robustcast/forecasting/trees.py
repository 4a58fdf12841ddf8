"""Trees as one more candidate: they learn what the long-memory regression left over."""

import numpy as np
from threadpoolctl import threadpool_limits

from robustcast.core.arrays import Floats, Integers
from robustcast.core.trees import Trees
from robustcast.forecasting.candidates import CHOSEN, apply, lasting_memory
from robustcast.forecasting.features import Design
from robustcast.forecasting.rhythm import Rhythm
from robustcast.forecasting.settings import Method

_MOST_ROWS = 50_000
_LEAST_ROWS = 100
# Below this, trees cost more than all else together and add little to the linear candidates.
_ROWS_FOR_AUTO = 100_000


class TreeRows:
    """An even sample of a window's rows, with their anchor levels."""

    @classmethod
    def wanted(cls, method: Method, n_rows: int, rhythm: Rhythm) -> "TreeRows | None":
        if method == "linear" or (
            method == "auto" and not (rhythm.intraday and n_rows >= _ROWS_FOR_AUTO)
        ):
            return None
        return cls(method, n_rows, rhythm)

    def __init__(self, method: Method, n_rows: int, rhythm: Rhythm) -> None:
        self._method, self._share, self._rhythm = method, _MOST_ROWS / n_rows, rhythm
        self._random = np.random.default_rng(0)
        self._parts: list[tuple[Design, Floats, Integers]] = []

    def add(self, design: Design, weights: Floats, periods: Integers) -> None:
        kept = np.flatnonzero(self._random.random(len(periods)) < self._share)
        levels = self._rhythm.blocks(periods[kept]) // self._rhythm.blocks_per_level
        cells = levels[:, None] * weights.shape[1] + np.arange(weights.shape[1])
        self._parts.append((design.take(kept), weights[kept], cells))

    def fit(self, coefs: Floats, gamma: float) -> Trees | None:
        """`coefs` is the first view's (fit, candidate, variant, column)."""
        long = coefs[None, :, lasting_memory(len(coefs)), None, CHOSEN]
        inputs, residuals, anchors = [], [], []
        for design, weights, cells in self._parts:
            usable = weights > 0
            fitted = apply(design, long, np.zeros(len(weights), np.int64))[0]
            inputs.append(design.columns[:-1, usable].T)
            residuals.append((design.columns[-1] - fitted)[usable])
            anchors.append(cells[usable])
        target = np.concatenate(residuals)
        if len(target) < _LEAST_ROWS:
            return None
        # Leaves are means, which a few wild errors would set.
        target = np.clip(target, *np.quantile(target, [0.005, 0.995]))
        rows = np.concatenate(inputs), target, np.concatenate(anchors)
        if self._method == "auto":
            return _plain_boosting(*rows[:2])
        if self._method == "forest":
            from robustcast.estimators.forest import AnchorForest

            forest = AnchorForest(
                gamma,
                n_estimators=50,
                min_samples_leaf=10,
                max_features="sqrt",
                max_samples=0.5,
                random_state=0,
            )
            return forest.fit(*rows).trees()
        from robustcast.estimators.boosting import AnchorBoosting

        boosting = AnchorBoosting(gamma, max_depth=6, min_child_samples=50, n_jobs=1)
        return boosting.fit(*rows).trees()


def _plain_boosting(inputs: Floats, target: Floats) -> Trees:
    """By scikit-learn, so that the default's numbers do not depend on an extra."""
    from sklearn.ensemble import HistGradientBoostingRegressor

    # Columns are many and alike, so coarse bins and a part of them at each split lose nothing.
    boosting = HistGradientBoostingRegressor(
        max_iter=80,
        max_depth=6,
        min_samples_leaf=50,
        max_features=0.3,
        max_bins=31,
        early_stopping=False,
        random_state=0,
    )
    with threadpool_limits(1, user_api="openmp"):
        boosting.fit(inputs, target)
    trees = []
    for (predictor,) in boosting._predictors:
        nodes, leaf = predictor.nodes, predictor.nodes["is_leaf"] == 1
        children = np.column_stack([nodes["left"], nodes["right"]]).astype(np.int64)
        values = np.where(leaf, nodes["value"], nodes["num_threshold"])
        trees.append((np.where(leaf, -1, nodes["feature_idx"]), values, children))
    return Trees.join(boosting._baseline_prediction.item(), trees)
