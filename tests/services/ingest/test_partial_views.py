"""A part of a period's rows never replaces the whole, and a file is never read by halves."""

import os
import time
from datetime import UTC, datetime, timedelta
from statistics import mean

import pytest

from robustcast._utils.errors import InputError
from robustcast.tables.table import TARGET
from robustcast_services.ingestor.files import reader, writing
from robustcast_services.ingestor.ingest import ingest
from robustcast_services.ingestor.pull import SourceError
from robustcast_services.ingestor.retract import retract, undo
from robustcast_services.store.observations import events as stored_events
from robustcast_services.store.observations import schema
from tests.services.ingest.helpers import csv, day, days, load, pull, seen, send

RULES = {"sum": sum, "mean": mean, "min": min, "max": max, "count": len}
every_rule = pytest.mark.parametrize("rule", RULES)


def events(first, last, minute=0):
    """Four a day, whose least and greatest come first."""
    amounts = {1: 1, 7: 90, 13: 20, 23: 30}
    return [
        (day(n) + timedelta(hours=hour, minutes=minute), amount + n + minute)
        for n in range(first, last + 1)
        for hour, amount in amounts.items()
    ]


def text(rows):
    return "time,y\n" + "".join(f"{when:%F %R},{amount}\n" for when, amount in rows)


def totals(rows, rule):
    by_day = {}
    for when, amount in rows:
        by_day.setdefault((when - day(0)).days, []).append(amount)
    return pytest.approx({number: RULES[rule](amounts) for number, amounts in by_day.items()})


@pytest.fixture
def gathered(make_stream):
    def gathered(rule, path="*.csv", **columns):
        return make_stream(
            {"path": path, "series": "y"}, frequency="daily", repeats=rule, **columns
        )

    return gathered


@every_rule
@pytest.mark.parametrize("dated", [False, True])
def test_a_rolling_export_keeps_whole_periods(sqlite_store, gathered, tmp_path, rule, dated):
    stream, rows = gathered(rule), events(1, 12)
    for last in (10, 11, 12):
        if last == 12:
            rows[-10] = (rows[-10][0], 55)
        for old in tmp_path.glob("*.csv"):
            old.unlink()
        start = 0 if last == 10 else 4 * (last - 10) + 2
        (tmp_path / f"{last if dated else 'a'}.csv").write_text(text(rows[start : 4 * last]))
        pull(sqlite_store, stream, day(last + 1))
    assert seen(sqlite_store, stream) == totals(rows, rule)


@every_rule
def test_an_archived_file_still_counts(sqlite_store, gathered, tmp_path, rule):
    stream, tills = gathered(rule), {name: events(1, 9, n) for n, name in enumerate("abc")}
    for name, rows in tills.items():
        (tmp_path / f"{name}.csv").write_text(text(rows))
    pull(sqlite_store, stream, day(10))
    (tmp_path / "c.csv").unlink()
    tills["a"] += events(10, 10)
    del tills["a"][13]
    (tmp_path / "a.csv").write_text(text(tills["a"]))
    pull(sqlite_store, stream, day(11))
    assert seen(sqlite_store, stream) == totals([r for rows in tills.values() for r in rows], rule)


@every_rule
def test_a_late_event_adds_to_its_period_once(store, gathered, tmp_path, rule):
    stream, rows, late = gathered(rule), events(1, 9), [(day(4) + timedelta(hours=15), 10)]
    (tmp_path / "a.csv").write_text(text(rows))
    pull(store, stream, day(10))
    send(store, stream, text(late), day(11))
    # A retry, and then the whole day again.
    assert send(store, stream, text(late), day(11)).rows == 0
    assert send(store, stream, text(events(4, 4) + late), day(11)).rows == 0
    assert seen(store, stream) == totals(rows + late, rule)
    assert seen(store, stream, day(10)) == totals(rows, rule)
    # The export catches up with it, and then drops it.
    for exported in (rows + late, rows):
        (tmp_path / "a.csv").write_text(text(exported))
        pull(store, stream, day(12))
        assert seen(store, stream) == totals(exported, rule)


def test_files_of_new_events_alone_add_up(sqlite_store, gathered, tmp_path, monkeypatch):
    monkeypatch.setattr(stored_events, "_MAX_ROWS", 16)
    monkeypatch.setattr(stored_events, "_SMALL_ROWS", 6)
    stream, rows, late = gathered("sum"), events(1, 20), (day(3) + timedelta(hours=2), 1000)
    for part in (rows[:30], rows[30:53], [late, *rows[53:]]):
        (tmp_path / "new.csv").write_text(text(part))
        pull(sqlite_store, stream, day(21))
    assert seen(sqlite_store, stream) == totals([late, *rows], "sum")


def test_events_of_the_running_period_add_up_from_file_and_push(sqlite_store, gathered, tmp_path):
    stream, rows = gathered("sum", timezone="UTC"), events(1, 2)
    (tmp_path / "a.csv").write_text(text(rows[:6]))
    ingest(sqlite_store, stream, day(2.4), clock=day(2.4))
    send(sqlite_store, stream, text(rows[6:]), day(2.99))
    assert load(sqlite_store, stream).frame[TARGET].to_list() == [145]
    send(sqlite_store, stream, text(events(3, 3)[:1]), day(3.1))
    assert load(sqlite_store, stream).frame[TARGET].to_list() == [145, 149]


