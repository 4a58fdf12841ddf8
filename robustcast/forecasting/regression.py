"""The regressions of one feature version: their moments, and how rows enter them."""

from dataclasses import dataclass

import numpy as np

from robustcast.core.anchor import mean_squared_error
from robustcast.core.arrays import Flags, Floats, Integers
from robustcast.core.rolling import ROWS, Blocks
from robustcast.forecasting.candidates import CHOSEN, Chain, apply
from robustcast.forecasting.features import Design, Features, FeatureVersion
from robustcast.forecasting.sampling import Lesson
from robustcast.forecasting.search import Search
from robustcast.forecasting.knobs import K


@dataclass
class Regression:
    version: FeatureVersion
    per_target: int
    chains: list[Chain]
    judge: Floats
    """The coefficients whose errors set the rows' weights, through one round."""
    tolerance: float

    def members(self) -> list[str]:
        pairs = zip(self.version.views, self.chains, strict=True)
        return [f"{name}, power {view.power:g}" for view, chain in pairs for name in chain.names]

    def renew_judge(self, coefs: Floats) -> None:
        """Take one entry's coefficients for the coming round."""
        self.judge = coefs[0, -1, 0, CHOSEN].copy()
        total, width = self.chains[0].pooled.moments(0, ROWS), len(self.judge)
        error = mean_squared_error(total, self.judge[:-1], self.judge[-1]) if total.weight else 0.0
        # A young fit flatters itself, so it starts from the naive error, which is 1.
        self.tolerance = K.huber * float((error * total.weight + width) / (total.weight + width)) ** 0.5

    def learn(
        self,
        features: Features,
        lesson: Lesson,
        designs: list[Design],
        weights: Floats,
        blocks: Blocks,
        search: Search,
    ) -> Floats:
        """Return the coefficients after each block, as `Fits` holds them."""
        columns = designs[0].columns
        errors = columns[-1] - self.judge[-1] - np.tensordot(self.judge[:-1], columns[:-1], 1)
        # Huber's weights, from forward errors: a robust loss that needs no second pass.
        weights = weights * self.tolerance / np.maximum(np.abs(errors), self.tolerance)
        known = [i for i, covariate in enumerate(features.panel.covariates) if covariate.known]
        known_columns = np.flatnonzero(np.isin(self.version.variables, known))
        coefs = [
            chain.roll(design.columns, weights, blocks, search.gamma, search.penalties(self.version), self.version, known_columns)
            for chain, design in zip(self.chains, designs, strict=True)
        ]
        return np.stack(coefs, axis=1)


def row_weights(features: Features, lesson: Lesson, designs: list[Design]) -> Floats:
    """(row, series): zero where there is nothing sound to learn."""
    usable = features.panel.learnable[lesson.asks.targets]
    for design in designs:
        usable &= (design.scale > 0) & np.isfinite(design.base)
    return usable * lesson.weights[:, None]
