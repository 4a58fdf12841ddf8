"""A simulated stream of three cities, replayed through the real store, trainer and monitor."""

from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import polars as pl

from robustcast._utils.arrays import Floats
from robustcast_services.config import Config, parse_config
from robustcast_services.cycle import Cycle
from robustcast_services.store.database import Store, sqlite_url
from robustcast_services.trainer.view import Progress

STREAM = "simulated-pollution"
CITIES = ("Northport", "Midvale", "Southgate")
START = datetime(2025, 1, 6)
HISTORY_END = START + timedelta(days=147)
SHIFT_START, SHIFT_END = START + timedelta(days=154), START + timedelta(days=168)
BREAK_START = START + timedelta(days=189)
END = START + timedelta(days=196)
BROKEN_CITY, BROKEN_VARIABLE = "Midvale", "traffic"

_HORIZON = 24


def simulate(seed: int = 0) -> pl.DataFrame:
    """Hourly pollution, caused by traffic, wind and temperature, up to a day past END."""
    random = np.random.default_rng(seed)
    times = pl.datetime_range(
        START, END + timedelta(hours=_HORIZON), "1h", closed="left", eager=True
    )
    hour = times.dt.hour().to_numpy()
    rush = np.exp(-(((hour - 8) / 2) ** 2)) + np.exp(-(((hour - 17.5) / 2.5) ** 2))
    working = times.dt.weekday().to_numpy() <= 5
    shifted = times.is_between(SHIFT_START, SHIFT_END, closed="left").to_numpy()

    def wander(memory: float) -> Floats:
        """Autocorrelated noise with a standard deviation of 1."""
        kernel = memory ** np.arange(300)
        shocks = random.standard_normal(len(times) + len(kernel) - 1)
        return np.asarray(np.convolve(shocks, kernel, "valid") * np.sqrt(1 - memory**2))

    cities = []
    for city, background in zip(CITIES, (55, 70, 62), strict=True):
        daylight = np.sin((hour - 9) * np.pi / 12)
        temperature = 14 + 3 * daylight + 3 * wander(0.97) + 10 * shifted
        wind = np.maximum(0, 6 + 1.5 * wander(0.95) - 3 * shifted)
        traffic = np.maximum(0, 30 + (12 + 18 * working) * rush + 7 * wander(0.9))
        broken = (times >= BREAK_START).to_numpy() & (city == BROKEN_CITY)
        pollution = (
            background
            + (0.5 + 0.5 * broken) * traffic
            - 3.5 * wind
            + 0.8 * temperature
            + 3.5 * wander(0.7)
        )
        values = {"pm10": pollution, "traffic": traffic, "wind": wind, "temperature": temperature}
        rounded = {name: column.round(1) for name, column in values.items()}
        cities.append(pl.DataFrame({"time": times, "city": city, **rounded}))
    return pl.concat(cities)


def configure(folder: Path) -> Config:
    stream = {
        "horizon": _HORIZON,
        "columns": {
            "time": "time",
            "target": "pm10",
            "series": "city",
            "known": ["traffic", "wind", "temperature"],
        },
        "sources": [{"path": "export.csv"}],
    }
    config = parse_config({"streams": {STREAM: stream}}, folder / "robustcast.toml")
    # Never the store that the environment names.
    return config.model_copy(update={"store": sqlite_url(folder / "demo.db")})


def replay(store: Store, config: Config, folder: Path, progress: Progress, seed: int = 0) -> None:
    """Load the history, then run a cycle on each later export: weekly, and daily near the end."""
    world = simulate(seed)
    weekly = pl.datetime_range(HISTORY_END, BREAK_START, "1w", closed="left", eager=True)
    exports = [*weekly, *pl.datetime_range(BREAK_START, END, "1d", eager=True)]
    # So that the last two forecasts overlap, and the dashboard can say why they differ.
    exports.insert(-1, END - timedelta(hours=6))
    for done, present in enumerate(exports, 1):
        export = world.filter(pl.col("time") < present + timedelta(hours=_HORIZON))
        measured = pl.when(pl.col("time") < present).then("pm10")
        export.with_columns(measured).write_csv(folder / "export.csv")
        cycle = Cycle(store, config, config.streams[STREAM])
        cycle.run()
        for failure in cycle.failures.values():
            raise failure
        progress(done / len(exports))
