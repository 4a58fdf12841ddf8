"""Stamped events in the store: corrections, bare dates, and what earlier releases left behind."""

import sqlite3
from contextlib import closing
from dataclasses import replace
from datetime import timedelta

import pytest
from sqlalchemy import update

from robustcast.tables.table import KNOWN_AT
from robustcast_services.ingestor.retract import retract
from robustcast_services.store import observations
from robustcast_services.store.observations import schema
from tests.services.ingest.helpers import day, pull, seen, send


def text(rows):
    return "time,y,at\n" + "".join(f"{time:%F %R},{y},{at:%F %R}\n" for time, y, at in rows)


def orders(first, last, *, clock=True, late=True):
    """Ten a day of 1 to 10, loaded the next night. The order of 5 may be a night later."""
    return [
        (day(n) + clock * timedelta(hours=2.6 * k), k + 1, day(n + 1 + (late and k == 4)))
        for n in range(first, last + 1)
        for k in range(10)
    ]


def whole(first, last):
    return dict.fromkeys(range(first, last + 1), 55)


@pytest.fixture
def stamped(make_stream):
    def stamped(*sources, repeats="sum", **columns):
        return make_stream(*sources, frequency="daily", repeats=repeats, known_at="at", **columns)

    return stamped


@pytest.mark.parametrize("clock", [True, False], ids=["times", "dates"])
@pytest.mark.parametrize("dated", [True, False], ids=["dated files", "one file"])
def test_an_export_corrects_and_cancels_from_its_stamp_on(
    sqlite_store, stamped, tmp_path, clock, dated
):
    stream, rows = stamped("*.csv"), orders(1, 12, clock=clock)
    for last in (9, 10, 11, 12):
        if last == 11:
            rows[72] = (rows[72][0], 13, None)
            del rows[83]
        export = [(time, y, day(last + 1)) for time, y, _ in rows if time < day(last + 1)]
        name = f"orders{f'-2024-01-{last:02}' * dated}.csv"
        (tmp_path / name).write_text(text(export[-55 * (last > 9) :]))
        pull(sqlite_store, stream, day(last + 1))
    assert seen(sqlite_store, stream) == whole(1, 12) | {8: 65, 9: 51}
    assert seen(sqlite_store, stream, day(11.5)) == whole(1, 10)


@pytest.mark.parametrize("way", ["files", "one file", "push"])
def test_equal_orders_of_one_date_are_told_apart_by_their_stamps(
    sqlite_store, stamped, tmp_path, way
):
    stream, rows = stamped(*["*.csv"] * (way != "push"), repeats="count"), orders(1, 4, clock=False)
    for night in range(2, 7):
        loaded = text(row for row in rows if row[2] == day(night))
        if way == "push":
            send(sqlite_store, stream, loaded, day(night))
            assert send(sqlite_store, stream, loaded, day(night)).rows == 0
        else:
            (tmp_path / f"2024-01-{night if way == 'files' else 1:02}.csv").write_text(loaded)
            pull(sqlite_store, stream, day(night))
    assert seen(sqlite_store, stream) == dict.fromkeys(range(1, 5), 10)
    assert seen(sqlite_store, stream, day(4)) == {1: 10, 2: 10, 3: 9}


def pull_then_pull_a_late_order(store, stream, tmp_path):
    with closing(sqlite3.connect(tmp_path / "a.db", isolation_level=None)) as database:
        database.execute("CREATE TABLE orders (time, y, at)")
        for rows in (orders(1, 20), [(day(3.5), 100, day(22))]):
            lines = [line.split(",") for line in text(rows).splitlines()[1:]]
            database.executemany("INSERT INTO orders VALUES (?, ?, ?)", lines)
            pull(store, stream, day(22))


def test_a_query_for_what_was_loaded_lately_deletes_nothing(sqlite_store, stamped, tmp_path):
    query = "SELECT * FROM orders WHERE at >= :since"
    stream = stamped({"kind": "sql", "url": "sqlite:///a.db", "query": query, "lookback": 2})
    pull_then_pull_a_late_order(sqlite_store, stream, tmp_path)
    assert seen(sqlite_store, stream) == whole(1, 20) | {3: 155}


def test_nor_does_it_where_the_stream_reads_no_stamps(sqlite_store, make_stream, tmp_path):
    query = "SELECT time, y FROM orders WHERE at >= :since"
    source = {"kind": "sql", "url": "sqlite:///a.db", "query": query, "lookback": 2}
    stream = make_stream(source, frequency="daily", repeats="sum")
    pull_then_pull_a_late_order(sqlite_store, stream, tmp_path)
    assert seen(sqlite_store, stream) == whole(1, 20)
    pull(sqlite_store, stream, day(30))
    assert seen(sqlite_store, stream) == whole(1, 20) | {3: 155}


@pytest.mark.parametrize("first", ["export", "push"])
def test_an_export_that_begins_among_equal_orders_loses_none(
    sqlite_store, make_stream, tmp_path, first
):
    stream = make_stream("a.csv", frequency="daily", repeats="sum")
    lines = [f"{day(n):%F},5\n" for n in range(1, 12) for _ in range(6)]
    if first == "push":
        send(sqlite_store, stream, "".join(["time,y\n", *lines[:60]]), day(11))
    for some in [lines[:60]] * (first == "export") + [lines[28:]]:
        (tmp_path / "a.csv").write_text("".join(["time,y\n", *some]))
        pull(sqlite_store, stream, day(12))
    assert seen(sqlite_store, stream) == dict.fromkeys(range(1, 12), 30)


