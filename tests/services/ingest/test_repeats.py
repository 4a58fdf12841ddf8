"""However files change, a pull stores what reading them all would give, or fails as that would."""

import random
import re
from datetime import timedelta

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from robustcast._utils.errors import InputError
from robustcast.tables.read import read_table
from robustcast.tables.table import KNOWN_AT, SERIES, TARGET, TIME
from robustcast_services.ingestor.files import parts, pile
from robustcast_services.ingestor.ingest import collect, ingest
from robustcast_services.store import observations
from tests.services.ingest.helpers import csv, day, days, describe, load, pull, seen

NOW = day(1_000)
WRITERS = {"csv": "write_csv", "jsonl": "write_ndjson", "parquet": "write_parquet"}


@pytest.fixture
def small_parts(monkeypatch):
    monkeypatch.setattr(parts, "PART_BYTES", 700)
    monkeypatch.setattr(parts, "PART_CELLS", 90)
    monkeypatch.setattr(parts, "DIGESTED_CELLS", 1)
    monkeypatch.setattr(parts, "_OVERLAP_BYTES", 150)
    monkeypatch.setattr(pile, "HELD_CELLS", 900)


def draw_rows(draw, first, last, vintages):
    """Rows agree on the target, unless one is spoilt, and often differ in the covariates."""
    shops = draw.sample(["007", "NA", "b"], draw.randint(1, 2))
    published = [day(200 + draw.randrange(2)).date()] if vintages else []
    return [
        (day(n).date(), shop, n, draw.choice([1, 2, 4]), draw.choice(["sun", "rain"]), *published)
        for n in range(first, last + 1)
        for shop in shops
    ]


def change(draw, files, vintages, rule):
    """Append to a file, add one or write one anew. Gives the files after it."""
    name = draw.choice(sorted(files))
    rows, newest = files[name], max((row[0] - day(0).date()).days for row in files[name])
    first = draw.choice([newest + 1, newest, draw.randint(1, newest)])
    more = draw_rows(draw, first, first + draw.randrange(6), vintages)
    how = draw.choice(["append", "add", "rewrite"])
    if how == "rewrite":
        start = draw.randrange(len(rows))
        gone = range(start, start + draw.randrange(5))
        # Events that leave a series' ends have only gone out of view, and still count.
        ends = {
            (end(row[0] for row in rows if row[1] == shop), shop)
            for shop in {row[1] for row in rows}
            for end in (min, max)
            if rule != "refuse"
        }
        rows = [row for place, row in enumerate(rows) if place not in gone or row[:2] in ends]
    elif how == "add":
        name, rows = f"{2000 + len(files)}", []
    if draw.random() < 0.3:
        spoilt = draw.choice([draw.choice(files["2000"]), more[-1]])
        more.insert(0, (*spoilt[:2], -1, *spoilt[3:]))
    return files | {name: rows + more}


def lines_in(error):
    return re.findall(r"(\w+\.\w+), (?:line|row)s? ([\d, and]+)", str(error))


@pytest.mark.parametrize(
    ("suffix", "rule", "vintages", "seed"),
    [
        *((suffix, "refuse", False, seed) for suffix in WRITERS for seed in range(2)),
        *((suffix, "refuse", True, 3) for suffix in WRITERS),
        *(("csv", rule, False, 4) for rule in ("mean", "sum", "min", "max", "count")),
    ],
)
@pytest.mark.slow(keep=4)
def test_pulls_agree_with_reading_everything(
    sqlite_store, make_stream, tmp_path, request, suffix, rule, vintages, seed
):
    if seed:
        request.getfixturevalue("small_parts")
    draw, names = random.Random(f"{suffix} {rule} {seed}"), ["time", "id", "y", "x", "sky"]
    names += ["published"] * vintages
    options = {"known_at": "published"} if vintages else {}
    stream = make_stream(f"*.{suffix}", series="id", past=["x", "sky"], repeats=rule, **options)
    files, written, outcomes = {"2000": draw_rows(draw, 1, 60, vintages)}, {}, []
    for step in range(12):
        attempt = files
        for _ in range(draw.randint(1, 2) if step else 0):
            attempt = change(draw, attempt, vintages, rule)
        for name in written.keys() - attempt.keys():
            (tmp_path / f"{name}.{suffix}").unlink()
        for name, rows in attempt.items():
            if rows != written.get(name):
                frame = pl.DataFrame(rows, names, orient="row")
                getattr(frame, WRITERS[suffix])(tmp_path / f"{name}.{suffix}")
        written, before = attempt, describe(sqlite_store, stream)
        result = ingest(sqlite_store, stream, NOW + timedelta(days=step))
        outcomes.append(bool(result.failures))
        try:
            whole = read_table(tmp_path / f"*.{suffix}", stream.columns).frame
        except InputError as error:
            refusal = error
        else:
            refusal = None
        if refusal:
            [failure] = result.failures.values()
            assert "different values" in str(failure)
            if "more of its times" not in str(refusal):
                assert sorted(lines_in(failure)) == sorted(lines_in(refusal)) != []
            assert describe(sqlite_store, stream) == before
            continue
        result.raise_failure()
        files = attempt
        if rule == "count":
            # Rows that are gone delete nothing.
            whole = whole.filter(pl.col(TARGET) > 0)
        key = [SERIES, TIME, *[KNOWN_AT] * vintages]
        with sqlite_store.read() as connection:
            read = observations.revisions if vintages else observations.load
            stored = read(connection, stream).frame
        for table in (stored, collect(stream).frame)[: 1 + (step % 11 == 0)]:
            assert_frame_equal(table.join(whole, key, "semi", maintain_order="left"), whole)
    assert outcomes.count(False) > 1
    assert any(outcomes) == (rule == "refuse")


def test_a_new_file_may_not_contradict_an_old_one(sqlite_store, make_stream, tmp_path):
    stream = make_stream("*.csv")
    (tmp_path / "2023.csv").write_text(csv(days(1, 10)))
    pull(sqlite_store, stream, NOW)
    (tmp_path / "2024.csv").write_text(csv({10: 7, 11: 110}))
    with pytest.raises(InputError, match=r"2024.csv, line 2; .*2023.csv, line 11"):
        pull(sqlite_store, stream, NOW)
    (tmp_path / "2023.csv").write_text(csv(days(1, 9)))
    assert pull(sqlite_store, stream, NOW).revised == 1
    assert seen(sqlite_store, stream) == days(1, 11) | {10: 7}


@pytest.mark.parametrize("changed", [1, 200])
def test_a_large_file_may_not_contradict_itself(
    sqlite_store, make_stream, tmp_path, small_parts, changed
):
    """Whichever of the two rows is the new one."""
    stream, path = make_stream("a.csv"), tmp_path / "a.csv"
    lines = csv(days(1, 199)).splitlines(keepends=True)
    lines.append(lines[1])
    path.write_text("".join(lines))
    pull(sqlite_store, stream, NOW)
    lines[changed] = lines[changed].replace(",10", ",11")
    path.write_text("".join(lines))
    with pytest.raises(InputError, match="lines 2 and 201"):
        pull(sqlite_store, stream, NOW)


def test_a_mistyped_year_late_in_a_large_file_is_refused(
    sqlite_store, make_stream, tmp_path, small_parts
):
    (tmp_path / "a.csv").write_text(csv(days(1, 200)).replace("2024-07-01", "2042-07-01"))
    with pytest.raises(InputError, match=r"line 184: 2042-07-01 .* is far from"):
        pull(sqlite_store, make_stream("a.csv"), NOW)
    assert load(sqlite_store, make_stream("a.csv")) is None
