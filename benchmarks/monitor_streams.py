"""Simulated and real streams for the monitor's benchmark, and the logs of their forecasts.

The monitor's constants were tuned on the generators in tests/monitoring. A few were later revised
on these, with seeds from 7000 on and with the first three quiet hourly runs.
"""

import hashlib
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cache
from pathlib import Path

import numpy as np
import polars as pl
from scipy.signal import lfilter

import robustcast
from robustcast._utils.arrays import Floats
from robustcast._utils.packing import pack, unpack
from robustcast.forecasting.learner import Learner
from robustcast.forecasting.log import ForecastLog, join
from robustcast.tables.columns import Columns
from robustcast.tables.grid import Grid
from robustcast.tables.read import read_table
from robustcast.tables.table import Table
from robustcast.tables.tidy import tidy

DATA = Path(__file__).resolve().parents[2] / "shared/data"
START = datetime(2019, 4, 1)
_INPUTS = ("x0", "x1", "x2")
# Rows in a block, blocks in a year, and the horizon.
_PACES = {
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
        changes = {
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

    def log(self, seed: int, blocks: int, change: str, at: int, own: bool) -> "Logged":
        """The log of robustcast's `own` forecaster, or else of a user's regression."""
        frame = self.frame(seed, blocks, change, at)
        if own:
            name = repr((self, seed, blocks, change, at))
            columns = Columns(("time",), "y", ("site",), known=_INPUTS)
            return logged(name, lambda: tidy(frame, columns), _PACES[self.step][2])
        forecasts = [self._regression(one) for one in frame.partition_by("site")]
        log = ForecastLog.from_frame(
            frame.with_columns(yhat=pl.Series(np.concatenate(forecasts), nan_to_null=True)),
            time="time",
            actual="y",
            forecast="yhat",
            series="site",
            inputs=_INPUTS,
        )
        assert log.grid
        return Logged(log.grid, log)

    def _regression(self, frame: pl.DataFrame) -> Floats:
        """Least squares on the inputs and the cycle, refitted before each block.

        A block's weight halves in 30 blocks, and the first 20 have no forecast.
        """
        (rows, year, _), steps = _PACES[self.step], np.arange(frame.height)
        if rows > 1:
            cycle = np.eye(24)[steps * 24 // rows % 24]
        else:
            angles = 2 * np.pi / (7 if year == 365 else year) * np.outer(steps, (1, 2, 3))
            cycle = np.column_stack([np.ones(len(steps)), np.sin(angles), np.cos(angles)])
        blocks = np.column_stack([cycle, frame[[*_INPUTS, "y"]]])
        blocks = blocks.reshape(-1, rows, blocks.shape[1])
        grams = lfilter([0, 1], [1, -(0.5 ** (1 / 30))], blocks.mT @ blocks, axis=0)[20:]
        forecast = np.full((len(blocks), rows, 1), np.nan)
        forecast[20:] = blocks[20:, :, :-1] @ np.linalg.solve(
            grams[:, :-1, :-1], grams[:, :-1, -1:]
        )
        return forecast.ravel()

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


@dataclass(frozen=True)
class Logged:
    grid: Grid
    log: ForecastLog


@cache
def _folder() -> Path:
    """For logs made by this code. The forecaster takes far longer than the monitor."""
    package = Path(robustcast.__file__).parent
    sources = [Path(__file__), *sorted((package / "forecasting").rglob("*.py"))]
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:12]
    folder = Path(tempfile.gettempdir(), f"robustcast-logs-{digest}")
    folder.mkdir(exist_ok=True)
    return folder


def logged(name: str, load: Callable[[], Table], horizon: int) -> Logged:
    """The default forecaster's log of a table's whole history."""
    path = _folder() / hashlib.sha256(name.encode()).hexdigest()
    if not path.exists():
        table = load()
        learner, first = Learner(table.grid, table.columns, horizon), int(table.periods().min())
        path.write_bytes(pack(Logged(table.grid, join(list(learner.advance(table, since=first))))))
    return unpack(Logged, path.read_bytes())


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
