"""Totals over series and over calendar periods: their accuracy, their bands and their cost.

PEER_PYTHON=... python -m benchmarks.forecasting.totals [harm] [peers] [calendar] [paths] [cost]
"""

import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from multiprocessing import get_context

import numpy as np
import polars as pl
from threadpoolctl import threadpool_limits

import robustcast as rc
from benchmarks.forecasting import tasks
from benchmarks.places import DATA
from robustcast.tables.table import SERIES, TARGET
from simulations import exam, worlds


def real(windows=1):
    def tourism(name, **roles):
        columns = rc.Columns("Quarter", "Trips", ("Region", "Purpose"), **roles)
        table = rc.read_table(str(DATA / "tourism/tourism.csv"), columns)
        return tasks.last_windows(name, table, 8, windows, 4, 1024)

    yield tourism("tourism", hierarchy=("State", "Region"))
    yield tourism("tourism, crossed", hierarchy=("State", "Region"), groups="Purpose")
    columns = rc.Columns("Month", "Count", ("Animal", "State"), groups=("Animal", "State"))
    table = rc.read_table(str(DATA / "livestock/livestock.parquet"), columns)
    yield tasks.last_windows("livestock", table, 12, 5, 12, 240)
    yield tasks.contest("m5_a", hierarchy=("category", "department"))


def harm(first=2000, count=100):
    """Only large totals with no known covariate have their own forecasts, so those come too."""
    panels = ("unlike", "groups", "late", "new", "replaced")
    paces = ("days", "weeks", "months", "quarters", "days", "years")
    for members in (None, 48):
        ratios = []
        for seed in range(first, first + count):
            large = {"covariate": "none", "pace": paces[seed % len(paces)]} if members else {}
            world = worlds.draw(seed, members, panel=panels[seed % len(panels)], **large)
            ratios.append(exam.harm(world))
        worst, total = np.max(ratios, axis=1), np.exp(np.log(ratios).mean(axis=0))[-1]
        print(
            f"{members or '4 to 12'} members: {np.mean(worst > 1.02):.0%} of {count} harmed, at "
            f"worst by {worst.max():.3f}; the total's error is {total:.3f} of the sum's"
        )


def peers():
    for task in real():
        (result, cpu), columns = tasks.ours(task), task.table.columns
        own = result.scorecard("level").filter(forecast="robustcast")["rmse"].mean()
        labels = task.table.frame.select(*columns.levels, unique_id=SERIES).drop_nulls().unique()
        job = {"labels": labels.sort("unique_id").to_dict(as_series=False)}
        job |= {"hierarchy": columns.hierarchy, "groups": columns.groups}
        peer, cost = tasks.theirs(task, "hierarchicalforecast", **job)
        errors = (pl.col("^AutoETS/.*$") - pl.col("y")).pow(2).mean().sqrt()
        theirs = peer.group_by("level").agg(errors).drop("level").mean().row(0, named=True)
        (mint,) = (error for name, error in theirs.items() if "mint_shrink" in name)
        assert peer.height == result.forecasts.height
        print(
            f"{task.name}: RMSE over levels {own:.5g} in {cpu:.1f} s; hierarchicalforecast's MinT "
            f"{mint:.5g} and its best {min(theirs.values()):.5g} in {cost:.0f} s"
        )


def calendar():
    """Origins are 17 days apart, so they fall on every weekday and all through the month."""
    m5 = tasks.contest("m5_a", hierarchy=("category", "department"))
    for task in (m5, tasks.contest("nn5")):
        origins = task.origins[0] + task.horizon - 17 * np.arange(14, 2, -1)
        for unit, horizon in (("week", 14), ("month", 45)):
            result, _ = tasks.ours(replace(task, horizon=horizon, origins=origins), totals=unit)
            rows = result.scored
            level = pl.col("level") != "series" if "level" in rows.columns else pl.lit(False)
            shares = rows.group_by(totals=level).agg(
                pl.col("actual").is_between("lo_80", "hi_80").mean()
            )
            for of_totals, share in shares.sort("totals").rows():
                print(f"{task.name} by {unit}, {'totals' if of_totals else 'series'}: {share:.1%}")


def paths():
    for task in real():
        model = rc.Forecaster(**vars(task.table.columns), horizon=task.horizon)
        past = task.table.frame.with_columns(
            pl.when(pl.Series(task.table.periods() < task.origins[-1])).then(TARGET)
        )
        made = model.fit(replace(task.table, frame=past)).distribution()
        drawn = made.sample(1000)
        for name, each, values in (
            ("steps", made, drawn),
            ("sums", made.cumulative(), drawn.cumsum(1)),
        ):
            low, high = np.quantile(values, [0.1, 0.9], axis=0)
            totals = np.isin(made.series, list(made.hierarchy.totals)) & (high > low).all(axis=0)
            widths = each.quantile(0.9) - each.quantile(0.1)
            ratios = (high - low).sum(0)[totals] / widths.sum(0)[totals]
            print(f"{task.name}, {name}: width {ratios.min():.2f} to {ratios.max():.2f}")


def _cost(groups, items=1000, shops=30, days=120):
    random, count = np.random.default_rng(0), items * shops
    rates = random.lognormal(1.5, 1, (count, 1)) * (
        1 + 0.3 * np.sin(np.arange(days) * 2 * np.pi / 7)
    )
    frame = pl.DataFrame(
        {
            "item": np.repeat(np.arange(count) // shops, days),
            "shop": np.repeat(np.arange(count) % shops, days),
            "day": np.tile(np.datetime64("2024-01-01") + np.arange(days), count),
            "y": random.poisson(rates).ravel(),
        }
    )
    began, names = time.process_time(), {"time": "day", "target": "y", "series": ["item", "shop"]}
    rc.Forecaster(**names, groups=groups, horizon=14).fit(frame).predict()
    return time.process_time() - began, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def cost():
    for groups in (None, ["item", "shop"]):
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            cpu, memory = pool.submit(_cost, groups).result()
        print(f"30,000 series with groups {groups}: {cpu:.0f} CPU seconds, {memory:.2f} GB")


if __name__ == "__main__":
    with threadpool_limits(1):
        for part in sys.argv[1:] or ["harm", "peers", "calendar", "paths", "cost"]:
            globals()[part]()
