"""Gives mlforecast and statsforecast the same data as robustcast, in the shape that they need."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.places import PEERS
from robustcast.forecasting.data.rhythm import Rhythm
from robustcast.tables.table import SERIES, TARGET

SCRIPT = PEERS / "forecast.py"


def peer_python():
    python = os.environ.get("PEER_PYTHON")
    if not python:
        sys.exit("Set PEER_PYTHON to a Python that has benchmarks/peers/forecast.txt installed.")
    return python


def full_grid(table, stop):
    """The peers refuse gaps, so each takes the value a season earlier, or else the last one."""
    rhythm, known = Rhythm(table.grid), table.columns.known
    rows = table.frame.select(*known, unique_id=SERIES, y=TARGET).with_columns(ds=table.periods())
    firsts = rows.drop_nulls("y").group_by("unique_id").agg(pl.col("ds").min())
    grid = firsts.with_columns(ds=pl.int_ranges("ds", stop)).explode("ds")
    frame = grid.join(rows, on=["unique_id", "ds"], how="left").sort("unique_id", "ds")
    clock = pl.Series(table.grid.local(frame["ds"].to_numpy()).astype("datetime64[us]"))
    calendar = {"_hour": clock.dt.hour()} if rhythm.intraday else {"_week": clock.dt.week()}
    calendar |= {"_weekday": clock.dt.weekday()} if rhythm.has_weekdays else {}
    near = pl.col("y").forward_fill(3).fill_null(pl.col("y").shift(rhythm.per_season))
    return frame.with_columns(
        near.forward_fill().over("unique_id"),
        *(pl.col(name).forward_fill().over("unique_id") for name in known),
        **calendar,
    ).with_columns(pl.col(pl.String).exclude("unique_id").rank("dense"))


def run_peer(table, horizon, origins, threads=1, **job):
    """The peer's forecasts, with `series`, `origin` and `time` as in ours, and its timings."""
    job |= {"horizon": horizon, "origins": np.asarray(origins).tolist(), "threads": threads}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        full_grid(table, job["origins"][-1] + horizon).write_parquet(folder / "data.parquet")
        (folder / "job.json").write_text(json.dumps(job))
        done = subprocess.run([peer_python(), SCRIPT, folder], stdout=subprocess.PIPE, check=True)
        frame = pl.read_parquet(folder / "forecasts.parquet")
    forecasts = frame.select(
        "forecast",
        series="unique_id",
        origin=table.grid.times(frame["origin"].to_numpy()),
        time=table.grid.times(frame["ds"].to_numpy()),
    )
    return forecasts, json.loads(done.stdout.splitlines()[-1])


def peer_setups(table):
    """Several set-ups of each peer. The comparison takes whichever turns out best."""
    rhythm = Rhythm(table.grid)
    block, season = rhythm.per_block, rhythm.per_season
    trees = {"peer": "lightgbm", "trees": {"n_estimators": 300, "learning_rate": 0.05}}
    if rhythm.intraday:
        lags = [block, 2 * block, season, 2 * season]
        trees |= {"means": [block, season], "refit": 28 * block}
        return {
            "mlforecast": trees | {"lags": lags},
            "mlforecast, short lags": trees | {"lags": [1, 2, 3, *lags]},
        }
    lags = sorted({1, 2, 3, 4, season, 2 * season} - {104})
    trees |= {"lags": lags, "means": [4, 13], "refit": 28 if rhythm.has_weekdays else 1}
    return {
        "mlforecast": trees | {"scale": True},
        "mlforecast, differenced": trees | {"scale": True, "differences": True},
        "AutoETS": {"peer": "ets", "season": season if season < 24 else 1},
    }
