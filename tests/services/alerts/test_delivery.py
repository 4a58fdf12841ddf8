import logging
from dataclasses import replace
from datetime import timedelta

import pytest

from rigs.postgres import free_port
from robustcast._utils.errors import InputError
from robustcast.monitoring.report import Details
from robustcast.monitoring.settings import Kind
from robustcast_services.monitor import delivery
from robustcast_services.monitor.delivery import deliver
from robustcast_services.store.monitoring import incidents, outbox, reach
from tests.services.alerts.servers import Inbox
from tests.services.alerts.world import DAY, HOUR, NOW, START, configure, report, stored

SECOND = timedelta(seconds=1)


def messages(store, number):
    with store.read() as connection:
        return outbox.about(connection, number)


@pytest.fixture
def slack(inbox, monkeypatch):
    monkeypatch.setenv("SLACK_WEBHOOK_URL", f"{inbox.url}/services/top_secret")
    monkeypatch.setattr(delivery, "SLACK_PAUSE", 0)
    return configure({"kind": "slack"})


def test_an_outage_is_retried_ever_more_slowly_and_in_order(store, config, inbox):
    inbox.replies = [(503, "", {})] * 2
    report(store, config)
    assert deliver(store, config, NOW).errors
    report(store, config, closed=START + DAY)
    calls = []
    for seconds in (14, 15, 44, 45, 46):
        deliver(store, config, NOW + seconds * SECOND)
        calls.append(inbox.calls)
    assert calls == [1, 2, 2, 4, 4]
    assert inbox.events == ["opened", "resolved"]
    keys = [headers["Idempotency-Key"] for headers in inbox.headers]
    assert keys[0] == keys[1] == keys[2] != keys[3]


def test_a_dead_notifier_holds_up_no_other_and_is_given_up_once_it_is_over(sqlite_store, inbox):
    dead = {"kind": "webhook", "name": "dead", "url": f"http://127.0.0.1:{free_port()}"}
    config = configure(dead, {"kind": "webhook", "url": inbox.url, "remind_hours": 0})
    number = report(sqlite_store, config)
    deliver(sqlite_store, config, NOW + 8 * DAY)
    assert [each.status for each in messages(sqlite_store, number)] == ["pending", "sent"]
    report(sqlite_store, config, NOW + 9 * DAY, closed=START)
    deliver(sqlite_store, config, NOW + 9 * DAY)
    assert messages(sqlite_store, number)[0].status == "failed"
    assert inbox.events == ["opened", "resolved"]


def test_reminders_stop_with_a_silence_or_an_acknowledgement(store, config, inbox):
    def sent_at(hours):
        return deliver(store, config, NOW + hours * HOUR).sent

    number = report(store, config)
    assert [sent_at(hours) for hours in (0, 12, 24, 25)] == [1, 0, 1, 0]
    with store.write() as connection:
        incidents.silence(connection, number, NOW + 100 * HOUR, NOW + 25 * HOUR)
    assert [sent_at(hours) for hours in (50, 99, 100)] == [0, 0, 1]
    with store.write() as connection:
        incidents.acknowledge(connection, number, NOW + 101 * HOUR, "on call")
    report(store, config, series=("north", "south"))
    assert sent_at(500) == 0
    report(store, config, closed=START + DAY)
    assert sent_at(501) == 1
    assert inbox.events == ["opened", "reminder", "reminder", "resolved"]


def test_a_page_that_is_acknowledged_before_it_arrives_is_dropped(sqlite_store, config, inbox):
    number, inbox.replies = report(sqlite_store, config), [(503, "", {})]
    assert deliver(sqlite_store, config, NOW).errors
    with sqlite_store.write() as connection:
        incident = incidents.acknowledge(connection, number, NOW, "on call")
    for later in (HOUR, 2 * DAY):
        deliver(sqlite_store, config, NOW + later)
    assert inbox.events == []
    with sqlite_store.read() as connection:
        assert reach.of(connection, [incident], NOW) == [reach.Reach(reach.Told.ACKNOWLEDGED)]


def test_an_update_is_sent_only_when_the_incident_doubles(sqlite_store, config, inbox):
    for count in (2, 3, 4, 7):
        report(sqlite_store, config, series=tuple("abcdefg"[:count]), kind=Kind.INVARIANCE_REJECTED)
        deliver(sqlite_store, config, NOW)
    told = [(body["event"], len(body["incident"]["series"])) for body in inbox.bodies]
    assert told == [("opened", 2), ("updated", 4)]


