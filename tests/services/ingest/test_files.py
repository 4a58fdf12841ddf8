"""Files and patterns, read as they grow, shrink and are written anew."""

import gzip
import os
from datetime import datetime, timedelta

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from robustcast._utils.errors import InputError
from robustcast.tables.read import read_table
from robustcast.tables.table import SERIES, TARGET, TIME
from robustcast_services.ingestor.files import parts
from robustcast_services.ingestor.files import reader as file_reader
from robustcast_services.ingestor.ingest import collect, ingest
from robustcast_services.store.observations import segments as observations_segments
from tests.services.ingest.helpers import csv, day, days, describe, load, pull, seen, send

LATER = datetime(2100, 1, 1)


@pytest.fixture
def parsed(monkeypatch):
    """How many rows each reading was given."""
    counts, place = [], file_reader.place

    def counting(raws, *arguments, **options):
        counts.append(sum(raw.frame.height for raw in raws))
        return place(raws, *arguments, **options)

    monkeypatch.setattr(file_reader, "place", counting)
    return counts


def append(path, text):
    with path.open("a") as stream:
        stream.write(text)


def test_only_appended_lines_are_read(sqlite_store, make_stream, tmp_path, parsed):
    stream, path = make_stream("a.csv"), tmp_path / "a.csv"
    path.write_text("Sales by day\n\n" + csv(days(1, 20_000)))
    pull(sqlite_store, stream, LATER)
    pull(sqlite_store, stream, LATER)
    append(path, f"{day(20_001):%F},7\n")
    assert pull(sqlite_store, stream, LATER).rows == 1
    assert len(parsed) == 2
    assert parsed[1] < 2_000
    # A correction of the same length, far back, that comes together with a new line.
    path.write_text(path.read_text().replace(",50\n", ",51\n") + f"{day(20_002):%F},8\n")
    assert pull(sqlite_store, stream, LATER).rows == 2
    assert seen(sqlite_store, stream) == days(1, 20_000) | {5: 51, 20_001: 7, 20_002: 8}


def test_a_bad_appended_line_is_named_by_its_number(sqlite_store, make_stream, tmp_path):
    stream, path = make_stream("a.csv"), tmp_path / "a.csv"
    path.write_text(csv(days(1, 5_000)))
    pull(sqlite_store, stream, LATER)
    append(path, f"{day(5_001):%F},lots\n")
    with pytest.raises(InputError, match="line 5002"):
        pull(sqlite_store, stream, LATER)


def test_an_appended_line_may_be_late_but_not_contradict(sqlite_store, make_stream, tmp_path):
    stream, path = make_stream("a.csv"), tmp_path / "a.csv"
    path.write_text(csv(days(1, 3) | days(5, 5_000)))
    pull(sqlite_store, stream, LATER)
    append(path, f"{day(4):%F},40\n")
    pull(sqlite_store, stream, LATER)
    append(path, f"{day(2):%F},21\n{day(5_001):%F},7\n")
    with pytest.raises(InputError, match="lines 3 and 5002"):
        pull(sqlite_store, stream, LATER)
    assert seen(sqlite_store, stream) == days(1, 5_000)


def test_a_new_file_is_read_in_the_date_order_of_the_old(sqlite_store, make_stream, tmp_path):
    stream = make_stream("sales-*.csv")
    lines = [f"{day(n):%d/%m/%Y},{n * 10}\n" for n in range(1, 34)]
    (tmp_path / "sales-2024-01.csv").write_text("time,y\n" + "".join(lines[:31]))
    pull(sqlite_store, stream, LATER)
    (tmp_path / "sales-2024-02.csv").write_text("time,y\n" + "".join(lines[31:]))
    (tmp_path / "sales-2024-03.csv").touch()
    pull(sqlite_store, stream, LATER)
    assert seen(sqlite_store, stream) == days(1, 33)


