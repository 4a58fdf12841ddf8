"""What the service's commands cost, in CPU seconds and peak memory, each in a new process.

    python -m benchmarks.service.cycles [--series 5000] [--days 1095]

The panel is simulated daily data, written anew as one Parquet file for each cycle.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
from datetime import date, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl

from benchmarks.places import DATA

ROBUSTCAST = str(Path(sys.executable).with_name("robustcast"))
BIKE = DATA / "bike/hour.csv"
KNOWN = "temp,atemp,hum,windspeed,weathersit,workingday,holiday"
IN_PYTHON = """
import robustcast as rc
model = rc.Forecaster(time="day", target="sold", series="shop", known="price", horizon=14)
model.fit("sales.parquet").predict()
"""


def cost(command, folder, **environment):
    """CPU seconds, peak MiB and standard output."""
    with subprocess.Popen(
        command, cwd=folder, stdout=subprocess.PIPE, env=os.environ | environment
    ) as process:
        printed = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{command} failed")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, printed


def robustcast(line, folder):
    return cost([ROBUSTCAST, *line.split()], folder)


def cycle(title, folder, options=""):
    seconds, memory, printed = robustcast(f"run --json {options}", folder)
    [report] = json.loads(printed)["streams"].values()
    blocks = report["jobs"]["refit"]["blocks"]
    print(f"{title}: {seconds:.1f} s, {memory:,.0f} MiB, {blocks} blocks", flush=True)
    return seconds


def bike(folder):
    robustcast(f"init {BIKE} --time dteday,hr --target cnt --known {KNOWN} --horizon 24", folder)
    cycle("Bike, first cycle", folder, "--as-of 2012-09-01")
    cycle("Bike, one more day", folder, "--as-of 2012-09-02")
    cycle("Bike, nothing new", folder, "--as-of 2012-09-02")
    commands = {
        "import typer, sqlalchemy": [sys.executable, "-c", "import typer, sqlalchemy"],
        "--help": [ROBUSTCAST, "--help"],
        "status": [ROBUSTCAST, "status"],
    }
    rounds = [[cost(command, folder)[0] for command in commands.values()] for _ in range(9)]
    medians = [statistics.median(times) for times in zip(*rounds, strict=True)]
    for name, seconds in zip(commands, medians, strict=True):
        print(f"{name}: {seconds:.2f} s, {seconds / medians[0]:.2f} times the imports")


def panel(folder, series, days):
    random, start, span = np.random.default_rng(0), date(2022, 1, 3), days + 15
    price = random.normal(10, 1, (series, span))
    week = np.array([1, 1, 1, 1.1, 1.2, 1.4, 0.8])[np.arange(span) % 7]
    sold = random.poisson(random.uniform(20, 200, (series, 1)) * week * (price / 10) ** -1.5)
    world = pl.DataFrame(
        {
            "shop": pl.Series([f"s{n}" for n in range(series)]).gather(
                np.arange(series).repeat(span)
            ),
            "day": np.tile(np.datetime64(start) + np.arange(span), series),
            "sold": sold.ravel(),
            "price": price.ravel().round(2),
        }
    )

    def export(known_days):
        present = start + timedelta(known_days)
        rows = world.filter(pl.col("day") < present + timedelta(14))
        rows = rows.with_columns(pl.when(pl.col("day") < present).then("sold"))
        rows.write_parquet(folder / "sales.parquet")

    export(days)
    columns = "--time day --target sold --series shop --known price"
    robustcast(f"init sales.parquet {columns} --horizon 14", folder)
    first = cycle(f"{series:,} series, first cycle", folder)
    python = cost([sys.executable, "-c", IN_PYTHON], folder)[0]
    print(
        f"The same fit in Python: {python:.1f} s. The cycle takes {first / python:.2f} times that."
    )
    export(days + 1)
    print(f"That is {cycle('One more day', folder) / first:.2f} of the first cycle.")
    cycle("Nothing new", folder)
    print(f"The store holds {(folder / 'robustcast.db').stat().st_size / 2**20:,.0f} MiB.")


def demo(folder):
    for title in ("kernels not yet compiled", "kernels cached"):
        seconds = cost([ROBUSTCAST, "demo"], folder, NUMBA_CACHE_DIR=str(folder / "numba"))[0]
        print(f"Demo, {title}: {seconds:.0f} s", flush=True)


def run_trials(trials, only):
    for name, trial in trials.items():
        if only in (None, name):
            with TemporaryDirectory() as folder:
                trial(Path(folder))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--series", type=int, default=5000)
    parser.add_argument("--days", type=int, default=1095)
    parser.add_argument("--only", choices=("bike", "panel", "demo"))
    options = parser.parse_args()
    trials = {"bike": bike, "panel": lambda f: panel(f, options.series, options.days), "demo": demo}
    run_trials(trials, options.only)


if __name__ == "__main__":
    main()
