"""A stream whose true relation is known, scored as the trainer would, for the real monitor."""

from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl

from robustcast._utils.packing import pack
from robustcast.forecasting.log import ForecastLog
from robustcast.monitoring.report import Incident
from robustcast.monitoring.settings import Kind
from robustcast_services.config import parse_config
from robustcast_services.ingestor.ingest import push
from robustcast_services.monitor import lifecycle
from robustcast_services.monitor.watch import watch
from robustcast_services.store import observations
from robustcast_services.store.monitoring import incidents, scores

NOW = datetime(2030, 1, 7, 6, tzinfo=UTC)
START = datetime(2024, 1, 1)
HOUR, DAY = timedelta(hours=1), timedelta(days=1)
COLUMNS = {"time": "time", "target": "sales", "series": "shop", "known": ["price", "heat"]}


def configure(*notifiers, columns=COLUMNS, **stream):
    streams = {"shops": {"horizon": 24, "columns": columns, **stream}}
    return parse_config({"streams": streams, "notifiers": list(notifiers)})


def arrive(store, config, hour, now=NOW):
    """Store targets up to an hour after START, which gives the stream its hourly grid."""
    times = [START + HOUR * (hour - back) for back in (3, 2, 1, 0)]
    rows = pl.DataFrame({"time": times, "shop": "s0", "sales": 1.0, "price": 1.0, "heat": 1.0})
    push(store, config.streams["shops"], rows.write_csv().encode(), "text/csv", now)


def simulate(first_period, days, *, series=1, broken=range(0), rows=24, seed=0):
    """Arrays for `ForecastLog`. On the `broken` days, the first series' price effect triples."""
    rng = np.random.default_rng(seed)
    inputs = rng.normal(size=(2, series, days * rows))
    residual = rng.normal(size=inputs.shape[1:])
    span = slice(broken.start * rows, broken.stop * rows)
    residual[0, span] += 2 * inputs[0, 0, span]

    def batch(first_day, end_day, variables=("price", "heat")):
        cut = np.s_[..., first_day * rows : end_day * rows]
        forecast = 100 + inputs[cut].sum(axis=0)
        return ForecastLog(
            series=tuple(f"s{number}" for number in range(series)),
            variables=variables,
            edges=first_period + rows * np.arange(first_day, end_day + 1),
            actual=forecast + residual[cut],
            forecast=forecast,
            bounds=forecast + np.array([-1.28, 1.28, -1.96, 1.96])[:, None, None],
            steady=forecast,
            inputs=inputs[cut],
            planned=np.zeros(forecast.shape, bool),
            faults=np.zeros((3, *forecast.shape), np.int8),
            gamma=np.full(end_day - first_day, 2.0),
        )

    return batch


class World:
    def __init__(self, store, config, days, **simulation):
        self.store, self.config = store, config
        arrive(store, config, days * 24 - 1)
        with store.read() as connection:
            self.grid = observations.describe(connection, "shops").grid
        self.batch = simulate(self.grid.period_of(START), days, **simulation)

    def queue(self, first_day, end_day, ends_pass=True, **options):
        with self.store.write() as connection:
            packed = pack(self.batch(first_day, end_day, **options))
            scores.enqueue(connection, "shops", packed, NOW, ends_pass=ends_pass)

    def watch(self, now=NOW):
        return watch(self.store, self.config, self.config.streams["shops"], now)

    def cycle(self, first_day, end_day, **options):
        self.queue(first_day, end_day, **options)
        return self.watch()


def stored(store, **filters):
    with store.read() as connection:
        return incidents.history(connection, **filters)


def report(store, config, now=NOW, **changes):
    """Record and page an incident, as a live monitor's report would."""
    fields = {
        "key": "break",
        "kind": Kind.RISK_HIGH,
        "series": ("north",),
        "opened": START,
        "since": START,
        "closed": None,
        "variables": ("price",),
        "pages": True,
        "message": "Errors are high.",
    }
    with store.write(incidents.TURN) as connection:
        incident = lifecycle.record(connection, "shops", Incident(**fields | changes), None, now)
        lifecycle.page(connection, config.notifiers, incident, now)
    return incident.id