@pytest.mark.parametrize("columns", [{}, {"series": "id"}, {"repeats": "sum"}])
@pytest.mark.parametrize(
    "nothing",
    [b"", b"\r\n", b"time,id,y\n", gzip.compress(b"")],
    ids=["no bytes", "line break", "header", "gzip"],
)
def test_an_empty_file_never_holds_up_the_others(
    sqlite_store, make_stream, tmp_path, nothing, columns
):
    stream = make_stream("*.csv", **columns)
    (tmp_path / "2000.csv").write_bytes(nothing)
    for year, numbers in ((2001, range(1, 9)), (2002, range(9, 12))):
        rows = {number: f"a,{number * 10}" for number in numbers}
        (tmp_path / f"{year}.csv").write_text(csv(rows, "time,id,y"))
        pull(sqlite_store, stream, LATER)
    assert seen(sqlite_store, stream) == days(1, 11)


@pytest.mark.parametrize("keep", [0, 7, 35, 47, 49])
def test_a_cut_off_export_changes_nothing(sqlite_store, make_stream, tmp_path, keep):
    stream, path = make_stream("a.csv"), tmp_path / "a.csv"
    text = csv(days(10, 30))
    path.write_text(text)
    pull(sqlite_store, stream, day(31))
    path.write_text(text[:keep])
    result = ingest(sqlite_store, stream, day(32))
    assert bool(result.failures) == (keep == 0)
    assert seen(sqlite_store, stream) == days(10, 30)


@pytest.mark.parametrize("end", ["\n", ""])
@pytest.mark.parametrize("target", ["y", "Umsätze"])
def test_exports_cut_off_again_and_again_change_nothing(
    sqlite_store, make_stream, tmp_path, target, end
):
    stream, path = make_stream("a.csv", target=target), tmp_path / "a.csv"
    text = csv(days(10, 30), f"time,{target}").rstrip()
    path.write_text(text + end)
    pull(sqlite_store, stream, day(31))
    for number in (15, 25, 12):
        path.write_text(text[: text.index(f",{number}0") + 3])
        assert "looks cut off" in pull(sqlite_store, stream, day(32)).notes[0]
        assert seen(sqlite_store, stream) == days(10, 30)
    path.write_text(text[:-1] + end)
    assert pull(sqlite_store, stream, day(33)).revised == 1
    assert seen(sqlite_store, stream)[30] == 30


def test_a_shorter_export_with_no_last_line_break_may_be_whole(sqlite_store, make_stream, tmp_path):
    stream, path = make_stream("a.csv"), tmp_path / "a.csv"
    for values, end in ((days(1, 30), "\n"), (days(20, 31), ""), (days(28, 32), "")):
        path.write_text(csv(values).rstrip() + end)
        assert pull(sqlite_store, stream, day(33)).notes == []
    assert seen(sqlite_store, stream) == days(1, 32)


def test_a_cut_off_export_of_events_lowers_no_total(sqlite_store, make_stream, tmp_path):
    stream, path = make_stream("a.csv", repeats="sum", frequency="daily"), tmp_path / "a.csv"
    text = csv(days(1, 9)) + csv(dict.fromkeys(range(1, 10), 11)).partition("\n")[2]
    path.write_text(text)
    pull(sqlite_store, stream, day(10))
    path.write_text(text[:-30])
    with pytest.raises(InputError, match="looks cut off"):
        pull(sqlite_store, stream, day(11))
    assert seen(sqlite_store, stream) == {n: n * 10 + 11 for n in range(1, 10)}


@pytest.mark.parametrize("misspelt", [{"known": "wnid"}, {"known": "wind", "target": "sould"}])
def test_a_misspelt_column_of_several_sources_stores_nothing(
    sqlite_store, make_stream, tmp_path, misspelt
):
    (tmp_path / "sales.csv").write_text(csv(days(1, 10)))
    (tmp_path / "weather.csv").write_text(csv(days(1, 12), "time,wind"))
    stream = make_stream("sales.csv", "weather.csv", **misspelt)
    with pytest.raises(InputError, match=r"No source has a value of '(wnid|sould)'\."):
        pull(sqlite_store, stream, day(11))
    assert describe(sqlite_store, stream) is None


