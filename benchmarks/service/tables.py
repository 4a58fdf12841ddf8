"""Reading large clean files, against polars reading them with no checks.

    python -m benchmarks.service.tables

Each reading runs in a new process. Times are CPU seconds, the best of three.
"""

import json
import subprocess
import sys
import tempfile
from datetime import date, datetime, timedelta
from pathlib import Path

import numpy as np
import polars as pl

MEASURE = """
import json, sys, time
import polars as pl
from robustcast.tables.columns import Columns
from robustcast.tables.read import read_table
path, reader, known = sys.argv[1], sys.argv[2], sys.argv[3:]
start = time.process_time()
if reader == "robustcast":
    frame = read_table(path, Columns(("time",), "y", ("id",), tuple(known))).frame
elif path.endswith(".csv"):
    frame = pl.read_csv(path, try_parse_dates=True)
else:
    frame = pl.read_parquet(path)
seconds = time.process_time() - start
status = open("/proc/self/status").read() if sys.platform == "linux" else "VmHWM: 0"
print(json.dumps([frame.height, seconds, int(status.split("VmHWM:")[1].split()[0]) / 1024]))
"""


def panel(series: int, times: pl.Series, covariates: int) -> pl.DataFrame:
    random = np.random.default_rng(0)
    ids = pl.DataFrame({"id": [f"site-{number}" for number in range(series)]})
    keys = ids.join(times.alias("time").to_frame(), how="cross")
    names = ["y", *(f"x{number}" for number in range(covariates))]
    return keys.with_columns(
        pl.Series(name, random.normal(50, 10, keys.height).round(3)) for name in names
    )


def measure(path: Path, reader: str, known: list[str]) -> tuple[int, float, float]:
    command = [sys.executable, "-c", MEASURE, str(path), reader, *known]
    runs = [json.loads(subprocess.check_output(command)) for _ in range(3)]
    return min(runs, key=lambda run: run[1])


def main() -> None:
    start = datetime(2020, 1, 1)
    hours = pl.datetime_range(start, start + timedelta(hours=9_999), "1h", eager=True)
    days = pl.date_range(date(2021, 1, 1), date(2024, 1, 1), eager=True)
    cases = {
        "tenth.csv": lambda: panel(10, hours, 7),
        "ten-columns.csv": lambda: panel(100, hours, 7),
        "by-series.parquet": lambda: panel(5_000, days, 2),
        "by-time.parquet": lambda: panel(5_000, days, 2).sort("time", maintain_order=True),
    }
    print("| file | rows | robustcast | polars alone | peak memory, robustcast / polars |")
    print("|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for name, build in cases.items():
            path, frame = Path(folder, name), build()
            (frame.write_csv if path.suffix == ".csv" else frame.write_parquet)(path)
            known = frame.columns[3:]
            rows, seconds, memory = measure(path, "robustcast", known)
            _, plain_seconds, plain_memory = measure(path, "polars", known)
            print(
                f"| {name} | {rows:,} | {seconds:.2f} s | {plain_seconds:.2f} s | "
                f"{memory:.0f} / {plain_memory:.0f} MB |"
            )


if __name__ == "__main__":
    main()
