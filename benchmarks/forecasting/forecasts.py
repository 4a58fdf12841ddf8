"""Accuracy and cost beside mlforecast and statsforecast, and what anchoring bought.

    PEER_PYTHON=... python -m benchmarks.forecasting.forecasts [PART...]

The parts are bike, air, metro, daily, tourism, ansett, fred, shifts, vintages and panel.

Times are CPU seconds on one thread. `panel` also gives wall times, with every core for both sides.
"""

import os
import sys
import time
from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial
from itertools import product

import numpy as np
import polars as pl
from threadpoolctl import threadpool_limits

from benchmarks.forecasting.peers import peer_setups, run_peer
from benchmarks.places import DATA
from robustcast.forecasting.data.observations import Observations
from robustcast.forecasting.evaluation.backtest import backtest
from robustcast.forecasting.learner import Learner
from robustcast.forecasting.settings import ModelSettings
from robustcast.tables.columns import Columns
from robustcast.tables.read import read_table
from robustcast.tables.table import KNOWN_AT, SERIES, TARGET, TIME
from robustcast.tables.tidy import tidy
from robustcast_services.config import Config
from robustcast_services.ingestor.ingest import collect
from robustcast_services.presets import preset_config

BIKE = ("temp", "atemp", "hum", "windspeed", "weathersit", "workingday", "holiday")
AIR = ("DEWP", "HUMI", "PRES", "TEMP", "Iws", "cbwd", "precipitation")
METRO = ("temp", "rain_1h", "snow_1h", "clouds_all")

# Files, columns, the first year read, the horizon, the first origin and the step between origins.
REAL = {
    "bike": (
        "bike/hour.csv",
        Columns(("dteday", "hr"), "cnt", known=BIKE),
        2011,
        24,
        "2012-01-01",
        24,
    ),
    "air": (
        "pm25_five_cities/*.csv",
        Columns(
            ("year", "month", "day", "hour"), "PM_US Post", known=AIR, missing=("-9999", "999990")
        ),
        2013,
        24,
        "2015-01-01",
        24,
    ),
    "metro": (
        "metro_traffic/*.csv",
        Columns(("date_time",), "traffic_volume", known=METRO),
        2016,
        24,
        "2017-10-01",
        24,
    ),
    "daily": ("bike/day.csv", Columns(("dteday",), "cnt", known=BIKE), 2011, 14, "2012-01-01", 3),
    "tourism": (
        "tourism/*.csv",
        Columns(("Quarter",), "Trips", ("Region", "Purpose")),
        1998,
        8,
        "2012-01-01",
        4,
    ),
    "ansett": (
        "ansett/*.csv",
        Columns(("Week",), "Passengers", ("Airports", "Class")),
        1987,
        8,
        "1991-01-07",
        4,
    ),
}


def errors(forecasts, table, column="forecast"):
    """The MAE, and the 0.95 quantile of the mean squared error of a series from one origin.

    Where there is a median beside the mean, absolute errors are the median's.
    """
    middle = "median" if column == "forecast" and "median" in forecasts.columns else column
    actual = table.frame.select(series=SERIES, time=TIME, truth=TARGET).drop_nulls()
    joined = forecasts.join(actual, on=["series", "time"]).with_columns(
        error=pl.col(column) - pl.col("truth"), distance=(pl.col(middle) - pl.col("truth")).abs()
    )
    risk = joined.group_by("series", "origin").agg(pl.col("error").pow(2).mean())["error"]
    return f"{joined['distance'].mean():.4g} / {np.quantile(risk, 0.95):,.0f}"


def timed(work):
    cpu, wall = time.process_time(), time.perf_counter()
    return work(), time.process_time() - cpu, time.perf_counter() - wall


def load(name):
    files, columns, first_year, *_ = REAL[name]
    table = read_table(str(DATA / files), columns)
    return replace(table, frame=table.frame.filter(pl.col(TIME).dt.year() >= first_year))


