"""What a planner needs beyond the median: totals, bands, sums over time and hierarchies.

PEER_PYTHON=... python -m benchmarks.planning [totals] [bands] [sums] [hierarchies]
"""

import sys
from dataclasses import replace

import numpy as np
import polars as pl
from threadpoolctl import threadpool_limits

import robustcast as rc
from benchmarks import tasks
from benchmarks.forecasts import DATA
from robustcast.forecasting.data.hierarchy import Hierarchy, with_totals
from robustcast.tables.table import SERIES, TARGET, TIME


def inside(band):
    return pl.col("actual").is_between(f"lo_{band}", f"hi_{band}").mean()


def totals():
    for name in ("carparts", "m5_a"):
        result, _ = tasks.ours(tasks.contest(name))
        share = result.forecasts["forecast"].sum() / result.forecasts["actual"].sum()
        print(f"{name}: total {share:.1%} of the actual one, RMSE {result.rmse:.3f}")
    days = np.datetime64("2022-01-03") + np.arange(400)
    for rate in (0.05, 0.2, 1, 5):
        counts = np.random.default_rng(7).poisson(rate, 300 * 400)
        frame = pl.DataFrame(
            {"s": np.repeat(range(300), 400), "t": np.tile(days, 300), "y": counts}
        )
        made = rc.Forecaster(time="t", target="y", series="s", horizon=14).fit(frame).predict()
        print(f"Poisson {rate}: total {made['forecast'].mean() / rate:.1%} of the expected one")


def bands():
    for name in tasks.LONG:
        task = tasks.long_series(name)
        daily = replace(task, origins=np.arange(task.origins[0], task.origins[-1], 24))
        rows = tasks.ours(daily, quantiles=(0.01, 0.99))[0].forecasts.drop_nulls("actual")
        eighths = rows.group_by(pl.col("time").dt.hour() // 3).agg(a=inside(80), b=inside(95))
        ranges = [f"{eighths[k].min():.1%} to {eighths[k].max():.1%}" for k in "ab"]
        low, high = rows["actual"] < rows["q_0.01"], rows["actual"] > rows["q_0.99"]
        print(f"{name}: by eighth of the day {ranges}; tails {low.mean():.2%}, {high.mean():.2%}")


def sums():
    for name in ("m5_a", "nn5"):
        task = tasks.contest(name)
        task = replace(task, horizon=14, origins=task.origins[0] + np.arange(0, task.horizon, 14))
        rows = tasks.ours(task, cumulative=True)[0].forecasts.filter(step=14)
        print(f"{name}: the 80% band of 14-day sums holds {rows.select(inside(80)).item():.1%}")


def hierarchies():
    columns = rc.Columns(
        ("Quarter",), "Trips", ("Region", "Purpose"), hierarchy=("State", "Region")
    )
    table = rc.read_table(str(DATA / "tourism/tourism.csv"), columns)
    tourism = tasks.last_windows("tourism", table, 8, 1, 4, 1024)
    for task in (tourism, tasks.contest("m5_a", hierarchy=("category", "department"))):
        result, cpu = tasks.ours(task)
        own = result.scorecard("level").filter(forecast="robustcast")["rmse"].mean()
        levels, hierarchy = task.table.columns.hierarchy, Hierarchy.of(task.table)
        labels = task.table.frame.select(*levels, unique_id=SERIES).drop_nulls().unique()
        job = {"labels": labels.sort("unique_id").to_dict(as_series=False), "hierarchy": levels}
        peer, cost = tasks.theirs(task, "hierarchicalforecast", **job)
        path = pl.col("series").str.splitn("/", len(levels) + 2).struct.unnest()
        parts = peer.select(path).rows()
        names = [row[-1] or " / ".join([*filter(None, row[1:]), "total"]) for row in parts]
        actual = with_totals(task.table, hierarchy).frame.select(TARGET, series=SERIES, time=TIME)
        peer = peer.with_columns(series=pl.Series(names)).join(actual, ["series", "time"])
        errors = (pl.col("^AutoETS/.*$") - pl.col(TARGET)).pow(2).mean().sqrt()
        best = peer.group_by(hierarchy.levels(peer["series"])).agg(errors).drop("level").mean()
        assert peer.height == result.forecasts.height
        print(
            f"{task.name}: RMSE over levels {own:.4g} in {cpu:.1f} s; "
            f"the best of hierarchicalforecast {min(best.row(0)):.4g} in {cost:.0f} s"
        )


if __name__ == "__main__":
    with threadpool_limits(1):
        for part in sys.argv[1:] or ["totals", "bands", "sums", "hierarchies"]:
            globals()[part]()
