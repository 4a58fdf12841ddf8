"""Start-up beside mlforecast's, and shapes of data that nothing was tuned on.

    PEER_PYTHON=... python -m benchmarks.interfaces

Times are CPU seconds. Those of commands include starting Python and every import.
"""

import statistics
from pathlib import Path
from tempfile import TemporaryDirectory
from time import process_time

import numpy as np
import polars as pl

import robustcast as rc
from benchmarks.forecast_peers import peer_python
from benchmarks.service import BIKE, cost, robustcast

PEER = Path(__file__).resolve().parent / "peers" / "first_forecast.py"

# Series, periods, minutes in a period, covariates and horizon.
SHAPES = {
    "minutes, 60 days": (1, 60 * 1440, 1, 2, 60),
    "15 minutes, 20 series, a year": (20, 365 * 96, 15, 0, 96),
    "daily, 200 covariates, 4 years": (1, 1460, 1440, 200, 7),
    "daily, 4 years": (1, 1460, 1440, 2, 7),
    "daily, 40 years": (1, 14600, 1440, 2, 7),
}


def first_forecast(folder):
    for file, kind, options in (
        (BIKE.with_name("day.csv"), "DAILY", "--time dteday --horizon 14"),
        (BIKE, "HOURLY", "--time dteday,hr --horizon 24"),
    ):
        line = f"forecast {file} --target cnt {options} --out ours.csv"
        peer = [peer_python(), PEER, file, kind, "theirs.csv"]
        rounds = [(robustcast(line, folder)[0], cost(peer, folder)[0]) for _ in range(5)]
        ours, theirs = map(statistics.median, zip(*rounds, strict=True))
        print(f"{file.name}: {ours:.2f} s, mlforecast {theirs:.2f} s, ratio {ours / theirs:.2f}")


def simulated(series, periods, minutes, covariates):
    random, clock = np.random.default_rng(0), np.tile(np.arange(periods) * minutes, series)
    inputs = random.normal(size=(covariates, len(clock)))
    y = 50 + 10 * np.sin(clock * 2 * np.pi / 10080) + inputs[:2].sum(axis=0)
    keys = {
        "s": np.repeat(np.arange(series), periods),
        "t": np.datetime64("1985-01-01", "us") + clock * np.timedelta64(1, "m"),
    }
    named = {f"x{number}": values for number, values in enumerate(inputs)}
    return pl.DataFrame(keys | named | {"y": y + random.normal(size=len(y))}), list(named)


def shape(name, folder):
    *size, horizon = SHAPES[name]
    frame, known = simulated(*size)
    start = process_time()
    rc.Forecaster(time="t", target="y", series="s", known=known, horizon=horizon).fit(
        frame
    ).predict()
    python = process_time() - start
    frame.write_parquet(folder / "data.parquet")
    options = f"data.parquet --time t --target y --series s --horizon {horizon}"
    options += f" --known {','.join(known)}" if known else ""
    command = robustcast(f"forecast {options} --out out.csv", folder)[0]
    robustcast(f"init {options}", folder)
    first, memory, _ = robustcast(
        f"run --as-of {frame['t'][-1 - 1440 // size[2]].isoformat()}", folder
    )
    later = robustcast(f"run --as-of {frame['t'][-1].isoformat()}", folder)[0]
    print(f"{name}: Python {python:.1f}, forecast {command:.1f}, first run {first:.1f} ", end="")
    print(f"({memory:,.0f} MiB), a day more {later:.1f}", flush=True)


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        first_forecast(Path(scratch))
    rc.Forecaster(time="t", target="y", horizon=2).fit(simulated(1, 50, 1440, 0)[0])
    for title in SHAPES:
        with TemporaryDirectory() as scratch:
            shape(title, Path(scratch))
