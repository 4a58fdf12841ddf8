"""A seeded story of how one set of true values reaches a service: late, in parts, twice and wrong.

`Story.play` runs it day by day, with cycles between deliveries. At its end nothing is outstanding,
so the service must be where one clean load of `Story.truth` would have put it.
"""

import random
from datetime import UTC, timedelta

import polars as pl

from rigs.shops import COLUMNS, HORIZON, Shops, day, sales
from robustcast_services.ingestor.ingest import push
from robustcast_services.ingestor.retract import retract, undo
from robustcast_services.store.database import Store

HISTORY, DAYS, SHOPS, WINDOW = 70, 8, 3, 6
END = HISTORY + DAYS
LONGEST_DELAY = 3
DISTURBANCES = ("repeat", "restart", "wrong", "withdraw", "bogus", "running", "late")
ZONES = {"UTC": 0, "Etc/GMT+5": -5, "Asia/Tokyo": 9}


class ClockedShops(Shops):
    """Its clock is set by hand, in local time, and advances a second at each reading."""

    time, offset = day(END + LONGEST_DELAY + 2), timedelta()

    def now(self):
        self.time += timedelta(seconds=1)
        return (self.time - self.offset).replace(tzinfo=UTC)


class Story:
    """With a `rule`, each day's target comes as three events. The last shop is pushed.

    Events may bear the time at which they were loaded, and the stream may not be told its zone.
    """

    def __init__(self, seed, rule="refuse"):
        self.draw, self.rule = random.Random(f"{seed} {rule}"), rule
        self.zone = self.draw.choice(list(ZONES))
        self.settings = {"timezone": self.zone} if self.draw.random() < 0.6 else {}
        if rule != "refuse":
            self.settings |= {"frequency": "daily", "repeats": rule}
            self.settings |= {"known_at": "loaded"} if seed % 8 < 4 else {}
        self.truth = sales(END + HORIZON, SHOPS, self.draw.randrange(999)).with_columns(
            pl.when(pl.col("day") < day(END)).then(pl.col(name)) for name in ("sold", "visits")
        )
        if rule != "refuse":
            self.truth = pl.concat(
                self.truth.with_columns(
                    pl.col("day") + timedelta(hours=hour), pl.col("sold") + hour
                )
                for hour in (0, 11, 23)
            )
        loaded = pl.when(pl.col("day") < day(END)).then("day").otherwise(day(0))
        self.truth = self.truth.sort("day", "shop").with_columns(loaded=loaded)
        self.names = sorted(set(self.truth["shop"]))
        self.delays = {name: self.draw.randint(0, LONGEST_DELAY) for name in self.names}
        self.old_days = self.draw.sample(range(20, HISTORY - 2 * WINDOW), 10)
        self.errors = {}
        """What the exports add to the target of a shop and day, until they are corrected."""
        self.absent = set()
        """The shops and days whose middle event has not been loaded yet."""
        self.repairs = []
        """Each ends a disturbance."""
        self.cycles = []
        """The details of every cycle."""

    def service(self, store, folder):
        shops = ClockedShops(
            store, folder, columns=COLUMNS | self.settings, sources=[{"path": "*.csv"}]
        )
        shops.offset = timedelta(hours=ZONES[self.zone])
        return shops

    def play(self, url, folder):
        """Gives the service as the story leaves it. The caller closes its store."""
        self.url, self.folder = url, folder
        self.shops = self.service(Store(url), folder)
        self.sent = dict.fromkeys(self.names, 0)
        kinds = self.draw.sample(DISTURBANCES * 2, 2 * len(DISTURBANCES))
        for self.today in range(HISTORY, END + LONGEST_DELAY + 1):
            self.shops.time = day(self.today) + timedelta(hours=6)
            due = [each for each in self.repairs if self.today >= END or self.draw.random() < 0.4]
            for repair in due:
                self.repairs.remove(repair)
                repair()
            self.has_today = None
            for _ in range(2 * (HISTORY < self.today < END)):
                getattr(self, kinds.pop())()
            for name in self.draw.sample(self.names, SHOPS):
                self.deliver(name)
                if self.today > HISTORY and self.draw.random() < 0.25:
                    self.cycle()
            self.cycle()
        return self.shops

    def cycle(self):
        self.shops.run()
        self.cycles.append(self.shops.details)

    def deliver(self, name):
        """A rolling export that begins in mid-period, or a push of what is new."""
        delay = 0 if self.has_today == name else self.delays[name]
        until = min(max(self.today - delay, self.sent[name]), END)
        is_pushed = name == self.names[-1]
        since = self.sent[name] and (self.sent[name] if is_pushed else until - WINDOW + 0.4)
        rows = self.rows(name, since, until + HORIZON)
        happened = pl.col("day") < day(until)
        if self.has_today == name:
            is_today = pl.col("day") == day(until)
            rows = rows.with_columns(pl.when(is_today).then(1.0).otherwise("sold").alias("sold"))
            happened |= is_today
        rows = rows.with_columns(pl.when(happened).then(pl.col(n)) for n in ("sold", "visits"))
        if is_pushed:
            self.push(rows)
        else:
            rows.write_csv(self.folder / f"{name}.csv")
        self.sent[name] = until

    def rows(self, name, since, until):
        rows = self.truth.filter(
            pl.col("shop") == name, pl.col("day").is_between(day(since), day(until), closed="left")
        )
        error = pl.col("day").replace_strict(
            {day(n): error for (shop, n), error in self.errors.items() if shop == name},
            default=0.0,
            return_dtype=pl.Float64,
        )
        absent = [day(n) + timedelta(hours=11) for shop, n in self.absent if shop == name]
        return rows.with_columns(pl.col("sold") + error).filter(~pl.col("day").is_in(absent))

    def push(self, rows):
        push(self.shops.store, self.shops.stream, rows.write_csv().encode(), "", self.shops.now())

    def withdraw_day(self, name, number):
        span = dict.fromkeys(("since", "until"), day(number).isoformat())
        return retract(self.shops.store, self.shops.stream, self.shops.now(), series=[name], **span)

    def old_day(self):
        """One that has left every export's window, and that nothing else has disturbed."""
        return self.draw.choice(self.names), self.old_days.pop()

    def repeat(self):
        name, number = self.old_day()
        self.push(self.rows(name, number, number + 1))

    def restart(self):
        time = self.shops.time
        self.shops.store.close()
        self.shops = self.service(Store(self.url), self.folder)
        self.shops.time = time

    def wrong(self):
        """An export has a wrong value for its newest day, and the next one corrects it."""
        name = self.draw.choice(self.names[:-1])
        key = name, self.today - self.delays[name] - 1
        self.errors[key] = 40.0
        self.deliver(name)
        self.cycle()
        del self.errors[key]

    def withdraw(self):
        """A true value is withdrawn by mistake."""
        made = self.withdraw_day(*self.old_day())
        self.repairs.append(
            lambda: undo(self.shops.store, self.shops.stream, made.id, self.shops.now())
        )

    def bogus(self):
        """A wrong row is pushed. Later its day is withdrawn and sent again."""
        name, number = self.old_day()
        rows = self.rows(name, number, number + 1)
        self.push(rows.head(1).with_columns(pl.col("sold") * 3))
        self.repairs.append(lambda: (self.withdraw_day(name, number), self.push(rows)))

    def running(self):
        """An export comes on time for once, and holds the first hours of today."""
        self.has_today = self.draw.choice(self.names[:-1])

    def late(self):
        """An export lacks an event of its newest day, which comes with the next."""
        name = self.draw.choice(self.names[:-1])
        if self.sent[name] < self.today - self.delays[name]:
            self.absent.add((name, self.today - self.delays[name] - 1))
            self.deliver(name)
            self.cycle()
            self.absent.clear()
