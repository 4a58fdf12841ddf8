"""The API's past forecasts, downloads, windows, rollbacks, and who was told."""

import sqlite3
from contextlib import closing
from datetime import UTC, datetime, timedelta
from io import BytesIO

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from robustcast.tables.io.write import write_table
from robustcast_services.store import forecasts
from tests.services.web import world
from tests.services.web.world import API, BROKEN, FIRST_ORIGIN, ORIGIN, PRICE, SHOPS, STREAM

TIMES = {"time": pl.Datetime("us"), "origin": pl.Datetime("us")}


def chart(client, **query):
    reply = client.get(f"{API}/chart", params=query).raise_for_status().json()
    rows = pl.DataFrame(reply["items"], infer_schema_length=None)
    return reply, rows.with_columns(pl.col("time").str.to_datetime())


def issued(client, number, **query):
    rows = client.get(f"{API}/forecasts/{number}", params=query).json()["items"]
    return pl.DataFrame(rows).with_columns(pl.col("time").str.to_datetime())


def test_a_past_date_opens_with_its_forecast_as_it_was_issued(client):
    reply, rows = chart(client, series="007", at=f"{FIRST_ORIGIN:%Y-%m-%d} 05:00", periods=48)
    assert reply["issue"]["id"] == 1
    columns = ["time", "forecast", "lo_80", "hi_95"]
    assert_frame_equal(rows.filter(issue=1)[columns], issued(client, 1, series="007")[columns])
    others = rows.filter(pl.col("issue").is_null())
    # A replay is shown before the first forecast, and nothing where no later one was issued.
    assert others.height == 48
    assert others["forecast"].is_not_null().equals(others["time"] < FIRST_ORIGIN)
    truth = world.simulate().filter(shop="007").join(rows, on="time")
    assert truth["actual"].to_list() == pytest.approx(truth["sales"].to_list())

    _, later = chart(client, series="007", at=reply["later"], periods=48)
    assert later.filter(issue=1).height == 0 < later.join(rows, on="time").height
    reply, latest = chart(client, series="007", periods=24 * 11)
    assert (reply["issue"]["id"], reply["later"]) == (2, None)
    assert latest["issue"].drop_nulls().to_list() == [1] * 24 + [2] * 24


def test_any_date_of_the_data_opens_and_no_other(client):
    reply, rows = chart(client, series="007", at="2025-01-06")
    assert (reply["issue"], reply["earlier"], rows["actual"].null_count()) == (None, None, 0)
    for at, status in (("2024-01-01", 404), ("2031-01-01", 404), ("soon", 422)):
        assert client.get(f"{API}/chart", params={"at": at}).status_code == status


def test_a_total_is_the_sum_of_every_series_or_is_absent(client):
    late = [{"time": ORIGIN.isoformat(), "shop": "007", "sales": 100}]
    client.post(f"{API}/observations", json=late).raise_for_status()
    _, rows = chart(client, periods=24 * 11)
    sums = world.simulate().drop_nulls().group_by("time").agg(pl.sum("sales"))
    both = rows.join(sums, on="time", how="left")
    assert_frame_equal(both[["actual"]], both.select(actual="sales"))
    for number in (1, 2):
        total = issued(client, number).group_by("time").agg(pl.sum("forecast")).sort("time")
        assert_frame_equal(rows.filter(issue=number)["time", "forecast"], total)


@pytest.mark.parametrize("kind", ["csv", "xlsx"])
def test_a_download_is_what_the_command_writes_with_every_further_column(
    kind, client, filled, tmp_path
):
    with filled.write() as connection:
        frame = forecasts.frame(connection, forecasts.latest(connection, STREAM))
        frame = frame.with_columns(median="forecast", **{"q_0.1": "lo_80"}, level=pl.lit("series"))
        facts = {"as_of": None, "timezone": None, "model_version": 2, "notes": []}
        now = datetime.now(UTC)
        forecasts.publish(connection, STREAM, frame, slot=now, now=now, **facts)
    write_table(frame, tmp_path / f"out.{kind}")
    read = pl.read_excel if kind == "xlsx" else pl.read_csv
    written = read(tmp_path / f"out.{kind}", schema_overrides=TIMES)
    assert_frame_equal(written, frame)
    for path in ("forecast", "forecast", "forecasts/3"):
        reply = client.get(f"{API}/{path}", params={"format": kind, "limit": 1})
        assert f"forecast-3.{kind}" in reply.headers["content-disposition"]
        assert_frame_equal(read(BytesIO(reply.content), schema_overrides=TIMES), written)
    assert list(client.get(f"{API}/forecast").json()["items"][0]) == frame.columns