def real(name):
    table, (horizon, start, step) = load(name), REAL[name][3:]
    # Kernels are compiled once for good, which is not the work being timed.
    backtest(table, horizon, ModelSettings(), table.frame[TIME].max() - timedelta(1), step)
    result, cpu, _ = timed(lambda: backtest(table, horizon, ModelSettings(), start, step))
    coverage = ", ".join(f"{share:.1%}" for share in result.coverage.values())
    print(f"{name}: robustcast {errors(result.forecasts, table)}, {cpu:.1f} s, covers {coverage}")
    print(f"  seasonal naive: {errors(result.forecasts, table, 'seasonal_naive')}")
    origins = np.unique(table.grid.periods(result.forecasts["origin"]))
    for peer, job in peer_setups(table).items():
        forecasts, cost = run_peer(table, horizon, origins, **job)
        took = f"{cost['cpu']:.1f} s, {cost['cpu'] / cpu:.1f} times ours"
        print(f"  {peer}: {errors(forecasts, table)}, {took}", flush=True)


def vintages(start="2012-10-01"):
    """Hourly bike rentals with simulated publication times, against the same without."""
    table, day = load("bike"), pl.col(TIME).dt.truncate("1d")
    dated = table.frame.with_columns((day + timedelta(1)).alias(KNOWN_AT))
    targets = dated.with_columns(pl.when(False).then(name) for name in BIKE)
    plans = table.frame.with_columns(pl.when(False).then(TARGET), day.alias(KNOWN_AT))
    guesses = plans.with_columns(pl.col("temp") + 0.02 * (pl.col(TIME).dt.day() % 3 - 0.9))
    cases = {
        "no vintages": [table.frame],
        "each value published once": [targets, plans],
        "each day's weather forecast replaced by its record": [dated, guesses],
    }
    backtest(table, 24, ModelSettings(), "2012-12-30", 24)
    seconds = []
    for name, parts in cases.items():
        rows = replace(table, frame=pl.concat(parts).sort(SERIES, TIME, maintain_order=True))
        seconds.append(timed(partial(backtest, rows, 24, ModelSettings(), start, 24))[1])
        print(f"{name}: {seconds[-1]:.1f} s, {seconds[-1] / seconds[0]:.1f} times", flush=True)


def autoregression_errors(levels, count, logs):
    """One-step errors of an AR(4) on the changes, refitted every month."""
    changes = np.diff(np.log(levels) if logs else levels)
    lags = np.column_stack([np.ones(len(changes) - 4), *(changes[4 - k : -k] for k in range(1, 5))])
    rows = range(len(lags) - count, len(lags))
    guesses = [lags[row] @ np.linalg.lstsq(lags[:row], changes[4 : 4 + row])[0] for row in rows]
    last = levels[-count - 1 : -1]
    return (last * np.exp(guesses) if logs else last + guesses) - levels[-count:]


def fred():
    config = Config.model_validate(
        preset_config("economy", DATA / "fred_md"), context={"folder": DATA}
    )
    for stream in config.streams.values():
        target = stream.columns.target
        if target not in ("UNRATE", "INDPRO"):
            continue
        table = collect(stream).latest()
        table = replace(table, frame=table.frame.filter(pl.col(TIME) < datetime(2022, 1, 1)))
        frame = backtest(table, 1, ModelSettings(), "1990-01-01", 1).forecasts
        ours = (frame["forecast"] - frame["actual"]).to_numpy()
        theirs = autoregression_errors(
            table.frame[TARGET].to_numpy(), len(ours), target == "INDPRO"
        )
        calm, spring = (
            (ours[p] ** 2).sum() / (theirs[p] ** 2).sum() for p in (slice(360), slice(360, None))
        )
        covered = [
            frame.select(pl.col("actual").is_between(f"lo_{k}", f"hi_{k}").mean()).item()
            for k in (80, 95)
        ]
        print(f"{target}: MSE over AR(4)'s {calm:.2f} in 1990-2019, {spring:.2f} in 2020-21")
        print(f"  covers {covered[0]:.1%}, {covered[1]:.1%}")