def test_a_sentinel_of_one_column_may_be_declared_late(sqlite_store, make_stream, tmp_path):
    (tmp_path / "a.csv").write_text(csv({1: "0,0,Nil", 2: "-1,5,sun", 3: "7,-1,0"}, "time,y,x,sky"))
    pull(sqlite_store, make_stream("a.csv", past=["x", "sky"]), day(4))
    stream = make_stream("a.csv", past=["x", "sky"], missing=["x=0", "Y=-1", "nil"])
    pull(sqlite_store, stream, day(5))
    rows = load(sqlite_store, stream).frame.select(TARGET, "x", "sky").rows()
    assert rows == [(0, None, None), (None, 5, "sun"), (7, -1, "0")]
    assert_frame_equal(load(sqlite_store, stream).frame, collect(stream).frame)


def test_a_sentinel_goes_by_the_streams_name_for_its_column(make_stream, tmp_path):
    (tmp_path / "a.csv").write_text(csv({1: "1,0", 2: "2,5"}, "time,y,Kelvin"))
    stream = make_stream({"path": "a.csv", "rename": {"Kelvin": "x"}}, past="x", missing=["x=0"])
    assert collect(stream).frame["x"].to_list() == [None, 5]


def test_a_stream_in_a_legacy_encoding_takes_unicode_pushes(sqlite_store, make_stream, tmp_path):
    stream, path = make_stream("a.csv", series="город", encoding="cp1251"), tmp_path / "a.csv"
    for last in (3, 4):
        rows = {number: f"Казань,{number * 10}" for number in range(1, last + 1)}
        path.write_text(csv(rows, "time,город,y"), "cp1251")
        pull(sqlite_store, stream, day(5))
    send(sqlite_store, stream, csv({5: "Казань,50"}, "time,город,y"), day(6))
    assert seen(sqlite_store, stream, series="Казань") == days(1, 5)


def test_a_failed_source_does_not_stop_the_others(store, make_stream, tmp_path):
    (tmp_path / "weather.csv.gz").write_bytes(
        gzip.compress(csv(days(1, 12), "time,x").encode())[:40]
    )
    (tmp_path / "a.csv").write_text(csv(days(1, 10)))
    stream = make_stream("weather.csv.gz", "absent.csv", "a.csv", known="x")
    result = ingest(store, stream, day(11))
    assert set(result.failures) == {"weather.csv.gz", "absent.csv"}
    assert seen(store, stream) == days(1, 10)


@pytest.mark.parametrize(
    ("text", "message"),
    [("", "empty"), ("time,y\n", "no rows"), (csv(days(1, 9), "time,z"), "no column 'y'")],
)
def test_a_bad_first_file_leaves_the_store_empty(
    sqlite_store, make_stream, tmp_path, text, message
):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        pull(sqlite_store, make_stream("a.csv"), LATER)
    assert describe(sqlite_store, make_stream()) is None


def test_weather_with_no_series_serves_every_series(store, make_stream, tmp_path):
    lines = [f"{day(n):%F},{shop},{n}\n" for shop in ("007", "NA") for n in range(1, 11)]
    (tmp_path / "sales.csv").write_text("time,shop,y\n" + "".join(lines))
    (tmp_path / "weather.csv").write_text(csv(days(1, 12), "date,Celsius"))
    weather = {"path": "weather.csv", "columns": {"time": "date"}, "rename": {"Celsius": "x"}}
    stream = make_stream(weather, "sales.csv", series="shop", known="x")
    pull(store, stream, day(11))
    for shop in ("007", "NA"):
        assert seen(store, stream, day(6), "x", shop) == days(1, 12)
    assert_frame_equal(collect(stream).frame, load(store, stream).frame)
    with pytest.raises(InputError, match="name no series"):
        send(store, stream, csv({11: 1}), day(12))
    with pytest.raises(InputError, match="No source has a value of 'wind'"):
        pull(store, make_stream(weather, "sales.csv", series="shop", known=["x", "wind"]), day(12))


@pytest.mark.parametrize(
    ("source", "columns"),
    [({}, {}), ({}, {"series": "city"}), ({"series_pattern": r"(\w+)\."}, {})],
)
def test_series_keep_their_names_when_one_file_changes(
    sqlite_store, make_stream, tmp_path, source, columns
):
    stream = make_stream({"path": "*.csv", **source}, **columns)
    for city in ("north", "south"):
        (tmp_path / f"{city}.csv").write_text(csv(days(1, 10)))
    pull(sqlite_store, stream, day(11))
    append(tmp_path / "south.csv", f"{day(11):%F},1\n")
    assert pull(sqlite_store, stream, day(12)).rows == 1
    counts = load(sqlite_store, stream).frame[SERIES].value_counts()
    assert dict(counts.rows()) == {"north": 10, "south": 11}
    header = f"time,{columns.get('series', 'series')},y"
    send(sqlite_store, stream, csv({11: "north,2"}, header), day(12))
    assert seen(sqlite_store, stream, series="north")[11] == 2


