"""How fast rows reach the store, and what it costs to keep it current.

    python -m benchmarks.service.ingest [--postgres] [--huge]

Times are CPU seconds, with those of PostgreSQL's server where it works. Needs Linux.
"""

import argparse
import multiprocessing
import os
import sqlite3
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from datetime import UTC, date, datetime, timedelta
from pathlib import Path
from statistics import median

import numpy as np
import polars as pl

from robustcast_services.config import StreamConfig, parse_config
from robustcast_services.ingestor.ingest import ingest, push
from robustcast_services.store import observations
from robustcast_services.store.database import Store

NOW = datetime(2100, 1, 1, tzinfo=UTC)
COVARIATES = [f"x{number}" for number in range(7)]
HOUR, DAY = timedelta(hours=1), timedelta(days=1)


def rows(
    series: int, first: int, periods: int, step: timedelta, covariates: list[str]
) -> pl.DataFrame:
    """Seeded noise, in order of time."""
    random, count = np.random.default_rng(first), series * periods
    names = pl.Series([f"s{number:04}" for number in range(series)])
    times = np.datetime64("2001-01-01", "us") + np.arange(first, first + periods) * np.timedelta64(
        step
    )
    return pl.DataFrame(
        {
            "series": names.gather(np.tile(np.arange(series), periods)),
            "time": times.repeat(series),
            "y": random.poisson(100, count),
            **{name: random.normal(size=count).round(3) for name in covariates},
        }
    )


def write_csv(frame: pl.DataFrame, path: Path) -> None:
    with path.open("ab") as stream:
        frame.write_csv(stream, include_header=not stream.tell(), datetime_format="%F %T")
    # As at a scheduled pull, the file is not brand new.
    os.utime(path, (time.time() - 60,) * 2)


def stream_of(path: Path, covariates: list[str]) -> StreamConfig:
    columns = {"time": "time", "target": "y", "series": "series", "known": covariates}
    stream = {"horizon": 1, "columns": columns, "sources": [{"path": str(path)}]}
    return parse_config({"streams": {"s": stream}}).streams["s"]


def new_store(folder: Path) -> Store:
    return Store(f"sqlite:///{tempfile.mkdtemp(dir=folder)}/store.db")


def timed(work: Callable[[], object], clock: Callable[[], float] = time.process_time) -> float:
    start = clock()
    work()
    return clock() - start


def pull(store: Store, stream: StreamConfig, expected: int) -> None:
    result = ingest(store, stream, NOW)
    result.raise_failure()
    assert result.rows == expected, result


def first_load(folder: Path, postgres: bool) -> None:
    frame, path = rows(100, 0, 10_000, HOUR, COVARIATES), folder / "million.csv"
    write_csv(frame, path)
    stream = stream_of(path, COVARIATES)
    parsed = frame.with_columns(pl.col("time").dt.strftime("%F %T")).rows()
    table = f"plain (series text, time timestamp, y float, {' float, '.join(COVARIATES)} float)"

    def executemany() -> None:
        with sqlite3.connect(Path(tempfile.mkdtemp(dir=folder)) / "plain.db") as database:
            database.execute(f"CREATE TABLE {table}")
            database.executemany(f"INSERT INTO plain VALUES ({', '.join('?' * 10)})", parsed)

    stores = [new_store(folder) for _ in range(3)]
    ours = median(timed(lambda s=store: pull(s, stream, frame.height)) for store in stores)
    theirs = median(timed(executemany) for _ in stores)
    print(
        f"1M x 10 CSV into SQLite: {ours:.2f} s; executemany {theirs:.2f} s; {ours / theirs:.2f}x"
    )
    print(f"The same file again: {timed(lambda: pull(stores[0], stream, 0)) * 1000:.1f} ms")
    if postgres:
        first_load_on_postgres(path, stream, table)