def test_figures_are_those_of_the_windows_that_are_named(client, filled):
    stream = client.get(API).json()
    start = datetime.fromisoformat(stream["newest_block"]) - timedelta(stream["recent_blocks"] - 1)
    assert start == datetime.fromisoformat(stream["oldest_block"]) == FIRST_ORIGIN
    with closing(sqlite3.connect(filled.file)) as connection:
        query = f"SELECT * FROM scored_forecasts WHERE time >= '{start}'"
        scored = pl.read_database(query, connection)
    inside = pl.col("actual").is_between("lo_80", "hi_80").mean()
    assert stream["coverage_80"] == pytest.approx(scored.select(inside).item())
    listed = client.get(f"{API}/series").json()["items"]
    shares = dict(scored.group_by("series").agg(inside).rows())
    assert {each["name"]: each["coverage_80"] for each in listed} == pytest.approx(shares)
    assert shares[BROKEN] < 0.7

    blocks = client.get(f"{API}/risk", params={"limit": stream["quantile_blocks"]}).json()["items"]
    risks = [block["risk"] for block in blocks]
    assert blocks[0]["q50"] == pytest.approx(np.median(risks), rel=0.005)


def test_series_are_sorted_and_searched_by_words(client):
    def names(**query):
        return [each["name"] for each in client.get(f"{API}/series", params=query).json()["items"]]

    assert names(sort="name") == sorted(SHOPS) == names(sort="name", descending=True)[::-1]
    assert names(sort="coverage_80")[0] == BROKEN
    assert names(search="100 zür") == [SHOPS[2]]
    assert names(series="007") == ["007"]


def test_rollback_and_release(client):
    assert client.post(f"{API}/release").status_code == 422
    assert client.post(f"{API}/rollback", json={"version": 9}).status_code == 422
    pinned = client.post(f"{API}/rollback").json()
    assert (pinned["version"], pinned["pinned"]) == (1, True)
    assert client.get(API).json()["forecast"]["model_version"] == 1
    released = client.post(f"{API}/release").json()
    assert (released["live"], released["pinned"]) == (True, False)


def test_a_what_if_for_one_series_says_nothing_of_the_others(client):
    body = [{"time": ORIGIN.isoformat(), "rain": 6}]
    assert client.post(f"{API}/what-if", json=body, params={"series": "007"}).json()["notes"] == []


def test_a_what_if_with_a_mistyped_column_is_refused(client):
    refused = client.post(f"{API}/what-if", json=[{"time": f"{ORIGIN}", "rain": 9, "prize": 3}])
    assert (refused.status_code, "'prize'" in refused.json()["detail"]) == (422, True)


def test_a_what_if_with_no_stored_plan_has_one_model_on_both_sides(client):
    day = world.simulate().filter(pl.col("time").dt.date() == (ORIGIN - timedelta(days=1)).date())
    day = day.with_columns(pl.col("time") + timedelta(days=1))
    client.post(f"{API}/observations", content=day.write_csv()).raise_for_status()
    noon = ORIGIN + timedelta(days=1, hours=12)
    [usual] = world.simulate().filter(shop="007", time=noon - timedelta(days=7))[PRICE]
    body = [{"time": f"{noon}", PRICE: usual + 2}]
    reply = client.post(f"{API}/what-if", json=body, params={"series": "007"}).json()
    effects = [row["forecast"] - row["baseline"] for row in reply["items"]]
    assert effects[12] == pytest.approx(-4, rel=0.3)
    assert effects[:12] == pytest.approx([0] * 12, abs=0.1)
    assert "stands in" in reply["notes"][0]


def test_a_what_if_on_one_series_follows_a_push_a_retraction_and_its_undoing(client):
    def planned():
        change = {"covariate": "rain", "how": "add", "value": 1, "series": "007"}
        return client.get(f"{API}/what-if", params=change).json()["items"][0]["planned"]

    time, first = ORIGIN.isoformat(), planned()
    client.post(f"{API}/observations", json=[{"time": time, "shop": "007", "rain": 4.25}])
    assert first != planned() == 4.25
    span = {"series": ["007"], "columns": ["rain"], "since": time, "until": time}
    made = client.post(f"{API}/retractions", json=span).raise_for_status().json()
    assert planned() != 4.25
    client.post(f"{API}/retractions/{made['id']}/undo").raise_for_status()
    assert planned() == 4.25
