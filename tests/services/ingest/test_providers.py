"""The API clients, against a loopback server that replays recorded answers and misbehaves."""

import io
import json
import logging
import zipfile
from datetime import UTC, date, datetime, timedelta
from email.utils import format_datetime

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from robustcast._utils.errors import InputError
from robustcast.tables.table import TARGET, TIME
from robustcast_services.ingestor import remote
from robustcast_services.ingestor.ingest import collect, ingest
from robustcast_services.ingestor.kinds import fred
from robustcast_services.ingestor.pull import SourceError
from tests.services.ingest.helpers import csv, day, days, load, pull, seen

KEY = "0123456789abcdef-secret"
NOW = datetime(2024, 11, 1, tzinfo=UTC)


@pytest.fixture(autouse=True)
def keys(monkeypatch):
    monkeypatch.setenv("FRED_API_KEY", KEY)
    monkeypatch.setenv("OPENAQ_API_KEY", KEY)


@pytest.fixture
def recorded(shared):
    return lambda name: json.loads((shared / f"data/fred/api/{name}.json").read_bytes())


def fred_replay(rows, page=1000, max_vintages=2000):
    """Filters, clips, pages and refuses as FRED does."""

    def answer(request):
        query = request.query
        assert (query["api_key"], query["file_type"]) == (KEY, "json")
        offset = int(query["offset"])
        vintages = sorted({row["realtime_start"] for row in rows})
        if request.path.endswith("/vintagedates"):
            return {"count": len(vintages), "vintage_dates": vintages[offset : offset + 100]}
        start, end = (query.get(f"realtime_{side}", "2024-10-30") for side in ("start", "end"))
        # The edge of a window counts as one more.
        if sum(start <= vintage <= end for vintage in vintages) + 1 > max_vintages:
            reason = "This exceeds the maximum number of vintage dates allowed (2000)."
            return 400, {"error_code": 400, "error_message": reason}, {"Content-Type": "text/xml"}
        found = [
            row | {"realtime_start": max(row["realtime_start"], start)}
            for row in rows
            if row["realtime_end"] >= start and row["realtime_start"] <= end
            if row["date"] >= query.get("observation_start", "")
        ]
        return {"count": len(found), "observations": found[offset : offset + page]}

    return answer


@pytest.fixture
def gdp(server, recorded, make_stream):
    rows = recorded("fred_observations_GDP_all_vintages")["observations"]
    server.answer = fred_replay(rows)
    return rows, make_stream({"kind": "fred", "ids": {"y": "GDP"}, "url": f"{server.url}/fred"})


def values(table):
    return {
        f"{time:%F}": y for time, y in table.frame.drop_nulls(TARGET).select(TIME, TARGET).rows()
    }


def test_gdp_as_of_any_day_is_the_vintage_of_that_day(store, gdp):
    rows, stream = gdp
    pull(store, stream, NOW)
    collected = collect(stream)
    for today in ("2001-07-26", "2008-10-29", "2008-10-30", "2020-07-30", "2024-10-30"):
        expected = {
            row["date"]: float(row["value"])
            for row in rows
            if row["realtime_start"] <= today <= row["realtime_end"] and row["value"] != "."
        }
        tomorrow = date.fromisoformat(today) + timedelta(days=1)
        assert values(load(store, stream, as_of=tomorrow)) == expected
        assert values(collected.as_of(tomorrow)) == expected


def test_too_many_vintages_are_fetched_in_windows(server, gdp, monkeypatch):
    rows, stream = gdp
    at_once = collect(stream).frame
    monkeypatch.setattr(fred, "_MAX_VINTAGES", 149)
    server.answer = fred_replay(rows, max_vintages=150)
    assert_frame_equal(collect(stream).frame, at_once)


def test_a_daily_series_with_thousands_of_vintages(server, make_stream):
    dates = [f"{day(n):%F}" for n in range(-4500, 0)]
    rows = [
        {"date": at, "value": str(n), "realtime_start": at, "realtime_end": "9999-12-31"}
        for n, at in enumerate(dates)
    ]
    server.answer = fred_replay(rows)
    table = collect(make_stream({"kind": "fred", "ids": {"y": "DFF"}, "url": server.url}))
    assert values(table) == {at: n for n, at in enumerate(dates)}


def test_a_wait_may_be_given_as_a_date_and_a_timeout_is_retried(server, make_stream):
    later = format_datetime(datetime.now(UTC) + timedelta(seconds=60), usegmt=True)
    server.first = [(408, b"", {}), (503, b"", {"Retry-After": later}), csv(days(1, 9)).encode()]
    assert collect(make_stream({"kind": "url", "url": server.url})).frame.height == 9
    assert [wait for wait in server.waits if wait] == [1, pytest.approx(50, abs=10)]


