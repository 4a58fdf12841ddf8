"""The two clocks, and what the trainer is told about changes."""

import random
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import polars as pl
import pytest
from polars.testing import assert_frame_equal
from sqlalchemy import func, select

from robustcast._utils.errors import InputError
from robustcast.tables.read import read_table
from robustcast.tables.table import KNOWN_AT, SERIES, TARGET, TIME
from robustcast_services.ingestor.ingest import collect, push
from robustcast_services.ingestor.pushed import MAX_PUSH_BYTES
from robustcast_services.store import observations
from robustcast_services.store.observations import schema as observations_schema
from robustcast_services.store.observations import segments as observations_segments
from tests.services.ingest.helpers import csv, day, days, describe, load, pull, seen, send

WEATHER = ["temp", "atemp", "hum", "windspeed", "weathersit", "workingday", "holiday"]


def test_history_is_known_on_time_whenever_it_was_loaded(store, make_stream, shared):
    path = shared / "data/bike/hour.csv"
    stream = make_stream(str(path), time=["dteday", "hr"], target="cnt", known=WEATHER)
    whole = read_table(path, stream.columns)
    assert pull(store, stream, "2012-09-01").rows == 17_379
    assert pull(store, stream, "2012-09-01").rows == 0
    assert_frame_equal(load(store, stream).frame, whole.frame)
    for when in (datetime(2012, 9, 1), datetime(2012, 12, 1, 7, 30), datetime(2011, 6, 1)):
        frame = load(store, stream, as_of=when).frame
        assert frame.drop_nulls(TARGET)[TIME].max() == when.replace(minute=0) - timedelta(hours=1)
        assert frame["temp"].count() == 17_379
        assert_frame_equal(frame, whole.as_of(when).frame)


def test_publication_delays_hold_values_back(sqlite_store, make_stream, tmp_path):
    (tmp_path / "a.csv").write_text(csv({n: f"{n},{n}" for n in range(1, 21)}, "time,y,x"))
    stream = make_stream("a.csv", past="x", model={"delays": {"x": 3, "y": 1}})
    pull(sqlite_store, stream, day(30))
    assert max(seen(sqlite_store, stream, day(10))) == 8
    assert max(seen(sqlite_store, stream, day(10), "x")) == 6


@pytest.mark.parametrize("corrected_on", [11, 12])
def test_a_correction_leaves_the_earlier_view(store, make_stream, tmp_path, corrected_on):
    stream, path = make_stream("a.csv"), tmp_path / "a.csv"
    path.write_text(csv(days(1, 10)))
    pull(store, stream, day(11))
    path.write_text(csv(days(1, 11) | {4: 41}))
    result = pull(store, stream, day(corrected_on))
    assert (result.rows, result.revised) == (2, 1)
    assert seen(store, stream, day(11)) == days(1, 10)
    assert seen(store, stream, day(12)) == seen(store, stream) == days(1, 11) | {4: 41}
    with store.read() as connection:
        history = observations.revisions(connection, stream)
    assert history.frame.filter(pl.col(TIME) == day(4))[TARGET].to_list() == [40, 41]
    assert history.frame[KNOWN_AT].count() == 1


def test_late_values_are_known_from_their_pull(sqlite_store, make_stream, tmp_path):
    stream, path = make_stream("a.csv"), tmp_path / "a.csv"
    early = {n: value for n, value in days(1, 10).items() if n != 5}
    path.write_text(csv(early))
    pull(sqlite_store, stream, day(11))
    pull(sqlite_store, stream, day(13))
    path.write_text(csv(days(-3, 15)))
    pull(sqlite_store, stream, day(16))
    # Day 5 was a hole and days 11 and 12 were overdue. Nobody had looked for the rest.
    assert set(seen(sqlite_store, stream, day(15))) == {*range(-3, 15)} - {5, 11, 12}
    assert seen(sqlite_store, stream, day(16)) == days(-3, 15)


def test_each_weather_forecast_is_known_from_its_pull(sqlite_store, make_stream, tmp_path):
    stream, path = make_stream("a.csv", known="x"), tmp_path / "a.csv"
    history = {n: f"{n},1" for n in range(1, 10)}
    for today, ahead in ((10, {}), (11, {12: ",5"}), (12, {12: ",6"})):
        path.write_text(csv(history | ahead, "time,y,x"))
        pull(sqlite_store, stream, day(today))
    forecasts = [seen(sqlite_store, stream, day(today), "x").get(12) for today in (10, 11, 12)]
    assert forecasts == [None, 5, 6]


def test_a_file_does_not_undo_a_pushed_correction(store, make_stream, tmp_path):
    stream, path = make_stream("a.csv"), tmp_path / "a.csv"
    path.write_text(csv(days(1, 10)))
    pull(store, stream, day(11))
    assert send(store, stream, csv({3: 33}), day(12)).revised == 1
    path.write_text(csv(dict(reversed(days(1, 12).items()))))
    pull(store, stream, day(13))
    assert seen(store, stream) == days(1, 12) | {3: 33}
    assert seen(store, stream, day(11))[3] == 30


