"""Start-up beside mlforecast's, and shapes of data that nothing was tuned on.

    PEER_PYTHON=... python -m benchmarks.service.interfaces [start-up] [history] [shapes] [limit]
    FIRST_RELEASE=CHECKOUT python -m benchmarks.service.interfaces release

Times are CPU seconds. Those of commands include starting Python and every import.
"""

import os
import resource
import statistics
import sys
from pathlib import Path
from time import process_time

import numpy as np
import polars as pl

import robustcast as rc
from benchmarks.forecasting.peers import peer_python
from benchmarks.places import PEERS
from benchmarks.service.cycles import BIKE, ROBUSTCAST, cost, robustcast, run_trials
from robustcast.forecasting.settings import MAX_CELLS, MAX_HORIZON

PEER = PEERS / "first_forecast.py"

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
        # LightGBM's idle threads spin, which would count against it.
        rounds = [
            (robustcast(line, folder)[0], cost(peer, folder, OMP_THREAD_LIMIT="1")[0])
            for _ in range(3)
        ]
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


def in_python(name):
    """A fit and a forecast. The quicker of two, as the first also loads the kernels."""
    *size, horizon = SHAPES[name]
    (frame, known), seconds = simulated(*size), []
    for _ in range(2):
        start = process_time()
        model = rc.Forecaster(time="t", target="y", series="s", known=known, horizon=horizon)
        model.fit(frame).predict()
        seconds.append(process_time() - start)
    return min(seconds)


def written(name, folder):
    """The shape's rows, and the options that read them from a file in the folder."""
    *size, horizon = SHAPES[name]
    frame, known = simulated(*size)
    frame.write_parquet(folder / "data.parquet")
    options = f"data.parquet --time t --target y --series s --horizon {horizon}"
    return frame, options + (f" --known {','.join(known)}" if known else "")


def history(folder):
    short, long = in_python("daily, 4 years"), in_python("daily, 40 years")
    print(f"40 daily years: {long:.2f} s; 4 years: {short:.2f} s; ratio {long / short:.2f}")


def release(folder):
    """The `forecast` command beside that of 0.1.0. Each runs twice, the first time to compile."""
    checkout, name = Path(os.environ["FIRST_RELEASE"]), "15 minutes, 20 series, a year"
    command = [ROBUSTCAST, "forecast", *written(name, folder)[1].split(), "--out", "out.csv"]
    ours, theirs = (
        min(cost(command, folder, PYTHONPATH=path)[0] for _ in range(2))
        for path in ("", os.pathsep.join(map(str, (checkout, checkout / "services"))))
    )
    print(f"{name}: {ours:.1f} s; 0.1.0: {theirs:.1f} s; ratio {ours / theirs:.2f}")


def limit(folder):
    """The largest forecast allowed, at the longest horizon, with 8 GiB of memory."""
    series = MAX_CELLS // MAX_HORIZON
    simulated(series, 30 * 24, 60, 0)[0].write_parquet(folder / "data.parquet")
    resource.setrlimit(resource.RLIMIT_DATA, (8 * 2**30, resource.RLIM_INFINITY))
    options = f"--time t --target y --series s --horizon {MAX_HORIZON} --out out.parquet"
    seconds, memory, _ = robustcast(f"forecast data.parquet {options}", folder)
    print(f"{series:,} series by {MAX_HORIZON:,} hours: {seconds:.0f} s, {memory:,.0f} MiB")


def shapes(folder):
    for number, name in enumerate(SHAPES):
        (folder / str(number)).mkdir()
        shape(name, folder / str(number))


def shape(name, folder):
    python, (frame, options) = in_python(name), written(name, folder)
    command = robustcast(f"forecast {options} --out out.csv", folder)[0]
    robustcast(f"init {options}", folder)
    first, memory, _ = robustcast(
        f"run --as-of {frame['t'][-1 - 1440 // SHAPES[name][2]].isoformat()}", folder
    )
    later = robustcast(f"run --as-of {frame['t'][-1].isoformat()}", folder)[0]
    print(f"{name}: Python {python:.1f}, forecast {command:.1f}, first run {first:.1f} ", end="")
    print(f"({memory:,.0f} MiB), a day more {later:.1f}", flush=True)


if __name__ == "__main__":
    trials = {
        "start-up": first_forecast,
        "history": history,
        "shapes": shapes,
        "limit": limit,
        "release": release,
    }
    for part in sys.argv[1:] or list(trials)[:-1]:
        run_trials(trials, part)
