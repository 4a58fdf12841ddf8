"""Files that are half written at the first pull, or go missing later."""

import os
import time

import pytest
from typer.testing import CliRunner

from robustcast.tables.table import TARGET
from robustcast_services.cli.app import app
from robustcast_services.config import load_config
from robustcast_services.cycle import Cycle
from robustcast_services.ingestor.ingest import ingest
from robustcast_services.ingestor.pull import SourceError
from robustcast_services.store import observations
from robustcast_services.store.database import Store
from tests.services.ingest.helpers import csv, day, days, load, pull, seen


@pytest.mark.parametrize("by_series", [True, False])
@pytest.mark.parametrize("cut", [0, 2, 9], ids=["at a line", "in a number", "in a date"])
def test_a_first_load_that_is_half_written_makes_no_zeros(
    sqlite_store, make_stream, tmp_path, by_series, cut
):
    stream, path = make_stream("a.csv", series="id", gaps="zero"), tmp_path / "a.csv"
    lines = sorted(f"{day(n):%F},{shop},1000\n" for shop in "abc" for n in range(1, 31))
    lines.sort(key=lambda line: by_series and line[11])
    half = "time,id,y\n" + "".join(lines[: -10 if by_series else -1])
    path.write_text(half[: len(half) - cut])
    if cut:
        # Only a file that ends with a whole line is believed in the end.
        os.utime(path, (time.time() - 3600,) * 2)
    with pytest.raises(SourceError, match="looks half written"):
        pull(sqlite_store, stream, day(31))
    assert load(sqlite_store, stream) is None
    path.write_text("time,id,y\n" + "".join(lines))
    pull(sqlite_store, stream, day(31))
    assert load(sqlite_store, stream).frame[TARGET].to_list() == [1000] * 90


def test_a_last_series_that_has_really_ended_is_read_later(sqlite_store, make_stream, tmp_path):
    stream, path = make_stream("a.csv", series="id", gaps="zero"), tmp_path / "a.csv"
    ends = {"a": 21, "b": 11}
    rows = (f"{day(n):%F},{shop},5\n" for shop, end in ends.items() for n in range(1, end))
    path.write_text("time,id,y\n" + "".join(rows))
    os.utime(path, (time.time() - 601,) * 2)
    pull(sqlite_store, stream, day(21))
    assert load(sqlite_store, stream).frame[TARGET].to_list() == [5] * 30 + [0] * 10


@pytest.mark.parametrize(("ending", "last"), [("1", 19), ("1000", 20), ("1000\nSource: us", 20)])
def test_a_first_load_does_not_store_half_of_a_number(
    sqlite_store, make_stream, tmp_path, ending, last
):
    stream, whole = make_stream("a.csv"), dict.fromkeys(range(1, 21), 1000)
    (tmp_path / "a.csv").write_text(csv(whole | {20: ending}).rstrip())
    assert ("cut off" in str(pull(sqlite_store, stream, day(21)).notes)) == (last == 19)
    assert seen(sqlite_store, stream) == dict.fromkeys(range(1, last + 1), 1000)


def test_a_file_that_goes_missing_is_named_for_a_week(sqlite_store, make_stream, tmp_path):
    stream = make_stream({"path": "*.csv", "series_pattern": "([a-z]+)"})
    for name in ("north-2024-01-09", "south", "west"):
        (tmp_path / f"{name}.csv").write_text(csv(days(1, 9)))
    pull(sqlite_store, stream, day(10))
    (tmp_path / "north-2024-01-09.csv").rename(tmp_path / "north-2024-01-10.csv")
    for name in ("south", "west"):
        (tmp_path / f"{name}.csv").unlink()

    def named(when):
        notes = " ".join(pull(sqlite_store, stream, day(when)).notes)
        return [name for name in ("north-", "south.csv", "west.csv") if name in notes]

    assert named(11) == named(12) == ["south.csv", "west.csv"]
    (tmp_path / "west.csv").write_text(csv(days(1, 9)))
    assert [named(13), named(19)] == [["south.csv"], []]


