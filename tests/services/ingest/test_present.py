"""Periods that have not ended, targets from the future, and clocks that are wrong."""

import json
import runpy
from datetime import UTC, datetime, timedelta
from pathlib import Path

import polars as pl
import pytest
from alembic.migration import MigrationContext
from alembic.operations import Operations
from sqlalchemy import select, update
from typer.testing import CliRunner

from robustcast._utils.errors import InputError
from robustcast.tables.columns import Columns
from robustcast.tables.read import read_table
from robustcast.tables.table import TARGET
from robustcast_services.cli.app import app
from robustcast_services.ingestor.ingest import collect, ingest
from robustcast_services.ingestor.retract import retract
from robustcast_services.store.observations import schema, segments
from robustcast_services.trainer.view import take_view
from tests.services.ingest.helpers import csv, day, days, describe, load, seen, send, set_written

MIGRATIONS = Path(__file__).resolve().parents[3] / "migrations" / "versions"


@pytest.fixture
def export(sqlite_store, tmp_path):
    """Write the file, unless given None, and pull it when the real time is the day `when`."""

    def export(stream, values, when, header="time,y"):
        if values is not None:
            (tmp_path / "a.csv").write_text(csv(values, header))
            set_written(tmp_path / "a.csv", day(when))
        result = ingest(sqlite_store, stream, day(when), clock=day(when))
        result.raise_failure()
        return result

    return export


def test_a_period_counts_once_it_has_ended(sqlite_store, make_stream, export):
    stream = make_stream("a.csv", past="p", known="k")
    rows = {n: f"{n},{n},{n}" for n in range(1, 11)} | {11: ",,11"}
    assert "until the period has ended" in export(stream, rows, 10.4, "time,y,p,k").notes[0]
    ends = [max(seen(sqlite_store, stream, column=name)) for name in (TARGET, "p", "k")]
    assert ends == [9, 9, 11]
    assert collect(stream, day(10.4)).frame.equals(load(sqlite_store, stream).frame)
    export(stream, rows, 11.01, "time,y,p,k")
    assert seen(sqlite_store, stream, day(11)) == {n: n for n in range(1, 11)}
    assert seen(sqlite_store, stream, column="p")[10] == 10


def test_values_that_are_final_on_arrival_count_at_once(sqlite_store, make_stream, export):
    export(make_stream("a.csv"), days(1, 10), 10.4)
    stream = make_stream("a.csv", final=True)
    export(stream, None, 10.4)
    send(sqlite_store, stream, csv(days(11, 11)), day(10.4))
    assert seen(sqlite_store, stream) == days(1, 11)


def test_a_daily_export_of_a_running_total_waits_for_the_next(sqlite_store, make_stream, export):
    stream = make_stream("a.csv")
    for today in (10, 11, 12):
        export(stream, days(1, today - 1) | {today: 3}, today + 0.3)
        export(stream, None, today + 1.01)
        assert seen(sqlite_store, stream) == days(1, today - 1)


@pytest.mark.parametrize("zone", ["UTC", None])
def test_a_stale_total_waits_for_a_later_export(sqlite_store, make_stream, export, zone):
    stream = make_stream("a.csv", timezone=zone)
    for total, when in ((3000, 10.42), (3448, 10.46), (None, 11.01), (None, 14)):
        notes = export(stream, total and days(1, 9) | {10: total}, when).notes
        assert seen(sqlite_store, stream) == days(1, 9)
        assert "Held 1 row" in notes[0]
    export(stream, days(1, 9) | {10: 7580}, 14.1)
    assert seen(sqlite_store, stream)[10] == 7580


def test_a_stale_total_is_known_by_its_file_at_the_first_pull(sqlite_store, make_stream, tmp_path):
    """The shop whose file is stale is not taken to have sold nothing, either."""
    stream = make_stream({"path": "*.csv", "series_pattern": "(.)"}, timezone="UTC", gaps="zero")
    for name, total, when in (("a", 100, 11.1), ("b", 40, 10.4)):
        (tmp_path / f"{name}.csv").write_text(csv(days(1, 9) | {10: total}))
        set_written(tmp_path / f"{name}.csv", day(when))
    ingest(sqlite_store, stream, day(11.2), clock=day(11.2))
    assert [seen(sqlite_store, stream, series=name) for name in "ab"] == [days(1, 10), days(1, 9)]


def test_a_total_that_has_come_to_rest_counts_at_midnight(sqlite_store, make_stream, export):
    """Once the source has shown that its evening totals stay. One from the morning still waits."""
    stream = make_stream("a.csv", timezone="UTC")
    for today, last_export, counts in ((10, 0.8, False), (11, 0.8, True), (12, 0.5, False)):
        export(stream, days(1, today - 1) | {today: 1}, today + 0.4)
        export(stream, days(1, today), today + last_export)
        export(stream, None, today + 1.01)
        assert seen(sqlite_store, stream) == days(1, today - 1 + counts)


