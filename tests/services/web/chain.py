"""A chain of four daily shops in two regions, with every role that a column can have."""

from datetime import datetime, timedelta

import numpy as np
import polars as pl

from robustcast_services.config import parse_config
from robustcast_services.cycle import Cycle

API = "/api/streams/chain"
HORIZON, DAYS = 7, 130
REGIONS = {"Alder": "North", "Birch": "North", "Cedar": "South", "<b>Dogwood": "South"}
COLUMNS = {
    "time": "day",
    "target": "sold",
    "series": "shop",
    "known": ["price", "display"],
    "hierarchy": "region",
    "static": "size",
    "anchor": "manager",
    "external": "vendor",
    "keep": "team",
}


def day(number):
    return datetime(2024, 1, 1) + timedelta(days=number)


def sales(days=DAYS):
    """What is known after some days. A unit of price costs six sales."""
    random, frames = np.random.default_rng(0), []
    numbers = np.arange(DAYS + 3 * HORIZON)
    for size, (shop, region) in enumerate(REGIONS.items(), 1):
        price, shown = (
            random.normal(10, 1, len(numbers)).round(2),
            random.random(len(numbers)) < 0.3,
        )
        mean = 100 + 50 * size + 20 * (numbers % 7 == 5) - 6 * price + 15 * shown
        values = {
            "sold": random.normal(mean, 3).round(1),
            "price": price,
            "display": np.where(shown, "window", "shelf"),
            "vendor": random.normal(mean + 8, 5).round(1),
            "manager": np.where(numbers < 60, "first", "second"),
        }
        facts = {"shop": shop, "region": region, "size": size, "team": "AB"[size % 2]}
        frames.append(pl.DataFrame({"day": [day(int(n)) for n in numbers], **facts, **values}))
    rows = pl.concat(frames).filter(pl.col("day") < day(days + HORIZON + 2))
    return rows.with_columns(pl.when(pl.col("day") < day(days)).then("sold"))


def configure(url, columns=COLUMNS, **settings):
    stream = {"horizon": HORIZON, "columns": columns, **settings}
    return parse_config({"store": url, "streams": {"chain": stream}})


def deliver(client, store, config, rows):
    sent = client.post(
        f"{API}/observations", content=rows.write_csv(), headers={"Content-Type": "text/csv"}
    )
    assert sent.status_code == 200, sent.text
    cycle = Cycle(store, config, config.streams["chain"])
    cycle.run()
    for failure in cycle.failures.values():
        raise failure


def fill(client, store, config):
    """Four forecasts. Before the last, Alder's last week is corrected and Birch plans a sale."""
    for days in (DAYS - 12, DAYS - 6, DAYS - 2):
        deliver(client, store, config, sales(days))
    corrected = (pl.col("shop") == "Alder") & (pl.col("day") == day(DAYS - 3))
    on_sale = (pl.col("shop") == "Birch") & (pl.col("day") == day(DAYS + 1))
    rows = sales().with_columns(pl.col("sold") + 6 * corrected, pl.col("price") - 2 * on_sale)
    deliver(client, store, config, rows)
