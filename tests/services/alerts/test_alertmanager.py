import time
from datetime import UTC, datetime, timedelta

import pytest

from robustcast.monitoring.settings import Kind
from robustcast_services.monitor import lifecycle, notifiers
from robustcast_services.monitor.delivery import deliver
from robustcast_services.store.monitoring import incidents
from tests.services.alerts.servers import Alertmanager, eventually
from tests.services.alerts.world import DAY, HOUR, START, configure, report


def now():
    return datetime.now(UTC)


@pytest.fixture
def alertmanager(tmp_path, inbox, monkeypatch):
    # Alertmanager goes by the real clock, so these tests cannot skip a minute.
    monkeypatch.setattr(lifecycle, "RESEND_EVERY", timedelta(0))
    return Alertmanager(tmp_path, inbox)


def test_one_incident_is_one_alert_through_changes_and_a_restart(sqlite_store, alertmanager, inbox):
    link = "https://forecasts.example.org"
    config = configure({"kind": "alertmanager", "url": alertmanager.url, "dashboard_url": link})
    with alertmanager.run():
        report(sqlite_store, config, now())
        deliver(sqlite_store, config, now())
        report(sqlite_store, config, now(), kind=Kind.INVARIANCE_REJECTED, series=("a", "b", "c"))
        deliver(sqlite_store, config, now())
        [alert] = alertmanager.alerts()
        assert alert["annotations"]["series"] == "a, b, c"
        assert alert["generatorURL"] == f"{link}/#/incidents/1"
        assert datetime.fromisoformat(alert["endsAt"]) > now() + 7 * DAY
        eventually(lambda: inbox.bodies)
    with alertmanager.run():
        assert alertmanager.alerts() == []
        deliver(sqlite_store, config, now())
        assert alertmanager.states() == ["active"]
        report(sqlite_store, config, now(), closed=START + DAY)
        deliver(sqlite_store, config, now())
        assert alertmanager.alerts() == []
        eventually(lambda: inbox.bodies[-1]["status"] == "resolved")
        assert deliver(sqlite_store, config, now()).sent == 1
        assert deliver(sqlite_store, config, now() + HOUR).sent == 0
    assert inbox.bodies[0]["status"] == "firing"
    assert all(body["commonLabels"] == alert["labels"] for body in inbox.bodies)


def test_a_silence_is_copied_changed_and_ended(sqlite_store, alertmanager):
    config = configure({"kind": "alertmanager", "url": f"{alertmanager.url}/api/v2/alerts"})

    def silence_until(end):
        with sqlite_store.write() as connection:
            incidents.silence(connection, number, end, now())
        for _ in range(2):
            assert deliver(sqlite_store, config, now()).errors == []
        return active_silences()

    def active_silences():
        silences = alertmanager.client.get("/api/v2/silences").json()
        active = [each for each in silences if each["status"]["state"] == "active"]
        return [datetime.fromisoformat(each["endsAt"]) for each in active]

    with alertmanager.run():
        number = report(sqlite_store, config, now())
        start = now().replace(microsecond=0)
        assert silence_until(start + DAY) == [start + DAY]
        assert silence_until(start + HOUR) == [start + HOUR]
        assert alertmanager.states() == ["suppressed"]
        assert silence_until(None) == []
        assert alertmanager.states() == ["active"]
        silence_until(start + DAY)
        report(sqlite_store, config, now(), closed=START + DAY)
        deliver(sqlite_store, config, now())
        assert alertmanager.alerts() == active_silences() == []


@pytest.mark.parametrize("ahead", [timedelta(seconds=30), HOUR])
def test_a_clock_that_is_ahead_still_silences_and_resolves(sqlite_store, alertmanager, ahead):
    config = configure({"kind": "alertmanager", "url": alertmanager.url})
    with alertmanager.run():
        number = report(sqlite_store, config, now() + ahead)
        with sqlite_store.write() as connection:
            incidents.silence(connection, number, now() + DAY, now() + ahead)
        deliver(sqlite_store, config, now() + ahead)
        assert alertmanager.states() == ["suppressed"]
        report(sqlite_store, config, now() + ahead, closed=START + DAY)
        assert deliver(sqlite_store, config, now() + ahead).errors == []
        assert alertmanager.alerts() == []


def test_an_acknowledged_alert_is_repeated_to_nobody_and_its_end_is_told(
    sqlite_store, alertmanager, inbox, monkeypatch
):
    def slowly(method, *arguments, call=notifiers.call, **options):
        if method == "DELETE":
            time.sleep(1.5)  # Alertmanager meets the alert's end while it is still silenced.
        return call(method, *arguments, **options)

    monkeypatch.setattr(notifiers, "call", slowly)
    config = configure({"kind": "alertmanager", "url": alertmanager.url})
    with alertmanager.run():
        number = report(sqlite_store, config, now())
        deliver(sqlite_store, config, now())
        eventually(lambda: inbox.bodies)
        with sqlite_store.write() as connection:
            incidents.acknowledge(connection, number, now(), "ops")
            # The end of a silence does not end the acknowledgement.
            incidents.silence(connection, number, None, now())
        for _ in range(2):
            assert deliver(sqlite_store, config, now()).errors == []
        assert alertmanager.states() == ["suppressed"]
        assert len(alertmanager.client.get("/api/v2/silences").json()) == 1
        report(sqlite_store, config, now(), closed=START + DAY)
        deliver(sqlite_store, config, now())
        eventually(lambda: inbox.bodies[-1]["status"] == "resolved")
        [silence] = alertmanager.client.get("/api/v2/silences").json()
        assert silence["status"]["state"] == "expired"


@pytest.mark.parametrize("how", ["acknowledged", "silenced"])
def test_a_page_that_was_dealt_with_during_an_outage_does_not_follow_it(
    sqlite_store, alertmanager, inbox, how
):
    config = configure({"kind": "alertmanager", "url": alertmanager.url})
    earlier = now() - HOUR
    number = report(sqlite_store, config, earlier)
    assert deliver(sqlite_store, config, earlier).errors
    with sqlite_store.write() as connection:
        if how == "acknowledged":
            incidents.acknowledge(connection, number, now())
        else:
            incidents.silence(connection, number, now() + DAY, now())
    with alertmanager.run():
        deliver(sqlite_store, config, now())
        assert alertmanager.states() == ["suppressed"]
        other = report(sqlite_store, config, now(), key="another")
        deliver(sqlite_store, config, now())
        eventually(lambda: inbox.bodies)
    told = {alert["labels"]["incident"] for body in inbox.bodies for alert in body["alerts"]}
    assert told == {str(other)}
