from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from polars.testing import assert_frame_equal
from sqlalchemy import func, select

from robustcast.forecasting.log import Fault
from robustcast_services.monitor import findings, lifecycle
from robustcast_services.monitor.delivery import deliver
from robustcast_services.store.database import Store
from robustcast_services.store.monitoring import risk, scores
from tests.services.alerts.world import COLUMNS, DAY, NOW, START, World, configure, stored

BREAK = range(100, 115)


def paging(store):
    return [incident for incident in stored(store) if incident.pages]


def test_a_break_is_one_incident_with_one_resolution_through_restarts(store_url, config, inbox):
    for first, end in [(0, 98), (98, 104), (104, 108), (108, 116), (116, 170)]:
        with Store(store_url) as store:
            World(store, config, 170, broken=BREAK).cycle(first, end)
            deliver(store, config, NOW)
            found = paging(store)
            with store.read() as connection:
                icp = risk.icp_history(connection, "shops")
    [incident] = found
    assert (incident.kind, incident.variables[0]) == ("invariance_rejected", "price")
    assert START + 99 * DAY <= incident.since <= incident.opened <= START + 103 * DAY
    assert incident.closed > START + 114 * DAY
    assert inbox.events == ["opened", "resolved"]
    assert "price" in inbox.bodies[0]["text"]
    assert [result.incident_id for result in icp].count(incident.id) == 1
    # One cycle came within a week of an earlier run.
    routine = [(result.time - START).days for result in icp if result.incident_id is None]
    assert routine == [169, 115, 107, 97]


def test_the_first_load_pages_nobody_until_a_break_lasts_into_new_data(sqlite_store, config, inbox):
    world = World(sqlite_store, config, 110, broken=BREAK)
    world.cycle(0, 104, ends_pass=False)
    world.cycle(104, 108)
    world.cycle(100, 108)
    deliver(sqlite_store, config, NOW)
    assert [incident.status(NOW) for incident in paging(sqlite_store)] == ["open"]
    assert inbox.events == []
    world.cycle(108, 109)
    deliver(sqlite_store, config, NOW)
    assert inbox.events == ["opened"]


def test_a_break_that_ended_during_downtime_is_only_recorded(sqlite_store, config, inbox):
    world = World(sqlite_store, config, 170, broken=BREAK)
    world.cycle(0, 90)
    # A monitor in its own process sees the backlog piece by piece.
    world.cycle(90, 110, ends_pass=False)
    world.cycle(110, 170)
    deliver(sqlite_store, config, NOW)
    assert [(i.status(NOW), i.paged_at) for i in paging(sqlite_store)] == [("resolved", None)]
    assert inbox.events == []


def test_stored_risk_is_each_blocks_mean_squared_error(store, config):
    world = World(store, config, 70, series=3)
    world.cycle(0, 40)
    assert world.cycle(30, 70).blocks == 30
    assert world.cycle(60, 70).blocks == 0
    truth = world.batch(0, 70)
    expected = ((truth.actual - truth.forecast) ** 2).reshape(3, 70, 24).mean(axis=2)
    with store.read() as connection:
        whole, one = risk.blocks(connection, "shops"), risk.blocks(connection, "shops", series="s1")
        scored = risk.scored(connection, "shops", "s2")
        assert set(risk.latest_evidence(connection, "shops")) == {
            None,
            "daily pattern",
            "price",
            "heat",
        }
        assert scores.waiting(connection, "shops") == []
    assert whole["time"].to_list() == [START + day * DAY for day in range(70)]
    np.testing.assert_allclose(whole["risk"], expected.mean(axis=0), rtol=1e-6)
    np.testing.assert_allclose(one["risk"], expected[1], rtol=1e-6)
    assert scored["time"][0] == START + 10 * DAY
    np.testing.assert_allclose(scored["hi_95"], truth.bounds[3, 2, 240:])