def test_the_earliest_change_says_how_far_to_go_back(store, make_stream, tmp_path):
    stream, path = make_stream("a.csv"), tmp_path / "a.csv"
    path.write_text(csv(days(1, 10)))
    pull(store, stream, day(11))
    grid = describe(store, stream).grid

    def mark(as_of):
        with store.read() as connection:
            return observations.mark(connection, "s", as_of)

    def change(since, as_of):
        with store.read() as connection:
            period = observations.earliest_change(connection, "s", since, as_of)
        return period and (grid.time(period) - day(0)).days

    before = mark(day(11))
    assert change(observations.Mark(), None) == 1
    assert change(before, day(20)) is None
    assert change(before, day(6)) == 6
    path.write_text(csv(days(1, 12) | {4: 41}))
    pull(store, stream, day(15))
    assert (change(before, day(14)), change(before, day(15))) == (11, 4)
    assert change(mark(day(14)), day(15)) == change(mark(None), day(14)) == 4
    assert change(mark(day(15)), None) is None


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.slow(keep=1)
def test_any_order_of_updates_equals_one_load(sqlite_store, make_stream, monkeypatch, seed):
    """Against a dictionary, and across many segments and merges."""
    monkeypatch.setattr(observations_segments, "_MAX_ROWS", 32)
    monkeypatch.setattr(observations_segments, "_MERGE_AFTER", 3)
    rng = random.Random(seed)
    stream = make_stream(series="id", past="x", frequency="daily")
    truth, views, marks = {}, [], []
    for step in range(25):
        keys = {
            (rng.choice(["007", "NA", "b"]), rng.randint(1, 30)) for _ in range(rng.randint(1, 20))
        }
        rows = {key: (rng.randint(0, 2), rng.choice([None, 1, 2])) for key in sorted(keys)}
        lines = [f"{day(n):%F},{s},{y},{x or ''}" for (s, n), (y, x) in rows.items()]
        body = "\n".join(["time,id,y,x", *rng.sample(lines, len(lines))])
        send(sqlite_store, stream, body, day(40 + step))
        assert send(sqlite_store, stream, body, day(40 + step)).rows == 0
        old = dict(truth)
        truth |= {key: (y, x or truth.get(key, (0, None))[1]) for key, (y, x) in rows.items()}
        with sqlite_store.read() as connection:
            table = observations.load(connection, stream)
            if marks:
                period = observations.earliest_change(connection, "s", marks[-1])
                changed = [key[1] for key in truth if truth[key] != old.get(key)]
                assert period == (table.grid.period_of(day(min(changed))) if changed else None)
            marks.append(observations.mark(connection, "s"))
        assert table.frame.rows() == [(s, day(n), *truth[s, n]) for s, n in sorted(truth)]
        views.append(table.frame)
    for step, view in enumerate(views):
        then = load(sqlite_store, stream, as_of=day(40 + step) + timedelta(hours=1)).frame
        assert_frame_equal(then.join(view, [SERIES, TIME], "semi")[:, :3], view[:, :3])
    since = table.grid.period_of(day(12))
    window = load(sqlite_store, stream, since=since, until=since + 5).frame
    assert_frame_equal(window, views[-1].filter(pl.col(TIME).is_between(day(12), day(16))))


def test_vintages_may_arrive_in_any_order(sqlite_store, make_stream):
    vintages = {20: 5, 30: 6, 40: 5}
    for order in ([20, 30, 40], [20, 40, 30], [40, 30, 20]):
        stream = make_stream(name=str(order), known_at="published", frequency="daily")
        for published in order:
            body = csv({1: f"{vintages[published]},{day(published):%F}"}, "time,y,published")
            send(sqlite_store, stream, body, day(50))
        views = [seen(sqlite_store, stream, day(n)) for n in (19, 25, 35, 45)]
        assert views == [{}, {1: 5}, {1: 6}, {1: 5}]


def test_small_segments_are_merged(store, make_stream):
    stream = make_stream(frequency="daily")
    for number in range(1, 41):
        send(store, stream, csv(days(number, number)), day(number + 1))
    with store.read() as connection:
        count = connection.scalar(select(func.count()).select_from(observations_schema.segments))
    assert count < 16
    assert seen(store, stream) == days(1, 40)


def test_pushes_at_once_lose_nothing(store, make_stream):
    stream = make_stream(series="id", frequency="daily")
    bodies = [csv({1: f"s{n},{n}"}, "time,id,y") for n in range(8)]
    with ThreadPoolExecutor(4) as threads:
        results = list(threads.map(lambda body: send(store, stream, body, day(2)), bodies * 2))
    assert sum(result.rows for result in results) == 8
    assert load(store, stream).frame.select(SERIES, TARGET).rows() == [
        (f"s{n}", n) for n in range(8)
    ]


