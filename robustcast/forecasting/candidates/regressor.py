"""Any scikit-learn regressor as a candidate, on the inputs that the trees have."""

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from robustcast._utils.arrays import Floats
from robustcast._utils.errors import InputError
from robustcast.forecasting.candidates.base import Candidate
from robustcast.forecasting.data.queries import Queries
from robustcast.forecasting.data.rhythm import Rhythm
from robustcast.forecasting.features import history
from robustcast.forecasting.features.design import Features, FeatureVersion
from robustcast.forecasting.panel import Panel
from robustcast.forecasting.settings import ModelSettings
from robustcast.forecasting.training.schedule import Sampling
from robustcast.forecasting.tuning import TREES

_LEAST_ROWS = 30


class Given(str):
    """An entry of `ModelSettings.candidates`: a name, with the unfitted `estimator` behind it."""

    estimator: Any

    @classmethod
    def of(cls, estimator: Any, taken: list[str]) -> Self:
        """Named after its class, with a number if that name is `taken`. It is left untouched."""
        from sklearn.base import BaseEstimator, clone, is_regressor

        if not (isinstance(estimator, BaseEstimator) and is_regressor(estimator)):
            raise InputError(
                f"{estimator!r} cannot be a candidate. Give a scikit-learn regressor, such as "
                "Ridge(), or a subclass of Candidate."
            )
        name = type(estimator).__name__
        alike = sum(other.partition(" ")[0] == name for other in taken)
        given = cls(f"{name} {alike + 1}" if alike else name)
        # The same data must give the same forecast.
        settings = estimator.get_params().items()
        seeds = {
            key: 0 for key, value in settings if key.endswith("random_state") and value is None
        }
        given.estimator = clone(estimator).set_params(**seeds)
        return given


@dataclass
class Regressor(Candidate):
    """A fit pools all series and steps, and learns a simple forecast's errors, over their size."""

    guest = True

    given: Given
    settings: ModelSettings
    sampling: Sampling
    version: FeatureVersion | None = None
    fits: dict[int, Any] = field(default_factory=dict)
    """By the first period that each has not learnt. A row gets the newest at its origin."""

    @property
    def names(self) -> tuple[str, ...]:
        return (str(self.given),)

    def reach(self, rhythm: Rhythm) -> float:
        return history.reach(rhythm)

    def prepare(self, panel: Panel) -> None:
        if len(queries := self._rows(panel)):
            self.version = self._features(panel).freeze(queries)

    def fit(self, panel: Panel) -> None:
        from sklearn.base import clone

        cutoff, horizon = panel.structure.stable.cutoff, self.sampling.horizon
        if self.version is None or not len(queries := self._rows(panel)):
            return
        design = self._features(panel).design(queries, self.version, for_trees=True)
        if design.usable.sum() < _LEAST_ROWS:
            return
        inputs = design.tree_inputs().T[design.usable.ravel()]
        try:
            fitted = clone(self.given.estimator).fit(inputs, design.columns[-1][design.usable])
        except ValueError as error:
            raise InputError(
                f"The candidate {self.given} could not learn from {len(inputs):,} rows, whose "
                f"targets are scaled errors of either sign: {error}"
            ) from error
        oldest = max((at for at in self.fits if at <= cutoff - horizon), default=-np.inf)
        self.fits = {at: fit for at, fit in self.fits.items() if at >= oldest} | {cutoff: fitted}

    def forecast(self, panel: Panel, queries: Queries) -> Floats:
        count = len(panel.series)
        made = np.full((len(queries), count), np.nan)
        if self.version is None or not len(queries):
            return made
        features = self._features(panel, int(queries.latest.min()))
        serving = np.searchsorted(list(self.fits), queries.origins + panel.start, "right") - 1
        for place, fitted in enumerate(self.fits.values()):
            own, size = np.flatnonzero(serving == place), TREES.most_rows // count + 1
            for rows in (own[first : first + size] for first in range(0, len(own), size)):
                design = features.design(queries[rows], self.version, for_trees=True)
                values = np.reshape(fitted.predict(design.tree_inputs().T), design.base.shape)
                made[rows] = np.where(design.scale > 0, design.restore(values), np.nan)
        return made

    def _features(self, panel: Panel, earliest: int = 0) -> Features:
        return Features(panel, np.arange(len(panel.series)), self.settings, earliest)

    def _rows(self, panel: Panel) -> Queries:
        """A sample of the window's training rows, as large as the trees' at most."""
        rhythm, sampling = panel.rhythm, self.sampling
        stop = rhythm.block(panel.structure.stable.cutoff)
        blocks = range(min(rhythm.block(panel.start + 1) + 1, stop), stop)
        rows = len(blocks) * rhythm.per_block * sampling.per_target * sampling.share
        share = TREES.most_rows / max(rows * len(panel.series), TREES.most_rows)
        return sampling.rows(blocks, panel.start, share)[0]
