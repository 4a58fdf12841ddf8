import io
import socket
import time
from datetime import UTC, datetime, timedelta

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from robustcast_services.ingestor.pushed import MAX_PUSH_BYTES
from robustcast_services.store import forecasts, runs
from robustcast_services.store.database import Store
from robustcast_services.store.monitoring import arrivals
from robustcast_services.web import uploads
from tests.services.web import world
from tests.services.web.world import API, BROKEN, HORIZON, ORIGIN, PRICE, SHOPS, STREAM

CSV = {"Content-Type": "text/csv"}
NEW_ROWS = pl.DataFrame({"time": ORIGIN, "shop": SHOPS, "sales": [101.5, 102.5, 103.5]})


def items(client, path, **query):
    response = client.get(path, params=query)
    assert response.status_code == 200, response.text
    return response.json()["items"]


def the_break(client):
    [incident] = items(client, "/api/incidents", kind="invariance_rejected")
    return incident


def test_the_forecast_is_the_stored_one(client, filled):
    with filled.read() as connection:
        stored = forecasts.frame(connection, forecasts.latest(connection, STREAM))
    body = client.get(f"{API}/forecast").json()
    assert body["issue"]["origin"] == ORIGIN.isoformat()
    served = pl.DataFrame(body["items"]).with_columns(pl.col("origin", "time").str.to_datetime())
    assert served.height == len(SHOPS) * HORIZON
    assert served.select(stored.columns).equals(stored)
    assert client.get(f"{API}/forecasts/{body['issue']['id']}").json() == body
    for shop in SHOPS:
        assert {row["series"] for row in items(client, f"{API}/forecast", series=shop)} == {shop}


def test_a_new_forecast_replaces_the_one_being_served_and_the_old_one_stays(client, filled, config):
    old = client.get(f"{API}/forecast").json()
    client.post(f"{API}/observations", content=NEW_ROWS.write_csv(), headers=CSV)
    world.run_cycle(filled, config)
    time.sleep(0.3)
    assert items(client, f"{API}/forecast")[0]["time"] == (ORIGIN + timedelta(hours=1)).isoformat()
    assert client.get(f"{API}/forecasts/{old['issue']['id']}").json() == old


