"""A small daily stream, and a service around it, for the tests of the trainer and the schedule."""

from datetime import UTC, datetime, timedelta
from itertools import count

import numpy as np
import polars as pl

from robustcast_services.config import parse_config
from robustcast_services.cycle import Cycle
from robustcast_services.store import checkpoints, forecasts, models

START = datetime(2024, 1, 1)
HORIZON = 3
COLUMNS = {"time": "day", "target": "sold", "series": "shop", "known": "price", "past": "visits"}
BOUNDS = ["lo_80", "hi_80", "lo_95", "hi_95"]
TABLE = ["series", "origin", "time", "step", "forecast", *BOUNDS, "model", "median"]


def day(number):
    return START + timedelta(days=number)


def sales(days=140, shops=2, seed=0):
    random = np.random.default_rng(seed)
    number = np.tile(np.arange(days), shops)
    price = random.normal(10, 1, len(number)).round(2)
    sold = 150 + 20 * (number % 7 == 5) - 6 * price + random.normal(0, 3, len(number))
    return pl.DataFrame(
        {
            "day": [day(int(each)) for each in number],
            "shop": np.repeat([f"{shop:03}" for shop in range(shops)], days),
            "sold": sold.round(1),
            "price": price,
            "visits": random.normal(300, 20, len(number)).round(),
        }
    )


def export(frame, days):
    """What the shops know after some days: prices also for the days ahead."""
    happened = pl.col("day") < day(days)
    return frame.filter(pl.col("day") < day(days + HORIZON)).with_columns(
        pl.when(happened).then(pl.col(name)) for name in ("sold", "visits")
    )


def stream_settings(**settings):
    return {"horizon": HORIZON, "columns": COLUMNS, "sources": [{"path": "sales.csv"}], **settings}


class Shops:
    """Its clock advances a minute at each reading."""

    def __init__(self, store, folder, **settings):
        self.store, self.folder, self.minutes = store, folder, count()
        self.configure(**settings)

    def configure(self, **settings):
        streams = {"shops": stream_settings(**settings)}
        self.config = parse_config({"streams": streams}, self.folder / "robustcast.toml")
        self.stream = self.config.streams["shops"]

    def now(self):
        return datetime(2025, 1, 1, tzinfo=UTC) + timedelta(minutes=next(self.minutes))

    def run(self, frame=None, as_of=None, **options):
        if frame is not None:
            frame.write_csv(self.folder / "sales.csv")
        as_of = None if as_of is None else day(as_of).isoformat()
        cycle = Cycle(self.store, self.config, self.stream, as_of, self.now, **options)
        cycle.run()
        for failure in cycle.failures.values():
            raise failure
        self.details = cycle.details
        return self.forecast(cycle.details["forecast"]["issue"])

    def forecast(self, issue_id=None):
        with self.store.read() as connection:
            issue = forecasts.latest(connection, "shops")
            if issue_id is not None:
                issue = forecasts.find(connection, "shops", issue_id)
            return forecasts.frame(connection, issue)

    def live(self):
        with self.store.read() as connection:
            return models.live(connection, "shops")

    def learner_state(self):
        with self.store.read() as connection:
            return checkpoints.state(connection, checkpoints.newest_first(connection, "shops")[0])
