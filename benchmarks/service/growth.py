"""How a SQLite store grows under default settings.

    python -m benchmarks.service.growth [--hours 24]

Ten simulated 5-minute series with a day's horizon push their rows before every cycle, on a
simulated clock. Growth is counted from the end of the second hour, when thinning has begun.
Midnight follows half an hour later, so a run of under a day overstates what is stored daily.
Then the store and the saved model of a small file are weighed.
"""

import argparse
import sqlite3
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl

import robustcast as rc
from benchmarks.service.cycles import BIKE, KNOWN, robustcast
from robustcast_services.config import parse_config
from robustcast_services.cycle import Cycle
from robustcast_services.ingestor.ingest import push
from robustcast_services.store.database import Store

START, STEP, DAY = datetime(2025, 1, 6, tzinfo=UTC), timedelta(minutes=5), 288
HISTORY, WARM_UP = 15 * DAY - 30, 24


def simulate(periods, series=10):
    random, period = np.random.default_rng(0), np.arange(periods)
    load = 100 + 30 * np.sin(2 * np.pi * period / DAY) + random.normal(0, 5, (series, periods))
    return pl.DataFrame(
        {
            "period": np.tile(period, series),
            "time": [START + STEP * int(each) for each in period] * series,
            "meter": np.repeat([f"meter-{number}" for number in range(series)], periods),
            "load": load.ravel().round(2),
        }
    )


def table_sizes(file):
    """Bytes by table, indexes included."""
    query = "SELECT tbl_name, sum(pgsize) FROM dbstat JOIN sqlite_schema USING (name) GROUP BY 1"
    with closing(sqlite3.connect(file)) as connection:
        return dict(connection.execute(query))


def cycle(store, config, rows, period):
    stream, now = config.streams["meters"], START + STEP * period
    push(store, stream, rows.drop("period").write_csv().encode(), "text/csv", now)
    done = Cycle(store, config, stream, clock=lambda: now)
    done.run()
    for failure in done.failures.values():
        raise failure


def measure(folder, cycles):
    columns = {"time": "time", "target": "load", "series": "meter"}
    settings = {"streams": {"meters": {"horizon": DAY, "columns": columns}}}
    config = parse_config(settings, folder / "robustcast.toml")
    rows = simulate(HISTORY + WARM_UP + cycles)
    with Store(config.store) as store:
        cycle(store, config, rows.filter(pl.col("period") < HISTORY), HISTORY)
        for period in range(HISTORY, HISTORY + WARM_UP + cycles):
            if period == HISTORY + WARM_UP:
                before = table_sizes(store.file)
            cycle(store, config, rows.filter(period=period), period + 1)
        after = table_sizes(store.file)
    grown = {name: size - before[name] for name, size in after.items() if size != before[name]}
    for name, size in (grown | {"all": sum(grown.values())}).items():
        yearly = size / cycles * DAY * 365
        print(f"{name}: {size / cycles / 1e3:.2f} kB a cycle, {yearly / 1e9:.2f} GB a year")


def small_file(folder):
    """The daily bike file: after its first cycle, and after a cycle on each of its last days."""
    file = BIKE.with_name("day.csv")
    model = rc.Forecaster(time="dteday", target="cnt", known=KNOWN.split(","), horizon=14)
    model.fit(file).save(folder / "model")
    robustcast(f"init {file} --time dteday --target cnt --known {KNOWN} --horizon 14", folder)
    sizes = {"file": file.stat().st_size, "saved model": (folder / "model").stat().st_size}
    for day in range(22, 32):
        robustcast(f"run --as-of 2012-12-{day}", folder)
        if day in (22, 31):
            sizes[f"store after cycle {day - 21}"] = (folder / "robustcast.db").stat().st_size
    print("; ".join(f"{name}: {size / 1e6:.2f} MB" for name, size in sizes.items()))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hours", type=int, default=24)
    with TemporaryDirectory() as folder:
        measure(Path(folder), 12 * parser.parse_args().hours)
    with TemporaryDirectory() as folder:
        small_file(Path(folder))


if __name__ == "__main__":
    main()