def first_load_on_postgres(path: Path, stream: StreamConfig, table: str) -> None:
    from rigs.postgres import Postgres

    def copy(store: Store) -> None:
        with store.write() as connection:
            connection.exec_driver_sql(f"CREATE TABLE {table}")
            cursor = connection.connection.cursor()
            with cursor.copy("COPY plain FROM STDIN (FORMAT csv, HEADER)") as sink:
                sink.write(path.read_bytes())

    def clock() -> float:
        return time.process_time() + int(backend.read_text().split()[0]) / 1e9

    with Postgres() as server:
        pairs = []
        for _ in range(3):
            with Store(server.new_database()) as store:
                # The pool has one connection, so one server process does all the work.
                with store.read() as connection:
                    process = connection.exec_driver_sql("SELECT pg_backend_pid()").scalar()
                backend = Path(f"/proc/{process}/schedstat")
                ours = timed(lambda s=store: pull(s, stream, 10**6), clock)
                pairs.append((ours, timed(lambda s=store: copy(s), clock)))
    ours, theirs = np.median(pairs, axis=0)
    print(f"1M x 10 CSV into PostgreSQL: {ours:.2f} s; COPY {theirs:.2f} s; {ours / theirs:.2f}x")


def appending(folder: Path) -> None:
    costs: dict[str, list[float]] = {"CSV": [], "push": []}
    for hours in (1_000, 10_000):
        path, store = folder / f"growing-{hours}.csv", new_store(folder)
        stream = stream_of(path, COVARIATES)
        write_csv(rows(100, 0, hours, HOUR, COVARIATES), path)
        pull(store, stream, 100 * hours)
        appends, pushes = [], []
        for day in range(32):
            write_csv(rows(100, hours + 24 * day, 24, HOUR, COVARIATES), path)
            appends.append(timed(lambda s=store, t=stream: pull(s, t, 2400)))
        for day in range(32, 64):
            body = rows(100, hours + 24 * day, 24, HOUR, COVARIATES).write_csv().encode()
            pushes.append(timed(lambda s=store, t=stream, b=body: push(s, t, b, "text/csv", NOW)))
        costs["CSV"].append(float(np.mean(appends)))
        costs["push"].append(float(np.mean(pushes)))
    for way, (short, long) in costs.items():
        print(
            f"One more day by {way}: {short * 1000:.0f} ms after 100,000 rows, "
            f"{long * 1000:.0f} ms after 1,000,000; {long / short:.2f}x"
        )


def daily_files(folder: Path) -> None:
    costs = []
    for days in (100, 1000):
        place, store = folder / f"days-{days}", new_store(folder)
        place.mkdir()
        stream, pulls = stream_of(place / "*.parquet", []), []
        for day in range(days + 16):
            rows(500, day, 1, DAY, []).write_parquet(
                path := place / f"{date(2001, 1, 1) + day * DAY}.parquet"
            )
            os.utime(path, (time.time() - 60,) * 2)
            if day == days - 1:
                pull(store, stream, 500 * days)
            elif day >= days:
                pulls.append(timed(lambda s=store, t=stream: pull(s, t, 500)))
        costs.append(np.mean(pulls))
    print(
        f"One more daily file: {costs[0] * 1000:.0f} ms after 100 files, "
        f"{costs[1] * 1000:.0f} ms after 1,000; {costs[1] / costs[0]:.2f}x"
    )


def five_minute_pushes(folder: Path, days: int = 2) -> None:
    """Ten series with a covariate, each reading pushed as its period begins."""
    step, year = timedelta(minutes=5), 365 * 288
    path, store = folder / "year.csv", new_store(folder)
    stream = stream_of(path, COVARIATES[:1])

    def noisy(first: int, periods: int) -> pl.DataFrame:
        frame = rows(10, first, periods, step, COVARIATES[:1])
        return frame.with_columns(pl.col("y") + np.random.default_rng(first).random(frame.height))

    def size() -> int:
        with store.read() as connection:
            pages, free, page = (
                int(connection.exec_driver_sql(f"PRAGMA {name}").scalar_one())
                for name in ("page_count", "freelist_count", "page_size")
            )
        return (pages - free) * page

    history = noisy(0, year)
    write_csv(history, path)
    ingest(store, stream, history["time"][-1] + step).raise_failure()
    before, pushes = size(), []
    for period in range(year, year + days * 288):
        frame = noisy(period, 1)
        body, now = frame.write_csv().encode(), frame["time"][0]
        pushes.append(timed(lambda b=body, t=now: push(store, stream, b, "text/csv", t)))
    with store.read() as connection:
        whole = timed(lambda: observations.load(connection, stream))
    print(
        f"Ten 5-minute series, pushed: {(size() - before) * 365 / days / 1e6:.0f} MB a year; "
        f"{np.mean(pushes) * 1000:.0f} ms a push; a year read back in {whole:.2f} s"
    )


