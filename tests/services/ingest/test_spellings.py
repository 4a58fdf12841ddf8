"""Rare spellings are merged as one load would merge them, in whatever order they arrive."""

import random

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from robustcast.tables.read import read_table
from robustcast.tables.table import SERIES
from robustcast_services.ingestor.files import parts
from robustcast_services.ingestor.ingest import collect
from robustcast_services.store import observations
from tests.services.ingest.helpers import csv, day, load, pull, seen, send

HEADER = "time,city,y,sky"
NOW = day(100)


def lines(city, first, last, sky="Clear", level=0):
    cells = {n: f"{city},{level + n},{sky}" for n in range(first, last + 1)}
    return csv(cells, HEADER).splitlines(keepends=True)[1:]


def text(rows):
    return f"{HEADER}\n{''.join(rows)}"


def names(store, stream):
    with store.read() as connection:
        return sorted(observations.list_series(connection, stream.name)[SERIES])


@pytest.fixture
def stream(make_stream):
    return make_stream("*.csv", series="city", past="sky", frequency="daily")


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.slow(keep=3)
def test_any_order_of_files_and_pushes_equals_one_load(
    sqlite_store, make_stream, tmp_path, monkeypatch, seed
):
    draw = random.Random(seed)
    monkeypatch.setattr(parts, "PART_BYTES", draw.choice([300, 1 << 20]))
    gaps = draw.choice(["missing", "zero"])
    stream = make_stream("*.csv", series="city", past="sky", frequency="daily", gaps=gaps)
    batches = [
        lines("London", 1, 8),
        lines("London", 11, 30),
        lines("london", 9, 9),
        lines("LONDON.", 31, 31, "clear"),
        # Two codes that differ only in case, and overlap in just one batch.
        lines("aB", 1, 12, "Rain") + lines("Ab", 14, 14, "rain", 50),
        lines("aB", 13, 20),
    ]
    draw.shuffle(batches)
    rows = []
    for number, batch in enumerate(batches):
        rows += batch
        if number and draw.random() < 0.3:
            send(sqlite_store, stream, text(batch), NOW)
        else:
            (tmp_path / f"{number}.csv").write_text(text(batch))
            pull(sqlite_store, stream, NOW)
            assert_frame_equal(
                collect(stream).frame, read_table(tmp_path / "*.csv", stream.columns).frame
            )
        at_once = read_table(text(rows).encode(), stream.columns).frame
        assert_frame_equal(load(sqlite_store, stream).frame, at_once)
    assert names(sqlite_store, stream) == ["Ab", "London", "aB"]
    assert set(at_once["sky"].drop_nulls()) == {"Clear", "Rain"}


def test_a_spelling_that_is_put_right_leaves_no_series_behind(store, stream, tmp_path):
    (tmp_path / "1.csv").write_text(text(lines("London", 1, 8)))
    pull(store, stream, day(9))
    notes = []
    for city, level in (("london", 0), ("London", 0), ("London", 100)):
        (tmp_path / "2.csv").write_text(text(lines(city, 9, 9, level=level)))
        notes += pull(store, stream, day(10)).notes
        assert names(store, stream) == ["London"]
        assert seen(store, stream)[9] == 9 + level
    assert sum("read 'london' as 'London'" in note for note in notes) == 1


def test_history_counts_as_changed_only_when_a_stored_spelling_is_read_anew(store, stream):
    def first_changed(rows):
        with store.read() as connection:
            mark = observations.mark(connection, stream.name)
        send(store, stream, text(rows), NOW)
        with store.read() as connection:
            period = observations.earliest_change(connection, stream.name, mark)
        return load(store, stream).grid.time(period)

    send(store, stream, text(lines("london", 1, 2)), NOW)
    assert first_changed(lines("London", 3, 20)) == day(1)
    assert first_changed(lines("LONDON", 21, 21)) == day(21)
    assert first_changed(lines("London", 22, 22)) == day(22)


def test_events_are_added_up_under_the_usual_spelling(sqlite_store, make_stream, tmp_path):
    stream = make_stream("*.csv", series="city", frequency="daily", repeats="sum")
    events = [f"{day(n):%F} 12:00,London,1," for n in range(1, 9)]
    (tmp_path / "1.csv").write_text("\n".join([HEADER, *events, ""]))
    pull(sqlite_store, stream, NOW)
    (tmp_path / "2.csv").write_text(text([f"{day(4):%F} 13:00,london,5,\n"]))
    pull(sqlite_store, stream, NOW)
    assert seen(sqlite_store, stream)[4] == 6
    assert load(sqlite_store, stream).frame.filter(pl.col(SERIES) != "London").is_empty()


def test_a_late_row_is_late_under_a_rare_spelling(sqlite_store, stream):
    send(sqlite_store, stream, text(lines("London", 1, 4) + lines("London", 6, 9)), day(10))
    send(sqlite_store, stream, text(lines("london", 5, 5)), day(12))
    assert 5 not in seen(sqlite_store, stream, as_of=day(11))
    assert seen(sqlite_store, stream, as_of=day(12))[5] == 5
