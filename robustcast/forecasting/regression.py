"""The regressions of one feature version: their moments, and how rows enter them."""

from dataclasses import dataclass

import numpy as np

from robustcast.core.anchor import mean_squared_error
from robustcast.core.arrays import Flags, Floats
from robustcast.core.rolling import ROWS, Blocks
from robustcast.forecasting.candidates import CHOSEN, Chain
from robustcast.forecasting.features import Design, Features, FeatureVersion
from robustcast.forecasting.rhythm import Rhythm
from robustcast.forecasting.sampling import Lesson
from robustcast.forecasting.search import Search
from robustcast.forecasting.settings import ModelSettings

_HUBER = 3.0


@dataclass
class Regression:
    version: FeatureVersion
    per_target: int
    chains: list[Chain]
    judge: Floats
    """The coefficients whose forecasts set the rows' weights, through one round."""
    tolerance: float = _HUBER

    @classmethod
    def begin(
        cls,
        version: FeatureVersion,
        per_target: int,
        n_series: int,
        rhythm: Rhythm,
        settings: ModelSettings,
    ) -> "Regression":
        chains = [Chain.begin(version, n_series, rhythm, settings) for _ in version.views]
        return cls(version, per_target, chains, np.zeros(len(version.groups) + 1))

    def cost(self, n_series: int, rhythm: Rhythm) -> float:
        """Roughly the operations that one view takes for a year of data."""
        width, fits = len(self.judge), 1 + len(self.chains[0].own)
        solving = fits * width**3 / 3 / rhythm.per_block
        return (solving + n_series * self.per_target * width * (width + 300)) * rhythm.per_year

    def members(self) -> list[str]:
        pairs = zip(self.version.views, self.chains, strict=True)
        return [f"{name}, power {view.power:g}" for view, chain in pairs for name in chain.names]

    def renew_judge(self, coefs: Floats) -> None:
        """Take one entry's coefficients for the coming round."""
        self.judge = coefs[0, -1, 0, CHOSEN].copy()
        total, width = self.chains[0].pooled.moments(0, ROWS), len(self.judge)
        error = mean_squared_error(total, self.judge[:-1], self.judge[-1]) if total.weight else 0.0
        # A young fit flatters itself, so it starts from the naive error, which is 1.
        variance = (error * total.weight + width) / (total.weight + width)
        self.tolerance = _HUBER * float(variance) ** 0.5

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
        first, level = designs[0], features.histories[0].means[-1][lesson.asks.latest]
        fitted = self.judge[-1] + np.tensordot(self.judge[:-1], first.columns[:-1], 1)
        # Huber's weights, from forward errors: a robust loss that needs no second pass.
        errors = np.maximum(np.abs(first.columns[-1] - fitted), self.tolerance)
        weights = weights * self.tolerance / errors * _stakes(first, fitted, level, weights > 0)
        known = [i for i, covariate in enumerate(features.panel.covariates) if covariate.known]
        known_columns = np.flatnonzero(np.isin(self.version.variables, known))
        ridge = search.penalties(self.version)
        coefs = [
            chain.roll(design, weights, blocks, search.gamma, ridge, known_columns)
            for chain, design in zip(self.chains, designs, strict=True)
        ]
        return np.stack(coefs, axis=1)


def _stakes(design: Design, fitted: Floats, level: Floats, usable: Flags) -> Floats:
    """What an error in each row costs in the user's units, beside a typical row's.

    Rows are scaled to equal noise, but an error in a rush hour or in a large series matters more.
    The bounds keep any one series from ruling the fit.
    """
    curve, level = 1 / design.power - 1, np.abs(level) + design.scale
    with np.errstate(invalid="ignore", divide="ignore"):
        in_series = np.clip(np.abs(design.base + design.scale * fitted) / level, 0.2, 4)
        unit = np.where(usable, design.scale * level**curve, 0)
        typical = unit.sum(axis=1, keepdims=True) / usable.sum(axis=1, keepdims=True)
        return np.where(usable, in_series ** min(curve, 1.5) * np.clip(unit / typical, 0.1, 10), 0)


def row_weights(features: Features, lesson: Lesson, designs: list[Design]) -> Floats:
    """(row, series): zero where there is nothing sound to learn."""
    usable = features.panel.learnable[lesson.asks.targets]
    for design in designs:
        usable &= (design.scale > 0) & np.isfinite(design.base)
    return usable * lesson.weights[:, None]
