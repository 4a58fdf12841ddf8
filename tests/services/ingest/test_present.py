"""Periods that have not ended, targets from the future, and clocks that are wrong."""

import json
from datetime import UTC, datetime, timedelta

import pytest
from typer.testing import CliRunner

from robustcast._utils.errors import InputError
from robustcast.tables.table import TARGET
from robustcast_services.cli.app import app
from robustcast_services.ingestor.ingest import collect, ingest
from robustcast_services.ingestor.retract import retract
from robustcast_services.trainer.view import take_view
from tests.services.ingest.helpers import csv, day, days, describe, load, seen, send


@pytest.fixture
def export(sqlite_store, tmp_path):
    """Write the file, unless given None, and pull it when the real time is the day `when`."""

    def export(stream, values, when, header="time,y"):
        if values is not None:
            (tmp_path / "a.csv").write_text(csv(values, header))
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
    export(stream, None, 11.01)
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
        # Only the first shows that this source gives running totals.
        assert seen(sqlite_store, stream) == (days(1, today - 1) | ({10: 3} if today == 10 else {}))


def test_a_total_that_has_come_to_rest_counts_at_midnight(sqlite_store, make_stream, export):
    stream = make_stream("a.csv", timezone="UTC")
    for total, when in ((80, 10.78), (100, 10.8), (None, 11.01)):
        export(stream, total and days(1, 9) | {10: total}, when)
    assert load(sqlite_store, stream).frame[TARGET].to_list() == list(days(1, 10).values())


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