def test_a_pushed_plan_replaces_the_last(sqlite_store, gathered):
    stream = gathered("sum", known="x")
    for body in ({1: "5,1"}, {3: ",2"}, {3: ",4"}):
        send(sqlite_store, stream, csv(body, "time,y,x"), day(2))
    assert seen(sqlite_store, stream, column="x") == {1: 1, 3: 4}


@every_rule
def test_values_from_before_events_were_kept_stay_whole(sqlite_store, gathered, tmp_path, rule):
    stream, rows, late = gathered(rule), events(1, 9), [(day(1) + timedelta(hours=15), 10)]
    (tmp_path / "a.csv").write_text(text(rows))
    pull(sqlite_store, stream, day(10))
    with sqlite_store.write() as connection:
        connection.execute(schema.events.delete())
    (tmp_path / "a.csv").write_text(text(rows[6:] + events(10, 10)))
    pull(sqlite_store, stream, day(11))
    result = send(sqlite_store, stream, text(late), day(11))
    # A mean does not say how many rows it was of.
    assert ("Kept the stored value" in "".join(result.notes)) == (rule == "mean")
    assert seen(sqlite_store, stream) == totals(events(1, 10) + late * (rule != "mean"), rule)


def test_retracted_events_give_way_to_those_pushed_again(sqlite_store, gathered):
    stream, rows = gathered("sum"), events(1, 3)
    send(sqlite_store, stream, text(rows), day(4))
    made = retract(sqlite_store, stream, day(5), since="2024-01-02", until="2024-01-02")
    rows[5] = (rows[5][0], 9)
    send(sqlite_store, stream, text(rows[4:8]), day(6))
    undo(sqlite_store, stream, made.id, day(7))
    rows.append((day(2), 100))
    send(sqlite_store, stream, text(rows[-1:]), day(8))
    assert seen(sqlite_store, stream) == totals(rows, "sum")


@pytest.mark.parametrize("start", [0, 2], ids=["as before", "rolled on"])
def test_half_of_an_export_by_till_is_not_read(sqlite_store, gathered, tmp_path, start):
    stream, path = gathered("sum"), tmp_path / "a.csv"
    old, new = ([row for n in range(3) for row in events(1, last, n)] for last in (9, 10))
    path.write_text(text(old))
    pull(sqlite_store, stream, day(10))
    path.write_text(text(new[start:40]))
    # However long ago its writer died.
    for age in (0, 86_400):
        os.utime(path, (time.time() - age,) * 2)
        result = ingest(sqlite_store, stream, day(11))
        assert "looks half written" in str([*result.notes, *result.failures.values()])
    assert seen(sqlite_store, stream) == totals(old, "sum")
    path.write_text(text(new))
    pull(sqlite_store, stream, day(11))
    assert seen(sqlite_store, stream) == totals(new, "sum")


def test_rows_that_are_gone_for_good_are_let_go_by_a_retraction(sqlite_store, gathered, tmp_path):
    stream, path, rows = gathered("sum"), tmp_path / "a.csv", events(1, 9)
    path.write_text(text(sorted(rows + events(3, 4) + events(6, 6))))
    pull(sqlite_store, stream, day(10))
    path.write_text(text(rows))
    with pytest.raises(
        SourceError, match=r"lacks 12 rows that it had, from 2024-01-03 .* to 2024-01-06"
    ):
        pull(sqlite_store, stream, day(11))
    retract(sqlite_store, stream, day(11), since="2024-01-03", until="2024-01-06")
    pull(sqlite_store, stream, day(12))
    assert seen(sqlite_store, stream) == totals(rows, "sum")


def test_half_of_an_export_by_series_makes_no_zeros(sqlite_store, make_stream, tmp_path):
    stream, path = make_stream("a.csv", series="id", gaps="zero"), tmp_path / "a.csv"

    def export(last, shops):
        lines = (f"{day(n):%F},{shop},5\n" for shop in shops for n in range(1, last + 1))
        path.write_text("time,id,y\n" + "".join(lines))

    export(20, "abc")
    pull(sqlite_store, stream, day(21))
    export(21, "a")
    assert "looks half written" in pull(sqlite_store, stream, day(22)).notes[0]
    assert load(sqlite_store, stream).frame[TARGET].to_list() == [5] * 60


def test_a_writer_is_waited_for(sqlite_store, gathered, tmp_path, monkeypatch):
    """Even at the first pull, when there is nothing to compare with."""
    stream, path, rows = gathered("sum"), tmp_path / "a.csv", events(1, 9) + events(1, 9, 1)
    rest = iter([text(rows[:50]), text(rows)])
    monkeypatch.setattr(writing, "QUIET_SECONDS", 60)
    monkeypatch.setattr(writing, "PATIENCE_SECONDS", 600)
    monkeypatch.setattr(writing, "sleep", lambda _: path.write_text(next(rest, text(rows))))
    path.write_text(text(rows[:30]))
    pull(sqlite_store, stream, day(10))
    assert seen(sqlite_store, stream) == totals(rows, "sum")


