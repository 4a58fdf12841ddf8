"""A Dask cluster on loopback against one machine, and the memory that summarising takes.

    python -m benchmarks.service.cluster [--series 6000] [--days 1095] [--rows 100000000]

Times are by the wall clock, so run this on an idle machine. The data is simulated. Workers have
one thread each, and bytes are those that cross the loopback interface, so each hop counts.
"""

import argparse
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from time import perf_counter

import numpy as np
import polars as pl
import psutil
from pyarrow.parquet import ParquetWriter

import robustcast as rc
from benchmarks.service.cycles import cost, run_trials
from rigs.cluster import Cluster, shops
from robustcast_services.cluster import connected

INPUTS = [f"x{number}" for number in range(10)]
DAYS = 1000
COLUMNS = {"time": "day", "target": "sold", "series": "shop", "known": "price", "horizon": 14}
SUMMARISE = f"""
import robustcast as rc
summary = rc.summarise("history.parquet", target="y", inputs={INPUTS}, by=["site", "day"])
fit = rc.AnchorRegression().fit_summary(summary.grouped("day"))
causes = summary.icp("site", test="chow").causes
print(summary, "; largest error in a coefficient", abs(fit.coef_ - 1).max().round(5), ";", causes)
"""


def loopback_bytes():
    counters = psutil.net_io_counters(pernic=True)
    return (counters.get("lo") or counters["lo0"]).bytes_sent


def cpu_seconds(processes):
    return np.array([sum(process.cpu_times()[:2]) for process in processes])


def timed(title, work, cluster=None):
    others = [psutil.Process(process.pid) for process in cluster.processes] if cluster else []
    processes = [psutil.Process(), *others]
    sent, used, start = loopback_bytes(), cpu_seconds(processes), perf_counter()
    result = work()
    seconds, used = perf_counter() - start, cpu_seconds(processes) - used
    line = f"{title}: {seconds:.1f} s; CPU s: caller {used[0]:.1f}"
    if cluster:
        memory = max(worker.memory_info().rss for worker in others[1:]) / 2**20
        line += (
            f", scheduler {used[1]:.1f}, workers {used[2:].sum():.1f}; "
            f"{(loopback_bytes() - sent) / 1e6:,.1f} MB moved; a worker holds {memory:,.0f} MiB"
        )
    print(line, flush=True)
    return result, seconds


def compare(title, work, warm_up, cluster):
    """`work` takes an executor and gives an array, which must be the same everywhere."""
    with ThreadPoolExecutor(1) as thread:
        warm_up(thread)
        expected, alone = timed(f"{title}, one thread", partial(work, thread))
    seconds = {}
    for count, name in ((1, "one worker"), (2, "two workers")):
        with connected(cluster.staffed(count).address) as executor:
            warm_up(executor)
            found, seconds[count] = timed(f"{title}, {name}", partial(work, executor), cluster)
        np.testing.assert_allclose(found, expected, rtol=1e-9)
    print(
        f"  Two workers are {seconds[1] / seconds[2]:.2f} times as fast as one, and "
        f"{alone / seconds[2]:.2f} times as fast as one thread. The results are equal."
    )


def panel(folder, series, days):
    model, rows = rc.Forecaster(**COLUMNS), shops(series, days + 1)
    is_new = pl.col("day") == rows["day"].max()
    history = model.read(rows.filter(~is_new))

    def warm_up(executor):
        # Several at once, so that every worker loads the kernels.
        with ThreadPoolExecutor(4) as pool:
            small = [rc.Forecaster(**COLUMNS, executor=executor) for _ in range(4)]
            list(pool.map(lambda each: each.fit(shops(50, 200)), small))

    def work(executor):
        model.executor = executor
        return model.fit(history).predict()["forecast"].to_numpy()

    with Cluster(folder) as cluster:
        compare(f"Fit and forecast {series:,} series of {days:,} days", work, warm_up, cluster)
        with connected(cluster.address) as model.executor:
            timed("One more day, two workers", lambda: model.update(rows.filter(is_new)), cluster)
        timed("Its forecast, which the caller makes", model.predict)


def write_history(path, rows):
    """Ten inputs and a target as float32, in order of day, from four sites."""

    def batch(day):
        random, size = np.random.default_rng(day), rows // DAYS
        site = random.integers(0, 4, size)
        inputs = random.standard_normal((len(INPUTS), size), np.float32) + (site / 4).astype("f")
        y = inputs.sum(axis=0) + random.standard_normal(size, np.float32)
        return pl.DataFrame(
            {"day": day, "site": site, **dict(zip(INPUTS, inputs, strict=True)), "y": y}
        )

    with ParquetWriter(path, batch(0).to_arrow().schema, use_dictionary=False) as writer:
        for start in range(0, DAYS, 10):
            writer.write_table(pl.concat(map(batch, range(start, start + 10))).to_arrow())


def stream(folder, rows):
    file = folder / "history.parquet"
    # In a process of its own, as a child's peak memory starts from its parent's size.
    script = f"import benchmarks.service.cluster as c; c.write_history({str(file)!r}, {rows})"
    cost([sys.executable, "-c", script], Path.cwd())
    start = perf_counter()
    seconds, memory, printed = cost([sys.executable, "-c", SUMMARISE], folder)
    print(
        f"Summarise {file.stat().st_size / 1e9:.2f} GB of Parquet, fit and run ICP: "
        f"{perf_counter() - start:.1f} s, {seconds:.1f} CPU s, peak {memory:,.0f} MiB\n"
        f"  {printed.decode().strip()}",
        flush=True,
    )
    write_history(folder / "small.parquet", 2_000_000)

    def work(executor, file=file):
        summary = rc.summarise(file, target="y", inputs=INPUTS, by="day", executor=executor)
        return summary.pooled().scatter

    title = f"Summarise {rows:,} rows"
    with Cluster(folder) as cluster:
        compare(title, work, partial(work, file=folder / "small.parquet"), cluster)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--series", type=int, default=6000)
    parser.add_argument("--days", type=int, default=1095)
    parser.add_argument("--rows", type=int, default=100_000_000)
    parser.add_argument("--only", choices=("stream", "panel"))
    options = parser.parse_args()
    print(f"{os.cpu_count()} cores, load average {os.getloadavg()[0]:.1f}")
    trials = {
        "stream": lambda folder: stream(folder, options.rows),
        "panel": lambda folder: panel(folder, options.series, options.days),
    }
    run_trials(trials, options.only)


if __name__ == "__main__":
    main()