def test_times_come_back_in_the_streams_zone(store):
    config = configure(columns=COLUMNS | {"timezone": "Asia/Tokyo"})
    World(store, config, 110, broken=BREAK).cycle(0, 110)
    with store.read() as connection:
        first = risk.blocks(connection, "shops")["time"][0]
    assert first == datetime(2024, 1, 1, tzinfo=ZoneInfo("Asia/Tokyo"))
    assert paging(store)[0].as_dict(NOW)["opened"].endswith("T00:00:00+09:00")


def test_rows_by_series_are_bounded_however_the_blocks_arrive(tmp_path, config, monkeypatch):
    monkeypatch.setattr(findings, "SERIES_RISK_ROWS", 200)
    monkeypatch.setattr(findings, "SCORED_ROWS", 300)
    kept = []
    for name, step in [("at once", 60), ("in pieces", 12)]:
        with Store(f"sqlite:///{tmp_path}/{name}.db") as store:
            world = World(store, config, 60, series=10)
            for day in range(0, 60, step):
                world.cycle(day, day + step)
            with store.read() as connection:
                tables = (risk.stream_risk, risk.series_risk, risk.scored_forecasts)
                counts = [connection.scalar(select(func.count()).select_from(t)) for t in tables]
                kept.append(risk.blocks(connection, "shops", series="s7"))
        assert counts == [60, 200, 300]
    assert_frame_equal(*kept)


def test_a_crash_while_storing_loses_and_repeats_nothing(store, config, inbox, monkeypatch):
    world = World(store, config, 110, broken=BREAK)
    world.cycle(0, 98)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(lifecycle, "page", lambda *arguments: 1 / 0)
        world.cycle(98, 110)
    assert paging(store) == []

    def replica(_):
        blocks = world.watch().blocks
        deliver(store, config, NOW)
        return blocks

    with ThreadPoolExecutor(3) as replicas:
        assert sorted(replicas.map(replica, range(3))) == [0, 0, 12]
    assert inbox.events == ["opened"]


def test_new_covariates_start_a_new_monitor_and_leave_nothing_open(sqlite_store, config, inbox):
    world = World(sqlite_store, config, 110, broken=BREAK)
    world.cycle(0, 98)
    world.cycle(98, 110)
    World(sqlite_store, config, 110).cycle(0, 110, variables=("price", "rain"))
    deliver(sqlite_store, config, NOW)
    assert inbox.events == ["opened", "resolved"]
    with sqlite_store.read() as connection:
        assert risk.blocks(connection, "shops").height == 110
        assert set(risk.evidence(connection, "shops")["variable"]) == {
            None,
            "daily pattern",
            "price",
            "rain",
        }


def test_changed_settings_reach_a_stored_monitor(sqlite_store, config, inbox):
    World(sqlite_store, config, 110, broken=BREAK).cycle(0, 98)
    quiet = configure({"kind": "webhook", "url": inbox.url}, monitor={"pages": ["job_failed"]})
    World(sqlite_store, quiet, 110, broken=BREAK).cycle(98, 110)
    deliver(sqlite_store, quiet, NOW)
    assert stored(sqlite_store, kind="invariance_rejected")
    assert inbox.events == []


@pytest.mark.parametrize(("end", "events"), [(105, ["opened", "resolved"]), (120, [])])
def test_bad_values_inside_one_cycle_page_unless_they_are_old(
    sqlite_store, config, inbox, end, events
):
    world = World(sqlite_store, config, 130)
    sound = world.batch

    def damaged(first, end):
        batch = sound(first, end)
        batch.faults[0, 0, 0] = Fault.SENTINEL * (first == 100)
        return batch

    world.batch = damaged
    for span in [(0, 100), (100, end), (end, 130)]:
        world.cycle(*span)
        deliver(sqlite_store, config, NOW)
    assert [(i.kind, i.status(NOW)) for i in paging(sqlite_store)] == [("data_fault", "resolved")]
    assert inbox.events == events
