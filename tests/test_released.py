"""What users stored with a release opens whole: its store, its backups and its saved models.

The release itself makes them, from the repository's history. Models change between releases, so
new forecasts are held to the data, and only what was stored is compared number for number.
"""

import json
import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import tomlkit
from polars.testing import assert_frame_equal
from sqlalchemy import text
from typer.testing import CliRunner

import robustcast as rc
from robustcast.tables.table import SERIES, TARGET, TIME
from robustcast_services.cli.app import app
from robustcast_services.config import load_config
from robustcast_services.monitor.delivery import deliver
from robustcast_services.store import forecasts, observations
from robustcast_services.store.database import Store
from tests.services.alerts.servers import Inbox

RELEASE = "ce6705c"
ROOT = Path(__file__).resolve().parents[1]
START, HORIZON, SHOPS = datetime(2024, 1, 1), 3, ("north", "south", "west")
BREAK, REVISED = 150, 138
EXPORTS = (140, 150, 162, 166, 170)
"""The days that each of the release's cycles knew. The monitor has not seen the last."""

# The tables and columns that the release documents for plain SQL.
DOCUMENTED = {
    "forecast_issues": "id, stream, slot, issued_at, as_of, replay, origin, timezone, "
    "model_version, series_count, row_count, notes",
    "forecasts": "issue_id, stream, series, origin, time, step, forecast, lo_80, hi_80, lo_95, "
    "hi_95, model",
    "model_versions": "stream, version, created_at, cutoff, gamma, known, past, explanation",
    "model_events": "id, stream, version, happened_at, reason, action",
    "runs": "stream, job, slot, status, attempts, started_at, seconds, error, details",
    "incidents": "id, stream, kind, since, opened, closed, message, series, variables, details, "
    "pages, paged_at, acknowledged_at, acknowledged_by, silenced_until, resolved_at",
    "stream_risk": "stream, time, row_count, risk, q50, q90, q95, q99, unanchored_risk, "
    "unanchored_q90, coverage_80, coverage_95, shift, gamma",
    "series_risk": "stream, series, time, row_count, risk, q90, coverage_80",
    "scored_forecasts": "stream, series, time, actual, forecast, lo_80, hi_80, lo_95, hi_95",
    "invariance_evidence": "stream, time, variable, evidence, series",
    "icp_results": "stream, time, rejected, summary, result, incident_id",
    "outbox": "incident_id, notifier, event, status, failures, error",
}


def day(number):
    return START + timedelta(days=number)


def simulate(days=190):
    """Three shops. From day BREAK on, the price acts six times as strongly in the north."""
    random = np.random.default_rng(0)
    number, shop = np.tile(np.arange(days), len(SHOPS)), np.repeat(SHOPS, days)
    price = random.normal(10, 1, len(number)).round(2)
    slope = np.where((shop == "north") & (number >= BREAK), 60, 10)
    sold = 400 - slope * (price - 10) + random.normal(0, 3, len(number))
    times = [day(int(each)) for each in number]
    return pl.DataFrame({"day": times, "shop": shop, "sold": sold.round(1), "price": price})


SALES = simulate()


def export(days):
    """What the shops know after some days. The first export has one day's sales 5 too high."""
    error = 5 * (pl.col("day") == day(REVISED)) * (days == EXPORTS[0])
    sold = pl.when(pl.col("day") < day(days)).then(pl.col("sold") + error).round(1)
    return SALES.filter(pl.col("day") < day(days + HORIZON)).with_columns(sold.alias("sold"))


def assert_follows_the_data(forecast, days):
    """It covers the next days of every shop, and is close in the shops that never changed."""
    assert forecast.select("series", "time").rows() == [
        (shop, day(days + step)) for shop in SHOPS for step in range(HORIZON)
    ]
    both = forecast.join(SALES, left_on=["series", "time"], right_on=["shop", "day"])
    steady = both.filter(pl.col("series") != "north")
    assert (steady["forecast"] - steady["sold"]).abs().mean() < 20
    assert (both["lo_95"] < both["hi_95"]).all(ignore_nulls=False)


