from robustcast_services.monitor.delivery import deliver
from robustcast_services.monitor.watch import job_failed, job_succeeded, watch
from robustcast_services.store import runs
from tests.services.alerts.world import DAY, HOUR, NOW, arrive, configure, stored


def look(store, config, now, *, newest_hour=None, pulled=True):
    """One cycle. Gives whether the feed is reported stale."""
    if newest_hour is not None:
        arrive(store, config, newest_hour, now)
    if pulled:
        with store.write() as connection:
            runs.record(connection, "shops", "ingest", now, started_at=now, seconds=1)
    watch(store, config, config.streams["shops"], now)
    return bool(stored(store, resolved=False, kind="data_fault"))


def test_a_feed_that_stops_is_one_incident_until_it_resumes(store, inbox):
    config = configure({"kind": "webhook", "url": inbox.url}, stale_hours=6)
    assert not look(store, config, NOW, newest_hour=10)
    assert not look(store, config, NOW + 5 * HOUR)
    assert look(store, config, NOW + 7 * HOUR)
    assert look(store, config, NOW + 8 * HOUR, newest_hour=9)
    deliver(store, config, NOW + 8 * HOUR)
    assert not look(store, config, NOW + 9 * HOUR, newest_hour=19)
    deliver(store, config, NOW + 9 * HOUR)
    assert inbox.events == ["opened", "resolved"]
    assert "no new value of sales has arrived since 2030-01-07 06:00" in inbox.bodies[0]["text"]


def test_weekends_without_a_delivery_are_learnt(sqlite_store, config):
    for day in range(26):
        newest = 24 * (day + 1) if (NOW + day * DAY).weekday() < 5 else None
        assert not look(sqlite_store, config, NOW + day * DAY, newest_hour=newest)
    assert look(sqlite_store, config, NOW + 33 * DAY)


def test_a_steady_feed_is_missed_soon(sqlite_store, config):
    for hour in range(0, 216, 6):
        assert not look(sqlite_store, config, NOW + hour * HOUR, newest_hour=hour + 3)
    assert not look(sqlite_store, config, NOW + 222 * HOUR)
    assert look(sqlite_store, config, NOW + 228 * HOUR)


def test_after_downtime_the_ingestor_gets_one_turn(sqlite_store, config):
    look(sqlite_store, config, NOW, newest_hour=3)
    assert not look(sqlite_store, config, NOW + 9 * DAY, pulled=False)
    assert look(sqlite_store, config, NOW + 10 * DAY, pulled=False)


def test_a_failing_job_is_one_incident_and_explains_the_silent_feed(store, config, inbox):
    look(store, config, NOW, newest_hour=3)
    job_failed(store, config, "shops", "ingest", "The source timed out.", NOW)
    job_failed(store, config, "shops", "ingest", "The source is gone.\0", NOW + HOUR)
    job_succeeded(store, config, "shops", "refit", NOW + HOUR)
    assert not look(store, config, NOW + 9 * DAY)
    [incident] = stored(store, resolved=False)
    assert (incident.since, incident.kind) == (NOW, "job_failed")
    assert "The source is gone" in incident.message

    job_succeeded(store, config, "shops", "ingest", NOW + 9 * DAY)
    job_failed(store, config, "shops", "ingest", "Again.", NOW + 10 * DAY)
    deliver(store, config, NOW + 10 * DAY)
    assert inbox.events == ["opened", "resolved", "opened"]


def test_an_arrival_timed_by_a_fast_clock_does_not_hide_a_stale_feed(sqlite_store):
    config = configure(stale_hours=6)
    assert not look(sqlite_store, config, NOW + 30 * DAY, newest_hour=10)
    assert not look(sqlite_store, config, NOW)
    assert look(sqlite_store, config, NOW + 7 * HOUR)
    assert not look(sqlite_store, config, NOW + 8 * HOUR, newest_hour=11)
    assert "Check whatever writes" not in stored(sqlite_store)[0].message