def events(folder: Path) -> None:
    path, store = folder / "events.csv", new_store(folder)
    stream, step, count = stream_of(path, []), timedelta(minutes=10), 100_080
    columns = replace(stream.columns, frequency="daily", repeats="sum")
    stream = stream.model_copy(update={"columns": columns})
    write_csv(rows(10, 0, count, step, []), path)
    first = timed(lambda: pull(store, stream, 10 * count // 144))
    write_csv(rows(10, count, 144, step, []), path)
    again = timed(lambda: pull(store, stream, 10))
    late = timed(lambda: push(store, stream, b"series,time,y\ns0000,2001-06-01 12:01,5\n", "", NOW))
    print(f"1M events: {first:.2f} s; one more day {again:.2f} s; a late one pushed {late:.2f} s")


def rewritten_parquet(folder: Path) -> None:
    history = rows(5000, 0, 1100, DAY, [])
    longer = pl.concat([history, rows(5000, 1100, 1, DAY, [])])
    for order in ("series", "time"):
        path, store = folder / f"by-{order}.parquet", new_store(folder)
        stream = stream_of(path, [])
        history.sort(order, maintain_order=True).write_parquet(path)
        first = timed(lambda s=store, t=stream: pull(s, t, history.height))
        longer.sort(order, maintain_order=True).write_parquet(path)
        again = timed(lambda s=store, t=stream: pull(s, t, 5000))
        with store.read() as connection:
            load = timed(lambda c=connection, t=stream: observations.load(c, t))
        print(
            f"5.5M rows of Parquet by {order}: {first:.2f} s; written anew with one more day "
            f"{again:.2f} s; all read from the store {load:.2f} s"
        )


def _peak(folder: Path, path: Path, covariates: list[str], count: int) -> tuple[float, float]:
    seconds = timed(lambda: pull(new_store(folder), stream_of(path, covariates), count))
    # Unlike ru_maxrss, this does not inherit the parent's peak.
    status = Path("/proc/self/status").read_text()
    return seconds, int(status.partition("VmHWM:")[2].split()[0]) / 1024


def report_peak(title: str, folder: Path, path: Path, covariates: list[str], count: int) -> None:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
        seconds, peak = fresh.submit(_peak, folder, path, covariates, count).result()
    print(f"{title}: {seconds:.1f} s, peak memory {peak:.0f} MiB")


def memory(folder: Path, huge: bool) -> None:
    path = folder / "large.csv"
    for millions in range(1, 11):
        write_csv(rows(100, 10_000 * millions, 10_000, HOUR, COVARIATES), path)
        if millions in (1, 10):
            report_peak(f"{millions}M x 10 CSV", folder, path, COVARIATES, millions * 10**6)
    if huge:
        pieces = folder / "pieces"
        pieces.mkdir()
        for piece in range(20):
            rows(5000, 1000 * piece, 1000, HOUR, []).write_parquet(pieces / f"{piece:02}.parquet")
        pl.scan_parquet(pieces).sink_parquet(folder / "huge.parquet")
        report_peak("100M rows of Parquet", folder, folder / "huge.parquet", [], 10**8)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--postgres", action="store_true", help="also compare with COPY")
    parser.add_argument("--huge", action="store_true", help="also load 100 million rows")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        first_load(Path(name), arguments.postgres)
        appending(Path(name))
        daily_files(Path(name))
        five_minute_pushes(Path(name))
        events(Path(name))
        rewritten_parquet(Path(name))
        memory(Path(name), arguments.huge)


if __name__ == "__main__":
    main()
