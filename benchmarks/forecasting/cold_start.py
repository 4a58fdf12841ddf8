"""Forecasts with no recent targets, beside a pooled linear fit and pooled LightGBM.

    python -m benchmarks.forecasting.cold_start [stations] [sensors] [cities] [items] [development]

`development` runs the other targets and dates, on which the method's constants were chosen.
"""

import sys
import time
from datetime import datetime

import numpy as np
import polars as pl
from lightgbm import LGBMRegressor
from sklearn.linear_model import LinearRegression

import robustcast as rc
from benchmarks.forecasting.forecasts import REAL
from benchmarks.places import DATA
from robustcast.tables.table import SERIES, TARGET, TIME

POLLUTANTS = ("PM2.5", "PM10", "SO2", "NO2", "CO", "O3")
WEATHER = ("TEMP", "PRES", "DEWP", "RAIN", "WSPM")
SENSORS = ("PT08.S1(CO)", "PT08.S2(NMHC)", "PT08.S3(NOx)", "PT08.S4(NO2)", "PT08.S5(O3)")


def station(target):
    known = [*(name for name in POLLUTANTS if name != target), *WEATHER]
    columns = {"time": ["year", "month", "day", "hour"], "series": "station", "known": known}
    data = DATA / "beijing_stations/stations.parquet"
    return f"{target}, stations unseen", rc.Forecaster(target=target, **columns), data, "2016-03-01"


def sensor(target, start):
    known = [*SENSORS, "T", "RH", "AH"]
    model = rc.Forecaster(time=["Date", "Time"], target=target, known=known, missing=-200)
    return f"{target}, frozen {start}", model, DATA / "air_sensors/AirQualityUCI.csv", start


def cities():
    files, columns, *_ = REAL["air"]
    return "five cities unseen", rc.Forecaster(**vars(columns)), str(DATA / files), "2015-01-01"


def peers(table, start, unseen):
    """Each peer's mean squared error by environment. Both learn from all that came before."""
    clock, known = pl.col(TIME).dt, table.columns.known
    frame = table.frame.drop_nulls(TARGET)
    numbers = [name for name in known if frame.schema[name] != pl.String]
    calendar = {"_hour": clock.hour(), "_weekday": clock.weekday(), "_month": clock.month()}
    rich = frame.select(*known, **calendar)
    labels = [name for name in rich.columns if name not in numbers]
    # A month that training has not seen would be a column of zeros.
    linear = rich.drop(*["_month"] * (not unseen)).to_dummies(labels[: None if unseen else -1])
    inputs = {
        "linear": linear.fill_null(strategy="mean").to_numpy(),
        "LightGBM": rich.with_columns(pl.col(pl.String).rank("dense")).to_numpy(),
    }
    target, past = frame[TARGET].to_numpy(), (frame[TIME] < start).to_numpy()
    places = frame.select(SERIES if unseen else clock.strftime("%Y-%m")).to_series().to_numpy()
    errors = {}
    for name, make in (
        ("linear", LinearRegression),
        ("LightGBM", lambda: LGBMRegressor(verbose=-1)),
    ):
        fit, errors[name] = None, {}
        for place in np.unique(places[~past]):
            if unseen or fit is None:
                rows = past & ~(unseen & (places == place))
                fit = make().fit(inputs[name][rows], target[rows])
            rows = ~past & (places == place)
            forecast = fit.predict(inputs[name][rows]).clip(0)
            errors[name][place] = np.mean((forecast - target[rows]) ** 2)
    return errors


def compare(tasks):
    figures = []
    for name, model, data, start in tasks:
        table, began = model.read(data), time.process_time()
        unseen = "unseen" in name
        result = model.backtest(table, start=start, unseen=unseen, freeze=not unseen)
        seconds, shift = time.process_time() - began, result.shift
        places = [each["environment"] for each in shift["environments"]]
        others = peers(table, datetime.fromisoformat(start), unseen)
        best = min(np.mean([errors[place] for place in places]) for errors in others.values())
        figures.append((shift["worst"] / shift["unanchored"]["worst"], shift["mean"] / best))
        print(
            f"| {name} | {figures[-1][0]:.2f} | {figures[-1][1]:.2f} | {result.coverage[80]:.0%} "
            f"| {seconds:.0f} |",
            flush=True,
        )
    print("| geometric mean | {:.2f} | {:.2f} | | |".format(*np.exp(np.log(figures).mean(axis=0))))


def items():
    """Each item of m5_a that began after the first year, forecast on the eve of its first day."""
    sales = pl.read_parquet(DATA / "contests/m5_a.parquet").cast({"time": pl.Datetime("us")})
    starts = sales.group_by("series").agg(first=pl.min("time")).sort("first", "series")
    starts = starts.filter(pl.col("first") > sales["time"].min() + pl.duration(days=365))
    known, squares = ["x_price", "x_snap", "x_event"], []
    columns = {"time": "time", "target": "y", "series": "series", "known": known}
    for (first,), launched in starts.group_by("first", maintain_order=True):
        ahead = pl.col("time") >= first
        rows = sales.filter(pl.col("time") < pl.lit(first) + pl.duration(days=28))
        began = rows.filter(~ahead)["series"].unique().implode()
        rows = rows.filter(
            pl.col("series").is_in(began) | pl.col("series").is_in(launched["series"].implode())
        )
        model = rc.Forecaster(**columns, static=["category", "department"], horizon=28)
        forecast = model.fit(rows.with_columns(y=pl.when(~ahead).then("y"))).predict()
        both = rows.filter(ahead).join(forecast, ["series", "time"])
        is_new = pl.col("series").is_in(launched["series"].implode())
        department = pl.col("forecast").filter(~is_new).mean().over("department", "time")
        both = both.with_columns(others=department).filter(is_new)
        squares.append(both.select("series", (pl.col("forecast", "others") - pl.col("y")).pow(2)))
    squares = pl.concat(squares)
    ours, theirs = (squares[name].mean() ** 0.5 for name in ("forecast", "others"))
    print(
        f"{squares['series'].n_unique()} new items: RMSE {ours:.3f}; department's mean {theirs:.3f}"
    )


PARTS = {
    "stations": lambda: [station(target) for target in ("PM2.5", "NO2", "O3")],
    "sensors": lambda: [
        sensor(target, start)
        for start in ("2004-07-01", "2004-10-01")
        for target in ("CO(GT)", "NOx(GT)", "NO2(GT)")
    ],
    "cities": lambda: [cities()],
    "development": lambda: [
        sensor(target, start)
        for start in ("2004-05-15", "2004-08-15", "2004-11-15", "2005-01-01")
        for target in ("CO(GT)", "NOx(GT)", "NO2(GT)")
    ],
}

if __name__ == "__main__":
    parts = sys.argv[1:] or ["stations", "sensors", "cities", "items"]
    print("| | worst MSE over gamma = 1's | mean MSE over the better peer's | in 80% | CPU s |")
    if tasks := [task for part in parts if part != "items" for task in PARTS[part]()]:
        compare(tasks)
    if "items" in parts:
        items()
