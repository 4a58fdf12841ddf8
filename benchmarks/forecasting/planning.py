"""What a planner needs beyond the median: totals, bands and sums over time.

python -m benchmarks.forecasting.planning [totals] [bands] [sums]
"""

import sys
from dataclasses import replace

import numpy as np
import polars as pl
from threadpoolctl import threadpool_limits

import robustcast as rc
from benchmarks.forecasting import tasks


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


if __name__ == "__main__":
    with threadpool_limits(1):
        for part in sys.argv[1:] or ["totals", "bands", "sums"]:
            globals()[part]()
