"""Simulated streams with a known change, and their logs from the default forecaster."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.signal import lfilter

from robustcast._utils.arrays import Floats
from robustcast.forecasting.learner import Learner
from robustcast.forecasting.log import ForecastLog
from robustcast.tables.columns import Columns
from robustcast.tables.table import Table
from robustcast.tables.tidy import tidy

START = datetime(2021, 1, 1)
SLOPES = np.array([1.0, 0.5, -0.5])
LEVEL_RISE = 3.0
"""What a change of level adds, in units of the noise."""


class Pace(NamedTuple):
    rows: int
    """In a block."""
    year: float
    """In blocks."""
    cycle: float
    """The target's own, in rows. One of a single row is none."""
    horizon: int


_PACES = {
    "15m": Pace(96, 365, 96, 96),
    "1h": Pace(24, 365, 24, 24),
    "1d": Pace(1, 365, 1, 7),
    "1w": Pace(1, 52.18, 52.18, 4),
    "1mo": Pace(1, 12, 12, 3),
}


@dataclass(frozen=True)
class World:
    """y = level + a cycle + x0 + x1 / 2 - x2 / 2 + noise. Each x has unit variance."""

    step: str = "1h"
    series: int = 1
    broken: int = 1
    level: float = 20.0
    noise: float = 1.67
    noise_memory: float = 0.8
    freedom: float = 4.0
    volatility: float = 0.4
    volatility_memory: float = 0.0
    input_memory: float = 0.9
    season: float = 0.0
    """The amplitude of a yearly cycle in x0."""
    rise: float = 1.0
    """What a break adds to the slope of x0."""
    input_level: float = 0.0
    """The mean of each x. A change of slope then moves the level too."""
    peak: float = 0.0
    """What the last twelfth of each year adds."""
    weekend: float = 0.0
    """What the last two of every seven rows add."""

    @property
    def pace(self) -> Pace:
        return _PACES[self.step]

    def draw(self, seed: int, blocks: int, change: str, at: int) -> tuple[Floats, Floats]:
        """The inputs, and all that the true model from before the change leaves unexplained.

        `change` befalls the `broken` series in block `at`; a `shift` moves every input.
        """
        rng, rows = np.random.default_rng(seed), self.pace.rows
        steps = np.arange(blocks * rows) / rows
        shape, after = (self.series, len(steps)), steps >= at
        inputs = _autoregressive(rng.normal(size=(3, *shape)), self.input_memory)
        inputs[0] += self.season * np.sin(2 * np.pi * (steps / self.pace.year + rng.random()))
        swings = _autoregressive(rng.normal(size=(self.series, blocks)), self.volatility_memory)
        shocks = rng.standard_t(self.freedom, shape) * np.sqrt(1 - 2 / self.freedom)
        shocks *= np.exp(self.volatility * swings).repeat(rows, axis=1)
        noise = self.noise * _autoregressive(shocks, self.noise_memory)
        inputs += self.input_level
        if change == "shift":
            inputs += 2 * after * inputs.std(axis=-1, keepdims=True)
        hit = slice(self.broken)
        changes = {
            "slope": self.rise * inputs[0, hit],
            "slope lost": -inputs[0, hit],
            "slope ramp": inputs[0, hit] * np.minimum((steps - at) / 10, 1),
            "level": LEVEL_RISE * self.noise,
            "noise": 2 * noise[hit],
        }
        noise[hit] += after * changes.get(change, 0)
        return inputs, noise

    def table(self, seed: int, blocks: int, change: str = "none", at: int = 0) -> Table:
        inputs, noise = self.draw(seed, blocks, change, at)
        periods = np.arange(noise.shape[1])
        cycle = 2 * np.sin(2 * np.pi * periods / self.pace.cycle)
        cycle += self.peak * (periods / self.pace.rows / self.pace.year % 1 >= 11 / 12 - 1e-9)
        cycle += self.weekend * (periods % 7 >= 5)
        target = self.level + cycle + np.tensordot(SLOPES, inputs, 1) + noise
        end = START + timedelta(days=366 * blocks / self.pace.year)
        times = pl.datetime_range(START, end, self.step, eager=True)[: len(periods)]
        frame = pl.DataFrame(
            {
                "site": pl.Series([f"s{row}" for row in range(self.series)]).gather(
                    np.arange(self.series).repeat(len(periods))
                ),
                "time": pl.concat([times] * self.series),
                "y": target.ravel(),
                **{f"x{column}": values.ravel() for column, values in enumerate(inputs)},
            }
        )
        return tidy(frame, Columns(("time",), "y", ("site",), known=("x0", "x1", "x2")))


def _autoregressive(shocks: Floats, correlation: float) -> Floats:
    return lfilter([np.sqrt(1 - correlation**2)], [1, -correlation], shocks)


def forecast_logs(table: Table, horizon: int) -> list[ForecastLog]:
    return list(Learner(table.grid, table.columns, horizon).advance(table))
