"""The regressions of one feature version: their moments, and how rows enter them."""

from dataclasses import dataclass

import numpy as np

from robustcast._utils.arrays import Floats
from robustcast.core.anchor import mean_squared_error
from robustcast.core.anchor.rolling import ROWS, Blocks
from robustcast.forecasting.candidates.anchor.batch import Batch
from robustcast.forecasting.candidates.anchor.chain import CHOSEN, Chain
from robustcast.forecasting.candidates.anchor.search import Search
from robustcast.forecasting.data.rhythm import Rhythm
from robustcast.forecasting.features.design import FeatureVersion
from robustcast.forecasting.settings import ModelSettings

# In root mean squares. Within a day, large errors come in runs that have a cause to be learnt;
# in slower data they are more often one-offs.
_HUBER_INTRADAY, _HUBER_SLOWER = 2.5, 1.5


@dataclass
class Regression:
    version: FeatureVersion
    per_target: int
    chains: list[Chain]
    judge: Floats
    """The coefficients whose forecasts set the rows' weights, through one round."""
    huber: float
    error: float = 1.0
    """The judge's root mean square error."""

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
        return cls(
            version,
            per_target,
            chains,
            np.zeros(len(version.groups) + 1),
            _HUBER_INTRADAY if rhythm.intraday else _HUBER_SLOWER,
        )

    def cost(self, n_series: int, rhythm: Rhythm) -> float:
        """Roughly the operations that one view takes for a year of data."""
        width, fits = len(self.judge), 1 + len(self.chains[0].own)
        solving = fits * width**3 / 3 / rhythm.per_block
        # Where the monitor's row is not learnt, it is still forecast.
        rows = n_series * max(self.per_target, 2)
        return (solving + rows * width * (width + 300)) * rhythm.per_year

    def members(self) -> list[str]:
        pairs = zip(self.version.views, self.chains, strict=True)
        names = [f"{name}, power {view.power:g}" for view, chain in pairs for name in chain.names]
        return [*names, *self.version.others]

    def renew_judge(self, coefs: Floats) -> None:
        """Take one entry's coefficients for the coming round."""
        self.judge = coefs[0, -1, 0, CHOSEN].copy()
        total, width = self.chains[0].pooled.moments(0, ROWS), len(self.judge)
        error = mean_squared_error(total, self.judge[:-1], self.judge[-1]) if total.weight else 0.0
        # A young fit flatters itself, so it starts from the naive error, which is 1.
        variance = (error * total.weight + width) / (total.weight + width)
        self.error = float(variance) ** 0.5

    def learn(self, batch: Batch, blocks: Blocks, search: Search) -> Floats:
        """Return the coefficients after each block, as `Fits` holds them."""
        first, stakes = batch.designs[0], batch.stakes
        fitted = first.fitted(self.judge)
        # Huber's weights, from forward errors: a robust loss that needs no second pass.
        robust = 1 / np.maximum(np.abs(first.columns[-1] - fitted) / (self.huber * self.error), 1)
        robust[stakes.planned] = 1  # Those surprises have a cause.
        # On a power scale a rush hour is no noisier than a night, but its errors cost more.
        with np.errstate(invalid="ignore", divide="ignore"):
            height = np.clip(np.abs(first.base + first.scale * fitted) / stakes.level, 0.2, 4)
        cost = np.where(stakes.rows > 0, height, 0) ** min(1 / first.power - 1, 1.5)
        weights = stakes.rows * robust * cost
        known_columns = batch.features.known_columns
        ridge = search.penalties(self.version)
        coefs = [
            chain.roll(design, weights, stakes.series, blocks, search.gamma, ridge, known_columns)
            for chain, design in zip(self.chains, batch.designs, strict=True)
        ]
        return np.stack(coefs, axis=1)
