"""Fits for when the inputs cannot be relied on. They are made once a round, from the long memory.

| fit | serves when |
|---|---|
| without the known covariates | those have no value for the period |
| at a high gamma | the inputs shift further than they have in training |
| on an invariant subset | an input's effect has changed |

The last two compete like any candidate, and have no weight until they earn it.
"""

from dataclasses import dataclass, field
from typing import Self

import numpy as np

from robustcast._utils.arrays import Floats, Integers
from robustcast.core.anchor import mean_squared_error
from robustcast.core.moments import Moments
from robustcast.forecasting.candidates.anchor.chain import apply
from robustcast.forecasting.candidates.anchor.search import DROPPED, solve
from robustcast.forecasting.candidates.anchor.weights import TrainingRows
from robustcast.forecasting.data.adjusted import Panel
from robustcast.forecasting.features.design import Design, Features, FeatureVersion
from robustcast.forecasting.training.timeline import Timeline


@dataclass
class RobustFits:
    names: tuple[str, ...]
    coefs: Timeline = field(default_factory=Timeline)
    """(round, fit, column): without the known covariates, and then one for each name."""
    widening: Timeline = field(default_factory=Timeline)
    """The first fit's error over that of the fit with every covariate."""

    @classmethod
    def begin(cls, panel: Panel) -> "RobustFits":
        return cls(())

    def frozen(self) -> Self:
        return self

    def learn(self, rows: TrainingRows, version: FeatureVersion, reference: Floats) -> None:
        pass

    def with_named_anchors(self, between: Moments) -> Moments:
        return between

    def refit(
        self,
        start: int,
        total: Moments,
        between: Moments,
        gamma: float,
        ridge: Floats,
        features: Features,
    ) -> None:
        if not len(features.known_columns):
            return
        blind = ridge.copy()
        blind[features.known_columns] *= DROPPED
        fits = np.array([solve(total, between, gamma, each) for each in (blind, ridge)])
        errors = (
            mean_squared_error(total, fits[:, :-1], fits[:, -1]) + 1e-9
            if total.weight
            else np.ones(2)
        )
        starts = np.array([start])
        self.coefs = self.coefs.extended(starts, fits[None, :1])
        self.widening = self.widening.extended(starts, np.sqrt(errors[:1] / errors[1]).clip(1, 100))

    def forecast(self, design: Design, origins: Integers) -> list[Floats]:
        if not len(self.coefs.starts):
            return [np.full(design.base.shape, np.nan), np.ones(design.base.shape)]
        fitted = apply(design, self.coefs.values[:, None], self.coefs.serving(origins))
        return [fitted[0], self.widening.at(origins)[:, None], *fitted[1:]]
