"""The whole service: which forecasts the monitor judges, and when."""

from datetime import timedelta

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import robustcast as rc
from rigs.shops import COLUMNS, Shops, day, export, sales
from robustcast._utils import packing
from robustcast_services.cycle import Cycle
from robustcast_services.ingestor.ingest import push
from robustcast_services.ingestor.retract import retract, undo
from robustcast_services.store.monitoring import incidents, risk
from robustcast_services.trainer.publish import roll_back
from tests.services.web.world import connected


def pages(shops):
    with shops.store.read() as connection:
        return [each for each in incidents.history(connection) if each.paged_at]


def scored(shops, series="000"):
    with shops.store.read() as connection:
        return risk.scored(connection, "shops", series)


def blocks(shops):
    with shops.store.read() as connection:
        return risk.blocks(connection, "shops")


def send(shops, rows, *jobs):
    push(shops.store, shops.stream, rows.write_csv().encode(), "text/csv", shops.now())
    cycle = Cycle(shops.store, shops.config, shops.stream, None, shops.now)
    cycle.run(jobs or ("refit", "forecast", "monitor"))
    assert not cycle.failures
    return cycle.details["monitor"]


def broken(frame, shop, since):
    hit = (pl.col("shop") == shop) & (pl.col("day") >= day(since))
    return frame.with_columns(pl.col("sold") - 50 * (pl.col("price") - 10) * hit)


def test_shops_that_push_at_different_hours_are_all_judged_and_the_break_is_named(
    sqlite_store, tmp_path
):
    shops, world = Shops(sqlite_store, tmp_path, sources=[]), broken(sales(110, 3), "002", 100)
    send(shops, world.filter(pl.col("day") < day(100)))
    for number in range(100, 106):
        today = world.filter(pl.col("day") == day(number))
        send(shops, today.filter(pl.col("shop") != "002"))
        # The last shop's price comes after its sales.
        send(shops, today.filter(shop="002").with_columns(price=None))
        send(shops, today.filter(shop="002"))
    assert blocks(shops)["row_count"].tail(6).to_list() == [3] * 6
    assert [(each.series, each.variables) for each in pages(shops)] == [(["002"], ["price"])]


def test_a_series_that_is_days_behind_from_the_first_load_is_not_stopped(sqlite_store, tmp_path):
    shops, world = Shops(sqlite_store, tmp_path, sources=[]), sales(110, 3)
    arrival = pl.col("day") + pl.duration(days=6 * (pl.col("shop") == "001"))
    for number in (100, 101, 102, 106):
        send(shops, world.filter(arrival < day(number)))
    with sqlite_store.read() as connection:
        assert incidents.history(connection, kind="data_fault") == []
    # But one that really has stopped is told of.
    for number in (108, 109):
        send(shops, world.filter(arrival < day(number), pl.col("shop") != "002"))
    assert [each.series for each in pages(shops)] == [["002"]]


def test_retracted_days_leave_the_figures_and_their_page_is_resolved(sqlite_store, tmp_path):
    shops, world = Shops(sqlite_store, tmp_path, sources=[]), sales(110)
    send(shops, world.filter(pl.col("day") < day(100)))
    send(shops, broken(world, "000", 100).filter(pl.col("day") < day(108)))
    assert [each.resolved_at for each in pages(shops)] == [None]
    retract(
        sqlite_store,
        shops.stream,
        shops.now(),
        since=day(100).isoformat(),
        until=day(107).isoformat(),
    )
    Cycle(sqlite_store, shops.config, shops.stream, None, shops.now).run(["monitor"])
    assert blocks(shops)["time"][-1] == day(99)
    assert send(shops, world)["blocks"] == 10
    assert ["corrected or withdrawn" in each.message for each in pages(shops)] == [True]
    # Only the first forecast was made from right values, and it had no prices to go by.
    first = blocks(shops).filter(pl.col("time").is_between(day(100), day(102)))
    assert (first["informed_risk"] < 100).to_list() == [True] * 3


def mistyped(frame, *times):
    hit = (pl.col("shop") == "000") & pl.col("day").is_in(times)
    return frame.with_columns(pl.col("sold") * pl.when(hit).then(10).otherwise(1))


