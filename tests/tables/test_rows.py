import random
from datetime import datetime, timedelta

import pandas as pd
import polars as pl
import pytest

from robustcast._utils.errors import InputError
from robustcast.tables.columns import Columns
from robustcast.tables.grid import Grid
from robustcast.tables.io.write import to_csv, write_table
from robustcast.tables.read import Upload, read_future, read_table
from robustcast.tables.table import SERIES, TARGET, TIME

TY = Columns("t", "y")


def years(first, last, value=1):
    return "t,y\n" + "".join(f"{year},{value}\n" for year in range(first, last + 1))


def test_equal_targets_merge_and_their_covariates_are_combined(load):
    text = "t,y,x,sky\n2001,5,1,rain\n2001,5,1,rain\n2001,5,3,fog\n2001,,,\n2002,6,4,sun\n"
    table = load(text, known=("x", "sky"))
    assert table.frame.drop(SERIES, TIME).rows() == [(5, 2, "fog"), (6, 4, "sun")]


@pytest.mark.parametrize(
    ("rule", "value"), [("mean", 4), ("sum", 12), ("min", 2), ("max", 5), ("count", 3)]
)
def test_conflicting_targets_need_a_rule(load, rule, value):
    text = "t,y\n2001,5\n2002,1\n2001,2\n2001,5\n"
    with pytest.raises(InputError, match=r"lines 2, 4 and 5.*\(2 and 5\).*--repeats"):
        load(text)
    assert load(text, repeats=rule).frame[TARGET].to_list() == [value, 1]


@pytest.mark.parametrize("rule", ["refuse", "mean", "sum"])
def test_row_order_never_matters(load, rule):
    choose = random.Random(3)
    rows = []
    for _ in range(200):
        year, shop = choose.randrange(2000, 2030), choose.choice("abc")
        target = year / 7 if rule == "refuse" else choose.random()
        rows.append(f"{year},{shop},{target},{choose.random()},{choose.choice('pqr')}\n")
    frames = []
    for _ in range(5):
        choose.shuffle(rows)
        text = "t,s,y,x,c\n" + "".join(rows)
        frames.append(load(text, series="s", known=("x", "c"), repeats=rule).frame)
    assert all(frame.equals(frames[0]) for frame in frames)
    assert frames[0].equals(frames[0].sort(SERIES, TIME))