def call(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def ask(*arguments):
    return json.loads(call(*arguments, "--json"))


def cycle(days):
    export(days).write_csv("sales.csv")
    report = ask("run", "--out=forecast.csv")["streams"]["shops"]
    forecast = pl.read_csv("forecast.csv", schema_overrides={"time": pl.Datetime("us")})
    return report, forecast


def documented_rows(execute):
    return {
        table: sorted(map(tuple, execute(f"SELECT {columns} FROM {table}")), key=repr)
        for table, columns in DOCUMENTED.items()
    }


def holds(new, old):
    """Whether JSON has all that older JSON had, whatever fields it has gained."""
    if isinstance(old, dict):
        return all(key in new and holds(new[key], value) for key, value in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(holds, new, old))
    return new == old


class Release:
    """The released code, and the folder in which it has been used."""

    def __init__(self, code, folder, inbox):
        self.code, self.folder, self.inbox = code, folder, inbox
        columns = {"time": "day", "target": "sold", "series": "shop", "known": "price"}
        stream = {"horizon": HORIZON, "columns": columns, "sources": [{"path": "sales.csv"}]}
        notifiers = [{"kind": "webhook", "url": inbox.url}]
        settings = {"streams": {"shops": stream}, "notifiers": notifiers}
        (folder / "robustcast.toml").write_text(tomlkit.dumps(settings))
        for days in EXPORTS:
            export(days).write_csv(folder / f"day-{days}.csv")
        self.run()
        self.seen = json.loads((folder / "seen.json").read_text())
        with closing(sqlite3.connect(folder / "backup.db")) as connection:
            self.rows = documented_rows(connection.execute)
            assert connection.execute("SELECT count(*) FROM score_queue").fetchone()[0]
        assert inbox.events.count("opened") == 1

    def run(self, *arguments):
        run_with(self.code, self.folder, *arguments)


def code_of(commit, request):
    # In pytest's cache, so that the release's kernels are compiled only in the first run.
    code = request.config.cache.mkdir(f"release-{commit}")
    archive = code / "release.tar"
    command = ["git", "archive", "-o", archive, commit, "robustcast", "services", "migrations"]
    if not shutil.which("git") or subprocess.run(command, cwd=ROOT, capture_output=True).returncode:
        reason = f"needs git, and a clone whose history holds commit {commit}"
        pytest.fail(reason) if os.environ.get("CI") == "true" else pytest.skip(reason)
    shutil.unpack_archive(archive, code, filter="data")
    return code


def run_with(code, folder, *arguments):
    path = os.pathsep.join(map(str, (code, code / "services")))
    script = shutil.copy(ROOT / "tests/released_user.py", folder)
    done = subprocess.run(
        [sys.executable, script, *arguments],
        cwd=folder,
        env=os.environ | {"PYTHONPATH": path},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr


@pytest.fixture(scope="module")
def release(request, tmp_path_factory):
    with Inbox() as inbox:
        yield Release(code_of(RELEASE, request), tmp_path_factory.mktemp("used"), inbox)


@pytest.fixture
def upgraded(request, release, tmp_path, monkeypatch):
    """Puts the test in a copy of the release's folder. Gives the address of its store."""
    origin, database = getattr(request, "param", "store sqlite").split()
    shutil.copytree(release.folder, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    url = f"sqlite:///{tmp_path}/{'robustcast' if origin == 'store' else 'restored'}.db"
    if database == "postgresql":
        url = request.getfixturevalue("postgres").new_database()
    monkeypatch.setenv("ROBUSTCAST_STORE", url)
    if origin == "backup":
        call("restore", "backup.db")
    elif database == "postgresql":
        release.run("restore", "backup.db")
    release.inbox.bodies.clear()
    return url


everywhere = pytest.mark.parametrize(
    "upgraded",
    ["store sqlite", "store postgresql", "backup sqlite", "backup postgresql"],
    indirect=True,
)


@everywhere
def test_all_that_was_stored_is_whole_and_the_service_goes_on(release, upgraded):
    assert holds(ask("revisions")["streams"]["shops"], release.seen["revisions"])
    assert release.seen["revisions"]["count"] == len(SHOPS)
    assert holds(ask("alerts"), release.seen["incidents"])
    status = ask("status")["streams"]["shops"]
    assert holds(status["last_target"], release.seen["status"]["last_target"])
    # The figures at gamma = 1 are in the tables alone, which are compared below.
    figures = release.seen["status"]["risk"]
    assert holds(status["risk"], {n: figures[n] for n in figures if "unanchored" not in n})
    assert status["forecast"]["id"] == release.seen["status"]["forecast"]["id"]

    with Store(upgraded) as store, store.read() as connection:
        table = observations.load(connection, load_config().streams["shops"])
    stored = table.frame.select(day=TIME, shop=SERIES, sold=TARGET, price="price")
    assert_frame_equal(stored, export(EXPORTS[-1]), check_dtypes=False)

    # A backup is SQLite whatever it came from, so its rows compare with the release's.
    call("backup", "again.db")
    with closing(sqlite3.connect("again.db")) as connection:
        assert documented_rows(connection.execute) == release.rows
    assert all(release.rows.values())
    with Store(upgraded) as store, store.read() as connection:
        rows = documented_rows(lambda query: connection.execute(text(query)))
    assert list(map(len, rows.values())) == list(map(len, release.rows.values()))

    report, forecast = cycle(EXPORTS[-1] + 1)
    assert report["jobs"]["ingest"]["revised"] == 0
    assert_follows_the_data(forecast, EXPORTS[-1] + 1)


def test_the_risk_history_goes_on_without_a_gap_through_the_scores_that_were_queued(
    release, upgraded
):
    cycle(EXPORTS[-1] + 2)
    with closing(sqlite3.connect("robustcast.db")) as connection:
        rows = documented_rows(connection.execute)
    for table in ("stream_risk", "series_risk", "forecast_issues", "forecasts"):
        assert set(release.rows[table]) < set(rows[table])
    times = sorted(datetime.fromisoformat(row[1]) for row in rows["stream_risk"])
    # No forecast was issued for the day before the last export.
    days = [EXPORTS[-1] + 2 - back for back in range(11, 0, -1) if back != 3]
    assert times[-10:] == list(map(day, days))


def test_a_pinned_version_stays_pinned_and_forecasts_until_it_is_released(release, upgraded):
    pinned = release.seen["status"]["model"]
    assert pinned["pinned"]
    for days in (EXPORTS[-1], EXPORTS[-1] + 1, EXPORTS[-1] + 2):
        report, forecast = cycle(days)
        assert report["forecast"]["model_version"] == pinned["version"]
        assert_follows_the_data(forecast, days)
    live = ask("status")["streams"]["shops"]["model"]
    assert holds(live, {name: pinned[name] for name in ("version", "pinned", "cutoff")})

    call("rollback", "--release")
    report, forecast = cycle(EXPORTS[-1] + 3)
    assert report["forecast"]["model_version"] > pinned["version"]
    assert_follows_the_data(forecast, EXPORTS[-1] + 3)


def test_any_version_of_the_release_can_be_compared_and_rolled_back_to(upgraded):
    assert "1" in call("compare", 1)
    call("rollback", 1)
    report, forecast = cycle(EXPORTS[-1] + 1)
    assert report["forecast"]["model_version"] == 1
    assert_follows_the_data(forecast, EXPORTS[-1] + 1)


def test_a_forecast_of_the_release_can_be_explained_as_far_as_it_can_be_made_again(upgraded):
    report, _ = cycle(EXPORTS[-1] + 1)
    change = json.loads(call("explain", "--json", "--series", "north"))["change"]
    assert (change["before"]["point"], change["after"]["id"]) == (
        "median",
        report["forecast"]["id"],
    )
    assert change["total"]["unexplained"] != 0
    assert "after an upgrade" in change["notes"][0]


def test_an_acknowledged_incident_does_not_page_again(release, upgraded):
    [incident] = [each for each in release.seen["incidents"] if each["paged_at"]]
    assert (incident["status"], incident["kind"]) == ("acknowledged", "invariance_rejected")
    for days in range(EXPORTS[-1], EXPORTS[-1] + 12, 2):
        cycle(days)
    with Store(upgraded) as store:
        deliver(store, load_config(), datetime.now(UTC) + timedelta(days=2))
    assert set(release.inbox.events) <= {"resolved"}
    [later] = [each for each in ask("alerts") if each["paged_at"]]
    kept = ("id", "paged_at", "acknowledged_at", "acknowledged_by")
    assert holds(later, {name: incident[name] for name in kept})


def test_a_saved_forecaster_predicts_updates_and_is_saved_again(release, tmp_path):
    model = rc.Forecaster.load(release.folder / "saved.zip")
    assert_follows_the_data(model.predict(), EXPORTS[0])
    model.update(export(EXPORTS[0] + 5).filter(pl.col("day") >= day(REVISED)))
    assert_follows_the_data(model.predict(), EXPORTS[0] + 5)
    model.save(tmp_path / "again.zip")
    assert_frame_equal(rc.Forecaster.load(tmp_path / "again.zip").predict(), model.predict())


def test_a_hierarchy_of_the_second_release_keeps_its_totals_in_every_version(
    request, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    coast = pl.col("shop").replace({"north": "inland", "south": "coast", "west": "coast"})
    export(40).with_columns(area=coast).write_csv("sales.csv")
    roles = "--time day --target sold --series shop --hierarchy area --horizon 3"
    call("init", "sales.csv", "--name", "shops", *roles.split())
    jobs = "--only=ingest", "--only=refit", "--only=forecast"
    run_with(code_of("5f8ccaa", request), tmp_path, "run", *jobs, "--out=old.csv")
    old = pl.read_csv("old.csv", try_parse_dates=True)
    with Store(load_config().store) as store, store.read() as connection:
        kept = forecasts.frame(connection, forecasts.latest(connection, "shops"))
    assert_frame_equal(kept, old, check_dtypes=False)

    call("override", "--series", "coast / total", "--since", f"{day(42):%F}", "--set", 500)
    export(42).with_columns(area=coast).write_csv("sales.csv")
    for command in ("run", "rollback 1"):
        call(*command.split())
        call("run", "--out=new.csv")
        new = pl.read_csv("new.csv").filter(step=1)
        assert {*new["series", "level"].rows()} == {*old["series", "level"].rows()}
        means = dict(new["series", "forecast"].rows())
        assert means["south"] + means["west"] == pytest.approx(500)
        assert means["total"] == pytest.approx(500 + means["north"])
