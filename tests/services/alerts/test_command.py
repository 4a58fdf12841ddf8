import json
from datetime import UTC, datetime

import pytest
from typer.testing import CliRunner

from robustcast_services.cli.app import app
from tests.services.alerts.world import DAY, HOUR, START, configure, report, stored

STREAM = '[streams.shops]\nhorizon = 1\ncolumns = {time = "time", target = "sales"}\n'


@pytest.fixture
def alerts(sqlite_store, tmp_path, monkeypatch, inbox):
    monkeypatch.chdir(tmp_path)
    hook = f'[[notifiers]]\nkind = "webhook"\nurl = "{inbox.url}"\n'
    (tmp_path / "robustcast.toml").write_text(STREAM + hook)
    report(sqlite_store, configure(), series=("[red]north\x1b[2J",))
    report(sqlite_store, configure(), key="over", opened=START + DAY, closed=START + 2 * DAY)
    return lambda *words: CliRunner().invoke(app, ["alerts", *words])


def test_it_lists_by_default_with_the_open_ones_first(alerts):
    listed = json.loads(alerts("--json").stdout)
    assert [(each["id"], each["status"]) for each in listed] == [(1, "open"), (2, "resolved")]
    assert listed[0]["opened"] == "2024-01-01T00:00:00"
    assert json.loads(alerts("list", "--open", "--json").stdout) == listed[:1]
    for text in (alerts().stdout, alerts("show", "1").stdout):
        assert "[red]north" in text and "Errors are high." in text and "\x1b" not in text


def test_acknowledge_and_silence(alerts, sqlite_store):
    assert alerts("acknowledge", "1", "--by", "on call").exit_code == 0
    assert (
        json.loads(alerts("silence", "1", "--for", "2h", "--json").stdout)["status"] == "silenced"
    )
    incident = stored(sqlite_store)[0]
    assert incident.acknowledged_by == "on call"
    assert abs(incident.silenced_until - datetime.now(UTC) - 2 * HOUR) < HOUR / 10
    day = (datetime.now(UTC) + 3 * DAY).date()
    alerts("silence", "1", "--until", f"{day}T09:00+02:00")
    assert stored(sqlite_store)[0].silenced_until.isoformat() == f"{day}T07:00:00+00:00"
    assert json.loads(alerts("silence", "1", "--end", "--json").stdout)["status"] == "acknowledged"


def test_config_counts_before_the_subcommand(alerts, tmp_path, monkeypatch):
    (tmp_path / "other.toml").write_text(f'store = "sqlite:///other.db"\n{STREAM}')
    assert "no incident 1" in alerts("--config", "other.toml", "acknowledge", "1").stderr
    monkeypatch.setenv("ROBUSTCAST_CONFIG", "robustcast.toml")
    assert alerts("--config", "other.toml", "acknowledge", "1").exit_code == 2


@pytest.mark.parametrize(
    "words, remedy",
    [
        ("acknowledge 99999999999999999999999", "lists them"),
        ("acknowledge 2", "already resolved"),
        ("silence 1", "Give one of"),
        ("silence 1 --for soon", "such as 90m"),
        ("silence 1 --for 99999w", "within the next 366 days"),
        ("silence 1 --until 2001-01-01", "within the next 366 days"),
        ("silence 1 --until 03/04", "not a time"),
        ("--stream shop", "The streams are: shops"),
        ("test --notifier slack", "Choose from webhook"),
    ],
)
def test_bad_input_changes_nothing(words, remedy, alerts, sqlite_store):
    before = stored(sqlite_store)
    result = alerts(*words.split())
    assert result.exit_code == 2 and remedy in result.stderr
    assert stored(sqlite_store) == before


def test_a_test_message_says_whether_it_arrived(alerts, inbox):
    inbox.replies = [(500, "", {})]
    failed, sent = alerts("test"), alerts("test")
    assert failed.exit_code == 1 and "webhook: failed: it answered 500" in failed.stdout
    assert (sent.exit_code, sent.stdout, inbox.events) == (0, "webhook: sent\n", ["test"])
