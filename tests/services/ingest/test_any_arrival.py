"""However events reach the store, it holds at every pull what a slow count of them gives."""

import os
import random
import sqlite3
from collections import defaultdict
from contextlib import closing
from datetime import UTC, timedelta
from itertools import product
from statistics import mean
from typing import NamedTuple

import polars as pl
import pytest

from robustcast.tables.table import SERIES, TARGET, TIME
from robustcast_services.ingestor.ingest import ingest, push
from tests.services.ingest.helpers import day, load, set_written

HISTORY, LAST_DAY, WINDOW = 12, 15, 5.4
CHANNELS = ("whole", "rolling", "dated", "new", "sql", "push")
STAMPS = (None, "event", "export")
ZONES = {None: (-8, -5, 0, 9), "Etc/GMT+8": (-8,), "Asia/Tokyo": (9,)}
RULES = {"sum": sum, "mean": mean, "max": max, "count": len}


class Event(NamedTuple):
    shop: str
    time: object
    amount: int
    loaded: object


class Feed:
    """Orders of two shops on local time, a tenth of them late. Exports come a few times a day."""

    def __init__(self, channel, stamps, seed, folder):
        self.channel, self.stamps, self.folder = channel, stamps, folder
        self.draw = draw = random.Random(f"{channel} {stamps} {seed}")
        self.zone, self.rule = draw.choice(list(ZONES)), draw.choice(list(RULES))
        self.offset = timedelta(hours=draw.choice(ZONES[self.zone]))
        self.events, self.sent = [], day(0)
        for shop, number in product("ab", range(1, LAST_DAY)):
            for minute in (1, 1438, *draw.sample(range(2, 1438), 20)):
                time = day(number) + timedelta(minutes=minute)
                delay = draw.uniform(0, 2) * (draw.random() < 0.1 and 1 < minute < 1438)
                loaded = (time + timedelta(days=delay, seconds=1)).replace(microsecond=0)
                self.events.append(Event(shop, time, draw.randint(1, 99), loaded))

    def stream(self, make_stream):
        query = "SELECT * FROM orders WHERE time >= :since"
        source = {
            "sql": {"kind": "sql", "url": "sqlite:///orders.db", "query": query, "lookback": 4},
            "push": {"kind": "push"},
        }.get(self.channel, "*.csv")
        columns = {"frequency": "daily", "repeats": self.rule, "timezone": self.zone}
        return make_stream(source, series="shop", known_at=self.stamps and "at", **columns)

    def export(self, store, stream, local):
        """Deliver what has been loaded by a local time."""
        events = [event for event in self.events if event.loaded <= local]
        if self.sent > day(0) and self.channel in ("rolling", "dated"):
            events = [event for event in events if event.time > local - timedelta(days=WINDOW)]
        elif self.channel == "new" or (self.channel == "push" and self.stamps != "export"):
            events = [event for event in events if event.loaded > self.sent]
        rows = pl.DataFrame(events, ["shop", "time", "y", "at"], orient="row").sort("time")
        rows = rows.with_columns(at=pl.lit(local)) if self.stamps == "export" else rows
        rows, self.sent = rows.with_columns(pl.col("time", "at").dt.strftime("%F %T")), local
        if self.channel == "push":
            push(store, stream, rows.write_csv().encode(), "", self.now(local))
        elif self.channel == "sql":
            with closing(sqlite3.connect(self.folder / "orders.db")) as database, database:
                database.execute("DROP TABLE IF EXISTS orders")
                database.execute("CREATE TABLE orders (shop, time, y, at)")
                database.executemany("INSERT INTO orders VALUES (?, ?, ?, ?)", rows.rows())
        else:
            path = self.folder / f"orders{f'-{local:%Y%m%d%H%M}' * (self.channel == 'dated')}.csv"
            rows.write_csv(path)
            set_written(path, self.now(local))

    def stall(self):
        """Leave a first export, shop by shop, that stops anywhere in the second."""
        rows = pl.DataFrame(self.events, ["shop", "time", "y", "at"], orient="row")
        content = rows.filter(pl.col("time") < day(HISTORY)).write_csv()
        cut = int(len(content) * self.draw.uniform(0.52, 0.9))
        (path := self.folder / "orders.csv").write_text(content[:cut])
        return path

    def now(self, local):
        return (local - self.offset).replace(tzinfo=UTC)

    def totals(self, known_by):
        amounts = defaultdict(list)
        for event in self.events:
            if event.loaded <= known_by:
                amounts[event.shop, event.time.date()].append(event.amount)
        return {cell: RULES[self.rule](each) for cell, each in amounts.items()}


def stored(store, stream, **bounds):
    rows = load(store, stream, **bounds).frame.drop_nulls(TARGET).select(SERIES, TIME, TARGET)
    return {(shop, time.date()): total for shop, time, total in rows.rows()}


# Set ARRIVAL_SEEDS to try more. Each seed gives half of the cases to either database.
@pytest.mark.parametrize(
    ("channel", "stamps", "seed", "store_url"),
    [
        (channel, stamps, seed, ["sqlite", "postgresql"][(seed + number) % 2])
        for seed in range(int(os.environ.get("ARRIVAL_SEEDS", "1")))
        for number, (channel, stamps) in enumerate(product(CHANNELS, STAMPS))
    ],
    indirect=["store_url"],
)
def test_the_store_holds_finished_periods_with_all_their_events(
    store, make_stream, tmp_path, channel, stamps, seed
):
    feed = Feed(channel, stamps, seed, tmp_path)
    stream, exports = feed.stream(make_stream), []
    if channel not in ("sql", "push"):
        path, now = feed.stall(), feed.now(day(HISTORY))
        assert ingest(store, stream, now, clock=now).failures
        assert load(store, stream) is None
        path.unlink()
    for number in range(HISTORY, LAST_DAY):
        # The day's last export is stale, and is pulled again long after midnight.
        for hour in (feed.draw.randint(1, 9), feed.draw.randint(10, 22)):
            exports.append(day(number) + timedelta(hours=hour))
    for local, pulled in zip(exports, [*exports[1:], day(LAST_DAY + 0.9)], strict=True):
        feed.export(store, stream, local)
        for when in (local, pulled - timedelta(minutes=1))[: 1 + (pulled.day != local.day)]:
            ingest(store, stream, feed.now(when), clock=feed.now(when)).raise_failure()
        ended = {cell: y for cell, y in feed.totals(local).items() if cell[1] < local.date()}
        assert stored(store, stream) == pytest.approx(ended)
    feed.export(store, stream, end := day(LAST_DAY + 2.6))
    ingest(store, stream, feed.now(end), clock=feed.now(end)).raise_failure()
    assert stored(store, stream) == pytest.approx(feed.totals(end))
    for local in exports[2::3] if stamps else ():
        ended = {cell: y for cell, y in feed.totals(local).items() if cell[1] < local.date()}
        assert stored(store, stream, as_of=local) == pytest.approx(ended)