def test_a_file_that_changes_while_it_is_read_is_not_stored(
    sqlite_store, make_stream, tmp_path, monkeypatch
):
    stream, path, read = make_stream("a.csv"), tmp_path / "a.csv", reader.read_raws
    path.write_text(csv(days(1, 20)))

    def interrupted(*arguments):
        path.write_text(csv(days(1, 20))[:-2])
        return read(*arguments)

    monkeypatch.setattr(reader, "read_raws", interrupted)
    with pytest.raises(SourceError, match="is being written"):
        pull(sqlite_store, stream, day(21))
    assert load(sqlite_store, stream) is None


def test_a_line_that_is_being_appended_waits(sqlite_store, make_stream, tmp_path):
    stream, path = make_stream("a.csv"), tmp_path / "a.csv"
    for content, last in (
        (csv(days(1, 20)), 20),
        (csv(days(1, 22))[:-2], 21),
        (csv(days(1, 22)), 22),
    ):
        path.write_text(content)
        os.utime(path, (time.time() + 1.5,) * 2)
        pull(sqlite_store, stream, day(23))
        assert seen(sqlite_store, stream) == days(1, last)


@pytest.mark.parametrize("rule", ["refuse", "sum"])
def test_an_edited_path_undoes_no_pushed_correction(sqlite_store, make_stream, tmp_path, rule):
    totals_pushed = {"kind": "push", "columns": {"repeats": "refuse"}}
    (tmp_path / "a.csv").write_text(csv(days(1, 10)))
    first = make_stream("a.csv", totals_pushed, repeats=rule)
    pull(sqlite_store, first, day(11))
    send(sqlite_store, first, csv({3: 33}), day(12))
    (tmp_path / "a.csv").rename(tmp_path / "b.csv")
    stream = make_stream("b*.csv", {**totals_pushed}, repeats=rule)
    assert pull(sqlite_store, stream, day(13)).rows == 0
    (tmp_path / "b.csv").write_text(csv(days(1, 11) | {5: 51}))
    pull(sqlite_store, stream, day(14))
    assert seen(sqlite_store, stream) == days(1, 11) | {3: 33, 5: 51}


HOURS = ["00:00", "01:00", "02:00", "02:00", "03:00"]


def autumn(rows):
    return "time,y\n" + "".join(f"2025-10-26 {clock},{value}\n" for clock, value in rows)


def ended(hours):
    """Just after so many hours of that day in Berlin."""
    return datetime(2025, 10, 25, 22, 0, 5, tzinfo=UTC) + timedelta(hours=hours)


@pytest.mark.parametrize("values", [[0, 1, 2, 3, 4], [0, 0, 0, 0, 0]])
def test_local_hours_pushed_through_the_clock_change(sqlite_store, make_stream, values):
    stream = make_stream(timezone="Europe/Berlin", frequency="hourly")
    for number, row in enumerate(zip(HOURS, values, strict=True), 1):
        assert send(sqlite_store, stream, autumn([row]), ended(number)).rows == 1
        assert send(sqlite_store, stream, autumn([row]), ended(number)).rows == 0
    assert load(sqlite_store, stream).frame[TARGET].to_list() == values
    with pytest.raises(InputError, match=r"came twice.*offset"):
        send(sqlite_store, stream, autumn([("02:00", 9)]), ended(9))


@pytest.mark.parametrize("window", [9, 2, 1])
def test_a_file_goes_on_through_the_clock_change(sqlite_store, make_stream, tmp_path, window):
    stream = make_stream("a.csv", timezone="Europe/Berlin", frequency="hourly")
    rows = list(zip(HOURS, range(5), strict=True))
    for number in range(1, 6):
        (tmp_path / "a.csv").write_text(autumn(rows[:number][-window:]))
        assert pull(sqlite_store, stream, ended(number)).revised == 0
    assert load(sqlite_store, stream).frame[TARGET].to_list() == [0, 1, 2, 3, 4]


def test_a_column_is_numbers_again_once_it_is_not_categorical(sqlite_store, make_stream, tmp_path):
    rows = {1: '1,"1,5",sun', 2: "2,07,3", 3: "3,2,rain"}
    (tmp_path / "a.csv").write_text(csv(rows, "time,y,x,sky"))
    labelled = make_stream("a.csv", known=["x", "sky"], categorical=["x", "sky"])
    pull(sqlite_store, labelled, day(4))
    stream = make_stream("a.csv", known=["x", "sky"])
    assert pull(sqlite_store, stream, day(5)).rows == 0
    send(sqlite_store, stream, csv({4: "4,8.25,4"}, "time,y,x,sky"), day(6))
    assert seen(sqlite_store, stream, column="x") == {1: 1.5, 2: 7, 3: 2, 4: 8.25}
    assert seen(sqlite_store, stream, column="sky") == {1: "sun", 2: "3", 3: "rain", 4: "4"}
    assert seen(sqlite_store, labelled, column="x")[2] == "07"
