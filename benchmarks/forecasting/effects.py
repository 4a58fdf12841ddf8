"""Effects and what-ifs, against real data and against generated truths.

python -m benchmarks.forecasting.effects [juice] [prices] [worlds]
"""

import sys
from datetime import timedelta

import numpy as np
import polars as pl
from threadpoolctl import threadpool_limits

import robustcast as rc
from benchmarks.places import DATA
from robustcast.forecasting.planning.scenarios import Change
from simulations import exam, worlds

ELASTICITIES = -2.5, -1.3, -2.8, -3.1, -2.4, -1.7, -2.0, -1.9, -3.2, -2.6, -1.1
"""Of each brand of juice, by the log-log fit in its SOURCE.md."""


def juice(**settings):
    sales = pl.read_csv(DATA / "orange_juice/sales.csv", try_parse_dates=True)
    sales = sales.with_columns(series=pl.format("{}/{}", "store", "brand"))
    columns = {"time": "week", "target": "units", "series": "series"}
    model = rc.Forecaster(**columns, known=["price", "deal", "feat"], horizon=8, **settings)
    made = model.backtest(sales, start=sales["week"].max() - timedelta(weeks=47)).forecasts
    made = made.drop_nulls("actual")
    wape = (made["median"] - made["actual"]).abs().sum() / made["actual"].sum()
    rmse = ((made["forecast"] - made["actual"]) ** 2).mean() ** 0.5
    brand = pl.col("series").str.extract(r"(\d+)$").cast(int)
    found = model.fit(sales).effects().filter(covariate="price").group_by(brand)
    shares = found.agg(pl.mean("elasticity")).sort("series")["elasticity"] / pl.Series(ELASTICITIES)
    print(
        f"orange juice: WAPE {wape:.3f}, RMSE {rmse:.0f}; {((shares - 1).abs() < 0.3).sum()} "
        f"elasticities within 30% of the log-log fit's, as shares of it {shares.round(2).to_list()}"
    )


def prices():
    sales = pl.read_parquet(DATA / "contests/m5_a.parquet")
    columns = {"time": "time", "target": "y", "series": "series"}
    sales = sales.with_columns(pl.when(pl.col("time") <= pl.max("time") - timedelta(28)).then("y"))
    for name, rows in (("all", slice(None)), ("every fifth", slice(None, None, 5))):
        some = sales.filter(pl.col("series").is_in(sorted(sales["series"].unique())[rows]))
        model = rc.Forecaster(**columns, known=["x_price", "x_snap", "x_event"], horizon=28)
        made = model.fit(some).predict(scenarios={"cut": Change("x_price", "percent", -20)})
        sums = made.pivot("scenario", index="series", values="forecast", aggregate_function="sum")
        lifts = sums["cut"] / sums["baseline"]
        print(
            f"m5_a, {name}: a 20% price cut sells less for {(lifts < 1).sum()} of {len(lifts)} "
            f"items; the median elasticity is {np.log(lifts.median()) / np.log(0.8):.2f}"
        )


def worlds_(seeds=range(300), **settings):
    """Only the exam's worlds with a covariate, and of those every one."""
    rows = []
    for world in (each for each in map(worlds.draw, seeds) if "known" in each.options):
        model = rc.Forecaster(**world.options, **settings).fit(world.frame)
        found = model.effects().filter(series=world.series[0]).to_dicts()
        row = {"seed": world.seed, "kind": world.traits["covariate"]}
        if found and found[0]["lo_95"] is not None and found[0]["to_value"] is not None:
            [effect] = found
            low, high = (world.held(effect[end]) for end in ("from_value", "to_value"))
            truth = (high - low)[:, 0].mean() / (effect["to_value"] - effect["from_value"])
            row |= {"holds": effect["lo_95"] <= truth <= effect["hi_95"], "icp": effect["icp"]}
        if exam.identifiable(world):
            plain, moved = (
                exam.cells(world, model.predict(p), "forecast") for p in (None, world.plan)
            )
            miss = np.abs(moved - plain - world.effect)[:, 0].sum()
            row["right"] = miss < 0.2 * np.abs(world.effect[:, 0]).sum()
        rows.append(row)
    frame = pl.DataFrame(rows)
    figures = {
        "intervals": pl.count("holds"),
        "hold": pl.mean("holds"),
        "what-ifs": pl.count("right"),
        "within 20%": pl.mean("right"),
        "ICP: cause": (pl.col("icp") == "cause").mean(),
    }
    print(frame.group_by("kind").agg(**figures).sort("kind"), frame.select(**figures))


PARTS = {"juice": juice, "prices": prices, "worlds": worlds_}

if __name__ == "__main__":
    with threadpool_limits(1):
        for part in sys.argv[1:] or PARTS:
            PARTS[part]()
