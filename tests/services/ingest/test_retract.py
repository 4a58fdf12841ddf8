"""Withdrawn values: listed, reversible, and unseen by an earlier `--as-of`."""

import json
from datetime import UTC, datetime

import polars as pl
import pytest
import tomlkit
from typer.testing import CliRunner

from robustcast._utils.errors import InputError
from robustcast.tables.table import TARGET
from robustcast_services.cli.app import app
from robustcast_services.ingestor.ingest import preview
from robustcast_services.ingestor.retract import list_retractions, retract, undo
from robustcast_services.store import observations
from robustcast_services.store.observations.changes import changed_cells
from robustcast_services.store.observations.revised import list_revised
from robustcast_services.trainer.view import take_view
from tests.services.ingest.helpers import csv, day, days, describe, load, pull, seen, send


def span(first, last):
    return {"since": f"{day(first):%F}", "until": f"{day(last):%F}"}


def shops(values, names="ab"):
    lines = (f"{day(n):%F},{name},{y},1,2\n" for name in names for n, y in values.items())
    return "time,id,y,p,k\n" + "".join(lines)


@pytest.fixture
def stream(make_stream):
    return make_stream(series="id", past="p", known="k")


def origin(store, stream, as_of=None):
    with store.read() as connection:
        view = take_view(connection, stream, as_of)
    return view and (view.grid.time(view.end) - day(0)).days


def test_a_retraction_is_a_revision(store, stream):
    send(store, stream, shops(days(1, 10)), day(11))
    with store.read() as connection:
        before = observations.mark(connection, "s", day(11))
    made = retract(store, stream, day(12), series=["a"], **span(4, 5))
    assert (made.id, made.values, made.columns) == (1, 4, ["y", "p"])
    kept = days(1, 3) | days(6, 10)
    assert seen(store, stream, series="a") == kept
    assert len(seen(store, stream, column="k", series="a")) == len(seen(store, stream, series="b"))
    grid = describe(store, stream).grid
    gone = [("a", grid.period_of(day(n)), True) for n in (4, 5)]
    with store.read() as connection:
        assert observations.earliest_change(connection, "s", before) == gone[0][1]
        assert observations.earliest_change(connection, "s", before, day(11.5)) is None
        assert changed_cells(connection, stream, before).rows() == gone
    assert undo(store, stream, made.id, day(13)) == undo(store, stream, made.id, day(14))
    views = [seen(store, stream, when, series="a") for when in (day(11.9), day(12), day(13), None)]
    assert views == [days(1, 10), kept, days(1, 10), days(1, 10)]
    with store.read() as connection:
        assert changed_cells(connection, stream, before).is_empty()
        assert list_retractions(connection, stream)[0].undone_at == day(13).replace(tzinfo=UTC)
        listed = list_revised(connection, stream, None, None, 99, late=False).values
    of_day_4 = [(v["old"], v["new"]) for v in listed if (v["time"], v["column"]) == (day(4), "y")]
    assert of_day_4 == [(None, 40), (40, None)]


def test_the_origin_goes_back(sqlite_store, stream):
    send(sqlite_store, stream, shops(days(1, 10)), day(11))
    retract(sqlite_store, stream, day(12), since="2024-01-08")
    assert [origin(sqlite_store, stream, when) for when in (None, day(11), day(12))] == [8, 11, 8]
    retract(sqlite_store, stream, day(13), series=["a", "b"])
    assert describe(sqlite_store, stream) is origin(sqlite_store, stream) is None
    assert origin(sqlite_store, stream, day(12)) == 8
    undo(sqlite_store, stream, 2, day(14))
    assert origin(sqlite_store, stream) == 8


def test_only_a_new_value_or_a_push_brings_one_back(sqlite_store, make_stream, tmp_path):
    stream, path = make_stream("a.csv"), tmp_path / "a.csv"
    path.write_text(csv(days(1, 10)))
    pull(sqlite_store, stream, day(11))
    retract(sqlite_store, stream, day(12), **span(3, 5))
    path.write_text(csv(days(1, 11) | {3: 33}))
    pull(sqlite_store, stream, day(13))
    send(sqlite_store, stream, csv({4: 40}), day(14))
    assert seen(sqlite_store, stream) == days(1, 4) | {3: 33} | days(6, 11)
    assert 4 not in seen(sqlite_store, stream, day(13.5))
    url = sqlite_store.url.render_as_string()
    assert preview(url, stream, day(15)).latest().frame.equals(load(sqlite_store, stream).frame)
    undo(sqlite_store, stream, 1, day(15))
    assert seen(sqlite_store, stream) == days(1, 11) | {3: 33}


