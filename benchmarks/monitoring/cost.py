"""The monitor's cost for a large panel: `python -m benchmarks.monitoring.cost [SERIES [DAYS]]`.

Simulated daily scores go through the real queue, monitor and SQLite store. Times are CPU seconds.
"""

import resource
import sys
import tempfile
from collections.abc import Callable
from datetime import UTC, date, datetime
from pathlib import Path
from time import process_time

import numpy as np

from robustcast._utils.packing import pack
from robustcast.forecasting.log import ForecastLog
from robustcast.monitoring.monitor import Monitor
from robustcast.tables.grid import Grid
from robustcast_services.config import parse_config
from robustcast_services.ingestor.ingest import push
from robustcast_services.monitor.watch import watch
from robustcast_services.store.database import Store
from robustcast_services.store.monitoring import risk, scores
from robustcast_services.web.metrics import render

BATCH_DAYS = 100
GRID = Grid("day")
FIRST = GRID.period_of(date(2020, 1, 1))


def simulated(series: int, start: int, end: int) -> ForecastLog:
    rng = np.random.default_rng(start)
    inputs, residual = (
        rng.normal(size=(2, series, end - start)),
        rng.normal(size=(series, end - start)),
    )
    forecast = 100 + inputs.sum(axis=0)
    return ForecastLog(
        series=tuple(f"shop {number}" for number in range(series)),
        variables=("price", "heat"),
        edges=FIRST + np.arange(start, end + 1),
        actual=forecast + residual,
        forecast=forecast,
        bounds=forecast + np.array([-1.28, 1.28, -1.96, 1.96])[:, None, None],
        steady=forecast,
        inputs=inputs,
        planned=np.zeros(forecast.shape, bool),
        faults=np.zeros((3, *forecast.shape), np.int8),
        gamma=np.ones(end - start),
    )


def timed(name: str, work: Callable[..., object], *arguments: object) -> None:
    started = process_time()
    work(*arguments)
    print(f"{name:<44}{process_time() - started:8.3f} s")


def main(series: int = 5000, days: int = 1095) -> None:
    columns = {"time": "day", "target": "sales", "frequency": "daily"}
    config = parse_config({"streams": {"shops": {"horizon": 14, "columns": columns}}})
    stream, now = config.streams["shops"], datetime.now(UTC)
    spans = [(start, min(start + BATCH_DAYS, days)) for start in range(0, days, BATCH_DAYS)]
    with tempfile.TemporaryDirectory() as folder, Store(f"sqlite:///{folder}/a.db") as store:
        push(store, stream, b"day,sales\n2020-01-01,1\n2020-01-02,2\n", "text/csv", now)

        def queue(start: int, end: int) -> None:
            with store.write() as connection:
                packed = pack(simulated(series, start, end))
                scores.enqueue(connection, "shops", packed, now, ends_pass=end >= days)

        for span in spans:
            queue(*span)
        timed(f"{series:,} series, {days:,} days, stored", watch, store, config, stream, now)
        queue(days, days + 1)
        timed("one more day", watch, store, config, stream, now)
        timed("nothing new", watch, store, config, stream, now)
        timed("/metrics", render, store, config)
        with store.read() as connection:
            timed("one series' risk", lambda: risk.blocks(connection, "shops", series="shop 7"))
            state = len(risk.monitor_state(connection, "shops"))
        with store.engine.connect() as connection:
            connection.exec_driver_sql(f"VACUUM INTO '{folder}/b.db'")
        size = Path(folder, "b.db").stat().st_size
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(f"stored {size / 2**20:.0f} MiB, of which state {state / 2**20:.0f} MiB")
    print(f"peak memory {peak / 2**10:.0f} MiB")

    monitor, spent = Monitor(GRID), 0.0
    for span in spans:
        batch, started = simulated(series, *span), process_time()
        monitor.update(batch)
        spent += process_time() - started
    print(f"{'the detectors alone, on the same history':<44}{spent:8.3f} s")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