def confounded(strength, seed, days=400):
    """A hidden cause drives x and y. Each day shifts x, and one day in twelve does so strongly."""
    random = np.random.default_rng(seed)
    shift = random.normal(size=days) * np.where(random.random(days) < 1 / 12, strength, 1)
    hidden, noise_x, noise_y = random.normal(size=(3, 24 * days))
    x = 0.4 * np.repeat(shift, 24) + hidden + 0.3 * noise_x
    hours = np.datetime64("2021-01-04", "us") + np.arange(24 * days) * np.timedelta64(1, "h")
    frame = pl.DataFrame({"hour": hours, "x": x, "y": x + 2 * hidden + 0.5 * noise_y})
    return tidy(frame, Columns(("hour",), "y", known=("x",)))


def shifts(runs=5):
    for strength, gamma in product((1, 8), (None, 10.0)):
        ratios = []
        for seed in range(runs):
            result, other = (
                backtest(confounded(strength, seed), 24, ModelSettings(gamma=each), "2021-06-01")
                for each in (gamma, 1.0)
            )
            tails = (result.block_risk[q] / other.block_risk[q] for q in (0.95, 0.99))
            ratios.append((result.mae / other.mae, *tails))
        found = ", ".join(f"{ratio:.2f}" for ratio in np.mean(ratios, axis=0))
        print(
            f"shifts {strength}x, gamma {gamma or 'chosen'}: MAE, q95, q99 over gamma 1's {found}"
        )


def sales(count, days):
    """Counts with weekly and yearly seasons and a wandering level."""
    random, day = np.random.default_rng(0), np.arange(days)
    yearly = random.uniform(0, 0.3, (count, 1)) * np.sin(
        day / 58.13 + random.uniform(0, 6.3, (count, 1))
    )
    logs = (
        random.normal(3.5, 1, (count, 1)) + random.normal(0, 0.15, (count, 7))[:, day % 7] + yearly
    )
    sold = random.poisson(np.exp(logs + random.normal(0, 0.01, (count, days)).cumsum(axis=1)))
    names = pl.Series([f"item {number:05}" for number in range(count)])
    frame = {
        "item": names.gather(np.repeat(np.arange(count), days)),
        "day": np.tile(np.datetime64("2021-01-01") + day, count),
        "sold": sold.ravel(),
    }
    return tidy(pl.DataFrame(frame), Columns(("day",), "sold", ("item",)))


def panel(count=5000, days=1095, horizon=14):
    def fit_and_forecast(table, origin):
        observations = Observations(table)
        learner = Learner(table.grid, table.columns, horizon).fit(observations, origin)
        return learner.model().forecast(observations, origin).frame

    # The smaller panel also loads the kernels.
    for size in (count // 10, count):
        table = sales(size, days + horizon)
        origin = int(table.periods().min()) + days
        ours, cpu, wall = timed(partial(fit_and_forecast, table, origin))
        print(
            f"{size} series: robustcast {errors(ours, table)}, {wall:.1f} s ({cpu:.1f} s CPU)",
            flush=True,
        )
    setups = peer_setups(table)
    for trees in ({}, setups["mlforecast"]["trees"]):
        job = setups["mlforecast"] | {"trees": trees}
        forecasts, cost = run_peer(table, horizon, [origin], os.cpu_count(), **job)
        took = f"{cost['wall']:.1f} s ({cost['cpu']:.1f} s CPU)"
        print(f"  mlforecast {trees}: {errors(forecasts, table)}, {took}", flush=True)
    # AutoETS fits each series alone, so a sample tells its time and its error.
    sample = replace(table, frame=table.frame.head(count // 50 * (days + horizon)))
    theirs, cost = run_peer(sample, horizon, [origin], **setups["AutoETS"])
    print(f"  the first {count // 50} series: robustcast {errors(ours, sample)}")
    print(f"  AutoETS on those: {errors(theirs, sample)}, {cost['cpu']:.1f} s CPU")


if __name__ == "__main__":
    others = {"fred": fred, "shifts": shifts, "vintages": vintages}
    for part in sys.argv[1:] or [*REAL, *others, "panel"]:
        if part == "panel":
            panel()
            continue
        with threadpool_limits(1):
            real(part) if part in REAL else others[part]()