def test_a_second_city_does_not_overwrite_the_first(sqlite_store, make_stream, tmp_path):
    stream = make_stream("*.csv")
    (tmp_path / "north.csv").write_text(csv(days(1, 10)))
    pull(sqlite_store, stream, day(11))
    (tmp_path / "south.csv").write_text(csv(dict.fromkeys(range(1, 11), 1)))
    with pytest.raises(InputError, match="stored as one series"):
        pull(sqlite_store, stream, day(12))


@pytest.mark.parametrize(("rule", "each"), [("sum", 2), ("count", 1)])
def test_appended_events_add_to_their_period(sqlite_store, make_stream, tmp_path, rule, each):
    stream = make_stream("a.csv", frequency="daily", repeats=rule)
    (tmp_path / "a.csv").write_text(csv(dict.fromkeys([1, 2, 3], 2)))
    pull(sqlite_store, stream, day(4))
    append(tmp_path / "a.csv", f"{day(2):%F},2\n")
    pull(sqlite_store, stream, day(5))
    assert seen(sqlite_store, stream) == {1: each, 2: 2 * each, 3: each}


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_a_large_file_is_read_in_parts(
    sqlite_store, make_stream, tmp_path, monkeypatch, parsed, suffix
):
    monkeypatch.setattr(parts, "PART_BYTES", 9_000)
    monkeypatch.setattr(parts, "PART_CELLS", 1_000)
    monkeypatch.setattr(parts, "_OVERLAP_BYTES", 300)
    monkeypatch.setattr(observations_segments, "_MAX_ROWS", 128)
    rows = [(f"{day(n):%F}", f"s{s}", n + s, "a,\nb") for s in range(3) for n in range(400)]
    frame = pl.DataFrame(rows, ["time", "id", "y", "note"], orient="row")
    path = tmp_path / f"a.{suffix}"
    write = getattr(pl.DataFrame, f"write_{suffix.replace('jsonl', 'ndjson')}")
    stream = make_stream(path.name, series="id")
    write(pl.concat([frame, frame.head(1).with_columns(pl.col("y") + 1)]), path)
    with pytest.raises(InputError, match="different values"):
        pull(sqlite_store, stream, LATER)
    assert describe(sqlite_store, stream) is None
    write(frame, path)
    assert pull(sqlite_store, stream, LATER).rows == 1200
    assert max(parsed) < 400
    assert_frame_equal(load(sqlite_store, stream).frame, read_table(path, stream.columns).frame)


def test_a_file_written_anew_is_compared_only_where_it_changed(
    sqlite_store, make_stream, tmp_path, monkeypatch
):
    monkeypatch.setattr(observations_segments, "_MAX_ROWS", 64)
    stream, compared, read = make_stream("a.parquet"), [], observations_segments.read

    def write(values):
        frame = pl.DataFrame({"time": map(day, values), "y": list(values.values())})
        frame.write_parquet(tmp_path / "a.parquet")

    write(days(1, 1_000))
    pull(sqlite_store, stream, LATER)
    monkeypatch.setattr(
        observations_segments, "read", lambda *a, **k: compared.append(a) or read(*a, **k)
    )
    for values in (days(1, 1_001) | {300: 1}, days(1, 1_001)):
        write(values)
        pull(sqlite_store, stream, LATER + timedelta(days=len(compared)))
        assert seen(sqlite_store, stream) == values
    # Three windows, and the two loads.
    assert len(compared) == 5


