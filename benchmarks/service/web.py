"""Reading a forecast beside an empty route, and how long the dashboard's views take.

    python -m benchmarks.service.web [--series 5000] [--seconds 2] [--views-only]

Needs wrk and Chromium (Debian: wrk, chromium). The server is one process, as under
`robustcast serve`, and refits run in another of its threads. The empty route is matched first, so
it pays for no routing.
"""

import argparse
import multiprocessing
import re
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from datetime import date, timedelta
from itertools import count
from multiprocessing.synchronize import Event
from pathlib import Path
from threading import Thread

import httpx
import numpy as np
import polars as pl
import psutil
import uvicorn
from fastapi import Response
from playwright.sync_api import sync_playwright

from benchmarks.places import DATA
from robustcast_services.config import Config, parse_config
from robustcast_services.cycle import Cycle
from robustcast_services.store.database import Store
from robustcast_services.web.app import create_app

BIKE = DATA / "bike/hour.csv"
DAYS, HORIZON, ROUNDS = 365, 14, 7
READS = {
    "bike, 24 rows": "/api/streams/bike/forecast",
    "one series of the panel, 14 rows": "/api/streams/panel/forecast?series=shop-0001",
    "a page of the panel, 1,000 rows": "/api/streams/panel/forecast",
}
VIEWS = {
    "Overview": "",
    "Summary of one series": "streams/panel?series=shop-0001",
    "Summary of all series": "streams/panel?all=1",
    "Summary at a past date": "streams/panel?series=shop-0001&at=2025-06-01",
    "Running totals and quantiles": "streams/panel?series=shop-00{n}1&rows=running&quantiles=5,99",
    "What if, one series": "streams/panel/what_if?series=shop-00{n}2&value=10",
    "Why, one series": "streams/panel/why?series=shop-00{n}3",
    "Scorecard, one series": "streams/panel/scorecard?series=shop-00{n}4",
    "Scorecard, all series": "streams/panel/scorecard?all=1&periods=5{n}",
    "Invariance": "streams/panel/invariance",
    "Series": "streams/panel/series?sort=name",
    "Incidents": "streams/panel/incidents",
    "Models": "streams/panel/models",
}
"""`{n}` is the round, so that no reply has been remembered."""
WORK = {
    "A what-if on one series": "what-if?covariate=price&value=11&series=shop-01{n}1",
    "A what-if on every series": "what-if?covariate=price&value=1{n}",
    "The split of every series' change": "forecasts/{issue}/change",
}
OPEN = """path => new Promise((resolve, reject) => {
    const main = document.querySelector("main");
    const isDone = () => main.ariaBusy === "false" && !main.querySelector(".working");
    const failed = () => main.querySelector(".failure, .error");
    const look = () => isDone() && (failed() ? reject(failed().innerText) : resolve());
    new MutationObserver(look).observe(main, { attributes: true, childList: true, subtree: true });
    location.hash = `#/${path}`;
})"""


def write_panel(file: Path, series: int, known: int = DAYS) -> None:
    """Daily sales that depend on price. Ten shops break in the last ten days."""
    random, shape = np.random.default_rng(0), (series, DAYS + HORIZON)
    day = np.arange(shape[1])
    price = 10 + random.normal(size=shape)
    broken = np.outer(np.arange(series) < 10, day >= DAYS - 10)
    shape_of_demand = 100 + 10 * (day % 7 > 4) - (3 + 3 * broken) * price
    sales = random.lognormal(0, 0.7, (series, 1)) * random.normal(shape_of_demand, 3)
    first = date(2025, 1, 1)
    days = pl.date_range(first, first + timedelta(days=shape[1] - 1), eager=True)
    shops = pl.Series([f"shop-{number:04}" for number in range(series)])
    pl.DataFrame(
        {
            "shop": shops.gather(np.repeat(np.arange(series), shape[1])),
            "day": days.gather(np.tile(day, series)),
            "price": price.ravel(),
            "sales": pl.Series(np.where(day < known, sales, np.nan).ravel(), nan_to_null=True),
        }
    ).write_parquet(file)


def configure(folder: Path) -> Config:
    weather = ["temp", "atemp", "hum", "windspeed", "weathersit", "workingday", "holiday"]
    streams = {
        "bike": {
            "horizon": 24,
            "columns": {"time": ["dteday", "hr"], "target": "cnt", "known": weather},
            "sources": [{"path": str(BIKE)}],
        },
        "panel": {
            "horizon": HORIZON,
            "columns": {"time": "day", "target": "sales", "series": "shop", "known": "price"},
            "sources": [{"path": "panel.parquet"}],
        },
    }
    config = parse_config({"streams": streams}, folder / "robustcast.toml")
    return config.model_copy(update={"store": f"sqlite:///{folder}/robustcast.db"})


