"""A random forest on anchor-transformed data."""

from typing import Any, Self

import numpy as np
from sklearn.ensemble import RandomForestRegressor

from robustcast._utils.arrays import Floats
from robustcast.core.anchor.projection import Projection
from robustcast.core.trees import Trees
from robustcast.estimators.base import AnchorEstimator, finite_gamma
from robustcast.estimators.inputs.anchors import AnchorCoder


class AnchorForest(AnchorEstimator):
    """A random forest fitted to X + (√gamma - 1) PX and y + (√gamma - 1) Py, and applied to raw X.

    P is the projection on the centred anchors. For a linear model this transform is anchor
    regression exactly; for a forest it is a heuristic. Gamma = 1 is the plain forest. The other
    parameters are those of scikit-learn's `RandomForestRegressor`, which is kept as `forest_`.
    """

    def __init__(
        self,
        gamma: float = 2.0,
        *,
        n_estimators: int = 100,
        min_samples_leaf: int = 5,
        max_depth: int | None = None,
        max_features: float | str = 1.0,
        max_samples: float | None = None,
        n_jobs: int | None = None,
        random_state: int | None = None,
    ) -> None:
        self.gamma = gamma
        self.n_estimators = n_estimators
        self.min_samples_leaf = min_samples_leaf
        self.max_depth = max_depth
        self.max_features = max_features
        self.max_samples = max_samples
        self.n_jobs = n_jobs
        self.random_state = random_state

    def fit(self, X: Any, y: Any, anchor: Any = None) -> Self:
        """Fit; `anchor` is as for `AnchorRegression`."""
        settings = self.get_params()
        gamma = finite_gamma(settings.pop("gamma"))
        rows = self._training_rows(X, y, anchor, None, AnchorCoder(), anchored=gamma != 1)
        # The forest works in single precision, which a large offset would use up.
        self._centre = np.median(rows.inputs, axis=0), np.median(rows.target)
        both = np.column_stack([rows.inputs - self._centre[0], rows.target - self._centre[1]])
        both = Projection(rows.anchors, None).transform(both, gamma)
        self.forest_ = RandomForestRegressor(**settings).fit(both[:, :-1], both[:, -1])
        self.feature_importances_ = self.forest_.feature_importances_
        return self

    def trees(self) -> Trees:
        """The fitted forest as plain arrays."""
        trees = []
        for tree in (estimator.tree_ for estimator in self.forest_.estimators_):
            cuts = tree.threshold + self._centre[0][tree.feature.clip(0)]
            outputs = tree.value.ravel() / len(self.forest_.estimators_)
            children = np.column_stack([tree.children_left, tree.children_right])
            trees.append((tree.feature, np.where(tree.feature < 0, outputs, cuts), children))
        return Trees.join(float(self._centre[1]), trees)

    def _predict(self, inputs: Floats) -> Floats:
        predicted: Floats = self.forest_.predict(inputs - self._centre[0]) + self._centre[1]
        return predicted