def test_a_push_takes_json_csv_or_parquet(sqlite_store, make_stream, tmp_path):
    stream = make_stream({"kind": "push", "rename": {"sold": "y"}}, frequency="daily")
    frames = [pl.DataFrame({"time": [f"{day(n):%F}"], "sold": [n * 10]}) for n in range(1, 5)]
    frames[3].write_parquet(tmp_path / "a.parquet")
    bodies = {
        "application/json": frames[0].write_json().encode(),
        "application/x-ndjson": frames[1].write_ndjson().encode(),
        "text/csv; charset=utf-8": frames[2].write_csv().encode(),
        "application/vnd.apache.parquet": (tmp_path / "a.parquet").read_bytes(),
    }
    for content_type, body in bodies.items():
        assert push(sqlite_store, stream, body, content_type, datetime.now(UTC)).rows == 1
    assert seen(sqlite_store, stream) == days(1, 4)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("", "empty"),
        ("time,y\n2024-01-21,5\n2024-01-22,many\n", "line 3"),
        ("time,sales\n2024-01-21,5\n", "no value of 'y'"),
        ("time,y\n2042-01-21,5\n", "Correct the year"),
        ("time,y\n2024-01-21,5\n2024-01-21,6\n", "different values"),
        ("time,y,x\n2024-01-21,5,broken\n", "has held numbers"),
    ],
)
def test_a_bad_push_stores_nothing(sqlite_store, make_stream, body, message):
    stream = make_stream(known="x")
    send(sqlite_store, stream, csv(dict.fromkeys(range(1, 21), "1,1"), "time,y,x"), day(21))
    before = describe(sqlite_store, stream)
    with pytest.raises(InputError, match=message):
        send(sqlite_store, stream, body, day(22))
    assert describe(sqlite_store, stream) == before


def test_a_push_past_the_limit_is_refused_unread(sqlite_store, make_stream):
    with pytest.raises(InputError, match="64 MiB"):
        push(sqlite_store, make_stream(), bytes(MAX_PUSH_BYTES + 1), "text/csv", day(1))


def test_a_feed_may_resume_after_a_long_silence(sqlite_store, make_stream):
    stream = make_stream()
    send(sqlite_store, stream, csv(days(1, 20)), day(21))
    assert send(sqlite_store, stream, csv(days(900, 900)), day(901)).rows == 1


def test_a_push_may_hold_new_rows_and_an_old_correction(sqlite_store, make_stream):
    stream = make_stream()
    send(sqlite_store, stream, csv(days(1, 700)), day(701))
    assert send(sqlite_store, stream, csv(days(701, 720) | {2: 1}), day(721)).revised == 1


def test_zeros_for_gaps_never_overwrite(sqlite_store, make_stream, tmp_path):
    (tmp_path / "a.csv").write_text(csv({1: 1, 2: 2, 3: 3, 5: "", 7: 7, 8: 8}))
    stream = make_stream("a.csv", gaps="zero", frequency="daily")
    pull(sqlite_store, stream, day(9))
    expected = read_table(tmp_path / "a.csv", stream.columns).frame.drop_nulls()
    assert_frame_equal(load(sqlite_store, stream).frame, expected)
    assert_frame_equal(collect(stream).frame, expected)
    send(sqlite_store, stream, csv({1: 9, 10: 9}), day(11))
    assert seen(sqlite_store, stream) == {1: 9, 2: 2, 3: 3, 4: 0, 6: 0, 7: 7, 8: 8, 9: 0, 10: 9}
    assert seen(sqlite_store, stream, day(5)) == {1: 1, 2: 2, 3: 3, 4: 0}


def test_the_repeated_hour_stays_two_instants(store, make_stream):
    stream = make_stream(timezone="Europe/Berlin")
    times = ["01:00+02:00", "02:00+02:00", "02:00+01:00", "03:00+01:00"]
    body = "time,y\n" + "".join(f"2025-10-26T{time},{n}\n" for n, time in enumerate(times))
    send(store, stream, body, datetime(2025, 10, 27, tzinfo=UTC))
    assert load(store, stream).frame[TIME].dt.hour().to_list() == [1, 2, 2, 3]
    between = datetime(2025, 10, 26, 1, tzinfo=UTC)
    assert load(store, stream, as_of=between).frame[TARGET].to_list() == [0, 1]


def test_settings_may_be_corrected_after_a_load(sqlite_store, make_stream, tmp_path):
    rows = {n: f"{-999 if n == 2 else n},{n % 2}" for n in range(1, 10)}
    (tmp_path / "a.csv").write_text(csv(rows, "time,y,x"))
    pull(sqlite_store, make_stream("a.csv"), day(10))
    pull(sqlite_store, make_stream("a.csv", known="x"), day(11))
    stream = make_stream("a.csv", known="x", categorical="x", missing="-999", frequency="daily")
    assert pull(sqlite_store, stream, day(12)).rows == 0
    assert seen(sqlite_store, stream, day(4)) == {1: 1, 3: 3}
    assert seen(sqlite_store, stream, day(4), "x")[3] == "1"
    with pytest.raises(InputError, match="stored with target = 'y'"):
        pull(sqlite_store, make_stream("a.csv", target="x"), day(13))