def test_pulls_look_back_and_now_and_then_compare_everything(sqlite_store, server, gdp):
    rows, stream = gdp

    def starts(now):
        server.requests.clear()
        pull(sqlite_store, stream, now)
        return {request.query.get("observation_start") for request in server.requests}

    def revise(since, until):
        latest = [row for row in rows if row["realtime_end"] > "9" and since <= row["date"] < until]
        rows.extend(row | {"realtime_start": "2024-11-01", "value": "1"} for row in latest)

    assert starts(NOW) == {None}
    revise("1990", "1991")
    assert starts(NOW + timedelta(days=1)) == {"2021-07-01"}
    assert values(load(sqlite_store, stream))["1990-01-01"] != 1
    assert starts(NOW + timedelta(days=7)) == {None}
    assert values(load(sqlite_store, stream))["1990-01-01"] == 1
    # A rebasing shows at the edge of the look-back, and is followed at once.
    revise("1991", "2025")
    assert starts(NOW + timedelta(days=8)) == {"2021-07-01", None}
    assert values(load(sqlite_store, stream))["2000-01-01"] == 1


def test_fred_without_vintages(server, recorded, make_stream):
    server.answer = lambda request: recorded("fred_observations_FEDFUNDS")
    source = {"kind": "fred", "ids": {"y": "FEDFUNDS"}, "vintages": False, "url": server.url}
    found = values(collect(make_stream(source)))
    assert (len(found), found["1954-07-01"]) == (828, 0.8)


@pytest.mark.parametrize(("name", "count"), [("DGS10_2020-02", 14_509), ("DGS10_2026-04", 16_058)])
def test_the_csv_download_in_both_its_forms(server, shared, make_stream, name, count):
    server.answer = lambda request: (shared / f"data/fred/{name}.csv").read_bytes()
    table = collect(make_stream({"kind": "fred_csv", "ids": {"y": "DGS10"}, "url": server.url}))
    assert (table.frame.height, table.grid.unit) == (count, "weekday")


def test_throttling_and_brief_failures_are_waited_out(sqlite_store, server, gdp):
    server.first = [
        (429, b"", {"Retry-After": "20"}),
        (503, b"", {}),
        (200, b"{", {"Content-Length": 9}),
    ]
    assert pull(sqlite_store, gdp[1], NOW).rows > 2_900
    assert [wait for wait in server.waits if wait == int(wait) != 0] == [20, 2, 4]
    assert max(wait for wait in server.waits if wait != int(wait)) > fred.SPACING_SECONDS


@pytest.mark.parametrize(
    ("reply", "kind", "message", "requests"),
    [
        ((400, {"error_message": f"The key {KEY} is bad."}, {}), InputError, r"key \*\*\* is", 1),
        (
            (400, {"error_message": "It does not exist in ALFRED"}, {}),
            InputError,
            "vintages = f",
            1,
        ),
        ((302, b"", {"Location": f"/elsewhere?api_key={KEY}"}), InputError, "302", 1),
        ((429, b"", {"Retry-After": "3600"}), SourceError, "429", 1),
        ((500, b"<html>", {}), SourceError, "500", 4),
        (b"<html>Back soon</html>", SourceError, "unknown shape", 1),
        ({"count": 1, "observations": [{"date": "soon"}]}, SourceError, "unknown shape", 1),
    ],
)
def test_a_failure_loses_nothing_and_tells_no_key(
    sqlite_store, server, gdp, caplog, reply, kind, message, requests
):
    caplog.set_level(logging.DEBUG)
    stream = gdp[1]
    pull(sqlite_store, stream, NOW)
    before, server.answer = load(sqlite_store, stream).frame, lambda request: reply
    server.requests.clear()
    with pytest.raises(kind, match=message) as raised:
        pull(sqlite_store, stream, NOW)
    assert len(server.requests) == requests
    assert KEY not in f"{raised.value} {caplog.text}"
    assert_frame_equal(load(sqlite_store, stream).frame, before)


def test_an_empty_answer_is_a_note_and_a_missing_key_an_error(
    sqlite_store, server, gdp, monkeypatch
):
    server.answer = fred_replay([])
    assert pull(sqlite_store, gdp[1], NOW).notes == ["Source fred: It gave no values."]
    monkeypatch.delenv("FRED_API_KEY")
    with pytest.raises(InputError, match="Set the environment variable FRED_API_KEY"):
        pull(sqlite_store, gdp[1], NOW)