def test_a_withdrawn_period_is_no_zero(sqlite_store, make_stream):
    stream = make_stream(gaps="zero", frequency="daily")
    send(sqlite_store, stream, csv({1: 1, 2: 2, 6: 6}), day(7))
    assert retract(sqlite_store, stream, day(8), **span(2, 4)).values == 3
    assert seen(sqlite_store, stream) == {1: 1, 5: 0, 6: 6}
    retract(sqlite_store, stream, day(9), **span(6, 6))
    assert seen(sqlite_store, stream) == {1: 1}
    assert seen(sqlite_store, stream, day(8.5)) == {1: 1, 5: 0, 6: 6}


def test_a_provisional_value_can_be_withdrawn(sqlite_store, stream):
    send(sqlite_store, stream, shops(days(1, 10)), day(10.3))
    retract(sqlite_store, stream, day(10.4), series=["a"], columns=["Y"], **span(10, 10))
    send(sqlite_store, stream, shops(days(11, 11)), day(11.3))
    assert [max(seen(sqlite_store, stream, series=name)) for name in "ab"] == [9, 10]


def test_changed_cells_are_the_new_and_the_revised(sqlite_store, stream):
    send(sqlite_store, stream, shops(days(1, 10)), day(11))
    with sqlite_store.read() as connection:
        before = observations.mark(connection, "s")
    send(sqlite_store, stream, shops({2: 1, 3: 30, 11: 5}, "b"), day(12))
    grid = describe(sqlite_store, stream).grid
    with sqlite_store.read() as connection:
        cells = changed_cells(connection, stream, before).rows()
        assert changed_cells(connection, stream, observations.Mark()).height == 21
    assert cells == [("b", grid.period_of(day(n)), False) for n in (2, 11)]


@pytest.mark.parametrize(
    ("wanted", "message"),
    [
        ({}, "Say what to withdraw"),
        ({"series": ["c"]}, "no series 'c'. It has 'a' and 'b'"),
        ({"series": ["a"], "columns": ["z"]}, "no column 'z'"),
        (span(5, 4), "Swap them"),
        (span(40, 50), "No stored value"),
    ],
)
def test_a_bad_retraction_changes_nothing(sqlite_store, stream, wanted, message):
    send(sqlite_store, stream, shops(days(1, 10)), day(11))
    before = describe(sqlite_store, stream)
    with pytest.raises(InputError, match=message):
        retract(sqlite_store, stream, day(12), **wanted)
    assert describe(sqlite_store, stream) == before


def test_the_command(sqlite_store, make_stream, tmp_path, monkeypatch):
    settings = {"horizon": 1, "columns": {"time": "time", "target": "y"}}
    (tmp_path / "robustcast.toml").write_text(tomlkit.dumps({"streams": {"s": settings}}))
    monkeypatch.chdir(tmp_path)
    send(sqlite_store, make_stream(), csv(days(1, 10)), datetime.now(UTC))

    def run(line):
        done = CliRunner().invoke(app, line.split())
        assert done.exit_code == 0, done.output
        return done.stdout

    assert "Withdrew 2 values" in run("retract --since 2024-01-09")
    assert load(sqlite_store, make_stream()).frame[TARGET].count() == 8
    assert run("revisions").count("withdrawn") == 2
    assert "2024-01-09" in run("retract --list")
    assert run("retract --undo 1").startswith("Undid retraction 1")
    assert "was already undone" in " ".join(run("retract --undo 1").split())
    assert json.loads(run("retract --undo 1 --json"))["undone_at"]
    assert seen(sqlite_store, make_stream()) == days(1, 10)


@pytest.mark.parametrize(
    ("step", "until", "last"),
    [
        ("1h", "2024-03-30", datetime(2024, 3, 30, 23)),
        ("1h", "2024-03-30 00:00", datetime(2024, 3, 30)),
        ("1d", "2024-03", datetime(2024, 3, 31)),
        ("weekdays", "2024-03", datetime(2024, 3, 29)),
    ],
)
def test_the_end_of_a_span_covers_all_that_it_names(sqlite_store, make_stream, step, until, last):
    span = datetime(2024, 3, 1), datetime(2024, 4, 5)
    times = pl.datetime_range(*span, step.replace("weekdays", "1d"), eager=True)
    times = times.filter(times.dt.weekday() < 6) if step == "weekdays" else times
    stream, now = make_stream(), datetime(2024, 5, 1, tzinfo=UTC)
    send(sqlite_store, stream, pl.DataFrame({"time": times, "y": 1}).write_csv(), now)
    made = retract(sqlite_store, stream, now, until=until)
    assert (made.until, made.values) == (last, (times <= last).sum())