@pytest.mark.parametrize(
    "path",
    [
        *(f"{API}/{part}" for part in ("forecast", "forecasts", "series", "risk", "evidence")),
        *(f"{API}/models", "/api/streams", "/api/runs", "/api/incidents"),
    ],
)
def test_pages_join_up_to_the_whole(path, client):
    whole, paged, offset = items(client, path, limit=10_000), [], 0
    while offset is not None:
        page = client.get(path, params={"limit": max(1, len(whole) // 3), "offset": offset}).json()
        assert page["items"]
        paged, offset = paged + page["items"], page["next"]
    assert paged == whole


def parquet(frame):
    frame.write_parquet(file := io.BytesIO())
    return file.getvalue()


@pytest.mark.parametrize(
    ("content_type", "encode"),
    [
        ("text/csv", pl.DataFrame.write_csv),
        ("application/json", pl.DataFrame.write_json),
        ("application/vnd.apache.parquet", parquet),
    ],
)
def test_a_push_is_stored_once_however_often_it_is_sent(content_type, encode, client):
    request = {"content": encode(NEW_ROWS), "headers": {"Content-Type": content_type}}
    stored = [client.post(f"{API}/observations", **request).json()["rows"] for _ in range(2)]
    assert stored == [3, 0]
    assert items(client, f"{API}/timeline", series="007", periods=0)[0]["actual"] == 102.5


def test_a_bad_push_names_its_fault_and_stores_nothing(client):
    before = client.get(API).json()
    rows = NEW_ROWS.write_csv().replace("103.5", "lots")
    refused = client.post(f"{API}/observations", content=rows, headers=CSV)
    assert refused.status_code == 422
    assert "lots" in refused.json()["detail"]
    assert client.get(API).json() == before


@pytest.mark.parametrize("route", ["observations", "what-if"])
def test_an_upload_is_refused_before_its_end(route, client, monkeypatch):
    def first_line(headers, body):
        with socket.create_connection(
            ("127.0.0.1", client.base_url.port), timeout=20
        ) as connection:
            head = f"POST {API}/{route} HTTP/1.1\r\nHost: localhost\r\n{headers}\r\n\r\n"
            connection.sendall(head.encode() + body)
            return connection.makefile().readline()

    assert " 413 " in first_line(f"Content-Length: {MAX_PUSH_BYTES + 1}", b"")
    monkeypatch.setattr(uploads, "MAX_PUSH_BYTES", 1000)
    chunks = (b"64\r\n" + b"x" * 100 + b"\r\n") * 11
    assert " 413 " in first_line("Transfer-Encoding: chunked", chunks)


def test_a_what_if_with_the_stored_values_is_the_forecast(client):
    future = world.simulate().filter(pl.col("time") >= ORIGIN).drop("sales")
    rows = client.post(f"{API}/what-if", content=future.write_csv(), headers=CSV).json()["items"]
    issued = [row["forecast"] for row in items(client, f"{API}/forecast")]
    assert [row["forecast"] for row in rows] == pytest.approx(issued)
    assert [row["baseline"] for row in rows] == pytest.approx(issued)


def test_a_what_if_shows_the_true_effect_and_changes_nothing(client):
    before = client.get(API).json()
    future = world.simulate().filter(pl.col("time") >= ORIGIN, pl.col("shop") == "007")
    dearer = future.select("time", "shop", pl.col(PRICE) + 2).write_json()
    headers = {"Content-Type": "application/json"}
    rows = client.post(f"{API}/what-if", content=dearer, headers=headers).json()["items"]
    effects = (
        pl.DataFrame(rows).group_by("series").agg((pl.col("forecast") - pl.col("baseline")).mean())
    )
    assert dict(effects.rows()) == dict.fromkeys(SHOPS, 0) | {"007": pytest.approx(-4, rel=0.3)}
    assert client.get(API).json() == before


def test_a_what_if_for_one_series_equals_its_part(client):
    def ask(**query):
        body = [{"time": ORIGIN.isoformat(), "rain": 9}]
        return client.post(f"{API}/what-if", json=body, params=query)

    whole = pl.DataFrame(ask().json()["items"])
    assert_frame_equal(pl.DataFrame(ask(series="007").json()["items"]), whole.filter(series="007"))
    assert ask(series="unheard of").status_code == 404


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({"time": ORIGIN.isoformat(), "prize": 3}, "(columns.known)"),
        ({"time": ORIGIN.isoformat(), "rain": "heavy"}, "heavy"),
        ({"time": ORIGIN.isoformat(), "rain": 3, "shop": "unheard of"}, "series"),
        ({"time": "2025-02-01T00:00", "rain": 3}, ORIGIN.isoformat()),
        ({"time": "2025-12-01T00:00", "rain": 3}, ORIGIN.isoformat()),
    ],
)
def test_a_what_if_that_would_do_nothing_is_refused(row, cause, client):
    refused = client.post(f"{API}/what-if", json=[row])
    assert refused.status_code == 422
    assert cause in refused.json()["detail"]


def test_trouble_ranks_first(client):
    streams = items(client, "/api/streams")
    assert [(s["name"], s["status"]) for s in streams] == [
        (STREAM, "alerting"),
        ("idle", "waiting"),
    ]
    worst, *rest = items(client, f"{API}/series")
    assert (worst["name"], worst["alerting"]) == (BROKEN, True)
    assert worst["error"] > 2 * max(series["error"] for series in rest)
    assert items(client, f"{API}/evidence")[0]["variable"] == PRICE
    assert [series["name"] for series in items(client, f"{API}/series", search="ZÜ")] == [SHOPS[2]]


def test_a_failed_job_outranks_an_alert(client, filled):
    now = datetime.now(UTC)
    with filled.write() as connection:
        runs.record(connection, "idle", "ingest", now, started_at=now, seconds=1, error="No file.")
    assert items(client, "/api/streams")[0]["status"] == "failing"


def test_a_feed_that_stopped_is_not_healthy_even_if_the_monitor_stopped_too(client, filled):
    with filled.write() as connection:
        connection.exec_driver_sql("DELETE FROM incidents")
    assert client.get(API).json()["status"] == "healthy"
    with filled.write() as connection:
        connection.execute(arrivals.feeds.update().values(advanced_at=datetime(2020, 1, 1)))
    assert client.get(API).json()["status"] == "stale"


def test_risk_is_that_of_the_timeline(client):
    points = pl.DataFrame(items(client, f"{API}/timeline", series=BROKEN, periods=8 * 24))
    past, ahead = points.head(48), points.tail(-8 * 24)
    by_day = ((past["actual"] - past["forecast"]) ** 2).to_numpy().reshape(2, 24).mean(axis=1)
    blocks = items(client, f"{API}/risk", series=BROKEN, limit=2)
    assert [block["risk"] for block in reversed(blocks)] == pytest.approx(by_day, rel=1e-4)
    issued = items(client, f"{API}/forecast", series=BROKEN)
    assert ahead["forecast"].to_list() == [row["forecast"] for row in issued]


def test_acknowledging_and_silencing(client):
    path = f"/api/incidents/{the_break(client)['id']}"
    assert client.post(f"{path}/acknowledge", json={"by": "on call"}).status_code == 200
    assert the_break(client)["acknowledged_by"] == "on call"
    until = client.post(f"{path}/silence", json={"hours": 2}).json()["silenced_until"]
    left = datetime.fromisoformat(until) - datetime.now(UTC)
    assert timedelta(minutes=115) < left <= timedelta(hours=2)
    assert the_break(client)["status"] == "silenced"
    assert client.post(f"{path}/silence", json={"hours": 0}).json()["status"] == "acknowledged"
    assert client.post(f"{path}/silence", json={"hours": -1}).status_code == 422
    assert client.post(f"{path}/acknowledge", json={"by": "x" * 5000}).status_code == 413


def test_a_resolved_incident_cannot_be_changed(client, filled):
    with filled.write() as connection:
        connection.exec_driver_sql("UPDATE incidents SET resolved_at = updated_at")
    assert client.post(f"/api/incidents/{the_break(client)['id']}/acknowledge").status_code == 409


def test_one_model_is_live_and_explains_itself(client):
    [live] = [model for model in items(client, f"{API}/models") if model["live"]]
    assert live["version"] == client.get(f"{API}/forecast").json()["issue"]["model_version"]
    explanation = client.get(f"{API}/models/{live['version']}").json()["explanation"]
    assert {1, live["gamma"]} <= {point["gamma"] for point in explanation["gamma_curve"]}


@pytest.mark.parametrize(
    "path",
    [
        *("/api/streams/absent", "/api/streams/idle/forecast", "/api/runs?stream=absent"),
        *(f"{API}/forecast?series=absent", f"{API}/timeline?series=absent"),
        *(f"{API}/risk?series=absent", f"{API}/forecasts/99", f"{API}/models/99"),
        "/api/incidents/99",
    ],
)
def test_what_does_not_exist_is_not_found(path, client):
    response = client.get(path)
    assert response.status_code == 404
    assert response.json()["detail"].endswith(".")


def test_metrics_are_mounted(client):
    response = client.get("/metrics")
    assert response.headers["Content-Type"].startswith("text/plain; version=0.0.4")
    assert "\nrobustcast_" in response.text


def test_on_postgresql(postgres):
    config = world.configure(postgres.new_database())
    with Store(config.store) as store, world.connected(store, config) as client:
        world.fill(client, store, config)
        assert items(client, "/api/streams")[0]["status"] == "alerting"
        assert items(client, f"{API}/series")[0]["name"] == BROKEN
        for part in ("forecast", "timeline", "risk", "evidence", "invariance", "models"):
            assert items(client, f"{API}/{part}", series=BROKEN)
        assert client.get(f"{API}/forecast", params={"series": "\0"}).status_code == 422
        assert client.get("/healthz").json() == {"status": "ok"}


def test_a_store_that_fails_is_unavailable_and_stays_unnamed(client, filled):
    filled.close()
    filled.file.unlink()
    filled.file.mkdir()
    for path in ("/healthz", "/api/streams", f"{API}/forecast"):
        response = client.get(path)
        assert response.status_code == 503
        assert filled.file.name not in response.text


def test_values_are_retracted_and_brought_back(client):
    last = (ORIGIN - timedelta(hours=1)).isoformat()

    def actual():
        points = items(client, f"{API}/timeline", series=BROKEN, periods=1)
        return points[0]["actual"]

    before = actual()
    made = client.post(f"{API}/retractions", json={"series": BROKEN, "since": last}).json()
    assert (made["values"], made["since"], actual()) == (1, last, None)
    assert items(client, f"{API}/retractions") == [made]
    assert client.post(f"{API}/retractions/{made['id']}/undo").json()["undone_at"]
    assert actual() == before is not None
    assert client.post(f"{API}/retractions/2/undo").status_code == 404
    for body in ({}, {"since": "soon"}, {"series": ["nobody"]}, {"sinse": last}):
        assert client.post(f"{API}/retractions", json=body).status_code == 422