def test_the_last_file_left_keeps_its_series(sqlite_store, make_stream, tmp_path):
    stream = make_stream("*.csv")
    for name in ("north", "south"):
        (tmp_path / f"{name}.csv").write_text(csv(days(1, 9)))
    pull(sqlite_store, stream, day(10))
    (tmp_path / "south.csv").unlink()
    (tmp_path / "north.csv").write_text(csv(days(1, 10)))
    assert "south.csv went missing" in pull(sqlite_store, stream, day(11)).notes[0]
    assert seen(sqlite_store, stream, series="north") == days(1, 10)


def test_status_repeats_what_the_last_pull_noted(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("north", "south"):
        (tmp_path / f"{name}.csv").write_text(csv(days(1, 9)))
    assert CliRunner().invoke(app, ["init", "*.csv"]).exit_code == 0
    config = load_config()
    with Store(config.store) as store:
        for is_missing in (False, True):
            Cycle(store, config, config.streams["y"]).run(["ingest"])
            status = " ".join(CliRunner().invoke(app, ["status"]).stdout.split())
            assert ("went missing" in status) == is_missing
            (tmp_path / "south.csv").unlink(missing_ok=True)


def test_a_later_file_may_end_in_a_short_number(sqlite_store, make_stream, tmp_path):
    stream, later = make_stream("*.csv"), tmp_path / "2024-02.csv"
    (tmp_path / "2024-01.csv").write_text(csv(days(1, 31)))
    pull(sqlite_store, stream, day(32))
    later.write_text(csv(days(32, 59) | {60: 7}).rstrip())
    for age, last in ((0, 59), (601, 60)):
        os.utime(later, (time.time() - age,) * 2)
        pull(sqlite_store, stream, day(61))
        assert max(seen(sqlite_store, stream)) == last


@pytest.mark.parametrize("paths", [["*.csv"], ["north.csv", "south.csv"]])
@pytest.mark.parametrize("repeats", ["refuse", "sum"])
@pytest.mark.slow(keep=2)
def test_a_missing_file_gives_no_zeros_until_it_is_back(
    store, make_stream, tmp_path, paths, repeats
):
    stream = make_stream(*paths, series="id", gaps="zero", repeats=repeats)

    def export(shop, numbers):
        (tmp_path / f"{shop}.csv").write_text(csv(dict.fromkeys(numbers, f"{shop},5"), "time,id,y"))

    fives = dict.fromkeys(range(1, 21), 5)
    export("north", fives)
    export("south", fives)
    pull(store, stream, day(22))
    (tmp_path / "north.csv").unlink()
    export("south", range(1, 24))
    assert "unknown for 'north'" in str(ingest(store, stream, day(25)).notes)
    export("south", range(1, 40))
    ingest(store, stream, day(41))
    assert seen(store, stream, series="north") == fives
    with store.read() as connection:
        mark = observations.mark(connection, stream.name)

    export("north", [*fives, 39])
    pull(store, stream, day(42))
    assert seen(store, stream, series="north") == fives | dict.fromkeys(range(21, 39), 0) | {39: 5}
    with store.read() as connection:
        changed = observations.earliest_change(connection, stream.name, mark)
    assert changed == load(store, stream).grid.period_of(day(21))


def test_dated_files_that_are_cleared_away_leave_the_zeros(sqlite_store, make_stream, tmp_path):
    stream = make_stream("*.csv", series="id", gaps="zero")
    old, new = tmp_path / "sales-2024-01-10.csv", tmp_path / "sales-2024-01-20.csv"
    old.write_text(csv({1: "rare,1"} | dict.fromkeys(range(2, 11), "daily,5"), "time,id,y"))
    pull(sqlite_store, stream, day(12))
    old.unlink()
    new.write_text(csv(dict.fromkeys(range(11, 21), "daily,5"), "time,id,y"))
    pull(sqlite_store, stream, day(22))
    assert seen(sqlite_store, stream, series="rare") == {1: 1} | dict.fromkeys(range(2, 21), 0)
