"""Three shops with awkward names, one of which breaks, and a real server in front of them."""

import socket
from contextlib import contextmanager
from datetime import datetime, timedelta
from threading import Thread

import httpx
import numpy as np
import polars as pl
import uvicorn

from robustcast_services.config import parse_config
from robustcast_services.cycle import Cycle
from robustcast_services.web.app import create_app

STREAM = "<b>sales & #1?"
API = "/api/streams/%3Cb%3Esales%20%26%20%231%3F"
BROKEN = "<img src=x onerror=alert(1)>"
SHOPS = (BROKEN, "007", "Zürich / 100%")
PRICE = "<i>price"
HORIZON = 24
START = datetime(2025, 1, 6)
ORIGIN = START + timedelta(days=130)
FIRST_ORIGIN = ORIGIN - timedelta(days=7)
"""Its forecast is the only one that has been scored. The break begins with it."""
READ_TOKEN, WRITE_TOKEN = "reader-0123456789", "writer-0123456789"


def configure(url, **settings):
    columns = {"time": "time", "target": "sales", "series": "shop", "known": [PRICE, "rain"]}
    streams = {
        STREAM: {"horizon": HORIZON, "columns": columns},
        "idle": {"horizon": 3, "columns": {"time": "day", "target": "visits"}},
    }
    return parse_config({"store": url, "streams": streams, **settings})


def simulate():
    """A unit of price costs two sales; in the last week it costs the broken shop five."""
    random = np.random.default_rng(0)
    times = pl.datetime_range(START, ORIGIN + timedelta(hours=HORIZON - 1), "1h", eager=True)
    rhythm = 10 * np.sin(times.dt.hour().to_numpy() * np.pi / 12)
    shops = []
    for shop in SHOPS:
        price, rain, noise = random.normal(size=(3, len(times)))
        slope = 2 + 3 * (times >= FIRST_ORIGIN).to_numpy() * (shop == BROKEN)
        sales = 100 + rhythm - slope * 3 * price - 2 * rain + 2 * noise
        values = {"sales": sales, PRICE: 20 + 3 * price, "rain": 5 + rain}
        shops.append(pl.DataFrame({"time": times, "shop": shop, **values}))
    return pl.concat(shops).with_columns(pl.when(pl.col("time") < ORIGIN).then("sales"))


def run_cycle(store, config):
    cycle = Cycle(store, config, config.streams[STREAM])
    cycle.run()
    assert not cycle.failures


def fill(client, store, config):
    """Push the history in two parts with a cycle after each, so that the break is news."""
    rows = simulate()
    planned = rows.filter(pl.col("time") < FIRST_ORIGIN + timedelta(hours=HORIZON))
    for part in planned.with_columns(pl.when(pl.col("time") < FIRST_ORIGIN).then("sales")), rows:
        sent = client.post(
            f"{API}/observations", content=part.write_csv(), headers={"Content-Type": "text/csv"}
        )
        assert sent.status_code == 200, sent.text
        run_cycle(store, config)


@contextmanager
def serving(app):
    """Gives the address of a server on a free loopback port."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        server = uvicorn.Server(uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=2))
        thread = Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()


@contextmanager
def connected(store, config):
    """A client of the service, over a real socket."""
    with (
        serving(create_app(store, config)) as address,
        httpx.Client(base_url=address, timeout=300, trust_env=False) as client,
    ):
        yield client
