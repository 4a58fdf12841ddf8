"""The model's settings and the columns' roles through the commands; scenarios and `explain`."""

import sqlite3
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from robustcast_services.config import parse_config
from robustcast_services.ingestor.ingest import ingest, push
from robustcast_services.store import observations
from tests.services.test_commands import ask, call, configure
from tests.services.web.chain import COLUMNS, DAYS, HORIZON, day, sales

ROLES = [
    word
    for role, names in COLUMNS.items()
    for word in (f"--{role}", names if isinstance(names, str) else ",".join(names))
]
OUTPUT = ["--quantiles", "0.99", "--exceeds", "200", "--bounds", "0,", "--gap", 1, "--cumulative"]
OPTIONS = [*ROLES, *OUTPUT, "--watch", "vendor", "--point", "median", "--horizon", HORIZON]
NOW = datetime(2025, 1, 1, tzinfo=UTC)


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sales(60).write_csv("sales.csv")
    pl.DataFrame({"day": [day(62)], "shop": "Cedar", "price": 8}).write_csv("sale.csv")


@pytest.mark.slow
def test_every_setting_goes_from_init_through_the_service_as_through_a_file():
    call("init", "sales.csv", *OPTIONS, "--event", "fair=2024-02-03")
    assert "bounds = [0.0, inf]" in Path("robustcast.toml").read_text()
    scenario = ["--scenario", "sale=sale.csv", "--out"]
    call("forecast", "sales.csv", *OPTIONS, "--event", "fair=2024-02-03", *scenario, "file.csv")
    assert "forecast 4 series" in call("run", *scenario, "run.csv").stdout
    rows = pl.read_csv("run.csv")
    assert_frame_equal(rows, pl.read_csv("file.csv"))
    assert rows.columns[-4:] == ["q_0.99", "p_above_200", "level", "scenario"]
    baseline, sale = rows.filter(series="Cedar", step=3)["forecast"]
    assert sale > baseline + 1

    call("backfill", "--start", day(57), "--out", "past.csv")
    assert pl.read_csv("past.csv").columns == rows.columns[:-1]
    assert "4 series" in call("status").stdout
    compared = ask("compare", 2)["forecasts"]
    assert (len(compared["by_series"]), compared["first"] < 300) == (4, True)

    explained = ask("explain", "--series", "North / total")
    change, make_up = explained["change"], explained["make_up"]
    assert (change["before"]["id"], change["after"]["id"], make_up["notes"]) == (2, 1, [])
    assert change["total"]["unexplained"] == 0
    assert change["total"]["new_observations"] + change["total"]["refit"] == pytest.approx(
        change["total"]["change"]
    )
    text = call("explain", 1, "--against", f"{day(57):%Y-%m-%d}").stdout
    assert all(words in text for words in ("all 4 series", "12 values of sold arrived", "+ price"))
    assert "The newest are 1 from" in call("explain", 9, exit_code=2).stderr


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--scenario", "sale.csv"], "sale=sale.csv"),
        (["--scenario", "a=sale.csv", "--scenario", "a=sale.csv"], "Two scenarios"),
        (["--scenario", "a=sale.csv", "--out", "sale.csv"], "is the scenario 'a'"),
    ],
)
def test_scenarios_that_cannot_be_meant_are_refused(options, cause):
    assert cause in call("forecast", "sales.csv", *OPTIONS, *options, exit_code=2).stderr


def test_the_setting_that_was_renamed_is_named():
    configure(chain={"horizon": 3, "columns": COLUMNS, "model": {"quantile": 0.9}})
    assert "quantile is now called 'risk_quantile'" in call("run", exit_code=2).stderr


def stream_of(folder, sources, **columns):
    stream = {"horizon": HORIZON, "columns": COLUMNS | columns, "sources": sources}
    return parse_config({"streams": {"s": stream}}, folder / "robustcast.toml").streams["s"]


def loaded(store, stream, *span, **options):
    with store.read() as connection:
        return observations.load(connection, stream, *span, **options)


@pytest.mark.parametrize("kind", ["file", "sql", "push"])
def test_every_role_arrives_under_another_name(kind, sqlite_store, tmp_path):
    described = ["region", "size", "manager", "vendor", "team"]
    rows = sales().rename({name: f"their {name}" for name in described})
    rows.write_csv("theirs.csv")
    with closing(sqlite3.connect("theirs.db")) as database, database:
        database.execute(f"CREATE TABLE sales ({', '.join(map(repr, rows.columns))})")
        marks = ", ".join("?" * rows.width)
        database.executemany(f"INSERT INTO sales VALUES ({marks})", rows.cast({"day": str}).rows())
    source = {
        "file": {"path": "theirs.csv"},
        "sql": {"url": "sqlite:///theirs.db", "query": "SELECT * FROM sales"},
        "push": {},
    }[kind] | {"kind": kind, "rename": {f"their {name}": name for name in described}}
    stream = stream_of(tmp_path, [source], watch="vendor")
    if kind == "push":
        push(sqlite_store, stream, Path("theirs.csv").read_bytes(), "text/csv", NOW)
    else:
        ingest(sqlite_store, stream, NOW)
    expected = sales().sort("shop", "day")[described]
    assert_frame_equal(loaded(sqlite_store, stream).frame[described], expected, check_dtypes=False)


def test_an_attribute_that_stands_on_one_old_row_still_holds(sqlite_store, tmp_path):
    sales().with_columns(pl.when(day=day(0)).then(pl.col("region", "size"))).write_csv("sales.csv")
    stream = stream_of(tmp_path, [{"path": "sales.csv"}])
    ingest(sqlite_store, stream, NOW)
    since = loaded(sqlite_store, stream).grid.period_of(day(DAYS - 1))
    recent = loaded(sqlite_store, stream, since, only=["Cedar"]).frame
    assert recent["region", "size"].unique().rows() == [("South", 3)]


def test_an_external_forecast_is_summed_as_the_target_is(sqlite_store, tmp_path):
    sales().write_csv("sales.csv")
    stream = stream_of(tmp_path, [{"path": "sales.csv"}], frequency="weekly", repeats="sum")
    ingest(sqlite_store, stream, NOW)
    week = sales().filter(pl.col("day") < day(7), shop="Cedar")
    first = loaded(sqlite_store, stream, only=["Cedar"]).frame.row(0, named=True)
    assert [first["vendor"], first["price"]] == pytest.approx(
        [week["vendor"].sum(), week["price"].mean()]
    )


def test_zeros_for_gaps_end_where_they_did_at_an_earlier_mark(sqlite_store, tmp_path):
    stream = stream_of(tmp_path, [], gaps="zero")
    rows = (
        sales().drop_nulls("sold").filter((pl.col("shop") != "Cedar") | (pl.col("day") < day(20)))
    )
    push(
        sqlite_store,
        stream,
        rows.filter(pl.col("day") < day(30)).write_csv().encode(),
        "text/csv",
        NOW,
    )
    with sqlite_store.read() as connection:
        seen, then = (
            observations.mark(connection, "s"),
            observations.load(connection, stream, only=["Cedar"]),
        )
    push(sqlite_store, stream, rows.write_csv().encode(), "text/csv", NOW)
    with sqlite_store.read() as connection:
        until = then.grid.period_of(day(50))
        again = observations.load_at(connection, stream, seen, None, until, ["Cedar"])
    assert then.frame.height == 30
    assert_frame_equal(again.frame, then.frame)