def test_a_notifier_hears_of_its_own_streams_and_of_what_is_already_open(
    sqlite_store, config, inbox
):
    report(sqlite_store, configure())
    report(sqlite_store, configure(), key="over", closed=START)
    report(sqlite_store, configure(), key="shock", pages=False)
    elsewhere = config.notifiers[0].model_copy(update={"name": "other", "streams": ("other",)})
    both = config.model_copy(update={"notifiers": (*config.notifiers, elsewhere)})
    deliver(sqlite_store, both, NOW)
    assert [body["incident"]["id"] for body in inbox.bodies] == [1]


def test_figures_that_json_lacks_are_stored_as_null(store, config):
    report(store, config, details=Details(error=float("inf"), bias=float("nan")))
    assert stored(store)[0].details["error"] is stored(store)[0].details["bias"] is None


def test_slack_gets_names_as_text(sqlite_store, slack, inbox):
    report(sqlite_store, slack, series=("<!channel>", "S&P 500", '"a"'), message="p < 0.01")
    report(sqlite_store, slack, key="long", message="x" * 9000)
    deliver(sqlite_store, slack, NOW)
    text = inbox.bodies[0]["text"]
    assert '&lt;!channel&gt;, S&amp;P 500, "a"' in text
    assert "p &lt; 0.01" in text
    assert inbox.bodies[0]["mrkdwn"] is False
    assert len(inbox.bodies[1]["text"]) == 3000


def test_slacks_refusals_are_final_and_its_rate_limit_is_obeyed(sqlite_store, slack, inbox):
    inbox.replies = [(410, "channel_is_archived", {}), (429, "", {"Retry-After": "120"})]
    refused, *_ = [report(sqlite_store, slack, key=key) for key in "abc"]
    sent = [deliver(sqlite_store, slack, NOW + wait * SECOND).sent for wait in (0, 119, 120)]
    assert (sent, inbox.calls) == ([0, 0, 2], 4)
    [message] = messages(sqlite_store, refused)
    assert (message.status, message.error) == ("failed", "it answered 410 channel_is_archived")


@pytest.mark.parametrize(
    "address, token, reply",
    [
        ("{url}/top_secret", "top_secret", (200, "ok", {})),
        ("{url}/top_secret", "a", (404, "Cannot POST /top_secret", {})),
        ("{url}/a", "top_secret", (401, "top_secret", {})),
        ("{url}/top_secret", "a", (307, "", {"Location": "/top_secret/moved"})),
        ("http://me:top_secret@127.0.0.1:{closed}/top_secret", "a", None),
        ("http://127.0.0.1:top_secret/", "a", None),
        ("top_secret://127.0.0.1", "a", None),
        ("top_secret", "a", None),
        ("{url}", "top_secret\nmore", None),
        ("{url}", "top_secret’", None),
    ],
)
def test_secrets_reach_no_log_error_or_store(
    address, token, reply, sqlite_store, inbox, monkeypatch, caplog
):
    monkeypatch.setenv("HOOK", address.format(url=inbox.url, closed=free_port()))
    monkeypatch.setenv("TOKEN", token)
    config = configure({"kind": "webhook", "url_env": "HOOK", "token_env": "TOKEN"})
    inbox.replies = [reply] if reply else []
    caplog.set_level(logging.DEBUG)
    report(sqlite_store, config)
    outcome = deliver(sqlite_store, config, NOW)
    if outcome.sent:
        assert inbox.headers[0]["Authorization"] == "Bearer top_secret"
    assert outcome.sent == (reply is not None and reply[0] == 200) != len(outcome.errors)
    files = b"".join(file.read_bytes() for file in sqlite_store.file.parent.glob("*.db*[bl]"))
    files += sqlite_store.file.read_bytes()
    assert b"top_secret" not in files + f"{caplog.text} {outcome} {config}".encode()


def test_a_missing_variable_is_named_and_the_page_waits_for_it(sqlite_store, monkeypatch):
    monkeypatch.delenv("HOOK", raising=False)
    config = configure({"kind": "webhook", "url_env": "HOOK"})
    report(sqlite_store, config)
    assert "HOOK is not set" in deliver(sqlite_store, config, NOW).errors[0]
    with Inbox() as inbox:
        monkeypatch.setenv("HOOK", inbox.url + "\n")
        assert deliver(sqlite_store, config, NOW + HOUR).sent == 1