def test_corrected_values_are_scored_against_the_forecasts_that_were_made(store, tmp_path):
    shops, world = Shops(store, tmp_path, horizon=6), sales(115)
    shops.run(export(world, 100))
    shops.run(export(mistyped(world, *map(day, range(100, 105))), 106))
    made, paged = scored(shops), [each.paged_at for each in pages(shops)]
    shops.run(export(world, 106))
    assert scored(shops).drop("actual").equals(made.drop("actual"))
    actual = world.filter(pl.col("day").is_between(day(46), day(105)), shop="000")["sold"]
    assert scored(shops)["actual"].to_list() == actual.to_list()
    squares = [
        (rows["actual"] - rows["forecast"]) ** 2 for rows in (scored(shops), scored(shops, "001"))
    ]
    assert blocks(shops)["risk"].tail(60).to_list() == pytest.approx(list(sum(squares) / 2), 1e-5)
    assert blocks(shops)["q90"][-1] == pytest.approx(
        blocks(shops)["risk"].tail(90).quantile(0.9, "linear"), 1e-5
    )
    with connected(store, shops.config) as client:
        recent = client.get("/api/streams/shops").json()["error"]
    assert recent == pytest.approx((sum(squares) / 2).tail(6).mean() ** 0.5, 1e-5)
    assert [each.paged_at for each in pages(shops)] == paged


def test_a_correction_from_before_the_checkpoints_and_the_epoch_reaches_the_figures(
    sqlite_store, tmp_path
):
    shops, world = Shops(sqlite_store, tmp_path), sales(125)
    shops.run(export(world, 120))
    before = blocks(shops)
    for rows, is_wrong in ((mistyped(world, day(33)), True), (world, False)):
        shops.run(export(rows, 120))
        assert (blocks(shops)["risk"].max() > 100_000) == is_wrong
    assert_frame_equal(blocks(shops), before, rel_tol=1e-5)
    assert pages(shops) == []


@pytest.mark.parametrize(
    ("what", "store_url"),
    [
        ({"since": "2024-04-01", "until": "2024-04-01"}, "postgresql"),
        ({"series": ["000"]}, "sqlite"),
    ],
    indirect=["store_url"],
)
def test_retracted_values_leave_the_figures_and_return_with_an_undo(store, tmp_path, what):
    shops = Shops(store, tmp_path)
    shops.run(export(mistyped(sales(), day(91)), 100))
    before, made = blocks(shops), scored(shops)
    retraction = retract(store, shops.stream, shops.now(), **what)
    shops.run()
    left = blocks(shops).filter(pl.col("time") == day(91))
    assert left["row_count"].to_list() == [1] * ("series" in what)
    assert (left["risk"] < 100).all()
    undo(store, shops.stream, retraction.id, shops.now())
    shops.run()
    assert scored(shops).equals(made)
    assert_frame_equal(
        blocks(shops).tail(60).select("time", "risk"),
        before.tail(60).select("time", "risk"),
        rel_tol=1e-5,
    )


@pytest.mark.parametrize("hours", [1, 7])
def test_the_newest_hour_leaves_the_figures_when_it_is_retracted(sqlite_store, tmp_path, hours):
    columns, world = {"time": "day", "target": "sold", "known": "price"}, hourly(21)
    shops = Shops(sqlite_store, tmp_path, sources=[], columns=columns, horizon=24)
    end = 20 * 24 + hours
    send(shops, world[: end - 1])
    before = blocks(shops)
    send(shops, world[end - 1].with_columns(pl.col("sold") * 10))
    assert blocks(shops)["risk"][-1] > 10_000
    retract(sqlite_store, shops.stream, shops.now(), since=world["day"][end - 1].isoformat())
    Cycle(sqlite_store, shops.config, shops.stream, None, shops.now).run()
    assert_frame_equal(blocks(shops), before, rel_tol=1e-5)
    send(shops, world[end - 1 : end + 1])
    assert blocks(shops)["row_count"][-1] == hours + 1
    assert blocks(shops)["risk"][-1] < 100


def test_a_correction_reaches_totals_in_a_time_zone_across_a_change_of_clocks(
    sqlite_store, tmp_path
):
    columns = COLUMNS | {"hierarchy": "region", "timezone": "Europe/Berlin"}
    shops, world = (
        Shops(sqlite_store, tmp_path, columns=columns),
        sales().with_columns(region=pl.lit("north")),
    )
    shops.run(export(world, 100))
    before = blocks(shops), scored(shops, "total")
    shops.run(export(mistyped(world, day(90)), 100))
    assert scored(shops, "total")["actual"].max() > 500
    shops.run(export(world, 100))
    assert_frame_equal(blocks(shops), before[0], rel_tol=1e-5)
    assert_frame_equal(scored(shops, "total"), before[1])


