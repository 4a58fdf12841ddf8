"""`revisions`, `compare` and `backfill`, on both kinds of database."""

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from rigs.shops import COLUMNS, day, export, sales, stream_settings
from robustcast_services.store.monitoring import incidents, scores
from tests.services.test_commands import ask, call, configure

SALES = sales(days=60)


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch, store_url):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ROBUSTCAST_STORE", store_url)
    configure(shops=stream_settings())


def run(rows, days, *options):
    export(rows, days).write_csv("sales.csv")
    call("run", f"--as-of={day(days):%F}", *options)


def changed(rows, column, number, shop, value):
    there = (pl.col("day") == day(number)) & (pl.col("shop") == shop)
    return rows.with_columns(pl.when(there).then(value).otherwise(column).alias(column))


def test_revisions_lists_old_and_new_between_two_times():
    def listed(*options):
        found = ask("revisions", *options)["streams"]["shops"]
        return found["count"], [tuple(change.values()) for change in found["values"]]

    assert listed() == (0, [])
    first = changed(changed(SALES, "sold", 3, "001", 70.0), "visits", 5, "000", None)
    second = changed(changed(first, "sold", 3, "001", 70.00001), "visits", 5, "000", 9.0)
    third = changed(changed(second, "sold", 3, "001", 70.0), "visits", 5, "000", 8.0)
    for days, rows in enumerate((first, second, third), 30):
        run(rows, days, "--only=ingest")
    at = {number: day(number).isoformat() for number in range(40)}
    up = (at[31], "001", at[3], "sold", 70, 70.00001)
    down = (at[32], "001", at[3], "sold", 70.00001, 70)
    visits = (at[32], "000", at[5], "visits", 9, 8)
    assert listed() == (3, [down, visits, up])
    assert listed("--limit=1") == (3, [down])
    assert listed(f"--since={at[31]}") == (2, [down, visits])
    assert listed(f"--since={at[30]}", f"--until={at[31]}") == (1, [up])
    assert listed(f"--since={at[32]}") == (0, [])
    assert (at[31], "000", at[5], "visits", None, 9) in listed("--late")[1]
    assert "70.00001" in call("revisions").stdout
    assert "Swap" in call("revisions", "--since=2025", "--until=2024", exit_code=2).stderr


@pytest.mark.slow(keep=1)
def test_compare_agrees_with_the_forecasts_that_the_versions_issue():
    assert "no model yet" in call("compare", 1, exit_code=2).stderr
    run(SALES, 40, "--out=then.csv")
    run(SALES, 42, "--out=second.csv")
    report = ask("compare", 1)
    assert "no version 3" in call("compare", 1, 3, exit_code=2).stderr
    assert "version 2" in call("compare", 1).stdout
    call("rollback")
    call("run", "--as-of=2024-02-12", "--out=first.csv")
    then, first, second = (pl.read_csv(f"{n}.csv")["forecast"] for n in ("then", "first", "second"))
    then = pl.read_csv("then.csv")["median"]
    actual = SALES.filter(pl.col("day").is_between(day(40), day(42)))["sold"]
    old, new = (version["recent"] for version in report["versions"])
    assert old["mae"] == pytest.approx((then - actual).abs().gather([0, 1, 3, 4]).mean())
    assert (old["had_learnt"], new["had_learnt"]) == (False, True)
    assert report["forecasts"]["difference"] == pytest.approx((first - second).abs().mean())
    assert report["forecasts"]["difference"] > 0


def test_a_candidate_that_abstains_is_shown_with_no_weight():
    configure(shops=stream_settings(columns=COLUMNS | {"external": "theirs"}))
    # It is all but right, and has no value for the days ahead.
    export(SALES, 50).with_columns(theirs=pl.col("sold") + 0.1).write_csv("sales.csv")
    call("run")
    flags = [f"--{role}={name}" for role, name in COLUMNS.items()]
    alone = ask("forecast", "sales.csv", *flags, "--external=theirs", "--horizon=3", "--explain")
    applied = {row["candidate"]: row["weight"] for row in ask("explain")["make_up"]["weights"]}
    assert "theirs" not in applied and "theirs" not in call("compare", 1).stdout
    for choices in (ask("compare", 1)["versions"][0]["explanation"], alone["model"]):
        assert choices["weights"] == pytest.approx(applied, abs=1e-6)


@pytest.mark.slow(keep=1)
def test_backfill_issues_what_runs_would_have_and_changes_nothing_else(store, monkeypatch):
    assert "run` first" in call("backfill", "--start=2024-02-01", exit_code=2).stderr
    export(SALES, 50).write_csv("sales.csv")
    call("run")
    before = ask("status")["streams"]["shops"]
    with store.read() as connection:
        incidents_before = incidents.count(connection, "shops")
    # Neither a later correction nor a broken source reaches it.
    export(changed(SALES, "sold", 33, "000", 0.0), 50).write_csv("sales.csv")
    call("run", "--only=ingest")
    export(SALES, 50).drop("sold").write_csv("sales.csv")
    span = "backfill", "--start=2024-02-05", "--end=2024-02-12"
    assert len(ask(*span[:2], "--end=2024-02-05")["issued"]) == 1
    done = ask(*span, "--out=filled.csv")
    assert [issue["origin"] for issue in done["issued"]] == [day(n).isoformat() for n in (38, 41)]
    assert all(issue["replay"] for issue in done["issued"] + done["kept"])
    assert "issued 0, and 3 were there" in call(*span).stdout
    after = ask("status")["streams"]["shops"]
    assert (after["model"], after["forecast"]) == (before["model"], before["forecast"])
    with store.read() as connection:
        assert not scores.waiting(connection, "shops")
        assert incidents.count(connection, "shops") == incidents_before
    for options in (["--start=2030"], ["--start=2020"], [span[1], "--end=2024-02-01"]):
        assert "--start" in call("backfill", *options, exit_code=2).stderr

    monkeypatch.delenv("ROBUSTCAST_STORE")
    for days in (35, 38, 41):
        run(SALES, days, f"--out=live-{days}.csv")
    assert_frame_equal(pl.read_csv("filled.csv"), pl.read_csv("live-*.csv"), rel_tol=1e-6)


@pytest.mark.parametrize(
    "replay", [("backfill", "--start=2024-02-12"), ("run", "--as-of=2024-02-15")]
)
@pytest.mark.slow(keep=1)
def test_a_replay_does_not_replace_a_live_model_that_is_older(replay):
    run(SALES, 40)
    export(SALES, 50).write_csv("sales.csv")
    call("run", "--only=ingest", "--only=forecast")
    before = ask("status")["streams"]["shops"]
    call(*replay)
    after = ask("status")["streams"]["shops"]
    assert (after["model"], after["forecast"]) == (before["model"], before["forecast"])
    assert "replayed" in call("models").stdout
    call("run")
    assert ask("status")["streams"]["shops"]["model"]["cutoff"] == day(50).isoformat()


def test_backfill_counts_an_earlier_forecast_as_kept_after_a_long_gap():
    run(SALES.filter(~pl.col("day").is_between(day(30), day(45))), 55)
    span = "backfill", f"--start={day(40):%F}", f"--end={day(40):%F}"
    assert "issued 1, and 0" in call(*span).stdout
    assert "issued 0, and 1" in call(*span).stdout