@pytest.mark.parametrize(
    "notifiers, remedy",
    [
        ([{"kind": "slack", "url": "https://example.org/top_secret"}], "SLACK_WEBHOOK_URL"),
        ([{"kind": "slack", "url_env": "https://example.org/top_secret"}], "environment variable"),
        ([{"kind": "webhook", "url": "https://me:top_secret@example.org"}], "url_env"),
        ([{"kind": "webhook"}], "either url or url_env"),
        ([{"kind": "slack"}, {"kind": "slack"}], "give each a name"),
        ([{"kind": "slack", "streams": ["shop"]}], "not one of shops"),
    ],
)
def test_a_mistaken_notifier_is_refused_without_quoting_it(notifiers, remedy):
    with pytest.raises(InputError, match=remedy) as refusal:
        configure(*notifiers)
    assert "top_secret" not in str(refusal.value)


@pytest.mark.parametrize(
    "ends_at, told", [(20, ["opened", "resolved"]), (5, [])], ids=["after it", "during it"]
)
@pytest.mark.parametrize("looks", [(2,), ()], ids=["seen silenced", "not looked at"])
def test_an_undelivered_page_waits_for_its_silence_to_end(
    sqlite_store, config, inbox, ends_at, told, looks
):
    inbox.replies = [(503, "", {})]
    number = report(sqlite_store, config)
    deliver(sqlite_store, config, NOW)
    with sqlite_store.write() as connection:
        incidents.silence(connection, number, NOW + 10 * HOUR, NOW + HOUR)
    for hours in (*looks, 11, 12):
        if hours < ends_at:
            deliver(sqlite_store, config, NOW + hours * HOUR)
    assert inbox.events == told[:1]
    report(sqlite_store, config, NOW + ends_at * HOUR, closed=START)
    deliver(sqlite_store, config, NOW + 21 * HOUR)
    assert inbox.events == told


def test_the_incident_of_a_stream_that_leaves_the_configuration_is_closed(store, config, inbox):
    report(store, config)
    deliver(store, config, NOW)
    others = config.model_copy(update={"streams": {"other": config.streams["shops"]}})
    deliver(store, others, NOW + HOUR)
    assert stored(store, resolved=False) == []
    assert inbox.events == ["opened", "resolved"]
    assert "left the configuration" in inbox.bodies[1]["text"]


def test_a_fast_clock_holds_back_no_retry_and_no_reminder(sqlite_store, config, inbox):
    inbox.replies = [(503, "", {})]
    report(sqlite_store, config, NOW + 30 * DAY)
    for now in (NOW + 30 * DAY, NOW, NOW + DAY):
        deliver(sqlite_store, config, now)
    assert inbox.events == ["opened", "reminder"]


def test_it_is_known_whether_a_page_has_reached_anyone(store, config, inbox):
    def reached(number, now=NOW):
        with store.read() as connection:
            [found] = reach.of(connection, [incidents.find(connection, number)], now)
        return found.told, found.unheard

    assert reached(report(store, config, key="quiet", pages=False)) == ("not_paged", False)
    number = report(store, config)
    assert [reached(number), reached(number, NOW + HOUR)] == [
        ("sending", False),
        ("undelivered", True),
    ]
    inbox.replies = [(503, "", {})]
    deliver(store, config, NOW)
    assert reached(number) == ("undelivered", True)
    deliver(store, config, NOW + HOUR)
    inbox.replies = [(403, "", {})]
    assert deliver(store, config, NOW + DAY).errors
    assert reached(number) == ("delivered", False)
    alone = report(store, configure(), key="alone")
    assert reached(alone) == ("no_notifier", True)
    with store.write() as connection:
        incidents.acknowledge(connection, alone, NOW)
    assert reached(alone) == ("no_notifier", False)


def test_a_page_about_a_watched_forecast_names_it(sqlite_store, slack, inbox):
    stream = slack.streams["shops"]
    columns = replace(stream.columns, external=("theirs",), watch="theirs")
    slack.streams["shops"] = stream.model_copy(update={"columns": columns})
    report(sqlite_store, slack)
    deliver(sqlite_store, slack, NOW)
    assert "Watched forecast: theirs" in inbox.bodies[0]["text"]