def test_events_are_summed_as_pandas_sums_them(load):
    choose = random.Random(0)
    seconds = sorted(choose.sample(range(20 * 86_400), 2000))
    times = [datetime(2024, 1, 1) + timedelta(seconds=s) for s in seconds if s // 86_400 != 5]
    events = pd.DataFrame({"t": times, "y": [choose.randrange(9) for _ in times]})
    text = events.to_csv()
    with pytest.raises(InputError, match=r"no regular interval.*--frequency"):
        load(text)
    daily = events.resample("D", on="t")["y"]
    summed = load(text, frequency="daily", repeats="sum", gaps="zero")
    assert summed.frame[TARGET].to_list() == daily.sum().tolist()
    counted = load(text, target="visits", frequency="daily", repeats="count")
    assert counted.frame[TARGET].to_list() == daily.count().tolist()
    means = load(text, frequency="daily", repeats="mean")
    assert means.frame[TARGET].to_list() == pytest.approx(daily.mean().dropna().tolist())


def test_a_lone_event_stays_in_the_period_that_holds_it(load):
    rule = {"frequency": "hourly", "repeats": "sum"}
    table = load("t,y\n2024-01-01 10:59,1\n", grid=Grid("second", 3600), **rule)
    assert table.frame[TIME].item() == datetime(2024, 1, 1, 10)


def test_an_unfinished_period_is_not_summed(load):
    days = pd.DataFrame({"t": pd.date_range("2023-01-20", "2023-06-10"), "y": 1})
    table = load(days.to_csv(), frequency="monthly", repeats="sum")
    assert table.frame[TARGET].to_list() == [28, 31, 30, 31]


def test_overlapping_exports_are_not_summed_twice():
    files = [b"t,y\n2001,1\n2002,2\n2002,2\n", b"t,y\n2002,2\n2002,2\n2003,3\n"]
    table = read_table(files, Columns("t", "y", repeats="sum"))
    assert table.frame[TARGET].to_list() == [1, 4, 3]


def test_wide_tables(load):
    expected = [("a", 2001, 1), ("a", 2002, 3), ("b", 2001, 2), ("b", 2002, 4)]
    for table in (
        load("t,a,b,\n2001,1,2,\n2002,3,4,\n", wide="*"),
        load("t,a,b,note\n2001,1,2,x\n2002,3,4,x\n", wide=("a", "b")),
        load("shop,2001,2002\na,1,3\nb,2,4\n", series="shop"),
    ):
        assert table.frame.with_columns(pl.col(TIME).dt.year()).rows() == expected


@pytest.mark.parametrize(
    ("files", "series", "names"),
    [
        ({"north.csv": (1, 5), "south.csv": (1, 5)}, (), ["north", "south"]),
        ({"north.csv": (1, 5), "south.csv": (1, 5)}, "city", ["north", "south"]),
        ({"n/data.csv": (1, 5), "s/data.csv": (1, 5)}, (), ["n", "s"]),
        ({"n-2001.csv": (1, 2), "n-2003.csv": (3, 5), "s-2001.csv": (1, 5)}, (), ["n", "s"]),
        ({"sales-2024-01-05.csv": (1, 4), "sales-2024-01-06.csv": (3, 5)}, (), ["y"]),
        ({"old.csv": (1, 2), "new.csv": (3, 5)}, (), ["y"]),
        ({"old.csv": (1, 2), "new.csv": (3, 5)}, "city", ["new", "old"]),
        ({"site2001.csv": (1, 5), "site2002.csv": (1, 5)}, "site", ["site2001", "site2002"]),
    ],
)
def test_series_from_file_names(tmp_path, files, series, names):
    for name, (first, last) in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(years(2000 + first, 2000 + last))
    table = read_table(tmp_path / "**" / "*.csv", Columns("t", "y", series))
    assert table.frame[SERIES].unique().sort().to_list() == names


def test_a_misspelt_series_column_is_not_taken_for_the_file_name():
    files = [Upload(name, b"t,store,y\n2001,a,1\n2002,a,1\n") for name in ("a.csv", "b.csv")]
    with pytest.raises(InputError, match="Did you mean 'store'"):
        read_table(files, Columns("t", "y", "stores"))


def test_one_file_settles_the_date_order_of_another():
    files = [b"t,y\n11/01/2024,1\n12/01/2024,2\n", b"t,y\n13/01/2024,3\n", b""]
    assert read_table(files, TY).frame[TIME].dt.day().to_list() == [11, 12, 13]


def test_paths(tmp_path):
    odd = tmp_path / "sales [copy].csv"
    odd.write_text(years(2001, 2003))
    assert read_table([odd, odd, tmp_path], TY).frame.height == 3
    for absent in ("none.csv", "*.parquet"):
        with pytest.raises(InputError, match="Check the path"):
            read_table(tmp_path / absent, TY)


def test_as_of_uses_only_what_was_known(load):
    revised = load(
        "t,y,seen\n2001,1,2002-02-01\n2001,2,2003-02-01\n2002,5,2003-02-01\n", known_at="seen"
    )
    values = [revised.as_of(when).frame[TARGET].to_list() for when in ("2002", "2003", "2004")]
    assert values == [[], [1], [2, 5]]
    plain = load("t,y,k,p\n2001,1,2,3\n2002,4,5,6\n", known="k", past="p").as_of("2002-12-31")
    assert plain.frame.drop(SERIES, TIME).rows() == [(1, 2, 3), (None, 5, None)]


def test_future_covariates(load):
    table = load("t,s,y,x\n2001,a,1,1\n2002,a,1,2\n2001,b,1,3\n2002,b,1,4\n", series="s", known="x")
    shared = read_future(b"t,x,y\n2002,0,0\n2003,9,0\n", table).frame
    assert shared["x"].to_list() == [1, 2, 9, 3, 4, 9]
    assert shared[TARGET].to_list() == [1, 1, None] * 2
    own = read_future(pl.DataFrame({"t": [2003], "s": ["b"], "x": [7]}), table).frame
    assert own["x"].to_list() == [1, 2, 3, 4, 7]
    assert read_future(b'{"t": 2003, "x": "\\u0001"}', table).frame["x"][2] is None
    for future, message in (
        (b"t,z\n2003,1\n", "no column 'x'"),
        (b"t,x\n2003,hot\n", "numbers in the history"),
        (b"t,s,x\n2003,c,1\n", "series names"),
    ):
        with pytest.raises(InputError, match=message):
            read_future(future, table)


def test_a_plan_that_names_a_series_the_history_lacks_says_so(load):
    rows = "t,s,y,x,region\n2001,a,1,1,north\n2002,a,1,2,north\n"
    table = load(rows, series="s", known="x", hierarchy="region")
    with pytest.raises(InputError, match=r"series that the history lacks: 'c'\..* 'region'"):
        read_future(b"t,s,x\n2003,a,1\n2003,c,1\n", table, new_series=True)
    planned = read_future(b"t,s,x,region\n2003,a,1,\n2003,c,1,south\n", table, new_series=True)
    assert planned.frame["region"][-1] == "south"
    assert "the history lacks, which were taken to be new: 'c'." in planned.notes[-1]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"known": "Y"}, "named twice"),
        ({"known": "x", "past": "x"}, "named twice"),
        ({"repeats": "last"}, "one of: refuse, mean"),
        ({"frequency": "5m"}, "15min"),
        ({"timezone": "Mars/Olympus"}, "Europe/Berlin"),
        ({"categorical": "x"}, "--known or --past"),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises(InputError, match=message):
        Columns("t", "y", **settings)


