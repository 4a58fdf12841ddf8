"""Simulated and real streams for the monitor's benchmark, and their scores from the forecaster."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.signal import lfilter

from robustcast._utils.arrays import Floats
from robustcast.forecasting.learner import Learner
from robustcast.forecasting.log import ForecastLog
from robustcast.tables.columns import Columns
from robustcast.tables.read import read_table
from robustcast.tables.table import Table
from robustcast.tables.tidy import tidy

DATA = Path(__file__).resolve().parents[2] / "shared/data"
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


def forward_scores(table: Table, horizon: int) -> list[ForecastLog]:
    return list(Learner(table.grid, table.columns, horizon).advance(table))


def _fred(target: str) -> Table:
    """One series in levels, beside all the others after the transformations that FRED-MD lists."""
    raw = pl.read_csv(DATA / "fred_md/fred_md_2025-09.csv", infer_schema=False)
    codes, columns = raw.row(0, named=True), []
    for name in raw.columns[1:]:
        x = pl.col(name).cast(pl.Float64)
        forms = (x, x.diff(), x.diff().diff(), x.log(), x.log().diff(), x.log().diff().diff())
        form = (*forms, x.pct_change().diff())[int(codes[name]) - 1]
        columns.append(x if name == target else form)
    frame = raw[1:].select(pl.col("sasdate").str.to_datetime("%m/%d/%Y"), *columns)
    others = tuple(name for name in raw.columns[1:] if name != target)
    return tidy(frame, Columns(("sasdate",), target, past=others))


def _read(pattern: str, time: str, target: str, known: str = "", series: str = "") -> Table:
    names = [tuple(filter(None, text.split(","))) for text in (time, series, known)]
    return read_table(sorted(DATA.glob(pattern)), Columns(names[0], target, *names[1:]))


_BIKE = "temp,atemp,hum,windspeed,weathersit,workingday,holiday"
_AIR = "DEWP,HUMI,PRES,TEMP,Iws,cbwd,precipitation"
_METRO = "temp,rain_1h,snow_1h,clouds_all,holiday"
# Each stream's table and horizon.
REAL: dict[str, tuple[Callable[[], Table], int]] = {
    "bike, hourly": (lambda: _read("bike/hour.csv", "dteday,hr", "cnt", _BIKE), 24),
    "bike, daily": (lambda: _read("bike/day.csv", "dteday", "cnt", _BIKE), 14),
    "metro traffic": (lambda: _read("metro*/*.csv", "date_time", "traffic_volume", _METRO), 24),
    "five cities": (lambda: _read("pm25*/*.csv", "year,month,day,hour", "PM_US Post", _AIR), 24),
    "FRED-MD unemployment": (lambda: _fred("UNRATE"), 1),
    "FRED-MD production": (lambda: _fred("INDPRO"), 1),
    "ansett": (lambda: _read("ansett/*.csv", "Week", "Passengers", series="Airports,Class"), 8),
    "tourism": (lambda: _read("tourism/*.csv", "Quarter", "Trips", series="Region,Purpose"), 8),
}
