"""Simulated streams with a known change, and the forecasts that a user might make of them."""

from dataclasses import dataclass
from datetime import datetime, timedelta

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy.signal import lfilter

Floats = NDArray[np.float64]

START = datetime(2019, 4, 1)
INPUTS = ("x0", "x1", "x2")
GROSS = 8
"""The size of a spike, a dip or a jump, in standard deviations of the noise."""
# Rows in a block, blocks in a year, and the horizon.
_PACES = {
    "5m": (288, 365, 288),
    "15m": (96, 365, 96),
    "1h": (24, 365, 24),
    "1d": (1, 365, 7),
    "1w": (1, 52, 4),
    "1mo": (1, 12, 3),
}


@dataclass(frozen=True)
class Market:
    """y = 30 + a cycle + x0 - x1 + x2 / 2 + noise, where each x has unit variance.

    x0 mixes a quick and a slow process with the cycle, x1 goes with x0, and x2 is skewed. The noise
    is ARMA(1, 1), with Laplace shocks under GARCH if `bursty`, and otherwise normal ones.
    """

    step: str
    noise: float
    """Its standard deviation."""
    bursty: bool = True
    centre: float = 0.0
    """The mean of x0. A change of its slope then moves the level too."""
    drift: float = 0.0
    """The yearly trend, and the amplitude of a yearly season that no input explains."""
    counts: bool = False
    """y is instead Poisson, with a mean of 2 that varies by weekday."""
    series: int = 1
    broken: int = 1

    @property
    def rows(self) -> int:
        return _PACES[self.step][0]

    @property
    def horizon(self) -> int:
        return _PACES[self.step][2]

    def delay(self, seed: int) -> float:
        """How far into its block a spike, a dip or a jump begins, as a share."""
        return seed * 37 % self.rows / self.rows

    def frame(self, seed: int, blocks: int, change: str, at: int) -> pl.DataFrame:
        """`change` befalls the `broken` series from block `at` on. A `shift` moves every input."""
        rng, (rows, year, _) = np.random.default_rng([2019, seed]), _PACES[self.step]
        time, shape = np.arange(blocks * rows) / rows, (self.series, blocks * rows)
        after = (time >= at) & (np.arange(self.series) < self.broken)[:, None]
        turn = time % 1 if rows > 1 else time / (7 if year == 365 else year) % 1
        cycle = np.cos(2 * np.pi * turn) + 0.6 * np.sin(4 * np.pi * turn)
        # Memories are given for an hour, or for a period if that is longer.
        pace = min(24 / rows, 1)
        quick, slow, memory = (0.8, 0.97, 0.85) if rows > 1 else (0.2, 0.85, 0.6)
        a, b, c, d = (_wander(rng, shape, each**pace) for each in (quick, slow, quick, slow))
        x0 = 0.72 * a + 0.62 * b + 0.38 * cycle
        inputs = np.array([x0, 0.4 * x0 + 0.92 * c, (d + 0.3 * (d**2 - 1)) / 1.09])
        inputs += 2 * (time >= at) * (change == "shift")
        inputs[0] += self.centre
        noise = self._noise(rng, shape, memory**pace)
        peaks = (
            5 * self.noise * np.isin(np.floor(time % 1 * 24 + 1e-6), (7, 18)) * (change == "peaks")
        )
        bad_day = (time >= at + seed % 24 / 24) & (time < at + 1 + seed % 24 / 24)
        # From one row to three quarters of an hour, at any time of day.
        row = np.arange(len(time)) - at * rows - round(self.delay(seed) * rows)
        brief = (row >= 0) & (row <= seed % 9 * rows // 288)
        changes = {
            "spike": GROSS * self.noise * (row == 0),
            "dip": -GROSS * self.noise * brief,
            "brief jump": GROSS * self.noise * brief,
            "jump": GROSS * self.noise * (row >= 0),
            "slope 2": inputs[0],
            "slope 4": 3 * inputs[0],
            "slope 6": 5 * inputs[0],
            "level": 4 * self.noise,
            "noise": 2 * noise,
            "peaks": -peaks,
            "bad day": bad_day * (3 * noise if seed % 2 else rng.choice([-6, 6]) * self.noise),
        }
        target = 30 + 2 * cycle + peaks + inputs[0] - inputs[1] + inputs[2] / 2 + noise
        target += self.drift * (time / year + np.sin(2 * np.pi * time / year))
        target += after * changes.get(change, 0)
        if self.counts:
            target = rng.poisson((2 + 0.5 * cycle) * np.where(after & (change == "halved"), 0.5, 1))
        end = START + timedelta(days=367 * blocks / year)
        times = pl.datetime_range(START, end, self.step, eager=True)[: len(time)]
        return pl.DataFrame(
            {
                "site": np.repeat([f"s{row}" for row in range(self.series)], len(time)),
                "time": pl.concat([times] * self.series),
                "y": target.ravel(),
                **{f"x{column}": values.ravel() for column, values in enumerate(inputs)},
            }
        )

    def regression(self, frame: pl.DataFrame) -> Floats:
        """Least squares on the inputs and the cycle, refitted before each block.

        A block's weight halves in 30 blocks, and the first 20 have no forecast.
        """
        (rows, year, _), steps = _PACES[self.step], np.arange(frame.height)
        if rows > 1:
            cycle = np.eye(24)[steps * 24 // rows % 24]
        else:
            angles = 2 * np.pi / (7 if year == 365 else year) * np.outer(steps, (1, 2, 3))
            cycle = np.column_stack([np.ones(len(steps)), np.sin(angles), np.cos(angles)])
        blocks = np.column_stack([cycle, frame[[*INPUTS, "y"]]])
        blocks = blocks.reshape(-1, rows, blocks.shape[1])
        grams = lfilter([0, 1], [1, -(0.5 ** (1 / 30))], blocks.mT @ blocks, axis=0)[20:]
        forecast = np.full((len(blocks), rows, 1), np.nan)
        forecast[20:] = blocks[20:, :, :-1] @ np.linalg.solve(
            grams[:, :-1, :-1], grams[:, :-1, -1:]
        )
        return forecast.ravel()

    def chaser(self, frame: pl.DataFrame) -> Floats:
        """The regression, corrected by its recent errors. It soon follows a new level."""
        forecast = self.regression(frame)
        errors = np.nan_to_num(frame["y"].to_numpy() - forecast).reshape(-1, self.rows).mean(axis=1)
        return forecast + lfilter([0, 0.5], [1, -0.5], errors).repeat(self.rows)

    def _noise(self, rng: np.random.Generator, shape: tuple[int, int], memory: float) -> Floats:
        shocks = rng.laplace(0, 0.5**0.5, shape) if self.bursty else rng.normal(size=shape)
        variance = np.ones(shape[0])
        for row in shocks.T if self.bursty else ():
            row *= np.sqrt(variance)
            variance = 0.05 + 0.08 * row**2 + 0.87 * variance
        spread = np.sqrt(1 + (memory - 0.15) ** 2 / (1 - memory**2))
        return self.noise * lfilter([1, -0.15], [1, -memory], shocks) / spread


def _wander(rng: np.random.Generator, shape: tuple[int, int], memory: float) -> Floats:
    return lfilter([np.sqrt(1 - memory**2)], [1, -memory], rng.normal(size=shape))
