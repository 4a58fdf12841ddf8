"""The forecast logs that the monitor's benchmarks read: of simulated and of real streams."""

import hashlib
import tempfile
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import polars as pl

import robustcast
from benchmarks.places import DATA
from robustcast._utils.packing import pack, unpack
from robustcast.forecasting.learner import Learner
from robustcast.forecasting.log import ForecastLog, join
from robustcast.tables.columns import Columns
from robustcast.tables.read import read_table
from robustcast.tables.table import Table
from robustcast.tables.tidy import tidy
from simulations import markets
from simulations.markets import INPUTS, Market

FORECASTERS = ("regression", "chaser", "own")


def market_log(
    market: Market, forecaster: str, seed: int, blocks: int, change: str, at: int
) -> ForecastLog:
    """A change befalls the market in block `at`. `forecaster` is one of `FORECASTERS`.

    A `release` leaves the market alone, and adds 3 × x0 to a forecast that is not our own.
    """
    if forecaster == "own":
        columns = Columns(("time",), "y", ("site",), known=INPUTS)
        return own_log(
            repr((market, seed, blocks, change, at)),
            lambda: tidy(market.frame(seed, blocks, change, at), columns),
            market.horizon,
        )
    frame = market.frame(seed, blocks, change, at)
    forecasts = [getattr(market, forecaster)(one) for one in frame.partition_by("site")]
    released = (pl.int_range(pl.len()).over("site") >= at * market.rows) & (change == "release")
    yhat = 3 * pl.col("x0") * released + pl.Series(np.concatenate(forecasts), nan_to_null=True)
    return ForecastLog.from_frame(
        frame.with_columns(yhat=yhat),
        time="time",
        actual="y",
        forecast="yhat",
        series="site",
        inputs=INPUTS,
    )


@cache
def _folder() -> Path:
    """For logs made by this code. The forecaster takes far longer than the monitor."""
    package = Path(robustcast.__file__).parent
    sources = [Path(markets.__file__), *sorted((package / "forecasting").rglob("*.py"))]
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:12]
    folder = Path(tempfile.gettempdir(), f"robustcast-logs-{digest}")
    folder.mkdir(exist_ok=True)
    return folder


def own_log(name: str, load: Callable[[], Table], horizon: int) -> ForecastLog:
    """The default forecaster's log of a table's whole history, kept on disk under `name`."""
    path = _folder() / hashlib.sha256(name.encode()).hexdigest()
    if not path.exists():
        table = load()
        learner, first = Learner(table.grid, table.columns, horizon), int(table.periods().min())
        log = join(list(learner.advance(table, since=first)))
        path.write_bytes(pack(replace(log, grid=table.grid)))
    return unpack(ForecastLog, path.read_bytes())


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
