"""Trees as one more candidate: they learn what the long-memory regression left over."""

import numpy as np
from threadpoolctl import threadpool_limits

from robustcast._utils.arrays import Floats, Integers
from robustcast.core.trees import Trees
from robustcast.forecasting.candidates.anchor.batch import Batch
from robustcast.forecasting.candidates.anchor.chain import CHOSEN, lasting_memory
from robustcast.forecasting.features.design import Features
from robustcast.forecasting.settings import Method

_MOST_ROWS = 50_000
_LEAST_ROWS = 100
# Below this, trees cost more than all else together and add little to the linear candidates.
_ROWS_FOR_AUTO = 100_000


class TreeRows:
    """A sample of a window's rows, with their anchor levels.

    On a power scale an error costs more where the target is large, so such rows are likelier.
    """

    @classmethod
    def wanted(cls, method: Method, n_rows: int, features: Features) -> "TreeRows | None":
        intraday = features.panel.rhythm.intraday
        if method == "linear" or (method == "auto" and not (intraday and n_rows >= _ROWS_FOR_AUTO)):
            return None
        return cls(method, n_rows, features)

    def __init__(self, method: Method, n_rows: int, features: Features) -> None:
        self._method, self._random = method, np.random.default_rng(0)
        self._parts: list[tuple[Floats, Integers, Integers]] = []
        past, self._exponent = features.histories[0], 1 / features.version.views[0].power - 1
        costs = past.noise * np.abs(past.values) ** self._exponent
        costs = costs[costs > 0] if (costs > 0).any() else np.ones(1)
        self._bounds = np.median(costs) * np.array([0.2, 10])
        self._chance = _MOST_ROWS / n_rows / costs.clip(*self._bounds).mean()
        if n_rows <= _MOST_ROWS:
            self._chance = np.inf

    def add(self, batch: Batch, judge: Floats) -> None:
        design, panel = batch.designs[0], batch.features.panel
        expected = np.abs(design.base + design.scale * design.fitted(judge))
        chances = self._chance * (design.scale * expected**self._exponent).clip(*self._bounds)
        drawn = self._random.random(chances.shape) < chances
        rows, series = np.nonzero(drawn & (batch.stakes.rows > 0))
        blocks = panel.rhythm.blocks(panel.periods[batch.lesson.asks.targets[rows]])
        levels = blocks // panel.rhythm.blocks_per_level * len(panel.series) + series
        self._parts.append((design.columns[:, rows, series].T, series, levels))

    def fit(self, coefs: Floats, gamma: float) -> Trees | None:
        """`coefs` is the first view's (fit, candidate, variant, column)."""
        columns, series, anchors = map(np.concatenate, zip(*self._parts, strict=True))
        long = coefs[:, lasting_memory(len(coefs)), CHOSEN]
        inputs, fits = columns[:, :-1], np.minimum(series, len(long) - 1)
        target = (
            columns[:, -1] - (inputs @ long[:, :-1].T + long[:, -1])[np.arange(len(fits)), fits]
        )
        if len(target) < _LEAST_ROWS:
            return None
        # Leaves are means, which a few wild errors would set.
        target = np.clip(target, *np.quantile(target, [0.005, 0.995]))
        rows = inputs, target, anchors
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