def test_written_text_is_never_a_formula():
    frame = pl.DataFrame({"=a": ["=1+1", "@x", " +y", "-5", "ok"], "b": [-1.5] * 5})
    lines = to_csv(frame).decode().splitlines()
    assert lines == ["'=a,b", *(f"{text},-1.5" for text in ("'=1+1", "'@x", "' +y", "-5", "ok"))]


def test_written_times_are_iso_and_read_back(tmp_path):
    grid = Grid("second", 3600, timezone="Europe/Berlin")
    start = grid.period_of("2025-10-26 02:00")
    frame = pl.DataFrame({"t": grid.times([start, start + 1]), "y": [1.0, 2.0]})
    for name in ("out.parquet", "new/out.csv"):
        write_table(frame, tmp_path / name)
        assert read_table(tmp_path / name, TY).frame.drop(SERIES).rows() == frame.rows()
    assert "2025-10-26T02:00:00+01:00,2" in (tmp_path / "new/out.csv").read_text()
    assert to_csv(pl.DataFrame({"t": Grid("day").times([0])}), Grid("day")) == b"t\n1970-01-01\n"
    for name in ("out.doc", "out.parquet/under.csv"):
        with pytest.raises(InputError, match="out"):
            write_table(frame, tmp_path / name)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["new", "out.parquet"]


def test_future_rows_take_the_spellings_of_the_history(load):
    history = "t,s,y,x\n2001,aB,1,Sun\n2002,aB,1,Sun\n2001,Ely,1,Sun\n2002,Ely,1,Rain\n"
    future = b"t,s,x\n2003,ELY,rain\n2003,Ab,Rain\n2003,aB,sun\n"
    frame = read_future(future, load(history, series="s", known="x")).frame
    ahead = frame.filter(pl.col(TARGET).is_null()).select(SERIES, "x")
    assert ahead.rows() == [("Ely", "Rain"), ("aB", "Sun")]


def test_a_series_with_no_target_yet_keeps_its_own_spelling(load):
    rows = "".join(f"{year},aB,1,1\n" for year in range(2001, 2009))
    table = load(f"t,s,y,x\n{rows}2009,aB,,1\n2009,Ab,,3\n", series="s", known="x")
    assert table.frame.filter(pl.col(SERIES) == "aB")["x"].max() == 1