def openaq_replay(template, first, hours):
    def answer(request):
        assert (request.path, request.headers["X-API-Key"]) == ("/v3/sensors/3/hours", KEY)
        start, end = (
            datetime.fromisoformat(request.query[f"datetime_{s}"]) for s in ("from", "to")
        )
        assert start < end
        ends = ((n, first + timedelta(hours=n + 1)) for n in range(hours))
        results = [
            template
            | {
                "value": round(n, -1),
                "summary": {"avg": n},
                "coverage": {"percentComplete": 50 if n == 5 else 100},
                "period": {"datetimeFrom": {"local": (stop - timedelta(hours=1)).isoformat()}},
            }
            for n, stop in ends
            if start < stop <= end
        ]
        page, limit = int(request.query["page"]), int(request.query["limit"])
        return {"meta": {"found": ">1000"}, "results": results[(page - 1) * limit :][:limit]}

    return answer


def openaq(server, **settings):
    source = {"kind": "openaq", "sensors": {"y": 3}, "start": "2024-06-01", "series": "Boston"}
    return source | {"url": f"{server.url}/v3", **settings}


@pytest.mark.parametrize("too_broad", [False, True])
def test_openaq_pages_and_narrows(sqlite_store, server, recorded, make_stream, too_broad):
    template = recorded("openaq_v3_sensor_measurements")["results"][0]
    first = datetime.fromisoformat("2024-07-01T00:00-04:00")
    server.answer = openaq_replay(template, first, 2_500)
    server.first = [(429, b"", {"x-ratelimit-reset": "31"})] + [(408, b"", {})] * too_broad
    stream = make_stream(openaq(server, min_coverage=75), timezone="America/New_York")
    pull(sqlite_store, stream, NOW)
    frame = load(sqlite_store, stream).frame
    assert frame.row(0) == ("Boston", first, 0)
    assert frame[TARGET].to_list() == [n for n in range(2_500) if n != 5]
    assert 31 in server.waits
    assert max(request.query["page"] for request in server.requests) == "31"[too_broad]
    server.requests.clear()
    assert pull(sqlite_store, stream, NOW).rows == 0
    assert len(server.requests) == 1


def test_openaq_days_are_whole_and_local(server, recorded, make_stream):
    server.answer = openaq_replay({}, datetime.fromisoformat("2024-07-01T22:00-04:00"), 60)
    table = collect(make_stream(openaq(server), frequency="daily"), NOW)
    assert values(table) == {"2024-07-02": 13.5, "2024-07-03": 37.5}
    server.answer = lambda request: recorded("openaq_v3_measurements_hourly_2023")
    table = collect(make_stream(openaq(server)), NOW)
    assert table.frame.row(0) == ("Boston", datetime(2023, 10, 16, 6), 6)


def meteo(server, **settings):
    place = {"latitude": -15.8, "longitude": -47.9, "variables": {"x": "temperature_2m"}}
    return {"kind": "open_meteo", "url": server.url, **place, **settings}


@pytest.mark.parametrize(
    ("name", "api", "variable"),
    [
        ("forecast_hourly", "forecast", "temperature_2m"),
        ("archive_hourly", "archive", "temperature_2m"),
        ("air_quality_hourly", "air_quality", "carbon_monoxide"),
    ],
)
def test_open_meteo_as_recorded(server, recorded, make_stream, name, api, variable):
    answer = recorded(f"open_meteo_{name}")
    server.answer = lambda request: answer
    source = meteo(server, api=api, variables={"y": variable}, start="2022-12-29")
    frame = collect(make_stream(source), NOW).frame
    assert frame[TIME].dt.strftime("%FT%R").to_list() == answer["hourly"]["time"]
    assert frame[TARGET].to_list() == answer["hourly"][variable]
    query = server.requests[0].query
    assert query.get("end_date", "") <= "2024-10-31" or api == "air_quality"


def test_long_archives_stay_within_open_meteos_quota(server, make_stream, monkeypatch):
    monkeypatch.setattr(remote, "monotonic", lambda: sum(server.waits))
    spent = []

    def answer(request):
        first, last = (date.fromisoformat(request.query[f"{end}_date"]) for end in ("start", "end"))
        names, noons = request.query["hourly"].split(","), pl.date_range(first, last, eager=True)
        spent.append((remote.monotonic(), len(noons) / 14 * len(names) / 10))
        assert sum(weight for at, weight in spent if at > remote.monotonic() - 60) <= 600
        hourly = {name: noons.dt.year().to_list() for name in names}
        times = noons.dt.strftime("%FT12:00").to_list()
        return {"utc_offset_seconds": 0, "timezone": "UTC", "hourly": {"time": times, **hourly}}

    server.answer = answer
    names = [f"x{n}" for n in range(19)]
    variables = {name: name for name in ("y", *names)}
    source = meteo(server, api="archive", variables=variables, start="2000-01-01")
    frame = collect(make_stream(source, known=names), NOW).frame
    assert frame.height == (NOW.date() - date(2000, 1, 1)).days
    assert sum(weight for _, weight in spent) > 1200