def test_an_outdated_monitor_that_was_thrown_far_ahead_is_replaced(
    sqlite_store, tmp_path, monkeypatch
):
    shops, world = Shops(sqlite_store, tmp_path, horizon=20), broken(sales(125), "000", 112)
    shops.run(export(world, 100))
    before = blocks(shops)
    with sqlite_store.write() as connection:
        connection.execute(
            risk.stream_risk.insert().values(stream="shops", time=day(300), row_count=1)
        )
        connection.execute(
            risk.monitors.update().values(end_period=risk.monitors.c.end_period + 201)
        )
    monkeypatch.setattr(packing, "FORMAT", packing.FORMAT + 1)
    shops.run(export(world, 120))
    assert blocks(shops).head(before.height).equals(before)
    assert blocks(shops)["time"].tail(21).to_list() == [day(number) for number in range(99, 120)]
    assert [each.variables for each in pages(shops)] == [["price"]]


def test_a_pinned_version_is_what_is_judged(sqlite_store, tmp_path):
    shops = Shops(sqlite_store, tmp_path)
    world = sales(130).with_columns(pl.col("sold") + 40 * (pl.col("day") >= day(102)))
    shops.run(export(world, 100))
    shops.run(export(world, 101))
    roll_back(sqlite_store, shops.stream, 1, shops.now())
    for number in (108, 115):
        published = shops.run(export(world, number)).filter(series="000", step=1)
        shops.run(export(world, number + 1))
        for column in ("forecast", "hi_95"):
            assert scored(shops)[column][-1] == pytest.approx(published[column].item())
    assert shops.live().model.version == 1


def hourly(days=62, since=60):
    random = np.random.default_rng(1)
    time = pl.datetime_range(day(0), day(days), "1h", closed="left", eager=True)
    price, noise = random.normal(size=(2, len(time)))
    sold = 100 + np.where(time >= day(since) + timedelta(hours=19), 6, 1) * price + noise
    return pl.DataFrame({"day": time, "sold": sold, "price": price})


def test_hourly_rows_page_without_a_refit_just_as_a_backtest_says(sqlite_store, tmp_path):
    columns, world = {"time": "day", "target": "sold", "known": "price"}, hourly()
    shops = Shops(sqlite_store, tmp_path, sources=[], columns=columns, horizon=24)
    send(shops, world[: 60 * 24 - 5])
    for hour in range(60 * 24 - 5, 61 * 24 + 12, 4):
        send(shops, world[hour : hour + 4], "monitor")
    forecaster = rc.Forecaster(horizon=24, **columns)
    alerts = rc.backtest_with_alerts(forecaster, world[: hour + 4], start=day(58)).alerts
    (expected,), (page,) = [alert for alert in alerts if alert["pages"]], pages(shops)
    assert (page.raised.isoformat(), page.message) == (expected["raised"], expected["message"])
    assert page.raised <= day(61) + timedelta(hours=7)
    assert shops.live().model.version == 1
    # The one forecast that was issued ends at 19:00, and the figures with it.
    assert blocks(shops)["row_count"].tail(3).to_list() == [24, 24, 19]
    assert blocks(shops)["replayed_rows"].tail(3).to_list() == [24, 19, 0]


def test_a_watched_column_is_judged_in_place_of_our_forecast(sqlite_store, tmp_path):
    shops = Shops(sqlite_store, tmp_path, columns=COLUMNS | {"watch": "theirs"})
    weekend = 20 * (pl.col("day").dt.weekday() == 6)
    gone_wrong = 25 * ((pl.col("day") >= day(100)) & (pl.col("shop") == "001"))
    world = sales(115).with_columns(theirs=150 + weekend - 6 * pl.col("price") + gone_wrong)
    shops.run(export(world, 100))
    shops.run(export(world, 112))
    expected = world.filter(shop="001").filter(pl.col("day") < day(112))["theirs"]
    assert scored(shops, "001")["forecast"].tail(20).to_list() == pytest.approx(
        expected.tail(20).to_list()
    )
    assert blocks(shops)["coverage_80"].count() == 0
    assert [(each.kind, each.series) for each in pages(shops)] == [("risk_high", ["001"])]
    with connected(sqlite_store, shops.config) as client:
        address = f"/api/streams/{shops.stream.name}"
        assert client.get(address).json()["watch"] == "theirs"
        drawn = client.get(f"{address}/chart", params={"series": "001"}).json()["items"]
    past = [row["forecast"] for row in drawn if row["actual"] is not None]
    assert past[-20:] == pytest.approx(expected.tail(20).to_list())