def test_the_same_export_after_midnight_confirms_a_total(sqlite_store, make_stream, export):
    stream = make_stream("a.csv", timezone="UTC")
    for when in (10.8, 11.01):
        export(stream, days(1, 10), when)
    assert seen(sqlite_store, stream) == days(1, 10)


def test_a_stale_push_does_not_follow_the_final_file(sqlite_store, make_stream, export):
    stream = make_stream("a.csv", timezone="UTC")
    export(stream, days(1, 9), 10.1)
    send(sqlite_store, stream, csv({10: 3}), day(10.5))
    export(stream, days(1, 10), 11.1)
    send(sqlite_store, stream, csv({11: 3}), day(11.5))
    assert seen(sqlite_store, stream) == days(1, 10)


@pytest.mark.parametrize("offset", [-8, -4, 0, 9])
@pytest.mark.parametrize("running", [True, False], ids=["running", "finished"])
def test_hours_with_no_zone_exported_at_a_quarter_past(
    sqlite_store, make_stream, tmp_path, offset, running
):
    stream, path = make_stream("a.csv"), tmp_path / "a.csv"
    for hour in range(48, 52):
        counts = [100] * hour + [25] * running
        lines = (f"{day(1 + n / 24):%F %R},{count}\n" for n, count in enumerate(counts))
        path.write_text("time,y\n" + "".join(lines))
        now = day(1) + timedelta(hours=hour - offset, minutes=15)
        ingest(sqlite_store, stream, now, clock=now)
        stored = load(sqlite_store, stream).frame[TARGET].to_list()
        # In the west, the second export shows that hours come finished. In the east, UTC lags.
        waits = not running and (offset > 0 or (offset < 0 and hour == 48))
        assert stored == [100] * (hour - waits)


def test_an_evening_in_the_west_is_not_taken_for_a_whole_day(sqlite_store, make_stream, export):
    stream, whole = make_stream("a.csv"), {n: 100 + n % 3 for n in range(1, 21)}
    export(stream, whole | {20: 70}, 21.05)
    assert max(seen(sqlite_store, stream)) == 19
    export(stream, whole | {21: 101}, 22.05)
    assert seen(sqlite_store, stream) == whole


def test_a_day_with_no_zone_may_end_hours_after_utcs(sqlite_store, make_stream):
    stream = make_stream(frequency="daily")
    for total, when in ((10, 1.7), (20, 1.9), (30, 2.1), (40, 2.3)):
        send(sqlite_store, stream, csv({1: total}), day(when))
        assert describe(sqlite_store, stream) is None
    send(sqlite_store, stream, csv({2: 1}), day(2.4))
    assert seen(sqlite_store, stream) == {1: 40}


@pytest.mark.parametrize("offset", [-12, 0, 14])
def test_hours_with_no_zone_are_taken_anywhere_on_earth(sqlite_store, make_stream, offset):
    stream = make_stream(frequency="hourly")
    for hour in range(4):
        now = day(1) + timedelta(hours=hour, seconds=2)
        send(sqlite_store, stream, f"time,y\n{now + timedelta(hours=offset):%F %R},{hour}\n", now)
    assert load(sqlite_store, stream).frame[TARGET].to_list()[:3] == [0, 1, 2]
    with pytest.raises(InputError, match=r"line 2: .* lies in the future"):
        send(sqlite_store, stream, f"time,y\n{now + timedelta(hours=15):%F %R},9\n", now)


def test_a_pushed_target_from_the_future_is_refused(sqlite_store, make_stream):
    stream = make_stream(known="x")
    send(sqlite_store, stream, csv(days(1, 400)), day(401))
    with pytest.raises(InputError, match=r"line 3: a value for 2025-08-23 .* lies in the future"):
        send(sqlite_store, stream, csv({401: 1, 601: 2}), day(402))
    send(sqlite_store, stream, csv({601: 2}, "time,x"), day(402))
    assert seen(sqlite_store, stream) == days(1, 400)


def test_a_row_from_the_future_is_set_aside_until_its_time(sqlite_store, make_stream, export):
    stream = make_stream("a.csv", gaps="zero")
    notes = export(stream, days(1, 400) | {420: 7}, 401).notes
    assert "line 402: a value for 2025-02-23 00:00:00 lies in the future" in notes[0]
    export(stream, None, 402)
    assert seen(sqlite_store, stream) == days(1, 400)
    export(stream, None, 421)
    assert seen(sqlite_store, stream)[420] == 7


def test_zeros_filled_in_ahead_do_not_end_today(sqlite_store, make_stream, export):
    stream = make_stream("a.csv")
    export(stream, days(1, 9) | {10: 3} | dict.fromkeys(range(11, 32), 0), 10.6)
    assert seen(sqlite_store, stream) == days(1, 9)