def test_of_a_large_parquet_file_only_the_changed_weeks_are_parsed(
    sqlite_store, make_stream, tmp_path, monkeypatch, parsed
):
    monkeypatch.setattr(parts, "DIGESTED_CELLS", 1)
    stream = make_stream("a.parquet", timezone="Pacific/Auckland")
    swapped = days(1, 1_001) | {300: 3010, 301: 3000}
    for step, values in enumerate((days(1, 1_000), days(1, 1_001), swapped)):
        frame = pl.DataFrame({"time": map(day, values), "y": list(values.values())})
        instants = pl.col("time").dt.replace_time_zone("Pacific/Auckland")
        frame.with_columns(instants.dt.convert_time_zone("UTC")).write_parquet(
            tmp_path / "a.parquet"
        )
        pull(sqlite_store, stream, LATER + timedelta(days=step))
        assert load(sqlite_store, stream).frame[TARGET].to_list() == list(values.values())
    assert max(parsed[1:]) < 40


def test_old_files_are_read_only_where_new_rows_could_repeat_them(
    sqlite_store, make_stream, tmp_path, parsed
):
    stream = make_stream("*.csv", series="id", known_at="published")

    def lines(shop, first, last, published):
        return "".join(f"{day(n):%F},{shop},{n},{day(published):%F}\n" for n in range(first, last))

    for shop in "abc":
        (tmp_path / f"{shop}.csv").write_text("time,id,y,published\n" + lines(shop, 1, 5000, 5000))
    pull(sqlite_store, stream, LATER)
    parsed.clear()
    # Each shop's new day comes at a pull of its own, and then a new vintage of old days.
    for shop, first in (("a", 5000), ("b", 5000), ("c", 17)):
        append(tmp_path / f"{shop}.csv", lines(shop, first, first + 1, 5001))
        assert pull(sqlite_store, stream, LATER).rows == 1
    assert len(parsed) == 3
    assert max(parsed) < 2_000


def test_a_file_that_grows_through_a_clock_change(sqlite_store, make_stream, tmp_path):
    stream = make_stream("a.csv", timezone="Europe/Berlin", repeated_hour="order")
    path = tmp_path / "a.csv"
    path.write_text("time,y\n2025-10-26 00:00,0\n2025-10-26 01:00,1\n")
    for number, hour in enumerate([2, 2, 3], 2):
        append(path, f"2025-10-26 0{hour}:00,{number}\n")
        assert pull(sqlite_store, stream, LATER).revised == 0
    assert load(sqlite_store, stream).frame[TARGET].to_list() == [0, 1, 2, 3, 4]


def test_a_late_sentinel_is_found_among_values_of_single_precision(
    sqlite_store, make_stream, tmp_path
):
    values = pl.Series([1, -999.9, 3], dtype=pl.Float32)
    rows = pl.DataFrame({"time": [day(1), day(2), day(3)], "y": values})
    rows.write_parquet(tmp_path / "a.parquet")
    pull(sqlite_store, make_stream("a.parquet"), day(4))
    assert seen(sqlite_store, make_stream("a.parquet", missing="-999.9")) == {1: 1, 3: 3}


def test_parquet_in_a_half_hour_zone_is_read_in_parts(make_stream, tmp_path, monkeypatch):
    import pyarrow as pa
    import pyarrow.parquet as pq

    monkeypatch.setattr(parts, "PART_CELLS", 20)
    monkeypatch.setattr(parts, "DIGESTED_CELLS", 1)
    times = [datetime.fromisoformat(f"{day(n):%F}T00:00+05:30") for n in range(1, 41)]
    rows = pa.table({"time": pa.array(times, pa.timestamp("ms", "+05:30")), "y": range(40)})
    pq.write_table(rows, tmp_path / "a.parquet")
    before = dict(os.environ)
    frame = collect(make_stream("a.parquet")).frame
    assert frame.select(TIME, TARGET).rows() == list(zip(times, range(40), strict=True))
    assert dict(os.environ) == before


def test_lines_that_are_appended_to_another_table_are_not_read(sqlite_store, make_stream, tmp_path):
    stream, path = make_stream("a.csv"), tmp_path / "a.csv"
    path.write_text(csv(days(1, 9)) + "\n" + "opened,staff\n" + "2024-01-10,4\n" * 5000)
    pull(sqlite_store, stream, day(12))
    path.write_text(path.read_text() + "2024-01-11,5\n")
    pull(sqlite_store, stream, day(13))
    assert seen(sqlite_store, stream) == days(1, 9)
