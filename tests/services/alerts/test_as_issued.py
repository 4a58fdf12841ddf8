"""The figures and tiles describe the forecasts that were issued, by sums over their files."""

from datetime import timedelta

import numpy as np
import polars as pl
import pytest

from rigs.shops import Shops, day, export, sales
from robustcast_services.ingestor.ingest import push
from robustcast_services.store.monitoring import risk
from robustcast_services.web.metrics import render
from tests.services.web.world import connected

WORLD = sales(130)
SQUARE = (pl.col("sold") - pl.col("forecast")) ** 2
INSIDE = pl.col("sold").is_between("lo_80", "hi_80")


def beside_the_truth(files, world=WORLD):
    """The last issued row for each series and time that has happened."""
    rows = pl.concat(files).unique(["series", "time"], keep="last")
    return rows.join(world, left_on=["series", "time"], right_on=["shop", "day"])


def ask(shops, path=""):
    with connected(shops.store, shops.config) as client:
        return client.get(f"/api/streams/shops{path}").json()


def unplanned(days):
    return WORLD.filter(pl.col("day") < day(days))


def test_forecasts_that_had_no_plans_are_scored_as_issued_and_the_plans_are_blamed(
    sqlite_store, tmp_path
):
    shops = Shops(sqlite_store, tmp_path)
    files = [shops.run(unplanned(100))]
    assert (ask(shops)["replayed"], ask(shops)["recent_blocks"]) == (True, 7)
    files += [shops.run(unplanned(days)) for days in (101, 102, 105)]
    stream, rows = ask(shops), beside_the_truth(files, unplanned(105))
    assert (stream["replayed"], stream["recent_blocks"]) == (False, 5)
    assert set(rows["step"]) == {1, 2, 3}

    files += [shops.run(unplanned(days)) for days in (108, 111, 114)]
    rows = beside_the_truth(files, unplanned(114))
    stream, week = ask(shops), rows.filter(pl.col("time") >= day(107))
    assert stream["error"] == pytest.approx(week.select(SQUARE.mean().sqrt()).item())
    assert stream["coverage_80"] == pytest.approx(week.select(INSIDE.mean()).item())
    errors = dict(week.group_by("series").agg(SQUARE.mean().sqrt()).rows())
    listed = ask(shops, "/series")["items"]
    assert {each["name"]: each["error"] for each in listed} == pytest.approx(errors)
    # The noise is 3, and the price moves sales by 6.
    assert stream["informed_error"] < 4.5 < stream["error"]

    newest, *_ = blocks = ask(shops, "/risk")["items"]
    assert [block["replayed_rows"] for block in blocks[:16]] == [0] * 14 + [2] * 2
    assert [block["replayed_blocks"] for block in blocks[:4]] == [0, 0, 0, 79]
    risks = rows.group_by("time").agg(SQUARE.mean())["sold"]
    assert newest["q90"] == pytest.approx(risks.quantile(0.9, "linear"), 1e-5)
    assert newest["coverage_80"] == pytest.approx(rows.select(INSIDE.mean()).item())
    gauge = f'interval_coverage_ratio{{level="0.8",stream="shops"}} {newest["coverage_80"]}'
    assert gauge in render(sqlite_store, shops.config).decode()


@pytest.mark.slow(keep=1)
def test_the_distance_ahead_is_not_blamed_on_right_plans(store, tmp_path):
    wander = np.random.default_rng(0).normal(0, 8, WORLD.height).cumsum()
    shops, world = Shops(store, tmp_path), WORLD.with_columns(pl.col("sold") + 300 + wander)
    files = [shops.run(export(world, days)) for days in (100, 103, 106)]
    rows = beside_the_truth(files[:-1], world)
    stream = ask(shops)
    assert stream["error"] == pytest.approx(rows.select(SQUARE.mean().sqrt()).item())
    assert stream["informed_error"] == pytest.approx(stream["error"])


@pytest.mark.parametrize("ahead", [1, 3])
@pytest.mark.slow(keep=1)
def test_the_informed_error_is_that_of_the_forecast_with_right_plans(sqlite_store, tmp_path, ahead):
    shops = Shops(sqlite_store, tmp_path)
    right = shops.run(export(WORLD, 100))
    wrong = pl.col("price") + 2 * (pl.col("day") >= day(100)) * (pl.col("shop") == "001")
    shops.run(export(WORLD.with_columns(wrong), 100))
    shops.run(export(WORLD, 100 + ahead))
    rows, stream = beside_the_truth([right], unplanned(100 + ahead)), ask(shops)
    assert stream["informed_error"] == pytest.approx(rows.select(SQUARE.mean().sqrt()).item(), 1e-3)
    assert stream["error"] > 1.5 * stream["informed_error"]


def test_no_replay_stands_in_once_the_stream_is_live(sqlite_store, tmp_path):
    shops = Shops(sqlite_store, tmp_path, model={"cumulative": True})
    totals = shops.run(export(WORLD, 100))
    shops.run(export(WORLD, 110))
    means = totals.with_columns(
        pl.col("forecast") - pl.col("forecast").shift(1, fill_value=0).over("series")
    )
    risks = beside_the_truth([means]).group_by("time").agg(SQUARE.mean()).sort("time")
    with sqlite_store.read() as connection:
        blocks = risk.blocks(connection, "shops").filter(pl.col("time") >= day(100))
    assert blocks["time"].to_list() == [day(100), day(101), day(102)]
    assert blocks["risk"].to_list() == pytest.approx(risks["sold"].to_list(), 1e-5)


def test_a_day_of_one_bad_hour_counts_as_one_hour(sqlite_store, tmp_path):
    time = pl.datetime_range(day(0), day(21), "1h", eager=True)
    noise = np.random.default_rng(0).normal(size=len(time))
    world = pl.DataFrame({"day": time, "sold": 100 + noise + 30 * (time == day(21)).to_numpy()})
    columns = {"time": "day", "target": "sold"}
    shops = Shops(sqlite_store, tmp_path, sources=[], columns=columns, horizon=48)
    for end in (day(20), day(21) + timedelta(hours=1)):
        rows = world.filter(pl.col("day") < end).write_csv().encode()
        push(sqlite_store, shops.stream, rows, "text/csv", shops.now())
        shops.run()
    issued = shops.forecast(1).join(world, left_on="time", right_on="day")
    assert issued.height == 25
    assert ask(shops)["error"] == pytest.approx(issued.select(SQUARE.mean().sqrt()).item(), 1e-5)
    newest, before, *_ = ask(shops, "/risk")["items"]
    assert newest["risk"] > 500 > newest["q99"] == before["q99"]