def test_a_cancelled_or_unstamped_event_counts_from_its_pull(sqlite_store, stamped, tmp_path):
    stream, rows = stamped("a.csv"), orders(1, 9)
    for export, when in ((rows, 11), (rows[:24] + rows[25:], 12)):
        (tmp_path / "a.csv").write_text(text(export))
        pull(sqlite_store, stream, day(when))
    send(sqlite_store, stream, "time,y\n2024-01-04 12:01,7\n", day(13))
    views = [seen(sqlite_store, stream, when) for when in (day(11.5), day(12.5), None)]
    assert views == [whole(1, 9) | changes for changes in ({}, {3: 50}, {3: 50, 4: 62})]


def test_a_pushed_reading_can_replace_the_last(sqlite_store, stamped):
    stream, rows = stamped(later_rows="replace"), orders(1, 2, late=False)
    send(sqlite_store, stream, text(rows), day(3))
    send(sqlite_store, stream, text([(rows[3][0], 14, day(4))]), day(4))
    assert [seen(sqlite_store, stream, day(n))[1] for n in (3, 4)] == [55, 65]


def as_released(store, stream, tmp_path):
    """Store what 0.2.0 did: each stamp's own total, and no events."""
    totals = {}
    for time, y, at in orders(1, 12):
        totals[time.date(), at] = totals.get((time.date(), at), 0) + y
    (tmp_path / "a.csv").write_text(text((time, y, at) for (time, at), y in totals.items()))
    plain = replace(stream.columns, repeats="refuse")
    pull(store, stream.model_copy(update={"columns": plain}), day(14))
    with store.write() as connection:
        connection.execute(
            update(schema.streams).values(unchecked_until=schema.streams.c.last_period)
        )
    assert set(seen(store, stream).values()) == {5}


def test_fragments_are_mended_where_the_source_has_the_events(store, stamped, tmp_path):
    stream = stamped("a.csv")
    as_released(store, stream, tmp_path)
    (tmp_path / "a.csv").write_text(text(orders(1, 12)))
    assert pull(store, stream, day(15)).notes == []
    assert seen(store, stream) == whole(1, 12)
    assert seen(store, stream, day(6)) == whole(1, 4) | {5: 50}
    with store.read() as connection:
        assert observations.revisions(connection, stream).frame[KNOWN_AT].count() == 24


def test_fragments_with_no_events_are_named_until_they_are_withdrawn(
    sqlite_store, stamped, tmp_path
):
    stream = stamped("a.csv")
    as_released(sqlite_store, stream, tmp_path)
    (tmp_path / "a.csv").write_text(text(orders(1, 12)[43:]))
    for _ in range(2):
        *_, note = pull(sqlite_store, stream, day(15)).notes
        assert note.startswith("From 2024-01-01T00:00:00 to 2024-01-05T00:00:00, 5 periods")
    *_, since, _, until = note.split()
    retract(sqlite_store, stream, day(16), since=since, until=until)
    assert pull(sqlite_store, stream, day(17)).notes == []
    assert seen(sqlite_store, stream) == whole(6, 12)


def test_a_value_from_before_events_were_kept_is_corrected_downward(
    sqlite_store, make_stream, tmp_path
):
    stream, rows = make_stream("a.csv", frequency="daily", repeats="sum"), orders(1, 9)
    (tmp_path / "a.csv").write_text(text(rows))
    pull(sqlite_store, stream, day(11))
    with sqlite_store.write() as connection:
        connection.execute(schema.events.delete())
    (tmp_path / "a.csv").write_text(text(rows[:41] + rows[49:]))
    pull(sqlite_store, stream, day(12))
    assert seen(sqlite_store, stream) == whole(1, 9) | {5: 11}


def test_late_orders_in_an_export_by_load_time_erase_no_older_ones(
    sqlite_store, make_stream, tmp_path
):
    stream = make_stream("a.csv", frequency="daily", repeats="sum")
    prompt = [day(n + hour / 24) for n in range(1, 41) for hour in range(1, 24, 2)]
    for times, when in ((prompt[:240], 22), ([day(8.5), day(9.5), *prompt[112:]], 42)):
        lines = [f"{time:%F %T},5\n" for time in times]
        (tmp_path / "a.csv").write_text("".join(["time,y\n", *lines]))
        pull(sqlite_store, stream, day(when))
    assert seen(sqlite_store, stream) == dict.fromkeys(range(1, 41), 60) | {8: 65, 9: 65}


def test_stamps_show_that_a_bare_date_was_exported_before_its_end(sqlite_store, stamped, tmp_path):
    stream, loads = stamped("a.csv"), [day(1 + hour / 24) for hour in range(24 * 9 + 10)]
    (tmp_path / "a.csv").write_text(text([(at.replace(hour=0), 5, at) for at in loads]))
    pull(sqlite_store, stream, day(20))
    assert seen(sqlite_store, stream) == dict.fromkeys(range(1, 10), 120)