def test_a_stored_target_from_the_future_can_be_withdrawn(sqlite_store, make_stream, export):
    stream, values = make_stream("a.csv", gaps="zero"), days(1, 30) | {200: 7}
    export(stream, values, 201)
    *_, since = export(stream, None, 31).notes[0].partition("robustcast retract --since ")
    retract(sqlite_store, stream, day(31), since=since)
    export(stream, values | {31: 310}, 32)
    assert seen(sqlite_store, stream) == days(1, 31)
    with sqlite_store.read() as connection:
        view = take_view(connection, stream)
    assert view.grid.time(view.origin) == day(32)


def test_a_fast_clock_does_not_outlive_its_correction(store, make_stream, tmp_path):
    stream = make_stream("a.csv")

    def export(values, when):
        (tmp_path / "a.csv").write_text(csv(values))
        ingest(store, stream, day(when), clock=day(when)).raise_failure()

    export(days(1, 10), 11.2)
    export(days(1, 10) | {4: 41, 11: 3}, 41.3)
    export(days(1, 10) | {4: 41, 11: 3}, 11.4)
    assert describe(store, stream).pulled_at < day(11.41).replace(tzinfo=UTC)
    assert seen(store, stream) == days(1, 10) | {4: 41}
    export(days(1, 10) | {4: 42, 11: 3}, 12.2)
    assert [seen(store, stream, day(when))[4] for when in (11.2, 11.4, 12.2)] == [40, 41, 42]
    assert seen(store, stream, day(12.3)) == days(1, 10) | {4: 42, 11: 3}


def test_a_slow_clock_changes_and_loses_nothing(sqlite_store, make_stream, export):
    stream = make_stream("a.csv")
    export(stream, days(1, 40), 41)
    export(stream, days(1, 40) | {4: 41}, 41.5)
    export(stream, days(1, 41) | {4: 41}, 12)
    export(stream, None, 42)
    assert seen(sqlite_store, stream) == days(1, 41) | {4: 41}
    assert seen(sqlite_store, stream, day(41.4))[4] == 40


@pytest.mark.parametrize(
    ("ahead", "options", "origin"),
    [([0], [], 0), ([0], ["--final"], 1), ([200], ["--gaps", "zero"], 0), (range(9), [], 9)],
    ids=["running", "final", "mistyped", "simulated"],
)
def test_a_forecast_of_a_file_starts_from_the_present(
    tmp_path, monkeypatch, ahead, options, origin
):
    from robustcast_services.cli.files import forecast

    class Stopped(datetime):
        @classmethod
        def now(cls, tz=None):
            return day(50.4).astimezone()

    monkeypatch.setattr(forecast, "datetime", Stopped)
    (tmp_path / "a.csv").write_text(csv(days(1, 49) | {50 + n: 3 + n for n in ahead}))
    command = ["forecast", str(tmp_path / "a.csv"), "--time", "time", "--target", "y", "--json"]
    done = CliRunner().invoke(app, [*command, "--horizon", "1", *options])
    assert json.loads(done.stdout)["forecast"][0]["time"].startswith(f"{day(50 + origin):%F}")


@pytest.mark.parametrize(
    ("step", "written", "left_out"),
    [(1, 49.5, True), (1, 50.1, False), (1 / 24, 49 + 4.25 / 24, True), (1 / 24, 49.05, False)],
    ids=["stale", "whole", "running in New York", "just ended"],
)
def test_a_file_is_judged_by_when_it_was_written(tmp_path, step, written, left_out):
    lines = (f"{day(49 - n * step):%F %R},{n}\n" for n in range(30))
    (tmp_path / "a.csv").write_text("time,y\n" + "".join(lines))
    set_written(tmp_path / "a.csv", day(written))
    table = read_table(tmp_path / "a.csv", Columns("time", "y"), now=day(60).replace(tzinfo=UTC))
    assert table.frame[TARGET].count() == 30 - left_out


def test_a_value_that_waited_in_an_older_store_is_kept(sqlite_store, make_stream, export):
    stream = make_stream("a.csv", timezone="UTC")
    export(stream, days(1, 10), 10.4)
    with sqlite_store.write() as connection:
        # As release 0.2.0 had it.
        rows = pl.read_parquet(connection.scalar(select(schema.provisional.c.parquet)))
        rows = rows.rename({"__written__": "__changed__"}).drop("__doubted__")
        parquet = segments.to_parquet(rows.with_columns(__expected__=pl.lit(None, pl.Int64)))
        connection.execute(update(schema.provisional).values(parquet=parquet))
        connection.exec_driver_sql("ALTER TABLE observation_provisional DROP COLUMN outcomes")
        connection.exec_driver_sql("ALTER TABLE observation_streams DROP COLUMN unchecked_until")
        with Operations.context(MigrationContext.configure(connection)):
            runpy.run_path(str(next(MIGRATIONS.glob("*_reports.py"))))["upgrade"]()
    state = describe(sqlite_store, stream)
    assert state.unchecked_until == state.last_period
    export(stream, None, 11.1)
    assert seen(sqlite_store, stream) == days(1, 9)
    export(stream, days(11, 11), 11.4)
    assert seen(sqlite_store, stream) == days(1, 10)
    assert describe(sqlite_store, stream).unchecked_until is None