def run_cycle(store: Store, config: Config, stream: str, name: str) -> None:
    cycle = Cycle(store, config, config.streams[stream].model_copy(update={"name": name}))
    cycle.run()
    for failure in cycle.failures.values():
        raise failure


def serve(folder: Path, listener: socket.socket, refitting: Event) -> None:
    config = configure(folder)
    store = Store(config.store)
    app = create_app(store, config)

    @app.get("/empty")
    async def empty() -> Response:
        return Response()

    app.router.routes.insert(0, app.router.routes.pop())
    settings = uvicorn.Config(app, log_level="warning", access_log=False, server_header=False)
    # The server is the daemon thread: if a refit fails, it stops too, and so does the benchmark.
    Thread(target=uvicorn.Server(settings).run, args=([listener],), daemon=True).start()
    refitting.wait()
    # Under a new name each time, so that every cycle learns two years from the start.
    for number in count():
        run_cycle(store, config, "bike", f"bike-{number}")


def rate(url: str, seconds: int) -> float:
    command = ["wrk", "--threads=1", "--connections=16", f"--duration={seconds}s", url]
    report = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    if "Non-2xx" in report:
        raise RuntimeError(report)
    return float(re.findall(r"Requests/sec:\s+(\S+)", report)[0])


def compare(address: str, condition: str, seconds: int) -> None:
    """The routes take turns, so that a change in the machine's load reaches them all."""
    paths = ["/empty", *READS.values()]
    rates = np.array([[rate(address + path, seconds) for path in paths] for _ in range(ROUNDS)])
    empty, *reads = rates.mean(axis=0)
    for name, read in zip(READS, reads, strict=True):
        print(f"| {condition} | {name} | {read:,.0f} | {empty:,.0f} | {read / empty:.2f} |")


def cpu_seconds() -> float:
    """Of the server and the browser together. Other work on the machine changes it little."""
    return sum(sum(child.cpu_times()[:4]) for child in psutil.Process().children(recursive=True))


def timed(work: Callable[..., object], *arguments: str) -> tuple[float, float]:
    """Wall and CPU seconds."""
    cpu, start = cpu_seconds(), time.perf_counter()
    work(*arguments)
    return time.perf_counter() - start, cpu_seconds() - cpu


def print_medians(name: str, rounds: Sequence[tuple[float, float]]) -> None:
    wall, cpu = np.median(rounds, axis=0)
    print(f"| {name} | {wall:.2f} | {cpu:.2f} |", flush=True)


def time_views(address: str) -> None:
    """From the change of address until the view is drawn, in headless Chromium."""
    print("| view | wall, s | CPU, s |\n|---|---|---|")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto(f"{address}/#/runs")
        page.wait_for_selector("main[aria-busy=false]", timeout=120_000)
        rounds = [
            [timed(page.evaluate, OPEN, path.format(n=n)) for path in VIEWS.values()]
            for n in range(ROUNDS)
        ]
    for name, times in zip(VIEWS, zip(*rounds, strict=True), strict=True):
        print_medians(name, times)


def time_the_model(address: str) -> None:
    print("\n| request | wall, s | CPU, s |\n|---|---|---|")
    with httpx.Client(
        base_url=f"{address}/api/streams/panel", timeout=300, trust_env=False
    ) as client:
        issue = client.get("forecast?limit=1").json()["issue"]["id"]
        for name, path in WORK.items():
            paths = (path.format(n=n, issue=issue) for n in range(3 if "{n}" in path else 1))
            print_medians(
                name, [timed(lambda p: client.get(p).raise_for_status(), p) for p in paths]
            )


def time_the_api(address: str, refitting: Event, seconds: int) -> None:
    print("\n| server | forecast | reads/s | empty route/s | ratio |\n|---|---|---|---|---|")
    compare(address, "idle", seconds)
    refitting.set()
    time.sleep(5)
    compare(address, "refitting", seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--series", type=int, default=5000)
    parser.add_argument("--seconds", type=int, default=2)
    parser.add_argument("--views-only", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name, socket.create_server(("127.0.0.1", 0)) as listener:
        folder, address = Path(name), f"http://127.0.0.1:{listener.getsockname()[1]}"
        config = configure(folder)
        with Store(config.store) as store:
            run_cycle(store, config, "bike", "bike")
            # Three forecasts, so that there is something to score and to compare.
            for known in (DAYS - 7, DAYS - 3, DAYS):
                write_panel(folder / "panel.parquet", options.series, known)
                run_cycle(store, config, "panel", "panel")
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        processes = multiprocessing.get_context("spawn")
        refitting = processes.Event()
        server = processes.Process(target=serve, args=(folder, listener, refitting), daemon=True)
        server.start()
        listener.close()
        time_views(address)
        time_the_model(address)
        if not options.views_only:
            time_the_api(address, refitting, options.seconds)
        server.kill()
        server.join()


if __name__ == "__main__":
    main()
