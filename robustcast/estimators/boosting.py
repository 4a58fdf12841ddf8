"""Anchor boosting on LightGBM."""

from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from robustcast._utils.arrays import Floats, Integers
from robustcast._utils.errors import InputError, RobustcastError
from robustcast.core.anchor.projection import Projection
from robustcast.core.anchor.trees import MAX_LEAVES, BoostingResidual, find_leaves
from robustcast.core.trees import Trees
from robustcast.estimators.base import AnchorEstimator, finite_gamma
from robustcast.estimators.inputs.anchors import AnchorCoder


class AnchorBoosting(AnchorEstimator):
    """Boosted trees that minimise |r - Pr|² + gamma |Pr|², P projecting on the centred anchors.

    LightGBM grows each tree on the loss's gradient; then all its leaf values take one joint Newton
    step (Londschien, Burger, Rätsch and Bühlmann, 2025). Gamma = 1 is ordinary boosting. The other
    parameters mean what they do in LightGBM. Needs the `boost` extra.
    """

    def __init__(
        self,
        gamma: float = 2.0,
        *,
        n_estimators: int = 100,
        learning_rate: float = 0.1,
        max_depth: int = 3,
        num_leaves: int = 31,
        min_child_samples: int = 20,
        n_jobs: int | None = None,
    ) -> None:
        self.gamma = gamma
        self.n_estimators = n_estimators
        self.learning_rate = learning_rate
        self.max_depth = max_depth
        self.num_leaves = num_leaves
        self.min_child_samples = min_child_samples
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any, anchor: Any = None, sample_weight: Any = None) -> Self:
        """Fit; `anchor` is as for `AnchorRegression`. Rows too few to split give their mean."""
        try:
            import lightgbm
        except ImportError as error:
            raise RobustcastError("Boosting needs LightGBM: install robustcast[boost].") from error
        gamma, settings = finite_gamma(self.gamma), self._settings()
        rows = self._training_rows(X, y, anchor, sample_weight, AnchorCoder(), anchored=gamma != 1)
        weights = None if rows.weights is None else rows.weights / rows.weights.mean()
        projection = Projection(rows.anchors, weights)
        centred = projection.centred(rows.target)
        self.intercept_ = float(rows.target[0] - centred[0])
        # LightGBM's gradients are single precision, so they are kept near 1.
        self._scale = float(np.abs(centred).max()) or 1.0
        residual = BoostingResidual(centred / self._scale, projection, gamma)
        hessian = projection.weights.astype(np.float32)
        # Trees compare inputs in single precision, so a column far from zero is moved there first.
        self._offset = np.clip(0.0, rows.inputs.min(axis=0), rows.inputs.max(axis=0))
        inputs = self._single(rows.inputs)
        columns = inputs.T

        # Placing bin edges from every row would take as long as growing the trees.
        settings["bin_construct_sample_cnt"] = int(np.clip(len(rows) // 8, 30_000, 200_000))
        data = lightgbm.Dataset(inputs, params=settings).construct()
        booster = lightgbm.Booster(settings, data)
        splittable = any(data.feature_num_bin(column) for column in range(len(columns)))
        for tree in range(self.n_estimators if splittable else 0):
            if booster.update(fobj=lambda *_: (residual.gradient, hessian)):
                break
            grown = booster.dump_model(start_iteration=tree, num_iteration=1)["tree_info"][0]
            leaf = find_leaves(columns, *_splits(grown))
            values = residual.step(leaf, grown["num_leaves"], self.learning_rate)
            for position, value in enumerate(values):
                booster.set_leaf_output(tree, position, value)
        self._booster = booster.free_dataset()
        return self

    def trees(self) -> Trees:
        """The fitted trees as plain arrays, which predict without LightGBM."""
        trees = []
        for tree in self._booster.dump_model()["tree_info"]:
            nodes, columns, values, children = [tree["tree_structure"]], [], [], []
            for node in nodes:
                columns.append(column := node.get("split_feature", -1))
                children.append((len(nodes), len(nodes) + 1))
                if column < 0:
                    values.append(self._scale * node["leaf_value"])
                else:
                    values.append(node["threshold"] + self._offset[column])
                    nodes += [node["left_child"], node["right_child"]]
            trees.append((np.array(columns), np.array(values), np.array(children)))
        return Trees.join(self.intercept_, trees)

    def _predict(self, inputs: Floats) -> Floats:
        trees = np.asarray(
            self._booster.predict(self._single(inputs), num_threads=self.n_jobs or 0)
        )
        predicted: Floats = self.intercept_ + self._scale * trees
        return predicted

    def _single(self, inputs: Floats) -> NDArray[np.float32]:
        single = np.empty(inputs.shape, dtype=np.float32, order="F")
        with np.errstate(over="ignore"):
            np.subtract(inputs, self._offset, out=single)
        return single

    def _settings(self) -> dict[str, Any]:
        for name, least in {
            "n_estimators": 1,
            "max_depth": -1,
            "num_leaves": 2,
            "min_child_samples": 1,
        }.items():
            value = getattr(self, name)
            if not isinstance(value, Integral) or value < least:
                raise InputError(f"{name} must be a whole number, {least} or more; got {value!r}.")
        if self.num_leaves > MAX_LEAVES:
            raise InputError(f"num_leaves can be at most {MAX_LEAVES}; got {self.num_leaves}.")
        if not (isinstance(self.learning_rate, Real) and 0 < self.learning_rate <= 1):
            raise InputError(
                f"learning_rate must be above 0 and at most 1; got {self.learning_rate!r}."
            )
        return {
            "objective": "none",
            "max_depth": self.max_depth,
            "num_leaves": self.num_leaves,
            "min_data_in_leaf": self.min_child_samples,
            "num_threads": self.n_jobs or 0,
            "force_row_wise": True,
            "verbosity": -1,
        }


def _splits(tree: dict[str, Any]) -> tuple[Integers, Integers, Floats]:
    """A tree's splits in the order made: the leaf that each divided, its feature and its cut."""
    n_splits = tree["num_leaves"] - 1
    parents, features = np.zeros((2, n_splits), dtype=np.int64)
    cuts = np.zeros(n_splits)
    # In LightGBM the left child keeps its parent's leaf number and the right takes the next one.
    pending = [(tree["tree_structure"], 0)]
    while pending:
        node, leaf = pending.pop()
        if (split := node.get("split_index")) is not None:
            parents[split], features[split] = leaf, node["split_feature"]
            cuts[split] = node["threshold"]
            pending += [(node["left_child"], leaf), (node["right_child"], split + 1)]
    return parents, features, cuts