def test_a_provider_can_supply_an_external_forecast(server, make_stream):
    hourly = {"time": [f"2024-10-31T0{hour}:00" for hour in range(4)], "a": [1] * 4, "b": [2] * 4}
    server.answer = lambda request: {"utc_offset_seconds": 0, "timezone": "UTC", "hourly": hourly}
    stream = make_stream(meteo(server, variables={"y": "a", "theirs": "b"}), external="theirs")
    assert collect(stream, NOW).frame["theirs"].to_list() == [2] * 4


def test_a_spent_quota_is_given_a_minute_to_come_back(server, make_stream):
    server.answer = lambda request: (429, {"reason": "Minutely API request limit exceeded."}, {})
    with pytest.raises(SourceError, match="Minutely"):
        collect(make_stream(meteo(server, variables={"y": "rain"})), NOW)
    assert 60 < sum(server.waits) < 80


@pytest.mark.parametrize(
    ("timezone", "rain"), [(None, "rain"), ("Europe/Berlin", "precipitation_previous_day1")]
)
def test_weather_joins_daily_rentals_across_a_clock_change(
    sqlite_store, server, make_stream, tmp_path, timezone, rain
):
    """The answer has winter's offset throughout, and rain totals the hour before its label."""
    hours = pl.datetime_range(datetime(2024, 10, 24), datetime(2024, 10, 30, 5), "1h", eager=True)
    hourly = {
        "time": hours.dt.strftime("%FT%R").to_list(),
        rain: [100 if hour == datetime(2024, 10, 25, 23) else 1 for hour in hours],
        "wind_direction_10m": [350 + 20 * (n % 2) for n in range(len(hours))],
    }
    answer = {"utc_offset_seconds": 3600, "timezone": "Europe/Berlin", "hourly": hourly}
    server.answer = lambda request: answer
    (tmp_path / "a.csv").write_text(csv(days(290, 299)))
    weather = meteo(server, variables={"x": rain, "wind": "wind_direction_10m"})
    stream = make_stream(weather, "a.csv", known=["x", "wind"], timezone=timezone)
    pull(sqlite_store, stream, datetime(2024, 10, 26))
    ahead = load(sqlite_store, stream, as_of="2024-10-26").frame.tail(5)
    assert ahead[TIME].dt.day().to_list() == [25, 26, 27, 28, 29]
    assert ahead["x"].to_list() == [123, 24, 25, 24, 24]
    assert ahead["wind"][0] == 0


def test_a_url_is_downloaded_again_only_when_it_changed(
    sqlite_store, server, make_stream, monkeypatch
):
    monkeypatch.setenv("EXPORT_TOKEN", KEY)
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as opened:
        opened.writestr("a.csv", csv(days(1, 10)))
        opened.writestr("b.csv", "other,things\n")

    def answer(request):
        assert request.headers["Authorization"] == f"Bearer {KEY}"
        if request.path == "/old":
            return 301, b"", {"Location": "/new"}
        known = request.headers["If-None-Match"] == '"1"'
        return (304, b"", {}) if known else (200, archive.getvalue(), {"ETag": '"1"'})

    server.answer = answer
    source = {"kind": "url", "url": f"{server.url}/old", "token_env": "EXPORT_TOKEN"}
    stream = make_stream(source | {"member": "a.csv"})
    assert [pull(sqlite_store, stream, day(11)).rows for _ in range(2)] == [10, 0]
    assert server.requests[-1].headers["If-None-Match"] == '"1"'
    assert seen(sqlite_store, stream) == days(1, 10)
    with pytest.raises(InputError, match=r"Name one of 'a\.csv'"):
        collect(make_stream(source | {"member": "c.csv"}))
    monkeypatch.setattr(remote, "MAX_ANSWER_BYTES", 100)
    assert "limit" in str(ingest(sqlite_store, make_stream(source, name="t"), day(11)).failures)


def test_a_cut_off_download_changes_nothing(sqlite_store, server, make_stream):
    stream, whole = make_stream({"kind": "url", "url": server.url}), csv(days(10, 30)).encode()
    server.first = [whole, whole[:-17]]
    pull(sqlite_store, stream, day(31))
    with pytest.raises(SourceError, match="looks cut off"):
        pull(sqlite_store, stream, day(32))
    assert seen(sqlite_store, stream) == days(10, 30)
